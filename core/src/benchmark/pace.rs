//! Steers one initiator through a step: how much to keep in flight, and when it has measured enough.
//!
//! Times are seconds since the initiator began to send.

use serde::{Deserialize, Serialize};

use super::{
    Length, Measure, Outcome, Traffic,
    latency::Histogram,
    series::{Estimate, Recorder},
};

/// How far an initiator has come. Flows that run together wait for each other after each phase, and
/// keep sending while they wait. So every window lies within the time when all were at full rate.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub enum Phase {
    Connected,
    /// It has found how many messages it needs in flight.
    Warm,
    /// It has taken up the number that all the flows share. Behind a common queue, a flow's share of
    /// the rate is its share of the bytes in flight, so they must all have the same.
    Level,
    /// Its window is open, and has been for long enough.
    Measured,
    /// Its window is closed.
    Closed,
    /// Nothing is in flight any more.
    Drained,
}

impl Phase {
    pub const ALL: [Self; 6] =
        [Self::Connected, Self::Warm, Self::Level, Self::Measured, Self::Closed, Self::Drained];
}

/// How far the coordinator lets an initiator go.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct Permit {
    pub until: Phase,
    /// The messages in flight that the flows share, once that is settled.
    pub in_flight: Option<u64>,
}

/// How much trouble to take over a figure.
#[derive(Debug, Clone, Copy)]
struct Care {
    /// Seconds of traffic to keep in flight. The rail stays busy through a pause of the thread that is
    /// shorter than this, and the step takes this long to drain.
    queue: f64,
    shortest: f64,
    longest: f64,
}

const FIRST_LOOK: Care = Care { queue: 0.15, shortest: 0.2, longest: 3.0 };
const RETEST: Care = Care { queue: 0.4, shortest: 1.5, longest: 5.0 };
/// The uncertainty at which a rate, or a median latency, is precise enough.
const PRECISE: f64 = 0.01;
const FEWEST_POINTS: usize = 8;
/// Enough round trips for a 99.9th percentile.
const FEWEST_SAMPLES: u64 = 1000;
const WARM_UP_SAMPLES: u64 = 16;
/// The most batches that a queue pair has in flight at one pace, which bounds its completion queue.
pub const MOST_BATCHES: u32 = 128;

/// Whether a thread can sleep between completions, when messages are `gap` seconds apart and it has
/// `in_flight` of them to keep the rail busy meanwhile. Waking from a deep idle state can take 200 µs.
#[inline]
pub fn may_sleep(gap: f64, in_flight: u64) -> bool {
    gap * in_flight as f64 > 2e-3
}

/// Decides, from the completions that it is told of, what an initiator does next.
#[derive(Debug)]
pub struct Pacer {
    length: Length,
    care: Care,
    /// The most messages that the queues hold.
    capacity: u64,
    queue_pairs: u64,
    reached: Phase,
    wanted: u64,
    in_company: bool,
    shared: bool,
    completed: u64,
    /// When the current round began, and the count then. A round is one queueful of messages.
    round: (f64, u64),
    calm_rounds: u32,
    depth: u32,
    batch: u32,
    may_sleep: bool,
    opened: Option<f64>,
    recorder: Recorder,
    unrecorded: u64,
    round_trips: Option<Histogram>,
}

impl Pacer {
    pub fn new(traffic: &Traffic) -> Self {
        let latency = traffic.measure == Measure::Latency;
        let queue_pairs = u64::from(traffic.queue_pairs);
        let capacity = if latency { 1 } else { queue_pairs * u64::from(traffic.depth) };
        let counted = traffic.exact_count().is_some();
        let opening = ((256 << 10) / traffic.size.0.max(4096)).max(2);
        let mut pacer = Self {
            length: traffic.length,
            care: if traffic.retest { RETEST } else { FIRST_LOOK },
            capacity,
            queue_pairs,
            reached: if counted { Phase::Level } else { Phase::Connected },
            wanted: 0,
            depth: 0,
            batch: 0,
            may_sleep: false,
            in_company: traffic.in_company,
            shared: false,
            completed: 0,
            round: (0.0, 0),
            calm_rounds: 0,
            opened: counted.then_some(0.0),
            recorder: Recorder::default(),
            unrecorded: 0,
            round_trips: latency.then(Histogram::default),
        };
        pacer.want(if counted { capacity } else { opening.max(queue_pairs) });
        pacer
    }

    fn want(&mut self, messages: u64) {
        self.wanted = messages.max(1);
        self.depth = self.wanted.min(self.capacity).div_ceil(self.queue_pairs) as u32;
        let batch = (self.wanted / 32).min(u64::from(self.depth / 4)).min(64) as u32;
        self.batch = batch.max(self.depth.div_ceil(MOST_BATCHES));
    }

    pub fn reached(&self) -> Phase {
        self.reached
    }

    pub fn completed(&self) -> u64 {
        self.completed
    }

