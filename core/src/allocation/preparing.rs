//! The answers to the kubelet's DRA calls. It retries a refusal, so here a pod waits rather than fails.

use std::time::Duration;

use super::{
    Access, Allocated, Allocator, Allotment, BookedUnit, Container, Refusal, occupancy::Occupancy,
    offer::fault,
};
use crate::ids::RailId;

impl Allocator {
    /// Takes in every claim that has a device of this node.
    pub fn observe_claims(&mut self, allocated: &[Allocated], now: Duration) {
        self.ledger.bookings.observe(allocated, &self.layout, now);
    }

    /// The scheduler may have acted on an old offer, so this is where the invariant is checked.
    pub fn prepare(&mut self, claim: &Allocated) -> Result<(), Refusal> {
        if !self.ledger.is_informed() {
            return Err(Refusal::Uninformed);
        }
        let booking = self.ledger.bookings.book(claim, &self.layout).map_err(Refusal::Withdrawn)?.clone();
        if booking.prepared {
            return Ok(());
        }
        let others = || self.ledger.in_use(Some(&claim.uid));
        let occupancy = Occupancy::of(&self.layout, others());
        for (key, hold) in booking.holds() {
            let Allotment { mode, rails, .. } = &hold.allotment;
            let rails: Vec<RailId> = rails.iter().map(|rail| rail.id).collect();
            // A force-deleted pod's claim is given up while its containers still run.
            let last_holder = others().find(|(other, _)| mode.is_exclusive() && *other == key);
            if let Some((key, hold)) =
                last_holder.or(occupancy.conflict(&key.resource, &key.id, *mode, &rails))
            {
                return Err(Refusal::Waits(hold.describe(key)));
            }
            let trouble =
                |id: &RailId| self.layout.inventory.rail(*id).map_or(Some(format!("{id} is gone")), fault);
            if let Some(trouble) = rails.iter().find_map(trouble) {
                return Err(Refusal::Unhealthy(trouble));
            }
        }
        self.set_prepared(&claim.uid, true);
        Ok(())
    }

    /// The claim stays a holder for as long as it is allocated.
    pub fn unprepare(&mut self, uid: &str) {
        self.set_prepared(uid, false);
    }

    fn set_prepared(&mut self, uid: &str, prepared: bool) {
        if let Some(booking) = self.ledger.bookings.claims.get_mut(uid) {
            booking.prepared = prepared;
        }
    }

    /// Whether a claim's pod has units under more than one request, so that its variables depend on which of
    /// its containers use which.
    pub fn needs_containers(&self, uid: &str) -> bool {
        let mut requests = self.units_of_pod(uid).map(|(name, unit)| (name, &unit.request));
        let first = requests.next();
        requests.any(|other| Some(other) != first)
    }

    pub fn set_containers(&mut self, uid: &str, containers: Vec<Container>) {
        if let Some(booking) = self.ledger.bookings.claims.get_mut(uid) {
            booking.containers = containers;
        }
    }

    /// What each unit of a booked claim puts into a container, or `None` while one of its rails is missing.
    ///
    /// The variables of a container's units overwrite each other. So each unit's variables name every unit of
    /// its pool that goes wherever it goes: those of its request, and those in all the containers that it is in.
    pub fn access(&self, uid: &str) -> Vec<Option<Access>> {
        let Some(booking) = self.ledger.bookings.claims.get(uid) else { return Vec::new() };
        let inventory = &self.layout.inventory;
        let uses = |container: &Container, name: &str, unit: &BookedUnit| {
            container.iter().any(|(used, request)| {
                used == name && request.as_ref().is_none_or(|request| *request == unit.request)
            })
        };
        let access = |unit: &BookedUnit| {
            let users: Vec<&Container> =
                booking.containers.iter().filter(|container| uses(container, &booking.name, unit)).collect();
            let is_peer = |(name, other): &(&str, &BookedUnit)| {
                let same_request = *name == booking.name && other.request == unit.request;
                let together =
                    !users.is_empty() && users.iter().all(|container| uses(container, name, other));
                other.key.resource == unit.key.resource && (same_request || together)
            };
            let peers: Vec<&Allotment> =
                self.units_of_pod(uid).filter(is_peer).map(|(_, peer)| &peer.hold.allotment).collect();
            let (pool, own) = (unit.key.dra_pool(), &unit.hold.allotment);
            let is_there = own
                .rails
                .iter()
                .all(|rail| inventory.rail(rail.id).is_some_and(|rail| rail.verbs_node.is_some()));
            is_there.then(|| Access {
                environment: Access::to(inventory, pool, &peers).environment,
                ..Access::to(inventory, pool, &[own])
            })
        };
        booking.units.iter().map(access).collect()
    }

    /// The units of this claim and of its pod's other claims, each with its claim's name.
    fn units_of_pod(&self, uid: &str) -> impl Iterator<Item = (&str, &BookedUnit)> {
        let claims = &self.ledger.bookings.claims;
        let pod = claims.get(uid).and_then(|booking| booking.units.first()?.hold.pod.as_ref());
        claims.iter().flat_map(move |(other, booking)| {
            let is_the_pods =
                move |unit: &&BookedUnit| other == uid || (pod.is_some() && unit.hold.pod.as_ref() == pod);
            booking.units.iter().filter(is_the_pods).map(|unit| (booking.name.as_str(), unit))
        })
    }
}
