//! Workers for a coordinator that has no cluster: one in its own process, and one on a listening host.
//!
//! As with perftest, the host that runs the test connects to the one that waits. Then they swap roles on
//! that socket, so that the listener is the gRPC client, exactly as a worker in a cluster is.

use std::{future::ready, io, time::Duration};

use futures::{StreamExt, stream};
use hyper_util::rt::TokioIo;
use railkeeper_core::benchmark::Fault;
use tokio::{net::TcpStream, time::timeout};
use tonic::transport::{Endpoint, Server};

use crate::{
    Worker, service,
    worker::{self, Station, watchful},
};

const GREETING_DEADLINE: Duration = Duration::from_secs(10);

/// Runs a worker in this process, until its handle is dropped.
pub async fn local(station: Station) -> io::Result<Worker> {
    let (reports, sent) = station.hello();
    let (worker, orders) = Worker::greet(Box::pin(sent.map(Ok))).await.map_err(io::Error::other)?;
    tokio::spawn(station.work(orders, reports));
    Ok(worker)
}

/// Takes on the listener at the other end of `socket`.
pub async fn remote(socket: TcpStream) -> io::Result<Worker> {
    socket.set_nodelay(true)?;
    // We chose whom to connect to, so there is nobody to tell apart.
    let (service, mut arrivals) = service(|_| ready(Ok(())));
    let connections = stream::iter([io::Result::Ok(socket)]).chain(stream::pending());
    let server = tokio::spawn(Server::builder().serve_with_incoming(service, connections));
    let arrival = timeout(GREETING_DEADLINE, arrivals.recv()).await.ok().flatten();
    let worker = arrival.map(|arrival| arrival.worker);
    if worker.is_none() {
        server.abort();
    }
    worker.ok_or_else(|| io::Error::other("it did not answer as `railkeeper bench` of this version does"))
}

/// Keeps two workers on one host off each other's cores. The coordinator takes them for two nodes.
pub fn share_host(first: &mut Worker, second: &mut Worker) {
    let common = |core: &u32| second.cpus.iter().any(|cpu| cpu.core == *core);
    let cores: std::collections::BTreeSet<u32> =
        first.cpus.iter().map(|cpu| cpu.core).filter(common).collect();
    if cores.len() >= 2 {
        first.cpus.retain(|cpu| !cores.iter().step_by(2).any(|core| *core == cpu.core));
        second.cpus.retain(|cpu| !cores.iter().skip(1).step_by(2).any(|core| *core == cpu.core));
    }
}

/// Works for the client at the other end of `socket`. Gives the last fault on this side, if there was one.
pub async fn serve(station: Station, socket: TcpStream) -> Result<Option<Fault>, worker::Error> {
    _ = socket.set_nodelay(true);
    let mut socket = Some(TokioIo::new(socket));
    let connector =
        tower::service_fn(move |_| ready(socket.take().ok_or(io::Error::from(io::ErrorKind::NotConnected))));
    let channel = watchful(Endpoint::from_static("http://client")).connect_with_connector(connector).await?;
    station.work_over(channel, "").await
}
