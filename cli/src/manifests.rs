//! Reads the objects in a file of YAML or JSON, as `kubectl apply` would.

use anyhow::{Result, anyhow, bail};
use serde_json::Value;
use serde_saphyr::Error;

/// Room for a whole rendered chart around the objects that are wanted.
pub const LARGEST_FILE: u64 = 4 << 20;

/// The objects of every document, and of the lists that `kubectl get` wraps them in.
pub fn objects(text: &str) -> Result<Vec<Value>> {
    let documents = documents(text)?.into_iter();
    let unwrapped = |mut document: Value| match document.get_mut("items").map(Value::take).unwrap_or(document)
    {
        Value::Array(items) => items,
        object => vec![object],
    };
    Ok(documents.flat_map(unwrapped).collect())
}

/// A mistake in JSON comes back as a `serde_json::Error`, which has its line.
pub fn documents(text: &str) -> Result<Vec<Value>> {
    let as_yaml = serde_saphyr::from_multiple::<Value>(text);
    if !is_json(text) {
        return as_yaml.map_err(|error| anyhow!("cannot read it as YAML: {error}"));
    }
    // YAML would take a comment in JSON for a part of the next key.
    let documents = serde_json::Deserializer::from_str(text).into_iter().collect::<Result<_, _>>()?;
    // Go merges the values of a repeated key, and the JSON reader has kept only the last.
    if let Err(error) = as_yaml
        && let Error::DuplicateMappingKey { key: Some(key), .. } = error.without_snippet()
    {
        bail!("an object has the key {key:?} twice: keep one");
    }
    Ok(documents)
}

fn is_json(text: &str) -> bool {
    let start = text.trim_start();
    let inside = start.trim_start_matches(|c: char| c == '{' || c == '[' || c.is_whitespace());
    (start.starts_with('/') || (inside.len() < start.len() && inside.starts_with(['"', '/'])))
        && !text.contains("\n---")
}
