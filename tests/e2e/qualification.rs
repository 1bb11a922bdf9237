//! Qualifying a fleet: what must hold of any run.

mod actions;
mod causes;

use std::{process::Command, thread};

use railkeeper_tests::{
    benchmark,
    cluster::{self, each},
    lab::{self, NODES},
};
use serde_json::{Value, json};

fn reset_three() {
    lab::need_three_nodes();
    cluster::reset();
    cluster::wait_for_allocatable("node-3", "railkeeper.dev/heavy", 2);
}

fn rails_measured(status: &Value) -> usize {
    each(&status["rails"]).iter().filter(|rail| rail["soloGbps"].is_number()).count()
}

/// The verdicts of some runs, one after another.
fn verdicts(runs: usize) -> Vec<String> {
    let verdict = |run| {
        let status = benchmark::run(&format!("run-{run}"), json!({}));
        println!("{}: {}", status["verdict"], status["message"]);
        assert_ne!(status["verdict"], "Failed", "{status:#}");
        status["verdict"].as_str().unwrap().to_owned()
    };
    (0..runs).map(verdict).collect()
}

#[test]
#[ignore = "twenty runs"]
fn a_healthy_lab_passes_nineteen_runs_of_twenty_and_fails_none() {
    cluster::reset();
    assert!(verdicts(20).iter().filter(|verdict| *verdict == "Passed").count() >= 19);
}

#[test]
#[ignore = "it loads every CPU of the host for minutes"]
fn a_loaded_host_fails_no_run() {
    cluster::reset();
    // In sessions of their own they compete with the guests on equal terms.
    let spin = || {
        Command::new("setsid").args(["timeout", "900", "sh", "-c", "while :; do :; done"]).spawn().unwrap()
    };
    let hogs: Vec<_> = (0..thread::available_parallelism().unwrap().get()).map(|_| spin()).collect();
    let outcome = std::panic::catch_unwind(|| verdicts(3));
    for mut hog in hogs {
        Command::new("kill").arg(hog.id().to_string()).status().unwrap();
        hog.wait().unwrap();
    }
    outcome.unwrap();
}

#[test]
#[ignore = "it restarts the kubelets twice"]
fn two_benchmarks_at_once_both_finish_and_workers_run_under_every_kubelet_policy() {
    cluster::reset();
    let spec = json!({"nodeNames": NODES});
    cluster::apply(["one", "other"].map(|name| cluster::resource("RailBenchmark", name, spec.clone())));
    let mut statuses = Vec::from(["one", "other"].map(benchmark::wait));
    for (name, policies) in [("shared", "none none"), ("unaligned", "static none")] {
        NODES.iter().for_each(|node| lab::fault(&format!("kubelet-policy {node} {policies}")));
        NODES.iter().for_each(|node| cluster::wait_for_allocatable(node, "railkeeper.dev/heavy", 2));
        statuses.push(benchmark::run(name, spec.clone()));
    }
    for status in statuses {
        assert_eq!((status["verdict"].as_str(), rails_measured(&status)), (Some("Passed"), 8), "{status:#}");
    }
}

#[test]
#[ignore = "it takes a minute"]
fn a_team_can_benchmark_nodes_that_offer_nothing_compare_runs_and_have_them_expire() {
    cluster::reset();
    cluster::apply_policy(json!({"pools": []}));
    let worker = json!({"labels": {"kueue.x-k8s.io/queue-name": "q"}});
    let spec = json!({"nodeNames": NODES, "tests": [{"rails": "Solo", "thresholds": {"minGbps": 0.005}}], "worker": worker});
    let status = benchmark::run("before", spec.clone());
    assert_eq!((status["verdict"].as_str(), rails_measured(&status)), (Some("Passed"), 8), "{status:#}");

    lab::fault("slow node-1 2 10");
    let mut again = spec;
    (again["compareWith"], again["expireAfter"]) = (json!("before"), json!("10s"));
    let status = benchmark::run("after", again);
    assert_eq!(
        [&status["findings"][0]["cause"], &status["findings"][0]["rails"][0]],
        ["Regression", "rxe2:1"],
        "{status:#}"
    );
    lab::until_prints("kubectl get railbenchmarks -o name", "railbenchmark.railkeeper.dev/before");

    let status = benchmark::run("greedy", json!({"worker": {"labels": {"app": "shop"}}}));
    assert!(status["message"].as_str().unwrap().contains("worker.allow.labels"), "{status:#}");
}

#[test]
#[ignore = "it takes a minute"]
fn a_lone_node_passes_over_its_own_rails_whether_or_not_its_planes_are_joined() {
    cluster::reset();
    for join in ["off", "on"] {
        lab::fault(&format!("join {join}"));
        let status = benchmark::run(join, json!({"nodeNames": [NODES[0]]}));
        assert_eq!((status["verdict"].as_str(), rails_measured(&status)), (Some("Passed"), 4), "{status:#}");
        assert!(status["findings"].to_string().contains("node-1 had no partner"), "{status:#}");
    }
}
