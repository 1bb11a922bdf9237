//! The sending side of a stream over several rails: what goes on which link next, and what is sent again
//! when a rail falls silent.
//!
//! Times are seconds since the node began to send.

use std::collections::VecDeque;

use super::{
    Stream,
    failover::Silence,
    policy::{Ask, Load},
    scramble,
};

/// A rail is free until it has this many of the largest message in flight.
const QUEUE_IN_MESSAGES: u64 = 4;
const SHORTEST_QUEUE: u64 = 256 << 10;

/// A message, or one stripe of it.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct Piece {
    /// Its position in the node's stream.
    pub sequence: u64,
    pub bytes: u32,
    /// Its rail was reserved for it, and the receiver must release that.
    pub reserved: bool,
    long: bool,
    index: usize,
    sender: usize,
    message: usize,
}

/// What to post, and on which link.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Action {
    Send(usize, Piece),
    /// Ask the peer to reserve its end.
    Ask(usize),
}

/// A piece has been delivered.
#[derive(Debug, Clone, Copy, PartialEq)]
pub struct Delivered {
    pub bytes: u32,
    /// If that completes its message, the time since that was handed to the policy.
    pub latency: Option<f64>,
}

#[derive(Debug, Default)]
struct Sender {
    turn: usize,
    messages: u32,
    waiting: VecDeque<Piece>,
}

#[derive(Debug, Default)]
struct Lane {
    /// In the order of their completions. The first `written_off` have been handed to other rails.
    flying: VecDeque<Piece>,
    written_off: usize,
    asking: Option<Piece>,
    /// When it last completed something, or ceased to be idle.
    heard: f64,
    /// Its entry in `silences`, while it is silent.
    silence: Option<usize>,
}

#[derive(Debug)]
pub struct Dispatcher {
    stream: Stream,
    depth: u32,
    queue: u64,
    senders: Vec<Sender>,
    cursor: usize,
    lanes: Vec<Lane>,
    loads: Vec<Load>,
    /// When each message in flight began, and how many of its pieces are left. `vacant` lists the gaps.
    messages: Vec<(f64, usize)>,
    vacant: Vec<usize>,
    sequence: u64,
    stopped: bool,
    silences: Vec<Silence>,
}

impl Dispatcher {
    /// Each sender keeps up to `depth` messages in flight.
    pub fn new(stream: &Stream, links: usize, depth: u32) -> Self {
        Self {
            depth,
            queue: (QUEUE_IN_MESSAGES * stream.largest()).max(SHORTEST_QUEUE),
            senders: (0..links / stream.rails * stream.senders as usize).map(|_| Sender::default()).collect(),
            cursor: 0,
            lanes: (0..links).map(|_| Lane::default()).collect(),
            loads: vec![Load::default(); stream.rails],
            messages: Vec::new(),
            vacant: Vec::new(),
            sequence: 0,
            stopped: false,
            silences: Vec::new(),
            stream: stream.clone(),
        }
    }

    /// The next thing to post. The senders take turns.
    pub fn next_action(&mut self, now: f64) -> Option<Action> {
        for _ in 0..self.senders.len() {
            self.cursor = (self.cursor + 1) % self.senders.len();
            if let Some(action) = self.next_of(self.cursor, now) {
                return Some(action);
            }
        }
        None
    }

    fn next_of(&mut self, index: usize, now: f64) -> Option<Action> {
        if self.senders[index].waiting.is_empty()
            && self.senders[index].messages < self.depth
            && !self.stopped
        {
            self.begin_message(index, now);
        }
        let (sender, Stream { rank, senders, rails, policy, .. }) = (&mut self.senders[index], &self.stream);
        let piece = *sender.waiting.front()?;
        let ask = Ask {
            destination: rank.saturating_sub(1) * *senders as usize + index,
            piece: piece.index,
            turn: sender.turn,
            long: piece.long,
            from_target: *rank == 0,
        };
        let choice = policy.choose(ask, &self.loads)?;
        sender.waiting.pop_front();
        sender.turn += 1;
        let link = index / *senders as usize * rails + choice.rail;
        if choice.reserve {
            (self.lanes[link].asking, self.loads[choice.rail].reserved) = (Some(piece), true);
            return Some(Action::Ask(link));
        }
        Some(self.send(link, piece, now))
    }

