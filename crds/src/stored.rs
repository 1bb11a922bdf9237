//! Keeping a benchmark's full results, which would not fit in its status, in ConfigMaps that it owns.

use k8s_openapi::{ByteString, api::core::v1::ConfigMap};
use kube::{Api, Client, Resource, ResourceExt, api::ObjectMeta};

use crate::RailBenchmark;

/// A ConfigMap holds 1 MiB.
const PART_BYTES: usize = 900 * 1024;
const KEY: &str = "results";
/// Marks the pods and ConfigMaps of one RailBenchmark, with its UID.
pub const OWNER_LABEL: &str = "railkeeper.dev/benchmark-uid";

#[derive(Debug, thiserror::Error)]
pub enum LoadError {
    #[error("RailBenchmark {0} has no results")]
    NoResults(String),
    #[error("cannot read the results from ConfigMap {0}")]
    Read(String, #[source] Box<kube::Error>),
    #[error("ConfigMap {0} no longer holds results: run the benchmark again")]
    Emptied(String),
}

/// The ConfigMaps for these results, in order.
pub fn split(benchmark: &RailBenchmark, results: &[u8]) -> impl Iterator<Item = ConfigMap> {
    let uid = benchmark.uid().unwrap_or_default();
    let part = move |(index, bytes): (usize, &[u8])| ConfigMap {
        metadata: ObjectMeta {
            name: Some(format!("results-{uid}-{index}")),
            labels: Some([(OWNER_LABEL.to_owned(), uid.clone())].into()),
            owner_references: Some(benchmark.owner_ref(&()).into_iter().collect()),
            ..ObjectMeta::default()
        },
        binary_data: Some([(KEY.to_owned(), ByteString(bytes.to_vec()))].into()),
        ..ConfigMap::default()
    };
    results.chunks(PART_BYTES).enumerate().map(part)
}

pub async fn load(client: Client, benchmark: &RailBenchmark) -> Result<Vec<u8>, LoadError> {
    let stored = benchmark.status.as_ref().and_then(|status| status.results.as_ref());
    let stored = stored.ok_or_else(|| LoadError::NoResults(benchmark.name_any()))?;
    let config_maps: Api<ConfigMap> = Api::namespaced(client, &stored.namespace);
    let mut results = Vec::new();
    for name in &stored.config_maps {
        let path = || format!("{}/{name}", stored.namespace);
        let part = config_maps.get(name).await.map_err(|error| LoadError::Read(path(), error.into()))?;
        let bytes = part.binary_data.and_then(|mut data| data.remove(KEY));
        results.extend(bytes.ok_or_else(|| LoadError::Emptied(path()))?.0);
    }
    Ok(results)
}
