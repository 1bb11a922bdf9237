//! A port's counters, and what they counted between two readings.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};

/// The standard counters of a damaged link, by the kernel's names, with the value at which each stops counting.
pub const LINK_ERRORS: [(&str, u64); 6] = [
    ("excessive_buffer_overrun_errors", 0xf),
    ("link_downed", 0xff),
    ("link_error_recovery", 0xff),
    ("local_link_integrity_errors", 0xf),
    ("port_rcv_errors", 0xffff),
    ("symbol_error", 0xffff),
];

/// The standard counters of data count words of this size.
pub const BYTES_PER_WORD: u64 = 4;

/// Where the other standard counters stop, on a port that lacks their 64-bit forms.
const FULL: u64 = u32::MAX as u64;

/// One reading of a port, or the difference between two. What the port does not count is `None`.
#[derive(Debug, Clone, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct Counters {
    pub sent_bytes: Option<u64>,
    pub received_bytes: Option<u64>,
    /// Times that the port had to send again, after a timeout or a gap that its peer reported.
    pub retransmissions: Option<u64>,
    /// Such gaps alone. Unlike a timeout, which a long queue causes too, a gap means that a packet was lost.
    pub gaps: Option<u64>,
    /// Pause frames with which this host held the switch back: it could not take data in fast enough.
    pub pauses_sent: Option<u64>,
    /// Pause frames with which the switch held this port back.
    pub pauses_received: Option<u64>,
    /// InfiniBand's form of that: ticks in which the port had data, and no credit to send it.
    pub send_waits: Option<u64>,
    /// Packets that arrived with a switch's ECN mark.
    pub congestion_marks: Option<u64>,
    /// Congestion notification packets that made this port slow down.
    pub congestion_notices: Option<u64>,
    /// Those of [`LINK_ERRORS`] that the port has.
    pub errors: BTreeMap<String, u64>,
}

impl Counters {
    /// Both ways together.
    pub fn bytes(&self) -> Option<u64> {
        Some(self.sent_bytes?.saturating_add(self.received_bytes?))
    }

    /// Errors of every kind together.
    pub fn link_errors(&self) -> Option<u64> {
        self.errors.values().copied().reduce(u64::saturating_add)
    }

    /// What was counted after `earlier`. A counter that was reset, wrapped or was already full gives `None`.
    pub fn since(&self, earlier: &Self) -> Self {
        let grown = |counter: fn(&Self) -> Option<u64>, full| growth(counter(earlier)?, counter(self)?, full);
        let errors = LINK_ERRORS.into_iter().filter_map(|(name, full)| {
            Some((name.to_owned(), growth(*earlier.errors.get(name)?, *self.errors.get(name)?, full)?))
        });
        Self {
            sent_bytes: grown(|port| port.sent_bytes, FULL * BYTES_PER_WORD),
            received_bytes: grown(|port| port.received_bytes, FULL * BYTES_PER_WORD),
            retransmissions: grown(|port| port.retransmissions, u64::MAX),
            gaps: grown(|port| port.gaps, u64::MAX),
            pauses_sent: grown(|port| port.pauses_sent, u64::MAX),
            pauses_received: grown(|port| port.pauses_received, u64::MAX),
            send_waits: grown(|port| port.send_waits, FULL),
            congestion_marks: grown(|port| port.congestion_marks, u64::MAX),
            congestion_notices: grown(|port| port.congestion_notices, u64::MAX),
            errors: errors.collect(),
        }
    }
}

/// A wider counter passes through `full`, so only one that stays there is stuck.
fn growth(before: u64, now: u64, full: u64) -> Option<u64> {
    now.checked_sub(before).filter(|_| (before, now) != (full, full))
}

#[cfg(test)]
mod tests {
    use super::*;

    fn reading(sent_bytes: u64, symbol_errors: u64) -> Counters {
        Counters {
            sent_bytes: Some(sent_bytes),
            errors: [("symbol_error".to_owned(), symbol_errors)].into(),
            ..Counters::default()
        }
    }

    #[test]
    fn a_difference_has_what_both_readings_have() {
        let later = Counters { retransmissions: Some(9), ..reading(500, 7) };
        assert_eq!(later.since(&reading(100, 7)), reading(400, 0));
        assert_eq!((later.link_errors(), later.bytes()), (Some(7), None));
    }

    #[test]
    fn a_counter_that_was_reset_or_is_stuck_is_unknown_and_not_zero() {
        assert_eq!(reading(5, 0).since(&reading(100, 7)), Counters::default());
        let stuck = reading(0xffff_ffff * 4, 0xffff);
        assert_eq!(stuck.since(&stuck), Counters::default());
        assert_eq!(Counters::default().link_errors(), None);
    }

    #[test]
    fn a_counter_still_counts_on_its_way_to_its_limit_or_past_it() {
        let before = reading(0xffff_ffff * 4, 0xfff0);
        assert_eq!(reading(0x1_0000_0000 * 4, 0xffff).since(&before), reading(4, 0xf));
    }
}
