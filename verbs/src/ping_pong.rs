//! Latency: one message at a time, timed until it completes or is answered.
//!
//! A write raises no completion at its target, which must spin on the message's last byte to see it. That
//! is the quickest way, and it is what perftest does. But it cannot work for a thread that sleeps, or for
//! an empty message. So writes begin with immediate data, which does raise a completion, and the
//! initiator uses that data to say when they will do without.

use std::time::Instant;

use railkeeper_core::benchmark::{
    Fault, Operation, Outcome, Traffic,
    pace::{self, Pacer, Phase},
};

use crate::{
    buffer::Buffer,
    control::Control,
    pump::{Rings, entries},
    queues::{Nic, Queues},
    stream::Announce,
    sys::{self, ibv_send_wr, ibv_sge, ibv_wc},
    waiter::{Manner, Waiter},
};

/// The length of the send queue.
pub const SENDS: u32 = 128;
/// An answer proves that a message arrived, so completions are needed only to free the send queue.
const SIGNAL_EVERY: u64 = 32;
/// Immediate data: later writes will have none. It reads the same in either byte order.
const SPIN_FROM_NOW_ON: u32 = u32::MAX;

/// One end of a ping-pong.
pub struct Player<'a, 'port> {
    pub queues: &'a mut Queues<'port>,
    pub rings: &'a mut Rings,
    pub buffer: &'a Buffer<'port>,
    pub traffic: &'a Traffic,
    pub control: &'a Control,
    pub waiter: &'a mut Waiter<'port>,
}

/// The state of the game.
#[derive(Default)]
struct Rally {
    request: ibv_send_wr,
    memory: ibv_sge,
    /// Messages sent, and messages that have come.
    sent: u64,
    arrived: u64,
    /// Whether writes are now seen by their last byte.
    stamped: bool,
    /// The immediate data of the last arrival.
    immediate: u32,
}

impl Player<'_, '_> {
    /// Times messages until it has enough, or is told to end. `request` and `memory` are of its own buffer.
    pub fn serve(
        mut self,
        (request, memory): (ibv_send_wr, ibv_sge),
        announce: Announce,
    ) -> Result<Outcome, Fault> {
        let mut rally = Rally { request, memory, ..Rally::default() };
        let can_stamp = self.traffic.operation == Operation::Write && self.traffic.size.0 > 0;
        let legs = if self.traffic.is_echoed() { 2 } else { 1 };
        let (mut pacer, began) = (Pacer::new(self.traffic), Instant::now());
        while !self.control.is_ending() {
            let manner = self.waiter.manner(pacer.may_sleep());
            // After a few trips, to know the pace, and before the warm-up is over.
            let switch = can_stamp && manner != Manner::Sleep && rally.sent == 8;

            let start = Instant::now();
            self.send(&mut rally, if switch { SPIN_FROM_NOW_ON } else { 0 })?;
            if !self.await_arrival(&mut rally, manner)? {
                break;
            }
            let end = Instant::now();

            rally.stamped |= switch;
            self.rings.refill(self.queues)?;
            let (before, permit) = (pacer.reached(), self.control.permit());
            pacer.sample((end - start).as_nanos() as u64 / legs);
            pacer.advance((end - began).as_secs_f64(), 1, permit);
            self.control.publish(pacer.completed());
            if pacer.reached() != before {
                announce(pacer.reached(), 1);
            }
            if pacer.reached() == Phase::Closed && permit.until == Phase::Drained {
                break;
            }
        }
        Ok(pacer.finish())
    }

    /// Answers messages until it is told to end, and counts them.
    pub fn echo(mut self, (request, memory): (ibv_send_wr, ibv_sge)) -> Result<u64, Fault> {
        let mut rally = Rally { request, memory, ..Rally::default() };
        let (mut began, mut may_sleep) = (None, true);
        while !self.control.is_ending() && self.await_arrival(&mut rally, self.waiter.manner(may_sleep))? {
            self.send(&mut rally, 0)?;
            rally.stamped |=
                self.traffic.operation == Operation::Write && rally.immediate == SPIN_FROM_NOW_ON;
            self.rings.refill(self.queues)?;
            let seconds = began.get_or_insert_with(Instant::now).elapsed().as_secs_f64();
            may_sleep = pace::may_sleep(seconds / rally.arrived as f64, 1);
        }
        Ok(rally.arrived)
    }

    #[inline]
    fn send(&mut self, rally: &mut Rally, immediate: u32) -> Result<(), Fault> {
        rally.sent += 1;
        let mut request =
            ibv_send_wr { num_sge: entries(&rally.memory), sg_list: &raw mut rally.memory, ..rally.request };
        if !self.traffic.is_echoed() || rally.sent.is_multiple_of(SIGNAL_EVERY) {
            request.send_flags |= sys::IBV_SEND_SIGNALED;
        }
        if self.traffic.operation == Operation::Write {
            self.buffer.stamp(rally.sent as u8);
            if !rally.stamped {
                (request.opcode, request.imm_data) = (sys::IBV_WR_RDMA_WRITE_WITH_IMM, immediate);
            }
        }
        // SAFETY: the list is this one request, and its memory is the buffer, which outlives the queues.
        unsafe { self.queues.post_send(0, &raw mut request) }
    }

    /// Waits for the peer's next message, or for our own to complete if the peer sends none. False if
    /// told to end first.
    #[inline]
    fn await_arrival(&mut self, rally: &mut Rally, manner: Manner) -> Result<bool, Fault> {
        let (echoed, stamp) = (self.traffic.is_echoed(), (rally.arrived + 1) as u8);
        let manner = if rally.stamped { Manner::Spin } else { manner };
        let mut completions = [ibv_wc::default(); 2];
        let mut looks = 0u32;
        // A peer that answers before we have looked once must not keep the send queue from being freed.
        if rally.stamped && rally.sent % SIGNAL_EVERY == SIGNAL_EVERY / 2 {
            self.queues.poll(&mut completions)?;
        }
        let arrived = self.waiter.until(self.queues, self.control, manner, |queues| {
            if rally.stamped {
                if self.buffer.landed_stamp() == stamp {
                    return Ok(1);
                }
                // Errors must be collected too, but there is no hurry.
                looks = looks.wrapping_add(1);
                if !looks.is_multiple_of(1024) {
                    return Ok(0);
                }
            }
            let count = queues.poll(&mut completions)?;
            let received =
                completions[..count].iter().find(|completion| completion.opcode & sys::IBV_WC_RECV != 0);
            if let Some(completion) = received {
                self.rings.note(completion);
                rally.immediate = completion.imm_data;
            }
            Ok(u64::from(if echoed { received.is_some() } else { count > 0 }))
        })?;
        rally.arrived += arrived;
        Ok(arrived > 0)
    }
}
