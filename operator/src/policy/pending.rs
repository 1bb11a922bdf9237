//! Not repeating a write only because the watch, which lags under load, has yet to show it.

use std::{collections::BTreeMap, time::Duration};

use tokio::time::Instant;

/// A write that changed nothing never shows.
pub const SHOWS_WITHIN: Duration = Duration::from_secs(10);

/// By name: the version that the object had before the write, if it existed, and when that was.
#[derive(Default)]
pub struct Pending(BTreeMap<String, (Option<String>, Instant)>);

impl Pending {
    pub fn add(&mut self, name: String, version: Option<String>, now: Instant) {
        self.0.insert(name, (version, now));
    }

    /// Forgets the writes that have shown, or never will.
    pub fn review(&mut self, version_of: impl Fn(&str) -> Option<String>, now: Instant) {
        self.0.retain(|name, (before, since)| version_of(name) == *before && now - *since < SHOWS_WITHIN);
    }

    pub fn has(&self, name: &str) -> bool {
        self.0.contains_key(name)
    }

    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_write_is_pending_until_it_shows_or_is_overdue() {
        let (mut pending, start) = (Pending::default(), Instant::now());
        ["shown", "lost"].into_iter().for_each(|name| pending.add(name.into(), None, start));
        pending.review(|name| (name == "shown").then(|| "1".into()), start);
        assert_eq!([pending.has("shown"), pending.has("lost")], [false, true]);
        pending.review(|_| None, start + SHOWS_WITHIN);
        assert!(pending.is_empty());
    }
}
