//! What a RailPolicy does about its benchmarks' verdicts.

use std::time::Duration;

use railkeeper_tests::{
    cluster::{self, each},
    lab::{self, NODES, eventually},
    pod::{HEAVY, Pod},
};
use serde_json::{Value, json};

use super::reset_three;

/// Quarantines outlive their policy, and the next test must not meet them.
struct Forget;

impl Drop for Forget {
    fn drop(&mut self) {
        lab::try_run("kubectl delete railpolicy test");
        let patch = json!({"spec": {"quarantines": null, "learnt": null}});
        lab::try_run(&format!(
            "kubectl get railnodes -o name | xargs kubectl patch --type merge -p '{patch}'"
        ));
    }
}

fn standing(node: &str) -> Value {
    cluster::get(&format!("railnode/{node}"))["spec"]["qualification"].take()
}

/// Waits for the verdict of a run after the one that `before` is from.
#[track_caller]
fn next_standing(node: &str, before: &Value) -> Value {
    lab::within(Duration::from_secs(600), &format!("{node} has a new verdict"), || {
        Some(standing(node)).filter(|now| now["benchmark"] != before["benchmark"])
    })
}

#[track_caller]
fn wait_for_condition(node: &str, reason: &str) {
    lab::until_prints(
        &format!(
            "kubectl get node {node} -o jsonpath='{{..conditions[?(@.type==\"RailsHealthy\")].reason}}'"
        ),
        reason,
    );
}

fn taints(node: &str) -> String {
    format!("kubectl get node {node} -o jsonpath={{.spec.taints[*].key}}")
}

fn ask_again(node: &str) {
    lab::run(&format!("kubectl annotate --overwrite railnode {node} railkeeper.dev/qualify=$(date +%s)"));
}

#[test]
fn a_rail_that_fails_is_quarantined_until_it_passes() {
    cluster::reset();
    let (node, _forget) = (NODES[0], Forget);
    lab::fault(&format!("link-down {node} 3"));
    cluster::apply_policy(
        json!({"qualification": {"onFailure": "Quarantine", "maxFailedPercent": 100, "template": {"tests": [{"rails": "Solo"}]}}}),
    );
    let failed = next_standing(node, &Value::Null);
    assert_eq!(
        [&failed["faults"][0]["rail"], &failed["faults"][0]["cause"]],
        ["0000:84:00.0/1", "LinkDown"],
        "{failed:#}"
    );
    cluster::wait_for_free(node, "heavy 1/1, light 96/96");
    wait_for_condition(node, "QualificationFailed");

    lab::fault("clear");
    cluster::wait_for_reason(&format!("railnode/{node}"), "RailsHealthy", "NoFailures");
    cluster::wait_for_free(node, "heavy 1/1, light 96/96");
    ask_again(node);
    wait_for_condition(node, "Qualified");
    cluster::wait_for_free(node, "heavy 2/2, light 128/128");
    let events = lab::run(&format!(
        "kubectl get events -A --field-selector involvedObject.name={node} -o jsonpath={{..reason}}"
    ));
    assert!(events.contains("RailQuarantined") && events.contains("QuarantineLifted"), "{events}");
}

