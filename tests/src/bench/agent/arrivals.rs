//! Random arrivals of heavy and light jobs on real machines' topologies, simulated with the real allocator.
//!
//! Jobs last one unit of time on average. Heavy ones arrive fast enough to keep 70% of the domains busy, and
//! light ones as often. The heavy jobs in a domain share its uplink equally; light jobs only steer the
//! allocator. A rate is a share of what the job would get with the machine to itself.

use std::{collections::VecDeque, path::PathBuf, time::Duration};

use comfy_table::{Table, presets::ASCII_MARKDOWN};
use fastrand::Rng;
use railkeeper_core::{
    allocation::{Allocator, Evidence, Layout, UnitKey},
    inventory::{Inventory, Rail},
    machine::builder::inventory,
    pool::{Mode, Pool},
};

use crate::{Row, mean, quantile};

const ARRIVALS: usize = 4000;
const LOAD: f64 = 0.7;
const HEAVY: &str = "railkeeper.dev/heavy";
const LIGHT: &str = "railkeeper.dev/light";

#[derive(Debug, Clone, Copy, PartialEq)]
enum Placement {
    Isolated,
    Spread,
    /// Any free NIC of the NUMA node that has the fewest heavy jobs.
    NumaOnly,
    /// Any free NIC.
    Blind,
}

const PLACEMENTS: [Placement; 4] =
    [Placement::Isolated, Placement::Spread, Placement::NumaOnly, Placement::Blind];

#[derive(Default, Clone)]
struct Outcome {
    rates: Vec<f64>,
    waits: Vec<f64>,
    /// Times that a heavy job started in a domain that had another.
    sharings: usize,
}

pub fn run(files: &[PathBuf]) -> Vec<Row> {
    let mut totals = vec![Outcome::default(); PLACEMENTS.len()];
    let mut table = Table::new();
    let header = PLACEMENTS.map(|placement| format!("{placement:?}"));
    table
        .load_preset(ASCII_MARKDOWN)
        .set_header(["mean %, worst %, wait".to_owned()].into_iter().chain(header));
    for file in files {
        let inventory = inventory(&railkeeper_host::load(file).unwrap());
        let Some(outcomes) = PLACEMENTS
            .iter()
            .map(|placement| Node::new(&inventory, *placement).map(Node::simulate))
            .collect::<Option<Vec<_>>>()
        else {
            continue;
        };
        let cell = |outcome: &Outcome| {
            format!(
                "{:.0}, {:.0}, {:.2}",
                mean(&outcome.rates),
                quantile(&outcome.rates, 0.0),
                mean(&outcome.waits)
            )
        };
        let name = file.strip_prefix(file.ancestors().nth(2).unwrap()).unwrap().display().to_string();
        table.add_row([name].into_iter().chain(outcomes.iter().map(cell)));
        for (total, outcome) in totals.iter_mut().zip(outcomes) {
            total.rates.extend(outcome.rates);
            total.waits.extend(outcome.waits);
            total.sharings += outcome.sharings;
        }
    }
    println!("{table}");

    let (isolated, blind) = (&totals[0], &totals[3]);
    let mut rows = vec![Row {
        case: "simulated: Isolated jobs that shared a link, against blind".to_owned(),
        unit: "jobs",
        ours: isolated.sharings as f64,
        baseline: Some(blind.sharings as f64),
        goal: "0".to_owned(),
        met: Some(isolated.sharings == 0),
    }];
    for (placement, total) in PLACEMENTS.iter().zip(&totals).take(3) {
        let row = |what: &str, unit, figure: fn(&Outcome) -> f64| Row {
            case: format!("simulated: {placement:?} against blind, {what}"),
            unit,
            ours: figure(total),
            baseline: Some(figure(blind)),
            goal: String::new(),
            met: None,
        };
        rows.push(row("mean rate", "% of solo", |outcome| mean(&outcome.rates)));
        rows.push(row("worst rate", "% of solo", |outcome| quantile(&outcome.rates, 0.0)));
        rows.push(row("mean wait", "job lengths", |outcome| mean(&outcome.waits)));
    }
    rows
}

struct Job {
    key: UnitKey,
    rail: Rail,
    length: f64,
    ends: f64,
    /// Its rate, summed over the time that it has run.
    work: f64,
}

struct Node {
    placement: Placement,
    allocator: Allocator,
    domains: usize,
    running: Vec<Job>,
    now: f64,
    choices: Rng,
    outcome: Outcome,
}

