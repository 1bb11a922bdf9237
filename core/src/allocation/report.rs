//! A node's account of its rails, pools and holders, as its RailNode shows it. Every list is bounded.

use std::{
    collections::{BTreeMap, BTreeSet},
    ops::Not,
};

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::{Allocator, Availability, MACVLANS_PER_PORT, OfferedResource, PodName, Resource};
use crate::{
    benchmark::Card,
    ids::{DomainId, NumaNode, PciAddress, RailId},
    inventory::{Domain, Health, Rail},
    machine::Fault,
    pool::{Api, Mode, PROBE},
    rate::Gbps,
};

const MOST_RAILS: usize = 1280;
const MOST_HOLDERS: usize = 1280;
const MOST_GPUS: usize = 16;
const MOST_NOTES: usize = 128;

#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase", default)]
pub struct NodeReport {
    /// The node in a few numbers.
    pub summary: Summary,
    /// Every RDMA port, in PCI order, up to 1,280.
    pub rails: Vec<RailReport>,
    /// The groups of rails that cannot all run at full rate at once.
    pub domains: Vec<Domain>,
    /// What the node advertises to the kubelet.
    pub resources: Vec<ResourceReport>,
    /// The pools that select no rail on this node.
    pub empty_pools: Vec<String>,
    /// What a pool selects and does not offer, and why. Up to 128 entries.
    pub not_offered: Vec<NotOffered>,
    /// Who has which rails, up to 1,280 entries.
    pub holders: Vec<HolderReport>,
    /// What may go wrong with the pools as they are.
    pub cautions: Vec<String>,
    /// How many logical CPUs make one physical core.
    pub threads_per_core: usize,
}

#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase", default)]
pub struct Summary {
    /// RDMA ports on the node.
    pub rails: usize,
    /// Rails that were up and have failed.
    pub failed_rails: usize,
    /// Contention domains.
    pub domains: usize,
    /// Free and total units of each pool, such as `heavy 1/2, light 128/128`.
    pub free: String,
}

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct RailReport {
    /// Its PCI address and port.
    pub id: RailId,
    /// Its RDMA device and port, such as `mlx5_0:1`.
    pub name: String,
    /// The contention domain that it is in.
    pub domain: DomainId,
    /// Active, Failed, Quarantined, Unused if its port has never been up, or InPod while a pod's namespace hides it.
    pub state: RailState,
    /// Why it has failed.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub failure: Option<String>,
    /// Its position among the rails that the pools select. Many fabrics connect only rails of one plane.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub plane: Option<u32>,
    /// The Isolated or Spread pool that it belongs to.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub pool: Option<String>,
    /// Benchmark workers get it through railkeeper.dev/probe.
    #[serde(default, skip_serializing_if = "Not::not")]
    pub probed: bool,
    /// For a virtual function, the port that carries its traffic.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub physical_port: Option<RailId>,
    /// Its NUMA node.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub numa: Option<NumaNode>,
    /// The PCIe switch that it is under.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub switch: Option<PciAddress>,
    /// The rate that it should reach alone, in Gb/s.
    #[serde(default, rename = "expectedGbps", skip_serializing_if = "Option::is_none")]
    pub expected: Option<Gbps>,
    /// What is printed on its card. Of the virtual functions of one port, only the first has it.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub card: Option<Card>,
    /// The GPUs that are nearest to it.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub gpus: Vec<PciAddress>,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub enum RailState {
    Active,
    Unused,
    InPod,
    Quarantined,
    Failed,
}

