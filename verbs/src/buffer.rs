//! An end's messages: one slot that they are sent from, and the slots where they land.

use railkeeper_core::{
    benchmark::{Fault, Measure, Traffic},
    ids::NumaNode,
};

use crate::{
    memory::{Memory, READ_WRITE, compare, fill},
    port::Port,
    sys,
};

pub struct Buffer<'a> {
    memory: Memory<'a>,
    size: usize,
    stride: usize,
    landing_slots: usize,
}

impl<'a> Buffer<'a> {
    pub fn new(port: &'a Port, traffic: &Traffic, seed: u64) -> Result<Self, Fault> {
        let (size, mut memory) =
            (traffic.size.0 as usize, Memory::new(traffic.memory(), traffic.huge_pages)?);
        fill(&mut memory.bytes_mut()[..size], seed);
        let mut access = READ_WRITE;
        if traffic.operation.is_atomic() {
            access |= port.atomic_access()?;
        }
        // A ping-pong takes a message's last byte as proof of the rest, which needs strict ordering.
        if traffic.measure != Measure::Latency {
            access |= sys::IBV_ACCESS_RELAXED_ORDERING;
        }
        memory.register(port, access)?;
        Ok(Self {
            memory,
            size,
            stride: traffic.stride() as usize,
            landing_slots: traffic.landing_slots() as usize,
        })
    }

    pub fn memory(&self) -> &Memory<'a> {
        &self.memory
    }

    /// Where a queue pair's messages land, from the start of this buffer or of the peer's.
    pub fn landing_offset(&self, queue_pair: usize) -> usize {
        (1 + queue_pair % self.landing_slots) * self.stride
    }

    /// One message, at an offset that is 0 or comes from [`Self::landing_offset`].
    pub fn slot(&self, offset: usize) -> sys::ibv_sge {
        self.memory.entry(0, offset, self.size)
    }

    /// Sets the last byte of the message to be sent.
    pub fn stamp(&self, stamp: u8) {
        self.memory.store(self.size.saturating_sub(1), stamp);
    }

    /// The last byte of the message that landed last on the first queue pair.
    #[inline]
    pub fn landed_stamp(&self) -> u8 {
        self.memory.load(self.stride + self.size.saturating_sub(1))
    }

    /// The first 8 bytes of each landing slot, which is where atomics work.
    pub fn words(&self) -> impl Iterator<Item = u64> {
        (0..self.landing_slots).map(|slot| self.memory.load(self.landing_offset(slot)))
    }

    /// Checks the first `length` bytes of every landing slot against the message, which both ends know.
    ///
    /// # Safety
    /// The queue pairs that use this buffer must have been destroyed.
    pub unsafe fn verify(&self, length: usize) -> Result<(), Fault> {
        // SAFETY: by the caller's promise nothing is writing.
        let slot = |offset| unsafe { self.memory.bytes(offset, length.min(self.size)) };
        (0..self.landing_slots).try_for_each(|index| compare(slot(0), slot(self.landing_offset(index))))
    }

    pub fn numa(&self) -> Option<NumaNode> {
        self.memory.numa()
    }
}