impl Node {
    /// `None` for a machine that has no rails.
    fn new(inventory: &Inventory, placement: Placement) -> Option<Self> {
        let layout = |mode| {
            Layout::new(inventory.clone(), &[Pool::new("heavy", mode), Pool::new("light", Mode::Shared)])
        };
        let domains = layout(Mode::Isolated).resource(HEAVY)?.units.len();
        let layout = layout(if placement == Placement::Isolated { Mode::Isolated } else { Mode::Spread });
        let mut allocator = Allocator { layout, ..Allocator::default() };
        allocator.observe(&Evidence { assignments: Some(Vec::new()), ..Evidence::default() }, Duration::ZERO);
        Some(Self {
            placement,
            allocator,
            domains,
            running: Vec::new(),
            now: 0.0,
            choices: Rng::with_seed(2),
            outcome: Outcome::default(),
        })
    }

    /// Every placement sees the same arrivals.
    fn simulate(mut self) -> Outcome {
        let mut random = Rng::with_seed(1);
        let mut clock = 0.0;
        let mut arrivals: VecDeque<(f64, f64, &str)> = VecDeque::new();
        for _ in 0..ARRIVALS {
            clock -= (1.0 - random.f64()).ln() / (2.0 * LOAD * self.domains as f64);
            arrivals.push_back((clock, 0.5 + random.f64(), if random.bool() { HEAVY } else { LIGHT }));
        }
        let mut waiting = VecDeque::new();
        let next = |node: &Self, arrival: Option<f64>| {
            node.running.iter().map(|job| job.ends).chain(arrival).reduce(f64::min)
        };
        while let Some(time) = next(&self, arrivals.front().map(|arrival| arrival.0)) {
            self.advance_to(time);
            waiting.extend(arrivals.pop_front_if(|arrival| arrival.0 <= time));
            waiting.retain(|(arrived, length, resource)| !self.start(resource, *arrived, *length));
        }
        self.outcome
    }

    fn heavy(&self) -> impl Iterator<Item = &Job> {
        self.running.iter().filter(|job| job.key.resource == HEAVY)
    }

    fn rate(&self, rail: &Rail) -> f64 {
        let jobs = self.heavy().filter(|job| job.rail.domain == rail.domain).count().max(1) as f64;
        let domain =
            self.allocator.layout.inventory.domains.iter().find(|domain| domain.id == rail.domain).unwrap();
        let room =
            domain.uplink.zip(rail.expected).map_or(1.0, |(uplink, solo)| (uplink.0 / solo.0).max(1.0));
        100.0 * (room / jobs).min(1.0)
    }

    fn advance_to(&mut self, time: f64) {
        for index in 0..self.running.len() {
            self.running[index].work += self.rate(&self.running[index].rail) * (time - self.now);
        }
        self.now = time;
        for job in self.running.extract_if(.., |job| job.ends <= time) {
            self.allocator.ledger.holds.remove(&job.key);
            if job.key.resource == HEAVY {
                self.outcome.rates.push(job.work / job.length);
            }
        }
    }

    fn start(&mut self, resource: &str, arrived: f64, length: f64) -> bool {
        let layout = &self.allocator.layout;
        let units = layout.resource(resource).unwrap();
        let key = |id: &String| UnitKey { resource: resource.to_owned(), id: id.clone() };
        let rail_of = |id: &String| layout.inventory.rail(units.unit(id).unwrap().rails[0]).unwrap();
        let ids = units.units.iter().map(|unit| unit.id.clone());
        let mut free: Vec<String> =
            ids.filter(|id| !self.allocator.ledger.holds.contains_key(&key(id))).collect();
        self.choices.shuffle(&mut free);
        let neighbours = |id: &String| self.heavy().filter(|job| job.rail.numa == rail_of(id).numa).count();
        let Some(id) = (match self.placement {
            Placement::Isolated | Placement::Spread => self.allocator.prefer(resource, &free, &[], 1).pop(),
            Placement::NumaOnly => free.into_iter().min_by_key(neighbours),
            Placement::Blind => free.pop(),
        }) else {
            return false;
        };
        let job =
            Job { key: key(&id), rail: rail_of(&id).clone(), length, ends: self.now + length, work: 0.0 };
        self.allocator.allocate(resource, &[id], Duration::ZERO).unwrap();
        if resource == HEAVY {
            let is_shared = self.heavy().any(|other| other.rail.domain == job.rail.domain);
            self.outcome.sharings += usize::from(is_shared);
            self.outcome.waits.push(self.now - arrived);
        }
        self.running.push(job);
        true
    }
}
