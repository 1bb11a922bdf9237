//! Takes a part through the phases of a step that has a fixed length.

use crate::benchmark::{Length, pace::Phase};

/// For the queues to fill, and a lock's waiters to line up.
const WARM_UP: f64 = 0.5;

/// Times are seconds since the part began to send.
#[derive(Debug)]
pub struct Lap {
    length: f64,
    reached: Phase,
    opened: Option<f64>,
    seconds: f64,
}

impl Lap {
    pub fn new(length: Length) -> Self {
        let length = if let Length::Time(time) = length { time.as_secs_f64() } else { 0.0 };
        Self { length, reached: Phase::Connected, opened: None, seconds: 0.0 }
    }

    /// Goes as far as the time and the coordinator allow. Gives the phase, if that is a new one.
    pub fn advance(&mut self, now: f64, until: Phase, is_drained: bool) -> Option<Phase> {
        if let Some(opened) = self.opened.filter(|_| self.is_open()) {
            self.seconds = now - opened;
        }
        let next = match self.reached {
            Phase::Connected if now >= WARM_UP => Phase::Warm,
            Phase::Warm => Phase::Level,
            Phase::Level if until >= Phase::Measured => {
                self.opened.get_or_insert(now);
                (self.seconds >= self.length).then_some(Phase::Measured)?
            }
            Phase::Measured => Phase::Closed,
            Phase::Closed if is_drained => Phase::Drained,
            _ => return None,
        };
        (next <= until).then(|| {
            self.reached = next;
            next
        })
    }

    /// Whether what completes now counts towards the figures.
    pub fn is_open(&self) -> bool {
        self.opened.is_some() && self.reached < Phase::Closed
    }

    /// Whether to begin nothing more. Until every part has closed its window, all must keep up their load.
    pub fn is_over(&self, until: Phase) -> bool {
        self.reached >= Phase::Closed && until == Phase::Drained
    }

    /// For how long the window was open.
    pub fn seconds(&self) -> f64 {
        self.seconds
    }
}

#[cfg(test)]
mod tests {
    use std::time::Duration;

    use super::{Phase::*, *};

    #[test]
    fn the_window_opens_when_allowed_and_stays_open_until_all_have_had_their_time() {
        let mut lap = Lap::new(Length::Time(Duration::from_secs(2)));
        for (now, until, drained, reached, is_open) in [
            (0.1, Warm, false, None, false),
            (0.6, Warm, false, Some(Warm), false),
            (0.7, Warm, false, None, false),
            (0.8, Level, false, Some(Level), false),
            (1.0, Measured, false, None, true),
            (3.0, Measured, false, Some(Measured), true),
            (3.5, Closed, false, Some(Closed), false),
            (4.0, Drained, false, None, false),
            (5.0, Drained, true, Some(Drained), false),
        ] {
            assert_eq!((lap.advance(now, until, drained), lap.is_open()), (reached, is_open), "at {now}");
        }
        assert_eq!(lap.seconds(), 2.5);
    }
}
