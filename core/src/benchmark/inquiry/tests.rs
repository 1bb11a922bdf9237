//! Made faults in a fleet, and who must get the blame for each.

use proptest::prelude::*;

use crate::{
    benchmark::{Cause::*, Severity::*, schedule::Round, testing::*, *},
    counters::Counters,
    ids::DomainId,
    rate::Gbps,
};

fn fleet(count: u8, rails: u32) -> Vec<Node> {
    (b'a'..b'a' + count).map(|name| node(&char::from(name).to_string(), rails)).collect()
}

fn touches(pair: &Pair, site: &str) -> bool {
    pair.ends().iter().any(|end| end.to_string() == site)
}

/// Everything but information, as severity, cause, and such as `a01`, with `>b` if it names a peer.
fn complaints(run: &Run) -> Vec<(Severity, Cause, String)> {
    let place = |it: &Finding| {
        let peer = it.peer.as_ref().map_or(String::new(), |peer| format!(">{peer}"));
        format!("{}{}{peer}", it.node.as_deref().unwrap_or_default(), it.rails.concat())
    };
    run.findings.iter().filter(|it| it.severity > Info).map(|it| (it.severity, it.cause, place(it))).collect()
}

fn slow(site: &str, gbps: f64) -> impl Fn(&Round, &Step, &Pair) -> Result<f64, Cause> {
    move |_, step, pair| Ok(healthy(step, pair).min(if touches(pair, site) { gbps } else { f64::MAX }))
}

#[test]
fn a_healthy_fleet_needs_no_retest() {
    let run = qualify(&Test::default(), &fleet(5, 4), slow("", 0.0));
    assert_eq!((run.rounds, complaints(&run)), (2, vec![]));
}

#[test]
fn retests_end_soon_and_blame_no_rail_when_a_whole_fleet_is_slow() {
    let nodes: Vec<Node> = (0..128).map(|index| node(&format!("n{index:03}"), 8)).collect();
    let run = qualify(&Test { rails: Some(Rails::Solo), ..Test::default() }, &nodes, |_, _, _| Ok(200.0));
    assert_eq!((Verdict::of(&run.findings), run.blamed().len()), (Verdict::Failed, 0));
    assert!(run.rounds < 40, "{}", run.rounds);
}

#[test]
fn a_borrowed_partners_fault_does_not_fail_the_run() {
    let mut nodes = fleet(4, 2);
    nodes[1..].iter_mut().for_each(|node| (node.partner_only, node.sends_back) = (true, true));
    let run = qualify(&Test::default(), &nodes, slow("b 1", 200.0));
    assert_eq!(complaints(&run), [(Warning, Slow, "b1".into())]);
}

#[test]
fn a_port_with_a_tiny_mtu_is_blamed_even_if_the_cpu_was_busy_too() {
    let busy = |flow: &mut Flow| {
        flow.port_mtus = flow.pair.ends().map(|end| if end.to_string() == "b 0" { 256 } else { 4096 });
        flow.pollers[0].off_cpu_seconds = 0.08 * flow.pollers[0].seconds;
    };
    let run = qualify_with(&Test::default(), &fleet(3, 1), slow("b 0", 320.0), busy);
    assert_eq!(complaints(&run), [(Failure, MtuMismatch, "b0".into())]);
}

#[test]
fn two_nodes_cannot_tell_which_end_is_slow() {
    let run = qualify(&Test::default(), &fleet(2, 2), slow("a 1", 200.0));
    assert_eq!(complaints(&run), [(Failure, Slow, "a1>b".into()), (Failure, Slow, "b1>a".into())]);
}

#[test]
fn a_rail_that_is_slow_in_one_direction_is_found() {
    for (role, site) in [(0, "c 1"), (1, "c 1"), (1, "a 0")] {
        let model = |_: &Round, step: &Step, pair: &Pair| {
            Ok(if pair.ends()[role].to_string() == site { 100.0 } else { healthy(step, pair) })
        };
        let run = qualify(&Test::default(), &fleet(3, 2), model);
        assert_eq!(complaints(&run), [(Failure, Slow, site.replace(' ', ""))]);
    }
}

#[test]
fn an_unreachable_rail_is_blamed_and_its_partners_are_not() {
    let model = |_: &Round, step: &Step, pair: &Pair| {
        if touches(pair, "b 0") { Err(Unreachable) } else { Ok(healthy(step, pair)) }
    };
    let run = qualify(&Test::default(), &fleet(3, 2), model);
    assert_eq!(complaints(&run), [(Failure, Unreachable, "b0".into())]);
}

