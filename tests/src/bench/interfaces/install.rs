//! The README's steps, in the lab.

use std::time::Instant;

use railkeeper_tests::{
    benchmark, cluster,
    lab::{self, NODES},
    pod::HEAVY,
};

use super::command;
use crate::{Row, reported};

/// The image is on the nodes already, and the CRDs and the policy outlast the uninstall.
pub fn helm() -> Vec<Row> {
    cluster::reset();
    let values = lab::run("helm get values railkeeper -n railkeeper -o json");
    lab::run("helm uninstall railkeeper -n railkeeper --wait");
    lab::until_prints("kubectl get pods -n railkeeper -o name", "");
    NODES.iter().for_each(|node| cluster::wait_for_allocatable(node, HEAVY, 0));

    let start = Instant::now();
    lab::lab(
        &["run", "helm", "install", "railkeeper", "charts/railkeeper", "-n", "railkeeper", "-f", "-"],
        &values,
    )
    .output();
    cluster::wait_for_allocatable(NODES[0], HEAVY, 2);
    let seconds = start.elapsed().as_secs_f64();
    lab::run(
        "kubectl rollout status -n railkeeper deployment/railkeeper-operator daemonset/railkeeper-agent --timeout=180s",
    );
    cluster::reset();
    vec![reported("helm install until the scheduler sees a node's units, the lab".to_owned(), "s", seconds)]
}

pub fn qualify() -> Vec<Row> {
    cluster::reset();
    let start = Instant::now();
    lab::run("kubectl apply -f examples/benchmark-qualify.yaml");
    let status = benchmark::wait("qualify");
    let seconds = start.elapsed().as_secs_f64();
    assert!(status["verdict"] != "Inconclusive", "{status:#}");
    let start = Instant::now();
    lab::run("railkeeper qualify");
    let rows = vec![
        reported("qualify, the lab".to_owned(), "s", start.elapsed().as_secs_f64()),
        reported("apply a qualification until its verdict, the lab".to_owned(), "s", seconds),
        command("report, the lab", "report qualify"),
    ];
    cluster::reset();
    rows
}
