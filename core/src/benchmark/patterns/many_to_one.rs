//! The figures of many origins against one target.

use serde::{Deserialize, Serialize};

use super::{Seat, corruption};
use crate::benchmark::{
    Cause, Fault, Finding, Severity, Site,
    latency::{Histogram, Latency},
};

/// Below this index, the origins' shares get a warning.
const FAIR: f64 = 0.9;
/// With fewer accesses each, one more or less is chance, and not unfairness.
const FEWEST_ACCESSES: u64 = 10;

/// What accesses have done to the target's memory: as the origins meant it, or as the target finds it.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Effects {
    /// The sum of the accumulates under a shared lock.
    pub added: u64,
    /// The sum of those under an exclusive one.
    pub guarded: u64,
    /// Whether anything has been put.
    pub put: bool,
}

/// What one node's origins counted.
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
pub struct Tally {
    /// The length of its window, and each origin's accesses in that.
    pub seconds: f64,
    pub accesses: Vec<u64>,
    pub shared: Histogram,
    pub exclusive: Histogram,
    /// In and out of the window.
    pub effects: Effects,
    /// Whether it has got anything, and so has bytes to check.
    pub got: bool,
}

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Figures {
    pub target: Site,
    pub origins: usize,
    /// An access is a lock, a put, get or accumulate, and an unlock.
    pub accesses_per_second: f64,
    pub accesses: u64,
    /// From asking for the lock to having it.
    pub shared_lock: Option<Latency>,
    pub exclusive_lock: Option<Latency>,
    /// Jain's index of the origins' rates: 1 if all are equal, and 1/n if one origin has it all.
    pub fairness: f64,
    /// The total of the accumulates, which the target's memory agreed with.
    pub accumulated: u64,
    pub nodes: Vec<Share>,
}

/// The accesses a second of one node's origins.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct Share {
    #[serde(flatten)]
    pub site: Site,
    pub origins: usize,
    pub slowest: f64,
    pub mean: f64,
    pub fastest: f64,
}

impl Figures {
    pub(super) fn of(target: &Site, found: Effects, origins: &[(&Seat, &Tally)]) -> Result<Self, Fault> {
        let tallies = || origins.iter().map(|(_, tally)| *tally);
        let meant = tallies().fold(Effects::default(), |sum, Tally { effects, .. }| Effects {
            added: sum.added.wrapping_add(effects.added),
            guarded: sum.guarded.wrapping_add(effects.guarded),
            put: sum.put || effects.put,
        });
        if meant != found {
            let words = |Effects { added, guarded, put }| {
                let put = if put { "a put" } else { "no put" };
                format!("{added} under shared locks, {guarded} under exclusive ones, and {put}")
            };
            let (meant, found) = (words(meant), words(found));
            return Err(corruption(format!("the origins accumulated {meant}, but the target holds {found}")));
        }

        let rates = |tally: &Tally| -> Vec<f64> {
            tally.accesses.iter().map(|count| *count as f64 / tally.seconds.max(1e-9)).collect()
        };
        let share = |(seat, tally): &(&Seat, &Tally)| {
            let rates = rates(tally);
            Share {
                site: seat.links[0].from.clone(),
                origins: rates.len(),
                slowest: rates.iter().copied().reduce(f64::min).unwrap_or(0.0),
                mean: rates.iter().sum::<f64>() / rates.len().max(1) as f64,
                fastest: rates.iter().copied().fold(0.0, f64::max),
            }
        };
        let all: Vec<f64> = tallies().flat_map(rates).collect();
        let (total, squares) = (all.iter().sum::<f64>(), all.iter().map(|rate| rate * rate).sum::<f64>());
        Ok(Self {
            target: target.clone(),
            origins: all.len(),
            accesses_per_second: total,
            accesses: tallies().flat_map(|tally| &tally.accesses).sum(),
            shared_lock: Histogram::sum(tallies().map(|tally| &tally.shared)).summary(),
            exclusive_lock: Histogram::sum(tallies().map(|tally| &tally.exclusive)).summary(),
            fairness: if total > 0.0 { total * total / (all.len() as f64 * squares) } else { 0.0 },
            accumulated: found.added.wrapping_add(found.guarded),
            nodes: origins.iter().map(share).collect(),
        })
    }

    pub(super) fn findings(&self) -> Vec<Finding> {
        let Self { origins, target, accesses_per_second: rate, fairness, .. } = self;
        let lock = |(kind, latency): (&str, &Option<Latency>)| {
            Some(format!(", {:.0} µs for {kind} lock", latency.as_ref()?.median))
        };
        let locks: String = [("a shared", &self.shared_lock), ("an exclusive", &self.exclusive_lock)]
            .into_iter()
            .filter_map(lock)
            .collect();
        let message = format!(
            "{origins} origins made {rate:.0} accesses a second at {target}, with a fairness of {fairness:.2}{locks}. \
             The accumulated values were right"
        );
        let mut findings = vec![Finding::new(Severity::Info, Cause::ManyToOne, message).at([target])];
        let slowest = self.nodes.iter().min_by(|a, b| a.slowest.total_cmp(&b.slowest));
        if self.accesses < FEWEST_ACCESSES * *origins as u64 {
            let message = format!(
                "{} accesses are too few to judge fairness among {origins} origins: give a longer duration",
                self.accesses
            );
            let severity = if self.accesses == 0 { Severity::Inconclusive } else { Severity::Warning };
            findings.push(Finding::new(severity, Cause::ManyToOne, message));
        } else if let Some(Share { site, slowest, .. }) = slowest.filter(|_| *fairness < FAIR) {
            let message = format!(
                "an origin on {site} made {slowest:.0} accesses a second, where the mean is {:.0}. The lock serves \
                 them in turn, so look at that node's path and CPU",
                rate / *origins as f64
            );
            findings.push(Finding::new(Severity::Warning, Cause::Unfair, message).at([site]));
        }
        findings
    }
}

#[cfg(test)]
mod tests {
    use super::{super::Part, *};
    use crate::benchmark::{Pair, Role};

    fn figures(accesses: [u64; 2], found: Effects) -> Result<Figures, Fault> {
        let site = |node: &str| Site::new(node, "0");
        let seats = ["a", "b"].map(|node| Seat {
            role: Role::Initiator,
            part: Part::Origins(Default::default()),
            links: vec![Pair { from: site(node), to: site("target") }],
        });
        let effects = Effects { added: 1, guarded: 2, put: true };
        let tallies =
            accesses.map(|each| Tally { seconds: 2.0, accesses: vec![each; 2], effects, ..Tally::default() });
        Figures::of(&site("target"), found, &seats.iter().zip(&tallies).collect::<Vec<_>>())
    }

    const RIGHT: Effects = Effects { added: 2, guarded: 4, put: true };

    #[test]
    fn a_node_whose_origins_lag_is_named() {
        let even = figures([100, 100], RIGHT).unwrap();
        assert_eq!((even.accesses_per_second, even.fairness, even.findings().len()), (200.0, 1.0, 1));
        let uneven = figures([300, 100], RIGHT).unwrap();
        let unfair = &uneven.findings()[1];
        assert_eq!((uneven.fairness, unfair.cause, unfair.node.as_deref()), (0.8, Cause::Unfair, Some("b")));
    }

    #[test]
    fn a_lost_update_is_corruption_and_no_accesses_are_no_pass() {
        assert_eq!(figures([9, 9], Effects { guarded: 3, ..RIGHT }).unwrap_err().cause, Cause::Corruption);
        assert_eq!(figures([0, 0], RIGHT).unwrap().findings()[1].severity, Severity::Inconclusive);
    }
}
