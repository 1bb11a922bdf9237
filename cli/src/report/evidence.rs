//! What a vendor asks for about a failed rail: what it is, what it counted, and how to see the fault again.

use std::collections::BTreeMap;

use railkeeper_bench::Results;
use railkeeper_core::{
    benchmark::{
        Cause, Finding, Fleet, Flow, Grouping, Measurement, Pair, Placement, Rail, Readings, Site, Step,
    },
    counters::Counters,
};
use serde::Serialize;

use super::{
    grids::Grid,
    perftest::{self, Command},
    standing::{self, Standing, counted},
};
use crate::output::or_dash;

/// A rail that is blamed, or is one end of a pair that failed.
pub struct Case<'a> {
    pub site: Site,
    pub rail: &'a Rail,
    pub standing: Standing,
    pub findings: Vec<&'a Finding>,
    /// Every look at it, as either end, in the order taken.
    pub looks: Vec<Look<'a>>,
}

#[derive(Clone, Copy)]
pub struct Look<'a> {
    pub measurement: &'a Measurement,
    pub pair: &'a Pair,
    /// Missing if trouble stopped the step.
    pub flow: Option<&'a Flow>,
}

/// Those that are blamed come first.
pub fn cases(results: &Results) -> Vec<Case<'_>> {
    let fleet = Fleet::new(&results.nodes);
    let mut cases = BTreeMap::new();
    for (site, mut findings) in standing::by_rail(results) {
        findings.retain(|finding| Standing::by(finding) >= Standing::Suspect);
        let standing = findings.iter().map(|finding| Standing::by(finding)).max();
        if let Some((standing, rail)) = standing.zip(fleet.rail(&site)) {
            cases.insert(site.clone(), Case { site, rail, standing, findings, looks: Vec::new() });
        }
    }
    for measurement in results.measurements.iter().filter(|it| it.step.placement == Placement::Local) {
        for pair in &measurement.step.pairs {
            for end in pair.ends() {
                if let Some(case) = cases.get_mut(end) {
                    let flow = measurement.flows.iter().find(|flow| flow.pair == *pair);
                    case.looks.push(Look { measurement, pair, flow });
                }
            }
        }
    }
    let mut cases: Vec<Case> = cases.into_values().collect();
    cases.sort_by(|a, b| {
        b.standing.cmp(&a.standing).then_with(|| counted(&a.site.node).cmp(&counted(&b.site.node)))
    });
    cases
}

impl<'a> Case<'a> {
    /// Headings and their values, for those that are known.
    pub fn identity(&self) -> Vec<(&'static str, String)> {
        let hardware = self.rail.hardware.clone().unwrap_or_default();
        let port =
            [hardware.port_gbps.map(|rate| rate.to_string()), hardware.link_type.map(|it| it.to_string())];
        let port = port.into_iter().flatten().reduce(|rate, kind| format!("{rate} {kind}"));
        let pci = self.rail.id.map(|id| id.pci);
        let mut facts = vec![
            ("Card", hardware.product),
            ("PCI address", pci.map(|pci| pci.to_string())),
            ("PCI ID", hardware.model),
            ("Part number", hardware.part_number),
            ("Serial number", hardware.serial_number),
            ("Firmware", hardware.firmware),
            ("Port", port),
            ("Port GUID", hardware.guid),
            ("Switch", self.rail.leaf.clone()),
        ];
        facts.extend(hardware.downgraded.iter().map(|link| {
            ("PCIe link", Some(format!("{} runs at {}, and can do {}", link.address, link.now, link.capable)))
        }));
        facts.into_iter().filter_map(|(heading, value)| Some((heading, value?))).collect()
    }

