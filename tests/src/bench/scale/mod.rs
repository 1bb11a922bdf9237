//! The operator and a real API server, with simulated nodes and workers. It does not use the lab.

mod nodes;
mod plane;
mod workers;

use std::{
    env,
    thread::sleep,
    time::{Duration, Instant},
};

use kube::{Api, runtime::watcher::Config};
use railkeeper_crds::{RailNode, mirror::Mirror};
use railkeeper_tests::cluster;
use serde_json::{Value, json};
use tokio::runtime::Runtime;

use self::plane::Plane;
use crate::{Row, reported, under};

const REST: Duration = Duration::from_secs(30);
const PATIENCE: Duration = Duration::from_secs(3600);
const MOST_MEBIBYTES: f64 = 200.0;

pub fn run() -> Vec<Row> {
    let mut rows = grow("SCALE_POLICY", "500 5000", policy);
    rows.extend(grow("SCALE_QUALIFY", "100 1000", |nodes| benchmark("qualification", nodes, json!([]))));
    let all_pairs =
        |nodes| benchmark("all pairs", nodes, json!([{"between": "AllPairs", "rails": "Together"}]));
    rows.extend(grow("SCALE_ALL_PAIRS", "64 256", all_pairs));
    rows
}

/// Measures at each of the fleet sizes that a variable lists.
fn grow(variable: &str, default: &str, measure: impl Fn(usize) -> Vec<Row>) -> Vec<Row> {
    let sizes = env::var(variable).unwrap_or_else(|_| default.to_owned());
    let size = |word: &str| word.parse().unwrap_or_else(|_| panic!("{variable} is not a list of numbers"));
    sizes.split_whitespace().map(size).flat_map(measure).collect()
}

struct Fleet {
    // It must stop before the API server does.
    _simulation: Runtime,
    rail_nodes: Mirror<RailNode>,
    plane: Plane,
    size: usize,
}

impl Fleet {
    /// Also gives the seconds from the operator's start until every node has reported.
    fn start(size: usize) -> (Self, f64) {
        let (mut plane, simulation) = (Plane::start(), Runtime::new().unwrap());
        let rail_nodes = simulation.block_on(async {
            let client = plane.client().await;
            nodes::create(client.clone(), size).await;
            tokio::spawn(nodes::beat(client.clone(), size));
            tokio::spawn(nodes::answer(client.clone()));
            tokio::spawn(workers::run(client.clone()));
            Mirror::new(Api::all(client), Config::default())
        });
        plane.start_operator();
        let (fleet, start) = (Self { _simulation: simulation, rail_nodes, plane, size }, Instant::now());
        let seconds = fleet.until_all(start, |node| node.current_status().is_some());
        (fleet, seconds)
    }

    fn until_all(&self, start: Instant, holds: impl Fn(&RailNode) -> bool) -> f64 {
        while self.rail_nodes.all().iter().filter(|node| holds(node)).count() < self.size {
            assert!(start.elapsed() < PATIENCE, "gave up: see target/bench/scale-operator.log");
            sleep(Duration::from_millis(100));
        }
        start.elapsed().as_secs_f64()
    }

    fn apply(&self, kind: &str, spec: Value) {
        self.plane.run(&format!("echo '{}' | kubectl apply -f -", cluster::resource(kind, "scale", spec)));
    }

    fn time(&self, arguments: &str) -> f64 {
        let start = Instant::now();
        self.plane.run(&format!("\"$RAILKEEPER\" {arguments} >printed"));
        start.elapsed().as_secs_f64()
    }

    fn wait(&self, kind: &str, condition: &str) {
        let seconds = PATIENCE.as_secs();
        self.plane
            .run(&format!("kubectl wait {kind}/scale --for=condition={condition} --timeout={seconds}s"));
    }
}

fn policy(size: usize) -> Vec<Row> {
    let (fleet, first) = Fleet::start(size);
    let (plane, case) = (&fleet.plane, |what| format!("{size} nodes: {what}"));
    fleet.apply("RailPolicy", json!({}));
    fleet.wait("railpolicy", "Ready");

    let server_cpu = plane.api_server_cpu_seconds();
    let (written, cpu, start) = (plane.writes().len(), plane.operator_cpu_seconds(), Instant::now());
    fleet.apply("RailPolicy", json!({"pools": [{"name": "edited"}, {"name": "light", "mode": "Shared"}]}));
    let reached = fleet.until_all(start, |node| node.spec.pools[0].name == "edited");
    fleet.wait("railpolicy", "Ready");
    let (ready, edit_cpu) = (start.elapsed().as_secs_f64(), plane.operator_cpu_seconds() - cpu);
    let server_cpu = plane.api_server_cpu_seconds() - server_cpu;
    let writes_since =
        |count| plane.writes().into_iter().skip(count).filter(|to| to != "leases").count() as f64;
    let edit_writes = writes_since(written);

    sleep(Duration::from_secs(2));
    let (written, cpu) = (plane.writes().len(), plane.operator_cpu_seconds());
    sleep(REST);
    let busy = (plane.operator_cpu_seconds() - cpu) / REST.as_secs_f64() * 100.0;
    vec![
        reported(case("operator's start until all have reported"), "s", first),
        under(case("policy edit until every RailNode has it"), "s", reached, 60.0),
        reported(case("policy edit until the policy is Ready"), "s", ready),
        reported(case("policy edit, writes for each node"), "writes", edit_writes / size as f64),
        reported(case("policy edit, operator's CPU for each node"), "ms", edit_cpu * 1e3 / size as f64),
        reported(case("policy edit, API server's CPU for each node"), "ms", server_cpu * 1e3 / size as f64),
        under(case("at rest, writes other than the Lease's"), "writes", writes_since(written), 1.0),
        reported(case("at rest, operator's CPU"), "% of a core", busy),
        reported(case("railkeeper nodes"), "s", fleet.time("nodes")),
        reported(case("railkeeper clean-up"), "s", fleet.time("clean-up -n railkeeper")),
        under(case("operator's peak memory"), "MiB", plane.operator_peak_mebibytes(), MOST_MEBIBYTES),
    ]
}

pub fn benchmark(name: &str, size: usize, tests: Value) -> Vec<Row> {
    let (fleet, _) = Fleet::start(size);
    let (plane, case) = (&fleet.plane, |what| format!("{name} of {size} nodes: {what}"));
    let (cpu, start) = (plane.operator_cpu_seconds(), Instant::now());
    fleet.apply("RailBenchmark", json!({"tests": tests, "gatherSeconds": 1800}));
    fleet.wait("railbenchmark", "Complete");
    let (verdict, cpu) = (start.elapsed().as_secs_f64(), plane.operator_cpu_seconds() - cpu);
    let status =
        plane.run("kubectl get railbenchmark/scale -o 'jsonpath={.status.verdict}: {.status.message}'");
    assert!(status.starts_with("Passed"), "{status}");

    vec![
        reported(case("apply until the verdict"), "s", verdict),
        reported(case("operator's CPU"), "s", cpu),
        reported(case("railkeeper report"), "s", fleet.time("report scale")),
        reported(case("railkeeper report, as HTML too"), "s", fleet.time("report scale --html report.html")),
        under(case("operator's peak memory"), "MiB", plane.operator_peak_mebibytes(), MOST_MEBIBYTES),
    ]
}
