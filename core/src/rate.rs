//! Data rates.

use std::fmt;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

/// Decimal gigabits a second.
#[derive(Debug, Clone, Copy, PartialEq, PartialOrd, Serialize, Deserialize, JsonSchema)]
#[serde(transparent)]
pub struct Gbps(pub f64);

impl Gbps {
    pub fn min(self, other: Self) -> Self {
        Self(self.0.min(other.0))
    }

    pub fn max(self, other: Self) -> Self {
        Self(self.0.max(other.0))
    }
}

impl fmt::Display for Gbps {
    /// Three significant digits, with the unit.
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let (value, unit) = if self.0 < 1.0 { (self.0 * 1e3, "Mb/s") } else { (self.0, "Gb/s") };
        let decimals = usize::from(value < 99.95) + usize::from(value < 9.995);
        f.pad(&format!("{value:.decimals$} {unit}"))
    }
}
