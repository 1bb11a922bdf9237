//! Cutting a node's rails into units, by its policy's pools. Holders play no part here.

use std::collections::{BTreeMap, BTreeSet, HashMap};

use super::cores;
use crate::{
    cpus::CpuSet,
    ids::{NumaNode, PciAddress, RailId},
    inventory::{Health, Inventory, Rail},
    machine::LinkType,
    pool::{Api, Grant, Handover, Mode, Pool},
    selector::select,
};

/// A device list must fit in the 4 MiB that the kubelet accepts in one message.
const MOST_UNITS: usize = 32_768;

pub const MACVLANS_PER_PORT: usize = 63;

/// Every unit that a node could offer. No two of its exclusive units conflict.
#[derive(Debug, Clone, Default, PartialEq)]
pub struct Layout {
    pub inventory: Inventory,
    pub resources: Vec<Resource>,
    /// The rails that any pool selects, or the compute rails if there is no pool. In PCI order.
    pub selected: Vec<RailId>,
    /// The pools that select no rail here.
    pub empty_pools: Vec<String>,
    pub left_out: Vec<LeftOut>,
    domain_of: HashMap<PciAddress, usize>,
}

/// The units under one resource name: a pool, or one number of a numbered pool.
#[derive(Debug, Clone, PartialEq)]
pub struct Resource {
    pub name: String,
    pub pool: String,
    /// The pool's name with its number, if it has one. It names the job's variables.
    pub label: String,
    pub mode: Mode,
    pub api: Api,
    pub management_nodes: bool,
    pub handover: Handover,
    /// In PCI order.
    pub units: Vec<Unit>,
    positions: HashMap<String, usize>,
}

/// What a pod gets for each `1` that it requests.
#[derive(Debug, Clone, PartialEq)]
pub struct Unit {
    /// Its first NIC and that NIC's switch, such as `0000:43:00.0@0000:41:00.0`, then `#SLOT` if it is shared.
    pub id: String,
    pub rails: Vec<RailId>,
    /// Its NUMA nodes, or none if that of any rail is unknown.
    pub numa: Vec<NumaNode>,
    /// Its share of the local cores, if it is exclusive.
    pub cpus: CpuSet,
}

/// Rails that a pool selects and does not get.
#[derive(Debug, Clone, PartialEq)]
pub struct LeftOut {
    pub pool: String,
    pub rails: Vec<RailId>,
    pub reason: String,
}

impl Layout {
    pub fn new(inventory: Inventory, pools: &[Pool]) -> Self {
        let domain_of = (inventory.domains.iter().enumerate())
            .flat_map(|(index, domain)| domain.rails.iter().map(move |rail| (rail.pci, index)))
            .collect();
        let mut layout = Self { inventory, domain_of, ..Self::default() };
        let mut owners = Owners::default();
        let mut selected = BTreeSet::new();
        for pool in pools {
            let rails = pool.select(&layout.inventory);
            if rails.is_empty() {
                layout.empty_pools.push(pool.name.clone());
            }
            selected.extend(&rails);
            layout.add(pool, rails, &mut owners);
        }
        if pools.is_empty() {
            selected.extend(select(None, &layout.inventory));
        }
        layout.selected = selected.into_iter().collect();
        layout.deal_cores();
        layout
    }

    pub fn resource(&self, name: &str) -> Option<&Resource> {
        self.resources.iter().find(|resource| resource.name == name)
    }

    /// RoCE ports that have more slots than room in their GID tables, where each pod with a macvlan takes some.
    pub fn crowded_ports(&self) -> impl Iterator<Item = &Rail> {
        let mut slots: BTreeMap<RailId, usize> = BTreeMap::new();
        let shared = self.resources.iter().filter(|resource| resource.mode == Mode::Shared);
        for rail in shared.flat_map(|resource| &resource.units).flat_map(|unit| &unit.rails) {
            *slots.entry(*rail).or_default() += 1;
        }
        let crowded = slots.into_iter().filter(|(_, slots)| *slots > MACVLANS_PER_PORT);
        crowded
            .filter_map(|(id, _)| self.inventory.rail(id))
            .filter(|rail| rail.link_type == Some(LinkType::Ethernet))
    }

    /// The place in the inventory of the domain that a PCI function is in.
    pub(super) fn domain_of(&self, function: PciAddress) -> Option<usize> {
        self.domain_of.get(&function).copied()
    }

    pub(super) fn rails<'a>(&'a self, ids: &'a [RailId]) -> impl Iterator<Item = &'a Rail> {
        ids.iter().filter_map(|id| self.inventory.rail(*id))
    }

