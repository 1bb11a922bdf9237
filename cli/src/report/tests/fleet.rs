//! Made-up results of a fleet of any size, with one fault of each of several kinds.

use railkeeper_bench::Results;
use railkeeper_core::{
    benchmark::{
        latency::Latency,
        series::{Point, Series},
        *,
    },
    counters::Counters,
    fabric::Wiring,
    ids::{DomainId, NumaNode},
    machine::LinkType,
    rate::Gbps,
};
use serde_json::json;

const RAILS: usize = 8;

fn node(name: String) -> Node {
    let rail = |plane: u32| {
        let bus = 0x18 + plane / 2 * 0x30;
        let switch = format!("0000:{bus:02x}:00.0");
        let hardware = Hardware {
            model: Some("15b3:1021".into()),
            product: Some("400G adapter".into()),
            part_number: Some("PN-400".into()),
            serial_number: Some(format!("SN-{name}-{plane}")),
            firmware: Some("28.39.1002".into()),
            link_type: Some(LinkType::InfiniBand),
            port_gbps: Some(Gbps(400.0)),
            ..Hardware::default()
        };
        Rail {
            id: format!("0000:{:02x}:00.0", bus + 2 + plane % 2)
                .parse()
                .ok()
                .map(|pci| railkeeper_core::ids::RailId { pci, port: 1 }),
            name: format!("mlx5_{plane}:1"),
            plane,
            switch: switch.parse().ok(),
            domain: DomainId(switch),
            numa: Some(NumaNode(plane / 4)),
            expected: Some(Gbps(397.6)),
            uplink: Some(Gbps(456.0)),
            hardware: Some(hardware),
            ..Rail::default()
        }
    };
    let rails = (0..RAILS as u32).map(rail).collect();
    Node::new(name, rails)
}

pub fn step(test: usize, grouping: Grouping, size: Size, flows: Vec<(Pair, f64)>) -> Measurement {
    let pairs = flows.iter().map(|(pair, _)| pair.clone()).collect();
    let flow = |(pair, gbps): (Pair, f64)| {
        let end = Outcome {
            poller: Poller { cpu: 3, memory_numa: Some(NumaNode(0)), ..Poller::default() },
            messages_per_second: gbps / size.at(1.0).0,
            uncertainty: 0.004,
            ..Outcome::default()
        };
        Flow::of(pair, size, &[(end.clone(), end)]).unwrap()
    };
    let step = Step {
        test,
        grouping,
        size,
        threads: 1,
        placement: Placement::Local,
        pairs,
        purpose: Purpose::Planned,
    };
    Measurement { step, attempts: 1, flows: flows.into_iter().map(flow).collect(), trouble: None }
}

