//! Choosing the nodes of a run.

use std::{collections::BTreeSet, time::Duration};

use kube::ResourceExt;
use railkeeper_core::benchmark::{Cause, Finding, Node, Severity};
use railkeeper_crds::{RailBenchmarkSpec, RailNode, conditions::some_of};
use tokio::time::timeout;

use super::partners;
use crate::Fleet;

const INSTANCE_TYPE: &str = "node.kubernetes.io/instance-type";
/// How long a benchmark that is applied together with the chart waits for the agents' first reports.
const AGENTS_REPORT_WITHIN: Duration = Duration::from_secs(30);

pub struct Choice {
    /// The nodes under test, in order.
    pub names: Vec<String>,
    pub partners: Vec<String>,
    /// About the nodes that were asked for, and cannot be tested.
    pub untested: Vec<Finding>,
}

/// Fails, with the reason, if there is no node to test.
pub async fn make(fleet: &Fleet, spec: &RailBenchmarkSpec) -> Result<Choice, String> {
    let nodes = fleet.nodes.all();
    let selected = nodes.iter().filter(|node| spec.node_selector.matches(&node.labels));
    let (mut names, unknown) = narrow(selected.map(|node| node.name()).collect(), &spec.node_names);
    if names.is_empty() {
        return Err(unknown.unwrap_or_else(|| "its nodeSelector matches no node".to_owned()));
    }

    let is_silent = |name: &String| fleet.with_report(name, |_| ()).is_none();
    let mut rail_nodes = fleet.rail_nodes.clone();
    let all_report = async {
        while names.iter().any(is_silent) {
            rail_nodes.changed().await;
        }
    };
    _ = timeout(AGENTS_REPORT_WITHIN, all_report).await;
    let selected = some_of(&names);
    let silent: Vec<String> = names.extract_if(.., |name| is_silent(name)).collect();
    names.retain(|name| fleet.with_report(name, |report| report.summary.rails > 0) == Some(true));
    if names.is_empty() {
        return Err(format!("no agent reports an RDMA device on its nodes: {selected}"));
    }
    let silent = (!silent.is_empty())
        .then(|| format!("{} went untested, because no agent has reported there", some_of(&silent)));
    let untested = unknown.into_iter().chain(silent);
    Ok(Choice {
        partners: borrow(fleet, spec, &names),
        names,
        untested: untested.map(|why| Finding::new(Severity::Inconclusive, Cause::Skipped, why)).collect(),
    })
}

/// The selected nodes that are also named, and what to say of any name that is not among them. A node may
/// leave just as its policy's run begins, and must not take the others' verdicts with it.
fn narrow(mut selected: BTreeSet<String>, named: &[String]) -> (Vec<String>, Option<String>) {
    let named = BTreeSet::from_iter(named);
    let unknown = some_of(named.iter().filter(|name| !selected.contains(**name)));
    selected.retain(|name| named.is_empty() || named.contains(name));
    let unknown =
        (!unknown.is_empty()).then(|| format!("nodeNames has {unknown}, but it selects no such node"));
    (Vec::from_iter(selected), unknown)
}

fn borrow(fleet: &Fleet, spec: &RailBenchmarkSpec, names: &[String]) -> Vec<String> {
    let Some(selector) = spec.partners.as_ref().filter(|_| names.len() < partners::ENOUGH_NODES) else {
        return Vec::new();
    };
    let all = fleet.rail_nodes.all();
    let nodes = || all.iter().filter_map(|guard| guard.0.as_ref().ok());
    let is_selected =
        |node: &&RailNode| fleet.nodes.get(&node.name_any()).is_some_and(|it| selector.matches(&it.labels));
    let under_test: Vec<&RailNode> = nodes().filter(|node| names.contains(&node.name_any())).collect();
    partners::choose(&under_test, &nodes().filter(is_selected).collect::<Vec<_>>())
}

/// Says which nodes this one may be compared with.
pub fn liken(fleet: &Fleet, node: &mut Node) {
    let machine = fleet.nodes.get(&node.name).and_then(|it| it.labels.get(INSTANCE_TYPE).cloned());
    let guard = fleet.rail_nodes.get(&node.name);
    let spec = guard.as_ref().and_then(|it| Some(&it.0.as_ref().ok()?.spec));
    node.kind =
        Vec::from_iter(spec.and_then(|spec| spec.policy.clone()).into_iter().chain(machine)).join(" ");
    node.expected_rails = spec.and_then(|spec| spec.expect.rails);
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_name_that_is_no_node_is_reported_and_the_others_are_still_tested() {
        let selected = || BTreeSet::from(["a", "b", "c"].map(String::from));
        assert_eq!(narrow(selected(), &[]), (Vec::from_iter(selected()), None));
        assert_eq!(
            narrow(selected(), &["gone", "b"].map(String::from)),
            (vec!["b".to_owned()], Some("nodeNames has gone, but it selects no such node".to_owned()))
        );
    }
}
