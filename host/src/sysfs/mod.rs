//! Reads a machine's RDMA ports from sysfs, and ties each to its PCI function.

mod dir;
mod hardware;
mod meter;
mod netdev;
mod nodes;
pub mod pci;
pub mod status;

use std::{
    collections::{BTreeMap, BTreeSet},
    fs::{self, File},
    io::{ErrorKind, Read},
    path::Path,
};

use railkeeper_core::{
    ids::{PciAddress, RailId},
    machine::{Function, LinkType, Machine, OtherPort, PciId, Port, PortState, Role},
    payload,
};

pub use self::{
    dir::Dir,
    hardware::{card, hardware},
    meter::Meter,
    status::refresh,
};
use self::{
    nodes::DeviceNodes,
    pci::{Located, Tree},
};
use crate::{Error, tree};

const MELLANOX: PciId = PciId(0x15b3);

/// A port as the kernel lists it.
struct Listed {
    device: Dir,
    number: u8,
    netdev: Option<Dir>,
    function: Option<Located>,
}

/// Everything about a machine but its processors.
pub fn devices(root: &Path) -> Result<Machine, Error> {
    let sys = Dir::new(root.join("sys"));
    if !sys.path().is_dir() {
        return Err(Error::NoSysfs(root.to_owned()));
    }
    let class = sys.join("class/infiniband");
    if let Err(cause) = fs::read_dir(class.path())
        && cause.kind() != ErrorKind::NotFound
    {
        return Err(Error::Read { path: class.path().to_owned(), cause });
    }

    let listed: Vec<Listed> = class.entries().iter().flat_map(|device| list_ports(&sys, device)).collect();
    let exclusive_namespaces = sys.text("module/ib_core/parameters/netns_mode").as_deref() == Some("N");
    // With exclusive namespaces, pods may be holding every device.
    if listed.is_empty() && !exclusive_namespaces {
        return Ok(Machine::default());
    }
    let mut machine = Machine {
        rdma_cm: sys.join("class/misc/rdma_cm").exists(),
        exclusive_namespaces,
        ..Machine::default()
    };
    let mut pci = Tree::default();
    add_ports(&mut machine, &mut pci, &sys, listed);
    netdev::mark_default_routes(root, &mut machine.ports);
    pci.add_bus(&sys);
    machine.pci = pci.functions;
    tree::mark_switches(&mut machine);
    tree::tidy(&mut machine);
    Ok(machine)
}

fn list_ports(sys: &Dir, device: &Dir) -> Vec<Listed> {
    let ports = device.join("ports").entries();
    let mut numbers: Vec<u8> = ports.iter().filter_map(|port| port.name().parse().ok()).collect();
    if ports.len() > tree::MOST_PHYSICAL_PORTS {
        numbers.retain(|number| *number == 1);
    }
    let hardware = Located::holding(&device.join("device")).or_else(|| Located::holding(device));
    let list = |number| {
        let netdev = netdev::of_port(sys, device, number);
        // Soft-RoCE is a virtual device, tied to hardware only through its netdev.
        let function =
            hardware.clone().or_else(|| netdev::functions_beneath(netdev.as_ref()?).into_iter().next());
        Listed { device: device.clone(), number, netdev, function }
    };
    numbers.into_iter().map(list).collect()
}

fn add_ports(machine: &mut Machine, pci: &mut Tree, sys: &Dir, mut listed: Vec<Listed>) {
    let nodes = DeviceNodes::read(sys);
    let with_devices: BTreeSet<PciAddress> =
        listed.iter().filter_map(|port| Some(port.function.as_ref()?.address)).collect();
    // Where one function has several devices, the first is the rail: its own before a subfunction's,
    // and one that can do verbs before one that cannot.
    listed.sort_by_cached_key(|port| {
        let own = port.device.link_name("device").is_some_and(|name| name.parse::<PciAddress>().is_ok());
        (!own, nodes.verbs(port.device.name()).is_none())
    });

    let mut taken: BTreeMap<RailId, &str> = BTreeMap::new();
    for entry in &listed {
        let (name, dir) = (entry.device.name(), entry.device.join(format!("ports/{}", entry.number)));
        let link_type = status::link_type(&dir);
        let mut set_aside = |reason: String| {
            let rate = status::rate(&dir, status::state(&dir).unwrap_or(PortState::Down));
            machine.other_ports.push(OtherPort {
                device: name.to_owned(),
                port: entry.number,
                pci: entry.function.as_ref().map(|function| function.address),
                payload: rate.map(|rate| payload::of_wire(rate, link_type, None)),
                reason,
            });
        };
        let Some(located) = &entry.function else {
            set_aside("no PCI function can be found for it".to_owned());
            continue;
        };
        let id = RailId { pci: located.address, port: entry.number };
        pci.add(located, Role::Nic);
        let function = &pci.functions[&id.pci];
        if let Some(first) = taken.get(&id) {
            set_aside(format!("it uses the same port as {first}"));
        } else if link_type == Some(LinkType::InfiniBand) && manages_nvlink(function, &located.dir) {
            set_aside("it manages the NVLink switches".to_owned());
        } else {
            taken.insert(id, name);
            let mut port = Port {
                link_type,
                partition_key: (link_type == Some(LinkType::InfiniBand))
                    .then(|| dir.value("pkeys/0"))
                    .flatten(),
                verbs_node: nodes.verbs(name),
                management_nodes: nodes.management(name, id.port),
                ..Port::new(id, name)
            };
            if let Some(netdev) = &entry.netdev {
                attach_netdev(&mut port, netdev, &with_devices);
            }
            if status::update(sys, &mut port, function.virtual_function.is_some()).is_some() {
                machine.ports.push(port);
            }
        }
    }
}

/// A bond stands for its members only where they have given up their own RDMA devices to it.
fn attach_netdev(port: &mut Port, netdev: &Dir, with_devices: &BTreeSet<PciAddress>) {
    let bond = netdev::bond(netdev);
    let members = bond.iter().flat_map(netdev::functions_beneath).map(|function| function.address);
    port.bonded = members.filter(|member| !with_devices.contains(member)).collect();
    port.netdev = Some(bond.as_ref().filter(|_| !port.bonded.is_empty()).unwrap_or(netdev).name().to_owned());
}

/// From HGX B200 on, a ConnectX bridge on the baseboard manages the NVLink switches. Its vital
/// product data says so, which is how NVIDIA's fabric manager finds it.
fn manages_nvlink(function: &Function, dir: &Dir) -> bool {
    const MARK: &[u8] = b"SW_MNG";
    // That data is slow to read, and a card with a link wide enough to be a rail is not the bridge.
    let suspect = function.vendor == Some(MELLANOX)
        && function.virtual_function.is_none()
        && function.link.is_none_or(|link| link.0 < 100.0);
    let mut data = Vec::new();
    suspect
        && File::open(dir.path().join("vpd")).and_then(|file| file.take(4096).read_to_end(&mut data)).is_ok()
        && data.windows(MARK.len()).any(|window| window == MARK)
}
