//! Turns a run's measurements into findings.

mod coverage;
mod marks;
mod sign;
mod step;

use std::collections::{BTreeMap, BTreeSet};

pub use self::{sign::Sign, step::Judge};
use super::{
    Cause, Finding, Fleet, Measurement, Severity, Test, Verdict, experiments, inquiry::Inquiry, inspection,
};

/// The share of its expected rate that a rail must reach.
pub(super) const PASS: f64 = 0.9;

/// Everything that there is to say about a run, worst first. `measurements` are in the order taken.
pub fn findings(tests: &[Test], fleet: &Fleet, measurements: &[Measurement]) -> Vec<Finding> {
    let mut findings = inspection::findings(fleet);
    for (index, test) in tests.iter().enumerate() {
        findings.extend(Inquiry::open(tests, index, fleet, measurements).findings());
        for turn in turns(index, measurements) {
            findings.extend(experiments::findings(test, &turn));
        }
    }
    findings.extend(inspection::small_mtus(measurements));
    let seeks_pairs = tests.iter().any(|test| test.pattern().is_none());
    findings.extend(coverage::untested(fleet, measurements, seeks_pairs));
    for finding in findings.iter_mut().filter(|finding| finding.is_blame()) {
        if finding.node.as_ref().and_then(|name| fleet.node(name)).is_some_and(|node| node.sends_back) {
            finding.severity = Severity::Warning;
        }
    }
    let nothing = seeks_pairs && measurements.iter().all(|measurement| measurement.flows.is_empty());
    if nothing && Verdict::of(&findings) == Verdict::Passed {
        findings.push(coverage::nothing_measured(&findings));
    }

    // A sweep meets the same fault at every size, and once is enough to hear of it.
    findings.sort_by_key(|finding| (std::cmp::Reverse(finding.severity), !finding.is_blame()));
    let mut said = BTreeSet::new();
    findings.retain(|finding| {
        let answer = matches!(finding.cause, Cause::Placement | Cause::ThreadCount | Cause::SizeDip);
        let detail = (answer || finding.node.is_none()).then(|| finding.message.clone());
        said.insert((finding.cause, finding.node.clone(), finding.rails.clone(), detail))
    });
    findings
}

/// A test's planned measurements, in the lists that one node sent to one partner.
pub(super) fn turns(test: usize, measurements: &[Measurement]) -> Vec<Vec<&Measurement>> {
    let mut turns = BTreeMap::<_, Vec<&Measurement>>::new();
    for measurement in measurements.iter().filter(|it| it.step.test == test && it.step.purpose.is_planned()) {
        if let Some(pair) = measurement.step.pairs.first() {
            turns.entry((&pair.from.node, &pair.to.node)).or_default().push(measurement);
        }
    }
    turns.into_values().collect()
}

#[cfg(test)]
mod tests;
