//! Reads which nodes a plugin runs on.

use anyhow::{Context, Result, anyhow, ensure};
use railkeeper_core::{
    import::MOST_SOURCES,
    labels::{NodeSelector, Operator, Requirement},
};
use serde_json::Value;

/// A node runs the plugin if it matches any of these. `labels` is a `nodeSelector`, `affinity` a `nodeAffinity`.
pub fn selectors(labels: &Value, affinity: &Value) -> Result<Vec<NodeSelector>> {
    let labels: Option<_> = serde_json::from_value(labels.clone()).context("cannot read its nodeSelector")?;
    let base = NodeSelector { match_labels: labels.unwrap_or_default(), ..NodeSelector::default() };
    let Some(terms) =
        affinity["requiredDuringSchedulingIgnoredDuringExecution"]["nodeSelectorTerms"].as_array()
    else {
        return Ok(vec![base]);
    };
    ensure!(terms.len() <= MOST_SOURCES, "its nodeAffinity has more than {MOST_SOURCES} terms");
    let selector = |term: &Value| {
        ensure!(term["matchFields"].is_null(), "a policy selects nodes by label only, not by matchFields");
        let match_expressions = serde_json::from_value(term["matchExpressions"].clone())?;
        let selector = NodeSelector { match_expressions, ..base.clone() };
        selector.check().map_err(|message| anyhow!(message))?;
        // To Kubernetes an empty term is no node, and to a policy it would be all of them.
        ensure!(!selector.match_expressions.is_empty(), "one of its terms is empty");
        Ok(selector)
    };
    terms.iter().map(selector).collect::<Result<_>>().context("cannot carry over its nodeAffinity")
}

pub fn named(nodes: Vec<String>) -> Requirement {
    Requirement { key: "kubernetes.io/hostname".to_owned(), operator: Operator::In, values: nodes }
}
