//! The DRA driver's socket: telling the kubelet who we are, and preparing claims. Every call can be repeated.

use std::{collections::HashMap, sync::Arc};

use anyhow::{Context, Result};
use futures::future::join_all;
use k8s_openapi::api::{core::v1::Pod, resource::v1::ResourceClaim};
use kube::{Api, Client};
use railkeeper_core::{
    allocation::{Allocated, BookedUnit, Container},
    pool::{DRA_PREFIX, DRIVER},
};
use tonic::{Request, Response, Status};

use self::{
    registry::{
        Identity, Nothing, Outcome,
        registration_server::{Registration, RegistrationServer},
    },
    wire::{
        Claims, Preparation, Preparations, Release, Releases,
        claims::Claim,
        dra_plugin_server::{DraPlugin, DraPluginServer},
        preparation::Device,
    },
};
use super::{CdiFolder, DRIVER_SOCKET, claims};
use crate::{
    desk::Desk,
    kubelet::{KubeletDir, Socket},
    unserved::Unserved,
};

pub mod wire {
    tonic::include_proto!("k8s.io.kubelet.pkg.apis.dra.v1");
}

mod registry {
    tonic::include_proto!("pluginregistration");
}

type Reply<T> = Result<Response<T>, Status>;

/// The kubelet finds the socket by itself, after its own restarts too.
pub(super) async fn serve(kubelet: &KubeletDir, driver: Driver, unserved: Unserved) -> Result<()> {
    unserved.set(DRIVER_SOCKET, Some("the kubelet has not called it".to_owned()));
    // The kubelet sends the path as the HTTP/2 authority. Only the `@` makes that one which tonic accepts.
    let (_socket, incoming) = Socket::listen(kubelet.registry().join(format!("{DRIVER}@reg.sock")))?;
    let services = tonic::transport::Server::builder()
        .add_service(RegistrationServer::new(Registrar(unserved)))
        .add_service(DraPluginServer::new(driver));
    services.serve_with_incoming(incoming).await.context("cannot serve DRA")
}

struct Registrar(Unserved);

#[tonic::async_trait]
impl Registration for Registrar {
    async fn get_info(&self, _: Request<Nothing>) -> Reply<Identity> {
        Ok(Response::new(Identity {
            kind: "DRAPlugin".to_owned(),
            name: DRIVER.to_owned(),
            services: vec!["v1.DRAPlugin".to_owned()],
        }))
    }

    async fn notify_registration_status(&self, request: Request<Outcome>) -> Reply<Nothing> {
        let Outcome { registered, error } = request.into_inner();
        self.0.set(DRIVER_SOCKET, (!registered).then(|| format!("the kubelet refused it: {error}")));
        Ok(Response::new(Nothing {}))
    }
}

pub struct Driver {
    pub client: Client,
    pub node: String,
    pub cdi: CdiFolder,
    pub desk: Arc<Desk>,
}

#[tonic::async_trait]
impl DraPlugin for Driver {
    async fn node_prepare_resources(&self, request: Request<Claims>) -> Reply<Preparations> {
        let asked = request.into_inner().claims;
        let read = join_all(asked.iter().map(|claim| self.read(claim))).await;
        // All are booked before any file is written, since each file names the rails of the pod's other claims.
        let book = |claim: Allocated| self.desk.update(|allocator| allocator.prepare(&claim)).map(|()| claim);
        let booked: Vec<Result<Allocated>> = read.into_iter().map(|claim| Ok(book(claim?)?)).collect();

        let mut by_uid = HashMap::new();
        for (asked, claim) in asked.into_iter().zip(booked) {
            let preparation = match async { self.hand_over(&claim?).await }.await {
                Ok(devices) => Preparation { devices, error: String::new() },
                Err(error) => {
                    tracing::warn!("cannot prepare claim {}/{}: {error:#}", asked.namespace, asked.name);
                    Preparation { devices: Vec::new(), error: format!("{error:#}") }
                }
            };
            by_uid.insert(asked.uid, preparation);
        }
        Ok(Response::new(Preparations { by_uid }))
    }

    async fn node_unprepare_resources(&self, request: Request<Claims>) -> Reply<Releases> {
        let release = |Claim { uid, .. }| {
            let removed =
                self.cdi.remove(&uid).map(|()| self.desk.update(|allocator| allocator.unprepare(&uid)));
            (
                uid,
                Release {
                    error: removed
                        .err()
                        .map(|error| format!("cannot remove its CDI file: {error}"))
                        .unwrap_or_default(),
                },
            )
        };
        Ok(Response::new(Releases { by_uid: request.into_inner().claims.into_iter().map(release).collect() }))
    }
}

impl Driver {
    /// From the API server itself: a watch could still show the claim's last allocation.
    async fn read(&self, asked: &Claim) -> Result<Allocated> {
        let api: Api<ResourceClaim> = Api::namespaced(self.client.clone(), &asked.namespace);
        let claim = api.get(&asked.name).await.context("cannot read it")?;
        let allocated = claims::allocated(&claim, &self.node).filter(|claim| claim.uid == asked.uid);
        allocated.context(
            "it has been replaced, or has no rail of this node. railkeeper gives none by admin access",
        )
    }

    async fn hand_over(&self, claim: &Allocated) -> Result<Vec<Device>> {
        let containers = self.containers(claim).await?;
        let (booking, access) = {
            let allocator = self.desk.allocator();
            let booking =
                allocator.ledger.bookings.claims.get(&claim.uid).context("it has just been given up")?;
            (booking.clone(), allocator.access(claim, &containers))
        };
        let ids = self.cdi.write(&claim.uid, &booking, &access)?;
        let device = |(unit, id): (BookedUnit, String)| Device {
            requests: vec![unit.request],
            pool: claims::slice_pool(&self.node, unit.key.resource.trim_start_matches(DRA_PREFIX)),
            name: unit.key.id,
            cdi_ids: vec![id],
        };
        Ok(booking.units.into_iter().zip(ids).map(device).collect())
    }

    async fn containers(&self, claim: &Allocated) -> Result<Vec<Container>> {
        let Some(pod) = claim.pod.as_ref().filter(|_| self.desk.allocator().needs_containers(claim)) else {
            return Ok(Vec::new());
        };
        let api: Api<Pod> = Api::namespaced(self.client.clone(), &pod.namespace);
        Ok(claims::containers(&api.get(&pod.name).await.with_context(|| format!("cannot read pod {pod}"))?))
    }
}