    /// The messages that it would like in flight, if the queues had room.
    pub fn wanted(&self) -> u64 {
        self.wanted
    }

    /// The messages to keep in flight on each queue pair.
    pub fn depth(&self) -> u32 {
        self.depth
    }

    /// The messages to post with one doorbell and one completion: many on a fast rail, to spare the CPU,
    /// and few on a slow one, so that completions are close enough together to time.
    pub fn batch(&self) -> u32 {
        self.batch
    }

    pub fn may_sleep(&self) -> bool {
        self.may_sleep
    }

    /// Notes the latency of one message, before [`Self::advance`] is told of it.
    pub fn sample(&mut self, nanos: u64) {
        let counted_out = self.reached >= Phase::Measured && matches!(self.length, Length::Messages(_));
        if let Some(histogram) = &mut self.round_trips
            && self.opened.is_some()
            && self.reached < Phase::Closed
            && !counted_out
        {
            histogram.record(nanos);
        }
    }

    /// Takes in messages that have just completed.
    #[inline]
    pub fn advance(&mut self, now: f64, messages: u64, permit: Permit) {
        self.completed += messages;
        if let (Some(in_flight), false) = (permit.in_flight, self.shared) {
            let depth = self.depth;
            self.shared = true;
            self.want(in_flight);
            if self.depth != depth {
                (self.round, self.calm_rounds) = ((now, self.completed), 0);
            }
        }
        let outgrown = self.completed - self.round.1 >= self.wanted.min(self.capacity) && self.end_round(now);

        let settled = match self.round_trips {
            Some(_) => self.completed >= WARM_UP_SAMPLES || now >= self.care.queue,
            // The first completion is seen late, through cold code, and would make the rest look quick. If
            // the queue turns out to be too short, the window will begin again.
            None if !self.in_company && self.length == Length::UntilPrecise => {
                messages > 0 && self.completed > messages
            }
            // Company that starts a moment later changes the rate, so the first answer takes two rounds.
            None => self.calm_rounds >= if self.in_company && !self.shared { 2 } else { 1 },
        };

        if self.reached == Phase::Connected && settled {
            self.reached = Phase::Warm;
        }
        if self.reached == Phase::Warm && permit.until >= Phase::Level && settled {
            self.reached = Phase::Level;
        }
        match self.opened {
            _ if self.reached < Phase::Level || self.reached >= Phase::Closed => {}
            None if permit.until >= Phase::Measured => self.opened = Some(now),
            None => {}
            // So far, a queue that was too short has held the rail back.
            Some(_) if outgrown && self.length == Length::UntilPrecise && self.reached == Phase::Level => {
                self.recorder.clear();
                self.opened = Some(now);
            }
            Some(opened) => {
                // Flows that share a queue take turns in it. Only whole queuefuls show their true shares.
                let in_turns = self.shared && !matches!(self.length, Length::Time(_));
                self.unrecorded += messages;
                let due = !in_turns || self.unrecorded >= u64::from(self.depth) * self.queue_pairs;
                let new_point =
                    due && self.recorder.record(now - opened, std::mem::take(&mut self.unrecorded));
                if self.reached == Phase::Level && self.has_enough(now - opened, new_point) {
                    self.reached = Phase::Measured;
                }
            }
        }
        if self.reached == Phase::Measured && permit.until >= Phase::Closed {
            self.reached = Phase::Closed;
        }
    }

    /// Lengthens the queue if this round drained too quickly. Says whether it more than doubled.
    fn end_round(&mut self, now: f64) -> bool {
        let (began, before) = std::mem::replace(&mut self.round, (now, self.completed));
        let rate = (self.completed - before) as f64 / (now - began).max(1e-9);
        // Completions that piled up during a pause make a round look quick, so the whole run must agree.
        let rate = rate.min(2.0 * self.completed as f64 / now.max(1e-9));
        let needed = ((rate * self.care.queue) as u64).min(self.wanted.saturating_mul(16));
        let depth = self.depth;
        self.may_sleep = may_sleep(now / self.completed as f64, self.wanted.min(self.capacity));
        if !self.shared && needed > self.wanted.saturating_add(self.wanted / 2) {
            self.want(needed);
        }
        self.calm_rounds = if self.depth() == depth { self.calm_rounds.saturating_add(1) } else { 0 };
        self.depth() > 2 * depth
    }

    fn has_enough(&self, seconds: f64, new_point: bool) -> bool {
        let points = self.recorder.points();
        match (self.length, &self.round_trips) {
            (Length::Time(time), _) => seconds >= time.as_secs_f64(),
            (Length::Messages(count), Some(histogram)) => histogram.samples() >= u64::from(count),
            (Length::Messages(count), None) => {
                self.recorder.messages() >= u64::from(count) * self.queue_pairs
            }
            (Length::UntilPrecise, _) if !new_point || seconds < self.care.shortest => false,
            (Length::UntilPrecise, Some(histogram)) => {
                let precise = || histogram.summary().is_some_and(|latency| latency.uncertainty <= PRECISE);
                seconds >= self.care.longest || (histogram.samples() >= FEWEST_SAMPLES && precise())
            }
            // Huge messages on a slow rail complete seconds apart, and one or two of them prove little.
            (Length::UntilPrecise, None) if seconds >= self.care.longest => points.len() >= 4,
            (Length::UntilPrecise, None) => {
                let fewest = if self.shared { FEWEST_POINTS / 2 } else { FEWEST_POINTS };
                points.len() >= fewest && Estimate::of(points).uncertainty <= PRECISE
            }
        }
    }

