use super::{Status::*, *};
use crate::{
    benchmark::gid::Kind,
    machine::{
        Function, PortState, RDMA_CM, Role,
        builder::{address, gpu, machine, nic, rail, switch},
    },
};

const FULL: (f64, u32) = (32.0, 16);

fn gid(index: u8, address: &str) -> Gid {
    Gid { index, address: address.parse().unwrap(), kind: Kind::RoceV2 }
}

/// A host on which nothing is wrong, with a RoCE NIC beside a GPU, and an InfiniBand NIC on the other socket.
fn sound() -> Facts {
    let mut machine =
        machine([switch("41:00.0", [nic("43:00.0").ethernet(), gpu("45:00.0")]), nic("81:00.0").numa(1)]);
    machine.ports[0].mtu = Some(9000);
    for (port, end) in [("42:00.0", "43:00.0"), ("42:01.0", "45:00.0")] {
        let parent = machine.pci.get_mut(&address(end)).unwrap().parent.replace(address(port));
        machine.pci.insert(address(port), Function { role: Role::Bridge, parent, ..Function::default() });
    }
    let nodes = machine.ports.iter().filter_map(|port| port.verbs_node.clone()).chain([RDMA_CM.to_owned()]);
    Facts {
        device_nodes: Some(nodes.map(|node| (node, Opening::Opened)).collect()),
        own: Some(Process { cpus: "0-15".parse().unwrap(), ..Process::default() }),
        gids: [(rail("43:00.0"), vec![gid(1, "fe80::1"), gid(3, "::ffff:10.0.0.1")])].into(),
        links: machine.pci.keys().map(|address| (*address, Link { now: FULL, best: FULL })).collect(),
        redirects: machine.pci.keys().map(|address| (*address, false)).collect(),
        numa_nodes: 2,
        kubelet: Some(Ok(Kubelet {
            cpu_policy: "static".to_owned(),
            topology_policy: "restricted".to_owned(),
        })),
        machine,
        ..Facts::default()
    }
}

/// The one finding that a change brings, as its message and its fix.
#[track_caller]
fn found(check: &str, status: Status, change: impl Fn(&mut Facts)) -> String {
    let mut facts = sound();
    change(&mut facts);
    let findings: Vec<Finding> =
        examine(&facts).into_iter().filter(|finding| finding.status != Passed).collect();
    let kinds: Vec<_> = findings.iter().map(|finding| (finding.check, finding.status)).collect();
    assert_eq!(kinds, [(check, status)], "{findings:#?}");
    format!("{} | {}", findings[0].message, findings[0].fix.as_ref().unwrap())
}

fn set_node(facts: &mut Facts, index: usize, opening: Opening) {
    facts.device_nodes.as_mut().unwrap().insert(format!("/dev/infiniband/uverbs{index}"), opening);
}

#[test]
fn a_sound_host_passes_every_check_that_applies_to_a_host() {
    let findings = examine(&sound());
    assert!(findings.iter().all(|finding| finding.status == Passed), "{findings:#?}");
    assert_eq!(findings.len(), CHECKS.len() - 1);
}

#[test]
fn a_missing_module_is_named() {
    let no_device =
        |facts: &mut Facts| *facts = Facts { modules: ["mlx5_core".to_owned()].into(), ..Facts::default() };
    assert!(found("modules", Failed, no_device).contains("modprobe mlx5_ib"));
    assert!(
        found("modules", Failed, |facts| facts.machine.ports[0].verbs_node = None)
            .contains("modprobe ib_uverbs")
    );
    assert!(found("modules", Warning, |facts| facts.machine.rdma_cm = false).contains("modprobe rdma_ucm"));
}

#[test]
fn a_device_node_that_cannot_be_opened_says_why() {
    assert!(found("device nodes", Failed, |facts| set_node(facts, 0, Opening::Missing)).contains("udevadm"));
    assert!(found("device nodes", Failed, |facts| set_node(facts, 0, Opening::Denied)).contains("0666"));
    assert!(
        found("device nodes", Failed, |facts| set_node(facts, 0, Opening::Forbidden)).contains("mounting")
    );
    let given_nothing = found("device nodes", Failed, |facts| {
        facts.in_pod = true;
        (0..2).for_each(|index| set_node(facts, index, Opening::Missing));
    });
    assert!(given_nothing.contains("railkeeper.dev/heavy: 1"));
}

