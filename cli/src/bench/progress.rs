//! Shows a run while it goes: a status line on a terminal, or the reports of an endless run.

use std::{
    io::{IsTerminal, stderr},
    sync::{Mutex, PoisonError},
};

use railkeeper_bench::Progress;
use serde_json::json;

use crate::{
    output::{self, Format},
    report::Unit,
};

const ERASE_LINE: &str = "\r\x1b[K";

pub struct Display {
    /// For an endless run, the seconds between reports.
    every: Option<u64>,
    format: Format,
    unit: Unit,
    /// The pairs' rates in each second since the last report.
    seconds: Mutex<Vec<Vec<f64>>>,
}

impl Display {
    pub fn new(every: Option<u64>, format: Format, unit: Unit) -> Self {
        Self { every, format, unit, seconds: Mutex::default() }
    }

    pub fn show(&self, progress: Progress) {
        match self.every {
            Some(every) if !progress.rates.is_empty() => self.report(every, progress),
            None if stderr().is_terminal() => {
                let Progress { done, total, step, rates } = progress;
                let rate = (!rates.is_empty()).then(|| self.unit.show(step.size.at(rates.iter().sum())));
                eprint!("{ERASE_LINE}[{}/{total}] {step}  {}", done + 1, rate.unwrap_or_default());
            }
            _ => {}
        }
    }

    fn report(&self, every: u64, Progress { step, rates, .. }: Progress) {
        let mut seconds = self.seconds.lock().unwrap_or_else(PoisonError::into_inner);
        seconds.push(rates.to_vec());
        if (seconds.len() as u64) < every {
            return;
        }
        for (index, pair) in step.pairs.iter().enumerate() {
            let rate = seconds.iter().filter_map(|rates| rates.get(index)).sum::<f64>() / every as f64;
            let gbps = step.size.at(rate);
            let line = match self.format {
                Format::Table => {
                    format!("{pair}  {}  {}  {rate:.0} messages/s", step.size, self.unit.show(gbps))
                }
                Format::Json => {
                    json!({"from": pair.from, "to": pair.to, "gbps": gbps, "messagesPerSecond": rate})
                        .to_string()
                }
            };
            // With its reader gone, nothing else would ever end the run.
            if output::print(&line).is_err() {
                std::process::exit(0);
            }
        }
        seconds.clear();
    }

    pub fn clear(&self) {
        if stderr().is_terminal() {
            eprint!("{ERASE_LINE}");
        }
    }
}
