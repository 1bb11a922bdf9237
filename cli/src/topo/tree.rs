//! Arranges rails and GPUs under their NUMA nodes and switches, for drawing.

use std::collections::{BTreeMap, BTreeSet};

use railkeeper_core::{
    cpus::CpuSet,
    ids::{NumaNode, PciAddress},
    inventory::Inventory,
    machine::{Machine, Role},
    rate::Gbps,
};

use super::topology::RailRow;

#[derive(Debug)]
pub struct Branch {
    pub part: Part,
    pub children: Vec<Branch>,
}

#[derive(Debug, Clone, PartialEq)]
pub enum Part {
    Numa(Option<NumaNode>, CpuSet),
    /// Its upstream port, and the payload rate that it reports.
    Switch(PciAddress, Option<Gbps>),
    Gpu(PciAddress),
    /// An index into the rails.
    Rail(usize),
    /// How many virtual functions the rail above has.
    Vfs(usize),
}

/// Where a leaf goes: its NUMA node, and the switches above it from the top down.
struct Leaf {
    numa: Option<NumaNode>,
    switches: Vec<Part>,
    address: Option<PciAddress>,
    branch: Branch,
}

/// The whole tree, without the switches that only lead to GPUs. `rows` begins with the inventory's rails.
pub fn of_machine(machine: &Machine, inventory: &Inventory, rows: &[RailRow]) -> Vec<Branch> {
    let above_rails: BTreeSet<PciAddress> =
        rows.iter().filter_map(|row| row.pci).flat_map(|pci| machine.bridges_above(pci)).collect();
    let switches = |address: PciAddress| {
        let mut switches: Vec<Part> = (machine.bridges_above(address))
            .filter(|bridge| machine.role(*bridge) == Some(Role::Switch) && above_rails.contains(bridge))
            .map(|bridge| Part::Switch(bridge, machine.pci[&bridge].link))
            .collect();
        switches.reverse();
        switches
    };

    let mut cpus: BTreeMap<_, CpuSet> = BTreeMap::new();
    let mut vfs = BTreeMap::new();
    let mut folded = BTreeSet::new();
    for (index, rail) in inventory.rails.iter().enumerate() {
        if rail.physical_port != rail.id && inventory.rail(rail.physical_port).is_some() {
            *vfs.entry(rail.physical_port).or_insert(0) += 1;
            folded.insert(index);
        } else {
            cpus.entry(rail.numa).or_default().0.extend(&rail.local_cpus.0);
        }
    }

    let rails = rows.iter().enumerate().filter(|(index, _)| !folded.contains(index)).map(|(index, row)| {
        let vfs = inventory.rails.get(index).and_then(|rail| vfs.get(&rail.id));
        let children = vfs.map(|count| Part::Vfs(*count).into()).into_iter().collect();
        Leaf {
            numa: row.numa,
            switches: row.pci.map(switches).unwrap_or_default(),
            address: row.pci,
            branch: Branch { part: Part::Rail(index), children },
        }
    });
    let gpus = machine.gpus().map(|gpu| Leaf {
        numa: machine.pci[&gpu].numa,
        switches: switches(gpu),
        address: Some(gpu),
        branch: Part::Gpu(gpu).into(),
    });
    grow(rails.chain(gpus).collect(), &cpus)
}

/// As much of the tree as a RailNode records: each rail's NUMA node and nearest switch.
pub fn of_rails(rows: &[RailRow]) -> Vec<Branch> {
    let leaves = rows.iter().enumerate().map(|(index, row)| Leaf {
        numa: row.numa,
        switches: row.switch.map(|switch| Part::Switch(switch, None)).into_iter().collect(),
        address: row.pci,
        branch: Part::Rail(index).into(),
    });
    grow(leaves.collect(), &BTreeMap::new())
}

fn grow(mut leaves: Vec<Leaf>, cpus: &BTreeMap<Option<NumaNode>, CpuSet>) -> Vec<Branch> {
    leaves.sort_by_key(|leaf| (leaf.numa.is_none(), leaf.numa, leaf.address.is_none(), leaf.address));
    let mut roots: Vec<Branch> = Vec::new();
    for leaf in leaves {
        let node = Part::Numa(leaf.numa, cpus.get(&leaf.numa).cloned().unwrap_or_default());
        let mut level = &mut roots;
        for part in [node].into_iter().chain(leaf.switches) {
            let position = level.iter().rposition(|branch| branch.part == part).unwrap_or_else(|| {
                level.push(part.into());
                level.len() - 1
            });
            level = &mut level[position].children;
        }
        level.push(leaf.branch);
    }
    roots
}

impl From<Part> for Branch {
    fn from(part: Part) -> Self {
        Self { part, children: Vec::new() }
    }
}

impl Part {
    pub fn title(&self, rails: &[RailRow]) -> String {
        match self {
            Self::Numa(Some(node), _) => format!("NUMA node {node}"),
            Self::Numa(None, _) => "NUMA unknown".to_owned(),
            Self::Switch(..) => "switch".to_owned(),
            Self::Gpu(_) => "GPU".to_owned(),
            Self::Rail(index) => rails[*index].full_name(),
            Self::Vfs(1) => "1 VF".to_owned(),
            Self::Vfs(count) => format!("{count} VFs"),
        }
    }
}
