//! Offering benchmark workers the rails that no exclusive pool does.

use std::collections::{BTreeMap, BTreeSet};

use super::{Layout, LeftOut, Resource};
use crate::{
    ids::RailId,
    inventory::{Health, Rail},
    pool::{Mode, PROBE, Pool},
};

impl Resource {
    pub fn is_probe(&self) -> bool {
        self.name == PROBE
    }
}

impl Layout {
    /// Withdraws every pool, for a node that has yet to pass its qualification.
    pub fn hold_back(&mut self) {
        for resource in std::mem::take(&mut self.resources) {
            let rails: BTreeSet<RailId> = resource.units.into_iter().flat_map(|unit| unit.rails).collect();
            let reason = "the node has yet to pass its qualification".to_owned();
            self.left_out.push(LeftOut { pool: resource.pool, rails: Vec::from_iter(rails), reason });
        }
    }

    /// Adds a unit for each domain's remaining rails. None conflicts with a unit that a job could be given.
    pub fn add_probe(&mut self) {
        let (mut ports_on_offer, mut isolated) = (BTreeSet::new(), BTreeSet::new());
        for resource in self.resources.iter().filter(|resource| resource.mode.is_exclusive()) {
            let in_service =
                resource.units.iter().filter(|unit| !self.rails(&unit.rails).any(Rail::is_quarantined));
            for rail in in_service.flat_map(|unit| self.rails(&unit.rails)) {
                ports_on_offer.insert(rail.physical_port.pci);
                isolated.extend((resource.mode == Mode::Isolated).then_some(&rail.domain));
            }
        }
        let is_wanted = |rail: &&Rail| {
            (rail.health == Health::Active || rail.is_quarantined())
                && rail.verbs_node.is_some()
                && !ports_on_offer.contains(&rail.physical_port.pci)
                && !isolated.contains(&rail.domain)
        };
        // The VFs of one port all test the same port.
        let mut ports = BTreeSet::new();
        let mut by_domain = BTreeMap::<_, Vec<RailId>>::new();
        for rail in
            self.rails(&self.selected).filter(is_wanted).filter(|rail| ports.insert(rail.physical_port))
        {
            by_domain.entry(self.domain_of(rail.id.pci)).or_default().push(rail.id);
        }
        let before = self.resources.len();
        self.add_resource(&Pool::new("probe", Mode::Isolated), "", &Vec::from_iter(by_domain.into_values()));
        // A unit is cut by domain, but a job may have that domain's other NICs from a Spread pool.
        self.resources[before..].iter_mut().for_each(|probe| probe.mode = Mode::Spread);
    }
}

#[cfg(test)]
mod tests {
    use serde_json::{Value, from_value, json};

    use super::{super::*, *};
    use crate::{inventory::Quarantine, machine::builder::*};

    fn layout(pools: Value, quarantined: &[&str]) -> Layout {
        let mut inventory = inventory(&lab());
        let quarantine = |pci: &&str| Quarantine { rail: rail(pci), reason: "slow".into(), cause: None };
        inventory.quarantine(&quarantined.iter().map(quarantine).collect::<Vec<_>>());
        Layout::new(inventory, &from_value::<Vec<Pool>>(pools).unwrap())
    }

    /// The number of rails in each healthy unit, by exclusive resource.
    fn offered(mut layout: Layout) -> Value {
        layout.add_probe();
        let offer = Offer::new(&layout, &Ledger::default());
        let sizes = |(resource, offered): (&Resource, &OfferedResource)| {
            let healthy = resource
                .units
                .iter()
                .zip(&offered.units)
                .filter(|(_, it)| it.availability == Availability::Healthy);
            (resource.pool.clone(), healthy.map(|(unit, _)| unit.rails.len()).collect::<Value>())
        };
        layout
            .resources
            .iter()
            .zip(&offer.resources)
            .filter(|(it, _)| it.mode.is_exclusive())
            .map(sizes)
            .collect()
    }

    #[test]
    fn it_has_just_the_rails_that_no_job_can_be_given_exclusively() {
        let (isolated, spread) = (json!(Pool::defaults()), json!([{"name": "nics", "mode": "Spread"}]));
        assert_eq!(offered(layout(isolated.clone(), &[])), json!({"heavy": [2, 2]}));
        assert_eq!(offered(layout(isolated.clone(), &["44:00.0"])), json!({"heavy": [2], "probe": [2]}));
        assert_eq!(offered(layout(spread, &["44:00.0"])), json!({"nics": [1, 1, 1], "probe": [1]}));
        assert_eq!(offered(layout(json!([]), &[])), json!({"probe": [2, 2]}));

        let mut new = layout(isolated, &[]);
        new.hold_back();
        assert_eq!(offered(new), json!({"probe": [2, 2]}));
    }

    #[test]
    fn it_keeps_out_of_a_domain_that_an_isolated_job_may_take() {
        let pools =
            json!([{"name": "one", "rails": {"names": ["rxe0"]}}, {"name": "light", "mode": "Shared"}]);
        assert_eq!(offered(layout(pools, &[])), json!({"one": [1], "probe": [2]}));
    }

    #[test]
    fn it_takes_nothing_from_what_a_job_is_given() {
        let grant = |layout: Layout| {
            let mut allocator = Allocator { layout, ..Allocator::default() };
            allocator
                .allocate("railkeeper.dev/heavy", &["0000:83:00.0@0000:81:00.0".into()], Default::default())
                .unwrap()
        };
        let without = layout(json!(Pool::defaults()), &["44:00.0"]);
        let mut with = without.clone();
        with.add_probe();
        assert_eq!(grant(with), grant(without));
    }
}
