//! Choosing nodes to be the far end for a benchmark that has too few of its own.

use kube::ResourceExt;
use railkeeper_core::{allocation::RailState, benchmark::Verdict};
use railkeeper_crds::RailNode;

/// It takes three nodes to tell which end of a slow pair is at fault.
pub const ENOUGH_NODES: usize = 3;

/// The idle candidates that are most like the first node under test, and nearest to it by name.
pub fn choose(under_test: &[&RailNode], candidates: &[&RailNode]) -> Vec<String> {
    let Some(first) = under_test.first() else { return Vec::new() };
    let rates = |node: &RailNode| {
        Vec::from_iter(node.status.iter().flat_map(|it| &it.report.rails).map(|it| (it.plane, it.expected)))
    };
    let here = candidates.partition_point(|node| node.metadata.name < first.metadata.name);
    let is_other = |node: &RailNode| under_test.iter().all(|own| own.metadata.name != node.metadata.name);
    let mut idle: Vec<_> = (candidates.iter().enumerate())
        .filter_map(|(place, node)| {
            let report = &node.current_status().filter(|_| is_other(node))?.report;
            let is_doubtful = report
                .rails
                .iter()
                .any(|rail| matches!(rail.state, RailState::Failed | RailState::Quarantined))
                || node
                    .spec
                    .qualification
                    .as_ref()
                    .is_some_and(|standing| standing.verdict != Some(Verdict::Passed));
            let rank = (
                node.spec.policy != first.spec.policy,
                rates(node) != rates(first),
                is_doubtful,
                place.abs_diff(here),
            );
            (report.holders.is_empty() && report.rails.iter().any(|rail| rail.plane.is_some()))
                .then(|| (rank, node.name_any()))
        })
        .collect();
    idle.sort();
    idle.into_iter().take(ENOUGH_NODES.saturating_sub(under_test.len())).map(|(_, name)| name).collect()
}

#[cfg(test)]
mod tests {
    use serde_json::{from_value, json};

    use super::*;

    #[test]
    fn the_nearest_idle_and_sound_nodes_make_up_three() {
        let node = |name: &str| {
            let rails = json!([{"id": "43:00.0/1", "name": "r", "domain": "d", "plane": 0, "state": if name == "d" { "Failed" } else { "Active" }}]);
            let holders = if name == "b" {
                json!([{"resource": "r", "unit": "u", "mode": "Shared", "rails": []}])
            } else {
                json!([])
            };
            from_value::<RailNode>(json!({"metadata": {"name": name}, "spec": {}, "status": {"rails": rails, "holders": holders}})).unwrap()
        };
        let nodes = ["a", "b", "c", "d", "e", "f"].map(node);
        let all = nodes.each_ref();
        assert_eq!(choose(&all[2..3], &all), ["a", "e"]);
        assert_eq!(choose(&all[2..5], &all), [""; 0]);
    }
}
