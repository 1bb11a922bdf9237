//! The benchmark worker, its coordinator, and the stored results.
//!
//! Mount [`service`] in a gRPC server, gather the [`Worker`]s that dial it, and hand them to [`run`].

mod coordinator;
#[cfg(feature = "worker")]
pub mod direct;
mod results;
mod service;
pub mod wire;
#[cfg(feature = "worker")]
pub mod worker;

pub use coordinator::{Held, Participant, Progress, run};
pub use results::{Results, UnreadableResults};
pub use service::{Arrival, Service, Worker, service};
pub use wire::coordinator_server::CoordinatorServer;
