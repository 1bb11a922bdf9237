//! Decides which rails take part in a pattern and in which steps, and reads what a step's threads counted.

use std::{
    collections::{BTreeMap, BTreeSet},
    iter,
    time::Duration,
};

use super::{
    Failover, Figures, ManyToOne, MultiRail, Part, Pattern, Seat, Stream, Striping, Tally, Window, failover,
    many_to_one, multi_rail, policy::Policy, ring, window,
};
use crate::benchmark::{
    Address, Cause, Direction, Fault, Fleet, Flow, Grouping, Length, Node, Operation, Outcome, Pair,
    Placement, Purpose, Role, Site, Size, Step, Test, Traffic,
};

/// The most nodes in a ring, or with origins on them.
const MOST_NODES: usize = 256;
/// The most nodes that send to the target of a multi-rail stream.
const MOST_SENDING_NODES: usize = 7;

/// The rails that one thread can drive on each node, by the node's name: those of its largest worker.
pub type Holdings = BTreeMap<String, Vec<String>>;

/// One step of a pattern.
#[derive(Debug, Clone, PartialEq)]
pub struct Plan {
    pub step: Step,
    pub traffic: Traffic,
    /// The target's first. With none, each of the step's pairs is an ordinary flow.
    pub seats: Vec<Seat>,
}

/// A node's usable rails, by plane.
type Planes = BTreeMap<u32, Site>;

/// The steps of the test at position `index`, or why it has none.
pub fn plan(index: usize, test: &Test, fleet: &Fleet, holdings: &Holdings) -> Result<Vec<Plan>, String> {
    let Some(pattern) = test.pattern() else { return Ok(Vec::new()) };
    let planes = |node: &Node| -> Planes {
        let held =
            |name| !pattern.spans_rails() || holdings.get(&node.name).is_some_and(|all| all.contains(name));
        node.available().filter(|rail| held(&rail.name)).map(|rail| (rail.plane, node.site(rail))).collect()
    };
    let mut nodes: Vec<(&String, Planes)> = fleet.nodes().map(|node| (&node.name, planes(node))).collect();
    nodes.retain(|(_, planes)| !planes.is_empty());
    if nodes.len() < 2 {
        return Err(format!("the test needs free rails on two nodes, and has them on {}", nodes.len()));
    }
    let target = match &test.target {
        Some(name) => nodes.iter().position(|(own, _)| *own == name).ok_or_else(|| {
            format!("the target, {name}, is not among the selected nodes that have a free rail")
        })?,
        None => nodes.len() - 1,
    };
    let mut others: Vec<Planes> = nodes.into_iter().map(|(_, planes)| planes).collect();
    let planner = Planner { index, test, target: others.remove(target), others };
    match pattern {
        Pattern::Window(window) => planner.windows(window),
        Pattern::ManyToOne(crowd) => planner.crowd(crowd).map(|plan| vec![plan]),
        Pattern::MultiRail(comparison) => planner.comparison(comparison),
        Pattern::Failover(failover) => planner.failover(failover).map(|plan| vec![plan]),
        Pattern::Ring => planner.ring().map(|plan| vec![plan]),
    }
}

struct Planner<'a> {
    index: usize,
    test: &'a Test,
    target: Planes,
    others: Vec<Planes>,
}

