//! Runs the tests that ask for a pattern. Each has the whole fleet to itself, one step after another.

use std::sync::atomic::Ordering::Relaxed;

use railkeeper_core::benchmark::{
    Fleet, Length, Node, Test,
    patterns::{self, Figures, Holdings, Plan, Trial, window},
};

use super::{
    Held, Run, Workers,
    crew::Crew,
    ends::at,
    step::{self, Performance},
};
use crate::Worker;

/// The steps of each such test, by its position, or why it has none.
pub struct Plans(Vec<(usize, Result<Vec<Plan>, String>)>);

impl Plans {
    pub fn new(tests: &[Test], nodes: &[Node], workers: &Workers, held: &Held) -> Self {
        let asking: Vec<_> = tests.iter().enumerate().filter(|(_, test)| test.pattern().is_some()).collect();
        if asking.is_empty() {
            return Self(Vec::new());
        }
        let mut nodes = nodes.to_vec();
        for Node { name, rails, .. } in &mut nodes {
            rails.retain(|rail| !held.contains_key(&(name.clone(), rail.domain.clone())));
        }
        let largest = |(node, own): (&String, &Vec<Worker>)| {
            Some((node.clone(), own.iter().map(Worker::rails).max_by_key(|rails| rails.len())?.to_vec()))
        };
        let (fleet, holdings): (_, Holdings) =
            (Fleet::new(&nodes), workers.iter().filter_map(largest).collect());
        Self(
            asking
                .into_iter()
                .map(|(index, test)| (index, patterns::plan(index, test, &fleet, &holdings)))
                .collect(),
        )
    }

    pub fn steps(&self) -> usize {
        self.0.iter().flat_map(|(_, plans)| plans).map(Vec::len).sum()
    }

    pub async fn follow(self, run: &Run<'_>, workers: &mut Workers) -> Vec<Trial> {
        let mut crew = Crew::new(workers.iter_mut().map(|(node, own)| (node.as_str(), own)));
        let mut trials = Vec::new();
        for (test, plans) in self.0 {
            match plans {
                Ok(plans) => trials.extend(follow(run, &plans, &mut crew).await),
                Err(reason) => {
                    trials.push(Trial { test, pairs: Vec::new(), figures: Figures::Impossible(reason) })
                }
            }
        }
        trials
    }
}

/// One test's steps, as far as the first trouble, which the rest would meet too.
async fn follow(run: &Run<'_>, plans: &[Plan], crew: &mut Crew<'_>) -> Vec<Trial> {
    let mut trials = Vec::new();
    for plan in plans {
        run.report(&plan.step, &[]);
        trials.push(attempt(run, plan, crew).await);
        if plan.traffic.length == Length::UntilPrecise && is_in_doubt(run, &trials) {
            let mut again = plan.clone();
            again.traffic.retest = true;
            trials.pop();
            trials.push(attempt(run, &again, crew).await);
        }
        run.done.fetch_add(1, Relaxed);
        if trials.last().is_some_and(|trial| matches!(trial.figures, Figures::Trouble(_))) {
            break;
        }
    }
    trials
}

/// Whether the last trial shows a fault that a pause in a host could also explain.
fn is_in_doubt(run: &Run, trials: &[Trial]) -> bool {
    match trials.last() {
        Some(Trial { figures: Figures::Window(_), .. }) => {
            let sweep = window::sweep(trials);
            window::cliff(&sweep).is_some_and(|(_, edge)| edge + 1 == sweep.len())
        }
        Some(Trial { figures: Figures::Ring(ring), test, .. }) => {
            !ring.slow_links(&run.tests[*test], run.fleet).is_empty()
        }
        _ => false,
    }
}

async fn attempt(run: &Run<'_>, plan: &Plan, crew: &mut Crew<'_>) -> Trial {
    let Plan { step, traffic, seats } = plan;
    let read = |Performance { addresses, outcomes }| {
        let figures = match seats.is_empty() {
            true => plan.read_flows(step::flows(step, &outcomes)?, &addresses),
            false => plan.read_seats(&outcomes),
        };
        figures.map_err(|fault| at(&step.pairs[0].to, fault))
    };
    let figures = step::perform(run, step, traffic, seats, crew).await.and_then(read);
    Trial { test: step.test, pairs: step.pairs.clone(), figures: figures.unwrap_or_else(Figures::Trouble) }
}
