//! The tables that the terminal and the page both show.

use std::collections::{BTreeMap, BTreeSet};

use railkeeper_bench::Results;
use railkeeper_core::{
    benchmark::{
        Direction, Flow, Grouping, Measure, Measurement, Placement, Poller, Purpose, Step, Test,
        series::Series,
    },
    cpus::CpuSet,
    fabric::Spread,
    rate::Gbps,
};

use super::evidence::{Case, Look};
use crate::output::{self, or_dash};

/// Beyond both of these, a test's planned steps are summed up.
const MOST_FLOWS: usize = 100;
const MOST_PAIRS: usize = 8;
/// Of steps that were not planned.
const MOST_FURTHER: usize = 24;
const MOST_LOOKS: usize = 12;
const TREND_WIDTH: usize = 16;

pub struct Grid {
    pub header: Vec<&'static str>,
    pub rows: Vec<Vec<String>>,
}

impl Grid {
    pub fn new(header: &[&'static str], rows: impl IntoIterator<Item = impl Into<Vec<String>>>) -> Self {
        Self { header: header.to_vec(), rows: rows.into_iter().map(Into::into).collect() }
    }

    pub fn text(&self) -> String {
        output::table(&self.header, &self.rows)
    }
}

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

/// Such as "Write bandwidth, both ways".
pub fn title(test: &Test) -> String {
    let ways = if test.direction == Direction::BothWays { ", both ways" } else { "" };
    let measure = match test.measure {
        Measure::Bandwidth => "bandwidth",
        Measure::MessageRate => "message rate",
        Measure::Latency => "latency in µs",
    };
    format!("{:?} {measure}{ways}", test.operation)
}

/// The one number that a test asks of a flow: Gb/s, messages a second or microseconds.
pub fn figure(test: &Test, flow: &Flow) -> f64 {
    match (&flow.latency, test.measure) {
        (Some(latency), _) => latency.median,
        (None, Measure::MessageRate) => flow.messages_per_second,
        (None, _) => flow.gbps.0,
    }
}

pub fn show_figure(test: &Test, figure: f64, unit: Unit) -> String {
    match test.measure {
        Measure::Bandwidth => unit.show(Gbps(figure)),
        Measure::MessageRate => format!("{figure:.0}/s"),
        Measure::Latency => format!("{figure:.2} µs"),
    }
}

/// The engine gives 100% for a flow that had too few points to tell.
pub fn uncertainty(flow: &Flow) -> Option<f64> {
    Some(flow.latency.as_ref().map_or(flow.uncertainty, |latency| latency.uncertainty)).filter(|it| *it < 1.0)
}

pub fn plus_or_minus(flow: &Flow) -> String {
    uncertainty(flow).map_or("unknown".into(), |it| format!("{:.1}%", 100.0 * it))
}

/// The planned steps of each test, then each kind of further step, with their titles.
pub fn of_tests(results: &Results, unit: Unit) -> Vec<(String, Grid)> {
    let mut kinds = BTreeMap::<(usize, Purpose), Vec<&Measurement>>::new();
    for measurement in results.measurements.iter().filter(|it| !it.flows.is_empty()) {
        kinds.entry((measurement.step.test, measurement.step.purpose)).or_default().push(measurement);
    }
    let grid = |((test, purpose), measurements): ((usize, Purpose), Vec<&Measurement>)| {
        let test = results.tests.get(test)?;
        let flows = || measurements.iter().flat_map(|it| &it.flows);
        let (count, pairs) = (flows().count(), flows().map(|flow| &flow.pair).collect::<BTreeSet<_>>().len());
        let (title, is_long) = match purpose {
            Purpose::Planned => (title(test), count > MOST_FLOWS && pairs > MOST_PAIRS),
            Purpose::Retest => (format!("{}: retests of suspects", title(test)), count > MOST_FURTHER),
            Purpose::LongLook => (format!("{}: long looks for a swing", title(test)), count > MOST_FURTHER),
            Purpose::Search => (format!("{}: the search for contention", title(test)), count > MOST_FURTHER),
        };
        Some((
            title,
            if is_long { summed_up(test, &measurements, unit) } else { steps(test, measurements, unit) },
        ))
    };
    kinds.into_iter().filter_map(grid).collect()
}

/// A row for all the pairs that did the same thing.
fn summed_up(test: &Test, measurements: &[&Measurement], unit: Unit) -> Grid {
    let mut alike = BTreeMap::<_, Vec<f64>>::new();
    for Measurement { step, flows, .. } in measurements {
        let figures = alike.entry((step.grouping, step.threads, step.placement, step.size)).or_default();
        figures.extend(flows.iter().map(|flow| figure(test, flow)));
    }
    let rows = alike.into_iter().map(|((grouping, threads, placement, size), mut figures)| {
        figures.sort_by(f64::total_cmp);
        let is_experiment = !test.threads.is_empty() || !test.placements.is_empty();
        let how = if is_experiment { format!(", {threads} threads, {placement:?}") } else { String::new() };
        let at = |index: usize| show_figure(test, figures[index], unit);
        let count = figures.len();
        vec![
            company(grouping).to_owned() + &how,
            size.to_string(),
            count.to_string(),
            at(0),
            at(count / 2),
            at(count - 1),
        ]
    });
    Grid::new(&["WITH", "SIZE", "PAIRS", "MIN", "MEDIAN", "MAX"], rows)
}

pub fn hops(results: &Results, unit: Unit) -> Option<Grid> {
    let groups = results.hop_groups();
    let (rated, timed) =
        (groups.iter().any(|it| it.gbps.is_some()), groups.iter().any(|it| it.latency_micros.is_some()));
    let mut header = vec!["HOPS", "PAIRS"];
    header.extend(["MIN", "AVERAGE", "MAX"].into_iter().filter(|_| rated));
    header.extend(["LATENCY MIN", "AVERAGE", "MAX"].into_iter().filter(|_| timed));
    let rows = groups.iter().map(|group| {
        let three =
            |spread: Option<Spread>| spread.map_or([None; 3], |it| [it.min, it.average, it.max].map(Some));
        let rates = three(group.gbps).map(|it| or_dash(it.map(|it| unit.show(Gbps(it)))));
        let times = three(group.latency_micros).map(|it| or_dash(it.map(|it| format!("{it:.2} µs"))));
        let mut row =
            vec![group.hops.map_or("unknown".to_owned(), |hops| hops.to_string()), group.pairs.to_string()];
        row.extend(rates.into_iter().filter(|_| rated).chain(times.into_iter().filter(|_| timed)));
        row
    });
    (!groups.is_empty()).then(|| Grid::new(&header, rows))
}

/// The last looks at a failed rail, in the test and at the size that showed its fault.
pub fn looks(results: &Results, case: &Case) -> Grid {
    let row = |Look { measurement: Measurement { step, trouble, .. }, pair, flow }: &Look| {
        let test = results.tests.get(step.test)?;
        let seen = match (flow, trouble) {
            (Some(Flow { swing: Some(swing), .. }), _) => {
                format!("{} to {}", step.size.at(swing.low), step.size.at(swing.high))
            }
            (Some(flow), _) => show_figure(test, figure(test, flow), Unit::Bits),
            (None, trouble) => format!("{:?}", trouble.as_ref()?.fault.cause),
        };
        let partner =
            if pair.from == case.site { format!("to {}", pair.to) } else { format!("from {}", pair.from) };
        Some(vec![
            format!("{:?}", step.purpose),
            partner,
            company(step.grouping).to_owned(),
            step.size.to_string(),
            seen,
        ])
    };
    let kind = |look: &Look| (look.measurement.step.test, look.measurement.step.size);
    let telling = case.telling(results).map(|look| kind(&look));
    let alike: Vec<&Look> = case.looks.iter().filter(|look| Some(kind(look)) == telling).collect();
    let last = &alike[alike.len().saturating_sub(MOST_LOOKS)..];
    Grid::new(&["STEP", "PARTNER", "WITH", "SIZE", "RESULT"], last.iter().copied().filter_map(row))
}

pub fn company(grouping: Grouping) -> &'static str {
    match grouping {
        Grouping::Solo => "alone",
        Grouping::SameDomain => "its domain",
        Grouping::AcrossDomains => "other domains",
        Grouping::All => "all",
    }
}

/// A row for each flow, and a total for those that ran together.
fn steps(test: &Test, mut measurements: Vec<&Measurement>, unit: Unit) -> Grid {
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
    Grid::new(&header, rows.into_iter().map(|row| row.into_iter().map(|(_, text)| text).collect::<Vec<_>>()))
}

/// One flow's row, as headings and their cells.
fn cells(test: &Test, step: &Step, flow: &Flow, unit: Unit) -> Vec<(&'static str, String)> {
    let mut cells = vec![
        ("FROM", flow.pair.from.to_string()),
        ("TO", flow.pair.to.to_string()),
        ("WITH", company(step.grouping).to_owned()),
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
        cells.push(("±", plus_or_minus(flow)));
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
    if series.0.is_empty() {
        return "steady".to_owned();
    }
    let width = series.seconds() / TREND_WIDTH as f64;
    let rates = (0..TREND_WIDTH)
        .map(|bar| series.between(bar as f64 * width, (bar + 1) as f64 * width).unwrap_or(0.0));
    let best = rates.clone().fold(f64::MIN_POSITIVE, f64::max);
    rates.map(|rate| ['▁', '▂', '▃', '▄', '▅', '▆', '▇', '█'][(rate / best * 7.0).round() as usize]).collect()
}
