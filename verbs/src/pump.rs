//! The fast path: keeps send and receive queues full, from lists of requests that are built once.
//!
//! Every message of a queue pair is the same request. So a batch of `n` is just the last `n` of a
//! ready-made list, and posting it costs one store however long it is. Only its last request is
//! signalled, and that one's ID says how many messages it stands for.

use std::{collections::VecDeque, ptr};

use railkeeper_core::benchmark::Fault;

use crate::{
    queues::{Nic, Queues},
    sys::{self, ibv_recv_wr, ibv_send_wr, ibv_sge, ibv_wc},
};

const LONGEST_BATCH: usize = 64;

/// Linked requests that all refer to one piece of memory. They are held in `Vec`s and reached only by raw
/// pointers, so that the links stay valid when this moves.
struct List<Request> {
    requests: Vec<Request>,
    _memory: Vec<ibv_sge>,
}

impl<Request: Copy + Default> List<Request> {
    /// `link` makes a request from its memory and its successor, which is null for the last.
    fn new(memory: ibv_sge, link: impl Fn(*mut ibv_sge, *mut Request) -> Request) -> Self {
        let (mut requests, mut memory) = (vec![Request::default(); LONGEST_BATCH], vec![memory]);
        let mut next = ptr::null_mut();
        for index in (0..LONGEST_BATCH).rev() {
            let request = requests.as_mut_ptr().wrapping_add(index);
            // SAFETY: the index is within the vector.
            unsafe { request.write(link(memory.as_mut_ptr(), next)) };
            next = request;
        }
        Self { requests, _memory: memory }
    }

    /// The head of the list's last `count` requests.
    #[inline]
    fn tail(&mut self, count: u32) -> *mut Request {
        self.requests.as_mut_ptr().wrapping_add(LONGEST_BATCH - (count as usize).clamp(1, LONGEST_BATCH))
    }
}

/// Zero scatter entries say "no bytes". An entry of length zero would say 2 GiB to some devices.
pub fn entries(memory: &ibv_sge) -> i32 {
    (memory.length > 0).into()
}

struct Lane {
    list: List<ibv_send_wr>,
    in_flight: u32,
    /// Messages still to be posted.
    left: u64,
}

/// The sending side of a stream.
pub struct Pump {
    lanes: Vec<Lane>,
    completions: [ibv_wc; 16],
    depth: u32,
    batch: u32,
}

impl Pump {
    /// Takes the request and the memory of each queue pair, and how many messages each is to send.
    ///
    /// # Safety
    /// The memory must outlive the queue pairs of any [`Nic`] that this is used with.
    pub unsafe fn new(requests: impl Iterator<Item = (ibv_send_wr, ibv_sge)>, messages: u64) -> Self {
        let lane = |(request, memory): (ibv_send_wr, ibv_sge)| {
            let list = List::new(memory, |sg_list, next: *mut ibv_send_wr| {
                let signal = if next.is_null() { sys::IBV_SEND_SIGNALED } else { 0 };
                ibv_send_wr {
                    next,
                    sg_list,
                    num_sge: entries(&memory),
                    send_flags: request.send_flags | signal,
                    ..request
                }
            });
            Lane { list, in_flight: 0, left: messages }
        };
        Self { lanes: requests.map(lane).collect(), completions: Default::default(), depth: 0, batch: 1 }
    }

    /// Sets how many messages each queue pair keeps in flight, and how many go in one post.
    #[inline]
    pub fn pace(&mut self, nic: &mut impl Nic, depth: u32, batch: u32) -> Result<(), Fault> {
        let deeper = depth > self.depth;
        (self.depth, self.batch) = (depth, batch.min(depth).clamp(1, LONGEST_BATCH as u32));
        if deeper { (0..self.lanes.len()).try_for_each(|lane| self.refill(nic, lane)) } else { Ok(()) }
    }

    /// Collects completions, and replaces their messages. Says how many messages completed.
    #[inline]
    pub fn turn(&mut self, nic: &mut impl Nic) -> Result<u64, Fault> {
        let mut completed = 0;
        for index in 0..nic.poll(&mut self.completions)? {
            let id = self.completions[index].wr_id;
            let (lane, messages) = ((id >> 32) as usize, id as u32);
            self.lanes[lane].in_flight -= messages;
            completed += u64::from(messages);
            self.refill(nic, lane)?;
        }
        Ok(completed)
    }

