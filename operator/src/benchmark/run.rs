//! One run of one RailBenchmark, from choosing its nodes to removing its workers.

use std::{collections::BTreeMap, convert::Infallible, sync::Arc, time::Duration};

use k8s_openapi::api::core::v1::ConfigMap;
use kube::{
    Api, Resource, ResourceExt,
    api::{ListParams, PostParams},
    core::DeserializeGuard,
};
use railkeeper_bench::{Held, Participant, Progress, Results};
use railkeeper_core::benchmark::{Cause, Finding, Needs, Node, NodeVerdict, Severity, schedule};
use railkeeper_crds::{
    Phase, RailBenchmark, StoredResults,
    stored::{self, OWNER_LABEL},
    write,
};
use tokio::{
    sync::watch,
    time::{Instant, sleep, timeout},
};
use tokio_util::sync::CancellationToken;

use super::{
    Context,
    choice::{self, Choice},
    earlier,
    gather::gather,
    persist::persist,
    plan::{self, Crew},
    rates, shape,
    status::Reporter,
    turns::Turn,
};
use crate::qualification::{Finished, STARTED_BY};

/// A node that is down never confirms that its workers have gone.
const WORKERS_GO_WITHIN: Duration = Duration::from_secs(60);
/// A look at each change would be thousands of looks at thousands of pods.
const BETWEEN_LOOKS: Duration = Duration::from_millis(100);

/// Whether it ends or is cancelled, it leaves no worker behind.
pub async fn conduct(
    context: Arc<Context>,
    guard: Arc<DeserializeGuard<RailBenchmark>>,
    cancelled: CancellationToken,
) {
    let (name, uid) = (guard.name_any(), guard.uid().unwrap_or_default());
    tracing::info!(benchmark = name, "starting");
    let (reporter, writing) = Reporter::new(Api::all(context.client.clone()), guard.clone());
    let run = Run { context: &context, uid, reporter };
    // The next benchmark gets the nodes only once this one's workers have given their units back.
    let mut turn = None;
    let work = async {
        let checked = guard.0.as_ref().map_err(ToString::to_string).and_then(|benchmark| {
            benchmark
                .spec
                .check()
                .and_then(|()| benchmark.spec.worker.check(&context.allowed))
                .map(|()| benchmark)
        });
        let benchmark = match checked {
            Ok(benchmark) => benchmark,
            Err(mistake) => return (Results::nothing(Cause::Refused, mistake), None),
        };
        let mut results = run.measure(benchmark, &mut turn).await;
        run.remove_workers().await;
        let stored = run.store(benchmark, &results).await;
        if let Err(refusal) = &stored {
            let message =
                format!("the full results cannot be stored in namespace {}: {refusal}", context.namespace);
            results.add([Finding::new(Severity::Warning, Cause::Refused, message)]);
        }
        if benchmark.spec.tests.is_empty() {
            rates::record(&context, &results).await;
        }
        tracing::info!(benchmark = name, verdict = %results.verdict, "{}", results.headline());
        (results, stored.ok())
    };
    let mut finished = None;
    let work = async {
        let (results, stored) = work.await;
        run.reporter.complete(&results, stored);
        // An edit would let anyone choose what a policy's run measures.
        if guard.labels().contains_key(STARTED_BY) && guard.meta().generation == Some(1) {
            let verdicts = NodeVerdict::of_each(&results.nodes, &results.findings, &results.measurements);
            let (uid, rates, headline) = (run.uid.clone(), rates::of(&results), results.headline());
            finished = Some(Finished { uid, verdicts, rates, headline });
        }
    };
    cancelled.run_until_cancelled(async { tokio::join!(work, writing) }).await;
    run.remove_workers().await;
    run.wait_until_workers_are_gone().await;
    if let Some(finished) = finished {
        _ = context.finish.send(finished);
    }
}

struct Run<'a> {
    context: &'a Context,
    uid: String,
    reporter: Reporter,
}

impl<'a> Run<'a> {
    async fn measure(&self, benchmark: &RailBenchmark, turn: &mut Option<Turn<'a>>) -> Results {
        self.reporter.progress(Phase::Waiting, "choosing its nodes".to_owned());
        let earlier = match earlier::rates(self.context.client.clone(), &benchmark.spec).await {
            Ok(rates) => rates,
            Err(error) => {
                return Results::nothing(Cause::Refused, format!("compareWith cannot be used: {error:#}"));
            }
        };
        let fleet = &self.context.fleet;
        let Choice { mut names, partners, untested } = match choice::make(fleet, &benchmark.spec).await {
            Ok(choice) => choice,
            Err(why) => return Results::nothing(Cause::NothingMeasured, why),
        };
        let rails = names.iter().filter_map(|name| fleet.with_report(name, |report| report.summary.rails));
        if let Err(why) = schedule::check_size(&benchmark.spec.tests, names.len(), rails.sum()) {
            return Results::nothing(Cause::Refused, why);
        }
        self.reporter.count_nodes(names.len());
        names.extend(partners.iter().cloned());

        let turn =
            turn.insert(self.context.turns.join(benchmark.name_any(), names.iter().cloned().collect()));
        while let Some(other) = turn.blocker() {
            self.reporter
                .progress(Phase::Waiting, format!("RailBenchmark {other} comes first on one of its nodes"));
            turn.changed().await;
        }
        // An operator that died may have left the workers of an earlier attempt.
        self.remove_workers().await;
        self.wait_until_workers_are_gone().await;

        let mut results = self
            .measure_on(benchmark, &names, |node| {
                (node.partner_only, node.sends_back) =
                    (partners.contains(&node.name), partners.contains(&node.name));
                choice::liken(fleet, node);
                for rail in &mut node.rails {
                    rail.earlier =
                        rail.id.and_then(|id| earlier.get(&node.name)?.get(&id.to_string()).copied());
                }
            })
            .await;
        results.add(untested);
        results
    }

