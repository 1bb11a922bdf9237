//! Each fault ends a run that had a minute to go, with its cause, and leaves nothing behind.

use std::{fs, process::Command, thread};

use railkeeper_tests::{
    engine::{self, BENCH, LISTENER, Run, bench, client},
    lab::{self, NODES, eventually},
};

use super::Undo;

/// A script that waits until its node has a connected queue pair.
pub const UNTIL_CONNECTED: &str =
    "timeout 60 sh -c \"until rdma resource show qp | grep -q 'type RC state RTS'; do sleep 0.2; done\"";

#[track_caller]
pub fn assert_ends_with(run: &Run, code: i32, cause: &str, words: &str) {
    assert!(run.finding(cause).contains(words), "{}", run.finding(cause));
    assert_eq!((run.code, run.flows().len()), (Some(code), 0));
    for node in NODES {
        let left = "rdma resource show qp | grep 'type RC'; rdma resource show mr | grep railkeeper";
        eventually("its queue pairs and regions are gone", || {
            lab::try_on(node, left).stdout.is_empty().then_some(())
        });
    }
}

#[test]
fn a_peer_that_dies_is_named() {
    lab::fault("clear");
    let dying = format!("{BENCH} & {UNTIL_CONNECTED}; kill -KILL $(cat /proc/$!/task/$!/children)");
    assert_ends_with(
        &Run::of(&dying, &client("-D 60")),
        2,
        "WorkerLost",
        "node-2 rxe0:1: its worker has gone",
    );
}

#[test]
fn a_port_that_goes_down_is_blamed_and_its_partner_is_not() {
    lab::fault("clear");
    let run = thread::scope(|scope| {
        scope.spawn(|| {
            lab::on(NODES[1], UNTIL_CONNECTED);
            lab::fault("link-down node-2 0");
        });
        bench("-D 60")
    });
    lab::fault("clear");
    assert_ends_with(&run, 1, "LinkDown", "node-2 rxe0:1: the port is down");
}

#[test]
fn a_low_memlock_limit_is_named_with_its_fix() {
    lab::fault("clear");
    let limited = format!("prlimit --memlock=65536 setpriv --bounding-set -ipc_lock {}", client("-D 60"));
    assert_ends_with(&Run::of(BENCH, &limited), 2, "Memlock", "memlock limit of 64 KiB. Raise it");
}

#[test]
fn a_device_without_atomics_says_so() {
    lab::fault("clear");
    // Soft-RoCE supports every operation, so this has it deny one.
    let source = "#define _GNU_SOURCE\n#include <dlfcn.h>\n#include <infiniband/verbs.h>
        int ibv_query_device(struct ibv_context *context, struct ibv_device_attr *limits) {
            __typeof__(ibv_query_device) *real = dlvsym(RTLD_NEXT, \"ibv_query_device\", \"IBVERBS_1.1\");
            int error = real(context, limits);
            limits->atomic_cap = IBV_ATOMIC_NONE;
            return error;
        }";
    let [code, library] =
        ["c", "so"].map(|kind| format!("{}/no-atomics.{kind}", env!("CARGO_TARGET_TMPDIR")));
    fs::write(&code, source).unwrap();
    assert!(Command::new("cc").args(["-shared", "-fPIC", &code, "-o", &library]).status().unwrap().success());
    let listener = format!("LD_PRELOAD={} {BENCH}", lab::lab(&["copy", &library], "").output());
    let run = Run::of(&listener, &client("--operation fetch-add -D 60"));
    assert_ends_with(&run, 2, "Unsupported", "node-2 rxe0:1: the device does not support atomic operations");
}

#[test]
fn a_small_mtu_is_found_on_a_port_or_on_the_path() {
    lab::fault("clear");
    lab::fault("mtu node-2 0 1500");
    assert!(bench("").finding("MtuMismatch").starts_with("node-2 rxe0:1 has an MTU of 1024"));
    assert_ends_with(&bench("-m 4096 -D 60"), 1, "MtuMismatch", "asks for an MTU of 4096");
    lab::fault("clear");

    let cable = |mtu: u32| lab::run(&format!("ip link set node-2-r0-far mtu {mtu}"));
    let _undo = Undo(|| _ = cable(9000));
    cable(1500);
    assert_ends_with(&bench("-D 60"), 1, "MtuMismatch", "packets of 4096 bytes do not");
}

#[test]
fn a_listener_refuses_more_than_its_limits() {
    lab::fault("clear");
    for (flags, words) in
        [("--max-memory 1M -s 1M", "allows 1 MiB"), ("--max-queue-pairs 4 -q 5", "needs 5 queue pairs")]
    {
        let run = bench(flags);
        assert_ends_with(&run, 2, "Refused", words);
        assert!(run.listener.code == Some(2) && run.listener.stderr.contains(words), "{:#?}", run.listener);
    }
}

#[test]
fn a_slow_rail_fails_and_a_busy_one_is_left_alone() {
    lab::fault("clear");
    lab::fault("slow node-1 0 5");
    let slow = bench("--expect 0.0197 -D 1");
    lab::fault("clear");
    assert!(slow.code == Some(1) && slow.finding("Slow").contains("of the expected 19.7 Mb/s"), "{slow:#?}");

    // Another run is the traffic. It ends when its listener is stopped.
    let other = format!("{BENCH} -p 18516");
    let (first, _) = engine::both(
        &format!("{other} & {BENCH}; kill $!"),
        &format!(
            "{other} -D 60 {LISTENER} >/dev/null & {UNTIL_CONNECTED}; {}; code=$?; wait; exit $code",
            client("")
        ),
    );
    assert!(first.code == Some(2) && first.stdout.contains("of someone else's traffic"), "{first:#?}");
}