    fn begin_message(&mut self, sender: usize, now: f64) {
        let Stream { sizes, long_from, striped, rails, .. } = &self.stream;
        let size = sizes[(scramble(self.sequence) % sizes.len() as u64) as usize];
        let (long, bytes) = (size >= *long_from, size.0 as usize);
        let pieces = if long && *striped { bytes.min(*rails) } else { 1 };
        let message = self.vacant.pop().unwrap_or(self.messages.len());
        self.messages.resize(self.messages.len().max(message + 1), (0.0, 0));
        self.messages[message] = (now, pieces);
        for index in 0..pieces {
            let (sequence, bytes) = (self.sequence + index as u64, ((bytes + index) / pieces) as u32);
            let piece = Piece { sequence, bytes, reserved: false, long, index, sender, message };
            self.senders[sender].waiting.push_back(piece);
        }
        self.sequence += pieces as u64;
        self.senders[sender].messages += 1;
    }

    fn send(&mut self, link: usize, piece: Piece, now: f64) -> Action {
        let lane = &mut self.lanes[link];
        if lane.flying.is_empty() {
            lane.heard = now;
        }
        lane.flying.push_back(piece);
        self.weigh(link, piece.bytes.into());
        Action::Send(link, piece)
    }

    /// Brings the load of a link's rail up to date.
    fn weigh(&mut self, link: usize, change: i64) {
        let rail = link % self.stream.rails;
        let mut lanes = self.lanes[rail..].iter().step_by(self.stream.rails);
        let load = &mut self.loads[rail];
        load.bytes = load.bytes.saturating_add_signed(change);
        load.full = load.bytes >= self.queue
            || lanes.any(|lane| lane.silence.is_some() || lane.flying.len() >= Stream::MOST_PIECES as usize);
    }

    /// Takes the peer's answer to an [`Action::Ask`].
    pub fn answered(&mut self, link: usize, granted: bool, now: f64) -> Option<Action> {
        let piece = self.lanes[link].asking.take()?;
        if granted {
            return Some(self.send(link, Piece { reserved: true, ..piece }, now));
        }
        self.loads[link % self.stream.rails].reserved = false;
        self.senders[piece.sender].waiting.push_front(piece);
        None
    }

    /// The oldest piece on a link has completed. `None` if another rail had taken it over.
    pub fn completed(&mut self, link: usize, now: f64) -> Option<Delivered> {
        let lane = &mut self.lanes[link];
        let piece = lane.flying.pop_front()?;
        lane.heard = now;
        if let Some(silence) = lane.silence.take() {
            self.silences[silence].until = Some(now);
        }
        let is_written_off = lane.written_off > 0;
        lane.written_off -= usize::from(is_written_off);
        self.loads[link % self.stream.rails].reserved &= !piece.reserved;
        self.weigh(link, -i64::from(piece.bytes));
        if is_written_off {
            return None;
        }
        let (began, left) = &mut self.messages[piece.message];
        *left -= 1;
        let latency = (*left == 0).then_some(now - *began);
        if latency.is_some() {
            self.vacant.push(piece.message);
            self.senders[piece.sender].messages -= 1;
        }
        Some(Delivered { bytes: piece.bytes, latency })
    }

    /// Hands the pieces of each link that has been silent for too long to the others. The transport would
    /// take seconds to give up. A link that speaks again is used again, so a wrong guess costs little.
    pub fn watch(&mut self, now: f64) {
        let Some(timeout) = self.stream.failover.as_ref().map(|it| it.timeout.0.as_secs_f64()) else {
            return;
        };
        for link in 0..self.lanes.len() {
            if !self.lanes[link].flying.is_empty() && now - self.lanes[link].heard > timeout {
                self.write_off(link);
            }
        }
    }

    /// Gives a link up until it completes something.
    pub fn write_off(&mut self, link: usize) {
        let lane = &mut self.lanes[link];
        if lane.silence.is_some() {
            return;
        }
        for piece in lane.flying.iter().skip(lane.written_off).rev() {
            self.senders[piece.sender].waiting.push_front(*piece);
        }
        let silence =
            Silence { link, from: lane.heard, until: None, resent: lane.flying.len() - lane.written_off };
        // Past the bound, the newest takes the place of one that is over.
        let spare = self.silences.iter().rposition(|old| old.until.is_some());
        let entry = spare.filter(|_| self.silences.len() >= Silence::MOST).unwrap_or(self.silences.len());
        self.silences.splice(entry..self.silences.len().min(entry + 1), [silence]);
        (lane.written_off, lane.silence) = (lane.flying.len(), Some(entry));
        self.weigh(link, 0);
    }

    /// Begins no more messages.
    pub fn stop(&mut self) {
        self.stopped = true;
    }

    pub fn is_drained(&self) -> bool {
        self.stopped && self.vacant.len() == self.messages.len()
    }

    pub fn silences(&self) -> &[Silence] {
        &self.silences
    }
}

#[cfg(test)]
mod tests {
    use super::{
        super::{Failover, failover::Reassembly, policy::Policy},
        *,
    };
    use crate::benchmark::Size;

