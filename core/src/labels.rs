//! Choosing nodes by their labels, with the meaning that Kubernetes gives a label selector.

use std::collections::BTreeMap;

use internment::ArcIntern;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

/// A node's labels, in order. A node has a hundred or so, and shares nearly all with its fleet, so each is kept once.
#[derive(Debug, Clone, Default, PartialEq)]
pub struct Labels(Vec<ArcIntern<(String, String)>>);

impl Labels {
    pub fn get(&self, key: &str) -> Option<&String> {
        let index = self.0.binary_search_by_key(&key, |label| &label.0).ok()?;
        Some(&self.0[index].1)
    }
}

impl FromIterator<(String, String)> for Labels {
    fn from_iter<I: IntoIterator<Item = (String, String)>>(labels: I) -> Self {
        Self(BTreeMap::from_iter(labels).into_iter().map(ArcIntern::new).collect())
    }
}

impl<const N: usize> From<[(String, String); N]> for Labels {
    fn from(labels: [(String, String); N]) -> Self {
        Self::from_iter(labels)
    }
}

/// Nodes that meet every condition here. An empty selector takes all nodes.
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase", deny_unknown_fields)]
pub struct NodeSelector {
    /// Labels that a node must have, with these values.
    #[serde(default, skip_serializing_if = "BTreeMap::is_empty")]
    #[schemars(extend("maxProperties" = 64))]
    pub match_labels: BTreeMap<String, String>,
    /// Conditions on a node's labels.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    #[schemars(length(max = 64))]
    pub match_expressions: Vec<Requirement>,
}

/// A condition on one label.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
#[schemars(extend("x-kubernetes-validations" = [{
    "rule": "(self.operator in ['In', 'NotIn']) == (has(self.values) && size(self.values) > 0)",
    "message": VALUES_MISMATCH,
}]))]
pub struct Requirement {
    /// The label's name.
    #[schemars(length(min = 1, max = 317))]
    pub key: String,
    /// In, NotIn, Exists or DoesNotExist.
    pub operator: Operator,
    /// The values for In and NotIn.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    #[schemars(length(max = 5000), inner(length(max = 63)))]
    pub values: Vec<String>,
}

const VALUES_MISMATCH: &str = "give values with In and NotIn, and none with Exists and DoesNotExist";

#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub enum Operator {
    In,
    NotIn,
    Exists,
    DoesNotExist,
}

impl NodeSelector {
    pub fn matches(&self, labels: &Labels) -> bool {
        self.match_labels.iter().all(|(key, value)| labels.get(key) == Some(value))
            && self.match_expressions.iter().all(|requirement| requirement.matches(labels))
    }

    /// Refuses what the schema's rules refuse.
    pub fn check(&self) -> Result<(), String> {
        let mismatched = |requirement: &&Requirement| {
            matches!(requirement.operator, Operator::In | Operator::NotIn) == requirement.values.is_empty()
        };
        match self.match_expressions.iter().find(mismatched) {
            Some(requirement) => Err(format!("nodeSelector, key {}: {VALUES_MISMATCH}", requirement.key)),
            None => Ok(()),
        }
    }
}

impl Requirement {
    fn matches(&self, labels: &Labels) -> bool {
        let value = labels.get(&self.key);
        let listed = value.is_some_and(|value| self.values.contains(value));
        match self.operator {
            Operator::In => listed,
            Operator::NotIn => !listed,
            Operator::Exists => value.is_some(),
            Operator::DoesNotExist => value.is_none(),
        }
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn a_selector_means_what_it_means_to_kubernetes() {
        let labels = Labels::from_iter([("zone".into(), "a".into()), ("rack".into(), "12".into())]);
        let expression = |key, operator, values: &[&str]| json!({"matchExpressions": [{"key": key, "operator": operator, "values": values}]});
        for (selector, expected) in [
            (json!({}), true),
            (json!({"matchLabels": {"rack": "12"}}), true),
            (json!({"matchLabels": {"rack": "12", "row": "1"}}), false),
            (expression("rack", "In", &["11", "12"]), true),
            (expression("row", "In", &["1"]), false),
            (expression("row", "NotIn", &["1"]), true),
            (expression("rack", "NotIn", &["12"]), false),
            (expression("rack", "Exists", &[]), true),
            (expression("rack", "DoesNotExist", &[]), false),
        ] {
            let parsed: NodeSelector = serde_json::from_value(selector.clone()).unwrap();
            assert_eq!(parsed.matches(&labels), expected, "{selector}");
        }
    }
}
