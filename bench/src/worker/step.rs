//! A worker's part in one step: a pinned thread for each end, and what the coordinator is waiting for.

use std::{
    sync::{Arc, mpsc::sync_channel},
    thread::{self, Thread},
    time::Duration,
};

use railkeeper_core::benchmark::{
    Address, Cause, Fault, Outcome, Role, Size, Traffic,
    pace::{Permit, Phase},
    patterns::Part,
};
use railkeeper_verbs::{Broken, Control, Port, Stage};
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
    Prepared(Vec<Address>),
    Reached(Phase, u64),
    /// It has freed everything.
    Ended(Result<Outcome, Broken>),
}

enum Awaited {
    Prepared { watch: Vec<String>, at_least: Duration },
    Reached(Phase),
    Finished,
    Nothing,
    Over,
}

struct End {
    /// One for each link.
    rails: Vec<String>,
    role: Role,
    control: Arc<Control>,
    thread: Option<Thread>,
    /// Dropping it releases a thread that is waiting for its peers' addresses.
    peer: Option<std::sync::mpsc::SyncSender<Vec<Address>>>,
    addresses: Option<Vec<Address>>,
    reached: Option<Phase>,
    wanted: u64,
    ended: Option<Result<Outcome, Broken>>,
    /// Its count of messages at the last heartbeat.
    reported: u64,
}

