//! Joins ports into domains, by every rule that the policy asks for, and names the result.

use std::collections::BTreeMap;

use super::links::{self, Flow};
use crate::{
    contention::{Boundary, Contention, Expect},
    ids::{DomainId, PciAddress, RailId},
    inventory::{Domain, Rail},
    machine::Machine,
    rate::Gbps,
};

/// A reason for some flows to be in one domain.
struct Tie {
    flows: Vec<usize>,
    reason: String,
    /// Without one, the domain is named after the hardware.
    name: Option<String>,
    uplink: Option<Gbps>,
}

/// The domains of these rails, in the PCI order of their first rails.
pub(super) fn domains(
    machine: &Machine,
    rails: &[Rail],
    flows: &[Flow],
    contention: &Contention,
    expect: &Expect,
) -> Vec<Domain> {
    let flow_of: BTreeMap<RailId, usize> =
        flows.iter().enumerate().map(|(index, flow)| (flow.port, index)).collect();
    let rails: Vec<(&Rail, usize)> = rails.iter().map(|rail| (rail, flow_of[&rail.physical_port])).collect();

    let mut ties = by_function(&rails);
    match contention.boundary {
        Boundary::Auto | Boundary::Switch => {
            ties.extend(links::shared(flows, contention.boundary).into_iter().map(|link| Tie {
                flows: link.flows,
                reason: link.reason,
                name: None,
                uplink: None,
            }))
        }
        Boundary::Numa => ties.extend(by_numa_node(&rails)),
        Boundary::None => {}
    }
    ties.extend(contention.domains.iter().map(|declared| {
        let named = rails.iter().filter(|(rail, _)| declared.rails.iter().any(|name| name.matches(rail)));
        Tie {
            flows: named.map(|(_, flow)| *flow).collect(),
            reason: format!("the policy declares the domain {}", declared.name),
            name: Some(declared.name.clone()),
            uplink: expect.uplink_gbps,
        }
    }));

    let mut sets = Sets((0..flows.len()).collect());
    for tie in &ties {
        tie.flows.windows(2).for_each(|pair| sets.join(pair[0], pair[1]));
    }
    // Ties run from the most local to the widest, so the last one speaks for the domain.
    let widest: BTreeMap<usize, &Tie> =
        ties.iter().filter_map(|tie| Some((sets.find(*tie.flows.first()?), tie))).collect();
    let mut groups: BTreeMap<usize, (Vec<&Flow>, Vec<RailId>)> = BTreeMap::new();
    for (index, flow) in flows.iter().enumerate() {
        groups.entry(sets.find(index)).or_default().0.push(flow);
    }
    for (rail, flow) in &rails {
        groups.entry(sets.find(*flow)).or_default().1.push(rail.id);
    }

    let mut beneath: BTreeMap<PciAddress, usize> = BTreeMap::new();
    for bridge in flows.iter().flat_map(|flow| machine.bridges_above(flow.port.pci)) {
        *beneath.entry(bridge).or_default() += 1;
    }
    let mut domains: Vec<Domain> = groups
        .into_iter()
        .map(|(set, (flows, rails))| {
            let tie = widest.get(&set);
            let name = tie.and_then(|tie| tie.name.clone());
            Domain {
                id: DomainId(name.unwrap_or_else(|| hardware_name(machine, &flows, &beneath).to_string())),
                rails,
                reason: tie.map_or_else(|| alone(contention.boundary).to_owned(), |tie| tie.reason.clone()),
                uplink: tie.and_then(|tie| tie.uplink).or_else(|| narrowest_common_link(&flows)),
            }
        })
        .collect();
    domains.sort_by_key(|domain| domain.rails[0]);
    domains
}

fn alone(boundary: Boundary) -> &'static str {
    match boundary {
        Boundary::Auto => "competes with no other rail for a link",
        Boundary::Switch => "shares no link with another rail",
        Boundary::Numa | Boundary::None => "the boundary is None",
    }
}

/// The ports of a function share a device node, and its virtual functions share its ports.
fn by_function(rails: &[(&Rail, usize)]) -> Vec<Tie> {
    let mut functions: BTreeMap<PciAddress, Vec<(&Rail, usize)>> = BTreeMap::new();
    for (rail, flow) in rails {
        functions.entry(rail.physical_port.pci).or_default().push((rail, *flow));
    }
    let tie = |(address, rails): (PciAddress, Vec<(&Rail, usize)>)| {
        let reason = match rails.iter().filter(|(rail, _)| rail.physical_function.is_some()).count() {
            0 => format!("the {} ports of {address} have one device node", rails.len()),
            1 => format!("a virtual function shares the port of {address}"),
            vfs => format!("{vfs} virtual functions share the port of {address}"),
        };
        Tie { flows: rails.iter().map(|(_, flow)| *flow).collect(), reason, name: None, uplink: None }
    };
    functions.into_iter().filter(|(_, rails)| rails.len() > 1).map(tie).collect()
}

fn by_numa_node(rails: &[(&Rail, usize)]) -> Vec<Tie> {
    let mut nodes: BTreeMap<_, Vec<usize>> = BTreeMap::new();
    for (rail, flow) in rails {
        nodes.entry(rail.numa.map(|node| node.0)).or_default().push(*flow);
    }
    let tie = |(node, flows): (Option<u32>, _)| {
        let node = node.map_or("unknown".to_owned(), |node| node.to_string());
        let reason = format!("the NUMA node is {node}, and the boundary is NUMA");
        Tie { flows, reason, name: Some(format!("numa:{node}")), uplink: None }
    };
    nodes.into_iter().map(tie).collect()
}

/// The lowest bridge that has exactly these flows beneath it, or else their first function.
///
/// It does not depend on which link was the narrow one, so a link that retrains keeps the name.
fn hardware_name(machine: &Machine, flows: &[&Flow], beneath: &BTreeMap<PciAddress, usize>) -> PciAddress {
    let first = flows[0].port.pci;
    if flows.iter().all(|flow| flow.port.pci.card() == first.card()) {
        return first;
    }
    machine
        .bridges_above(first)
        .find(|bridge| {
            flows.iter().all(|flow| machine.bridges_above(flow.port.pci).any(|above| above == *bridge))
        })
        .filter(|bridge| beneath[bridge] == flows.len())
        .unwrap_or(first)
}

fn narrowest_common_link(flows: &[&Flow]) -> Option<Gbps> {
    let crossed_by_all =
        |address| flows.iter().all(|flow| flow.route.iter().any(|link| link.address == address));
    flows[0]
        .route
        .iter()
        .filter(|link| crossed_by_all(link.address))
        .filter_map(|link| link.capacity)
        .reduce(Gbps::min)
}

/// Disjoint sets of indexes.
struct Sets(Vec<usize>);

impl Sets {
    fn find(&mut self, mut index: usize) -> usize {
        while self.0[index] != index {
            self.0[index] = self.0[self.0[index]];
            index = self.0[index];
        }
        index
    }

    fn join(&mut self, a: usize, b: usize) {
        let (a, b) = (self.find(a), self.find(b));
        self.0[a.max(b)] = a.min(b);
    }
}
