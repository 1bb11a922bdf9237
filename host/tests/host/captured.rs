//! Reading sysfs.

use std::time::Duration;

use railkeeper_core::{
    health::Memory,
    ids::NumaNode,
    machine::{ErrorCounter, Fault, Machine, PortState},
    rate::Gbps,
};
use railkeeper_host::refresh;

use crate::{domains, fake_root::FakeRoot, inventory};

const FIRST: &[&str] = &["40:01.0", "41:00.0", "42:00.0", "43:00.0"];
const SECOND: &[&str] = &["40:01.0", "41:00.0", "42:01.0", "44:00.0"];

/// A root with one NIC, the NIC's directory, and its port's.
fn one_nic() -> (FakeRoot, String, String) {
    let root = FakeRoot::new();
    let function = root.function(FIRST);
    let port = root.rdma(&function, "mlx5_0");
    (root, function, port)
}

#[test]
fn two_nics_under_a_switch_are_a_domain_named_by_its_upstream_port() {
    let (root, ..) = one_nic();
    root.rdma(&root.function(SECOND), "ibp68s0");
    let machine = root.scan();
    assert_eq!(domains(&machine), ["0000:41:00.0: mlx5_0:1 ibp68s0:1"]);
    let rail = &inventory(&machine).rails[0];
    assert_eq!(rail.switch.unwrap().to_string(), "0000:41:00.0");
    assert_eq!((rail.numa, rail.expected), (Some(NumaNode(0)), Some(Gbps(397.6))));
    assert_eq!((rail.local_cpus.to_string().as_str(), rail.driver.as_deref()), ("0-3", Some("mlx5_core")));
    assert_eq!(machine.cores.iter().map(ToString::to_string).collect::<Vec<_>>(), ["0,2", "1,3"]);
}

#[test]
fn a_downgraded_pcie_link_lowers_the_expected_rate() {
    let (root, function, _) = one_nic();
    root.write(&function, &[("current_link_speed", "16.0 GT/s PCIe"), ("current_link_width", "8")]);
    assert_eq!(inventory(&root.scan()).rails[0].expected, Some(Gbps(114.0)));
}

#[test]
fn a_rail_needs_only_uverbs_and_other_nodes_are_listed_when_they_exist() {
    let (root, ..) = one_nic();
    root.write("class/infiniband_verbs/uverbs7", &[("ibdev", "mlx5_0")]);
    let bare = root.scan();
    assert_eq!(bare.ports[0].verbs_node.as_deref(), Some("/dev/infiniband/uverbs7"));
    assert!(bare.ports[0].management_nodes.is_empty() && !bare.rdma_cm);

    root.write("class/misc/rdma_cm", &[("dev", "10:58")]);
    root.write("class/infiniband_mad/umad3", &[("ibdev", "mlx5_0"), ("port", "1")]);
    root.write("class/infiniband_mad/umad4", &[("ibdev", "mlx5_0"), ("port", "2")]);
    let full = root.scan();
    assert!(full.rdma_cm);
    assert_eq!(full.ports[0].management_nodes, ["/dev/infiniband/umad3"]);
}

#[test]
fn rails_are_found_when_the_driver_loads_late() {
    let root = FakeRoot::new();
    let function = root.function(FIRST);
    let before = root.scan();
    assert_eq!(before, Machine::default());

    root.rdma(&function, "mlx5_0");
    assert_eq!(refresh(root.path(), &before), None);
    assert_eq!(root.scan().ports.len(), 1);
}

#[test]
fn a_refresh_sees_what_a_scan_would_and_asks_for_one_when_a_device_goes() {
    let (root, _, port) = one_nic();
    let scanned = root.scan();
    root.write(&port, &[("state", "1: DOWN"), ("rate", "10 Gb/sec (4X SDR)")]);
    let refreshed = refresh(root.path(), &scanned).unwrap();
    assert_eq!((refreshed.ports[0].state, refreshed.ports[0].rate), (PortState::Down, None));
    assert_eq!(refreshed, root.scan());

    root.unlink("class/infiniband/mlx5_0");
    assert_eq!(refresh(root.path(), &scanned), None);
}

