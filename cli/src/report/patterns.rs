//! The tables for windows, many origins, multi-rail policies, failover and rings.

use railkeeper_bench::Results;
use railkeeper_core::benchmark::{
    Direction, Flow, Test,
    latency::Latency,
    patterns::{Figures, Trial, failover, many_to_one, multi_rail, ring, window},
};

use super::grids::{Grid, Unit, plus_or_minus};
use crate::output::or_dash;

/// Beyond this, the faster links of a ring are left to the JSON.
const MOST_LINKS: usize = 32;

pub fn sections(results: &Results, unit: Unit) -> Vec<(String, Grid)> {
    let mut sections = Vec::new();
    for trials in results.trials.chunk_by(|a, b| a.test == b.test) {
        let Some(test) = results.tests.get(trials[0].test) else { continue };
        sections.extend(match &trials[0].figures {
            Figures::Window(first) => vec![windows(test, first, trials, unit)],
            Figures::ManyToOne(figures) => origins(figures),
            Figures::MultiRail(_) => vec![policies(test, trials, unit)],
            Figures::Failover(figures) => vec![outages(figures)],
            Figures::Ring(figures) => vec![links(figures, unit)],
            Figures::Trouble(_) | Figures::Impossible(_) => Vec::new(),
        });
    }
    sections
}

fn percentiles(latency: &Option<Latency>) -> [String; 2] {
    [|it: &Latency| it.median, |it: &Latency| it.p99]
        .map(|of| or_dash(latency.as_ref().map(|it| format!("{:.1}", of(it)))))
}

fn windows(test: &Test, first: &window::Figures, trials: &[Trial], unit: Unit) -> (String, Grid) {
    let row = |window::Figures { size, regions, registration, flow }: &window::Figures| {
        let [allocate, register] = [registration.allocate_seconds, registration.register_seconds]
            .map(|seconds| format!("{:.1} ms", 1e3 * seconds));
        let messages = format!("{:.0}", flow.messages_per_second);
        [
            size.to_string(),
            unit.show(flow.gbps),
            plus_or_minus(flow),
            messages,
            regions.to_string(),
            allocate,
            register,
        ]
    };
    let header = ["WINDOW", "RATE", "±", "MSG/S", "REGIONS", "ALLOCATE", "REGISTER"];
    let table = Grid::new(&header, window::sweep(trials).into_iter().map(row));
    (format!("{:?}s of {} across a window, {}", test.operation, test.sizes()[0], first.flow.pair), table)
}

fn origins(figures: &many_to_one::Figures) -> Vec<(String, Grid)> {
    let share = |share: &many_to_one::Share| {
        let [slowest, mean, fastest] =
            [share.slowest, share.mean, share.fastest].map(|rate| format!("{rate:.1}"));
        [share.site.to_string(), share.origins.to_string(), slowest, mean, fastest]
    };
    let lock = |(kind, latency): (&str, &Option<Latency>)| {
        let [median, p99] = percentiles(latency);
        [kind.to_owned(), median, p99, or_dash(latency.as_ref().map(|it| it.samples))]
    };
    let locks = [("shared", &figures.shared_lock), ("exclusive", &figures.exclusive_lock)];
    vec![
        (
            format!("Accesses a second of each origin, at {}", figures.target),
            Grid::new(&["FROM", "ORIGINS", "SLOWEST", "MEAN", "FASTEST"], figures.nodes.iter().map(share)),
        ),
        (
            "The time to get a lock".to_owned(),
            Grid::new(&["LOCK", "MEDIAN µs", "P99 µs", "SAMPLES"], locks.map(lock)),
        ),
    ]
}

fn policies(test: &Test, trials: &[Trial], unit: Unit) -> (String, Grid) {
    let row = |(place, figures): (usize, &multi_rail::Figures)| {
        let shares = figures
            .rail_gbps
            .iter()
            .map(|rate| format!("{:.0}%", 100.0 * rate.0 / figures.gbps.0.max(1e-12)));
        let (shares, [median, p99]) = (shares.collect::<Vec<_>>().join(" "), percentiles(&figures.latency));
        [
            place.to_string(),
            figures.to_string(),
            unit.show(figures.gbps),
            median,
            p99,
            figures.refusals.to_string(),
            shares,
        ]
    };
    let header = ["RANK", "POLICY", "RATE", "MEDIAN µs", "P99 µs", "REFUSED", "BY RAIL"];
    let ways = if test.direction == Direction::BothWays { "both ways" } else { "one way" };
    let table = Grid::new(&header, multi_rail::ranking(trials).into_iter().map(row));
    (
        format!(
            "Multi-rail policies, {ways}, with {} as the target",
            or_dash(trials[0].pairs.first().map(|pair| &pair.to.node))
        ),
        table,
    )
}

fn outages(figures: &failover::Figures) -> (String, Grid) {
    let time = |seconds: f64| format!("{seconds:.2} s");
    let row = |failover::Outage { pair, at, until, resent }: &failover::Outage| {
        [pair.to_string(), time(*at), or_dash(until.map(time)), resent.to_string()]
    };
    (
        format!(
            "Failover: a stall of {:.0} ms, {} bytes verified, {} duplicates dropped",
            1e3 * figures.stall_seconds,
            figures.verified_bytes,
            figures.duplicates,
        ),
        Grid::new(&["LINK", "SILENT FROM", "BACK AT", "RESENT"], figures.outages.iter().map(row)),
    )
}

fn links(figures: &ring::Figures, unit: Unit) -> (String, Grid) {
    let row = |flow: &Flow| {
        [flow.pair.from.to_string(), flow.pair.to.to_string(), unit.show(flow.gbps), plus_or_minus(flow)]
    };
    (
        format!(
            "Ring of {} nodes on {} planes: bus bandwidth {}, algorithm bandwidth {}. The slowest links",
            figures.nodes,
            figures.rings,
            unit.show(figures.bus_gbps),
            unit.show(figures.algorithm_gbps),
        ),
        Grid::new(&["FROM", "TO", "RATE", "±"], figures.links.iter().take(MOST_LINKS).map(row)),
    )
}
