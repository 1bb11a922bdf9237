//! Runs a benchmark: follows the schedule, keeps out of domains that are in use, and retests doubts.

mod crew;
mod ends;
mod patterns;
mod step;

use std::{
    collections::BTreeMap,
    sync::atomic::{AtomicU64, AtomicUsize, Ordering::Relaxed},
};

use futures::future::join_all;
use railkeeper_core::{
    benchmark::{
        Attempts, Cause, Direction, Fault, Fleet, Grouping, Hardware, Inquiry, Measurement, Node, Pair, Site,
        Step, Test, Trouble, Yardstick,
        judge::Judge,
        schedule::{self, Meeting, Round},
    },
    ids::DomainId,
};
use tokio::sync::watch;

use self::crew::Crew;
use crate::{Results, Worker};

/// Beyond this many flows in one test, its measurements are abridged.
const MOST_SERIES: usize = 4096;

/// A node, and the workers that are on it. A rail that none of them has is reported as skipped.
#[derive(Debug)]
pub struct Participant {
    pub node: Node,
    pub workers: Vec<Worker>,
}

impl Participant {
    /// Notes on each rail what its worker read of its hardware.
    pub fn note_hardware(&mut self) {
        for rail in &mut self.node.rails {
            if let Some(read) = self.workers.iter().find_map(|worker| worker.hardware.get(&rail.name)) {
                rail.hardware = Some(read.clone().on(rail.hardware.take().map(Hardware::card)));
            }
        }
    }
}

/// The domains that have gained another holder, by node name, each with the reason, such as
/// "pod default/train-0 holds it". No step starts in one, and a step that is running there is stopped.
pub type Held = BTreeMap<(String, DomainId), String>;

/// How far a run has come. It is reported when a step starts, and every second while one runs.
#[derive(Debug, Clone, Copy)]
pub struct Progress<'a> {
    /// Steps that are over, on all nodes.
    pub done: usize,
    /// It grows when retests are added.
    pub total: usize,
    /// One of those that are running.
    pub step: &'a Step,
    /// The messages a second of each of its pairs in the last second. Empty when it starts.
    pub rates: &'a [f64],
}

/// Runs `tests`, or the default qualification if there are none, on at most `concurrency` pairs of nodes at once.
///
/// It always ends: every exchange with a worker has a deadline, and trouble becomes a finding. When it
/// ends or is dropped, the workers stop all traffic and exit.
pub async fn run(
    tests: &[Test],
    concurrency: Option<u32>,
    mut participants: Vec<Participant>,
    held: watch::Receiver<Held>,
    progress: impl Fn(Progress<'_>) + Send + Sync,
) -> Results {
    let tests = if tests.is_empty() { vec![Test::default()] } else { tests.to_vec() };
    let (mut nodes, mut workers) = (Vec::new(), BTreeMap::new());
    participants.iter_mut().for_each(Participant::note_hardware);
    for Participant { mut node, workers: own } in participants {
        for rail in &mut node.rails {
            if !own.iter().any(|worker| worker.rails().contains(&rail.name)) {
                rail.unavailable.get_or_insert_with(|| "no worker was given the rail".into());
            }
        }
        workers.insert(node.name.clone(), own);
        nodes.push(node);
    }
    if let Err(mistake) = tests.iter().try_for_each(Test::check) {
        return Results::nothing(Cause::Refused, mistake.to_string());
    }

    let fleet = Fleet::new(&nodes);
    let plans: Vec<Vec<Round>> =
        tests.iter().enumerate().map(|(index, test)| schedule::rounds(index, test, &fleet)).collect();
    let patterns = patterns::Plans::new(&tests, &nodes, &workers, &held.borrow());
    let run = Run {
        tests: &tests,
        fleet: &fleet,
        is_large: plans.iter().map(|plan| flows(plan) > MOST_SERIES).collect(),
        concurrency,
        held,
        progress: &progress,
        total: AtomicUsize::new(plans.iter().flatten().flat_map(steps).count() + patterns.steps()),
        done: AtomicUsize::new(0),
        attempts: AtomicU64::new(0),
    };
    let mut measurements = Vec::new();
    for (index, plan) in plans.into_iter().enumerate() {
        measurements.extend(run.test(index, plan, &mut workers).await);
    }
    let trials = patterns.follow(&run, &mut workers).await;
    Results::judge(tests, nodes, measurements).with_trials(trials)
}

fn steps(round: &Round) -> impl Iterator<Item = &Step> {
    round.iter().flat_map(|meeting| &meeting.steps)
}

fn flows(plan: &[Round]) -> usize {
    plan.iter().flat_map(steps).map(|step| step.pairs.len()).sum()
}

/// The workers of each node.
type Workers = BTreeMap<String, Vec<Worker>>;

/// What all the meetings of a run share.
struct Run<'a> {
    tests: &'a [Test],
    fleet: &'a Fleet<'a>,
    /// For each test.
    is_large: Vec<bool>,
    concurrency: Option<u32>,
    held: watch::Receiver<Held>,
    progress: &'a (dyn Fn(Progress<'_>) + Send + Sync),
    total: AtomicUsize,
    done: AtomicUsize,
    /// Numbers each attempt at a step, so that a late report of one is not taken for the next's.
    attempts: AtomicU64,
}

