//! `railkeeper operator`.

use std::{net::IpAddr, process::ExitCode};

use anyhow::{Context, Result};
use railkeeper_operator::Options;
use rustix::process::{Resource, Rlimit, getrlimit, setrlimit};

use crate::{cluster, service};

#[derive(clap::Args)]
#[command(after_help = "Example:
  railkeeper operator --namespace railkeeper --pod operator-0 --address 10.244.1.7 --worker-pod \"$SPEC\"")]
pub struct Args {
    /// Where workers run, and results are stored
    #[arg(long, env = "POD_NAMESPACE")]
    namespace: String,
    /// The pod that it runs in, by which name it holds the Lease
    #[arg(long, env = "POD_NAME")]
    pod: String,
    /// The address at which workers reach the operator
    #[arg(long, env = "POD_IP")]
    address: IpAddr,
    /// The port for that
    #[arg(long, default_value_t = 7443)]
    port: u16,
    /// The port for /healthz and /readyz
    #[arg(long, default_value_t = 8081)]
    probe_port: u16,
    /// The label selector of the nodes that have an agent
    #[arg(long, default_value = "")]
    node_selector: String,
    /// Whether a node that no policy selects offers heavy and light
    #[arg(long, default_value_t = true, action = clap::ArgAction::Set)]
    default_pools: bool,
    /// The pod spec, as JSON, that every worker starts from
    #[arg(long, env = "RAILKEEPER_WORKER_POD")]
    worker_pod: String,
    /// What a benchmark may add to that, as JSON
    #[arg(long, env = "RAILKEEPER_WORKER_ALLOW", default_value = "{}")]
    worker_allow: String,
}

pub async fn run(
    Args {
        namespace,
        pod,
        address,
        port,
        probe_port,
        node_selector,
        default_pools,
        worker_pod,
        worker_allow,
    }: Args,
) -> Result<ExitCode> {
    let worker_pod = serde_json::from_str(&worker_pod).context("--worker-pod is not a pod spec")?;
    let worker_allow = serde_json::from_str(&worker_allow).context("cannot read --worker-allow")?;
    let options = Options {
        namespace,
        pod,
        address: (address, port).into(),
        probe_port,
        node_selector,
        default_pools,
        worker_pod,
        worker_allow,
    };
    // Each worker holds a socket, and containerd 2 starts a container with a soft limit of 1,024.
    let files = getrlimit(Resource::Nofile);
    setrlimit(Resource::Nofile, Rlimit { current: files.maximum, ..files })
        .context("cannot raise the limit of open files")?;
    let stop = service::start()?;
    railkeeper_operator::run(cluster::connect().await?, options, stop).await?;
    Ok(ExitCode::SUCCESS)
}
