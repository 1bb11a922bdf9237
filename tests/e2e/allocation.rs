//! What pods get from the default pools.

use std::collections::BTreeSet;

use railkeeper_core::cpus::CpuSet;
use railkeeper_tests::{
    cluster::{self, settle},
    lab::{self, NODES},
    perftest::{self, Flow},
    placement,
    pod::{self, HEAVY, LIGHT, Pod},
};
use serde_json::json;

/// Checks, from the kernel's own account, that a pod has one switch's rails and a core beside them.
/// Gives its node and that switch.
fn seat_of(name: &str) -> (String, String) {
    let pod = Pod::new(name, HEAVY);
    let node = pod.get()["spec"]["nodeName"].as_str().unwrap().to_owned();
    let opened = pod.openable();
    assert_eq!(pod.devices(), opened, "its variables name the device nodes that it has");
    assert_eq!(opened.len(), 2);

    let places: BTreeSet<String> = (opened.iter())
        .map(|device| {
            let function = format!(
                "$(readlink -f /sys/class/net/$(cat /sys/class/infiniband/{device}/parent)/device/..)"
            );
            lab::on(&node, &format!("f={function}; echo $(echo $f | cut -d/ -f6) $(cat $f/local_cpulist)"))
        })
        .collect();
    assert_eq!(places.len(), 1, "{name} has rails under two switches: {places:?}");
    let (switch, local) = places.first().unwrap().split_once(' ').unwrap();
    let local: CpuSet = local.parse().unwrap();
    let cores: CpuSet = pod.exec("cat /sys/fs/cgroup/cpuset.cpus.effective").parse().unwrap();
    assert!(
        cores.0.len() == 1 && cores.0.is_subset(&local.0),
        "{name} runs on {cores}, and its rails are beside {local}"
    );
    assert_eq!(pod.exec("echo $RAILKEEPER_HEAVY_CPUS"), local.to_string());
    (node, switch.to_owned())
}

#[test]
fn a_surplus_heavy_pod_waits_instead_of_sharing_a_switch() {
    cluster::reset();
    cluster::apply((0..6).map(|number| Pod::new(&format!("heavy-{number}"), HEAVY).with_a_core().manifest));
    let first = settle(4);
    let seats: Vec<_> = first.iter().map(|name| seat_of(name)).collect();
    assert_eq!(seats.iter().collect::<BTreeSet<_>>().len(), 4, "two pods share a switch: {seats:?}");

    Pod::new(&first[0], HEAVY).delete();
    let second = settle(4);
    let newcomer = second.iter().find(|name| !first.contains(name)).unwrap();
    assert_eq!(seat_of(newcomer), seats[0]);

    cluster::apply_policy(json!({"pools": [{"name": "fast"}]}));
    let fast = Pod::new("fast", "railkeeper.dev/fast").with_a_core();
    cluster::apply([fast.manifest.clone()]);
    for node in NODES {
        cluster::wait_for_free(node, "fast 0/0");
        cluster::wait_for_allocatable(node, HEAVY, 0);
    }
    assert_eq!(settle(4), second, "a renamed pool offers no held rail, and disturbs no holder");
    let explained = lab::run(&format!("railkeeper nodes {}", seats[0].0));
    assert!(explained.contains(&format!("waits for pod default/{newcomer}")), "{explained}");

    Pod::new(newcomer, HEAVY).delete();
    fast.wait_until_running();
    assert_eq!(fast.get()["spec"]["nodeName"], seats[0].0);
    assert_eq!(fast.devices().len(), 2);
}

#[test]
fn stock_perftest_runs_between_unprivileged_pods_on_their_own_rails_only() {
    cluster::reset();
    let [from, to] = NODES.map(|node| Pod::new(node, HEAVY).on(node));
    pod::start_all([&from, &to]);
    assert_eq!(from.exec("id -u; grep CapEff /proc/self/status"), "1000\nCapEff:\t0000000000000000");
    let rate =
        perftest::write_rates(&[Flow { from: &from, to: &to, device: from.devices()[1].clone() }], 4)[0];
    assert!((15.0..20.5).contains(&rate), "{rate} Mb/s is not the shaped rail's rate");

    let other =
        ["rxe0", "rxe2"].into_iter().find(|device| !from.devices().contains(&(*device).to_owned())).unwrap();
    assert!(!from.try_exec(&format!("ibv_devinfo -d {other}")).succeeded());
}

/// Under `single-numa-node` the kubelet picks the NUMA node first, which here leaves one switch to choose from.
#[test]
fn without_a_topology_policy_jobs_are_steered_to_the_quietest_switch() {
    cluster::reset();
    lab::fault(&format!("kubelet-policy {} none none", NODES[0]));
    cluster::apply_policy(
        json!({"pools": [{"name": "nic", "mode": "Spread"}, {"name": "light", "mode": "Shared"}]}),
    );
    let start = |name, resource| Pod::new(name, resource).on(NODES[0]).start();
    let first = start("first", "railkeeper.dev/nic");
    let light = start("light", LIGHT);
    let second = start("second", "railkeeper.dev/nic");
    assert_eq!([first.devices(), light.devices(), second.devices()], [["rxe0"], ["rxe2"], ["rxe3"]]);
    assert_eq!(light.exec("echo $NCCL_IB_HCA$RAILKEEPER_LIGHT_CPUS"), "");
    assert_eq!(
        first.exec("taskset -c $RAILKEEPER_NIC_CPUS grep Cpus_allowed_list /proc/self/status"),
        "Cpus_allowed_list:\t0"
    );
}

#[test]
#[ignore = "for make soak"]
fn two_heavy_jobs_each_get_twice_what_neighbouring_nics_give() {
    let blind = placement::rates(placement::on_nics([0, 1]).each_ref());
    let placed = placement::rates(placement::by_railkeeper().each_ref());
    assert!(
        placed.iter().zip(&blind).all(|(placed, blind)| placed / blind >= 1.9),
        "{placed:?} against {blind:?} Mb/s"
    );
}
