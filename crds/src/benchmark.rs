//! RailBenchmark: what to measure on which nodes, and how it came out.

use k8s_openapi::apimachinery::pkg::apis::meta::v1::Time;
use kube::CustomResource;
use railkeeper_core::{
    benchmark::{Finding, RailSummary, Span, Test, Verdict},
    fabric::Wiring,
    labels::NodeSelector,
};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::{conditions::Condition, worker::WorkerSpec};

const MOST_TESTS: usize = 32;
const LONGEST_GATHER: u32 = 3600;
const BAD_CONCURRENCY: &str = "write concurrency of 1 or more, or leave it out";
const BAD_GATHER: &str = "write gatherSeconds from 1 to 3600, or leave it out for 120";

/// What to measure, and where. An edit runs the benchmark again.
#[derive(CustomResource, Debug, Clone, PartialEq, Serialize, Deserialize, JsonSchema)]
#[kube(
    group = "railkeeper.dev",
    version = "v1alpha1",
    kind = "RailBenchmark",
    category = "railkeeper",
    status = "RailBenchmarkStatus",
    doc = "A RailBenchmark measures real verbs traffic on the idle rails of a set of nodes, and judges it against \
           the rate that they should reach. `railkeeper report NAME` prints the full results.",
    printcolumn(name = "Phase", type_ = "string", json_path = ".status.phase"),
    printcolumn(name = "Verdict", type_ = "string", json_path = ".status.verdict"),
    printcolumn(name = "Nodes", type_ = "integer", json_path = ".status.nodes"),
    printcolumn(name = "Age", type_ = "date", json_path = ".metadata.creationTimestamp"),
    printcolumn(name = "Message", type_ = "string", json_path = ".status.message")
)]
#[serde(rename_all = "camelCase", deny_unknown_fields)]
pub struct RailBenchmarkSpec {
    /// The nodes to test. All RDMA nodes by default.
    #[serde(default)]
    pub node_selector: NodeSelector,
    /// Narrows the nodes to those of these names.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    #[schemars(length(max = 5000), inner(length(max = 253)))]
    pub node_names: Vec<String>,
    /// Nodes that may serve as the far end, when fewer than three are under test. Idle ones are taken.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub partners: Option<NodeSelector>,
    /// What to measure. With no tests, it qualifies the nodes: RDMA-write bandwidth on each rail alone, then
    /// on rails together.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    #[schemars(length(max = MOST_TESTS))]
    pub tests: Vec<Test>,
    /// How long to wait for the next worker to start. After that it runs with those that it has.
    #[serde(default = "default_gather_seconds")]
    #[schemars(extend("x-kubernetes-validations" = [
        {"rule": format!("self >= 1 && self <= {LONGEST_GATHER}"), "message": BAD_GATHER},
    ]))]
    pub gather_seconds: u32,
    /// The most pairs of nodes that run at the same time. All of them by default.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    #[schemars(extend("x-kubernetes-validations" = [{"rule": "self >= 1", "message": BAD_CONCURRENCY}]))]
    pub concurrency: Option<u32>,
    /// An earlier RailBenchmark. A rail that has lost a tenth of the rate that it had there fails.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    #[schemars(length(min = 1, max = 253))]
    pub compare_with: Option<String>,
    /// Deletes the benchmark and its results this long after its verdict, such as 24h. By default it stays.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub expire_after: Option<Span>,
    /// Which switch each rail is cabled to. By default, the topology labels of Topograph, AWS or Google Cloud.
    #[serde(default, skip_serializing_if = "Wiring::is_empty")]
    pub fabric: Wiring,
    /// Additions to the workers' pods.
    #[serde(default, skip_serializing_if = "WorkerSpec::is_empty")]
    pub worker: WorkerSpec,
}

impl Default for RailBenchmarkSpec {
    fn default() -> Self {
        serde_json::from_str("{}").expect("every field has a default")
    }
}

fn default_gather_seconds() -> u32 {
    120
}

impl RailBenchmarkSpec {
    /// Refuses what the API server refuses, for a benchmark that has not been through one.
    pub fn check(&self) -> Result<(), String> {
        self.node_selector.check()?;
        self.partners.iter().try_for_each(NodeSelector::check)?;
        self.fabric.check()?;
        if self.concurrency == Some(0) {
            return Err(BAD_CONCURRENCY.to_owned());
        }
        if self.tests.len() > MOST_TESTS {
            return Err(format!("{} tests are too many: write at most {MOST_TESTS}", self.tests.len()));
        }
        if !(1..=LONGEST_GATHER).contains(&self.gather_seconds) {
            return Err(BAD_GATHER.to_owned());
        }
        self.tests.iter().try_for_each(|test| test.check().map_err(|error| error.to_string()))
    }
}

/// How far the benchmark has got, and what it found.
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase", default)]
pub struct RailBenchmarkStatus {
    /// The generation of the spec that this status describes.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub observed_generation: Option<i64>,
    /// Complete: it has its verdict. Passed: that verdict is Passed.
    pub conditions: Vec<Condition>,
    /// Waiting for its nodes, Gathering its workers, Running, or Complete.
    pub phase: Phase,
    /// What it is doing, or its main finding.
    pub message: String,
    /// Passed, Failed, or Inconclusive if the trouble was with the test itself.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub verdict: Option<Verdict>,
    /// How many nodes it takes in.
    pub nodes: usize,
    /// When the operator took it up.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub start_time: Option<Time>,
    /// When it got its verdict.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub completion_time: Option<Time>,
    /// The worst 50 findings, worst first.
    pub findings: Vec<Finding>,
    /// The rates and cores of the first 128 rails.
    pub rails: Vec<RailSummary>,
    /// Where the full results are.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub results: Option<StoredResults>,
}

#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub enum Phase {
    #[default]
    Waiting,
    Gathering,
    Running,
    Complete,
}

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct StoredResults {
    /// The namespace of the ConfigMaps.
    pub namespace: String,
    /// Their names, in the order in which they are joined.
    pub config_maps: Vec<String>,
}

impl RailBenchmark {
    /// Whether today's spec has its verdict.
    pub fn is_complete(&self) -> bool {
        let current =
            self.status.as_ref().filter(|status| status.observed_generation == self.metadata.generation);
        current.is_some_and(|status| status.phase == Phase::Complete)
    }
}
