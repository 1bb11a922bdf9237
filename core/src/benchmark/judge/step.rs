//! Judges one measurement, and says whether it deserves a second look first.

use std::collections::BTreeMap;

use super::PASS;
use crate::{
    benchmark::{
        Cause, Direction, Finding, Fleet, Flow, Grouping, Measure, Measurement, Pair, Placement, Purpose,
        Severity, Site, Step, Test, Trouble, experiments, yardstick::Yardstick,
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
/// With no expected rate to go by, rails contend if together they fall below this share of their solo rates.
const CONTENDED: f64 = 0.75;
/// A buffer on another NUMA node can cost a rail this share of its rate.
const FAR_MEMORY_COSTS: f64 = 0.5;

/// A finding as one measurement gives it.
#[derive(Debug, Clone, PartialEq)]
pub struct Sign {
    pub finding: Finding,
    /// The pairs that did not pass.
    pub pairs: Vec<Pair>,
}

impl Sign {
    fn against(finding: Finding, flows: &[&Flow]) -> Self {
        Self { finding, pairs: flows.iter().map(|flow| flow.pair.clone()).collect() }
    }
}

impl From<Finding> for Sign {
    fn from(finding: Finding) -> Self {
        Self { finding, pairs: Vec::new() }
    }
}

/// A rate that some flows are held to.
struct Mark {
    rate: f64,
    share: f64,
    /// Words that go before the rate.
    name: &'static str,
    cause: Cause,
    severity: Severity,
}

/// Judges one measurement, in the light of those that its test has already taken on the same nodes.
#[derive(Debug, Clone, Copy)]
pub struct Judge<'a> {
    pub test: &'a Test,
    pub fleet: &'a Fleet<'a>,
    pub yardstick: &'a Yardstick,
    pub earlier: &'a [&'a Measurement],
}

