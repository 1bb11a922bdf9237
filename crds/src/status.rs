//! Writing an object's whole status.

use std::fmt::Debug;

use kube::{
    Api, Resource, ResourceExt,
    api::{Patch, PatchParams},
};
use serde::{Serialize, de::DeserializeOwned};
use serde_json::json;

/// Each status has one writer, so it needs no merging. The UID keeps it off a new object of the same name.
pub async fn write<K>(api: &Api<K>, object: &K, status: &impl Serialize) -> kube::Result<()>
where
    K: Resource<DynamicType = ()> + Clone + DeserializeOwned + Debug,
{
    let patch = serde_json::from_value(json!([
        {"op": "test", "path": "/metadata/uid", "value": object.uid()},
        {"op": "add", "path": "/status", "value": status},
    ]));
    let patch = Patch::<()>::Json(patch.map_err(kube::Error::SerdeError)?);
    api.patch_status(&object.name_any(), &PatchParams::default(), &patch).await.map(drop)
}
