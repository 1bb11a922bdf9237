//! One entry of a RailBenchmark's `tests`: the question that a user asks.

use std::iter;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::{
    Length, Size, Span, Thresholds, Traffic,
    patterns::{Failover, ManyToOne, MultiRail, Window, spec},
};

// The API server's rules and `Test::check` refuse the same mistakes, in the same words.
pub(super) const SIZE: &str = "write a size from 0 to 8Mi, such as 4096, 64Ki or 1Mi";
const QUEUE_PAIRS: &str = "write queuePairs from 1 to 256, or leave it out";
const DEPTH: &str = "write depth from 1 to 8192, or leave it out";
const MTU: &str = "write mtu as 256, 512, 1024, 2048 or 4096, or leave it out";
const SERVICE_LEVEL: &str = "write serviceLevel from 0 to 15";
const ITERATIONS: &str = "write iterations of 1 or more, or leave it out";
const THREADS: &str = "write threads as up to 8 counts from 1 to 64, such as [1, 2, 4]";
const SIZE_OR_SWEEP: &str = "write messageSize or sweep, not both";
const TIME_OR_COUNT: &str = "write duration or iterations, not both";
const ATOMIC_SIZE: &str = "atomics are always 8 bytes: leave out messageSize and sweep";
const EMPTY_MESSAGE: &str = "empty messages have no bandwidth: write a messageSize of 1 or more";
const PING_PONG: &str =
    "latency has one message in flight: leave out direction, queuePairs, depth and threads";

// Conditions that several of those rules share.
const IS_RING: &str = "(has(self.ring) && self.ring)";
const HAS_PARTS: &str = "(has(self.manyToOne) || has(self.multiRail) || has(self.failover))";

