//! What a container is given for its units: device nodes and environment.

use std::{
    collections::{BTreeMap, BTreeSet},
    ops::Not,
};

use serde::{Deserialize, Serialize};

use super::{Allocator, Layout, Resource, Unit, libraries, multus};
use crate::{
    cpus::CpuSet,
    ids::RailId,
    inventory::{Health, Inventory, Rail},
    machine::RDMA_CM,
    pool::Mode,
};

/// What the holder of one unit was given. It outlives the policy that the unit came from.
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Allotment {
    pub mode: Mode,
    pub rails: Vec<GrantedRail>,
    /// The other rails of its domain at the time, on which an Isolated holder was promised no heavy job.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub reserves: Vec<RailId>,
    #[serde(default)]
    pub cpus: CpuSet,
    #[serde(default, skip_serializing_if = "Not::not")]
    pub management_nodes: bool,
    /// The kubelet was given its device nodes by their CDI names.
    #[serde(default, skip_serializing_if = "Not::not")]
    pub cdi: bool,
}

/// A rail, with the names under which its holder knows it.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct GrantedRail {
    pub id: RailId,
    pub name: String,
    pub verbs_node: Option<String>,
}

impl From<&Rail> for GrantedRail {
    fn from(rail: &Rail) -> Self {
        Self { id: rail.id, name: rail.name(), verbs_node: rail.verbs_node.clone() }
    }
}

impl Allotment {
    pub(super) fn of(layout: &Layout, resource: &Resource, unit: &Unit) -> Self {
        let Resource { mode, management_nodes, .. } = *resource;
        let rails: Vec<GrantedRail> =
            layout.rails(&unit.rails).filter(|rail| rail.health != Health::Unused).map(Into::into).collect();
        let domain = layout.domain_of(unit.rails[0].pci).filter(|_| mode == Mode::Isolated);
        let reserves = (domain.iter())
            .flat_map(|domain| &layout.inventory.domains[*domain].rails)
            .filter(|id| rails.binary_search_by_key(*id, |rail| rail.id).is_err())
            .copied()
            .collect();
        Self { mode, rails, reserves, cpus: unit.cpus.clone(), management_nodes, cdi: resource.handover.cdi }
    }
}

/// What is put into a container.
#[derive(Debug, Clone, Default, PartialEq)]
pub struct Access {
    pub device_nodes: BTreeSet<String>,
    pub environment: BTreeMap<String, String>,
}

/// The answer to one container's request for one resource.
#[derive(Debug, Clone, Default, PartialEq)]
pub struct ContainerGrant {
    /// The name of the pool, with its number if it has one.
    pub label: String,
    pub access: Access,
    /// By unit.
    pub allotments: BTreeMap<String, Allotment>,
}

/// What a pool's variables start with: `RAILKEEPER_HEAVY_0` for `heavy-0`.
pub(super) fn variable_prefix(label: &str) -> String {
    format!("RAILKEEPER_{}", label.to_ascii_uppercase().replace('-', "_"))
}

impl Access {
    /// By today's names for the rails, which a reboot may have changed since they were allotted.
    pub(super) fn to(inventory: &Inventory, label: &str, allotments: &[&Allotment]) -> Self {
        let rails = rails_of(inventory, allotments);
        let management = allotments.iter().any(|allotment| allotment.management_nodes);
        let device_nodes = device_nodes(inventory, &rails, management).map(str::to_owned).collect();
        let prefix = variable_prefix(label);
        let mut environment = BTreeMap::from([(format!("{prefix}_DEVICES"), names(&rails))]);
        if allotments.iter().any(|allotment| allotment.mode.is_exclusive()) {
            let cpus: CpuSet =
                allotments.iter().flat_map(|allotment| allotment.cpus.0.iter().copied()).collect();
            environment.insert(format!("{prefix}_CPUS"), cpus.to_string());
        }
        Self { device_nodes, environment }
    }
}

impl ContainerGrant {
    pub(super) fn of(layout: &Layout, resource: &Resource, units: &[&Unit]) -> Self {
        let allotments: BTreeMap<String, Allotment> =
            units.iter().map(|unit| (unit.id.clone(), Allotment::of(layout, resource, unit))).collect();
        let all: Vec<&Allotment> = allotments.values().collect();
        let mut access = Access::to(&layout.inventory, &resource.label, &all);
        let rails = rails_of(&layout.inventory, &all);
        // The variables of two resources would overwrite each other, and leave a job on part of its rails.
        let exclusive =
            layout.resources.iter().filter(|other| other.mode.is_exclusive() && !other.is_probe());
        if resource.handover.library_variables && resource.mode.is_exclusive() && exclusive.count() == 1 {
            access.environment.extend(libraries::variables(&rails));
        }
        if resource.handover.multus {
            access.environment.extend(multus::variables(&resource.name, &rails, &access.device_nodes));
        }
        Self { label: resource.label.clone(), access, allotments }
    }
}

impl Allocator {
    /// The device nodes that a container may ask the runtime for by CDI name: those on offer so, and those of
    /// holders, whose containers may restart after their pool has changed.
    pub fn cdi_nodes(&self) -> BTreeSet<&str> {
        let Self { layout, ledger } = self;
        let offered = layout.resources.iter().filter(|resource| resource.handover.cdi).flat_map(|resource| {
            resource.units.iter().flat_map(|unit| &unit.rails).map(|id| (*id, resource.management_nodes))
        });
        let allotments = ledger.holds.values().map(|hold| &hold.allotment).filter(|allotment| allotment.cdi);
        let held = allotments.flat_map(|it| it.rails.iter().map(|rail| (rail.id, it.management_nodes)));
        let wanted: BTreeSet<(RailId, bool)> = offered.chain(held).collect();
        let mut nodes = BTreeSet::new();
        for (id, management) in wanted {
            nodes.extend(device_nodes(&layout.inventory, layout.inventory.rail(id).as_slice(), management));
        }
        nodes
    }
}

fn device_nodes<'a>(
    inventory: &Inventory,
    rails: &[&'a Rail],
    management: bool,
) -> impl Iterator<Item = &'a str> {
    let own = rails.iter().copied().flat_map(move |rail| {
        rail.verbs_node.iter().chain(rail.management_nodes.iter().filter(move |_| management))
    });
    own.map(String::as_str).chain(inventory.rdma_cm.then_some(RDMA_CM))
}

fn rails_of<'a>(inventory: &'a Inventory, allotments: &[&Allotment]) -> Vec<&'a Rail> {
    let ids: BTreeSet<RailId> =
        allotments.iter().flat_map(|allotment| &allotment.rails).map(|rail| rail.id).collect();
    ids.into_iter().filter_map(|id| inventory.rail(id)).collect()
}

pub(super) fn names(rails: &[&Rail]) -> String {
    rails.iter().map(|rail| rail.name()).collect::<Vec<_>>().join(",")
}
