//! The record of who holds what. Nothing reports a release, so a hold stays until its absence is proven.

use std::{
    collections::{BTreeMap, BTreeSet},
    ops::Not,
    time::Duration,
};

use serde::{Deserialize, Serialize};

use super::{Allotment, Booking, Bookings, Evidence, PodName, Resource, Unit, Untraced, sighting::Tracer};
use crate::{
    inventory::Inventory,
    pool::{Api, DRA_PREFIX},
};

/// How long the kubelet may take to record a unit that it has just been given.
const GRACE: Duration = Duration::from_secs(30);

/// A device as the kubelet knows it.
#[derive(Debug, Clone, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct UnitKey {
    pub resource: String,
    pub id: String,
}

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Hold {
    pub allotment: Allotment,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub pod: Option<PodName>,
    /// Another plugin gave it out.
    #[serde(default, skip_serializing_if = "Not::not")]
    pub foreign: bool,
    /// When it was granted, for as long as the kubelet has not been seen to know of it.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub unconfirmed_since: Option<Duration>,
}

impl UnitKey {
    /// The name of the pool, for a unit that is served through DRA.
    pub fn dra_pool(&self) -> &str {
        self.resource.trim_start_matches(DRA_PREFIX)
    }
}

impl Hold {
    pub(super) fn describe(&self, key: &UnitKey) -> String {
        let holder = PodName::in_words(self.pod.as_ref());
        format!("{holder}, which holds {} as {}", key.id, key.resource)
    }
}

#[derive(Debug, Clone, Default, PartialEq)]
pub struct Ledger {
    /// What was given out through DRA.
    pub bookings: Bookings,
    /// What was given out through a device plugin.
    pub holds: BTreeMap<UnitKey, Hold>,
    pub untraced: BTreeSet<Untraced>,
    /// Pods in the kubelet's checkpoint that had ended when the API server was last heard from.
    ended: BTreeSet<String>,
    /// The holds go back to the agent's own record or the kubelet's checkpoint, so none is missing.
    complete: bool,
    informed: bool,
    unsettled: bool,
}

impl Ledger {
    /// Starts from the agent's own record.
    pub fn restored(holds: BTreeMap<UnitKey, Hold>) -> Self {
        Self { holds, complete: true, ..Self::default() }
    }

    /// What to store for the next start, if that could rely on it.
    pub fn record(&self) -> Option<&BTreeMap<UnitKey, Hold>> {
        self.complete.then_some(&self.holds)
    }

    /// Whether the holds are complete, and the kubelet has been heard since the start. Until then any rail may be held.
    pub fn is_informed(&self) -> bool {
        self.informed
    }

    /// Every hold, through either API.
    pub fn all(&self) -> impl Iterator<Item = (&UnitKey, &Hold)> {
        self.holds.iter().chain(self.bookings.claims.values().flat_map(Booking::holds))
    }

