//! What a benchmark concludes.

use std::fmt;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::{Pair, Site};

#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub enum Verdict {
    Passed,
    Failed,
    Inconclusive,
}

impl Verdict {
    /// The worst finding decides.
    pub fn of(findings: &[Finding]) -> Self {
        match findings.iter().map(|finding| finding.severity).max() {
            Some(Severity::Failure) => Self::Failed,
            Some(Severity::Inconclusive) => Self::Inconclusive,
            _ => Self::Passed,
        }
    }
}

impl fmt::Display for Verdict {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        fmt::Debug::fmt(self, f)
    }
}

/// Something that a benchmark noticed.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct Finding {
    /// Failure and Inconclusive decide the verdict. Warning and Info do not.
    pub severity: Severity,
    /// The kind of finding, for scripts.
    pub cause: Cause,
    /// The node that it is about, unless it is about the whole run.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub node: Option<String>,
    /// The rails that it is about, such as mlx5_0:1.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    #[schemars(length(max = 64))]
    pub rails: Vec<String>,
    /// The node at the far end, when the evidence does not say which end is at fault.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub peer: Option<String>,
    /// What was seen, and what to do about it.
    pub message: String,
}

impl Finding {
    const MOST_RAILS: usize = 64;

    /// A finding about the whole run.
    pub fn new(severity: Severity, cause: Cause, message: impl Into<String>) -> Self {
        Self { severity, cause, node: None, rails: Vec::new(), peer: None, message: message.into() }
    }

    /// Pins it on some rails: those that are on the node of the first.
    pub fn at<'a>(mut self, sites: impl IntoIterator<Item = &'a Site>) -> Self {
        for site in sites {
            let here = *self.node.get_or_insert_with(|| site.node.clone()) == site.node;
            if here && !self.rails.contains(&site.rail) && self.rails.len() < Self::MOST_RAILS {
                self.rails.push(site.rail.clone());
            }
        }
        self
    }

    /// Whether the evidence is enough to act against its node, or its rails if it has any.
    pub fn is_blame(&self) -> bool {
        self.severity == Severity::Failure && self.node.is_some() && self.peer.is_none()
    }

    /// Names both ends of a pair, and blames neither.
    pub fn between(self, pair: &Pair) -> Self {
        Self { peer: Some(pair.to.node.clone()), ..self.at([&pair.from]) }
    }
}

// From the mildest to the worst.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize, JsonSchema)]
pub enum Severity {
    Info,
    Warning,
    Inconclusive,
    Failure,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize, JsonSchema)]
pub enum Cause {
    // The hardware.
    LinkDown,
    Unreachable,
    Corruption,
    MtuMismatch,
    Slow,
    Unstable,
    SharedUplink,
    HiddenContention,
    SizeDip,
    AboveExpected,
    MissingRail,
    PortBelowRate,
    PcieDowngraded,
    SmallMtu,
    LinkErrors,
    Congestion,
    ThinUplink,
    Regression,
    // The answers to experiments.
    Placement,
    ThreadCount,
    Window,
    WindowCliff,
    ManyToOne,
    Unfair,
    MultiRail,
    Failover,
    Ring,
    // The test itself.
    Skipped,
    NothingMeasured,
    OtherTraffic,
    PollerStarved,
    FarNuma,
    Memlock,
    Unsupported,
    CannotDrive,
    Refused,
    WorkerLost,
    SetupFailed,
}

/// Why one end of a flow could not go on.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize, thiserror::Error)]
#[error("{message}")]
pub struct Fault {
    pub cause: Cause,
    pub message: String,
}

impl Fault {
    pub fn new(cause: Cause, message: impl Into<String>) -> Self {
        Self { cause, message: message.into() }
    }
}
