//! The functions that make up a PCIe tree.

use std::{fmt, str::FromStr};

use serde::{Deserialize, Serialize};

use crate::{
    cpus::CpuSet,
    ids::{NumaNode, ParseError, PciAddress, stored_as_text},
    rate::Gbps,
};

/// One PCI function.
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct Function {
    pub role: Role,
    /// The bridge above it. A function on a root bus has none.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub parent: Option<PciAddress>,
    /// The payload rate of its PCIe link, each way.
    #[serde(rename = "linkGbps", skip_serializing_if = "Option::is_none")]
    pub link: Option<Gbps>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub vendor: Option<PciId>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub device: Option<PciId>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub driver: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub numa: Option<NumaNode>,
    #[serde(skip_serializing_if = "no_cpus")]
    pub local_cpus: CpuSet,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub virtual_function: Option<VirtualFunction>,
    /// The number that the firmware gives it.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub acpi_index: Option<u32>,
}

fn no_cpus(cpus: &CpuSet) -> bool {
    cpus.0.is_empty()
}

/// What a function is there for.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub enum Role {
    /// A root port, a switch's downstream port, or a plain bridge.
    Bridge,
    /// The upstream port of a switch.
    Switch,
    #[default]
    Nic,
    /// A GPU or another accelerator.
    Gpu,
}

impl Role {
    pub fn is_bridge(self) -> bool {
        matches!(self, Self::Bridge | Self::Switch)
    }
}

/// Where an SR-IOV virtual function comes from.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct VirtualFunction {
    pub physical_function: PciAddress,
    /// Its number, as in `ip link set … vf N`.
    pub index: u16,
}

/// A PCI vendor or device ID, such as `15b3`.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct PciId(pub u16);

impl FromStr for PciId {
    type Err = ParseError;

    fn from_str(text: &str) -> Result<Self, ParseError> {
        Some(text.strip_prefix("0x").unwrap_or(text))
            .filter(|digits| digits.len() == 4 && digits.bytes().all(|digit| digit.is_ascii_hexdigit()))
            .and_then(|digits| u16::from_str_radix(digits, 16).ok())
            .map(Self)
            .ok_or_else(|| ParseError::new(text, "four hexadecimal digits, such as 15b3"))
    }
}

impl fmt::Display for PciId {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{:04x}", self.0)
    }
}

stored_as_text!(PciId, { "type": "string", "maxLength": 6, "pattern": "^(0x)?[0-9a-fA-F]{4}$" });
