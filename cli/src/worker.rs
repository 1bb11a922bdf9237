//! `railkeeper worker`: drives a pod's rails for the operator's benchmark.

use std::{env, fs, path::PathBuf, process::ExitCode};

use anyhow::{Context, Result};
use railkeeper_bench::worker::Station;

use crate::service;

#[derive(clap::Args)]
pub struct Args {
    /// The operator's address, as https://IP:PORT
    #[arg(long, value_name = "URL")]
    coordinator: String,
    /// The certificate that the operator must present
    #[arg(
        long,
        value_name = "PEM",
        env = "RAILKEEPER_COORDINATOR_CA",
        hide_env_values = true,
        allow_hyphen_values = true
    )]
    coordinator_ca: String,
    /// A file that holds the token with which to prove who this is
    #[arg(long, value_name = "PATH")]
    token_file: PathBuf,
    /// Reads its rails from NAME_DEVICES, and the cores to prefer from NAME_CPUS
    #[arg(long, value_name = "NAME")]
    pool_variable: String,
}

pub async fn run(args: Args) -> Result<ExitCode> {
    service::run(work(args)).await
}

async fn work(args: Args) -> Result<()> {
    let [devices, cpus] = ["DEVICES", "CPUS"].map(|suffix| format!("{}_{suffix}", args.pool_variable));
    let rails =
        env::var(&devices).with_context(|| format!("{devices} is not set: was the pod given a unit?"))?;
    let rails: Vec<String> = rails.split(',').filter(|rail| !rail.is_empty()).map(str::to_owned).collect();
    let preferred =
        env::var(&cpus).unwrap_or_default().parse().with_context(|| format!("cannot read {cpus}"))?;
    let token = fs::read_to_string(&args.token_file)
        .with_context(|| format!("cannot read the token from {}", args.token_file.display()))?;

    tracing::info!(?rails, coordinator = args.coordinator, "dialling");
    Station::open(&rails, &preferred)?.dial(args.coordinator, &args.coordinator_ca, token.trim()).await?;
    tracing::info!("the benchmark is over");
    Ok(())
}
