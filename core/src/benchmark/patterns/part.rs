//! The threads of a step that are not simply the two ends of a flow: what each is told, and what it counts.

use serde::{Deserialize, Serialize};

use super::{Failover, ManyToOne, MultiRail, failover, many_to_one, multi_rail, policy::Policy};
use crate::benchmark::{InvalidTest, Pair, Role, Size, Test, Traffic};

/// One thread of a step.
#[derive(Debug, Clone, PartialEq)]
pub struct Seat {
    pub role: Role,
    pub part: Part,
    /// From its own rails. Another seat has the reverse of each.
    pub links: Vec<Pair>,
}

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub enum Part {
    /// As many origins as it says, on one link.
    Origins(ManyToOne),
    /// Their target, with the number of origins on each of its links.
    Host(Vec<u32>),
    Stream(Stream),
}

/// One node's part in a stream over several rails. Its links are those to one peer, then those to the next.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct Stream {
    pub policy: Policy,
    pub striped: bool,
    pub sizes: Vec<Size>,
    pub long_from: Size,
    /// To each peer.
    pub senders: u32,
    pub rails: usize,
    /// Its position among the nodes, of which the target is 0.
    pub rank: usize,
    pub failover: Option<Failover>,
}

impl Stream {
    /// The most pieces in flight on a rail.
    pub const MOST_PIECES: u32 = 64;
    /// The receives that each queue pair keeps posted, unless each needs memory of its own.
    pub const RECEIVES: u32 = 256;

    pub fn largest(&self) -> u64 {
        self.sizes.iter().map(|size| size.0).max().unwrap_or(1)
    }

    /// The places where a link's messages land. To check each message, each receive needs its own.
    pub fn landing_slots(&self) -> u64 {
        if self.failover.is_some() {
            ((16 << 20) / self.largest()).clamp(4, Self::RECEIVES.into())
        } else {
            1
        }
    }

    /// The bytes that messages are sent from.
    pub fn source_bytes(&self) -> u64 {
        (self.largest() + failover::MOST_SHIFT).next_multiple_of(4096)
    }

    /// The source, and then the landing slots of each link.
    pub fn memory(&self, links: usize) -> u64 {
        self.source_bytes() + links as u64 * self.landing_slots() * self.largest()
    }
}

impl Part {
    /// Refuses a part that no valid test gives. A worker does not take its coordinator's word for that.
    pub fn check(&self, links: usize) -> Result<(), InvalidTest> {
        let crowd = |crowd| Test { many_to_one: Some(crowd), ..Test::default() }.check();
        let fits = match self {
            Self::Origins(mix) => crowd(mix.clone()).map(|()| links == 1)?,
            Self::Host(counts) => {
                counts
                    .iter()
                    .try_for_each(|&origins| crowd(ManyToOne { origins, ..ManyToOne::default() }))?;
                counts.len() == links
            }
            Self::Stream(stream) => {
                let asked = MultiRail {
                    sizes: stream.sizes.clone(),
                    senders: stream.senders,
                    ..MultiRail::default()
                };
                Test { multi_rail: Some(asked), ..Test::default() }.check()?;
                let has_places = stream.rails >= 2 && links.is_multiple_of(stream.rails) && stream.rank < 256;
                has_places && !stream.sizes.is_empty()
            }
        };
        if fits && links > 0 { Ok(()) } else { Err(InvalidTest("a thread's part does not fit its links")) }
    }

    pub fn queue_pairs(&self, links: usize) -> u64 {
        match self {
            Self::Origins(mix) => mix.origins.into(),
            Self::Host(counts) => counts.iter().copied().map(u64::from).sum(),
            Self::Stream(_) => 2 * links as u64,
        }
    }

    /// What it may take in all, for buffers and queues.
    pub fn footprint(&self, traffic: &Traffic, links: usize) -> Size {
        Size(match self {
            Self::Stream(stream) => stream.memory(links) + self.queue_pairs(links) * (128 << 10),
            _ => traffic.memory().0 + self.queue_pairs(links) * (16 << 10),
        })
    }
}

/// What a part counted.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub enum Tally {
    Origins(many_to_one::Tally),
    Host(many_to_one::Effects),
    Stream(multi_rail::Tally),
}
