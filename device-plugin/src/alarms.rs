//! Telling a pod, by an Event, that a rail which it holds has failed.

use std::{
    collections::{BTreeMap, BTreeSet},
    sync::Arc,
};

use anyhow::Result;
use k8s_openapi::api::core::v1::ObjectReference;
use kube::{
    Client,
    runtime::events::{Event, EventType, Reporter},
};
use railkeeper_core::{
    allocation::{Allocator, PodName},
    ids::RailId,
    inventory::Health,
    machine::Fault,
};
use railkeeper_crds::write;
use tokio::sync::watch;

use crate::{desk::Desk, pods::LivePods};

pub async fn raise(
    client: Client,
    node: &str,
    desk: Arc<Desk>,
    pods: watch::Receiver<LivePods>,
) -> Result<()> {
    let reporter =
        Reporter { controller: "railkeeper.dev/agent".to_owned(), instance: Some(node.to_owned()) };
    let mut changes = desk.changes();
    let mut told = BTreeSet::new();
    loop {
        changes.changed().await?;
        let failures = failures(&desk.allocator(), node);
        told.retain(|key| failures.contains_key(key));
        for (key, note) in failures {
            let pod = &key.0;
            let uid =
                pods.borrow().iter().flatten().find(|(_, name)| *name == pod).map(|(uid, _)| uid.clone());
            if uid.is_none() || told.contains(&key) {
                continue;
            }
            let reference = ObjectReference {
                api_version: Some("v1".to_owned()),
                kind: Some("Pod".to_owned()),
                namespace: Some(pod.namespace.clone()),
                name: Some(pod.name.clone()),
                uid,
                ..ObjectReference::default()
            };
            let (reason, action) = ("RailFailed".to_owned(), "CheckHealth".to_owned());
            let event =
                Event { type_: EventType::Warning, reason, note: Some(note), action, secondary: None };
            match write::event(&client, reporter.clone(), &reference, event).await {
                Ok(()) => drop(told.insert(key)),
                Err(error) => tracing::warn!("cannot tell pod {pod} that its rail failed: {error}"),
            }
        }
    }
}

fn failures(allocator: &Allocator, node: &str) -> BTreeMap<(PodName, RailId), String> {
    let held = allocator
        .ledger
        .all()
        .flat_map(|(_, hold)| hold.allotment.rails.iter().map(|rail| (&hold.pod, rail.id)));
    held.filter_map(|(pod, id)| {
        let rail =
            allocator.layout.inventory.rail(id).filter(|rail| rail.fault.is_some_and(Fault::is_failure))?;
        let Health::Failed(reason) = &rail.health else { return None };
        Some((
            (pod.clone()?, id),
            format!("rail {} ({}) on {node} has failed: {reason}", rail.name(), id.pci),
        ))
    })
    .collect()
}
