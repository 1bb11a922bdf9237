//! What the chart runs, and with which rights.

use std::collections::BTreeSet;

use railkeeper_tests::{
    cluster::{self, each},
    lab::{self, NODES, Ran},
    operator::Container,
};
use serde_json::{Value, json};

#[test]
fn the_agent_and_the_operator_have_no_capability() {
    for pod in each(&cluster::get("pods -n railkeeper -l app.kubernetes.io/component!=worker")["items"]) {
        assert_eq!(pod["spec"]["containers"][0]["securityContext"]["privileged"], Value::Null);
    }
    let script = "for p in $(grep -lazE '^(agent|operator)$' /proc/[0-9]*/cmdline); do grep CapBnd ${p%/*}/status; done";
    let sets = NODES.map(|node| lab::on(node, script)).join("\n");
    assert_eq!(sets.lines().collect::<Vec<_>>(), ["CapBnd:\t0000000000000000"; 3]);
}

#[test]
fn the_agent_can_write_only_these_of_the_hosts_folders() {
    let agent = Container::of(&cluster::agent(NODES[0]));
    let script = format!("awk '$6 ~ /^rw/ {{print $5}}' /proc/{}/mountinfo | sort", agent.pid());
    let mounts = lab::on(&agent.node, &script);
    // The runtime gives every container these.
    let is_usual = |path: &&str| {
        ["/dev", "/proc", "/sys/firmware", "/etc/hosts"].iter().any(|usual| path.starts_with(usual))
    };
    assert_eq!(
        mounts
            .lines()
            .filter(|path| !is_usual(path))
            .map(|path| path.trim_start_matches("/var"))
            .collect::<BTreeSet<_>>(),
        BTreeSet::from([
            "/lib/kubelet/device-plugins",
            "/lib/kubelet/plugins_registry",
            "/lib/railkeeper",
            "/run/cdi",
            "/run/k8s.cni.cncf.io/devinfo/dp",
        ])
    );
}

fn render(values: Value) -> Ran {
    lab::lab(
        &["run", "helm", "template", "railkeeper", "charts/railkeeper", "-n", "railkeeper", "-f", "-"],
        &values.to_string(),
    )
}

#[test]
fn a_sites_values_reach_every_pod() {
    let (digest, secrets) = (format!("sha256:{}", "0".repeat(64)), json!([{"name": "registry"}]));
    let toleration = json!({"key": "dedicated", "operator": "Exists"});
    let rendered = render(json!({
        "image": {"repository": "registry.example.com:5000/rk", "tag": 7, "digest": digest, "pullSecrets": secrets},
        "agent": {"kubeletDir": "/data/kubelet", "tolerations": [toleration], "priorityClassName": "high"},
        "operator": {"tolerations": [toleration], "priorityClassName": "system-cluster-critical"},
        "worker": {"tolerations": [toleration]},
    }));
    let objects: Vec<Value> = serde_saphyr::from_multiple(&rendered.output()).unwrap();
    let of = |kind| &objects.iter().find(|object| object["kind"] == kind).unwrap()["spec"];
    let [agent, operator, clean_up] =
        ["DaemonSet", "Deployment", "Job"].map(|kind| &of(kind)["template"]["spec"]);
    let variable =
        each(&operator["containers"][0]["env"]).iter().find(|it| it["name"] == "RAILKEEPER_WORKER_POD");
    let worker: Value = variable.unwrap()["value"].as_str().unwrap().parse().unwrap();
    for pod in [agent, operator, clean_up, &worker] {
        assert_eq!(pod["containers"][0]["image"], format!("registry.example.com:5000/rk:7@{digest}"));
        assert_eq!([&pod["imagePullSecrets"], &pod["tolerations"][0]], [&secrets, &toleration]);
    }
    assert_eq!(
        [&agent["priorityClassName"], &operator["priorityClassName"]],
        ["high", "system-cluster-critical"]
    );
    assert_eq!(
        of("ResourceQuota")["scopeSelector"]["matchExpressions"][0]["values"],
        json!(["system-cluster-critical"])
    );
    assert!(
        each(&agent["volumes"])
            .iter()
            .any(|volume| volume["hostPath"]["path"] == "/data/kubelet/pod-resources")
    );
}

#[test]
fn a_mistake_in_the_values_is_refused_by_its_path() {
    for (values, path) in [
        (json!({"agent": {"kubeletDir": "var/lib/kubelet"}}), "/agent/kubeletDir"),
        (json!({"image": {"repository": "example.com/railkeeper:1"}}), "/image/repository"),
        (json!({"image": {"pullSecrets": ["registry"]}}), "/image/pullSecrets/0"),
        (json!({"worker": {"tolerations": [{"effect": "noschedule"}]}}), "/worker/tolerations/0/effect"),
        (json!({"defaultPool": false}), "defaultPool"),
        (json!({"agent": {"kubeletdir": "/data/kubelet"}}), "kubeletdir"),
        (json!({"operator": {"replicaCount": 3}}), "replicaCount"),
        (json!({"worker": {"toleration": []}}), "toleration"),
    ] {
        let ran = render(values);
        assert!(!ran.succeeded() && ran.stderr.contains(path), "{ran:#?}");
    }
}