    /// The figures of the window.
    pub fn finish(self) -> Outcome {
        let series = self.recorder.finish();
        let Estimate { rate, uncertainty } = Estimate::of(&series.0);
        Outcome {
            messages: Some(self.completed),
            messages_per_second: if self.length == Length::UntilPrecise { rate } else { series.mean() },
            uncertainty,
            latency: self.round_trips.and_then(|histogram| histogram.summary()),
            series,
            ..Outcome::default()
        }
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::{
        super::{Size, Test, testing::seeded},
        *,
    };

    const ALONE: Permit = Permit { until: Phase::Drained, in_flight: None };

    fn pacer(test: Test) -> Pacer {
        Pacer::new(&test.traffic(Size(65536)))
    }

    /// Completes batches at `rate` messages a second, each seen late by the next of `delays`, until the
    /// pacer reaches `phase`.
    fn run(pacer: &mut Pacer, now: &mut f64, rate: f64, delays: &[f64], permit: Permit, phase: Phase) {
        for delay in delays.iter().cycle() {
            if pacer.reached() >= phase {
                break;
            }
            let batch = u64::from(pacer.batch());
            *now += batch as f64 / rate;
            pacer.advance(*now + delay, batch, permit);
        }
    }

    #[test]
    fn a_fast_rail_fills_its_queues_and_posts_in_batches() {
        let (mut pacer, mut now) = (pacer(Test::default()), 0.0);
        run(&mut pacer, &mut now, 750_000.0, &[0.0], ALONE, Phase::Closed);
        assert_eq!((pacer.depth(), pacer.batch()), (128, 32));
        assert!(now < 0.25, "{now}");
    }

    #[test]
    fn a_slow_rail_keeps_few_messages_in_flight_and_times_each() {
        let (mut pacer, mut now) = (pacer(Test::default()), 0.0);
        run(&mut pacer, &mut now, 38.0, &[0.0], ALONE, Phase::Closed);
        assert!(pacer.depth() <= 4 && pacer.batch() == 1 && now < 0.5, "{now} {pacer:?}");
    }

    #[test]
    fn a_flow_in_company_measures_only_between_the_coordinators_words() {
        let traffic = Traffic { in_company: true, ..Test::default().traffic(Size(65536)) };
        let (mut pacer, mut now) = (Pacer::new(&traffic), 0.0);
        let permit = |until, in_flight| Permit { until, in_flight };
        run(&mut pacer, &mut now, 80.0, &[0.0], permit(Phase::Warm, None), Phase::Warm);
        for phase in [Phase::Level, Phase::Measured, Phase::Closed] {
            run(&mut pacer, &mut now, 40.0, &[0.0], permit(phase, Some(20)), phase);
            assert_eq!((pacer.reached(), pacer.depth()), (phase, 10));
        }
        pacer.advance(now + 0.1, 20, permit(Phase::Drained, Some(20)));
        assert!((pacer.finish().messages_per_second - 40.0).abs() < 1e-6);
    }

    #[test]
    fn a_late_first_completion_does_not_raise_the_rate() {
        let (mut pacer, mut now) = (pacer(Test::default()), 0.0);
        let delays = Vec::from_iter([0.01].into_iter().chain([0.0; 200]));
        run(&mut pacer, &mut now, 38.0, &delays, ALONE, Phase::Closed);
        assert!((pacer.finish().messages_per_second - 38.0).abs() < 1e-6);
    }

    #[test]
    fn a_count_of_round_trips_is_exact() {
        let mut pacer = pacer(Test { measure: Measure::Latency, iterations: Some(50), ..Test::default() });
        for trip in 1..100 {
            pacer.sample(2000);
            pacer.advance(f64::from(trip) * 4e-6, 1, ALONE);
        }
        assert_eq!(pacer.finish().latency.map(|latency| (latency.samples, latency.median)), Some((50, 2.0)));
    }

    proptest! {
        #![proptest_config(seeded())]

        #[test]
        fn the_estimate_is_within_two_percent_despite_late_completions(
            rate in 20.0..40.0,
            delays in prop::collection::vec(0.0..0.02, 200),
        ) {
            let mut pacer = pacer(Test::default());
            run(&mut pacer, &mut 0.0, rate, &delays, ALONE, Phase::Closed);
            prop_assert!((pacer.finish().messages_per_second / rate - 1.0).abs() < 0.02);
        }
    }
}
