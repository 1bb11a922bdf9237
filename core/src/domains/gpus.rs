//! Finds the GPUs nearest to a NIC.

use std::collections::BTreeMap;

use crate::{ids::PciAddress, machine::Machine};

/// A machine's GPUs, indexed by the bridges above them.
pub(super) struct Gpus<'a> {
    machine: &'a Machine,
    all: Vec<PciAddress>,
    beneath: BTreeMap<PciAddress, Vec<PciAddress>>,
}

impl<'a> Gpus<'a> {
    pub fn of(machine: &'a Machine) -> Self {
        let all: Vec<PciAddress> = machine.gpus().collect();
        let mut beneath: BTreeMap<_, Vec<_>> = BTreeMap::new();
        for gpu in &all {
            for bridge in machine.bridges_above(*gpu) {
                beneath.entry(bridge).or_default().push(*gpu);
            }
        }
        Self { machine, all, beneath }
    }

    /// The lowest bridge above a NIC that also has a GPU beneath it.
    pub fn shared_bridge(&self, nic: PciAddress) -> Option<PciAddress> {
        self.machine.bridges_above(nic).find(|bridge| self.beneath.contains_key(bridge))
    }

    /// The GPUs under that bridge, or else on the NIC's root bus, or else on its NUMA node.
    pub fn nearest(&self, nic: PciAddress) -> Vec<PciAddress> {
        if let Some(bridge) = self.shared_bridge(nic) {
            return self.beneath[&bridge].clone();
        }
        let numa = |address| self.machine.pci.get(&address).and_then(|function| function.numa);
        let root_bus = |address| {
            let top = self.machine.bridges_above(address).last().unwrap_or(address);
            (top.segment, top.bus)
        };
        let on_node = || self.all.iter().copied().filter(|gpu| numa(*gpu) == numa(nic));
        let on_bus: Vec<PciAddress> = on_node().filter(|gpu| root_bus(*gpu) == root_bus(nic)).collect();
        if on_bus.is_empty() && numa(nic).is_some() { on_node().collect() } else { on_bus }
    }
}
