//! Judges one measurement, and says whether it deserves a second look first.

use std::collections::BTreeMap;

use super::{
    PASS,
    sign::{Sign, starved, troubled, unequal_mtus, unproven},
};
use crate::{
    benchmark::{
        Cause, Finding, Fleet, Flow, Grouping, Measure, Measurement, Placement, Purpose, Severity, Step,
        Test, experiments, yardstick::Yardstick,
    },
    payload,
    rate::Gbps,
};

/// With no expected rate to go by, rails contend if together they fall below this share of their solo rates.
const CONTENDED: f64 = 0.75;
/// A buffer on another NUMA node can cost a rail this share of its rate.
const FAR_MEMORY_COSTS: f64 = 0.5;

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

    /// Holds the flows that leave one domain to their total: a bridge does not promise fair shares.
    fn shortfall(&self, step: &Step, flows: &[&Flow]) -> Option<Sign> {
        let reached = total(flows);
        let mark = self.marks(step, flows).into_iter().find(|mark| reached.0 < mark.rate * mark.share)?;
        let (pair, needed) = (&flows[0].pair, mark.rate * mark.share);
        let who = if flows.len() == 1 { pair.to_string() } else { format!("{} together", names(flows)) };
        let percent = 100.0 * reached.0 / mark.rate;
        let seen = format!("{who} reached {reached}, {percent:.0}% of {} {}", mark.name, Gbps(mark.rate));
        let share = flows.iter().map(|flow| flow.starved_share()).fold(0.0, f64::max);
        // A port whose packets are too small to reach the mark would miss it on an idle CPU too.
        let is_doomed = flows.iter().any(|Flow { port_mtus: [here, there], .. }| {
            payload::left_by_mtu(*here.min(there), *here.max(there)) < mark.share.min(PASS)
        });
        // A pause costs more than its own length, because the queue must fill again.
        if !is_doomed && reached.0 >= needed * (1.0 - 2.0 * share) {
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
