//! Starting a run's workers, and waiting for as many as will come.

use std::{collections::BTreeMap, time::Duration};

use futures::{StreamExt, stream};
use k8s_openapi::api::resource::v1::ResourceClaimTemplate;
use kube::{
    Api, ResourceExt,
    api::{DeleteParams, Patch, PatchParams, PostParams},
};
use railkeeper_bench::Worker;
use railkeeper_core::allocation::{NodeReport, PodName};
use railkeeper_crds::{Phase, RailBenchmark};
use tokio::{
    sync::mpsc,
    time::{Instant, sleep},
};

use super::{
    Context, additions,
    door::Lobby,
    persist::is_refusal,
    plan::{Crew, Order},
    pod,
    status::Reporter,
    worker_pod::{Progress, WorkerPod},
};
use crate::WRITES_AT_ONCE;

const TICK: Duration = Duration::from_millis(250);
/// The scheduler tries again as soon as a pod that was ending has gone.
const UNSCHEDULABLE_FOR: Duration = Duration::from_secs(5);
/// The kubelet reports a unit that has just come on offer only every 10 seconds.
const UNREPORTED_FOR: Duration = Duration::from_secs(20);
const MOST_ATTEMPTS: u32 = 3;
const BETWEEN_ATTEMPTS: Duration = Duration::from_secs(2);

/// One worker that the run wants.
struct Seat {
    order: Order,
    is_first_on_its_node: bool,
    attempts: u32,
    /// The name and UID of its present pod.
    pod: Option<(String, String)>,
    worker: Option<Worker>,
    /// What it is waiting for, or why it has been given up.
    trouble: String,
    stuck_since: Option<Instant>,
    is_given_up: bool,
}

/// By node.
pub type Gathered = BTreeMap<String, (Crew, Vec<Worker>)>;

pub async fn gather(
    context: &Context,
    benchmark: &RailBenchmark,
    orders: Vec<Order>,
    reporter: &Reporter,
) -> Gathered {
    let patience = Duration::from_secs(benchmark.spec.gather_seconds.into());
    let mut deadline = Instant::now() + patience;
    let (lobby, mut arrivals) = mpsc::unbounded_channel();
    let mut seats: Vec<Seat> = orders.into_iter().map(Seat::new).collect();
    seats
        .chunk_by_mut(|a, b| a.order.node == b.order.node)
        .for_each(|seats| seats[0].is_first_on_its_node = true);
    while Instant::now() < deadline && seats.iter().any(Seat::is_open) {
        let vacant = stream::iter(seats.iter_mut().filter(|seat| seat.needs_a_pod()));
        vacant.for_each_concurrent(WRITES_AT_ONCE, |seat| seat.fill(context, benchmark, &lobby)).await;
        let here = seats.iter().filter(|seat| seat.worker.is_some()).count();
        reporter.progress(Phase::Gathering, format!("{here} of {} workers have started", seats.len()));
        sleep(TICK).await;

        let mut arrived: BTreeMap<String, Worker> = std::iter::from_fn(|| arrivals.try_recv().ok())
            .map(|arrival| (arrival.identity, arrival.worker))
            .collect();
        // The scheduler takes minutes over a large fleet's workers.
        if !arrived.is_empty() {
            deadline = Instant::now() + patience;
        }
        for seat in seats.iter_mut().filter(|seat| seat.worker.is_none()) {
            let Some((name, uid)) = seat.pod.clone() else { continue };
            seat.worker = arrived.remove(&uid);
            if let Some(pod) = context.pods.get(&name) {
                seat.follow(&pod, is_on_offer(context, &seat.order), Instant::now());
            }
        }
    }
    drop(arrivals);
    context.door.tidy();

    let mut gathered = Gathered::new();
    let mut absent = Vec::new();
    for seat in seats {
        let (crew, workers) = gathered.entry(seat.order.node).or_default();
        let name = seat.pod.map(|(name, _)| name);
        crew.pods.extend(name.clone().map(|name| PodName { namespace: context.namespace.clone(), name }));
        if let Some(worker) = seat.worker {
            crew.rails
                .extend(worker.rails().iter().map(|rail| (rail.clone(), name.clone().unwrap_or_default())));
            workers.push(worker);
        } else {
            // That a job has one of the units is no news, so any other reason comes first.
            if crew.trouble.as_ref().is_none_or(|trouble| trouble.contains(&seat.order.resource)) {
                crew.trouble = Some(seat.trouble);
            }
            absent.extend(name);
        }
    }
    // Left pending, they would take the next unit that a job gives back. The run's end catches any that stay.
    let remove = async |name: String| drop(context.pod_api.delete(&name, &DeleteParams::default()).await);
    stream::iter(absent).for_each_concurrent(WRITES_AT_ONCE, remove).await;
    gathered
}

