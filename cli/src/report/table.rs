//! Lays out results for a terminal: every step, a row for each rail, the findings, and the verdict.

use railkeeper_bench::Results;
use railkeeper_core::{
    benchmark::{
        Direction, Flow, Grouping, Measure, Measurement, Placement, Poller, Severity, Step, Test,
        series::Series,
    },
    cpus::CpuSet,
    rate::Gbps,
};

use crate::output::{self, or_dash};

/// Beyond this, the steps of a test that the summary covers are left to the JSON.
const MOST_ROWS: usize = 200;
const TREND_WIDTH: usize = 16;

/// How to write a rate.
#[derive(Debug, Clone, Copy)]
pub enum Unit {
    Bits,
    /// What perftest prints, and calls MB/sec.
    #[cfg(feature = "rdma")]
    Mebibytes,
}

impl Unit {
    pub fn show(self, rate: Gbps) -> String {
        match self {
            Self::Bits => rate.to_string(),
            #[cfg(feature = "rdma")]
            Self::Mebibytes => format!("{:.2} MiB/s", rate.0 * 1e9 / f64::from(8 << 20)),
        }
    }
}

pub fn render(results: &Results, unit: Unit) -> String {
    let mut sections = super::patterns::sections(results, unit);
    let rails = results.summary();
    let summarised = results.tests.iter().position(Test::rates_rails);
    let summarised = summarised.filter(|_| rails.len() > 1 && rails.iter().any(|rail| rail.core.is_some()));
    for (index, test) in results.tests.iter().enumerate() {
        let of_test = results.measurements.iter().filter(|it| it.step.test == index && !it.flows.is_empty());
        let measurements: Vec<&Measurement> = of_test.collect();
        let ways = if test.direction == Direction::BothWays { ", both ways" } else { "" };
        let measure = match test.measure {
            Measure::Bandwidth => "bandwidth",
            Measure::MessageRate => "message rate",
            Measure::Latency => "latency in µs",
        };
        let body = match measurements.len() {
            0 => continue,
            count if count > MOST_ROWS && summarised == Some(index) => {
                format!("`-o json` has its {count} steps.")
            }
            _ => steps(test, measurements, unit),
        };
        sections.push(format!("{:?} {measure}{ways}\n{body}", test.operation));
    }
    if summarised.is_some() {
        let rows = rails.into_iter().map(|rail| {
            let rates = [rail.solo_gbps, rail.together_gbps, rail.across_domains_gbps, rail.expected_gbps];
            let rates = rates.map(|rate| or_dash(rate.map(|rate| unit.show(rate))));
            [&[rail.node, rail.rail][..], &rates, &[or_dash(rail.core), or_dash(rail.numa)]].concat()
        });
        let header = ["NODE", "RAIL", "SOLO", "TOGETHER", "ACROSS DOMAINS", "EXPECTED", "CORE", "NUMA"];
        sections.push(output::table(&header, rows));
    }
    // The last line gives the worst finding, if that decided the verdict.
    let decisive = results.findings.first().is_some_and(|worst| worst.severity > Severity::Warning);
    let findings = results.findings.iter().skip(decisive.into());
    sections.push(
        findings.map(|it| format!("{:?}: {}.", it.severity, it.message)).collect::<Vec<_>>().join("\n"),
    );
    sections.push(format!("{}: {}.", results.verdict, results.headline()));
    sections.retain(|section| !section.is_empty());
    sections.join("\n\n")
}

