//! What a container is given for its units: device nodes and environment.

use std::collections::{BTreeMap, BTreeSet};

use serde::{Deserialize, Serialize};

use super::{Layout, Resource, Unit};
use crate::{
    cpus::CpuSet,
    ids::RailId,
    inventory::{Health, Rail},
    pool::Mode,
};

const RDMA_CM: &str = "/dev/infiniband/rdma_cm";

/// What the holder of one unit was given. It outlives the policy that the unit came from.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Claim {
    pub mode: Mode,
    pub rails: Vec<GrantedRail>,
    /// The other rails of its domain at the time, on which an Isolated holder was promised no heavy job.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub reserves: Vec<RailId>,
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

impl Claim {
    pub(super) fn of(layout: &Layout, mode: Mode, unit: &Unit) -> Self {
        let rails: Vec<GrantedRail> =
            layout.rails(&unit.rails).filter(|rail| rail.health != Health::Unused).map(Into::into).collect();
        let domain = layout.domain_of(unit.rails[0].pci).filter(|_| mode == Mode::Isolated);
        let reserves = (domain.iter())
            .flat_map(|domain| &layout.inventory.domains[*domain].rails)
            .filter(|id| rails.binary_search_by_key(*id, |rail| rail.id).is_err())
            .copied()
            .collect();
        Self { mode, rails, reserves }
    }
}

/// The answer to one container's request for one resource.
#[derive(Debug, Clone, Default, PartialEq)]
pub struct ContainerGrant {
    /// The name of the pool, with its number if it has one.
    pub label: String,
    pub device_nodes: BTreeSet<String>,
    pub environment: BTreeMap<String, String>,
    /// By unit.
    pub claims: BTreeMap<String, Claim>,
}

/// What a pool's variables start with: `RAILKEEPER_HEAVY_0` for `heavy-0`.
pub(super) fn variable_prefix(label: &str) -> String {
    format!("RAILKEEPER_{}", label.to_ascii_uppercase().replace('-', "_"))
}

impl ContainerGrant {
    pub(super) fn of(layout: &Layout, resource: &Resource, units: &[&Unit]) -> Self {
        let claims: BTreeMap<String, Claim> =
            units.iter().map(|unit| (unit.id.clone(), Claim::of(layout, resource.mode, unit))).collect();
        let ids: BTreeSet<RailId> =
            claims.values().flat_map(|claim| &claim.rails).map(|rail| rail.id).collect();
        let rails: Vec<&Rail> = ids.into_iter().filter_map(|id| layout.inventory.rail(id)).collect();

        let mut device_nodes: BTreeSet<String> =
            rails.iter().filter_map(|rail| rail.verbs_node.clone()).collect();
        if resource.management_nodes {
            device_nodes.extend(rails.iter().flat_map(|rail| rail.management_nodes.clone()));
        }
        if layout.inventory.rdma_cm {
            device_nodes.insert(RDMA_CM.to_owned());
        }

        let prefix = variable_prefix(&resource.label);
        let names = rails.iter().map(|rail| rail.name()).collect::<Vec<_>>().join(",");
        let mut environment = BTreeMap::new();
        if resource.mode.is_exclusive() {
            let cpus: CpuSet = units.iter().flat_map(|unit| unit.cpus.0.iter().copied()).collect();
            environment.insert(format!("{prefix}_CPUS"), cpus.to_string());
            // The variables of two resources would overwrite each other, and leave a job on part of its rails.
            if layout.resources.iter().filter(|other| other.mode.is_exclusive()).count() == 1 {
                environment
                    .extend(library_variables(&rails, &names).map(|(name, value)| (name.to_owned(), value)));
            }
        }
        environment.insert(format!("{prefix}_DEVICES"), names);
        Self { label: resource.label.clone(), device_nodes, environment, claims }
    }
}

fn library_variables(rails: &[&Rail], names: &str) -> [(&'static str, String); 7] {
    let mut devices: Vec<&str> = rails.iter().map(|rail| rail.device.as_str()).collect();
    devices.dedup();
    [
        // Without the `=`, NCCL takes mlx5_1 to mean mlx5_10 as well.
        ("NCCL_IB_HCA", format!("={names}")),
        ("UCX_NET_DEVICES", names.to_owned()),
        ("NVSHMEM_HCA_LIST", names.to_owned()),
        ("MV2_IBA_HCA", devices.join(":")),
        ("MV2_NUM_HCAS", devices.len().to_string()),
        ("MVP_IBA_HCA", devices.join(":")),
        ("MVP_NUM_HCAS", devices.len().to_string()),
    ]
}
