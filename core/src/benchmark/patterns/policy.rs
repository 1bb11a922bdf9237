//! Which rail carries a message.
//!
//! All but `Modulo` follow Coll, Frachtenberg, Petrini, Hoisie and Gurvits, "Using Multirail Networks in
//! High-Performance Clusters".

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize, JsonSchema)]
pub enum Policy {
    Modulo,
    RoundRobin,
    Static,
    LocalDynamic,
    Dynamic,
    Hybrid,
}

/// What a sender knows of one of its rails.
#[derive(Debug, Clone, Copy, Default)]
pub struct Load {
    /// Bytes in flight.
    pub bytes: u64,
    /// It can take no more for now: its queue is long enough, or it has stopped answering.
    pub full: bool,
    /// A message has reserved it, or is asking to.
    pub reserved: bool,
}

/// A message, or one piece of a striped one, that needs a rail.
#[derive(Debug, Clone, Copy, Default)]
pub struct Ask {
    pub destination: usize,
    /// Its position among its message's pieces.
    pub piece: usize,
    /// How many choices its sender has made before.
    pub turn: usize,
    pub long: bool,
    /// Under `Static`, the target sends on the odd rails, and its peers on the even ones.
    pub from_target: bool,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct Choice {
    pub rail: usize,
    /// The receiver must agree first.
    pub reserve: bool,
}

impl Policy {
    pub const ALL: [Self; 6] =
        [Self::Modulo, Self::RoundRobin, Self::Static, Self::LocalDynamic, Self::Dynamic, Self::Hybrid];

    /// One of two or more rails, or `None` if the message must wait.
    pub fn choose(self, ask: Ask, rails: &[Load]) -> Option<Choice> {
        let count = rails.len();
        let only = |rail: usize| (!rails[rail].full).then_some(rail);
        // Starting further round each time breaks ties, and moves on from a rail that was refused.
        let mut free = (0..count).map(|step| (ask.turn + step) % count).filter(|rail| !rails[*rail].full);
        let reserve = self == Self::Dynamic || (self == Self::Hybrid && ask.long);
        let rail = match self {
            Self::Modulo => only((ask.destination + ask.piece) % count),
            Self::RoundRobin => only(ask.turn % count),
            Self::Static => {
                let first = usize::from(ask.from_target);
                only(first + 2 * (ask.turn % (count - first).div_ceil(2)))
            }
            _ if reserve => free.find(|rail| !rails[*rail].reserved),
            _ => free.min_by_key(|rail| rails[*rail].bytes),
        };
        rail.map(|rail| Choice { rail, reserve })
    }
}

#[cfg(test)]
mod tests {
    use super::{Policy::*, *};

    fn turns(policy: Policy, ask: Ask, rails: &[Load]) -> Vec<Option<usize>> {
        (0..4).map(|turn| policy.choose(Ask { turn, ..ask }, rails).map(|choice| choice.rail)).collect()
    }

    #[test]
    fn fixed_policies_wait_for_their_rail() {
        let rails = [Load::default(), Load { full: true, ..Load::default() }, Load::default()];
        let ask = Ask { destination: 5, ..Ask::default() };
        assert_eq!(turns(Modulo, ask, &rails), [Some(2); 4]);
        assert_eq!(turns(Modulo, Ask { piece: 1, ..ask }, &rails), [Some(0); 4]);
        assert_eq!(turns(RoundRobin, ask, &rails), [Some(0), None, Some(2), Some(0)]);
        assert_eq!(turns(Static, ask, &rails), [0, 2, 0, 2].map(Some));
        assert_eq!(turns(Static, Ask { from_target: true, ..ask }, &[Load::default(); 3]), [Some(1); 4]);
    }

    #[test]
    fn dynamic_policies_take_what_is_free_and_hybrid_reserves_only_for_long_messages() {
        let rails = [
            Load { bytes: 0, full: true, reserved: false },
            Load { bytes: 1, full: false, reserved: true },
            Load { bytes: 2, full: false, reserved: false },
        ];
        let choose = |policy: Policy, long| policy.choose(Ask { long, ..Ask::default() }, &rails);
        let (local, reserved) = (Choice { rail: 1, reserve: false }, Choice { rail: 2, reserve: true });
        assert_eq!([choose(LocalDynamic, true), choose(Hybrid, false)], [Some(local); 2]);
        assert_eq!([choose(Dynamic, false), choose(Hybrid, true)], [Some(reserved); 2]);
        assert_eq!(Dynamic.choose(Ask::default(), &rails[..2]), None);
    }
}