impl Run<'_> {
    /// Follows a test's plan, then its inquiry into what did not pass.
    async fn test(&self, index: usize, plan: Vec<Round>, workers: &mut Workers) -> Vec<Measurement> {
        let (mut measurements, yardstick) = (Vec::new(), Yardstick::of(self.tests, index, self.fleet, &[]));
        for round in plan {
            measurements.extend(self.round(&round, &yardstick, workers).await);
        }
        let mut inquiry = Inquiry::open(self.tests, index, self.fleet, &measurements);
        while let Some(round) = inquiry.next_round() {
            self.total.fetch_add(steps(&round).count(), Relaxed);
            let taken = self.round(&round, inquiry.yardstick(), workers).await;
            taken.iter().for_each(|measurement| inquiry.hear(measurement));
            measurements.extend(taken);
        }
        measurements
    }

    async fn round(&self, round: &Round, yardstick: &Yardstick, workers: &mut Workers) -> Vec<Measurement> {
        let mut taken = Vec::new();
        for at_once in schedule::capped(round, self.concurrency) {
            let mut idle: BTreeMap<_, _> =
                workers.iter_mut().map(|(node, own)| (node.as_str(), own)).collect();
            let mut meetings = Vec::new();
            for meeting in at_once {
                let crew =
                    Crew::new(meeting.nodes.iter().filter_map(|node| idle.remove_entry(node.as_str())));
                meetings.push(self.meet(meeting, yardstick, crew));
            }
            taken.extend(join_all(meetings).await.into_iter().flatten());
        }
        taken
    }

    async fn meet(&self, meeting: &Meeting, yardstick: &Yardstick, mut crew: Crew<'_>) -> Vec<Measurement> {
        let mut taken = Vec::<Measurement>::new();
        for planned in &meeting.steps {
            // Trouble with one rail stops the whole step, so the others get another go without it.
            while let Some(step) = self.without_obstacles(planned, &mut taken) {
                self.report(&step, &[]);
                let mut measurement = self.settle(&step, yardstick, &mut crew, &taken).await;
                if self.is_large[step.test] {
                    measurement.abridge();
                }
                let again = step.grouping != Grouping::Solo
                    && step.purpose.is_planned()
                    && measurement.trouble.as_ref().is_some_and(lasts);
                taken.push(measurement);
                if !again {
                    break;
                }
            }
            self.done.fetch_add(1, Relaxed);
        }
        taken
    }

    /// What is left of a step without the pairs that cannot run, each of which is noted in `taken`.
    fn without_obstacles(&self, planned: &Step, taken: &mut Vec<Measurement>) -> Option<Step> {
        let mut step = Step { pairs: Vec::new(), ..planned.clone() };
        for pair in &planned.pairs {
            let Some(trouble) = self.obstacle(pair, taken) else {
                step.pairs.push(pair.clone());
                continue;
            };
            let noted =
                |earlier: &Measurement| earlier.trouble.is_some() && earlier.step.pairs == [pair.clone()];
            if !taken.iter().any(noted) {
                let step = Step { pairs: vec![pair.clone()], ..planned.clone() };
                taken.push(Measurement { step, attempts: 0, flows: Vec::new(), trouble: Some(trouble) });
            }
        }
        let ways = if self.tests[step.test].direction == Direction::BothWays { 2 } else { 1 };
        let fewest = if matches!(step.grouping, Grouping::Solo | Grouping::All) { 1 } else { 2 };
        (step.pairs.len() >= fewest * ways).then_some(step)
    }

    fn obstacle(&self, pair: &Pair, taken: &[Measurement]) -> Option<Trouble> {
        let blocks = |trouble: &&Trouble| {
            pair.ends().into_iter().any(|site| match trouble.fault.cause {
                Cause::OtherTraffic => self.fleet.domain(site) == self.fleet.domain(&trouble.site),
                _ => *site == trouble.site,
            })
        };
        // A retest is there to learn whether trouble follows a rail to another partner.
        let tried = taken.iter().filter(|it| it.attempts > 0 && it.step.purpose.is_planned());
        let earlier = tried.filter_map(|it| it.trouble.as_ref()).filter(|it| lasts(it)).find(blocks);
        self.held_end(pair).or_else(|| {
            let message = format!("steps were skipped, because of trouble at {}", earlier?.site);
            Some(Trouble { site: pair.from.clone(), fault: Fault::new(Cause::Skipped, message) })
        })
    }

    fn held_end(&self, pair: &Pair) -> Option<Trouble> {
        let held = |site: &Site| {
            let (node, domain) = self.fleet.domain(site)?;
            let reason = self.held.borrow().get(&(node.to_owned(), domain.clone()))?.clone();
            let message = format!("steps were skipped, because {reason}");
            Some(Trouble { site: site.clone(), fault: Fault::new(Cause::Skipped, message) })
        };
        pair.ends().into_iter().find_map(held)
    }

    async fn settle(
        &self,
        step: &Step,
        yardstick: &Yardstick,
        crew: &mut Crew<'_>,
        taken: &[Measurement],
    ) -> Measurement {
        let earlier: Vec<&Measurement> = taken.iter().collect();
        let judge = Judge { test: &self.tests[step.test], fleet: self.fleet, yardstick, earlier: &earlier };
        let mut attempts = Attempts::new(judge, step);
        loop {
            let outcome = step::conduct(self, step, attempts.traffic(), crew).await;
            match attempts.take(outcome) {
                Some(measurement) => return measurement,
                None => tracing::info!(%step, "in doubt"),
            }
        }
    }

    fn report(&self, step: &Step, rates: &[f64]) {
        (self.progress)(Progress {
            done: self.done.load(Relaxed),
            total: self.total.load(Relaxed),
            step,
            rates,
        });
    }
}

/// Whether trouble would meet the next step on the same rail too.
fn lasts(trouble: &Trouble) -> bool {
    trouble.fault.cause != Cause::Placement
}

#[cfg(test)]
mod tests;
