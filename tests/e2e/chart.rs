//! What the chart runs, and with which rights.

use railkeeper_tests::{
    cluster::{self, each},
    lab::{self, NODES},
};

#[test]
fn the_agent_and_the_operator_have_no_capability() {
    for pod in each(&cluster::get("pods -n railkeeper -l app.kubernetes.io/component!=worker")["items"]) {
        assert_eq!(pod["spec"]["containers"][0]["securityContext"]["privileged"], serde_json::Value::Null);
    }
    let script = "for p in $(grep -lazE '^(agent|operator)$' /proc/[0-9]*/cmdline); do grep CapBnd ${p%/*}/status; done";
    let sets = NODES.map(|node| lab::on(node, script)).join("\n");
    assert_eq!(sets.lines().collect::<Vec<_>>(), ["CapBnd:\t0000000000000000"; 3]);
}
