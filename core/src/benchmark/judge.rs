//! Turns measurements into findings, and says which figures deserve a second look first.

use std::collections::{BTreeMap, BTreeSet};

use super::{
    Cause, Direction, Finding, Fleet, Flow, Grouping, Measure, Measurement, Pair, Placement, Severity, Site,
    Size, Step, Test, Trouble, Verdict, experiments,
};
use crate::rate::Gbps;

/// The share of its expected rate that a rail must reach.
const PASS: f64 = 0.9;
/// Both ways at once, acknowledgements and read requests take their part of each direction.
const PASS_BOTH_WAYS: f64 = 0.8;
/// Smaller messages are limited by the NIC's message rate, which no link speed predicts.
const SMALLEST_JUDGED: Size = Size(64 << 10);
/// A rail that reaches this many times its expected rate proves that figure wrong.
const DISPROOF: f64 = 1.15;
/// With no expected rate to go by, rails contend if together they fall below this share of their solo rates.
const CONTENDED: f64 = 0.75;
const NO_PARTNER: &str = "no rail was free to be the far end";

/// Everything that there is to say about a run, worst first. `measurements` are in the order taken.
pub fn findings(tests: &[Test], fleet: &Fleet, measurements: &[Measurement]) -> Vec<Finding> {
    let mut findings = Vec::new();
    let mut turns = BTreeMap::<_, Vec<&Measurement>>::new();
    for measurement in measurements {
        if let (Some(test), Some(pair)) = (tests.get(measurement.step.test), measurement.step.pairs.first()) {
            let earlier = turns.entry((measurement.step.test, &pair.from.node)).or_default();
            findings.extend(Judge { test, fleet, earlier }.findings(measurement));
            earlier.push(measurement);
        }
    }
    for ((test, _), turn) in &turns {
        findings.extend(experiments::findings(&tests[*test], turn));
    }
    findings.extend(untested(fleet, measurements));
    let nothing = measurements.iter().all(|measurement| measurement.flows.is_empty());
    if nothing && Verdict::of(&findings) == Verdict::Passed {
        // A rail that has no partner is the effect. One that could not be had is the cause.
        let skipped = findings.iter().filter(|finding| finding.cause == Cause::Skipped);
        let why = skipped.min_by_key(|finding| finding.message.ends_with(NO_PARTNER));
        let why = why.map_or(String::new(), |finding| format!(": {}", finding.message));
        findings.push(Finding::new(
            Severity::Inconclusive,
            Cause::NothingMeasured,
            format!("no rail was measured{why}"),
        ));
    }

    // A sweep meets the same fault at every size, and once is enough to hear of it.
    findings.sort_by_key(|finding| std::cmp::Reverse(finding.severity));
    let mut said = BTreeSet::new();
    findings.retain(|finding| {
        let answer = matches!(finding.cause, Cause::Placement | Cause::ThreadCount | Cause::SizeDip);
        let detail = answer.then(|| finding.message.clone());
        said.insert((finding.cause, finding.node.clone(), finding.rails.clone(), detail))
    });
    findings
}

/// Whether short looks at one step disagree so much that only a long one can tell a pause from a swing.
pub fn wavers(best_so_far: &Measurement, latest: &Measurement) -> bool {
    let differ = |(a, b): (&Flow, &Flow)| a.gbps.min(b.gbps).0 < a.gbps.max(b.gbps).0 / 2.0;
    latest.flows.iter().any(|flow| flow.swing.is_some())
        || best_so_far.flows.iter().zip(&latest.flows).any(differ)
}

/// Judges one measurement, in the light of those that its test has already taken on the same nodes.
#[derive(Debug, Clone, Copy)]
pub struct Judge<'a> {
    pub test: &'a Test,
    pub fleet: &'a Fleet<'a>,
    pub earlier: &'a [&'a Measurement],
}

