//! The gRPC service that workers dial, and the handle by which the coordinator holds each of them.

use std::{collections::BTreeMap, fmt, pin::Pin, time::Duration};

use futures::{
    Stream, StreamExt,
    channel::mpsc::{UnboundedReceiver, UnboundedSender, unbounded},
    stream::BoxStream,
};
use railkeeper_core::benchmark::{Fault, Hardware, Node, cores::Cpu};
use tokio::{sync::mpsc, time::timeout};
use tonic::{Request, Response, Status, Streaming};

use crate::wire::{
    self, Order, Report,
    coordinator_server::{Coordinator, CoordinatorServer},
    report,
};

const HELLO_DEADLINE: Duration = Duration::from_secs(30);
/// A long step ends with up to 45 KB of time series for each thread.
const LARGEST_REPORT: usize = 64 << 20;

type Reports = Pin<Box<dyn Stream<Item = Result<Report, Status>> + Send + Sync>>;

/// A connected worker. Dropping this ends its stream, and then it stops all traffic and exits.
pub struct Worker {
    rails: Vec<String>,
    node: Option<Node>,
    pub(crate) hardware: BTreeMap<String, Hardware>,
    pub(crate) cpus: Vec<Cpu>,
    /// Tokio's channel would keep room for 64 orders, which is 8 KiB for each of thousands of workers.
    pub(crate) orders: UnboundedSender<Order>,
    pub(crate) reports: Reports,
    /// Why it is of no further use.
    pub(crate) lost: Option<Fault>,
    pub(crate) heeds_other_traffic: bool,
}

impl Worker {
    /// Waits for a worker's first message. Gives its handle, and the orders to send to it.
    pub(crate) async fn greet(mut reports: Reports) -> Result<(Self, UnboundedReceiver<Order>), Status> {
        let first = timeout(HELLO_DEADLINE, reports.next()).await.ok().flatten().transpose()?;
        let Some(report::Kind::Hello(hello)) = first.and_then(|report| report.kind) else {
            return Err(Status::invalid_argument("a worker must begin by saying hello"));
        };
        if hello.protocol != wire::PROTOCOL {
            return Err(Status::failed_precondition(format!(
                "the worker speaks protocol {}, and the coordinator {}: run one version of railkeeper on both",
                hello.protocol,
                wire::PROTOCOL
            )));
        }
        let invalid = |fault: Fault| Status::invalid_argument(fault.message);
        let (orders, to_send) = unbounded();
        let worker = Self {
            rails: hello.rails,
            node: hello.node.map(|node| wire::decode(&node)).transpose().map_err(invalid)?,
            hardware: hello.hardware.map_or(Ok(BTreeMap::new()), |it| wire::decode(&it)).map_err(invalid)?,
            cpus: wire::decode(&hello.cpus).map_err(invalid)?,
            orders,
            reports,
            lost: None,
            heeds_other_traffic: true,
        };
        Ok((worker, to_send))
    }

    /// The rails that it was given, such as `mlx5_0:1`.
    pub fn rails(&self) -> &[String] {
        &self.rails
    }

    /// What a worker outside a cluster says of its own host.
    pub fn node(&self) -> Option<&Node> {
        self.node.as_ref()
    }

    /// Lets it send on rails that are carrying someone else's traffic.
    pub fn ignore_other_traffic(&mut self) {
        self.heeds_other_traffic = false;
    }
}

impl fmt::Debug for Worker {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Worker").field("rails", &self.rails).finish_non_exhaustive()
    }
}

/// A worker that has dialled in, and who the authenticator says that it is.
#[derive(Debug)]
pub struct Arrival<Identity> {
    pub identity: Identity,
    pub worker: Worker,
}

/// See [`service`].
pub struct Service<Authenticate, Identity> {
    authenticate: Authenticate,
    arrivals: mpsc::Sender<Arrival<Identity>>,
}

/// A service to add to a tonic server, and the workers that connect to it.
///
/// `authenticate` gets the request's bearer token, which is empty if there is none. Nothing is read from
/// a caller that it refuses.
pub fn service<Authenticate, Answer, Identity>(
    authenticate: Authenticate,
) -> (CoordinatorServer<Service<Authenticate, Identity>>, mpsc::Receiver<Arrival<Identity>>)
where
    Authenticate: Fn(String) -> Answer + Send + Sync + 'static,
    Answer: Future<Output = Result<Identity, Status>> + Send,
    Identity: Send + 'static,
{
    let (arrivals, arrived) = mpsc::channel(64);
    (
        CoordinatorServer::new(Service { authenticate, arrivals }).max_decoding_message_size(LARGEST_REPORT),
        arrived,
    )
}

#[tonic::async_trait]
impl<Authenticate, Answer, Identity> Coordinator for Service<Authenticate, Identity>
where
    Authenticate: Fn(String) -> Answer + Send + Sync + 'static,
    Answer: Future<Output = Result<Identity, Status>> + Send,
    Identity: Send + 'static,
{
    type WorkStream = BoxStream<'static, Result<Order, Status>>;

    async fn work(&self, request: Request<Streaming<Report>>) -> Result<Response<Self::WorkStream>, Status> {
        let header = request.metadata().get("authorization").and_then(|value| value.to_str().ok());
        let token = header.and_then(|header| header.strip_prefix("Bearer ")).unwrap_or_default().to_owned();
        let identity = (self.authenticate)(token).await?;
        let (worker, orders) = Worker::greet(Box::pin(request.into_inner())).await?;
        let arrived = self.arrivals.send(Arrival { identity, worker }).await;
        arrived.map_err(|_| Status::unavailable("the coordinator is taking no more workers"))?;
        Ok(Response::new(orders.map(Ok).boxed()))
    }
}
