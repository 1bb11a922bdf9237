//! Follows up what did not pass: which end of a pair is at fault, or whether it is the fabric between them.
//!
//! It asks for retests in three stages. First each end of a failed pair meets other partners ([`blame`]). If both
//! do well there, the failed step is run again on a quiet fabric ([`paths`]). Rails that are slow only in company
//! are searched for groups ([`search`]). What it concludes follows from the measurements alone.

mod blame;
mod evidence;
mod loops;
mod paths;
mod search;
#[cfg(test)]
mod tests;
mod trials;

use std::collections::{BTreeMap, BTreeSet};

use self::{
    blame::Suspects,
    search::Search,
    trials::{Grade, Trials},
};
use super::{
    Between, Cause, Direction, Finding, Fleet, Flow, Grouping, Length, Measurement, Node, Pair, Placement,
    Purpose, Step, Test, Yardstick,
    judge::{self, Judge, Sign},
    schedule::{Meeting, Round},
    yardstick::FEWEST_LOOK_ALIKES,
};

/// Retests load the fabric with one pair of nodes for every this many, which no real fabric is too thin for.
const NODES_PER_RETEST: usize = 64;

/// Pairs that did not pass a planned step, for a reason that may be the hardware's.
#[derive(Debug)]
struct Case {
    step: Step,
    sign: Sign,
    /// Those of its pairs, unless the step ended in trouble.
    flows: Vec<Flow>,
}

/// The inquiry of one test.
#[derive(Debug)]
pub struct Inquiry<'a> {
    index: usize,
    test: &'a Test,
    fleet: &'a Fleet<'a>,
    /// Neighbours in this list are likely to be neighbours in the fabric.
    nodes: Vec<&'a Node>,
    yardstick: Yardstick,
    /// Findings that need no retest.
    settled: Vec<Finding>,
    cases: Vec<Case>,
    suspects: Suspects,
    searches: Vec<Search>,
    trials: Trials,
    /// Every step that has been asked for, and what came of it.
    retests: BTreeMap<Step, Option<Measurement>>,
}

impl<'a> Inquiry<'a> {
    /// Opens it on the measurements of the test at `index`, whose planned steps have all been run.
    pub fn open(tests: &'a [Test], index: usize, fleet: &'a Fleet<'a>, measurements: &[Measurement]) -> Self {
        let mut inquiry = Self {
            index,
            test: &tests[index],
            fleet,
            nodes: fleet.active(),
            yardstick: Yardstick::of(tests, index, fleet, measurements),
            settled: Vec::new(),
            cases: Vec::new(),
            suspects: Suspects::default(),
            searches: Vec::new(),
            trials: Trials::default(),
            retests: BTreeMap::new(),
        };
        let mut seeds = BTreeMap::new();
        for turn in judge::turns(index, measurements) {
            for (position, measurement) in turn.iter().enumerate() {
                let judge = inquiry.judge(&turn[..position]);
                let signs = judge.signs(measurement);
                if let Some(search) = Search::seeded(&judge, measurement, &signs) {
                    seeds.entry(search.node().to_owned()).or_insert_with(Vec::new).push(search);
                }
                inquiry.trials.note(fleet, measurement, &signs);
                signs.into_iter().for_each(|sign| inquiry.file(measurement, sign));
            }
        }
        inquiry.suspects = Suspects::of(&inquiry);
        inquiry.searches = seeds.into_values().filter_map(|seeds| Search::choose(seeds, &inquiry)).collect();
        let later = measurements.iter().filter(|it| it.step.test == index && !it.step.purpose.is_planned());
        later.for_each(|measurement| inquiry.hear(measurement));
        inquiry
    }

    pub fn yardstick(&self) -> &Yardstick {
        &self.yardstick
    }

