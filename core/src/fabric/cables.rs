//! Finds each rail in a list of switches and what is cabled to them.

use std::{collections::BTreeMap, mem};

use super::Switch;
use crate::benchmark::{Node, Rail};

/// A way to tell a rail.
#[derive(PartialEq, Eq, PartialOrd, Ord)]
enum Key {
    Guid(u64),
    Named { host: String, rail: String },
}

impl Key {
    /// A card describes itself by the short host name, and a node may have the long one.
    fn named(host: &str, rail: &str) -> Self {
        let port = if rail.contains(':') { "" } else { ":1" };
        let host = host.split('.').next().unwrap_or_default().to_ascii_lowercase();
        Self::Named { host, rail: format!("{}{port}", rail.to_ascii_lowercase()) }
    }

    fn guid(text: &str) -> Option<Self> {
        u64::from_str_radix(&text.trim_start_matches("0x").replace(':', ""), 16).ok().map(Self::Guid)
    }

    /// The surest first. Many cards describe themselves as `localhost HCA-1`, or by their model alone.
    fn of(node: &str, rail: &Rail) -> impl Iterator<Item = Self> {
        let guid = rail.hardware.as_ref().and_then(|hardware| Self::guid(hardware.guid.as_deref()?));
        // OFED's start-up script counts the devices from 1.
        let counted = || {
            let (device, port) = crate::ids::split_rail(&rail.name)?;
            let number: u16 = device.rsplit_once('_')?.1.parse().ok()?;
            Some(Self::named(node, &format!("HCA-{}:{port}", u32::from(number) + 1)))
        };
        [guid, Some(Self::named(node, &rail.name)), counted()].into_iter().flatten()
    }
}

/// One of a switch's `rails`.
pub struct End(Vec<Key>);

impl End {
    pub fn parse(text: &str) -> Option<Self> {
        Some(Self(match text.split_whitespace().collect::<Vec<_>>()[..] {
            [guid] => vec![Key::guid(guid)?],
            [host, rail] => vec![Key::named(host, rail)],
            [guid, host, rail] => vec![Key::guid(guid)?, Key::named(host, rail)],
            _ => return None,
        }))
    }
}

/// Gives the switches without their rails.
pub fn place(mut switches: Vec<Switch>, nodes: &mut [&mut Node]) -> Vec<Switch> {
    // A name that turns up on two switches tells nothing.
    let mut found = BTreeMap::<Key, Option<usize>>::new();
    for (index, switch) in switches.iter_mut().enumerate() {
        for key in mem::take(&mut switch.rails).iter().filter_map(|end| End::parse(end)).flat_map(|end| end.0)
        {
            found.entry(key).or_insert(Some(index)).take_if(|first| *first != index);
        }
    }
    for node in nodes {
        for rail in &mut node.rails {
            let index = Key::of(&node.name, rail).find_map(|key| *found.get(&key)?);
            rail.leaf = index.map(|index| switches[index].name.clone());
        }
    }
    switches
}
