//! What the kubelet and the API server say about who has which device.

use std::{collections::BTreeMap, fmt};

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::{Allotment, UnitKey};
use crate::{
    ids::PciAddress,
    inventory::{Inventory, Rail},
    pool::Mode,
};

/// A pod, by namespace and name.
#[derive(Debug, Clone, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize, JsonSchema)]
pub struct PodName {
    /// Its namespace.
    pub namespace: String,
    /// Its name.
    pub name: String,
}

impl PodName {
    /// A holder, in a sentence. A grant has no pod until the kubelet has recorded it.
    pub fn in_words(pod: Option<&Self>) -> String {
        pod.map_or("a starting pod".to_owned(), |pod| format!("pod {pod}"))
    }
}

impl fmt::Display for PodName {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}/{}", self.namespace, self.name)
    }
}

/// One look at the three witnesses. Each is `None` when it could not be asked, and none is enough alone.
#[derive(Debug, Clone, Default)]
pub struct Evidence {
    /// The kubelet's checkpoint. It covers init containers and outlasts a restart, but keeps ended pods.
    pub assignments: Option<Vec<Assignment>>,
    /// The node's unfinished pods, by UID, from the API server.
    pub live_pods: Option<BTreeMap<String, PodName>>,
    /// The PodResources API. It is current, but leaves out init containers.
    pub listing: Option<Listing>,
}

/// The devices of one resource that the kubelet gave to one container.
#[derive(Debug, Clone, Default, PartialEq)]
pub struct Assignment {
    pub pod_uid: String,
    pub resource: String,
    pub ids: Vec<String>,
    /// By unit, if the answer that the kubelet stored was ours.
    pub allotments: BTreeMap<String, Allotment>,
    /// The RDMA device nodes in that answer, or their whole folder.
    pub rdma_nodes: Vec<String>,
}

#[derive(Debug, Clone, Default)]
pub struct Listing {
    /// A restarted kubelet lists no pods until it has heard from the API server.
    pub synced: bool,
    pub devices: Vec<(UnitKey, PodName)>,
}

/// A pod that has RDMA devices from another plugin, under IDs that do not say which rails they are.
#[derive(Debug, Clone, PartialEq, Eq, PartialOrd, Ord)]
pub struct Untraced {
    pub resource: String,
    pub pod: Option<PodName>,
    pub rdma_nodes: Vec<String>,
}

/// Finds the rails that another plugin's device ID stands for.
pub(super) struct Tracer<'a> {
    inventory: &'a Inventory,
    by_name: BTreeMap<&'a str, PciAddress>,
}

impl<'a> Tracer<'a> {
    pub fn new(inventory: &'a Inventory) -> Self {
        let by_name = inventory.rails.iter().map(|rail| (rail.device.as_str(), rail.id.pci)).collect();
        Self { inventory, by_name }
    }

    /// An ID that is a PCI address or an RDMA device's name holds that function as a Spread unit would.
    pub fn allotment(&self, id: &str) -> Option<Allotment> {
        let function = id.parse().ok().or_else(|| self.by_name.get(id).copied())?;
        let rails = &self.inventory.rails;
        let ports = rails[rails.partition_point(|rail| rail.id.pci < function)..].iter();
        let rails: Vec<_> =
            ports.take_while(|rail: &&Rail| rail.id.pci == function).map(Into::into).collect();
        (!rails.is_empty()).then_some(Allotment { mode: Mode::Spread, rails, ..Allotment::default() })
    }
}
