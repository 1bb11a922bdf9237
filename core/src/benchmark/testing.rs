//! Builders for the tests of benchmarks.

use std::collections::BTreeMap;

use proptest::test_runner::{Config, RngSeed};

use super::{
    judge::Judge,
    schedule::Round,
    series::{Point, Recorder, Series},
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
        let switch = format!("0000:{:x}1:00.0", (4 + plane / 2 * 4) % 16);
        Rail {
            id: format!("{:02x}:00.0/1", plane).parse().ok(),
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

/// Cables all of a node's rails to one switch of the fabric.
pub fn on(leaf: &str, mut node: Node) -> Node {
    node.rails.iter_mut().for_each(|rail| rail.leaf = Some(leaf.to_owned()));
    node
}

fn flow(step: &Step, pair: &Pair, gbps: f64) -> Flow {
    let messages_per_second = gbps / step.size.at(1.0).0;
    let end = Outcome {
        poller: Poller { seconds: 2.0, ..Poller::default() },
        port_mtu: 4096,
        messages_per_second,
        uncertainty: 0.005,
        series: Series(vec![Point { end: 2.0, messages: 2.0 * messages_per_second, ..Point::default() }]),
        ..Outcome::default()
    };
    Flow::of(pair.clone(), step.size, &[(end.clone(), end)]).unwrap()
}

/// Follows the schedule, with each flow running steadily at the Gb/s that `model` gives.
pub fn measure(test: &Test, nodes: &[Node], model: impl Fn(&Step, &Pair) -> f64) -> Vec<Measurement> {
    let meetings = schedule::rounds(0, test, &Fleet::new(nodes)).into_iter().flatten();
    let measurement = |step: Step| {
        let flows = step.pairs.iter().map(|pair| flow(&step, pair, model(&step, pair))).collect();
        Measurement { step, attempts: 1, flows, trouble: None }
    };
    meetings.flat_map(|meeting| meeting.steps).map(measurement).collect()
}

/// A whole run, with its retests.
pub struct Run {
    pub rounds: usize,
    pub measurements: Vec<Measurement>,
    pub findings: Vec<Finding>,
}

impl Run {
    pub fn blamed(&self) -> BTreeMap<Site, Cause> {
        let blames = self.findings.iter().filter(|finding| finding.is_blame());
        let site = |finding: &Finding, rail: &String| Site::new(finding.node.clone().unwrap(), rail);
        blames
            .flat_map(|finding| finding.rails.iter().map(move |rail| (site(finding, rail), finding.cause)))
            .collect()
    }
}

/// Runs a test as the coordinator does. `model` gives a pair's rate in a step of a round, or why it has none.
pub fn qualify(
    test: &Test,
    nodes: &[Node],
    model: impl Fn(&Round, &Step, &Pair) -> Result<f64, Cause>,
) -> Run {
    qualify_with(test, nodes, model, |_| ())
}

/// The same, with a change to each flow.
pub fn qualify_with(
    test: &Test,
    nodes: &[Node],
    model: impl Fn(&Round, &Step, &Pair) -> Result<f64, Cause>,
    change: impl Fn(&mut Flow),
) -> Run {
    let (tests, fleet) = (std::slice::from_ref(test), Fleet::new(nodes));
    let attempt = |round: &Round, step: &Step| {
        let one = |pair: &Pair| match model(round, step, pair) {
            Ok(gbps) => Ok(flow(step, pair, gbps)),
            Err(cause) => Err(Trouble { site: pair.from.clone(), fault: Fault::new(cause, "made") }),
        };
        let mut flows = step.pairs.iter().map(one).collect::<Result<Vec<_>, _>>()?;
        flows.iter_mut().for_each(&change);
        Ok(flows)
    };
    let run = |round: &Round, yardstick: &Yardstick| {
        let mut taken = Vec::<Measurement>::new();
        for meeting in round {
            let start = taken.len();
            for step in &meeting.steps {
                let earlier: Vec<&Measurement> = taken[start..].iter().collect();
                let mut attempts =
                    Attempts::new(Judge { test, fleet: &fleet, yardstick, earlier: &earlier }, step);
                taken
                    .extend(std::iter::repeat_with(|| attempts.take(attempt(round, step))).find_map(|it| it));
            }
        }
        taken
    };
    let (plan, yardstick) = (schedule::rounds(0, test, &fleet), Yardstick::of(tests, 0, &fleet, &[]));
    let mut measurements: Vec<Measurement> = plan.iter().flat_map(|round| run(round, &yardstick)).collect();
    let (mut inquiry, mut rounds) = (Inquiry::open(tests, 0, &fleet, &measurements), plan.len());
    while let Some(round) = inquiry.next_round() {
        let taken = run(&round, inquiry.yardstick());
        taken.iter().for_each(|measurement| inquiry.hear(measurement));
        measurements.extend(taken);
        rounds += 1;
    }
    Run { rounds, findings: findings(test, nodes, &measurements), measurements }
}

/// What the hardware of [`node`] gives when nothing is wrong.
pub fn healthy(step: &Step, _: &Pair) -> f64 {
    if step.grouping == Grouping::SameDomain { 197.0 } else { 394.0 }
}

pub fn findings(test: &Test, nodes: &[Node], measurements: &[Measurement]) -> Vec<Finding> {
    judge::findings(std::slice::from_ref(test), &Fleet::new(nodes), measurements)
}
