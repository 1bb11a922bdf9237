//! What `doctor` reads from a captured machine.

use std::fs;

use railkeeper_core::doctor::{Link, Opening, Process};
use railkeeper_host::examine;

use crate::fake_root::FakeRoot;

#[test]
fn links_gids_the_iommu_and_a_process_are_read() {
    let root = FakeRoot::new();
    let nic = root.function(&["40:01.0", "43:00.0"]);
    root.write(
        &nic,
        &[("max_link_speed", "32.0 GT/s PCIe"), ("max_link_width", "16"), ("current_link_width", "8")],
    );
    root.write(&nic, &[("iommu_group/type", "DMA-FQ")]);
    let gids = [
        ("gids/0", "0000:0000:0000:0000:0000:0000:0000:0000"),
        ("gids/3", "0000:0000:0000:0000:0000:ffff:0a00:0001"),
        ("gid_attrs/types/3", "RoCE v2"),
    ];
    root.write(&root.rdma(&nic, "mlx5_0"), &gids);
    root.write("class/infiniband_verbs/uverbs0", &[("ibdev", "mlx5_0")]);
    root.write("../dev", &[("null", "")]);
    let process = [
        ("comm", "containerd"),
        ("limits", "Max open files  1024  1024  files\nMax locked memory  65536  unlimited  bytes"),
        ("status", "CapEff:\t0000000000000000\nCapBnd:\t0000000000004000\nCpus_allowed_list:\t2-3"),
    ];
    root.write("../proc/77", &process);

    let facts = examine::facts(root.path()).unwrap();
    let address = "43:00.0".parse().unwrap();
    assert_eq!(facts.links, [(address, Link { now: (32.0, 8), best: (32.0, 16) })].into());
    assert_eq!(facts.translated, [address].into());
    let gids: Vec<_> = facts.gids.values().flatten().map(|gid| (gid.index, gid.is_routable())).collect();
    assert_eq!(gids, [(3, true)]);
    assert_eq!(facts.device_nodes, Some([("/dev/infiniband/uverbs0".to_owned(), Opening::Missing)].into()));
    let expected = Process {
        memlock: Some(65536),
        has_ipc_lock: false,
        may_have_ipc_lock: true,
        cpus: "2-3".parse().unwrap(),
    };
    assert_eq!(facts.runtime, Some(("containerd".to_owned(), expected)));
}

#[test]
fn acs_is_found_in_the_list_of_capabilities_and_is_unknown_in_a_short_or_looping_one() {
    let root = FakeRoot::new();
    root.rdma(&root.function(&["40:01.0", "43:00.0"]), "mlx5_0");
    let redirects = |length: usize, words: &[(usize, u32)]| {
        let mut config = vec![0; length];
        words.iter().for_each(|(at, word)| config[*at..at + 4].copy_from_slice(&word.to_le_bytes()));
        fs::write(root.path().join("sys/bus/pci/devices/0000:40:01.0/config"), config).unwrap();
        examine::facts(root.path()).unwrap().redirects.into_values().next()
    };
    let with_control =
        |control: u32| [(0x100, 0x1481_0001), (0x148, 0x0001_000d), (0x14c, control << 16 | 0x5f)];
    assert_eq!(redirects(4096, &with_control(0x1d)), Some(true));
    assert_eq!(redirects(4096, &with_control(0x01)), Some(false));
    assert_eq!(redirects(4096, &[(0x100, 0x0001_0001)]), Some(false));
    assert_eq!(redirects(4096, &[(0x100, 0x1001_0001)]), None);
    assert_eq!(redirects(64, &[]), None);
}
