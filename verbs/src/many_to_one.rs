//! Many origins against one target: one thread drives all of a node's, each on its own queue pair.

use std::{cmp::Reverse, collections::BinaryHeap};

use railkeeper_core::benchmark::{
    Address, Cause, Fault, Size, pace,
    patterns::{
        ManyToOne,
        locks::{Next, Origin, Verb, Word},
        many_to_one::{Effects, Tally},
        window::Regions,
    },
};

use crate::{
    buffer::Buffer,
    link::Link,
    memory::{Memory, READ_WRITE},
    queues::{Nic, Queues, Shape},
    stage::{Broken, Clock, Stage},
    sys::{self, ibv_send_target, ibv_send_wr, ibv_wc},
    waiter::{TICK, Waiter},
};

/// Each word has a cache line to itself.
const LINE: usize = 64;

/// The memory of either end: messages, and words for the lock and the sums or for what comes back.
fn allocate<'a>(stage: &Stage<'a>, words: usize) -> Result<(Buffer<'a>, Memory<'a>), Fault> {
    let (port, mut memory) = (stage.ports[0], Memory::new(Size((words * LINE) as u64), false)?);
    memory.register(port, READ_WRITE | port.atomic_access()?)?;
    Ok((Buffer::new(port, stage.traffic, stage.seed)?, memory))
}

fn open<'a>(stage: &Stage<'a>, origins: u32, buffer: &Buffer) -> Result<Link<'a>, Fault> {
    let shape = Shape { queue_pairs: origins, sends: 2, receives: 0, completions: origins, inline: 0 };
    Link::open(stage.ports[0], stage.traffic, shape, buffer.memory(), stage.seed)
}

/// Plays the target, whose CPU takes no part, and reads what the origins have left there.
pub fn host(stage: &mut Stage, origins: &[u32]) -> Result<Option<Effects>, Broken> {
    let (buffer, words) = allocate(stage, 4)?;
    let regions = Regions { start: words.address(), rkeys: words.rkeys(), registration: Default::default() };
    let mut links =
        origins.iter().map(|count| open(stage, *count, &buffer)).collect::<Result<Vec<_>, _>>()?;
    links.iter_mut().for_each(|link| link.address.window = Some(regions.clone()));
    stage.connect(&links)?;
    let mut waiter = Waiter::new(Some(stage.ports[0]), stage.traffic);
    while !stage.control.is_ending() {
        waiter.nap(TICK)?;
    }
    drop(links);
    if stage.control.is_aborted() {
        return Ok(None);
    }
    let put = buffer.landed_stamp() != 0;
    // SAFETY: the queues have just been dropped.
    unsafe { buffer.verify(if put { usize::MAX } else { 0 })? };
    let [added, guarded] = [Word::Added, Word::Guarded].map(|word| words.load::<u64>(word as usize * LINE));
    // Some NICs keep an atomic's word in network byte order.
    Ok(Some(Effects { added: added.min(added.swap_bytes()), guarded, put }))
}

/// Plays a node's origins.
pub fn originate(stage: &mut Stage, mix: &ManyToOne) -> Result<Option<Tally>, Broken> {
    let count = mix.origins as usize;
    let (buffer, words) = allocate(stage, count)?;
    let mut links = [open(stage, mix.origins, &buffer)?];
    let Some(peer) = stage.connect(&links)?.and_then(|mut peers| peers.pop()) else { return Ok(None) };
    let lock = peer.window.as_ref().and_then(|regions| Some((regions.start, *regions.rkeys.first()?)));
    // Origins on different nodes must not all draw the same accesses.
    let seed = stage.seed ^ links[0].address.gid.to_bits() as u64;
    let origin = |index| Turn { origin: Origin::new(seed.wrapping_add(index)), began: 0.0, posted: 0.0 };
    let mut crowd = Crowd {
        mix,
        buffer: &buffer,
        words: &words,
        peer: &peer,
        lock: lock.ok_or_else(|| Fault::new(Cause::Refused, "the far end has no lock"))?,
        turns: (0..count as u64).map(origin).collect(),
        waiting: BinaryHeap::with_capacity(count),
        in_flight: 0,
        round_trip: f64::MAX,
        completed: 0,
        clock: Clock::new(stage.traffic),
        tally: Tally { accesses: vec![0; count], ..Tally::default() },
    };

    let (control, mut waiter) = (stage.control, Waiter::new(Some(stage.ports[0]), stage.traffic));
    while crowd.clock.read(control).is_none() && !control.is_ending() {
        waiter.nap(TICK)?;
    }
    if !control.is_ending() {
        (0..count).try_for_each(|index| crowd.begin(&mut links[0].queues, index, 0.0))?;
    }
    let mut completions = [ibv_wc::default(); 16];
    while !control.is_ending() {
        let mut found = 0;
        if crowd.in_flight == 0 {
            waiter.nap(TICK)?;
        } else {
            // A sleeper's waking would add to every hold of the lock, unless round trips are long anyway.
            let manner = waiter.manner(crowd.completed > 0 && pace::may_sleep(crowd.round_trip, 10));
            let look = |queues: &mut Queues| Ok(queues.poll(&mut completions)? as u64);
            found = waiter.until(&mut links[0].queues, control, manner, look)? as usize;
        }
        let now = crowd.clock.read(control).unwrap_or(0.0);
        for completion in &completions[..found] {
            crowd.advance(&mut links[0].queues, completion.wr_id as usize, now)?;
        }
        crowd.look_again(&mut links[0].queues, now)?;
        crowd.clock.advance(now, crowd.in_flight == 0, stage.announce);
        control.publish(crowd.completed);
    }
    drop(links);
    if control.is_aborted() {
        return Ok(None);
    }
    // SAFETY: the queues have just been dropped.
    unsafe { buffer.verify(if crowd.tally.got { usize::MAX } else { 0 })? };
    Ok(Some(Tally { seconds: crowd.clock.lap.seconds(), ..crowd.tally }))
}

