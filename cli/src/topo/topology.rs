//! What `topo` shows, whether it came from a machine or from a RailNode. Scripts rely on its JSON.

use railkeeper_core::{
    allocation::{NodeReport, RailState},
    ids::{NumaNode, PciAddress, RailId},
    inventory::{Domain, Health, Inventory, Rail},
    machine::{Machine, OtherPort},
    rate::Gbps,
};
use serde::Serialize;

use super::{
    pools::PoolRow,
    tree::{self, Branch},
};

#[derive(Debug, Serialize)]
pub struct Topology {
    pub rails: Vec<RailRow>,
    pub domains: Vec<DomainRow>,
    /// With a policy only.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub pools: Option<Vec<PoolRow>>,
    #[serde(skip)]
    pub tree: Vec<Branch>,
}

/// One RDMA port.
#[derive(Debug, Default, Serialize)]
#[serde(rename_all = "camelCase")]
pub struct RailRow {
    pub name: String,
    pub port: u8,
    pub pci: Option<PciAddress>,
    pub numa: Option<NumaNode>,
    pub switch: Option<PciAddress>,
    pub domain: String,
    pub expected_gbps: Option<Gbps>,
    pub gpus: Vec<PciAddress>,
    /// With a policy only.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub plane: Option<u32>,
    /// Such as `400 Gb/s InfiniBand`.
    #[serde(skip)]
    pub wire: String,
    #[serde(skip)]
    pub link: Option<Gbps>,
    /// The port's rate is unknown, so the expected rate is only what its links allow.
    #[serde(skip)]
    pub is_ceiling: bool,
    /// Whatever is unusual about it.
    #[serde(skip)]
    pub note: String,
}

#[derive(Debug, Serialize)]
pub struct DomainRow {
    pub id: String,
    pub rails: Vec<String>,
    pub reason: String,
}

const UNUSED: &str = "unused: its port is not up";

impl Topology {
    pub fn of_machine(machine: &Machine, inventory: &Inventory) -> Self {
        let mut rails: Vec<RailRow> = inventory.rails.iter().map(RailRow::of_rail).collect();
        let mut domains = DomainRow::all(&inventory.domains, |id| inventory.rail(id).map(Rail::name));
        for port in &machine.other_ports {
            let row = RailRow::of_other_port(port, machine);
            domains.push(DomainRow {
                id: row.domain.clone(),
                rails: vec![row.full_name()],
                reason: row.note.clone(),
            });
            rails.push(row);
        }
        let tree = tree::of_machine(machine, inventory, &rails);
        Self { rails, domains, pools: None, tree }
    }

    pub fn of_report(report: &NodeReport) -> Self {
        let rails: Vec<RailRow> = (report.rails.iter())
            .map(|rail| RailRow {
                name: railkeeper_core::ids::split_rail(&rail.name)
                    .map_or(&*rail.name, |(device, _)| device)
                    .to_owned(),
                port: rail.id.port,
                pci: Some(rail.id.pci),
                numa: rail.numa,
                switch: rail.switch,
                domain: rail.domain.to_string(),
                expected_gbps: rail.expected,
                gpus: rail.gpus.clone(),
                plane: rail.plane,
                note: match rail.state {
                    RailState::Active => String::new(),
                    RailState::Unused => UNUSED.to_owned(),
                    RailState::InPod => "in a pod's network namespace".to_owned(),
                    RailState::Quarantined => "quarantined".to_owned(),
                    RailState::Failed => format!("FAILED: {}", rail.failure.as_deref().unwrap_or_default()),
                },
                ..RailRow::default()
            })
            .collect();
        let domains = DomainRow::all(&report.domains, |id| report.rail(id).map(|rail| rail.name.clone()));
        Self { tree: tree::of_rails(&rails), rails, domains, pools: None }
    }
}

impl RailRow {
    /// Such as `mlx5_0:1`.
    pub fn full_name(&self) -> String {
        format!("{}:{}", self.name, self.port)
    }

    pub fn expected(&self) -> Option<String> {
        self.expected_gbps.map(|rate| format!("{}{rate}", if self.is_ceiling { "≤ " } else { "" }))
    }

    fn of_rail(rail: &Rail) -> Self {
        let wire =
            [rail.rate.map(|rate| rate.to_string()), rail.link_type.map(|link_type| link_type.to_string())];
        Self {
            name: rail.device.clone(),
            port: rail.id.port,
            pci: Some(rail.id.pci),
            numa: rail.numa,
            switch: rail.switch,
            domain: rail.domain.to_string(),
            expected_gbps: rail.expected,
            gpus: rail.gpus.clone(),
            plane: None,
            wire: wire.into_iter().flatten().collect::<Vec<_>>().join(" "),
            link: rail.card_link,
            is_ceiling: rail.rate.is_none(),
            note: match &rail.health {
                Health::Active => String::new(),
                Health::Unused => UNUSED.to_owned(),
                Health::Failed(reason) => format!("FAILED: {reason}"),
            },
        }
    }

    /// It is listed as a domain by itself, so that a script can join every port to a domain.
    fn of_other_port(port: &OtherPort, machine: &Machine) -> Self {
        let function = port.pci.and_then(|pci| machine.pci.get(&pci));
        let link = function.and_then(|function| function.link);
        Self {
            name: port.device.clone(),
            port: port.port,
            pci: port.pci,
            numa: function.and_then(|function| function.numa),
            switch: port.pci.and_then(|pci| machine.switch_above(pci)),
            domain: format!("{}:{}", port.device, port.port),
            expected_gbps: port.payload.into_iter().chain(link).reduce(Gbps::min),
            link,
            note: format!("never offered: {}", port.reason),
            ..Self::default()
        }
    }
}

impl DomainRow {
    fn all(domains: &[Domain], name: impl Fn(RailId) -> Option<String>) -> Vec<Self> {
        let row = |domain: &Domain| Self {
            id: domain.id.to_string(),
            rails: domain.rails.iter().filter_map(|id| name(*id)).collect(),
            reason: domain.reason.clone(),
        };
        domains.iter().map(row).collect()
    }
}

/// Joins names with spaces, and counts those that would make the line too long.
pub fn abridged(names: &[String]) -> String {
    const MOST: usize = 8;
    match names.len() {
        ..=MOST => names.join(" "),
        all => format!("{} and {} more", names[..MOST / 2].join(" "), all - MOST / 2),
    }
}
