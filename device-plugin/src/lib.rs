//! The node agent: serves pools to the kubelet and reports on its node.
//!
//! Each task writes one piece of state. `discovery` keeps the layout and `holders` the ledger, both at the
//! [`Desk`], from which `kubelet` and `dra` serve. `checkpoint`, `status`, `alarms` and `monitor` only read.

mod alarms;
mod cards;
mod checkpoint;
mod desk;
mod digest;
mod discovery;
pub mod dra;
mod files;
mod holders;
pub mod kubelet;
mod monitor;
mod pods;
mod status;
mod unserved;

use std::{net::SocketAddr, path::PathBuf};

use anyhow::{Context, Result};
use kube::{Api, Client, core::DeserializeGuard, runtime::watcher::Config};
use railkeeper_core::allocation::{Allocator, PodName};
use railkeeper_crds::RailNode;
use tokio::{net::TcpListener, sync::watch};

use self::{
    checkpoint::Checkpoint,
    discovery::Discovery,
    dra::{CdiFolder, Dra},
    kubelet::KubeletDir,
    unserved::Unserved,
};
pub use self::{desk::Desk, discovery::Outcome, monitor::Monitor};

pub struct Options {
    pub node: String,
    /// The pod that the agent runs in.
    pub pod: PodName,
    pub kubelet_dir: PathBuf,
    /// Where the checkpoint is kept.
    pub state_dir: PathBuf,
    /// Where the container runtime looks for generated CDI files.
    pub cdi_dir: PathBuf,
    /// Where Multus looks for device plugins' device-info files.
    pub device_info_dir: PathBuf,
    /// Where to serve probes, metrics and `top`, if anywhere.
    pub listen: Option<SocketAddr>,
}

/// This node's RailNode, if it has one.
type OwnNode = railkeeper_crds::mirror::Mirror<DeserializeGuard<RailNode>>;

/// Runs until a part of the agent cannot go on. The API server may be away for any of that time.
pub async fn run(client: Client, options: Options) -> Result<()> {
    let Options { node, pod, kubelet_dir, state_dir, cdi_dir, device_info_dir, listen } = options;
    let listener = match listen {
        Some(address) => Some(TcpListener::bind(address).await.with_context(|| {
            format!("cannot listen on {address}: choose a free port with the chart's monitoring.port")
        })?),
        None => None,
    };
    let kubelet = KubeletDir(kubelet_dir);
    let stored = Checkpoint::load(&state_dir);
    let mut ledger = stored.ledger();
    let cdi = CdiFolder::open(cdi_dir.clone(), &mut ledger.bookings);
    let desk = Desk::new(Allocator { ledger, ..Allocator::default() });

    let api = Api::all(client.clone());
    let own_node = OwnNode::new(api.clone(), Config::default().fields(&format!("metadata.name={node}")));
    // Another plugin's device IDs mean nothing without the inventory, so the first scan comes first.
    let discovery = Discovery::start(stored.known.clone(), desk.clone()).await?;
    let known = discovery.known();
    let outcome = discovery.outcome();
    let (pods, live_pods) = watch::channel(None);
    let unserved = Unserved::default();
    let dra = Dra {
        client: client.clone(),
        node: node.clone(),
        own_node: own_node.clone(),
        kubelet: kubelet.clone(),
        cdi,
        desk: desk.clone(),
        outcome: outcome.clone(),
        unserved: unserved.clone(),
    };
    let monitor = Monitor::new(&node, "/".into(), desk.clone(), outcome.clone(), unserved.subscribe());

    tokio::select! {
        Some(never) = async { Some(monitor.serve(listener?).await) } => match never {},
        result = discovery.run(node.clone(), own_node.clone()) => result,
        result = holders::track(kubelet.clone(), pod, desk.clone(), live_pods.clone()) => result,
        result = kubelet::registration::serve(kubelet, device_info_dir, desk.clone(), unserved.clone()) => result,
        result = kubelet::cdi_names::keep(cdi_dir, desk.clone()) => result,
        result = dra.run(known.clone()) => result,
        result = checkpoint::keep(state_dir, stored, desk.clone(), known) => result,
        result = status::report(api, &node, own_node, desk.clone(), outcome, unserved.subscribe()) => result,
        result = alarms::raise(client.clone(), &node, desk, live_pods) => result,
        never = pods::watch(client, &node, pods) => match never {},
    }
}
