//! The traffic engine: reliable-connection queue pairs on libibverbs, and the loops that drive them.
//!
//! A thread [`pin`]s itself, opens an [`Endpoint`] on a [`Port`], swaps addresses with its peer, connects,
//! and runs under a [`Control`] until it is told to finish.

#![allow(unsafe_code)]

mod buffer;
mod control;
mod endpoint;
mod ping_pong;
mod port;
mod pump;
mod queues;
mod stream;
mod sys;
mod thread;
mod waiter;

pub use control::Control;
pub use endpoint::Endpoint;
pub use port::{Port, active_ports};

pub use stream::stream_in_memory;
pub use thread::{allowed_cpus, pin};
