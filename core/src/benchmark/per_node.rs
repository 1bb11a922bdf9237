//! What a run says of each node by itself, which is what a policy acts on.

use std::collections::{BTreeMap, BTreeSet};

use super::{Cause, Finding, Fleet, Measurement, Node, Severity, Site, Verdict};
use crate::ids::RailId;

/// One node's part in a run.
#[derive(Debug, Clone, PartialEq)]
pub struct NodeVerdict {
    pub verdict: Verdict,
    /// Its worst finding, or what its pass covers.
    pub message: String,
    /// The rails that were measured, and that nothing speaks against.
    pub passed: BTreeSet<RailId>,
    /// Those of them that only sent to themselves.
    pub looped: BTreeSet<RailId>,
    /// The rails of every failure, whether or not it says whose fault it is.
    pub failed: BTreeSet<RailId>,
    /// Whether those that passed are all of its rails, but for those that the engine cannot drive.
    pub is_whole: bool,
    /// The rails that are at fault.
    pub blamed: BTreeMap<RailId, Finding>,
    /// Whether the node is at fault in a way that no rail of it is.
    pub lacks_rails: bool,
    /// Rails that share a link of this node which its topology does not show.
    pub hidden_domains: Vec<Vec<RailId>>,
}

impl NodeVerdict {
    pub fn inconclusive(message: String) -> Self {
        Self {
            verdict: Verdict::Inconclusive,
            message,
            passed: BTreeSet::new(),
            looped: BTreeSet::new(),
            failed: BTreeSet::new(),
            is_whole: false,
            blamed: BTreeMap::new(),
            lacks_rails: false,
            hidden_domains: Vec::new(),
        }
    }

    /// For each node under test. `findings` are worst first.
    pub fn of_each(
        nodes: &[Node],
        findings: &[Finding],
        measurements: &[Measurement],
    ) -> BTreeMap<String, Self> {
        let fleet = Fleet::new(nodes);
        // By sender: whether it only ever sent to itself.
        let mut sent = BTreeMap::<&Site, bool>::new();
        for pair in fleet.showing_senders(measurements) {
            *sent.entry(&pair.from).or_insert(true) &= pair.is_loop();
        }
        // Only the first end to give up is named, and the same model at the other would have too.
        let mut undriven = BTreeSet::new();
        for Measurement { step, trouble, .. } in measurements {
            for trouble in trouble.iter().filter(|trouble| trouble.fault.cause == Cause::CannotDrive) {
                let model = |site| fleet.rail(site).map(|rail| rail.model());
                undriven.extend(
                    step.pairs
                        .iter()
                        .flat_map(|pair| pair.ends())
                        .filter(|site| model(*site) == model(&trouble.site)),
                );
            }
        }
        let mut about = BTreeMap::<&str, Vec<&Finding>>::new();
        for finding in findings.iter().filter(|finding| finding.cause != Cause::CannotDrive) {
            for name in BTreeSet::from_iter(finding.node.iter().chain(&finding.peer)) {
                about.entry(name).or_default().push(finding);
            }
        }
        let of = |node: &Node| {
            Self::of(node, &fleet, about.get(node.name.as_str()).map_or(&[], Vec::as_slice), &sent, &undriven)
        };
        nodes.iter().filter(|node| !node.partner_only).map(|node| (node.name.clone(), of(node))).collect()
    }

