//! Decides how often one step is measured, and which attempt counts.

use std::time::Duration;

use super::{Flow, Length, Measurement, Purpose, Step, Traffic, Trouble, judge::Judge};

/// A first look, and two more.
const MOST_ATTEMPTS: u32 = 3;
/// For a rate that will not hold still. This attempt is the last.
pub(super) const LONG_LOOK: Duration = Duration::from_secs(8);

/// Measures a step until the judge has no doubt about it, or the attempts run out. A length that the user chose
/// is run once.
#[derive(Debug)]
pub struct Attempts<'a> {
    judge: Judge<'a>,
    best: Measurement,
    traffic: Traffic,
}

impl<'a> Attempts<'a> {
    pub fn new(judge: Judge<'a>, step: &Step) -> Self {
        let planned = judge.test.traffic(step.size);
        let traffic = Traffic {
            in_company: step.pairs.len() > 1 || step.threads > 1,
            retest: !step.purpose.is_planned(),
            length: match step.purpose {
                Purpose::Planned => planned.length,
                Purpose::Retest | Purpose::Search => Length::UntilPrecise,
                Purpose::LongLook => Length::Time(LONG_LOOK),
            },
            ..planned
        };
        Self {
            judge,
            best: Measurement { step: step.clone(), attempts: 0, flows: Vec::new(), trouble: None },
            traffic,
        }
    }

    /// What to send in the next attempt.
    pub fn traffic(&self) -> &Traffic {
        &self.traffic
    }

    /// Takes in an attempt, and gives the measurement if it was the last.
    pub fn take(&mut self, outcome: Result<Vec<Flow>, Trouble>) -> Option<Measurement> {
        self.best.attempts += 1;
        let (flows, trouble) =
            outcome.map_or_else(|trouble| (Vec::new(), Some(trouble)), |flows| (flows, None));
        let latest =
            Measurement { step: self.best.step.clone(), attempts: self.best.attempts, flows, trouble };
        if latest.trouble.is_some() || self.traffic.length != Length::UntilPrecise {
            return Some(latest);
        }
        self.traffic.retest = true;
        if wavers(&self.best, &latest) {
            self.traffic.length = Length::Time(LONG_LOOK);
            return None;
        }
        if !self.judge.doubts(&latest) {
            return Some(latest);
        }
        if latest.total() >= self.best.total() {
            self.best = latest;
        } else {
            // A first look reads no counters.
            for (best, latest) in self.best.flows.iter_mut().zip(latest.flows) {
                best.counters = best.counters.take().or(latest.counters);
            }
        }
        (self.best.attempts >= MOST_ATTEMPTS).then(|| self.best.clone())
    }
}

/// Whether short looks at one step disagree so much that only a long one can tell a pause from a swing.
fn wavers(best_so_far: &Measurement, latest: &Measurement) -> bool {
    let differ = |(a, b): (&Flow, &Flow)| a.gbps.min(b.gbps).0 < a.gbps.max(b.gbps).0 / 2.0;
    latest.flows.iter().any(|flow| flow.swing.is_some())
        || best_so_far.flows.iter().zip(&latest.flows).any(differ)
}