#[test]
fn a_pod_is_judged_by_its_own_rails_and_cores() {
    let said = found("CPUs", Warning, |facts| {
        (facts.in_pod, facts.machine.ports[0].mtu) = (true, Some(1500));
        set_node(facts, 0, Opening::Missing);
        facts.own.as_mut().unwrap().cpus = "0-1".parse().unwrap();
    });
    assert!(said.starts_with("mlx5_1:1: none of this container's CPUs (0-1)"), "{said}");
}

#[test]
fn a_low_memlock_limit_counts_unless_the_capability_is_effective() {
    let limited = Process { memlock: Some(8 << 20), may_have_ipc_lock: true, ..sound().own.unwrap() };
    let said = found("memlock", Failed, |facts| (facts.in_pod, facts.own) = (true, Some(limited.clone())));
    assert!(said.starts_with("only 8 MiB of memory can be registered, and IPC_LOCK does nothing"), "{said}");
    let said = found("memlock", Warning, |facts| {
        facts.own = Some(Process { has_ipc_lock: true, ..limited.clone() });
        facts.runtime = Some(("containerd".to_owned(), limited.clone()));
    });
    assert!(said.contains("LimitMEMLOCK=infinity in containerd's"), "{said}");
}

#[test]
fn ports_gids_and_mtu_are_each_checked() {
    assert!(
        found("ports", Failed, |facts| facts.machine.ports[1].state = PortState::Initializing)
            .contains("opensm")
    );
    found("ports", Warning, |facts| facts.machine.ports[1].state = PortState::Down);
    found("GIDs", Failed, |facts| facts.gids.values_mut().for_each(Vec::clear));
    found("GIDs", Warning, |facts| facts.gids.values_mut().for_each(|table| table.truncate(1)));
    assert!(found("GIDs", Failed, |facts| facts.forced_gid = Some(1)).contains("unset NCCL_IB_GID_INDEX"));
    assert!(found("MTU", Warning, |facts| facts.machine.ports[0].mtu = Some(4096)).contains("mtu 9000"));
}

#[test]
fn a_downgraded_link_is_told_from_a_small_slot() {
    let train = |facts: &mut Facts, at: &str, now| facts.links.get_mut(&address(at)).unwrap().now = now;
    let said = found("PCIe links", Failed, |facts| train(facts, "41:00.0", (32.0, 8)));
    let expected = "mlx5_0:1: the link of 0000:41:00.0 has trained at 32 GT/s x8, and can do 32 GT/s x16. It carries 228 Gb/s";
    assert!(said.starts_with(expected), "{said}");
    let said = found("PCIe links", Warning, |facts| {
        train(facts, "43:00.0", (16.0, 16));
        facts.links.get_mut(&address("42:00.0")).unwrap().best = (16.0, 16);
    });
    assert!(said.contains("faster or wider slot"), "{said}");
}

#[test]
fn acs_matters_only_between_a_nic_and_its_gpu_and_is_unknown_without_privilege() {
    let said = found("ACS", Warning, |facts| facts.redirects.values_mut().for_each(|on| *on = true));
    assert!(said.contains("for b in 0000:42:00.0 0000:42:01.0; do setpci"), "{said}");
    found("ACS", Unknown, |facts| facts.redirects.clear());
    assert!(
        found("IOMMU", Warning, |facts| facts.translated = [address("81:00.0")].into()).contains("iommu=pt")
    );
}

#[test]
fn the_kubelets_policies_are_checked_and_topology_only_on_several_numa_nodes() {
    let with = |facts: &mut Facts, cpu: &str, topology: &str| {
        facts.kubelet =
            Some(Ok(Kubelet { cpu_policy: cpu.to_owned(), topology_policy: topology.to_owned() }));
    };
    assert!(
        found("kubelet", Warning, |facts| with(facts, "static", "none")).contains("topologyManagerPolicy")
    );
    let one_socket = found("kubelet", Warning, |facts| {
        with(facts, "none", "none");
        facts.numa_nodes = 1;
    });
    assert!(one_socket.contains("cpuManagerPolicy"));
}
