//! The Kubernetes resources of railkeeper, all cluster-scoped, and the ways to watch and write them.

#![expect(clippy::duplicated_attributes, reason = "each printer column has a type, and many have the same")]

mod benchmark;
pub mod conditions;
pub mod mirror;
mod node;
mod policy;
pub mod qualification;
pub mod retry;
pub mod stored;
pub mod worker;
pub mod write;

use kube::CustomResourceExt;
use serde_json::{Value, json};

pub use self::{
    benchmark::{Phase, RailBenchmark, RailBenchmarkSpec, RailBenchmarkStatus, StoredResults},
    node::{FORGET_ANNOTATION, RailNode, RailNodeSpec, RailNodeStatus},
    policy::{PoolTotals, RailPolicy, RailPolicySpec, RailPolicyStatus},
};

/// The CustomResourceDefinitions, as the chart installs them.
pub fn definitions() -> Vec<Value> {
    let finish = |definition| {
        let mut definition = json!(definition);
        // Deleting a definition would delete everything that users have stored under it.
        definition["metadata"]["annotations"] = json!({"helm.sh/resource-policy": "keep"});
        let schema = &mut definition["spec"]["versions"][0]["schema"]["openAPIV3Schema"];
        schema["properties"]["spec"]["default"] = json!({});
        schema["required"] = json!([]);
        unwrap_descriptions(&mut definition);
        definition
    };
    [RailPolicy::crd(), RailNode::crd(), RailBenchmark::crd()].map(finish).into()
}

/// `kubectl explain` wraps text itself, and would keep the line breaks of the source as well.
fn unwrap_descriptions(value: &mut Value) {
    match value {
        Value::Object(fields) => {
            if let Some(Value::String(text)) = fields.get_mut("description") {
                *text = text.replace('\n', " ");
            }
            fields.values_mut().for_each(unwrap_descriptions);
        }
        Value::Array(items) => items.iter_mut().for_each(unwrap_descriptions),
        _ => {}
    }
}
