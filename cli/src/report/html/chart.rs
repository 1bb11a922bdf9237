//! Draws lines on a pair of axes.

use maud::{Markup, html};
use railkeeper_core::benchmark::Size;

const WIDTH: f64 = 560.0;
const HEIGHT: f64 = 250.0;
const LEFT: f64 = 78.0;
const RIGHT: f64 = WIDTH - 26.0;
const TOP: f64 = 10.0;
const BOTTOM: f64 = HEIGHT - 26.0;
/// There are as many colours.
const MOST_LINES: usize = 8;

pub struct Line {
    pub name: String,
    pub points: Vec<(f64, f64)>,
    /// Lines are kept from the lowest up, if there are too many.
    pub merit: f64,
}

#[derive(Clone, Copy, PartialEq)]
pub enum Along {
    /// On a logarithmic scale.
    Bytes,
    Seconds,
}

impl Along {
    fn place(self, value: f64) -> f64 {
        match self {
            Self::Bytes => value.max(0.5).log2(),
            Self::Seconds => value,
        }
    }

    fn ticks(self, lines: &[Line]) -> Vec<(f64, String)> {
        let mut values: Vec<f64> = lines.iter().flat_map(|line| &line.points).map(|point| point.0).collect();
        values.sort_by(f64::total_cmp);
        values.dedup();
        let last = values.last().copied().unwrap_or_default();
        match self {
            Self::Bytes => {
                let some = values.iter().rev().step_by(values.len().div_ceil(7).max(1));
                some.map(|bytes| (*bytes, Size(*bytes as u64).to_string())).collect()
            }
            Self::Seconds => {
                let unit = if last >= 3.0 * 3600.0 {
                    3600.0
                } else if last >= 300.0 {
                    60.0
                } else {
                    1.0
                };
                let ticks = round_steps(last / unit).into_iter().map(|tick| tick * unit);
                ticks.filter(|tick| *tick <= last).map(|tick| (tick, span(tick))).collect()
            }
        }
    }
}

/// Such as `2.5 s` or `3 h 20 min`.
pub fn span(seconds: f64) -> String {
    let whole = seconds.round() as u64;
    let parts = match whole {
        ..60 => return format!("{} s", (seconds * 100.0).round() / 100.0),
        60..3600 => [(whole / 60, "min"), (whole % 60, "s")],
        _ => [(whole / 3600, "h"), (whole / 60 % 60, "min")],
    };
    let parts = parts.iter().filter(|part| part.0 > 0).map(|(count, unit)| format!("{count} {unit}"));
    parts.collect::<Vec<_>>().join(" ")
}

/// A few round numbers from 0, the last of which is at least `most`.
fn round_steps(most: f64) -> Vec<f64> {
    let most = if most.is_normal() { most } else { 1.0 };
    let power = 10f64.powf((most / 5.0).log10().floor());
    let step = [1.0, 2.0, 5.0].into_iter().find(|step| step * power * 5.0 >= most).unwrap_or(10.0) * power;
    (0..=(most / step).ceil() as u32).map(|count| f64::from(count) * step).collect()
}

/// Of many lines it draws the worst, and the median one to compare them with.
pub fn render(
    title: &str,
    along: Along,
    mut lines: Vec<Line>,
    show: impl Fn(f64) -> String,
) -> Option<Markup> {
    lines.retain(|line| line.points.len() > 1);
    let all = lines.len();
    if all > MOST_LINES {
        lines.sort_by(|a, b| a.merit.total_cmp(&b.merit));
        lines.swap(MOST_LINES - 1, (all / 2).max(MOST_LINES - 1));
        lines.truncate(MOST_LINES);
    }
    let points = || lines.iter().flat_map(|line| &line.points);
    let places = || points().map(|point| along.place(point.0));
    let (first, last) = (places().reduce(f64::min)?, places().reduce(f64::max)?);
    let levels = round_steps(points().map(|point| point.1).fold(0.0, f64::max));
    let highest = *levels.last()?;
    let tenths = |value: f64| (value * 10.0).round() / 10.0;
    let x =
        |value: f64| tenths(LEFT + (RIGHT - LEFT) * (along.place(value) - first) / (last - first).max(1e-9));
    let y = |value: f64| tenths(BOTTOM - (BOTTOM - TOP) * value / highest);
    Some(html! {
        figure.chart {
            h4 { (title) }
            svg viewBox={ "0 0 " (WIDTH) " " (HEIGHT) } width=(WIDTH) role="img" aria-label=(title) {
                @for level in &levels {
                    path.rule d={ "M" (LEFT) " " (y(*level)) "H" (RIGHT) } {}
                    text x=(LEFT - 6.0) y=(y(*level) + 4.0) text-anchor="end" { @if *level > 0.0 { (show(*level)) } @else { "0" } }
                }
                @for (tick, name) in along.ticks(&lines) { text x=(x(tick)) y=(BOTTOM + 18.0) text-anchor="middle" { (name) } }
                @for (index, line) in lines.iter().enumerate().rev() {
                    @let points: String = line.points.iter().map(|point| format!("{},{} ", x(point.0), y(point.1))).collect();
                    polyline class={ "c" (index) } points=(points) { title { (line.name) } }
                }
            }
            figcaption {
                p.key { @for (index, line) in lines.iter().enumerate() { span { i class={ "c" (index) } {} (line.name) } } }
                @if all > MOST_LINES { "The worst " (MOST_LINES - 1) " of " (all) ", then the median." }
            }
        }
    })
}
