//! A flow's rate over time, in bounded memory, and what it says about precision and stability.

use serde::{Deserialize, Serialize};

/// The shortest time over which a rate is called high or low. Anything briefer is scheduling noise.
const SLICE: f64 = 0.5;
const FIRST_WIDTH: f64 = SLICE / 32.0;
const MOST_POINTS: usize = 256;
/// A slice below this share of the usual best is a dip.
const DIP: f64 = 0.5;

/// A stretch of time that starts and ends at a completion, so that no message is split between two.
/// Times are seconds since the window opened, and rates are messages a second.
#[derive(Debug, Clone, Copy, Default, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Point {
    pub start: f64,
    pub end: f64,
    pub messages: f64,
    /// For a point that is many slices long, its extremes. They outlive any amount of merging.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub extremes: Option<Extremes>,
}

#[derive(Debug, Clone, Copy, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Extremes {
    pub low: f64,
    pub low_at: f64,
    pub high: f64,
}

impl Point {
    fn seconds(&self) -> f64 {
        self.end - self.start
    }

    pub fn rate(&self) -> f64 {
        if self.seconds() > 0.0 { self.messages / self.seconds() } else { 0.0 }
    }

    fn extremes(&self) -> Extremes {
        self.extremes.unwrap_or(Extremes { low: self.rate(), low_at: self.start, high: self.rate() })
    }

    fn absorb(&mut self, next: &Self) {
        if self.seconds() >= SLICE && next.seconds() >= SLICE {
            let (ours, theirs) = (self.extremes(), next.extremes());
            let lower = if theirs.low < ours.low { theirs } else { ours };
            self.extremes = Some(Extremes { high: ours.high.max(theirs.high), ..lower });
        }
        self.end = next.end;
        self.messages += next.messages;
    }
}

/// Merges neighbours in place, until each but the last is at least `width` long.
fn coarsen(points: &mut Vec<Point>, width: f64) {
    points.dedup_by(|next, point| {
        let short = point.seconds() < width;
        if short {
            point.absorb(next);
        }
        short
    });
}

/// Builds a [`Series`] as completions come in. It allocates once, however long it runs.
#[derive(Debug)]
pub struct Recorder {
    points: Vec<Point>,
    open: Point,
    width: f64,
    messages: u64,
}

impl Default for Recorder {
    fn default() -> Self {
        Self {
            points: Vec::with_capacity(MOST_POINTS + 1),
            open: Point::default(),
            width: FIRST_WIDTH,
            messages: 0,
        }
    }
}

impl Recorder {
    pub fn clear(&mut self) {
        self.points.clear();
        (self.open, self.width, self.messages) = (Point::default(), FIRST_WIDTH, 0);
    }

    /// Counts messages that completed `at` seconds into the window. Says whether that ended a point.
    pub fn record(&mut self, at: f64, messages: u64) -> bool {
        self.messages += messages;
        self.open.end = at;
        self.open.messages += messages as f64;
        if self.open.seconds() < self.width.min(SLICE) {
            return false;
        }
        let point = std::mem::replace(&mut self.open, Point { start: at, end: at, ..Point::default() });
        match self.points.last_mut() {
            Some(last) if last.seconds() < self.width => last.absorb(&point),
            _ => self.points.push(point),
        }
        while self.points.len() >= MOST_POINTS {
            self.width *= 2.0;
            coarsen(&mut self.points, self.width);
        }
        true
    }

    pub fn messages(&self) -> u64 {
        self.messages
    }

    pub fn points(&self) -> &[Point] {
        &self.points
    }

    pub fn finish(mut self) -> Series {
        if self.open.messages > 0.0 {
            match self.points.last_mut() {
                Some(last) => last.absorb(&self.open),
                None => self.points.push(self.open),
            }
        }
        Series(self.points)
    }
}

/// A rate, and how far off it may be as a fraction of itself.
#[derive(Debug, Clone, Copy, PartialEq)]
pub struct Estimate {
    pub rate: f64,
    pub uncertainty: f64,
}

