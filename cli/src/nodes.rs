//! `railkeeper nodes`: who holds which rail, and why a unit is not on offer.

use std::{collections::BTreeMap, process::ExitCode};

use anyhow::{Context, Result};
use kube::{Api, ResourceExt, api::ListParams};
use railkeeper_core::{
    allocation::{HolderReport, NodeReport},
    ids::RailId,
};
use railkeeper_crds::{
    RailNode,
    conditions::{RAILS_HEALTHY, some_of},
};
use serde_json::json;

use crate::{
    cluster,
    output::{self, Format, or_dash},
};

#[derive(clap::Args)]
#[command(after_help = "Examples:
  railkeeper nodes
  railkeeper nodes gpu-12 gpu-13 -o json")]
pub struct Args {
    /// The nodes to show; all that have rails, if none is named
    names: Vec<String>,
    #[arg(short, long, value_enum, default_value_t)]
    output: Format,
}

pub async fn run(args: Args) -> Result<ExitCode> {
    let nodes = fetch(&Api::all(cluster::connect().await?), &args.names).await?;
    match args.output {
        Format::Table => output::print(&render(&nodes))?,
        Format::Json => {
            let entry = |node: &RailNode| json!({"name": node.name_any(), "policy": node.spec.policy, "status": node.status});
            output::print_json(&json!({"nodes": nodes.iter().map(entry).collect::<Vec<_>>()}))?;
        }
    }
    Ok(ExitCode::SUCCESS)
}

async fn fetch(api: &Api<RailNode>, names: &[String]) -> Result<Vec<RailNode>> {
    if names.is_empty() {
        let all = api
            .list(&ListParams::default())
            .await
            .context("cannot list RailNodes: is railkeeper installed?")?;
        let may_have_rails =
            |node: &RailNode| node.status.as_ref().is_none_or(|status| status.report.summary.rails > 0);
        return Ok(all.into_iter().filter(may_have_rails).collect());
    }
    let mut nodes = Vec::new();
    for name in names {
        let node = api.get_opt(name).await.with_context(|| format!("cannot read RailNode {name}"))?;
        nodes
            .push(node.with_context(|| format!("there is no RailNode {name}: see `kubectl get railnodes`"))?);
    }
    Ok(nodes)
}

fn render(nodes: &[RailNode]) -> String {
    if nodes.is_empty() {
        return "No node has an RDMA device.".to_owned();
    }
    nodes.iter().map(render_node).collect::<Vec<_>>().join("\n\n")
}

fn render_node(node: &RailNode) -> String {
    let policy =
        node.spec.policy.as_ref().map_or("no policy".to_owned(), |policy| format!("policy {policy}"));
    let title = format!("{} ({policy})", node.name_any());
    let Some(status) = &node.status else { return format!("{title}: its agent has not reported") };
    let report = &status.report;
    let mut lines = vec![match report.summary.free.as_str() {
        "" => format!("{title}: offers nothing"),
        free => format!("{title}: free: {free}"),
    }];
    if !report.rails.is_empty() {
        lines.push(rail_table(report));
    }
    // Failed rails are told of below, with the units that they cost.
    let troubles = status.conditions.iter().filter(|condition| condition.status != "True");
    let troubles =
        troubles.filter(|condition| condition.type_ != RAILS_HEALTHY || report.not_offered.is_empty());
    lines.extend(troubles.map(|condition| format!("! {}", condition.message)));
    lines.extend(report.cautions.iter().map(|caution| format!("! {caution}")));
    lines.extend(report.empty_pools.iter().map(|pool| format!("! pool {pool} selects no rail")));
    lines.extend(report.not_offered.iter().map(|entry| {
        let names =
            entry.rails.iter().map(|id| report.rail(*id).map_or(id.to_string(), |rail| rail.name.clone()));
        format!("! pool {} does not offer {}: {}", entry.pool, some_of(names), entry.reason)
    }));
    lines.extend(report.resources.iter().filter(|resource| resource.stranded > 0).map(|resource| {
        format!(
            "! {} of {} cannot be scheduled until the holders of its withdrawn units end: Kubernetes still counts them",
            resource.stranded, resource.name
        )
    }));
    lines.join("\n")
}

fn rail_table(report: &NodeReport) -> String {
    let mut holders: BTreeMap<RailId, Vec<String>> = BTreeMap::new();
    for holder in &report.holders {
        for rail in &holder.rails {
            holders.entry(*rail).or_default().push(describe(holder));
        }
    }
    let rows = report.rails.iter().map(|rail| {
        [
            rail.name.clone(),
            rail.id.pci.to_string(),
            or_dash(rail.numa),
            rail.domain.to_string(),
            or_dash(rail.plane),
            format!("{:?}", rail.state),
            or_dash(holders.get(&rail.id).map(some_of)),
        ]
    });
    output::table(&["RAIL", "PCI", "NUMA", "DOMAIN", "PLANE", "STATE", "HELD BY"], rows)
}

fn describe(holder: &HolderReport) -> String {
    let pod = holder.pod.as_ref().map_or("a starting pod".to_owned(), ToString::to_string);
    format!("{pod} ({}{})", holder.resource, if holder.other_plugin { ", another plugin" } else { "" })
}
