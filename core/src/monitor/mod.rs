//! What a node's rails are carrying now, for whom, and what is holding them back.
//!
//! An agent takes a [`Snapshot`] when it is asked. One snapshot gives Prometheus its [`metrics`]. Two give each
//! rail's [`Activity`], from which [`explain`] finds the likely causes.

mod activity;
mod causes;
pub mod metrics;
mod snapshot;
#[cfg(test)]
mod tests;

pub use activity::{Activity, Cause, Kind};
pub use causes::explain;
pub use snapshot::{Holder, PATH, Reading, Snapshot, Units};
