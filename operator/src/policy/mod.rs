//! The RailPolicy controller: gives each node a RailNode with the policy that governs it.
//!
//! Which policy wins a node depends on all of them, so each pass looks at the whole fleet, from memory, and
//! writes only what differs.

mod pending;
mod plan;
mod status;

use std::{convert::Infallible, time::Duration};

use futures::{FutureExt, StreamExt, stream};
use k8s_openapi::jiff::Timestamp;
use kube::{
    Api, Client, ResourceExt,
    api::{PatchParams, PostParams},
    core::DeserializeGuard,
};
use railkeeper_crds::{RailNode, RailNodeSpec, RailPolicy, retry::Retry, write};
use serde_json::json;
use tokio::time::{Instant, sleep};

use self::{
    pending::{Pending, SHOWS_WITHIN},
    plan::{Seen, Write},
};
use crate::{Fleet, WRITES_AT_ONCE};

/// Lets a burst of changes, our own included, arrive before the next pass.
const BETWEEN_PASSES: Duration = Duration::from_millis(200);
/// Any change starts a pass, which repeats what failed. In a busy fleet, this is what limits those repeats.
const AFTER_EACH_FAILURE: Duration = Duration::from_millis(10);

pub async fn run(client: Client, mut fleet: Fleet, default_pools: bool) -> Infallible {
    let policy_api: Api<DeserializeGuard<RailPolicy>> = Api::all(client.clone());
    let node_api: Api<DeserializeGuard<RailNode>> = Api::all(client);
    let mut policies = fleet.policies.clone();
    let (mut retry, mut pending) = (Retry::default(), Pending::default());
    loop {
        // Before the plan, so that the plan has seen each write that is no longer pending.
        let version_of = |name: &str| fleet.rail_nodes.get(name)?.resource_version();
        pending.review(version_of, Instant::now());
        let seen =
            Seen { nodes: fleet.nodes.all(), rail_nodes: fleet.rail_nodes.all(), policies: policies.all() };
        let mut writes = plan::advance(&seen, default_pools, Timestamp::now());
        // A long pass must not keep old versions of every object alive.
        drop(seen);
        writes.retain(|write| rail_node_of(write).is_none_or(|name| !pending.has(&name)));

        let outcomes = stream::iter(writes).map(|write| {
            let before = rail_node_of(&write).map(|name| (version_of(&name), name));
            apply(&node_api, &policy_api, write).map(|is_written| (is_written, before))
        });
        let (mut outcomes, mut failures) = (outcomes.buffer_unordered(WRITES_AT_ONCE), 0);
        while let Some((is_written, before)) = outcomes.next().await {
            failures += u32::from(!is_written);
            if let Some((version, name)) = before.filter(|_| is_written) {
                pending.add(name, version, Instant::now());
            }
        }
        drop(outcomes);
        retry.note(failures == 0);

        sleep(BETWEEN_PASSES + failures * AFTER_EACH_FAILURE).await;
        tokio::select! {
            () = fleet.nodes.changed() => {}
            () = fleet.rail_nodes.changed() => {}
            () = policies.changed() => {}
            () = retry.due() => {}
            () = sleep(SHOWS_WITHIN), if !pending.is_empty() => {}
        }
    }
}

fn rail_node_of(write: &Write) -> Option<String> {
    if let Write::Create(node) | Write::Update(node) = write { Some(node.name_any()) } else { None }
}

async fn apply(
    nodes: &Api<DeserializeGuard<RailNode>>,
    policies: &Api<DeserializeGuard<RailPolicy>>,
    write: Write,
) -> bool {
    let (what, result) = match write {
        Write::Create(node) => {
            let api: Api<RailNode> = Api::all(nodes.clone().into_client());
            (
                format!("RailNode {}", node.name_any()),
                api.create(&PostParams::default(), &node).await.map(drop),
            )
        }
        Write::Update(node) => {
            tracing::info!(node = node.name_any(), policy = node.spec.policy, "applying the policy");
            (format!("RailNode {}", node.name_any()), update(nodes, &node).await)
        }
        Write::Status(policy, status) => (
            format!("the status of RailPolicy {}", policy.name_any()),
            write::status(policies, &policy, &status).await,
        ),
    };
    result.inspect_err(|error| tracing::warn!("cannot write {what}: {error}")).is_ok()
}

/// Replaces each field whole. Server-side apply would keep what anyone else had once written inside one.
async fn update(api: &Api<DeserializeGuard<RailNode>>, node: &RailNode) -> kube::Result<()> {
    let RailNodeSpec { policy, contention, expect, planes, pools, qualification, .. } = &node.spec;
    let fields = [
        ("/metadata/ownerReferences", json!(node.owner_references())),
        ("/spec/policy", json!(policy)),
        ("/spec/contention", json!(contention)),
        ("/spec/expect", json!(expect)),
        ("/spec/planes", json!(planes)),
        ("/spec/pools", json!(pools)),
    ];
    let mut patch = fields.map(|(path, value)| json!({"op": "add", "path": path, "value": value})).to_vec();
    patch.extend(
        qualification.iter().map(|held| json!({"op": "add", "path": "/spec/qualification", "value": held})),
    );
    // The API server would keep the null. Removing works only on a field that is there, hence both steps.
    patch.extend(policy.is_none().then(|| json!({"op": "remove", "path": "/spec/policy"})));
    api.patch_metadata(&node.name_any(), &PatchParams::default(), &write::json_patch(patch)?).await.map(drop)
}
