//! A worker's part in one step: a pinned thread for each end, and what the coordinator is waiting for.

use std::{
    sync::{Arc, mpsc::sync_channel},
    thread::{self, Thread},
    time::Duration,
};

use railkeeper_core::benchmark::{
    Address, Cause, Fault, Outcome, Role, Size, Traffic,
    pace::{Permit, Phase},
};
use railkeeper_verbs::{Control, Endpoint, Port};
use tokio::{
    sync::mpsc,
    time::{Instant, sleep},
};

use super::{
    Station,
    counters::{Before, Counters},
};
use crate::wire::{self, order::Kind as Order, report::Kind as Report};

const LONGEST_WATCH: Duration = Duration::from_secs(1);

/// What a thread says.
enum Event {
    Prepared(Address),
    Reached(Phase, u64),
    /// It has freed everything.
    Ended(Result<Outcome, Fault>),
}

enum Awaited {
    Prepared { watch: Vec<String>, at_least: Duration },
    Reached(Phase),
    Finished,
    Nothing,
    Over,
}

struct End {
    rail: String,
    role: Role,
    control: Arc<Control>,
    thread: Option<Thread>,
    /// Dropping it releases a thread that is waiting for its peer's address.
    peer: Option<std::sync::mpsc::SyncSender<Address>>,
    address: Option<Address>,
    reached: Option<Phase>,
    wanted: u64,
    ended: Option<Result<Outcome, Fault>>,
    /// Its count of messages at the last heartbeat.
    reported: u64,
}

impl End {
    /// Starts its thread. However that goes, the last thing that `say` hears is [`Event::Ended`].
    fn start(
        port: Result<Arc<Port>, Fault>,
        traffic: Traffic,
        wire::End { rail, cpu, initiator, seed }: wire::End,
        say: impl Fn(Event) + Clone + Send + 'static,
    ) -> Self {
        let role = if initiator { Role::Initiator } else { Role::Target };
        let (control, (peer, told_peer)) = (Arc::<Control>::default(), sync_channel(1));
        let spawned = port.and_then(|port| {
            let (control, say) = (Arc::clone(&control), say.clone());
            let body = move || {
                let drive = || {
                    railkeeper_verbs::pin(cpu)?;
                    let endpoint = Endpoint::open(&port, traffic, role, seed)?;
                    say(Event::Prepared(endpoint.address().clone()));
                    let Ok(peer) = told_peer.recv() else { return Ok(Outcome::default()) };
                    let mut announce = |phase, wanted| say(Event::Reached(phase, wanted));
                    let mut outcome = endpoint.run(&peer, &control, &mut announce)?;
                    outcome.poller.cpu = cpu;
                    Ok(outcome)
                };
                say(Event::Ended(drive()));
            };
            let spawned = thread::Builder::new().name("poller".into()).spawn(body);
            spawned.map_err(|error| Fault::new(Cause::SetupFailed, format!("cannot start a thread: {error}")))
        });
        let thread =
            spawned.map(|it| it.thread().clone()).map_err(|fault| say(Event::Ended(Err(fault)))).ok();
        Self {
            rail,
            role,
            control,
            thread,
            peer: Some(peer),
            address: None,
            reached: None,
            wanted: 0,
            ended: None,
            reported: 0,
        }
    }

    fn tell(&self, change: impl FnOnce(&Control)) {
        change(&self.control);
        self.thread.iter().for_each(Thread::unpark);
    }
}

impl Drop for End {
    fn drop(&mut self) {
        self.tell(Control::abort);
    }
}

pub struct Step {
    ends: Vec<End>,
    events: mpsc::UnboundedReceiver<(usize, Event)>,
    awaited: Awaited,
    before: Before,
    reported_at: Instant,
}

impl Step {
    pub fn start(station: &Station, prepare: wire::Prepare) -> Result<Self, Fault> {
        let mut traffic: Traffic = wire::decode(&prepare.traffic)?;
        traffic.gid_index = station.gid_index.or(traffic.gid_index);
        let admitted = admit(station, &traffic, prepare.ends.len() as u64);
        let (tell, events) = mpsc::unbounded_channel();

        let start = |(index, order): (usize, wire::End)| {
            let port = admitted.clone().and_then(|()| resources(station, &order.rail, order.cpu));
            let tell = tell.clone();
            End::start(port, traffic.clone(), order, move |event| _ = tell.send((index, event)))
        };
        let at_least = Duration::from_millis(prepare.watch_millis.into()).min(LONGEST_WATCH);
        Ok(Self {
            before: station.counters.before(&traffic, prepare.ends.iter().map(|end| &end.rail)),
            ends: prepare.ends.into_iter().enumerate().map(start).collect(),
            events,
            awaited: Awaited::Prepared { watch: prepare.watch, at_least },
            reported_at: Instant::now(),
        })
    }

    pub fn is_over(&self) -> bool {
        matches!(self.awaited, Awaited::Over)
    }

    pub fn rail(&self, end: usize) -> &str {
        &self.ends[end].rail
    }

