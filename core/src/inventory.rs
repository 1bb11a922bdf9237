//! What a node has, seen through a policy: its rails, and the domains that they form.

use std::collections::BTreeSet;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::{
    benchmark::Cause,
    cpus::CpuSet,
    ids::{DomainId, NumaNode, PciAddress, RailId},
    machine::{Fault, LinkType, PartitionKey, PciId},
    rate::Gbps,
};

/// A node's rails and domains. Every rail is in exactly one domain.
#[derive(Debug, Clone, Default, PartialEq)]
pub struct Inventory {
    /// In PCI order.
    pub rails: Vec<Rail>,
    /// In the PCI order of their first rails.
    pub domains: Vec<Domain>,
    /// The logical CPUs of each physical core.
    pub cores: Vec<CpuSet>,
    /// Whether the node has `/dev/infiniband/rdma_cm`.
    pub rdma_cm: bool,
}

/// A rail that is kept out of every pool.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct Quarantine {
    /// Its PCI address and port, such as 0000:43:00.0/1.
    pub rail: RailId,
    /// Why, for whoever wonders where its unit has gone.
    #[schemars(length(min = 1, max = 256))]
    pub reason: String,
    /// What a policy's benchmark found. A pass lifts such a quarantine. One without this is an administrator's.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub cause: Option<Cause>,
}

/// Rails that benchmarks have found to contend, though the topology shows no shared link.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct LearntDomain {
    /// By PCI address and port.
    pub rails: Vec<RailId>,
    /// How many runs have found it. It takes two.
    pub runs: u32,
}

impl LearntDomain {
    pub fn is_confirmed(&self) -> bool {
        self.runs >= 2
    }

    /// What is known after a run that found some groups. A lone sighting is dropped if its rails have now passed.
    pub fn after(known: &[Self], found: &[Vec<RailId>], passed: &BTreeSet<RailId>) -> Vec<Self> {
        let is_disputed = |domain: &Self| {
            let overlaps = |rails: &Vec<RailId>| {
                *rails != domain.rails && rails.iter().any(|rail| domain.rails.contains(rail))
            };
            found.iter().any(overlaps)
                || !found.contains(&domain.rails) && domain.rails.iter().all(|rail| passed.contains(rail))
        };
        let mut domains: Vec<Self> =
            known.iter().filter(|it| it.is_confirmed() || !is_disputed(it)).cloned().collect();
        for rails in found {
            match domains.iter_mut().find(|domain| domain.rails == *rails) {
                Some(domain) => domain.runs = 2,
                None => domains.push(Self { rails: rails.clone(), runs: 1 }),
            }
        }
        domains
    }
}

impl Inventory {
    /// Merges the domains that each confirmed group has a rail in.
    pub fn learn(&mut self, learnt: &[LearntDomain]) {
        for group in learnt.iter().filter(|group| group.is_confirmed()) {
            let is_touched = |domain: &Domain| domain.rails.iter().any(|rail| group.rails.contains(rail));
            let touched: Vec<&Domain> = self.domains.iter().filter(|domain| is_touched(domain)).collect();
            let [first, _, ..] = touched[..] else { continue };
            let merged = Domain {
                id: first.id.clone(),
                rails: Vec::from_iter(BTreeSet::from_iter(
                    touched.iter().flat_map(|domain| domain.rails.clone()),
                )),
                reason: "two benchmarks found that they share a link which the topology does not show"
                    .to_owned(),
                uplink: None,
            };
            for rail in self.rails.iter_mut().filter(|rail| merged.rails.binary_search(&rail.id).is_ok()) {
                rail.domain = merged.id.clone();
            }
            self.domains.retain(|domain| !is_touched(domain));
            self.domains.push(merged);
            self.domains.sort_by_key(|domain| domain.rails[0]);
        }
    }