#[test]
fn a_rail_that_swings_is_blamed_only_after_long_looks() {
    let swing = |flow: &mut Flow| {
        if touches(&flow.pair, "a 0") {
            flow.series = series(8.0, |at| if at % 4.0 < 2.0 { 750_000.0 } else { 75_000.0 });
            flow.swing = flow.series.swing().map(Box::new);
            // The dips delay packets past their timeout, and lose none.
            let read = |retransmissions| Counters { retransmissions, gaps: Some(0), ..Counters::default() };
            flow.counters =
                Some(Box::new([0, 1].map(|_| Readings { before: read(Some(0)), after: read(Some(12)) })));
        }
    };
    let run = qualify_with(&Test::default(), &fleet(3, 2), slow("", 0.0), swing);
    assert_eq!(complaints(&run), [(Failure, Unstable, "a0".into())]);
    assert!(run.measurements.iter().any(|it| it.step.purpose == Purpose::LongLook));
}

#[test]
fn counters_name_the_cause_and_link_errors_need_no_third_node() {
    let errors = Counters { errors: [("symbol_error".to_owned(), 7)].into(), ..Counters::default() };
    let zero = Counters {
        errors: [("symbol_error".to_owned(), 0)].into(),
        retransmissions: Some(0),
        pauses_received: Some(0),
        ..Counters::default()
    };
    for (nodes, after, cause, words) in [
        (2, errors, LinkErrors, "b 1 counted 7 symbol_error"),
        (3, Counters { retransmissions: Some(40), ..Counters::default() }, LinkErrors, "40 retransmissions"),
        (
            3,
            Counters { pauses_received: Some(9), ..Counters::default() },
            Congestion,
            "9 pause frames received",
        ),
    ] {
        let count = |flow: &mut Flow| {
            let read = |site: &Site| Readings {
                before: zero.clone(),
                after: if site.to_string() == "b 1" { after.clone() } else { zero.clone() },
            };
            flow.counters = Some(Box::new(flow.pair.ends().map(read)));
        };
        let run = qualify_with(&Test::default(), &fleet(nodes, 2), slow("b 1", 150.0), count);
        let unproven = (nodes == 2).then(|| (Inconclusive, Skipped, "a1".into()));
        assert_eq!(
            complaints(&run),
            Vec::from_iter([(Failure, cause, "b1".into())].into_iter().chain(unproven))
        );
        assert!(run.findings[0].message.contains(words), "{}", run.findings[0].message);
    }
}

#[test]
fn a_port_a_pcie_link_or_a_missing_rail_stands_out_by_itself() {
    let mut nodes = fleet(5, 4);
    let hardware =
        Hardware { model: Some("15b3:1021".into()), port_gbps: Some(Gbps(400.0)), ..Hardware::default() };
    nodes.iter_mut().flat_map(|node| &mut node.rails).for_each(|rail| rail.hardware = Some(hardware.clone()));
    // Each has been that way since its agent started, so its expected rate is low too.
    nodes[0].rails[1].hardware = Some(Hardware { port_gbps: Some(Gbps(200.0)), ..hardware.clone() });
    let link = Downgraded {
        address: "43:00.0".parse().unwrap(),
        now: "32 GT/s x8".into(),
        capable: "32 GT/s x16".into(),
        gbps: Gbps(228.0),
    };
    nodes[1].rails[2].hardware = Some(Hardware { downgraded: vec![link], ..hardware });
    (nodes[0].rails[1].expected, nodes[1].rails[2].expected) = (Some(Gbps(196.0)), Some(Gbps(196.0)));
    nodes[4].rails.pop();
    let run = qualify(&Test::default(), &nodes, |round, step, pair| {
        Ok(slow("a 1", 196.0)(round, step, pair)?.min(slow("b 2", 196.0)(round, step, pair)?))
    });
    assert_eq!(
        complaints(&run),
        [
            (Failure, MissingRail, "e".into()),
            (Failure, PortBelowRate, "a1".into()),
            (Failure, PcieDowngraded, "b2".into())
        ]
    );
}

#[test]
fn a_buffer_on_the_far_numa_node_is_trouble_in_the_test() {
    let far = |flow: &mut Flow| {
        flow.pollers[0].memory_numa = Some(crate::ids::NumaNode(u32::from(flow.pair.from.node == "a")))
    };
    let model = |_: &Round, _: &Step, pair: &Pair| Ok(if pair.from.node == "a" { 300.0 } else { 394.0 });
    assert_eq!(
        complaints(&qualify_with(&Test::default(), &fleet(2, 1), model, far)),
        [(Inconclusive, FarNuma, "a0>b".into())]
    );
}

