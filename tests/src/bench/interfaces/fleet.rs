//! `top` and `nodes` through the lab's real API server, on a thousand simulated agents of 8 rails.

use std::{
    env,
    io::{BufRead, BufReader},
    process::{ExitCode, Stdio},
    time::Duration,
};

use futures::{StreamExt, stream};
use k8s_openapi::api::{apps::v1::DaemonSet, core::v1::Pod};
use kube::{
    Api, Client,
    api::{Patch, PatchParams, PostParams},
};
use railkeeper_core::{allocation::NodeReport, monitor::Snapshot};
use railkeeper_crds::{RailNode, RailNodeSpec, RailNodeStatus};
use railkeeper_tests::{
    cluster::each,
    lab,
    simulated::{self, bytes},
};
use serde_json::{Value, json};
use tokio::{net::TcpListener, runtime::Runtime, task::spawn_blocking, time::timeout};

use super::{command, seconds};
use crate::{Row, under};

/// The argument with which this program runs itself in the lab's namespace, where the API server is.
pub const SIMULATE: &str = "simulate-agents";
const NODES: usize = 1000;
const NAMESPACE: &str = "simulated";
const LABEL: &str = "railkeeper.dev/simulated";
/// The lab's own address in its namespace. The API server proxies to no loopback address.
const ADDRESS: &str = "10.77.0.1";
const LONGEST_LIFE: Duration = Duration::from_secs(900);

pub fn run() -> Vec<Row> {
    let clear = || {
        lab::run(&format!(
            "kubectl delete --raw '/apis/railkeeper.dev/v1alpha1/railnodes?labelSelector={LABEL}' >/dev/null && \
             kubectl delete namespace {NAMESPACE} --ignore-not-found --timeout=300s"
        ))
    };
    clear();
    lab::run(&format!("kubectl create namespace {NAMESPACE}"));
    lab::until_prints(
        &format!("kubectl get serviceaccounts -n {NAMESPACE} -o name"),
        "serviceaccount/default",
    );
    let program = env::current_exe().unwrap();
    let mut agents = lab::command(&["run", "prlimit", "--nofile=4096", program.to_str().unwrap(), SIMULATE]);
    let mut agents = agents.stdin(Stdio::piped()).stdout(Stdio::piped()).spawn().unwrap();
    BufReader::new(agents.stdout.take().unwrap())
        .lines()
        .next()
        .expect("the simulated agents did not start")
        .unwrap();

    let top = format!("top --agent-namespace {NAMESPACE}");
    let seen: Value = lab::try_run(&format!("railkeeper {top} -o json")).stdout.parse().unwrap();
    assert_eq!((each(&seen["rails"]).len(), &seen["unanswered"]), (NODES * 8, &json!([])));
    assert_eq!(seen["rails"][0]["cause"]["neighbours"][0]["name"], "noisy");
    let rows = vec![
        under(format!("top, {NODES} nodes, with its second of watching"), "s", seconds(&top), 3.0),
        command(&format!("nodes, {NODES} nodes"), "nodes"),
        command(&format!("nodes, one of {NODES}"), "nodes simulated-500"),
    ];
    // This closes its input, which ends it.
    agents.wait().unwrap();
    clear();
    rows
}

/// Prints a line when the agents are there, and serves them until its input ends.
pub fn simulate() -> ExitCode {
    let runtime = Runtime::new().unwrap();
    runtime.block_on(async {
        let client = Client::try_default().await.unwrap();
        let agents: Api<DaemonSet> = Api::namespaced(client.clone(), "railkeeper");
        let template = json!(agents.get("railkeeper-agent").await.unwrap().spec.unwrap().template);
        stream::iter(0..NODES).for_each_concurrent(16, |number| add_node(&client, &template, number)).await;
        println!("ready");
        let _ = timeout(LONGEST_LIFE, spawn_blocking(|| std::io::stdin().lines().count())).await;
    });
    runtime.shutdown_background();
    ExitCode::SUCCESS
}

fn busy(node: &mut Snapshot, seconds: f64) {
    for rail in &mut node.rails {
        (rail.counters.sent_bytes, rail.counters.received_bytes) =
            (bytes(225.0, seconds), bytes(225.0, seconds));
    }
}

/// The agent's own pod, which nothing schedules, with the status that a kubelet would give it.
async fn add_node(client: &Client, template: &Value, number: usize) {
    let name = format!("simulated-{number}");
    let holder = format!("train-{number}");
    let mut holders = [holder.as_str(); 8];
    if number == NODES / 2 {
        holders[1] = "noisy";
    }
    let listener = TcpListener::bind((ADDRESS, 0)).await.unwrap();
    let port = listener.local_addr().unwrap().port();
    tokio::spawn(simulated::serve(listener, simulated::snapshot(&name, &holders), busy));

    let mut pod = template.clone();
    pod["metadata"]["name"] = json!(name);
    pod["spec"]["schedulerName"] = json!("none");
    pod["spec"]["containers"][0]["ports"] = json!([{"name": "metrics", "containerPort": port}]);
    for field in ["serviceAccount", "serviceAccountName", "priorityClassName"] {
        pod["spec"][field].take();
    }
    let pods: Api<Pod> = Api::namespaced(client.clone(), NAMESPACE);
    pods.create(&PostParams::default(), &serde_json::from_value(pod).unwrap()).await.unwrap();
    let running = json!({"status": {"phase": "Running", "podIP": ADDRESS, "podIPs": [{"ip": ADDRESS}]}});
    pods.patch_status(&name, &PatchParams::default(), &Patch::Merge(running)).await.unwrap();

    let nodes: Api<RailNode> = Api::all(client.clone());
    let mut node = RailNode::new(&name, RailNodeSpec::without_policy(true));
    node.metadata.labels = Some([(LABEL.to_owned(), "true".to_owned())].into());
    nodes.create(&PostParams::default(), &node).await.unwrap();
    let report = NodeReport::of(&simulated::allocator(8), &Default::default());
    let status = json!({"status": RailNodeStatus { report, ..RailNodeStatus::default() }});
    nodes.patch_status(&name, &PatchParams::default(), &Patch::Merge(status)).await.unwrap();
}
