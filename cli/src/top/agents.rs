//! Asking the agents for two snapshots each, through the API server, so that a laptop needs no route to the nodes.

use std::{
    collections::BTreeSet,
    io::{self, IsTerminal},
    time::Duration,
};

use anyhow::{Context, Result, anyhow, bail, ensure};
use futures::future::join_all;
use k8s_openapi::api::core::v1::Pod;
use kube::{Api, Client, ResourceExt, api::ListParams};
use railkeeper_core::monitor::{self, Activity, Snapshot};
use railkeeper_crds::conditions::some_of;
use serde::Serialize;
use tokio::{
    sync::Semaphore,
    time::{sleep, timeout},
};

const AGENTS: &str = "app.kubernetes.io/name=railkeeper,app.kubernetes.io/component=agent";
const PORT_NAME: &str = "metrics";
/// Each takes a connection, and macOS allows a process 256 files.
const AT_ONCE: usize = 64;
const API_SERVER_DEADLINE: Duration = Duration::from_secs(30);
const AGENT_DEADLINE: Duration = Duration::from_secs(5);

/// A node whose agent gave no answer.
#[derive(Serialize)]
pub struct Silent {
    pub node: String,
    pub reason: String,
}

struct Agent {
    node: String,
    /// Of its snapshot, on the API server.
    path: Result<String, &'static str>,
}

/// Watches these nodes, or all if there are none, for at least this long each. Fails if no agent answers.
pub async fn watch(
    client: &Client,
    namespace: &str,
    nodes: &BTreeSet<String>,
    window: Duration,
) -> Result<(Vec<Activity>, Vec<Silent>)> {
    let agents = find(client, namespace, nodes).await?;
    if io::stderr().is_terminal() {
        eprintln!("Watching for {} s. Nodes: {}", window.as_secs(), agents.len());
    }
    // Each node keeps its own time, so one that is dead holds up no other's second reading.
    let turns = Semaphore::new(AT_ONCE);
    let read = async |agent| {
        let _turn = turns.acquire().await?;
        snapshot(client, agent).await
    };
    let watch = async |agent| {
        let earlier = read(agent).await?;
        sleep(window).await;
        anyhow::Ok(Activity::between(&earlier, read(agent).await?))
    };
    let answers = join_all(agents.iter().map(&watch)).await;

    let (mut rails, mut silent) = (Vec::new(), Vec::new());
    for (agent, answer) in agents.iter().zip(answers) {
        match answer {
            Ok(activity) => rails.extend(activity),
            Err(error) => silent.push(Silent { node: agent.node.clone(), reason: format!("{error:#}") }),
        }
    }
    if silent.len() == agents.len() {
        bail!("no agent answered. On {}: {}", silent[0].node, silent[0].reason);
    }
    Ok((rails, silent))
}

pub async fn in_time<T>(call: impl Future<Output = kube::Result<T>>) -> Result<T> {
    within(API_SERVER_DEADLINE, call).await
}

async fn within<T>(deadline: Duration, call: impl Future<Output = kube::Result<T>>) -> Result<T> {
    match timeout(deadline, call).await {
        Ok(Err(kube::Error::Api(status))) => bail!("{}", status.message.trim()),
        Ok(answer) => Ok(answer?),
        Err(_) => bail!("there was no answer in {} s", deadline.as_secs()),
    }
}

/// One for each node, in order of name. There is at least one.
async fn find(client: &Client, namespace: &str, nodes: &BTreeSet<String>) -> Result<Vec<Agent>> {
    let mut filter = ListParams::default().labels(AGENTS).match_any();
    if let (Some(node), 1) = (nodes.first(), nodes.len()) {
        filter = filter.fields(&format!("spec.nodeName={node}"));
    }
    let api: Api<Pod> = Api::namespaced(client.clone(), namespace);
    let pods = in_time(api.list(&filter))
        .await
        .with_context(|| format!("cannot list the agents in namespace {namespace}"))?;
    let mut agents: Vec<Agent> = pods.iter().map(|pod| Agent::of(pod, namespace)).collect();
    agents.retain(|agent| nodes.is_empty() || nodes.contains(&agent.node));
    ensure!(
        !agents.is_empty(),
        "namespace {namespace} has no agent{}: see `kubectl get railnodes`, or give --agent-namespace",
        if nodes.is_empty() { String::new() } else { format!(" on {}", some_of(nodes)) }
    );
    agents.extend(nodes.iter().map(|node| Agent { node: node.clone(), path: Err("it has no agent") }));
    // The first that can be asked is kept.
    agents.sort_by(|a, b| (&a.node, a.path.is_err()).cmp(&(&b.node, b.path.is_err())));
    agents.dedup_by(|a, b| a.node == b.node);
    Ok(agents)
}

impl Agent {
    fn of(pod: &Pod, namespace: &str) -> Self {
        let (name, spec) = (pod.name_any(), pod.spec.as_ref());
        let mut ports = spec
            .iter()
            .flat_map(|spec| &spec.containers)
            .flat_map(|container| container.ports.iter().flatten());
        let port = ports.find(|port| port.name.as_deref() == Some(PORT_NAME)).map(|port| port.container_port);
        let is_running = pod.status.as_ref().is_some_and(|status| status.phase.as_deref() == Some("Running"));
        let path = match port {
            None => Err("its agent opens no port: upgrade the chart, and leave monitoring.port above 0"),
            Some(_) if !is_running => Err("its agent is not running"),
            Some(port) => {
                Ok(format!("/api/v1/namespaces/{namespace}/pods/{name}:{port}/proxy{}", monitor::PATH))
            }
        };
        Self { node: spec.and_then(|spec| spec.node_name.clone()).unwrap_or(name), path }
    }
}

async fn snapshot(client: &Client, agent: &Agent) -> Result<Snapshot> {
    let request =
        http::Request::get(agent.path.as_deref().map_err(|reason| anyhow!(*reason))?).body(Vec::new())?;
    let text = within(AGENT_DEADLINE, client.request_text(request)).await?;
    serde_json::from_str(&text)
        .context("its agent's answer cannot be read: use the version that the cluster runs")
}
