//! Bandwidth and message rate: an initiator that keeps its queues full, and a target that receives.

use std::time::{Duration, Instant};

use railkeeper_core::benchmark::{
    Fault, Outcome, Traffic, Wait,
    pace::{self, Pacer, Permit, Phase},
};

use crate::{
    control::Control,
    pump::{Memory, Pump, Rings},
    queues::{Nic, Queues},
    sys::ibv_wc,
    waiter::{TICK, Waiter},
};

/// Tells the worker that an initiator has reached a phase, and how many messages it wants in flight.
pub type Announce<'a> = &'a mut dyn FnMut(Phase, u64);

pub fn messages_to_send(traffic: &Traffic) -> u64 {
    traffic.exact_count().unwrap_or(u64::MAX)
}

/// Runs an initiator until it has drained, or is told to end. Nothing in the loop allocates.
///
/// `turn` is [`Pump::turn`], repeated until something completes. It is told whether it may sleep.
#[inline]
pub fn initiate<N: Nic>(
    nic: &mut N,
    mut pump: Pump,
    traffic: &Traffic,
    control: &Control,
    announce: Announce,
    mut turn: impl FnMut(&mut N, &mut Pump, bool) -> Result<u64, Fault>,
) -> Result<Outcome, Fault> {
    let mut pacer = Pacer::new(traffic);
    let began = Instant::now();
    while !control.is_ending() {
        pump.pace(nic, pacer.depth(), pacer.batch())?;
        let messages = turn(nic, &mut pump, pacer.may_sleep())?;
        let (before, permit) = (pacer.reached(), control.permit());
        pacer.advance(began.elapsed().as_secs_f64(), messages, permit);
        control.publish(pacer.completed());
        if pacer.reached() != before {
            announce(pacer.reached(), pacer.wanted());
        }
        if pacer.reached() == Phase::Closed && permit.until == Phase::Drained {
            pump.stop();
            if pump.is_drained() {
                break;
            }
        }
    }
    Ok(pacer.finish())
}

/// Runs the initiator's loop against a queue in memory, so that its own cost can be counted. Gives the
/// number of messages that completed.
pub fn stream_in_memory(traffic: &Traffic) -> Result<u64, Fault> {
    let control = Control::default();
    control.allow(Permit { until: Phase::Drained, in_flight: None });
    let pump = Pump::without_memory(traffic.queue_pairs, messages_to_send(traffic));
    initiate(&mut Memory::default(), pump, traffic, &control, &mut |_, _| (), |nic, pump, _| pump.turn(nic))?;
    Ok(control.completed())
}

/// Receives sends until it is told to end, and counts them.
pub fn receive(
    queues: &mut Queues,
    rings: &mut Rings,
    traffic: &Traffic,
    control: &Control,
    waiter: &mut Waiter,
) -> Result<u64, Fault> {
    let mut completions = [ibv_wc::default(); 64];
    let mut collect = |queues: &mut Queues| {
        let count = queues.poll(&mut completions)?;
        if count > 0 {
            completions[..count].iter().for_each(|completion| rings.note(completion));
            rings.refill(queues)?;
        }
        Ok(count as u64)
    };

    let (mut received, mut began, mut may_sleep) = (0, None, true);
    while !control.is_ending() {
        let count = waiter.until(queues, control, waiter.manner(may_sleep), &mut collect)?;
        received += count;
        let gap = began.get_or_insert_with(Instant::now).elapsed().as_secs_f64() / received.max(1) as f64;
        let spare = u64::from(Rings::LENGTH / 4);
        may_sleep = pace::may_sleep(gap, spare);
        // Nobody is waiting for us, so while the ring lasts, one wake-up can serve many messages.
        if may_sleep && count < 64 && traffic.wait == Wait::Auto {
            waiter.nap(Duration::from_secs_f64(gap * spare as f64).min(TICK))?;
        }
    }
    while !control.is_aborted()
        && let count @ 1.. = collect(queues)?
    {
        received += count;
    }
    Ok(received)
}
