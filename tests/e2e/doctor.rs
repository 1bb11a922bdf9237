//! `railkeeper doctor`, on a node and in pods.

use railkeeper_tests::{
    cluster::{self, each},
    lab::{self, NODES},
    pod::{HEAVY, Pod},
};
use serde_json::{Value, json};

const NODE: &str = NODES[0];

/// Each finding of a check, as `Status: message`.
#[track_caller]
fn found(printed: &str, check: &str) -> String {
    let output: Value = printed.parse().unwrap_or_else(|_| panic!("not JSON: {printed}"));
    let findings = each(&output["findings"]).iter().filter(|finding| finding["check"] == check);
    let line =
        |finding: &Value| ["status", "message"].map(|field| finding[field].as_str().unwrap()).join(": ");
    findings.map(line).collect::<Vec<_>>().join("\n")
}

#[test]
fn on_a_node_it_finds_a_small_mtu_and_low_memlock_and_reads_the_kubelets_policies() {
    lab::fault("clear");
    lab::fault(&format!("mtu {NODE} 2 1500"));
    let as_a_user = "prlimit --memlock=65536 setpriv --reuid=1000 --regid=1000 --clear-groups";
    let ran = lab::try_on(NODE, &format!("{as_a_user} railkeeper doctor -o json"));
    println!("{}", lab::try_on(NODE, "railkeeper doctor").stdout);
    lab::fault("clear");
    assert_eq!(ran.code, Some(1), "{ran:#?}");
    let found = |check| found(&ran.stdout, check);
    assert!(found("MTU").starts_with("Warning: rxe2:1: an MTU of 1500"), "{ran:#?}");
    assert!(found("memlock").starts_with("Failed: only 64 KiB"), "{ran:#?}");
    assert!(found("GIDs").starts_with("Passed: rxe0:1 has 10.78.0.1 at index 1"), "{ran:#?}");
    assert_eq!(
        found("kubelet"),
        "Passed: the CPU manager's policy is static, and the Topology Manager's is single-numa-node"
    );
}

#[test]
#[ignore = "starts three pods"]
fn in_a_pod_it_judges_what_that_container_was_given() {
    cluster::reset();
    let image =
        cluster::get("daemonset/railkeeper-agent -n railkeeper")["spec"]["template"]["spec"]["containers"][0]
            ["image"]
            .take();
    let doctor = |name: &str, change: &dyn Fn(&mut Value)| {
        let mut pod = Pod::new(name, HEAVY).on(NODE).manifest;
        let container = &mut pod["spec"]["containers"][0];
        (container["image"], container["command"]) =
            (image.clone(), json!(["railkeeper", "doctor", "-o", "json"]));
        change(&mut pod["spec"]);
        cluster::apply([pod]);
        lab::until_prints(&format!("kubectl get pod {name} -o jsonpath={{..terminated.exitCode}}"), "1");
        let printed = lab::run(&format!("kubectl logs {name}"));
        println!("{printed}");
        printed
    };

    let given = doctor("given", &|spec| {
        spec["containers"][0]["securityContext"]["capabilities"]["add"] = json!(["IPC_LOCK"])
    });
    assert_eq!(found(&given, "device nodes"), "Passed: rxe0:1, rxe1:1 can be opened");
    assert!(found(&given, "memlock").ends_with("IPC_LOCK does nothing for a user other than root"));

    let bare = doctor("bare", &|spec| spec["containers"][0]["resources"] = json!({}));
    assert_eq!(found(&bare, "device nodes"), "Failed: this container was given no rail");

    let mounted = doctor("mounted", &|spec| {
        spec["volumes"] = json!([{"name": "rdma", "hostPath": {"path": "/dev/infiniband"}}]);
        spec["containers"][0]["resources"] = json!({});
        spec["containers"][0]["volumeMounts"] = json!([{"name": "rdma", "mountPath": "/dev/infiniband"}]);
    });
    assert!(found(&mounted, "device nodes").ends_with("the container's cgroup forbids it"));
    cluster::reset();
}
