//! Reads the PCIe tree, from the way that the kernel nests functions under `devices/`.
//!
//! hwloc could give the tree too, but as distributions build it, it drops the functions whose PCI
//! domain is wider than 16 bits, and it does not tell which physical function a VF belongs to.

use std::collections::BTreeMap;

use railkeeper_core::{
    ids::{NumaNode, PciAddress},
    machine::{Function, Role, VirtualFunction},
    payload,
};

use super::Dir;
use crate::tree::{Class, leading_number};

/// A PCI function, and its directory.
#[derive(Debug, Clone)]
pub struct Located {
    pub address: PciAddress,
    pub dir: Dir,
}

impl Located {
    /// The function that a device hangs from, however many virtio or auxiliary devices lie between.
    pub fn holding(device: &Dir) -> Option<Self> {
        let inside_sysfs = |dir: &Dir| dir.name() != "sys";
        std::iter::successors(device.resolved(), Dir::parent).take_while(inside_sysfs).find_map(Self::at)
    }

    pub fn at(dir: Dir) -> Option<Self> {
        // A capture that followed the links has a copy of the directory, under the link's name.
        let copied =
            || dir.text("uevent")?.lines().find_map(|line| line.strip_prefix("PCI_SLOT_NAME=")?.parse().ok());
        let address = if dir.name() == "device" { copied() } else { dir.name().parse().ok() }?;
        Some(Self { address, dir })
    }
}

/// The functions read so far.
#[derive(Default)]
pub struct Tree {
    pub functions: BTreeMap<PciAddress, Function>,
    /// The index of each VF, by physical function.
    vf_indexes: BTreeMap<PciAddress, BTreeMap<PciAddress, u16>>,
}

impl Tree {
    /// Adds every GPU, and every NIC whether or not it shows an RDMA device at present.
    pub fn add_bus(&mut self, sys: &Dir) {
        for entry in sys.join("bus/pci/devices").entries() {
            if entry.name().parse().is_ok_and(|address| self.functions.contains_key(&address)) {
                continue;
            }
            let class = entry.text("class").and_then(|class| Class::parse(&class));
            let role =
                class.and_then(|class| class.role(entry.value("vendor"))).filter(|role| !role.is_bridge());
            if let Some((role, located)) = role.and_then(|role| Some((role, Located::holding(&entry)?))) {
                self.add(&located, role);
            }
        }
    }

    /// Adds a function and the bridges above it.
    pub fn add(&mut self, Located { address, dir }: &Located, role: Role) {
        if self.functions.contains_key(address) {
            return;
        }
        let parent = dir.parent().and_then(Located::at);
        let speed = dir.text("current_link_speed").and_then(|speed| leading_number(&speed));
        let mut function = Function {
            role,
            parent: parent.as_ref().map(|parent| parent.address),
            link: speed.and_then(|speed| payload::of_pcie(speed, lanes(dir, "current")?)),
            ..Function::default()
        };
        if !role.is_bridge() {
            (function.vendor, function.device) = (dir.value("vendor"), dir.value("device"));
            // The kernel's −1 does not parse, which leaves it unknown.
            function.numa = dir.value("numa_node").map(NumaNode);
        }
        if role == Role::Nic {
            function.acpi_index = dir.value("acpi_index");
            function.driver = dir.link_name("driver");
            function.local_cpus = dir.value("local_cpulist").unwrap_or_default();
            function.virtual_function = self.virtual_function(*address, dir);
        }
        self.functions.insert(*address, function);
        if let Some(parent) = parent {
            self.add(&parent, Role::Bridge);
        }
    }

    fn virtual_function(&mut self, address: PciAddress, dir: &Dir) -> Option<VirtualFunction> {
        let physical_function = dir.link_name("physfn")?.parse().ok()?;
        let indexes = self.vf_indexes.entry(physical_function).or_insert_with(|| {
            let owner = dir.join("physfn");
            let index = |link: &Dir| {
                let index = link.name().strip_prefix("virtfn")?.parse().ok()?;
                Some((owner.link_name(link.name())?.parse().ok()?, index))
            };
            owner.entries().iter().filter_map(index).collect()
        });
        Some(VirtualFunction { physical_function, index: *indexes.get(&address)? })
    }
}

/// A function that does not answer reads as all ones, which the kernel shows as 63 or 255 lanes.
fn lanes(dir: &Dir, which: &str) -> Option<u32> {
    dir.value(&format!("{which}_link_width")).filter(|lanes| *lanes <= 32)
}

/// Gigatransfers a second and lanes, `current` or `max`, of a link that is up.
pub fn link(end: &Dir, which: &str) -> Option<(f64, u32)> {
    let lanes = lanes(end, which).filter(|lanes| *lanes > 0)?;
    Some((leading_number(&end.text(&format!("{which}_link_speed"))?)?, lanes))
}