#[test]
fn a_users_threshold_and_an_earlier_run_replace_or_add_to_the_hardwares() {
    let at_least = |gbps| Test {
        thresholds: Thresholds { min_gbps: Some(Gbps(gbps)), ..Thresholds::default() },
        ..Test::default()
    };
    assert_eq!(complaints(&qualify(&at_least(250.0), &fleet(3, 1), slow("b 0", 300.0))), []);
    assert_eq!(
        complaints(&qualify(&at_least(390.0), &fleet(3, 1), slow("b 0", 385.0))),
        [(Failure, Slow, "b0".into())]
    );

    let mut nodes = fleet(3, 1);
    for node in &mut nodes {
        node.rails[0] =
            Rail { expected: None, uplink: None, earlier: Some(Gbps(394.0)), ..node.rails[0].clone() };
    }
    assert_eq!(
        complaints(&qualify(&Test::default(), &nodes, slow("b 0", 300.0))),
        [(Failure, Regression, "b0".into())]
    );
}

#[test]
fn a_lone_node_passes_and_says_what_that_leaves_untested() {
    for (rails, is_joined, words) in
        [(4, true, "paths to other nodes"), (4, false, "cables"), (1, false, "cables")]
    {
        let model = |_: &Round, step: &Step, pair: &Pair| {
            if is_joined || pair.is_loop() { Ok(healthy(step, pair)) } else { Err(Unreachable) }
        };
        let run = qualify(&Test::default(), &fleet(1, rails), model);
        assert_eq!(complaints(&run), [(Warning, Skipped, "a".into())]);
        assert!(run.findings[0].message.contains(words));
    }
}

/// Node a, with b and c borrowed for it.
fn borrowing(mut nodes: Vec<Node>) -> Vec<Node> {
    nodes[1..].iter_mut().for_each(|node| (node.partner_only, node.sends_back) = (true, true));
    nodes
}

#[test]
fn a_node_that_is_tested_by_itself_is_held_to_its_look_alikes_too() {
    let run = qualify(&Test::default(), &borrowing(fleet(3, 8)), slow("a 1", 368.0));
    assert_eq!(complaints(&run), [(Failure, Slow, "a1".into())]);
}

#[test]
fn a_rail_that_no_partner_can_keep_up_with_is_tested_against_itself() {
    let mut nodes = borrowing(vec![node("a", 2), node("b", 1), node("c", 1)]);
    nodes[1..].iter_mut().for_each(|node| node.rails[0].expected = Some(Gbps(100.0)));
    let run = qualify(&Test::default(), &nodes, |_, _, pair| {
        Ok(if pair.is_loop() && pair.from.rail == "1" { 394.0 } else { 99.0 })
    });
    assert_eq!(complaints(&run), [(Failure, Slow, "a0>a".into()), (Warning, Skipped, "a".into())]);
}

/// Nodes a and c are on switch x, and the rest on y. All that a round sends from one to the other shares `gbps`.
fn thin_uplink(gbps: f64) -> impl Fn(&Round, &Step, &Pair) -> Result<f64, Cause> {
    let way = |pair: &Pair| pair.ends().map(|site| ["a", "c"].contains(&site.node.as_str()));
    move |round, step, pair| {
        let crosses = |step: &Step| step.pairs.iter().any(|pair| way(pair)[0] != way(pair)[1]);
        let meetings = round.iter().filter(|meeting| meeting.steps.iter().any(crosses)).count();
        let sharers = meetings * step.pairs.iter().filter(|other| way(other) == way(pair)).count();
        Ok(healthy(step, pair).min(if way(pair)[0] == way(pair)[1] {
            f64::MAX
        } else {
            gbps / sharers as f64
        }))
    }
}

fn wired(nodes: Vec<Node>) -> Vec<Node> {
    nodes
        .into_iter()
        .map(|node| on(if ["a", "c"].contains(&node.name.as_str()) { "x" } else { "y" }, node))
        .collect()
}

#[test]
fn a_thin_uplink_is_blamed_on_the_fabric() {
    let all_pairs = Test { between: Between::AllPairs, ..Test::default() };
    let run = qualify(&all_pairs, &wired(fleet(4, 4)), thin_uplink(100.0));
    assert_eq!(complaints(&run), [(Failure, ThinUplink, String::new())]);
    assert!(run.findings[0].message.starts_with("the link between switches x and y is too thin"));

    // With no wiring, a meets b and c meets d.
    let run = qualify(&Test::default(), &fleet(4, 1), thin_uplink(100.0));
    assert_eq!(complaints(&run), [(Failure, ThinUplink, String::new())]);

    let run = qualify(&Test::default(), &wired(fleet(3, 2)), thin_uplink(100.0));
    assert_eq!(
        complaints(&run),
        [(Failure, ThinUplink, String::new()), (Inconclusive, Skipped, "b01".into())]
    );
}

