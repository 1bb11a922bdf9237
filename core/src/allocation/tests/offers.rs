use serde_json::json;

use super::node::*;
use crate::{
    allocation::*,
    ids::NumaNode,
    machine::{Machine, PortState, builder::*},
};

#[test]
fn a_heavy_unit_is_a_domain_and_names_its_nic_switch_and_numa_node() {
    let offer = Node::new(lab()).allocator.offer();
    let unit = |id: &str, numa| OfferedUnit {
        id: id.to_owned(),
        numa: vec![NumaNode(numa)],
        availability: Availability::Healthy,
    };
    assert_eq!(
        offer.resource(HEAVY).unwrap().units,
        [unit("0000:43:00.0@0000:41:00.0", 0), unit("0000:83:00.0@0000:81:00.0", 1)]
    );
    assert_eq!(offer.resource(LIGHT).unwrap().units.len(), 4 * 32);
}

#[test]
fn a_machine_without_rdma_offers_no_resource() {
    let node = Node::new(Machine::default());
    assert_eq!(node.allocator.offer(), Offer::default());
    assert_eq!(node.report().empty_pools, ["heavy", "light"]);
}

#[test]
fn an_unknown_numa_node_leaves_the_topology_out() {
    let offer = Node::new(machine([nic("43:00.0").numa(None)])).allocator.offer();
    assert_eq!(offer.resource(HEAVY).unwrap().units[0].numa, []);
}

#[test]
fn one_failed_rail_makes_its_whole_unit_unhealthy() {
    let node = Node::new(lab_after(|machine| machine.ports[1].state = PortState::Down));
    assert_eq!(node.healthy(HEAVY), ["0000:83:00.0@0000:81:00.0"]);
    assert_eq!(node.healthy(LIGHT).len(), 3 * 32);
    let reasons: Vec<_> =
        node.report().not_offered.into_iter().map(|entry| (entry.pool, entry.reason)).collect();
    assert_eq!(reasons.len(), 2, "the slots of a NIC share one entry: {reasons:?}");
    assert!(reasons.iter().all(|(_, reason)| reason.starts_with("rxe1:1: ")), "{reasons:?}");
}

#[test]
fn a_device_that_moved_into_its_holders_namespace_strands_no_unit() {
    let mut node = Node::new(lab());
    node.start("a", HEAVY, 1);
    node.machine = lab_after(|machine| {
        machine.exclusive_namespaces = true;
        machine.ports.drain(..2);
    });
    let node = node.with_pools(json!([{"name": "heavy"}]));
    let report = node.report();
    assert_eq!((report.summary.free.as_str(), report.summary.failed_rails), ("heavy 1/2", 0));
}

#[test]
fn a_port_without_a_cable_is_neither_granted_nor_a_fault() {
    let mut node = Node::new(machine([
        switch("41:00.0", [nic("43:00.0"), nic("44:00.0").down()]),
        switch("81:00.0", [nic("83:00.0").down()]),
    ]));
    assert_eq!(node.healthy(HEAVY), ["0000:43:00.0@0000:41:00.0"]);
    assert_eq!(rails(&node.start("a", HEAVY, 1)), "mlx5_0:1");
}

#[test]
fn the_first_exclusive_pool_keeps_a_domain_and_the_second_is_told_why() {
    let node = Node::new(lab()).with_pools(json!([
        {"name": "heavy", "rails": {"names": ["rxe0"]}},
        {"name": "nics", "mode": "Spread"},
    ]));
    assert_eq!(
        node.healthy("railkeeper.dev/nics"),
        ["0000:83:00.0@0000:81:00.0", "0000:84:00.0@0000:81:00.0"]
    );
    let expected = NotOffered {
        pool: "nics".to_owned(),
        rails: vec![rail("43:00.0"), rail("44:00.0")],
        reason: "pool heavy comes first in that domain, and an Isolated pool shares none".to_owned(),
    };
    assert_eq!(node.report().not_offered, [expected]);
}

#[test]
fn a_numbered_pool_has_one_resource_for_each_domain() {
    let mut node = Node::new(lab()).with_pools(json!([{"name": "heavy", "numbered": true}]));
    let grant = node.start("a", "railkeeper.dev/heavy-1", 1);
    assert_eq!(
        grant.access.environment.keys().collect::<Vec<_>>(),
        ["RAILKEEPER_HEAVY_1_CPUS", "RAILKEEPER_HEAVY_1_DEVICES"]
    );
    assert_eq!((rails(&grant), node.report().summary.free.as_str()), ("rxe2:1,rxe3:1", "heavy 1/2"));
}

#[test]
fn a_pool_too_large_for_the_kubelet_is_left_out_with_the_reason() {
    let pools = json!([{"name": "light", "mode": "Shared", "slots": 1000, "rails": {"deviceIDs": ["101e"]}}]);
    let report = Node::new(machine([nic("43:00.0").vfs(40)])).with_pools(pools).report();
    assert_eq!(report.resources, []);
    assert_eq!(report.not_offered[0].reason, "the pool would have over 32768 units: lower its slots");
}

#[test]
fn a_roce_port_with_more_slots_than_gids_gets_a_caution() {
    let cautions = |machine, slots| {
        Node::new(machine)
            .with_pools(json!([{"name": "light", "mode": "Shared", "slots": slots}]))
            .report()
            .cautions
    };
    assert_eq!(cautions(lab(), 63), [""; 0]);
    assert_eq!(cautions(machine([nic("43:00.0")]), 64), [""; 0]);
    assert!(cautions(lab(), 64)[3].starts_with("rxe3:1 has more slots than its GID table has room for"));
}
