//! Decides which rails meet, and in which order.

use std::collections::{BTreeMap, BTreeSet};

use super::{
    Between, Direction, Fleet, Grouping, Measure, Node, Pair, Placement, Purpose, Rail, Rails, Step, Test,
};

/// All pairs of 274 nodes of 8 rails, with the rails together.
const MOST_FLOWS: usize = 600_000;

/// Steps that run one after another, on one or two nodes.
#[derive(Debug, Clone, PartialEq)]
pub struct Meeting {
    pub nodes: Vec<String>,
    pub steps: Vec<Step>,
}

/// Meetings that run at the same time. No node is in two of them.
pub type Round = Vec<Meeting>;

/// The rounds of the test at position `index`. Every available rail sends, if any rail can be its partner.
pub fn rounds(index: usize, test: &Test, fleet: &Fleet) -> Vec<Round> {
    // A pattern plans its own steps.
    if test.pattern().is_some() {
        return Vec::new();
    }
    let mut nodes = fleet.active();
    if test.between == Between::Rails || nodes.len() == 1 {
        let meeting = |node: &Node| Meeting {
            nodes: vec![node.name.clone()],
            steps: steps(index, test, test.rails(), fleet, &own_pairs(node, test)),
        };
        return vec![nodes.into_iter().filter(|node| !node.partner_only).map(meeting).collect()];
    }
    // A node that has nothing of its own to test sends only so that the other is tested as a receiver.
    let meeting = |ends: [(&Node, bool); 2]| {
        let mut taken = Vec::new();
        for ((from, is_due), (to, _)) in [(ends[0], ends[1]), (ends[1], ends[0])] {
            let is_covered = test.direction == Direction::BothWays && !taken.is_empty();
            if !is_covered && (!from.partner_only || from.sends_back) {
                let rails =
                    if is_due || test.rails() == Rails::Together { test.rails() } else { Rails::Solo };
                taken.extend(steps(index, test, rails, fleet, &plane_pairs(from, to)));
            }
        }
        Meeting { nodes: ends.map(|(node, _)| node.name.clone()).into(), steps: taken }
    };
    if test.between == Between::AllPairs {
        let meetings = |couples: Vec<(usize, usize)>| {
            let ends =
                couples.into_iter().map(|(a, b)| [a, b].map(|end| (nodes[end], !nodes[end].partner_only)));
            ends.filter(|ends| ends[0].1 || ends[1].1).map(meeting).collect()
        };
        return round_robin(nodes.len()).map(meetings).collect();
    }

    // Look-alikes become neighbours, so that one round covers as much as it can.
    let rates =
        |node: &Node| Vec::from_iter(node.available().map(|rail| rail.expected.map(|rate| rate.0.to_bits())));
    nodes.sort_by_cached_key(|node| (planes(node), rates(node)));
    let mut untested = Untested::of(&nodes);
    let mut rounds = Vec::new();
    loop {
        let couples = couples(&nodes, &untested);
        if couples.is_empty() {
            return rounds;
        }
        let round = couples.into_iter().map(|(a, b)| {
            meeting([(a, b), (b, a)].map(|(from, to)| {
                let is_due = untested[from].extract_if(.., |it| it.is_tested_by(nodes[to])).count() > 0;
                (nodes[from], is_due)
            }))
        });
        rounds.push(round.collect());
    }
}

/// A rail that has yet to send.
struct Untested<'a> {
    rail: &'a Rail,
    /// Whether any other node's rail in its plane can keep up with it.
    has_a_match: bool,
}

impl<'a> Untested<'a> {
    /// Those of each node.
    fn of(nodes: &[&'a Node]) -> Vec<Vec<Self>> {
        let of_node = |node: &&'a Node| {
            let own = node.available().filter(|_| !node.partner_only);
            own.map(|rail| Self { rail, has_a_match: node.has_a_match(rail, nodes) }).collect()
        };
        nodes.iter().map(of_node).collect()
    }

    /// A slower partner would hide a fault, so it will do only if there is no other.
    fn is_tested_by(&self, partner: &Node) -> bool {
        partner.in_plane(self.rail.plane).is_some_and(|it| it.can_test(self.rail) || !self.has_a_match)
    }
}

