//! Large windows, many origins, multi-rail policies, failover and the ring.

use std::thread;

use railkeeper_tests::{
    benchmark,
    cluster::{self, each},
    engine::{self, BENCH, LISTENER, Run, TWO_SWITCHES, bench, client, number, trials},
    lab::{self, NODES},
};
use serde_json::{Value, json};

use super::{
    UPLINK_GBPS, Undo, assert_ordered,
    faults::{UNTIL_CONNECTED, assert_ends_with},
};

/// A policy's rate, in uplinks.
#[track_caller]
fn reached(results: &Value, policy: &str, striped: bool) -> f64 {
    let all = trials(results, "multiRail");
    let found = all.iter().find(|it| it["policy"] == policy && it["striped"] == striped);
    number(&found.unwrap_or_else(|| panic!("no {policy} in {:#}", results["findings"]))["gbps"]) / UPLINK_GBPS
}

#[track_caller]
fn sizes(results: &Value) -> Vec<u64> {
    trials(results, "window").iter().map(|window| window["size"].as_u64().unwrap() >> 20).collect()
}

#[test]
fn a_window_is_swept_and_its_bytes_are_checked_in_either_direction() {
    lab::fault("clear");
    for (flags, wanted) in [("--window 1M..3M", &[1, 2, 3][..]), ("--window 32M --operation read", &[32])] {
        let run = bench(&format!("{flags} -s 16K -D 300ms"));
        assert_eq!((run.code, &sizes(&run.results)[..]), (Some(0), wanted), "{run:#?}");
        assert!(trials(&run.results, "window").iter().all(|window| number(&window["registerSeconds"]) > 0.0));
    }
}

#[test]
fn a_window_that_does_not_fit_is_refused_before_it_is_allocated() {
    lab::fault("clear");
    let generous = format!("{BENCH} --max-memory 1T");
    assert_ends_with(
        &Run::of(&generous, &client("--window 64G")),
        2,
        "Refused",
        "of free memory, and the node has",
    );
    let limited = format!("prlimit --memlock=8388608 setpriv --bounding-set -ipc_lock {BENCH}");
    assert_ends_with(&Run::of(&limited, &client("--window 64M")), 2, "Memlock", "memlock limit of 8 MiB");
}

#[test]
#[ignore = "too long for CI"]
fn a_window_above_2_gib_is_verified_at_its_far_end() {
    lab::fault("clear");
    let run = bench("--max-memory 3G --window 2064M -D 1");
    assert_eq!((run.code, sizes(&run.results)), (Some(0), vec![2064]), "{run:#?}");
    assert!(
        run.finding("Window").contains("The device refuses a region of 2 GiB, so it took 3 of up to 1 GiB")
    );
}

#[test]
#[ignore = "too long for CI"]
fn a_sweep_reports_a_cliff_only_where_there_is_one() {
    lab::fault("clear");
    let sweep = || bench("--window 8M..32M -s 16K -D 4");
    let flat = sweep();
    assert_eq!(each(&flat.results["findings"]).len(), 1, "{:#}", flat.results["findings"]);

    // Soft-RoCE has no cache of translations to outgrow, so the rail is slowed when the last window appears.
    let run = thread::scope(|scope| {
        scope.spawn(|| {
            let appears = "until rdma resource show mr | grep -q 'mrlen 33554432'; do sleep 0.1; done";
            lab::on(NODES[1], &format!("timeout 100 sh -c \"{appears}\""));
            lab::fault("slow node-1 0 3");
        });
        sweep()
    });
    lab::fault("clear");
    assert!(
        run.finding("WindowCliff").contains("once the window passes 16 MiB"),
        "{:#}",
        run.results["findings"]
    );
}

#[test]
fn a_hundred_origins_on_two_nodes_share_a_lock_and_their_sums_are_right() {
    lab::fault("clear");
    // The second listener is on the target's node, and has half of the origins.
    let run = Run::of(
        &format!("{BENCH} -p 18516 & {BENCH}; wait"),
        &format!("{} {LISTENER}:18516", client("--many-to-one 101 --mix 1,1,2 --exclusive 25 -s 256 -D 3")),
    );
    assert_eq!(run.code, Some(0), "{run:#?}");
    let figures = trials(&run.results, "manyToOne")[0];
    assert_eq!(each(&figures["nodes"]).iter().map(|node| &node["origins"]).collect::<Vec<_>>(), [51, 50]);
    assert!(number(&figures["accumulated"]) > 0.0 && number(&figures["fairness"]) > 0.0, "{figures:#}");
    assert_ordered(&figures["sharedLock"]);
    assert_ordered(&figures["exclusiveLock"]);
}

