//! One end of a flow, from its first queue to the check of its bytes.

use railkeeper_core::benchmark::{
    Address, Cause, Fault, Measure, Operation, Outcome, Poller, Role, Size, Traffic,
    pace::{MOST_BATCHES, Phase},
};

use crate::{
    buffer::Buffer,
    control::Control,
    link::Link,
    memory::compare,
    ping_pong::{self, Player},
    port::Port,
    pump::{Pump, Rings},
    queues::{Nic, Queues, Shape},
    stream::{self, Announce},
    sys::{self, ibv_send_target, ibv_send_wr, ibv_sge},
    waiter::{Manner, TICK, Waiter},
    window::{Aim, Scatter, Window, far_message},
};

/// The most that ConnectX cards take inline without a larger request, and what perftest uses.
const MOST_INLINE: u64 = 220;

/// A buffer and queue pairs that belong to the thread that opened them. Dropping it frees them all.
pub struct Endpoint<'a> {
    // The queues go first, so that the NIC has let go of the memory before that is freed.
    link: Link<'a>,
    rings: Rings,
    buffer: Buffer<'a>,
    window: Option<Window<'a>>,
    port: &'a Port,
    traffic: Traffic,
    role: Role,
    seed: u64,
}

impl<'a> Endpoint<'a> {
    /// Both ends of a flow must have the same `traffic` and `seed`.
    pub fn open(port: &'a Port, traffic: Traffic, role: Role, seed: u64) -> Result<Self, Fault> {
        let buffer = Buffer::new(port, &traffic, seed)?;
        let size = traffic.window.filter(|_| role == Role::Target);
        let window = size.map(|size| Window::new(port, &traffic, size, seed)).transpose()?;
        let shape = shape(&traffic, role);
        let mut link = Link::open(port, &traffic, shape, buffer.memory(), seed)?;
        link.address.window = window.as_ref().map(|window| window.regions.clone());
        let slots = (0..shape.queue_pairs as usize).map(|pair| buffer.slot(buffer.landing_offset(pair)));
        // SAFETY: the slots are in the buffer, which is dropped after the queues.
        let rings = unsafe { Rings::post(&mut link.queues, slots, shape.receives)? };
        Ok(Self { link, rings, buffer, window, port, traffic, role, seed })
    }

    pub fn address(&self) -> &Address {
        &self.link.address
    }

    /// Connects to `peer`, and plays its part until `control` says to end.
    pub fn run(mut self, peer: &Address, control: &Control, announce: Announce) -> Result<Outcome, Fault> {
        self.link.connect(&self.traffic, peer)?;
        let mut waiter = Waiter::new(Some(self.port), &self.traffic);
        announce(Phase::Connected, 0);

        let mut outcome = match self.role {
            Role::Initiator => self.initiate(peer, control, &mut waiter, announce)?,
            Role::Target => {
                Outcome { messages: self.answer(peer, control, &mut waiter)?, ..Outcome::default() }
            }
        };
        let (time, off_cpu) = waiter.times();
        if self.role == Role::Initiator && !control.is_ending() {
            announce(Phase::Drained, 0);
        }
        while !control.is_ending() {
            waiter.nap(TICK)?;
        }
        if control.is_aborted() {
            return Ok(Outcome::default());
        }
        outcome.port_mtu = self.link.address.active_mtu;
        outcome.poller = Poller {
            memory_numa: self.buffer.numa(),
            seconds: time.as_secs_f64(),
            off_cpu_seconds: off_cpu.as_secs_f64(),
            ..Poller::default()
        };
        self.verify(outcome)
    }

