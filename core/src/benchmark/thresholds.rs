//! A user's own limits, in place of those that come from the hardware.

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::InvalidTest;
use crate::rate::Gbps;

const PERCENT: &str = "write minPercent from 1 to 100, or leave it out";
const POSITIVE: &str = "write a threshold above 0, or leave it out";

/// What a rail must reach. By default that is 90% of its expected rate, and 95% of what its look-alikes reach.
#[derive(Debug, Clone, Copy, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase", deny_unknown_fields)]
pub struct Thresholds {
    /// The least bandwidth of a rail by itself, in Gb/s, at the test's largest message size.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    #[schemars(extend("x-kubernetes-validations" = [{"rule": "self > 0.0", "message": POSITIVE}]))]
    pub min_gbps: Option<Gbps>,
    /// The least share of the expected rate, alone or in company.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    #[schemars(extend("x-kubernetes-validations" = [{"rule": "self >= 1 && self <= 100", "message": PERCENT}]))]
    pub min_percent: Option<u32>,
    /// The highest median latency, in microseconds, at the test's smallest message size.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    #[schemars(extend("x-kubernetes-validations" = [{"rule": "self > 0.0", "message": POSITIVE}]))]
    pub max_latency_micros: Option<f64>,
}

impl Thresholds {
    pub fn is_empty(&self) -> bool {
        *self == Self::default()
    }

    pub(super) fn check(&self) -> Result<(), InvalidTest> {
        let mut limits = self.min_gbps.map(|rate| rate.0).into_iter().chain(self.max_latency_micros);
        if !limits.all(|limit| limit > 0.0) {
            return Err(InvalidTest(POSITIVE));
        }
        match self.min_percent {
            Some(0 | 101..) => Err(InvalidTest(PERCENT)),
            _ => Ok(()),
        }
    }
}
