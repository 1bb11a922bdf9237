//! Where workers dial in. Only a pod that a run has started, and is still waiting for, gets through.
//!
//! A worker knows the operator by a certificate that is made at each start and put in its pod's spec. The
//! operator knows a worker by a token that the kubelet binds to its pod.

use std::{
    collections::HashMap,
    net::SocketAddr,
    sync::{Arc, Mutex, MutexGuard, PoisonError},
    time::Duration,
};

use anyhow::{Context, Result};
use k8s_openapi::api::authentication::v1::{TokenReview, TokenReviewSpec};
use kube::{Api, Client, api::PostParams};
use railkeeper_bench::Arrival;
use tokio::{
    net::TcpListener,
    sync::{Semaphore, mpsc},
};
use tonic::{
    Status,
    transport::{Identity, Server, ServerTlsConfig, server::TcpIncoming},
};

use crate::WRITES_AT_ONCE;

/// Both the certificate's name and the token's audience, so that the token is of no use anywhere else.
pub const AUDIENCE: &str = "railkeeper-operator";
const POD_UID: &str = "authentication.kubernetes.io/pod-uid";
const KEEPALIVE: Duration = Duration::from_secs(30);
const HANDSHAKE_WITHIN: Duration = Duration::from_secs(30);

/// A run's arrivals, each with its pod's UID.
pub type Lobby = mpsc::UnboundedSender<Arrival<String>>;

pub struct Door {
    reviews: Api<TokenReview>,
    /// Callers are unknown until their review, so their number must not decide the load on the API server.
    reviewing: Semaphore,
    /// By pod UID.
    expected: Mutex<HashMap<String, Lobby>>,
}

impl Door {
    /// Gives the door, its certificate, and the future that serves it.
    pub async fn open(
        client: Client,
        address: SocketAddr,
    ) -> Result<(Arc<Self>, String, impl Future<Output = Result<()>>)> {
        let made =
            rcgen::generate_simple_self_signed([AUDIENCE.to_owned()]).context("cannot make a certificate")?;
        let certificate = made.cert.pem();
        let tls = ServerTlsConfig::new()
            .identity(Identity::from_pem(&certificate, made.signing_key.serialize_pem()))
            .timeout(HANDSHAKE_WITHIN);
        let listener =
            TcpListener::bind(address).await.with_context(|| format!("cannot listen on {address}"))?;

        let door = Arc::new(Self {
            reviews: Api::all(client),
            reviewing: Semaphore::new(WRITES_AT_ONCE),
            expected: Mutex::default(),
        });
        let (guard, usher) = (door.clone(), door.clone());
        let (service, mut arrivals) =
            railkeeper_bench::service(move |token| guard.clone().authenticate(token));
        let server = (Server::builder().tls_config(tls)?)
            .http2_keepalive_interval(Some(KEEPALIVE))
            .http2_keepalive_timeout(Some(KEEPALIVE))
            .serve_with_incoming(service, TcpIncoming::from(listener).with_nodelay(Some(true)));
        tokio::spawn(async move {
            while let Some(arrival) = arrivals.recv().await {
                // A token gets one worker in. Dropping any other ends its stream.
                if let Some(lobby) = usher.expected().remove(&arrival.identity) {
                    let _ = lobby.send(arrival);
                }
            }
        });
        Ok((door, certificate, async { server.await.context("cannot serve workers") }))
    }

    pub fn expect(&self, pod_uid: String, lobby: Lobby) {
        self.expected().insert(pod_uid, lobby);
    }

    /// Stops expecting the pods of runs that have stopped gathering.
    pub fn tidy(&self) {
        self.expected().retain(|_, lobby| !lobby.is_closed());
    }

    fn expected(&self) -> MutexGuard<'_, HashMap<String, Lobby>> {
        self.expected.lock().unwrap_or_else(PoisonError::into_inner)
    }

    async fn authenticate(self: Arc<Self>, token: String) -> Result<String, Status> {
        let refusal = || {
            Status::permission_denied(
                "this is not a worker that the operator started for a running benchmark",
            )
        };
        if token.is_empty() || self.expected().is_empty() {
            return Err(refusal());
        }
        let _turn = self.reviewing.acquire().await;
        let spec = TokenReviewSpec { audiences: Some(vec![AUDIENCE.to_owned()]), token: Some(token) };
        let question = TokenReview { spec, ..TokenReview::default() };
        let ask = || async { self.reviews.create(&PostParams::default(), &question).await };
        // A worker that is turned away exits, and its rails go untested.
        let review = super::persist::persist("check a worker's token", ask).await;
        let review =
            review.map_err(|error| Status::unavailable(format!("cannot check the token: {error}")))?;
        let status = review.status.filter(|status| {
            status.authenticated == Some(true)
                && status.audiences.iter().flatten().any(|audience| audience == AUDIENCE)
        });
        let pod_uid = status.and_then(|status| status.user?.extra?.remove(POD_UID)?.pop());
        pod_uid
            .filter(|uid| self.expected().get(uid).is_some_and(|lobby| !lobby.is_closed()))
            .ok_or_else(refusal)
    }
}
