//! Stock clients in pods that have only IPC_LOCK, told nothing of their rails but what the agent gave them.

use std::thread;

use railkeeper_tests::{
    cluster,
    lab::{self, NODES},
    pod::{HEAVY, Pod, start_all},
};
use serde_json::json;

const BYTES: u64 = 4 << 20;

/// What Soft-RoCE needs of UCX: a terminal, no UD transport, and so TCP over the management NIC to connect.
fn ucx(arguments: &str) -> String {
    format!(
        "env UCX_TLS=rc_verbs,tcp UCX_IB_ROCE_LOCAL_SUBNET=y ${{UCX_NET_DEVICES:+UCX_NET_DEVICES=$UCX_NET_DEVICES,mgmt0}} \
         script -qec 'timeout --foreground 40 ucx_perftest -p 18700 {arguments}' /dev/null"
    )
}

/// The RDMA packets that each device of a node has sent. TCP on the same interfaces does not count.
fn sent(node: &str) -> Vec<u64> {
    let counters = lab::on(node, "cat /sys/class/infiniband/rxe[0-3]/ports/1/hw_counters/sent_pkts");
    counters.lines().map(|count| count.parse().unwrap()).collect()
}

/// Runs a server that listens on port 18700 and its client. Gives the client's devices that carried at least a
/// quarter of `BYTES`, once it is sure that the others carried nothing.
fn carriers([client, server]: &[Pod; 2], listen: &str, connect: impl Fn(&str) -> String) -> Vec<String> {
    let before = sent(NODES[0]);
    let ran = thread::scope(|scope| {
        let served = scope.spawn(|| server.try_exec(listen));
        server.try_exec(
            "timeout 30 sh -c 'until grep -qs \":490C 0*:0000 0A\" /proc/net/tcp; do sleep 0.2; done'",
        );
        let ran = client.try_exec(&connect(server.get()["status"]["podIP"].as_str().unwrap()));
        [ran, served.join().unwrap()]
    });
    let packets: Vec<u64> = sent(NODES[0]).iter().zip(before).map(|(after, before)| after - before).collect();
    let is_clear = packets.iter().all(|count| *count == 0 || *count * 4096 >= BYTES / 4);
    assert!(ran.iter().all(|ran| ran.succeeded()) && is_clear, "{packets:?} from {ran:#?}");
    (0..).zip(packets).filter(|(_, count)| *count > 0).map(|(number, _)| format!("rxe{number}")).collect()
}

fn with_ucx(pods: &[Pod; 2], test: &str) -> Vec<String> {
    carriers(pods, &ucx(""), |address| ucx(&format!("-t {test} -s 524288 -n {} -w 1 {address}", BYTES >> 19)))
}

fn with_libfabric(pods: &[Pod; 2]) -> Vec<String> {
    let command = format!("timeout 40 fi_pingpong -p verbs -e msg -S 262144 -I {}", BYTES >> 18);
    carriers(pods, &format!("{command} -B 18700"), |address| format!("{command} -P 18700 {address}"))
}

/// One pod on each of two nodes, with one of each resource.
fn pair(resources: &[&str]) -> [Pod; 2] {
    let pods = NODES.map(|node| {
        let mut pod = Pod::new(node, resources[0]).on(node);
        let container = &mut pod.manifest["spec"]["containers"][0];
        resources.iter().for_each(|resource| container["resources"]["limits"][resource] = json!(1));
        // UCX registers 38 MiB a rail, and the runtime allows 8.
        container["securityContext"] = json!({"capabilities": {"drop": ["ALL"], "add": ["IPC_LOCK"]}});
        pod
    });
    start_all(&pods);
    pods
}

#[test]
#[ignore = "UCX is slow to start under emulation"]
fn ucx_uses_both_rails_of_a_unit_and_libfabric_one_of_them() {
    cluster::reset();
    // Not the first NICs of the node, which a library might pick by itself.
    cluster::apply_policy(json!({"pools": [{"name": "heavy", "rails": {"names": ["rxe2", "rxe3"]}}]}));
    let pods = pair(&[HEAVY]);
    assert_eq!(with_ucx(&pods, "tag_bw"), ["rxe2", "rxe3"]);
    assert_eq!(with_ucx(&pods, "ucp_put_bw"), ["rxe2", "rxe3"]);
    let used = with_libfabric(&pods);
    assert!(used == ["rxe2"] || used == ["rxe3"], "{used:?}");
}

#[test]
#[ignore = "UCX is slow to start under emulation"]
fn ucx_and_libfabric_use_the_one_nic_of_a_spread_unit() {
    cluster::reset();
    cluster::apply_policy(
        json!({"pools": [{"name": "heavy", "mode": "Spread", "rails": {"names": ["rxe3"]}}]}),
    );
    let pods = pair(&[HEAVY]);
    assert_eq!(pods[0].exec("printenv FI_VERBS_DEVICE_NAME"), "rxe3");
    assert_eq!(with_ucx(&pods, "tag_bw"), ["rxe3"]);
    assert_eq!(with_libfabric(&pods), ["rxe3"]);
}

#[test]
#[ignore = "UCX is slow to start under emulation"]
fn a_pod_that_draws_on_two_exclusive_pools_uses_the_rails_of_both() {
    cluster::reset();
    let pool = |name, device| json!({"name": name, "mode": "Spread", "rails": {"names": [device]}});
    cluster::apply_policy(json!({"pools": [pool("left", "rxe2"), pool("right", "rxe3")]}));
    let pods = pair(&["railkeeper.dev/left", "railkeeper.dev/right"]);
    assert_eq!(pods[0].openable(), ["rxe2", "rxe3"]);
    assert_eq!(with_ucx(&pods, "tag_bw"), ["rxe2", "rxe3"]);
}
