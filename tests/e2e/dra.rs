//! Pools that are served through Dynamic Resource Allocation.

use std::collections::BTreeSet;

use railkeeper_tests::{
    benchmark,
    cluster::{self, each, settle},
    examples::example,
    lab::{self, NODES, eventually},
    perftest::{self, Flow},
    pod::{self, HEAVY, Pod},
};
use serde_json::{Value, json};

const NODE: &str = NODES[0];

fn wait_for_devices(expected: &str) {
    let devices = format!("{{.items[?(@.spec.pool.name==\"{NODE}/heavy\")].spec.devices[*].name}}");
    lab::until_prints(&format!("kubectl get resourceslices -o jsonpath='{devices}'"), expected);
}

/// Applies an example whose pods print their rails, and gives what they printed.
fn rails_of(manifest: &str, pods: usize) -> String {
    cluster::try_apply(manifest).output();
    lab::until_prints("kubectl get pods -o jsonpath={..phase}", &vec!["Succeeded"; pods].join(" "));
    let printed = lab::run("for pod in $(kubectl get pods -o name); do kubectl logs $pod; done");
    lab::run("kubectl delete jobs,pods --all");
    printed
}

#[test]
fn a_surplus_heavy_claim_waits_and_perftest_runs_between_two_that_do_not() {
    cluster::reset();
    cluster::use_dra();
    cluster::apply((0..6).map(|number| Pod::claiming(&format!("heavy-{number}"), &["heavy"]).manifest));
    let seat_of = |name: &String| {
        let pod = Pod::new(name, HEAVY);
        let devices = pod.devices();
        assert_eq!(devices, pod.openable());
        (devices.join(" "), pod.get()["spec"]["nodeName"].as_str().unwrap().to_owned(), pod)
    };
    let first = settle(4);
    let mut seats: Vec<_> = first.iter().map(seat_of).collect();
    seats.sort_by_key(|(rails, node, _)| (rails.clone(), node.clone()));
    let places: Vec<String> = seats.iter().map(|(rails, node, _)| format!("{rails} {node}")).collect();
    assert_eq!(places, ["rxe0 rxe1 node-1", "rxe0 rxe1 node-2", "rxe2 rxe3 node-1", "rxe2 rxe3 node-2"]);

    let rate =
        perftest::write_rates(&[Flow { from: &seats[0].2, to: &seats[1].2, device: "rxe1".to_owned() }], 4)
            [0];
    assert!((15.0..20.5).contains(&rate), "{rate} Mb/s is not the shaped rail's rate");
    assert_eq!(seats[0].2.exec("echo $NCCL_IB_HCA$RAILKEEPER_HEAVY_CPUS"), "0-2");

    seats[3].2.delete();
    let (rails, node, _) = seat_of(settle(4).iter().find(|name| !first.contains(name)).unwrap());
    assert_eq!(format!("{rails} {node}"), places[3]);
}

#[test]
fn a_pool_moves_between_the_two_apis_with_pods_running() {
    cluster::reset();
    let by_limit = Pod::new("by-limit", HEAVY).on(NODE).start();
    cluster::use_dra();
    wait_for_devices("0000-83-00-0");
    let by_claim = Pod::claiming("by-claim", &["heavy"]).on(NODE).start();
    assert_eq!([by_limit.openable(), by_claim.openable()], [["rxe0", "rxe1"], ["rxe2", "rxe3"]]);

    by_limit.delete();
    wait_for_devices("0000-43-00-0 0000-83-00-0");
    cluster::apply_policy(json!({}));
    wait_for_devices("");
    cluster::wait_for_allocatable(NODE, HEAVY, 1);
    let explained = lab::run(&format!("railkeeper nodes {NODE}"));
    assert!(explained.contains("waits for pod default/by-claim"), "{explained}");

    by_claim.assert_undisturbed();
    by_claim.delete();
    cluster::wait_for_allocatable(NODE, HEAVY, 2);
    assert_eq!(lab::on(NODE, "ls /var/run/cdi"), "");
}

