//! What each part may write. It is tried with the token that the part's own pod would have.

use railkeeper_tests::{
    cluster,
    lab::{self, NODES, Ran},
    operator,
    pod::Pod,
};
use serde_json::{Value, json};

struct Account(String);

impl Account {
    fn of(part: &str, pod: Option<&str>) -> Self {
        let bound = pod.map(|pod| format!("--bound-object-kind Pod --bound-object-name {pod}"));
        Self(lab::run(&format!(
            "kubectl create token railkeeper-{part} -n railkeeper {}",
            bound.unwrap_or_default()
        )))
    }

    /// A dry run goes through authorization and admission, and stores nothing.
    fn tries(&self, words: &str, input: Value) -> Ran {
        let script = format!("kubectl --token \"$0\" {words} --dry-run=server");
        lab::lab(&["run", "sh", "-c", &script, &self.0], &input.to_string())
    }

    fn creates(&self, object: Value) -> Ran {
        self.tries("create -f -", object)
    }

    /// Straight at the object's path, because `kubectl patch` would first need the right to read it.
    fn patches(&self, path: &str, patch: Value) -> Ran {
        let script = "server=$(kubectl config view -o jsonpath={..server})
            curl --silent --show-error --fail-with-body --cacert \"${KUBECONFIG%/*}/pki/ca.crt\" -X PATCH \
                -H \"Authorization: Bearer $0\" -H \"Content-Type: application/$2+json\" -d @- \"$server$1?dryRun=All\"";
        let kind = if path.starts_with("/api/") { "strategic-merge-patch" } else { "merge-patch" };
        lab::lab(&["run", "sh", "-c", script, &self.0, path, kind], &patch.to_string())
    }
}

#[track_caller]
fn assert_refused(ran: Ran, words: &str) {
    let said = format!("{}{}", ran.stdout, ran.stderr);
    assert!(!ran.succeeded() && said.contains(words), "expected {words:?}, and got: {said}");
}

fn slice(node: &str, driver: &str) -> Value {
    let pool = json!({"name": format!("{node}/heavy"), "generation": 1, "resourceSliceCount": 1});
    json!({
        "apiVersion": "resource.k8s.io/v1", "kind": "ResourceSlice", "metadata": {"name": "trial"},
        "spec": {"driver": driver, "nodeName": node, "pool": pool},
    })
}

#[test]
fn an_agent_writes_only_its_own_nodes_objects() {
    let [own, other] = NODES;
    let agent = Account::of("agent", Some(&cluster::agent(own)));
    let rail_node = |rest: &str| format!("/apis/railkeeper.dev/v1alpha1/railnodes/{rest}");
    let status = |account: &Account, node| {
        account.patches(&rail_node(&format!("{node}/status")), json!({"status": {"holders": []}}))
    };
    status(&agent, own).output();
    assert_refused(status(&agent, other), "only its own node's RailNode");
    assert_refused(status(&Account::of("agent", None), own), "only its own node's RailNode");
    assert_refused(agent.patches(&rail_node(own), json!({"spec": {"quarantines": []}})), "cannot patch");

    agent.creates(slice(own, "railkeeper.dev")).output();
    for foreign in [slice(other, "railkeeper.dev"), slice(own, "gpu.example.com")] {
        assert_refused(agent.creates(foreign), "only its own node's ResourceSlices");
    }
    cluster::apply([slice(other, "other.example.com")]);
    let deleting = agent.tries("delete resourceslice trial", Value::Null);
    lab::run("kubectl delete resourceslice trial");
    assert_refused(deleting, "only its own node's ResourceSlices");

    let event = |node| {
        json!({
            "apiVersion": "events.k8s.io/v1", "kind": "Event", "metadata": {"name": "trial"}, "type": "Warning",
            "eventTime": "2026-01-01T00:00:00.000000Z", "reason": "RailFailed", "action": "CheckHealth",
            "reportingController": "railkeeper.dev/agent", "reportingInstance": node,
        })
    };
    agent.creates(event(own)).output();
    assert_refused(agent.creates(event(other)), "only in its own node's name");
}