    fn judge<'b>(&'b self, earlier: &'b [&'b Measurement]) -> Judge<'b> {
        Judge { test: self.test, fleet: self.fleet, yardstick: &self.yardstick, earlier }
    }

    fn file(&mut self, Measurement { step, flows, .. }: &Measurement, sign: Sign) {
        // A short retest cannot disprove a swing that took the user's own length of time to show.
        let took_long = sign.finding.cause == Cause::Unstable
            && self.test.traffic(step.size).length != Length::UntilPrecise;
        if Grade::of(&sign) != Some(Grade::Failed) || took_long || step.placement != Placement::Local {
            return self.settled.push(sign.finding);
        }
        let flows = flows.iter().filter(|flow| sign.pairs.contains(&flow.pair)).cloned().collect();
        self.cases.push(Case { step: step.clone(), sign, flows });
    }

    /// Takes in a retest.
    pub fn hear(&mut self, measurement: &Measurement) {
        let signs = self.judge(&[]).signs(measurement);
        if measurement.step.purpose != Purpose::Search {
            self.trials.note(self.fleet, measurement, &signs);
        }
        // Nothing else speaks for a loop, nor for a port that went down after the planned steps.
        let is_news =
            |sign: &Sign| sign.finding.cause == Cause::LinkDown || sign.pairs.iter().any(Pair::is_loop);
        self.settled.extend(signs.into_iter().filter(is_news).map(|sign| sign.finding));
        self.retests.insert(measurement.step.clone(), Some(measurement.clone()));
    }

    /// The retests to run next, until there are none. No step is asked for twice.
    pub fn next_round(&mut self) -> Option<Round> {
        let stages: [fn(&Inquiry) -> Vec<Step>; 4] =
            [loops::wanted, blame::wanted, paths::wanted, search::wanted];
        let wanted = stages.into_iter().find_map(|stage| {
            let mut steps = stage(self);
            steps.retain(|step| !self.retests.contains_key(step));
            (!steps.is_empty()).then_some(steps)
        })?;
        let round = self.pack(wanted);
        self.retests.extend(round.iter().flat_map(|meeting| &meeting.steps).map(|step| (step.clone(), None)));
        Some(round)
    }

    /// As many of the steps as fit in one round that leaves the fabric quiet.
    fn pack(&self, steps: Vec<Step>) -> Round {
        let mut meetings = BTreeMap::<BTreeSet<String>, BTreeSet<Step>>::new();
        for step in steps {
            let nodes = step.pairs.iter().flat_map(Pair::ends).map(|site| site.node.clone()).collect();
            meetings.entry(nodes).or_default().insert(step);
        }
        let (mut busy, mut round) = (BTreeSet::new(), Round::new());
        let mut room = (self.nodes.len() / NODES_PER_RETEST).max(1);
        for (nodes, steps) in meetings {
            let mut pairs = steps.iter().flat_map(|step| &step.pairs);
            let may_cross = pairs.any(|pair| self.fleet.leaves(pair).is_none_or(|[from, to]| from != to));
            if busy.is_disjoint(&nodes) && room >= usize::from(may_cross) {
                room -= usize::from(may_cross);
                busy.extend(nodes.iter().cloned());
                round.push(Meeting { nodes: Vec::from_iter(nodes), steps: Vec::from_iter(steps) });
            }
        }
        round
    }

    /// Whether there is a third node to tell two apart with.
    fn has_witnesses(&self) -> bool {
        self.nodes.len() >= FEWEST_LOOK_ALIKES && self.test.between != Between::Rails
    }

    /// A step of one pair, which is otherwise like `like`.
    fn solo(&self, like: &Step, pair: Pair, purpose: Purpose) -> Step {
        let back = (self.test.direction == Direction::BothWays && !pair.is_loop()).then(|| pair.reversed());
        Step { grouping: Grouping::Solo, pairs: [pair].into_iter().chain(back).collect(), purpose, ..*like }
    }

    fn taken(&self, step: &Step) -> Option<&Measurement> {
        self.retests.get(step)?.as_ref()
    }

    /// The other nodes, nearest first, as far as is worth looking.
    fn neighbours(&self, name: &str) -> impl Iterator<Item = &'a Node> {
        let leaf = self.fleet.node(name).map(|node| &node.rails[0].leaf);
        let here =
            self.nodes.partition_point(|node| (Some(&node.rails[0].leaf), node.name.as_str()) < (leaf, name));
        let places =
            (1..=16).flat_map(move |distance| [here.checked_add(distance), here.checked_sub(distance)]);
        places.filter_map(|place| self.nodes.get(place?).copied())
    }

    pub fn findings(&self) -> Vec<Finding> {
        let mut findings = self.settled.clone();
        loops::explain(self, &mut findings);
        let (blamed, groups) = (blame::findings(self), search::findings(self));
        let contending: BTreeSet<&String> = groups.iter().filter_map(|group| group.node.as_ref()).collect();
        let is_explained = |case: &Case| {
            let mut ends = case.sign.pairs.iter().flat_map(Pair::ends);
            // A rail that is slow or swings upsets the figures of all that run beside it.
            let mut beside = case.step.pairs.iter().flat_map(Pair::ends);
            beside.any(|site| blamed.contains_key(site) || self.suspects.is_broken(site))
                || case.sign.finding.cause == Cause::HiddenContention
                    && ends.any(|site| contending.contains(&site.node))
        };
        let unexplained: Vec<&Case> = self.cases.iter().filter(|case| !is_explained(case)).collect();
        findings.extend(paths::findings(self, unexplained.iter().copied()));
        let named = unexplained.iter().flat_map(|case| &case.sign.pairs).flat_map(Pair::ends);
        findings.extend(blame::unproven(self, &named.chain(blamed.keys()).collect()));
        findings.extend(blamed.into_values().chain(groups.iter().cloned()));
        findings
    }
}
