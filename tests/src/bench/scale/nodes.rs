//! Simulated nodes of 8 rails: their Node objects, their kubelets' heartbeats, and their agents' reports.

use std::{collections::BTreeMap, time::Duration};

use futures::{StreamExt, stream};
use k8s_openapi::{api::core::v1::Node, jiff::Timestamp};
use kube::{
    Api, Client, ResourceExt,
    api::{Patch, PatchParams, PostParams},
    runtime::watcher::Config,
};
use railkeeper_core::{
    allocation::{Allocator, Evidence, Layout, NodeReport},
    machine::builder::{inventory, machine, nic, switch},
    planes::planes,
    pool::Pool,
};
use railkeeper_crds::{
    RailNode, RailNodeStatus,
    conditions::{self, HOLDERS_TRACED, RAILS_HEALTHY, READY, State},
    mirror::Mirror,
};
use serde_json::json;
use tokio::time::{interval, sleep};

const AT_ONCE: usize = 16;
/// How often a kubelet writes its Node's status when nothing has changed.
const HEARTBEAT: Duration = Duration::from_secs(300);
/// As many as node-feature-discovery and a GPU operator leave on a node.
const LABELS: usize = 100;

fn name(number: usize) -> String {
    format!("node-{number:05}")
}

/// The client closes while its runtime shuts down, and then a write is of no interest.
fn check<T>(written: kube::Result<T>) {
    if !matches!(written, Err(kube::Error::Service(_))) {
        written.unwrap();
    }
}

pub async fn create(client: Client, count: usize) {
    let api: &Api<Node> = &Api::all(client);
    let create = |number| async move {
        let mut labels: BTreeMap<String, String> = (0..LABELS)
            .map(|label| (format!("feature.node.kubernetes.io/simulated-{label}"), "true".into()))
            .collect();
        labels.insert("kubernetes.io/hostname".into(), name(number));
        let node = serde_json::from_value(json!({"metadata": {"name": name(number), "labels": labels}}));
        api.create(&PostParams::default(), &node.unwrap()).await.unwrap();
    };
    stream::iter(0..count).for_each_concurrent(AT_ONCE, create).await;
}

pub async fn beat(client: Client, count: usize) {
    let api: Api<Node> = Api::all(client);
    let mut beats = interval(HEARTBEAT / count as u32);
    for number in (0..count).cycle() {
        beats.tick().await;
        let ready = json!({"type": "Ready", "status": "True", "lastHeartbeatTime": Timestamp::now()});
        let patch = Patch::Strategic(json!({"status": {"conditions": [ready]}}));
        check(api.patch_status(&name(number), &PatchParams::default(), &patch).await);
    }
}

/// What the real allocator makes of four switches with two NICs each.
pub fn report(pools: &[Pool]) -> NodeReport {
    let address = |switch: u32, offset: u32| format!("{:x}{offset}:00.0", 2 * switch + 1);
    let part =
        |index| switch(&address(index, 1), [3, 4].map(|offset| nic(&address(index, offset)))).numa(index / 2);
    let layout = Layout::new(inventory(&machine((0..4).map(part))), pools);
    let planes = planes(&layout.selected, &layout.inventory, &Default::default());
    let mut allocator = Allocator { layout, ..Allocator::default() };
    allocator.observe(&Evidence { assignments: Some(Vec::new()), ..Evidence::default() }, Duration::ZERO);
    NodeReport::of(&allocator, &planes)
}

/// Answers each new spec once, as its agent would.
pub async fn answer(client: Client) {
    let api: &Api<RailNode> = &Api::all(client);
    let mut nodes = Mirror::new(api.clone(), Config::default());
    let mut answered = BTreeMap::new();
    loop {
        nodes.changed().await;
        let mut due = nodes.all();
        due.retain(|node| {
            answered.insert(node.name_any(), node.metadata.generation) != Some(node.metadata.generation)
        });
        let write = |index: usize| {
            let node = due[index].clone();
            async move {
                let states = [READY, RAILS_HEALTHY, HOLDERS_TRACED]
                    .map(|kind| State::new(kind, true, "Simulated", ""));
                let generation = node.metadata.generation;
                let status = RailNodeStatus {
                    observed_generation: generation,
                    conditions: conditions::stamp(states, &[], generation, Timestamp::UNIX_EPOCH),
                    report: report(&node.spec.pools),
                };
                check(railkeeper_crds::write::status(api, &node, &status).await);
            }
        };
        stream::iter(0..due.len()).for_each_concurrent(AT_ONCE, write).await;
        sleep(Duration::from_millis(200)).await;
    }
}
