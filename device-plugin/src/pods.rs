//! Knowing which pods on this node have not finished. Only their metadata is read.

use std::{collections::BTreeMap, convert::Infallible, time::Duration};

use futures::TryStreamExt;
use k8s_openapi::api::core::v1::Pod;
use kube::{
    Api, Client, ResourceExt,
    core::PartialObjectMeta,
    runtime::watcher::{self, Config, Event},
};
use railkeeper_core::allocation::PodName;
use tokio::{sync::watch, time::sleep};

/// The pods by UID, or `None` while the API server is away.
pub type LivePods = Option<BTreeMap<String, PodName>>;

const RETRY: Duration = Duration::from_secs(10);

pub async fn watch(client: Client, node: &str, pods: watch::Sender<LivePods>) -> Infallible {
    let api: Api<PartialObjectMeta<Pod>> = Api::all(client);
    let fields = format!("spec.nodeName={node},status.phase!=Succeeded,status.phase!=Failed");
    loop {
        // A watch that resumes does not say so. Only a new list shows that the pods are current again.
        if let Err(error) = follow(&api, Config::default().fields(&fields), &pods).await {
            tracing::warn!("cannot watch this node's pods: {error}");
        }
        pods.send_if_modified(|pods| pods.take().is_some());
        sleep(RETRY).await;
    }
}

async fn follow(
    api: &Api<PartialObjectMeta<Pod>>,
    config: Config,
    pods: &watch::Sender<LivePods>,
) -> watcher::Result<()> {
    let mut events = std::pin::pin!(watcher::watcher(api.clone(), config));
    let mut live = BTreeMap::new();
    while let Some(event) = events.try_next().await? {
        match &event {
            Event::Init => live.clear(),
            Event::InitApply(pod) | Event::Apply(pod) => {
                let name = PodName { namespace: pod.namespace().unwrap_or_default(), name: pod.name_any() };
                live.insert(pod.uid().unwrap_or_default(), name);
            }
            Event::Delete(pod) => drop(live.remove(&pod.uid().unwrap_or_default())),
            Event::InitDone => {}
        }
        if !matches!(event, Event::Init | Event::InitApply(_)) && pods.borrow().as_ref() != Some(&live) {
            pods.send_replace(Some(live.clone()));
        }
    }
    Ok(())
}
