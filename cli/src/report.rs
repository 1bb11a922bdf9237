//! `railkeeper report`: the results of a RailBenchmark, in each of their formats.

mod csv;
mod evidence;
mod grids;
mod html;
mod junit;
mod patterns;
mod perftest;
mod standing;
mod table;
#[cfg(test)]
mod tests;

use std::{
    fs::{self, File},
    io::ErrorKind,
    path::PathBuf,
    process::ExitCode,
};

use anyhow::{Context, Result, bail, ensure};
use kube::{Api, ResourceExt};
use railkeeper_bench::Results;
use railkeeper_core::{
    benchmark::{Cause, Finding, Pair, RailSummary, Severity, Verdict},
    fabric::HopGroup,
};
use railkeeper_crds::{RailBenchmark, stored};
use serde::Serialize;

pub use self::grids::Unit;
use crate::{cluster, output, qualify::follow};

#[derive(clap::Args)]
#[command(after_help = "Examples:
  railkeeper report qualify
  railkeeper report qualify -o json")]
pub struct Args {
    /// The RailBenchmark's name
    name: String,
    /// Show progress until it has its verdict. An interrupt leaves it running
    #[arg(long)]
    wait: bool,
    /// Keep to one node and the pairs that it was in, and give that node's verdict
    #[arg(long)]
    node: Option<String>,
    #[command(flatten)]
    outputs: Outputs,
}

#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, clap::ValueEnum)]
pub enum Format {
    #[default]
    Table,
    Json,
    Csv,
    StepsCsv,
    Junit,
    Html,
}

/// Where the results go.
#[derive(clap::Args)]
#[command(next_help_heading = "Reports")]
pub struct Outputs {
    /// What to print
    #[arg(short, long, value_enum, default_value_t)]
    pub output: Format,
    /// Also write a page that needs no other file
    #[arg(long, value_name = "FILE")]
    html: Option<PathBuf>,
    /// Also write JUnit XML, with a test case for each rail
    #[arg(long, value_name = "FILE")]
    junit: Option<PathBuf>,
    /// Also write CSV, with a row for each rail
    #[arg(long, value_name = "FILE")]
    csv: Option<PathBuf>,
    /// Also write CSV, with a row for each pair in each step
    #[arg(long, value_name = "FILE")]
    steps_csv: Option<PathBuf>,
    /// Also write everything, as JSON
    #[arg(long, value_name = "FILE")]
    json: Option<PathBuf>,
}

/// Which run some results are from.
#[derive(Debug, Default)]
pub struct Run {
    pub name: String,
    pub started: Option<k8s_openapi::jiff::Timestamp>,
    pub ended: Option<k8s_openapi::jiff::Timestamp>,
}

impl Run {
    pub fn of(benchmark: &RailBenchmark) -> Self {
        let status = benchmark.status.as_ref();
        Self {
            name: benchmark.name_any(),
            started: status.and_then(|status| Some(status.start_time.as_ref()?.0)),
            ended: status.and_then(|status| Some(status.completion_time.as_ref()?.0)),
        }
    }

    fn seconds(&self) -> Option<i64> {
        Some(self.ended?.as_second() - self.started?.as_second())
    }
}

pub async fn run(Args { name, wait, node, outputs }: Args) -> Result<ExitCode> {
    let client = cluster::connect().await?;
    let benchmark = Api::<RailBenchmark>::all(client.clone())
        .get_opt(&name)
        .await
        .with_context(|| format!("cannot read RailBenchmark {name}"))?
        .with_context(|| format!("there is no RailBenchmark {name}: see `kubectl get railbenchmarks`"))?;
    let (run, mut results) = match &benchmark.status {
        _ if wait => follow::until_verdict(&client, &name).await?,
        None => bail!("RailBenchmark {name} has not started: is the operator running?"),
        Some(status) if status.results.is_none() => {
            bail!("RailBenchmark {name} has no results. It is {:?}: {}", status.phase, status.message)
        }
        Some(_) => (Run::of(&benchmark), Results::from_bytes(&stored::load(client, &benchmark).await?)?),
    };
    if let Some(node) = node {
        keep_to(&mut results, &node)?;
    }
    outputs.give(&run, &results)
}