#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase", default)]
pub struct ResourceReport {
    /// The name that pods request, or `claim:POOL` for a DRA pool.
    pub name: String,
    /// The pool that it comes from.
    pub pool: String,
    /// What its variables in a container start with.
    pub variable_prefix: String,
    /// The pool's mode.
    pub mode: Mode,
    /// How pods ask for it.
    pub api: Api,
    /// Units on offer, held or not.
    pub units: usize,
    /// Units that the scheduler can still place pods on.
    pub free: usize,
    /// Healthy units that it cannot, because a holder of a unit that is no longer on offer counts against them.
    pub stranded: usize,
    /// The first NIC of each unit on offer, with VFs given once by their physical function. Up to 128.
    pub cards: Vec<PciAddress>,
    /// The most ports in use that one unit has, with the VFs of a port counted once.
    pub rails_per_unit: usize,
}

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct NotOffered {
    /// The pool that selects the rails.
    pub pool: String,
    /// The rails, by PCI address and port. Up to 128.
    pub rails: Vec<RailId>,
    /// Why they are not on offer.
    pub reason: String,
}

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct HolderReport {
    /// The pod. It is left out for the moment between a grant and the kubelet's record of it.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub pod: Option<PodName>,
    /// The resource that it requested.
    pub resource: String,
    /// The device ID that the kubelet gave it.
    pub unit: String,
    /// How it holds its rails.
    pub mode: Mode,
    /// The rails, by PCI address and port. Up to 128.
    pub rails: Vec<RailId>,
    /// Another device plugin gave them out.
    #[serde(default, skip_serializing_if = "Not::not")]
    pub other_plugin: bool,
}

impl NodeReport {
    pub fn of(allocator: &Allocator, planes: &BTreeMap<RailId, u32>) -> Self {
        let Allocator { layout, ledger } = allocator;
        let inventory = &layout.inventory;
        let offer = allocator.offer();
        let offered = || {
            layout.resources.iter().filter_map(|resource| Some((resource, offer.resource(&resource.name)?)))
        };
        let resources: Vec<_> =
            offered().map(|(resource, offered)| count(allocator, resource, offered)).collect();

        let kept_back = offered().flat_map(|(resource, offered)| {
            resource.units.iter().zip(&offered.units).filter_map(|(unit, offered)| {
                match &offered.availability {
                    Availability::Healthy => None,
                    Availability::Unhealthy(reason) | Availability::Withheld(reason) => {
                        Some((&resource.pool, &unit.rails, reason))
                    }
                }
            })
        });
        let mut not_offered: Vec<_> = layout
            .left_out
            .iter()
            .map(|left| (&left.pool, &left.rails, &left.reason))
            .chain(kept_back)
            .collect();
        // The slots of one NIC all have the same story.
        not_offered.dedup();

        let exclusive =
            layout.resources.iter().filter(|resource| resource.mode.is_exclusive() && !resource.is_probe());
        let pools = exclusive
            .flat_map(|resource| {
                resource.units.iter().flat_map(|unit| &unit.rails).map(|rail| (rail, &resource.pool))
            })
            .collect();
        let probed: BTreeSet<&RailId> = layout
            .resource(PROBE)
            .iter()
            .flat_map(|probe| &probe.units)
            .flat_map(|unit| &unit.rails)
            .collect();
        let holders = ledger.all().map(|(key, hold)| HolderReport {
            pod: hold.pod.clone(),
            resource: key.resource.clone(),
            unit: key.id.clone(),
            mode: hold.allotment.mode,
            rails: hold.allotment.rails.iter().take(MOST_NOTES).map(|rail| rail.id).collect(),
            other_plugin: hold.foreign,
        });
        Self {
            summary: Summary {
                rails: inventory.rails.len(),
                failed_rails: inventory
                    .rails
                    .iter()
                    .filter(|rail| rail.fault.is_some_and(Fault::is_failure))
                    .count(),
                domains: inventory.domains.len(),
                free: free_by_pool(&resources),
            },
            rails: inventory
                .rails
                .iter()
                .take(MOST_RAILS)
                .map(|rail| RailReport { probed: probed.contains(&rail.id), ..RailReport::of(rail, planes, &pools) })
                .collect(),
            domains: inventory.domains.iter().take(MOST_RAILS).cloned().collect(),
            resources,
            empty_pools: layout.empty_pools.clone(),
            not_offered: (not_offered.into_iter().take(MOST_NOTES))
                .map(|(pool, rails, reason)| NotOffered {
                    pool: pool.clone(),
                    rails: rails.iter().take(MOST_NOTES).copied().collect(),
                    reason: reason.clone(),
                })
                .collect(),
            holders: holders.take(MOST_HOLDERS).collect(),
            cautions: (layout.crowded_ports().take(MOST_NOTES))
                .map(|rail| {
                    format!(
                        "{} has more slots than its GID table has room for pods with a macvlan, which is about \
                         {MACVLANS_PER_PORT}: lower slots, unless the pods use the host's network",
                        rail.name()
                    )
                })
                .collect(),
            threads_per_core: inventory.cores.iter().map(|core| core.0.len()).max().unwrap_or(1),
        }
    }

