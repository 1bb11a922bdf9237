//! What a benchmark is told about the nodes that it runs on.

use std::{collections::BTreeMap, fmt, ops::Deref};

use internment::ArcIntern;
use serde::{Deserialize, Serialize};

use super::{Hardware, Measurement, Pair};
use crate::{
    ids::{DomainId, NumaNode, PciAddress, RailId},
    rate::Gbps,
};

/// A node that takes part in a benchmark.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Node {
    pub name: String,
    /// Every rail that ought to be tested, including those that cannot be.
    pub rails: Vec<Rail>,
    /// It serves as the far end for other nodes, and is not under test itself.
    pub partner_only: bool,
    /// As a partner it takes a turn as the sender too, so that the others are also tested as receivers.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub sends_back: bool,
    /// What it has in common with the nodes that it may be compared with, beside the model of its NICs.
    #[serde(default, skip_serializing_if = "String::is_empty")]
    pub kind: String,
    /// How many rails its policy says that it has.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub expected_rails: Option<u32>,
}

impl Node {
    pub fn new(name: impl Into<String>, rails: Vec<Rail>) -> Self {
        Self {
            name: name.into(),
            rails,
            partner_only: false,
            sends_back: false,
            kind: String::new(),
            expected_rails: None,
        }
    }

    pub fn available(&self) -> impl Iterator<Item = &Rail> {
        self.rails.iter().filter(|rail| rail.unavailable.is_none())
    }

    pub fn in_plane(&self, plane: u32) -> Option<&Rail> {
        self.available().find(|rail| rail.plane == plane)
    }

    /// Whether another of these nodes has a rail in the same plane that can keep up with this one of its own.
    pub fn has_a_match(&self, rail: &Rail, nodes: &[&Self]) -> bool {
        // The schedule's order has the fastest last.
        let others = nodes.iter().rev().filter(|other| other.name != self.name);
        others.filter_map(|other| other.in_plane(rail.plane)).any(|other| other.can_test(rail))
    }

    pub fn site(&self, rail: &Rail) -> Site {
        Site::new(&self.name, &rail.name)
    }
}

/// A rail, as far as a benchmark needs to know it.
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Rail {
    /// A software device may have no PCI function.
    pub id: Option<RailId>,
    /// Such as `mlx5_0:1`. Workers report their rails by this name.
    pub name: String,
    pub plane: u32,
    pub domain: DomainId,
    pub switch: Option<PciAddress>,
    pub numa: Option<NumaNode>,
    #[serde(rename = "expectedGbps")]
    pub expected: Option<Gbps>,
    /// What the rails of its domain can carry in total.
    #[serde(rename = "uplinkGbps")]
    pub uplink: Option<Gbps>,
    /// Why it cannot be tested, such as "pod default/train-0 holds it". It is reported as skipped.
    pub unavailable: Option<String>,
    /// The fabric's switch that it is cabled to, if the wiring is known.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub leaf: Option<String>,
    /// Its rate alone in the earlier run that this one is compared with.
    #[serde(default, rename = "earlierGbps", skip_serializing_if = "Option::is_none")]
    pub earlier: Option<Gbps>,
    /// If no worker had the rail, it has no more than what is printed on its card.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub hardware: Option<Hardware>,
}

impl Rail {
    /// Whether it is fast enough, as a partner, to show that `other` reaches its rate.
    pub fn can_test(&self, other: &Self) -> bool {
        self.expected.zip(other.expected).is_none_or(|(own, other)| own.0 >= other.0 * super::judge::PASS)
    }

    pub fn model(&self) -> Option<&str> {
        self.hardware.as_ref()?.model.as_deref()
    }

    /// Whether this much traffic on its counters is more than background chatter.
    pub fn is_busy(&self, bytes: u64, seconds: f64) -> bool {
        let enough = self.expected.map_or(Gbps(0.001), |expected| Gbps(expected.0 / 100.0));
        bytes >= 16 << 10 && bytes as f64 * 8e-9 > enough.0 * seconds
    }
}

/// One rail of one node. All pairs of a fleet name each thousands of times, so the names are kept once.
#[derive(Debug, Clone, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
#[serde(transparent)]
pub struct Site(ArcIntern<SiteNames>);

#[derive(Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
pub struct SiteNames {
    pub node: String,
    pub rail: String,
}

impl Site {
    pub fn new(node: impl Into<String>, rail: impl Into<String>) -> Self {
        Self(ArcIntern::new(SiteNames { node: node.into(), rail: rail.into() }))
    }
}

impl Deref for Site {
    type Target = SiteNames;

    fn deref(&self) -> &SiteNames {
        &self.0
    }
}

impl fmt::Display for Site {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{} {}", self.node, self.rail)
    }
}

/// The nodes of a benchmark, indexed by name.
#[derive(Debug, Clone)]
pub struct Fleet<'a>(BTreeMap<&'a str, &'a Node>);

impl<'a> Fleet<'a> {
    pub fn new(nodes: &'a [Node]) -> Self {
        Self(nodes.iter().map(|node| (node.name.as_str(), node)).collect())
    }

    pub fn nodes(&self) -> impl Iterator<Item = &'a Node> {
        self.0.values().copied()
    }

    /// The nodes that have a rail to test. Those on one switch of the fabric are next to each other.
    pub fn active(&self) -> Vec<&'a Node> {
        let mut nodes: Vec<&Node> = self.nodes().filter(|node| node.available().next().is_some()).collect();
        nodes.sort_by_key(|node| &node.rails[0].leaf);
        nodes
    }

    /// The fabric's switches at the two ends of a pair, if both are known.
    pub fn leaves(&self, pair: &Pair) -> Option<[&'a str; 2]> {
        let leaf = |site| self.rail(site)?.leaf.as_deref();
        Some([leaf(&pair.from)?, leaf(&pair.to)?])
    }

    /// The same, if they differ.
    pub fn crossing(&self, pair: &Pair) -> Option<[&'a str; 2]> {
        self.leaves(pair).filter(|[from, to]| from != to)
    }

    pub fn node(&self, name: &str) -> Option<&'a Node> {
        self.0.get(name).copied()
    }

    pub fn rail(&self, site: &Site) -> Option<&'a Rail> {
        self.node(&site.node)?.rails.iter().find(|rail| rail.name == site.rail)
    }

    /// Whether the receiver is fast enough for a pair's rate to be the sender's own.
    pub fn shows_sender(&self, pair: &Pair) -> bool {
        self.rail(&pair.to).zip(self.rail(&pair.from)).is_some_and(|(to, from)| to.can_test(from))
    }

    /// The measured pairs of which that is so.
    pub fn showing_senders<'m>(&self, measurements: &'m [Measurement]) -> impl Iterator<Item = &'m Pair> {
        let pairs = measurements.iter().flat_map(|it| &it.flows).map(|flow| &flow.pair);
        pairs.filter(|pair| self.shows_sender(pair))
    }

    /// The node and the domain that a rail is in.
    pub fn domain(&self, site: &Site) -> Option<(&'a str, &'a DomainId)> {
        Some((&self.node(&site.node)?.name, &self.rail(site)?.domain))
    }
}
