//! Putting a stream back in order after a rail has died, and what that cost.

use std::collections::BTreeSet;

use serde::{Deserialize, Serialize};

use super::multi_rail::{self, Tally};
use crate::benchmark::{Cause, Fault, Finding, Pair, Severity};

/// A prime, so that the messages that follow each other into one landing slot differ.
const SHIFTS: u64 = 4093;
pub(super) const MOST_SHIFT: u64 = 8 * SHIFTS;
/// A longer stall than this many seconds gets a warning.
const LONG_STALL: f64 = 1.0;

/// Where in the source a message starts. So each has bytes of its own, and the sender copies nothing.
pub fn shift(sequence: u64) -> usize {
    (8 * (sequence % SHIFTS)) as usize
}

/// A time in which a link completed nothing, in seconds since the stream began.
#[derive(Debug, Clone, Copy, PartialEq, Serialize, Deserialize)]
pub struct Silence {
    pub link: usize,
    pub from: f64,
    pub until: Option<f64>,
    pub resent: usize,
}

impl Silence {
    pub(super) const MOST: usize = 64;
}

/// The receiver's account of which messages it has.
#[derive(Debug, Default)]
pub struct Reassembly {
    next: u64,
    ahead: BTreeSet<u64>,
    advanced: Option<f64>,
    /// The longest wait for the next message in order, which is what an application would feel.
    pub stall: f64,
    pub duplicates: u64,
}

impl Reassembly {
    /// The sequence number that has these low bits, and is nearest to the next one due.
    pub fn widen(&self, low: u32) -> u64 {
        self.next.saturating_add_signed((low.wrapping_sub(self.next as u32) as i32).into())
    }

    pub fn take(&mut self, sequence: u64, now: f64) {
        if sequence != self.next {
            self.duplicates += u64::from(sequence < self.next || !self.ahead.insert(sequence));
            return;
        }
        self.next += 1;
        while self.ahead.remove(&self.next) {
            self.next += 1;
        }
        self.stall = self.stall.max(now - self.advanced.replace(now).unwrap_or(now));
    }

    /// How many messages have come with none missing before them.
    pub fn delivered(&self) -> u64 {
        self.next
    }
}

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Figures {
    /// All that was sent. Each was compared at the far end.
    pub verified_bytes: u64,
    /// The longest that the receiver waited for the next message in order.
    pub stall_seconds: f64,
    /// Messages that arrived twice, and were dropped the second time.
    pub duplicates: u64,
    /// Up to 64.
    pub outages: Vec<Outage>,
}

/// A rail stopped delivering. Times are seconds since the stream began.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Outage {
    #[serde(flatten)]
    pub pair: Pair,
    pub at: f64,
    /// When it came back, if it did.
    pub until: Option<f64>,
    /// Messages that other rails took over.
    pub resent: usize,
}

impl Figures {
    /// `links` are the sender's.
    pub(super) fn of(links: &[Pair], tallies: &[&Tally]) -> Result<Self, Fault> {
        let outage = |&Silence { link, from, until, resent }: &Silence| {
            Some(Outage { pair: links.get(link)?.clone(), at: from, until, resent })
        };
        Ok(Self {
            verified_bytes: multi_rail::delivered(tallies)?,
            stall_seconds: tallies.iter().map(|tally| tally.stall).fold(0.0, f64::max),
            duplicates: tallies.iter().map(|tally| tally.duplicates).sum(),
            outages: tallies.iter().flat_map(|tally| &tally.silences).filter_map(outage).collect(),
        })
    }

    pub(super) fn findings(&self) -> Vec<Finding> {
        // A rail that was back within the stall may only have shared a pause of the hosts with all the rest.
        let outlasts = |it: &&Outage| it.until.is_none_or(|until| until - it.at > 2.0 * self.stall_seconds);
        let outcome = format!(
            "The stream stalled for at most {:.0} ms, and all {} bytes were verified",
            1e3 * self.stall_seconds,
            self.verified_bytes
        );
        let severity = if self.stall_seconds > LONG_STALL { Severity::Warning } else { Severity::Info };
        let finding = |Outage { pair, at, until, resent }: &Outage| {
            let back = until.map_or(String::new(), |until| format!(" until {until:.1} s"));
            let message = format!(
                "{pair} went silent at {at:.1} s{back}, and other rails took over its {resent} messages. {outcome}"
            );
            Finding::new(severity, Cause::Failover, message).between(pair)
        };
        let mut findings: Vec<Finding> = self.outages.iter().filter(outlasts).map(finding).collect();
        if findings.is_empty() {
            let message = format!(
                "no rail died, so failover was not tested: pull a cable, or ask for a drill. {outcome}"
            );
            findings.push(Finding::new(Severity::Inconclusive, Cause::Failover, message));
        }
        findings
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::benchmark::Site;

    #[test]
    fn the_stall_is_the_wait_for_a_missing_message_however_many_pass_it() {
        let mut stream = Reassembly::default();
        for (sequence, now) in [(0, 1.0), (2, 1.125), (3, 1.25), (2, 1.375), (1, 1.5), (1, 1.625), (5, 1.75)]
        {
            stream.take(sequence, now);
        }
        assert_eq!((stream.delivered(), stream.stall, stream.duplicates), (4, 0.5, 2));
    }

    #[test]
    fn sequence_numbers_outgrow_their_32_bits() {
        let stream = Reassembly { next: (1 << 32) - 1, ..Reassembly::default() };
        assert_eq!([stream.widen(3), stream.widen(u32::MAX - 3)], [(1 << 32) + 3, (1 << 32) - 4]);
    }

    #[test]
    fn only_a_rail_that_others_stood_in_for_proves_failover() {
        let site = |node: &str| Site::new(node, "0");
        let severity = |until, stall_seconds| {
            let outages =
                vec![Outage { pair: Pair { from: site("a"), to: site("b") }, at: 1.0, until, resent: 4 }];
            Figures { verified_bytes: 1, stall_seconds, duplicates: 0, outages }.findings()[0].severity
        };
        assert_eq!(
            [severity(None, 0.3), severity(Some(4.0), 0.3), severity(None, 1.5), severity(Some(1.4), 0.4)],
            [Severity::Info, Severity::Info, Severity::Warning, Severity::Inconclusive]
        );
    }
}
