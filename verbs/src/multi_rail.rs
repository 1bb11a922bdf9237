//! One node's part in a stream over several rails: a thread that sends and receives on all its links.
//!
//! Data goes as sends, so that the receiver sees each message, and holds the sender back until it has looked
//! at those before. Each link has a second queue pair for reservations, which must not wait behind data.

use std::time::{Duration, Instant};

use railkeeper_core::benchmark::{
    Fault, Length, Role, Size, pace,
    patterns::{
        Stream,
        dispatch::{Action, Dispatcher},
        failover::{Reassembly, shift},
        multi_rail::Tally,
    },
};

use crate::{
    link::Link,
    memory::{Memory, compare, fill},
    port::Port,
    pump::entries,
    queues::{Nic, Shape},
    stage::{Broken, Clock, Stage},
    sys::{self, ibv_recv_wr, ibv_send_wr, ibv_sge, ibv_wc},
    waiter::{PORT_CHECK, Waiter},
};

const DATA: usize = 0;
const CONTROL: usize = 1;
/// The ID of every request on the second queue pair. That of a receive for data is its landing slot.
const CONTROL_ID: u64 = u64::MAX;
/// A link has one question and one answer under way at most.
const CONTROL_RECEIVES: u32 = 8;

// Immediate data. Under failover, that of a message is its sequence number instead.
const ASK: u32 = 0;
const GRANT: u32 = 1;
const REFUSE: u32 = 2;
const RESERVED: u32 = 1;

pub fn run(stage: &mut Stage, stream: &Stream) -> Result<Option<Tally>, Broken> {
    let (count, source) = (stage.ports.len(), stream.source_bytes() as usize);
    let mut memory = Memory::new(Size(stream.memory(count)), stage.traffic.huge_pages)?;
    fill(&mut memory.bytes_mut()[..source], stage.seed);
    for (rail, port) in stage.ports[..stream.rails].iter().enumerate() {
        let access = sys::IBV_ACCESS_LOCAL_WRITE | sys::IBV_ACCESS_RELAXED_ORDERING;
        memory.register(port, access).map_err(|fault| Broken(rail, fault))?;
    }
    let (sends, receives) = (Stream::MOST_PIECES, Stream::RECEIVES);
    let shape = Shape { queue_pairs: 2, sends, receives, completions: 2 * (sends + receives), inline: 0 };
    let open = |(index, port)| {
        Link::open(port, stage.traffic, shape, &memory, stage.seed).map_err(|fault| Broken(index, fault))
    };
    let mut links = stage.ports.iter().copied().enumerate().map(open).collect::<Result<Vec<_>, _>>()?;

    let length = if let Length::Time(time) = stage.traffic.length { time } else { Duration::ZERO };
    let drills =
        stream.failover.as_ref().is_some_and(|failover| failover.drill) && stage.role == Role::Target;
    let mut node = Node {
        stream,
        memory: &memory,
        dispatcher: (stage.role == Role::Initiator)
            .then(|| Dispatcher::new(stream, count, stage.traffic.depth)),
        reassembly: Reassembly::default(),
        granted: vec![false; stream.rails],
        broken: vec![false; count],
        longest: vec![0; count],
        at: 0,
        drill_in: drills.then(|| length.as_secs_f64() / 2.0),
        first_arrival: None,
        events: 0,
        clock: Clock::new(stage.traffic),
        tally: Tally { by_rail: vec![0; stream.rails], ..Tally::default() },
    };
    for (index, link) in links.iter_mut().enumerate() {
        let data = if stream.failover.is_some() { stream.landing_slots() } else { receives.into() };
        let ids = (0..data).map(|receive| receive % stream.landing_slots());
        let mut ids = ids.chain((0..CONTROL_RECEIVES).map(|_| CONTROL_ID));
        ids.try_for_each(|id| node.receive(link, index, id)).map_err(|fault| Broken(index, fault))?;
    }
    if stage.connect(&links)?.is_none() {
        return Ok(None);
    }

    let (control, mut waiter, began) = (stage.control, Waiter::new(None, stage.traffic), Instant::now());
    // Soft-RoCE retries for ever, so a sender cannot count on the transport to report a dead path.
    if stage.role == Role::Target {
        waiter.be_patient();
    }
    let (ports, mut lively) = (&stage.ports[..stream.rails], 0.0);
    while !control.is_ending() {
        let gap = began.elapsed().as_secs_f64() / node.events.max(1) as f64;
        let look = |links: &mut [Link]| {
            let now = node.clock.read(control).filter(|_| node.dispatcher.is_some());
            let age = began.elapsed().as_secs_f64();
            let events = node.collect(links, now.unwrap_or(age))?;
            if events > 0 {
                lively = age;
            } else if age - lively > PORT_CHECK.as_secs_f64() {
                lively = age;
                node.check_ports(ports)?;
            }
            if let Some(now) = now {
                let is_drained = node.dispatch(links, now)?;
                node.clock.advance(now, is_drained, stage.announce);
            }
            Ok(events)
        };
        let looked = waiter.until(&mut links[..], control, waiter.manner(pace::may_sleep(gap, 4)), look);
        node.events += looked.map_err(|fault| Broken(node.at, fault))?;
    }
    let now = began.elapsed().as_secs_f64();
    while !control.is_aborted() && node.collect(&mut links, now).map_err(|fault| Broken(node.at, fault))? > 0
    {
    }
    drop(links);
    if control.is_aborted() { Ok(None) } else { node.finish().map(Some) }
}

