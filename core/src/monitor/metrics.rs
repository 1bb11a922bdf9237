//! A snapshot in Prometheus's text format. What is unknown has no series.

use std::{
    collections::BTreeMap,
    fmt::{Display, Write},
};

use super::{Reading, Snapshot, Units};
use crate::{
    allocation::{PodName, RailState},
    counters::Counters,
    rate::Gbps,
};

pub const CONTENT_TYPE: &str = "text/plain; version=0.0.4; charset=utf-8";

type Counter = fn(&Counters) -> Option<u64>;
type Rate = fn(&Reading) -> Option<Gbps>;
type Count = fn(&Units) -> usize;
/// A name, its help, and its counters by direction.
type Family = (&'static str, &'static str, &'static [(&'static str, Counter)]);

const COUNTERS: [Family; 6] = [
    (
        "rail_bytes_total",
        "Bytes through the rail's port, headers included.",
        &[("sent", |port| port.sent_bytes), ("received", |port| port.received_bytes)],
    ),
    (
        "rail_pause_frames_total",
        "Ethernet pause frames. Those sent hold the switch back, and those received hold the rail back.",
        &[("sent", |port| port.pauses_sent), ("received", |port| port.pauses_received)],
    ),
    (
        "rail_retransmissions_total",
        "Times that the rail had to send again.",
        &[("", |port| port.retransmissions)],
    ),
    (
        "rail_congestion_marks_total",
        "Packets that arrived with an ECN mark.",
        &[("", |port| port.congestion_marks)],
    ),
    (
        "rail_congestion_notices_total",
        "Congestion notification packets that slowed the rail down.",
        &[("", |port| port.congestion_notices)],
    ),
    (
        "rail_send_waits_total",
        "Ticks in which the port had data and no credit.",
        &[("", |port| port.send_waits)],
    ),
];

const RATES: [(&str, &str, Rate); 4] = [
    ("rail_expected_bytes_per_second", "What the rail should carry alone, each way.", |rail| rail.expected),
    ("rail_measured_bytes_per_second", "What it carried alone in its last qualification.", |rail| {
        rail.measured
    }),
    ("rail_port_bytes_per_second", "The nominal rate at which its port has trained.", |rail| rail.rate),
    ("rail_port_best_bytes_per_second", "The highest nominal rate seen on its port.", |rail| rail.best_rate),
];

const UNITS: [(&str, &str, Count); 3] = [
    ("units_offered", "Healthy units on offer, held or not.", |units| units.offered),
    ("units_free", "Units that the scheduler can still place pods on.", |units| units.free),
    ("units_held", "Units that pods hold, withdrawn ones included.", |units| units.held),
];

pub fn render(Snapshot { node, ready, rails, resources }: &Snapshot) -> String {
    let mut page = Page { text: String::new(), name: "", node: labels(&[("node", node)]) };
    let places: Vec<String> =
        rails.iter().map(|rail| labels(&[("rail", &rail.name), ("domain", &rail.domain.0)])).collect();
    let placed = || rails.iter().zip(&places);
    // Not `pod` and `namespace`, which a scrape sets to the agent's own.
    let holder = |pod: &PodName| labels(&[("holder_namespace", &pod.namespace), ("holder_pod", &pod.name)]);
    let owned: Vec<_> = placed()
        .map(|(rail, place)| (rail, place.clone() + &rail.owner().map(holder).unwrap_or_default()))
        .collect();

    page.family("agent_ready", "Whether the node's RailNode is Ready.");
    page.sample(&[], u8::from(*ready));
    for (name, help, counters) in COUNTERS {
        page.family(name, help);
        for (direction, counter) in counters {
            let direction = labels(&[("direction", direction)]);
            for (rail, owned) in &owned {
                counter(&rail.counters)
                    .into_iter()
                    .for_each(|count| page.sample(&[owned, &direction], count));
            }
        }
    }
    page.family("rail_errors_total", "Errors of the link, by the kernel's name for the counter.");
    for (rail, owned) in &owned {
        for (counter, count) in &rail.counters.errors {
            page.sample(&[owned, &labels(&[("counter", counter)])], count);
        }
    }
    page.family("rail_failed", "Whether the rail was up and has failed.");
    for (rail, owned) in &owned {
        page.sample(&[owned], u8::from(rail.state == RailState::Failed));
    }
    page.family("rail_info", "Always 1. The labels give the rail's PCI address and state.");
    for (rail, place) in placed() {
        let (pci, state) = (rail.id.pci.to_string(), format!("{:?}", rail.state));
        page.sample(&[place, &labels(&[("pci", &pci), ("state", &state)])], 1);
    }
    page.family("rail_holder", "Always 1. There is one for each pod that holds the rail.");
    for (rail, place) in placed() {
        for held in &rail.holders {
            page.sample(&[place, &holder(&held.pod), &labels(&[("resource", &held.resource)])], 1);
        }
    }
    for (name, help, rate) in RATES {
        page.family(name, help);
        for (rail, place) in placed() {
            rate(rail).into_iter().for_each(|rate| page.sample(&[place], bytes_a_second(rate)));
        }
    }
    page.family("domain_uplink_bytes_per_second", "What the domain's rails can carry together, each way.");
    let uplinks: BTreeMap<_, _> =
        rails.iter().filter_map(|rail| Some((&rail.domain.0, rail.uplink?))).collect();
    for (domain, uplink) in uplinks {
        page.sample(&[&labels(&[("domain", domain)])], bytes_a_second(uplink));
    }
    for (name, help, count) in UNITS {
        page.family(name, help);
        for units in resources {
            page.sample(&[&labels(&[("pool", &units.pool), ("resource", &units.resource)])], count(units));
        }
    }
    page.text
}

fn bytes_a_second(rate: Gbps) -> f64 {
    (rate.0 * 1e9 / 8.0).round()
}

/// Each with a comma before it. An empty value is the same to Prometheus as none.
fn labels(pairs: &[(&str, &str)]) -> String {
    let label = |(name, value): &(&str, &str)| {
        format!(",{name}=\"{}\"", value.replace('\\', "\\\\").replace('"', "\\\"").replace('\n', "\\n"))
    };
    pairs.iter().filter(|(_, value)| !value.is_empty()).map(label).collect()
}

struct Page {
    text: String,
    /// Of the family that is being written.
    name: &'static str,
    node: String,
}

impl Page {
    fn family(&mut self, name: &'static str, help: &str) {
        self.name = name;
        let kind = if name.ends_with("_total") { "counter" } else { "gauge" };
        let _ = writeln!(self.text, "# HELP railkeeper_{name} {help}\n# TYPE railkeeper_{name} {kind}");
    }

    fn sample(&mut self, labels: &[&str], value: impl Display) {
        let (name, node) = (self.name, self.node.trim_start_matches(','));
        let _ = writeln!(self.text, "railkeeper_{name}{{{node}{}}} {value}", labels.concat());
    }
}
