//! A RailBenchmark, from `kubectl apply` to its verdict.

use std::collections::BTreeSet;

use railkeeper_tests::{
    benchmark,
    cluster::{self, each},
    lab::{self, NODES, eventually},
    operator::WORKERS,
    perftest::{self, Flow},
    pod::{self, HEAVY, LIGHT, Pod},
};
use serde_json::{Value, json};

fn wait_until_no_worker_is_left() {
    lab::until_prints(&format!("kubectl get {WORKERS} -o name"), "");
}

fn megabits(rail: &Value, field: &str) -> f64 {
    rail[field].as_f64().unwrap_or_else(|| panic!("no {field} in {rail}")) * 1e3
}

#[track_caller]
fn assert_near(measured: f64, wanted: f64, tolerance: f64, status: &Value) {
    assert!((measured / wanted - 1.0).abs() <= tolerance, "{status:#}\n{measured} Mb/s is not {wanted}");
}

#[test]
fn an_empty_spec_reproduces_the_shared_switch_and_agrees_with_perftest() {
    cluster::reset();
    lab::run("kubectl apply -f examples/benchmark-qualify.yaml");
    let status = benchmark::wait("qualify");
    assert_eq!(status["verdict"], "Passed", "{status:#}");
    lab::run("kubectl wait railbenchmark/qualify --for=condition=Passed --timeout=0");
    wait_until_no_worker_is_left();

    let [from, to] = NODES.map(|node| Pod::new(node, HEAVY).on(node));
    pod::start_all([&from, &to]);
    let flow = [Flow { from: &from, to: &to, device: from.devices()[0].clone() }];
    // Under emulation, one run of perftest is now and then several percent off.
    let mut stock = [5; 3].map(|seconds| perftest::write_rates(&flow, seconds)[0]);
    stock.sort_by(f64::total_cmp);
    let stock = stock[1];

    let rails = each(&status["rails"]);
    assert_eq!(rails.len(), 8);
    for (index, rail) in rails.iter().enumerate() {
        assert_near(megabits(rail, "soloGbps"), stock, 0.03, &status);
        assert_near(megabits(rail, "togetherGbps"), stock / 2.0, 0.1, &status);
        assert_near(megabits(rail, "acrossDomainsGbps"), stock, 0.05, &status);
        // Each NUMA node has two rails and three CPUs.
        let numa = (index as u64 % 4) / 2;
        assert_eq!(
            (rail["core"].as_u64().unwrap() / 3, rail["numa"].as_u64().unwrap()),
            (numa, numa),
            "{rail}"
        );
    }
    let cores: BTreeSet<String> =
        rails.iter().map(|rail| format!("{} {}", rail["node"], rail["core"])).collect();
    assert_eq!(cores.len(), 8, "two pollers had one core: {status:#}");

    let shared: Vec<&Value> =
        each(&status["findings"]).iter().filter(|finding| finding["cause"] == "SharedUplink").collect();
    for switch in ["0000:41:00.0", "0000:81:00.0"] {
        assert!(
            shared.iter().any(|finding| finding["message"].as_str().unwrap().contains(switch)),
            "{status:#}"
        );
    }
    let table = lab::run("railkeeper report qualify");
    assert!(["Passed", "rxe3:1", "0000:81:00.0"].iter().all(|words| table.contains(words)), "{table}");

    lab::run("kubectl delete railbenchmark qualify");
    lab::until_prints("kubectl get configmaps -n railkeeper -l railkeeper.dev/benchmark-uid -o name", "");
}

#[test]
fn it_sends_nothing_into_a_domain_that_a_job_is_using() {
    cluster::reset();
    let [heavy, light] = [Pod::new("heavy", HEAVY).on(NODES[0]), Pod::new("light", LIGHT).on(NODES[1])];
    pod::start_all([&heavy, &light]);
    assert_eq!([heavy.devices().join(" "), light.devices().join(" ")], ["rxe0 rxe1", "rxe0"]);
    let packets = |rails: &str| {
        NODES.map(|node| {
            lab::on(node, &format!("cat /sys/class/infiniband/rxe[{rails}]/ports/1/hw_counters/*_pkts"))
        })
    };
    let (busy, free) = (packets("01"), packets("23"));

    let status = benchmark::run("beside", json!({}));
    assert_eq!(packets("01"), busy);
    assert_ne!(packets("23"), free);
    let measured = each(&status["rails"]).iter().filter(|rail| rail["soloGbps"].is_number());
    assert_eq!(
        measured.map(|rail| rail["rail"].as_str().unwrap()).collect::<Vec<_>>(),
        ["rxe2:1", "rxe3:1"].repeat(2),
        "{status:#}"
    );
    let findings = status["findings"].to_string();
    assert!(findings.contains("default/heavy") && findings.contains("default/light"), "{status:#}");
    heavy.assert_undisturbed();
}

