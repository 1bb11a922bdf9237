//! What the node offers now, and why each other unit is kept back.

use std::collections::BTreeSet;

use super::{Layout, Ledger, Resource, Unit, occupancy::Occupancy};
use crate::{
    ids::NumaNode,
    inventory::{Health, Rail},
    machine::Fault,
    pool::{Api, PREFIX},
};

#[derive(Debug, Clone, Default, PartialEq)]
pub struct Offer {
    pub resources: Vec<OfferedResource>,
}

#[derive(Debug, Clone, Default, PartialEq)]
pub struct OfferedResource {
    pub name: String,
    pub api: Api,
    pub units: Vec<OfferedUnit>,
}

#[derive(Debug, Clone, PartialEq)]
pub struct OfferedUnit {
    pub id: String,
    pub numa: Vec<NumaNode>,
    pub availability: Availability,
}

#[derive(Debug, Clone, PartialEq)]
pub enum Availability {
    /// The kubelet may hand it out, once its holder has ended if it has one.
    Healthy,
    /// Listed, so that the node's capacity shows what is broken, but not allocatable.
    Unhealthy(String),
    /// Not listed at all.
    Withheld(String),
}

impl Offer {
    /// The offer has an empty entry for each resource that only holders still have: the kubelet cannot
    /// restart a container whose resource has no plugin. A borrowed name is given back at once, though, because
    /// closing its stream later would disconnect whichever plugin had taken it over.
    pub fn new(layout: &Layout, ledger: &Ledger) -> Self {
        let occupancy = Occupancy::of(layout, ledger.all());
        let current = layout.resources.iter().map(|resource| OfferedResource {
            name: resource.name.clone(),
            api: resource.api,
            units: (resource.units.iter())
                .map(|unit| OfferedUnit {
                    id: unit.id.clone(),
                    numa: unit.numa.clone(),
                    availability: availability(layout, ledger, &occupancy, resource, unit),
                })
                .collect(),
        });
        let retired: BTreeSet<&String> = (ledger.holds.iter())
            .filter(|(key, hold)| {
                !hold.foreign && key.resource.starts_with(PREFIX) && layout.resource(&key.resource).is_none()
            })
            .map(|(key, _)| &key.resource)
            .collect();
        let retired = retired.into_iter().map(|name| OfferedResource {
            name: name.clone(),
            api: Api::DevicePlugin,
            units: Vec::new(),
        });
        Self { resources: current.chain(retired).collect() }
    }

    pub fn has_dra_pool(&self) -> bool {
        self.resources.iter().any(|resource| resource.api == Api::Dra)
    }

    pub fn resource(&self, name: &str) -> Option<&OfferedResource> {
        self.resources.iter().find(|resource| resource.name == name)
    }
}

fn availability(
    layout: &Layout,
    ledger: &Ledger,
    occupancy: &Occupancy,
    resource: &Resource,
    unit: &Unit,
) -> Availability {
    let mut in_use = layout.rails(&unit.rails).filter(|rail| rail.health != Health::Unused).peekable();
    if in_use.peek().is_none() {
        return Availability::Withheld("no port of it has ever been up".to_owned());
    }
    if let Some((key, hold)) = occupancy.conflict(&resource.name, &unit.id, resource.mode, &unit.rails) {
        return Availability::Withheld(format!("waits for {}", hold.describe(key)));
    }
    // A device that has only moved into its holder's namespace is well. Calling it unhealthy would strand
    // another unit, since the scheduler would subtract it twice.
    let is_with_holder =
        |rail: &&Rail| rail.fault == Some(Fault::InPodNamespace) && ledger.is_held(resource, unit);
    in_use
        .filter(|rail| !(is_with_holder(rail) || resource.is_probe() && rail.is_quarantined()))
        .find_map(fault)
        .map_or(Availability::Healthy, Availability::Unhealthy)
}

pub(super) fn fault(rail: &Rail) -> Option<String> {
    match (&rail.health, &rail.verbs_node) {
        (Health::Failed(reason), _) => Some(format!("{}: {reason}", rail.name())),
        (_, None) => Some(format!("{} has no uverbs device: load the ib_uverbs module", rail.name())),
        _ => None,
    }
}
