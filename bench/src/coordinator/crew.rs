//! The workers of one meeting, and the waiting for their answers.

use std::{collections::BTreeMap, future::poll_fn, task::Poll, time::Duration};

use futures::StreamExt;
use railkeeper_core::benchmark::{Cause, Fault, Site, cores::Cpu};
use tokio::time::{Instant, timeout_at};

use crate::{
    Worker,
    wire::{Order, order, report},
};

/// A worker reports every second during a step. After this much silence it is lost.
const SILENCE: Duration = Duration::from_secs(10);

/// A worker's position in its crew.
pub type Member = usize;

pub struct Crew<'a> {
    members: Vec<(&'a str, &'a mut Worker)>,
    /// The attempt that is running, and when each worker that takes part in it was last heard from.
    attempt: u64,
    heard: BTreeMap<Member, Instant>,
}

impl<'a> Crew<'a> {
    pub fn new(nodes: impl Iterator<Item = (&'a str, &'a mut Vec<Worker>)>) -> Self {
        let members = nodes.flat_map(|(node, workers)| workers.iter_mut().map(move |worker| (node, worker)));
        Self { members: members.collect(), attempt: 0, heard: BTreeMap::new() }
    }

    pub fn owner(&self, site: &Site) -> Option<Member> {
        self.members
            .iter()
            .position(|(node, worker)| *node == site.node && worker.rails().contains(&site.rail))
    }

    pub fn cpus(&self, member: Member) -> &[Cpu] {
        &self.members[member].1.cpus
    }

    pub fn heeds_other_traffic(&self, member: Member) -> bool {
        self.members[member].1.heeds_other_traffic
    }

    pub fn lost(&self, member: Member) -> Option<&Fault> {
        self.members[member].1.lost.as_ref()
    }

    pub fn begin(&mut self, attempt: u64) {
        self.attempt = attempt;
        self.heard.clear();
    }

    /// A worker that has gone shows up in [`Self::hear`].
    pub fn tell(&mut self, member: Member, kind: order::Kind) {
        self.heard.entry(member).or_insert_with(Instant::now);
        _ = self.members[member].1.orders.unbounded_send(Order { step: self.attempt, kind: Some(kind) });
    }

    /// Stops listening to a worker whose part in the attempt is over.
    pub fn excuse(&mut self, member: Member) {
        self.heard.remove(&member);
    }

    /// The workers that still take part in the attempt.
    pub fn engaged(&self) -> Vec<Member> {
        self.heard.keys().copied().collect()
    }

    /// Gives up on a worker, and ends its stream so that it stops sending if it is still there.
    pub fn dismiss(&mut self, member: Member, why: &str) -> Fault {
        self.excuse(member);
        let worker = &mut self.members[member].1;
        worker.orders.close_channel();
        worker.lost.get_or_insert_with(|| Fault::new(Cause::WorkerLost, format!("its worker {why}"))).clone()
    }

    /// The next report about this attempt, or the next loss of a worker. `None` if nobody takes part.
    pub async fn hear(&mut self) -> Option<(Member, Result<report::Kind, Fault>)> {
        loop {
            let (&quietest, &since) = self.heard.iter().min_by_key(|(_, since)| **since)?;
            let next = poll_fn(|context| {
                for &member in self.heard.keys() {
                    if let Poll::Ready(report) = self.members[member].1.reports.poll_next_unpin(context) {
                        return Poll::Ready((member, report));
                    }
                }
                Poll::Pending
            });
            let (member, why) = match timeout_at(since + SILENCE, next).await {
                Ok((member, Some(Ok(report)))) => {
                    self.heard.insert(member, Instant::now());
                    match report.kind {
                        Some(kind) if report.step == self.attempt => return Some((member, Ok(kind))),
                        _ => continue,
                    }
                }
                Ok((member, _)) => (member, "has gone: it exited, or the connection to it broke".to_owned()),
                Err(_) => (quietest, format!("has said nothing for {} s", SILENCE.as_secs())),
            };
            return Some((member, Err(self.dismiss(member, &why))));
        }
    }
}
