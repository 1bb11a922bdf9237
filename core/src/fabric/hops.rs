//! How many switches lie between two rails, and what pairs that far apart measured.

use std::{
    cell::OnceCell,
    collections::{BTreeMap, BTreeSet, VecDeque},
};

use serde::Serialize;

use super::Fabric;
use crate::benchmark::{Between, Fleet, Flow, Measure, Measurement, Pair, Placement, Site, Test};

/// The shortest ways through a fabric, each worked out when it is first asked for.
#[derive(Debug)]
pub struct Distances<'a> {
    places: BTreeMap<&'a str, usize>,
    neighbours: Vec<Vec<usize>>,
    from: Vec<OnceCell<Vec<Option<u16>>>>,
}

impl<'a> Distances<'a> {
    pub fn new(Fabric { switches }: &'a Fabric) -> Self {
        let mut neighbours = vec![Vec::new(); switches.len()];
        for (here, switch) in switches.iter().enumerate() {
            for there in switch.links.iter().map(|link| *link as usize).filter(|link| *link < switches.len())
            {
                neighbours[here].push(there);
                neighbours[there].push(here);
            }
        }
        let places = switches.iter().map(|switch| switch.name.as_str()).zip(0..).collect();
        Self { places, neighbours, from: vec![OnceCell::new(); switches.len()] }
    }

    /// The switches on the way, both ends included: 1 within a leaf, and 3 by way of a spine.
    pub fn between(&self, from: &str, to: &str) -> Option<u32> {
        let (from, to) = (*self.places.get(from)?, *self.places.get(to)?);
        self.from[from].get_or_init(|| self.search(from))[to].map(u32::from)
    }

    pub fn of_pair(&self, fleet: &Fleet, pair: &Pair) -> Option<u32> {
        let leaf = |site: &Site| fleet.rail(site)?.leaf.as_deref();
        self.between(leaf(&pair.from)?, leaf(&pair.to)?)
    }

    fn search(&self, start: usize) -> Vec<Option<u16>> {
        let mut hops = vec![None; self.neighbours.len()];
        let mut queue = VecDeque::from([(start, 1u16)]);
        while let Some((here, count)) = queue.pop_front() {
            if hops[here].is_none() {
                hops[here] = Some(count);
                queue.extend(self.neighbours[here].iter().map(|there| (*there, count.saturating_add(1))));
            }
        }
        hops
    }
}

/// The pairs that have the same number of switches between them.
#[derive(Debug, Clone, PartialEq, Serialize)]
#[serde(rename_all = "camelCase")]
pub struct HopGroup {
    /// Unknown for pairs that the wiring does not cover.
    pub hops: Option<u32>,
    pub pairs: usize,
    /// At the largest size of the test that [`Flow::plainest`] picks.
    pub gbps: Option<Spread>,
    /// The medians, at the smallest size.
    pub latency_micros: Option<Spread>,
}

#[derive(Debug, Clone, Copy, PartialEq, Serialize)]
pub struct Spread {
    pub min: f64,
    pub average: f64,
    pub max: f64,
}

impl Spread {
    pub fn of(values: &[f64]) -> Option<Self> {
        let (min, max) = (values.iter().copied().reduce(f64::min)?, values.iter().copied().reduce(f64::max)?);
        Some(Self { min, average: values.iter().sum::<f64>() / values.len() as f64, max })
    }
}

impl HopGroup {
    /// Nearest first. There are none if no wiring is known.
    pub fn of(fabric: &Fabric, tests: &[Test], fleet: &Fleet, measurements: &[Measurement]) -> Vec<Self> {
        if fabric.is_empty() {
            return Vec::new();
        }
        let distances = Distances::new(fabric);
        let mut groups = BTreeMap::<Option<u32>, (BTreeSet<&Pair>, Vec<f64>, Vec<f64>)>::new();
        for measure in [Measure::Bandwidth, Measure::Latency] {
            for flow in Flow::plainest(measure, tests, measurements).into_iter().flat_map(|(_, flows)| flows)
            {
                let (pairs, rates, times) = groups.entry(distances.of_pair(fleet, &flow.pair)).or_default();
                pairs.insert(&flow.pair);
                match &flow.latency {
                    Some(latency) => times.push(latency.median),
                    None => rates.push(flow.gbps.0),
                }
            }
        }
        let mut groups: Vec<Self> = (groups.into_iter())
            .map(|(hops, (pairs, rates, times))| Self {
                hops,
                pairs: pairs.len(),
                gbps: Spread::of(&rates),
                latency_micros: Spread::of(&times),
            })
            .collect();
        groups.sort_by_key(|group| group.hops.is_none());
        groups
    }
}

impl Flow {
    /// The test and the flows by which pairs are best compared: those that were planned, at the most telling
    /// size and in the least company. A test of all pairs is preferred, and otherwise the first of its kind.
    pub fn plainest<'a>(
        measure: Measure,
        tests: &'a [Test],
        measurements: &'a [Measurement],
    ) -> Option<(&'a Test, Vec<&'a Self>)> {
        let measured =
            || measurements.iter().filter(|it| it.step.purpose.is_planned() && !it.flows.is_empty());
        let (index, test) = (tests.iter().enumerate())
            .filter(|(index, test)| test.measure == measure && measured().any(|it| it.step.test == *index))
            .min_by_key(|(_, test)| test.between != Between::AllPairs)?;
        let sizes = test.sizes();
        let size = *if measure == Measure::Latency { sizes.first() } else { sizes.last() }?;
        let planned = measured().filter(|Measurement { step, .. }| {
            (step.test, step.size, step.placement) == (index, size, Placement::Local)
        });
        let company = |it: &Measurement| (it.step.grouping, it.step.threads);
        let least = planned.clone().map(company).min()?;
        Some((test, planned.filter(|it| company(it) == least).flat_map(|it| &it.flows).collect()))
    }
}