fn steps(test: &Test, mut measurements: Vec<&Measurement>, unit: Unit) -> String {
    if test.sweep.is_some() {
        measurements.sort_by_key(|it| (it.step.grouping, &it.step.pairs, it.step.size));
    }
    let mut rows: Vec<Vec<(&str, String)>> = Vec::new();
    for measurement @ Measurement { step, flows, .. } in measurements.iter().copied() {
        rows.extend(flows.iter().map(|flow| cells(test, step, flow, unit)));
        let steady = flows.iter().all(|flow| flow.swing.is_none());
        if let (Some(last), true) =
            (rows.last(), flows.len() > 1 && steady && test.measure != Measure::Latency)
        {
            let total = |(heading, _): &(&'static str, String)| {
                let text = match *heading {
                    "FROM" => "  total".to_owned(),
                    "RATE" => unit.show(measurement.total()),
                    "MSG/S" => {
                        format!("{:.0}", flows.iter().map(|flow| flow.messages_per_second).sum::<f64>())
                    }
                    _ => String::new(),
                };
                (*heading, text)
            };
            rows.push(last.iter().map(total).collect());
        }
    }
    let header: Vec<&str> = rows.iter().take(1).flatten().map(|(heading, _)| *heading).collect();
    output::table(&header, rows.into_iter().map(|row| row.into_iter().map(|(_, text)| text)))
}

/// One flow's row, as headings and their cells.
fn cells(test: &Test, step: &Step, flow: &Flow, unit: Unit) -> Vec<(&'static str, String)> {
    let company = match step.grouping {
        Grouping::Solo => "alone",
        Grouping::SameDomain => "its domain",
        Grouping::AcrossDomains => "other domains",
        Grouping::All => "all",
    };
    let mut cells = vec![
        ("FROM", flow.pair.from.to_string()),
        ("TO", flow.pair.to.to_string()),
        ("WITH", company.to_owned()),
        ("SIZE", step.size.to_string()),
    ];
    if !test.threads.is_empty() || !test.placements.is_empty() {
        cells.push(("THREADS", step.threads.to_string()));
    }
    if !test.placements.is_empty() {
        let placement = match step.placement {
            Placement::Local => "local",
            Placement::FarNuma => "far NUMA",
            Placement::SharedCore => "shared core",
        };
        cells.push(("PLACEMENT", placement.to_owned()));
    }

    if test.measure == Measure::Latency {
        let times = flow.latency.as_ref().map(|it| [it.min, it.median, it.p99, it.p999, it.max]);
        for (index, heading) in ["MIN", "MEDIAN", "P99", "P99.9", "MAX"].into_iter().enumerate() {
            cells.push((heading, or_dash(times.map(|times| format!("{:.2}", times[index])))));
        }
        cells.push(("SAMPLES", or_dash(flow.latency.as_ref().map(|latency| latency.samples))));
    } else if let Some(swing) = &flow.swing {
        let [low, high] = [swing.low, swing.high].map(|rate| unit.show(step.size.at(rate)));
        let messages = format!("{:.0} to {:.0}", swing.low, swing.high);
        cells.extend([("RATE", format!("{low} to {high}")), ("±", "unstable".into()), ("MSG/S", messages)]);
    } else {
        cells.push(("RATE", unit.show(flow.gbps)));
        cells.push(("±", format!("{:.1}%", 100.0 * flow.uncertainty)));
        cells.push(("MSG/S", format!("{:.0}", flow.messages_per_second)));
    }

    let pollers = || flow.pollers.iter();
    cells.push(("CORE", pollers().map(|poller| poller.cpu).collect::<CpuSet>().to_string()));
    cells.push(("NUMA", or_dash(pollers().find_map(|poller| poller.memory_numa))));
    cells.push((
        "OFF CPU",
        format!("{:.0}%", 100.0 * pollers().map(Poller::off_cpu_share).fold(0.0, f64::max)),
    ));
    if test.duration.is_some() {
        cells.push(("OVER TIME", trend(&flow.series)));
    }
    cells
}

/// A bar for each sixteenth of the run, from nothing to the best of them.
fn trend(series: &Series) -> String {
    let width = series.seconds() / TREND_WIDTH as f64;
    let rates = (0..TREND_WIDTH)
        .map(|bar| series.between(bar as f64 * width, (bar + 1) as f64 * width).unwrap_or(0.0));
    let best = rates.clone().fold(f64::MIN_POSITIVE, f64::max);
    rates.map(|rate| ['▁', '▂', '▃', '▄', '▅', '▆', '▇', '█'][(rate / best * 7.0).round() as usize]).collect()
}