    async fn measure_on(
        &self,
        benchmark: &RailBenchmark,
        names: &[String],
        complete: impl Fn(&mut Node),
    ) -> Results {
        let needs = Needs::of(&benchmark.spec.tests);
        let orders = names.iter().filter_map(|name| {
            self.context
                .fleet
                .with_report(name, |report| shape::fit(plan::orders(name, report), report, needs))
        });
        let mut gathered = gather(self.context, benchmark, orders.flatten().collect(), &self.reporter).await;

        let (mut participants, mut findings, mut crews) = (Vec::new(), Vec::new(), BTreeMap::new());
        for name in names {
            let (crew, workers) = gathered.remove(name).unwrap_or_default();
            let Some((mut node, found)) =
                self.context.fleet.with_report(name, |report| plan::describe(name, report, &crew))
            else {
                let message = format!("the RailNode of {name} went away while the workers were starting");
                findings.push(Finding::new(Severity::Inconclusive, Cause::SetupFailed, message));
                continue;
            };
            complete(&mut node);
            // A partner that cannot be had leaves nothing untested.
            findings.extend(found.into_iter().filter(|_| !node.partner_only));
            participants.push(Participant { node, workers });
            crews.insert(name.clone(), crew);
        }

        participants.iter_mut().for_each(Participant::note_hardware);
        let mut nodes: Vec<_> = participants.iter_mut().map(|participant| &mut participant.node).collect();
        let labels = |name: &str| self.context.fleet.nodes.get(name).map(|node| node.labels.clone());
        let (fabric, unplaced) =
            benchmark.spec.fabric.place(&mut nodes, |name| labels(name).unwrap_or_default());
        findings.extend(unplaced);

        let (held, watched) = watch::channel(Held::new());
        let progress = |Progress { done, total, step, .. }: Progress<'_>| {
            self.reporter.progress(Phase::Running, format!("step {} of {total}: {step}", done + 1));
        };
        let mut results = tokio::select! {
            results = railkeeper_bench::run(&benchmark.spec.tests, benchmark.spec.concurrency, participants, watched, progress) => results,
            never = self.watch_holders(crews, held) => match never {},
        };
        results.fabric = fabric;
        results.add(findings);
        results
    }

    /// A light job can still arrive on a rail that a worker has, and a heavy one can preempt a worker.
    async fn watch_holders(
        &self,
        mut crews: BTreeMap<String, Crew>,
        held: watch::Sender<Held>,
    ) -> Infallible {
        let mut rail_nodes = self.context.fleet.rail_nodes.clone();
        let mut pods = self.context.pods.clone();
        loop {
            let began = Instant::now();
            let is_there = |name: &String| pods.get(name).is_some_and(|worker| worker.keeps_its_unit());
            crews.values_mut().for_each(|crew| crew.rails.retain(|_, worker| is_there(worker)));
            let by_node = crews.iter().flat_map(|(name, crew)| {
                let occupied = self
                    .context
                    .fleet
                    .with_report(name, |report| plan::occupied(report, crew))
                    .unwrap_or_default();
                occupied.into_iter().map(|(domain, who)| ((name.clone(), domain), who))
            });
            let now: Held = by_node.collect();
            if *held.borrow() != now {
                held.send_replace(now);
            }
            // In a large fleet something has always changed, and the coordinator shares this task.
            sleep(4 * began.elapsed()).await;
            tokio::select! {
                () = rail_nodes.changed() => {}
                () = pods.changed() => {}
            }
        }
    }

    fn owned(&self) -> ListParams {
        ListParams::default().labels(&format!("{OWNER_LABEL}={}", self.uid))
    }

    async fn remove_workers(&self) {
        let remove = || async { write::delete_all(&self.context.pod_api, &self.owned()).await };
        // Workers that cannot be removed end by themselves, when their streams do.
        let _ = persist("remove the workers", remove).await;
    }

    async fn wait_until_workers_are_gone(&self) {
        let gone = async {
            while self.context.pods.all().iter().any(|pod| pod.labels().get(OWNER_LABEL) == Some(&self.uid)) {
                sleep(BETWEEN_LOOKS).await;
            }
        };
        let _ = timeout(WORKERS_GO_WITHIN, gone).await;
    }

    async fn store(&self, benchmark: &RailBenchmark, results: &Results) -> kube::Result<StoredResults> {
        let api: Api<ConfigMap> = Api::namespaced(self.context.client.clone(), &self.context.namespace);
        let bytes = results.to_bytes();
        let replace = || async {
            write::delete_all(&api, &self.owned()).await?;
            let mut names = Vec::new();
            for part in stored::split(benchmark, &bytes) {
                names.push(api.create(&PostParams::default(), &part).await?.name_any());
            }
            Ok(names)
        };
        let config_maps = persist("store the results", replace).await?;
        Ok(StoredResults { namespace: self.context.namespace.clone(), config_maps })
    }
}
