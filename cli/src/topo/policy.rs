//! Reads a RailPolicy from a manifest, as `kubectl apply` and the API server would.

use std::{cmp::Reverse, collections::BTreeSet, path::Path};

use anyhow::{Context, Result, anyhow, bail, ensure};
use kube::{Resource, ResourceExt};
use railkeeper_crds::{RailNodeSpec, RailPolicy, RailPolicySpec};
use serde_json::{Value, json};

use crate::manifests::{self, LARGEST_FILE};

/// The spec that a node would get from the file's policy of this name, or from its highest.
pub fn read(path: &Path, name: Option<&str>) -> Result<RailNodeSpec> {
    let text = railkeeper_host::read_text(path, LARGEST_FILE)?;
    let in_file = || path.display().to_string();
    let policies = parse(&text).with_context(in_file)?;
    let chosen = choose(&policies, name).with_context(in_file)?;
    if name.is_none() && policies.len() > 1 {
        eprintln!(
            "Showing the policy {} of {}. Choose another with --policy-name.",
            chosen.name_any(),
            in_file()
        );
    }
    Ok(chosen.node_spec())
}

/// Every RailPolicy in the documents, checked. Objects of other kinds are passed over.
pub(super) fn parse(text: &str) -> Result<Vec<RailPolicy>> {
    let (policies, others): (Vec<Value>, _) =
        manifests::objects(text)?.into_iter().partition(|object| object["kind"] == *RailPolicy::kind(&()));
    if policies.is_empty() {
        let kinds: BTreeSet<&str> = others.iter().filter_map(|object| object["kind"].as_str()).collect();
        ensure!(kinds.is_empty(), "it has no document with kind: RailPolicy, only {kinds:?}");
        bail!("it is empty, or has no document with kind: RailPolicy");
    }
    policies.into_iter().map(policy).collect()
}

fn policy(mut object: Value) -> Result<RailPolicy> {
    drop_nulls(&mut object);
    let name = object["metadata"]["name"].as_str().context("a RailPolicy has no metadata.name")?;
    let version = RailPolicy::api_version(&());
    ensure!(object["apiVersion"] == *version, "RailPolicy {name}: write apiVersion: {version}");
    let known = ["apiVersion", "kind", "metadata", "spec", "status"];
    if let Some(key) =
        object.as_object().and_then(|fields| fields.keys().find(|key| !known.contains(&key.as_str())))
    {
        bail!(
            "RailPolicy {name}: {key} is not a field at the top level: check its spelling, or indent it under spec"
        );
    }
    let spec: RailPolicySpec = serde_path_to_error::deserialize(object.get("spec").unwrap_or(&json!({})))
        .map_err(|error| {
            let (path, message) = (format!("spec.{}", error.path()), error.inner().to_string());
            let advice = if message.contains("integer") && message.ends_with("a string") {
                ": put it in quotes"
            } else {
                ""
            };
            anyhow!("RailPolicy {name}: {}: {message}{advice}", path.trim_end_matches('.'))
        })?;
    spec.check().map_err(|message| anyhow!("RailPolicy {name}: {message}"))?;
    Ok(RailPolicy::new(name, spec))
}

/// The API server treats a key with no value as absent.
fn drop_nulls(value: &mut Value) {
    match value {
        Value::Object(fields) => {
            fields.retain(|_, value| !value.is_null());
            fields.values_mut().for_each(drop_nulls);
        }
        Value::Array(items) => items.iter_mut().for_each(drop_nulls),
        _ => {}
    }
}

pub(super) fn choose<'a>(policies: &'a [RailPolicy], name: Option<&str>) -> Result<&'a RailPolicy> {
    let candidates = policies.iter().filter(|policy| name.is_none_or(|name| policy.name_any() == name));
    candidates.min_by_key(|policy| Reverse(policy.spec.priority)).with_context(|| {
        let names: Vec<String> = policies.iter().map(ResourceExt::name_any).collect();
        format!("it has no RailPolicy {}, only {}", name.unwrap_or_default(), names.join(", "))
    })
}
