//! What a polling thread and its worker tell each other, without locks.

use std::sync::atomic::{AtomicU8, AtomicU64, Ordering::Relaxed};

use railkeeper_core::benchmark::pace::{Permit, Phase};

const RUN: u8 = 0;
const FINISH: u8 = 1;
const ABORT: u8 = 2;

/// Steers one [`Stage`](crate::Stage). Unpark its thread after a change, for it to be seen at once.
///
/// It has its cache lines to itself, so that threads never slow each other through it.
#[derive(Debug, Default)]
#[repr(align(128))]
pub struct Control {
    /// The phase in the low byte, and above it the shared messages in flight, or 0.
    permit: AtomicU64,
    ending: AtomicU8,
    completed: AtomicU64,
}

impl Control {
    pub fn allow(&self, Permit { until, in_flight }: Permit) {
        self.permit.store(in_flight.unwrap_or(0).min(u64::MAX >> 8) << 8 | until as u64, Relaxed);
    }

    /// Has the thread check its bytes and end. Its flow must have drained.
    pub fn finish(&self) {
        self.ending.fetch_max(FINISH, Relaxed);
    }

    /// Has the thread end now, whatever is in flight.
    pub fn abort(&self) {
        self.ending.store(ABORT, Relaxed);
    }

    /// The messages that an initiator has completed so far.
    pub fn completed(&self) -> u64 {
        self.completed.load(Relaxed)
    }

    #[inline]
    pub(crate) fn permit(&self) -> Permit {
        let permit = self.permit.load(Relaxed);
        Permit {
            until: Phase::ALL[usize::from(permit as u8)],
            in_flight: Some(permit >> 8).filter(|count| *count > 0),
        }
    }

    #[inline]
    pub(crate) fn is_ending(&self) -> bool {
        self.ending.load(Relaxed) != RUN
    }

    pub(crate) fn is_aborted(&self) -> bool {
        self.ending.load(Relaxed) == ABORT
    }

    #[inline]
    pub(crate) fn publish(&self, completed: u64) {
        self.completed.store(completed, Relaxed);
    }
}
