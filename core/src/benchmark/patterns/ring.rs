//! The figures of a ring on each plane, in which every node sends to the next at once.

use std::collections::{BTreeMap, BTreeSet};

use serde::{Deserialize, Serialize};

use crate::{
    benchmark::{Cause, Finding, Fleet, Flow, Pair, Severity, Site, Test, Yardstick},
    rate::Gbps,
};

/// The share of its expected rate, or of the median link's, that a link must reach. Every rail sends and
/// receives at once, so acknowledgements take their part.
const PASS: f64 = 0.8;
const MOST_NAMED: usize = 8;

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Figures {
    pub nodes: usize,
    /// One for each plane.
    pub rings: usize,
    /// An all-reduce gives each ring an equal share, and a ring goes at the pace of its slowest link. So
    /// this is the slowest of all links, times the rings.
    pub bus_gbps: Gbps,
    /// The size of the array over the time to reduce it. Each link carries 2(n − 1)/n of its ring's share.
    pub algorithm_gbps: Gbps,
    /// Slowest first.
    pub links: Vec<Flow>,
}

impl Figures {
    pub(super) fn of(mut links: Vec<Flow>) -> Self {
        links.sort_by(|a, b| a.gbps.0.total_cmp(&b.gbps.0));
        let nodes = links.iter().map(|link| &link.pair.from.node).collect::<BTreeSet<_>>().len().max(2);
        let rings = links.len() / nodes;
        let bus = links.first().map_or(0.0, |slowest| slowest.gbps.0) * rings as f64;
        let algorithm = bus * nodes as f64 / (2 * (nodes - 1)) as f64;
        Self { nodes, rings, bus_gbps: Gbps(bus), algorithm_gbps: Gbps(algorithm), links }
    }

    fn median(&self) -> Option<Gbps> {
        self.links.get(self.links.len() / 2).map(|link| link.gbps)
    }

    /// What the hardware should give a link, while the other rails of its domains are in the ring too.
    fn expected(&self, fleet: &Fleet) -> impl Fn(&Pair) -> Option<Gbps> {
        let mut sharers = BTreeMap::<_, f64>::new();
        for link in &self.links {
            *sharers.entry(fleet.domain(&link.pair.from)).or_default() += 1.0;
        }
        let limit = move |site: &Site| {
            let rail = fleet.rail(site)?;
            let share = Gbps(rail.uplink.or(rail.expected)?.0 / sharers.get(&fleet.domain(site))?);
            Some(rail.expected.map_or(share, |own| own.min(share)))
        };
        move |pair| pair.ends().into_iter().filter_map(&limit).reduce(Gbps::min)
    }

    pub(super) fn findings(&self, test: &Test, fleet: &Fleet) -> Vec<Finding> {
        let Self { nodes, rings, bus_gbps, links, .. } = self;
        let Some((slowest, median)) = links.first().zip(self.median()) else { return Vec::new() };
        let message = format!(
            "{nodes} nodes with {rings} rails each have a bus bandwidth of {bus_gbps}. The slowest link is {}, at {}, \
             and the median is {median}",
            slowest.pair, slowest.gbps
        );
        let summary = Finding::new(Severity::Info, Cause::Ring, message).between(&slowest.pair);
        self.slow_links(test, fleet).into_iter().chain([summary]).collect()
    }

    pub fn slow_links(&self, test: &Test, fleet: &Fleet) -> Vec<Finding> {
        let Some(median) = self.median() else { return Vec::new() };
        let (unhindered, expected) = (Yardstick::applies(test, test.sizes()[0]), self.expected(fleet));
        let slow = |link: &Flow| {
            let falls_short = |of: &Gbps| link.gbps.0 < PASS * of.0;
            let (severity, yardstick, name) = match expected(&link.pair).filter(falls_short) {
                Some(expected) if unhindered => (Severity::Failure, expected, "expected"),
                _ => (Severity::Warning, Some(median).filter(falls_short)?, "median"),
            };
            let seen = format!(
                "{} holds its ring to {}, where the {name} rate is {yardstick}",
                link.pair, link.gbps
            );
            let finding = if link.gbps.0 >= PASS * yardstick.0 * (1.0 - 2.0 * link.starved_share()) {
                let message = format!("{seen}, but its threads were kept off the CPU. Free their cores");
                Finding::new(severity.min(Severity::Inconclusive), Cause::PollerStarved, message)
            } else {
                Finding::new(
                    severity,
                    Cause::Slow,
                    format!("{seen}. Qualify both nodes, to learn which end it is"),
                )
            };
            Some(finding.between(&link.pair))
        };
        self.links.iter().filter_map(slow).take(MOST_NAMED).collect()
    }
}

#[cfg(test)]
mod tests {
    use super::{super::plan, *};
    use crate::benchmark::{Outcome, Size, testing::node};

    #[test]
    fn the_slowest_link_sets_the_bus_bandwidth_and_is_named() {
        let (nodes, test) =
            (["a", "b", "c", "d"].map(|name| node(name, 4)), Test { ring: true, ..Test::default() });
        let fleet = Fleet::new(&nodes);
        let ring = |slow: f64| {
            let step = plan(0, &test, &fleet, &Default::default()).unwrap().remove(0).step;
            let flow = |pair: &Pair| {
                let gbps = if pair.to_string() == "d 2 to a 2" { slow } else { 195.0 };
                let end = Outcome { messages_per_second: gbps / step.size.at(1.0).0, ..Outcome::default() };
                Flow::of(pair.clone(), step.size, &[(end.clone(), end)]).unwrap()
            };
            Figures::of(step.pairs.iter().map(flow).collect())
        };
        assert_eq!(ring(190.0).findings(&test, &fleet).len(), 1);
        let hobbled = ring(75.0);
        assert_eq!([hobbled.bus_gbps, hobbled.algorithm_gbps].map(|rate| rate.0.round()), [300.0, 200.0]);
        let worst = hobbled.findings(&test, &fleet).remove(0);
        assert_eq!(worst.severity, Severity::Failure);
        assert!(
            worst
                .message
                .starts_with("d 2 to a 2 holds its ring to 75.0 Gb/s, where the expected rate is 200")
        );
        let small = Test { message_size: Some(Size(64)), ..test.clone() };
        assert_eq!(
            hobbled.findings(&small, &fleet)[0].severity,
            Severity::Warning,
            "line rate is not expected"
        );
    }
}
