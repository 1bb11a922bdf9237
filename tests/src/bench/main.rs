//! `make bench`: runs suites, prints their tables, and writes `target/bench/SUITE.json`.

mod agent;
mod dra;
mod engine;
mod interfaces;
mod patterns;
mod placement;
mod qualify;
mod scale;

use std::{env, fs, process::ExitCode};

use comfy_table::{Table, presets::ASCII_MARKDOWN};
use railkeeper_tests::lab;
use serde_json::json;

type Suite = fn() -> Vec<Row>;

const SUITES: &[(&str, Suite)] = &[
    ("placement", placement::run),
    ("agent", agent::run),
    ("dra", dra::run),
    ("engine", engine::run),
    ("qualify", qualify::run),
    ("scale", scale::run),
    ("interfaces", interfaces::run),
];

/// One measured figure, beside its alternative and its goal.
pub struct Row {
    pub case: String,
    pub unit: &'static str,
    pub ours: f64,
    pub baseline: Option<f64>,
    pub goal: String,
    /// `None` for a figure that is only reported.
    pub met: Option<bool>,
}

pub fn under(case: impl Into<String>, unit: &'static str, ours: f64, limit: f64) -> Row {
    Row {
        case: case.into(),
        unit,
        ours,
        baseline: None,
        goal: format!("under {limit}"),
        met: Some(ours < limit),
    }
}

pub fn reported(case: String, unit: &'static str, ours: f64) -> Row {
    Row { case, unit, ours, baseline: None, goal: String::new(), met: None }
}

/// The value that this share of the samples does not exceed.
pub fn quantile(samples: &[f64], share: f64) -> f64 {
    let mut sorted = samples.to_vec();
    sorted.sort_by(f64::total_cmp);
    sorted[((sorted.len() - 1) as f64 * share).round() as usize]
}

pub fn mean(samples: &[f64]) -> f64 {
    samples.iter().sum::<f64>() / samples.len() as f64
}

fn main() -> ExitCode {
    let wanted = env::args().nth(1);
    if wanted.as_deref() == Some(dra::PREPARE) {
        return dra::time_prepare();
    }
    if wanted.as_deref() == Some(interfaces::fleet::SIMULATE) {
        return interfaces::fleet::simulate();
    }
    let suites: Vec<_> =
        SUITES.iter().filter(|(name, _)| wanted.as_ref().is_none_or(|wanted| wanted == name)).collect();
    if suites.is_empty() {
        eprintln!("The suites are: {}", SUITES.iter().map(|(name, _)| *name).collect::<Vec<_>>().join(", "));
        return ExitCode::from(2);
    }
    let folder = lab::repository().join("target/bench");
    fs::create_dir_all(&folder).unwrap();
    for (name, run) in suites {
        let rows = run();
        println!("\n{name} (whatever ran in the lab ran on emulated hardware)\n{}", table(&rows));
        let stored = |row: &Row| json!({"case": row.case, "unit": row.unit, "ours": row.ours, "baseline": row.baseline, "goal": row.goal, "met": row.met});
        fs::write(
            folder.join(format!("{name}.json")),
            format!("{:#}\n", rows.iter().map(stored).collect::<serde_json::Value>()),
        )
        .unwrap();
    }
    ExitCode::SUCCESS
}

fn table(rows: &[Row]) -> Table {
    let figure = |value: f64| {
        format!(
            "{value:.*}",
            if value < 1.0 {
                3
            } else if value < 1000.0 {
                2
            } else {
                0
            }
        )
    };
    let mut table = Table::new();
    table
        .load_preset(ASCII_MARKDOWN)
        .set_header(["case", "unit", "ours", "baseline", "ratio", "goal", "met"]);
    table.add_rows(rows.iter().map(|row| {
        [
            row.case.clone(),
            row.unit.to_owned(),
            figure(row.ours),
            row.baseline.map(figure).unwrap_or_default(),
            row.baseline
                .filter(|baseline| *baseline != 0.0)
                .map(|baseline| format!("{:.2}", row.ours / baseline))
                .unwrap_or_default(),
            row.goal.clone(),
            row.met.map_or("", |met| if met { "yes" } else { "NO" }).to_owned(),
        ]
    }));
    table
}
