//! Builds machines for tests, so that a reader sees the topology in a few lines.
//!
//! ```
//! use railkeeper_core::machine::builder::{gpu, machine, nic, switch};
//!
//! let machine = machine([
//!     switch("41:00.0", [nic("43:00.0"), nic("44:00.0").down(), gpu("45:00.0")]),
//!     nic("81:00.0").ethernet().rate(100.0).vfs(4).numa(1),
//! ]);
//! assert_eq!(machine.ports.len(), 7);
//! ```

use super::{Function, LinkType, Machine, PciId, Port, PortState, Role, VirtualFunction};
use crate::{
    contention::{Contention, Expect},
    ids::{NumaNode, PciAddress, RailId},
    inventory::Inventory,
    rate::Gbps,
};

/// Each NUMA node has this many cores, with one CPU each.
pub const CORES_PER_NODE: u32 = 8;

/// A switch, NIC or GPU, with what is beneath it.
#[derive(Debug, Clone)]
pub struct Part {
    address: PciAddress,
    function: Function,
    port: Port,
    ports: u8,
    vfs: u16,
    children: Vec<Part>,
}

/// A switch with a 456 Gb/s uplink.
pub fn switch(address: &str, children: impl IntoIterator<Item = Part>) -> Part {
    Part { children: children.into_iter().collect(), ..Part::new(address, Role::Switch) }
}

/// A NIC with one active 400 Gb/s InfiniBand port, on a 456 Gb/s link.
pub fn nic(address: &str) -> Part {
    Part::new(address, Role::Nic).model(0x15b3, 0x1021)
}

pub fn gpu(address: &str) -> Part {
    Part::new(address, Role::Gpu).model(0x10de, 0x2330)
}

/// A machine with these parts on its root buses. NICs are named `mlx5_0`, `mlx5_1`, … as they come,
/// with netdevs `rail0`, `rail1`, ….
pub fn machine(parts: impl IntoIterator<Item = Part>) -> Machine {
    let mut builder = Builder::default();
    for part in parts {
        let numa = part.function.numa;
        builder.add(part, None, numa);
    }
    let mut machine = builder.machine;
    machine.ports.sort_by_key(|port| port.id);
    let nodes = machine.pci.values().filter_map(|function| function.numa).max().map_or(1, |node| node.0 + 1);
    machine.cores = (0..nodes * CORES_PER_NODE).map(|cpu| [cpu].into_iter().collect()).collect();
    machine.rdma_cm = true;
    machine
}

/// A node of the lab: two NUMA nodes, each with a switch and two Soft-RoCE NICs, `rxe0` to `rxe3`.
pub fn lab() -> Machine {
    let rxe = |address, n: u8| {
        nic(address).model(0x1af4, 0x1041).ethernet().rate(2.5).link(1.81).named(&format!("rxe{n}"))
    };
    machine([
        switch("41:00.0", [rxe("43:00.0", 0), rxe("44:00.0", 1)]).link(1.81),
        switch("81:00.0", [rxe("83:00.0", 2), rxe("84:00.0", 3)]).link(1.81).numa(1),
    ])
}

/// A machine's inventory under the default policy.
pub fn inventory(machine: &Machine) -> Inventory {
    Inventory::of(machine, &Contention::default(), &Expect::default())
}

/// Parses a PCI address, and panics if it is not one.
pub fn address(text: &str) -> PciAddress {
    text.parse().unwrap()
}

/// The first port of the function at this address.
pub fn rail(text: &str) -> RailId {
    RailId { pci: address(text), port: 1 }
}

impl Part {
    fn new(text: &str, role: Role) -> Self {
        let function =
            Function { role, link: Some(Gbps(456.0)), numa: Some(NumaNode(0)), ..Function::default() };
        let port = Port {
            rate: Some(Gbps(400.0)),
            link_type: Some(LinkType::InfiniBand),
            ..Port::new(rail(text), "")
        };
        Self {
            address: address(text),
            function,
            port,
            ports: u8::from(role == Role::Nic),
            vfs: 0,
            children: vec![],
        }
    }

