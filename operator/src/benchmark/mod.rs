//! The RailBenchmark controller: one task for each benchmark that has no verdict yet.
//!
//! A run lives in memory. After an edit or a restart of the operator, it starts again from the beginning.

mod additions;
mod choice;
mod door;
mod earlier;
mod expiry;
mod gather;
mod partners;
mod persist;
mod plan;
mod pod;
mod rates;
mod run;
mod shape;
mod status;
mod turns;
mod worker_pod;

use std::{collections::BTreeMap, sync::Arc};

use anyhow::Result;
use k8s_openapi::api::core::v1::Pod;
use kube::{Api, Client, Resource, ResourceExt, core::DeserializeGuard, runtime::watcher::Config};
use railkeeper_crds::{RailBenchmark, mirror::Mirror, stored::OWNER_LABEL, worker::Allowed};
use tokio::{sync::mpsc, task::JoinSet};
use tokio_util::sync::{CancellationToken, DropGuard};

use self::{door::Door, pod::Template, turns::Turns, worker_pod::WorkerPod};
use crate::{Fleet, Options, qualification::Finished};

/// What all runs share.
struct Context {
    client: Client,
    namespace: String,
    fleet: Fleet,
    pod_api: Api<Pod>,
    /// The workers of every run.
    pods: Mirror<WorkerPod>,
    template: Template,
    door: Arc<Door>,
    turns: Turns,
    allowed: Allowed,
    finish: mpsc::UnboundedSender<Finished>,
}

struct Started {
    generation: Option<i64>,
    /// Dropping it tells the run to clean up and end.
    cancel: Option<DropGuard>,
    is_over: bool,
}

pub async fn run(
    client: Client,
    fleet: Fleet,
    options: Options,
    finish: mpsc::UnboundedSender<Finished>,
) -> Result<()> {
    let api: Api<DeserializeGuard<RailBenchmark>> = Api::all(client.clone());
    let benchmarks = Mirror::new(api.clone(), Config::default()).filled().await;
    let (door, certificate, serving) = Door::open(client.clone(), options.address).await?;
    let pods = Api::namespaced(client.clone(), &options.namespace);
    let context = Context {
        pods: Mirror::new(pods, Config::default().labels(OWNER_LABEL)).filled().await,
        pod_api: Api::namespaced(client.clone(), &options.namespace),
        template: Template {
            spec: options.worker_pod,
            coordinator: format!("https://{}", options.address),
            certificate,
        },
        namespace: options.namespace,
        turns: Turns::default(),
        allowed: options.worker_allow,
        finish,
        client,
        fleet,
        door,
    };
    tokio::select! {
        result = serving => result,
        never = expiry::run(api, benchmarks.clone()) => match never {},
        result = supervise(Arc::new(context), benchmarks) => result,
    }
}

async fn supervise(
    context: Arc<Context>,
    mut benchmarks: Mirror<DeserializeGuard<RailBenchmark>>,
) -> Result<()> {
    let mut started: BTreeMap<String, Started> = BTreeMap::new();
    let mut tasks = JoinSet::new();
    loop {
        let mut wanted = benchmarks.all();
        wanted.retain(|guard| {
            guard.meta().deletion_timestamp.is_none()
                && !guard.0.as_ref().is_ok_and(RailBenchmark::is_complete)
        });
        wanted.sort_by_key(|guard| guard.creation_timestamp());

        // A run that has just ended is remembered until the watch shows its verdict.
        started.retain(|uid, run| {
            let is_current = wanted
                .iter()
                .any(|guard| guard.uid().as_ref() == Some(uid) && guard.meta().generation == run.generation);
            if !is_current {
                run.cancel = None;
            }
            is_current || !run.is_over
        });
        for benchmark in wanted {
            let uid = benchmark.uid().unwrap_or_default();
            started.entry(uid.clone()).or_insert_with(|| {
                let (cancelled, generation) = (CancellationToken::new(), benchmark.meta().generation);
                let run = run::conduct(context.clone(), benchmark, cancelled.clone());
                tasks.spawn(async {
                    run.await;
                    uid
                });
                Started { generation, cancel: Some(cancelled.drop_guard()), is_over: false }
            });
        }

        tokio::select! {
            () = benchmarks.changed() => {}
            Some(uid) = tasks.join_next() => drop(started.entry(uid?).and_modify(|run| run.is_over = true)),
        }
    }
}