impl Judge<'_> {
    /// Whether to take the measurement again before believing it.
    pub fn doubts(&self, measurement: &Measurement) -> bool {
        let Measurement { step, flows, .. } = measurement;
        let passing_noise = |finding: &Finding| {
            use Cause::*;
            matches!(finding.cause, Slow | Unstable | HiddenContention | PollerStarved | SizeDip)
        };
        // Such a figure passes, but it is most likely a pause in the host that makes it so vague.
        let vague = |flow: &Flow| self.expected(step, &flow.pair).is_some() && flow.uncertainty > 0.02;
        self.findings(measurement).iter().any(passing_noise) || flows.iter().any(vague)
    }

    fn findings(&self, measurement: &Measurement) -> Vec<Finding> {
        let Measurement { step, flows, trouble, .. } = measurement;
        if let Some(trouble) = trouble {
            return vec![troubled(step, trouble)];
        }
        let mut findings: Vec<Finding> = flows.iter().filter_map(unequal_mtus).collect();
        if step.placement != Placement::Local {
            return findings;
        }
        findings.extend(experiments::size_dip(self.test, self.earlier, measurement));
        if self.test.measure == Measure::Latency {
            return findings;
        }

        findings.extend(flows.iter().filter_map(|flow| self.beyond_expected(flow)));
        let mut domains = BTreeMap::<_, Vec<&Flow>>::new();
        for flow in flows {
            domains.entry(self.fleet.domain(&flow.pair.from)).or_default().push(flow);
        }
        let mut sound = true;
        for flows in domains.values() {
            // An unstable rail is never judged by its average.
            let swing = flows.iter().find_map(|flow| self.unstable(step, flow));
            let fault = swing.or_else(|| self.shortfall(step, flows));
            sound &= fault.is_none();
            findings.extend(fault.or_else(|| self.shared_uplink(step, flows)));
        }
        let one_each = domains.values().all(|flows| flows.len() == 1);
        if sound && one_each && step.grouping != Grouping::Solo {
            findings.extend(self.unexplained_sharing(step, flows));
        }
        findings
    }

    /// What the hardware should give one pair of a step, if that can be known.
    fn expected(&self, step: &Step, pair: &Pair) -> Option<Gbps> {
        let unhindered =
            self.test.depth.is_none_or(|depth| depth >= 8) && self.test.mtu.is_none_or(|mtu| mtu >= 1024);
        if self.test.measure != Measure::Bandwidth || step.size < SMALLEST_JUDGED || !unhindered {
            return None;
        }
        let limit = |end: usize| {
            let site = pair.ends()[end];
            let rail = self.fleet.rail(site).filter(|_| !self.is_disproved(site))?;
            let domain = self.fleet.domain(site);
            let sharers =
                step.pairs.iter().filter(|other| self.fleet.domain(other.ends()[end]) == domain).count();
            // Rails that share an uplink of unknown capacity may get any share of their own rate.
            let uplink = rail.uplink.or(rail.expected).map(|uplink| Gbps(uplink.0 / sharers as f64));
            rail.expected.into_iter().chain(uplink).reduce(Gbps::min)
        };
        limit(0).into_iter().chain(limit(1)).reduce(Gbps::min)
    }

    /// The expected rate of one end of a flow, if the flow was well above it.
    fn beaten(&self, flow: &Flow, site: &Site) -> Option<Gbps> {
        self.fleet.rail(site)?.expected.filter(|expected| flow.gbps.0 > expected.0 * DISPROOF)
    }

    fn is_disproved(&self, site: &Site) -> bool {
        let mut flows = self.earlier.iter().flat_map(|measurement| &measurement.flows);
        flows.any(|flow| flow.pair.ends().contains(&site) && self.beaten(flow, site).is_some())
    }

    fn beyond_expected(&self, flow: &Flow) -> Option<Finding> {
        let site = &flow.pair.from;
        let message = format!(
            "{site} reached {}, so its expected rate of {} is wrong, and it is not judged by that. A switch may \
             misreport its link: give the true rates in the RailPolicy's expect",
            flow.gbps,
            self.beaten(flow, site)?
        );
        Some(Finding::new(Severity::Warning, Cause::AboveExpected, message).at([site]))
    }

    fn pass_mark(&self) -> f64 {
        if self.test.direction == Direction::BothWays { PASS_BOTH_WAYS } else { PASS }
    }

    /// The sum of what these flows reached alone.
    fn alone(&self, step: &Step, flows: &[&Flow]) -> Option<Gbps> {
        let like = |other: &Step| {
            (other.grouping, other.size, other.threads, other.placement)
                == (Grouping::Solo, step.size, step.threads, step.placement)
        };
        let solos = || self.earlier.iter().filter(|other| like(&other.step)).flat_map(|other| &other.flows);
        let rates = flows.iter().map(|flow| Some(solos().find(|solo| solo.pair == flow.pair)?.gbps.0));
        rates.sum::<Option<f64>>().map(Gbps)
    }

    fn unstable(&self, step: &Step, flow: &Flow) -> Option<Finding> {
        let swing = flow.swing.as_ref()?;
        let [high, low] = [swing.high, swing.low].map(|rate| experiments::rate(self.test, step.size, rate));
        let times = if swing.dips == 1 { "once".to_owned() } else { format!("{} times", swing.dips) };
        let seen = format!(
            "{} swings between {high} and {low} ({:.0}%): it fell {times} in {:.0} s, first at {:.1} s and \
             furthest at {:.1} s",
            flow.pair,
            100.0 * swing.low / swing.high,
            flow.series.seconds(),
            swing.first_at,
            swing.low_at
        );
        // In a long run, brief waits for the CPU add up to any dip. They must also be a real share of it.
        let share = flow.starved_share();
        if share >= 0.02 && 2.0 * share * flow.series.seconds() >= swing.lost_seconds {
            return Some(starved(&seen, share).at([&flow.pair.from]));
        }
        let severity = if swing.lost_seconds >= 1.0 { Severity::Failure } else { Severity::Warning };
        let advice = "Look for congestion, pause frames, link errors or throttling at those times";
        Some(Finding::new(severity, Cause::Unstable, format!("{seen}. {advice}")).between(&flow.pair))
    }

    /// Holds the flows that leave one domain to their total: a bridge does not promise fair shares.
    fn shortfall(&self, step: &Step, flows: &[&Flow]) -> Option<Finding> {
        let expected =
            flows.iter().map(|flow| Some(self.expected(step, &flow.pair)?.0)).sum::<Option<f64>>()?;
        let (reached, needed) = (total(flows), expected * self.pass_mark());
        let alone = self.alone(step, flows).filter(|_| step.grouping != Grouping::Solo);
        // A rail that is slow alone has been reported, and is no news in company.
        if reached.0 >= needed || alone.is_some_and(|alone| alone.0 < needed) {
            return None;
        }
        let pair = &flows[0].pair;
        let who = if flows.len() == 1 { pair.to_string() } else { format!("{} together", names(flows)) };
        let seen = format!(
            "{who} reached {reached}, {:.0}% of the expected {}",
            100.0 * reached.0 / expected,
            Gbps(expected)
        );
        let senders = flows.iter().map(|flow| &flow.pair.from);
        let share = flows.iter().map(|flow| flow.starved_share()).fold(0.0, f64::max);
        // A pause costs more than its own length, because the queue must fill again.
        if reached.0 >= needed * (1.0 - 2.0 * share) {
            return Some(starved(&seen, share).at(senders));
        }
        let (cause, advice) = match alone {
            Some(_) => (
                Cause::HiddenContention,
                ", while other rails were sending. Alone the rate is good, so the rails share a link that the \
                 topology does not show, at either end or in the fabric",
            ),
            None => {
                (Cause::Slow, ". Check the port's rate, the PCIe link and the error counters at both ends")
            }
        };
        Some(Finding::new(Severity::Failure, cause, format!("{seen}{advice}")).between(pair).at(senders))
    }

    fn shared_uplink(&self, step: &Step, flows: &[&Flow]) -> Option<Finding> {
        let [first, _, ..] = flows else { return None };
        let (rail, together) = (self.fleet.rail(&first.pair.from)?, total(flows));
        let alone = self.alone(step, flows).filter(|alone| together.0 < alone.0 * PASS)?;
        let link = rail.switch.map_or(format!("domain {}", rail.domain), |switch| format!("switch {switch}"));
        let each = |sum: Gbps| Gbps(sum.0 / flows.len() as f64);
        let message = format!(
            "{} share the uplink of {link}: {} each alone, {} each together. Give them to one heavy job, \
             as an Isolated pool does",
            names(flows),
            each(alone),
            each(together)
        );
        Some(
            Finding::new(Severity::Info, Cause::SharedUplink, message)
                .at(flows.iter().map(|flow| &flow.pair.from)),
        )
    }

    /// Rails of different domains that slow each other, where there is no expected rate to fail them by.
    fn unexplained_sharing(&self, step: &Step, flows: &[Flow]) -> Option<Finding> {
        let node = &flows.first()?.pair.from.node;
        let flows: Vec<&Flow> = flows.iter().filter(|flow| flow.pair.from.node == *node).collect();
        let (alone, together) = (self.alone(step, &flows)?, total(&flows));
        let judged = flows.iter().all(|flow| self.expected(step, &flow.pair).is_some());
        (!judged && together.0 < alone.0 * CONTENDED).then(|| {
            let message = format!(
                "{} add up to {alone} alone, but reach {together} together. They share a link or a CPU, at \
                 either end or in the fabric",
                names(&flows)
            );
            let senders = flows.iter().map(|flow| &flow.pair.from);
            Finding::new(Severity::Warning, Cause::HiddenContention, message)
                .between(&flows[0].pair)
                .at(senders)
        })
    }
}

