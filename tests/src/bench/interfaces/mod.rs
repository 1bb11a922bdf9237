//! How long a user waits for each command and each step of the README, on small and large inputs. `CASE=TEXT`
//! runs the cases that have that text in their names.

mod captured;
pub mod fleet;
mod install;

use std::{env, fs};

use railkeeper_tests::{
    cluster,
    lab::{self, NODES},
};
use serde_json::json;

use crate::{Row, quantile, reported, scale};

const RUNS: usize = 5;

type Case = fn() -> Vec<Row>;

const CASES: [(&str, Case); 8] = [
    ("scrape", captured::scrape),
    ("topo and doctor", captured::commands),
    ("import", import),
    ("top and nodes in the lab", in_the_lab),
    ("top and nodes on a simulated fleet", fleet::run),
    ("apply and report in the lab", install::qualify),
    ("apply and report on a simulated fleet", || scale::benchmark("qualification", 100, json!([]))),
    ("helm install", install::helm),
];

pub fn run() -> Vec<Row> {
    let only = env::var("CASE").unwrap_or_default();
    CASES.into_iter().filter(|(name, _)| name.contains(&only)).flat_map(|(_, measure)| measure()).collect()
}

/// The median seconds of `railkeeper` with these arguments, timed in the lab's namespace. A check may fail.
fn seconds(arguments: &str) -> f64 {
    let script = format!(
        "for _ in {{1..{RUNS}}}; do start=$EPOCHREALTIME; railkeeper {arguments} >/dev/null; \
         (($? < 2)) || exit; echo $start $EPOCHREALTIME; done"
    );
    let printed = lab::lab(&["run", "env", "LC_ALL=C", "bash", "-c", &script], "").output();
    let span = |line: &str| {
        let (start, end) = line.split_once(' ').unwrap();
        end.parse::<f64>().unwrap() - start.parse::<f64>().unwrap()
    };
    let times: Vec<f64> = printed.lines().map(span).collect();
    assert_eq!(times.len(), RUNS, "railkeeper {arguments} could not do its job");
    quantile(&times, 0.5)
}

fn command(case: &str, arguments: &str) -> Row {
    reported(case.to_owned(), "ms", seconds(arguments) * 1e3)
}

fn in_the_lab() -> Vec<Row> {
    cluster::reset();
    vec![
        command("--help", "--help"),
        command("completions", "completions bash"),
        command("nodes, the lab", "nodes"),
        command("topo --node, the lab", &format!("topo --node {}", NODES[0])),
        command("top, the lab, with its second of watching", "top"),
    ]
}

fn import() -> Vec<Row> {
    let folder = tempfile::tempdir().unwrap();
    let time = |pools: usize| {
        let pool = |number| json!({"resourceName": format!("pool_{number}"), "rdmaHcaMax": 63, "selectors": {"ifNames": [format!("ib{number}")]}});
        let file = folder.path().join("config.json");
        fs::write(&file, json!({"configList": (0..pools).map(pool).collect::<Vec<_>>()}).to_string())
            .unwrap();
        command(&format!("import, pools: {pools}"), &format!("import {}", file.display()))
    };
    vec![time(1), time(32)]
}
