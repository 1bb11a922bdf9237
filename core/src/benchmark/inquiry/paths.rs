//! Accounts for the pairs that failed though neither end is at fault.

use std::collections::{BTreeMap, BTreeSet};

use super::{Case, Inquiry, blame, evidence, trials::Grade};
use crate::{
    benchmark::{Cause, Finding, Grouping, Pair, Purpose, Severity, Site, Step},
    rate::Gbps,
};

/// How many failed steps are run again for each two switches, or in all where the wiring is unknown.
const REPLAYS_BETWEEN_SWITCHES: usize = 2;
const REPLAYS_WITHOUT_WIRING: usize = 32;

/// The switches that a case's traffic went between, if it is known to have left one, in order of name.
fn route<'a>(inquiry: &Inquiry<'a>, case: &Case) -> Option<[&'a str; 2]> {
    inquiry.fleet.crossing(&case.sign.pairs[0]).map(|[from, to]| [from.min(to), from.max(to)])
}

fn uncleared<'a>(inquiry: &'a Inquiry, case: &'a Case) -> impl Iterator<Item = &'a Site> {
    let ends = case.sign.pairs.iter().flat_map(|pair| pair.ends().into_iter().enumerate());
    ends.filter(|(role, site)| !blame::is_cleared(inquiry, site, *role)).map(|(_, site)| site)
}

fn replay(inquiry: &Inquiry, case: &Case) -> Step {
    match case.sign.finding.cause {
        Cause::Unstable => inquiry.solo(&case.step, case.sign.pairs[0].clone(), Purpose::LongLook),
        _ => Step { purpose: Purpose::Retest, ..case.step.clone() },
    }
}

/// Whether a case failed again on a quiet fabric, if it was run again.
fn failed_again(inquiry: &Inquiry, case: &Case) -> Option<bool> {
    let signs = inquiry.judge(&[]).signs(inquiry.taken(&replay(inquiry, case))?);
    // Without expected rates, the judge needs the solo figures to see contention, and a replay has none.
    let is_visible = case.sign.finding.severity == Severity::Failure || case.step.grouping == Grouping::Solo;
    match signs.iter().filter_map(Grade::of).min() {
        Some(grade) => (grade == Grade::Failed).then_some(true),
        None => is_visible.then_some(false),
    }
}

pub fn wanted(inquiry: &Inquiry) -> Vec<Step> {
    let mut by_route = BTreeMap::<_, BTreeSet<Step>>::new();
    for case in inquiry.cases.iter().filter(|_| inquiry.has_witnesses()) {
        let route = route(inquiry, case);
        let steps = by_route.entry(route).or_default();
        let most = if route.is_some() { REPLAYS_BETWEEN_SWITCHES } else { REPLAYS_WITHOUT_WIRING };
        let is_clear = || {
            let mut beside = case.step.pairs.iter().flat_map(Pair::ends);
            !beside.any(|site| inquiry.suspects.is_broken(site)) && uncleared(inquiry, case).next().is_none()
        };
        if steps.len() < most && is_clear() {
            steps.insert(replay(inquiry, case));
        }
    }
    by_route.into_values().flatten().collect()
}

