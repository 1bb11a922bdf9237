//! The charts of sweeps, and of rates over time.

use std::collections::BTreeMap;

use maud::{Markup, html};
use railkeeper_bench::Results;
use railkeeper_core::{
    benchmark::{Flow, Grouping, Measure, Measurement, Placement, Step, Test, patterns::window},
    rate::Gbps,
};

use super::chart::{self, Along, Line};
use crate::report::{
    evidence::Case,
    grids::{self, Unit},
};

pub fn render(results: &Results) -> Markup {
    let mut charts = Vec::new();
    for (index, test) in results.tests.iter().enumerate() {
        let of_test = results.measurements.iter().filter(|it| it.step.test == index);
        let flows =
            of_test.flat_map(|Measurement { step, flows, .. }| flows.iter().map(move |flow| (step, flow)));
        let flows = flows.filter(|(step, _)| step.placement == Placement::Local);
        if test.sweep.is_some() {
            charts.extend(sweep(test, flows.clone().filter(|(step, _)| step.purpose.is_planned())));
        }
        let is_timed = test.duration.is_some() && test.sweep.is_none();
        charts.extend(over_time(test, flows.filter(|(_, flow)| is_timed || flow.swing.is_some())));
    }
    for trials in results.trials.chunk_by(|a, b| a.test == b.test) {
        charts.extend(windows(&window::sweep(trials)));
    }
    html! { @if !charts.is_empty() { div.beside { @for chart in charts { (chart) } } } }
}

/// A failed rail's swing, if it has one.
pub fn of_case(results: &Results, case: &Case) -> Option<Markup> {
    let look = case.telling(results)?;
    let (step, flow) = (&look.measurement.step, look.flow.filter(|flow| flow.swing.is_some())?);
    over_time(results.tests.get(step.test)?, [(step, flow)].into_iter())
}

fn name(test: &Test, step: &Step, flow: &Flow) -> String {
    let company =
        (step.grouping != Grouping::Solo).then(|| format!(", with {}", grids::company(step.grouping)));
    let threads = (!test.threads.is_empty()).then(|| format!(", {} threads", step.threads));
    format!("{}{}{}", flow.pair, company.unwrap_or_default(), threads.unwrap_or_default())
}

fn sweep<'a>(test: &Test, flows: impl Iterator<Item = (&'a Step, &'a Flow)>) -> Option<Markup> {
    let mut curves = BTreeMap::<String, Vec<(f64, f64)>>::new();
    for (step, flow) in flows {
        curves
            .entry(name(test, step, flow))
            .or_default()
            .push((step.size.0 as f64, grids::figure(test, flow)));
    }
    let lines = curves.into_iter().map(|(name, mut points)| {
        points.sort_by(|a, b| a.0.total_cmp(&b.0));
        // By ratio, so that a dip at a small size counts as much as one at a large.
        let level = points.iter().map(|point| point.1.ln()).sum::<f64>() / points.len() as f64;
        Line { name, points, merit: if test.measure == Measure::Latency { -level } else { level } }
    });
    let title = format!("{}, by message size", grids::title(test));
    chart::render(&title, Along::Bytes, lines.collect(), |figure| {
        grids::show_figure(test, figure, Unit::Bits)
    })
}

fn windows(sweep: &[&window::Figures]) -> Option<Markup> {
    let points = sweep.iter().map(|it| (it.size.0 as f64, it.flow.gbps.0)).collect();
    let line = Line { name: sweep.first()?.flow.pair.to_string(), points, merit: 0.0 };
    chart::render("Bandwidth, by the size of the window", Along::Bytes, vec![line], |gbps| {
        Gbps(gbps).to_string()
    })
}

fn over_time<'a>(test: &Test, flows: impl Iterator<Item = (&'a Step, &'a Flow)>) -> Option<Markup> {
    let line = |(step, flow): (&Step, &Flow)| {
        let figure = |rate: f64| if test.measure == Measure::Bandwidth { step.size.at(rate).0 } else { rate };
        let mut points = Vec::new();
        for point in &flow.series.0 {
            let level = figure(point.rate());
            points.push((point.start, level));
            // In a long run a point lasts minutes, and its average would hide a dip of seconds.
            if let Some(dip) = point.extremes.filter(|it| it.low < 0.9 * point.rate()) {
                points.extend([level, figure(dip.low), level].map(|value| (dip.low_at, value)));
            }
            points.push((point.end, level));
        }
        let merit = points.iter().map(|point| point.1).fold(f64::MAX, f64::min);
        Line { name: name(test, step, flow), points, merit }
    };
    let lines = flows.filter(|_| test.measure != Measure::Latency).map(line).collect();
    let title = format!("{}, over time", grids::title(test));
    chart::render(&title, Along::Seconds, lines, |figure| grids::show_figure(test, figure, Unit::Bits))
}