#[test]
fn a_counter_that_is_not_available_is_left_out() {
    let (root, _, port) = one_nic();
    root.write(&port, &[("counters/symbol_error", "N/A (no PMA)"), ("counters/link_downed", "3")]);
    assert_eq!(root.scan().ports[0].errors, [(ErrorCounter::LinkDowned, 3)].into());
}

#[test]
fn a_device_that_left_for_a_pods_namespace_is_told_from_one_that_was_unplugged() {
    for (shared, fault) in [("N", Fault::InPodNamespace), ("Y", Fault::Missing)] {
        let (root, ..) = one_nic();
        root.write("module/ib_core/parameters", &[("netns_mode", shared)]);
        let mut memory = Memory::default();
        memory.observe(root.scan(), Duration::ZERO);
        root.unlink("class/infiniband/mlx5_0");
        assert_eq!(memory.observe(root.scan(), Duration::ZERO).ports[0].fault, Some(fault));
    }
}

#[test]
fn numa_node_minus_one_is_unknown() {
    let (root, function, _) = one_nic();
    root.write(&function, &[("numa_node", "-1")]);
    assert_eq!(inventory(&root.scan()).rails[0].numa, None);
}

#[test]
fn a_pci_domain_wider_than_sixteen_bits_is_read() {
    let root = FakeRoot::new();
    root.rdma(&root.function(&["10000:e0:06.0", "10000:e1:00.0"]), "mlx5_0");
    assert_eq!(domains(&root.scan()), ["10000:e1:00.0: mlx5_0:1"]);
}

#[test]
fn the_devices_that_manage_nvlink_are_not_rails() {
    let (root, ..) = one_nic();
    let bridge = root.function(SECOND);
    root.write(&bridge, &[("current_link_width", "2"), ("vpd", "VA:MLX:MODL=C7010Z:SMDL=SW_MNG")]);
    root.rdma(&bridge, "mlx5_1");
    let machine = root.scan();
    assert_eq!(domains(&machine), ["0000:43:00.0: mlx5_0:1"]);
    assert_eq!(machine.other_ports[0].reason, "it manages the NVLink switches");
}

#[test]
fn soft_roce_is_followed_through_a_vlan_and_virtio_to_its_function() {
    let root = FakeRoot::new();
    let lower = root.netdev(&format!("{}/virtio2", root.function(FIRST)), "rail0");
    let vlan = root.netdev("devices/virtual", "rail0.7");
    root.link(&format!("{vlan}/lower_rail0"), &lower);
    root.netdev("devices/virtual", "dummy0");
    for (device, netdev) in [("rxe0", "rail0.7"), ("rxe1", "dummy0")] {
        root.rdma("devices/virtual", device);
        root.write(&format!("class/infiniband/{device}"), &[("parent", netdev)]);
    }
    let machine = root.scan();
    assert_eq!(domains(&machine), ["0000:43:00.0: rxe0:1"]);
    assert_eq!((&*machine.other_ports[0].device, machine.other_ports[0].pci), ("rxe1", None));
}

#[test]
fn a_bond_is_one_rail_with_the_rate_and_the_vfs_of_both_its_ports() {
    let root = FakeRoot::new();
    let bond = root.netdev("devices/virtual", "bond0");
    root.write(&bond, &[("bonding/mode", "802.3ad 4"), ("speed", "400000")]);
    for (address, name) in [("41:00.0", "eth0"), ("41:00.1", "eth1")] {
        let member = root.netdev(&root.function(&["40:01.0", address]), name);
        root.link(&format!("{bond}/lower_{name}"), &member);
        root.link(&format!("{member}/master"), &bond);
    }
    let port = root.rdma(&root.function(&["40:01.0", "41:00.0"]), "mlx5_bond_0");
    root.write(&port, &[("link_layer", "Ethernet"), ("rate", "200 Gb/sec (4X HDR)")]);
    let vf_port = root.rdma(&root.vf(&["40:01.0", "41:00.1"], 0, "41:02.0"), "mlx5_2");
    root.write(&vf_port, &[("link_layer", "Ethernet"), ("rate", "200 Gb/sec (4X HDR)")]);

    let machine = root.scan();
    assert_eq!(domains(&machine), ["0000:41:00.0: mlx5_bond_0:1 mlx5_2:1"]);
    let rail = &inventory(&machine).rails[0];
    assert_eq!((rail.netdev.as_deref(), rail.expected), (Some("bond0"), Some(Gbps(392.0))));
}

