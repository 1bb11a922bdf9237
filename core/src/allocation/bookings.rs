//! The ResourceClaims that have this node's units. The scheduler allocates a claim without asking the node,
//! so a claim is a holder from the moment that it is seen.

use std::{collections::BTreeMap, time::Duration};

use serde::{Deserialize, Serialize};

use super::{Allotment, Hold, Layout, PodName, UnitKey};
use crate::pool::Api;

/// How long a scheduler may go on allocating from a slice that has been withdrawn.
const RETIRED_FOR: Duration = Duration::from_secs(600);
/// How long a claim that is no longer allocated waits to be unprepared. A force-deleted pod may still run.
const ABANDONED_AFTER: Duration = Duration::from_secs(120);

/// A claim's devices on this node, as the API server has them.
#[derive(Debug, Clone, Default, PartialEq)]
pub struct Allocated {
    pub uid: String,
    pub name: String,
    /// The first pod that it is reserved for.
    pub pod: Option<PodName>,
    /// Each with the name of the request that it answers.
    pub devices: Vec<(String, UnitKey)>,
}

/// The claims that one container uses, by name, each with one of its requests or with all.
pub type Container = Vec<(String, Option<String>)>;

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Booking {
    /// The claim's name.
    pub name: String,
    pub units: Vec<BookedUnit>,
    /// The kubelet has been given its devices, and has not given them back.
    pub prepared: bool,
    /// Its pod's containers, if they were needed.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub containers: Vec<Container>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    abandoned_since: Option<Duration>,
}

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct BookedUnit {
    pub request: String,
    pub key: UnitKey,
    pub hold: Hold,
}

#[derive(Debug, Clone, Default, PartialEq)]
pub struct Bookings {
    /// By the claim's UID.
    pub claims: BTreeMap<String, Booking>,
    /// What the units of earlier layouts were, and since when they have been gone.
    retired: BTreeMap<UnitKey, (Allotment, Duration)>,
}

impl Booking {
    pub(super) fn holds(&self) -> impl Iterator<Item = (&UnitKey, &Hold)> {
        self.units.iter().map(|unit| (&unit.key, &unit.hold))
    }

    fn is_for(&self, claim: &Allocated) -> bool {
        self.units.iter().map(|unit| &unit.key).eq(claim.devices.iter().map(|(_, key)| key))
    }
}

impl Bookings {
    pub(super) fn retire(&mut self, former: &Layout, now: Duration) {
        self.retired.retain(|_, (_, since)| now.abs_diff(*since) < RETIRED_FOR);
        for resource in former.resources.iter().filter(|resource| resource.api == Api::Dra) {
            for unit in &resource.units {
                let key = UnitKey { resource: resource.name.clone(), id: unit.id.clone() };
                self.retired.insert(key, (Allotment::of(former, resource, unit), now));
            }
        }
    }

    /// Takes in every claim that has a device of this node.
    pub(super) fn observe(&mut self, allocated: &[Allocated], layout: &Layout, now: Duration) {
        let by_uid: BTreeMap<&String, &Allocated> =
            allocated.iter().map(|claim| (&claim.uid, claim)).collect();
        self.claims.retain(|uid, booking| {
            if by_uid.get(uid).is_some_and(|claim| booking.is_for(claim)) {
                return true;
            }
            booking.prepared && now.abs_diff(*booking.abandoned_since.get_or_insert(now)) < ABANDONED_AFTER
        });
        for claim in allocated {
            if self.claims.get(&claim.uid).is_none_or(|booking| booking.is_for(claim)) {
                // A claim on a device that this node never had holds nothing, and is refused when it is prepared.
                let _ = self.book(claim, layout);
            }
        }
    }

    /// Whether a booking is only waiting for time to pass.
    pub fn has_abandoned(&self) -> bool {
        self.claims.values().any(|booking| booking.abandoned_since.is_some())
    }

    /// A claim keeps the rails that it was first booked with, whatever the policy has become.
    pub(super) fn book(&mut self, claim: &Allocated, layout: &Layout) -> Result<&mut Booking, UnitKey> {
        let earlier = self.claims.get(&claim.uid).filter(|booking| booking.is_for(claim));
        let mut booking = match earlier {
            Some(booking) => booking.clone(),
            None => {
                let units = claim.devices.iter().map(|(request, key)| {
                    let hold = Hold {
                        allotment: self.allotment(key, layout)?,
                        pod: None,
                        foreign: false,
                        unconfirmed_since: None,
                    };
                    Ok(BookedUnit { request: request.clone(), key: key.clone(), hold })
                });
                let units = units.collect::<Result<_, UnitKey>>()?;
                Booking {
                    name: claim.name.clone(),
                    units,
                    prepared: false,
                    containers: Vec::new(),
                    abandoned_since: None,
                }
            }
        };
        booking.abandoned_since = None;
        booking.units.iter_mut().for_each(|unit| unit.hold.pod.clone_from(&claim.pod));
        Ok(self.claims.entry(claim.uid.clone()).insert_entry(booking).into_mut())
    }

    fn allotment(&self, key: &UnitKey, layout: &Layout) -> Result<Allotment, UnitKey> {
        let current = layout
            .resource(&key.resource)
            .and_then(|resource| Some(Allotment::of(layout, resource, resource.unit(&key.id)?)));
        current.or_else(|| Some(self.retired.get(key)?.0.clone())).ok_or_else(|| key.clone())
    }
}
