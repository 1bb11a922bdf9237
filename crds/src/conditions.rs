//! Standard status conditions, which `kubectl wait` and GitOps tools read.

pub use k8s_openapi::apimachinery::pkg::apis::meta::v1::Condition;
use k8s_openapi::{apimachinery::pkg::apis::meta::v1::Time, jiff::Timestamp};

/// On a RailPolicy: every node that it governs has applied it. On a RailNode: the agent serves its spec.
pub const READY: &str = "Ready";
/// On a RailPolicy: each pool selects a rail on each of its nodes.
pub const POOLS_MATCHED: &str = "PoolsMatched";
/// On a RailPolicy that qualifies its nodes: all have passed.
pub const QUALIFIED: &str = "Qualified";
/// On such a policy: it has not held back from acting on a fault because too many nodes failed.
pub const ACTING: &str = "Acting";
/// On a RailNode: no rail that was up has failed.
pub const RAILS_HEALTHY: &str = "RailsHealthy";
/// On a RailNode: every pod with an RDMA device is known as a holder, so the pools' promises cover it.
pub const HOLDERS_TRACED: &str = "HoldersTraced";
/// On a RailBenchmark: it has its verdict.
pub const COMPLETE: &str = "Complete";
/// On a RailBenchmark: the verdict is Passed.
pub const PASSED: &str = "Passed";

/// Far below the API's 32 KiB, since a message may list things.
const LONGEST_MESSAGE: usize = 2048;

/// What is so now, without the time since when.
#[derive(Debug, Clone, PartialEq)]
pub struct State {
    pub kind: &'static str,
    /// `None` is Unknown.
    pub holds: Option<bool>,
    pub reason: &'static str,
    pub message: String,
}

impl State {
    pub fn new(
        kind: &'static str,
        holds: impl Into<Option<bool>>,
        reason: &'static str,
        message: impl Into<String>,
    ) -> Self {
        Self { kind, holds: holds.into(), reason, message: message.into() }
    }
}

/// Turns states into conditions. One whose status has not changed keeps its time, so an object at rest is
/// never rewritten.
pub fn stamp(
    states: impl IntoIterator<Item = State>,
    previous: &[Condition],
    generation: Option<i64>,
    now: Timestamp,
) -> Vec<Condition> {
    let stamp = |State { kind, holds, reason, mut message }| {
        let status = holds.map_or("Unknown", |holds| if holds { "True" } else { "False" });
        let unchanged = find(previous, kind).filter(|condition| condition.status == status);
        message.truncate(message.floor_char_boundary(LONGEST_MESSAGE));
        Condition {
            type_: kind.to_owned(),
            status: status.to_owned(),
            reason: reason.to_owned(),
            message,
            observed_generation: generation,
            last_transition_time: unchanged
                .map_or(Time(now), |condition| condition.last_transition_time.clone()),
        }
    };
    states.into_iter().map(stamp).collect()
}

pub fn find<'a>(conditions: &'a [Condition], kind: &str) -> Option<&'a Condition> {
    conditions.iter().find(|condition| condition.type_ == kind)
}

/// Names the first few of many things, and counts the rest.
pub fn some_of<T: ToString>(things: impl IntoIterator<Item = T>) -> String {
    let mut things = things.into_iter();
    let named = things.by_ref().take(5).map(|thing| thing.to_string()).collect::<Vec<_>>().join(", ");
    match things.count() {
        0 => named,
        more => format!("{named} and {more} more"),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_transition_time_moves_only_with_the_status() {
        let at = |second| Timestamp::from_second(second).unwrap();
        let first = stamp([State::new(READY, false, "A", "")], &[], Some(1), at(1));
        let reworded = stamp([State::new(READY, false, "B", "")], &first, Some(2), at(2));
        let changed = stamp([State::new(READY, true, "C", "")], &reworded, Some(2), at(3));
        assert_eq!(reworded[0].last_transition_time, Time(at(1)));
        assert_eq!(changed[0].last_transition_time, Time(at(3)));
    }
}
