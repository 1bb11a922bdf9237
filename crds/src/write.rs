//! The writes that both the agent and the operator make: JSON patches, whole statuses, deletions and Events.

use std::fmt::Debug;

use futures::io;
use k8s_openapi::api::core::v1::ObjectReference;
use kube::{
    Api, Client, Resource, ResourceExt,
    api::{DeleteParams, ListParams, Patch, PatchParams},
    core::Request,
    runtime::events::{Event, Recorder, Reporter},
};
use serde::{Serialize, de::DeserializeOwned};
use serde_json::{Value, json};

/// The API's limit for an Event.
const LONGEST_NOTE: usize = 1024;

pub fn json_patch(operations: impl Into<Value>) -> kube::Result<Patch<()>> {
    serde_json::from_value(operations.into()).map(Patch::Json).map_err(kube::Error::SerdeError)
}

/// Each status has one writer, so it needs no merging. The UID keeps it off a new object of the same name.
pub async fn status<K>(api: &Api<K>, object: &K, status: &impl Serialize) -> kube::Result<()>
where
    K: Resource<DynamicType = ()> + Clone + DeserializeOwned + Debug,
{
    let patch = json_patch([
        json!({"op": "test", "path": "/metadata/uid", "value": object.uid()}),
        json!({"op": "add", "path": "/status", "value": status}),
    ])?;
    api.patch_status(&object.name_any(), &PatchParams::default(), &patch).await.map(drop)
}

/// The answer lists every object that went, so it is not parsed: a large run's workers would be 200 MiB.
pub async fn delete_all<K: Resource + Clone>(api: &Api<K>, which: &ListParams) -> kube::Result<()> {
    let request = Request::new(api.resource_url()).delete_collection(&DeleteParams::default(), which);
    let answer =
        api.clone().into_client().request_stream(request.map_err(kube::Error::BuildRequest)?).await?;
    io::copy(answer, &mut io::sink()).await.map(drop).map_err(kube::Error::ReadEvents)
}

pub async fn event(
    client: &Client,
    by: Reporter,
    about: &ObjectReference,
    mut event: Event,
) -> kube::Result<()> {
    if let Some(note) = &mut event.note {
        note.truncate(note.floor_char_boundary(LONGEST_NOTE));
    }
    // A recorder folds events that differ only in their note into one, which would hide a second rail.
    Recorder::new(client.clone(), by).publish(&event, about).await
}