    /// The holds whose containers may be running, which leaves out claims that have not been prepared.
    pub(super) fn in_use<'a>(
        &'a self,
        but_claim: Option<&'a str>,
    ) -> impl Iterator<Item = (&'a UnitKey, &'a Hold)> {
        let claims = self
            .bookings
            .claims
            .iter()
            .filter(move |(uid, booking)| booking.prepared && Some(uid.as_str()) != but_claim);
        self.holds.iter().chain(claims.flat_map(|(_, booking)| booking.holds()))
    }

    pub(super) fn is_held(&self, resource: &Resource, unit: &Unit) -> bool {
        let key = UnitKey { resource: resource.name.clone(), id: unit.id.clone() };
        match resource.api {
            Api::DevicePlugin => self.holds.contains_key(&key),
            Api::Dra => self.all().any(|(held, _)| *held == key),
        }
    }

    /// The kubelet reusing an ID is ordinary turnover: the new hold replaces the old.
    pub(super) fn grant(&mut self, key: UnitKey, allotment: Allotment, now: Duration) {
        self.holds.insert(key, Hold { allotment, pod: None, foreign: false, unconfirmed_since: Some(now) });
    }

    /// Takes in evidence whose gathering began at `asked`.
    pub(super) fn observe(&mut self, evidence: &Evidence, inventory: &Inventory, asked: Duration) {
        let assignments = evidence.assignments.as_deref().unwrap_or_default();
        if let Some(live) = &evidence.live_pods {
            let uids = assignments.iter().map(|assignment| &assignment.pod_uid);
            self.ended = uids.filter(|uid| !live.contains_key(*uid)).cloned().collect();
        }
        let listed: BTreeMap<&UnitKey, &PodName> = evidence
            .listing
            .iter()
            .flat_map(|listing| &listing.devices)
            .map(|(key, pod)| (key, pod))
            .collect();
        let tracer = Tracer::new(inventory);

        let mut seen: BTreeMap<UnitKey, (Option<&Allotment>, Option<&PodName>)> =
            listed.iter().map(|(key, pod)| ((*key).clone(), (None, Some(*pod)))).collect();
        let mut untraced = BTreeSet::new();
        for assignment in assignments {
            let pod = evidence.live_pods.as_ref().and_then(|live| live.get(&assignment.pod_uid));
            for id in &assignment.ids {
                let key = UnitKey { resource: assignment.resource.clone(), id: id.clone() };
                let pod = pod.or(listed.get(&key).copied());
                if pod.is_none() && self.ended.contains(&assignment.pod_uid) {
                    continue;
                }
                let allotment = assignment.allotments.get(id);
                if !assignment.rdma_nodes.is_empty() && allotment.is_none() && tracer.allotment(id).is_none()
                {
                    untraced.insert(Untraced {
                        resource: key.resource.clone(),
                        pod: pod.cloned(),
                        rdma_nodes: assignment.rdma_nodes.clone(),
                    });
                }
                seen.insert(key, (allotment, pod));
            }
        }
        if evidence.assignments.is_some() {
            self.untraced = untraced;
        }

        let synced = evidence.listing.as_ref().is_some_and(|listing| listing.synced);
        self.complete |= evidence.assignments.is_some();
        self.informed |= self.complete && (synced || evidence.assignments.is_some());
        if synced {
            // The distance, either way: a clock that was set back must not keep a hold for ever.
            let is_fresh =
                |hold: &Hold| hold.unconfirmed_since.is_some_and(|since| asked.abs_diff(since) < GRACE);
            // Without the checkpoint, only the end of the pod shows that no init container has the unit.
            let may_be_unlisted = |hold: &Hold| match (&evidence.assignments, &evidence.live_pods, &hold.pod)
            {
                (Some(_), ..) => false,
                (None, Some(live), Some(pod)) => live.values().any(|other| other == pod),
                (None, ..) => true,
            };
            self.holds.retain(|key, hold| seen.contains_key(key) || is_fresh(hold) || may_be_unlisted(hold));
        }
        self.unsettled =
            evidence.assignments.is_none() || self.holds.keys().any(|key| !seen.contains_key(key));
        for (key, (allotment, pod)) in seen {
            self.confirm(key, allotment, pod, &tracer, asked);
        }
    }

    fn confirm(
        &mut self,
        key: UnitKey,
        allotment: Option<&Allotment>,
        pod: Option<&PodName>,
        tracer: &Tracer,
        asked: Duration,
    ) {
        match self.holds.get_mut(&key) {
            // Evidence that is older than the grant, or that tells of another grant, is of the ID's last holder.
            Some(Hold { unconfirmed_since: Some(since), allotment: granted, .. })
                if asked.abs_diff(*since) < GRACE
                    && (*since >= asked || allotment != Some(granted) || pod.is_none()) => {}
            Some(hold) => {
                hold.unconfirmed_since = None;
                hold.pod = pod.cloned().or(hold.pod.take());
                if let Some(allotment) = allotment {
                    (hold.allotment, hold.foreign) = (allotment.clone(), false);
                }
            }
            None => {
                let foreign = allotment.is_none();
                if let Some(allotment) = allotment.cloned().or_else(|| tracer.allotment(&key.id)) {
                    self.holds
                        .insert(key, Hold { allotment, pod: pod.cloned(), foreign, unconfirmed_since: None });
                }
            }
        }
    }

    /// Whether only a listing can move things on: a hold may be over, or the checkpoint cannot be read.
    pub fn is_unsettled(&self) -> bool {
        self.unsettled || self.holds.values().any(|hold| hold.unconfirmed_since.is_some())
    }
}