fn is_on_offer(context: &Context, order: &Order) -> bool {
    let offers =
        |report: &NodeReport| report.resources.iter().any(|it| it.name == order.resource && it.free > 0);
    context.fleet.with_report(&order.node, offers).unwrap_or_default()
}

impl Seat {
    fn new(order: Order) -> Self {
        let trouble = "its pod has not been scheduled".to_owned();
        Self {
            order,
            is_first_on_its_node: false,
            attempts: 0,
            pod: None,
            worker: None,
            trouble,
            stuck_since: None,
            is_given_up: false,
        }
    }

    fn is_open(&self) -> bool {
        self.worker.is_none() && !self.is_given_up
    }

    fn needs_a_pod(&self) -> bool {
        self.is_open()
            && self.pod.is_none()
            && self.stuck_since.is_none_or(|since| since.elapsed() >= BETWEEN_ATTEMPTS)
    }

    async fn fill(&mut self, context: &Context, benchmark: &RailBenchmark, lobby: &Lobby) {
        (self.attempts, self.stuck_since) = (self.attempts + 1, None);
        let create = async {
            if let Some(claim) = &self.order.claim {
                let template = pod::claim_template(benchmark, claim)?;
                let api: Api<ResourceClaimTemplate> =
                    Api::namespaced(context.client.clone(), &context.namespace);
                api.patch(
                    &template.name_any(),
                    &PatchParams::apply("railkeeper-operator"),
                    &Patch::Apply(&template),
                )
                .await?;
            }
            let mut pod = context.template.pod(benchmark, &self.order)?;
            additions::add(&mut pod, &benchmark.spec.worker, self.is_first_on_its_node);
            anyhow::Ok(context.pod_api.create(&PostParams::default(), &pod).await?)
        };
        match create.await {
            Ok(pod) => {
                let uid = pod.uid().unwrap_or_default();
                context.door.expect(uid.clone(), lobby.clone());
                self.pod = Some((pod.name_any(), uid));
            }
            Err(error) => self.note_failure_to_create(&error),
        }
    }

    /// While the API server is away, only the run's patience limits the attempts.
    fn note_failure_to_create(&mut self, error: &anyhow::Error) {
        self.attempts -= u32::from(error.downcast_ref().is_some_and(|error| !is_refusal(error)));
        self.try_again(format!("its pod cannot be created: {error}"), Instant::now());
    }

    fn follow(&mut self, pod: &WorkerPod, is_on_offer: bool, now: Instant) {
        match pod.progress.clone() {
            _ if pod.metadata.deletion_timestamp.is_some() => {
                self.try_again("its pod was deleted".to_owned(), now)
            }
            Progress::Starting(what) => {
                (self.trouble, self.stuck_since, self.is_given_up) = (what, None, false)
            }
            Progress::Unschedulable(why) => {
                let patience = if is_on_offer && why.contains(&self.order.resource) {
                    UNREPORTED_FOR
                } else {
                    UNSCHEDULABLE_FOR
                };
                self.trouble = why;
                self.is_given_up = now - *self.stuck_since.get_or_insert(now) >= patience;
            }
            Progress::Rejected(why) => self.try_again(why, now),
            Progress::Ended(why) => (self.trouble, self.is_given_up) = (why, true),
        }
    }

    fn try_again(&mut self, trouble: String, now: Instant) {
        (self.trouble, self.pod, self.stuck_since) = (trouble, None, Some(now));
        self.is_given_up = self.attempts >= MOST_ATTEMPTS;
    }
}

#[cfg(test)]
mod tests {
    use kube::core::Status;

    use super::*;

    #[test]
    fn refusals_use_up_a_workers_attempts_and_an_outage_does_not() {
        let gives_up_at = |code| {
            let mut seat = Seat::new(Order::default());
            for _ in 0..MOST_ATTEMPTS {
                seat.attempts += 1;
                seat.note_failure_to_create(
                    &kube::Error::Api(Status::failure("", "").with_code(code).boxed()).into(),
                );
            }
            seat.is_given_up
        };
        assert_eq!([403, 500].map(gives_up_at), [true, false]);
    }
}
