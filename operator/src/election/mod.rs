//! Choosing one operator to lead, by a Lease.
//!
//! A leader that cannot renew does not give up, which would restart every benchmark whenever the API server
//! does. Its writes are held back at the [`fence`] until it knows whether it still leads.

mod fence;

use std::time::Duration;

use anyhow::{Error, anyhow};
use k8s_openapi::{
    api::coordination::v1::{Lease, LeaseSpec},
    apimachinery::pkg::apis::meta::v1::MicroTime,
    jiff::Timestamp,
};
use kube::{
    Api, Client,
    api::{ObjectMeta, PostParams},
};
use tokio::{
    sync::watch,
    time::{Instant, sleep, timeout},
};

use crate::probes::Vitals;

pub const LEASE: &str = "railkeeper-operator";
/// How long a standby must see no renewal before it takes over.
const EXPIRES_AFTER: Duration = Duration::from_secs(30);
/// How long a renewal lets the leader write. The rest of the Lease is for writes that are on their way.
const WRITES_FOR: Duration = Duration::from_secs(20);
const BETWEEN_ATTEMPTS: Duration = Duration::from_secs(2);
const ANSWER_WITHIN: Duration = Duration::from_secs(10);

pub struct Election {
    api: Api<Lease>,
    identity: String,
    writes_until: watch::Sender<Instant>,
    vitals: watch::Sender<Vitals>,
}

impl Election {
    pub fn new(client: Client, namespace: &str, identity: String, vitals: watch::Sender<Vitals>) -> Self {
        Self {
            api: Api::namespaced(client, namespace),
            identity,
            vitals,
            writes_until: watch::Sender::new(Instant::now()),
        }
    }

    /// A client whose writes go out only while this process is sure to lead.
    pub fn client(&self) -> Client {
        fence::around(self.api.clone().into_client(), self.writes_until.subscribe())
    }

    /// Waits until this process leads.
    pub async fn win(&self) {
        let mut vigil = Vigil::default();
        loop {
            match self.claim(|lease| vigil.is_vacant(lease, &self.identity, Instant::now())).await {
                Some(true) => return tracing::info!(identity = self.identity, "leading"),
                Some(false) => {}
                // The leader may be as cut off as we are, and gets a whole term to come back.
                None => vigil = Vigil::default(),
            }
            sleep(BETWEEN_ATTEMPTS).await;
        }
    }

    /// Renews the Lease until it is someone else's.
    pub async fn keep(&self) -> Error {
        loop {
            sleep(BETWEEN_ATTEMPTS).await;
            if self.claim(|lease| holder(lease) == Some(&self.identity)).await == Some(false) {
                self.writes_until.send_replace(Instant::now());
                return anyhow!("Lease {LEASE} has passed to another operator");
            }
        }
    }

    /// Lets a standby take over without waiting for the Lease to expire.
    pub async fn resign(&self) {
        self.writes_until.send_replace(Instant::now());
        let release = async {
            let mut lease = self.api.get(LEASE).await?;
            if holder(&lease) == Some(&self.identity) {
                lease.spec.get_or_insert_default().holder_identity = None;
                self.api.replace(LEASE, &PostParams::default(), &lease).await?;
                tracing::info!(identity = self.identity, "no longer leading");
            }
            Ok(())
        };
        answer("release", release).await;
    }

    /// Whether the Lease is now ours, or `None` if that is unknown. Its version makes the write fail if anyone
    /// else has written since the read.
    async fn claim(&self, may_have: impl FnOnce(&Lease) -> bool) -> Option<bool> {
        let asked = Instant::now();
        let attempt = async {
            let stored = self.api.get_opt(LEASE).await?;
            let is_new = stored.is_none();
            let mut lease = stored.unwrap_or_else(|| Lease {
                metadata: ObjectMeta { name: Some(LEASE.to_owned()), ..ObjectMeta::default() },
                spec: None,
            });
            if !may_have(&lease) {
                return Ok(false);
            }
            sign(lease.spec.get_or_insert_default(), &self.identity, Timestamp::now());
            if is_new {
                self.api.create(&PostParams::default(), &lease).await?;
            } else {
                self.api.replace(LEASE, &PostParams::default(), &lease).await?;
            }
            self.writes_until.send_replace(asked + WRITES_FOR);
            Ok(true)
        };
        answer("claim", attempt)
            .await
            .inspect(|_| self.vitals.send_modify(|vitals| vitals.answered = Some(asked)))
    }
}

async fn answer<T>(verb: &str, request: impl Future<Output = kube::Result<T>>) -> Option<T> {
    let answer = async { anyhow::Ok(timeout(ANSWER_WITHIN, request).await??) };
    answer.await.inspect_err(|error| tracing::warn!("cannot {verb} Lease {LEASE}: {error}")).ok()
}

fn holder(lease: &Lease) -> Option<&str> {
    lease.spec.as_ref()?.holder_identity.as_deref().filter(|holder| !holder.is_empty())
}

fn sign(spec: &mut LeaseSpec, identity: &str, now: Timestamp) {
    if spec.holder_identity.as_deref() != Some(identity) {
        spec.holder_identity = Some(identity.to_owned());
        spec.acquire_time = Some(MicroTime(now));
        spec.lease_transitions = Some(spec.lease_transitions.map_or(0, |before| before.saturating_add(1)));
    }
    spec.renew_time = Some(MicroTime(now));
    spec.lease_duration_seconds = Some(EXPIRES_AFTER.as_secs() as i32);
}

/// The Lease as a standby last saw it, and since when. It goes by its own clock, as the nodes' clocks may differ.
#[derive(Default)]
struct Vigil(Option<(Option<LeaseSpec>, Instant)>);

impl Vigil {
    /// A Lease in our own name is that of an earlier container of this pod, which has ended.
    fn is_vacant(&mut self, lease: &Lease, identity: &str, now: Instant) -> bool {
        self.0.take_if(|(seen, _)| *seen != lease.spec);
        let (_, since) = self.0.get_or_insert_with(|| (lease.spec.clone(), now));
        holder(lease).is_none_or(|holder| holder == identity) || now - *since >= EXPIRES_AFTER
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn signed(identity: &str, second: i64) -> Lease {
        let mut lease = Lease::default();
        sign(lease.spec.get_or_insert_default(), identity, Timestamp::from_second(second).unwrap());
        lease
    }

    #[test]
    fn a_standby_takes_over_only_after_a_whole_term_without_renewal_whatever_the_leaders_clock_says() {
        let (mut vigil, start) = (Vigil::default(), Instant::now());
        let mut is_vacant =
            |renewed, after| vigil.is_vacant(&signed("a", renewed), "b", start + Duration::from_secs(after));
        assert_eq!(
            [is_vacant(0, 0), is_vacant(0, 29), is_vacant(1, 31), is_vacant(1, 60), is_vacant(1, 61)],
            [false, false, false, false, true]
        );
    }

    #[test]
    fn a_released_lease_and_ones_own_are_taken_at_once() {
        for lease in [Lease::default(), signed("", 0), signed("b", 0)] {
            assert!(Vigil::default().is_vacant(&lease, "b", Instant::now()), "{lease:?}");
        }
    }
}
