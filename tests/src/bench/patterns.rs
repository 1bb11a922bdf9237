//! The engine's rows for streams over two rails on different switches, whose uplinks are shaped.

use railkeeper_tests::{
    engine::{self, TWO_SWITCHES, number, trials},
    lab,
};

use crate::{Row, quantile, under};

/// The shaper sets these rates, so they hardly vary.
const RUNS: usize = 3;

fn median(mut measure: impl FnMut() -> f64) -> f64 {
    quantile(&[(); RUNS].map(|()| measure()), 0.5)
}

/// The Mb/s of each rail alone, as an ordinary flow.
fn alone() -> Vec<f64> {
    let run = engine::bench(&format!("{TWO_SWITCHES} --rails solo -D 2"));
    run.flows().iter().map(|flow| 1e3 * number(&flow["gbps"])).collect()
}

/// Each policy's name and Mb/s.
fn policies(flags: &str) -> Vec<(String, f64)> {
    let run = engine::bench(&format!("{TWO_SWITCHES} --multi-rail {flags}"));
    println!("{}", run.finding("MultiRail"));
    let rate =
        |it: &serde_json::Value| (it["policy"].as_str().unwrap().to_owned(), 1e3 * number(&it["gbps"]));
    trials(&run.results, "multiRail").into_iter().map(rate).collect()
}

fn rate(case: String, ours: f64, baseline: f64, goal: Option<f64>) -> Row {
    let (met, goal) = (goal.map(|times| ours >= times * baseline), goal.map(|times| format!("{times}x")));
    Row { case, unit: "Mb/s", ours, baseline: Some(baseline), goal: goal.unwrap_or_default(), met }
}

pub fn striping(name: &str) -> Vec<Row> {
    let striped = || policies("--policies modulo --senders 1 --message-sizes 128K --striping always")[0].1;
    vec![rate(format!("{name}, beside one rail"), median(striped), alone()[0], Some(1.9))]
}

const MIX: &str = "--message-sizes 4K,16K,64K --striping never";

pub fn uneven(name: &str) -> Vec<Row> {
    lab::fault("slow node-1 2 5");
    let (sum, rates) = (alone().iter().sum(), policies(&format!("{MIX} -D 3")));
    lab::fault("clear");
    let best = rates.iter().map(|(_, rate)| *rate).fold(0.0, f64::max);
    let round_robin = rates.iter().find(|(policy, _)| policy == "RoundRobin").unwrap().1;
    let mut rows = vec![
        rate(format!("{name}: the best, beside the rails' sum"), best, sum, Some(0.95)),
        rate(format!("{name}: the best, beside RoundRobin"), best, round_robin, Some(2.0)),
    ];
    rows.extend(rates.into_iter().map(|(policy, ours)| rate(format!("{name}: {policy}"), ours, sum, None)));
    rows
}

/// Every policy on equal rails, beside what those carry.
pub fn ranking(name: &str) -> Vec<Row> {
    let sum: f64 = alone().iter().sum();
    let of = |(ways, flag, times): (&str, &str, f64)| {
        let row = |(policy, ours)| rate(format!("{name}, {ways}: {policy}"), ours, times * sum, None);
        policies(&format!("{MIX} {flag}")).into_iter().map(row).collect::<Vec<_>>()
    };
    [("one way", "", 1.0), ("both ways", "-b", 2.0)].into_iter().flat_map(of).collect()
}

pub fn failover(name: &str) -> Vec<Row> {
    let stall = |()| {
        let run = engine::cut_in_mid_stream("node-2");
        assert!(run.finding("Failover").contains("went silent"), "{run:#?}");
        number(&trials(&run.results, "failover")[0]["stallSeconds"])
    };
    vec![under(
        format!("{name}, worst of {RUNS} pulled cables"),
        "s",
        quantile(&[(); RUNS].map(stall), 1.0),
        1.0,
    )]
}