/// Nodes pair with their neighbours, and some of them across the fleet. Of every 97, the second has a slow
/// mlx5_3. Also, the first has an mlx5_0 that swings with the second's, and the last an mlx5_7 that is in use.
pub fn fleet(count: usize, name: impl Fn(usize) -> String) -> Results {
    let tests =
        json!([{}, {"measure": "Latency"}, {"sweep": {"from": 64}}, {"duration": "60s", "rails": "Solo"}]);
    let mut results = Results::nothing(Cause::NothingMeasured, "");
    results.tests = serde_json::from_value(tests).unwrap();
    results.nodes = (0..count).map(|index| node(name(index))).collect();
    results.nodes[count - 1].rails[7].unavailable = Some("pod default/train-0 is using its domain".into());
    let per_leaf = if count > 64 { 20 } else { 2 };
    let places: std::collections::BTreeMap<String, usize> =
        (0..count).map(|index| (name(index), index / per_leaf)).collect();
    let labels = |node: &str| {
        [
            ("leaf".into(), format!("leaf-{}", places[node])),
            ("spine".into(), format!("spine-{}", places[node] / 10)),
        ]
        .into()
    };
    let wiring = Wiring { labels: vec!["leaf".into(), "spine".into()], ..Wiring::default() };
    results.fabric = wiring.place(&mut results.nodes.iter_mut().collect::<Vec<_>>(), labels).0;

    let site = |node: usize, plane: usize| Site::new(name(node), format!("mlx5_{plane}:1"));
    let pair = |from, to, plane| Pair { from: site(from, plane), to: site(to, plane) };
    let is_slow = |node: usize, plane| node % 97 == 1 && plane == 3;
    let rate = |from, to, plane| match is_slow(from, plane) || is_slow(to, plane) {
        true => 212.0,
        false => 392.0 + ((from * 7 + plane * 3) % 5) as f64,
    };
    let (size, mut taken, mut findings) = (Size(64 << 10), Vec::new(), Vec::new());
    for from in 0..count {
        let to = if from % 4 < 2 { from ^ 1 } else { (from * 37 + 2) % count };
        let to = if to == from { (from + 2) % count } else { to };
        let planes: Vec<usize> = (0..RAILS - usize::from(from == count - 1 || to == count - 1)).collect();
        taken.extend(planes.iter().map(|plane| {
            step(0, Grouping::Solo, size, vec![(pair(from, to, *plane), rate(from, to, *plane))])
        }));
        for domain in planes.chunks_exact(2) {
            let flows =
                domain.iter().map(|plane| (pair(from, to, *plane), rate(from, to, *plane).min(226.0)));
            taken.push(step(0, Grouping::SameDomain, size, flows.collect()));
            let sites = [site(from, domain[0]), site(from, domain[1])];
            let message = format!(
                "{} and {} share an uplink: 394 Gb/s each alone, 226 Gb/s each together",
                sites[0], sites[1].rail
            );
            findings.push(Finding::new(Severity::Info, Cause::SharedUplink, message).at(&sites));
        }
        let mut timed = step(1, Grouping::Solo, Size(2), vec![(pair(from, to, 0), 0.0)]);
        let median = if from / per_leaf == to / per_leaf { 1.6 } else { 2.4 };
        timed.flows[0].latency = Some(Box::new(Latency {
            samples: 9000,
            min: 1.5,
            median,
            p99: 3.0,
            p999: 4.0,
            max: 9.0,
            uncertainty: 0.0,
        }));
        taken.push(timed);
    }
    for (from, bytes) in
        (0..count.min(12)).flat_map(|from| results.tests[2].sizes().into_iter().map(move |it| (from, it)))
    {
        let gbps = rate(from, from, 3) * bytes.0 as f64 / (bytes.0 + 2000 + 300 * from as u64) as f64;
        taken.push(step(2, Grouping::Solo, bytes, vec![(pair(from, (from + 2) % count, 3), gbps)]));
    }

    for slow in (1..count).step_by(97) {
        let mut retest = step(0, Grouping::Solo, size, vec![(pair(slow, slow + 1, 3), 211.0)]);
        let reading = |sent, errors| Counters {
            sent_bytes: Some(sent),
            errors: [("symbol_error".to_owned(), errors), ("link_downed".to_owned(), 0)].into(),
            ..Counters::default()
        };
        let near = Readings { before: reading(9_000_000_000, 12), after: reading(35_000_000_000, 4107) };
        (retest.step.purpose, retest.flows[0].counters) =
            (Purpose::Retest, Some(Box::new([near, Readings::default()])));
        let mut cleared = step(0, Grouping::Solo, size, vec![(pair(slow - 1, slow + 1, 3), 394.0)]);
        cleared.step.purpose = Purpose::Retest;
        taken.extend([retest, cleared]);
        let message = format!(
            "{} reached 212 Gb/s, 53% of the expected 398 Gb/s, and counted 4095 symbol errors. Reseat or replace its cable",
            site(slow, 3)
        );
        findings.push(Finding::new(Severity::Failure, Cause::LinkErrors, message).at([&site(slow, 3)]));
    }

    let mut soak = step(3, Grouping::Solo, size, vec![(pair(0, 1, 0), 340.0)]);
    let point = |second: u32| {
        let gbps = if second % 20 >= 16 { 90.0 } else { 392.0 };
        Point {
            start: second.into(),
            end: (second + 1).into(),
            messages: gbps / size.at(1.0).0,
            extremes: None,
        }
    };
    soak.flows[0].series = Series((0..60).map(point).collect());
    soak.flows[0].swing = soak.flows[0].series.swing().map(Box::new);
    taken.extend([soak, step(3, Grouping::Solo, size, vec![(pair(0, 1, 1), 393.0)])]);
    let message = format!("{} swings between 392 Gb/s and 90.0 Gb/s. Look for congestion", pair(0, 1, 0));
    findings.push(Finding::new(Severity::Failure, Cause::Unstable, message).between(&pair(0, 1, 0)));
    let held = site(count - 1, 7);
    let message = format!("{held} went untested, because pod default/train-0 is using its domain");
    findings.push(Finding::new(Severity::Warning, Cause::Skipped, message).at([&held]));

    (results.measurements, results.findings) = (taken, Vec::new());
    results.add(findings);
    results
}