#[test]
fn an_uplink_that_only_the_benchmarks_own_load_fills_fails_nothing() {
    let all_pairs = Test { between: Between::AllPairs, ..Test::default() };
    for (test, nodes) in [(all_pairs, wired(fleet(4, 4))), (Test::default(), fleet(4, 4))] {
        let run = qualify(&test, &nodes, thin_uplink(800.0));
        assert_eq!(complaints(&run), [(Warning, ThinUplink, String::new())]);
    }
}

/// Every rail seems to be a domain of its own.
fn flat(mut nodes: Vec<Node>) -> Vec<Node> {
    for rail in nodes.iter_mut().flat_map(|node| &mut node.rails) {
        (rail.domain, rail.switch) = (DomainId(rail.name.clone()), None);
    }
    nodes
}

/// Pairs for which `link` gives the same value share `gbps`.
fn sharing<K: PartialEq>(
    gbps: f64,
    link: impl Fn(&Pair) -> Option<K>,
) -> impl Fn(&Round, &Step, &Pair) -> Result<f64, Cause> {
    move |_, step, pair| {
        let sharers =
            step.pairs.iter().filter(|other| link(other).is_some() && link(other) == link(pair)).count();
        Ok(f64::min(394.0, gbps / sharers as f64))
    }
}

fn plane(site: &Site) -> u32 {
    site.rail.parse().unwrap()
}

#[test]
fn hidden_groups_take_a_few_steps_each_whatever_their_link_carries() {
    for (size, gbps, groups) in
        [(2, 394.0, vec!["a01", "a23", "a45", "a67"]), (4, 788.0, vec!["a0123", "a4567"])]
    {
        let link = |pair: &Pair| (pair.from.node == "a").then(|| plane(&pair.from) / size);
        let run = qualify(&Test::default(), &flat(fleet(3, 8)), sharing(gbps, link));
        let expected: Vec<_> =
            groups.iter().map(|group| (Failure, HiddenContention, (*group).to_owned())).collect();
        assert_eq!(complaints(&run), expected);
        let searches = run.measurements.iter().filter(|it| it.step.purpose == Purpose::Search).count();
        assert_eq!(searches, 1 + 3 * groups.len());
    }
}

#[test]
fn a_partners_visible_domains_do_not_hide_a_nodes_own() {
    let mut nodes = fleet(3, 4);
    nodes[1] = flat(vec![nodes[1].clone()]).remove(0);
    let link = |pair: &Pair| Some((pair.from.node.clone(), plane(&pair.from) / 2));
    let run = qualify(&Test::default(), &nodes, sharing(394.0, link));
    assert_eq!(
        complaints(&run),
        [(Failure, HiddenContention, "b01".into()), (Failure, HiddenContention, "b23".into())]
    );
}

#[test]
fn contention_at_the_partner_or_in_the_fabric_is_not_the_senders() {
    let at_b = |pair: &Pair| (pair.to.node == "b" && plane(&pair.to) < 2).then_some(0u32);
    let in_two_planes = |pair: &Pair| (plane(&pair.from) < 2).then_some(0u32);
    let out_of_a = |pair: &Pair| (pair.from.node == "a").then_some(0u32);
    for link in [&at_b as &dyn Fn(&Pair) -> Option<u32>, &in_two_planes, &out_of_a] {
        let run = qualify(&Test::default(), &flat(fleet(3, 4)), sharing(394.0, link));
        assert_eq!(
            (Verdict::of(&run.findings), run.blamed().len()),
            (Verdict::Failed, 0),
            "{:#?}",
            run.findings
        );
    }
}

proptest! {
    #![proptest_config(seeded())]

    #[test]
    fn exactly_the_slow_rail_is_blamed(count in 3..8u8, which in 0..8u8, rail in 0..4u32, gbps in 20.0..355.0, all in any::<bool>()) {
        let site = format!("{} {rail}", char::from(b'a' + which % count));
        let test = Test { between: if all { Between::AllPairs } else { Between::Nodes }, rails: Some(Rails::SoloThenTogether), ..Test::default() };
        let run = qualify(&test, &fleet(count, 4), slow(&site, gbps));
        prop_assert_eq!(complaints(&run), [(Failure, Slow, site.replace(' ', ""))]);
    }
}
