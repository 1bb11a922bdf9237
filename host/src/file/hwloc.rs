//! Reads what `lstopo --of xml` writes.

use std::collections::{BTreeMap, BTreeSet};

use railkeeper_core::{
    cpus::CpuSet,
    ids::{NumaNode, PciAddress, RailId},
    machine::{Function, LinkType, Machine, OtherPort, PciId, Port, Role},
    payload,
};
use roxmltree::Node;

use super::{Draft, address, children, mask, problem};
use crate::{
    Error,
    tree::{self, Class},
};

/// As many as Linux supports.
const MOST_NUMA_NODES: usize = 1024;

pub(super) fn read(root: Node) -> Result<Machine, Error> {
    let version = root.attribute("version").unwrap_or("1");
    let kinds_are_flags = match version.split('.').next() {
        Some("1" | "2") => false,
        Some("3") => true,
        _ => {
            return Err(problem(
                root,
                format!("hwloc XML version {version} is unknown: export version 1, 2 or 3"),
            ));
        }
    };
    let top = children(root, "object")
        .next()
        .ok_or_else(|| problem(root, "the topology has no objects".to_owned()))?;

    let mut reader = Reader { draft: Draft::default(), kinds_are_flags, leaders: leaders(root)? };
    reader.visit(top, &Place::default(), None)?;
    let mut machine = reader.draft.machine;
    tree::mark_switches(&mut machine);
    Ok(machine)
}

/// For each NUMA node that is beside CPUs, the lowest node beside the same ones. GPU memory, HBM and
/// CXL are such further nodes, and are numbered after the ordinary memory.
fn leaders(root: Node) -> Result<BTreeMap<u32, u32>, Error> {
    let nodes: BTreeMap<u32, Node> =
        (root.descendants().filter(|node| node.attribute("type") == Some("NUMANode")))
            .filter_map(|node| Some((node.attribute("os_index")?.parse().ok()?, node)))
            .collect();
    if nodes.len() > MOST_NUMA_NODES {
        return Err(problem(root, format!("there are more than {MOST_NUMA_NODES} NUMA nodes")));
    }
    let (mut by_cpus, mut leaders) = (BTreeMap::new(), BTreeMap::new());
    for (index, node) in nodes {
        if let Some(cpus) = mask(node, "cpuset")?.filter(|cpus| !cpus.0.is_empty()) {
            leaders.insert(index, *by_cpus.entry(cpus).or_insert(index));
        }
    }
    Ok(leaders)
}

struct Reader {
    draft: Draft,
    /// Version 3 turned `osdev_type` from a number into a set of flags.
    kinds_are_flags: bool,
    leaders: BTreeMap<u32, u32>,
}

/// Where a root complex is attached.
#[derive(Default)]
struct Place {
    numa: Option<NumaNode>,
    cpus: CpuSet,
}

impl Reader {
    fn visit(&mut self, node: Node, place: &Place, mut parent: Option<PciAddress>) -> Result<(), Error> {
        match node.attribute("type") {
            Some("PCIDev") => return self.device(node, place, parent),
            // A host bridge has no address, and is not a link.
            Some("Bridge") if node.has_attribute("pci_busid") => {
                let bridge = address(node, "pci_busid")?;
                self.draft.add_function(node, bridge, function(node, Role::Bridge, parent))?;
                parent = Some(bridge);
            }
            Some("OSDev") if self.is_rdma(node) => {
                self.set_aside(node, None, "no PCI function can be found for it");
            }
            Some("Core") => {
                self.draft.machine.cores.extend(mask(node, "cpuset")?.filter(|cpus| !cpus.0.is_empty()))
            }
            _ => {}
        }
        let is_pci = |child: Node| matches!(child.attribute("type"), Some("Bridge" | "PCIDev"));
        let mut narrower = None;
        if children(node, "object").any(is_pci)
            && let Some(cpus) = mask(node, "cpuset")?
        {
            narrower = Some(Place { numa: self.only_node(mask(node, "nodeset")?), cpus });
        }
        children(node, "object")
            .try_for_each(|child| self.visit(child, narrower.as_ref().unwrap_or(place), parent))
    }