/// Refuses all-pairs tests whose results would not fit in the operator's memory.
pub fn check_size(tests: &[Test], nodes: usize, rails: usize) -> Result<(), String> {
    let for_each_pair = |test: &Test| {
        let groupings = if test.rails() == Rails::SoloThenTogether { 3 } else { 1 };
        groupings * test.sizes().len() * test.threads.len().max(1) * (test.placements.len() + 1)
    };
    let all_pairs = tests.iter().filter(|test| test.between == Between::AllPairs);
    match nodes.saturating_sub(1) * rails * all_pairs.map(for_each_pair).sum::<usize>() {
        ..=MOST_FLOWS => Ok(()),
        flows => Err(format!(
            "all pairs of {nodes} nodes would be {flows} flows, and the limit is {MOST_FLOWS}. Select fewer nodes, such \
             as one on each switch, or set rails to Together"
        )),
    }
}

/// Splits a round into those of at most `concurrency` meetings.
pub fn capped(round: &Round, concurrency: Option<u32>) -> impl Iterator<Item = &[Meeting]> {
    round.chunks(concurrency.map_or(usize::MAX, |most| most.max(1) as usize))
}

/// Every couple of `count` nodes, by the circle method: the last seat stays, and the others move round.
fn round_robin(count: usize) -> impl Iterator<Item = Vec<(usize, usize)>> {
    let moving = count.next_multiple_of(2).saturating_sub(1);
    (0..moving).map(move |round| {
        let facing = (1..=moving / 2).map(|seat| ((round + seat) % moving, (round + moving - seat) % moving));
        facing.chain((moving < count).then_some((round, moving))).collect()
    })
}

fn planes(node: &Node) -> BTreeSet<u32> {
    node.available().map(|rail| rail.plane).collect()
}

/// Disjoint couples of nodes, in each of which the first has something left to test against the second.
fn couples(nodes: &[&Node], untested: &[Vec<Untested>]) -> Vec<(usize, usize)> {
    let needs = |node: usize, other: usize| untested[node].iter().any(|it| it.is_tested_by(nodes[other]));
    let mut free: BTreeSet<usize> = (0..nodes.len()).collect();
    let mut couples = Vec::new();
    for (node, left) in untested.iter().enumerate() {
        if left.is_empty() || !free.remove(&node) {
            continue;
        }
        let helps = |other: &&usize| needs(node, **other);
        let mutual = |other: &&usize| needs(**other, node);
        match free.iter().filter(helps).find(mutual).or_else(|| free.iter().find(helps)).copied() {
            Some(partner) => {
                free.remove(&partner);
                couples.push((node, partner));
            }
            None => _ = free.insert(node),
        }
    }
    couples
}

fn plane_pairs(from: &Node, to: &Node) -> Vec<Pair> {
    let pair = |rail: &Rail| {
        let partner = to.in_plane(rail.plane)?;
        Some(Pair { from: from.site(rail), to: to.site(partner) })
    };
    from.available().filter_map(pair).collect()
}

/// Pairs each rail with the one half way round its node, which is the likeliest to be in another domain.
fn own_pairs(node: &Node, test: &Test) -> Vec<Pair> {
    let rails: Vec<&Rail> = node.available().collect();
    let mut pairs = Vec::<Pair>::new();
    for (index, rail) in rails.iter().enumerate() {
        let pair =
            Pair { from: node.site(rail), to: node.site(rails[(index + rails.len() / 2) % rails.len()]) };
        let covered = test.direction == Direction::BothWays && pairs.contains(&pair.reversed());
        if pair.from != pair.to && !covered {
            pairs.push(pair);
        }
    }
    pairs
}

/// The sets of one node's pairs that run at once.
fn groups<'a>(rails: Rails, fleet: &Fleet, pairs: &'a [Pair]) -> Vec<(Grouping, Vec<&'a Pair>)> {
    if rails == Rails::Together && pairs.len() > 1 {
        return vec![(Grouping::All, pairs.iter().collect())];
    }
    let mut groups: Vec<_> = pairs.iter().map(|pair| (Grouping::Solo, vec![pair])).collect();
    if rails == Rails::SoloThenTogether {
        let mut domains = BTreeMap::<_, Vec<&Pair>>::new();
        for pair in pairs {
            domains.entry(fleet.domain(&pair.from)).or_default().push(pair);
        }
        let nth_of_each = |nth| domains.values().filter_map(|pairs| pairs.get(nth).copied()).collect();
        let widest = domains.values().map(Vec::len).max().unwrap_or(0);
        let across = (0..widest).map(|nth| (Grouping::AcrossDomains, nth_of_each(nth)));
        let together = domains.values().map(|pairs| (Grouping::SameDomain, pairs.clone())).chain(across);
        groups.extend(together.filter(|(_, pairs)| pairs.len() > 1));
    }
    groups
}