#[test]
fn with_one_slow_rail_a_dynamic_policy_beats_round_robin() {
    lab::fault("clear");
    lab::fault("slow node-1 2 2");
    let flags = "--policies round-robin,local-dynamic --message-sizes 4K,16K --striping never -D 1";
    let run = bench(&format!("{TWO_SWITCHES} --multi-rail {flags}"));
    lab::fault("clear");
    let [fixed, dynamic] = ["RoundRobin", "LocalDynamic"].map(|policy| reached(&run.results, policy, false));
    assert!(fixed < 0.3 && dynamic > 2.0 * fixed, "{fixed} and {dynamic}");
    assert!(run.finding("MultiRail").contains("one way: LocalDynamic at"), "{run:#?}");
}

#[test]
#[ignore = "too long for CI"]
fn striping_gives_one_sender_both_rails_and_every_policy_runs_both_ways() {
    lab::fault("clear");
    let one =
        bench(&format!("{TWO_SWITCHES} --multi-rail --policies modulo --senders 1 --message-sizes 64K"));
    let [whole, striped] = [false, true].map(|striped| reached(&one.results, "Modulo", striped));
    assert!((0.9..1.1).contains(&whole) && striped > 1.7, "{whole} and {striped}");

    let both =
        bench(&format!("{TWO_SWITCHES} --multi-rail -b --message-sizes 4K,64K --striping always -D 1"));
    assert_eq!((both.code, trials(&both.results, "multiRail").len()), (Some(0), 6), "{both:#?}");
    // Each rail goes one way only.
    assert!((1.6..2.2).contains(&reached(&both.results, "Static", true)), "{}", both.finding("MultiRail"));
    assert!(reached(&both.results, "LocalDynamic", true) > 2.5, "{}", both.finding("MultiRail"));
}

#[test]
#[ignore = "too long for CI"]
fn a_receiver_that_two_nodes_ask_for_one_rail_refuses_one() {
    lab::fault("clear");
    let flags = format!("{TWO_SWITCHES} --multi-rail --policies dynamic --message-sizes 32K -D 1");
    let run = Run::of(
        &format!("{BENCH} {TWO_SWITCHES} -p 18516 & {BENCH} {TWO_SWITCHES}; wait"),
        &format!("{} {LISTENER}:18516", client(&flags)),
    );
    assert_eq!(run.code, Some(0), "{run:#?}");
    assert!(number(&trials(&run.results, "multiRail")[0]["refusals"]) > 0.0, "{run:#?}");
}

#[test]
fn when_a_cable_is_pulled_the_other_rail_takes_over_and_every_byte_arrives() {
    lab::fault("clear");
    let run = engine::cut_in_mid_stream("node-2");
    let figures = trials(&run.results, "failover")[0];
    assert!(run.finding("Failover").starts_with("node-1 rxe0:1 to node-2 rxe0:1 went silent"), "{run:#?}");
    let outage = each(&figures["outages"]).iter().find(|outage| outage["until"].is_null()).unwrap();
    assert!(number(&outage["resent"]) > 0.0 && number(&figures["stallSeconds"]) > 0.0, "{figures:#}");
    assert!(run.code == Some(0) && number(&figures["verifiedBytes"]) > 1e6, "{run:#?}");
}

#[test]
#[ignore = "too long for CI"]
fn failover_survives_the_senders_port_and_is_inconclusive_if_no_rail_dies() {
    lab::fault("clear");
    assert!(engine::cut_in_mid_stream("node-1").finding("Failover").contains("rxe0:1 went silent"));
    let calm = bench(&format!("{TWO_SWITCHES} --failover -D 1"));
    assert!(calm.code == Some(2) && calm.finding("Failover").starts_with("no rail died"), "{calm:#?}");
}

#[test]
#[ignore = "too long for CI"]
fn a_stream_ends_with_the_cause_when_it_loses_a_rail_that_it_cannot_do_without() {
    lab::fault("clear");
    for (flags, rails) in [("--multi-rail --policies round-robin", &[2][..]), ("--failover", &[0, 2])] {
        let run = thread::scope(|scope| {
            scope.spawn(|| {
                lab::on(NODES[1], &format!("{UNTIL_CONNECTED}; sleep 1"));
                rails.iter().for_each(|rail| lab::fault(&format!("link-down node-2 {rail}")));
            });
            bench(&format!("{TWO_SWITCHES} {flags} -D 60"))
        });
        lab::fault("clear");
        assert_ends_with(&run, 1, "LinkDown", "node-2 rxe2:1: the port is down");
    }
}

