//! Running as a container's main process: logs, and a clean stop.

use anyhow::Result;
use tokio::signal::unix::{SignalKind, signal};

use crate::logs;

/// Starts the log, and gives a future that ends when the process is told to stop.
pub fn start() -> Result<impl Future<Output = ()>> {
    logs::start()?;
    tracing::info!(version = env!("CARGO_PKG_VERSION"), "starting");
    let (mut terminate, mut interrupt) = (signal(SignalKind::terminate())?, signal(SignalKind::interrupt())?);
    Ok(async move {
        tokio::select! {
            _ = terminate.recv() => {}
            _ = interrupt.recv() => {}
        }
        tracing::info!("stopping");
    })
}

/// Runs the service until it fails or is told to stop. Dropping it is what cleans up.
#[cfg(feature = "rdma")]
pub async fn run(service: impl Future<Output = Result<()>>) -> Result<std::process::ExitCode> {
    let stop = start()?;
    tokio::select! {
        result = service => result?,
        () = stop => {}
    }
    Ok(std::process::ExitCode::SUCCESS)
}