/// One kind of traffic to measure. Every field is optional. With none, it measures RDMA-write bandwidth
/// on each rail alone, then on rails together.
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase", deny_unknown_fields)]
#[schemars(extend("x-kubernetes-validations" = [
    {"rule": "!(has(self.messageSize) && has(self.sweep))", "message": SIZE_OR_SWEEP},
    {"rule": "!(has(self.duration) && has(self.iterations))", "message": TIME_OR_COUNT},
    {
        "rule": "!(self.operation in ['FetchAdd', 'CompareSwap']) || !(has(self.messageSize) || has(self.sweep))",
        "message": ATOMIC_SIZE
    },
    {
        "rule": "self.measure != 'Bandwidth' || !has(self.messageSize) || quantity(string(self.messageSize)).asInteger() > 0",
        "message": EMPTY_MESSAGE
    },
    {
        "rule": "self.measure != 'Latency' || (self.direction == 'OneWay' && !has(self.queuePairs) && !has(self.depth) && !has(self.threads))",
        "message": PING_PONG
    },
    {
        "rule": format!("[has(self.window), has(self.manyToOne), has(self.multiRail), has(self.failover), {IS_RING}].filter(it, it).size() <= 1"),
        "message": spec::ONE_PATTERN
    },
    {
        "rule": format!("!(has(self.window) || {IS_RING} || {HAS_PARTS}) || (self.measure == 'Bandwidth' && self.between == 'Nodes' && !has(self.sweep) && !has(self.rails) && !has(self.iterations) && !has(self.threads) && !has(self.placements) && !has(self.thresholds))"),
        "message": spec::PLAIN_ONLY
    },
    {"rule": format!("!(has(self.window) || {IS_RING}) || self.operation in ['Write', 'Read']"), "message": spec::ONE_SIDED},
    {"rule": format!("!{HAS_PARTS} || (self.operation == 'Write' && !has(self.queuePairs))"), "message": spec::OWN_OPERATIONS},
    {
        "rule": format!("!(has(self.window) || has(self.manyToOne) || has(self.failover) || {IS_RING}) || self.direction == 'OneWay'"),
        "message": spec::ONE_WAY
    },
    {"rule": "!(has(self.multiRail) && has(self.messageSize))", "message": spec::OWN_SIZES},
    {"rule": "!(has(self.manyToOne) && has(self.depth))", "message": spec::ONE_AT_A_TIME},
    {"rule": format!("!has(self.target) || has(self.window) || {HAS_PARTS}"), "message": spec::TARGET},
    {"rule": "!has(self.plane) || has(self.window) || has(self.manyToOne)", "message": spec::PLANE},
]))]
pub struct Test {
    /// The RDMA operation: Write, Read, Send, FetchAdd or CompareSwap.
    #[serde(default)]
    pub operation: Operation,
    /// What to measure: Bandwidth, MessageRate or Latency. Write and Send latency are half a round trip.
    /// Read and atomic latency are a whole one.
    #[serde(default)]
    pub measure: Measure,
    /// Bytes in each message, such as 4096 or 64Ki, up to 8Mi. The default is 64Ki for bandwidth, 64 for
    /// message rate and 2 for latency.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub message_size: Option<Size>,
    /// Repeats the test, doubling the message size each time, and reports any size that is slower than
    /// a smaller one.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub sweep: Option<Sweep>,
    /// Solo runs each rail alone. Together runs all of a node's rails at once. SoloThenTogether runs each
    /// rail alone, then the rails of each domain, then one rail from every domain. The default is
    /// SoloThenTogether for bandwidth at one size (Together with AllPairs), and otherwise Solo.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub rails: Option<Rails>,
    /// OneWay, or BothWays at once.
    #[serde(default)]
    pub direction: Direction,
    /// Nodes pairs each rail with the same plane on another node, and AllPairs on every other node. Rails
    /// pairs it with another rail of its own node, which is also what happens when there is only one node.
    #[serde(default)]
    pub between: Between,
    /// Queue pairs for each polling thread. The default is 2 for bandwidth, 4 for message rate and 1 for
    /// latency.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    #[schemars(extend("x-kubernetes-validations" = [{"rule": "self >= 1 && self <= 256", "message": QUEUE_PAIRS}]))]
    pub queue_pairs: Option<u32>,
    /// The most messages in flight on each queue pair. The default is 128. A slow rail gets fewer.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    #[schemars(extend("x-kubernetes-validations" = [{"rule": "self >= 1 && self <= 8192", "message": DEPTH}]))]
    pub depth: Option<u32>,
    /// The path MTU. The default is the smaller of the two ports' active MTUs.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    #[schemars(extend("x-kubernetes-validations" = [{"rule": "self in [256, 512, 1024, 2048, 4096]", "message": MTU}]))]
    pub mtu: Option<u32>,
    /// The traffic class. On RoCE v2 this is the IP type of service: four times the DSCP.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub traffic_class: Option<u8>,
    /// The service level, from 0 to 15.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    #[schemars(extend("x-kubernetes-validations" = [{"rule": "self <= 15", "message": SERVICE_LEVEL}]))]
    pub service_level: Option<u8>,
    /// The GID index on every rail. By default each rail chooses its own, preferring RoCE v2 and IPv4.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub gid_index: Option<u8>,
    /// Puts the buffers on 2 MiB huge pages, which the nodes must have reserved.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub huge_pages: bool,
    /// How a thread waits for completions: Poll spins, Events sleeps, and Auto spins unless the rail is
    /// slow enough for sleeping to cost nothing.
    #[serde(default)]
    pub wait: Wait,
    /// How long to measure each step, such as 30s or 24h. By default a step ends as soon as its estimate
    /// is precise.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub duration: Option<Span>,
    /// Ends each step after this many messages on each queue pair.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    #[schemars(extend("x-kubernetes-validations" = [{"rule": "self >= 1 && self <= 4294967295", "message": ITERATIONS}]))]
    pub iterations: Option<u32>,
    /// Repeats the test with each of these numbers of polling threads on a rail, such as [1, 2, 4], and
    /// reports which is steadiest.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    #[schemars(length(max = 8))]
    #[schemars(extend("x-kubernetes-validations" = [{"rule": "self.all(n, n >= 1 && n <= 64)", "message": THREADS}]))]
    pub threads: Vec<u32>,
    /// Repeats the test with its threads placed badly on purpose, and reports what that costs. FarNUMA
    /// uses another NUMA node's cores and memory. SharedCore puts two threads on one core. Local is
    /// always run, to compare with.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    #[schemars(length(max = 3))]
    pub placements: Vec<Placement>,
    /// Limits of your own, in place of those that come from the hardware and from look-alike nodes.
    #[serde(default, skip_serializing_if = "Thresholds::is_empty")]
    pub thresholds: Thresholds,
    /// Spreads the messages across a large registered window, or a sweep of them.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub window: Option<Window>,
    /// Has many origins put, get and accumulate at one target, under locks.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub many_to_one: Option<ManyToOne>,
    /// Ranks the policies that spread one stream over several rails.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub multi_rail: Option<MultiRail>,
    /// Measures the stall when a rail dies under a stream, and checks every byte.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub failover: Option<Failover>,
    /// Has every node send to the next on every rail, and reports the bus bandwidth and the slowest link.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub ring: bool,
    /// The node that has the window, or that receives. The default is the last by name.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    #[schemars(length(max = 253))]
    pub target: Option<String>,
    /// The plane for window or manyToOne. The default is the first that most nodes have free.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub plane: Option<u8>,
}