impl Estimate {
    /// Fits a line to the running total of messages.
    ///
    /// A completion that is seen late moves one point and loses nothing, and a line through all the
    /// points barely notices. The total divided by the time would take it in full at either end. The
    /// uncertainty is two standard errors of the line's slope.
    pub fn of(points: &[Point]) -> Self {
        let totals = || {
            let running = points.iter().scan(0.0, |total, point| {
                *total += point.messages;
                Some((point.end, *total))
            });
            std::iter::once((0.0, 0.0)).chain(running)
        };
        let mean = |of: &dyn Fn(f64, f64) -> f64| {
            totals().map(|(time, total)| of(time, total)).sum::<f64>() / (points.len() + 1) as f64
        };
        let (mid_time, mid_total) = (mean(&|time, _| time), mean(&|_, total| total));
        let time_variance = mean(&|time, _| (time - mid_time).powi(2));
        let rate = mean(&|time, total| (time - mid_time) * (total - mid_total)) / time_variance;
        if !(rate.is_finite() && rate > 0.0) {
            return Self { rate: 0.0, uncertainty: 1.0 };
        }
        let residuals = || totals().map(|(time, total)| total - mid_total - rate * (time - mid_time));
        let squares: f64 = residuals().map(|residual| residual * residual).sum();
        let products: f64 = residuals().zip(residuals().skip(1)).map(|(a, b)| a * b).sum();
        // Residuals that follow each other are a change of rate, not jitter, and count as fewer points.
        let alike = if squares > 0.0 { (products / squares).clamp(0.0, 0.99) } else { 0.0 };
        let count = (points.len() + 1) as f64;
        let independent = ((count - 2.0) * (1.0 - alike) / (1.0 + alike)).max(1.0);
        let error = (squares / count / time_variance / independent).sqrt();
        // A line fits one or two points well, whatever the truth.
        Self { rate, uncertainty: if points.len() < 3 { 1.0 } else { (2.0 * error / rate).min(1.0) } }
    }
}

/// A rate over time, in at most 256 points.
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
#[serde(transparent)]
pub struct Series(pub Vec<Point>);

/// How a rate fell away from its usual best, in messages a second and seconds.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Swing {
    pub high: f64,
    pub low: f64,
    pub low_at: f64,
    pub first_at: f64,
    /// How many separate times it fell. Dips within one point of a long run count as one.
    pub dips: usize,
    /// The time that the dips cost, at the least.
    pub lost_seconds: f64,
}

impl Series {
    pub fn seconds(&self) -> f64 {
        self.0.last().map_or(0.0, |point| point.end)
    }

    /// All the messages over all the time.
    pub fn mean(&self) -> f64 {
        Point {
            end: self.seconds(),
            messages: self.0.iter().map(|point| point.messages).sum(),
            ..Point::default()
        }
        .rate()
    }

    /// The rate over as much of this time as the series covers.
    pub fn between(&self, start: f64, end: f64) -> Option<f64> {
        let overlap = |point: &Point| (point.end.min(end) - point.start.max(start)).max(0.0);
        let seconds: f64 = self.0.iter().map(overlap).sum();
        (seconds > 0.0)
            .then(|| self.0.iter().map(|point| point.rate() * overlap(point)).sum::<f64>() / seconds)
    }

    /// Adds up threads that shared a window, on the points of the first.
    pub fn sum(threads: &[&Self]) -> Self {
        let Some((first, others)) = threads.split_first() else { return Self::default() };
        let add = |mut sum: Point| {
            let own_rate = sum.rate();
            for other in others {
                // Windows close a moment apart, so a thread may have nothing to say of the last point.
                sum.messages +=
                    sum.seconds() * other.between(sum.start, sum.end).unwrap_or_else(|| other.mean());
            }
            // Threads share the rail, so the first one's dips stand for those of all.
            let scale = if own_rate > 0.0 { sum.rate() / own_rate } else { 1.0 };
            sum.extremes =
                sum.extremes.map(|of| Extremes { low: of.low * scale, high: of.high * scale, ..of });
            sum
        };
        Self(first.0.iter().copied().map(add).collect())
    }

    fn slices(&self) -> Vec<Point> {
        let mut slices = self.0.clone();
        coarsen(&mut slices, SLICE);
        slices.pop_if(|last| last.seconds() < SLICE);
        slices
    }

    /// The standard deviation of the slices' rates, as a fraction of their mean.
    pub fn variation(&self) -> Option<f64> {
        let (slices, mean) = (self.slices(), self.mean());
        let squares: f64 = slices.iter().map(|slice| (slice.rate() - mean).powi(2)).sum();
        (slices.len() >= 2 && mean > 0.0).then(|| (squares / (slices.len() - 1) as f64).sqrt() / mean)
    }

