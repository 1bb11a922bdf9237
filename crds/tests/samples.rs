//! Resources as an API server has stored them open whole: neither the types nor the schemas lose a field.

use railkeeper_core::benchmark::Size;
use railkeeper_crds::{RailBenchmark, RailNode, RailPolicy};
use serde::{Serialize, de::DeserializeOwned};
use serde_json::{Value, from_value, json};

fn reopened<K: DeserializeOwned + Serialize>(stored: &Value) -> Value {
    json!(from_value::<K>(stored.clone()).unwrap())
}

/// A type may leave out what is only the schema's default.
fn assert_kept(path: &str, stored: &Value, reopened: &Value, schema: &Value) {
    assert!(schema.is_object(), "the API server would prune {path}");
    match stored {
        Value::Object(fields) => fields.iter().for_each(|(name, value)| {
            let schema = schema["properties"].get(name).unwrap_or(&schema["additionalProperties"]);
            assert_kept(&format!("{path}.{name}"), value, &reopened[name], schema);
        }),
        Value::Array(items) => items.iter().enumerate().for_each(|(index, item)| {
            assert_kept(&format!("{path}[{index}]"), item, &reopened[index], &schema["items"]);
        }),
        _ => {
            let reopened = if reopened.is_null() { &schema["default"] } else { reopened };
            let is_same_number = stored.is_number() && stored.as_f64() == reopened.as_f64();
            let size = |value: &Value| from_value::<Size>(value.clone()).ok();
            let is_same_size = size(stored).is_some() && size(stored) == size(reopened);
            assert!(
                stored == reopened || is_same_number || is_same_size,
                "{path} was {stored}, and opens as {reopened}"
            );
        }
    }
}

#[test]
fn stored_resources_open_whole() {
    let definitions = railkeeper_crds::definitions();
    for stored in serde_saphyr::from_multiple::<Value>(include_str!("../samples/v1alpha1.yaml")).unwrap() {
        let kind = stored["kind"].as_str().unwrap();
        let reopened = match kind {
            "RailPolicy" => reopened::<RailPolicy>(&stored),
            "RailNode" => reopened::<RailNode>(&stored),
            _ => reopened::<RailBenchmark>(&stored),
        };
        let definition = definitions.iter().find(|it| it["spec"]["names"]["kind"] == kind).unwrap();
        let schemas = &definition["spec"]["versions"][0]["schema"]["openAPIV3Schema"]["properties"];
        for part in ["spec", "status"] {
            assert_kept(&format!("{kind}.{part}"), &stored[part], &reopened[part], &schemas[part]);
        }
    }
}