#[test]
fn one_that_has_no_node_or_cannot_get_its_rails_says_so() {
    cluster::reset();
    let status = benchmark::run("nowhere", json!({"nodeSelector": {"matchLabels": {"rack": "none"}}}));
    assert_eq!(
        [&status["verdict"], &status["message"]],
        ["Inconclusive", "its nodeSelector matches no node"]
    );
    assert_eq!(lab::try_run("railkeeper report nowhere").code, Some(2));

    pod::start_all(&["a", "b"].map(|name| Pod::new(name, HEAVY).on(NODES[0])));
    let status = benchmark::run(
        "crowded",
        json!({"nodeSelector": {"matchLabels": {"kubernetes.io/hostname": NODES[0]}}}),
    );
    assert_eq!(status["verdict"], "Inconclusive");
    assert!(status["message"].as_str().unwrap().contains("pod default/a is using its domain"), "{status:#}");
    wait_until_no_worker_is_left();
}

#[test]
#[ignore = "for make soak"]
fn a_second_one_waits_its_turn_and_a_deleted_one_takes_its_workers_with_it() {
    cluster::reset();
    let phase = |name: &str| format!("kubectl get railbenchmark {name} -o jsonpath={{.status.phase}}");
    benchmark::create("long", json!({"tests": [{"duration": "120s", "rails": "Together"}]}));
    lab::until_prints(&phase("long"), "Running");
    benchmark::create("short", json!({"tests": [{"duration": "1s", "rails": "Together"}]}));
    lab::until_prints(
        "kubectl get railbenchmark short -o jsonpath={.status.message}",
        "RailBenchmark long comes first on one of its nodes",
    );

    lab::run("kubectl delete railbenchmark long");
    let status = benchmark::wait("short");
    assert_eq!(
        each(&status["rails"]).iter().filter(|rail| rail["togetherGbps"].is_number()).count(),
        8,
        "{status:#}"
    );
    wait_until_no_worker_is_left();
    assert_eq!(
        NODES.map(|node| lab::on(node, "rdma resource show qp | grep -c 'type RC' || true")),
        ["0", "0"]
    );
}

#[test]
fn only_the_pods_that_it_started_may_report() {
    cluster::reset();
    // Workers that are bound to a node with no kubelet keep the run waiting for them.
    lab::fault(&format!("kubelet-stop {}", NODES[1]));
    benchmark::create(
        "guarded",
        json!({"nodeSelector": {"matchLabels": {"kubernetes.io/hostname": NODES[1]}}}),
    );
    let worker = eventually("a worker is created", || each(&cluster::get(WORKERS)["items"]).first().cloned());
    let container = &worker["spec"]["containers"][0];
    assert_eq!(container["securityContext"]["capabilities"], json!({"add": ["IPC_LOCK"], "drop": ["ALL"]}));

    // The same account, labels and audience, on a pod that someone else made.
    let mut copy = json!({"apiVersion": "v1", "kind": "Pod", "spec": worker["spec"]});
    copy["metadata"] =
        json!({"name": "copy", "namespace": "railkeeper", "labels": worker["metadata"]["labels"]});
    copy["spec"]["containers"][0]["resources"] = json!({"limits": {HEAVY: 1}});
    (copy["spec"]["affinity"], copy["spec"]["nodeName"]) = (Value::Null, json!(NODES[0]));
    cluster::apply([copy]);
    lab::until_prints("kubectl get pod -n railkeeper copy -o jsonpath={.status.phase}", "Failed");
    let log = lab::run("kubectl logs -n railkeeper copy");
    assert!(log.contains("not a worker that the operator started"), "{log}");
    assert_eq!(cluster::get("railbenchmark/guarded")["status"]["message"], "0 of 2 workers have started");

    lab::run("kubectl delete railbenchmark guarded");
    lab::fault(&format!("kubelet-start {}", NODES[1]));
    wait_until_no_worker_is_left();
}
