//! The DRA driver's socket: telling the kubelet who we are, and preparing claims. Every call can be repeated.

use std::{collections::HashMap, sync::Arc};

use anyhow::{Context, Result};
use futures::future::join_all;
use k8s_openapi::api::{core::v1::Pod, resource::v1::ResourceClaim};
use kube::{Api, Client};
use railkeeper_core::{
    allocation::{Allocated, UnitKey},
    pool::DRIVER,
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
use super::{CdiFolder, DRIVER_SOCKET, cdi, claims};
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
    pub cdi: Arc<CdiFolder>,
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
            let preparation = match async { self.hand_over(claim?).await }.await {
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
        let mut by_uid = HashMap::new();
        for Claim { uid, .. } in request.into_inner().claims {
            self.desk.update(|allocator| allocator.unprepare(&uid));
            let error = self.cdi.update(&self.desk, &uid).await.err().map(|error| format!("{error:#}"));
            by_uid.insert(uid, Release { error: error.unwrap_or_default() });
        }
        Ok(Response::new(Releases { by_uid }))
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

    async fn hand_over(&self, claim: Allocated) -> Result<Vec<Device>> {
        let Allocated { uid, pod, devices, .. } = claim;
        if let Some(pod) = pod.filter(|_| self.desk.allocator().needs_containers(&uid)) {
            let api: Api<Pod> = Api::namespaced(self.client.clone(), &pod.namespace);
            let pod = api.get(&pod.name).await.with_context(|| format!("cannot read pod {pod}"))?;
            self.desk.update(|allocator| allocator.set_containers(&uid, claims::containers(&pod)));
        }
        self.cdi.update(&self.desk, &uid).await?;
        let device = |(index, (request, key)): (usize, (String, UnitKey))| Device {
            requests: vec![request],
            pool: claims::slice_pool(&self.node, key.dra_pool()),
            name: key.id,
            cdi_ids: vec![cdi::id(&uid, index)],
        };
        Ok(devices.into_iter().enumerate().map(device).collect())
    }
}