/// The ends of a range of message sizes.
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct Sweep {
    /// The smallest size. The default is 2, and 0 for latency.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub from: Option<Size>,
    /// The largest size. The default is 8Mi.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub to: Option<Size>,
}

#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub enum Operation {
    #[default]
    Write,
    Read,
    Send,
    FetchAdd,
    CompareSwap,
}

impl Operation {
    pub fn is_atomic(self) -> bool {
        matches!(self, Self::FetchAdd | Self::CompareSwap)
    }
}

#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub enum Measure {
    #[default]
    Bandwidth,
    MessageRate,
    Latency,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub enum Rails {
    Solo,
    Together,
    SoloThenTogether,
}

#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub enum Direction {
    #[default]
    OneWay,
    BothWays,
}

#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub enum Between {
    #[default]
    Nodes,
    AllPairs,
    Rails,
}

#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub enum Wait {
    #[default]
    Auto,
    Poll,
    Events,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize, JsonSchema)]
pub enum Placement {
    Local,
    #[serde(rename = "FarNUMA")]
    FarNuma,
    SharedCore,
}

/// A mistake in a test. The text says what to write instead.
#[derive(Debug, Clone, Copy, PartialEq, Eq, thiserror::Error)]
#[error("{0}")]
pub struct InvalidTest(pub &'static str);

impl Test {
    /// Refuses what the schema's rules refuse.
    pub fn check(&self) -> Result<(), InvalidTest> {
        self.thresholds.check()?;
        let outside = |value: Option<u32>, most| value.is_some_and(|value| value == 0 || value > most);
        let sweep = self.sweep.clone().unwrap_or_default();
        let streams = self.direction == Direction::BothWays
            || self.queue_pairs.is_some()
            || self.depth.is_some()
            || !self.threads.is_empty();
        let mistakes = [
            (self.message_size.max(sweep.from).max(sweep.to) > Some(Size::LARGEST_MESSAGE), SIZE),
            (outside(self.queue_pairs, 256), QUEUE_PAIRS),
            (outside(self.depth, 8192), DEPTH),
            (self.mtu.is_some_and(|mtu| ![256, 512, 1024, 2048, 4096].contains(&mtu)), MTU),
            (self.service_level > Some(15), SERVICE_LEVEL),
            (self.iterations == Some(0), ITERATIONS),
            (self.threads.len() > 8 || self.threads.iter().any(|count| outside(Some(*count), 64)), THREADS),
            (self.message_size.is_some() && self.sweep.is_some(), SIZE_OR_SWEEP),
            (self.duration.is_some() && self.iterations.is_some(), TIME_OR_COUNT),
            (
                self.operation.is_atomic() && (self.message_size.is_some() || self.sweep.is_some()),
                ATOMIC_SIZE,
            ),
            (self.measure == Measure::Bandwidth && self.message_size == Some(Size(0)), EMPTY_MESSAGE),
            (self.measure == Measure::Latency && streams, PING_PONG),
        ];
        mistakes
            .into_iter()
            .chain(spec::mistakes(self))
            .find(|(made, _)| *made)
            .map_or(Ok(()), |(_, advice)| Err(InvalidTest(advice)))
    }

    /// The message sizes to run, smallest first.
    pub fn sizes(&self) -> Vec<Size> {
        let Some(sweep) = &self.sweep else {
            return vec![self.message_size.unwrap_or(match self.measure {
                _ if self.operation.is_atomic() => Size(8),
                Measure::Bandwidth => Size(64 << 10),
                Measure::MessageRate => Size(64),
                Measure::Latency => Size(2),
            })];
        };
        let least = Size(u64::from(self.measure == Measure::Bandwidth));
        let from = sweep.from.unwrap_or(Size(if self.measure == Measure::Latency { 0 } else { 2 }));
        let to = sweep.to.unwrap_or(Size::LARGEST_MESSAGE);
        let (first, last) = (from.min(to).max(least), from.max(to).max(least));
        let doubled = |size: &Size| (*size < last).then(|| Size((size.0 * 2).clamp(1, last.0)));
        iter::successors(Some(first), doubled).collect()
    }

    /// Whether it gives each rail a bandwidth of its own.
    pub fn rates_rails(&self) -> bool {
        self.measure == Measure::Bandwidth && self.pattern().is_none()
    }

    pub fn rails(&self) -> Rails {
        let qualifies = self.measure == Measure::Bandwidth && self.sweep.is_none();
        self.rails.unwrap_or(match self.between {
            _ if !qualifies => Rails::Solo,
            Between::AllPairs => Rails::Together,
            Between::Nodes | Between::Rails => Rails::SoloThenTogether,
        })
    }

    /// What the engine is to send at one size, with the defaults filled in.
    pub fn traffic(&self, size: Size) -> Traffic {
        Traffic {
            operation: self.operation,
            measure: self.measure,
            size,
            queue_pairs: self.queue_pairs.unwrap_or(match self.measure {
                Measure::Bandwidth => 2,
                // A NIC works on one queue pair's messages in order, and on different ones' in parallel.
                Measure::MessageRate => 4,
                Measure::Latency => 1,
            }),
            depth: self.depth.unwrap_or(128),
            mtu: self.mtu,
            traffic_class: self.traffic_class.unwrap_or(0),
            service_level: self.service_level.unwrap_or(0),
            gid_index: self.gid_index,
            huge_pages: self.huge_pages,
            wait: self.wait,
            length: match (self.duration, self.iterations) {
                (Some(span), _) => Length::Time(span.0),
                (None, Some(count)) => Length::Messages(count),
                (None, None) => Length::UntilPrecise,
            },
            retest: false,
            in_company: false,
            window: None,
        }
    }
}

#[cfg(test)]
mod tests {
    use serde_json::{Value, json};

    use super::*;

    fn test(written: Value) -> Test {
        serde_json::from_value(written).unwrap()
    }

    #[test]
    fn an_empty_test_is_the_default_qualification() {
        let empty = test(json!({}));
        assert_eq!(empty.check(), Ok(()));
        assert_eq!(
            (empty.operation, empty.measure, empty.sizes(), empty.rails()),
            (Operation::Write, Measure::Bandwidth, vec![Size(65536)], Rails::SoloThenTogether)
        );
    }

    #[test]
    fn each_mistake_is_refused_in_the_words_of_the_schema() {
        let schema = schemars::schema_for!(Test).to_value().to_string();
        for (written, advice) in [
            (json!({"messageSize": "9Mi"}), SIZE),
            (json!({"sweep": {"to": "16Mi"}}), SIZE),
            (json!({"queuePairs": 0}), QUEUE_PAIRS),
            (json!({"depth": 9000}), DEPTH),
            (json!({"mtu": 1500}), MTU),
            (json!({"serviceLevel": 16}), SERVICE_LEVEL),
            (json!({"iterations": 0}), ITERATIONS),
            (json!({"threads": [1, 0]}), THREADS),
            (json!({"messageSize": 1, "sweep": {}}), SIZE_OR_SWEEP),
            (json!({"duration": "1s", "iterations": 5}), TIME_OR_COUNT),
            (json!({"operation": "FetchAdd", "messageSize": 64}), ATOMIC_SIZE),
            (json!({"messageSize": 0}), EMPTY_MESSAGE),
            (json!({"measure": "Latency", "direction": "BothWays"}), PING_PONG),
            (json!({"ring": true, "failover": {}}), spec::ONE_PATTERN),
            (json!({"ring": true, "iterations": 5}), spec::PLAIN_ONLY),
            (json!({"window": {"size": "1Gi"}, "operation": "Send"}), spec::ONE_SIDED),
            (json!({"failover": {}, "queuePairs": 2}), spec::OWN_OPERATIONS),
            (json!({"ring": true, "direction": "BothWays"}), spec::ONE_WAY),
            (json!({"multiRail": {}, "messageSize": 1}), spec::OWN_SIZES),
            (json!({"manyToOne": {}, "depth": 2}), spec::ONE_AT_A_TIME),
            (json!({"target": "a"}), spec::TARGET),
            (json!({"multiRail": {}, "plane": 1}), spec::PLANE),
        ] {
            assert_eq!(test(written).check(), Err(InvalidTest(advice)));
            assert!(schema.contains(advice), "{advice}");
        }
    }

    #[test]
    fn a_sweep_doubles_and_includes_both_ends() {
        let sizes = |written| test(written).sizes().iter().map(|size| size.0).collect::<Vec<_>>();
        assert_eq!(sizes(json!({"measure": "Latency", "sweep": {"to": 6}})), [0, 1, 2, 4, 6]);
        assert_eq!(sizes(json!({"sweep": {"from": 4, "to": 0}})), [1, 2, 4]);
        assert_eq!(sizes(json!({"sweep": {}})).len(), 23);
    }
}
