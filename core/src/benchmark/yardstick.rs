//! What rails can be compared with, beside their expected rates: their look-alikes, and an earlier run.

use std::collections::BTreeMap;

use super::{Fleet, Grouping, Measure, Measurement, Pair, Placement, Site, Size, Step, Test};
use crate::rate::Gbps;

/// Smaller messages are limited by the NIC's message rate, which no link speed predicts.
const SMALLEST_JUDGED: Size = Size(64 << 10);
/// With fewer nodes than this, nobody can say which is the odd one.
pub(super) const FEWEST_LOOK_ALIKES: usize = 3;

/// With fewer figures than this, one slow rail and its partners can be most of a plane's.
const FEWEST_IN_A_PLANE: usize = 12;

/// The same rail of the same kind of node, in the same step. With no plane, it is any of its rails of that rate.
#[derive(Debug, Clone, PartialEq, Eq, PartialOrd, Ord)]
struct Likeness {
    plane: Option<u32>,
    expected: Option<u64>,
    size: Size,
    threads: u32,
    kind: String,
    model: Option<String>,
}

impl Likeness {
    fn of(fleet: &Fleet, step: &Step, site: &Site) -> Option<Self> {
        let rail = fleet.rail(site)?;
        Some(Self {
            plane: Some(rail.plane),
            expected: rail.expected.map(|rate| rate.0.to_bits()),
            size: step.size,
            threads: step.threads,
            kind: fleet.node(&site.node)?.kind.clone(),
            model: rail.model().map(str::to_owned),
        })
    }
}

/// The rates to compare with, in one test.
#[derive(Debug, Clone, Default)]
pub struct Yardstick {
    usual: BTreeMap<Likeness, Gbps>,
    /// An earlier run gives one rate for each rail: that of its first bandwidth test.
    is_first_of_bandwidth: bool,
}

impl Yardstick {
    /// For the test at `index`, from what has been measured so far.
    pub fn of(tests: &[Test], index: usize, fleet: &Fleet, measurements: &[Measurement]) -> Self {
        let is_alone = |step: &Step| {
            (step.test, step.grouping, step.placement) == (index, Grouping::Solo, Placement::Local)
                && step.purpose.is_planned()
                && Self::applies(&tests[index], step.size)
        };
        let mut samples = BTreeMap::<Likeness, Vec<f64>>::new();
        for Measurement { step, flows, .. } in measurements.iter().filter(|it| is_alone(&it.step)) {
            for flow in flows {
                if let [Some(from), Some(to)] = flow.pair.ends().map(|site| Likeness::of(fleet, step, site))
                    && from == to
                {
                    samples.entry(Likeness { plane: None, ..from }).or_default().push(flow.gbps.0);
                    samples.entry(to).or_default().push(flow.gbps.0);
                }
            }
        }
        let has_look_alikes = fleet.active().len() >= FEWEST_LOOK_ALIKES;
        samples.retain(|likeness, rates| {
            has_look_alikes && rates.len() >= likeness.plane.map_or(FEWEST_LOOK_ALIKES, |_| FEWEST_IN_A_PLANE)
        });
        let usual = samples.into_iter().map(|(likeness, mut rates)| {
            rates.sort_by(f64::total_cmp);
            (likeness, Gbps(rates[(rates.len() - 1) / 2]))
        });
        let first = tests.iter().position(Test::rates_rails);
        Self { usual: usual.collect(), is_first_of_bandwidth: first == Some(index) }
    }

    /// Whether it is the links, and not the test's own settings, that limit messages of this size.
    pub(super) fn applies(test: &Test, size: Size) -> bool {
        let unhindered = test.depth.is_none_or(|depth| depth >= 8) && test.mtu.is_none_or(|mtu| mtu >= 1024);
        test.measure == Measure::Bandwidth && size >= SMALLEST_JUDGED && unhindered
    }

    /// What a pair like this one reaches alone.
    pub(super) fn usual(&self, fleet: &Fleet, step: &Step, pair: &Pair) -> Option<Gbps> {
        let usual = |site| {
            let likeness = Likeness::of(fleet, step, site)?;
            self.usual
                .get(&likeness)
                .or_else(|| self.usual.get(&Likeness { plane: None, ..likeness }))
                .copied()
        };
        (!self.usual.is_empty()).then(|| Some(usual(&pair.from)?.min(usual(&pair.to)?)))?
    }

    pub(super) fn earlier(&self, fleet: &Fleet, site: &Site) -> Option<Gbps> {
        fleet.rail(site)?.earlier.filter(|_| self.is_first_of_bandwidth)
    }
}
