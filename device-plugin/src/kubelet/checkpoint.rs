//! Reading the kubelet's own record of which pod has which device.

use std::{collections::BTreeMap, io::ErrorKind};

use anyhow::{Context, Result};
use k8s_openapi::ByteString;
use prost::Message;
use railkeeper_core::allocation::Assignment;
use serde::Deserialize;

use super::{KubeletDir, wire::Delivery};

pub const FILE_NAME: &str = "kubelet_internal_checkpoint";

/// Each answer to the kubelet carries its allotments in an annotation that starts so. The kubelet stores the
/// answer before it starts the container, so a grant is never forgotten, even if the agent dies at once.
pub const ALLOTMENTS_ANNOTATION: &str = "railkeeper.dev/allotments.";

#[derive(Deserialize)]
#[serde(rename_all = "PascalCase")]
struct File {
    data: Data,
}

#[derive(Default, Deserialize)]
#[serde(rename_all = "PascalCase")]
struct Data {
    /// Null when there are none, but never absent.
    #[serde(deserialize_with = "Option::deserialize")]
    pod_device_entries: Option<Vec<Entry>>,
    /// The device IDs that were last advertised, by resource.
    registered_devices: Option<BTreeMap<String, Option<Vec<String>>>>,
}

#[derive(Deserialize)]
#[serde(rename_all = "PascalCase")]
struct Entry {
    #[serde(rename = "PodUID")]
    pod_uid: String,
    resource_name: String,
    /// By NUMA node.
    #[serde(rename = "DeviceIDs")]
    device_ids: BTreeMap<String, Vec<String>>,
    alloc_resp: Option<ByteString>,
}

pub async fn assignments(kubelet: &KubeletDir) -> Result<Vec<Assignment>> {
    read(kubelet).await?.pod_device_entries.into_iter().flatten().map(assignment).collect()
}

/// What the resource's last plugin advertised, even if that was before a reboot.
pub async fn last_advertised(kubelet: &KubeletDir, resource: &str) -> Result<Vec<String>> {
    Ok(read(kubelet).await?.registered_devices.and_then(|mut all| all.remove(resource)?).unwrap_or_default())
}

async fn read(kubelet: &KubeletDir) -> Result<Data> {
    let path = kubelet.plugins().join(FILE_NAME);
    match tokio::fs::read(&path).await {
        Err(error) if error.kind() == ErrorKind::NotFound => Ok(Data::default()),
        read => read.map_err(Into::into).and_then(|bytes| parse(&bytes)),
    }
    .with_context(|| format!("cannot read {}", path.display()))
}

fn parse(bytes: &[u8]) -> Result<Data> {
    Ok(serde_json::from_slice::<File>(bytes)?.data)
}

fn assignment(entry: Entry) -> Result<Assignment> {
    let answer = Delivery::decode(entry.alloc_resp.unwrap_or_default().0.as_slice())?;
    let allotments = answer.annotations.iter().find(|(name, _)| name.starts_with(ALLOTMENTS_ANNOTATION));
    Ok(Assignment {
        pod_uid: entry.pod_uid,
        resource: entry.resource_name,
        ids: entry.device_ids.into_values().flatten().collect(),
        allotments: allotments.map(|(_, json)| serde_json::from_str(json)).transpose()?.unwrap_or_default(),
        rdma_nodes: answer
            .device_nodes
            .into_iter()
            .map(|node| node.host_path)
            .filter(|path| path.starts_with("/dev/infiniband"))
            .collect(),
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_kubelet_that_has_given_out_nothing_has_no_assignments() {
        let file = br#"{"Data":{"PodDeviceEntries":null,"RegisteredDevices":{}},"Checksum":1}"#;
        assert!(parse(file).unwrap().pod_device_entries.is_none());
    }

    #[test]
    fn an_unknown_format_is_not_taken_for_an_empty_node() {
        assert!(parse(br#"{"Data":{"Entries":[]}}"#).is_err());
    }
}