#[test]
fn subfunctions_and_representors_are_not_further_rails() {
    let (root, function, port) = one_nic();
    root.rdma(&format!("{function}/mlx5_core.sf.2"), "a_subfunction");
    for representor in 2..10 {
        root.write(&format!("{port}/../{representor}"), &[("state", "4: ACTIVE")]);
    }
    assert_eq!(domains(&root.scan()), ["0000:43:00.0: mlx5_0:1"]);
}

#[test]
fn vfs_are_numbered_and_share_their_pfs_link() {
    let (root, ..) = one_nic();
    for index in 0..12 {
        root.rdma(&root.vf(FIRST, index, &format!("43:{:02x}.0", index + 1)), &format!("mlx5_{}", index + 1));
    }
    let inventory = inventory(&root.scan());
    assert_eq!(inventory.domains.len(), 1);
    assert_eq!((inventory.rails[11].vf_index, inventory.rails[11].expected), (Some(10), Some(Gbps(397.6))));
}

#[test]
fn accelerators_of_any_make_are_gpus_and_a_console_is_not() {
    for (class, vendor, is_gpu) in [
        ("0x030200", "0x10de", true),
        ("0x030000", "0x1002", true),
        ("0x038000", "0x8086", true),
        ("0x120000", "0x1da3", true),
        ("0x088000", "0x1d0f", true),
        ("0x030000", "0x1a03", false),
        ("0x0b4000", "0x8086", false),
    ] {
        let (root, ..) = one_nic();
        root.write(&root.function(SECOND), &[("class", class), ("vendor", vendor)]);
        assert_eq!(inventory(&root.scan()).rails[0].near_gpu, is_gpu, "{class} of {vendor}");
    }
}

#[test]
fn a_gpu_that_idles_does_not_change_the_machine() {
    let (root, ..) = one_nic();
    let gpu = root.function(SECOND);
    root.write(&gpu, &[("class", "0x030200")]);
    let busy = root.scan();
    for end in [gpu.clone(), format!("{gpu}/..")] {
        root.write(&end, &[("current_link_speed", "2.5 GT/s PCIe")]);
    }
    assert_eq!(root.scan(), busy);
}

#[test]
fn a_directory_without_sysfs_is_refused() {
    let empty = tempfile::tempdir().unwrap();
    assert!(railkeeper_host::load(empty.path()).unwrap_err().to_string().contains("has no sys/ in it"));
}

#[test]
fn selectors_see_the_partition_key_the_acpi_index_and_the_default_route() {
    let (root, function, port) = one_nic();
    root.netdev(&function, "ib0");
    root.write(&function, &[("acpi_index", "101")]);
    root.write(&port, &[("pkeys/0", "0x8001")]);
    let other = root.function(SECOND);
    root.rdma(&other, "mlx5_1");
    root.netdev(&other, "ib1");
    let routes = "Iface\tDestination\tGateway \tFlags\tRefCnt\tUse\tMetric\tMask\t\tMTU\tWindow\tIRTT\n\
                  ib0\t00000000\t0100000A\t0003\t0\t0\t100\t00000000\t0\t0\t0\n\
                  ib1\t0001000A\t00000000\t0001\t0\t0\t0\t00FFFFFF\t0\t0\t0";
    root.write("../proc/net", &[("route", routes)]);
    let mut memory = Memory::default();
    memory.observe(root.scan(), Duration::ZERO);
    root.write("../proc/net", &[("route", "")]);
    let after_the_route_has_gone = inventory(&memory.observe(root.scan(), Duration::ZERO));

    for (selector, expected) in [
        (r#"{"pKeys": ["0x8001"]}"#, "0000:43:00.0/1"),
        (r#"{"acpiIndexes": [101]}"#, "0000:43:00.0/1"),
        (r#"{"defaultRoute": false}"#, "0000:44:00.0/1"),
    ] {
        let selector = serde_json::from_str(selector).unwrap();
        let taken = railkeeper_core::selector::select(Some(&selector), &after_the_route_has_gone);
        assert_eq!(taken, [expected.parse().unwrap()]);
    }
}
