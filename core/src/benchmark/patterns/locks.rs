//! One origin's accesses, each under a reader-writer ticket lock that needs only fetch-and-add.
//!
//! The target has a word of requests and a word of releases. Each counts exclusive holders in its low half
//! and shared ones in its high half. Adding to the requests gives a ticket. An exclusive holder waits until
//! the releases equal its ticket, and a shared one until their low halves do. So nobody starves, and what
//! unfairness is measured is the fabric's.

use super::{ManyToOne, many_to_one::Effects, scramble};

const EXCLUSIVE: u64 = 1;
const SHARED: u64 = 1 << 32;

/// The words at the target.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Word {
    Requests,
    Releases,
    /// Accumulates under a shared lock add to this atomically.
    Added,
    /// Those under an exclusive lock read this and write it back, so it is right only if the lock excludes.
    Guarded,
}

/// One request to the target.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Verb {
    FetchAdd(Word, u64),
    Load(Word),
    Store(Word, u64),
    Put,
    Get,
}

impl Verb {
    /// Looks at the lock again.
    pub const LOOK: Self = Self::FetchAdd(Word::Releases, 0);
}

/// What follows a completion.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Next {
    Post(Verb),
    /// It has just got the lock.
    Locked(Verb),
    /// [`Verb::LOOK`], but no sooner than this many round trips from now could that succeed.
    Wait(u32),
    /// It has released the lock.
    Done,
}

#[derive(Debug, Clone, Copy, Default)]
enum State {
    #[default]
    Requesting,
    Waiting(u64),
    Loading,
    Accessing,
    Releasing,
}

#[derive(Debug)]
pub struct Origin {
    state: State,
    draws: u64,
    exclusive: bool,
    access: Verb,
    amount: u64,
}

impl Origin {
    pub fn new(seed: u64) -> Self {
        Self {
            state: State::default(),
            draws: scramble(seed),
            exclusive: false,
            access: Verb::Get,
            amount: 0,
        }
    }

    pub fn is_exclusive(&self) -> bool {
        self.exclusive
    }

    /// Draws its next access, and notes what that will do at the target. Gives the request for the lock.
    pub fn begin(&mut self, mix: &ManyToOne, effects: &mut Effects) -> Verb {
        let mut draw = |below: u32| {
            self.draws = self.draws.wrapping_add(1);
            (scramble(self.draws) % u64::from(below)) as u32
        };
        let kind = draw(mix.put + mix.get + mix.accumulate);
        (self.exclusive, self.amount) = (draw(100) < mix.exclusive_percent, u64::from(1 + draw(100)));
        self.access = if kind < mix.put {
            effects.put = true;
            Verb::Put
        } else if kind < mix.put + mix.get {
            Verb::Get
        } else if self.exclusive {
            effects.guarded += self.amount;
            Verb::Load(Word::Guarded)
        } else {
            effects.added += self.amount;
            Verb::FetchAdd(Word::Added, self.amount)
        };
        self.state = State::Requesting;
        Verb::FetchAdd(Word::Requests, self.weight())
    }

    fn weight(&self) -> u64 {
        if self.exclusive { EXCLUSIVE } else { SHARED }
    }

    /// Takes the completion of its last request, with the word that came back if that brings one.
    pub fn advance(&mut self, value: u64) -> Next {
        let next;
        (self.state, next) = match self.state {
            State::Requesting => (State::Waiting(value), Next::Post(Verb::LOOK)),
            State::Waiting(ticket) => {
                let exclusive_ahead = (ticket as u32).wrapping_sub(value as u32);
                if exclusive_ahead > 0 || (self.exclusive && ticket != value) {
                    // Each that has yet to get the lock needs a round trip to use it, and one to release it.
                    return Next::Wait(exclusive_ahead.saturating_sub(1).saturating_mul(2));
                }
                let loads = matches!(self.access, Verb::Load(_));
                (if loads { State::Loading } else { State::Accessing }, Next::Locked(self.access))
            }
            State::Loading => {
                (State::Accessing, Next::Post(Verb::Store(Word::Guarded, value.wrapping_add(self.amount))))
            }
            State::Accessing => (State::Releasing, Next::Post(Verb::FetchAdd(Word::Releases, self.weight()))),
            State::Releasing => (State::Requesting, Next::Done),
        };
        next
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;
    use crate::benchmark::testing::seeded;

    proptest! {
        #![proptest_config(seeded())]

        /// The counts start just short of carrying from one half of the word into the other, and out of it.
        #[test]
        fn in_any_order_an_exclusive_holder_is_alone_everyone_finishes_and_the_sums_are_right(
            seed in any::<u64>(), exclusive_percent in 0..=100u32,
        ) {
            let mix = ManyToOne { exclusive_percent, accumulate: 100, ..ManyToOne::default() };
            let (mut words, mut meant) = ([u64::MAX - 5, u64::MAX - 5, 0, 0], Effects::default());
            let start = |index| {
                let mut origin = Origin::new(seed.wrapping_add(index));
                (origin.begin(&mix, &mut meant), origin, 10, false)
            };
            let mut origins: Vec<_> = (0..8).map(start).collect();
            for step in 0..100_000 {
                let index = (scramble(seed ^ step) % origins.len().max(1) as u64) as usize;
                let Some((verb, origin, left, holds)) = origins.get_mut(index) else { break };
                let value = match *verb {
                    Verb::FetchAdd(word, add) => {
                        *holds &= word != Word::Releases;
                        let sum = words[word as usize].wrapping_add(add);
                        std::mem::replace(&mut words[word as usize], sum)
                    }
                    Verb::Load(word) => words[word as usize],
                    Verb::Store(word, value) => std::mem::replace(&mut words[word as usize], value),
                    Verb::Put | Verb::Get => 0,
                };
                match origin.advance(value) {
                    Next::Post(next) => *verb = next,
                    Next::Locked(next) => (*verb, *holds) = (next, true),
                    Next::Wait(_) => *verb = Verb::LOOK,
                    Next::Done if *left == 0 => _ = origins.swap_remove(index),
                    Next::Done => (*verb, *left) = (origin.begin(&mix, &mut meant), *left - 1),
                }
                let holders: Vec<bool> = origins.iter().filter(|it| it.3).map(|it| it.1.is_exclusive()).collect();
                prop_assert!(holders.len() == 1 || !holders.contains(&true));
            }
            prop_assert!(origins.is_empty());
            prop_assert_eq!(words, [words[1], words[0], meant.added, meant.guarded]);
        }
    }
}
