//! Removing what railkeeper made at run time, and Helm therefore does not know of. Users' resources stay.

use anyhow::{Context, Result};
use futures::{StreamExt, TryStreamExt, stream};
use k8s_openapi::api::{
    coordination::v1::Lease,
    core::v1::{Node, Pod},
    resource::v1::ResourceSlice,
};
use kube::{
    Api, Client, ResourceExt,
    api::{DeleteParams, ListParams, Patch, PatchParams},
};
use railkeeper_core::pool::{DRIVER, PREFIX};
use railkeeper_crds::{conditions::RAILS_HEALTHY, stored::OWNER_LABEL, write};
use serde_json::json;

use crate::{WRITES_AT_ONCE, election::LEASE};

const NODES_PER_PAGE: u32 = 200;

/// It can be run again, and needs the operator and the agents to be gone.
pub async fn clean_up(client: Client, namespace: &str) -> Result<()> {
    unmark_nodes(&Api::all(client.clone())).await?;

    let all = ListParams::default();
    let pods: Api<Pod> = Api::namespaced(client.clone(), namespace);
    let workers = all.clone().labels(OWNER_LABEL);
    write::delete_all(&pods, &workers).await.context("cannot delete the workers")?;

    let slices: Api<ResourceSlice> = Api::all(client.clone());
    match write::delete_all(&slices, &all.fields(&format!("spec.driver={DRIVER}"))).await {
        // The cluster has no DRA.
        Err(kube::Error::Api(status)) if status.code == 404 => {}
        deleted => deleted.context("cannot delete the ResourceSlices")?,
    }

    let leases: Api<Lease> = Api::namespaced(client, namespace);
    leases
        .delete_opt(LEASE, &DeleteParams::default())
        .await
        .with_context(|| format!("cannot delete Lease {LEASE}"))?;
    Ok(())
}

async fn unmark_nodes(api: &Api<Node>) -> Result<()> {
    let mut page = ListParams::default().limit(NODES_PER_PAGE);
    loop {
        let nodes = api.list(&page).await.context("cannot list the nodes")?;
        let unmark = |node: Node| async move {
            let name = node.name_any();
            unmark(api, node).await.with_context(|| format!("cannot remove the marks from node {name}"))
        };
        stream::iter(nodes.items).map(Ok).try_for_each_concurrent(WRITES_AT_ONCE, unmark).await?;
        match nodes.metadata.continue_.filter(|token| !token.is_empty()) {
            Some(token) => page = page.continue_token(&token),
            None => return Ok(()),
        }
    }
}

async fn unmark(api: &Api<Node>, node: Node) -> kube::Result<()> {
    let (name, parameters) = (node.name_any(), PatchParams::default());
    let taints = node.spec.and_then(|spec| spec.taints).unwrap_or_default();
    // The list has no keys to patch by. The test fails if someone else has moved the taint meanwhile.
    for (index, taint) in taints.iter().enumerate().rev().filter(|(_, taint)| taint.key.starts_with(PREFIX)) {
        let patch = write::json_patch(json!([
            {"op": "test", "path": format!("/spec/taints/{index}/key"), "value": taint.key},
            {"op": "remove", "path": format!("/spec/taints/{index}")},
        ]))?;
        api.patch_metadata(&name, &parameters, &patch).await?;
        tracing::info!(node = name, taint = taint.key, "removed the taint");
    }
    let conditions = node.status.and_then(|status| status.conditions).unwrap_or_default();
    if conditions.iter().any(|condition| condition.type_ == RAILS_HEALTHY) {
        let patch = json!({"status": {"conditions": [{"type": RAILS_HEALTHY, "$patch": "delete"}]}});
        api.patch_status(&name, &parameters, &Patch::Strategic(patch)).await?;
    }
    Ok(())
}
