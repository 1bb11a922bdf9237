//! Made faults, and what the judge must say of each.

use proptest::prelude::*;

use super::super::{Cause::*, Severity::*, testing::*, *};

fn two_nodes() -> [Node; 2] {
    [node("a", 4), node("b", 4)]
}

/// The findings that are more than information, as severity, cause, node and rails.
fn complaints(nodes: &[Node], measurements: &[Measurement]) -> Vec<(Severity, Cause, String)> {
    let findings = findings(&Test::default(), nodes, measurements).into_iter();
    let place = |finding: &Finding| finding.node.clone().unwrap_or_default() + &finding.rails.concat();
    findings.filter(|finding| finding.severity > Info).map(|it| (it.severity, it.cause, place(&it))).collect()
}

fn with_slow_a1(nodes: &[Node], gbps: f64) -> Vec<Measurement> {
    measure(&Test::default(), nodes, |step, pair| {
        if pair.from.to_string() == "a 1" { gbps.min(healthy(step, pair)) } else { healthy(step, pair) }
    })
}

#[test]
fn a_shared_uplink_passes_with_a_finding_that_names_the_switch() {
    let (test, nodes) = (Test::default(), two_nodes());
    let measurements = measure(&test, &nodes, healthy);
    let found = findings(&test, &nodes, &measurements);
    assert_eq!((Verdict::of(&found), found.len()), (Verdict::Passed, 4));
    assert_eq!(
        found[0].message,
        "a 0 and 1 share the uplink of switch 0000:41:00.0: 394 Gb/s each alone, 197 Gb/s each together. \
         Give them to one heavy job, as an Isolated pool does"
    );
    let row = &RailSummary::of(&[test], &Fleet::new(&nodes), &measurements)[0];
    let rates =
        [row.solo_gbps, row.together_gbps, row.across_domains_gbps].map(|rate| rate.unwrap().0.round());
    assert_eq!(rates, [394.0, 197.0, 394.0]);
}

#[test]
fn a_slow_pair_is_retested_then_named_and_neither_end_is_blamed() {
    let (test, nodes) = (Test::default(), two_nodes());
    let measurements = with_slow_a1(&nodes, 300.0);
    let judge = judge::Judge {
        test: &test,
        fleet: &Fleet::new(&nodes),
        yardstick: &Yardstick::default(),
        earlier: &[],
    };
    assert_eq!((judge.doubts(&measurements[0]), judge.doubts(&measurements[1])), (false, true));
    assert_eq!(complaints(&nodes, &measurements), [(Failure, Slow, "a1".into())]);
    assert_eq!(findings(&test, &nodes, &measurements)[0].peer.as_deref(), Some("b"));
}

#[test]
fn a_starved_poller_is_inconclusive_unless_the_rail_is_slower_than_that_explains() {
    let nodes = [node("a", 2), node("b", 2)];
    for (gbps, expected) in [(300.0, (Inconclusive, PollerStarved)), (197.0, (Failure, Slow))] {
        let mut measurements = with_slow_a1(&nodes, gbps);
        measurements[1].flows[0].pollers[0].off_cpu_seconds = 0.3;
        assert_eq!(complaints(&nodes, &measurements), [(expected.0, expected.1, "a1".into())]);
    }
}

#[test]
fn a_rail_that_beats_its_expected_rate_is_not_judged_by_it() {
    let mut nodes = [node("a", 1), node("b", 1)];
    let misreported = Some(crate::rate::Gbps(58.0));
    nodes
        .iter_mut()
        .for_each(|node| (node.rails[0].expected, node.rails[0].uplink) = (misreported, misreported));
    let (test, measurements) = (Test::default(), measure(&Test::default(), &nodes, healthy));
    assert_eq!(
        complaints(&nodes, &measurements),
        ["a0", "b0"].map(|rail| (Warning, AboveExpected, rail.into()))
    );

    let mut slower = measurements[0].clone();
    slower.flows[0].gbps.0 = 40.0;
    let doubts = |earlier| {
        judge::Judge { test: &test, fleet: &Fleet::new(&nodes), yardstick: &Yardstick::default(), earlier }
            .doubts(&slower)
    };
    let first = [&measurements[0]];
    assert_eq!((doubts(&[]), doubts(&first)), (true, false));
}

