//! The fields of a test that ask for a pattern.

use std::time::Duration;

use schemars::{JsonSchema, Schema, SchemaGenerator, json_schema};
use serde::{Deserialize, Serialize};

use super::policy::Policy;
use crate::benchmark::{Between, Direction, Measure, Operation, Size, Span, Test, test::SIZE};

// The API server's rules and `mistakes` refuse the same things, in the same words.
pub const ONE_PATTERN: &str = "write only one of window, manyToOne, multiRail, failover and ring in a test";
pub const PLAIN_ONLY: &str = "window, manyToOne, multiRail, failover and ring choose their own steps: leave out \
                              measure, sweep, rails, between, iterations, threads, placements and thresholds";
pub const ONE_SIDED: &str = "window and ring take the operation Write or Read";
pub const OWN_OPERATIONS: &str =
    "manyToOne, multiRail and failover choose their own requests: leave out operation and queuePairs";
pub const ONE_WAY: &str = "window, manyToOne, failover and ring go one way: leave out direction";
pub const OWN_SIZES: &str = "multiRail sends a mix: write its sizes, and leave out messageSize";
pub const ONE_AT_A_TIME: &str = "each origin has one request in flight: leave out depth";
pub const TARGET: &str = "target is for window, manyToOne, multiRail and failover";
pub const PLANE: &str = "plane is for window and manyToOne, which use one rail of each node";
const WINDOW_SIZE: &str = "write the size of a window from 1Mi to 16Ti, such as 512Mi or 8Gi";
const ORIGINS: &str = "write origins from 1 to 4096";
const MIX: &str = "write put, get and accumulate as weights from 0 to 100, not all 0";
const EXCLUSIVE: &str = "write exclusivePercent from 0 to 100";
const SIZES: &str = "write up to 8 sizes of 1 or more";
const SENDERS: &str = "write senders from 1 to 64";

const WINDOW_SIZES: std::ops::RangeInclusive<Size> = Size(1 << 20)..=Size(16 << 40);

/// A large registered window at the target, with accesses spread across all of it.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct Window {
    /// The window's size, such as 8Gi.
    #[schemars(schema_with = "window_size")]
    pub size: Size,
    /// Starts at this size, doubles it each time, and reports where the rate falls off.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    #[schemars(schema_with = "window_size")]
    pub from: Option<Size>,
}

fn window_size(_: &mut SchemaGenerator) -> Schema {
    let (least, most) = (WINDOW_SIZES.start().0, WINDOW_SIZES.end().0);
    let bytes = "quantity(string(self)).asInteger()";
    json_schema!({
        "x-kubernetes-int-or-string": true,
        "maxLength": 14,
        "pattern": "^[0-9]+(Ki|Mi|Gi|Ti)?$",
        "x-kubernetes-validations": [{"rule": format!("{bytes} >= {least} && {bytes} <= {most}"), "message": WINDOW_SIZE}]
    })
}

/// Many origins that put, get and accumulate at one target, each under a shared or an exclusive lock.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase", default, deny_unknown_fields)]
#[schemars(extend("x-kubernetes-validations" = [
    {"rule": "self.origins >= 1 && self.origins <= 4096", "message": ORIGINS},
    {
        "rule": "[self.put, self.get, self.accumulate].all(n, n <= 100) && self.put + self.get + self.accumulate > 0",
        "message": MIX
    },
    {"rule": "self.exclusivePercent <= 100", "message": EXCLUSIVE},
]))]
pub struct ManyToOne {
    /// How many origins there are in all. They are dealt out among the nodes other than the target.
    pub origins: u32,
    /// The weight of puts in the mix.
    pub put: u32,
    /// The weight of gets.
    pub get: u32,
    /// The weight of accumulates.
    pub accumulate: u32,
    /// How many accesses in a hundred take the lock exclusively. The rest share it.
    pub exclusive_percent: u32,
}

impl Default for ManyToOne {
    fn default() -> Self {
        Self { origins: 128, put: 40, get: 40, accumulate: 20, exclusive_percent: 10 }
    }
}

/// One stream over all of a node's rails, under each policy in turn.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase", default, deny_unknown_fields)]
pub struct MultiRail {
    /// The policies to compare: Modulo, RoundRobin, Static, LocalDynamic, Dynamic and Hybrid. All by default.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    #[schemars(length(max = 6))]
    pub policies: Vec<Policy>,
    /// The sizes of its messages, which are equally likely. The default is 4Ki, 32Ki and 256Ki.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    #[schemars(length(max = 8))]
    #[schemars(extend("x-kubernetes-validations" = [{"rule": "self.all(size, !string(size).startsWith('0'))", "message": SIZES}]))]
    pub sizes: Vec<Size>,
    /// The senders on each node. Each has a destination of its own.
    #[schemars(extend("x-kubernetes-validations" = [{"rule": "self >= 1 && self <= 64", "message": SENDERS}]))]
    pub senders: u32,
    /// A message of this size or more is long: Hybrid reserves a rail for it, and striping cuts it up.
    pub long_from: Size,
    /// Whether long messages are cut into a piece for each rail: Never, Always, or Compare to run both.
    pub striping: Striping,
}

