//! Results as CSV. A rate is in Gb/s and a latency in microseconds, and what was not measured is empty.

use anyhow::Result;
use railkeeper_bench::Results;
use railkeeper_core::{
    benchmark::{Fleet, Measurement},
    fabric::Distances,
    rate::Gbps,
};

use super::{grids, standing};

type Row = Vec<(&'static str, String)>;

/// A spreadsheet would run a cell that begins like a formula, even after a semicolon where that is its separator.
fn text(value: Option<impl ToString>) -> String {
    let defused = |piece: &str| {
        let is_formula = piece
            .trim_start_matches(|it: char| it.is_whitespace() || it == '"')
            .starts_with(['=', '+', '-', '@']);
        if is_formula { format!("'{piece}") } else { piece.to_owned() }
    };
    value
        .map(|value| value.to_string())
        .unwrap_or_default()
        .split_inclusive([';', '\n'])
        .map(defused)
        .collect()
}

fn number(value: Option<f64>) -> String {
    text(value.map(|value| (value * 1e6).round() / 1e6))
}

fn rate(value: Option<Gbps>) -> String {
    number(value.map(|rate| rate.0))
}

fn write(rows: Vec<Row>) -> Result<String> {
    let mut writer = csv::Writer::from_writer(Vec::new());
    if let Some(first) = rows.first() {
        writer.write_record(first.iter().map(|(heading, _)| heading))?;
    }
    rows.iter().try_for_each(|row| writer.write_record(row.iter().map(|(_, cell)| cell)))?;
    Ok(String::from_utf8(writer.into_inner()?)?)
}

pub fn rails(results: &Results) -> Result<String> {
    let nodes = standing::nodes(results);
    let rows = nodes.iter().flat_map(|node| &node.rails).map(|it| {
        let (summary, hardware) = (&it.summary, it.rail.hardware.clone().unwrap_or_default());
        let messages: Vec<&str> = it.reasons().map(|finding| finding.message.as_str()).collect();
        vec![
            ("node", text(Some(&summary.node))),
            ("rail", text(Some(&summary.rail))),
            ("result", it.standing.word()),
            ("causes", it.causes()),
            ("solo_gbps", rate(summary.solo_gbps)),
            ("together_gbps", rate(summary.together_gbps)),
            ("across_domains_gbps", rate(summary.across_domains_gbps)),
            ("expected_gbps", rate(summary.expected_gbps)),
            ("plane", it.rail.plane.to_string()),
            ("pci", text(it.rail.id.map(|id| id.pci))),
            ("domain", text(Some(&it.rail.domain))),
            ("numa", text(it.rail.numa)),
            ("leaf", text(it.rail.leaf.as_ref())),
            ("part_number", text(hardware.part_number)),
            ("serial_number", text(hardware.serial_number)),
            ("firmware", text(hardware.firmware)),
            ("message", text(Some(messages.join(". ")))),
        ]
    });
    write(rows.collect())
}

pub fn steps(results: &Results) -> Result<String> {
    let (fleet, distances) = (Fleet::new(&results.nodes), Distances::new(&results.fabric));
    let mut rows = Vec::new();
    for Measurement { step, flows, .. } in &results.measurements {
        let Some(test) = results.tests.get(step.test) else { continue };
        rows.extend(flows.iter().map(|flow| {
            let (latency, streams) = (flow.latency.as_ref(), flow.latency.is_none());
            vec![
                ("test", step.test.to_string()),
                ("operation", format!("{:?}", test.operation)),
                ("measure", format!("{:?}", test.measure)),
                ("purpose", format!("{:?}", step.purpose)),
                ("grouping", format!("{:?}", step.grouping)),
                ("bytes", step.size.0.to_string()),
                ("threads", step.threads.to_string()),
                ("placement", format!("{:?}", step.placement)),
                ("from_node", text(Some(&flow.pair.from.node))),
                ("from_rail", text(Some(&flow.pair.from.rail))),
                ("to_node", text(Some(&flow.pair.to.node))),
                ("to_rail", text(Some(&flow.pair.to.rail))),
                ("hops", text(distances.of_pair(&fleet, &flow.pair))),
                ("gbps", rate(streams.then_some(flow.gbps))),
                ("messages_per_second", number(streams.then_some(flow.messages_per_second))),
                ("uncertainty", number(grids::uncertainty(flow))),
                ("unstable", flow.swing.is_some().to_string()),
                ("median_micros", number(latency.map(|it| it.median))),
                ("p99_micros", number(latency.map(|it| it.p99))),
                ("max_micros", number(latency.map(|it| it.max))),
            ]
        }));
    }
    write(rows)
}