/// One node's turn as the initiator. Steps that will be compared with each other are next to each other.
fn steps(index: usize, test: &Test, rails: Rails, fleet: &Fleet, pairs: &[Pair]) -> Vec<Step> {
    let placements: BTreeSet<Placement> = test.placements.iter().copied().chain([Placement::Local]).collect();
    let mut counts: BTreeSet<u32> = test.threads.iter().copied().collect();
    if counts.is_empty() {
        counts.insert(1);
    }

    // Each size should do at least as well as the one before, so that only the newest needs a retest.
    let mut sizes = test.sizes();
    if test.measure == Measure::Latency {
        sizes.reverse();
    }

    let mut steps = Vec::new();
    for (grouping, group) in groups(rails, fleet, pairs) {
        let mut pairs: Vec<Pair> = group.iter().copied().cloned().collect();
        if test.direction == Direction::BothWays {
            pairs.extend(group.iter().map(|pair| pair.reversed()));
        }
        for &size in &sizes {
            for &threads in &counts {
                for &placement in &placements {
                    // It takes two to share a core.
                    let lonely = placement == Placement::SharedCore && group.len() == 1;
                    let threads = if lonely { threads.max(2) } else { threads };
                    let step = Step {
                        test: index,
                        grouping,
                        size,
                        threads,
                        placement,
                        pairs: pairs.clone(),
                        purpose: Purpose::Planned,
                    };
                    if !(lonely && steps.contains(&step)) {
                        steps.push(step);
                    }
                }
            }
        }
    }
    steps
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::{super::testing::*, *};

    fn plan(test: &Test, nodes: &[Node]) -> Vec<Round> {
        rounds(0, test, &Fleet::new(nodes))
    }

    fn described(meeting: &Meeting) -> Vec<String> {
        let pair =
            |pair: &Pair| format!("{}{}>{}{}", pair.from.node, pair.from.rail, pair.to.node, pair.to.rail);
        meeting.steps.iter().map(|step| step.pairs.iter().map(pair).collect::<Vec<_>>().join(" ")).collect()
    }

    #[test]
    fn rails_run_alone_then_by_domain_then_across_domains() {
        let steps = described(&plan(&Test::default(), &[node("a", 4), node("b", 4)])[0][0]);
        assert_eq!(
            steps[..7],
            ["a0>b0", "a1>b1", "a2>b2", "a3>b3", "a0>b0 a1>b1", "a2>b2 a3>b3", "a0>b0 a2>b2"]
        );
        assert_eq!((steps.len(), steps[7].as_str(), steps[8].as_str()), (16, "a1>b1 a3>b3", "b0>a0"));
    }

    #[test]
    fn an_odd_node_gets_a_further_round_in_which_it_sends_and_receives() {
        let rounds = plan(&Test::default(), &[node("a", 1), node("b", 1), node("c", 1)]);
        let steps: Vec<_> = rounds.iter().map(|round| described(&round[0])).collect();
        assert_eq!(steps, [vec!["a0>b0", "b0>a0"], vec!["c0>a0", "a0>c0"]]);
    }

    #[test]
    fn a_rail_whose_partner_is_slower_also_meets_one_that_can_keep_up() {
        let mut nodes = ["a", "b", "c", "d"].map(|name| node(name, 1));
        nodes[0].rails[0].expected = Some(crate::rate::Gbps(200.0));
        let steps = |nodes: &[Node]| {
            Vec::from_iter(plan(&Test::default(), nodes).iter().flatten().flat_map(described))
        };
        assert_eq!(steps(&nodes), ["a0>b0", "b0>a0", "c0>d0", "d0>c0", "b0>c0", "c0>b0"]);
        assert_eq!(steps(&nodes[..2]), ["a0>b0", "b0>a0"]);
    }

    #[test]
    fn all_pairs_of_too_many_nodes_are_refused() {
        let tests = [Test { between: Between::AllPairs, rails: Some(Rails::Together), ..Test::default() }];
        assert_eq!(check_size(&tests, 256, 256 * 8), Ok(()));
        assert!(check_size(&tests, 1000, 8000).unwrap_err().contains("7992000 flows"));
        assert_eq!(check_size(&[Test::default()], 5000, 40_000), Ok(()));
    }

    #[test]
    fn two_thousand_like_nodes_take_one_round() {
        let nodes: Vec<Node> = (0..2000).map(|n| node(&format!("n{n}"), 2)).collect();
        assert_eq!(plan(&Test::default(), &nodes).iter().map(Vec::len).collect::<Vec<_>>(), [1000]);
    }

    #[test]
    fn all_pairs_meet_once_in_about_as_many_rounds_as_there_are_nodes() {
        for count in 2..12usize {
            let nodes: Vec<Node> = (0..count).map(|n| node(&format!("n{n}"), 1)).collect();
            let rounds = plan(&Test { between: Between::AllPairs, ..Test::default() }, &nodes);
            assert_eq!(rounds.len(), count.next_multiple_of(2) - 1);
            for round in &rounds {
                let busy: BTreeSet<_> = round.iter().flat_map(|meeting| &meeting.nodes).collect();
                assert_eq!(busy.len(), 2 * round.len());
            }
            let pairs: Vec<String> = rounds.iter().flatten().flat_map(described).collect();
            assert_eq!([pairs.len(), BTreeSet::from_iter(&pairs).len()], [count * (count - 1); 2]);
        }
    }

    #[test]
    fn nodes_meet_on_their_own_switch() {
        let nodes =
            [("a", "x"), ("b", "y"), ("c", "x"), ("d", "y")].map(|(name, leaf)| on(leaf, node(name, 1)));
        let round = &plan(&Test::default(), &nodes)[0];
        assert_eq!([&round[0].nodes, &round[1].nodes], [&["a", "c"], &["b", "d"]]);
        assert_eq!([None, Some(1)].map(|most| capped(round, most).count()), [1, 2]);
    }

    #[test]
    fn a_lone_node_sends_between_its_domains() {
        let solo = Test { rails: Some(Rails::Solo), ..Test::default() };
        assert_eq!(described(&plan(&solo, &[node("a", 4)])[0][0]), ["a0>a2", "a1>a3", "a2>a0", "a3>a1"]);
        assert_eq!(plan(&solo, &[node("a", 1)])[0][0].steps, []);
    }

    #[test]
    fn both_ways_needs_one_turn_for_two_nodes() {
        let test = Test { direction: Direction::BothWays, ..Test::default() };
        assert_eq!(described(&plan(&test, &[node("a", 1), node("b", 1)])[0][0]), ["a0>b0 b0>a0"]);
    }

    proptest! {
        #![proptest_config(seeded())]

        #[test]
        fn every_rail_that_has_a_partner_sends_and_no_node_is_in_two_places(
            held in prop::collection::vec(prop::collection::vec(prop::bool::weighted(0.3), 4), 2..9),
        ) {
            let mut nodes: Vec<Node> = (0..held.len()).map(|n| node(&format!("n{n}"), 4)).collect();
            for (rail, held) in nodes.iter_mut().flat_map(|node| &mut node.rails).zip(held.concat()) {
                rail.unavailable = held.then(|| "held".into());
            }
            prop_assume!(nodes.iter().filter(|node| node.available().count() > 0).count() > 1);

            let (fleet, mut senders) = (Fleet::new(&nodes), BTreeSet::new());
            for round in plan(&Test::default(), &nodes) {
                let mut busy = BTreeSet::new();
                prop_assert!(round.iter().flat_map(|meeting| &meeting.nodes).all(|node| busy.insert(node)));
                for pair in round.iter().flat_map(|meeting| &meeting.steps).flat_map(|step| &step.pairs) {
                    let [from, to] = pair.ends().map(|site| fleet.rail(site).unwrap());
                    prop_assert!(from.plane == to.plane && from.unavailable.is_none() && to.unavailable.is_none());
                    senders.insert(pair.from.clone());
                }
            }
            for node in &nodes {
                for rail in node.available() {
                    let in_plane = nodes.iter().filter(|node| planes(node).contains(&rail.plane)).count();
                    prop_assert_eq!(senders.contains(&node.site(rail)), in_plane > 1);
                }
            }
        }
    }
}
