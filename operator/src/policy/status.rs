//! Summing up a policy's nodes in its status.

use std::collections::BTreeMap;

use k8s_openapi::jiff::Timestamp;
use kube::api::ObjectMeta;
use railkeeper_crds::{
    PoolTotals, RailNode, RailNodeStatus, RailPolicy, RailPolicyStatus,
    conditions::{self, POOLS_MATCHED, READY, State, some_of},
};

const MOST_NAMES: usize = 100;

/// The nodes that a policy selects.
#[derive(Default)]
pub struct Reach<'a> {
    pub governed: Vec<Governed<'a>>,
    /// How many nodes each other policy has won from it.
    pub overridden: BTreeMap<String, usize>,
}

pub struct Governed<'a> {
    pub name: String,
    /// Its RailNode, once that has the policy's spec.
    pub node: Option<&'a RailNode>,
}

impl Governed<'_> {
    fn status(&self) -> Option<&RailNodeStatus> {
        self.node?.current_status()
    }

    fn problem(&self) -> Option<String> {
        let ready = self.status().and_then(|status| conditions::find(&status.conditions, READY));
        match ready {
            Some(ready) if ready.status == "True" => None,
            Some(ready) => Some(format!("{} ({})", self.name, ready.message)),
            None => Some(format!("{} (its agent has not answered yet)", self.name)),
        }
    }
}

pub fn of(policy: &RailPolicy, reach: &Reach, now: Timestamp) -> RailPolicyStatus {
    let Reach { governed, overridden } = reach;
    let problems: Vec<String> = governed.iter().filter_map(Governed::problem).collect();
    let ready = match (governed.len(), overridden.len()) {
        (0, 0) => State::new(READY, false, "NoNodes", "its nodeSelector matches no node"),
        (0, _) => {
            let message =
                format!("every node that it selects goes to another policy: {}", some_of(overridden.keys()));
            State::new(READY, false, "Overridden", message)
        }
        _ if problems.is_empty() => {
            State::new(READY, true, "Applied", "every node that it governs has applied it")
        }
        _ => State::new(READY, false, "NodesNotReady", format!("waiting for {}", some_of(&problems))),
    };

    let nodes = governed.iter().filter_map(|governed| governed.node);
    let qualified = policy.spec.qualification().map(|rules| crate::qualification::states(&rules, nodes));

    let reports = || governed.iter().filter_map(|node| Some((&node.name, &node.status()?.report)));
    // A node with no RDMA at all matches no pool, and that is no mistake in the policy while others do.
    let has_rdma = reports().any(|(_, report)| report.summary.rails > 0);
    let mut unmatched = Vec::new();
    let pools = policy.spec.pools.iter().map(|pool| {
        let resources =
            reports().flat_map(|(_, report)| &report.resources).filter(|resource| resource.pool == pool.name);
        let without: Vec<&String> = reports()
            .filter(|(_, report)| {
                report.empty_pools.contains(&pool.name) && (report.summary.rails > 0 || !has_rdma)
            })
            .map(|(name, _)| name)
            .collect();
        if !without.is_empty() {
            unmatched.push(format!("pool {} selects no rail on {}", pool.name, some_of(&without)));
        }
        PoolTotals {
            name: pool.name.clone(),
            units: resources.map(|resource| resource.units).sum(),
            nodes_without_rails: without.len(),
        }
    });
    let pools: Vec<PoolTotals> = pools.collect();
    let matched = match (reports().next(), unmatched.is_empty()) {
        (None, _) => State::new(POOLS_MATCHED, None, "NoReports", "no node has reported under this policy"),
        (_, true) => {
            State::new(POOLS_MATCHED, true, "Matched", "every pool selects rails on every RDMA node")
        }
        (_, false) => State::new(POOLS_MATCHED, false, "EmptyPool", unmatched.join("; ")),
    };

    let before = policy.status.as_ref().map_or(&[][..], |status| &status.conditions);
    RailPolicyStatus {
        observed_generation: policy.metadata.generation,
        conditions: conditions::stamp(
            [ready, matched].into_iter().chain(qualified.into_iter().flatten()),
            before,
            policy.metadata.generation,
            now,
        ),
        nodes: governed.len(),
        ready_nodes: governed.len() - problems.len(),
        overridden_nodes: overridden.values().sum(),
        node_names: governed.iter().take(MOST_NAMES).map(|node| node.name.clone()).collect(),
        pools,
    }
}

pub fn of_invalid(
    meta: &ObjectMeta,
    before: Option<&RailPolicyStatus>,
    problem: &str,
    now: Timestamp,
) -> RailPolicyStatus {
    let state =
        State::new(READY, false, "Invalid", format!("{problem}. Its nodes keep the last valid version."));
    // A policy that cannot be read has no earlier status to compare with, so its time must not move.
    let now =
        if before.is_some() { now } else { meta.creation_timestamp.as_ref().map_or(now, |time| time.0) };
    RailPolicyStatus {
        observed_generation: meta.generation,
        conditions: conditions::stamp(
            [state],
            before.map_or(&[], |status| &status.conditions),
            meta.generation,
            now,
        ),
        ..RailPolicyStatus::default()
    }
}
