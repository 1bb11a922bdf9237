//! `railkeeper report`: the results of a RailBenchmark.

mod patterns;
mod table;

use std::process::ExitCode;

use anyhow::{Context, Result, bail};
use kube::Api;
use railkeeper_bench::Results;
use railkeeper_core::benchmark::{RailSummary, Verdict};
use railkeeper_crds::{RailBenchmark, stored};
use serde::Serialize;

pub use self::table::Unit;
use crate::{
    cluster,
    output::{self, Format},
};

#[derive(clap::Args)]
#[command(after_help = "Examples:
  railkeeper report qualify
  railkeeper report qualify -o json")]
pub struct Args {
    /// The RailBenchmark's name
    name: String,
    #[arg(short, long, value_enum, default_value_t)]
    output: Format,
}

pub async fn run(Args { name, output }: Args) -> Result<ExitCode> {
    let client = cluster::connect().await?;
    let benchmark = Api::<RailBenchmark>::all(client.clone())
        .get_opt(&name)
        .await
        .with_context(|| format!("cannot read RailBenchmark {name}"))?
        .with_context(|| format!("there is no RailBenchmark {name}: see `kubectl get railbenchmarks`"))?;
    match &benchmark.status {
        None => bail!("RailBenchmark {name} has not started: is the operator running?"),
        Some(status) if status.results.is_none() => {
            bail!("RailBenchmark {name} has no results. It is {:?}: {}", status.phase, status.message)
        }
        Some(_) => show(&Results::from_bytes(&stored::load(client, &benchmark).await?)?, output, Unit::Bits),
    }
}

/// Prints results, and gives the exit status of their verdict.
pub fn show(results: &Results, format: Format, unit: Unit) -> Result<ExitCode> {
    #[derive(Serialize)]
    struct Json<'a> {
        #[serde(flatten)]
        results: &'a Results,
        rails: Vec<RailSummary>,
    }
    match format {
        Format::Table => output::print(&table::render(results, unit))?,
        Format::Json => output::print_json(&Json { results, rails: results.summary() })?,
    }
    Ok(ExitCode::from(match results.verdict {
        Verdict::Passed => 0,
        Verdict::Failed => 1,
        Verdict::Inconclusive => 2,
    }))
}
