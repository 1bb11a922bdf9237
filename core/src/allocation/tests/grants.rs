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
            "UCX_MAX_RNDV_RAILS": "2",
            "UCX_MAX_RMA_RAILS": "2",
            "PSM3_NIC": "@(rxe2|rxe3)",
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

#[test]
fn libfabric_is_told_of_a_device_only_when_there_is_one() {
    let mut node = Node::new(lab()).with_pools(json!([{"name": "heavy", "mode": "Spread"}]));
    let one = node.start("a", HEAVY, 1).access.environment;
    assert_eq!((&*one["FI_VERBS_DEVICE_NAME"], &*one["PSM3_NIC"]), ("rxe0", "rxe0"));
    assert!(!one.contains_key("UCX_MAX_RNDV_RAILS"));
    assert!(!node.start("b", HEAVY, 2).access.environment.contains_key("FI_VERBS_DEVICE_NAME"));
}

#[test]
fn a_pool_for_multus_has_pci_addresses_for_ids_and_the_sriov_plugins_variables() {
    let mut node = Node::new(machine([switch("41:00.0", [nic("43:00.0").vfs(2)])])).with_pools(json!([{
        "name": "vfs", "mode": "Spread", "rails": {"hasVFs": false}, "resourceName": "example.com/my-vf",
        "multus": true, "managementNodes": true, "excludeTopology": true, "libraryVariables": false,
    }]));
    assert_eq!(node.healthy("example.com/my-vf"), ["0000:43:01.0", "0000:43:01.1"]);
    assert_eq!(node.allocator.offer().resources[0].units[0].numa, []);
    let described = crate::allocation::multus::devices(&node.allocator.layout, "example.com/my-vf");
    assert_eq!(described[1].file_name("example.com/my-vf"), "example.com-my-vf-0000:43:01.1-device.json");
    assert_eq!(
        described[1].content(),
        json!({"type": "pci", "version": "1.1.0",
               "pci": {"pci-address": "0000:43:01.1", "rdma-device": "mlx5_2", "pf-pci-address": "0000:43:00.0"}})
    );

    let mut environment = node.start("a", "example.com/my-vf", 1).access.environment;
    let info: serde_json::Value =
        environment.remove("PCIDEVICE_EXAMPLE_COM_MY-VF_INFO").unwrap().parse().unwrap();
    assert_eq!(
        info,
        json!({"0000:43:01.0": {"generic": {"deviceID": "0000:43:01.0"}, "rdma": {
            "rdma_dev": "mlx5_1", "uverbs": "/dev/infiniband/uverbs1", "umad": "/dev/infiniband/umad1",
            "issm": "/dev/infiniband/issm1", "rdma_cm": "/dev/infiniband/rdma_cm",
        }}})
    );
    assert_eq!(
        json!(environment),
        json!({"PCIDEVICE_EXAMPLE_COM_MY-VF": "0000:43:01.0", "RAILKEEPER_VFS_DEVICES": "mlx5_1:1",
               "RAILKEEPER_VFS_CPUS": "0-3"})
    );
}

#[test]
fn a_vf_that_waits_for_its_cni_plugin_is_as_well_as_its_physical_port() {
    use crate::machine::PortState::{Active, Down};
    let mut machine = machine([nic("41:00.0").vfs(1), nic("81:00.0").down().vfs(1)]);
    (machine.ports[1].state, machine.ports[3].state) = (Down, Active);
    crate::allocation::multus::lend_links_to_vfs(&mut machine);
    assert_eq!(machine.ports.iter().map(|port| port.state).collect::<Vec<_>>(), [Active, Active, Down, Down]);
}

#[test]
fn a_cdi_name_lasts_as_long_as_its_pool_or_its_holder() {
    let mut node = Node::new(lab())
        .with_pools(json!([{"name": "heavy", "cdi": true}, {"name": "light", "mode": "Shared"}]));
    assert_eq!(node.allocator.cdi_nodes().len(), 5);
    node.start("a", HEAVY, 1);
    let mut node = node.with_pools(json!([{"name": "heavy"}]));
    assert_eq!(
        json!(node.allocator.cdi_nodes()),
        json!(["/dev/infiniband/rdma_cm", "/dev/infiniband/uverbs0", "/dev/infiniband/uverbs1"])
    );
    node.end("a");
    assert!(node.allocator.cdi_nodes().is_empty());
}