    /// The NUMA node of a place, unless it spans several that have CPUs of their own.
    fn only_node(&self, nodeset: Option<CpuSet>) -> Option<NumaNode> {
        let nodeset = nodeset?.0;
        let mut leaders = nodeset.iter().filter_map(|node| self.leaders.get(node));
        let first = leaders.next().or(nodeset.first())?;
        leaders.all(|other| other == first).then_some(NumaNode(*first))
    }

    fn device(&mut self, node: Node, place: &Place, parent: Option<PciAddress>) -> Result<(), Error> {
        let pci = address(node, "pci_busid")?;
        let (class, vendor, device) = pci_type(node);
        let rdma: Vec<Node> = children(node, "object").filter(|child| self.is_rdma(*child)).collect();
        let found = |role| Function { vendor, device, numa: place.numa, ..function(node, role, parent) };
        let Some((first, others)) = rdma.split_first() else {
            if class.and_then(|class| class.role(vendor)) == Some(Role::Gpu) {
                self.draft.add_function(node, pci, found(Role::Gpu))?;
            }
            return Ok(());
        };

        self.draft.add_function(
            node,
            pci,
            Function { local_cpus: place.cpus.clone(), ..found(Role::Nic) },
        )?;
        // The file may have been exported before the machine was cabled, so port states are not taken.
        for port in port_numbers(*first) {
            let netdev = children(node, "object").find(|child| {
                info(*child, "Address").is_some() && info(*child, "Port").unwrap_or("1").parse() == Ok(port)
            });
            // An IPoIB address has twenty bytes.
            let by_address = netdev.and_then(|netdev| info(netdev, "Address")).map(|address| {
                if address.split(':').count() == 20 { LinkType::InfiniBand } else { LinkType::Ethernet }
            });
            let port = Port {
                link_type: by_address.or(class.and_then(Class::link_type)),
                netdev: netdev.map(|netdev| name(netdev).to_owned()),
                ..Port::new(RailId { pci, port }, name(*first))
            };
            self.draft.add_port(node, port)?;
        }
        for other in others {
            self.set_aside(*other, Some(pci), &format!("it uses the same port as {}", name(*first)));
        }
        Ok(())
    }

    fn set_aside(&mut self, device: Node, pci: Option<PciAddress>, reason: &str) {
        self.draft.machine.other_ports.extend(port_numbers(device).into_iter().map(|port| OtherPort {
            device: name(device).to_owned(),
            port,
            pci,
            payload: None,
            reason: reason.to_owned(),
        }));
    }

    fn is_rdma(&self, node: Node) -> bool {
        let kind = node.attribute("osdev_type").and_then(|kind| kind.parse::<u32>().ok());
        kind.is_some_and(|kind| if self.kinds_are_flags { kind & 1 << 5 != 0 } else { kind == 3 })
    }
}

fn function(node: Node, role: Role, parent: Option<PciAddress>) -> Function {
    // Old versions wrote this number in the user's locale.
    let gigabytes =
        node.attribute("pci_link_speed").and_then(|speed| speed.trim().replace(',', ".").parse().ok());
    Function { role, parent, link: gigabytes.and_then(payload::of_pcie_bytes), ..Function::default() }
}

/// Takes apart `0207 [15b3:101b] [15b3:0007] 00`.
fn pci_type(node: Node) -> (Option<Class>, Option<PciId>, Option<PciId>) {
    let text = node.attribute("pci_type").unwrap_or_default();
    let mut words = text.split([' ', '[', ':', ']']).filter(|word| !word.is_empty());
    let class = words.next().and_then(Class::parse);
    let mut id = || words.next()?.parse().ok();
    (class, id(), id())
}

fn port_numbers(device: Node) -> BTreeSet<u8> {
    let number =
        |info: Node| info.attribute("name")?.strip_prefix("Port")?.strip_suffix("State")?.parse().ok();
    let numbers: BTreeSet<u8> = children(device, "info").filter_map(number).collect();
    if (1..=tree::MOST_PHYSICAL_PORTS).contains(&numbers.len()) { numbers } else { [1].into() }
}

fn name<'a>(node: Node<'a, '_>) -> &'a str {
    node.attribute("name").unwrap_or("unnamed")
}

fn info<'a>(node: Node<'a, '_>, name: &str) -> Option<&'a str> {
    children(node, "info").find(|info| info.attribute("name") == Some(name))?.attribute("value")
}