fn total(flows: &[&Flow]) -> Gbps {
    Gbps(flows.iter().map(|flow| flow.gbps.0).sum())
}

/// Such as "node-1 mlx5_0:1 and mlx5_1:1".
fn names(flows: &[&Flow]) -> String {
    let rails: Vec<&str> = flows.iter().map(|flow| flow.pair.from.rail.as_str()).collect();
    format!("{} {}", flows[0].pair.from.node, rails.join(" and "))
}

fn starved(seen: &str, share: f64) -> Finding {
    let message = format!(
        "{seen}, but its threads were kept off the CPU for {:.0}% of the time. Free their cores, and run it again",
        100.0 * share
    );
    Finding::new(Severity::Inconclusive, Cause::PollerStarved, message)
}

fn unequal_mtus(flow: &Flow) -> Option<Finding> {
    let ([here, there], Pair { from, to }) = (flow.port_mtus, &flow.pair);
    let ((small, low), (large, high)) =
        if here < there { ((from, here), (to, there)) } else { ((to, there), (from, here)) };
    (low < high).then(|| {
        let message = format!(
            "{small} has an MTU of {low}, and its partner {large} has {high}. Programs that do not agree on \
             the smaller will stall: give both ports the same MTU"
        );
        Finding::new(Severity::Warning, Cause::MtuMismatch, message).at([small])
    })
}

