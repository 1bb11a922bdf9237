//! `railkeeper import`: another RDMA plugin's configuration, as RailPolicies.

mod placement;
mod sources;
#[cfg(test)]
mod tests;

use std::{
    collections::BTreeSet,
    path::{Path, PathBuf},
    process::ExitCode,
};

use anyhow::{Result, anyhow, ensure};
use kube::Resource;
use railkeeper_core::{
    import::{self, Notes},
    labels::NodeSelector,
    pool::Pool,
};
use railkeeper_crds::RailPolicy;
use serde::Serialize;
use serde_json::json;

use self::sources::File;
use crate::{manifests::LARGEST_FILE, output};

#[derive(Debug, clap::Args)]
#[command(after_help = "Examples:
  kubectl get configmap rdma-devices -n kube-system -o yaml | railkeeper import - > policy.yaml
  railkeeper import nic-cluster-policy.yaml -l railkeeper.dev/plugin=railkeeper")]
pub struct Args {
    /// The plugin's config.json, or manifests with its ConfigMap, NicClusterPolicy or NicNodePolicy; - for the input
    #[arg(value_name = "FILE", required = true)]
    files: Vec<PathBuf>,
    /// The policy's name. Policies for different nodes get a suffix
    #[arg(long, default_value = "imported", value_parser = policy_name)]
    name: String,
    /// Only for the nodes that have these labels, to move over node by node
    #[arg(short = 'l', long, value_name = "KEY=VALUE", value_delimiter = ',', value_parser = label)]
    node_selector: Vec<(String, String)>,
    /// The policy's priority
    #[arg(long, default_value_t = 10, allow_negative_numbers = true)]
    priority: i32,
    /// The SR-IOV plugin's flag of this name [default: that of its DaemonSet, if that is in a file, or intel.com]
    #[arg(long, value_name = "DOMAIN")]
    resource_prefix: Option<String>,
    /// How to print it
    #[arg(short, long, value_name = "FORMAT", default_value = "yaml", ignore_case = true)]
    output: Format,
}

#[derive(Debug, Clone, Copy, clap::ValueEnum)]
enum Format {
    Yaml,
    Json,
}

fn policy_name(text: &str) -> Result<String, &'static str> {
    let is_plain = |c: char| c.is_ascii_lowercase() || c.is_ascii_digit() || c == '-';
    let fits = (1..=63).contains(&text.len()) && text.chars().all(is_plain) && text.trim_matches('-') == text;
    fits.then(|| text.to_owned()).ok_or("write up to 63 lower-case letters, digits and inner dashes")
}

fn label(text: &str) -> Result<(String, String), &'static str> {
    let is_plain = |word: &str| word.chars().all(|c| c.is_ascii_alphanumeric() || "-_./".contains(c));
    let pair =
        text.split_once('=').filter(|(key, value)| !key.is_empty() && is_plain(key) && is_plain(value));
    pair.map(|(key, value)| (key.to_owned(), value.to_owned())).ok_or("write a label as KEY=VALUE")
}

/// A RailPolicy with only the fields that were imported, in the order in which people write them.
#[derive(Debug, Serialize)]
#[serde(rename_all = "camelCase")]
struct Manifest {
    api_version: String,
    kind: String,
    metadata: serde_json::Value,
    spec: Spec,
}

#[derive(Debug, Serialize)]
#[serde(rename_all = "camelCase")]
struct Spec {
    node_selector: NodeSelector,
    priority: i32,
    pools: Vec<Pool>,
}

pub fn run(args: Args) -> Result<ExitCode> {
    let read = |path: &PathBuf| {
        let is_input = path == Path::new("-");
        let text =
            railkeeper_host::read_text(if is_input { Path::new("/dev/stdin") } else { path }, LARGEST_FILE)?;
        Ok(File { name: if is_input { "the input".to_owned() } else { path.display().to_string() }, text })
    };
    let files: Vec<File> = args.files.iter().map(read).collect::<Result<_>>()?;
    let mut notes = Notes::default();
    let manifests = translate(&files, &args, &mut notes);

    let mut told = BTreeSet::new();
    for (heading, notes) in [("note", &notes.cautions), ("not carried over", &notes.losses)] {
        notes.iter().filter(|note| told.insert(*note)).for_each(|note| eprintln!("{heading}: {note}"));
    }
    output::print(&render(&manifests?, args.output)?)?;
    Ok(if notes.losses.is_empty() { ExitCode::SUCCESS } else { ExitCode::FAILURE })
}

fn translate(files: &[File], args: &Args, notes: &mut Notes) -> Result<Vec<Manifest>> {
    let mut sources = sources::find(files, notes)?;
    for source in &mut sources {
        source.prefix = args.resource_prefix.clone().or(source.prefix.take());
    }
    let policies = import::policies(&sources, &args.name, notes).map_err(|message| anyhow!(message))?;
    // A policy with no pools would stop its nodes from offering anything.
    ensure!(
        !policies.is_empty(),
        "there is no RDMA resource that can be carried over, so no policy was written"
    );
    let manifest = |import::Policy { name, mut nodes, depth, pools }| {
        for (key, value) in &args.node_selector {
            let former = nodes.match_labels.insert(key.clone(), value.clone());
            ensure!(
                former.is_none_or(|former| former == *value),
                "{name} is for nodes with another value of {key}"
            );
        }
        Ok(Manifest {
            api_version: RailPolicy::api_version(&()).into_owned(),
            kind: RailPolicy::kind(&()).into_owned(),
            metadata: json!({"name": name}),
            spec: Spec { node_selector: nodes, priority: args.priority.saturating_add(depth), pools },
        })
    };
    policies.into_iter().map(manifest).collect()
}

fn render(manifests: &[Manifest], format: Format) -> Result<String> {
    Ok(match (format, manifests) {
        (Format::Yaml, _) => serde_saphyr::to_string_multiple(manifests)?,
        (Format::Json, [only]) => serde_json::to_string_pretty(only)?,
        (Format::Json, _) => {
            serde_json::to_string_pretty(&json!({"apiVersion": "v1", "kind": "List", "items": manifests}))?
        }
    })
}
