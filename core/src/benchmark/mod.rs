//! Benchmarks: what to measure, in which order and on which cores, and what the figures mean.
//!
//! [`Test`]s and [`Node`]s go into [`schedule`], which gives [`Step`]s. The engine turns each step into
//! a [`Measurement`], steered by [`pace`]. An [`Inquiry`] asks for more steps where some did not pass, and
//! [`judge`] turns all the measurements into [`Finding`]s.

mod attempts;
pub mod cores;
mod experiments;
mod finding;
mod fleet;
pub mod gid;
mod hardware;
mod inquiry;
mod inspection;
pub mod judge;
pub mod latency;
mod measurement;
mod needs;
pub mod pace;
pub mod patterns;
mod per_node;
pub mod schedule;
pub mod series;
#[cfg(test)]
mod simulation;
mod summary;
mod test;
#[cfg(any(test, feature = "testing"))]
pub mod testing;
mod thresholds;
mod traffic;
mod units;
mod yardstick;

pub use attempts::Attempts;
pub use finding::{Cause, Fault, Finding, Severity, Verdict};
pub use fleet::{Fleet, Node, Rail, Site};
pub use hardware::{Card, Downgraded, Hardware};
pub use inquiry::Inquiry;
pub use measurement::{Flow, Grouping, Measurement, Outcome, Pair, Poller, Purpose, Readings, Step, Trouble};
pub use needs::Needs;
pub use per_node::NodeVerdict;
pub use summary::RailSummary;
pub use test::{Between, Direction, InvalidTest, Measure, Operation, Placement, Rails, Sweep, Test, Wait};
pub use thresholds::Thresholds;
pub use traffic::{Address, Length, Role, Traffic};
pub use units::{Size, Span};
pub use yardstick::Yardstick;
