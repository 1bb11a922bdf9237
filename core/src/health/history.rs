//! One rail's history: it fails at once, and recovers only after it has stayed up.

use std::time::Duration;

use serde::{Deserialize, Serialize};

use crate::{
    machine::{ErrorCounter, Fault, Port, PortState},
    rate::Gbps,
};

/// How long a rail must stay up after its first failure. Each further failure doubles it.
const FIRST_HOLD_DOWN: Duration = Duration::from_secs(2);

/// The most that doubling reaches, and how long error counters must stay still.
const LONGEST_HOLD_DOWN: Duration = Duration::from_secs(300);

/// After this long without a failure, the next one counts as the first.
const FORGIVEN_AFTER: Duration = Duration::from_secs(600);

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub(super) struct History {
    /// As last seen, with its highest rate and its fault.
    pub port: Port,
    #[serde(default)]
    has_been_up: bool,
    #[serde(default)]
    recent_failures: u32,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    last_failure: Option<Duration>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    recovers_at: Option<Duration>,
}

impl History {
    pub fn new(port: Port) -> Self {
        Self { port, has_been_up: false, recent_failures: 0, last_failure: None, recovers_at: None }
    }

    pub fn recovers_at(&self) -> Option<Duration> {
        self.recovers_at
    }

    /// True as well for a port that was never up and has gone, which has no fault to show.
    pub fn has_failed(&self) -> bool {
        self.port.fault.map_or(!self.has_been_up, Fault::is_failure)
    }

    /// The scan has this port.
    pub fn seen(&mut self, port: Port, climbing: Option<ErrorCounter>, now: Duration) {
        let old = &self.port;
        self.port = Port {
            rate: old.rate.into_iter().chain(port.rate).reduce(Gbps::max),
            // A CNI plugin takes the netdev away into the pod, and selectors must still match.
            netdev: port.netdev.or_else(|| old.netdev.clone()),
            mtu: port.mtu.or(old.mtu),
            // The route goes when the link does.
            default_route: port.default_route.or(old.default_route),
            fault: old.fault.filter(|fault| fault.is_failure()),
            ..port
        };
        match self.port.state {
            PortState::Active => self.up(climbing, now),
            PortState::Initializing => self.fail(Fault::NoSubnetManager, now),
            PortState::Down => self.fail(Fault::Down, now),
        }
    }

    /// The scan does not have this port.
    pub fn absent(&mut self, in_pod_namespace: bool, now: Duration) {
        if in_pod_namespace && self.has_been_up {
            (self.port.fault, self.recovers_at) = (Some(Fault::InPodNamespace), None);
        } else {
            // Its device nodes' numbers are free for another NIC to take.
            (self.port.verbs_node, self.port.management_nodes) = (None, Vec::new());
            self.port.state = PortState::Down;
            self.fail(Fault::Missing, now);
        }
    }

    fn up(&mut self, climbing: Option<ErrorCounter>, now: Duration) {
        self.has_been_up = true;
        match climbing {
            // It went down and came back between two scans.
            Some(ErrorCounter::LinkDowned) => self.fail(Fault::Down, now),
            Some(counter) => {
                (self.port.fault, self.recovers_at) =
                    (Some(Fault::Errors(counter)), Some(now + LONGEST_HOLD_DOWN));
            }
            None => {}
        }
        match (self.port.fault, self.recovers_at) {
            (None, _) => {}
            (Some(_), None) => {
                (self.port.fault, self.recovers_at) = (Some(Fault::Recovering), Some(now + self.hold_down()));
            }
            (Some(_), Some(at)) if at <= now => (self.port.fault, self.recovers_at) = (None, None),
            // A clock that was set back must not lengthen the wait.
            (Some(_), Some(at)) => self.recovers_at = Some(at.min(now + LONGEST_HOLD_DOWN)),
        }
    }

    fn fail(&mut self, fault: Fault, now: Duration) {
        if !self.has_been_up {
            return;
        }
        let was_up = self.recovers_at.is_some() || self.port.fault.is_none_or(|fault| !fault.is_failure());
        if was_up {
            let recent = self.last_failure.is_some_and(|at| now.saturating_sub(at) < FORGIVEN_AFTER);
            self.recent_failures = if recent { self.recent_failures.saturating_add(1) } else { 1 };
            self.last_failure = Some(now);
        }
        (self.port.fault, self.recovers_at) = (Some(fault), None);
    }

    fn hold_down(&self) -> Duration {
        let factor = 2u32.saturating_pow(self.recent_failures.saturating_sub(1));
        FIRST_HOLD_DOWN.saturating_mul(factor).min(LONGEST_HOLD_DOWN)
    }
}
