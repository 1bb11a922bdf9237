//! Reads machines that the tests lay out themselves, and real ones where they are to be had.

mod captured;
mod corpus;
mod counters;
mod examined;
mod fake_root;
mod files;
mod hardware;

use railkeeper_core::{
    contention::{Contention, Expect},
    inventory::Inventory,
    machine::Machine,
};

fn inventory(machine: &Machine) -> Inventory {
    Inventory::of(machine, &Contention::default(), &Expect::default())
}

/// Each domain as `id: rail rail`.
fn domains(machine: &Machine) -> Vec<String> {
    let inventory = inventory(machine);
    let describe = |domain: &railkeeper_core::inventory::Domain| {
        let names: Vec<String> = domain.rails.iter().map(|id| inventory.rail(*id).unwrap().name()).collect();
        format!("{}: {}", domain.id, names.join(" "))
    };
    inventory.domains.iter().map(describe).collect()
}