    /// Takes the rails out of service, with their VFs. Their holders are not disturbed.
    pub fn quarantine(&mut self, quarantines: &[Quarantine]) {
        for rail in self.rails.iter_mut().filter(|rail| rail.health == Health::Active) {
            if let Some(quarantine) =
                quarantines.iter().find(|it| [rail.id, rail.physical_port].contains(&it.rail))
            {
                rail.health = Health::Failed(format!("it is quarantined: {}", quarantine.reason));
            }
        }
    }

    pub fn rail(&self, id: RailId) -> Option<&Rail> {
        let index = self.rails.binary_search_by_key(&id, |rail| rail.id).ok()?;
        Some(&self.rails[index])
    }
}

/// One port of one RDMA device.
#[derive(Debug, Clone, PartialEq)]
pub struct Rail {
    pub id: RailId,
    /// The RDMA device's name, such as `mlx5_0`.
    pub device: String,
    pub domain: DomainId,
    pub numa: Option<NumaNode>,
    pub local_cpus: CpuSet,
    /// The upstream port of the nearest PCIe switch above it.
    pub switch: Option<PciAddress>,
    /// The function that owns the port, if this is a virtual function.
    pub physical_function: Option<PciAddress>,
    /// The lowest of the port's payload rate and that of each PCIe link above it.
    pub expected: Option<Gbps>,
    /// The nearest GPUs.
    pub gpus: Vec<PciAddress>,
    pub health: Health,
    /// Such as `/dev/infiniband/uverbs0`. A rail that has none cannot be handed out.
    pub verbs_node: Option<String>,
    /// The paths of its `umad` and `issm` nodes.
    pub management_nodes: Vec<String>,
    /// What is behind [`Health::Failed`], unless a quarantine is. Not every fault is a reason to alarm the holder.
    pub fault: Option<Fault>,
    /// The port that carries its traffic: its own, unless it is a virtual function.
    pub physical_port: RailId,
    /// Its number among its physical function's virtual functions.
    pub vf_index: Option<u16>,
    /// Whether its function has virtual functions, be they rails or not.
    pub has_vfs: bool,
    /// Whether its netdev has a default route of the node.
    pub has_default_route: bool,
    pub partition_key: Option<PartitionKey>,
    pub acpi_index: Option<u32>,
    pub vendor: Option<PciId>,
    /// The PCI device ID.
    pub model: Option<PciId>,
    pub driver: Option<String>,
    pub netdev: Option<String>,
    pub link_type: Option<LinkType>,
    /// The highest nominal rate seen on its port.
    pub rate: Option<Gbps>,
    /// The payload rate of its card's PCIe link.
    pub card_link: Option<Gbps>,
    /// Whether it shares a switch with a GPU.
    pub near_gpu: bool,
}

impl Rail {
    /// Whether a quarantine is all that keeps it out of service.
    pub fn is_quarantined(&self) -> bool {
        matches!(self.health, Health::Failed(_)) && self.fault.is_none()
    }

    /// The name that libraries take, such as `mlx5_0:1`.
    pub fn name(&self) -> String {
        format!("{}:{}", self.device, self.id.port)
    }
}

/// Whether a rail can be given to a job.
#[derive(Debug, Clone, PartialEq, Eq)]
pub enum Health {
    /// Its port is up. A topology file, which cannot say, gives this too.
    Active,
    /// Its port has never been up: most likely it has no cable.
    Unused,
    /// It was up and has failed, for this reason.
    Failed(String),
}

/// Rails that cannot all run at full rate at once.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct Domain {
    /// The PCI address of the shared link, or another name for what the rails share.
    pub id: DomainId,
    /// The rails in it, by PCI address and port.
    pub rails: Vec<RailId>,
    /// Why these rails are one domain.
    pub reason: String,
    /// What the rails can carry in total, in Gb/s, if that is known.
    #[serde(default, rename = "uplinkGbps", skip_serializing_if = "Option::is_none")]
    pub uplink: Option<Gbps>,
}
