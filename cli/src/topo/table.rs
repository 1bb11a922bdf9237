//! Draws a topology for a terminal: the tree, then the domains, then what a policy would offer.

use railkeeper_core::rate::Gbps;

use super::{
    pools::PoolRow,
    topology::{RailRow, Topology, abridged},
    tree::{Branch, Part},
};
use crate::output;

const TREE_HEADINGS: [&str; 8] =
    ["DEVICE", "PCI", "PCIE LINK", "PORT", "EXPECTED", "DOMAIN", "PLANE", "NOTE"];

pub fn render(topology: &Topology) -> String {
    let mut sections = Vec::new();
    if topology.rails.is_empty() {
        sections.push("This machine has no RDMA devices.\n".to_owned());
    } else {
        let mut rows = Vec::new();
        for root in &topology.tree {
            add_branch(&mut rows, root, "", "", &topology.rails);
        }
        sections.push(table(TREE_HEADINGS, rows));
        let domains = topology
            .domains
            .iter()
            .map(|domain| [domain.id.clone(), abridged(&domain.rails), domain.reason.clone()]);
        sections.push(table(["DOMAIN", "RAILS", "WHY"], domains.collect()));
    }
    sections.extend(topology.pools.iter().flat_map(|pools| offers(pools)));
    sections.join("\n")
}

/// `lead` goes before the branch's own line, and `indent` before those of its children.
fn add_branch(rows: &mut Vec<[String; 8]>, branch: &Branch, lead: &str, indent: &str, rails: &[RailRow]) {
    let rate = |rate: Option<Gbps>| rate.map(|rate| rate.to_string()).unwrap_or_default();
    let mut row = <[String; 8]>::default();
    let [title, pci, link, port, expected, domain, plane, note] = &mut row;
    *title = format!("{lead}{}", branch.part.title(rails));
    match &branch.part {
        Part::Numa(_, cpus) if !cpus.0.is_empty() => *note = format!("CPUs {cpus}"),
        Part::Switch(address, uplink) => (*pci, *link) = (address.to_string(), rate(*uplink)),
        Part::Gpu(address) => *pci = address.to_string(),
        Part::Rail(index) => {
            let rail = &rails[*index];
            *pci = rail.pci.map(|pci| pci.to_string()).unwrap_or_default();
            (*link, *expected) = (rate(rail.link), rail.expected().unwrap_or_default());
            (*port, *domain, *note) = (rail.wire.clone(), rail.domain.clone(), rail.note.clone());
            *plane = rail.plane.map(|plane| plane.to_string()).unwrap_or_default();
        }
        Part::Numa(..) | Part::Vfs(_) => {}
    }
    rows.push(row);
    for (index, child) in branch.children.iter().enumerate() {
        let (fork, stem) =
            if index + 1 == branch.children.len() { ("└─ ", "   ") } else { ("├─ ", "│  ") };
        add_branch(rows, child, &format!("{indent}{fork}"), &format!("{indent}{stem}"), rails);
    }
}

fn offers(pools: &[PoolRow]) -> Vec<String> {
    if pools.is_empty() {
        return vec![
            "The policy has no pools, so the node would offer nothing and only observe.\n".to_owned(),
        ];
    }
    let (mut offered, mut refused) = (Vec::new(), Vec::new());
    for pool in pools {
        for resource in &pool.resources {
            let units: Vec<String> =
                resource.rails.iter().map(|rails| format!("[{}]", abridged(rails))).collect();
            offered.push([
                resource.name.clone(),
                format!("{:?}", pool.mode),
                resource.units.to_string(),
                abridged(&units),
            ]);
        }
        refused.extend(
            pool.not_offered.iter().map(|row| [pool.name.clone(), abridged(&row.rails), row.reason.clone()]),
        );
    }
    let tables = [
        table(["RESOURCE", "MODE", "UNITS", "RAILS"], offered),
        table(["POOL", "NOT OFFERED", "WHY"], refused),
    ];
    tables.into_iter().filter(|table| !table.is_empty()).collect()
}

/// Leaves out the columns that have nothing in them.
fn table<const N: usize>(headings: [&str; N], rows: Vec<[String; N]>) -> String {
    let used: Vec<usize> = (0..N).filter(|column| rows.iter().any(|row| !row[*column].is_empty())).collect();
    if used.is_empty() {
        return String::new();
    }
    let headings: Vec<&str> = used.iter().map(|column| headings[*column]).collect();
    output::table(&headings, rows.iter().map(|row| used.iter().map(|column| &row[*column]))) + "\n"
}
