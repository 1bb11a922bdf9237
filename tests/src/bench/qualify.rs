//! The default qualification of two nodes, beside a careful perftest script that takes the same steps.

use std::{thread, time::Instant};

use railkeeper_tests::{
    benchmark,
    cluster::{self, each},
    engine::number,
    lab::{self, NODES},
};
use serde_json::{Value, json};

use crate::{Row, quantile, under};

const RUNS: usize = 3;
/// The lab's rails are too slow for perftest's own size and depth.
const PERFTEST: &str = "ib_write_bw -x 1 -s 16384 -t 8 -F -D 5 --output=bandwidth";
const FIRST_PORT: usize = 18600;
const MEGABITS_IN_A_MEBIBYTE: f64 = 8.388_608;

/// In seconds.
struct Times {
    whole: f64,
    measuring: f64,
}

pub fn run() -> Vec<Row> {
    let runs: Vec<(Times, Value)> = (0..RUNS).map(|_| qualify()).collect();
    let steps = each(&runs[RUNS - 1].1["measurements"]).iter().filter(|step| step["purpose"].is_null());
    let steps: Vec<&[Value]> = steps.map(|step| each(&step["flows"])).collect();
    cluster::reset();
    let (theirs, rates) = script(&steps);

    // A bridge does not promise fair shares, so rails that ran together are compared by their total.
    let mut differences = Vec::new();
    for (flows, rates) in steps.iter().zip(&rates) {
        let ours: f64 = flows.iter().map(|flow| 1e3 * number(&flow["gbps"])).sum();
        println!("{} and {} more: {ours:.2} Mb/s, perftest {rates:.2?}", flows[0]["from"], flows.len() - 1);
        // Now and then perftest fails to calibrate its clock, and prints a rate of 0.
        if rates.len() == flows.len() && rates.iter().all(|rate| *rate > 0.0) {
            differences.push(100.0 * (ours / rates.iter().sum::<f64>() - 1.0).abs());
        }
    }
    assert!(2 * differences.len() > steps.len(), "perftest gave too few rates");
    let faster = |case: &str, of: fn(&Times) -> f64, goal: f64| {
        let ours = quantile(&runs.iter().map(|(times, _)| of(times)).collect::<Vec<_>>(), 0.5);
        let (baseline, met) = (Some(of(&theirs)), Some(ours * goal <= of(&theirs)));
        Row { case: case.to_owned(), unit: "s", ours, baseline, goal: format!("{goal}x faster"), met }
    };
    let apart = |which| format!("rates apart, {which} of {} steps", differences.len());
    vec![
        faster("kubectl apply to verdict", |times| times.whole, 2.0),
        faster("measuring", |times| times.measuring, 5.0),
        under(apart("median"), "%", quantile(&differences, 0.5), 2.0),
        under(apart("worst"), "%", quantile(&differences, 1.0), 2.0),
    ]
}

fn qualify() -> (Times, Value) {
    cluster::reset();
    let nodes = json!({"key": "kubernetes.io/hostname", "operator": "In", "values": NODES});
    let began = Instant::now();
    benchmark::create("qualify", json!({"nodeSelector": {"matchExpressions": [nodes]}}));
    lab::run("kubectl wait railbenchmark/qualify --for=jsonpath={.status.phase}=Running --timeout=180s");
    let running = Instant::now();
    lab::run("kubectl wait railbenchmark/qualify --for=condition=Complete --timeout=480s");
    let times = Times { whole: began.elapsed().as_secs_f64(), measuring: running.elapsed().as_secs_f64() };
    let report = benchmark::report("qualify");
    println!(
        "railkeeper: {} in {:.1} s, {:.1} s of them measuring",
        report["verdict"], times.whole, times.measuring
    );
    assert_eq!(report["verdict"], "Passed", "{:#}", report["findings"]);
    (times, report)
}

/// Gives the Mb/s of each flow. The script has every advantage: it runs on the nodes with no pod to start, all
/// its servers start at once, and each node's clients run from one login.
fn script(steps: &[&[Value]]) -> (Times, Vec<Vec<f64>>) {
    let mut ports = FIRST_PORT..;
    let steps: Vec<Vec<(&Value, usize)>> =
        steps.iter().map(|flows| flows.iter().zip(&mut ports).collect()).collect();
    let command = |flow: &Value, end: &str, pollers: &str, port: usize| {
        let device = flow[end]["rail"].as_str().unwrap().trim_end_matches(":1");
        format!("timeout 300 taskset -c {} {PERFTEST} -d {device} -p {port}", flow[pollers][0]["cpu"])
    };
    let served =
        |node: &'static str| steps.iter().flatten().filter(move |(flow, _)| flow["to"]["node"] == node);

    let began = Instant::now();
    thread::scope(|scope| {
        for node in NODES {
            let servers =
                served(node).map(|(flow, port)| command(flow, "to", "targetPollers", *port) + " & ");
            let servers: String = servers.collect();
            scope.spawn(move || lab::try_on(node, &(servers + "wait")));
        }
        for node in NODES {
            let listening = format!(
                "[ $(ss -Hltn sport ge {FIRST_PORT} sport lt 19000 | wc -l) -ge {} ]",
                served(node).count()
            );
            lab::on(node, &format!("for try in $(seq 600); do {listening} && exit; sleep 0.1; done; exit 1"));
        }
        let (measuring, mut rates) = (Instant::now(), vec![Vec::new(); steps.len()]);
        for (node, server) in NODES.into_iter().zip(["10.77.0.12", "10.77.0.11"]) {
            let mut clients = String::new();
            for (index, flows) in
                steps.iter().enumerate().filter(|(_, flows)| flows[0].0["from"]["node"] == node)
            {
                for (flow, port) in flows {
                    clients +=
                        &format!("echo {index} $({} {server}) & ", command(flow, "from", "pollers", *port));
                }
                clients += "wait\n";
            }
            for line in lab::on(node, &clients).lines() {
                let words: Vec<&str> = line.split_whitespace().collect();
                let mebibytes = words.get(1..).and_then(|rest| rest.last()?.parse().ok()).unwrap_or(0.0);
                rates[words[0].parse::<usize>().unwrap()].push(mebibytes * MEGABITS_IN_A_MEBIBYTE);
            }
        }
        (Times { whole: began.elapsed().as_secs_f64(), measuring: measuring.elapsed().as_secs_f64() }, rates)
    })
}
