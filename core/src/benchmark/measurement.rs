//! A step of a benchmark, and what came of it.

use std::fmt;

use serde::{Deserialize, Serialize};
use smallvec::SmallVec;

use super::{
    Fault, Placement, Site, Size,
    latency::Latency,
    series::{Series, Swing},
};
use crate::{counters::Counters, ids::NumaNode, rate::Gbps};

/// Two rails that exchange traffic. `from` posts the operations, so a read's bytes travel towards it.
#[derive(Debug, Clone, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
pub struct Pair {
    pub from: Site,
    pub to: Site,
}

impl Pair {
    pub fn reversed(&self) -> Self {
        Self { from: self.to.clone(), to: self.from.clone() }
    }

    /// A rail that sends to itself, inside its NIC.
    pub fn is_loop(&self) -> bool {
        self.from == self.to
    }

    pub fn ends(&self) -> [&Site; 2] {
        [&self.from, &self.to]
    }
}

impl fmt::Display for Pair {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{} to {}", self.from, self.to)
    }
}

/// Which of a node's rails run at once.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub enum Grouping {
    Solo,
    /// The rails of one domain.
    SameDomain,
    /// One rail from each domain.
    AcrossDomains,
    All,
}

/// Why a step is run.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub enum Purpose {
    /// The test asks for it.
    #[default]
    Planned,
    /// To find which end of a pair is at fault. The fabric is nearly idle meanwhile.
    Retest,
    /// The same, for long enough to show a swing.
    LongLook,
    /// To find which rails contend, and where.
    Search,
}

impl Purpose {
    pub fn is_planned(&self) -> bool {
        *self == Self::Planned
    }
}

/// Traffic that is measured over one common window.
#[derive(Debug, Clone, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct Step {
    /// The position of its test in the benchmark's list.
    pub test: usize,
    pub grouping: Grouping,
    pub size: Size,
    /// Polling threads for each pair.
    pub threads: u32,
    pub placement: Placement,
    /// A test that runs both ways has each pair and its reverse.
    pub pairs: Vec<Pair>,
    #[serde(default, skip_serializing_if = "Purpose::is_planned")]
    pub purpose: Purpose,
}

impl fmt::Display for Step {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match (self.grouping, self.pairs.first()) {
            (_, None) => write!(f, "no rails"),
            (Grouping::Solo, Some(pair)) => write!(f, "{pair}, {}", self.size),
            (_, Some(pair)) => write!(f, "{} with other rails, {}", pair.from, self.size),
        }
    }
}

/// A step that was tried. It has a flow for each pair, or the trouble that stopped it.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct Measurement {
    #[serde(flatten)]
    pub step: Step,
    /// More than 1 if the first figures were in doubt. These are the best of the attempts.
    pub attempts: u32,
    pub flows: Vec<Flow>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub trouble: Option<Trouble>,
}

impl Measurement {
    pub fn total(&self) -> Gbps {
        Gbps(self.flows.iter().map(|flow| flow.gbps.0).sum())
    }

    /// Keeps less of the flows that were planned, steady and never in doubt.
    pub fn abridge(&mut self) {
        if self.attempts == 1 && self.step.purpose.is_planned() {
            self.flows.iter_mut().filter(|flow| flow.swing.is_none()).for_each(Flow::abridge);
        }
    }
}

/// A fault, and the rail where it showed.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct Trouble {
    #[serde(flatten)]
    pub site: Site,
    #[serde(flatten)]
    pub fault: Fault,
}

/// The figures of one pair in one step. Its bytes were checked where they landed.
///
/// All pairs of 256 nodes are half a million of these, so what few of them have is boxed.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Flow {
    #[serde(flatten)]
    pub pair: Pair,
    pub gbps: Gbps,
    pub messages_per_second: f64,
    /// How far off the rate may be, as a fraction of it.
    pub uncertainty: f64,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub latency: Option<Box<Latency>>,
    pub series: Series,
    /// If this is set, the rates above are averages that the rail did not keep to.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub swing: Option<Box<Swing>>,
    /// The active MTUs of the two ports.
    pub port_mtus: [u32; 2],
    pub pollers: SmallVec<[Poller; 1]>,
    pub target_pollers: SmallVec<[Poller; 1]>,
    /// The counters of the two ports. A first, short look does without them.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub counters: Option<Box<[Readings; 2]>>,
}

/// A port's counters at the start and at the end of a step.
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
pub struct Readings {
    pub before: Counters,
    pub after: Counters,
}

impl Readings {
    pub fn counted(&self) -> Counters {
        self.after.since(&self.before)
    }
}

