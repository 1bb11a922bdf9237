//! Benchmarks: what to measure, in which order and on which cores, and what the figures mean.
//!
//! [`Test`]s and [`Node`]s go into [`schedule`], which gives [`Step`]s. The engine turns each step into
//! a [`Measurement`], steered by [`pace`]. [`judge`] turns the measurements into [`Finding`]s.

pub mod cores;
mod experiments;
mod finding;
mod fleet;
pub mod gid;
mod hardware;
pub mod judge;
pub mod latency;
mod measurement;
mod needs;
pub mod pace;
pub mod schedule;
pub mod series;
mod summary;
mod test;
#[cfg(test)]
mod testing;
mod thresholds;
mod traffic;
mod units;

pub use finding::{Cause, Fault, Finding, Severity, Verdict};
pub use fleet::{Fleet, Node, Rail, Site};
pub use hardware::{Downgraded, Hardware};
pub use measurement::{Flow, Grouping, Measurement, Outcome, Pair, Poller, Purpose, Readings, Step, Trouble};
pub use needs::Needs;
pub use summary::RailSummary;
pub use test::{Between, Direction, InvalidTest, Measure, Operation, Placement, Rails, Sweep, Test, Wait};
pub use thresholds::Thresholds;
pub use traffic::{Address, Length, Role, Traffic};
pub use units::{Size, Span};