fn troubled(step: &Step, Trouble { site, fault }: &Trouble) -> Finding {
    let here = |severity| Finding::new(severity, fault.cause, format!("{site}: {fault}")).at([site]);
    let pair = step.pairs.iter().find(|pair| pair.from == *site);
    match (fault.cause, pair.or_else(|| step.pairs.iter().find(|pair| pair.to == *site))) {
        (Cause::LinkDown, _) => here(Severity::Failure),
        (Cause::Skipped | Cause::Placement, _) => here(Severity::Warning),
        (Cause::Unreachable, Some(pair)) if pair.from.node == pair.to.node => {
            let message = format!(
                "{pair}: {fault}. Many fabrics do not connect the rails of one node: test it against another"
            );
            Finding::new(Severity::Inconclusive, fault.cause, message).between(pair)
        }
        (Cause::Unreachable | Cause::Corruption | Cause::MtuMismatch, Some(pair)) => {
            Finding::new(Severity::Failure, fault.cause, format!("{pair}: {fault}")).between(pair)
        }
        _ => here(Severity::Inconclusive),
    }
}

/// The rails that never sent, by node and reason.
fn untested(fleet: &Fleet, measurements: &[Measurement]) -> Vec<Finding> {
    let mut reasons = BTreeMap::<&Site, Option<String>>::new();
    for Measurement { step, trouble, .. } in measurements {
        for pair in &step.pairs {
            let reason = match trouble {
                // The finding about the trouble speaks for this rail.
                Some(trouble) if trouble.site != pair.from => Some(format!("of trouble at {}", trouble.site)),
                _ => None,
            };
            let known = reasons.entry(&pair.from).or_insert_with(|| reason.clone());
            *known = known.take().and(reason);
        }
    }

    let mut findings = Vec::new();
    for node in fleet.nodes().filter(|node| !node.partner_only) {
        let mut skipped = BTreeMap::<String, Vec<Site>>::new();
        for rail in &node.rails {
            let site = node.site(rail);
            let reason = match (&rail.unavailable, reasons.get(&site)) {
                (Some(reason), _) => Some(reason.clone()),
                (None, Some(reason)) => reason.clone(),
                (None, None) => Some(NO_PARTNER.to_owned()),
            };
            if let Some(reason) = reason {
                skipped.entry(reason).or_default().push(site);
            }
        }
        findings.extend(skipped.into_iter().map(|(reason, sites)| {
            let rails: Vec<&str> = sites.iter().map(|site| site.rail.as_str()).collect();
            let message = format!("{} {} went untested, because {reason}", node.name, rails.join(" and "));
            Finding::new(Severity::Warning, Cause::Skipped, message).at(&sites)
        }));
    }
    findings
}

#[cfg(test)]
mod tests;