    pub fn obey(&mut self, order: Option<Order>) -> Result<(), Fault> {
        self.awaited = match order {
            Some(Order::Connect(connect)) => {
                for (end, address) in self.ends.iter_mut().zip(wire::decode::<Vec<Address>>(&connect.peers)?)
                {
                    _ = end.peer.take().map(|peer| peer.send(address));
                }
                Awaited::Reached(Phase::Connected)
            }
            Some(Order::Proceed(proceed)) => {
                let permit = Permit { until: wire::decode(&proceed.until)?, in_flight: proceed.in_flight };
                self.ends.iter().for_each(|end| end.tell(|control| control.allow(permit)));
                Awaited::Reached(permit.until)
            }
            Some(Order::Finish(finish)) => {
                for end in &mut self.ends {
                    end.peer = None;
                    end.tell(if finish.abort { Control::abort } else { Control::finish });
                }
                Awaited::Finished
            }
            Some(Order::Prepare(_)) | None => {
                return Err(wire::malformed("a step began before the last had finished"));
            }
        };
        Ok(())
    }

    /// Takes in the next thing that a thread says. Gives the end and its fault, if that is what it was.
    pub async fn hear(&mut self) -> Option<(usize, Fault)> {
        let Some((index, event)) = self.events.recv().await else { return std::future::pending().await };
        let end = &mut self.ends[index];
        match event {
            Event::Prepared(address) => end.address = Some(address),
            Event::Reached(phase, wanted) => (end.reached, end.wanted) = (Some(phase), wanted),
            Event::Ended(result) => {
                return end.ended.insert(result).as_ref().err().map(|fault| (index, fault.clone()));
            }
        }
        None
    }

    /// The answer to the last order, once every end has done its part.
    pub async fn answer(&mut self, counters: &mut Counters) -> Option<Report> {
        let (answer, next) = match &self.awaited {
            Awaited::Prepared { watch, at_least } => {
                let addresses =
                    self.ends.iter().map(|end| end.address.as_ref()).collect::<Option<Vec<_>>>()?;
                let remaining = counters.remaining(watch, *at_least);
                if !remaining.is_zero() {
                    sleep(remaining).await;
                }
                let activity = watch.iter().filter_map(|rail| counters.take(rail)).collect();
                (
                    Report::Prepared(wire::Prepared { addresses: wire::encode(&addresses), activity }),
                    Awaited::Nothing,
                )
            }
            Awaited::Reached(phase) => {
                let goal = |end: &End| if end.role == Role::Initiator { *phase } else { Phase::Connected };
                self.ends.iter().all(|end| end.reached >= Some(goal(end))).then_some(())?;
                let in_flight = self.ends.iter().map(|end| end.wanted).max().unwrap_or(0);
                (Report::Reached(wire::Reached { in_flight }), Awaited::Nothing)
            }
            Awaited::Finished => {
                let results = self.ends.iter().map(|end| end.ended.as_ref()).collect::<Option<Vec<_>>>()?;
                let readings = counters.after(&self.before);
                let with_counters = |(result, end): (&Result<Outcome, Fault>, &End)| {
                    Some(Outcome {
                        counters: readings.get(&end.rail).cloned().map(Box::new),
                        ..result.clone().ok()?
                    })
                };
                let outcomes: Vec<Outcome> =
                    results.into_iter().zip(&self.ends).filter_map(with_counters).collect();
                // What has crossed these rails so far was ours.
                self.ends.iter().for_each(|end| _ = counters.take(&end.rail));
                (Report::Finished(wire::Finished { outcomes: wire::encode(&outcomes) }), Awaited::Over)
            }
            Awaited::Nothing | Awaited::Over => return None,
        };
        self.awaited = next;
        Some(answer)
    }

    pub fn progress(&mut self) -> wire::Progress {
        let seconds = std::mem::replace(&mut self.reported_at, Instant::now()).elapsed().as_secs_f64();
        let rate = |end: &mut End| {
            let before = std::mem::replace(&mut end.reported, end.control.completed());
            (end.reported - before) as f64 / seconds
        };
        wire::Progress { messages_per_second: self.ends.iter_mut().map(rate).collect() }
    }
}

/// Holds a step to the worker's limits, before anything is allocated.
fn admit(station: &Station, traffic: &Traffic, ends: u64) -> Result<(), Fault> {
    let refuse = |message: String| Err(Fault::new(Cause::Refused, message));
    if let Err(invalid) = traffic.check() {
        return refuse(invalid.to_string());
    }
    let (memory, queue_pairs) = (Size(traffic.footprint().0 * ends), u64::from(traffic.queue_pairs) * ends);
    match station.limits {
        Some(limits) if queue_pairs > limits.queue_pairs => refuse(format!(
            "the test needs {queue_pairs} queue pairs, and the listener allows {}. Raise its --max-queue-pairs",
            limits.queue_pairs
        )),
        Some(limits) if memory > limits.memory => refuse(format!(
            "the test needs {memory} of memory, and the listener allows {}. Raise its --max-memory",
            limits.memory
        )),
        _ => Ok(()),
    }
}

/// A coordinator may use only the rails and the CPUs that the worker offered.
fn resources(station: &Station, rail: &str, cpu: u32) -> Result<Arc<Port>, Fault> {
    let offered = station.ports.get(rail).filter(|_| station.cpus.iter().any(|own| own.id == cpu));
    offered
        .ok_or_else(|| Fault::new(Cause::Refused, format!("the worker does not have {rail} and CPU {cpu}")))?
        .clone()
}
