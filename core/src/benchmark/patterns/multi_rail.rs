//! The figures of a stream over several rails, and the ranking of its policies.

use std::fmt;

use serde::{Deserialize, Serialize};

use super::{Stream, Trial, corruption, failover::Silence, policy::Policy};
use crate::{
    benchmark::{
        Cause, Direction, Fault, Finding, Severity, Size, Test,
        latency::{Histogram, Latency},
    },
    rate::Gbps,
};

/// Policies whose rates are this close cannot be told apart by one short run.
const TIE: f64 = 0.97;

/// What one node counted.
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
pub struct Tally {
    /// The length of its window, and the bytes that each rail delivered in that.
    pub seconds: f64,
    pub by_rail: Vec<u64>,
    pub latency: Histogram,
    pub refusals: u64,
    /// Bytes in all, in and out of the window.
    pub sent: u64,
    pub received: u64,
    pub silences: Vec<Silence>,
    /// The longest wait for the next message in order.
    pub stall: f64,
    pub duplicates: u64,
}

/// The bytes that were delivered, if those are all that were sent.
pub(super) fn delivered(tallies: &[&Tally]) -> Result<u64, Fault> {
    let total = |of: fn(&Tally) -> u64| tallies.iter().map(|tally| of(tally)).fold(0, u64::wrapping_add);
    match (total(|tally| tally.sent), total(|tally| tally.received)) {
        (sent, received) if sent == received => Ok(sent),
        (sent, received) => {
            Err(corruption(format!("{sent} bytes were sent, but the far end got {received}")))
        }
    }
}

/// One policy's run.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Figures {
    pub policy: Policy,
    pub striped: bool,
    /// Over all senders, rails and directions.
    pub gbps: Gbps,
    /// By the order of the planes.
    pub rail_gbps: Vec<Gbps>,
    /// From a message's being handed to the policy until its last piece has been delivered.
    pub latency: Option<Latency>,
    /// Reservations that the receiver turned down.
    pub refusals: u64,
}

impl Figures {
    pub(super) fn of(stream: &Stream, tallies: &[&Tally]) -> Result<Self, Fault> {
        delivered(tallies)?;
        let rate = |rail: usize| {
            let senders = tallies.iter().filter(|tally| tally.seconds > 0.0);
            Size(1)
                .at(senders.filter_map(|tally| Some(*tally.by_rail.get(rail)? as f64 / tally.seconds)).sum())
        };
        let rail_gbps: Vec<Gbps> = (0..stream.rails).map(rate).collect();
        Ok(Self {
            policy: stream.policy,
            striped: stream.striped,
            gbps: Gbps(rail_gbps.iter().map(|rate| rate.0).sum()),
            rail_gbps,
            latency: Histogram::sum(tallies.iter().map(|tally| &tally.latency)).summary(),
            refusals: tallies.iter().map(|tally| tally.refusals).sum(),
        })
    }
}

impl fmt::Display for Figures {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{:?}{}", self.policy, if self.striped { " striped" } else { "" })
    }
}

/// The policies of one test's trials, best first, each with its place. Those that tie share one.
pub fn ranking(trials: &[Trial]) -> Vec<(usize, &Figures)> {
    let mut ranked = Vec::new();
    for trial in trials {
        if let super::Figures::MultiRail(figures) = &trial.figures {
            ranked.push((1, figures));
        }
    }
    ranked.sort_by(|(_, a), (_, b)| b.gbps.0.total_cmp(&a.gbps.0));
    let mut leader = 0;
    for index in 0..ranked.len() {
        if ranked[index].1.gbps.0 < TIE * ranked[leader].1.gbps.0 {
            leader = index;
        }
        ranked[index].0 = leader + 1;
    }
    ranked
}

pub(super) fn finding(test: &Test, trials: &[Trial]) -> Option<Finding> {
    let ranked = ranking(trials);
    let place = |tied: &[(usize, &Figures)]| {
        let names: Vec<String> = tied.iter().map(|(_, figures)| figures.to_string()).collect();
        format!("{} at {}", names.join(", "), tied[0].1.gbps)
    };
    let places: Vec<String> = ranked.chunk_by(|a, b| a.0 == b.0).map(place).collect();
    let ways = if test.direction == Direction::BothWays { "both ways" } else { "one way" };
    let message =
        format!("over {} rails, {ways}: {}", ranked.first()?.1.rail_gbps.len(), places.join("; then "));
    Some(Finding::new(Severity::Info, Cause::MultiRail, message))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn policies_are_ranked_by_rate_and_close_ones_tie() {
        let trial = |(policy, gbps)| {
            let (gbps, rail_gbps) = (Gbps(gbps), vec![Gbps(gbps / 2.0); 2]);
            let figures = Figures { policy, striped: false, gbps, rail_gbps, latency: None, refusals: 0 };
            Trial { test: 0, pairs: Vec::new(), figures: super::super::Figures::MultiRail(figures) }
        };
        let trials = [(Policy::Static, 200.0), (Policy::Hybrid, 395.0), (Policy::Dynamic, 400.0)].map(trial);
        assert_eq!(
            finding(&Test::default(), &trials).unwrap().message,
            "over 2 rails, one way: Dynamic, Hybrid at 400 Gb/s; then Static at 200 Gb/s"
        );
    }

    #[test]
    fn a_byte_that_is_sent_and_not_received_is_corruption() {
        let (sender, receiver) =
            (Tally { sent: 9, ..Tally::default() }, Tally { received: 8, ..Tally::default() });
        assert_eq!(delivered(&[&sender, &receiver]).unwrap_err().cause, Cause::Corruption);
    }
}
