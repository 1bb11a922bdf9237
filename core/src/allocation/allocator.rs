//! The answers to the kubelet's questions, from one layout and one ledger.

use std::time::Duration;

use super::{
    ContainerGrant, Evidence, GrantedRail, Layout, Ledger, Offer, UnitKey, occupancy::Occupancy, ranking,
};

#[derive(Debug, Clone, Default, PartialEq)]
pub struct Allocator {
    pub layout: Layout,
    pub ledger: Ledger,
}

/// Why a pod cannot have what the kubelet chose for it.
#[derive(Debug, Clone, PartialEq, Eq, thiserror::Error)]
pub enum Refusal {
    #[error("{} {} was withdrawn just as this pod arrived: create the pod again", .0.resource, .0.id)]
    Withdrawn(UnitKey),
    #[error(
        "{} {} shares a rail or a PCIe link with {} {}, which another pod has just taken: create this pod again",
        .wanted.resource, .wanted.id, .held.resource, .held.id
    )]
    Conflict { wanted: UnitKey, held: UnitKey },
    #[error(
        "this pod was given {was}, and after a reboot or a driver reload that rail is {is}: \
         delete the pod, and its replacement will get the right device"
    )]
    Renamed { was: String, is: String },
    #[error("the claim waits for {0}")]
    Waits(String),
    #[error("the pod waits for its rail to recover: {0}")]
    Unhealthy(String),
    #[error("the agent does not know the node's holders yet")]
    Uninformed,
}

impl Allocator {
    pub fn offer(&self) -> Offer {
        if self.ledger.is_informed() { Offer::new(&self.layout, &self.ledger) } else { Offer::default() }
    }

    pub fn set_layout(&mut self, layout: Layout, now: Duration) {
        let former = std::mem::replace(&mut self.layout, layout);
        self.ledger.bookings.retire(&former, now);
    }

    /// Takes in evidence about holders, whose gathering began at `asked`.
    pub fn observe(&mut self, evidence: &Evidence, asked: Duration) {
        self.ledger.observe(evidence, &self.layout.inventory, asked);
    }

    pub fn prefer(
        &self,
        resource: &str,
        available: &[String],
        required: &[String],
        size: usize,
    ) -> Vec<String> {
        match self.layout.resource(resource) {
            Some(resource) => {
                ranking::prefer(&self.layout, &self.ledger, resource, available, required, size)
            }
            None => required.to_vec(),
        }
    }

    /// A refusal fails the pod for good, so it comes only when the kubelet acts on an offer that has just
    /// been changed, and granting it could put two holders on one rail or link.
    pub fn allocate(&mut self, name: &str, ids: &[String], now: Duration) -> Result<ContainerGrant, Refusal> {
        let key = |id: &str| UnitKey { resource: name.to_owned(), id: id.to_owned() };
        let resource = self.layout.resource(name).ok_or_else(|| Refusal::Withdrawn(key(&ids.join(","))))?;
        let occupancy = Occupancy::of(&self.layout, self.ledger.in_use(None));
        let mut units = Vec::new();
        for id in ids {
            let unit = resource.unit(id).ok_or_else(|| Refusal::Withdrawn(key(id)))?;
            if let Some((held, _)) = occupancy.conflict(name, id, resource.mode, &unit.rails) {
                return Err(Refusal::Conflict { wanted: key(id), held: held.clone() });
            }
            units.push(unit);
        }
        let grant = ContainerGrant::of(&self.layout, resource, &units);
        for (id, allotment) in &grant.allotments {
            self.ledger.grant(key(id), allotment.clone(), now);
        }
        Ok(grant)
    }

    /// The kubelet replays its stored answer when a container restarts. If devices have been renumbered
    /// since, that answer would open someone else's rail.
    pub fn check_replay(&self, resource: &str, ids: &[String]) -> Result<(), Refusal> {
        let key = |id: &String| UnitKey { resource: resource.to_owned(), id: id.clone() };
        let holds = ids.iter().filter_map(|id| self.ledger.holds.get(&key(id))).filter(|hold| !hold.foreign);
        let describe = |rail: &GrantedRail| Some(format!("{} at {}", rail.name, rail.verbs_node.as_ref()?));
        for granted in holds.flat_map(|hold| &hold.allotment.rails) {
            let now = self.layout.inventory.rail(granted.id).map(GrantedRail::from);
            match (describe(granted), now.as_ref().and_then(describe)) {
                (Some(was), Some(is)) if was != is => return Err(Refusal::Renamed { was, is }),
                (Some(_), None) => return Err(Refusal::Unhealthy(format!("{} is missing", granted.name))),
                _ => {}
            }
        }
        Ok(())
    }
}
