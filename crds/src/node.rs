//! RailNode: one node's resolved policy, and its agent's account of it.

use std::collections::BTreeMap;

use kube::CustomResource;
use railkeeper_core::{
    allocation::NodeReport,
    contention::{Contention, Expect},
    inventory::{LearntDomain, Quarantine},
    planes::Planes,
    pool::{MOST_POOLS, Pool},
    rate::Gbps,
};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::{conditions::Condition, qualification::Standing};

/// An administrator sets this annotation on a RailNode, to any new value, to have its agent forget the rails
/// that have failed.
pub const FORGET_ANNOTATION: &str = "railkeeper.dev/forget-failed-rails";

/// The policy that governs the node, which the operator copies here, and what is known of its rails.
#[derive(CustomResource, Debug, Clone, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[kube(
    group = "railkeeper.dev",
    version = "v1alpha1",
    kind = "RailNode",
    category = "railkeeper",
    status = "RailNodeStatus",
    selectable = ".spec.policy",
    doc = "A RailNode shows one node's RDMA rails, their contention domains, what the node offers, and who holds it.",
    printcolumn(name = "Policy", type_ = "string", json_path = ".spec.policy"),
    printcolumn(
        name = "Ready",
        type_ = "string",
        json_path = ".status.conditions[?(@.type=='Ready')].status"
    ),
    printcolumn(name = "Rails", type_ = "integer", json_path = ".status.summary.rails"),
    printcolumn(name = "Failed", type_ = "integer", json_path = ".status.summary.failedRails"),
    printcolumn(name = "Domains", type_ = "integer", json_path = ".status.summary.domains"),
    printcolumn(name = "Free", type_ = "string", json_path = ".status.summary.free"),
    printcolumn(name = "Qualification", type_ = "string", json_path = ".spec.qualification.verdict"),
    printcolumn(name = "Age", type_ = "date", json_path = ".metadata.creationTimestamp")
)]
#[serde(rename_all = "camelCase")]
pub struct RailNodeSpec {
    /// The name of the RailPolicy, if one selects the node.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub policy: Option<String>,
    /// What puts rails in one contention domain.
    #[serde(default)]
    pub contention: Contention,
    /// The rates that benchmarks expect, where the hardware misreports them.
    #[serde(default)]
    pub expect: Expect,
    /// The planes of rails that are not cabled in PCI order.
    #[serde(default, skip_serializing_if = "Planes::is_empty")]
    pub planes: Planes,
    /// What the node offers.
    #[serde(default)]
    #[schemars(length(max = MOST_POOLS))]
    pub pools: Vec<Pool>,
    /// Rails that no pool offers. An administrator may add or remove any. A policy adds and lifts its own.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    #[schemars(length(max = 256))]
    pub quarantines: Vec<Quarantine>,
    /// Domains that benchmarks have found. They apply under contention.learn.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    #[schemars(length(max = 256))]
    pub learnt: Vec<LearntDomain>,
    /// How the node has fared, if its policy qualifies it.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub qualification: Option<Standing>,
    /// Each rail's rate alone in its last qualification, by PCI address and port.
    #[serde(default, skip_serializing_if = "BTreeMap::is_empty")]
    pub measured_gbps: BTreeMap<String, Gbps>,
}

impl RailNodeSpec {
    /// Whether the two agree in all that comes from a policy.
    pub fn has_policy_of(&self, other: &Self) -> bool {
        (&self.policy, &self.contention, &self.expect, &self.planes, &self.pools)
            == (&other.policy, &other.contention, &other.expect, &other.planes, &other.pools)
    }

    pub fn without_policy(default_pools: bool) -> Self {
        Self { pools: if default_pools { Pool::defaults() } else { Vec::new() }, ..Self::default() }
    }
}

/// What the node's agent sees and serves.
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase", default)]
pub struct RailNodeStatus {
    /// The generation of the spec that this status describes.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub observed_generation: Option<i64>,
    /// Ready: the agent serves the spec. RailsHealthy: no rail has failed. HoldersTraced: no pod has RDMA
    /// devices that the pools' promises cannot take into account.
    pub conditions: Vec<Condition>,
    #[serde(flatten)]
    pub report: NodeReport,
}

impl RailNode {
    /// The status, if the agent wrote it for today's spec.
    pub fn current_status(&self) -> Option<&RailNodeStatus> {
        self.status.as_ref().filter(|status| status.observed_generation == self.metadata.generation)
    }
}
