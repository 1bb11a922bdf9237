//! Remembers what a single scan cannot show: which rails have been up, gone missing, or flapped.

mod errors;
mod history;
#[cfg(test)]
mod tests;

use std::{
    collections::{BTreeMap, BTreeSet},
    time::Duration,
};

use serde::{Deserialize, Serialize};

use self::{errors::ErrorRates, history::History};
use crate::{
    ids::{PciAddress, RailId},
    machine::{Fault, Function, Machine, Port, PortState},
};

/// The history of a node's rails. Times are since the Unix epoch.
///
/// Its stored form, and its equality, change only when a rail does.
#[derive(Debug, Clone, Default, Serialize, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct Memory {
    rails: BTreeMap<RailId, History>,
    /// The rails' functions, the GPUs, and the bridges above them, as last seen.
    pci: BTreeMap<PciAddress, Function>,
    /// Not stored: after a restart, counting starts again from the counters' present values.
    #[serde(skip)]
    errors: BTreeMap<RailId, ErrorRates>,
}

impl PartialEq for Memory {
    fn eq(&self, other: &Self) -> bool {
        (&self.rails, &self.pci) == (&other.rails, &other.pci)
    }
}

impl Memory {
    /// Takes a scan, and returns the machine as history shows it: with the rails that went missing,
    /// each port's highest rate, and each port's fault. Counters are left out of the result.
    ///
    /// Give it scans only, never its own result.
    pub fn observe(&mut self, mut scan: Machine, now: Duration) -> Machine {
        self.forget_what_was_changed_on_purpose(&scan);

        let present: BTreeSet<RailId> = scan.ports.iter().map(|port| port.id).collect();
        for mut port in std::mem::take(&mut scan.ports) {
            let counters = std::mem::take(&mut port.errors);
            // A link that is training counts errors as a matter of course.
            let climbing = if port.state == PortState::Active {
                self.errors.entry(port.id).or_default().climbing(&counters, now)
            } else {
                self.errors.remove(&port.id);
                None
            };
            self.rails.entry(port.id).or_insert_with(|| History::new(port.clone())).seen(port, climbing, now);
        }
        for (id, history) in self.rails.iter_mut().filter(|(id, _)| !present.contains(id)) {
            self.errors.remove(id);
            let driven = scan.pci.get(&id.pci).is_some_and(|function| function.driver.is_some());
            history.absent(scan.exclusive_namespaces && driven, now);
        }

        self.remember_tree(&mut scan);
        scan.ports = self.rails.values().map(|history| history.port.clone()).collect();
        scan
    }

    /// When a rail will recover if nothing else happens. Observe again then.
    pub fn next_change(&self) -> Option<Duration> {
        self.rails.values().filter_map(History::recovers_at).min()
    }

    /// Forgets the rails that have failed, and the GPUs that have gone, for an administrator who has
    /// removed a card or a cable for good. From the next scan, a port that is down counts as unused, and
    /// one that is up is held to the rate that it has then.
    pub fn forget_failed(&mut self) {
        self.rails.retain(|_, history| !history.has_failed());
        let working = self.rails.values_mut().filter(|history| history.port.fault.is_none());
        working.for_each(|history| history.port.rate = None);
        let kept = self.rails.keys().map(|id| id.pci);
        self.pci = branches(&Machine { pci: std::mem::take(&mut self.pci), ..Machine::default() }, kept);
    }

    fn forget_what_was_changed_on_purpose(&mut self, scan: &Machine) {
        let bonded: BTreeSet<&PciAddress> = scan.ports.iter().flat_map(|port: &Port| &port.bonded).collect();
        self.rails.retain(|id, _| {
            let (before, now) = (self.pci.get(&id.pci), scan.pci.get(&id.pci));
            let replaced = before.zip(now).is_some_and(|(a, b)| (a.vendor, a.device) != (b.vendor, b.device));
            let vf_removed =
                before.and_then(|function| function.virtual_function).is_some_and(|vf| match now {
                    Some(function) => function.driver.as_deref() == Some("vfio-pci"),
                    None => scan.pci.contains_key(&vf.physical_function),
                });
            !(replaced || vf_removed || bonded.contains(&id.pci))
        });
        self.errors.retain(|id, _| self.rails.contains_key(id));
    }

    /// Puts back the parts of the tree that have gone, so that domains and selections stay as they
    /// were. That includes GPUs: one that falls off the bus does not turn its NIC into a storage NIC.
    fn remember_tree(&mut self, scan: &mut Machine) {
        let before = Machine { pci: std::mem::take(&mut self.pci), ..Machine::default() };
        let rails = || self.rails.keys().map(|id| id.pci);
        for (address, old) in branches(&before, rails().chain(before.gpus())) {
            let function = scan.pci.entry(address).or_insert_with(|| old.clone());
            // A function in reset has no driver, and the port above an empty slot has no link.
            function.driver = function.driver.take().or(old.driver);
            function.link = function.link.or(old.link);
        }
        self.pci = branches(scan, rails().chain(scan.gpus()));
    }
}

/// These functions, their physical functions, and the bridges above them.
fn branches(machine: &Machine, leaves: impl Iterator<Item = PciAddress>) -> BTreeMap<PciAddress, Function> {
    let mut wanted = BTreeSet::new();
    for leaf in leaves {
        let vf = machine.pci.get(&leaf).and_then(|function| function.virtual_function);
        for address in [leaf].into_iter().chain(vf.map(|vf| vf.physical_function)) {
            wanted.insert(address);
            wanted.extend(machine.bridges_above(address));
        }
    }
    wanted.into_iter().filter_map(|address| Some((address, machine.pci.get(&address)?.clone()))).collect()
}

impl Fault {
    /// Whether the rail's holder has cause to worry.
    pub fn is_failure(self) -> bool {
        self != Self::InPodNamespace
    }
}
