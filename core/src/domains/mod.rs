//! Turns a machine into an inventory: groups its rails into domains, and says what to expect of each.

mod gpus;
mod grouping;
mod links;
#[cfg(test)]
mod tests;

use std::collections::{BTreeMap, BTreeSet};

use self::{gpus::Gpus, links::Flow};
use crate::{
    contention::{Contention, Expect, Traffic},
    ids::{DomainId, PciAddress, RailId},
    inventory::{Health, Inventory, Rail},
    machine::{Function, Machine, Port, PortState},
    payload,
    rate::Gbps,
};

impl Inventory {
    /// A machine's rails and domains under a policy.
    ///
    /// An NCCL topology in `contention` is not read here: apply it to the machine first.
    pub fn of(machine: &Machine, contention: &Contention, expect: &Expect) -> Self {
        let gpus = Gpus::of(machine);
        let bonds: BTreeMap<PciAddress, PciAddress> = machine
            .ports
            .iter()
            .flat_map(|port| port.bonded.iter().map(|member| (*member, port.id.pci)))
            .collect();
        let with_vfs: BTreeSet<PciAddress> = machine
            .pci
            .values()
            .filter_map(|function| Some(function.virtual_function?.physical_function))
            .collect();

        // A port's virtual functions add nothing to what it can demand, so there is one flow a port.
        let mut flows: BTreeMap<RailId, Flow> = BTreeMap::new();
        let mut rails = Vec::with_capacity(machine.ports.len());
        for port in &machine.ports {
            let rail = describe(port, machine, &bonds, &with_vfs, &gpus, expect);
            let flow = flows.entry(rail.physical_port).or_insert_with_key(|id| {
                let turn = gpus.shared_bridge(id.pci).filter(|_| contention.traffic == Traffic::Gpu);
                Flow::new(*id, links::route(machine, id.pci, expect), turn)
            });
            flow.demand_at_least(expect.rail_gbps.or(payload::of_port(port)));
            rails.push(rail);
        }
        rails.sort_by_key(|rail| rail.id);

        let flows: Vec<Flow> = flows.into_values().collect();
        let domains = grouping::domains(machine, &rails, &flows, contention, expect);
        let homes: BTreeMap<RailId, &DomainId> =
            domains.iter().flat_map(|domain| domain.rails.iter().map(|rail| (*rail, &domain.id))).collect();
        for rail in &mut rails {
            rail.domain = homes[&rail.id].clone();
        }
        Self { rails, domains, cores: machine.cores.clone(), rdma_cm: machine.rdma_cm }
    }
}

/// Everything about a rail but its domain.
fn describe(
    port: &Port,
    machine: &Machine,
    bonds: &BTreeMap<PciAddress, PciAddress>,
    with_vfs: &BTreeSet<PciAddress>,
    gpus: &Gpus,
    expect: &Expect,
) -> Rail {
    let unknown = Function::default();
    let function = machine.pci.get(&port.id.pci).unwrap_or(&unknown);
    let physical_function = function.virtual_function.map(|vf| vf.physical_function);
    let owner = physical_function.map_or(port.id.pci, |pf| bonds.get(&pf).copied().unwrap_or(pf));
    let route = links::route(machine, owner, expect);
    let expected = match expect.rail_gbps {
        Some(rate) => Some(expect.uplink_gbps.map_or(rate, |uplink| rate.min(uplink))),
        None => route.iter().filter_map(|link| link.capacity).chain(payload::of_port(port)).reduce(Gbps::min),
    };
    Rail {
        id: port.id,
        device: port.device.clone(),
        domain: DomainId(String::new()),
        numa: function.numa,
        local_cpus: function.local_cpus.clone(),
        switch: machine.switch_above(owner),
        physical_function,
        expected,
        gpus: gpus.nearest(owner),
        health: match (port.fault, port.state) {
            (Some(fault), _) => Health::Failed(fault.to_string()),
            (None, PortState::Active) => Health::Active,
            (None, _) => Health::Unused,
        },
        verbs_node: port.verbs_node.clone(),
        management_nodes: port.management_nodes.clone(),
        fault: port.fault,
        physical_port: RailId { pci: owner, port: port.id.port },
        vf_index: function.virtual_function.map(|vf| vf.index),
        has_vfs: with_vfs.contains(&port.id.pci),
        has_default_route: port.default_route == Some(true),
        partition_key: port.partition_key,
        acpi_index: function.acpi_index,
        vendor: function.vendor,
        model: function.device,
        driver: function.driver.clone(),
        netdev: port.netdev.clone(),
        link_type: port.link_type,
        rate: port.rate,
        card_link: route[0].capacity,
        near_gpu: gpus.shared_bridge(owner).is_some(),
    }
}
