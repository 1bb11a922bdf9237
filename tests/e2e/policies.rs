//! What a RailPolicy changes, with nothing restarted.

use railkeeper_tests::{
    cluster::{self, resource},
    lab::{self, NODES},
    pod::{HEAVY, LIGHT},
};
use serde_json::json;

#[test]
fn a_policy_governs_the_nodes_that_it_wins_and_says_which() {
    cluster::reset();
    let restarts = || {
        lab::run(
            "kubectl get pods -n railkeeper -l app.kubernetes.io/component=agent -o jsonpath={..containerID}",
        )
    };
    let agents = restarts();
    cluster::apply_policy(json!({
        "nodeSelector": {"matchLabels": {"kubernetes.io/hostname": NODES[0]}},
        "pools": [{"name": "nics", "mode": "Spread"}, {"name": "storage", "mode": "Shared", "rails": {"names": ["mlx5_9"]}}],
    }));
    cluster::wait_for_allocatable(NODES[0], "railkeeper.dev/nics", 4);
    cluster::wait_for_allocatable(NODES[0], HEAVY, 0);
    cluster::wait_for_allocatable(NODES[1], HEAVY, 2);
    assert_eq!(restarts(), agents);

    assert_eq!(
        cluster::wait_for_reason("railpolicy/test", "PoolsMatched", "EmptyPool"),
        "pool storage selects no rail on node-1"
    );
    let status = cluster::get("railpolicy/test")["status"].take();
    assert_eq!(status["nodeNames"], json!([NODES[0]]));
    assert_eq!(status["pools"][0], json!({"name": "nics", "units": 4, "nodesWithoutRails": 0}));
    lab::until_prints(
        "kubectl get railpolicy lab -o jsonpath='{.status.nodeNames[0]} {.status.overriddenNodes}'",
        "node-2 1",
    );
}

#[test]
fn declared_domains_and_a_clouds_topology_file_regroup_the_rails() {
    cluster::reset();
    let domains = || lab::run("kubectl get railnode node-1 -o jsonpath={.status.rails[*].domain}");
    let declared = json!([{"name": "outer", "rails": ["rxe0", "rxe3"]}, {"name": "inner", "rails": ["rail1", "83:00.0"]}]);
    cluster::apply_policy(json!({"contention": {"boundary": "None", "domains": declared}}));
    assert_eq!(domains(), "outer inner inner outer");

    let nic = |bus: &str| format!(r#"<pci busid="0000:{bus}:00.0" class="0x020000"/>"#);
    let nics = ["43", "44", "83", "84"].map(nic).concat();
    let file = format!(
        r#"<system version="1"><cpu numaid="0"><pci busid="ffff:ff:01.0" class="0x060400">{nics}</pci></cpu></system>"#
    );
    cluster::apply_policy(json!({"contention": {"ncclTopology": file}}));
    assert_eq!(domains(), ["ffff:ff:01.0"; 4].join(" "));
    cluster::wait_for_allocatable(NODES[0], HEAVY, 1);

    lab::run(
        r#"kubectl patch railpolicy test --type merge -p '{"spec": {"contention": {"ncclTopology": "<system><cpu"}}}'"#,
    );
    cluster::wait_for_reason("railnode/node-1", "Ready", "SpecNotApplied");
    assert_eq!(domains(), ["ffff:ff:01.0"; 4].join(" "), "a broken file leaves the node as it was");
}

#[test]
fn a_node_that_no_policy_selects_offers_the_default_pools() {
    cluster::reset();
    let lab_policy = cluster::get("railpolicy/lab")["spec"].take();
    cluster::apply_policy(json!({"pools": []}));
    cluster::wait_for_allocatable(NODES[0], LIGHT, 0);
    lab::run("kubectl delete railpolicies --all");
    let outcome = std::panic::catch_unwind(|| {
        lab::until_prints("kubectl get railnodes -o jsonpath={..spec.policy}", "");
        cluster::wait_for_allocatable(NODES[0], HEAVY, 2);
        cluster::wait_for_allocatable(NODES[0], LIGHT, 128);
    });
    cluster::apply([resource("RailPolicy", "lab", lab_policy)]);
    outcome.unwrap();
}

#[test]
fn a_hand_edit_of_a_railnodes_policy_is_undone() {
    cluster::reset();
    lab::run(
        r#"kubectl patch railnode node-1 --type merge -p '{"spec": {"planes": [{"plane": 9, "rails": ["rxe0"]}]}}'"#,
    );
    lab::until_prints("kubectl get railnode node-1 -o jsonpath={.spec.planes[*].plane}", "");
}