    fn add<'a>(&mut self, pool: &'a Pool, rails: Vec<RailId>, owners: &mut Owners<'a>) {
        let mut by_domain: BTreeMap<usize, Vec<RailId>> = BTreeMap::new();
        for rail in rails {
            if let Some(domain) = self.domain_of(rail.pci) {
                by_domain.entry(domain).or_default().push(rail);
            }
        }
        // A domain that goes to another pool keeps its number, so that the numbers agree between nodes.
        let mut groups: Vec<Vec<RailId>> = Vec::new();
        for (domain, mut rails) in by_domain {
            rails.sort_unstable();
            self.left_out.extend(owners.take(pool, domain, &mut rails));
            groups.push(rails);
        }
        if pool.numbered {
            for (number, group) in groups.chunks(1).enumerate() {
                self.add_resource(pool, &format!("-{number}"), group);
            }
        } else {
            self.add_resource(pool, "", &groups);
        }
    }

    pub(super) fn add_resource(&mut self, pool: &Pool, suffix: &str, domains: &[Vec<RailId>]) {
        let mut all = domains.concat();
        all.sort_unstable();
        let nics = || all.chunk_by(|a, b| a.pci == b.pci);
        let slots = |unit: Unit| {
            (0..pool.slots()).map(move |slot| Unit { id: format!("{}#{slot}", unit.id), ..unit.clone() })
        };
        let mut units: Vec<Unit> = match (pool.mode, pool.grant) {
            (Mode::Isolated, _) => domains.iter().filter_map(|rails| self.unit(rails)).collect(),
            (Mode::Spread, _) => nics().filter_map(|rails| self.unit(rails)).collect(),
            (Mode::Shared, Some(Grant::AllRails)) => {
                // It spans the machine, and a NUMA list would have `single-numa-node` reject every pod.
                let whole =
                    self.unit(&all).map(|unit| Unit { id: "all".to_owned(), numa: Vec::new(), ..unit });
                whole.into_iter().flat_map(slots).collect()
            }
            (Mode::Shared, _) => {
                nics().filter_map(|rails| self.unit(rails)).flat_map(slots).take(MOST_UNITS + 1).collect()
            }
        };
        if pool.api == Api::Dra {
            units.iter_mut().for_each(|unit| unit.id = device_name(&unit.id));
        }
        if pool.multus {
            // Multus hands the ID to the CNI plugin as it is.
            units.iter_mut().for_each(|unit| unit.id = unit.rails[0].pci.to_string());
        }
        if pool.exclude_topology {
            units.iter_mut().for_each(|unit| unit.numa.clear());
        }
        if units.len() > MOST_UNITS {
            let reason = format!("the pool would have over {MOST_UNITS} units: lower its slots");
            self.left_out.push(LeftOut { pool: pool.name.clone(), rails: all, reason });
        } else if !units.is_empty() {
            self.resources.push(Resource {
                name: pool.resource() + suffix,
                pool: pool.name.clone(),
                label: pool.name.clone() + suffix,
                mode: pool.mode,
                api: pool.api,
                management_nodes: pool.management_nodes,
                handover: pool.handover(),
                positions: units.iter().enumerate().map(|(index, unit)| (unit.id.clone(), index)).collect(),
                units,
            });
        }
    }

    fn unit(&self, rails: &[RailId]) -> Option<Unit> {
        let first = self.rails(rails).next()?;
        let numa: Option<BTreeSet<NumaNode>> = self.rails(rails).map(|rail| rail.numa).collect();
        Some(Unit {
            id: match first.switch {
                Some(switch) => format!("{}@{switch}", first.id.pci),
                None => first.id.pci.to_string(),
            },
            rails: rails.to_vec(),
            numa: numa.into_iter().flatten().collect(),
            cpus: CpuSet::default(),
        })
    }

    fn deal_cores(&mut self) {
        let inventory = &self.inventory;
        let mut units: Vec<&mut Unit> = (self.resources.iter_mut())
            .filter(|resource| resource.mode.is_exclusive())
            .flat_map(|resource| &mut resource.units)
            .collect();
        let localities: Vec<Vec<&CpuSet>> = (units.iter())
            .map(|unit| {
                let rails = unit.rails.iter().filter_map(|id| inventory.rail(*id));
                rails.filter(|rail| rail.health != Health::Unused).map(|rail| &rail.local_cpus).collect()
            })
            .collect();
        for (unit, cpus) in units.iter_mut().zip(cores::deal(&inventory.cores, &localities)) {
            unit.cpus = cpus;
        }
    }
}

/// A DRA device's name is a DNS label. It has the NIC and the slot, and the switch is an attribute.
fn device_name(id: &str) -> String {
    let nic = id.split(['@', '#']).next().unwrap_or(id).replace([':', '.'], "-");
    id.split_once('#').map_or(nic.clone(), |(_, slot)| format!("{nic}-{slot}"))
}

impl Resource {
    pub fn unit(&self, id: &str) -> Option<&Unit> {
        self.position(id).map(|index| &self.units[index])
    }

    pub(super) fn position(&self, id: &str) -> Option<usize> {
        self.positions.get(id).copied()
    }
}

/// What the earlier exclusive pools have taken. The first pool in the policy wins.
#[derive(Default)]
struct Owners<'a> {
    functions: HashMap<PciAddress, &'a Pool>,
    domains: HashMap<usize, &'a Pool>,
}

impl<'a> Owners<'a> {
    /// Takes these rails of one domain for the pool, and removes those that it cannot have.
    fn take(&mut self, pool: &'a Pool, domain: usize, rails: &mut Vec<RailId>) -> Option<LeftOut> {
        if !pool.mode.is_exclusive() {
            return None;
        }
        let first = *self.domains.entry(domain).or_insert(pool);
        let (lost, reason): (Vec<RailId>, String);
        if first.name != pool.name && [first.mode, pool.mode].contains(&Mode::Isolated) {
            lost = std::mem::take(rails);
            reason =
                format!("pool {} comes first in that domain, and an Isolated pool shares none", first.name);
        } else {
            let owner = |rail: &mut RailId| self.functions.entry(rail.pci).or_insert(pool).name != pool.name;
            lost = rails.extract_if(.., owner).collect();
            reason =
                format!("they belong to pool {}, which comes first", self.functions[&lost.first()?.pci].name);
        }
        Some(LeftOut { pool: pool.name.clone(), rails: lost, reason })
    }
}
