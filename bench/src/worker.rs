//! The worker: holds some rails, and does with them what its coordinator says.

mod counters;
mod step;

use std::{collections::BTreeMap, path::Path, sync::Arc, time::Duration};

use futures::{Stream, StreamExt};
use railkeeper_core::{
    benchmark::{Cause, Fault, Hardware, Node, Size, cores::Cpu},
    cpus::CpuSet,
    ids::split_rail,
};
use railkeeper_verbs::Port;
use tokio::{
    sync::mpsc,
    time::{Instant, MissedTickBehavior, interval_at, sleep},
};
use tokio_stream::wrappers::UnboundedReceiverStream;
use tonic::{
    Request, Status,
    transport::{Certificate, Channel, ClientTlsConfig, Endpoint},
};

use self::{counters::Counters, step::Step};
use crate::wire::{self, Order, Report, coordinator_client::CoordinatorClient, order, report};

const HEARTBEAT: Duration = Duration::from_secs(1);
/// A coordinator that answers no ping within twice this is gone, and its traffic must stop.
const KEEPALIVE: Duration = Duration::from_secs(10);
const DIAL_ATTEMPTS: u32 = 5;
/// The name in the coordinator's certificate.
const COORDINATOR_NAME: &str = "railkeeper-operator";

#[derive(Debug, thiserror::Error)]
pub enum Error {
    #[error("cannot reach the coordinator")]
    Dial(#[from] tonic::transport::Error),
    #[error("the coordinator refused this worker: {}", .0.message())]
    Refused(Status),
    #[error("the coordinator went away in the middle of a step")]
    Abandoned,
    #[error(transparent)]
    Fault(#[from] Fault),
}

/// The most that one step may ask of a worker, over all its rails.
#[derive(Debug, Clone, Copy)]
pub struct Limits {
    pub memory: Size,
    pub queue_pairs: u64,
}

/// What a worker has to work with.
pub struct Station {
    /// A rail that cannot be opened fails the steps that need it, so that the reason reaches the report.
    ports: BTreeMap<String, Result<Arc<Port>, Fault>>,
    counters: Counters,
    hardware: BTreeMap<String, Hardware>,
    pub(crate) cpus: Vec<Cpu>,
    pub limits: Option<Limits>,
    /// Overrides the test's, for hosts whose tables differ.
    pub gid_index: Option<u8>,
    /// What to tell a coordinator that does not know this host.
    pub node: Option<Node>,
}

/// The name of the first rail that is up, among ports of this number.
pub fn first_active_rail(port: u8) -> Option<String> {
    railkeeper_verbs::active_ports(port).next().map(|port| format!("{}:{}", port.device(), port.number()))
}

impl Station {
    /// Opens rails, such as `mlx5_0:1`. Threads go on `preferred` CPUs where the cpuset allows.
    pub fn open(rails: &[String], preferred: &CpuSet) -> Result<Self, Fault> {
        let root = Path::new("/");
        let hardware = |rail: &String| Some((rail.clone(), railkeeper_host::hardware(root, rail)?));
        let open = |rail: &String| {
            let malformed =
                || Fault::new(Cause::SetupFailed, format!("{rail:?} is not a rail, such as mlx5_0:1"));
            (
                rail.clone(),
                split_rail(rail)
                    .ok_or_else(malformed)
                    .and_then(|(device, port)| Port::open(device, port))
                    .map(Arc::new),
            )
        };
        let counters = Counters::new(root, rails);
        let allowed = railkeeper_verbs::allowed_cpus()
            .map_err(|error| Fault::new(Cause::SetupFailed, format!("cannot read the cpuset: {error}")))?;
        Ok(Self {
            ports: rails.iter().map(open).collect(),
            counters,
            hardware: rails.iter().filter_map(hardware).collect(),
            cpus: railkeeper_host::cpus(root, &allowed, preferred),
            limits: None,
            gid_index: None,
            node: None,
        })
    }

    /// Why a rail could not be opened, if one could not.
    pub fn check(&self) -> Result<(), Fault> {
        self.ports.values().try_for_each(|port| port.as_ref().map(drop).map_err(Fault::clone))
    }

    /// Dials the operator over TLS, and works until it has finished with us.
    pub async fn dial(self, url: String, ca_pem: &str, token: &str) -> Result<(), Error> {
        let tls = ClientTlsConfig::new()
            .ca_certificate(Certificate::from_pem(ca_pem))
            .domain_name(COORDINATOR_NAME);
        let endpoint = watchful(Endpoint::from_shared(url)?).tls_config(tls)?;
        let mut attempts = 1;
        let channel = loop {
            match endpoint.connect().await {
                Err(error) if attempts < DIAL_ATTEMPTS => {
                    tracing::warn!(?error, "cannot reach the coordinator yet")
                }
                connected => break connected?,
            }
            sleep(Duration::from_secs(attempts.into())).await;
            attempts += 1;
        };
        self.work_over(channel, token).await.map(drop)
    }

    /// Gives the last fault that it reported, if there was one.
    pub(crate) async fn work_over(self, channel: Channel, token: &str) -> Result<Option<Fault>, Error> {
        let (reports, to_send) = self.hello();
        let mut request = Request::new(to_send);
        let bearer = format!("Bearer {token}").parse();
        let bearer = bearer.map_err(|_| Fault::new(Cause::SetupFailed, "the token is not printable text"))?;
        request.metadata_mut().insert("authorization", bearer);
        let orders =
            CoordinatorClient::new(channel).work(request).await.map_err(Error::Refused)?.into_inner();
        // A broken connection ends the work just as a closed one does.
        self.work(tokio_stream::StreamExt::map_while(orders, Result::ok), reports).await
    }

    /// A stream of reports, with the first already in it.
    pub(crate) fn hello(&self) -> (mpsc::UnboundedSender<Report>, UnboundedReceiverStream<Report>) {
        let hello = wire::Hello {
            protocol: wire::PROTOCOL,
            rails: self.ports.keys().cloned().collect(),
            cpus: wire::encode(&self.cpus),
            node: self.node.as_ref().map(wire::encode),
            hardware: Some(wire::encode(&self.hardware)),
        };
        let (reports, to_send) = mpsc::unbounded_channel();
        _ = reports.send(Report { step: 0, kind: Some(report::Kind::Hello(hello)) });
        (reports, to_send.into())
    }

    /// Follows orders until there are no more. Dropping the future stops all traffic.
    pub(crate) async fn work(
        mut self,
        orders: impl Stream<Item = Order>,
        reports: mpsc::UnboundedSender<Report>,
    ) -> Result<Option<Fault>, Error> {
        let mut orders = std::pin::pin!(orders);
        let mut last_fault = None;
        while let Some(Order { step: number, kind }) = orders.next().await {
            let report = |kind| _ = reports.send(Report { step: number, kind: Some(kind) });
            let mut step = match kind {
                Some(order::Kind::Prepare(prepare)) => Step::start(&self, prepare)?,
                // The step was aborted just as we finished it.
                Some(order::Kind::Finish(_)) => {
                    report(report::Kind::Finished(wire::Finished::default()));
                    continue;
                }
                _ => return Err(wire::malformed("an order came before its step was prepared").into()),
            };
            let mut heartbeat = interval_at(Instant::now() + HEARTBEAT, HEARTBEAT);
            heartbeat.set_missed_tick_behavior(MissedTickBehavior::Delay);
            while !step.is_over() {
                if let Some(answer) = step.answer(&mut self.counters).await {
                    report(answer);
                    continue;
                }
                tokio::select! {
                    order = orders.next() => step.obey(order.ok_or(Error::Abandoned)?.kind)?,
                    failure = step.hear() => if let Some((link, fault)) = failure {
                        tracing::warn!(rail = step.rail(link), "{fault}");
                        report(report::Kind::Failed(wire::Failed { link: link as u32, fault: wire::encode(&fault) }));
                        last_fault = Some(fault);
                    },
                    _ = heartbeat.tick() => report(report::Kind::Progress(step.progress())),
                }
            }
        }
        Ok(last_fault)
    }
}

/// Makes a connection notice a peer that has silently gone.
pub(crate) fn watchful(endpoint: Endpoint) -> Endpoint {
    endpoint
        .connect_timeout(KEEPALIVE)
        .http2_keep_alive_interval(KEEPALIVE)
        .keep_alive_timeout(KEEPALIVE)
        .keep_alive_while_idle(true)
}
