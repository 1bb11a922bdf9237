//! Sizes and lengths of time, as people write them in a manifest.

use std::{borrow::Cow, fmt, str::FromStr, time::Duration};

use schemars::{JsonSchema, Schema, SchemaGenerator, json_schema};
use serde::{Deserialize, Deserializer, Serialize, Serializer};

use crate::ids::{ParseError, stored_as_text};

/// A number of bytes, written `65536` or `64Ki`.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Size(pub u64);

impl Size {
    pub const LARGEST_MESSAGE: Self = Self(8 << 20);
    const UNITS: [(&str, u64); 4] = [("Ti", 1 << 40), ("Gi", 1 << 30), ("Mi", 1 << 20), ("Ki", 1 << 10)];

    /// The count in the largest unit that divides it, and that unit.
    fn in_whole_units(self) -> (u64, &'static str) {
        let whole = Self::UNITS.into_iter().find(|(_, bytes)| self.0 > 0 && self.0.is_multiple_of(*bytes));
        whole.map_or((self.0, ""), |(unit, bytes)| (self.0 / bytes, unit))
    }
}

/// Reads a whole number that is followed by one of `units`.
fn scaled(text: &str, units: &[(&str, u64)]) -> Option<u64> {
    let (digits, unit) = text.split_at(text.find(|c: char| !c.is_ascii_digit()).unwrap_or(text.len()));
    digits.parse::<u64>().ok()?.checked_mul(units.iter().find(|(name, _)| *name == unit)?.1)
}

impl FromStr for Size {
    type Err = ParseError;

    fn from_str(text: &str) -> Result<Self, ParseError> {
        let bytes = text.parse().ok().or_else(|| scaled(text, &Self::UNITS));
        bytes.map(Self).ok_or_else(|| ParseError::new(text, "a size, such as 65536, 64Ki or 1Mi"))
    }
}

impl fmt::Display for Size {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let (count, unit) = self.in_whole_units();
        f.pad(&format!("{count} {unit}B"))
    }
}

impl Serialize for Size {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        serializer.serialize_u64(self.0)
    }
}

impl<'de> Deserialize<'de> for Size {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        #[derive(Deserialize)]
        #[serde(untagged, expecting = "a size, such as 65536, 64Ki or 1Mi")]
        enum Written {
            Number(u64),
            Text(String),
        }
        match Written::deserialize(deserializer)? {
            Written::Number(bytes) => Ok(Self(bytes)),
            Written::Text(text) => text.parse().map_err(serde::de::Error::custom),
        }
    }
}

impl JsonSchema for Size {
    fn schema_name() -> Cow<'static, str> {
        "Size".into()
    }

    fn inline_schema() -> bool {
        true
    }

    /// That of a message. A window's has a schema of its own.
    fn json_schema(_: &mut SchemaGenerator) -> Schema {
        json_schema!({
            "x-kubernetes-int-or-string": true,
            "maxLength": 10,
            "minimum": 0,
            "pattern": "^[0-9]+(Ki|Mi)?$",
            "x-kubernetes-validations": [{
                "rule": "quantity(string(self)).asInteger() <= 8388608",
                "message": super::test::SIZE
            }]
        })
    }
}

/// A length of time, written `500ms`, `30s`, `10m` or `24h`.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub struct Span(pub Duration);

impl Span {
    const UNITS: [(&str, u64); 4] = [("h", 3_600_000), ("m", 60_000), ("s", 1000), ("ms", 1)];
}

impl FromStr for Span {
    type Err = ParseError;

    fn from_str(text: &str) -> Result<Self, ParseError> {
        let millis = scaled(text, &Self::UNITS).filter(|millis| *millis > 0);
        millis
            .map(|millis| Self(Duration::from_millis(millis)))
            .ok_or_else(|| ParseError::new(text, "a length of time, such as 30s, 10m or 24h"))
    }
}

impl fmt::Display for Span {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let millis = self.0.as_millis();
        let whole = Self::UNITS.into_iter().find(|(_, length)| millis.is_multiple_of(u128::from(*length)));
        let (unit, length) = whole.unwrap_or(("ms", 1));
        write!(f, "{}{unit}", millis / u128::from(length))
    }
}

stored_as_text!(Span, {
    "type": "string",
    "maxLength": 10,
    "x-kubernetes-validations": [{
        "rule": "self.matches('^[1-9][0-9]*(ms|s|m|h)$')",
        "message": "write duration as a whole number with one unit, such as 30s, 10m or 24h"
    }]
});

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_size_is_a_number_or_has_a_binary_unit() {
        for written in ["65536", "\"65536\"", "\"64Ki\""] {
            assert_eq!(serde_json::from_str::<Size>(written).unwrap().to_string(), "64 KiB");
        }
        for written in ["-1", "\"64k\"", "\"Ki\"", "\"1.5Mi\"", "\"99999999999999Gi\""] {
            assert!(serde_json::from_str::<Size>(written).is_err(), "{written}");
        }
    }

    #[test]
    fn a_span_needs_a_unit_and_is_written_in_the_largest() {
        assert_eq!("120s".parse::<Span>().unwrap().to_string(), "2m");
        assert_eq!("1500ms".parse::<Span>().unwrap().to_string(), "1500ms");
        assert!("30".parse::<Span>().is_err() && "0s".parse::<Span>().is_err());
    }
}
