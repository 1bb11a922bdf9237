//! RailPolicy: what an administrator wants a set of nodes to offer.

use kube::{CustomResource, ResourceExt};
use railkeeper_core::{
    contention::{Contention, Expect},
    labels::NodeSelector,
    planes::Planes,
    pool::{self, MOST_POOLS, Pool},
};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::{RailNodeSpec, conditions::Condition, qualification::Qualification};

/// Which nodes the policy is for, what counts as contention on them, and which pools they offer.
#[derive(CustomResource, Debug, Clone, PartialEq, Serialize, Deserialize, JsonSchema)]
#[kube(
    group = "railkeeper.dev",
    version = "v1alpha1",
    kind = "RailPolicy",
    plural = "railpolicies",
    category = "railkeeper",
    status = "RailPolicyStatus",
    doc = "A RailPolicy says which RDMA NICs a set of nodes offers to pods, and under which resource names. \
           An edit takes effect at once, and never disturbs a running pod.",
    printcolumn(name = "Priority", type_ = "integer", json_path = ".spec.priority"),
    printcolumn(name = "Nodes", type_ = "integer", json_path = ".status.nodes"),
    printcolumn(
        name = "Ready",
        type_ = "string",
        json_path = ".status.conditions[?(@.type=='Ready')].status"
    ),
    printcolumn(
        name = "Reason",
        type_ = "string",
        json_path = ".status.conditions[?(@.type=='Ready')].reason"
    ),
    printcolumn(
        name = "Matched",
        type_ = "string",
        json_path = ".status.conditions[?(@.type=='PoolsMatched')].status"
    ),
    printcolumn(name = "Age", type_ = "date", json_path = ".metadata.creationTimestamp")
)]
#[serde(rename_all = "camelCase", deny_unknown_fields)]
pub struct RailPolicySpec {
    /// The nodes that the policy is for. All of them by default.
    #[serde(default)]
    pub node_selector: NodeSelector,
    /// One policy governs a node: of those that select it, the one with the highest priority, then the oldest.
    #[serde(default)]
    pub priority: i32,
    /// What puts rails in one contention domain.
    #[serde(default)]
    pub contention: Contention,
    /// The rates that benchmarks expect, where the hardware misreports them.
    #[serde(default)]
    pub expect: Expect,
    /// The planes of rails that are not cabled in PCI order.
    #[serde(default, skip_serializing_if = "Planes::is_empty")]
    pub planes: Planes,
    /// What the nodes offer: `heavy` (Isolated) and `light` (Shared) by default, and nothing if the list is
    /// empty. Where two exclusive pools select the same rail, the first has it.
    #[serde(default = "Pool::defaults")]
    #[schemars(length(max = MOST_POOLS), extend("x-kubernetes-validations" = pool::list_rules()))]
    pub pools: Vec<Pool>,
    /// When to benchmark the nodes, and what to do about a failure. By default they are not benchmarked.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub qualification: Option<Qualification>,
}

impl RailPolicySpec {
    /// Learning takes benchmarks too.
    pub fn qualification(&self) -> Option<Qualification> {
        self.qualifies().then(|| self.qualification.clone().unwrap_or_default())
    }

    pub fn qualifies(&self) -> bool {
        self.qualification.is_some() || self.contention.learns()
    }

    /// Refuses what the API server refuses, for a policy that has not been through one.
    pub fn check(&self) -> Result<(), String> {
        self.node_selector.check()?;
        self.contention.check()?;
        self.expect.check()?;
        self.planes.check()?;
        self.qualification.iter().try_for_each(Qualification::check)?;
        pool::check(&self.pools)
    }
}

impl RailPolicy {
    /// The spec of each node that this policy governs.
    pub fn node_spec(&self) -> RailNodeSpec {
        let RailPolicySpec { contention, expect, planes, pools, .. } = self.spec.clone();
        RailNodeSpec {
            policy: Some(self.name_any()),
            contention,
            expect,
            planes,
            pools,
            ..RailNodeSpec::default()
        }
    }
}

/// Which nodes the policy governs, and what came of it there.
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase", default)]
pub struct RailPolicyStatus {
    /// The generation of the spec that this status describes.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub observed_generation: Option<i64>,
    /// Ready: every node that it governs has applied it. PoolsMatched: each pool selects rails on each of them.
    /// Qualified: they have all passed. Acting: it has not held back because too many failed.
    pub conditions: Vec<Condition>,
    /// How many nodes it governs.
    pub nodes: usize,
    /// How many of those have applied it.
    pub ready_nodes: usize,
    /// How many nodes it selects and loses to another policy.
    pub overridden_nodes: usize,
    /// The first 100 nodes that it governs. `kubectl get railnodes` shows the policy of every node.
    pub node_names: Vec<String>,
    /// Each pool, over all its nodes.
    pub pools: Vec<PoolTotals>,
}

#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase", default)]
pub struct PoolTotals {
    /// The pool's name.
    pub name: String,
    /// Units on offer, held or not.
    pub units: usize,
    /// RDMA nodes on which it selects no rail.
    pub nodes_without_rails: usize,
}
