//! The ways in which a policy names rails.

use std::{fmt, ops::RangeInclusive, str::FromStr};

use crate::{
    ids::{ParseError, PciAddress, RailId, stored_as_text},
    inventory::{Inventory, Rail},
};

/// A rail by any of its names: RDMA device, `device:port`, netdev, PCI address or `address/port`.
#[derive(Debug, Clone, PartialEq, Eq)]
pub enum RailName {
    Function(PciAddress),
    Port(RailId),
    /// A final `*` matches any ending.
    Text(String),
}

impl RailName {
    pub fn matches(&self, rail: &Rail) -> bool {
        match self {
            Self::Function(address) => *address == rail.id.pci,
            Self::Port(id) => *id == rail.id,
            Self::Text(name) => names_device(name, rail) || names_netdev(name, rail),
        }
    }
}

impl FromStr for RailName {
    type Err = ParseError;

    fn from_str(text: &str) -> Result<Self, ParseError> {
        let allowed = |c: char| c.is_ascii_alphanumeric() || "._:/*-".contains(c);
        if !(1..=64).contains(&text.len()) || !text.chars().all(allowed) {
            return Err(ParseError::new(text, "one RDMA device, netdev or PCI address, such as mlx5_0"));
        }
        let address = text.parse().map(Self::Function).or_else(|_| text.parse().map(Self::Port));
        Ok(address.unwrap_or_else(|_| Self::Text(text.to_owned())))
    }
}

impl fmt::Display for RailName {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Function(address) => address.fmt(f),
            Self::Port(id) => id.fmt(f),
            Self::Text(name) => name.fmt(f),
        }
    }
}

stored_as_text!(RailName, { "type": "string", "maxLength": 64, "pattern": "^[A-Za-z0-9._:/*-]+$" });

/// Virtual functions of one physical function: `ens1f0` for all of them, or `ens1f0#0,2-5`.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct VfRange {
    physical_function: RailName,
    indexes: Vec<RangeInclusive<u16>>,
}

impl VfRange {
    pub(crate) fn physical_function(&self) -> &RailName {
        &self.physical_function
    }

    /// Whether the two have a VF in common, given that they name physical functions in the same way.
    pub(crate) fn overlaps(&self, other: &Self) -> bool {
        let meet =
            |a: &RangeInclusive<u16>, b: &RangeInclusive<u16>| a.start() <= b.end() && b.start() <= a.end();
        self.physical_function == other.physical_function
            && (self.indexes.is_empty()
                || other.indexes.is_empty()
                || self.indexes.iter().any(|a| other.indexes.iter().any(|b| meet(a, b))))
    }

    pub(super) fn contains(&self, rail: &Rail, inventory: &Inventory) -> bool {
        let Some((pci, index)) = rail.physical_function.zip(rail.vf_index) else { return false };
        let owner = inventory.rail(RailId { pci, port: rail.id.port }).or(inventory.rail(rail.physical_port));
        let named = self.physical_function == RailName::Function(pci)
            || owner.is_some_and(|owner| self.physical_function.matches(owner));
        named && (self.indexes.is_empty() || self.indexes.iter().any(|range| range.contains(&index)))
    }
}

impl FromStr for VfRange {
    type Err = ParseError;

    fn from_str(text: &str) -> Result<Self, ParseError> {
        let index =
            |digits: &str| digits.parse().ok().filter(|_| digits.len() <= 4 && !digits.starts_with('+'));
        let range = |part: &str| {
            let (a, b) = part.split_once('-').unwrap_or((part, part));
            let (a, b): (u16, u16) = index(a).zip(index(b))?;
            // A schema cannot refuse a backward range, so it has to mean something.
            Some(a.min(b)..=a.max(b))
        };
        let parse = || {
            let (name, indexes) = match text.split_once('#') {
                Some((name, list)) => (name, list.split(',').map(range).collect::<Option<_>>()?),
                None => (text, Vec::new()),
            };
            Some(Self { physical_function: name.parse().ok()?, indexes }).filter(|_| text.len() <= 128)
        };
        parse().ok_or_else(|| ParseError::new(text, "a physical function and its VFs, such as ens1f0#0,2-5"))
    }
}

impl fmt::Display for VfRange {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.physical_function.fmt(f)?;
        for (position, range) in self.indexes.iter().enumerate() {
            write!(f, "{}{}", if position == 0 { '#' } else { ',' }, range.start())?;
            if range.end() != range.start() {
                write!(f, "-{}", range.end())?;
            }
        }
        Ok(())
    }
}

stored_as_text!(VfRange, {
    "type": "string",
    "maxLength": 128,
    "pattern": "^[A-Za-z0-9._:/*-]{1,64}(#[0-9]{1,4}(-[0-9]{1,4})?(,[0-9]{1,4}(-[0-9]{1,4})?)*)?$"
});

pub(super) fn names_device(pattern: &str, rail: &Rail) -> bool {
    fits(pattern, &rail.device) || (pattern.contains(':') && fits(pattern, &rail.name()))
}

pub(super) fn names_netdev(pattern: &str, rail: &Rail) -> bool {
    rail.netdev.as_deref().is_some_and(|netdev| fits(pattern, netdev))
}

fn fits(pattern: &str, name: &str) -> bool {
    pattern.strip_suffix('*').map_or(pattern == name, |start| name.starts_with(start))
}
