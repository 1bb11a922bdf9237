//! The names of things, parsed once at the edge.

use std::{fmt, str::FromStr};

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

/// Text that is not the kind of value that was wanted.
#[derive(Debug, Clone, PartialEq, Eq, thiserror::Error)]
#[error("{text:?} is not {wanted}")]
pub struct ParseError {
    text: String,
    wanted: &'static str,
}

impl ParseError {
    pub(crate) fn new(text: &str, wanted: &'static str) -> Self {
        Self { text: text.to_owned(), wanted }
    }
}

/// Stores a type as its `Display` text, and reads it back with `FromStr`.
macro_rules! stored_as_text {
    ($type:ty, $schema:tt) => {
        impl serde::Serialize for $type {
            fn serialize<S: serde::Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
                serializer.collect_str(self)
            }
        }

        impl<'de> serde::Deserialize<'de> for $type {
            fn deserialize<D: serde::Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
                String::deserialize(deserializer)?.parse().map_err(serde::de::Error::custom)
            }
        }

        impl schemars::JsonSchema for $type {
            fn schema_name() -> std::borrow::Cow<'static, str> {
                stringify!($type).into()
            }

            fn json_schema(_: &mut schemars::SchemaGenerator) -> schemars::Schema {
                schemars::json_schema!($schema)
            }
        }
    };
}
pub(crate) use stored_as_text;

/// The address of a PCI function. Sorting gives PCI order.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct PciAddress {
    /// Wider than 16 bits behind Intel VMD and on some hypervisors.
    pub segment: u32,
    pub bus: u8,
    pub device: u8,
    pub function: u8,
}

impl FromStr for PciAddress {
    type Err = ParseError;

    /// Takes `0000:43:00.0`, or `43:00.0` as `lspci` prints it.
    fn from_str(text: &str) -> Result<Self, ParseError> {
        let parse = || {
            let (rest, function) = text.rsplit_once('.')?;
            let (rest, device) = rest.rsplit_once(':')?;
            let (segment, bus) = rest.split_once(':').unwrap_or(("0", rest));
            Some(Self {
                segment: u32::from_str_radix(segment, 16).ok()?,
                bus: u8::from_str_radix(bus, 16).ok()?,
                device: u8::from_str_radix(device, 16).ok()?,
                function: u8::from_str_radix(function, 16).ok()?,
            })
        };
        parse().ok_or_else(|| ParseError::new(text, "a PCI address, such as 0000:43:00.0"))
    }
}

impl fmt::Display for PciAddress {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Self { segment, bus, device, function } = self;
        write!(f, "{segment:04x}:{bus:02x}:{device:02x}.{function:x}")
    }
}

impl fmt::Debug for PciAddress {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        fmt::Display::fmt(self, f)
    }
}

stored_as_text!(PciAddress, {
    "type": "string",
    "maxLength": 16,
    "pattern": "^([0-9a-fA-F]{1,8}:)?[0-9a-fA-F]{2}:[0-9a-fA-F]{2}\\.[0-7]$"
});

/// A rail's lasting identity, written `0000:43:00.0/1`. Device names change across reboots.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct RailId {
    pub pci: PciAddress,
    pub port: u8,
}

impl FromStr for RailId {
    type Err = ParseError;

    fn from_str(text: &str) -> Result<Self, ParseError> {
        text.split_once('/')
            .and_then(|(pci, port)| Some(Self { pci: pci.parse().ok()?, port: port.parse().ok()? }))
            .ok_or_else(|| ParseError::new(text, "a PCI address and port, such as 0000:43:00.0/1"))
    }
}

impl fmt::Display for RailId {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}/{}", self.pci, self.port)
    }
}

stored_as_text!(RailId, { "type": "string", "maxLength": 20 });

/// A NUMA node, by the kernel's number.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize, JsonSchema)]
#[serde(transparent)]
pub struct NumaNode(pub u32);

impl fmt::Display for NumaNode {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.0.fmt(f)
    }
}

/// Names a contention domain within its node.
#[derive(Debug, Clone, Default, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize, JsonSchema)]
#[serde(transparent)]
pub struct DomainId(pub String);

impl fmt::Display for DomainId {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.0.fmt(f)
    }
}

/// The device and the port in a rail's name, such as `mlx5_0:1`.
pub fn split_rail(name: &str) -> Option<(&str, u8)> {
    let (device, port) = name.rsplit_once(':')?;
    Some((device, port.parse().ok()?))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn an_address_has_one_spelling_however_it_was_typed() {
        for (typed, canonical) in [("C1:00.1", "0000:c1:00.1"), ("10000:01:1f.7", "10000:01:1f.7")] {
            assert_eq!(typed.parse::<PciAddress>().unwrap().to_string(), canonical);
        }
    }

    #[test]
    fn a_device_name_is_not_an_address() {
        let error = "mlx5_0".parse::<PciAddress>().unwrap_err();
        assert_eq!(error.to_string(), "\"mlx5_0\" is not a PCI address, such as 0000:43:00.0");
    }
}
