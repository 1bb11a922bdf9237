use std::{
    collections::{BTreeMap, BTreeSet},
    time::Duration,
};

use super::*;
use crate::{
    allocation::{Allocator, Assignment, Evidence, Layout, NodeReport, PodName, RailState},
    machine::{
        Machine,
        builder::{inventory, machine, nic, switch},
    },
    pool::Pool,
    rate::Gbps,
};

fn pod(name: &str) -> PodName {
    PodName { namespace: "team".to_owned(), name: name.to_owned() }
}

/// With pods of another plugin, each of which has a device ID and a device node.
fn snapshot_of(machine: &Machine, pods: &[(&str, &str, &str)]) -> Snapshot {
    let mut allocator =
        Allocator { layout: Layout::new(inventory(machine), &Pool::defaults()), ..Allocator::default() };
    let assignment = |(name, id, node): &(&str, &str, &str)| Assignment {
        pod_uid: name.to_string(),
        resource: "rdma/other".to_owned(),
        ids: vec![id.to_string()],
        rdma_nodes: vec![node.to_string()],
        ..Assignment::default()
    };
    let evidence = Evidence {
        assignments: Some(pods.iter().map(assignment).collect()),
        live_pods: Some(pods.iter().map(|(name, ..)| (name.to_string(), pod(name))).collect()),
        listing: None,
    };
    allocator.observe(&evidence, Duration::ZERO);
    Snapshot::of("node-a", &allocator, &NodeReport::of(&allocator, &BTreeMap::new()))
}

/// The first two rails share a 456 Gb/s uplink, and the last two share nothing.
fn server() -> Machine {
    machine([switch("41:00.0", [nic("43:00.0"), nic("44:00.0")]), nic("81:00.0"), nic("91:00.0")])
}

/// Each rail's holder, if it has one, and what it sends in Gb/s. `change` edits the later readings.
fn watch(rails: [(&str, f64); 4], change: impl Fn(&mut [Reading])) -> Vec<Activity> {
    let mut earlier = snapshot_of(&server(), &[]);
    for (reading, (holder, _)) in earlier.rails.iter_mut().zip(rails) {
        let holder = Some(holder).filter(|name| !name.is_empty());
        reading.holders.extend(holder.map(|name| Holder {
            pod: pod(name),
            resource: "r".to_owned(),
            exclusive: true,
        }));
        let counters = &mut reading.counters;
        [counters.sent_bytes, counters.received_bytes, counters.retransmissions] = [Some(0); 3];
        [counters.pauses_sent, counters.pauses_received, counters.congestion_notices] = [Some(0); 3];
        counters.errors.insert("symbol_error".to_owned(), 5);
    }
    let mut later = earlier.clone();
    for (reading, (_, gbps)) in later.rails.iter_mut().zip(rails) {
        (reading.seconds, reading.counters.sent_bytes) = (2.0, Some((gbps * 2e9 / 8.0) as u64));
    }
    change(&mut later.rails);
    Activity::between(&earlier, later)
}

fn causes(rails: Vec<Activity>) -> Vec<(String, Kind)> {
    explain(rails, None).into_iter().filter_map(|rail| Some((rail.rail, rail.cause?.kind))).collect()
}

fn only(rail: usize, kind: Kind) -> Vec<(String, Kind)> {
    vec![(format!("mlx5_{rail}:1"), kind)]
}

#[test]
fn a_job_at_half_speed_is_told_which_neighbour_has_the_rest_of_its_uplink() {
    let rails = watch([("job", 228.0), ("noisy", 228.0), ("job", 390.0), ("", 0.0)], |_| {});
    let shown = explain(rails, Some(&[pod("job")].into()));
    let cause = Cause {
        kind: Kind::Neighbour,
        message: "50% of the 456 Gb/s uplink of 0000:41:00.0 goes to pod team/noisy on mlx5_1:1".to_owned(),
        neighbours: vec![pod("noisy")],
    };
    let story = |rail: &Activity| (rail.rail.clone(), rail.cause.clone());
    assert_eq!(
        shown.iter().map(story).collect::<Vec<_>>(),
        [("mlx5_0:1".to_owned(), Some(cause)), ("mlx5_2:1".to_owned(), None)]
    );
    assert_eq!(
        (shown[0].sent.unwrap().to_string(), shown[0].uplink_use.unwrap().round()),
        ("228 Gb/s".to_owned(), 1.0)
    );
}

#[test]
fn a_sender_that_holds_nothing_is_a_neighbour_too() {
    let shown = explain(watch([("job", 200.0), ("", 250.0), ("", 0.0), ("", 0.0)], |_| {}), None);
    assert!(
        shown[0].cause.as_ref().unwrap().message.ends_with("a process that is no known holder on mlx5_1:1")
    );
}

#[test]
fn nobody_is_blamed_while_the_uplink_has_room_or_the_two_go_opposite_ways() {
    assert_eq!(causes(watch([("job", 150.0), ("other", 150.0), ("", 0.0), ("", 0.0)], |_| {})), []);
    let receives = |rails: &mut [Reading]| rails[1].counters.received_bytes = Some(75_000_000_000);
    assert_eq!(causes(watch([("job", 300.0), ("other", 0.0), ("", 0.0), ("", 0.0)], receives)), []);
}

#[test]
fn a_jobs_own_rails_filling_their_uplink_is_explained_and_is_no_problem() {
    let found = causes(watch([("job", 228.0), ("job", 228.0), ("", 0.0), ("", 0.0)], |_| {}));
    assert_eq!(found, [only(0, Kind::OwnRails), only(1, Kind::OwnRails)].concat());
    assert!(!Kind::OwnRails.is_problem() && Kind::Behind.is_problem());
}