#[test]
fn a_ring_goes_at_the_pace_of_its_slowest_link_and_names_it() {
    lab::fault("clear");
    lab::fault("slow node-2 2 4");
    let run = bench(&format!("{TWO_SWITCHES} --ring -s 16K -D 1"));
    lab::fault("clear");
    let ring = trials(&run.results, "ring")[0];
    let (slowest, links) = (&ring["links"][0], each(&ring["links"]).len());
    let named = format!("The slowest link is {} rxe2:1 to", slowest["from"]["node"].as_str().unwrap());
    assert!(run.finding("Ring").contains(&named) && run.finding("Slow").contains("rxe2:1 holds its ring"));
    assert_eq!((links, number(&ring["busGbps"])), (4, 2.0 * number(&slowest["gbps"])));
    assert!(number(&slowest["gbps"]) < 0.005, "{slowest:#}");
}

#[test]
#[ignore = "too long for CI"]
fn a_rail_benchmark_runs_a_window_many_origins_and_a_ring() {
    cluster::reset();
    let tests = json!([
        {"window": {"from": "32Mi", "size": "64Mi"}, "target": NODES[0], "plane": 2},
        {"manyToOne": {"origins": 100}, "duration": "3s"},
        {"ring": true},
    ]);
    let status = benchmark::run("patterns", json!({"tests": tests}));
    let results = benchmark::report("patterns");
    println!("{}", lab::try_run("railkeeper report patterns").stdout);
    assert_eq!((&status["verdict"], sizes(&results)), (&json!("Passed"), vec![32, 64]), "{status:#}");
    assert_eq!(trials(&results, "window")[0]["flow"]["to"], json!({"node": NODES[0], "rail": "rxe2:1"}));
    assert_eq!(trials(&results, "manyToOne")[0]["origins"], 100);
    // Four rails share two uplinks.
    let bus = number(&trials(&results, "ring")[0]["busGbps"]) / UPLINK_GBPS;
    assert!((1.6..2.1).contains(&bus), "{status:#}");

    let status = benchmark::run("vast", json!({"tests": [{"window": {"size": "1Ti"}}]}));
    assert!(
        status["verdict"] == "Inconclusive" && status["message"].to_string().contains("memory"),
        "{status:#}"
    );
}

/// Compares two policies, and has a drill, on one worker for each node.
#[track_caller]
fn assert_one_worker_streams_on_all_four_rails() {
    let tests = json!([
        {"multiRail": {"policies": ["Static", "Hybrid"], "sizes": ["4Ki", "64Ki"], "striping": "Never"}, "duration": "1s"},
        {"failover": {"drill": true}, "messageSize": "16Ki"},
    ]);
    let status = benchmark::run("streams", json!({"tests": tests}));
    println!("{}", lab::try_run("railkeeper report streams").stdout);
    assert_eq!(status["verdict"], "Passed", "{status:#}");
    let results = benchmark::report("streams");
    let used = |it: &&Value| each(&it["railGbps"]).iter().map(|rate| number(rate) > 0.0).collect::<Vec<_>>();
    let used: Vec<_> = trials(&results, "multiRail").iter().map(used).collect();
    assert_eq!(used, [[true, false, true, false], [true; 4]]);
    assert!(status["findings"].to_string().contains("rxe0:1 went silent"), "{status:#}");
}

#[test]
#[ignore = "too long for CI"]
fn one_worker_holds_every_unit_where_the_topology_manager_allows_it() {
    cluster::reset();
    let status = benchmark::run("strict", json!({"tests": [{"multiRail": {}}]}));
    assert!(status["message"].to_string().contains("TopologyAffinityError"), "{status:#}");

    let _undo = Undo(|| lab::fault("clear"));
    for node in each(&cluster::get("nodes")["items"]) {
        let name = node["metadata"]["name"].as_str().unwrap();
        lab::fault(&format!("kubelet-policy {name} static best-effort"));
        cluster::wait_for_allocatable(name, "railkeeper.dev/heavy", 2);
    }
    assert_one_worker_streams_on_all_four_rails();
}

#[test]
#[ignore = "too long for CI"]
fn one_worker_claims_every_unit_of_a_dra_pool() {
    cluster::reset();
    cluster::use_dra();
    assert_one_worker_streams_on_all_four_rails();
    cluster::reset();
}
