//! The terminal's tables for windows, many origins, multi-rail policies, failover and rings.

use railkeeper_bench::Results;
use railkeeper_core::benchmark::{
    Direction, Flow, Test,
    latency::Latency,
    patterns::{Figures, Trial, failover, many_to_one, multi_rail, ring, window},
};

use super::Unit;
use crate::output::{self, or_dash};

/// Beyond this, the faster links of a ring are left to the JSON.
const MOST_LINKS: usize = 32;

pub fn sections(results: &Results, unit: Unit) -> Vec<String> {
    let mut sections = Vec::new();
    for trials in results.trials.chunk_by(|a, b| a.test == b.test) {
        let Some(test) = results.tests.get(trials[0].test) else { continue };
        sections.extend(match &trials[0].figures {
            Figures::Window(first) => Some(windows(test, first, trials, unit)),
            Figures::ManyToOne(figures) => Some(origins(figures)),
            Figures::MultiRail(_) => Some(policies(test, trials, unit)),
            Figures::Failover(figures) => Some(outages(figures)),
            Figures::Ring(figures) => Some(links(figures, unit)),
            Figures::Trouble(_) | Figures::Impossible(_) => None,
        });
    }
    sections
}

fn uncertainty(flow: &Flow) -> String {
    format!("{:.1}%", 100.0 * flow.uncertainty)
}

fn percentiles(latency: &Option<Latency>) -> [String; 2] {
    [|it: &Latency| it.median, |it: &Latency| it.p99]
        .map(|of| or_dash(latency.as_ref().map(|it| format!("{:.1}", of(it)))))
}

fn windows(test: &Test, first: &window::Figures, trials: &[Trial], unit: Unit) -> String {
    let row = |window::Figures { size, regions, registration, flow }: &window::Figures| {
        let [allocate, register] = [registration.allocate_seconds, registration.register_seconds]
            .map(|seconds| format!("{:.1} ms", 1e3 * seconds));
        let messages = format!("{:.0}", flow.messages_per_second);
        [
            size.to_string(),
            unit.show(flow.gbps),
            uncertainty(flow),
            messages,
            regions.to_string(),
            allocate,
            register,
        ]
    };
    let header = ["WINDOW", "RATE", "±", "MSG/S", "REGIONS", "ALLOCATE", "REGISTER"];
    let table = output::table(&header, window::sweep(trials).into_iter().map(row));
    format!("{:?}s of {} across a window, {}\n{table}", test.operation, test.sizes()[0], first.flow.pair)
}

fn origins(figures: &many_to_one::Figures) -> String {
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
    format!(
        "Accesses a second of each origin, at {}\n{}\n\n{}",
        figures.target,
        output::table(&["FROM", "ORIGINS", "SLOWEST", "MEAN", "FASTEST"], figures.nodes.iter().map(share)),
        output::table(&["LOCK", "MEDIAN µs", "P99 µs", "SAMPLES"], locks.map(lock))
    )
}

fn policies(test: &Test, trials: &[Trial], unit: Unit) -> String {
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
    let table = output::table(&header, multi_rail::ranking(trials).into_iter().map(row));
    format!(
        "Multi-rail policies, {ways}, with {} as the target\n{table}",
        or_dash(trials[0].pairs.first().map(|pair| &pair.to.node))
    )
}

fn outages(figures: &failover::Figures) -> String {
    let time = |seconds: f64| format!("{seconds:.2} s");
    let row = |failover::Outage { pair, at, until, resent }: &failover::Outage| {
        [pair.to_string(), time(*at), or_dash(until.map(time)), resent.to_string()]
    };
    format!(
        "Failover: a stall of {:.0} ms, {} bytes verified, {} duplicates dropped\n{}",
        1e3 * figures.stall_seconds,
        figures.verified_bytes,
        figures.duplicates,
        output::table(&["LINK", "SILENT FROM", "BACK AT", "RESENT"], figures.outages.iter().map(row))
    )
}

fn links(figures: &ring::Figures, unit: Unit) -> String {
    let row = |flow: &Flow| {
        [flow.pair.from.to_string(), flow.pair.to.to_string(), unit.show(flow.gbps), uncertainty(flow)]
    };
    format!(
        "Ring of {} nodes on {} planes: bus bandwidth {}, algorithm bandwidth {}. The slowest links:\n{}",
        figures.nodes,
        figures.rings,
        unit.show(figures.bus_gbps),
        unit.show(figures.algorithm_gbps),
        output::table(&["FROM", "TO", "RATE", "±"], figures.links.iter().take(MOST_LINKS).map(row))
    )
}
