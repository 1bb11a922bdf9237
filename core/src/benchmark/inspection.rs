//! What the hardware shows to be wrong, whatever rates it reaches.

use std::collections::{BTreeMap, BTreeSet};

use super::{Cause, Finding, Fleet, Measurement, Node, Rail, Severity, Site, judge::PASS};
use crate::{payload, rate::Gbps};

const LARGEST_MTU: u32 = 4096;

/// Missing rails, slow ports and downgraded PCIe links. All of this is local evidence.
pub fn findings(fleet: &Fleet) -> Vec<Finding> {
    let counts = majorities(fleet.nodes().filter_map(|node| Some((likeness(node)?, node.rails.len()))));
    let rails = || fleet.nodes().flat_map(|node| node.rails.iter().map(move |rail| (node, rail)));
    let position =
        |node: &'_ Node, rail: &'_ Rail| (node.kind.clone(), rail.model().map(str::to_owned), rail.plane);
    let ports =
        majorities(rails().filter_map(|(node, rail)| Some((position(node, rail), port(rail)?.0.to_bits()))));

    let under_test = fleet.nodes().filter(|node| !node.partner_only);
    let mut findings: Vec<Finding> = under_test
        .filter_map(|node| missing_rails(node, likeness(node).and_then(|it| counts.get(&it).copied())))
        .collect();
    for (node, rail) in rails() {
        let usual = ports.get(&position(node, rail)).map(|bits| Gbps(f64::from_bits(*bits)));
        findings.extend(slow_port(&node.site(rail), rail, usual));
        findings.extend(downgraded(&node.site(rail), rail));
    }
    findings
}

/// A node that had no worker has not said what it is like.
fn likeness(node: &Node) -> Option<(&str, &str)> {
    Some((&node.kind, node.rails.iter().find_map(Rail::model)?))
}

fn port(rail: &Rail) -> Option<Gbps> {
    rail.hardware.as_ref()?.port_gbps
}

/// For each key, the value that at least two, and more than half, of its holders have.
fn majorities<K: Ord, V: Ord + Copy>(all: impl Iterator<Item = (K, V)>) -> BTreeMap<K, V> {
    let mut counts = BTreeMap::<K, BTreeMap<V, usize>>::new();
    for (key, value) in all {
        *counts.entry(key).or_default().entry(value).or_default() += 1;
    }
    let majority = |(key, counts): (K, BTreeMap<V, usize>)| {
        let all: usize = counts.values().sum();
        counts.into_iter().find(|(_, count)| *count >= 2 && 2 * count > all).map(|(value, _)| (key, value))
    };
    counts.into_iter().filter_map(majority).collect()
}

fn missing_rails(node: &Node, usual: Option<usize>) -> Option<Finding> {
    let has = node.rails.len();
    let (wanted, source, severity) = match (node.expected_rails, usual) {
        (Some(expected), _) => (expected as usize, "its policy expects", Severity::Failure),
        // With half as many or fewer, it is more likely another design of machine.
        (None, usual) => (
            usual?,
            "its look-alikes have",
            if 2 * has > usual? { Severity::Failure } else { Severity::Warning },
        ),
    };
    let message = format!(
        "{} has {has} rails, and {source} {wanted}. Look for a card that lspci or ibstat does not show, or a port \
         with no link. If it is built that way, give it a RailPolicy with expect.rails",
        node.name
    );
    (has < wanted).then(|| Finding {
        node: Some(node.name.clone()),
        ..Finding::new(severity, Cause::MissingRail, message)
    })
}

fn slow_port(site: &Site, rail: &Rail, usual: Option<Gbps>) -> Option<Finding> {
    let (rate, link_type) = (port(rail)?, rail.hardware.as_ref()?.link_type);
    let than_others =
        usual.filter(|usual| rate < *usual).map(|usual| format!("its look-alikes' run at {usual}"));
    let than_expected =
        (rail.expected.filter(|expected| payload::of_wire(rate, link_type, None).0 < expected.0 * PASS))
            .map(|expected| format!("it is expected to carry {expected}"));
    let message = format!(
        "the port of {site} has trained at {rate}, and {}. Reseat or swap its cable, and check the speed that the \
         switch's port allows",
        than_others.or(than_expected)?
    );
    Some(Finding::new(Severity::Failure, Cause::PortBelowRate, message).at([site]))
}

fn downgraded(site: &Site, rail: &Rail) -> Option<Finding> {
    let hardware = rail.hardware.as_ref()?;
    let link = hardware.downgraded.iter().min_by(|a, b| a.gbps.0.total_cmp(&b.gbps.0))?;
    let demand = hardware.port_gbps.map(|rate| payload::of_wire(rate, hardware.link_type, None));
    let (severity, effect) = match demand {
        Some(demand) if link.gbps >= demand => {
            (Severity::Warning, "which is still enough for this port by itself")
        }
        _ => (Severity::Failure, "which holds the port back"),
    };
    let message = format!(
        "the PCIe link of {}, above {site}, runs at {} and not {}. That leaves {}, {effect}. Reseat the card or its \
         riser, and check the slot's settings in the firmware",
        link.address, link.now, link.capable, link.gbps
    );
    Some(Finding::new(severity, Cause::PcieDowngraded, message).at([site]))
}

/// Ports that agree on an MTU which wastes some of their rate, by node.
pub fn small_mtus(measurements: &[Measurement]) -> Vec<Finding> {
    let mut small = BTreeMap::<(&str, u32), BTreeSet<&Site>>::new();
    for flow in measurements.iter().flat_map(|measurement| &measurement.flows) {
        if let [mtu @ 1..LARGEST_MTU, other] = flow.port_mtus
            && mtu == other
        {
            small.entry((&flow.pair.from.node, mtu)).or_default().insert(&flow.pair.from);
        }
    }
    let finding = |((node, mtu), sites): ((&str, u32), BTreeSet<&Site>)| {
        let message = format!(
            "{node} sends packets of {mtu} bytes, and those of {LARGEST_MTU} lose less to headers. On RoCE, set an MTU \
             of 4200 or more on the interfaces and on the switches"
        );
        Finding::new(Severity::Warning, Cause::SmallMtu, message).at(sites)
    };
    small.into_iter().map(finding).collect()
}