#[test]
fn a_container_with_several_claims_has_all_their_rails_and_a_bad_rail_is_not_allocated() {
    cluster::reset();
    cluster::use_dra();
    let pods = [
        Pod::claiming("both", &["heavy", "heavy"]).on(NODES[1]),
        Pod::claiming("light", &["light", "light"]).on(NODE),
    ];
    pod::start_all(&pods);
    assert_eq!([pods[0].devices(), pods[0].openable()], [["rxe0", "rxe1", "rxe2", "rxe3"]; 2]);
    assert_eq!([pods[1].devices(), pods[1].openable()], [["rxe0", "rxe2"]; 2]);

    lab::fault(&format!("link-down {NODE} 3"));
    wait_for_devices("0000-43-00-0");
    let quarantine = |list: Value| {
        lab::run(&format!(
            "kubectl patch railnode {NODE} --type merge -p '{}'",
            json!({"spec": {"quarantines": list}})
        ))
    };
    quarantine(json!([{"rail": "0000:44:00.0/1", "reason": "it is slow"}]));
    let outcome = std::panic::catch_unwind(|| {
        lab::fault(&format!("link-up {NODE} 3"));
        wait_for_devices("0000-83-00-0");
        assert!(
            lab::run(&format!("railkeeper nodes {NODE}")).contains("rxe1:1: it is quarantined: it is slow")
        );
    });
    quarantine(Value::Null);
    outcome.unwrap();
    wait_for_devices("0000-43-00-0 0000-83-00-0");
}

#[test]
fn workers_get_their_rails_by_claim_and_later_claims_select_on_what_they_measured() {
    cluster::reset();
    cluster::use_dra();
    lab::run(
        r#"kubectl get railnodes -o name | xargs kubectl patch --type merge -p '{"spec": {"measuredGbps": null}}'"#,
    );
    let status = benchmark::run("by-claim", json!({}));
    assert_eq!(status["verdict"], "Passed", "{status:#}");
    let cores: BTreeSet<String> =
        each(&status["rails"]).iter().map(|rail| format!("{} {}", rail["node"], rail["core"])).collect();
    assert_eq!(cores.len(), 8, "{status:#}");
    for (index, rail) in each(&status["rails"]).iter().enumerate() {
        assert_eq!(rail["core"].as_u64().unwrap() / 3, (index as u64 % 4) / 2, "{rail}");
    }

    cluster::try_apply(&example("claim-rate")).output();
    assert_eq!(settle(0), [""; 0], "no rail of the lab reaches 380 Gb/s");
    lab::run("kubectl delete pod/rate resourceclaimtemplate/rate");
    assert!(rails_of(&example("claim-rate").replace("380000", "18"), 1).starts_with("rxe"));
}

#[test]
#[ignore = "for make soak"]
fn the_example_claims_get_what_they_say() {
    cluster::reset();
    cluster::try_apply(&example("policy-dra")).output();
    cluster::wait_for_reason("railpolicy/dra", "Ready", "Applied");
    assert_eq!(rails_of(&example("claim-all"), 1), "rxe0:1,rxe1:1,rxe2:1,rxe3:1");
    assert_eq!(rails_of(&example("claim-heavy"), 1), "rxe0:1,rxe1:1");
    assert_eq!(rails_of(&example("claim-plane"), 2), "rxe2:1,rxe3:1\nrxe2:1,rxe3:1");

    // No driver is behind this slice, so the pod is placed and does not start. The name of the
    // root comes from the node's own sysfs, as a GPU driver's would.
    let root = lab::on(NODES[1], "readlink -f /sys/bus/pci/devices/0000:83:00.0 | cut -d/ -f4");
    let object = |kind, spec| json!({"apiVersion": "resource.k8s.io/v1", "kind": kind, "metadata": {"name": "gpu.nvidia.com"}, "spec": spec});
    let gpu = json!({"name": "gpu-0", "attributes": {"resource.kubernetes.io/pcieRoot": {"string": root}}});
    let pool = json!({"name": "gpus", "generation": 1, "resourceSliceCount": 1});
    cluster::apply([
        object(
            "DeviceClass",
            json!({"selectors": [{"cel": {"expression": "device.driver == 'gpu.nvidia.com'"}}]}),
        ),
        object(
            "ResourceSlice",
            json!({"driver": "gpu.nvidia.com", "nodeName": NODES[1], "pool": pool, "devices": [gpu]}),
        ),
    ]);
    cluster::try_apply(&example("claim-gpu")).output();
    let results = eventually("the claim is allocated", || {
        let script = "kubectl get resourceclaims -o jsonpath='{range ..allocation.devices.results[*]}{.pool}:{.device} {end}'";
        Some(lab::run(script)).filter(|results| results.contains("gpu-0"))
    });
    lab::run(
        "kubectl delete pod gpu --force; kubectl delete deviceclass,resourceslice gpu.nvidia.com --ignore-not-found",
    );
    assert_eq!(results, "node-2/heavy:0000-83-00-0 gpus:gpu-0");
}
