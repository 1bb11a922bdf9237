//! The types and every decision of railkeeper, as pure functions: no I/O and no clock.

pub mod contention;
pub mod cpus;
mod domains;
pub mod health;
pub mod ids;
pub mod inventory;
pub mod machine;
pub mod payload;
pub mod planes;
pub mod rate;
pub mod selector;
