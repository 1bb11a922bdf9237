//! The traffic engine on real verbs: from `railkeeper bench`, and the same from a RailBenchmark.

mod faults;
mod patterns;

use std::collections::BTreeSet;

use railkeeper_tests::{
    benchmark,
    cluster::{self, each},
    engine::{self, BENCH, LISTENER, Run, bench, client, number},
    lab::{self, NODES},
};
use serde_json::{Value, json};

/// What the lab's shaped uplinks carry, as payload.
const UPLINK_GBPS: f64 = 0.0197;

/// The shaper sets this rate, not the speed of the machine.
#[track_caller]
fn assert_fills_the_uplink(flow: &Value) {
    assert!((number(&flow["gbps"]) / UPLINK_GBPS - 1.0).abs() < 0.1, "{}: {}", flow["from"], flow["gbps"]);
}

#[track_caller]
fn assert_ordered(latency: &Value) {
    let times = ["min", "median", "p99", "p999", "max"].map(|name| number(&latency[name]));
    assert!(times[0] > 0.0 && times.is_sorted(), "{latency}");
}

/// Runs a command when dropped, to undo what `lab fault clear` does not know of.
struct Undo<F: Fn()>(F);

impl<F: Fn()> Drop for Undo<F> {
    fn drop(&mut self) {
        self.0();
    }
}

#[test]
fn every_operation_moves_its_bytes_and_a_clean_run_has_no_finding() {
    lab::fault("clear");
    for flags in
        ["--operation read", "--operation send -b", "-d rxe1 -i 1 -x 1 -q 5 -t 16 -s 128K -F --report_gbits"]
    {
        let run = bench(&format!("{flags} --expect {UPLINK_GBPS}"));
        run.assert_clean();
        assert_eq!(run.flows().len(), if flags.ends_with("-b") { 2 } else { 1 });
        run.flows().into_iter().for_each(assert_fills_the_uplink);
    }
    for operation in ["fetch-add", "compare-swap", "send"] {
        let run = bench(&format!("--operation {operation} --measure message-rate -n 700 -q 3"));
        assert_eq!(run.code, Some(0), "{run:#?}");
        let counted: f64 =
            each(&run.flows()[0]["series"]).iter().map(|point| number(&point["messages"])).sum();
        assert_eq!(counted, 2100.0);
    }
}

#[test]
fn latency_has_percentiles_from_empty_messages_up_whether_it_spins_or_sleeps() {
    lab::fault("clear");
    for (flags, sizes) in [
        ("--operation write --sizes 0..2 --poll", 3),
        ("--operation write -s 4096 -e", 1),
        ("--operation send --sizes 0..1", 2),
        ("--operation read", 1),
        ("--operation fetch-add", 1),
    ] {
        let run = bench(&format!("--measure latency -n 20 {flags}"));
        assert_eq!((run.code, run.flows().len()), (Some(0), sizes), "{run:#?}");
        for flow in run.flows() {
            assert_eq!(flow["latency"]["samples"], 20);
            assert_ordered(&flow["latency"]);
        }
    }
}

#[test]
fn the_mtu_traffic_class_and_huge_pages_reach_the_wire_and_the_kernel() {
    lab::fault("clear");
    assert!(bench("--use_hugepages").finding("SetupFailed").contains("vm.nr_hugepages"));
    let reserve = |pages: u32| NODES.map(|node| lab::on(node, &format!("sysctl vm.nr_hugepages={pages}")));
    let _undo = Undo(|| _ = (reserve(0), lab::try_run("nft delete table bridge engine")));
    reserve(4);
    // A payload of 1,024 bytes, with IP, UDP and transport headers and a checksum.
    lab::run(
        "nft 'add table bridge engine; add chain bridge engine count { type filter hook prerouting priority 0; }; \
         add rule bridge engine count iifname node-1-r0-far ip dscp 40 ip length 1068 counter'",
    );
    assert_eq!(bench("--use_hugepages -m 1024 --tclass 160 -S 3 -q 1 -n 4").code, Some(0));
    // The first packet of each message is longer.
    let counted = lab::run("nft list table bridge engine");
    assert!(counted.contains(&format!("packets {} ", 4 * 63)), "{counted}");
}

