//! One row for each rail: what a reader wants to know first.

use std::collections::BTreeMap;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::{Fleet, Flow, Grouping, Measurement, Placement, Purpose, Site, Test};
use crate::{ids::NumaNode, rate::Gbps};

/// A rail's bandwidth as a sender, in the first bandwidth test. A figure that is missing was not measured,
/// or swung too much to be given as one number.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct RailSummary {
    /// The node that the rail is on.
    pub node: String,
    /// The rail's name, such as mlx5_0:1.
    pub rail: String,
    /// Its rate alone, in Gb/s.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub solo_gbps: Option<Gbps>,
    /// Its lowest rate while other rails of its node were sending, in Gb/s.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub together_gbps: Option<Gbps>,
    /// Its rate beside one rail from each other domain, in Gb/s.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub across_domains_gbps: Option<Gbps>,
    /// What it should reach alone, in Gb/s.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub expected_gbps: Option<Gbps>,
    /// The logical CPU that its polling thread was pinned to.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub core: Option<u32>,
    /// The NUMA node that its buffer was on.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub numa: Option<NumaNode>,
}

impl RailSummary {
    /// A row for every rail under test, by node name and then in the node's own order.
    pub fn of(tests: &[Test], fleet: &Fleet, measurements: &[Measurement]) -> Vec<Self> {
        let test = tests.iter().position(Test::rates_rails);
        let size = test.and_then(|test| tests[test].sizes().pop());
        let mut flows = BTreeMap::<&Site, Vec<(Grouping, &Flow)>>::new();
        for Measurement { step, flows: measured, .. } in measurements {
            if (Some(step.test), Some(step.size), step.placement) == (test, size, Placement::Local)
                && step.purpose != Purpose::Search
            {
                for flow in measured.iter().filter(|flow| flow.swing.is_none()) {
                    flows.entry(&flow.pair.from).or_default().push((step.grouping, flow));
                }
            }
        }

        for flows in flows.values_mut() {
            if flows.iter().any(|(_, flow)| fleet.shows_sender(&flow.pair)) {
                flows.retain(|(_, flow)| fleet.shows_sender(&flow.pair));
            }
        }

        let mut rows = Vec::new();
        for node in fleet.nodes().filter(|node| !node.partner_only) {
            for rail in &node.rails {
                let flows = flows.get(&node.site(rail)).map_or(&[][..], Vec::as_slice);
                let rates = |wanted: fn(Grouping) -> bool| {
                    flows.iter().filter(move |(grouping, _)| wanted(*grouping)).map(|(_, flow)| flow.gbps)
                };
                let poller = flows.first().and_then(|(_, flow)| flow.pollers.first());
                rows.push(Self {
                    node: node.name.clone(),
                    rail: rail.name.clone(),
                    solo_gbps: rates(|grouping| grouping == Grouping::Solo).reduce(Gbps::max),
                    together_gbps: rates(|grouping| grouping != Grouping::Solo).reduce(Gbps::min),
                    across_domains_gbps: rates(|grouping| grouping == Grouping::AcrossDomains)
                        .reduce(Gbps::min),
                    expected_gbps: rail.expected,
                    core: poller.map(|poller| poller.cpu),
                    numa: poller.and_then(|poller| poller.memory_numa),
                });
            }
        }
        rows
    }
}
