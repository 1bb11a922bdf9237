//! `railkeeper top`: what the rails are carrying now, and what is holding them back.

mod agents;
mod table;

use std::{collections::BTreeSet, process::ExitCode, time::Duration};

use anyhow::{Context, Result, bail, ensure};
use k8s_openapi::api::core::v1::Pod;
use kube::{Api, Client, ResourceExt, api::ListParams};
use railkeeper_core::{
    allocation::PodName,
    monitor::{self, Activity},
};
use railkeeper_crds::conditions::some_of;
use serde::Serialize;

use self::agents::Silent;
use crate::{
    cluster,
    output::{self, Format},
};

const EXAMPLES: &str = "\
Examples:
  railkeeper top -n team-a -l job-name=train    Why is this job slow?
  railkeeper top gpu-17 gpu-18                  Every rail of these nodes
  railkeeper top --seconds 10                   The outliers of the whole cluster

It sends nothing over the rails. It exits with 1 if it finds a problem, or an agent does not answer.";

#[derive(clap::Args)]
#[command(after_help = EXAMPLES)]
pub struct Args {
    /// The nodes to show; all, if none is named
    nodes: Vec<String>,
    /// Show the rails of the pods that this label selector matches
    #[arg(short = 'l', long, conflicts_with = "nodes")]
    selector: Option<String>,
    /// Show the rails of this pod
    #[arg(long, conflicts_with_all = ["nodes", "selector"])]
    pod: Option<String>,
    /// The pods' namespace [default: the kubeconfig's]. By itself, it selects all its pods
    #[arg(short, long, conflicts_with = "nodes")]
    namespace: Option<String>,
    /// Look for the pods in every namespace
    #[arg(short = 'A', long, conflicts_with_all = ["nodes", "namespace"])]
    all_namespaces: bool,
    /// How long to watch. For a job that sends in bursts, cover several of its steps
    #[arg(long, default_value_t = 1, value_parser = clap::value_parser!(u64).range(1..=600))]
    seconds: u64,
    /// The most rows that the table has; 0 for all
    #[arg(long, default_value_t = 40)]
    rows: usize,
    /// Where railkeeper is installed
    #[arg(long, env = "RAILKEEPER_NAMESPACE", default_value = "railkeeper", value_name = "NAMESPACE")]
    agent_namespace: String,
    /// How to print it
    #[arg(short, long, value_enum, default_value_t, ignore_case = true)]
    output: Format,
}

#[derive(Serialize)]
struct View {
    /// Outliers first.
    rails: Vec<Activity>,
    unanswered: Vec<Silent>,
    notes: Vec<String>,
}

/// The running pods that were asked about.
struct Job {
    pods: BTreeSet<PodName>,
    nodes: BTreeSet<String>,
}

pub async fn run(args: Args) -> Result<ExitCode> {
    let client = cluster::connect().await?;
    let job = find_job(&client, &args).await?;
    let nodes = job.as_ref().map_or_else(|| args.nodes.iter().cloned().collect(), |job| job.nodes.clone());
    let (rails, unanswered) =
        agents::watch(&client, &args.agent_namespace, &nodes, Duration::from_secs(args.seconds)).await?;

    let mut notes = Vec::new();
    let mut pods = job.map(|job| job.pods);
    let holds_nothing =
        |pods: &mut BTreeSet<_>| !rails.iter().any(|rail| rail.is_held_by(|pod| pods.contains(pod)));
    if let Some(pods) = pods.take_if(holds_nothing) {
        notes.push(format!(
            "no device plugin gave a rail to {}, so these are all the rails of the same nodes",
            some_of(pods)
        ));
    }
    let view = View { rails: monitor::explain(rails, pods.as_ref()), unanswered, notes };
    match args.output {
        Format::Table => output::print(&table::render(&view, args.rows))?,
        Format::Json => output::print_json(&view)?,
    }
    let has_problem =
        view.rails.iter().filter_map(|rail| rail.cause.as_ref()).any(|cause| cause.kind.is_problem());
    Ok(ExitCode::from(u8::from(has_problem || !view.unanswered.is_empty())))
}

async fn find_job(client: &Client, args: &Args) -> Result<Option<Job>> {
    if args.selector.is_none() && args.pod.is_none() && args.namespace.is_none() && !args.all_namespaces {
        return Ok(None);
    }
    let namespace = args.namespace.as_deref().unwrap_or(client.default_namespace());
    let (api, place): (Api<Pod>, _) = match args.all_namespaces {
        true => (Api::all(client.clone()), "any namespace".to_owned()),
        false => (Api::namespaced(client.clone(), namespace), format!("namespace {namespace}")),
    };
    let named = args.pod.as_ref().map(|name| format!(",metadata.name={name}")).unwrap_or_default();
    let filter = ListParams::default()
        .labels(args.selector.as_deref().unwrap_or_default())
        .fields(&format!("status.phase=Running{named}"));
    let pods = agents::in_time(api.list(&filter))
        .await
        .with_context(|| format!("cannot list the pods of {place}"))?
        .items;
    if let Some(wanted) = args.selector.as_ref().or(args.pod.as_ref()).filter(|_| pods.is_empty()) {
        bail!("no running pod in {place} matches {wanted}: name another namespace with -n, or all with -A");
    }
    ensure!(!pods.is_empty(), "no pod is running in {place}");
    let name = |pod: &Pod| Some(PodName { namespace: pod.namespace()?, name: pod.name_any() });
    Ok(Some(Job {
        pods: pods.iter().filter_map(name).collect(),
        nodes: pods.into_iter().filter_map(|pod| pod.spec?.node_name).collect(),
    }))
}
