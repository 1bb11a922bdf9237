//! Choosing the best of the units that the kubelet has free. The same state always gives the same choice.

use std::collections::HashMap;

use super::{Layout, Ledger, Resource};
use crate::{
    ids::{NumaNode, PciAddress, RailId},
    pool::Mode,
};

/// Picks `size` units, one at a time, each counting the ones before it.
pub(super) fn prefer(
    layout: &Layout,
    ledger: &Ledger,
    resource: &Resource,
    available: &[String],
    required: &[String],
    size: usize,
) -> Vec<String> {
    let mut is_free = vec![false; resource.units.len()];
    for index in available.iter().filter_map(|id| resource.position(id)) {
        is_free[index] = true;
    }
    let mut load = Load::default();
    for (key, hold) in ledger.all() {
        // The kubelet hears of an ending before we do.
        let has_ended =
            key.resource == resource.name && resource.position(&key.id).is_some_and(|at| is_free[at]);
        if !has_ended {
            for nic in hold.allotment.rails.chunk_by(|a, b| a.id.pci == b.id.pci) {
                load.add(hold.allotment.mode, &Place::of(layout, nic[0].id));
            }
        }
    }

    let place = |index: usize| Place::of(layout, resource.units[index].rails[0]);
    let mut taken: Vec<Place> = Vec::new();
    for index in required.iter().filter_map(|id| resource.position(id)) {
        is_free[index] = false;
        load.add(resource.mode, &place(index));
        taken.push(place(index));
    }
    let mut candidates: Vec<(usize, Place)> =
        (0..is_free.len()).filter(|index| is_free[*index]).map(|index| (index, place(index))).collect();
    let mut free_by_numa: HashMap<Option<NumaNode>, usize> = HashMap::new();
    for run in candidates.chunk_by(|a, b| a.1.numa == b.1.numa) {
        *free_by_numa.entry(run[0].1.numa).or_default() += run.len();
    }

    let mut chosen = required.to_vec();
    while chosen.len() < size {
        let cost = |place: &Place| {
            let far = match taken.first() {
                Some(first) => first.numa != place.numa,
                None => free_by_numa[&place.numa] < size,
            };
            let far = usize::from(far);
            let heavy = load.heavy.in_domain(place);
            match resource.mode {
                Mode::Isolated => [far, load.light.in_domain(place), 0, 0, 0],
                Mode::Spread => [
                    heavy,
                    load.heavy.on_card(place),
                    far,
                    load.light.in_domain(place),
                    load.light.on_card(place),
                ],
                // A second slot on the same NIC would give the container nothing.
                Mode::Shared => [
                    usize::from(taken.contains(place)),
                    heavy,
                    load.heavy.on_card(place),
                    load.light.in_domain(place),
                    load.light.on_card(place),
                ],
            }
        };
        // The slots of one NIC, and the VFs of one card, cost nearly the same: price each run of them once.
        let firsts = (0..candidates.len()).filter(|at| *at == 0 || candidates[at - 1].1 != candidates[*at].1);
        let Some(best) = firsts.min_by_key(|at| cost(&candidates[*at].1)) else { break };
        let (index, place) = candidates.remove(best);
        load.add(resource.mode, &place);
        taken.push(place);
        chosen.push(resource.units[index].id.clone());
    }
    chosen
}

/// All that ranking needs to know of where a unit is.
#[derive(PartialEq)]
struct Place {
    domain: Option<usize>,
    /// The function that owns the port.
    card: PciAddress,
    numa: Option<NumaNode>,
}

impl Place {
    fn of(layout: &Layout, id: RailId) -> Self {
        let rail = layout.inventory.rail(id);
        Self {
            domain: layout.domain_of(id.pci),
            card: rail.and_then(|rail| rail.physical_function).unwrap_or(id.pci),
            numa: rail.and_then(|rail| rail.numa),
        }
    }
}

#[derive(Default)]
struct Load {
    heavy: Counts,
    light: Counts,
}

impl Load {
    fn add(&mut self, mode: Mode, place: &Place) {
        let counts = if mode.is_exclusive() { &mut self.heavy } else { &mut self.light };
        *counts.domains.entry(place.domain).or_default() += 1;
        *counts.cards.entry(place.card).or_default() += 1;
    }
}

#[derive(Default)]
struct Counts {
    domains: HashMap<Option<usize>, usize>,
    cards: HashMap<PciAddress, usize>,
}

impl Counts {
    fn in_domain(&self, place: &Place) -> usize {
        self.domains.get(&place.domain).copied().unwrap_or(0)
    }

    fn on_card(&self, place: &Place) -> usize {
        self.cards.get(&place.card).copied().unwrap_or(0)
    }
}
