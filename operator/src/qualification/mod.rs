//! The qualification controller: starts the benchmarks that policies call for, and acts on their verdicts.
//!
//! It acts only on runs that it remembers starting, so nobody can change what a node offers by creating a
//! RailBenchmark. A run that a change of leader interrupts is deleted, and its nodes are simply due again.

mod events;
mod marks;
mod plan;
mod record;

use std::{collections::BTreeMap, convert::Infallible, time::Duration};

use futures::{StreamExt, stream};
use k8s_openapi::{api::core::v1::Node, jiff::Timestamp};
use kube::{
    Api, Client, Resource, ResourceExt,
    api::{DeleteParams, PatchParams, PostParams},
    core::DeserializeGuard,
    runtime::{events::EventType, watcher::Config},
};
use railkeeper_core::{benchmark::NodeVerdict, rate::Gbps};
use railkeeper_crds::{RailBenchmark, RailNode, mirror::Mirror, retry::Retry, write};
use serde_json::json;
use tokio::{
    sync::mpsc,
    time::{Instant, sleep},
};

use self::{
    marks::Marks,
    plan::{Run, Seen},
    record::Outcome,
};
pub use self::{
    plan::{STARTED_BY, states},
    record::Record,
};
use crate::{Fleet, WRITES_AT_ONCE};

/// Lets nodes that become due together share one run.
const BETWEEN_PASSES: Duration = Duration::from_secs(1);
/// A benchmark that the watch has not shown by then has been deleted.
const SHOWS_WITHIN: Duration = Duration::from_secs(30);
/// Beside those that a node's standing cites.
const BENCHMARKS_KEPT: usize = 10;

/// A benchmark that has ended, and whose workers have gone.
pub struct Finished {
    pub uid: String,
    pub verdicts: BTreeMap<String, NodeVerdict>,
    pub rates: BTreeMap<String, BTreeMap<String, Gbps>>,
    /// For a node that has no verdict of its own.
    pub headline: String,
}

struct Started {
    run: Run,
    name: String,
    at: Instant,
}

struct Controller {
    client: Client,
    fleet: Fleet,
    benchmarks: Mirror<DeserializeGuard<RailBenchmark>>,
    /// By UID.
    started: BTreeMap<String, Started>,
    /// By node.
    outcomes: BTreeMap<String, Outcome>,
    /// By the Node's UID.
    shown: BTreeMap<String, Marks>,
}

pub async fn run(
    client: Client,
    fleet: Fleet,
    mut finished: mpsc::UnboundedReceiver<Finished>,
) -> Infallible {
    let mut controller = Controller {
        benchmarks: Mirror::new(Api::all(client.clone()), Config::default().labels(STARTED_BY))
            .filled()
            .await,
        client,
        fleet,
        started: BTreeMap::new(),
        outcomes: BTreeMap::new(),
        shown: BTreeMap::new(),
    };
    let mut retry = Retry::default();
    loop {
        let (all_written, wake_at) = controller.pass().await;
        retry.note(all_written);
        sleep(BETWEEN_PASSES).await;
        let until_due = wake_at.map(|at| Timestamp::now().duration_until(at).try_into().unwrap_or_default());
        let wait =
            until_due.into_iter().chain((!controller.started.is_empty()).then_some(SHOWS_WITHIN)).min();
        tokio::select! {
            Some(finished) = finished.recv() => controller.hear(finished),
            () = controller.fleet.rail_nodes.changed() => {}
            () = controller.fleet.policies.changed() => {}
            () = controller.benchmarks.changed() => {}
            () = retry.due() => {}
            () = sleep(wait.unwrap_or_default()), if wait.is_some() => {}
        }
    }
}

impl Controller {
    fn hear(&mut self, Finished { uid, mut verdicts, mut rates, headline }: Finished) {
        let Some(Started { run, name, .. }) = self.started.remove(&uid) else { return };
        for (node, (inventory, request)) in run.nodes {
            let verdict =
                verdicts.remove(&node).unwrap_or_else(|| NodeVerdict::inconclusive(headline.clone()));
            let rates = rates.remove(&node).unwrap_or_default();
            self.outcomes
                .insert(node, Outcome { benchmark: name.clone(), verdict, rates, inventory, request });
        }
    }

    /// Gives whether every write went through, and when a node is next due.
    async fn pass(&mut self) -> (bool, Option<Timestamp>) {
        let guards = self.fleet.rail_nodes.all();
        let nodes: Vec<&RailNode> = guards.iter().filter_map(|guard| guard.0.as_ref().ok()).collect();
        self.forget(&nodes);
        let runs = self.started.values().map(|started| &started.run).collect();
        let seen = Seen {
            policies: self.fleet.policies.all(),
            nodes: nodes.clone(),
            runs,
            outcomes: &self.outcomes,
        };
        let next = plan::advance(&seen, Timestamp::now());

        let writes = stream::iter(&next.records).map(|(node, record)| self.write(node, record));
        let mut all_written =
            writes.buffer_unordered(WRITES_AT_ONCE).fold(true, async |all, one| all && one).await;
        for policy in next.held_back.iter().filter(|_| all_written) {
            let note = plan::held_back(&policy.spec.qualification().unwrap_or_default(), "nodes");
            events::publish(
                &self.client,
                &policy.object_ref(&()),
                (EventType::Warning, "TooManyFailures", note),
            )
            .await;
        }
        all_written &= self.tidy(&nodes).await;
        for (benchmark, run) in next.benchmarks {
            all_written &= self.start(&benchmark, run).await;
        }
        (self.mark(&nodes).await && all_written, next.wake_at)
    }