    /// The NUMA node of a part on a root bus, and of all beneath it. The default is 0.
    pub fn numa(mut self, node: impl Into<Option<u32>>) -> Self {
        self.function.numa = node.into().map(NumaNode);
        self
    }

    /// The payload rate of its PCIe link.
    pub fn link(mut self, gbps: impl Into<Option<f64>>) -> Self {
        self.function.link = gbps.into().map(Gbps);
        self
    }

    /// The nominal rate of its ports.
    pub fn rate(mut self, gbps: impl Into<Option<f64>>) -> Self {
        self.port.rate = gbps.into().map(Gbps);
        self
    }

    pub fn model(mut self, vendor: u16, device: u16) -> Self {
        (self.function.vendor, self.function.device) = (Some(PciId(vendor)), Some(PciId(device)));
        self
    }

    pub fn named(mut self, device: &str) -> Self {
        self.port.device = device.to_owned();
        self
    }

    pub fn ethernet(mut self) -> Self {
        self.port.link_type = Some(LinkType::Ethernet);
        self
    }

    /// Its ports have no link, and so no rate.
    pub fn down(mut self) -> Self {
        self.port.state = PortState::Down;
        self.rate(None)
    }

    /// How many ports this one function has.
    pub fn ports(mut self, ports: u8) -> Self {
        self.ports = ports;
        self
    }

    /// Adds virtual functions, at the addresses that follow the card's: `43:01.0`, `43:01.1`, ….
    pub fn vfs(mut self, vfs: u16) -> Self {
        self.vfs = vfs;
        self
    }
}

#[derive(Default)]
struct Builder {
    machine: Machine,
    devices: usize,
}

impl Builder {
    fn add(&mut self, mut part: Part, parent: Option<PciAddress>, numa: Option<NumaNode>) {
        (part.function.parent, part.function.numa) = (parent, numa);
        if part.function.role == Role::Nic {
            let first_cpus = numa.iter().map(|node| node.0 * CORES_PER_NODE);
            part.function.local_cpus = first_cpus.flat_map(|first| first..first + CORES_PER_NODE).collect();
            part.function.driver = Some("mlx5_core".to_owned());
            self.add_device(part.address, &part.port, part.ports);
        }
        for index in 0..part.vfs {
            let address = self.next_vf_address(part.address);
            let virtual_function = Some(VirtualFunction { physical_function: part.address, index });
            let function = Function {
                virtual_function,
                link: None,
                device: Some(PciId(0x101e)),
                ..part.function.clone()
            };
            self.machine.pci.insert(address, function);
            self.add_device(address, &Port { device: String::new(), ..part.port.clone() }, 1);
        }
        self.machine.pci.insert(part.address, part.function);
        for child in part.children {
            self.add(child, Some(part.address), numa);
        }
    }

    fn next_vf_address(&self, pf: PciAddress) -> PciAddress {
        let card = u16::from(pf.bus) << 8 | u16::from(pf.device) << 3;
        (card + 8..=u16::MAX)
            .map(u16::to_be_bytes)
            .map(|[bus, rest]| PciAddress { segment: pf.segment, bus, device: rest >> 3, function: rest & 7 })
            .find(|address| !self.machine.pci.contains_key(address))
            .unwrap()
    }

    fn add_device(&mut self, pci: PciAddress, template: &Port, ports: u8) {
        let n = self.devices;
        self.devices += 1;
        self.machine.ports.extend((1..=ports).map(|port| Port {
            id: RailId { pci, port },
            device: if template.device.is_empty() { format!("mlx5_{n}") } else { template.device.clone() },
            netdev: Some(if port == 1 { format!("rail{n}") } else { format!("rail{n}p{port}") }),
            verbs_node: Some(format!("/dev/infiniband/uverbs{n}")),
            management_nodes: vec![format!("/dev/infiniband/issm{n}"), format!("/dev/infiniband/umad{n}")],
            ..template.clone()
        }));
    }
}