    fn initiate(
        &mut self,
        peer: &Address,
        control: &Control,
        waiter: &mut Waiter<'a>,
        announce: Announce,
    ) -> Result<Outcome, Fault> {
        while control.permit().until == Phase::Connected {
            if control.is_ending() {
                return Ok(Outcome::default());
            }
            waiter.nap(TICK)?;
        }
        self.probe(peer, control, waiter)?;

        let outcome = if self.traffic.measure == Measure::Latency {
            let request = self.request(peer, 0);
            self.player(control, waiter).serve(request, announce)
        } else {
            let requests = (0..peer.queue_pairs.len()).map(|pair| self.request(peer, pair));
            // SAFETY: the requests refer to the buffer, which is dropped after the queues.
            let pump = unsafe { Pump::new(requests, stream::messages_to_send(&self.traffic)) };
            if let Some(size) = self.traffic.window {
                self.scatter(pump, size, peer, control, waiter, announce)
            } else {
                let turn = |queues: &mut Queues, pump: &mut Pump, may_sleep| {
                    waiter.until(queues, control, waiter.manner(may_sleep), |queues| pump.turn(queues))
                };
                stream::initiate(&mut self.link.queues, pump, &self.traffic, control, announce, turn)
            }
        };
        outcome.map_err(|fault| {
            let packet = self.traffic.path_mtu(self.link.address.active_mtu, peer.active_mtu).unwrap_or(0);
            let packet = self.traffic.size.0.min(packet.into());
            if fault.cause != Cause::Unreachable || control.completed() > 0 || packet <= 256 {
                return fault;
            }
            let message = format!(
                "an empty message gets through, but packets of {packet} bytes do not. A switch or router on the \
                 path has a smaller MTU than the ports: raise it, or give the test a smaller one"
            );
            Fault::new(Cause::MtuMismatch, message)
        })
    }

    /// Sends one empty write. That keeps address resolution out of the figures, and tells a path that
    /// is dead from one that drops large packets.
    fn probe(&mut self, peer: &Address, control: &Control, waiter: &mut Waiter) -> Result<(), Fault> {
        let wr = ibv_send_target::rdma(peer.buffer, peer.rkey);
        let request = ibv_send_wr { opcode: sys::IBV_WR_RDMA_WRITE, wr, ..Default::default() };
        self.complete(request, ibv_sge::default(), control, waiter)
    }

    /// Posts one request for memory of its own, and waits for it.
    fn complete(
        &mut self,
        request: ibv_send_wr,
        mut memory: ibv_sge,
        control: &Control,
        waiter: &mut Waiter,
    ) -> Result<(), Fault> {
        // SAFETY: the memory is in the buffer, which is dropped after the queues.
        unsafe { self.link.queues.post_one(0, request, &mut memory)? };
        let look = |queues: &mut Queues| Ok(queues.poll(&mut [Default::default()])? as u64);
        waiter.until(&mut self.link.queues, control, Manner::Sleep, look).map(drop)
    }

    /// Visits the far end of the peer's window, and then streams across the rest.
    fn scatter(
        &mut self,
        pump: Pump,
        size: Size,
        peer: &Address,
        control: &Control,
        waiter: &mut Waiter,
        announce: Announce,
    ) -> Result<Outcome, Fault> {
        let mut aim = Aim::new(&self.traffic, size, peer.window.as_ref())?;
        let (far, landing) = (far_message(&self.traffic, self.seed), self.buffer.landing_offset(0));
        let writes = self.traffic.operation == Operation::Write;
        if writes {
            (landing..).zip(&far).for_each(|(offset, byte)| self.buffer.memory().store(offset, *byte));
        }
        let request = ibv_send_wr { wr: aim.at(aim.walked), ..self.request(peer, 0).0 };
        self.complete(request, self.buffer.slot(landing), control, waiter)?;
        if control.is_ending() {
            return Ok(Outcome::default());
        }
        // SAFETY: the only request that has used the slot has completed.
        compare(&far, unsafe { self.buffer.memory().bytes(landing, far.len()) })?;

        let turn = |Scatter(queues, aim): &mut Scatter, pump: &mut Pump, may_sleep| {
            waiter.until(*queues, control, waiter.manner(may_sleep), |queues| {
                pump.turn(&mut Scatter(queues, aim))
            })
        };
        let scatter = &mut Scatter(&mut self.link.queues, &mut aim);
        let outcome = stream::initiate(scatter, pump, &self.traffic, control, announce, turn)?;
        // The target counts the slots that were written.
        Ok(Outcome { messages: outcome.messages.map(|sent| sent.min(aim.walked)), ..outcome })
    }

    /// Plays the target, and counts the messages if it sees them.
    fn answer(
        &mut self,
        peer: &Address,
        control: &Control,
        waiter: &mut Waiter<'a>,
    ) -> Result<Option<u64>, Fault> {
        waiter.be_patient();
        if self.traffic.is_echoed() {
            let request = self.request(peer, 0);
            return self.player(control, waiter).echo(request).map(Some);
        }
        if self.traffic.target_polls() {
            return stream::receive(&mut self.link.queues, &mut self.rings, &self.traffic, control, waiter)
                .map(Some);
        }
        while !control.is_ending() {
            waiter.nap(TICK)?;
        }
        Ok(None)
    }

