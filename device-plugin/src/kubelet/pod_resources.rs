//! Asking the kubelet which devices it has, and which pods have them.

use anyhow::Result;
use railkeeper_core::allocation::{Listing, PodName, UnitKey};
use tonic::transport::Channel;

use self::wire::{Question, pod_resources_lister_client::PodResourcesListerClient};
use super::{KubeletDir, dial};

pub mod wire {
    tonic::include_proto!("v1");
}

async fn client(kubelet: &KubeletDir) -> Result<PodResourcesListerClient<Channel>> {
    let channel = dial(&kubelet.pod_resources_socket()).await?;
    Ok(PodResourcesListerClient::new(channel).max_decoding_message_size(64 << 20))
}

/// The agent's own pod comes from the API server, so a kubelet that lists it has synced.
pub async fn list(kubelet: &KubeletDir, own_pod: &PodName) -> Result<Listing> {
    let mut listing = Listing::default();
    for pod in client(kubelet).await?.list(Question {}).await?.into_inner().pods {
        let name = PodName { namespace: pod.namespace, name: pod.name };
        listing.synced |= name == *own_pod;
        for devices in pod.containers.into_iter().flat_map(|container| container.devices) {
            let entry = |id| (UnitKey { resource: devices.resource.clone(), id }, name.clone());
            listing.devices.extend(devices.ids.into_iter().map(entry));
        }
    }
    Ok(listing)
}

/// The kubelet has healthy devices of a resource only while a plugin is connected for it.
pub async fn is_served(kubelet: &KubeletDir, resource: &str) -> Result<bool> {
    let allocatable = client(kubelet).await?.get_allocatable_resources(Question {}).await?.into_inner();
    Ok(allocatable.devices.iter().any(|devices| devices.resource == resource))
}
