use std::io::Write;

use clap::Parser;
use serde_json::{Value, json};

use super::*;

const SHARED: &str = r#"{"configList": [{"resourceName": "hca", "rdmaHcaMax": 8, "devices": ["ib0"]}]}"#;
const SRIOV: &str =
    r#"{"resourceList": [{"resourceName": "vf", "selectors": {"devices": ["1018"], "isRdma": true}}]}"#;

#[derive(Parser)]
struct Line {
    #[command(flatten)]
    args: Args,
}

/// The policies as they read back from the YAML, or the error.
fn import(text: &str, flags: &str) -> (Result<Vec<Value>, String>, Notes) {
    let Line { args } = Line::parse_from(["import", "file"].into_iter().chain(flags.split_whitespace()));
    let mut notes = Notes::default();
    let manifests = translate(&[File { name: "file".to_owned(), text: text.to_owned() }], &args, &mut notes);
    let read_back = |manifests: Vec<Manifest>| {
        let policies = crate::manifests::objects(&render(&manifests, args.output).unwrap()).unwrap();
        for policy in &policies {
            serde_json::from_value::<RailPolicy>(policy.clone()).unwrap().spec.check().unwrap();
        }
        policies
    };
    (manifests.map(read_back).map_err(|error| format!("{error:#}")), notes)
}

/// Each policy's name, nodes and resources.
fn outline(text: &str, flags: &str) -> Value {
    let outline = |policy: Value| {
        let pools = policy["spec"]["pools"].as_array().unwrap().iter();
        let resources: Value = pools.map(|pool| pool["resourceName"].clone()).collect();
        json!([policy["metadata"]["name"], policy["spec"]["nodeSelector"], resources])
    };
    import(text, flags).0.unwrap().into_iter().map(outline).collect()
}

fn config_map(data: Value) -> String {
    json!({"kind": "ConfigMap", "metadata": {"name": "plugin"}, "data": data}).to_string()
}