fn worker() -> Value {
    let mut pod = Pod::new("trial", "railkeeper.dev/probe").manifest;
    pod["metadata"]["namespace"] = json!("railkeeper");
    pod["spec"]["serviceAccountName"] = json!("railkeeper-worker");
    pod
}

#[test]
fn only_the_operator_may_ask_for_a_probe() {
    Account::of("operator", Some(&operator::leader())).creates(worker()).output();

    let mut in_init = worker();
    in_init["spec"]["initContainers"] = in_init["spec"]["containers"].take();
    in_init["spec"]["containers"] = json!([{"name": "main", "image": "none"}]);
    for pod in [worker(), in_init] {
        let as_administrator =
            lab::lab(&["run", "kubectl", "create", "--dry-run=server", "-f", "-"], &pod.to_string());
        assert_refused(as_administrator, "reserved for benchmark workers");
    }
}

#[test]
fn the_operator_starts_only_confined_pods_and_leaves_the_rest_of_a_node_alone() {
    let operator = Account::of("operator", Some(&operator::leader()));
    let with = |field: &str, value: Value| {
        let mut pod = worker();
        pod["spec"][field] = value;
        operator.creates(pod)
    };
    let container = |context| json!([{"name": "worker", "image": "none", "securityContext": context}]);
    assert_refused(with("serviceAccountName", json!("railkeeper-agent")), "only under the account");
    for (field, value) in [
        ("volumes", json!([{"name": "host", "hostPath": {"path": "/tmp"}}])),
        ("hostPID", json!(true)),
        ("containers", container(json!({"privileged": true}))),
        ("containers", container(json!({"capabilities": {"add": ["NET_ADMIN"]}}))),
    ] {
        assert_refused(with(field, value), "no privilege but IPC_LOCK");
    }

    let node = format!("/api/v1/nodes/{}", NODES[0]);
    let taint =
        |key, effect| operator.patches(&node, json!({"spec": {"taints": [{"key": key, "effect": effect}]}}));
    taint("railkeeper.dev/failed", "NoSchedule").output();
    assert_refused(taint("railkeeper.dev/failed", "NoExecute"), "only railkeeper's own taints");
    assert_refused(taint("example.com/other", "NoSchedule"), "only railkeeper's own taints");
    let condition = |kind| {
        operator.patches(
            &format!("{node}/status"),
            json!({"status": {"conditions": [{"type": kind, "status": "False"}]}}),
        )
    };
    condition("RailsHealthy").output();
    for refused in [
        condition("Ready"),
        operator.patches(&node, json!({"spec": {"unschedulable": true}})),
        operator.patches(&node, json!({"metadata": {"labels": {"rack": "1"}}})),
    ] {
        assert_refused(refused, "may change only a node's taints");
    }
}

#[test]
fn the_operator_is_not_root_and_cannot_write_a_file() {
    let leader = operator::Container::of(&operator::leader());
    let script = format!(
        "grep ^Uid /proc/{0}/status; awk '$5 == \"/\" {{print $6}}' /proc/{0}/mountinfo",
        leader.pid()
    );
    let seen = lab::on(&leader.node, &script);
    assert!(seen.starts_with("Uid:\t65532\t65532\t65532\t65532\nro,"), "{seen}");
}

#[test]
fn a_benchmark_cannot_choose_what_its_workers_run() {
    for field in ["image", "command", "volumes", "serviceAccountName"] {
        let benchmark = cluster::resource("RailBenchmark", "trial", json!({"worker": {field: "mine"}}));
        // Without validation the API server drops what it does not know, and does not refuse it.
        let create =
            ["run", "kubectl", "create", "--dry-run=server", "--validate=false", "-o", "json", "-f", "-"];
        let stored = lab::lab(&create, &benchmark.to_string()).output();
        assert!(stored.contains("gatherSeconds") && !stored.contains("mine"), "{stored}");
    }
}
