//! Builders for the tests of this module.

use proptest::test_runner::{Config, RngSeed};

use super::{
    series::{Recorder, Series},
    *,
};
use crate::{
    ids::{DomainId, NumaNode},
    rate::Gbps,
};

pub fn seeded() -> Config {
    Config { rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..Config::with_cases(64) }
}

/// A node whose rails are named 0, 1, …, and sit two to a switch. Rails and uplinks carry 400 Gb/s.
pub fn node(name: &str, rails: u32) -> Node {
    let rail = |plane: u32| {
        let switch = format!("0000:{}1:00.0", 4 + plane / 2 * 4);
        Rail {
            name: plane.to_string(),
            plane,
            switch: switch.parse().ok(),
            domain: DomainId(switch),
            numa: Some(NumaNode(plane / 2)),
            expected: Some(Gbps(400.0)),
            uplink: Some(Gbps(400.0)),
            ..Rail::default()
        }
    };
    Node::new(name, (0..rails).map(rail).collect())
}

/// Messages that complete ten times a second, at a rate that depends on the time.
pub fn series(seconds: f64, rate: impl Fn(f64) -> f64) -> Series {
    let mut recorder = Recorder::default();
    for tenth in 0..(seconds * 10.0) as u32 {
        recorder.record(f64::from(tenth + 1) / 10.0, (rate(f64::from(tenth) / 10.0) / 10.0) as u64);
    }
    recorder.finish()
}

/// Follows the schedule, with each flow running steadily at the Gb/s that `model` gives.
pub fn measure(test: &Test, nodes: &[Node], model: impl Fn(&Step, &Pair) -> f64) -> Vec<Measurement> {
    let flow = |step: &Step, pair: &Pair| {
        let messages_per_second = model(step, pair) / step.size.at(1.0).0;
        let end = Outcome {
            poller: Poller { seconds: 2.0, ..Poller::default() },
            port_mtu: 4096,
            messages_per_second,
            uncertainty: 0.005,
            series: series(2.0, |_| messages_per_second),
            ..Outcome::default()
        };
        Flow::of(pair.clone(), step.size, &[(end.clone(), end)]).unwrap()
    };
    let meetings = schedule::rounds(0, test, &Fleet::new(nodes)).into_iter().flatten();
    let measurement = |step: Step| {
        let flows = step.pairs.iter().map(|pair| flow(&step, pair)).collect();
        Measurement { step, attempts: 1, flows, trouble: None }
    };
    meetings.flat_map(|meeting| meeting.steps).map(measurement).collect()
}

/// What the hardware of [`node`] gives when nothing is wrong.
pub fn healthy(step: &Step, _: &Pair) -> f64 {
    if step.grouping == Grouping::SameDomain { 197.0 } else { 394.0 }
}

pub fn findings(test: &Test, nodes: &[Node], measurements: &[Measurement]) -> Vec<Finding> {
    judge::findings(std::slice::from_ref(test), &Fleet::new(nodes), measurements)
}
