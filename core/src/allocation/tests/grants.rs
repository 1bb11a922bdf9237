use serde_json::json;

use super::node::*;
use crate::machine::builder::*;

#[test]
fn a_container_gets_its_own_device_nodes_cores_and_variables() {
    let mut node = Node::new(lab());
    node.start("a", HEAVY, 1);
    let grant = node.start("b", HEAVY, 1);
    assert_eq!(
        json!(grant.access.device_nodes),
        json!(["/dev/infiniband/rdma_cm", "/dev/infiniband/uverbs2", "/dev/infiniband/uverbs3"])
    );
    assert_eq!(
        json!(grant.access.environment),
        json!({
            "RAILKEEPER_HEAVY_DEVICES": "rxe2:1,rxe3:1",
            "RAILKEEPER_HEAVY_CPUS": "8-15",
            "NCCL_IB_HCA": "=rxe2:1,rxe3:1",
            "UCX_NET_DEVICES": "rxe2:1,rxe3:1",
            "NVSHMEM_HCA_LIST": "rxe2:1,rxe3:1",
            "MV2_IBA_HCA": "rxe2:rxe3",
            "MV2_NUM_HCAS": "2",
            "MVP_IBA_HCA": "rxe2:rxe3",
            "MVP_NUM_HCAS": "2",
        })
    );
}

#[test]
fn a_node_needs_only_uverbs_and_management_nodes_come_on_request() {
    let mut machine = machine([nic("43:00.0")]);
    machine.rdma_cm = false;
    assert_eq!(
        json!(Node::new(machine.clone()).start("a", HEAVY, 1).access.device_nodes),
        json!(["/dev/infiniband/uverbs0"])
    );
    let grant = Node::new(machine)
        .with_pools(json!([{"name": "heavy", "managementNodes": true}]))
        .start("a", HEAVY, 1);
    assert_eq!(
        json!(grant.access.device_nodes),
        json!(["/dev/infiniband/issm0", "/dev/infiniband/umad0", "/dev/infiniband/uverbs0"])
    );
}

#[test]
fn with_two_exclusive_pools_neither_steers_the_libraries() {
    let mut node = Node::new(lab()).with_pools(json!([
        {"name": "left-half", "rails": {"names": ["rxe0", "rxe1"]}},
        {"name": "right", "mode": "Spread", "resourceName": "rdma/right"},
    ]));
    let left = node.start("a", "railkeeper.dev/left-half", 1).access.environment;
    assert_eq!(
        json!(left),
        json!({"RAILKEEPER_LEFT_HALF_DEVICES": "rxe0:1,rxe1:1", "RAILKEEPER_LEFT_HALF_CPUS": "0-7"})
    );
    let right = node.start("b", "rdma/right", 1).access.environment;
    assert_eq!(json!(right), json!({"RAILKEEPER_RIGHT_DEVICES": "rxe2:1", "RAILKEEPER_RIGHT_CPUS": "8-11"}));
}

#[test]
fn a_slot_on_all_rails_grants_every_nic_and_has_no_numa_node() {
    let mut node = Node::new(lab())
        .with_pools(json!([{"name": "light", "mode": "Shared", "grant": "AllRails", "slots": 2}]));
    assert_eq!(node.healthy(LIGHT), ["all#0", "all#1"]);
    assert_eq!(node.allocator.offer().resources[0].units[0].numa, []);
    assert_eq!(
        json!(node.start("a", LIGHT, 1).access.environment),
        json!({"RAILKEEPER_LIGHT_DEVICES": "rxe0:1,rxe1:1,rxe2:1,rxe3:1"})
    );
}

#[test]
fn a_container_is_not_restarted_on_a_device_node_that_is_now_another_rail() {
    let mut node = Node::new(lab());
    let ids: Vec<String> = node.start("a", HEAVY, 1).allotments.into_keys().collect();
    assert_eq!(node.allocator.check_replay(HEAVY, &ids), Ok(()));
    node.machine.ports[0].verbs_node = Some("/dev/infiniband/uverbs3".to_owned());
    let refusal =
        node.with_pools(json!([{"name": "heavy"}])).allocator.check_replay(HEAVY, &ids).unwrap_err();
    assert!(refusal.to_string().contains("given rxe0:1 at /dev/infiniband/uverbs0"), "{refusal}");
}
