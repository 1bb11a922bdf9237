//! A machine as it was read: its PCIe tree, RDMA ports, GPUs and cores, before any policy applies.

#[cfg(any(test, feature = "testing"))]
pub mod builder;
mod pci;
mod port;
#[cfg(any(test, feature = "testing"))]
pub mod random;

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};

pub use self::{
    pci::{Function, PciId, Role, VirtualFunction},
    port::{ErrorCounter, Fault, LinkType, OtherPort, PartitionKey, Port, PortState},
};
use crate::{cpus::CpuSet, ids::PciAddress};

/// The device node through which programs connect by IP address.
pub const RDMA_CM: &str = "/dev/infiniband/rdma_cm";

/// Each bridge uses up one of 256 bus numbers. The bound keeps a corrupt checkpoint from looping.
const DEEPEST_TREE: usize = 256;

/// The hardware of one node.
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct Machine {
    /// NICs, GPUs, and the bridges above them.
    pub pci: BTreeMap<PciAddress, Function>,
    /// The RDMA ports that are rails, in PCI order.
    pub ports: Vec<Port>,
    /// The RDMA ports that are not.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub other_ports: Vec<OtherPort>,
    /// The logical CPUs of each physical core.
    pub cores: Vec<CpuSet>,
    /// Whether the node has `/dev/infiniband/rdma_cm`.
    pub rdma_cm: bool,
    /// Whether an RDMA device is visible in one network namespace only.
    pub exclusive_namespaces: bool,
}

impl Machine {
    /// The bridges above a function, nearest first.
    pub fn bridges_above(&self, address: PciAddress) -> impl Iterator<Item = PciAddress> {
        let parent = |address: &PciAddress| self.pci.get(address)?.parent;
        std::iter::successors(parent(&address), parent).take(DEEPEST_TREE)
    }

    /// The upstream port of the nearest switch above a function.
    pub fn switch_above(&self, address: PciAddress) -> Option<PciAddress> {
        self.bridges_above(address).find(|bridge| self.role(*bridge) == Some(Role::Switch))
    }

    /// The root bus that a function is under, by its name in sysfs, such as `pci0000:40`.
    pub fn root_above(&self, address: PciAddress) -> String {
        // A virtual function may have a bus number of its own.
        let vf = self.pci.get(&address).and_then(|function| function.virtual_function);
        let address = vf.map_or(address, |vf| vf.physical_function);
        let top = self.bridges_above(address).last().unwrap_or(address);
        format!("pci{:04x}:{:02x}", top.segment, top.bus)
    }

    pub fn role(&self, address: PciAddress) -> Option<Role> {
        self.pci.get(&address).map(|function| function.role)
    }

    /// The GPUs and other accelerators, in PCI order.
    pub fn gpus(&self) -> impl Iterator<Item = PciAddress> {
        self.pci.iter().filter(|(_, function)| function.role == Role::Gpu).map(|(address, _)| *address)
    }

    /// Takes the tree from a description of this machine, for the NICs and GPUs that it names.
    ///
    /// Returns how many of this machine's rails it names.
    pub fn adopt_tree(&mut self, described: &Machine) -> usize {
        let mut adopted = Vec::new();
        for (address, function) in &mut self.pci {
            // NCCL lists all the ports of a card under its first function.
            let entry = described.pci.get(address).or_else(|| described.pci.get(&address.card()));
            if let Some(entry) = entry.filter(|entry| entry.role == function.role && !entry.role.is_bridge())
            {
                function.parent = entry.parent;
                function.link = entry.link.or(function.link);
                adopted.push(*address);
            }
        }
        let bridges = described.pci.iter().filter(|(_, function)| function.role.is_bridge());
        for (address, bridge) in bridges {
            if self.role(*address).is_none_or(Role::is_bridge) {
                self.pci.insert(*address, bridge.clone());
            }
        }
        self.ports.iter().filter(|port| adopted.binary_search(&port.id.pci).is_ok()).count()
    }
}

impl PciAddress {
    /// The first function of the same device, which stands for the whole card.
    pub fn card(self) -> Self {
        Self { function: 0, ..self }
    }
}