    pub fn rail(&self, id: RailId) -> Option<&RailReport> {
        self.rails.binary_search_by_key(&id, |rail| rail.id).ok().map(|index| &self.rails[index])
    }
}

impl RailReport {
    fn of(rail: &Rail, planes: &BTreeMap<RailId, u32>, pools: &BTreeMap<&RailId, &String>) -> Self {
        let (state, failure) = match &rail.health {
            Health::Active => (RailState::Active, None),
            Health::Unused => (RailState::Unused, None),
            Health::Failed(_) if rail.fault == Some(Fault::InPodNamespace) => (RailState::InPod, None),
            Health::Failed(_) if rail.is_quarantined() => (RailState::Quarantined, None),
            Health::Failed(reason) => (RailState::Failed, Some(reason.clone())),
        };
        Self {
            id: rail.id,
            name: rail.name(),
            domain: rail.domain.clone(),
            state,
            failure,
            plane: planes.get(&rail.id).copied(),
            pool: pools.get(&rail.id).copied().cloned(),
            probed: false,
            physical_port: Some(rail.physical_port).filter(|port| *port != rail.id),
            numa: rail.numa,
            switch: rail.switch,
            expected: rail.expected,
            card: None,
            gpus: rail.gpus.iter().take(MOST_GPUS).copied().collect(),
        }
    }
}

fn count(allocator: &Allocator, resource: &Resource, offered: &OfferedResource) -> ResourceReport {
    let healthy: Vec<_> = (resource.units.iter().zip(&offered.units))
        .filter_map(|(unit, offered)| (offered.availability == Availability::Healthy).then_some(unit))
        .collect();
    let unheld = healthy.iter().filter(|unit| !allocator.ledger.is_held(resource, unit)).count();
    let free = match resource.api {
        // The scheduler subtracts every holder from the healthy count, whichever unit it has.
        Api::DevicePlugin => {
            let holders = allocator.ledger.holds.keys().filter(|key| key.resource == resource.name);
            healthy.len().saturating_sub(holders.count())
        }
        Api::Dra => unheld,
    };
    let first_rails = healthy.iter().filter_map(|unit| allocator.layout.rails(&unit.rails).next());
    let cards: BTreeSet<_> = first_rails.map(|rail| rail.physical_port.pci).collect();
    let ports = |rails| -> BTreeSet<RailId> {
        let cabled = allocator.layout.rails(rails).filter(|rail| rail.health != Health::Unused);
        cabled.map(|rail| rail.physical_port).collect()
    };
    ResourceReport {
        name: resource.name.clone(),
        pool: resource.pool.clone(),
        variable_prefix: super::grant::variable_prefix(&resource.label),
        mode: resource.mode,
        api: resource.api,
        units: healthy.len(),
        free,
        stranded: unheld - free,
        cards: cards.into_iter().take(MOST_NOTES).collect(),
        rails_per_unit: healthy.iter().map(|unit| ports(&unit.rails).len()).max().unwrap_or(0),
    }
}

fn free_by_pool(resources: &[ResourceReport]) -> String {
    let pools =
        resources.chunk_by(|a, b| a.pool == b.pool).filter(|pool| pool[0].name != PROBE).map(|pool| {
            let (free, units) =
                pool.iter().fold((0, 0), |sum, resource| (sum.0 + resource.free, sum.1 + resource.units));
            format!("{} {free}/{units}", pool[0].pool)
        });
    pools.collect::<Vec<_>>().join(", ")
}
