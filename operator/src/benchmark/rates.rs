//! Noting on each RailNode what a qualification measured, so that claims can select on it.

use std::collections::{BTreeMap, BTreeSet};

use futures::{StreamExt, stream};
use kube::{
    Api,
    api::{Patch, PatchParams},
};
use railkeeper_bench::Results;
use railkeeper_core::{
    benchmark::{Fleet, Severity, Site},
    rate::Gbps,
};
use railkeeper_crds::RailNode;
use serde_json::json;

use super::{Context, persist::persist};

/// Each rail's rate alone, by node and then by PCI address and port, unless its test was in trouble or
/// its partner may have held it back.
pub fn of(results: &Results) -> BTreeMap<String, BTreeMap<String, Gbps>> {
    let fleet = Fleet::new(&results.nodes);
    let mut by_node: BTreeMap<String, BTreeMap<String, Gbps>> = BTreeMap::new();
    let doubtful = results.findings.iter().filter(|it| {
        it.severity == Severity::Inconclusive || it.severity == Severity::Failure && it.peer.is_some()
    });
    let doubtful: BTreeSet<_> = doubtful
        .flat_map(|finding| {
            finding.node.iter().flat_map(|node| finding.rails.iter().map(move |rail| (node, rail)))
        })
        .collect();
    let shown: BTreeSet<&Site> =
        fleet.showing_senders(&results.measurements).map(|pair| &pair.from).collect();
    for row in results.summary().into_iter().filter(|row| !doubtful.contains(&(&row.node, &row.rail))) {
        let site = Site::new(&row.node, row.rail);
        if let Some((id, rate)) = fleet.rail(&site).and_then(|rail| rail.id).zip(row.solo_gbps)
            && shown.contains(&site)
        {
            by_node.entry(row.node).or_default().insert(id.to_string(), rate);
        }
    }
    by_node
}

/// A rail that has no rate keeps its last. Where a policy qualifies the node, only its own runs count.
pub async fn record(context: &Context, results: &Results) {
    let mut rates = of(results);
    rates.retain(|node, _| !context.fleet.qualifies(node));
    let api: &Api<RailNode> = &Api::all(context.client.clone());
    let write = |(node, rates): (String, _)| async move {
        let patch = Patch::Merge(json!({"spec": {"measuredGbps": rates}}));
        let what = format!("note the measured rates on RailNode {node}");
        let write = || async { api.patch_metadata(&node, &PatchParams::default(), &patch).await };
        _ = persist(&what, write).await;
    };
    stream::iter(rates).for_each_concurrent(crate::WRITES_AT_ONCE, write).await;
}

#[cfg(test)]
mod tests {
    use railkeeper_core::benchmark::{
        Test,
        testing::{measure, node},
    };

    use super::*;

    #[test]
    fn a_rate_that_a_slower_partner_held_back_is_not_noted() {
        let mut nodes = vec![node("fast", 1), node("slow", 1)];
        nodes[1].rails[0].expected = Some(Gbps(200.0));
        let measurements = measure(&Test::default(), &nodes, |_, _| 196.0);
        let rates = of(&Results::judge(vec![Test::default()], nodes, measurements));
        assert_eq!(Vec::from_iter(rates.keys()), ["slow"]);
    }
}
