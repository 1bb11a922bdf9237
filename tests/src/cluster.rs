//! Reading and writing the lab's cluster.

use serde_json::{Value, json};

use crate::lab::{self, NODES, Ran, eventually};

pub fn try_apply(manifest: &str) -> Ran {
    lab::lab(&["run", "kubectl", "apply", "-f", "-"], manifest)
}

#[track_caller]
pub fn apply(objects: impl IntoIterator<Item = Value>) {
    let items: Vec<Value> = objects.into_iter().collect();
    try_apply(&json!({"apiVersion": "v1", "kind": "List", "items": items}).to_string()).output();
}

/// What `kubectl get` gives for these words.
#[track_caller]
pub fn get(what: &str) -> Value {
    lab::run(&format!("kubectl get {what} -o json")).parse().unwrap()
}

/// The elements of a list that may be absent.
pub fn each(list: &Value) -> &[Value] {
    list.as_array().map_or(&[], Vec::as_slice)
}

pub fn condition<'a>(object: &'a Value, kind: &str) -> &'a Value {
    each(&object["status"]["conditions"])
        .iter()
        .find(|condition| condition["type"] == kind)
        .unwrap_or(&Value::Null)
}

/// Waits for a condition to have this reason under the object's present spec, and gives its message.
#[track_caller]
pub fn wait_for_reason(what: &str, kind: &str, reason: &str) -> String {
    eventually(&format!("{what} is {kind}: {reason}"), || {
        let object = get(what);
        let found = condition(&object, kind);
        let is_it =
            found["reason"] == reason && found["observedGeneration"] == object["metadata"]["generation"];
        is_it.then(|| found["message"].as_str().unwrap().to_owned())
    })
}

pub fn resource(kind: &str, name: &str, spec: Value) -> Value {
    json!({"apiVersion": "railkeeper.dev/v1alpha1", "kind": kind, "metadata": {"name": name}, "spec": spec})
}

/// Applies a policy that wins over the lab's own and expects the same rates, and waits for its nodes.
#[track_caller]
pub fn apply_policy(mut spec: Value) {
    spec["priority"] = json!(10);
    spec["expect"] = get("railpolicy/lab")["spec"]["expect"].take();
    apply([resource("RailPolicy", "test", spec)]);
    wait_for_reason("railpolicy/test", "Ready", "Applied");
}

/// Waits until the scheduler sees this many of a resource on a node.
#[track_caller]
pub fn wait_for_allocatable(node: &str, resource: &str, count: usize) {
    let template = format!(r#"{{{{or (index .status.allocatable "{resource}") 0}}}}"#);
    lab::until_prints(&format!("kubectl get node {node} -o go-template='{template}'"), &count.to_string());
}

/// Waits until a node's RailNode sums its pools up so, for example `heavy 1/2, light 128/128`.
#[track_caller]
pub fn wait_for_free(node: &str, summary: &str) {
    lab::until_prints(&format!("kubectl get railnode {node} -o jsonpath={{.status.summary.free}}"), summary);
}

/// Serves the default pools through DRA, and makes a ResourceClaimTemplate for each, of the same name.
#[track_caller]
pub fn use_dra() {
    apply_policy(
        json!({"pools": [{"name": "heavy", "api": "DRA"}, {"name": "light", "mode": "Shared", "api": "DRA"}]}),
    );
    apply(["heavy", "light"].map(|name| {
        let request =
            json!({"name": "rails", "exactly": {"deviceClassName": format!("{name}.railkeeper.dev")}});
        json!({
            "apiVersion": "resource.k8s.io/v1",
            "kind": "ResourceClaimTemplate",
            "metadata": {"name": name},
            "spec": {"spec": {"devices": {"requests": [request]}}},
        })
    }));
}

/// Waits until just this many pods run and the scheduler has turned the rest away. None may fail.
#[track_caller]
pub fn settle(running: usize) -> Vec<String> {
    eventually(&format!("{running} pods run and the rest wait"), || {
        let pods = get("pods");
        let pods = each(&pods["items"]);
        assert!(pods.iter().all(|pod| pod["status"]["phase"] != "Failed"), "a pod failed: {pods:#?}");
        let waiting = pods.iter().filter(|pod| condition(pod, "PodScheduled")["reason"] == "Unschedulable");
        let names: Vec<String> = (pods.iter().filter(|pod| pod["status"]["phase"] == "Running"))
            .map(|pod| pod["metadata"]["name"].as_str().unwrap().to_owned())
            .collect();
        (names.len() == running && waiting.count() == pods.len() - running).then_some(names)
    })
}

/// The process ID of the agent, on its node.
#[track_caller]
pub fn agent_pid(node: &str) -> String {
    eventually("the agent runs", || {
        let pid = lab::on(node, "grep -lsaz '^agent$' /proc/[0-9]*/cmdline | cut -d/ -f3");
        Some(pid).filter(|pid| pid.parse::<u32>().is_ok())
    })
}

/// The name of the agent's pod on a node.
#[track_caller]
pub fn agent(node: &str) -> String {
    eventually("the agent has a pod", || {
        let pods = get(&format!(
            "pods -n railkeeper -l app.kubernetes.io/component=agent --field-selector spec.nodeName={node}"
        ));
        pods["items"][0]["metadata"]["name"].as_str().map(str::to_owned)
    })
}

/// Deletes the agent's pod on a node, and gives the name of the next once that runs.
#[track_caller]
pub fn restart_agent(node: &str) -> String {
    lab::run(&format!("kubectl delete pod -n railkeeper {} --timeout=180s", agent(node)));
    let running = format!(
        "kubectl get pods -n railkeeper -l app.kubernetes.io/component=agent --field-selector spec.nodeName={node} -o jsonpath={{..phase}}"
    );
    lab::until_prints(&running, "Running");
    agent(node)
}

/// Puts the lab back as `lab up` leaves it. A test does this first, so that a failed one can be looked into.
#[track_caller]
pub fn reset() {
    lab::fault("clear");
    lab::run(
        "kubectl delete jobs,pods,resourceclaims,resourceclaimtemplates,railbenchmarks --all --timeout=180s",
    );
    lab::run("kubectl delete railpolicies --field-selector metadata.name!=lab");
    for node in NODES {
        wait_for_free(node, "heavy 2/2, light 128/128");
        wait_for_allocatable(node, "railkeeper.dev/heavy", 2);
    }
    lab::until_prints("kubectl get railnodes -o jsonpath={..holders[*].unit}", "");
}
