//! Keeping a RailBenchmark's status up to date, without making the run wait for the API server.

use std::{sync::Arc, time::Duration};

use k8s_openapi::{apimachinery::pkg::apis::meta::v1::Time, jiff::Timestamp};
use kube::{Api, Resource, ResourceExt, core::DeserializeGuard};
use railkeeper_bench::Results;
use railkeeper_core::benchmark::Verdict;
use railkeeper_crds::{
    Phase, RailBenchmark, RailBenchmarkStatus, StoredResults,
    conditions::{self, COMPLETE, PASSED, State},
    retry::Retry,
};
use tokio::{sync::watch, time::sleep};

const MOST_FINDINGS: usize = 50;
const MOST_RAILS: usize = 128;
const BETWEEN_WRITES: Duration = Duration::from_secs(1);

/// The status as the run has it.
pub struct Reporter(watch::Sender<RailBenchmarkStatus>);

impl Reporter {
    /// Also gives the future that writes each change, which ends once it has written the verdict.
    pub fn new(
        api: Api<DeserializeGuard<RailBenchmark>>,
        benchmark: Arc<DeserializeGuard<RailBenchmark>>,
    ) -> (Self, impl Future<Output = ()>) {
        let (status, mut changes) = watch::channel(RailBenchmarkStatus {
            observed_generation: benchmark.meta().generation,
            start_time: Some(Time(Timestamp::now())),
            ..RailBenchmarkStatus::default()
        });
        let writing = async move {
            let mut retry = Retry::default();
            while changes.changed().await.is_ok() {
                let status = changes.borrow_and_update().clone();
                match railkeeper_crds::write::status(&api, &benchmark, &status).await {
                    Ok(()) if status.phase == Phase::Complete => return,
                    Ok(()) => retry.note(true),
                    Err(error) => {
                        tracing::warn!(
                            "cannot write the status of RailBenchmark {}: {error}",
                            benchmark.name_any()
                        );
                        changes.mark_changed();
                        retry.pause().await;
                    }
                }
                sleep(BETWEEN_WRITES).await;
            }
        };
        (Self(status), writing)
    }

    pub fn count_nodes(&self, nodes: usize) {
        self.0.send_if_modified(|status| {
            status.nodes = nodes;
            false
        });
    }

    pub fn progress(&self, phase: Phase, message: String) {
        self.0.send_if_modified(|status| {
            let is_news = (status.phase, &status.message) != (phase, &message);
            (status.phase, status.message) = (phase, message);
            stamp(status);
            is_news
        });
    }

    pub fn complete(&self, results: &Results, stored: Option<StoredResults>) {
        self.0.send_modify(|status| {
            status.phase = Phase::Complete;
            status.message = results.headline();
            status.verdict = Some(results.verdict);
            status.completion_time = Some(Time(Timestamp::now()));
            status.findings = results.findings.iter().take(MOST_FINDINGS).cloned().collect();
            status.rails = results.summary().into_iter().take(MOST_RAILS).collect();
            status.results = stored;
            stamp(status);
        });
    }
}

fn stamp(status: &mut RailBenchmarkStatus) {
    let (passed, reason) = match (status.verdict, status.phase) {
        (Some(Verdict::Passed), _) => (Some(true), "Passed"),
        (Some(Verdict::Failed), _) => (Some(false), "Failed"),
        (Some(Verdict::Inconclusive), _) => (Some(false), "Inconclusive"),
        (None, Phase::Waiting) => (None, "Waiting"),
        (None, Phase::Gathering) => (None, "Gathering"),
        (None, _) => (None, "Running"),
    };
    let states = [
        State::new(COMPLETE, passed.is_some(), reason, &status.message),
        State::new(PASSED, passed, reason, &status.message),
    ];
    status.conditions =
        conditions::stamp(states, &status.conditions, status.observed_generation, Timestamp::now());
}