#[test]
fn domains_that_slow_each_other_share_something_hidden() {
    let model = |step: &Step, _: &Pair| if step.grouping == Grouping::Solo { 394.0 } else { 197.0 };
    let mut nodes = two_nodes();
    let measurements = measure(&Test::default(), &nodes, model);
    assert_eq!(complaints(&nodes, &measurements)[0], (Failure, HiddenContention, "a0".into()));

    nodes
        .iter_mut()
        .flat_map(|node| &mut node.rails)
        .for_each(|rail| (rail.expected, rail.uplink) = (None, None));
    assert_eq!(complaints(&nodes, &measurements)[0], (Warning, HiddenContention, "a02".into()));
}

#[test]
fn a_rail_that_swings_is_unstable_and_has_no_average() {
    let nodes = [node("a", 2), node("b", 2)];
    let mut measurements = with_slow_a1(&nodes, 217.0);
    let flow = &mut measurements[1].flows[0];
    flow.series = series(8.0, |at| if at % 4.0 < 2.0 { 750_000.0 } else { 75_000.0 });
    flow.swing = flow.series.swing().map(Box::new);
    assert_eq!(complaints(&nodes, &measurements), [(Failure, Unstable, "a1".into())]);
    let message = &findings(&Test::default(), &nodes, &measurements)[0].message;
    assert!(message.contains("393 Gb/s and 39.3 Gb/s (10%): it fell 2 times in 8 s"), "{message}");
    assert_eq!(RailSummary::of(&[Test::default()], &Fleet::new(&nodes), &measurements)[1].solo_gbps, None);
}

#[test]
fn a_pass_says_what_it_left_untested() {
    let mut nodes = two_nodes();
    nodes[0].rails[3].unavailable = Some("a job holds it".into());
    let measurements = measure(&Test::default(), &nodes, healthy);
    assert_eq!(
        complaints(&nodes, &measurements),
        [(Warning, Skipped, "a3".into()), (Warning, Skipped, "b3".into())]
    );
}

#[test]
fn a_run_that_measured_nothing_is_inconclusive() {
    assert_eq!(Verdict::of(&findings(&Test::default(), &[node("a", 1)], &[])), Verdict::Inconclusive);
    assert_eq!(Verdict::of(&findings(&Test::default(), &[], &[])), Verdict::Inconclusive);
}

#[test]
fn trouble_in_the_hardware_fails_and_trouble_in_the_test_does_not() {
    let nodes = two_nodes();
    for (cause, verdict) in [
        (LinkDown, Verdict::Failed),
        (Corruption, Verdict::Failed),
        (Memlock, Verdict::Inconclusive),
        (WorkerLost, Verdict::Inconclusive),
        (OtherTraffic, Verdict::Inconclusive),
        (Skipped, Verdict::Passed),
    ] {
        let mut measurements = measure(&Test::default(), &nodes, healthy);
        let site = measurements[0].flows.remove(0).pair.to;
        measurements[0].trouble = Some(Trouble { site, fault: Fault::new(cause, "made") });
        assert_eq!(Verdict::of(&findings(&Test::default(), &nodes, &measurements)), verdict, "{cause:?}");
    }
}

proptest! {
    #![proptest_config(seeded())]

    #[test]
    fn an_unfair_split_of_a_full_uplink_never_fails(split in 0.1..0.9, noise in 0.95..1.02) {
        let nodes = two_nodes();
        let measurements = measure(&Test::default(), &nodes, |step, pair| match step.grouping {
            Grouping::SameDomain if *pair == step.pairs[0] => 394.0 * noise * split,
            Grouping::SameDomain => 394.0 * noise * (1.0 - split),
            _ => 394.0 * noise,
        });
        prop_assert_eq!(complaints(&nodes, &measurements), []);
    }
}
