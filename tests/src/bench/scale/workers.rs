//! Simulated workers. Each dials the operator as its pod would, over TLS and with the pod's own token, and
//! reports the rates that its hardware should reach without sending a byte.

use std::{
    collections::{BTreeMap, BTreeSet},
    time::Duration,
};

use futures::StreamExt;
use k8s_openapi::api::{
    authentication::v1::TokenRequest,
    core::v1::{Pod, ServiceAccount},
};
use kube::{
    Api, Client, ResourceExt,
    api::PostParams,
    runtime::{WatchStreamExt, watcher},
};
use railkeeper_bench::wire::{
    self, coordinator_client::CoordinatorClient, order::Kind as Order, report::Kind as Report,
};
use railkeeper_core::{
    allocation::NodeReport,
    benchmark::{Outcome, Poller, Traffic, cores::Cpu, series::Recorder},
    pool::Pool,
};
use serde_json::{Value, from_value, json};
use tokio::sync::mpsc;
use tokio_stream::wrappers::UnboundedReceiverStream;
use tonic::{
    Request,
    transport::{Certificate, ClientTlsConfig, Endpoint},
};

const OPERATOR: &str = "railkeeper-operator";
const POINTS: f64 = 12.0;
/// No kubelet is quicker. The operator lets a worker in only once it has heard that its pod was created.
const POD_STARTS_IN: Duration = Duration::from_secs(1);

/// Stands in for the scheduler and the kubelets: a node's workers get its domains in turn.
pub async fn run(client: Client) {
    let report = super::nodes::report(&Pool::defaults());
    let pods: Api<Pod> = Api::namespaced(client.clone(), "railkeeper");
    let mut pods = watcher(pods, watcher::Config::default()).default_backoff().applied_objects().boxed();
    let (mut started, mut turns) = (BTreeSet::new(), BTreeMap::<String, usize>::new());
    while let Some(pod) = pods.next().await {
        let Some(pod) = pod.ok().filter(|pod| started.insert(pod.uid())) else { continue };
        let turn = turns.entry(json!(pod)["spec"]["affinity"].to_string()).or_default();
        tokio::spawn(work(client.clone(), pod, Unit::of(&report, *turn)));
        *turn += 1;
    }
}

struct Unit {
    rails: Vec<String>,
    cpus: Vec<Cpu>,
    rail_gbps: f64,
    uplink_gbps: f64,
}

impl Unit {
    fn of(report: &NodeReport, turn: usize) -> Self {
        let index = turn % report.domains.len();
        let domain = &report.domains[index];
        let rails: Vec<_> = report.rails.iter().filter(|rail| rail.domain == domain.id).collect();
        let cpu = |id| Cpu { id, core: id, numa: rails[0].numa, preferred: true };
        Self {
            cpus: (0..4).map(|offset| cpu(index as u32 * 4 + offset)).collect(),
            rail_gbps: rails[0].expected.unwrap().0,
            uplink_gbps: domain.uplink.unwrap().0,
            rails: rails.iter().map(|rail| rail.name.clone()).collect(),
        }
    }

    fn answer(&self, order: Order, step: &mut wire::Prepare) -> Report {
        match order {
            Order::Prepare(prepare) => {
                *step = prepare;
                let address = json!({
                    "lid": 1, "gid": "::1", "activeMtu": 4096, "queuePairs": [], "firstPsn": 0,
                    "responderResources": 0, "buffer": 0, "rkey": 0,
                });
                let addresses = wire::encode(&vec![address; step.ends.len()]);
                Report::Prepared(wire::Prepared { addresses, ..Default::default() })
            }
            Order::Finish(_) => {
                let traffic: Traffic = wire::decode(&step.traffic).unwrap();
                let gbps = self.rail_gbps.min(self.uplink_gbps / step.ends.len() as f64);
                let outcome = |end: &wire::End| outcome(end, gbps / traffic.size.at(1.0).0);
                let mut finished = wire::Finished::default();
                finished.outcomes.extend(wire::encode(&step.ends.iter().map(outcome).collect::<Vec<_>>()));
                Report::Finished(finished)
            }
            _ => Report::Reached(wire::Reached::default()),
        }
    }
}

/// Real figures are noisy, and so take more room to keep and to store than round ones.
fn outcome(end: &wire::End, rate: f64) -> Outcome {
    let near = |figure: f64| figure * (1.0 - fastrand::f64() / 100.0);
    let (messages_per_second, seconds) = (near(rate), near(0.25));
    let mut series = Recorder::default();
    for point in (1..=POINTS as u32).map(f64::from) {
        series.record(seconds * near(point / POINTS), near(rate * seconds / POINTS) as u64);
    }
    Outcome {
        poller: Poller { cpu: end.cpu, memory_numa: None, seconds, off_cpu_seconds: fastrand::f64() / 1e4 },
        port_mtu: 4096,
        messages_per_second,
        uncertainty: fastrand::f64() / 200.0,
        series: series.finish(),
        ..Outcome::default()
    }
}

async fn token(client: Client, pod: &Pod) -> String {
    let bound = json!({"kind": "Pod", "apiVersion": "v1", "name": pod.name_any(), "uid": pod.uid()});
    let request: TokenRequest =
        from_value(json!({"spec": {"audiences": [OPERATOR], "boundObjectRef": bound}})).unwrap();
    let accounts: Api<ServiceAccount> = Api::namespaced(client, "railkeeper");
    let answer = accounts.create_token_request("railkeeper-worker", &PostParams::default(), &request).await;
    json!(answer.unwrap())["status"]["token"].as_str().unwrap().to_owned()
}

async fn work(client: Client, pod: Pod, unit: Unit) {
    tokio::time::sleep(POD_STARTS_IN).await;
    let container = json!(pod)["spec"]["containers"][0].take();
    let find = |list: &str, is_it: &dyn Fn(&Value) -> bool| {
        container[list].as_array().unwrap().iter().find(|entry| is_it(entry)).unwrap().clone()
    };
    let url = find("args", &|word| word.as_str().unwrap().starts_with("https://"));
    let certificate = find("env", &|variable| variable["name"] == "RAILKEEPER_COORDINATOR_CA");
    let certificate = Certificate::from_pem(certificate["value"].as_str().unwrap());

    let (reports, to_send) = mpsc::unbounded_channel();
    let say = |step, kind| _ = reports.send(wire::Report { step, kind: Some(kind) });
    let (rails, cpus) = (unit.rails.clone(), wire::encode(&unit.cpus));
    say(0, Report::Hello(wire::Hello { protocol: wire::PROTOCOL, rails, cpus, ..Default::default() }));
    let mut request = Request::new(UnboundedReceiverStream::new(to_send));
    let bearer = format!("Bearer {}", token(client, &pod).await);
    request.metadata_mut().insert("authorization", bearer.parse().unwrap());

    let tls = ClientTlsConfig::new().ca_certificate(certificate).domain_name(OPERATOR);
    let endpoint = Endpoint::from_shared(url.as_str().unwrap().to_owned()).unwrap().tls_config(tls).unwrap();
    let mut coordinator = CoordinatorClient::new(endpoint.connect().await.unwrap());
    let mut orders = coordinator.work(request).await.unwrap().into_inner();
    let mut prepared = wire::Prepare::default();
    while let Some(Ok(wire::Order { step, kind: Some(order) })) = orders.next().await {
        say(step, unit.answer(order, &mut prepared));
    }
}
