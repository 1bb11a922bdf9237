//! One look at a node: each rail's counters, beside what it should carry and who holds it.

use std::{
    collections::{BTreeMap, BTreeSet},
    path::Path,
};

use serde::{Deserialize, Serialize};

use crate::{
    allocation::{Allocator, NodeReport, PodName, RailState},
    counters::Counters,
    ids::{DomainId, RailId},
    inventory::{Domain, Health, Inventory},
    rate::Gbps,
};

/// Where an agent serves its snapshot, as JSON.
pub const PATH: &str = "/v1/snapshot";

#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct Snapshot {
    pub node: String,
    /// Whether its RailNode is Ready.
    pub ready: bool,
    pub rails: Vec<Reading>,
    pub resources: Vec<Units>,
}

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Reading {
    pub id: RailId,
    pub name: String,
    pub domain: DomainId,
    pub is_virtual: bool,
    pub state: RailState,
    pub failure: Option<String>,
    pub holders: Vec<Holder>,
    pub expected: Option<Gbps>,
    /// Alone, in its last qualification.
    pub measured: Option<Gbps>,
    /// What its domain can carry in total.
    pub uplink: Option<Gbps>,
    /// The highest nominal rate seen on its port.
    pub best_rate: Option<Gbps>,
    /// The nominal rate now.
    pub rate: Option<Gbps>,
    /// When the counters were read, by the agent's clock, so that delays on the way do not change a rate.
    pub seconds: f64,
    pub counters: Counters,
}

#[derive(Debug, Clone, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Holder {
    pub pod: PodName,
    pub resource: String,
    /// Whether it has the rail from an Isolated or Spread pool, or under the rail's own ID from another plugin.
    pub exclusive: bool,
}

#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct Units {
    pub resource: String,
    pub pool: String,
    pub offered: usize,
    pub free: usize,
    pub held: usize,
}

impl Snapshot {
    /// All that the allocator knows. The counters, the present rates and the measured ones are left to the caller.
    ///
    /// A virtual function that nobody holds is left out: a node may have a thousand.
    pub fn of(node: &str, allocator: &Allocator, report: &NodeReport) -> Self {
        let inventory = &allocator.layout.inventory;
        let mut holders = holders(allocator);
        let uplinks: BTreeMap<_, _> =
            inventory.domains.iter().map(|domain| (&domain.id, capacity(domain, inventory))).collect();
        let rails = inventory.rails.iter().zip(&report.rails).map(|(rail, reported)| Reading {
            id: rail.id,
            name: reported.name.clone(),
            domain: rail.domain.clone(),
            is_virtual: rail.physical_function.is_some(),
            state: reported.state,
            failure: reported.failure.clone(),
            holders: holders.remove(&rail.id).into_iter().flatten().collect(),
            expected: rail.expected,
            measured: None,
            uplink: uplinks.get(&rail.domain).copied().flatten(),
            best_rate: rail.rate,
            rate: None,
            seconds: 0.0,
            counters: Counters::default(),
        });
        let resources = report.resources.iter().map(|resource| Units {
            resource: resource.name.clone(),
            pool: resource.pool.clone(),
            offered: resource.units,
            free: resource.free,
            held: allocator.ledger.all().filter(|(key, _)| key.resource == resource.name).count(),
        });
        Self {
            node: node.to_owned(),
            ready: false,
            rails: rails.filter(|rail| !rail.is_virtual || !rail.holders.is_empty()).collect(),
            resources: resources.collect(),
        }
    }
}

fn holders(Allocator { layout, ledger }: &Allocator) -> BTreeMap<RailId, BTreeSet<Holder>> {
    let mut holders: BTreeMap<RailId, BTreeSet<Holder>> = BTreeMap::new();
    let mut add = |rail, pod: &Option<PodName>, resource: &String, exclusive| {
        let holder = pod.clone().map(|pod| Holder { pod, resource: resource.clone(), exclusive });
        holders.entry(rail).or_default().extend(holder);
    };
    for (key, hold) in ledger.all() {
        for rail in &hold.allotment.rails {
            add(rail.id, &hold.pod, &key.resource, hold.allotment.mode.is_exclusive());
        }
    }
    // Device IDs that name no rail are no ground for a promise, but the device nodes show who can be sending.
    for untraced in &ledger.untraced {
        let was_given =
            |node: &String| untraced.rdma_nodes.iter().any(|given| Path::new(node).starts_with(given));
        for rail in
            layout.inventory.rails.iter().filter(|rail| rail.verbs_node.as_ref().is_some_and(was_given))
        {
            add(rail.id, &untraced.pod, &untraced.resource, false);
        }
    }
    holders
}

/// The shared link's rate, or the ports' if they cannot fill it.
fn capacity(domain: &Domain, inventory: &Inventory) -> Option<Gbps> {
    let rails = domain.rails.iter().filter_map(|id| inventory.rail(*id));
    let ports: BTreeMap<_, _> = rails
        .filter(|rail| rail.health != Health::Unused)
        .map(|rail| (rail.physical_port, rail.expected))
        .collect();
    let together = ports.into_values().map(|rate| Some(rate?.0)).sum::<Option<f64>>().map(Gbps);
    domain.uplink.into_iter().chain(together.filter(|rate| rate.is_positive())).reduce(Gbps::min)
}

impl Reading {
    /// The pod that its traffic is put down to: its exclusive holder, or its only one.
    pub fn owner(&self) -> Option<&PodName> {
        let first = &self.holders.first()?.pod;
        let exclusive = self.holders.iter().find(|holder| holder.exclusive).map(|holder| &holder.pod);
        exclusive.or(self.holders.iter().all(|holder| holder.pod == *first).then_some(first))
    }
}
