//! Answering probes, Prometheus and `railkeeper top`. Counters are read when someone asks, and never otherwise.

use std::{
    collections::BTreeMap,
    convert::Infallible,
    path::PathBuf,
    sync::Arc,
    time::{Duration, Instant},
};

use railkeeper_core::{
    allocation::{NodeReport, RailState},
    machine::Fault,
    monitor::{self, Snapshot, metrics},
    pool::PREFIX,
};
use railkeeper_host::Meter;
use railkeeper_http::Reply;
use tokio::{
    net::TcpListener,
    sync::{Mutex, watch},
    task::spawn_blocking,
};

use crate::{
    desk::{self, Desk},
    discovery::Outcome,
    status,
};

/// Counters cost firmware commands, so however many ask, they rest for this long between readings.
const REST: Duration = Duration::from_millis(200);

type Latest = Option<(Instant, Arc<Snapshot>)>;

pub struct Monitor {
    node: String,
    /// What `sys/` is under.
    root: PathBuf,
    desk: Arc<Desk>,
    outcome: watch::Receiver<Outcome>,
    unserved: watch::Receiver<BTreeMap<String, String>>,
    latest: Arc<Mutex<Latest>>,
}

impl Monitor {
    pub fn new(
        node: &str,
        root: PathBuf,
        desk: Arc<Desk>,
        outcome: watch::Receiver<Outcome>,
        unserved: watch::Receiver<BTreeMap<String, String>>,
    ) -> Arc<Self> {
        Arc::new(Self { node: node.to_owned(), root, desk, outcome, unserved, latest: Arc::default() })
    }

    pub async fn serve(self: Arc<Self>, listener: TcpListener) -> Infallible {
        railkeeper_http::serve(listener, move |path| self.clone().answer(path)).await
    }

    async fn answer(self: Arc<Self>, path: String) -> Reply {
        let page: fn(&Snapshot) -> Reply = match path.as_str() {
            // The agent's main task has accepted this connection, and the lock that the kubelet's calls need can
            // be had. Nothing outside the agent comes into it, since a restart would not mend that.
            "/healthz" => {
                drop(self.desk.allocator());
                return Reply::verdict(Ok(()));
            }
            "/readyz" => return Reply::verdict(self.readiness()),
            "/metrics" => |snapshot| Reply::page(metrics::CONTENT_TYPE, metrics::render(snapshot)),
            monitor::PATH => |snapshot| match serde_json::to_string(snapshot) {
                Ok(json) => Reply::page("application/json", json),
                Err(error) => Reply::verdict(Err(error.to_string())),
            },
            _ => return Reply::not_found(),
        };
        // The reading keeps the lock even if its client leaves, so a card that does not answer ties up one thread.
        let mut latest = self.latest.clone().lock_owned().await;
        let snapshot = spawn_blocking(move || {
            latest.take_if(|(taken, _)| taken.elapsed() >= REST);
            let read = || {
                let snapshot = Arc::new(self.snapshot());
                (Instant::now(), snapshot)
            };
            latest.get_or_insert_with(read).1.clone()
        });
        snapshot.await.map_or_else(|error| Reply::verdict(Err(error.to_string())), |snapshot| page(&snapshot))
    }

    /// A rollout waits for this. So it leaves out what a new agent could not mend, and the RailNode tells of:
    /// a spec that cannot be applied, a failed rail, or a resource name that another plugin still has.
    fn readiness(&self) -> Result<(), String> {
        if self.outcome.borrow().of.is_none() {
            return Err(format!("it has not seen RailNode {}: is the operator running?", self.node));
        }
        let is_waiting = {
            let allocator = self.desk.allocator();
            !allocator.layout.inventory.rails.is_empty() && !allocator.ledger.is_informed()
        };
        if is_waiting {
            return Err("it does not know the node's holders yet".to_owned());
        }
        match self.unserved.borrow().iter().find(|(resource, _)| resource.starts_with(PREFIX)) {
            Some((resource, reason)) => Err(format!("cannot serve {resource}: {reason}")),
            None => Ok(()),
        }
    }

    fn snapshot(&self) -> Snapshot {
        let (outcome, unserved) = (self.outcome.borrow().clone(), self.unserved.borrow().clone());
        // A copy, so that the kubelet's calls do not wait for the rest.
        let allocator = self.desk.allocator().clone();
        let report = NodeReport::of(&allocator, &BTreeMap::new());
        let mut snapshot = Snapshot::of(&self.node, &allocator, &report);
        snapshot.ready =
            status::readiness(&outcome, &allocator.ledger, &unserved, &report).holds == Some(true);
        for rail in &mut snapshot.rails {
            rail.measured = outcome.facts.get(&rail.id).and_then(|facts| facts.measured);
            // The name of a rail that has gone may be another's by now.
            let is_there = allocator
                .layout
                .inventory
                .rail(rail.id)
                .is_some_and(|rail| !matches!(rail.fault, Some(Fault::Missing | Fault::InPodNamespace)));
            if let Some(meter) =
                Meter::of_rail(&self.root, &rail.name).filter(|_| is_there && rail.state != RailState::Unused)
            {
                rail.counters = if rail.is_virtual { meter.read_without_link() } else { meter.read() };
                // The bytes are read last, just before this.
                rail.seconds = desk::now().as_secs_f64();
                rail.rate = meter.rate();
            }
        }
        snapshot
    }
}

#[cfg(test)]
mod tests {
    use railkeeper_core::{
        allocation::{Allocator, Evidence, Layout},
        machine::builder,
        pool::Pool,
    };

    use super::*;

    #[test]
    fn an_agent_is_ready_once_it_has_a_spec_knows_the_holders_and_has_registered_its_own_names() {
        let layout = Layout::new(builder::inventory(&builder::lab()), &Pool::defaults());
        let desk = Desk::new(Allocator { layout, ..Allocator::default() });
        let (outcome, unserved) = (watch::Sender::<Outcome>::default(), watch::Sender::default());
        let monitor = Monitor::new("a", "/".into(), desk.clone(), outcome.subscribe(), unserved.subscribe());
        let waiting_for =
            |resource: &str| unserved.send_replace([(resource.to_owned(), "why".to_owned())].into());

        assert!(monitor.readiness().unwrap_err().contains("has not seen RailNode a"));
        outcome.send_modify(|outcome| outcome.of = Some((None, Some(1))));
        assert!(monitor.readiness().unwrap_err().contains("holders"));
        let evidence = Evidence { assignments: Some(Vec::new()), ..Evidence::default() };
        desk.update(|allocator| allocator.observe(&evidence, Duration::ZERO));
        waiting_for("railkeeper.dev/heavy");
        assert_eq!(monitor.readiness(), Err("cannot serve railkeeper.dev/heavy: why".to_owned()));
        waiting_for("rdma/of-another-plugin");
        assert_eq!(monitor.readiness(), Ok(()));
    }
}