impl Flow {
    /// Adds up a pair's threads, each of which is an initiator and its target.
    pub fn of(pair: Pair, size: Size, threads: &[(Outcome, Outcome)]) -> Option<Self> {
        let (first, first_target) = threads.first()?;
        let initiators = || threads.iter().map(|(initiator, _)| initiator);
        let messages_per_second: f64 = initiators().map(|end| end.messages_per_second).sum();
        let series = Series::sum(&initiators().map(|end| &end.series).collect::<Vec<_>>());
        Some(Self {
            pair,
            gbps: size.at(messages_per_second),
            messages_per_second,
            uncertainty: initiators().map(|end| end.uncertainty).fold(0.0, f64::max),
            latency: first.latency.clone().map(Box::new),
            swing: series.swing().filter(|_| first.latency.is_none()).map(Box::new),
            series,
            port_mtus: [first.port_mtu, first_target.port_mtu],
            pollers: initiators().map(|end| end.poller.clone()).collect(),
            target_pollers: threads.iter().map(|(_, target)| target.poller.clone()).collect(),
            counters: first
                .counters
                .clone()
                .zip(first_target.counters.clone())
                .map(|(here, there)| Box::new([*here, *there])),
        })
    }

    /// Drops the series, and the digits that are only noise. They are most of what a flow takes to store.
    fn abridge(&mut self) {
        let round = |figure: &mut f64, digits: i32| {
            if figure.is_normal() {
                let scale = 10f64.powi(digits - 1 - figure.log10().floor() as i32);
                *figure = (*figure * scale).round() / scale;
            }
        };
        self.series = Series::default();
        round(&mut self.gbps.0, 5);
        round(&mut self.messages_per_second, 5);
        round(&mut self.uncertainty, 2);
        for poller in self.pollers.iter_mut().chain(&mut self.target_pollers) {
            round(&mut poller.seconds, 3);
            round(&mut poller.off_cpu_seconds, 2);
        }
    }

    pub fn pollers_by_end(&self) -> [(&Site, &[Poller]); 2] {
        [(&self.pair.from, &self.pollers), (&self.pair.to, &self.target_pollers)]
    }

    /// The share of the time in which a thread at one end or the other wanted a CPU and had none.
    pub fn starved_share(&self) -> f64 {
        let worst = |pollers: &[Poller]| pollers.iter().map(Poller::off_cpu_share).fold(0.0, f64::max);
        (worst(&self.pollers) + worst(&self.target_pollers)).min(1.0)
    }
}

impl Size {
    /// The bandwidth of messages of this size.
    pub fn at(self, messages_per_second: f64) -> Gbps {
        Gbps(messages_per_second * self.0 as f64 * 8e-9)
    }
}

/// Where a thread ran, and how it fared.
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Poller {
    pub cpu: u32,
    /// Where the kernel put its buffer.
    pub memory_numa: Option<NumaNode>,
    pub seconds: f64,
    /// For how much of that time it was ready to run, and was kept waiting.
    pub off_cpu_seconds: f64,
}

impl Poller {
    pub fn off_cpu_share(&self) -> f64 {
        if self.seconds > 0.0 { (self.off_cpu_seconds / self.seconds).min(1.0) } else { 0.0 }
    }
}

/// What one thread has to say at the end of a step. A target has no rates.
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Outcome {
    pub poller: Poller,
    pub port_mtu: u32,
    /// How many messages it completed in all, in and out of the window. The target of writes or reads
    /// cannot tell.
    pub messages: Option<u64>,
    pub messages_per_second: f64,
    pub uncertainty: f64,
    pub latency: Option<Latency>,
    pub series: Series,
    pub counters: Option<Box<Readings>>,
    /// What it counted instead, if it played a part in a pattern.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub tally: Option<Box<super::patterns::Tally>>,
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::benchmark::{
        Test,
        testing::{measure, node, series},
    };

    #[test]
    fn abridging_keeps_five_digits_and_all_that_was_in_doubt() {
        let mut steady =
            measure(&Test::default(), &[node("a", 1), node("b", 1)], |_, _| 392.123_456).remove(0);
        steady.flows[0].series = series(1.0, |_| 750_000.0);
        let mut swinging = steady.clone();
        let swing = series(8.0, |at| if at % 4.0 < 2.0 { 750_000.0 } else { 75_000.0 }).swing();
        swinging.flows[0].swing = swing.map(Box::new);
        for whole in [swinging, Measurement { attempts: 2, ..steady.clone() }] {
            let mut abridged = whole.clone();
            abridged.abridge();
            assert_eq!(abridged, whole);
        }
        steady.abridge();
        assert_eq!((steady.flows[0].gbps, &steady.flows[0].series), (Gbps(392.12), &Series::default()));
    }
}