impl Judge<'_> {
    /// Whether to take the measurement again before believing it.
    pub fn doubts(&self, measurement: &Measurement) -> bool {
        let Measurement { step, flows, .. } = measurement;
        let passing_noise = |sign: &Sign| {
            !sign.pairs.is_empty() || matches!(sign.finding.cause, Cause::Unstable | Cause::SizeDip)
        };
        // Such a figure passes, but it is most likely a pause in the host that makes it so vague.
        let vague = |flow: &Flow| self.expected(step, &flow.pair).is_some() && flow.uncertainty > 0.02;
        self.signs(measurement).iter().any(passing_noise)
            || flows.iter().any(|flow| vague(flow) || self.is_near_miss(step, flow))
    }

    pub fn signs(&self, measurement: &Measurement) -> Vec<Sign> {
        let Measurement { step, flows, trouble, .. } = measurement;
        if let Some(trouble) = trouble {
            return vec![troubled(step, trouble)];
        }
        let mut signs: Vec<Sign> = flows.iter().filter_map(unequal_mtus).map(Sign::from).collect();
        if step.placement != Placement::Local || step.purpose == Purpose::Search {
            return signs;
        }
        signs.extend(experiments::size_dip(self.test, self.earlier, measurement).map(Sign::from));
        if self.test.measure == Measure::Latency {
            signs.extend(flows.iter().filter_map(|flow| self.late(step, flow)));
            return signs;
        }

        signs.extend(flows.iter().filter_map(|flow| self.beyond_expected(flow)).map(Sign::from));
        let mut domains = BTreeMap::<_, Vec<&Flow>>::new();
        for flow in flows {
            domains.entry(self.fleet.domain(&flow.pair.from)).or_default().push(flow);
        }
        let mut sound = true;
        for flows in domains.values() {
            // An unstable rail is never judged by its average.
            let depth = |flow: &&&Flow| flow.swing.as_ref().map_or(1.0, |swing| swing.low / swing.high);
            let deepest = flows.iter().min_by(|a, b| depth(a).total_cmp(&depth(b)));
            let fault =
                deepest.and_then(|flow| self.unstable(step, flow)).or_else(|| self.shortfall(step, flows));
            sound &= fault.is_none();
            signs.extend(fault.or_else(|| self.shared_uplink(step, flows).map(Sign::from)));
        }
        let one_each = domains.values().all(|flows| flows.len() == 1);
        if sound && one_each && step.grouping != Grouping::Solo {
            signs.extend(self.unexplained_sharing(step, flows));
        }
        signs
    }

    /// What the hardware should give one pair of a step, if that can be known.
    fn expected(&self, step: &Step, pair: &Pair) -> Option<Gbps> {
        if !Yardstick::applies(self.test, step) {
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

    fn pass_mark(&self, pair: &Pair) -> f64 {
        match self.test.thresholds.min_percent {
            Some(percent) => f64::from(percent) / 100.0,
            None if self.test.direction == Direction::BothWays || pair.is_loop() => PASS_BOTH_WAYS,
            None => PASS,
        }
    }

    /// Where every rail of a node falls a little short, it is the expected rate that is a little high.
    fn is_near_miss(&self, step: &Step, flow: &Flow) -> bool {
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

    fn unstable(&self, step: &Step, flow: &Flow) -> Option<Sign> {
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
            return Some(starved(&seen, &[flow]));
        }
        let message =
            format!("{seen}. Look for congestion, pause frames, link errors or throttling at those times");
        let finding = |severity| Finding::new(severity, Cause::Unstable, message).between(&flow.pair);
        Some(match swing.lost_seconds {
            ..1.0 => finding(Severity::Warning).into(),
            _ => Sign::against(finding(Severity::Failure), &[flow]),
        })
    }

    fn late(&self, step: &Step, flow: &Flow) -> Option<Sign> {
        let limit = self.test.thresholds.max_latency_micros.filter(|_| self.test.sizes()[0] == step.size)?;
        let median = flow.latency.as_ref().map(|latency| latency.median).filter(|median| *median > limit)?;
        let message = format!(
            "{} has a median latency of {median:.2} µs, above the threshold of {limit} µs. Check the route between \
             them, and the CPUs' power saving",
            flow.pair
        );
        Some(Sign::against(
            Finding::new(Severity::Failure, Cause::Slow, message).between(&flow.pair),
            &[flow],
        ))
    }

    /// What the flows that leave one domain must reach in total, the gravest first.
    fn marks(&self, step: &Step, flows: &[&Flow]) -> Vec<Mark> {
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

    /// Holds the flows that leave one domain to their total: a bridge does not promise fair shares.
    fn shortfall(&self, step: &Step, flows: &[&Flow]) -> Option<Sign> {
        let reached = total(flows);
        let mark = self.marks(step, flows).into_iter().find(|mark| reached.0 < mark.rate * mark.share)?;
        let (pair, needed) = (&flows[0].pair, mark.rate * mark.share);
        let who = if flows.len() == 1 { pair.to_string() } else { format!("{} together", names(flows)) };
        let percent = 100.0 * reached.0 / mark.rate;
        let seen = format!("{who} reached {reached}, {percent:.0}% of {} {}", mark.name, Gbps(mark.rate));
        let share = flows.iter().map(|flow| flow.starved_share()).fold(0.0, f64::max);
        // A pause costs more than its own length, because the queue must fill again.
        if reached.0 >= needed * (1.0 - 2.0 * share) {
            return (mark.severity == Severity::Failure).then(|| starved(&seen, flows));
        }
        if let Some(far) = self.far_memory(&seen, flows).filter(|_| reached.0 >= needed * FAR_MEMORY_COSTS) {
            return Some(Sign::against(far, flows));
        }
        let advice = match mark.cause {
            Cause::HiddenContention => {
                ", while other rails were sending. Alone the rate is good, so the rails share a link that the \
                 topology does not show, at either end or in the fabric"
            }
            _ => ". No counter or link speed explains it: reseat or swap the cable, then the card",
        };
        let finding = Finding::new(mark.severity, mark.cause, format!("{seen}{advice}")).between(pair);
        Some(Sign::against(finding.at(flows.iter().map(|flow| &flow.pair.from)), flows))
    }

    fn far_memory(&self, seen: &str, flows: &[&Flow]) -> Option<Finding> {
        flows.iter().flat_map(|flow| flow.pollers_by_end()).find_map(|(site, pollers)| {
            let near = self.fleet.rail(site)?.numa?;
            let far = pollers.iter().filter_map(|poller| poller.memory_numa).find(|numa| *numa != near)?;
            let message = format!(
                "{seen}, but the buffer of {site} was on NUMA node {far}, and its NIC is on {near}. Give the kubelet \
                 a Topology Manager policy, or free a core and memory on NUMA node {near}, and run it again"
            );
            Some(unproven(Cause::FarNuma, message, site, flows))
        })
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
    fn unexplained_sharing(&self, step: &Step, flows: &[Flow]) -> Option<Sign> {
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
            let finding = Finding::new(Severity::Warning, Cause::HiddenContention, message);
            Sign::against(finding.between(&flows[0].pair).at(senders), &flows)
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

/// Trouble at one end leaves the other unproven too.
fn unproven(cause: Cause, message: String, site: &Site, flows: &[&Flow]) -> Finding {
    let ends = || flows.iter().flat_map(|flow| flow.pair.ends());
    let peer = ends().find(|end| end.node != site.node).map(|end| end.node.clone());
    Finding {
        peer,
        ..Finding::new(Severity::Inconclusive, cause, message).at([site].into_iter().chain(ends()))
    }
}

/// Names the end whose thread waited longest.
fn starved(seen: &str, flows: &[&Flow]) -> Sign {
    let ends = flows.iter().flat_map(|flow| flow.pollers_by_end());
    let threads =
        ends.flat_map(|(site, pollers)| pollers.iter().map(move |poller| (site, poller.off_cpu_share())));
    let (site, share) = threads.max_by(|a, b| a.1.total_cmp(&b.1)).unwrap_or((&flows[0].pair.from, 0.0));
    let message = format!(
        "{seen}, but the thread of {site} was kept off the CPU for {:.0}% of the time. Free its core, and run it again",
        100.0 * share
    );
    Sign::against(unproven(Cause::PollerStarved, message, site, flows), flows)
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

fn troubled(step: &Step, Trouble { site, fault }: &Trouble) -> Sign {
    let here = |severity| Finding::new(severity, fault.cause, format!("{site}: {fault}")).at([site]);
    let pair = step.pairs.iter().find(|pair| pair.from == *site);
    let pair = pair.or_else(|| step.pairs.iter().find(|pair| pair.to == *site));
    let finding = match (fault.cause, pair) {
        (Cause::LinkDown, _) => here(Severity::Failure),
        (Cause::Skipped | Cause::Placement, _) => return here(Severity::Warning).into(),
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
    };
    Sign { finding, pairs: pair.into_iter().cloned().collect() }
}
