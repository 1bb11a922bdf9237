//! Decides whether a port's error counters are climbing.

use std::{collections::BTreeMap, time::Duration};

use crate::machine::ErrorCounter;

/// How many errors a sound link may count in an hour.
fn hourly_allowance(counter: ErrorCounter) -> f64 {
    match counter {
        ErrorCounter::Symbol => 120.0,
        ErrorCounter::LinkDowned | ErrorCounter::LinkIntegrity | ErrorCounter::BufferOverrun => 0.0,
    }
}

/// A leaky bucket for each of one port's counters.
#[derive(Debug, Clone, Default)]
pub(super) struct ErrorRates(BTreeMap<ErrorCounter, Bucket>);

#[derive(Debug, Clone)]
struct Bucket {
    reading: u64,
    read_at: Duration,
    level: f64,
}

impl ErrorRates {
    /// Takes new readings, and returns a counter that has just gone over its allowance.
    ///
    /// Only increases count, so a counter that is old, stuck at its maximum or reset says nothing.
    pub fn climbing(
        &mut self,
        readings: &BTreeMap<ErrorCounter, u64>,
        now: Duration,
    ) -> Option<ErrorCounter> {
        let mut climbing = None;
        for (&counter, &reading) in readings {
            let bucket = self.0.entry(counter).or_insert(Bucket { reading, read_at: now, level: 0.0 });
            let allowance = hourly_allowance(counter);
            let leaked = allowance * now.saturating_sub(bucket.read_at).as_secs_f64() / 3600.0;
            let level = (bucket.level - leaked).max(0.0) + reading.saturating_sub(bucket.reading) as f64;
            *bucket = Bucket { reading, read_at: now, level: level.min(allowance) };
            if level > allowance {
                climbing = climbing.or(Some(counter));
            }
        }
        climbing
    }
}
