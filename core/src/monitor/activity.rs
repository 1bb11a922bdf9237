//! What each rail did between two snapshots.

use std::collections::BTreeMap;

use serde::Serialize;

use super::{Holder, Reading, Snapshot};
use crate::{
    allocation::{PodName, RailState},
    counters::Counters,
    ids::{DomainId, RailId},
    rate::Gbps,
};

#[derive(Debug, Clone, PartialEq, Serialize)]
#[serde(rename_all = "camelCase")]
pub struct Activity {
    pub node: String,
    pub rail: String,
    pub id: RailId,
    pub domain: DomainId,
    pub state: RailState,
    pub holders: Vec<Holder>,
    #[serde(rename = "sentGbps")]
    pub sent: Option<Gbps>,
    #[serde(rename = "receivedGbps")]
    pub received: Option<Gbps>,
    #[serde(rename = "expectedGbps")]
    pub expected: Option<Gbps>,
    #[serde(rename = "uplinkGbps")]
    pub uplink: Option<Gbps>,
    /// The share of its domain's uplink that is in use, in the fuller direction.
    pub uplink_use: Option<f64>,
    /// The time between the two readings.
    pub seconds: f64,
    /// What was counted in that time.
    pub counted: Counters,
    pub cause: Option<Cause>,
    #[serde(skip)]
    pub(super) reading: Reading,
}

/// What is likely to be holding a rail back.
#[derive(Debug, Clone, PartialEq, Serialize)]
pub struct Cause {
    pub kind: Kind,
    pub message: String,
    /// The pods that are taking its bandwidth.
    pub neighbours: Vec<PodName>,
}

/// The most certain and pressing first.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Serialize)]
pub enum Kind {
    Failed,
    LinkErrors,
    SlowPort,
    Neighbour,
    SlowHost,
    Loss,
    Congestion,
    NarrowLink,
    Behind,
    SharedRail,
    OwnRails,
    Idle,
}

impl Kind {
    /// The rest explain a rate, but are how the job was set up.
    pub fn is_problem(self) -> bool {
        self < Self::SharedRail
    }
}

/// The two ways across a link, each of which has the link's whole rate.
pub(super) const WAYS: [fn(&Activity) -> Option<Gbps>; 2] = [|rail| rail.sent, |rail| rail.received];

impl Activity {
    /// One for each rail of the later snapshot, with no cause yet.
    pub fn between(earlier: &Snapshot, later: Snapshot) -> Vec<Self> {
        // After a driver reload the same rail may have another device's counters.
        let before: BTreeMap<_, _> = earlier.rails.iter().map(|rail| ((rail.id, &rail.name), rail)).collect();
        let activity = |reading: Reading| {
            let before =
                before.get(&(reading.id, &reading.name)).filter(|before| before.seconds < reading.seconds);
            let seconds = before.map_or(0.0, |before| reading.seconds - before.seconds);
            let counted = before.map(|before| reading.counters.since(&before.counters)).unwrap_or_default();
            let rate = |bytes: Option<u64>| Some(Gbps(bytes? as f64 * 8e-9 / seconds));
            Self {
                node: later.node.clone(),
                rail: reading.name.clone(),
                id: reading.id,
                domain: reading.domain.clone(),
                state: reading.state,
                holders: reading.holders.clone(),
                sent: rate(counted.sent_bytes),
                received: rate(counted.received_bytes),
                expected: reading.expected,
                uplink: reading.uplink,
                uplink_use: None,
                seconds,
                counted,
                cause: None,
                reading,
            }
        };
        let mut rails: Vec<Self> = later.rails.into_iter().map(activity).collect();
        rails.sort_by(|a, b| a.domain.cmp(&b.domain));
        for domain in rails.chunk_by_mut(|a, b| a.domain == b.domain) {
            let used = WAYS.into_iter().filter_map(|way| use_of(&*domain, way)).reduce(f64::max);
            domain.iter_mut().for_each(|rail| rail.uplink_use = used);
        }
        rails
    }

    /// In its busier direction.
    pub fn rate(&self) -> Option<Gbps> {
        self.sent.into_iter().chain(self.received).reduce(Gbps::max)
    }

    /// Its rate, as a share of the expected one.
    pub fn share(&self) -> Option<f64> {
        Some(self.rate()?.0 / self.expected?.0)
    }

    /// Whether a pod that `is_wanted` holds it.
    pub fn is_held_by(&self, is_wanted: impl Fn(&PodName) -> bool) -> bool {
        self.holders.iter().any(|holder| is_wanted(&holder.pod))
    }
}

/// The share of one domain's uplink that these of its rails take, one way.
pub(super) fn use_of<'a>(
    rails: impl IntoIterator<Item = &'a Activity>,
    way: fn(&Activity) -> Option<Gbps>,
) -> Option<f64> {
    rails.into_iter().filter_map(|rail| Some(way(rail)?.0 / rail.uplink?.0)).reduce(|sum, share| sum + share)
}
