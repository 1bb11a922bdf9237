//! Runs a benchmark: follows the schedule, keeps out of domains that are in use, and retests doubts.

mod crew;
mod ends;
mod step;

use std::{
    collections::BTreeMap,
    sync::atomic::{AtomicU64, AtomicUsize, Ordering::Relaxed},
    time::Duration,
};

use futures::future::join_all;
use railkeeper_core::{
    benchmark::{
        Cause, Direction, Fault, Fleet, Grouping, Length, Measurement, Node, Pair, Site, Step, Test, Traffic,
        Trouble,
        judge::{self, Judge},
        schedule::{self, Meeting},
    },
    ids::DomainId,
};
use tokio::sync::watch;

use self::crew::Crew;
use crate::{Results, Worker};

/// A first look, and two more.
const MOST_ATTEMPTS: u32 = 3;
/// For a rate that will not hold still. This attempt is the last.
const LONG_LOOK: Duration = Duration::from_secs(8);

/// A node, and the workers that are on it. A rail that none of them has is reported as skipped.
#[derive(Debug)]
pub struct Participant {
    pub node: Node,
    pub workers: Vec<Worker>,
}

/// The domains that have gained another holder, by node name, each with the reason, such as
/// "pod default/train-0 holds it". No step starts in one, and a step that is running there is stopped.
pub type Held = BTreeMap<(String, DomainId), String>;

/// How far a run has come. It is reported when a step starts, and every second while one runs.
#[derive(Debug, Clone, Copy)]
pub struct Progress<'a> {
    /// Steps that are over, on all nodes.
    pub done: usize,
    pub total: usize,
    /// One of those that are running.
    pub step: &'a Step,
    /// The messages a second of each of its pairs in the last second. Empty when it starts.
    pub rates: &'a [f64],
}

/// Runs `tests`, or the default qualification if there are none.
///
/// It always ends: every exchange with a worker has a deadline, and trouble becomes a finding. When it
/// ends or is dropped, the workers stop all traffic and exit.
pub async fn run(
    tests: &[Test],
    participants: Vec<Participant>,
    held: watch::Receiver<Held>,
    progress: impl Fn(Progress<'_>) + Send + Sync,
) -> Results {
    let tests = if tests.is_empty() { vec![Test::default()] } else { tests.to_vec() };
    let (mut nodes, mut workers) = (Vec::new(), BTreeMap::new());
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
    let mut rounds = Vec::new();
    for (index, test) in tests.iter().enumerate() {
        rounds.extend(schedule::rounds(index, test, &fleet));
    }
    let run = Run {
        tests: &tests,
        fleet: &fleet,
        held,
        progress: &progress,
        total: rounds.iter().flatten().map(|meeting| meeting.steps.len()).sum(),
        done: AtomicUsize::new(0),
        attempts: AtomicU64::new(0),
    };
    let mut measurements = Vec::new();
    for round in &rounds {
        let mut idle: BTreeMap<_, _> = workers.iter_mut().map(|(node, own)| (node.as_str(), own)).collect();
        let mut meetings = Vec::new();
        for meeting in round {
            let crew = Crew::new(meeting.nodes.iter().filter_map(|node| idle.remove_entry(node.as_str())));
            meetings.push(run.meet(meeting, crew));
        }
        measurements.extend(join_all(meetings).await.into_iter().flatten());
    }
    Results::judge(tests, nodes, measurements)
}

/// What all the meetings of a run share.
struct Run<'a> {
    tests: &'a [Test],
    fleet: &'a Fleet<'a>,
    held: watch::Receiver<Held>,
    progress: &'a (dyn Fn(Progress<'_>) + Send + Sync),
    total: usize,
    done: AtomicUsize,
    /// Numbers each attempt at a step, so that a late report of one is not taken for the next's.
    attempts: AtomicU64,
}

impl Run<'_> {
    async fn meet(&self, meeting: &Meeting, mut crew: Crew<'_>) -> Vec<Measurement> {
        let mut taken = Vec::<Measurement>::new();
        for planned in &meeting.steps {
            // Trouble with one rail stops the whole step, so the others get another go without it.
            while let Some(step) = self.without_obstacles(planned, &mut taken) {
                self.report(&step, &[]);
                let measurement = self.settle(&step, &mut crew, &taken).await;
                let again =
                    step.grouping != Grouping::Solo && measurement.trouble.as_ref().is_some_and(lasts);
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
        let tried = taken.iter().filter(|measurement| measurement.attempts > 0);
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

    /// Measures a step until the judge has no doubt about it, or the attempts run out. A length that the
    /// user chose is run once.
    async fn settle(&self, step: &Step, crew: &mut Crew<'_>, taken: &[Measurement]) -> Measurement {
        let test = &self.tests[step.test];
        let earlier: Vec<&Measurement> = taken.iter().collect();
        let judge = Judge { test, fleet: self.fleet, earlier: &earlier };
        let mut best = Measurement { step: step.clone(), attempts: 0, flows: Vec::new(), trouble: None };
        let mut traffic =
            Traffic { in_company: step.pairs.len() > 1 || step.threads > 1, ..test.traffic(step.size) };
        loop {
            best.attempts += 1;
            let latest = match step::conduct(self, step, &traffic, crew).await {
                Ok(flows) => Measurement { flows, ..best.clone() },
                Err(trouble) => return Measurement { flows: Vec::new(), trouble: Some(trouble), ..best },
            };
            if traffic.length != Length::UntilPrecise {
                return latest;
            }
            traffic.retest = true;
            if judge::wavers(&best, &latest) {
                traffic.length = Length::Time(LONG_LOOK);
            } else if !judge.doubts(&latest) {
                return latest;
            }
            tracing::info!(%step, total = %latest.total(), attempt = latest.attempts, "in doubt");
            if latest.total() >= best.total() {
                best = latest;
            }
            if best.attempts >= MOST_ATTEMPTS && traffic.length == Length::UntilPrecise {
                return best;
            }
        }
    }

    fn report(&self, step: &Step, rates: &[f64]) {
        (self.progress)(Progress { done: self.done.load(Relaxed), total: self.total, step, rates });
    }
}

/// Whether trouble would meet the next step on the same rail too.
fn lasts(trouble: &Trouble) -> bool {
    trouble.fault.cause != Cause::Placement
}

#[cfg(test)]
mod tests;
