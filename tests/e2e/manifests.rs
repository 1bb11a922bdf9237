//! What `kubectl apply` takes, and what it refuses.

use std::fs;

use railkeeper_tests::{
    cluster::{self, each},
    examples::examples,
    lab::{self, NODES},
    pod::{HEAVY, Pod},
};
use serde_json::{Value, json};

#[test]
fn each_mistake_is_refused_with_what_to_write() {
    for sample in serde_saphyr::from_str::<Vec<Value>>(include_str!("../../crds/tests/invalid.yaml")).unwrap()
    {
        let manifest = cluster::resource(sample["kind"].as_str().unwrap(), "mistake", sample["spec"].clone());
        let ran = cluster::try_apply(&manifest.to_string());
        let says_it = each(&sample["says"]).iter().all(|words| ran.stderr.contains(words.as_str().unwrap()));
        assert!(!ran.succeeded() && says_it, "{sample}: {ran:#?}");
    }
}

#[test]
fn every_example_is_accepted_and_so_is_a_missing_spec() {
    let bare = |kind| {
        (
            String::new(),
            format!("{{apiVersion: railkeeper.dev/v1alpha1, kind: {kind}, metadata: {{name: bare}}}}"),
        )
    };
    for (name, manifest) in examples("").into_iter().chain(["RailPolicy", "RailBenchmark"].map(bare)) {
        let ran = lab::lab(
            &["run", "kubectl", "apply", "--dry-run=server", "-f", "-"],
            &format!("---\n{manifest}"),
        );
        // The lab lacks the kinds that other tools bring. The rest of such an example must still be accepted.
        let lacks_a_kind =
            |line: &str| line.contains("no matches for kind") || line.starts_with("ensure CRDs");
        let is_excused =
            name.starts_with("with-") && !ran.stderr.is_empty() && ran.stderr.lines().all(lacks_a_kind);
        assert!(ran.succeeded() || is_excused, "{name}: {ran:#?}");
    }
    let explained = lab::run("kubectl explain railpolicy.spec.pools.mode");
    assert!(explained.contains("What a pod gets for each 1"), "{explained}");
}

/// Most of the manual's YAML is part of a manifest, and its first key says which.
fn completed(mut part: Value) -> Value {
    let mut pod = Pod::new("manual", HEAVY).manifest;
    match part.as_object().unwrap().keys().next().unwrap().as_str() {
        "apiVersion" => return part,
        "spec" => return cluster::resource("RailPolicy", "manual", part["spec"].take()),
        "pools" => return cluster::resource("RailPolicy", "manual", part),
        "fabric" => return cluster::resource("RailBenchmark", "manual", part),
        "resources" => pod["spec"]["containers"][0]["resources"] = part["resources"].take(),
        "nodeAffinity" => pod["spec"]["affinity"] = part,
        other => panic!("say here where {other} belongs"),
    }
    pod
}

#[test]
fn every_manifest_in_the_manual_is_accepted() {
    let docs = fs::read_dir(lab::repository().join("docs")).unwrap().map(|entry| entry.unwrap().path());
    let mut manifests = Vec::new();
    for page in docs.chain([lab::repository().join("README.md")]) {
        for block in fs::read_to_string(page).unwrap().split("```yaml").skip(1) {
            manifests.push(completed(serde_saphyr::from_str(block.split("```").next().unwrap()).unwrap()));
        }
    }
    let list = json!({"apiVersion": "v1", "kind": "List", "items": manifests});
    let ran = lab::lab(&["run", "kubectl", "apply", "--dry-run=server", "-f", "-"], &list.to_string());
    assert_eq!(ran.output().lines().count(), manifests.len().max(1));
}

#[test]
fn the_example_pods_get_their_rails() {
    cluster::reset();
    for (pool, manifest) in examples("pod-") {
        cluster::try_apply(&manifest).output();
        lab::until_prints(&format!("kubectl get pod {pool} -o jsonpath={{.status.phase}}"), "Succeeded");
        let printed = lab::run(&format!("kubectl logs {pool}"));
        let variable = format!("RAILKEEPER_{}_DEVICES=rxe", pool.to_uppercase());
        assert!(printed.contains(&variable) && printed.contains("uverbs"), "{printed}");
    }
}

#[test]
fn the_example_policies_do_what_they_say() {
    cluster::reset();
    let apply = |name: &str| lab::run(&format!("kubectl apply -f examples/policy-{name}.yaml"));

    apply("planes");
    cluster::wait_for_free(NODES[0], "heavy 2/2, all 8/8");
    let pods = [("second", "railkeeper.dev/heavy-1"), ("all", "rdma/all")]
        .map(|(name, resource)| Pod::new(name, resource).start());
    assert_eq!(pods.map(|pod| pod.devices().join(" ")), ["rxe2 rxe3", "rxe0 rxe1 rxe2 rxe3"]);
    lab::run("kubectl delete pods --all; kubectl delete railpolicy planes");
    lab::until_prints("kubectl get railnodes -o jsonpath={..holders[*].unit}", "");

    apply("observe");
    cluster::wait_for_reason("railpolicy/observe", "Ready", "Applied");
    cluster::wait_for_allocatable(NODES[0], HEAVY, 0);
    assert_eq!(cluster::get("railnode/node-1")["status"]["summary"]["rails"], 4);
    cluster::wait_for_allocatable(NODES[0], "railkeeper.dev/probe", 2);

    apply("gpu-nodes");
    assert_eq!(
        cluster::wait_for_reason("railpolicy/gpu-nodes", "Ready", "NoNodes"),
        "its nodeSelector matches no node"
    );
}