/// The others become its partners.
fn keep_to(results: &mut Results, name: &str) -> Result<()> {
    let is_tested = results.nodes.iter().any(|node| node.name == name && !node.partner_only);
    ensure!(is_tested, "{name} was not under test in this run");
    results.nodes.iter_mut().for_each(|node| node.partner_only = node.name != name);
    let has_it = |pairs: &[Pair]| pairs.iter().flat_map(Pair::ends).any(|end| end.node == name);
    results.measurements.retain(|it| has_it(&it.step.pairs));
    results.trials.retain(|it| has_it(&it.pairs));
    let concerns =
        |it: &Finding| it.node.as_ref().is_none_or(|node| node == name) || it.peer.as_deref() == Some(name);
    results.findings.retain(concerns);
    let is_untested = results.coverage().0 == 0
        && Verdict::of(&results.findings) == Verdict::Passed
        && results.trials.is_empty();
    let untested = || {
        Finding::new(
            Severity::Inconclusive,
            Cause::NothingMeasured,
            format!("no rail of {name} was measured"),
        )
    };
    results.add(is_untested.then(untested));
    Ok(())
}

impl Outputs {
    fn files(&self) -> impl Iterator<Item = (Format, &PathBuf)> {
        let formats = [Format::Html, Format::Junit, Format::Csv, Format::StepsCsv, Format::Json];
        let paths = [&self.html, &self.junit, &self.csv, &self.steps_csv, &self.json];
        formats.into_iter().zip(paths).filter_map(|(format, path)| Some((format, path.as_ref()?)))
    }

    /// Empties the files, so that a wrong path shows before a long run, and an earlier run's pass does not stay.
    pub fn claim_files(&self) -> Result<()> {
        self.files().try_for_each(|(_, path)| {
            File::create(path).map(drop).with_context(|| format!("cannot write {}", path.display()))
        })
    }

    pub fn write_files(&self, run: &Run, results: &Results) -> Result<()> {
        self.files().try_for_each(|(format, path)| {
            fs::write(path, render(format, run, results, Unit::Bits)? + "\n")
                .with_context(|| format!("cannot write {}", path.display()))
        })
    }

    /// Writes and prints results, and gives the exit status of their verdict.
    pub fn give(&self, run: &Run, results: &Results) -> Result<ExitCode> {
        let written = self.write_files(run, results);
        let status = print(self.output, run, results, Unit::Bits)?;
        written.map(|()| status)
    }
}

/// Prints results that come from no RailBenchmark, and gives the exit status of their verdict.
#[cfg(feature = "rdma")]
pub fn show(results: &Results, format: output::Format, unit: Unit) -> Result<ExitCode> {
    let format = if format == output::Format::Json { Format::Json } else { Format::Table };
    print(format, &Run::default(), results, unit)
}

fn print(format: Format, run: &Run, results: &Results, unit: Unit) -> Result<ExitCode> {
    match output::print(&render(format, run, results, unit)?) {
        // A reader such as `head` must not turn a failure into a pass.
        Err(error) if error.kind() == ErrorKind::BrokenPipe => {}
        printed => printed?,
    }
    Ok(ExitCode::from(match results.verdict {
        Verdict::Passed => 0,
        Verdict::Failed => 1,
        Verdict::Inconclusive => 2,
    }))
}

fn render(format: Format, run: &Run, results: &Results, unit: Unit) -> Result<String> {
    #[derive(Serialize)]
    #[serde(rename_all = "camelCase")]
    struct Json<'a> {
        #[serde(flatten)]
        results: &'a Results,
        rails: Vec<RailSummary>,
        hop_groups: Vec<HopGroup>,
        reproductions: Vec<evidence::Reproduction>,
    }
    let text = match format {
        Format::Json => {
            let (rails, hop_groups) = (results.summary(), results.hop_groups());
            let reproductions = evidence::reproductions(results);
            return Ok(serde_json::to_string_pretty(&Json { results, rails, hop_groups, reproductions })?);
        }
        Format::Table => table::render(results, unit),
        Format::Csv => csv::rails(results)?,
        Format::StepsCsv => csv::steps(results)?,
        Format::Junit => junit::render(run, results),
        Format::Html => html::render(run, results),
    };
    Ok(printable(text.trim_end()))
}

/// A terminal would obey control characters in a name, and XML cannot hold them.
pub fn printable(text: &str) -> String {
    let is_unfit = |it: char| it.is_control() && it != '\n' || matches!(it, '\u{fffe}' | '\u{ffff}');
    text.replace(is_unfit, "\u{fffd}")
}