/// The findings for cases that no rail and no hidden domain explains.
pub fn findings<'a>(inquiry: &'a Inquiry, cases: impl Iterator<Item = &'a Case>) -> Vec<Finding> {
    let cases: Vec<(&Case, Option<bool>)> = cases.map(|case| (case, failed_again(inquiry, case))).collect();
    // Those that were not run again are taken to be like those on the same route that were.
    let mut samples = BTreeMap::<_, bool>::new();
    for (case, again) in cases.iter().filter_map(|(case, again)| Some((case, (*again)?))) {
        *samples.entry(route(inquiry, case)).or_default() |= again;
    }

    let (mut findings, mut thin, mut crowded) = (Vec::new(), Vec::new(), Vec::new());
    let mut cut_off = BTreeMap::<&str, BTreeSet<&Site>>::new();
    for (case, again) in cases {
        let (route, finding) = (route(inquiry, case), &case.sign.finding);
        let is_of_rate = !case.flows.is_empty() && finding.cause != Cause::Unstable;
        let may_cross = route.is_some() || inquiry.fleet.leaves(&case.sign.pairs[0]).is_none();
        let uncleared: Vec<&Site> = uncleared(inquiry, case).collect();
        let again =
            again.or(samples.get(&route).copied().filter(|_| is_of_rate)).filter(|_| uncleared.is_empty());
        let is_the_routes = uncleared.is_empty()
            || samples.get(&route) == Some(&true)
            || !inquiry.trials.is_fair(inquiry.fleet, &case.sign.pairs[0]);
        match again {
            Some(false) if is_of_rate && may_cross => crowded.push(case),
            Some(false) if finding.cause != Cause::Corruption => findings.extend(passed_later(case)),
            Some(true)
                if is_of_rate && (route.is_some() || may_cross && case.step.grouping == Grouping::Solo) =>
            {
                thin.push(case)
            }
            None if is_of_rate && route.is_some() && is_the_routes => {
                thin.push(case);
                uncleared
                    .into_iter()
                    .for_each(|site| _ = cut_off.entry(&site.node).or_default().insert(site));
            }
            _ => findings.push(evidence::named(case)),
        }
    }
    // One pair of nodes that was slow for a while is no sign of a crowd.
    if couples(&crowded).len() < 2
        || crowded.iter().all(|case| case.sign.finding.severity < Severity::Failure)
    {
        findings.extend(crowded.drain(..).filter_map(passed_later));
    }
    findings.extend(by_switch(inquiry, thin).into_iter().map(|(place, cases)| {
        let severity = cases.iter().map(|case| case.sign.finding.severity).max().unwrap_or(Severity::Failure);
        let message = format!("{place} is too thin: {}. Check its links for errors, and for any that are down or have trained slow", tally(inquiry, &cases));
        Finding::new(severity, Cause::ThinUplink, message)
    }));
    findings.extend(by_switch(inquiry, crowded).into_iter().map(|(place, cases)| {
        let message = format!(
            "{place} cannot carry the whole benchmark: {}. With less running beside them they reach their full rate. \
             If it is oversubscribed by design, lower concurrency",
            tally(inquiry, &cases)
        );
        Finding::new(Severity::Warning, Cause::ThinUplink, message)
    }));
    findings.extend(cut_off.into_iter().map(|(node, sites)| {
        let message = format!("{node} could not show its full rate, because every partner is beyond a thin uplink. Test it with a node on its own switch");
        Finding::new(Severity::Inconclusive, Cause::Skipped, message).at(sites)
    }));
    findings
}

/// A near miss that did not last was noise.
fn passed_later(case: &Case) -> Option<Finding> {
    let finding = evidence::named(case);
    let message = format!("{}. It passed when it was run again", finding.message);
    (finding.severity == Severity::Failure).then_some(Finding {
        severity: Severity::Warning,
        message,
        ..finding
    })
}

fn couples<'a>(cases: &[&'a Case]) -> BTreeSet<BTreeSet<&'a String>> {
    cases.iter().map(|case| case.sign.pairs[0].ends().map(|site| &site.node).into()).collect()
}

/// Puts each case down to one place in the fabric, starting with the switch that most of them cross.
fn by_switch<'a>(inquiry: &Inquiry, cases: Vec<&'a Case>) -> Vec<(String, Vec<&'a Case>)> {
    let (mut routed, mut unrouted) = (BTreeMap::<[&str; 2], Vec<&Case>>::new(), Vec::new());
    for case in cases {
        match route(inquiry, case) {
            Some(route) => routed.entry(route).or_default().push(case),
            None => unrouted.push(case),
        }
    }
    let mut places = Vec::new();
    while let Some(&[one, other]) = routed.keys().next() {
        let mut counts = BTreeMap::<&str, usize>::new();
        routed.keys().flatten().for_each(|switch| *counts.entry(switch).or_default() += 1);
        places.push(match counts.into_iter().max_by_key(|(_, count)| *count) {
            Some((switch, 2..)) => {
                let crossing =
                    routed.extract_if(.., |route, _| route.contains(&switch)).flat_map(|(_, cases)| cases);
                (format!("the uplink of switch {switch}"), crossing.collect())
            }
            _ => (
                format!("the link between switches {one} and {other}"),
                routed.remove(&[one, other]).unwrap_or_default(),
            ),
        });
    }
    if !unrouted.is_empty() {
        places.push(("a link in the fabric, which spec.fabric would let it name,".to_owned(), unrouted));
    }
    places
}

fn tally(inquiry: &Inquiry, cases: &[&Case]) -> String {
    let flows = || cases.iter().flat_map(|case| &case.flows);
    let pairs: BTreeSet<&Pair> = flows().map(|flow| &flow.pair).collect();
    let slowest = flows().min_by(|a, b| a.gbps.0.total_cmp(&b.gbps.0));
    let example = slowest.map_or(String::new(), |flow| {
        let expected = inquiry.fleet.rail(&flow.pair.from).and_then(|rail| rail.expected);
        let against = expected.map_or(String::new(), |rate: Gbps| format!(" of its {rate}"));
        format!(", down to {}{against} for {}", flow.gbps, flow.pair)
    });
    format!("{} pairs of rails are slow across it{example}", pairs.len())
}