#[test]
fn two_nics_of_one_host_test_each_other_where_the_fabric_joins_them() {
    lab::fault("clear");
    let local = || lab::try_on(NODES[0], &format!("{BENCH} --local -d rxe0 -d rxe2 --rails solo -o json"));
    let apart = local();
    assert!(apart.code == Some(2) && apart.stdout.contains("test it against another"), "{apart:#?}");

    lab::fault("join on");
    let results: Value = local().output().parse().unwrap();
    lab::fault("clear");
    let flows = engine::flows(&results);
    assert_eq!(flows.iter().map(|flow| &flow["to"]["rail"]).collect::<Vec<_>>(), ["rxe2:1", "rxe0:1"]);
    flows.into_iter().for_each(assert_fills_the_uplink);
}

#[test]
fn a_sweep_finds_a_dip_only_where_there_is_one() {
    lab::fault("clear");
    let sweep = "--sizes 4096..4100";
    bench(sweep).assert_clean();

    // On this cable a short packet takes as long as a full one, so four more bytes halve the rate.
    lab::fault("slow node-1 0 10");
    lab::run("tc qdisc replace dev node-1-r0-near root tbf rate 10mbit burst 9100 limit 32m mpu 4200");
    let run = bench(sweep);
    lab::fault("clear");
    let dip = run.finding("SizeDip");
    assert!(dip.contains("4100 B is") && dip.contains("slower than 4 KiB"), "{dip}");
}

#[test]
fn a_rail_that_swings_is_unstable_and_a_steady_one_is_not() {
    lab::fault("clear");
    let steady = bench("-D 3 -s 16K");
    assert!(steady.results["findings"].to_string().matches("Failure").count() == 0, "{steady:#?}");
    assert!(each(&steady.flows()[0]["series"]).len() >= 10);

    lab::fault("unstable node-1 0 on");
    let run = bench("-D 8 -s 16K");
    lab::fault("clear");
    assert!(run.finding("Unstable").contains("swings between"));
    assert_eq!((run.code, &run.results["rails"][0]["soloGbps"]), (Some(1), &Value::Null));
}

#[test]
fn placements_put_threads_where_they_say_and_tell_the_bridge_from_the_core() {
    lab::fault("clear");
    let run = bench("-d rxe0 -d rxe1 --placements far-numa,shared-core");
    let together = |placement: &str| -> Vec<(u64, u64)> {
        let is_it = |it: &&Value| it["grouping"] == "SameDomain" && it["placement"] == placement;
        let flows = each(&each(&run.results["measurements"]).iter().find(is_it).unwrap()["flows"]);
        let place =
            |poller: &Value| (poller["cpu"].as_u64().unwrap(), poller["memoryNuma"].as_u64().unwrap());
        flows.iter().map(|flow| place(&flow["pollers"][0])).collect()
    };
    // The NICs are on NUMA node 0, which has CPUs 0 to 2.
    assert_eq!(together("Local"), [(1, 0), (2, 0)]);
    assert_eq!(together("FarNUMA"), [(3, 1), (4, 1)]);
    assert_eq!(together("SharedCore"), [(1, 0), (1, 0)]);
    assert!(
        run.results["findings"].to_string().contains("the bridge is the limit"),
        "{:#}",
        run.results["findings"]
    );
    assert!(run.finding("SharedUplink").contains("0000:41:00.0"));
}

#[test]
fn a_thread_sweep_gives_each_thread_a_core_and_frees_each_steps_queue_pairs() {
    lab::fault("clear");
    let count = "rdma resource show qp | grep -c 'type RC'";
    let watching = format!("{BENCH} & while kill -0 $! 2>/dev/null; do {count}; sleep 0.3; done; wait $!");
    let run = Run::of(&watching, &client("--threads 1,2 -q 3 -s 16K -D 1500ms"));
    assert!(run.finding("ThreadCount").contains("with 2 threads"));
    let pollers = &run.flows()[1]["pollers"];
    assert_ne!(pollers[0]["cpu"], pollers[1]["cpu"]);
    assert_eq!(run.listener.stdout.lines().map(|count| count.parse::<u32>().unwrap()).max(), Some(6));
}

#[test]
fn an_endless_run_reports_until_it_is_interrupted() {
    lab::fault("clear");
    let three_reports = format!(
        "out=$(mktemp); {BENCH} --run_infinitely -D 1 {LISTENER} >$out & \
         while kill -0 $! && [ $(wc -l <$out) -lt 3 ]; do sleep 0.2; done; kill -INT $!; wait $! && cat $out && rm $out"
    );
    let printed = engine::both(BENCH, &three_reports).0.output();
    assert!(
        printed.lines().filter(|line| line.contains("64 KiB") && line.contains("MiB/s")).count() >= 3,
        "{printed}"
    );
}

