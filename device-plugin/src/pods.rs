//! Knowing which pods on this node have not finished. Only their metadata is read.

use std::convert::Infallible;

use k8s_openapi::api::core::v1::Pod;
use kube::{Api, Client, ResourceExt, core::PartialObjectMeta, runtime::watcher::Config};
use railkeeper_core::allocation::PodName;
use tokio::sync::watch;

use crate::digest::{self, Digest};

pub type LivePods = Digest<PodName>;

pub async fn watch(client: Client, node: &str, pods: watch::Sender<LivePods>) -> Infallible {
    let fields = format!("spec.nodeName={node},status.phase!=Succeeded,status.phase!=Failed");
    let name =
        |pod: &PartialObjectMeta<Pod>| Some(PodName { namespace: pod.namespace()?, name: pod.name_any() });
    digest::watch(Api::all(client), Config::default().fields(&fields), name, pods).await
}
