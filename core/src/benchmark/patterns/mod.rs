//! Tests whose traffic is more than pairs of rails: large windows, many origins against one target, one
//! stream over several rails, failover, and a ring.
//!
//! [`plan`] gives the steps of such a test. Each step becomes a [`Trial`], and [`findings`] reads those.

pub mod dispatch;
pub mod failover;
pub mod lap;
pub mod locks;
pub mod many_to_one;
pub mod multi_rail;
mod part;
mod plan;
pub mod policy;
pub mod ring;
pub(super) mod spec;
pub mod window;

use std::collections::BTreeSet;

use serde::{Deserialize, Serialize};

pub use self::{
    part::{Part, Seat, Stream, Tally},
    plan::{Holdings, Plan, plan},
    spec::{Failover, ManyToOne, MultiRail, Pattern, Striping, Window},
};
use super::{Cause, Fault, Finding, Fleet, Pair, Severity, Site, Test, Trouble};

/// One step of a pattern, and what came of it.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct Trial {
    /// The position of its test in the benchmark's list.
    pub test: usize,
    /// The rails that exchanged traffic.
    pub pairs: Vec<Pair>,
    #[serde(flatten)]
    pub figures: Figures,
}

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub enum Figures {
    Window(Box<window::Figures>),
    ManyToOne(many_to_one::Figures),
    MultiRail(multi_rail::Figures),
    Failover(failover::Figures),
    Ring(ring::Figures),
    /// The step began, and could not go on.
    Trouble(Trouble),
    /// The test could not begin, for this reason.
    Impossible(String),
}

impl Trial {
    /// The rails that it measured, as senders or receivers.
    pub fn measured(&self) -> impl Iterator<Item = &Site> {
        let pairs = if matches!(self.figures, Figures::Trouble(_)) { &[][..] } else { &self.pairs };
        pairs.iter().flat_map(Pair::ends)
    }
}

/// Everything that there is to say about the trials, which are in the order taken.
pub fn findings(tests: &[Test], fleet: &Fleet, trials: &[Trial]) -> Vec<Finding> {
    let mut findings = Vec::new();
    for trials in trials.chunk_by(|a, b| a.test == b.test) {
        let test = &tests[trials[0].test];
        findings.extend(window::findings(&window::sweep(trials)));
        findings.extend(multi_rail::finding(test, trials));
        for Trial { pairs, figures, .. } in trials {
            match figures {
                Figures::ManyToOne(figures) => findings.extend(figures.findings()),
                Figures::Failover(figures) => findings.extend(figures.findings()),
                Figures::Ring(figures) => findings.extend(figures.findings(test, fleet)),
                Figures::Trouble(trouble) => findings.push(troubled(pairs, trouble)),
                Figures::Impossible(reason) => {
                    findings.push(Finding::new(Severity::Inconclusive, Cause::NothingMeasured, reason));
                }
                Figures::Window(_) | Figures::MultiRail(_) => {}
            }
        }
    }
    findings.extend(left_out(fleet, trials));
    findings
}

fn troubled(pairs: &[Pair], Trouble { site, fault }: &Trouble) -> Finding {
    let here = |severity| Finding::new(severity, fault.cause, format!("{site}: {fault}")).at([site]);
    match (fault.cause, pairs.iter().find(|pair| pair.ends().contains(&site))) {
        (Cause::LinkDown, _) => here(Severity::Failure),
        (Cause::Unreachable | Cause::Corruption | Cause::MtuMismatch, Some(pair)) => {
            Finding::new(Severity::Failure, fault.cause, format!("{pair}: {fault}")).between(pair)
        }
        _ => here(Severity::Inconclusive),
    }
}

/// Says how many nodes had no part in any pattern.
fn left_out(fleet: &Fleet, trials: &[Trial]) -> Option<Finding> {
    let used: BTreeSet<&String> =
        trials.iter().flat_map(|trial| &trial.pairs).flat_map(Pair::ends).map(|site| &site.node).collect();
    let idle: Vec<_> = fleet.nodes().filter(|node| !used.contains(&node.name)).collect();
    let first = idle.first().filter(|_| !used.is_empty())?;
    let message = format!("{} of the nodes had no part in the patterns, such as {}", idle.len(), first.name);
    Some(Finding::new(Severity::Warning, Cause::Skipped, message))
}

fn corruption(message: String) -> Fault {
    Fault::new(Cause::Corruption, message)
}

/// Numbers that look random, and are the same in every run (SplitMix64's finaliser).
fn scramble(number: u64) -> u64 {
    let mixed = number.wrapping_add(1).wrapping_mul(0x9e37_79b9_7f4a_7c15);
    let mixed = (mixed ^ mixed >> 30).wrapping_mul(0xbf58_476d_1ce4_e5b9);
    let mixed = (mixed ^ mixed >> 27).wrapping_mul(0x94d0_49bb_1331_11eb);
    mixed ^ mixed >> 31
}
