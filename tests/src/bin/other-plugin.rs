//! A device plugin that knows nothing of railkeeper, for the tests of running beside one.
//!
//! Usage: `other-plugin RESOURCE SECONDS ID=DEVICE_NODE...`. It stops by itself after that long.

use std::{collections::BTreeMap, env, fs, path::Path, pin::Pin, time::Duration};

use railkeeper_device_plugin::kubelet::{
    dial,
    wire::{
        Abilities, Choices, Deliveries, Delivery, DeviceList, Ids, Introduction, Nothing, Orders,
        Preferences,
        delivery::DeviceNode,
        device_list::Device,
        device_plugin_server::{DevicePlugin, DevicePluginServer},
        registration_client::RegistrationClient,
    },
};
use tokio::net::UnixListener;
use tokio_stream::{Stream, StreamExt, wrappers::UnixListenerStream};
use tonic::{Request, Response, Status};

struct Plugin(BTreeMap<String, String>);

type Reply<T> = Result<Response<T>, Status>;

#[tonic::async_trait]
impl DevicePlugin for Plugin {
    type ListAndWatchStream = Pin<Box<dyn Stream<Item = Result<DeviceList, Status>> + Send>>;

    async fn get_device_plugin_options(&self, _: Request<Nothing>) -> Reply<Abilities> {
        Ok(Response::new(Abilities::default()))
    }

    async fn list_and_watch(&self, _: Request<Nothing>) -> Reply<Self::ListAndWatchStream> {
        let device = |id: &String| Device { id: id.clone(), health: "Healthy".to_owned(), locality: None };
        let list = DeviceList { devices: self.0.keys().map(device).collect() };
        Ok(Response::new(Box::pin(tokio_stream::once(Ok(list)).chain(tokio_stream::pending()))))
    }

    async fn allocate(&self, request: Request<Orders>) -> Reply<Deliveries> {
        let node = |id: &String| DeviceNode {
            container_path: self.0[id].clone(),
            host_path: self.0[id].clone(),
            permissions: "rw".to_owned(),
        };
        let delivery = |order: &Ids| Delivery {
            device_nodes: order.ids.iter().map(node).collect(),
            ..Delivery::default()
        };
        Ok(Response::new(Deliveries {
            containers: request.get_ref().containers.iter().map(delivery).collect(),
        }))
    }

    async fn get_preferred_allocation(&self, _: Request<Choices>) -> Reply<Preferences> {
        Err(Status::unimplemented("not among this plugin's options"))
    }

    async fn pre_start_container(&self, _: Request<Ids>) -> Reply<Nothing> {
        Err(Status::unimplemented("not among this plugin's options"))
    }
}

#[tokio::main(flavor = "current_thread")]
async fn main() {
    let arguments: Vec<String> = env::args().skip(1).collect();
    let [resource, seconds, devices @ ..] = &arguments[..] else {
        panic!("usage: other-plugin RESOURCE SECONDS ID=DEVICE_NODE...")
    };
    let devices = devices
        .iter()
        .map(|device| device.split_once('=').unwrap())
        .map(|(id, node)| (id.into(), node.into()));

    let folder = Path::new("/var/lib/kubelet/device-plugins");
    let socket_name = format!("other-{}.sock", std::process::id());
    let incoming = UnixListenerStream::new(UnixListener::bind(folder.join(&socket_name)).unwrap());
    let service = DevicePluginServer::new(Plugin(devices.collect()));
    tokio::spawn(tonic::transport::Server::builder().serve_with_incoming(service, incoming));
    let introduction = Introduction {
        version: "v1beta1".to_owned(),
        socket_name: socket_name.clone(),
        resource: resource.clone(),
        abilities: None,
    };
    RegistrationClient::new(dial(&folder.join("kubelet.sock")).await.unwrap())
        .register(introduction)
        .await
        .unwrap();
    tokio::time::sleep(Duration::from_secs(seconds.parse().unwrap())).await;
    fs::remove_file(folder.join(socket_name)).unwrap();
}