    fn of(
        node: &Node,
        fleet: &Fleet,
        findings: &[&Finding],
        sent: &BTreeMap<&Site, bool>,
        undriven: &BTreeSet<&Site>,
    ) -> Self {
        let ids = |finding: &Finding| -> Vec<RailId> {
            // A finding about a pair does not name the peer's rail, which is the one in the same plane.
            if finding.peer.as_ref() != Some(&node.name) {
                return node
                    .rails
                    .iter()
                    .filter(|rail| finding.rails.contains(&rail.name))
                    .filter_map(|rail| rail.id)
                    .collect();
            }
            let named =
                finding.node.iter().filter_map(|name| fleet.node(name)).flat_map(|named| &named.rails);
            let planes: Vec<u32> =
                named.filter(|rail| finding.rails.contains(&rail.name)).map(|rail| rail.plane).collect();
            node.rails.iter().filter(|rail| planes.contains(&rail.plane)).filter_map(|rail| rail.id).collect()
        };
        let grave = || findings.iter().copied().filter(|finding| finding.severity > Severity::Warning);
        let doubted: BTreeSet<RailId> = grave().flat_map(ids).collect();
        let measured = || node.rails.iter().filter(|rail| sent.contains_key(&node.site(rail)));
        let passed: BTreeSet<RailId> =
            measured().filter_map(|rail| rail.id).filter(|id| !doubted.contains(id)).collect();
        let untested: Vec<Site> =
            node.rails.iter().map(|rail| node.site(rail)).filter(|site| !sent.contains_key(site)).collect();
        let beyond_us = untested.iter().filter(|site| undriven.contains(site)).count();

        let skipped =
            findings.iter().find(|finding| finding.cause == Cause::Skipped).map(|finding| &finding.message);
        let (verdict, message) = match grave().next() {
            Some(worst) => (Verdict::of(std::slice::from_ref(worst)), worst.message.clone()),
            None if measured().count() + beyond_us == 0 => {
                (Verdict::Inconclusive, skipped.cloned().unwrap_or_else(|| "no rail was measured".to_owned()))
            }
            None => {
                let covered = format!("{} of {} rails passed", passed.len(), node.rails.len());
                let left = (beyond_us > 0)
                    .then(|| format!("{beyond_us} went untested, because the engine cannot drive them"));
                (
                    Verdict::Passed,
                    left.as_ref().or(skipped).map_or(covered.clone(), |left| format!("{covered}; {left}")),
                )
            }
        };
        let is_hidden =
            |finding: &&Finding| finding.cause == Cause::HiddenContention && finding.peer.is_none();
        // Each of the rails that contend is sound, and taking one away would be the wrong cure.
        let blames = || grave().filter(|finding| finding.is_blame() && !is_hidden(finding));
        Self {
            is_whole: verdict == Verdict::Passed && untested.len() == beyond_us,
            blamed: blames()
                .flat_map(|finding| ids(finding).into_iter().map(|id| (id, finding.clone())))
                .rev()
                .collect(),
            lacks_rails: blames().any(|finding| finding.rails.is_empty()),
            hidden_domains: findings
                .iter()
                .copied()
                .filter(is_hidden)
                .map(ids)
                .filter(|ids| ids.len() > 1)
                .collect(),
            looped: measured().filter(|rail| sent[&node.site(rail)]).filter_map(|rail| rail.id).collect(),
            failed: grave().filter(|finding| finding.severity == Severity::Failure).flat_map(ids).collect(),
            verdict,
            message,
            passed,
        }
    }
}

#[cfg(test)]
mod tests {
    use super::{
        super::{testing::*, *},
        *,
    };

    fn verdicts(
        count: usize,
        model: impl Fn(&Step, &Pair) -> Result<f64, Cause>,
    ) -> Vec<(Verdict, usize, usize, bool)> {
        let nodes: Vec<Node> = ["a", "b", "c"][..count].iter().map(|name| node(name, 2)).collect();
        let run = qualify(&Test::default(), &nodes, |_, step, pair| model(step, pair));
        let verdicts = NodeVerdict::of_each(&nodes, &run.findings, &run.measurements).into_values();
        verdicts.map(|it| (it.verdict, it.passed.len(), it.blamed.len(), it.is_whole)).collect()
    }

    #[test]
    fn the_healthy_end_passes_only_once_another_partner_has_cleared_it() {
        let model = |step: &Step, pair: &Pair| {
            Ok(if pair.ends().iter().any(|site| site.to_string() == "a 1") {
                healthy(step, pair).min(250.0)
            } else {
                healthy(step, pair)
            })
        };
        let passed = (Verdict::Passed, 2, 0, true);
        assert_eq!(verdicts(3, model), [(Verdict::Failed, 1, 1, false), passed, passed]);
        assert_eq!(verdicts(2, model), [(Verdict::Failed, 1, 0, false); 2]);
    }

    #[test]
    fn rails_that_the_engine_cannot_drive_hold_no_node_back() {
        assert_eq!(verdicts(2, |_, _| Err(Cause::CannotDrive)), [(Verdict::Passed, 0, 0, true); 2]);
        assert_eq!(verdicts(2, |_, _| Err(Cause::Unsupported)), [(Verdict::Inconclusive, 0, 0, false); 2]);
    }
}
