//! A heat map of pairs: senders down the side and receivers along the top, both in the order of their switches.

use std::collections::{BTreeMap, BTreeSet};

use maud::{Markup, html};
use railkeeper_bench::Results;
use railkeeper_core::benchmark::{Fleet, Flow, Measure, Rails, Site, Test};

use super::median;
use crate::report::{
    grids::{self, Unit},
    standing::counted,
};

const MOST_ROWS: usize = 64;
/// Up to this many, each rail has its own row.
const MOST_RAILS: usize = 32;
const SIDE: f64 = 576.0;
const LARGEST_CELL: f64 = 84.0;
/// The width of a letter of a name, rounded up.
const LETTER: f64 = 7.0;
const LONGEST_NAME: usize = 25;
/// Each class of colour, from the least share of its yardstick that it stands for.
const SHADES: [(f64, &str, &str); 5] = [
    (0.95, "h0", "95% or more"),
    (0.9, "h1", "90%"),
    (0.75, "h2", "75%"),
    (0.5, "h3", "50%"),
    (f64::MIN, "h4", "less"),
];

/// What the rows and the columns are.
struct Axis<'a> {
    /// Such as "node".
    kind: &'static str,
    names: Vec<String>,
    /// The switch of each row, where a row is no more than a node.
    leaves: Vec<Option<&'a str>>,
    places: BTreeMap<&'a Site, usize>,
    is_grouped: bool,
}

impl<'a> Axis<'a> {
    fn of(results: &Results, fleet: &Fleet<'a>, flows: &[&'a Flow]) -> Self {
        let sites: BTreeSet<&Site> = flows.iter().flat_map(|flow| flow.pair.ends()).collect();
        let nodes = sites.iter().map(|site| &site.node).collect::<BTreeSet<_>>().len();
        let leaf = |site: &Site| fleet.rail(site)?.leaf.as_deref();
        let by_leaf = nodes > MOST_ROWS && sites.iter().all(|site| leaf(site).is_some());
        let first_leaf =
            |site: &Site| fleet.node(&site.node)?.rails.iter().find_map(|rail| rail.leaf.as_deref());
        let by_rail = sites.len() <= MOST_RAILS;
        let row = |site: &'a Site| match leaf(site) {
            leaf if by_rail => (leaf, site.node.as_str(), site.rail.as_str()),
            Some(leaf) if by_leaf => (Some(leaf), leaf, ""),
            _ => (first_leaf(site), site.node.as_str(), ""),
        };
        let spines = spines(results);
        let mut rows = Vec::from_iter(sites.iter().map(|site| row(site)).collect::<BTreeSet<_>>());
        rows.sort_by_cached_key(|&(leaf, name, rail)| {
            (leaf.and_then(|leaf| spines.get(leaf)), leaf.map(counted), counted(name), counted(rail))
        });

        let each = rows.len().div_ceil(MOST_ROWS);
        let numbers: BTreeMap<_, usize> = rows.iter().copied().zip(0..).collect();
        let name = |group: &[(Option<&str>, &str, &str)]| match group {
            [(_, first, _), .., (_, last, _)] => format!("{first} … {last}"),
            _ => format!("{} {}", group[0].1, group[0].2).trim_end().to_owned(),
        };
        Self {
            kind: if by_leaf {
                "switch"
            } else if by_rail {
                "rail"
            } else {
                "node"
            },
            names: rows.chunks(each).map(name).collect(),
            leaves: rows.iter().map(|row| row.0).filter(|_| each == 1 && !by_leaf).collect(),
            places: sites.iter().map(|site| (*site, numbers[&row(site)] / each)).collect(),
            is_grouped: by_leaf || each > 1,
        }
    }
}

/// The first neighbour of each switch, which the leaves of one pod have in common.
fn spines(results: &Results) -> BTreeMap<&str, usize> {
    let switches = &results.fabric.switches;
    let mut first = BTreeMap::new();
    for (here, switch) in switches.iter().enumerate() {
        for there in switch.links.iter().map(|link| *link as usize).filter(|link| *link < switches.len()) {
            for (one, other) in [(here, there), (there, here)] {
                let known = first.entry(switches[one].name.as_str()).or_insert(other);
                *known = other.min(*known);
            }
        }
    }
    first
}

/// What each flow reached, as a share of its yardstick, and that yardstick in words.
fn shares(test: &Test, fleet: &Fleet, flows: &[&Flow]) -> (Vec<f64>, &'static str) {
    let of_expected = |flow: &&Flow| {
        let [from, to] = flow.pair.ends().map(|site| fleet.rail(site)?.expected);
        Some(flow.gbps.0 / from?.min(to?).0)
    };
    let is_judged = test.measure == Measure::Bandwidth && test.rails() != Rails::Together;
    if let Some(shares) = flows.iter().map(of_expected).collect::<Option<_>>().filter(|_| is_judged) {
        return (shares, "of the expected rate");
    }
    let figures: Vec<f64> = flows.iter().map(|flow| grids::figure(test, flow)).collect();
    let usual = median(figures.clone()).unwrap_or_default();
    let share = |figure: f64| if test.measure == Measure::Latency { usual / figure } else { figure / usual };
    (figures.into_iter().map(share).collect(), "of the speed of the median pair")
}