impl Planner<'_> {
    fn step(&self, pairs: Vec<Pair>, traffic: Traffic, seats: Vec<Seat>) -> Plan {
        let in_company = pairs.len() > 1 || !seats.is_empty();
        let grouping = if in_company { Grouping::All } else { Grouping::Solo };
        let step = Step {
            test: self.index,
            grouping,
            size: traffic.size,
            threads: 1,
            placement: Placement::Local,
            pairs,
            purpose: Purpose::Planned,
        };
        Plan { step, traffic: Traffic { in_company, ..traffic }, seats }
    }

    /// The test's traffic, for its own duration or else for this many seconds.
    fn timed(&self, size: Size, seconds: u64) -> Traffic {
        let time = self.test.duration.map_or(Duration::from_secs(seconds), |span| span.0);
        Traffic { length: Length::Time(time), queue_pairs: 1, ..self.test.traffic(size) }
    }

    /// A pair from each node to one rail of the target: on the test's plane, or the one that most nodes have.
    fn fan_in(&self) -> Result<Vec<Pair>, String> {
        let pairs = |(plane, to): (&u32, &Site)| -> Vec<Pair> {
            let origins = self.others.iter().filter_map(|planes| planes.get(plane));
            origins.map(|from| Pair { from: from.clone(), to: to.clone() }).collect()
        };
        let allowed =
            self.target.iter().filter(|(plane, _)| self.test.plane.is_none_or(|it| u32::from(it) == **plane));
        allowed.rev().map(pairs).max_by_key(Vec::len).filter(|pairs| !pairs.is_empty()).ok_or_else(|| {
            let plane = self.test.plane.map_or("any one plane".into(), |plane| format!("plane {plane}"));
            format!("the target and another node do not both have a free rail on {plane}")
        })
    }

    fn windows(&self, window: &Window) -> Result<Vec<Plan>, String> {
        let (pair, traffic) = (self.fan_in()?.swap_remove(0), self.test.traffic(self.test.sizes()[0]));
        let from = window.from.unwrap_or(window.size);
        // It must hold a message, and another at its far end.
        let [first, last] =
            [from.min(window.size), from.max(window.size)].map(|size| size.max(Size(2 * traffic.stride())));
        let sizes = iter::successors(Some(first), |size| (*size < last).then(|| Size(2 * size.0).min(last)));
        let step = |size| {
            self.step(vec![pair.clone()], Traffic { window: Some(size), ..traffic.clone() }, Vec::new())
        };
        Ok(sizes.map(step).collect())
    }

    /// All the origins use one rail of the target, because atomics are atomic only within one NIC.
    fn crowd(&self, crowd: &ManyToOne) -> Result<Plan, String> {
        let mut pairs = self.fan_in()?;
        pairs.truncate(MOST_NODES.min(crowd.origins as usize));
        let nodes = pairs.len() as u32;
        let counts: Vec<u32> = (0..nodes).rev().map(|node| (crowd.origins + node) / nodes).collect();
        let origins = pairs.iter().zip(counts.clone()).map(|(pair, origins)| Seat {
            role: Role::Initiator,
            part: Part::Origins(ManyToOne { origins, ..crowd.clone() }),
            links: vec![pair.clone()],
        });
        let links = pairs.iter().map(Pair::reversed).collect();
        let seats =
            iter::once(Seat { role: Role::Target, part: Part::Host(counts), links }).chain(origins).collect();
        Ok(self.step(pairs, self.timed(self.test.message_size.unwrap_or(Size(1 << 10)), 5), seats))
    }

    /// The links to the target from each of up to `most` nodes, on the planes that all of them have.
    fn star(&self, most: usize) -> Result<Vec<Vec<Pair>>, String> {
        let common = |planes: &&Planes| planes.keys().filter(|plane| self.target.contains_key(plane)).count();
        let best = self.others.iter().rev().max_by_key(common).filter(|best| common(best) >= 2).ok_or(
            "a stream over several rails needs two nodes that each have one worker with rails on the same two planes",
        )?;
        let links = |planes: &Planes| {
            let shared = self.target.iter().filter(|(plane, _)| best.contains_key(plane));
            shared
                .map(|(plane, to)| Some(Pair { from: planes.get(plane)?.clone(), to: to.clone() }))
                .collect()
        };
        Ok(self.others.iter().filter_map(links).take(most).collect())
    }

    fn stream(&self, star: &[Vec<Pair>], stream: &Stream, depth: u32, seconds: u64) -> Plan {
        let seat = |rank, sends, links| Seat {
            role: if sends { Role::Initiator } else { Role::Target },
            part: Part::Stream(Stream { rank, ..stream.clone() }),
            links,
        };
        let pairs = star.concat();
        let target =
            seat(0, self.test.direction == Direction::BothWays, pairs.iter().map(Pair::reversed).collect());
        let seats =
            iter::once(target).chain((1..).zip(star).map(|(rank, links)| seat(rank, true, links.clone())));
        let traffic = Traffic {
            operation: Operation::Send,
            depth: self.test.depth.unwrap_or(depth),
            ..self.timed(Size(stream.largest()), seconds)
        };
        self.step(pairs, traffic, seats.collect())
    }

    fn comparison(&self, asked: &MultiRail) -> Result<Vec<Plan>, String> {
        let star = self.star(MOST_SENDING_NODES)?;
        let policies: BTreeSet<Policy> = if asked.policies.is_empty() {
            Policy::ALL.into()
        } else {
            asked.policies.iter().copied().collect()
        };
        let sizes = if asked.sizes.is_empty() {
            [4 << 10, 32 << 10, 256 << 10].map(Size).into()
        } else {
            asked.sizes.clone()
        };
        let stripings: &[bool] = match asked.striping {
            Striping::Always => &[true],
            Striping::Compare if sizes.iter().any(|size| *size >= asked.long_from) => &[false, true],
            _ => &[false],
        };
        let &MultiRail { long_from, senders, .. } = asked;
        let step = |(policy, striped)| {
            let (sizes, rails) = (sizes.clone(), star[0].len());
            let stream =
                Stream { policy, striped, sizes, long_from, senders, rails, rank: 0, failover: None };
            self.stream(&star, &stream, 8, 2)
        };
        Ok(policies
            .into_iter()
            .flat_map(|policy| stripings.iter().map(move |it| (policy, *it)))
            .map(step)
            .collect())
    }

    fn failover(&self, failover: &Failover) -> Result<Plan, String> {
        let star = self.star(1)?;
        let stream = Stream {
            policy: Policy::LocalDynamic,
            striped: false,
            sizes: self.test.sizes(),
            long_from: Size::LARGEST_MESSAGE,
            senders: 1,
            rails: star[0].len(),
            rank: 0,
            failover: Some(failover.clone()),
        };
        Ok(self.stream(&star, &stream, 128, if failover.drill { 3 } else { 60 }))
    }

    fn ring(&self) -> Result<Plan, String> {
        let nodes: Vec<&Planes> = self.others.iter().chain([&self.target]).take(MOST_NODES).collect();
        let planes = nodes[0].keys().filter(|plane| nodes.iter().all(|node| node.contains_key(plane)));
        let ring = |plane| {
            let neighbours = nodes.iter().zip(nodes.iter().cycle().skip(1));
            neighbours.map(move |(from, to)| Pair { from: from[plane].clone(), to: to[plane].clone() })
        };
        let pairs: Vec<Pair> = planes.flat_map(ring).collect();
        if pairs.is_empty() {
            return Err("a ring needs a plane on which every node has a free rail".into());
        }
        Ok(self.step(pairs, self.test.traffic(self.test.sizes()[0]), Vec::new()))
    }
}