    /// Drops the verdicts that have been recorded or have no taker, and the runs that were deleted or edited.
    fn forget(&mut self, nodes: &[&RailNode]) {
        self.outcomes.retain(|name, outcome| {
            let node = nodes
                .binary_search_by_key(&Some(name), |node| node.meta().name.as_ref())
                .ok()
                .map(|at| nodes[at]);
            node.is_some_and(|node| {
                let last = node.spec.qualification.as_ref().and_then(|standing| standing.benchmark.as_ref());
                self.fleet.qualifies(name) && last != Some(&outcome.benchmark)
            })
        });
        self.started.retain(|uid, started| match self.benchmarks.get(&started.name) {
            Some(benchmark) => {
                benchmark.meta().uid.as_ref() == Some(uid) && benchmark.meta().generation == Some(1)
            }
            None => started.at.elapsed() < SHOWS_WITHIN,
        });
    }

    async fn write(&self, node: &RailNode, record: &Record) -> bool {
        let name = node.name_any();
        let mut rates = node.spec.measured_gbps.clone();
        rates.extend(self.outcomes.get(&name).into_iter().flat_map(|outcome| outcome.rates.clone()));
        // An administrator may have just changed the quarantines.
        let mut patch = vec![
            json!({"op": "test", "path": "/metadata/generation", "value": node.meta().generation}),
            json!({"op": "add", "path": "/spec/quarantines", "value": record.quarantines}),
            json!({"op": "add", "path": "/spec/measuredGbps", "value": rates}),
            json!({"op": "add", "path": "/spec/learnt", "value": record.learnt}),
            json!({"op": "add", "path": "/spec/qualification", "value": record.qualification.clone().unwrap_or_default()}),
        ];
        patch.extend(
            record.qualification.is_none().then(|| json!({"op": "remove", "path": "/spec/qualification"})),
        );
        let write = async {
            let patch = write::json_patch(patch)?;
            Api::<RailNode>::all(self.client.clone())
                .patch_metadata(&name, &PatchParams::default(), &patch)
                .await
        };
        if !noted(&format!("record the qualification of {name}"), write.await) {
            return false;
        }
        if let Some(about) = self.fleet.nodes.get(&name).map(|node| node.identity.object_ref(&())) {
            for news in events::between(&Record::of(&node.spec), record) {
                events::publish(&self.client, &about, news).await;
            }
        }
        true
    }

    async fn start(&mut self, benchmark: &RailBenchmark, run: Run) -> bool {
        let created =
            Api::<RailBenchmark>::all(self.client.clone()).create(&PostParams::default(), benchmark).await;
        let what = format!("start a benchmark for RailPolicy {}", run.policy);
        noted(
            &what,
            created.map(|created| {
                self.started.insert(
                    created.uid().unwrap_or_default(),
                    Started { run, name: created.name_any(), at: Instant::now() },
                )
            }),
        )
    }

    /// Deletes the runs of an earlier leader, and old ones that a node which keeps failing would pile up.
    async fn tidy(&self, nodes: &[&RailNode]) -> bool {
        let cited: std::collections::BTreeSet<&String> =
            nodes.iter().filter_map(|node| node.spec.qualification.as_ref()?.benchmark.as_ref()).collect();
        let mut benchmarks = self.benchmarks.all();
        benchmarks.retain(|it| {
            !self.started.contains_key(&it.uid().unwrap_or_default()) && !cited.contains(&it.name_any())
        });
        benchmarks.sort_by_key(|benchmark| std::cmp::Reverse(benchmark.creation_timestamp()));
        let (api, mut all_deleted) = (Api::<RailBenchmark>::all(self.client.clone()), true);
        for (age, benchmark) in benchmarks.iter().enumerate() {
            let name = benchmark.name_any();
            let is_awaited = self.outcomes.values().any(|outcome| outcome.benchmark == name);
            if !is_awaited
                && (age >= BENCHMARKS_KEPT || !benchmark.0.as_ref().is_ok_and(RailBenchmark::is_complete))
            {
                all_deleted &= noted(
                    &format!("delete RailBenchmark {name}"),
                    api.delete_opt(&name, &DeleteParams::default()).await,
                );
            }
        }
        all_deleted
    }

    async fn mark(&mut self, nodes: &[&RailNode]) -> bool {
        let rules: BTreeMap<String, _> = (self.fleet.policies.all().iter())
            .filter_map(|policy| Some((policy.name_any(), policy.0.as_ref().ok()?.spec.qualification()?)))
            .collect();
        let (mut before, mut changes) = (std::mem::take(&mut self.shown), Vec::new());
        for rail_node in nodes {
            let Some(node) = self.fleet.nodes.get(&rail_node.name_any()) else { continue };
            let marks =
                Marks::of(rail_node, rail_node.spec.policy.as_ref().and_then(|policy| rules.get(policy)));
            let uid = node.identity.uid().unwrap_or_default();
            let shown = before.remove(&uid).or_else(|| node.record.is_none().then(Marks::default));
            if shown.as_ref() == Some(&marks) {
                self.shown.insert(uid, marks);
            } else {
                changes.push((node.name(), uid, marks));
            }
        }
        let (api, count) = (&Api::<Node>::all(self.client.clone()), changes.len());
        let show = |(name, uid, marks): (String, String, Marks)| async move {
            noted(&format!("mark node {name}"), marks.show(api, &name).await).then_some((uid, marks))
        };
        let shown: Vec<_> = stream::iter(changes)
            .map(show)
            .buffer_unordered(WRITES_AT_ONCE)
            .filter_map(async |it| it)
            .collect()
            .await;
        let all_shown = shown.len() == count;
        self.shown.extend(shown);
        all_shown
    }
}

fn noted<T>(what: &str, result: kube::Result<T>) -> bool {
    result.inspect_err(|error| tracing::warn!("cannot {what}: {error}")).is_ok()
}
