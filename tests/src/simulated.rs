//! Simulated nodes, as their agents would show them.

use std::{collections::BTreeMap, convert::Infallible, time::Instant};

use railkeeper_core::{
    allocation::{Allocator, Evidence, Layout, NodeReport, PodName},
    counters::{Counters, LINK_ERRORS},
    machine::builder::{inventory, machine, nic, switch},
    monitor::{self, Holder, Snapshot, metrics},
    pool::Pool,
};
use railkeeper_http::Reply;
use tokio::net::TcpListener;

/// A node with 400 Gb/s rails, two to a switch, that offers the default pools.
pub fn allocator(rails: usize) -> Allocator {
    let at = |bus: usize| format!("{bus:02x}:00.0");
    let switches = (0..rails / 2).map(|index| 16 + index * 8);
    let machine = machine(switches.map(|bus| switch(&at(bus), [nic(&at(bus + 2)), nic(&at(bus + 3))])));
    let mut allocator =
        Allocator { layout: Layout::new(inventory(&machine), &Pool::defaults()), ..Allocator::default() };
    allocator.observe(&Evidence { assignments: Some(Vec::new()), ..Evidence::default() }, Default::default());
    allocator
}

/// A sound node that has every counter. Each rail is held by the pod of that name in the namespace `team`.
pub fn snapshot(node: &str, holders: &[&str]) -> Snapshot {
    let allocator = allocator(holders.len());
    let mut snapshot = Snapshot::of(node, &allocator, &NodeReport::of(&allocator, &BTreeMap::new()));
    snapshot.ready = true;
    for (rail, name) in snapshot.rails.iter_mut().zip(holders) {
        let pod = PodName { namespace: "team".to_owned(), name: name.to_string() };
        rail.holders = vec![Holder { pod, resource: "railkeeper.dev/heavy".to_owned(), exclusive: true }];
        (rail.rate, rail.measured) = (rail.best_rate, rail.expected);
        let zero = Some(0);
        rail.counters = Counters {
            sent_bytes: zero,
            received_bytes: zero,
            retransmissions: zero,
            gaps: zero,
            pauses_sent: zero,
            pauses_received: zero,
            send_waits: zero,
            congestion_marks: zero,
            congestion_notices: zero,
            errors: LINK_ERRORS.map(|(name, _)| (name.to_owned(), 0)).into(),
        };
    }
    snapshot
}

/// What a counter that grows by so much a second has reached.
pub fn count(per_second: f64, seconds: f64) -> Option<u64> {
    Some((per_second * seconds) as u64)
}

/// The same for the bytes of a rate in Gb/s.
pub fn bytes(gbps: f64, seconds: f64) -> Option<u64> {
    count(gbps * 1e9 / 8.0, seconds)
}

/// Serves the node as an agent does. `advance` makes it what it is so many seconds after the start.
pub async fn serve(listener: TcpListener, node: Snapshot, advance: fn(&mut Snapshot, f64)) -> Infallible {
    let start = Instant::now();
    let answer = move |path: String| {
        let (mut node, seconds) = (node.clone(), start.elapsed().as_secs_f64());
        node.rails.iter_mut().for_each(|rail| rail.seconds = seconds);
        advance(&mut node, seconds);
        std::future::ready(match path.as_str() {
            monitor::PATH => Reply::page("application/json", serde_json::to_string(&node).unwrap()),
            _ => Reply::page(metrics::CONTENT_TYPE, metrics::render(&node)),
        })
    };
    railkeeper_http::serve(listener, answer).await
}
