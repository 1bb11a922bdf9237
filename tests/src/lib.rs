//! Drives the lab as a user would: through `kubectl`, `helm`, `railkeeper` and perftest.
//!
//! Everything here panics when it cannot do its job, with what the command printed.

pub mod benchmark;
pub mod cluster;
pub mod engine;
pub mod examples;
pub mod lab;
pub mod operator;
pub mod perftest;
pub mod placement;
pub mod pod;
#[cfg(feature = "product")]
pub mod prometheus;
#[cfg(feature = "product")]
pub mod simulated;