    fn player<'b>(&'b mut self, control: &'b Control, waiter: &'b mut Waiter<'a>) -> Player<'b, 'a> {
        let Self { link, rings, buffer, traffic, .. } = self;
        Player { queues: &mut link.queues, rings, buffer, traffic, control, waiter }
    }

    /// The request that a queue pair repeats, and the local memory that it uses.
    fn request(&self, peer: &Address, queue_pair: usize) -> (ibv_send_wr, ibv_sge) {
        let (landing, rkey) = (self.buffer.landing_offset(queue_pair), peer.rkey);
        let there = peer.buffer.wrapping_add(landing as u64);
        let rdma = |address| ibv_send_target::rdma(address, rkey);
        let atomic = |compare_add, swap| ibv_send_target::atomic(there, rkey, compare_add, swap);
        let (opcode, wr, local) = match self.traffic.operation {
            Operation::Write => (sys::IBV_WR_RDMA_WRITE, rdma(there), 0),
            Operation::Send => (sys::IBV_WR_SEND, rdma(0), 0),
            Operation::Read => (sys::IBV_WR_RDMA_READ, rdma(peer.buffer), landing),
            Operation::FetchAdd => (sys::IBV_WR_ATOMIC_FETCH_AND_ADD, atomic(1, 0), landing),
            Operation::CompareSwap => (sys::IBV_WR_ATOMIC_CMP_AND_SWP, atomic(0, self.seed | 1), landing),
        };
        let send_flags = if self.link.queues.inline > 0 { sys::IBV_SEND_INLINE } else { 0 };
        (ibv_send_wr { opcode, wr, send_flags, ..Default::default() }, self.buffer.slot(local))
    }

    /// Checks whatever landed at this end.
    fn verify(self, mut outcome: Outcome) -> Result<Outcome, Fault> {
        let Self { link, buffer, window, traffic, role, seed, .. } = self;
        drop(link);
        if let (Some(window), Operation::Write) = (window, traffic.operation) {
            // SAFETY: the queues have just been dropped.
            return Ok(Outcome { messages: Some(unsafe { window.verify(&traffic, seed)? }), ..outcome });
        }
        let size = traffic.size.0 as usize;
        // Some NICs keep an atomic's word in network byte order.
        let landed = match (traffic.operation, role) {
            (Operation::FetchAdd, Role::Target) => {
                outcome.messages =
                    Some(buffer.words().map(|word| word.min(word.swap_bytes())).fold(0, u64::wrapping_add));
                0
            }
            (Operation::CompareSwap, Role::Target) => {
                if !buffer.words().all(|word| word == seed | 1 || word.swap_bytes() == seed | 1) {
                    return Err(Fault::new(
                        Cause::Corruption,
                        "a compare-and-swap succeeded, but left the wrong value",
                    ));
                }
                0
            }
            // The last byte is the ping-pong's own.
            (Operation::Write, _) if traffic.is_echoed() => size.saturating_sub(1),
            (Operation::Send, _) if traffic.is_echoed() => size,
            (Operation::Write | Operation::Send, Role::Target) | (Operation::Read, Role::Initiator) => size,
            _ => 0,
        };
        // SAFETY: the queues have just been dropped.
        unsafe { buffer.verify(landed) }.map(|()| outcome)
    }
}

fn shape(traffic: &Traffic, role: Role) -> Shape {
    let sends = match (traffic.measure, role) {
        (Measure::Latency, _) => ping_pong::SENDS,
        (_, Role::Initiator) => traffic.depth,
        (_, Role::Target) => 1,
    };
    let receives = traffic.is_echoed() || (role == Role::Target && traffic.target_polls());
    let receives = if receives { Rings::LENGTH } else { 0 };
    let carries_bytes = matches!(traffic.operation, Operation::Write | Operation::Send);
    Shape {
        queue_pairs: traffic.queue_pairs,
        sends,
        receives,
        // When the pace changes, batches of the old size and of the new are in flight at once.
        completions: traffic.queue_pairs * (sends.min(2 * MOST_BATCHES) + receives),
        inline: if carries_bytes && traffic.size.0 <= MOST_INLINE { traffic.size.0 as u32 } else { 0 },
    }
}
