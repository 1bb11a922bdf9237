//! The invariant, across restarts.

use railkeeper_tests::{
    cluster,
    lab::{self, NODES, eventually},
    pod::{HEAVY, Pod},
};
use serde_json::json;

const NODE: &str = NODES[0];
const FAST: &str = "railkeeper.dev/fast";

/// The agent's log lines about what it sent the kubelet for `fast`.
fn lists_sent(agent: &str) -> Vec<String> {
    let log = lab::run(&format!("kubectl logs -n railkeeper {agent}"));
    log.lines().filter(|line| line.contains("sending") && line.contains(FAST)).map(str::to_owned).collect()
}

#[test]
fn a_held_rail_is_not_offered_again_after_the_kubelet_or_the_agent_restarts() {
    cluster::reset();
    let holder = Pod::new("holder", HEAVY).on(NODE).start();
    cluster::apply_policy(json!({"pools": [{"name": "fast"}]}));
    cluster::wait_for_allocatable(NODE, FAST, 1);

    let agent = cluster::agent(NODE);
    let before = lists_sent(&agent).len();
    lab::fault(&format!("kubelet-restart {NODE}"));
    let again = eventually("the agent registers again", || {
        lab::try_run(&format!("kubectl logs -n railkeeper {agent}"))
            .succeeded()
            .then(|| lists_sent(&agent))
            .filter(|sent| sent.len() > before)
    });
    assert!(again[before..].iter().all(|line| line.contains(" healthy=1 ")), "{again:#?}");

    lab::on(NODE, "truncate -s 100 /var/lib/railkeeper/checkpoint.json");
    let agent = cluster::restart_agent(NODE);
    let sent =
        eventually("the new agent registers", || Some(lists_sent(&agent)).filter(|sent| !sent.is_empty()));
    assert!(sent.iter().all(|line| line.contains(" healthy=1 ")), "{sent:#?}");
    assert_eq!(lab::on(NODE, "stat -c %s /var/lib/railkeeper/checkpoint.unreadable"), "100");

    let other = Pod::new("other", FAST).on(NODE).start();
    assert_eq!([holder.devices(), other.devices()], [["rxe0", "rxe1"], ["rxe2", "rxe3"]]);
    holder.assert_undisturbed();
}

#[test]
fn a_deleted_railnode_comes_back_and_the_node_serves_meanwhile() {
    cluster::reset();
    let agent = cluster::agent(NODE);
    let withdrawals =
        || lab::run(&format!("kubectl logs -n railkeeper {agent}")).matches("no longer serving").count();
    let before = withdrawals();
    lab::run(&format!("kubectl delete railnode {NODE}"));
    cluster::wait_for_free(NODE, "heavy 2/2, light 128/128");
    assert_eq!(withdrawals(), before);
}
