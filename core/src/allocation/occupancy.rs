//! The holds, indexed by today's domains: the one place that says whether a unit may be handed out.

use std::collections::HashMap;

use super::{Hold, Layout, Ledger, Resource, Unit, UnitKey};
use crate::{ids::PciAddress, pool::Mode};

type Entry<'a> = (&'a UnitKey, &'a Hold);

pub(super) struct Occupancy<'a> {
    layout: &'a Layout,
    by_function: HashMap<PciAddress, Vec<Entry<'a>>>,
    heavy_by_domain: Vec<Vec<Entry<'a>>>,
    isolated_by_domain: Vec<Vec<Entry<'a>>>,
}

impl<'a> Occupancy<'a> {
    pub fn of(layout: &'a Layout, ledger: &'a Ledger) -> Self {
        let domains = vec![Vec::new(); layout.inventory.domains.len()];
        let mut occupancy = Self {
            layout,
            by_function: HashMap::new(),
            heavy_by_domain: domains.clone(),
            isolated_by_domain: domains,
        };
        for entry @ (_, hold) in ledger.holds.iter().filter(|(_, hold)| hold.claim.mode.is_exclusive()) {
            for rail in hold.claim.rails.iter().map(|rail| &rail.id).chain(&hold.claim.reserves) {
                occupancy.by_function.entry(rail.pci).or_default().push(entry);
                let Some(domain) = layout.domain_of(rail.pci) else { continue };
                occupancy.heavy_by_domain[domain].push(entry);
                if hold.claim.mode == Mode::Isolated {
                    occupancy.isolated_by_domain[domain].push(entry);
                }
            }
        }
        occupancy
    }

    /// A hold that stands in the unit's way. A hold on the unit's own ID never does: the kubelet keeps that
    /// ID for its holder, and offers it again only when the holder has ended.
    pub fn conflict(&self, resource: &Resource, unit: &Unit) -> Option<Entry<'a>> {
        let by_domain = match resource.mode {
            Mode::Isolated => &self.heavy_by_domain,
            Mode::Spread => &self.isolated_by_domain,
            Mode::Shared => return None,
        };
        let on_its_nics = unit.rails.iter().filter_map(|rail| self.by_function.get(&rail.pci));
        let in_its_domain = self.layout.domain_of(unit.rails[0].pci).map(|domain| &by_domain[domain]);
        let is_another = |(key, _): &&Entry| key.id != unit.id || key.resource != resource.name;
        on_its_nics.chain(in_its_domain).flatten().find(is_another).copied()
    }
}
