//! The controllers for RailPolicy and RailBenchmark, and the one that qualifies nodes.

mod benchmark;
mod clean_up;
mod election;
mod known_node;
mod policy;
mod probes;
mod qualification;

use std::net::SocketAddr;

use anyhow::{Context, Result};
use k8s_openapi::api::core::v1::{Node, PodSpec};
use kube::{
    Api, Client,
    core::{DeserializeGuard, PartialObjectMeta},
    runtime::watcher::Config,
};
use railkeeper_core::allocation::NodeReport;
use railkeeper_crds::{RailNode, RailPolicy, mirror::Mirror, worker::Allowed};
use tokio::{net::TcpListener, sync::watch};

pub use self::clean_up::clean_up;
use self::{election::Election, known_node::KnownNode, probes::Vitals};

const WRITES_AT_ONCE: usize = 32;

pub struct Options {
    /// Where workers run, and results are stored.
    pub namespace: String,
    /// The name of this pod, which is its name in the election.
    pub pod: String,
    /// Where workers reach this process.
    pub address: SocketAddr,
    /// The port for probes, on the same address.
    pub probe_port: u16,
    /// The label selector of the nodes that have an agent.
    pub node_selector: String,
    /// Whether a node that no policy selects offers `heavy` and `light`.
    pub default_pools: bool,
    /// What every worker pod starts from: its image, account, priority and tolerations.
    pub worker_pod: PodSpec,
    /// What a benchmark may add to that.
    pub worker_allow: Allowed,
}

/// What the controllers know of the nodes and their policies.
#[derive(Clone)]
struct Fleet {
    nodes: Mirror<KnownNode>,
    rail_nodes: Mirror<DeserializeGuard<RailNode>>,
    policies: Mirror<DeserializeGuard<RailPolicy>>,
}

impl Fleet {
    /// Whether the policy that governs this node qualifies it.
    fn qualifies(&self, node: &str) -> bool {
        let policy = self
            .rail_nodes
            .get(node)
            .and_then(|it| self.policies.get(it.0.as_ref().ok()?.spec.policy.as_ref()?));
        policy.is_some_and(|it| it.0.as_ref().is_ok_and(|it| it.spec.qualifies()))
    }

    /// Reads what a node's agent last reported, if it has.
    fn with_report<T>(&self, node: &str, read: impl FnOnce(&NodeReport) -> T) -> Option<T> {
        let node = self.rail_nodes.get(node)?;
        Some(read(&node.0.as_ref().ok()?.status.as_ref()?.report))
    }
}

/// Stands by until it is elected, and then leads until it is told to stop, is replaced, or cannot go on.
pub async fn run(client: Client, options: Options, stop: impl Future<Output = ()>) -> Result<()> {
    let address = SocketAddr::new(options.address.ip(), options.probe_port);
    let listener = TcpListener::bind(address).await.with_context(|| format!("cannot listen on {address}"))?;
    let (vitals, probed) = watch::channel(Vitals::default());
    let election = Election::new(client, &options.namespace, options.pod.clone(), vitals.clone());
    let serve = async {
        election.win().await;
        tokio::select! {
            result = lead(election.client(), options, vitals) => result,
            lost = election.keep() => Err(lost),
        }
    };
    let result = tokio::select! {
        result = serve => result,
        never = probes::serve(listener, probed) => match never {},
        () = stop => Ok(()),
    };
    election.resign().await;
    result
}

/// Runs until a controller cannot go on.
async fn lead(client: Client, options: Options, vitals: watch::Sender<Vitals>) -> Result<()> {
    vitals.send_modify(|vitals| vitals.is_listing = true);
    let nodes = Api::<PartialObjectMeta<Node>>::all(client.clone());
    let nodes = Mirror::abridged(nodes, Config::default().labels(&options.node_selector));
    let rail_nodes = Mirror::new(Api::all(client.clone()), Config::default());
    let policies = Mirror::new(Api::all(client.clone()), Config::default()).filled().await;
    let fleet = Fleet { policies, nodes: nodes.filled().await, rail_nodes: rail_nodes.filled().await };
    vitals.send_modify(|vitals| vitals.is_listing = false);
    let (finish, finished) = tokio::sync::mpsc::unbounded_channel();
    tokio::select! {
        never = qualification::run(client.clone(), fleet.clone(), finished) => match never {},
        never = policy::run(client.clone(), fleet.clone(), options.default_pools) => match never {},
        result = benchmark::run(client, fleet, options, finish) => result,
    }
}
