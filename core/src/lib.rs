//! The types and every decision of railkeeper, as pure functions: no I/O and no clock.

pub mod allocation;
pub mod benchmark;
pub mod contention;
pub mod counters;
pub mod cpus;
pub mod doctor;
mod domains;
pub mod fabric;
pub mod health;
pub mod ids;
pub mod import;
pub mod inventory;
pub mod labels;
pub mod machine;
pub mod monitor;
pub mod payload;
pub mod planes;
pub mod pool;
pub mod rate;
pub mod selector;
