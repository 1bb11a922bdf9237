//! The holds, indexed by today's domains: the one place that says whether a unit may be handed out.

use std::collections::HashMap;

use super::{Hold, Layout, UnitKey};
use crate::{
    ids::{PciAddress, RailId},
    pool::{Mode, PROBE},
};

type Entry<'a> = (&'a UnitKey, &'a Hold);

pub(super) struct Occupancy<'a> {
    layout: &'a Layout,
    by_function: HashMap<PciAddress, Vec<Entry<'a>>>,
    heavy_by_domain: Vec<Vec<Entry<'a>>>,
    isolated_by_domain: Vec<Vec<Entry<'a>>>,
}

impl<'a> Occupancy<'a> {
    pub fn of(layout: &'a Layout, holds: impl Iterator<Item = Entry<'a>>) -> Self {
        let domains = vec![Vec::new(); layout.inventory.domains.len()];
        let mut occupancy = Self {
            layout,
            by_function: HashMap::new(),
            heavy_by_domain: domains.clone(),
            isolated_by_domain: domains,
        };
        for entry @ (_, hold) in holds.filter(|(_, hold)| hold.allotment.mode.is_exclusive()) {
            for rail in hold.allotment.rails.iter().map(|rail| &rail.id).chain(&hold.allotment.reserves) {
                occupancy.by_function.entry(rail.pci).or_default().push(entry);
                let Some(domain) = layout.domain_of(rail.pci) else { continue };
                occupancy.heavy_by_domain[domain].push(entry);
                if hold.allotment.mode == Mode::Isolated {
                    occupancy.isolated_by_domain[domain].push(entry);
                }
            }
        }
        occupancy
    }

    /// A hold that stands in the way of a unit with these rails. A hold on the unit's own ID never does:
    /// Kubernetes keeps that ID for its holder, and gives it out again only when the holder has ended.
    pub fn conflict(&self, resource: &str, id: &str, mode: Mode, rails: &[RailId]) -> Option<Entry<'a>> {
        let by_domain = match mode {
            Mode::Isolated => &self.heavy_by_domain,
            Mode::Spread => &self.isolated_by_domain,
            Mode::Shared => return None,
        };
        let on_its_nics = rails.iter().filter_map(|rail| self.by_function.get(&rail.pci));
        let in_its_domains =
            rails.iter().filter_map(|rail| Some(&by_domain[self.layout.domain_of(rail.pci)?]));
        // A worker may itself reserve the node from another plugin, and it sends nothing near anyone else's rails.
        let is_another = |(key, hold): &&Entry| {
            (key.id != id || key.resource != resource) && !(hold.foreign && resource == PROBE)
        };
        on_its_nics.chain(in_its_domains).flatten().find(is_another).copied()
    }
}
