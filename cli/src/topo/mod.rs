//! `railkeeper topo`: a machine's rails, and the domains that they form.

mod policy;
mod pools;
mod svg;
mod table;
#[cfg(test)]
mod tests;
mod topology;
mod tree;

use std::{
    path::{Path, PathBuf},
    process::ExitCode,
    time::Duration,
};

use anyhow::{Context, Result};
use clap::ValueEnum;
use kube::Api;
use railkeeper_core::{
    allocation::multus,
    contention::{Boundary, Traffic},
    inventory::Inventory,
    machine::Machine,
};
use railkeeper_crds::{RailNode, RailNodeSpec};

use self::topology::Topology;
use crate::{cluster, output};

const API_SERVER_DEADLINE: Duration = Duration::from_secs(20);

#[derive(Debug, clap::Args)]
#[command(after_help = "Examples:
  railkeeper topo                                      # this machine
  railkeeper topo --node gpu-12                        # a node, as its agent sees it
  railkeeper topo --from dgx.xml --policy policy.yaml  # what a policy would offer there")]
pub struct Args {
    /// Read hwloc XML, an NCCL topology file, or a captured root with sys/ in it, and not this machine
    #[arg(long, value_name = "FILE|DIR")]
    from: Option<PathBuf>,
    /// Show a node of the cluster as its agent sees it, under the policy that governs it
    #[arg(long, value_name = "NAME", conflicts_with_all = ["from", "policy", "traffic", "boundary"])]
    node: Option<String>,
    /// Show what the RailPolicy in this YAML file would offer
    #[arg(long, value_name = "FILE")]
    policy: Option<PathBuf>,
    /// Which RailPolicy of the file [default: the one with the highest priority]
    #[arg(long, value_name = "NAME", requires = "policy")]
    policy_name: Option<String>,
    /// Where the jobs' buffers are [default: the policy's, or host]
    #[arg(long, ignore_case = true)]
    traffic: Option<TrafficArg>,
    /// What makes rails one domain [default: the policy's, or auto]
    #[arg(long, ignore_case = true)]
    boundary: Option<BoundaryArg>,
    /// How to print it
    #[arg(short, long, value_name = "FORMAT", default_value = "table", ignore_case = true)]
    output: Format,
}

#[derive(Debug, Clone, Copy, ValueEnum)]
enum TrafficArg {
    Host,
    Gpu,
}

#[derive(Debug, Clone, Copy, ValueEnum)]
enum BoundaryArg {
    Auto,
    Switch,
    Numa,
    None,
}

#[derive(Debug, Clone, Copy, ValueEnum)]
enum Format {
    Table,
    Json,
    Svg,
}

pub async fn run(args: Args) -> Result<ExitCode> {
    let topology = match &args.node {
        Some(name) => of_node(name).await?,
        None => of_machine(&args)?,
    };
    let text = match args.output {
        Format::Table => table::render(&topology),
        Format::Json => serde_json::to_string_pretty(&topology)?,
        Format::Svg => svg::render(&topology),
    };
    output::print(&text)?;
    Ok(ExitCode::SUCCESS)
}

async fn of_node(name: &str) -> Result<Topology> {
    let client = cluster::connect().await?;
    let node = tokio::time::timeout(API_SERVER_DEADLINE, Api::<RailNode>::all(client).get_opt(name))
        .await
        .context("the API server did not answer")?
        .with_context(|| format!("cannot read the RailNode {name}"))?
        .with_context(|| format!("there is no RailNode {name}: `kubectl get railnodes` lists them"))?;
    let status =
        node.status.with_context(|| format!("the agent on {name} has not reported yet: is it running?"))?;
    Ok(Topology::of_report(&status.report))
}

fn of_machine(args: &Args) -> Result<Topology> {
    let mut spec = match &args.policy {
        Some(path) => policy::read(path, args.policy_name.as_deref())?,
        None => RailNodeSpec::default(),
    };
    if let Some(traffic) = args.traffic {
        spec.contention.traffic = match traffic {
            TrafficArg::Host => Traffic::Host,
            TrafficArg::Gpu => Traffic::Gpu,
        };
    }
    if let Some(boundary) = args.boundary {
        spec.contention.boundary = match boundary {
            BoundaryArg::Auto => Boundary::Auto,
            BoundaryArg::Switch => Boundary::Switch,
            BoundaryArg::Numa => Boundary::Numa,
            BoundaryArg::None => Boundary::None,
        };
    }
    let mut machine = railkeeper_host::load(args.from.as_deref().unwrap_or(Path::new("/")))?;
    if args.from.is_some() {
        assume_verbs_nodes(&mut machine);
    }
    under(&machine, &spec)
}

/// A file does not record device nodes, and a capture may not. That is no reason to offer nothing.
fn assume_verbs_nodes(machine: &mut Machine) {
    if machine.ports.iter().all(|port| port.verbs_node.is_none()) {
        machine.ports.iter_mut().for_each(|port| port.verbs_node = Some(String::new()));
    }
}

/// Takes the same steps as the agent does.
fn under(machine: &Machine, spec: &RailNodeSpec) -> Result<Topology> {
    let mut machine = machine.clone();
    if spec.pools.iter().any(|pool| pool.multus) {
        multus::lend_links_to_vfs(&mut machine);
    }
    let machine = railkeeper_host::apply_nccl_topology(&machine, &spec.contention)?;
    let inventory = Inventory::of(&machine, &spec.contention, &spec.expect);
    let mut topology = Topology::of_machine(&machine, &inventory);
    if spec.policy.is_some() {
        pools::add_to(&mut topology, inventory, spec);
    }
    Ok(topology)
}