    #[inline]
    fn refill(&mut self, nic: &mut impl Nic, index: usize) -> Result<(), Fault> {
        let lane = &mut self.lanes[index];
        loop {
            // Only whole batches, or else small ones would breed small ones for ever.
            let messages = lane.left.min(self.batch.into()) as u32;
            if messages == 0 || lane.in_flight + messages > self.depth {
                return Ok(());
            }
            // SAFETY: the list is valid, and the provider copies it before returning. The caller of `new`
            // vouched for the memory.
            unsafe {
                (*lane.list.tail(1)).wr_id = (index as u64) << 32 | u64::from(messages);
                nic.post_send(index, lane.list.tail(messages))?;
            }
            lane.in_flight += messages;
            lane.left -= u64::from(messages);
        }
    }

    /// Posts nothing more.
    pub fn stop(&mut self) {
        self.lanes.iter_mut().for_each(|lane| lane.left = 0);
    }

    pub fn is_drained(&self) -> bool {
        self.lanes.iter().all(|lane| lane.in_flight == 0 && lane.left == 0)
    }
}

/// The receiving side: keeps a ring of receives posted on each queue pair.
pub struct Rings {
    /// Each queue pair's list, and how many of its receives have been used.
    lanes: Vec<(List<ibv_recv_wr>, u32)>,
}

impl Rings {
    pub const LENGTH: u32 = 512;
    const BATCH: u32 = 32;

    /// # Safety
    /// The memory, one piece for each queue pair, must outlive `queues`.
    pub unsafe fn post(
        queues: &mut Queues,
        memory: impl Iterator<Item = ibv_sge>,
        length: u32,
    ) -> Result<Self, Fault> {
        let lane = |(wr_id, memory): (u64, ibv_sge)| {
            (
                List::new(memory, |sg_list, next| ibv_recv_wr {
                    wr_id,
                    next,
                    sg_list,
                    num_sge: entries(&memory),
                }),
                length,
            )
        };
        let mut rings = Self { lanes: (0..).zip(memory).map(lane).collect() };
        rings.refill(queues)?;
        Ok(rings)
    }

    #[inline]
    pub fn note(&mut self, completion: &ibv_wc) {
        self.lanes[completion.wr_id as usize].1 += 1;
    }

    /// Replaces the receives that have been used, wherever they make up a batch.
    #[inline]
    pub fn refill(&mut self, queues: &mut Queues) -> Result<(), Fault> {
        for (index, (list, used)) in self.lanes.iter_mut().enumerate() {
            while *used >= Self::BATCH {
                // SAFETY: the list is valid, and the caller of `post` vouched for the memory.
                unsafe { queues.post_receive(index, list.tail(Self::BATCH))? };
                *used -= Self::BATCH;
            }
        }
        Ok(())
    }
}

/// A NIC that completes every request at once. Like a real provider, it walks each list.
#[derive(Default)]
pub(crate) struct Memory {
    signalled: VecDeque<u64>,
    posted: u64,
}

impl Nic for Memory {
    #[inline(never)]
    unsafe fn post_send(&mut self, _: usize, first: *mut ibv_send_wr) -> Result<(), Fault> {
        let mut next = first;
        // SAFETY: the caller vouches for the list.
        while let Some(request) = unsafe { next.as_ref() } {
            self.posted += 1;
            if request.send_flags & sys::IBV_SEND_SIGNALED != 0 {
                self.signalled.push_back(request.wr_id);
            }
            next = request.next;
        }
        Ok(())
    }

    /// One at a time, which is the dearest way for the loop to get them.
    #[inline(never)]
    fn poll(&mut self, completions: &mut [ibv_wc]) -> Result<usize, Fault> {
        Ok(self.signalled.pop_front().map(|id| completions[0].wr_id = id).into_iter().count())
    }
}

impl Pump {
    pub(crate) fn without_memory(queue_pairs: u32, messages: u64) -> Self {
        // SAFETY: the requests refer to no memory.
        unsafe { Self::new((0..queue_pairs).map(|_| Default::default()), messages) }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_count_that_is_no_multiple_of_the_batch_is_sent_exactly() {
        let (mut nic, mut pump, mut completed) = (Memory::default(), Pump::without_memory(3, 1001), 0);
        pump.pace(&mut nic, 128, 32).unwrap();
        while !pump.is_drained() {
            assert!(nic.posted - completed <= 3 * 128);
            completed += pump.turn(&mut nic).unwrap();
        }
        assert_eq!((nic.posted, completed), (3003, 3003));
    }

    #[test]
    fn batches_grow_when_the_pace_does() {
        let (mut nic, mut pump) = (Memory::default(), Pump::without_memory(1, u64::MAX));
        pump.pace(&mut nic, 128, 1).unwrap();
        pump.pace(&mut nic, 128, 32).unwrap();
        (0..128).for_each(|_| _ = pump.turn(&mut nic).unwrap());
        assert_eq!(nic.signalled, [32; 4]);
    }
}
