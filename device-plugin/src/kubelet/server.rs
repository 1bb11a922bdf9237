//! The device plugin service for one resource. It answers from memory: the kubelet waits without a deadline,
//! and admits no other pod meanwhile.

use std::sync::Arc;

use futures::{StreamExt, stream::BoxStream};
use railkeeper_core::allocation::{Availability, ContainerGrant, Offer, Refusal};
use tokio_stream::wrappers::WatchStream;
use tokio_util::sync::CancellationToken;
use tonic::{Request, Response, Status};

use super::{
    cdi_names,
    checkpoint::ALLOTMENTS_ANNOTATION,
    wire::{
        Abilities, Choices, Deliveries, Delivery, DeviceList, Ids, Nothing, Orders, Preferences,
        delivery::{CdiDevice, DeviceNode},
        device_list::{
            Device,
            device::{Locality, locality::Node},
        },
        device_plugin_server::DevicePlugin,
    },
};
use crate::desk::Desk;

pub const ABILITIES: Abilities = Abilities { checks_before_start: true, ranks: true };

pub struct Server {
    pub resource: String,
    pub desk: Arc<Desk>,
    /// Ends the device stream, and is cancelled when the kubelet ends it.
    pub session: CancellationToken,
}

type Reply<T> = Result<Response<T>, Status>;

#[tonic::async_trait]
impl DevicePlugin for Server {
    type ListAndWatchStream = BoxStream<'static, Result<DeviceList, Status>>;

    async fn get_device_plugin_options(&self, _: Request<Nothing>) -> Reply<Abilities> {
        Ok(Response::new(ABILITIES))
    }

    async fn list_and_watch(&self, _: Request<Nothing>) -> Reply<Self::ListAndWatchStream> {
        let (resource, guard) = (self.resource.clone(), self.session.clone().drop_guard());
        let mut sent = None;
        let lists = WatchStream::new(self.desk.offers()).filter_map(move |offer| {
            let _ends_the_session_with_the_stream = &guard;
            let list = device_list(&offer, &resource);
            let is_news = sent.replace(list.clone()).as_ref() != Some(&list);
            if is_news {
                let healthy = list.devices.iter().filter(|device| device.health == HEALTHY).count();
                tracing::info!(
                    resource,
                    healthy,
                    unhealthy = list.devices.len() - healthy,
                    "sending the device list"
                );
            }
            std::future::ready(is_news.then_some(Ok(list)))
        });
        Ok(Response::new(lists.take_until(self.session.clone().cancelled_owned()).boxed()))
    }

    async fn get_preferred_allocation(&self, request: Request<Choices>) -> Reply<Preferences> {
        let containers = request.into_inner().containers.into_iter().map(|choice| {
            let size = usize::try_from(choice.size).unwrap_or(0);
            Ids { ids: self.desk.prefer(&self.resource, &choice.available, &choice.required, size) }
        });
        Ok(Response::new(Preferences { containers: containers.collect() }))
    }

    async fn allocate(&self, request: Request<Orders>) -> Reply<Deliveries> {
        let mut containers = Vec::new();
        for order in request.into_inner().containers {
            let grant = self.desk.allocate(&self.resource, &order.ids).map_err(refused)?;
            containers.push(delivery(grant).map_err(|error| Status::internal(error.to_string()))?);
        }
        Ok(Response::new(Deliveries { containers }))
    }

    async fn pre_start_container(&self, request: Request<Ids>) -> Reply<Nothing> {
        self.desk.allocator().check_replay(&self.resource, &request.into_inner().ids).map_err(refused)?;
        Ok(Response::new(Nothing {}))
    }
}

const HEALTHY: &str = "Healthy";

fn refused(refusal: Refusal) -> Status {
    tracing::warn!("refused the kubelet: {refusal}");
    Status::failed_precondition(refusal.to_string())
}

fn device_list(offer: &Offer, resource: &str) -> DeviceList {
    let units = offer.resource(resource).into_iter().flat_map(|resource| &resource.units);
    let devices = units.filter_map(|unit| {
        let health = match unit.availability {
            Availability::Healthy => HEALTHY,
            Availability::Unhealthy(_) => "Unhealthy",
            Availability::Withheld(_) => return None,
        };
        let nodes: Vec<Node> = unit.numa.iter().map(|numa| Node { number: numa.0.into() }).collect();
        // An empty list is not the same as none: it fails every pod under `single-numa-node`.
        let locality = (!nodes.is_empty()).then_some(Locality { nodes });
        Some(Device { id: unit.id.clone(), health: health.to_owned(), locality })
    });
    DeviceList { devices: devices.collect() }
}

fn delivery(grant: ContainerGrant) -> serde_json::Result<Delivery> {
    let node = |path: String| DeviceNode {
        container_path: path.clone(),
        host_path: path,
        permissions: "rw".to_owned(),
    };
    let allotments =
        (format!("{ALLOTMENTS_ANNOTATION}{}", grant.label), serde_json::to_string(&grant.allotments)?);
    let mut delivery = Delivery {
        environment: grant.access.environment.into_iter().collect(),
        annotations: [allotments].into(),
        ..Delivery::default()
    };
    let paths = grant.access.device_nodes.into_iter();
    if grant.allotments.values().any(|allotment| allotment.cdi) {
        delivery.cdi_devices = paths.map(|path| CdiDevice { name: cdi_names::of(&path) }).collect();
    } else {
        delivery.device_nodes = paths.map(node).collect();
    }
    Ok(delivery)
}