struct Node<'a> {
    stream: &'a Stream,
    /// The source, then each link's landing slots. It has a region for each rail.
    memory: &'a Memory<'a>,
    /// If it sends.
    dispatcher: Option<Dispatcher>,
    reassembly: Reassembly,
    /// The rails that a peer has reserved.
    granted: Vec<bool>,
    broken: Vec<bool>,
    /// The longest message that has come on each link.
    longest: Vec<usize>,
    /// The link that it is working on, for a fault to be pinned on.
    at: usize,
    /// How long after the first arrival it is to stop answering on the first link.
    drill_in: Option<f64>,
    first_arrival: Option<f64>,
    events: u64,
    clock: Clock,
    tally: Tally,
}

impl Node<'_> {
    fn landing(&self, link: usize, slot: u64) -> usize {
        let stream = self.stream;
        (stream.source_bytes() + (link as u64 * stream.landing_slots() + slot) * stream.largest()) as usize
    }

    fn entry(&self, link: usize, offset: usize, length: usize) -> ibv_sge {
        self.memory.entry(link % self.stream.rails, offset, length)
    }

    fn receive(&self, link: &mut Link, index: usize, id: u64) -> Result<(), Fault> {
        let (queue_pair, mut memory) = match id {
            CONTROL_ID => (CONTROL, ibv_sge::default()),
            slot => (DATA, self.entry(index, self.landing(index, slot), self.stream.largest() as usize)),
        };
        let mut request = ibv_recv_wr {
            wr_id: id,
            num_sge: entries(&memory),
            sg_list: &raw mut memory,
            ..Default::default()
        };
        // SAFETY: the list is this one request, and the memory is dropped after the links.
        unsafe { link.queues.post_receive(queue_pair, &raw mut request) }
    }

    fn send(&self, link: &mut Link, mut memory: ibv_sge, immediate: u32) -> Result<(), Fault> {
        let (queue_pair, wr_id) = if memory.length == 0 { (CONTROL, CONTROL_ID) } else { (DATA, 0) };
        let request = ibv_send_wr {
            wr_id,
            opcode: sys::IBV_WR_SEND_WITH_IMM,
            imm_data: immediate.to_be(),
            ..Default::default()
        };
        // SAFETY: the memory is dropped after the links.
        unsafe { link.queues.post_one(queue_pair, request, &mut memory) }
    }

    fn act(&mut self, links: &mut [Link], action: Action) -> Result<(), Fault> {
        let (index, memory, immediate) = match action {
            Action::Ask(link) => (link, ibv_sge::default(), ASK),
            Action::Send(link, piece) if self.stream.failover.is_some() => {
                (link, self.entry(link, shift(piece.sequence), piece.bytes as usize), piece.sequence as u32)
            }
            Action::Send(link, piece) => {
                (link, self.entry(link, 0, piece.bytes as usize), if piece.reserved { RESERVED } else { 0 })
            }
        };
        self.at = index;
        self.send(&mut links[index], memory, immediate).or_else(|fault| self.lose(index, fault))
    }

    /// Posts all that the policy allows. Says whether the stream is over, and all of it delivered.
    fn dispatch(&mut self, links: &mut [Link], now: f64) -> Result<bool, Fault> {
        while let Some(dispatcher) = &mut self.dispatcher {
            if self.clock.is_over() {
                dispatcher.stop();
            }
            dispatcher.watch(now);
            let Some(action) = dispatcher.next_action(now) else { return Ok(dispatcher.is_drained()) };
            self.act(links, action)?;
        }
        Ok(true)
    }

    /// Under failover, goes on without a link while it has another.
    fn lose(&mut self, link: usize, fault: Fault) -> Result<(), Fault> {
        self.broken[link] = true;
        self.dispatcher.iter_mut().for_each(|dispatcher| dispatcher.write_off(link));
        if self.stream.failover.is_some() && self.broken.contains(&false) { Ok(()) } else { Err(fault) }
    }

    /// For when nothing completes. Failover needs one port that is up, and a comparison needs them all.
    fn check_ports(&mut self, ports: &[&Port]) -> Result<(), Fault> {
        let mut down: Vec<_> =
            (0..).zip(ports).filter_map(|(rail, port)| Some((rail, port.check_up().err()?))).collect();
        let can_do_without = self.stream.failover.is_some() && down.len() < ports.len();
        let Some((rail, fault)) = down.pop().filter(|_| !can_do_without) else { return Ok(()) };
        self.at = rail;
        Err(fault)
    }

    /// Takes in the completions of every link, and counts them.
    fn collect(&mut self, links: &mut [Link], now: f64) -> Result<u64, Fault> {
        if self.drill_in.take_if(|wait| self.first_arrival.is_some_and(|first| now > first + *wait)).is_some()
        {
            links[0].queues.halt()?;
        }
        let (mut completions, mut events) = ([ibv_wc::default(); 16], 0);
        // A failure hides the successes that were collected with it, and those messages will not come again.
        let room = if self.stream.failover.is_some() { 1 } else { completions.len() };
        for index in 0..links.len() {
            if self.broken[index] {
                continue;
            }
            self.at = index;
            let found = links[index].queues.poll(&mut completions[..room]);
            let found = found.or_else(|fault| self.lose(index, fault).map(|()| 0))?;
            for completion in &completions[..found] {
                self.complete(links, index, completion, now)?;
            }
            events += found as u64;
        }
        Ok(events)
    }

    fn complete(
        &mut self,
        links: &mut [Link],
        index: usize,
        completion: &ibv_wc,
        now: f64,
    ) -> Result<(), Fault> {
        let (rail, immediate) = (index % self.stream.rails, u32::from_be(completion.imm_data));
        let is_arrival = completion.opcode & sys::IBV_WC_RECV != 0;
        match (is_arrival, completion.wr_id) {
            (false, CONTROL_ID) => {}
            (false, _) => self.count_delivery(index, now),
            (true, CONTROL_ID) if immediate == ASK => {
                let was_granted = std::mem::replace(&mut self.granted[rail], true);
                self.send(&mut links[index], ibv_sge::default(), if was_granted { REFUSE } else { GRANT })?;
            }
            (true, CONTROL_ID) => {
                self.tally.refusals += u64::from(immediate != GRANT && self.clock.lap.is_open());
                if let Some(action) =
                    self.dispatcher.as_mut().and_then(|it| it.answered(index, immediate == GRANT, now))
                {
                    self.act(links, action)?;
                }
            }
            (true, slot) if self.stream.failover.is_some() => {
                let (sequence, size) = (self.reassembly.widen(immediate), self.stream.largest() as usize);
                // SAFETY: the source is never written, and the slot is not until it has been posted again.
                let (sent, landed) = unsafe {
                    (
                        self.memory.bytes(shift(sequence), size),
                        self.memory.bytes(self.landing(index, slot), completion.byte_len as usize),
                    )
                };
                compare(sent, landed)?;
                self.first_arrival.get_or_insert(now);
                self.reassembly.take(sequence, now);
                self.tally.received = self.reassembly.delivered() * size as u64;
            }
            (true, _) => {
                self.granted[rail] &= immediate != RESERVED;
                self.longest[index] = self.longest[index].max(completion.byte_len as usize);
                self.tally.received += u64::from(completion.byte_len);
            }
        }
        if is_arrival { self.receive(&mut links[index], index, completion.wr_id) } else { Ok(()) }
    }

    fn count_delivery(&mut self, link: usize, now: f64) {
        let Some(delivered) = self.dispatcher.as_mut().and_then(|it| it.completed(link, now)) else { return };
        self.tally.sent += u64::from(delivered.bytes);
        if self.clock.lap.is_open() {
            self.tally.by_rail[link % self.stream.rails] += u64::from(delivered.bytes);
            delivered
                .latency
                .into_iter()
                .for_each(|seconds| self.tally.latency.record((seconds * 1e9) as u64));
        }
    }

    /// Checks what is left in the landing slots. The links must have been dropped.
    fn finish(self) -> Result<Tally, Broken> {
        for (link, length) in self.longest.iter().copied().enumerate() {
            // SAFETY: with the links gone, nothing is writing.
            let (sent, landed) =
                unsafe { (self.memory.bytes(0, length), self.memory.bytes(self.landing(link, 0), length)) };
            compare(sent, landed).map_err(|fault| Broken(link, fault))?;
        }
        Ok(Tally {
            seconds: self.clock.lap.seconds(),
            silences: self.dispatcher.map(|dispatcher| dispatcher.silences().to_vec()).unwrap_or_default(),
            stall: self.reassembly.stall,
            duplicates: self.reassembly.duplicates,
            ..self.tally
        })
    }
}