impl Plan {
    /// The figures of a step that has no seats, from its flows and the addresses of their ends.
    pub fn read_flows(&self, mut flows: Vec<Flow>, addresses: &[Address]) -> Result<Figures, Fault> {
        let Some(size) = self.traffic.window else { return Ok(Figures::Ring(ring::Figures::of(flows))) };
        let (flow, regions) = flows
            .pop()
            .zip(addresses.iter().find_map(|address| address.window.clone()))
            .ok_or_else(incomplete)?;
        let (registration, regions) = (regions.registration, regions.rkeys.len());
        Ok(Figures::Window(Box::new(window::Figures { size, regions, registration, flow })))
    }

    /// The figures of a step from the outcome of each seat, or the fault if their counts disagree.
    pub fn read_seats(&self, outcomes: &[Outcome]) -> Result<Figures, Fault> {
        let (mut host, mut origins, mut streams) = (None, Vec::new(), Vec::new());
        for (seat, outcome) in self.seats.iter().zip(outcomes) {
            match outcome.tally.as_deref().ok_or_else(incomplete)? {
                Tally::Host(effects) => host = Some(*effects),
                Tally::Origins(tally) => origins.push((seat, tally)),
                Tally::Stream(tally) => streams.push(tally),
            }
        }
        match &self.seats[0].part {
            Part::Stream(Stream { failover: Some(_), .. }) => {
                failover::Figures::of(&self.step.pairs, &streams).map(Figures::Failover)
            }
            Part::Stream(stream) => multi_rail::Figures::of(stream, &streams).map(Figures::MultiRail),
            Part::Host(_) | Part::Origins(_) => {
                let found = host.ok_or_else(incomplete)?;
                many_to_one::Figures::of(&self.step.pairs[0].to, found, &origins).map(Figures::ManyToOne)
            }
        }
    }
}