#[test]
fn a_rail_benchmark_runs_the_same_tests() {
    cluster::reset();
    let tests = json!([
        {"operation": "Send", "measure": "Latency", "iterations": 10},
        {"operation": "Read", "sweep": {"from": "32Ki", "to": "64Ki"}, "rails": "Together", "iterations": 4},
        {"operation": "FetchAdd", "measure": "MessageRate", "direction": "BothWays", "iterations": 50},
        {"rails": "Together", "placements": ["FarNUMA"], "iterations": 4},
    ]);
    let status = benchmark::run("operations", json!({"tests": tests}));
    let results = benchmark::report("operations");
    let flows = engine::flows(&results);
    assert_eq!(flows.len(), 8 + 16 + 8 + 16, "{status:#}");
    // Rails 0 and 1 are beside CPUs 0 to 2.
    let is_far = |flow: &&&serde_json::Value| {
        let is_first = flow["from"]["rail"].as_str().unwrap() < "rxe2";
        is_first != (flow["pollers"][0]["cpu"].as_u64().unwrap() < 3)
    };
    assert_eq!(flows[32..].iter().filter(is_far).count(), 8, "{status:#}");
    flows[..8].iter().for_each(|flow| assert_ordered(&flow["latency"]));
    assert!(lab::try_run("railkeeper report operations").stdout.contains("Send latency"));
}

#[test]
#[ignore = "too long for CI"]
fn a_rail_benchmark_gets_huge_pages_and_a_core_for_each_thread_of_a_sweep() {
    cluster::reset();
    let nodes = cluster::get("nodes");
    let nodes: Vec<&str> =
        each(&nodes["items"]).iter().map(|node| node["metadata"]["name"].as_str().unwrap()).collect();
    // A kubelet counts huge pages when it starts.
    let reserve = |pages: usize| {
        for node in &nodes {
            lab::on(node, &format!("sysctl vm.nr_hugepages={pages}"));
            lab::fault(&format!("kubelet-restart {node}"));
        }
        for node in &nodes {
            let capacity =
                format!("kubectl get node {node} -o jsonpath={{.status.allocatable.hugepages-2Mi}}");
            lab::until_prints(&capacity, &if pages == 0 { "0".into() } else { format!("{}Mi", 2 * pages) });
            cluster::wait_for_allocatable(node, "railkeeper.dev/heavy", 2);
        }
    };
    let _undo = Undo(|| reserve(0));
    reserve(16);
    let test = json!({"hugePages": true, "threads": [1, 2], "rails": "Solo", "messageSize": "16Ki", "duration": "500ms"});
    let status = benchmark::run("threads", json!({"tests": [test]}));
    let results = benchmark::report("threads");
    let cores = |flow: &Value| {
        each(&flow["pollers"]).iter().map(|it| it["cpu"].to_string()).collect::<BTreeSet<_>>().len()
    };
    let cores: Vec<usize> = engine::flows(&results).into_iter().map(cores).collect();
    assert!(cores.len() >= 16 && cores.chunks(2).all(|sweep| sweep == [1, 2]), "{cores:?} {status:#}");
    assert!(status["findings"].to_string().contains("with 2 threads"), "{status:#}");
}

#[test]
#[ignore = "too long for CI"]
fn every_size_up_to_8_mib_arrives() {
    lab::fault("clear");
    lab::fault("uplinks unshaped");
    for (flags, sizes) in
        [("--operation write", 23), ("--operation read", 23), ("--operation send --measure latency", 25)]
    {
        let run = bench(&format!("-a -n 5 {flags}"));
        assert_eq!(run.flows().len(), sizes, "{:#}", run.results["findings"]);
    }
    lab::fault("clear");
}

#[test]
#[ignore = "too long for CI"]
fn a_soak_keeps_a_bounded_series_that_covers_all_of_it() {
    lab::fault("clear");
    let run = bench("-D 90 -s 16K");
    let series = each(&run.flows()[0]["series"]);
    assert!((100..=256).contains(&series.len()) && number(&series.last().unwrap()["end"]) >= 90.0);
    assert_fills_the_uplink(run.flows()[0]);
}
