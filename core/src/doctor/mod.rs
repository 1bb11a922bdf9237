//! What keeps RDMA from working, or from running at full rate, on a host or in a pod. Each finding has its fix.

mod access;
mod network;
mod pcie;
mod placement;
#[cfg(test)]
mod tests;

use std::collections::{BTreeMap, BTreeSet};

use serde::Serialize;

use crate::{
    benchmark::gid::Gid,
    cpus::CpuSet,
    ids::{PciAddress, RailId},
    machine::{Machine, Port},
};

/// What there is to examine. What could not be read is absent.
#[derive(Debug, Clone, Default)]
pub struct Facts {
    pub machine: Machine,
    pub in_pod: bool,
    /// The kernel modules that are loaded.
    pub modules: BTreeSet<String>,
    /// What came of opening each device node, by its path. A captured machine has none to try.
    pub device_nodes: Option<BTreeMap<String, Opening>>,
    /// The process that is asking.
    pub own: Option<Process>,
    /// The container runtime, by name, whose limits every container inherits.
    pub runtime: Option<(String, Process)>,
    pub gids: BTreeMap<RailId, Vec<Gid>>,
    /// The value of `NCCL_IB_GID_INDEX`.
    pub forced_gid: Option<u8>,
    pub links: BTreeMap<PciAddress, Link>,
    /// Whether each bridge sends peer-to-peer traffic up to the root complex.
    pub redirects: BTreeMap<PciAddress, bool>,
    /// Whether the IOMMU translates each function's DMA.
    pub translated: BTreeSet<PciAddress>,
    pub numa_nodes: usize,
    /// The running kubelet's policies, or why they cannot be told.
    pub kubelet: Option<Result<Kubelet, String>>,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Opening {
    Opened,
    Missing,
    /// The file's mode keeps this user out.
    Denied,
    /// The container's device cgroup does.
    Forbidden,
}

#[derive(Debug, Clone, Default, PartialEq)]
pub struct Process {
    /// In bytes. `None` is unlimited.
    pub memlock: Option<u64>,
    pub has_ipc_lock: bool,
    /// Whether it would have the capability if it were root.
    pub may_have_ipc_lock: bool,
    pub cpus: CpuSet,
}

/// A PCIe link as it has trained, and at its best: gigatransfers a second, and lanes.
#[derive(Debug, Clone, Copy, PartialEq)]
pub struct Link {
    pub now: (f64, u32),
    pub best: (f64, u32),
}

#[derive(Debug, Clone, PartialEq)]
pub struct Kubelet {
    pub cpu_policy: String,
    pub topology_policy: String,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Serialize)]
pub enum Status {
    /// RDMA does not work, or cannot reach its rate.
    Failed,
    /// It costs some jobs speed.
    Warning,
    /// It cannot be told from here.
    Unknown,
    Passed,
}

#[derive(Debug, Clone, PartialEq, Serialize)]
pub struct Finding {
    pub check: &'static str,
    pub status: Status,
    pub message: String,
    pub fix: Option<String>,
}

/// What one check found.
#[derive(Default)]
struct Notes(Vec<(Status, String, Option<String>)>);

impl Notes {
    fn add(&mut self, status: Status, message: impl Into<String>, fix: impl Into<String>) {
        self.0.push((status, message.into(), Some(fix.into())));
    }

    /// One finding for all the things that have the same fault, if any has.
    fn add_for<T: ToString>(
        &mut self,
        status: Status,
        things: impl IntoIterator<Item = T>,
        fault: &str,
        fix: &str,
    ) {
        let names: Vec<String> = things.into_iter().map(|thing| thing.to_string()).collect();
        if !names.is_empty() {
            self.add(status, format!("{}: {fault}", names.join(", ")), fix);
        }
    }

    fn or_passed(&mut self, message: impl Into<String>) {
        if self.0.is_empty() {
            self.0.push((Status::Passed, message.into(), None));
        }
    }
}

type Check = fn(&Facts, &mut Notes);

const CHECKS: [(&str, Check); 11] = [
    ("modules", access::modules),
    ("device nodes", access::device_nodes),
    ("memlock", access::memlock),
    ("ports", network::ports),
    ("GIDs", network::gids),
    ("MTU", network::mtu),
    ("PCIe links", pcie::links),
    ("ACS", pcie::acs),
    ("IOMMU", pcie::iommu),
    ("kubelet", placement::kubelet),
    ("CPUs", placement::cpus),
];

/// The worst first. A check that does not apply gives nothing.
pub fn examine(facts: &Facts) -> Vec<Finding> {
    let run = |(check, examine): (&'static str, Check)| {
        let mut notes = Notes::default();
        examine(facts, &mut notes);
        notes.0.into_iter().map(move |(status, message, fix)| Finding { check, status, message, fix })
    };
    let mut findings: Vec<Finding> = CHECKS.into_iter().flat_map(run).collect();
    findings.sort_by_key(|finding| finding.status);
    findings
}

impl Facts {
    fn opening(&self, node: &str) -> Option<Opening> {
        self.device_nodes.as_ref()?.get(node).copied()
    }

    /// The ports that matter here. A pod sees all of the host's, and can use those whose device nodes it has.
    /// On a host, virtual functions are for pods to set up.
    fn ports(&self) -> impl Iterator<Item = &Port> {
        let is_vf = |port: &Port| {
            self.machine.pci.get(&port.id.pci).is_some_and(|function| function.virtual_function.is_some())
        };
        let only_vfs = self.machine.ports.iter().all(is_vf);
        self.machine.ports.iter().filter(move |port| match self.in_pod {
            true => port.verbs_node.as_ref().is_some_and(|node| self.opening(node) != Some(Opening::Missing)),
            false => only_vfs || !is_vf(port),
        })
    }
}

fn name(port: &Port) -> String {
    format!("{}:{}", port.device, port.id.port)
}
