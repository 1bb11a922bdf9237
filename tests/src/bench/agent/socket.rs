//! The real device plugin service over a real socket, on this host, with made-up machines that are half full.

use std::time::{Duration, Instant};

use railkeeper_core::{
    allocation::{Allocator, Evidence, Layout},
    machine::{
        Machine,
        builder::{inventory, machine, nic, switch},
    },
    pool::Pool,
};
use railkeeper_device_plugin::{
    Desk,
    kubelet::{
        dial,
        server::Server,
        wire::{
            Choices, Ids, Orders, choices::Choice, device_plugin_client::DevicePluginClient,
            device_plugin_server::DevicePluginServer,
        },
    },
};
use serde_json::{Value, json};
use tokio::net::UnixListener;
use tokio_stream::wrappers::UnixListenerStream;

use crate::{Row, quantile, under};

const CALLS: usize = 5000;

fn switches(count: u8, vfs: u16) -> Machine {
    let address = |switch: u8, offset: u8| format!("{:02x}:00.0", switch * 15 + offset);
    let nics = |index| [2, 8].map(|offset| nic(&address(index, offset)).vfs(vfs));
    machine((0..count).map(|index| switch(&address(index, 1), nics(index)).numa(u32::from(index % 2))))
}

pub fn run() -> Vec<Row> {
    let vfs = json!({"name": "pool", "mode": "Spread", "rails": {"deviceIDs": ["101e"]}});
    let cases = [
        ("32 NICs, Isolated", switches(16, 0), json!({"name": "pool"})),
        ("32 NICs, 1,024 Shared slots", switches(16, 0), json!({"name": "pool", "mode": "Shared"})),
        ("1,024 VFs, Spread", switches(4, 128), vfs),
    ];
    let runtime = tokio::runtime::Builder::new_multi_thread().worker_threads(2).enable_all().build().unwrap();
    cases
        .into_iter()
        .flat_map(|(case, machine, pool)| runtime.block_on(measure(case, machine, pool)))
        .collect()
}

async fn measure(case: &str, machine: Machine, pool: Value) -> [Row; 2] {
    let pool: Pool = serde_json::from_value(pool).unwrap();
    let resource = pool.resource();
    let mut allocator =
        Allocator { layout: Layout::new(inventory(&machine), &[pool]), ..Allocator::default() };
    allocator.observe(&Evidence { assignments: Some(Vec::new()), ..Evidence::default() }, Duration::ZERO);
    let ids: Vec<String> = allocator.layout.resources[0].units.iter().map(|unit| unit.id.clone()).collect();
    let held: Vec<String> = ids.iter().step_by(2).cloned().collect();
    allocator.allocate(&resource, &held, Duration::ZERO).unwrap();
    let available: Vec<String> = ids.into_iter().skip(1).step_by(2).collect();

    let folder = tempfile::tempdir().unwrap();
    let path = folder.path().join("plugin.sock");
    let service =
        DevicePluginServer::new(Server { resource, desk: Desk::new(allocator), session: Default::default() });
    let incoming = UnixListenerStream::new(UnixListener::bind(&path).unwrap());
    let server = tokio::spawn(tonic::transport::Server::builder().serve_with_incoming(service, incoming));
    let mut kubelet = DevicePluginClient::new(dial(&path).await.unwrap());

    let (mut preferring, mut allocating) = (Vec::new(), Vec::new());
    for _ in 0..CALLS {
        let choices = Choices {
            containers: vec![Choice { available: available.clone(), required: Vec::new(), size: 1 }],
        };
        let start = Instant::now();
        let containers: Vec<Ids> =
            kubelet.get_preferred_allocation(choices).await.unwrap().into_inner().containers;
        preferring.push(start.elapsed().as_secs_f64() * 1e3);
        let start = Instant::now();
        kubelet.allocate(Orders { containers }).await.unwrap();
        allocating.push(start.elapsed().as_secs_f64() * 1e3);
    }
    server.abort();
    [("GetPreferredAllocation", preferring), ("Allocate", allocating)]
        .map(|(call, times)| under(format!("{call}, {case}, p99"), "ms", quantile(&times, 0.99), 1.0))
}
