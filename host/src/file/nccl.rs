//! Reads NCCL's and RCCL's topology files, whether dumped by the library or written by a cloud.
//!
//! They show each switch as one element, and leave root and downstream ports out.

use std::collections::BTreeSet;

use railkeeper_core::{
    cpus::CpuSet,
    ids::{NumaNode, PciAddress, RailId},
    machine::{Function, Machine, OtherPort, Port, Role},
    payload,
    rate::Gbps,
};
use roxmltree::Node;

use super::{Draft, address, children, mask, problem};
use crate::{
    Error,
    tree::{Class, leading_number},
};

pub(super) fn read(root: Node) -> Result<Machine, Error> {
    if children(root, "cpu").next().is_none() {
        return Err(problem(root, "the system has no <cpu> elements, so it describes nothing".to_owned()));
    }
    let names_nets = root.descendants().any(|node| node.has_tag_name("net"));
    let mut draft = Draft::default();
    for cpu in children(root, "cpu") {
        let numa = number(cpu, "numaid").map(NumaNode);
        let cpus = mask(cpu, "affinity")?.unwrap_or_default();
        let mut reader = Reader { draft: &mut draft, names_nets, numa, cpus };
        children(cpu, "pci").try_for_each(|node| reader.visit(node, None))?;
        draft.machine.other_ports.extend(nets(cpu).into_iter().map(|net| OtherPort {
            device: net.attribute("name").unwrap_or("unnamed").to_owned(),
            port: port_number(net),
            pci: None,
            payload: rate(net).map(|rate| payload::of_wire(rate, None, None)),
            reason: "no PCI function can be found for it".to_owned(),
        }));
    }
    Ok(draft.machine)
}

/// Reads what is under one `<cpu>`.
struct Reader<'a> {
    draft: &'a mut Draft,
    /// A file that names no ports at all gives its NICs by PCI class.
    names_nets: bool,
    numa: Option<NumaNode>,
    cpus: CpuSet,
}

impl Reader<'_> {
    fn visit(&mut self, node: Node, parent: Option<PciAddress>) -> Result<(), Error> {
        let pci = address(node, "busid")?;
        let id = |attribute| node.attribute(attribute)?.trim().to_lowercase().parse().ok();
        let class = node.attribute("class").and_then(|class| Class::parse(&class.to_lowercase()));
        let has = |tag| children(node, tag).next().is_some();
        let nets = nets(node);
        let role = match class.and_then(|class| class.role(id("vendor"))) {
            _ if !nets.is_empty() => Role::Nic,
            _ if has("pci") => Role::Switch,
            _ if has("gpu") => Role::Gpu,
            Some(Role::Gpu) => Role::Gpu,
            Some(Role::Nic) if !self.names_nets => Role::Nic,
            _ => return Ok(()),
        };
        let speed = node.attribute("link_speed").and_then(leading_number);
        let function = Function {
            role,
            parent,
            link: speed.and_then(|speed| payload::of_pcie(speed, number(node, "link_width")?)),
            vendor: id("vendor"),
            device: id("device"),
            numa: self.numa,
            local_cpus: if role == Role::Nic { self.cpus.clone() } else { CpuSet::default() },
            ..Function::default()
        };
        self.draft.add_function(node, pci, function)?;

        let port = |port, name: Option<&str>| Port {
            link_type: class.and_then(Class::link_type),
            ..Port::new(RailId { pci, port }, name.map_or_else(|| pci.to_string(), str::to_owned))
        };
        if role == Role::Nic && nets.is_empty() {
            self.draft.add_port(node, port(1, None))?;
        }
        for net in nets {
            // NCCL gathers a card's functions under the first, and some versions call each "port 1".
            let free = (port_number(net)..=u8::MAX)
                .find(|port| !self.draft.rails.contains(&RailId { pci, port: *port }));
            let free = free.ok_or_else(|| problem(net, format!("{pci} has too many ports")))?;
            self.draft.add_port(net, Port { rate: rate(net), ..port(free, net.attribute("name")) })?;
        }
        children(node, "pci")
            .try_for_each(|child| self.visit(child, if role == Role::Switch { Some(pci) } else { parent }))
    }
}

/// An element's ports. NCCL may list a port again for another plugin, or fused as `mlx5_0+mlx5_1`.
fn nets<'a, 'input>(node: Node<'a, 'input>) -> Vec<Node<'a, 'input>> {
    let mut seen = BTreeSet::new();
    let (fused, plain): (Vec<_>, _) = children(node, "nic")
        .flat_map(|nic| children(nic, "net"))
        .filter(|net| seen.insert((net.attribute("name"), port_number(*net))))
        .partition(|net| net.attribute("name").is_some_and(|name| name.contains('+')));
    if plain.is_empty() { fused } else { plain }
}

fn port_number(net: Node) -> u8 {
    number(net, "port").unwrap_or(1).max(1)
}

fn rate(net: Node) -> Option<Gbps> {
    number::<f64>(net, "speed").map(|megabits| Gbps(megabits / 1e3)).filter(|rate| rate.is_positive())
}

fn number<T: std::str::FromStr>(node: Node, attribute: &str) -> Option<T> {
    node.attribute(attribute)?.trim().parse().ok()
}