#[test]
fn a_configuration_gives_the_same_policy_wherever_it_is_kept() {
    let expected = import(SHARED, "").0.unwrap();
    let block = format!("kind: ConfigMap\ndata:\n  notes: none\n  config.json: |\n    {SHARED}\n");
    for text in [
        SHARED.replace(", ", ",\r\n\t"),
        "configList:\n- {resourceName: hca, rdmaHcaMax: 8, devices: [ib0]}".to_owned(),
        format!("# Ours\n---\nkind: Namespace\n---\n{block}---\n{block}---\n").replace('\n', "\r\n"),
        config_map(json!({"config.json": SHARED, "other": "kind: ResourceList"}))
            .replace("ConfigMap", "configmap"),
        format!(r#"{{"kind": "List", "items": [{}]}}"#, config_map(json!({"rdma": SHARED}))),
        format!("{{\"kind\": \"Namespace\"}}\n{SHARED}"),
        format!("kind: NicClusterPolicy\nspec:\n  rdmaSharedDevicePlugin:\n    config: '{SHARED}'"),
    ] {
        assert_eq!(import(&text, "-o json").0.as_ref(), Ok(&expected), "{text}");
    }
}

#[test]
fn each_policy_is_for_the_nodes_that_its_plugin_ran_on() {
    let text = format!(
        "kind: NicClusterPolicy\nspec:\n  rdmaSharedDevicePlugin: {{config: '{SHARED}'}}\n---\n\
         kind: NicNodePolicy\nmetadata: {{name: gpus}}\n\
         spec:\n  nodeSelector: {{gpu: 'true'}}\n  sriovDevicePlugin: {{config: '{SRIOV}'}}"
    );
    assert_eq!(
        outline(&text, "--name rdma -l moved=yes --resource-prefix nvidia.com"),
        json!([
            ["rdma", {"matchLabels": {"moved": "yes"}}, ["rdma/hca"]],
            ["rdma-gpus", {"matchLabels": {"gpu": "true", "moved": "yes"}}, ["rdma/hca", "nvidia.com/vf"]],
        ])
    );

    let per_node = config_map(json!({"a": SRIOV, "b": SRIOV, "c": r#"{"resourceList": null}"#}));
    let named = json!({"matchExpressions": [{"key": "kubernetes.io/hostname", "operator": "In", "values": ["a", "b"]}]});
    assert_eq!(outline(&per_node, ""), json!([["imported-a", named, ["intel.com/vf"]]]));
}

#[test]
fn the_plugins_daemon_set_gives_its_prefix_its_nodes_and_cdi() {
    let term = json!({"matchExpressions": [{"key": "sriov", "operator": "Exists"}]});
    let pod = json!({
        "affinity": {"nodeAffinity": {"requiredDuringSchedulingIgnoredDuringExecution": {"nodeSelectorTerms": [term]}}},
        "containers": [{"args": ["--resource-prefix=example.com", "--use-cdi"]}],
        "volumes": [{"configMap": {"name": "plugin", "items": [{"key": "config.json"}]}}],
    });
    let daemon_set = json!({"kind": "DaemonSet", "spec": {"template": {"spec": pod}}});
    let text =
        format!("{daemon_set}\n---\n{}", config_map(json!({"config.json": SRIOV, "unused.json": SHARED})));
    assert_eq!(outline(&text, ""), json!([["imported", term, ["example.com/vf"]]]));
    assert_eq!(import(&text, "").0.unwrap()[0]["spec"]["pools"][0]["cdi"], true);
    assert!(import(&text.replace("Exists", "Gt"), "").0.unwrap_err().contains("nodeAffinity"));
}

#[test]
fn a_file_that_cannot_be_imported_gets_an_error_with_its_place() {
    let broken = "{\n  \"resourceList\": [{\n    {\"resourceName\": \"a\"}\n  ]\n}";
    for (text, message) in [
        (broken.to_owned(), "file: invalid JSON at line 3: key must be a string"),
        (
            format!("kind: ConfigMap\ndata:\n  config.json: |\n    {}", broken.replace('\n', "\r\n    ")),
            "config.json: invalid JSON at line 6 (line 3 of the JSON)",
        ),
        (config_map(json!({"config.json": broken})), "invalid JSON at line 3 of the JSON"),
        (SHARED.replace("\"devices", "\n// ours\n\"devices"), "JSON has no comments"),
        (SHARED.replace("\"devices", "\"devices\": [\"ib1\"], \"devices"), "\"devices\" twice"),
        ("kind: Pod".to_owned(), "among objects of the kinds {\"Pod\"}"),
        (String::new(), "found no configList or resourceList"),
        (SRIOV.replace("true", "false"), "no policy was written"),
        (format!("{{\"configList\": {}", "[".repeat(100_000)), "recursion limit"),
    ] {
        let error = import(&text, "").0.unwrap_err();
        assert!(error.contains(message), "{error}");
    }
}

/// The files are other people's, so they are not in this repository.
#[test]
fn real_files_keep_their_rdma_resources() {
    let Some(corpus) = std::env::var_os("RAILKEEPER_CORPUS") else {
        // Not `eprintln!`, which the test harness would swallow.
        return std::io::stderr()
            .write_all(b"skipping a test on real files: RAILKEEPER_CORPUS is not set\n")
            .unwrap();
    };
    let read =
        |name: &str| std::fs::read_to_string(Path::new(&corpus).join("peer-configs").join(name)).unwrap();
    for (name, resources, losses) in [
        ("aks-rdma-shared.yaml", json!(["rdma/shared_ib"]), 0),
        ("network-operator-full.yaml", json!(["rdma/rdma_shared_device_a", "nvidia.com/hostdev"]), 0),
        ("rdma-shared-configmap.yaml", json!(["rdma/hca_shared_devices_a", "rdma/hca_shared_devices_b"]), 0),
        ("sriov-configmap.yaml", json!(["intel.com/mlnx_sriov_rdma"]), 3),
        ("sriov-rdma-configmap.yaml", json!(["mellanox.com/mlnx_rdma", "intel.com/intel_rdma"]), 0),
    ] {
        assert_eq!(outline(&read(name), ""), json!([["imported", {}, resources]]));
        assert_eq!(import(&read(name), "").1.losses.len(), losses, "{name}");
    }
    let error = import(&read("sriov-vdpa-invalid-json.yaml"), "").0.unwrap_err();
    assert!(error.contains("invalid JSON at line 10 "), "{error}");
}
