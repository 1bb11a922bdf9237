//! A large window: the target's memory, and the initiator's aim across it.
//!
//! It is a row of slots, each of which holds one message. The stream walks all but the last. That one is
//! the far end, which is visited once, with bytes that no other slot has.

use std::time::Instant;

use railkeeper_core::benchmark::{
    Cause, Fault, Operation, Size, Traffic,
    patterns::window::{Regions, Registration, Walk},
};

use crate::{
    memory::{Memory, READ_WRITE, compare, fill, pinning_failed},
    port::Port,
    queues::{Nic, Queues},
    room::room,
    sys::{self, ibv_send_wr, ibv_wc},
};

/// A device that refuses a region this small, or needs more of them, is refusing something else.
const SMALLEST_REGION: usize = 16 << 20;
const MOST_REGIONS: usize = 4096;

/// What the far end holds, or is given.
pub fn far_message(traffic: &Traffic, seed: u64) -> Vec<u8> {
    let mut message = vec![0; traffic.size.0 as usize];
    fill(&mut message, !seed);
    message
}

pub struct Window<'a> {
    memory: Memory<'a>,
    pub regions: Regions,
    stride: usize,
    walked: u64,
}

impl<'a> Window<'a> {
    pub fn new(port: &'a Port, traffic: &Traffic, size: Size, seed: u64) -> Result<Self, Fault> {
        room().admit(size, traffic.huge_pages)?;
        let (stride, slots) = (traffic.stride() as usize, (size.0 / traffic.stride()) as usize);
        let began = Instant::now();
        let mut memory = Memory::new(size, traffic.huge_pages)?;
        let allocate_seconds = began.elapsed().as_secs_f64();
        let length = slots * stride;
        if traffic.operation == Operation::Read {
            let (bytes, message) = (memory.bytes_mut(), traffic.size.0 as usize);
            fill(&mut bytes[..message], seed);
            (1..slots).for_each(|slot| bytes.copy_within(..message, slot * stride));
            bytes[length - stride..][..message].copy_from_slice(&far_message(traffic, seed));
        }

        // No attribute of a device tells its true limit, so this asks for less until it succeeds.
        let (mut region, mut refused_region) = (length, None);
        let register_seconds = loop {
            let began = Instant::now();
            let access = READ_WRITE | sys::IBV_ACCESS_RELAXED_ORDERING;
            let register = |start| memory.register_part(port, start..length.min(start + region), access);
            let Err(error) = (0..length).step_by(region).try_for_each(register) else {
                break began.elapsed().as_secs_f64();
            };
            // If the first region was taken, the trouble is the total.
            let smaller = region.next_power_of_two() / 2 / stride * stride;
            if !memory.rkeys().is_empty() || smaller < SMALLEST_REGION.max(length / MOST_REGIONS) {
                return Err(pinning_failed(&format!("register a window of {size}"), &error));
            }
            (region, refused_region) = (smaller, Some(Size(region as u64)));
        };
        let registration = Registration {
            region_size: Size(region as u64),
            refused_region,
            allocate_seconds,
            register_seconds,
        };
        let regions = Regions { start: memory.address(), rkeys: memory.rkeys(), registration };
        Ok(Self { memory, regions, stride, walked: slots as u64 - 1 })
    }

    /// After writes: checks the far end, and counts the slots of the walk that hold the message.
    ///
    /// # Safety
    /// The queue pairs that use the window must have been destroyed.
    pub unsafe fn verify(&self, traffic: &Traffic, seed: u64) -> Result<u64, Fault> {
        // SAFETY: by the caller's promise nothing is writing.
        let slot =
            |slot: u64| unsafe { self.memory.bytes(slot as usize * self.stride, traffic.size.0 as usize) };
        let mut message = far_message(traffic, seed);
        compare(&message, slot(self.walked))?;
        fill(&mut message, seed);
        let mut walk = Walk::new(self.walked);
        Ok((0..self.walked).take_while(|_| slot(walk.next_slot()) == message).count() as u64)
    }
}

/// Where an initiator's next message goes.
pub struct Aim<'a> {
    regions: &'a Regions,
    walk: Walk,
    stride: u64,
    /// The slots that the walk takes in.
    pub walked: u64,
}

impl<'a> Aim<'a> {
    pub fn new(traffic: &Traffic, size: Size, regions: Option<&'a Regions>) -> Result<Self, Fault> {
        let (stride, slots) = (traffic.stride(), size.0 / traffic.stride());
        let covers = |it: &&Regions| {
            it.registration.region_size.0.saturating_mul(it.rkeys.len() as u64) >= slots * stride
        };
        let regions = regions
            .filter(covers)
            .ok_or_else(|| Fault::new(Cause::Refused, "the far end has no such window"))?;
        Ok(Self { regions, walk: Walk::new(slots - 1), stride, walked: slots - 1 })
    }

    #[inline]
    pub fn at(&self, slot: u64) -> sys::ibv_send_target {
        let offset = slot * self.stride;
        let rkey = self.regions.rkeys[(offset / self.regions.registration.region_size.0) as usize];
        sys::ibv_send_target::rdma(self.regions.start.wrapping_add(offset), rkey)
    }
}

/// Queues that send each request to the next slot of the walk.
pub struct Scatter<'a, 'port, 'peer>(pub &'a mut Queues<'port>, pub &'a mut Aim<'peer>);

impl Nic for Scatter<'_, '_, '_> {
    #[inline]
    unsafe fn post_send(&mut self, queue_pair: usize, first: *mut ibv_send_wr) -> Result<(), Fault> {
        let mut next = first;
        // SAFETY: the caller vouches for the list.
        while let Some(request) = unsafe { next.as_mut() } {
            let slot = self.1.walk.next_slot();
            (request.wr, next) = (self.1.at(slot), request.next);
        }
        // SAFETY: as above. Only the addresses at the far end have changed.
        unsafe { self.0.post_send(queue_pair, first) }
    }

    #[inline]
    fn poll(&mut self, completions: &mut [ibv_wc]) -> Result<usize, Fault> {
        self.0.poll(completions)
    }
}
