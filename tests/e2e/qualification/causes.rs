//! Real faults in a lab of three nodes. Each must get its cause on its rail, and no other rail any blame.

use std::collections::BTreeSet;

use railkeeper_tests::{benchmark, cluster::each, lab};
use serde_json::{Value, json};

use super::reset_three;

/// Such as "Slow node-1 rxe0:1", for each finding that decides a verdict. One that names a pair ends in its peer.
fn grave(status: &Value) -> BTreeSet<String> {
    let findings = each(&status["findings"]).iter();
    let words = |it: &Value| {
        let parts = [&it["cause"], &it["node"]].into_iter().chain(each(&it["rails"])).chain([&it["peer"]]);
        parts.filter_map(Value::as_str).collect::<Vec<_>>().join(" ")
    };
    findings.filter(|it| it["severity"] == "Failure" || it["severity"] == "Inconclusive").map(words).collect()
}

#[track_caller]
fn assert_finds(name: &str, spec: Value, expected: &[&str]) -> Value {
    let status = benchmark::run(name, spec);
    let found = grave(&status);
    assert_eq!(Vec::from_iter(&found), expected, "{:#}", status["findings"]);
    status
}

fn make(faults: &[&str]) {
    reset_three();
    faults.iter().for_each(|fault| lab::fault(fault));
}

#[test]
#[ignore = "it needs three nodes"]
fn a_slow_rail_a_dead_link_and_a_port_at_half_speed() {
    make(&[
        "slow node-1 0 10",
        "link-down node-2 2",
        "speed node-1 1 100000",
        "speed node-2 1 100000",
        "speed node-3 1 50000",
    ]);
    assert_finds(
        "three",
        json!({}),
        &["LinkDown node-2 rxe2:1", "PortBelowRate node-3 rxe1:1", "Slow node-1 rxe0:1"],
    );
}

#[test]
#[ignore = "it needs three nodes"]
fn lost_packets_an_unreachable_rail_and_a_small_mtu() {
    make(&["loss node-3 0 5", "loss node-1 2 100", "mtu node-2 3 400"]);
    assert_finds(
        "three",
        json!({}),
        &["LinkErrors node-3 rxe0:1", "MtuMismatch node-2 rxe3:1", "Unreachable node-1 rxe2:1"],
    );
}

#[test]
#[ignore = "it needs three nodes"]
fn an_unstable_rail() {
    make(&["unstable node-2 1 on"]);
    assert_finds("swing", json!({}), &["Unstable node-2 rxe1:1"]);
}

#[test]
#[ignore = "it needs three nodes"]
fn someone_elses_traffic_and_a_busy_core_are_trouble_in_the_test() {
    make(&[]);
    let start = |node: &str, command: &str| {
        lab::on(node, &format!("timeout 240 {command} >/dev/null 2>&1 & echo $!"))
    };
    // Nothing answers, so the bytes leave by this one rail and reach no other.
    lab::on(
        "node-1",
        "ip neighbour replace 10.78.3.200 lladdr $(cat /sys/class/net/rail3/address) dev rail3",
    );
    let flood = start(
        "node-1",
        "sh -c 'while sleep 0.02; do head -c 16000 /dev/zero; done | socat -u - UDP-SENDTO:10.78.3.200:9'",
    );
    let status = benchmark::run("flood", json!({}));
    lab::on("node-1", &format!("kill {flood}; ip neighbour delete 10.78.3.200 dev rail3"));
    assert_eq!(Vec::from_iter(grave(&status)), ["OtherTraffic node-1 rxe3:1"], "{:#}", status["findings"]);

    let hogs = [1, 2].map(|cpu| {
        start("node-3", &format!("taskset -c {cpu} chrt -f 50 sh -c 'while chrt -f 51 timeout 0.7 chrt -f 50 sh -c \"while :; do :; done\"; sleep 0.3; do :; done'"))
    });
    let status = benchmark::run(
        "hog",
        json!({"tests": [{"rails": "Solo", "depth": 8, "queuePairs": 1, "duration": "2s"}]}),
    );
    lab::on("node-3", &format!("kill {}", hogs.join(" ")));
    let found = grave(&status);
    assert!(
        !found.is_empty() && found.iter().all(|it| it.starts_with("PollerStarved node-3")),
        "{:#}",
        status["findings"]
    );
}

#[test]
#[ignore = "it needs three nodes"]
fn a_thin_uplink_between_switches() {
    make(&["thin-uplink node-3 25"]);
    lab::run(
        "kubectl label --overwrite node node-1 node-2 leaf=a && kubectl label --overwrite node node-3 leaf=b",
    );
    let spec = json!({"fabric": {"labels": ["leaf"]}, "tests": [{"between": "AllPairs"}]});
    let status = assert_finds("thin", spec, &["ThinUplink"]);
    assert!(status["message"].as_str().unwrap().contains("between switches a and b"), "{status:#}");
}