impl Default for MultiRail {
    fn default() -> Self {
        let (policies, sizes) = (Vec::new(), Vec::new());
        Self { policies, sizes, senders: 4, long_from: Size(64 << 10), striping: Striping::Compare }
    }
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub enum Striping {
    Never,
    Always,
    Compare,
}

/// One stream over all of a node's rails, of which every byte is checked, while a rail dies.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields)]
pub struct Failover {
    /// Has the receiver stop answering on the first rail part of the way through, so that no cable need be
    /// pulled. Only the test's own queue pairs are affected.
    pub drill: bool,
    /// How long a rail may complete nothing before its messages are sent again on the others.
    pub timeout: Span,
}

impl Default for Failover {
    fn default() -> Self {
        Self { drill: false, timeout: Span(Duration::from_millis(250)) }
    }
}

/// The pattern that a test asks for.
#[derive(Debug, Clone, Copy, PartialEq)]
pub enum Pattern<'a> {
    Window(&'a Window),
    ManyToOne(&'a ManyToOne),
    MultiRail(&'a MultiRail),
    Failover(&'a Failover),
    Ring,
}

impl Pattern<'_> {
    /// Whether one thread drives all the rails of a node, so that one worker must hold them.
    pub fn spans_rails(self) -> bool {
        matches!(self, Self::MultiRail(_) | Self::Failover(_))
    }
}

impl Test {
    pub fn pattern(&self) -> Option<Pattern<'_>> {
        self.patterns().next()
    }

    fn patterns(&self) -> impl Iterator<Item = Pattern<'_>> {
        let asked = [
            self.window.as_ref().map(Pattern::Window),
            self.many_to_one.as_ref().map(Pattern::ManyToOne),
            self.multi_rail.as_ref().map(Pattern::MultiRail),
            self.failover.as_ref().map(Pattern::Failover),
            self.ring.then_some(Pattern::Ring),
        ];
        asked.into_iter().flatten()
    }
}

/// Each possible mistake: whether the test makes it, and what to write instead.
pub fn mistakes(test: &Test) -> Vec<(bool, &'static str)> {
    let (any, paired) = (test.pattern().is_some(), test.window.is_some() || test.ring);
    let plain = test.measure != Measure::Bandwidth
        || test.sweep.is_some()
        || test.rails.is_some()
        || test.between != Between::Nodes
        || test.iterations.is_some()
        || !test.threads.is_empty()
        || !test.placements.is_empty()
        || !test.thresholds.is_empty();
    let mut windows = test.window.iter().flat_map(|window| window.from.into_iter().chain([window.size]));
    let (crowd, stream) =
        (test.many_to_one.clone().unwrap_or_default(), test.multi_rail.clone().unwrap_or_default());
    let weights = [crowd.put, crowd.get, crowd.accumulate];
    vec![
        (test.patterns().count() > 1, ONE_PATTERN),
        (any && plain, PLAIN_ONLY),
        (paired && !matches!(test.operation, Operation::Write | Operation::Read), ONE_SIDED),
        (
            any && !paired && (test.operation != Operation::Write || test.queue_pairs.is_some()),
            OWN_OPERATIONS,
        ),
        (any && test.multi_rail.is_none() && test.direction != Direction::OneWay, ONE_WAY),
        (test.multi_rail.is_some() && test.message_size.is_some(), OWN_SIZES),
        (test.many_to_one.is_some() && test.depth.is_some(), ONE_AT_A_TIME),
        (test.target.is_some() && (!any || test.ring), TARGET),
        (test.plane.is_some() && test.window.is_none() && test.many_to_one.is_none(), PLANE),
        (windows.any(|size| !WINDOW_SIZES.contains(&size)), WINDOW_SIZE),
        (!(1..=4096).contains(&crowd.origins), ORIGINS),
        (weights == [0; 3] || weights.iter().any(|weight| *weight > 100), MIX),
        (crowd.exclusive_percent > 100, EXCLUSIVE),
        (stream.sizes.len() > 8 || stream.sizes.contains(&Size(0)), SIZES),
        (stream.sizes.iter().chain([&stream.long_from]).any(|size| *size > Size::LARGEST_MESSAGE), SIZE),
        (!(1..=64).contains(&stream.senders), SENDERS),
    ]
}
