//! The types and every decision of railkeeper, as pure functions: no I/O and no clock.

pub mod cpus;
pub mod ids;
pub mod inventory;
pub mod rate;
