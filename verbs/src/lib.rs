//! The traffic engine: reliable-connection queue pairs on libibverbs, and the loops that drive them.
//!
//! A thread [`pin`]s itself, and plays on a [`Stage`]: it opens queues on each [`Port`], swaps addresses with
//! its peers, connects, and runs under a [`Control`] until it is told to finish.

#![allow(unsafe_code)]

mod buffer;
mod control;
mod endpoint;
mod link;
mod many_to_one;
mod memory;
mod multi_rail;
mod ping_pong;
mod port;
mod pump;
mod queues;
mod room;
mod stage;
mod stream;
mod sys;
mod thread;
mod waiter;
mod window;

pub use control::Control;
pub use port::{Port, active_ports};
pub use stage::{Broken, Stage};
pub use stream::stream_in_memory;
pub use thread::{allowed_cpus, pin};
