//! The Rust checks refuse the mistakes that the API server refuses. The lab's tests apply the same samples.

use railkeeper_crds::{RailBenchmarkSpec, RailPolicySpec};
use serde_json::{Value, from_value, json};

fn check(kind: &Value, spec: Value) -> Result<(), String> {
    match kind.as_str().unwrap() {
        "RailPolicy" => from_value::<RailPolicySpec>(spec).map_err(|error| error.to_string())?.check(),
        _ => from_value::<RailBenchmarkSpec>(spec).map_err(|error| error.to_string())?.check(),
    }
}

#[test]
fn each_mistake_is_refused_with_what_to_write() {
    for sample in serde_saphyr::from_str::<Vec<Value>>(include_str!("invalid.yaml")).unwrap() {
        let message = check(&sample["kind"], sample["spec"].clone()).expect_err(&sample.to_string());
        for words in sample["says"].as_array().unwrap() {
            assert!(message.contains(words.as_str().unwrap()), "{sample}: {message}");
        }
    }
}

#[test]
fn an_empty_spec_is_valid() {
    for kind in ["RailPolicy", "RailBenchmark"] {
        assert_eq!(check(&json!(kind), json!({})), Ok(()));
    }
}