    /// From the start of the first look that read its counters to the end of the last.
    pub fn counters(&self) -> Option<Grid> {
        let own = |look: &Look<'a>| -> Option<&'a Readings> {
            Some(&look.flow?.counters.as_ref()?[usize::from(look.pair.from != self.site)])
        };
        let mut readings = self.looks.iter().filter_map(own);
        let first = readings.next()?;
        let (before, after) = (&first.before, &readings.next_back().unwrap_or(first).after);
        let [before, after, change] = [before, after, &after.since(before)].map(named);
        let rows = after.iter().map(|(name, value)| {
            let find = |among: &[(String, u64)]| among.iter().find(|it| it.0 == *name).map(|it| it.1);
            let change =
                find(&change).map(|count| if count == 0 { "0".to_owned() } else { format!("+{count}") });
            vec![name.clone(), or_dash(find(&before)), value.to_string(), or_dash(change)]
        });
        Some(Grid::new(&["COUNTER", "BEFORE", "AFTER", "CHANGE"], rows)).filter(|grid| !grid.rows.is_empty())
    }

    /// The look that shows the fault best: trouble of its own, a swing, or its worst figure where it was retested.
    pub fn telling(&self, results: &Results) -> Option<Look<'a>> {
        let in_company = self.findings.iter().all(|finding| finding.cause == Cause::HiddenContention);
        let retests =
            self.looks.iter().map(|look| &look.measurement.step).filter(|it| !it.purpose.is_planned());
        let doubted: Vec<_> = retests.map(|step| (step.test, step.size)).collect();
        let is_doubted = |step: &Step| doubted.contains(&(step.test, step.size));
        let rank = |look: &Look| {
            let Measurement { step, trouble, .. } = look.measurement;
            let is_own = trouble.as_ref().is_some_and(|trouble| look.pair.ends().contains(&&trouble.site));
            let has_swing = look.flow.is_some_and(|flow| flow.swing.is_some());
            let is_apt = (step.grouping != Grouping::Solo) == in_company;
            let most = results.tests.get(step.test).and_then(|test| test.thresholds.max_latency_micros);
            let latency = look.flow.and_then(|flow| flow.latency.as_ref());
            let is_late = latency.zip(most).is_some_and(|(latency, most)| latency.median > most);
            let rate = look.flow.map_or(f64::MAX, |flow| flow.gbps.0);
            ((is_own, has_swing, is_late, is_doubted(step), latency.is_none(), is_apt, step.size), -rate)
        };
        self.looks.iter().copied().max_by(|a, b| {
            let (a, b) = (rank(a), rank(b));
            a.0.cmp(&b.0).then(a.1.total_cmp(&b.1))
        })
    }

    /// Servers first. A rail that never ran gets the same plane on another node as its partner.
    pub fn commands(&self, results: &Results) -> Vec<Command> {
        let commands = || match self.telling(results) {
            Some(Look { measurement: Measurement { step, flows, trouble, .. }, pair, .. }) => {
                let pairs = if trouble.is_some() { std::slice::from_ref(pair) } else { &step.pairs };
                let Step { test, size, .. } = step;
                Some(perftest::commands(results.tests.get(*test)?, *size, pairs, flows))
            }
            None => {
                let others = results.nodes.iter().filter(|node| node.name != self.site.node);
                let to = others.filter_map(|node| Some(node.site(node.in_plane(self.rail.plane)?))).next()?;
                let test = results.tests.first()?;
                Some(perftest::commands(
                    test,
                    test.sizes().pop()?,
                    &[Pair { from: self.site.clone(), to }],
                    &[],
                ))
            }
        };
        commands().unwrap_or_default()
    }
}

fn named(counters: &Counters) -> Vec<(String, u64)> {
    let general = [
        ("bytes sent", counters.sent_bytes),
        ("bytes received", counters.received_bytes),
        ("retransmissions", counters.retransmissions),
        ("pause frames sent", counters.pauses_sent),
        ("pause frames received", counters.pauses_received),
        ("port_xmit_wait", counters.send_waits),
        ("ECN marks", counters.congestion_marks),
        ("congestion notices", counters.congestion_notices),
    ];
    let general = general.into_iter().filter_map(|(name, value)| Some((name.to_owned(), value?)));
    general.chain(counters.errors.clone()).collect()
}

/// How to see one rail's fault again, for scripts.
#[derive(Serialize)]
pub struct Reproduction {
    #[serde(flatten)]
    site: Site,
    commands: Vec<Command>,
}

pub fn reproductions(results: &Results) -> Vec<Reproduction> {
    cases(results)
        .into_iter()
        .map(|case| Reproduction { commands: case.commands(results), site: case.site })
        .collect()
}
