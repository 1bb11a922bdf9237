//! What every reader does alike to the PCI functions that it finds.

use std::collections::BTreeSet;

use railkeeper_core::{
    ids::PciAddress,
    machine::{LinkType, Machine, PciId, Role},
};

const AMAZON: PciId = PciId(0x1d0f);
const AMD: PciId = PciId(0x1002);
const INTEL: PciId = PciId(0x8086);
const NVIDIA: PciId = PciId(0x10de);

/// No card has more. A device in switchdev mode shows a further port for each representor.
pub const MOST_PHYSICAL_PORTS: usize = 4;

/// A PCI base class and subclass.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct Class(u16);

impl Class {
    /// Takes `0x020700` as the kernel writes it, or `0207` as hwloc does.
    pub fn parse(text: &str) -> Option<Self> {
        let digits = text.trim().trim_start_matches("0x");
        let value = u32::from_str_radix(digits, 16).ok()?;
        u16::try_from(if digits.len() > 4 { value >> 8 } else { value }).ok().map(Self)
    }

    /// What a function of this class is, if it is of any interest.
    pub fn role(self, vendor: Option<PciId>) -> Option<Role> {
        match (self.0, vendor) {
            (0x0604 | 0x0609, _) => Some(Role::Bridge),
            (0x0200..=0x02ff | 0x0c06, _) => Some(Role::Nic),
            (0x0302 | 0x0380 | 0x1200, _) => Some(Role::Gpu),
            // Anyone else's VGA device is the BMC's console.
            (0x0300, Some(NVIDIA | AMD) | None) => Some(Role::Gpu),
            // Intel's co-processors do cryptography and queueing.
            (0x0b40, vendor) if vendor != Some(INTEL) => Some(Role::Gpu),
            // Trainium and Inferentia call themselves system peripherals.
            (0x0880, Some(AMAZON)) => Some(Role::Gpu),
            _ => None,
        }
    }

    pub fn link_type(self) -> Option<LinkType> {
        match self.0 {
            0x0200 => Some(LinkType::Ethernet),
            0x0207 | 0x0208 | 0x0c06 => Some(LinkType::InfiniBand),
            _ => None,
        }
    }
}

/// The number that begins `16.0 GT/s PCIe`, `400 Gb/sec (4X NDR)` or `4: ACTIVE`.
pub fn leading_number(text: &str) -> Option<f64> {
    text.trim_start().split(|c: char| !c.is_ascii_digit() && c != '.').next()?.parse().ok()
}

/// Marks the switches in a tree that shows every bridge. Going up from a device, bridges alternate
/// between a downstream or root port and a switch's upstream port.
pub fn mark_switches(machine: &mut Machine) {
    let switches: BTreeSet<PciAddress> = with_role(machine, |role| !role.is_bridge())
        .flat_map(|leaf| machine.bridges_above(leaf).skip(1).step_by(2))
        .collect();
    for (_, function) in machine.pci.iter_mut().filter(|(address, _)| switches.contains(address)) {
        function.role = Role::Switch;
    }
}

/// Drops the bridges that lead to nothing of interest, and puts the ports in order.
pub fn tidy(machine: &mut Machine) {
    let branches = |role: Role| -> BTreeSet<PciAddress> {
        with_role(machine, move |found| found == role)
            .flat_map(|leaf| machine.bridges_above(leaf).chain([leaf]))
            .collect()
    };
    let (to_nics, to_gpus) = (branches(Role::Nic), branches(Role::Gpu));
    machine.pci.retain(|address, function| {
        // A GPU slows its links whenever it idles, so their rates say nothing and never hold still.
        if !to_nics.contains(address) {
            function.link = None;
        }
        to_nics.contains(address) || to_gpus.contains(address)
    });
    machine.ports.sort_by_key(|port| port.id);
}

fn with_role(machine: &Machine, wanted: impl Fn(Role) -> bool) -> impl Iterator<Item = PciAddress> {
    machine.pci.iter().filter(move |(_, function)| wanted(function.role)).map(|(address, _)| *address)
}