pub fn render(results: &Results) -> Option<Markup> {
    let measures = [Measure::Bandwidth, Measure::Latency, Measure::MessageRate].into_iter();
    let (test, flows) =
        measures.filter_map(|it| Flow::plainest(it, &results.tests, &results.measurements)).next()?;
    let fleet = Fleet::new(&results.nodes);
    let axis = Axis::of(results, &fleet, &flows);
    let (shares, yardstick) = shares(test, &fleet, &flows);
    let mut cells = BTreeMap::<[usize; 2], Vec<(f64, &Flow)>>::new();
    for (flow, share) in flows.iter().zip(shares) {
        cells.entry(flow.pair.ends().map(|site| axis.places[site])).or_default().push((share, flow));
    }
    cells.values_mut().for_each(|pairs| pairs.sort_by(|a, b| a.0.total_cmp(&b.0)));

    let count = axis.names.len();
    let size = (SIDE / count as f64).floor().min(LARGEST_CELL);
    let margin = 16.0 + LETTER * axis.names.iter().map(|name| shortened(name).chars().count()).max()? as f64;
    let at = |place: usize| margin + place as f64 * size;
    let (side, end) = (count as f64 * size, at(count));
    let figure = |flow: &Flow| grids::show_figure(test, grids::figure(test, flow), Unit::Bits);
    let named = axis.names.iter().enumerate().step_by((12.0 / size).ceil() as usize);
    let is_wired = !results.fabric.is_empty();
    Some(html! {
        figure.heat {
            svg viewBox={ "0 0 " (end + 60.0) " " (end + 2.0) } width=(end + 60.0) role="img" aria-label="A heat map of pairs" {
                rect.blank x=(margin) y=(margin) width=(side) height=(side) {}
                @for (place, name) in named {
                    @let middle = at(place) + size / 2.0 + 4.0;
                    text x=(margin - 6.0) y=(middle) text-anchor="end" { (shortened(name)) title { (name) } }
                    text transform={ "translate(" (middle) " " (margin - 6.0) ") rotate(-60)" } { (shortened(name)) }
                }
                @for ([from, to], pairs) in &cells {
                    // Among many pairs there is always a slow rail, which would hide what the fabric does.
                    @let (share, flow) = pairs[if axis.is_grouped { pairs.len() / 2 } else { 0 }];
                    @let shade = SHADES.iter().find(|shade| share >= shade.0).unwrap_or(&SHADES[4]).1;
                    g.(shade) {
                        title {
                            (axis.names[*from]) " to " (axis.names[*to]) ": " (figure(flow)) ", " (format!("{:.0}%", 100.0 * share))
                            "\nThe slowest of " (pairs.len()) " is " (pairs[0].1.pair) ", at " (figure(pairs[0].1))
                        }
                        rect x=(at(*to)) y=(at(*from)) width=(size - 1.0) height=(size - 1.0) {}
                        @if axis.is_grouped && pairs[0].0 < SHADES[1].0 {
                            circle cx=(at(*to) + size / 2.0 - 0.5) cy=(at(*from) + size / 2.0 - 0.5) r="2.5" {}
                        }
                        @if size >= 64.0 {
                            text x=(at(*to) + size / 2.0) y=(at(*from) + size / 2.0 + 4.0) text-anchor="middle" { (figure(flow)) }
                        }
                    }
                }
                @for place in (1..axis.leaves.len()).filter(|place| axis.leaves[*place] != axis.leaves[place - 1]) {
                    path.border d={ "M" (margin) " " (at(place) - 0.5) "H" (end) "M" (at(place) - 0.5) " " (margin) "V" (end) } {}
                }
            }
            figcaption {
                p.key { @for (_, shade, words) in SHADES { span { i.(shade) {} (words) } } span { i.blank {} "not paired" } }
                (grids::title(test)) ", as a share " (yardstick) ". Each row sends to each column, by " (axis.kind)
                @if is_wired && !axis.leaves.is_empty() { ", with a line between switches" }
                ". A cell shows its " @if axis.is_grouped { "median pair, with a dot if any is below 90%." } @else { "slowest pair." }
                @if !is_wired { " The wiring is unknown, so they are in order of name." }
            }
        }
    })
}

/// The first name of a group, without its middle if it is long.
fn shortened(name: &str) -> String {
    let letters: Vec<char> = name.split(" … ").take(1).flat_map(str::chars).collect();
    if letters.len() <= LONGEST_NAME {
        return letters.into_iter().collect();
    }
    let kept = LONGEST_NAME / 2;
    letters[..kept].iter().chain(&['…']).chain(&letters[letters.len() - kept..]).collect()
}
