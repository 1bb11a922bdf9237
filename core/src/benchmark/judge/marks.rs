//! The rates that the flows of a measurement are held to.

use super::{Judge, PASS};
use crate::{
    benchmark::{
        Cause, Direction, Finding, Flow, Grouping, Measure, Pair, Placement, Severity, Site, Step,
        yardstick::Yardstick,
    },
    rate::Gbps,
};

/// Both ways at once, acknowledgements and read requests take their part of each direction.
const PASS_BOTH_WAYS: f64 = 0.8;
/// The share of its look-alikes' rate that a rail must reach: half way to the 10% loss that must be found.
const PASS_AMONG_LOOK_ALIKES: f64 = 0.95;
/// A figure that is this little above the pass mark is taken again, as it may yet be below its look-alikes'.
const NEAR_MISS: f64 = 0.06;
/// A rail that reaches this many times its expected rate proves that figure wrong.
const DISPROOF: f64 = 1.15;

/// A rate that some flows are held to.
pub(super) struct Mark {
    pub rate: f64,
    pub share: f64,
    /// Words that go before the rate.
    pub name: &'static str,
    pub cause: Cause,
    pub severity: Severity,
}

impl Judge<'_> {
    /// What the hardware should give one pair of a step, if that can be known.
    pub(super) fn expected(&self, step: &Step, pair: &Pair) -> Option<Gbps> {
        if !Yardstick::applies(self.test, step.size) {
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
    /// A loop never meets the wire, so the port's rate does not limit it.
    fn beaten(&self, flow: &Flow, site: &Site) -> Option<Gbps> {
        self.fleet
            .rail(site)?
            .expected
            .filter(|expected| flow.gbps.0 > expected.0 * DISPROOF && !flow.pair.is_loop())
    }

    fn is_disproved(&self, site: &Site) -> bool {
        let mut flows = self.earlier.iter().flat_map(|measurement| &measurement.flows);
        flows.any(|flow| flow.pair.ends().contains(&site) && self.beaten(flow, site).is_some())
    }

    pub(super) fn beyond_expected(&self, flow: &Flow) -> Option<Finding> {
        let site = &flow.pair.from;
        let message = format!(
            "{site} reached {}, so its expected rate of {} is wrong, and it is not judged by that. A switch may \
             misreport its link: give the true rates in the RailPolicy's expect",
            flow.gbps,
            self.beaten(flow, site)?
        );
        Some(Finding::new(Severity::Warning, Cause::AboveExpected, message).at([site]))
    }

    fn pass_mark(&self, pair: &Pair) -> f64 {
        match self.test.thresholds.min_percent {
            Some(percent) => f64::from(percent) / 100.0,
            None if self.test.direction == Direction::BothWays || pair.is_loop() => PASS_BOTH_WAYS,
            None => PASS,
        }
    }

    /// Where every rail of a node falls a little short, it is the expected rate that is a little high.
    pub(super) fn is_near_miss(&self, step: &Step, flow: &Flow) -> bool {
        let is_judged = step.grouping == Grouping::Solo && step.placement == Placement::Local;
        let Some(expected) = self.expected(step, &flow.pair).filter(|_| is_judged) else { return false };
        let solos = self.solos(step).filter(|solo| self.expected(step, &solo.pair) == Some(expected));
        let (count, best) =
            solos.fold((0, Gbps(0.0)), |(count, best), solo| (count + 1, solo.gbps.max(best)));
        let usual = self.yardstick.usual(self.fleet, step, &flow.pair).or((count >= 2).then_some(best));
        let reference = usual.map_or(expected, |usual| usual.min(expected));
        self.test.thresholds.is_empty()
            && flow.gbps.0 < reference.0 * (self.pass_mark(&flow.pair) + NEAR_MISS)
    }

    fn solos(&self, step: &Step) -> impl Iterator<Item = &Flow> {
        let like = (Grouping::Solo, step.size, step.threads, step.placement);
        let is_like =
            move |other: &Step| (other.grouping, other.size, other.threads, other.placement) == like;
        self.earlier.iter().filter(move |other| is_like(&other.step)).flat_map(|other| &other.flows)
    }

    /// The sum of what these flows reached alone.
    pub fn alone(&self, step: &Step, flows: &[&Flow]) -> Option<Gbps> {
        let rates =
            flows.iter().map(|flow| Some(self.solos(step).find(|solo| solo.pair == flow.pair)?.gbps.0));
        rates.sum::<Option<f64>>().map(Gbps)
    }

    /// What the flows that leave one domain must reach in total, the gravest first.
    pub(super) fn marks(&self, step: &Step, flows: &[&Flow]) -> Vec<Mark> {
        let (pair, thresholds) = (&flows[0].pair, self.test.thresholds);
        let mark = |rate: Gbps, share, name| Mark {
            rate: rate.0,
            share,
            name,
            cause: Cause::Slow,
            severity: Severity::Failure,
        };
        let expected =
            flows.iter().map(|flow| Some(self.expected(step, &flow.pair)?.0)).sum::<Option<f64>>().map(Gbps);
        let by_hardware =
            expected.filter(|_| thresholds.min_gbps.is_none() || thresholds.min_percent.is_some());
        if step.grouping != Grouping::Solo {
            let (alone, pass) = (self.alone(step, flows), self.pass_mark(pair));
            let in_company = |expected: Gbps| match alone {
                // A rail that is slow alone has been reported, and is no news in company.
                Some(alone) if alone.0 < expected.0 * pass => None,
                Some(alone) => Some(Mark {
                    cause: Cause::HiddenContention,
                    ..mark(expected, pass * (alone.0 / expected.0).min(1.0), "the expected")
                }),
                None => Some(mark(expected, pass, "the expected")),
            };
            return by_hardware.and_then(in_company).into_iter().collect();
        }

        let is_largest =
            self.test.measure == Measure::Bandwidth && self.test.sizes().pop() == Some(step.size);
        let earlier =
            self.yardstick.earlier(self.fleet, &pair.from).filter(|_| is_largest && !pair.is_loop());
        let usual = self.yardstick.usual(self.fleet, step, pair).filter(|_| thresholds.is_empty());
        let marks = [
            thresholds.min_gbps.filter(|_| is_largest).map(|least| mark(least, 1.0, "the threshold of")),
            by_hardware.map(|expected| mark(expected, self.pass_mark(pair), "the expected")),
            earlier.map(|rate| Mark { cause: Cause::Regression, ..mark(rate, PASS, "the earlier run's") }),
            // This is too fine a mark to fail a pair by. It takes other partners to confirm it.
            usual.map(|usual| Mark {
                severity: Severity::Warning,
                ..mark(expected.map_or(usual, |it| it.min(usual)), PASS_AMONG_LOOK_ALIKES, "its look-alikes'")
            }),
        ];
        marks.into_iter().flatten().collect()
    }
}