/// An origin, with when its access began and when its last request was posted.
struct Turn {
    origin: Origin,
    began: f64,
    posted: f64,
}

struct Crowd<'a> {
    mix: &'a ManyToOne,
    buffer: &'a Buffer<'a>,
    /// One for each origin.
    words: &'a Memory<'a>,
    peer: &'a Address,
    /// The address and the key of the target's words.
    lock: (u64, u32),
    turns: Vec<Turn>,
    /// Origins that are to look at the lock again, each with the nanosecond from which that is of use.
    waiting: BinaryHeap<Reverse<(u64, usize)>>,
    in_flight: usize,
    /// The shortest seen.
    round_trip: f64,
    completed: u64,
    clock: Clock,
    tally: Tally,
}

impl Crowd<'_> {
    fn begin(&mut self, queues: &mut Queues, index: usize, now: f64) -> Result<(), Fault> {
        self.turns[index].began = now;
        let verb = self.turns[index].origin.begin(self.mix, &mut self.tally.effects);
        self.post(queues, index, verb, now)
    }

    fn advance(&mut self, queues: &mut Queues, index: usize, now: f64) -> Result<(), Fault> {
        let (turn, counts) = (&mut self.turns[index], self.clock.lap.is_open());
        self.in_flight -= 1;
        self.round_trip = self.round_trip.min(now - turn.posted);
        match turn.origin.advance(self.words.load(index * LINE)) {
            Next::Post(verb) => self.post(queues, index, verb, now),
            Next::Locked(verb) => {
                if counts {
                    let waits = if turn.origin.is_exclusive() {
                        &mut self.tally.exclusive
                    } else {
                        &mut self.tally.shared
                    };
                    waits.record(((now - turn.began) * 1e9) as u64);
                }
                self.tally.got |= verb == Verb::Get;
                self.post(queues, index, verb, now)
            }
            Next::Wait(round_trips) => {
                let due = now + f64::from(round_trips) * self.round_trip;
                self.waiting.push(Reverse(((due * 1e9) as u64, index)));
                Ok(())
            }
            Next::Done => {
                self.completed += 1;
                self.tally.accesses[index] += u64::from(counts);
                if self.clock.is_over() { Ok(()) } else { self.begin(queues, index, now) }
            }
        }
    }

    /// With nothing else in flight, the first waiter looks early, so that a completion will wake the thread.
    fn look_again(&mut self, queues: &mut Queues, now: f64) -> Result<(), Fault> {
        while let Some(&Reverse((due, index))) = self.waiting.peek()
            && (due <= (now * 1e9) as u64 || self.in_flight == 0)
        {
            self.waiting.pop();
            self.post(queues, index, Verb::LOOK, now)?;
        }
        Ok(())
    }

    fn post(&mut self, queues: &mut Queues, index: usize, verb: Verb, now: f64) -> Result<(), Fault> {
        let (own, landing) = (self.words.entry(0, index * LINE, 8), self.buffer.landing_offset(0));
        let (place, rkey) =
            (|word: Word| self.lock.0.wrapping_add((word as usize * LINE) as u64), self.lock.1);
        let message = |offset: usize| {
            ibv_send_target::rdma(self.peer.buffer.wrapping_add(offset as u64), self.peer.rkey)
        };
        let (opcode, wr, mut memory) = match verb {
            Verb::FetchAdd(word, add) => {
                (sys::IBV_WR_ATOMIC_FETCH_AND_ADD, ibv_send_target::atomic(place(word), rkey, add, 0), own)
            }
            Verb::Load(word) => (sys::IBV_WR_RDMA_READ, ibv_send_target::rdma(place(word), rkey), own),
            Verb::Store(word, value) => {
                self.words.store(index * LINE, value);
                (sys::IBV_WR_RDMA_WRITE, ibv_send_target::rdma(place(word), rkey), own)
            }
            Verb::Put => (sys::IBV_WR_RDMA_WRITE, message(landing), self.buffer.slot(0)),
            Verb::Get => (sys::IBV_WR_RDMA_READ, message(0), self.buffer.slot(landing)),
        };
        (self.turns[index].posted, self.in_flight) = (now, self.in_flight + 1);
        let request = ibv_send_wr { wr_id: index as u64, opcode, wr, ..Default::default() };
        // SAFETY: the buffer and the words are dropped after the link.
        unsafe { queues.post_one(index, request, &mut memory) }
    }
}
