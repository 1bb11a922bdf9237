//! `railkeeper worker`: drives a pod's rails for the operator's benchmark.

use std::{env, fs, path::PathBuf, process::ExitCode};

use anyhow::{Context, Result};
use railkeeper_bench::worker::Station;
use railkeeper_core::cpus::CpuSet;

use crate::service;

#[derive(clap::Args)]
#[command(after_help = "Example:
  railkeeper worker --coordinator https://10.244.1.7:7443 --coordinator-ca \"$CA\" \
--token-file /var/run/token --pool-variable RAILKEEPER_HEAVY")]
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
    /// Reads its rails from NAME_DEVICES, and the cores to prefer from NAME_CPUS, for each name
    #[arg(long, value_name = "NAME", value_delimiter = ',', required = true)]
    pool_variable: Vec<String>,
}

pub async fn run(args: Args) -> Result<ExitCode> {
    service::run(work(args)).await
}

async fn work(args: Args) -> Result<()> {
    let (mut rails, mut preferred) = (Vec::new(), CpuSet::default());
    for pool in &args.pool_variable {
        let [devices, cpus] = ["DEVICES", "CPUS"].map(|suffix| format!("{pool}_{suffix}"));
        let own =
            env::var(&devices).with_context(|| format!("{devices} is not set: was the pod given a unit?"))?;
        rails.extend(own.split(',').filter(|rail| !rail.is_empty()).map(str::to_owned));
        let own: CpuSet =
            env::var(&cpus).unwrap_or_default().parse().with_context(|| format!("cannot read {cpus}"))?;
        preferred.0.extend(own.0);
    }
    let token = fs::read_to_string(&args.token_file)
        .with_context(|| format!("cannot read the token from {}", args.token_file.display()))?;

    tracing::info!(?rails, coordinator = args.coordinator, "dialling");
    Station::open(&rails, &preferred)?.dial(args.coordinator, &args.coordinator_ca, token.trim()).await?;
    tracing::info!("the benchmark is over");
    Ok(())
}