impl End {
    /// Starts its thread. However that goes, the last thing that `say` hears is [`Event::Ended`].
    fn start(
        ports: Result<Vec<Arc<Port>>, Broken>,
        traffic: Traffic,
        part: Option<Part>,
        wire::End { rails, cpu, initiator, seed, .. }: wire::End,
        say: impl Fn(Event) + Clone + Send + 'static,
    ) -> Self {
        let role = if initiator { Role::Initiator } else { Role::Target };
        let (control, (peer, told_peer)) = (Arc::<Control>::default(), sync_channel(1));
        let spawned = ports.and_then(|ports| {
            let (control, say) = (Arc::clone(&control), say.clone());
            let body = move || {
                let drive = || {
                    railkeeper_verbs::pin(cpu)?;
                    let stage = Stage {
                        ports: &ports.iter().map(Arc::as_ref).collect::<Vec<_>>(),
                        traffic: &traffic,
                        role,
                        seed,
                        control: &control,
                        meet: &mut |addresses| {
                            say(Event::Prepared(addresses));
                            told_peer.recv().ok()
                        },
                        announce: &mut |phase, wanted| say(Event::Reached(phase, wanted)),
                    };
                    let mut outcome = stage.play(part.as_ref())?;
                    outcome.poller.cpu = cpu;
                    Ok(outcome)
                };
                say(Event::Ended(drive()));
            };
            let spawned = thread::Builder::new().name("poller".into()).spawn(body);
            spawned.map_err(|error| {
                Fault::new(Cause::SetupFailed, format!("cannot start a thread: {error}")).into()
            })
        });
        let thread =
            spawned.map(|it| it.thread().clone()).map_err(|fault| say(Event::Ended(Err(fault)))).ok();
        Self {
            rails,
            role,
            control,
            thread,
            peer: Some(peer),
            addresses: None,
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
        let part = |end: &wire::End| end.part.as_deref().map(wire::decode).transpose();
        let parts: Vec<Option<Part>> = prepare.ends.iter().map(part).collect::<Result<_, _>>()?;
        let admitted = admit(station, &traffic, &prepare.ends, &parts);
        let (tell, events) = mpsc::unbounded_channel();

        let start = |(index, order): (usize, wire::End)| {
            let port = |(link, rail): (usize, &String)| {
                resources(station, rail, order.cpu).map_err(|fault| Broken(link, fault))
            };
            let ports = admitted
                .clone()
                .map_err(Broken::from)
                .and_then(|()| order.rails.iter().enumerate().map(port).collect());
            let tell = tell.clone();
            End::start(ports, traffic.clone(), parts[index].clone(), order, move |event| {
                _ = tell.send((index, event))
            })
        };
        let at_least = Duration::from_millis(prepare.watch_millis.into()).min(LONGEST_WATCH);
        Ok(Self {
            before: station.counters.before(&traffic, prepare.ends.iter().flat_map(|end| &end.rails)),
            ends: prepare.ends.into_iter().enumerate().map(start).collect(),
            events,
            awaited: Awaited::Prepared { watch: prepare.watch, at_least },
            reported_at: Instant::now(),
        })
    }

    pub fn is_over(&self) -> bool {
        matches!(self.awaited, Awaited::Over)
    }

    pub fn rail(&self, link: usize) -> Option<&String> {
        self.ends.iter().flat_map(|end| &end.rails).nth(link)
    }

    pub fn obey(&mut self, order: Option<Order>) -> Result<(), Fault> {
        self.awaited = match order {
            Some(Order::Connect(connect)) => {
                let mut peers = wire::decode::<Vec<Address>>(&connect.peers)?.into_iter();
                for end in &mut self.ends {
                    let addresses = peers.by_ref().take(end.rails.len()).collect();
                    _ = end.peer.take().map(|peer| peer.send(addresses));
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

    /// Takes in the next thing that a thread says. Gives the link and its fault, if that is what it was.
    pub async fn hear(&mut self) -> Option<(usize, Fault)> {
        let Some((index, event)) = self.events.recv().await else { return std::future::pending().await };
        let earlier: usize = self.ends[..index].iter().map(|end| end.rails.len()).sum();
        let end = &mut self.ends[index];
        match event {
            Event::Prepared(addresses) => end.addresses = Some(addresses),
            Event::Reached(phase, wanted) => (end.reached, end.wanted) = (Some(phase), wanted),
            Event::Ended(result) => {
                return end
                    .ended
                    .insert(result)
                    .as_ref()
                    .err()
                    .map(|Broken(link, fault)| (earlier + link, fault.clone()));
            }
        }
        None
    }

    /// The answer to the last order, once every end has done its part.
    pub async fn answer(&mut self, counters: &mut Counters) -> Option<Report> {
        let (answer, next) = match &self.awaited {
            Awaited::Prepared { watch, at_least } => {
                let addresses =
                    self.ends.iter().map(|end| end.addresses.as_ref()).collect::<Option<Vec<_>>>()?;
                let addresses: Vec<&Address> = addresses.into_iter().flatten().collect();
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
                let with_counters = |(result, end): (&Result<Outcome, Broken>, &End)| {
                    Some(Outcome {
                        counters: readings.get(end.rails.first()?).cloned().map(Box::new),
                        ..result.clone().ok()?
                    })
                };
                let outcomes: Vec<Outcome> =
                    results.into_iter().zip(&self.ends).filter_map(with_counters).collect();
                // What has crossed these rails so far was ours.
                self.ends.iter().flat_map(|end| &end.rails).for_each(|rail| _ = counters.take(rail));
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
fn admit(
    station: &Station,
    traffic: &Traffic,
    ends: &[wire::End],
    parts: &[Option<Part>],
) -> Result<(), Fault> {
    let refuse = |message: String| Err(Fault::new(Cause::Refused, message));
    if let Err(invalid) = traffic.check() {
        return refuse(invalid.to_string());
    }
    let (mut memory, mut queue_pairs) = (Size(0), 0);
    for (end, part) in ends.iter().zip(parts) {
        let (links, window) =
            (end.rails.len(), traffic.window.filter(|_| !end.initiator).unwrap_or_default());
        let (bytes, pairs) = match part.as_ref().map(|part| part.check(links).map(|()| part)) {
            Some(Ok(part)) => (part.footprint(traffic, links).0, part.queue_pairs(links)),
            Some(Err(invalid)) => return refuse(invalid.to_string()),
            None if links == 1 => (traffic.footprint().0 + window.0, traffic.queue_pairs.into()),
            None => return refuse("one end of a flow has one rail".into()),
        };
        (memory, queue_pairs) = (Size(memory.0 + bytes), queue_pairs + pairs);
    }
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