#[test]
#[ignore = "it needs three nodes"]
fn a_new_node_with_a_slow_rail_gets_no_pod_until_it_is_repaired() {
    reset_three();
    let _forget = Forget;
    cluster::apply_policy(json!({"qualification": {"newNodes": true, "onFailure": "Taint"}}));
    NODES.iter().for_each(|node| cluster::wait_for_allocatable(node, HEAVY, 2));
    cluster::wait_for_reason("railpolicy/test", "Qualified", "AllPassed");

    // It comes back as a machine that has never run railkeeper.
    lab::fault("kubelet-stop node-3");
    let agent = cluster::agent_pid("node-3");
    lab::run(
        "kubectl delete node node-3 && kubectl delete pods -A --field-selector spec.nodeName=node-3 --force",
    );
    lab::on("node-3", &format!("kill {agent}; sleep 1; rm -f /var/lib/railkeeper/checkpoint.json"));
    lab::fault("slow node-3 1 10");
    lab::fault("kubelet-start node-3");
    eventually("it joins", || {
        lab::try_run("kubectl taint node node-3 railkeeper.dev/unqualified:NoSchedule")
            .succeeded()
            .then_some(())
    });
    let mut pod = Pod::new("eager", HEAVY).on("node-3");
    pod.manifest["spec"]["tolerations"] = json!([{"operator": "Exists"}]);
    cluster::apply([pod.manifest.clone()]);

    wait_for_condition("node-3", "QualificationFailed");
    let failed = standing("node-3");
    assert_eq!(
        (each(&failed["faults"]).len(), &failed["faults"][0]["rail"]),
        (1, &json!("0000:44:00.0/1")),
        "{failed:#}"
    );
    lab::until_prints(&taints("node-3"), "railkeeper.dev/unqualified railkeeper.dev/failed");
    // Its record outlives its RailNode.
    lab::run("kubectl delete railnode node-3");
    lab::until_prints("kubectl get railnode node-3 -o jsonpath={.spec.qualification.held}", "true");
    assert_eq!(pod.get()["spec"]["nodeName"], Value::Null);

    lab::fault("clear");
    wait_for_condition("node-3", "Qualified");
    lab::until_prints(&taints("node-3"), "");
    cluster::settle(1);
    assert_eq!(NODES.map(|node| standing(node)["verdict"].take()), ["Passed"; 2]);
}

#[test]
#[ignore = "it needs three nodes"]
fn when_too_many_nodes_fail_it_stops_acting_and_a_users_benchmark_never_acts() {
    reset_three();
    let _forget = Forget;
    ["link-down node-1 0", "link-down node-2 1"].iter().for_each(|fault| lab::fault(fault));
    cluster::apply_policy(
        json!({"qualification": {"onFailure": "Quarantine", "template": {"tests": [{"rails": "Solo"}]}}}),
    );
    let message = cluster::wait_for_reason("railpolicy/test", "Acting", "TooManyFailures");
    assert!(message.starts_with("node-1, node-2 failed"), "{message}");
    let status = railkeeper_tests::benchmark::run(
        "own",
        json!({"nodeNames": ["node-1", "node-3"], "tests": [{"rails": "Solo"}]}),
    );
    assert_eq!(status["verdict"], "Failed");
    assert_eq!(lab::run("kubectl get railnodes -o jsonpath={..spec.quarantines[*].rail}"), "");
}

#[test]
#[ignore = "it replaces a node twice"]
fn a_flat_node_learns_its_two_hidden_domains_and_keeps_them() {
    reset_three();
    let _forget = Forget;
    lab::fault("flat node-3 on");
    cluster::wait_for_allocatable("node-3", HEAVY, 4);
    cluster::apply_policy(json!({"contention": {"learn": true}}));
    let first = next_standing("node-3", &Value::Null);
    assert!(first["message"].as_str().unwrap().contains("on this node"), "{first:#}");
    cluster::wait_for_allocatable("node-3", HEAVY, 4);
    let second = next_standing("node-3", &first);
    cluster::wait_for_allocatable("node-3", HEAVY, 2);

    let third = next_standing("node-3", &second);
    assert_eq!(third["verdict"], "Passed", "{third:#}");
    cluster::restart_agent("node-3");
    cluster::wait_for_free("node-3", "heavy 2/2, light 128/128");
    let status = cluster::get("railnode/node-3")["status"].take();
    let names = |domain: &Value| -> Vec<String> {
        let rails = each(&status["rails"]).iter().filter(|rail| rail["domain"] == domain["id"]);
        rails.map(|rail| rail["name"].as_str().unwrap().to_owned()).collect()
    };
    assert_eq!(
        each(&status["domains"]).iter().map(names).collect::<Vec<_>>(),
        [["rxe0:1", "rxe1:1"], ["rxe2:1", "rxe3:1"]]
    );
    assert_eq!(lab::run("kubectl get railnode node-1 node-2 -o jsonpath={..learnt[*].rails}"), "");
}