    fn stream(policy: Policy, striped: bool, senders: u32) -> Stream {
        let size = Size(64 << 10);
        Stream {
            policy,
            striped,
            sizes: vec![size],
            long_from: size,
            senders,
            rails: 2,
            rank: 1,
            failover: None,
        }
    }

    /// Sends for ten seconds on rails whose MB/s depend on the time, with every other reservation refused.
    /// Gives the MB/s delivered, after checking that all that was sent arrived.
    fn simulate(dispatcher: &mut Dispatcher, rate: impl Fn(usize, f64) -> f64) -> (f64, Reassembly) {
        let mut wires = [0, 1].map(|_| (VecDeque::new(), 0.0));
        let (mut arrived, mut sent, mut granted, mut now) = (Reassembly::default(), 0, false, 0.0);
        while !dispatcher.is_drained() {
            now += 1e-3;
            assert!(now < 20.0, "it never drained");
            if now > 10.0 {
                dispatcher.stop();
            }
            dispatcher.watch(now);
            while let Some(mut action) = dispatcher.next_action(now) {
                if let Action::Ask(link) = action {
                    granted = !granted;
                    action = dispatcher.answered(link, granted, now).unwrap_or(action);
                }
                if let Action::Send(link, piece) = action {
                    wires[link].0.push_back(piece);
                }
            }
            for (link, (wire, carried)) in wires.iter_mut().enumerate() {
                *carried = if wire.is_empty() { 0.0 } else { *carried + 1e3 * rate(link, now) };
                while let Some(piece) = wire.pop_front_if(|piece| f64::from(piece.bytes) <= *carried) {
                    *carried -= f64::from(piece.bytes);
                    arrived.take(piece.sequence, now);
                    sent += dispatcher.completed(link, now).map_or(0, |it| u64::from(it.bytes));
                }
            }
        }
        assert_eq!(arrived.delivered(), dispatcher.sequence);
        (sent as f64 / now / 1e6, arrived)
    }

    #[track_caller]
    fn assert_reaches(stream: Stream, depth: u32, rates: [f64; 2], wanted: f64) {
        let (reached, _) = simulate(&mut Dispatcher::new(&stream, 2, depth), |link, _| rates[link]);
        assert!((reached / wanted - 1.0).abs() < 0.05, "{stream:?} reached {reached}, not {wanted}");
    }

    #[test]
    fn with_one_rail_at_a_quarter_dynamic_policies_reach_the_sum_and_round_robin_twice_the_slower() {
        use Policy::*;
        for (policy, wanted) in
            [(RoundRobin, 2.0), (Static, 4.0), (LocalDynamic, 5.0), (Dynamic, 5.0), (Hybrid, 5.0)]
        {
            assert_reaches(stream(policy, false, 4), 8, [4.0, 1.0], wanted);
        }
    }

    #[test]
    fn striping_gives_one_message_at_a_time_both_rails() {
        assert_reaches(stream(Policy::Modulo, false, 1), 1, [1.0, 1.0], 1.0);
        assert_reaches(stream(Policy::Modulo, true, 1), 1, [1.0, 1.0], 2.0);
    }

    #[test]
    fn the_stripes_of_a_message_add_up_to_it() {
        let odd = Stream { sizes: vec![Size(100_001)], rails: 3, ..stream(Policy::RoundRobin, true, 1) };
        let mut dispatcher = Dispatcher::new(&odd, 3, 1);
        let bytes =
            |action| if let Action::Send(link, piece) = action { (link, piece.bytes) } else { (0, 0) };
        let posted: Vec<_> = std::iter::from_fn(|| dispatcher.next_action(0.0)).map(bytes).collect();
        assert_eq!(posted, [(0, 33_333), (1, 33_334), (2, 33_334)]);
    }

    #[test]
    fn a_silent_rails_messages_go_by_the_other_and_it_is_used_again_if_it_comes_back() {
        let watched =
            Stream { failover: Some(Failover::default()), ..stream(Policy::LocalDynamic, false, 1) };
        for (back_at, duplicates) in [(f64::MAX, 0), (5.0, 4)] {
            let mut dispatcher = Dispatcher::new(&watched, 2, 32);
            let rate = |link, now| if link == 0 && (3.0..back_at).contains(&now) { 0.0 } else { 4.0 };
            let (_, arrived) = simulate(&mut dispatcher, rate);
            let [Silence { link: 0, from, until, resent: 4 }] = dispatcher.silences() else {
                panic!("{:?}", dispatcher.silences())
            };
            assert!((2.9..3.0).contains(from) && (0.25..0.4).contains(&arrived.stall), "{arrived:?}");
            assert_eq!((until.is_some(), arrived.duplicates), (duplicates > 0, duplicates));
        }
    }
}
