//! The distribution of round-trip times, in bounded memory.

use serde::{Deserialize, Serialize};

/// Each doubling of the time is split into 2^8 buckets, so a percentile is within 0.2%.
const PRECISION_BITS: u32 = 8;
/// Times are capped at 2^40 ns, which is 18 minutes.
const RANGE_BITS: u32 = 40;

/// Latency, in microseconds.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct Latency {
    pub samples: u64,
    pub min: f64,
    pub median: f64,
    pub p99: f64,
    pub p999: f64,
    pub max: f64,
    /// How far off the median may be, as a fraction of it, with 95% confidence.
    pub uncertainty: f64,
}

/// Counts times in nanoseconds. Recording one takes a few instructions and never allocates.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct Histogram {
    buckets: Box<[u64]>,
    samples: u64,
    min: u64,
    max: u64,
}

impl Default for Histogram {
    fn default() -> Self {
        let buckets = vec![0; ((RANGE_BITS - PRECISION_BITS + 1) as usize) << PRECISION_BITS].into();
        Self { buckets, samples: 0, min: u64::MAX, max: 0 }
    }
}

impl Histogram {
    pub fn record(&mut self, nanos: u64) {
        let nanos = nanos.min((1 << RANGE_BITS) - 1);
        let shift = (nanos | 1).ilog2().saturating_sub(PRECISION_BITS);
        self.buckets[((u64::from(shift) << PRECISION_BITS) + (nanos >> shift)) as usize] += 1;
        self.samples += 1;
        self.min = self.min.min(nanos);
        self.max = self.max.max(nanos);
    }

    /// The samples of several threads together.
    pub fn sum<'a>(parts: impl Iterator<Item = &'a Self>) -> Self {
        let mut sum = Self::default();
        for part in parts.filter(|part| part.min <= part.max) {
            sum.buckets.iter_mut().zip(&part.buckets).for_each(|(total, count)| *total += count);
            (sum.samples, sum.min, sum.max) =
                (sum.samples + part.samples, sum.min.min(part.min), sum.max.max(part.max));
        }
        sum
    }

    pub fn samples(&self) -> u64 {
        self.samples
    }

    /// The middle of the bucket that holds this quantile, in microseconds.
    fn quantile(&self, quantile: f64) -> f64 {
        let rank = ((quantile * self.samples as f64).ceil() as u64).clamp(1, self.samples);
        let mut seen = 0;
        let index = self.buckets.iter().take_while(|count| {
            seen += **count;
            seen < rank
        });
        let index = index.count() as u64;
        let shift = (index >> PRECISION_BITS).saturating_sub(1);
        let middle = ((index - (shift << PRECISION_BITS)) << shift) + (1 << shift) / 2;
        middle.clamp(self.min, self.max) as f64 / 1e3
    }

    pub fn summary(&self) -> Option<Latency> {
        (self.samples > 0).then(|| {
            // The true median's rank among n samples is within √n of the middle, 19 times in 20.
            let reach = (self.samples as f64).sqrt().recip();
            let median = self.quantile(0.5);
            let interval = self.quantile(0.5 + reach) - self.quantile(0.5 - reach);
            Latency {
                samples: self.samples,
                min: self.min as f64 / 1e3,
                median,
                p99: self.quantile(0.99),
                p999: self.quantile(0.999),
                max: self.max as f64 / 1e3,
                uncertainty: interval / 2.0 / median.max(1e-3),
            }
        })
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::{super::testing::seeded, *};

    #[test]
    fn no_samples_give_no_latency() {
        assert_eq!(Histogram::default().summary(), None);
    }

    proptest! {
        #![proptest_config(seeded())]

        #[test]
        fn percentiles_match_those_of_the_sorted_samples(
            mut times in prop::collection::vec((0..40u32, any::<u64>()).prop_map(|(bits, n)| n % (2 << bits)), 1..3000),
        ) {
            let mut halves = [Histogram::default(), Histogram::default()];
            times.iter().for_each(|nanos| halves[(nanos % 2) as usize].record(*nanos));
            let histogram = Histogram::sum(halves.iter());
            times.sort_unstable();
            let Latency { min, median, p99, p999, max, .. } = histogram.summary().unwrap();
            for (quantile, found) in [(0.0, min), (0.5, median), (0.99, p99), (0.999, p999), (1.0, max)] {
                let rank = (quantile * times.len() as f64).ceil().max(1.0) as usize;
                let exact = times[rank - 1] as f64 / 1e3;
                prop_assert!((found - exact).abs() <= exact * 0.002, "{quantile}: {found} for {exact}");
            }
        }
    }
}