#[test]
fn each_counter_points_at_its_own_cause() {
    let slow = |change: fn(&mut Reading)| {
        causes(watch([("", 0.0), ("", 0.0), ("job", 200.0), ("job", 390.0)], |rails| change(&mut rails[2])))
    };
    assert_eq!(slow(|rail| rail.state = RailState::Failed), only(2, Kind::Failed));
    assert_eq!(
        slow(|rail| _ = rail.counters.errors.insert("symbol_error".to_owned(), 6)),
        only(2, Kind::LinkErrors)
    );
    assert_eq!(slow(|rail| rail.rate = Some(Gbps(200.0))), only(2, Kind::SlowPort));
    assert_eq!(slow(|rail| rail.counters.pauses_sent = Some(9000)), only(2, Kind::SlowHost));
    assert_eq!(slow(|rail| rail.counters.retransmissions = Some(3)), only(2, Kind::Loss));
    assert_eq!(slow(|rail| rail.counters.pauses_received = Some(9000)), only(2, Kind::Congestion));
    assert_eq!(slow(|rail| rail.counters.congestion_notices = Some(9000)), only(2, Kind::Congestion));
    assert_eq!(slow(|rail| rail.expected = Some(Gbps(205.0))), only(2, Kind::NarrowLink));
    assert_eq!(slow(|rail| rail.counters.pauses_received = Some(4)), only(2, Kind::Behind));
    assert_eq!(slow(|rail| rail.counters.sent_bytes = Some(0)), only(2, Kind::Idle));
}

#[test]
fn congestion_control_at_full_rate_is_no_cause_and_a_full_shared_rail_names_its_holders() {
    let rails = [("", 0.0), ("", 0.0), ("job", 390.0), ("", 0.0)];
    assert_eq!(causes(watch(rails, |rails| rails[2].counters.congestion_notices = Some(9000))), []);
    let guest = Holder { pod: pod("guest"), resource: "light".to_owned(), exclusive: false };
    assert_eq!(causes(watch(rails, |rails| rails[2].holders.push(guest.clone()))), only(2, Kind::SharedRail));
}

#[test]
fn a_rail_that_was_renamed_or_a_clock_that_was_set_back_gives_no_rate() {
    let rails =
        watch([("job", 100.0); 4], |rails| (rails[0].name, rails[1].seconds) = ("new:1".to_owned(), -1.0));
    assert_eq!(rails.iter().map(|rail| rail.sent.is_some()).collect::<Vec<_>>(), [false, false, true, true]);
}

#[test]
fn another_plugins_pods_are_found_by_device_id_or_by_device_node() {
    let pods = [
        ("by-id", "0000:43:00.0", "/dev/infiniband/uverbs0"),
        ("by-node", "7", "/dev/infiniband/uverbs1"),
        ("all", "8", "/dev/infiniband"),
    ];
    let snapshot = snapshot_of(&server(), &pods);
    let names =
        |rail: &Reading| rail.holders.iter().map(|holder| &*holder.pod.name).collect::<Vec<_>>().join(" ");
    assert_eq!(
        snapshot.rails.iter().map(names).collect::<Vec<_>>(),
        ["all by-id", "all by-node", "all", "all"]
    );
    let owners: Vec<_> = snapshot.rails.iter().map(|rail| rail.owner().map(|pod| &*pod.name)).collect();
    assert_eq!(owners, [Some("by-id"), None, Some("all"), Some("all")]);
}

#[test]
fn virtual_functions_appear_once_held_and_share_the_rate_of_their_port() {
    let machine = machine([nic("43:00.0").rate(100.0).vfs(8)]);
    let held = machine.ports[3].id.pci.to_string();
    let snapshot = snapshot_of(&machine, &[("job", &held, "")]);
    let rails: Vec<_> = snapshot.rails.iter().map(|rail| (rail.is_virtual, rail.uplink)).collect();
    assert_eq!(rails, [(false, Some(Gbps(99.4))), (true, Some(Gbps(99.4)))]);
}

#[test]
fn metrics_name_the_holder_keep_names_as_text_and_leave_the_unknown_out() {
    let mut snapshot = snapshot_of(&server(), &[("job", "0000:43:00.0", "")]);
    snapshot.rails[0].counters.sent_bytes = Some(7);
    snapshot.rails[1].name = "a\"} 1\nb\\".to_owned();
    let page = metrics::render(&snapshot);
    let samples: Vec<&str> = page.lines().filter(|line| !line.starts_with('#')).collect();
    for expected in [
        r#"railkeeper_rail_bytes_total{node="node-a",rail="mlx5_0:1",domain="0000:41:00.0",holder_namespace="team",holder_pod="job",direction="sent"} 7"#,
        r#"railkeeper_rail_failed{node="node-a",rail="a\"} 1\nb\\",domain="0000:41:00.0"} 0"#,
        r#"railkeeper_domain_uplink_bytes_per_second{node="node-a",domain="0000:41:00.0"} 57000000000"#,
        r#"railkeeper_units_free{node="node-a",pool="heavy",resource="railkeeper.dev/heavy"} 2"#,
    ] {
        assert!(samples.contains(&expected), "{expected} is not in\n{page}");
    }
    assert_eq!(samples.iter().filter(|line| line.contains("_total")).count(), 1);
    assert_eq!(samples.iter().collect::<BTreeSet<_>>().len(), samples.len());
}