    /// The dips, if there were any.
    pub fn swing(&self) -> Option<Swing> {
        let slices = self.slices();
        let mut highs: Vec<f64> = slices.iter().map(|slice| slice.extremes().high).collect();
        highs.sort_by(f64::total_cmp);
        // Not the very highest, which may be the burst of completions that follows a pause.
        let high = highs[highs.len().checked_sub(1)? * 9 / 10];
        let is_low = |slice: &Point| slice.extremes().low < DIP * high;
        let low = || slices.iter().filter(|slice| is_low(slice));
        let worst = low().map(Point::extremes).min_by(|a, b| a.low.total_cmp(&b.low))?;
        let lost = |slice: &Point| match slice.extremes {
            Some(extremes) => SLICE * (1.0 - extremes.low / high),
            None => slice.seconds() * (1.0 - slice.rate() / high),
        };
        Some(Swing {
            high,
            low: worst.low,
            low_at: worst.low_at,
            first_at: low().next()?.extremes().low_at,
            dips: slices.chunk_by(|a, b| is_low(a) == is_low(b)).filter(|run| is_low(&run[0])).count(),
            lost_seconds: low().map(lost).sum(),
        })
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::{super::testing::*, *};

    #[test]
    fn a_late_first_completion_barely_moves_the_estimate() {
        // The window opened 100 ms late, so four messages seem to have taken no time.
        let mut recorder = Recorder::default();
        (0..80).for_each(|n| _ = recorder.record(f64::from(n + 1) * 0.025, if n == 0 { 5 } else { 1 }));
        let series = recorder.finish();
        assert!(series.mean() > 41.9);
        assert!((Estimate::of(&series.0).rate - 40.0).abs() < 0.2);
    }

    #[test]
    fn a_steady_rate_has_no_swing_and_no_uncertainty() {
        let steady = series(10.0, |_| 1000.0);
        assert_eq!(steady.swing(), None);
        assert!(Estimate::of(&steady.0).uncertainty < 1e-6);
    }

    #[test]
    fn a_change_of_rate_is_less_certain_than_jitter() {
        let jittery = series(4.0, |at| if (at * 10.0).round() % 2.0 == 0.0 { 1200.0 } else { 800.0 });
        let drifting = series(4.0, |at| if at < 2.0 { 1200.0 } else { 800.0 });
        assert!(Estimate::of(&jittery.0).uncertainty < 0.01 && Estimate::of(&drifting.0).uncertainty > 0.1);
    }

    #[test]
    fn a_swing_says_when_and_how_far() {
        let swing = series(12.0, |at| if at % 4.0 < 2.0 { 1000.0 } else { 100.0 }).swing().unwrap();
        assert_eq!((swing.dips, swing.high.round(), swing.low.round()), (3, 1000.0, 100.0));
        assert!((1.5..2.6).contains(&swing.first_at), "{swing:?}");
    }

    #[test]
    fn a_two_second_dip_is_still_there_after_a_day() {
        let day = series(86_400.0, |at| if (40_000.0..40_002.0).contains(&at) { 100.0 } else { 1000.0 });
        let swing = day.swing().unwrap();
        assert!(day.0.len() <= MOST_POINTS);
        assert_eq!((swing.dips, swing.low.round()), (1, 100.0));
        assert!((swing.low_at - 40_001.0).abs() < 1.5, "{swing:?}");
    }

    #[test]
    fn threads_add_up_even_if_one_stops_early() {
        let sum = Series::sum(&[&series(3.0, |_| 1000.0), &series(2.0, |_| 500.0)]);
        assert!((sum.mean() - 1500.0).abs() < 0.01);
        assert_eq!(sum.swing(), None);
    }

    proptest! {
        #![proptest_config(seeded())]

        #[test]
        fn no_message_is_lost_and_nothing_is_allocated(
            completions in prop::collection::vec((0.0..2.0, 1..1000u64), 1..2000),
        ) {
            let mut recorder = Recorder::default();
            let (mut now, capacity) = (0.0, recorder.points.capacity());
            for (gap, messages) in &completions {
                now += gap;
                recorder.record(now, *messages);
            }
            let Series(points) = recorder.finish();
            let total: u64 = completions.iter().map(|(_, messages)| messages).sum();
            prop_assert_eq!(points.iter().map(|point| point.messages).sum::<f64>(), total as f64);
            prop_assert_eq!(points.capacity(), capacity);
            prop_assert!(points.windows(2).all(|pair| pair[0].end == pair[1].start));
        }
    }
}
