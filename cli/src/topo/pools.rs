//! What a policy's pools would offer on an idle machine, and why they would not offer the rest.

use railkeeper_core::{
    allocation::{Availability, Layout, Ledger, Offer},
    ids::RailId,
    inventory::{Inventory, Rail},
    planes::planes,
    pool::{Mode, Pool},
};
use railkeeper_crds::RailNodeSpec;
use serde::Serialize;

use super::topology::Topology;

#[derive(Debug, Serialize)]
#[serde(rename_all = "camelCase")]
pub struct PoolRow {
    pub name: String,
    pub mode: Mode,
    /// One for each resource name: a numbered pool has several.
    pub resources: Vec<ResourceRow>,
    pub not_offered: Vec<NotOfferedRow>,
}

#[derive(Debug, Serialize)]
pub struct ResourceRow {
    pub name: String,
    pub units: usize,
    /// The rails of each unit. The slots of a Shared pool that are on the same rails appear once.
    pub rails: Vec<Vec<String>>,
}

#[derive(Debug, PartialEq, Serialize)]
pub struct NotOfferedRow {
    pub rails: Vec<String>,
    pub reason: String,
}

/// Adds the pools, and each selected rail's plane. The topology's rails begin with the inventory's.
pub fn add_to(topology: &mut Topology, inventory: Inventory, spec: &RailNodeSpec) {
    let layout = Layout::new(inventory, &spec.pools);
    let planes = planes(&layout.selected, &layout.inventory, &spec.planes);
    for (row, rail) in topology.rails.iter_mut().zip(&layout.inventory.rails) {
        row.plane = planes.get(&rail.id).copied();
    }
    let offer = Offer::new(&layout, &Ledger::default());
    topology.pools = Some(spec.pools.iter().map(|pool| describe(pool, &layout, &offer)).collect());
}

fn describe(pool: &Pool, layout: &Layout, offer: &Offer) -> PoolRow {
    let names =
        |ids: &[RailId]| ids.iter().filter_map(|id| layout.inventory.rail(*id)).map(Rail::name).collect();
    let refusal =
        |ids: &[RailId], reason: &str| NotOfferedRow { rails: names(ids), reason: reason.to_owned() };

    let left_out = layout.left_out.iter().filter(|left| left.pool == pool.name);
    let mut not_offered: Vec<_> = left_out.map(|left| refusal(&left.rails, &left.reason)).collect();
    if layout.empty_pools.contains(&pool.name) {
        not_offered.push(refusal(&[], "it selects no rail of this machine"));
    }
    let mut resources = Vec::new();
    for resource in layout.resources.iter().filter(|resource| resource.pool == pool.name) {
        let offered = offer.resource(&resource.name).into_iter().flat_map(|offered| &offered.units);
        let mut units: Vec<&[RailId]> = Vec::new();
        for (unit, offered) in resource.units.iter().zip(offered) {
            match &offered.availability {
                Availability::Healthy => units.push(&unit.rails),
                Availability::Unhealthy(why) | Availability::Withheld(why) => {
                    not_offered.push(refusal(&unit.rails, why))
                }
            }
        }
        let count = units.len();
        units.dedup();
        resources.push(ResourceRow {
            name: resource.name.clone(),
            units: count,
            rails: units.into_iter().map(names).collect(),
        });
    }
    // The slots of one NIC repeat each other, and neighbours often have the same reason.
    not_offered.dedup();
    not_offered.dedup_by(|next, kept| {
        let alike = next.reason == kept.reason;
        if alike {
            kept.rails.append(&mut next.rails);
        }
        alike
    });
    PoolRow { name: pool.name.clone(), mode: pool.mode, resources, not_offered }
}