fn incomplete() -> Fault {
    Fault::new(Cause::SetupFailed, "a worker's answer lacks the figures of its part")
}

#[cfg(test)]
mod tests {
    use serde_json::{Value, json};

    use super::*;
    use crate::benchmark::testing::node;

    /// On nodes a, b and c, whose workers hold this many of their four rails.
    fn planned(test: Value, held: usize) -> Result<Vec<Plan>, String> {
        let mut nodes = ["a", "b", "c"].map(|name| node(name, 4));
        nodes[1].rails[0].unavailable = Some("a job has it".into());
        let holding = |node: &Node| {
            (node.name.clone(), node.rails[..held].iter().map(|rail| rail.name.clone()).collect())
        };
        plan(
            0,
            &serde_json::from_value(test).unwrap(),
            &Fleet::new(&nodes),
            &nodes.iter().map(holding).collect(),
        )
    }

    fn pairs(plan: &Plan) -> Vec<String> {
        plan.step.pairs.iter().map(Pair::to_string).collect()
    }

    #[test]
    fn a_window_doubles_up_to_its_size_on_one_pair() {
        let plans =
            planned(json!({"window": {"from": "1Gi", "size": "3Gi"}, "target": "a", "plane": 2}), 4).unwrap();
        assert_eq!(
            plans.iter().map(|plan| plan.traffic.window.unwrap().0 >> 30).collect::<Vec<_>>(),
            [1, 2, 3]
        );
        assert_eq!(pairs(&plans[0]), ["b 2 to a 2"]);
    }

    #[test]
    fn origins_are_dealt_out_on_the_plane_that_most_nodes_have() {
        let plan = planned(json!({"manyToOne": {"origins": 101}}), 4).unwrap().remove(0);
        assert_eq!(pairs(&plan), ["a 1 to c 1", "b 1 to c 1"]);
        assert_eq!(plan.seats[0].part, Part::Host(vec![51, 50]));
    }

    #[test]
    fn every_policy_runs_whole_and_striped_among_the_nodes_that_have_every_rail() {
        let plans = planned(json!({"multiRail": {}}), 2).unwrap();
        assert_eq!((plans.len(), pairs(&plans[0])), (12, vec!["a 0 to c 0".into(), "a 1 to c 1".into()]));
        assert!(
            plans.iter().flat_map(|plan| &plan.seats).all(|seat| seat.part.check(seat.links.len()).is_ok())
        );
    }

    #[test]
    fn a_ring_takes_the_planes_that_every_node_has() {
        let pairs = pairs(&planned(json!({"ring": true}), 1).unwrap()[0]);
        assert_eq!((pairs.len(), pairs[..3].join(", ")), (9, "a 1 to b 1, b 1 to c 1, c 1 to a 1".into()));
    }

    #[test]
    fn a_test_that_cannot_be_laid_out_says_why() {
        assert!(planned(json!({"failover": {}}), 1).unwrap_err().contains("same two planes"));
        assert!(planned(json!({"manyToOne": {}, "target": "z"}), 4).unwrap_err().contains("the target, z,"));
        assert!(planned(json!({"manyToOne": {}, "plane": 7}), 4).unwrap_err().contains("plane 7"));
    }
}
