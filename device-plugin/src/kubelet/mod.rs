//! Everything that speaks to the kubelet, or reads its files.

pub(crate) mod cdi_names;
pub mod checkpoint;
mod device_info;
pub mod pod_resources;
pub(crate) mod registration;
pub mod server;

use std::{
    path::{Path, PathBuf},
    time::Duration,
};

use anyhow::{Context, Result};
use tokio::net::UnixListener;
use tokio_stream::wrappers::UnixListenerStream;
use tonic::transport::{Channel, Endpoint};

/// The device plugin protocol.
pub mod wire {
    tonic::include_proto!("v1beta1");
}

/// The kubelet's folders, as the agent sees them.
#[derive(Debug, Clone)]
pub struct KubeletDir(pub PathBuf);

impl KubeletDir {
    pub fn plugins(&self) -> PathBuf {
        self.0.join("device-plugins")
    }

    pub fn registry(&self) -> PathBuf {
        self.0.join("plugins_registry")
    }

    pub fn pod_resources_socket(&self) -> PathBuf {
        self.0.join("pod-resources/kubelet.sock")
    }
}

pub async fn dial(socket: &Path) -> Result<Channel> {
    let endpoint =
        Endpoint::from_shared(format!("unix://{}", socket.display()))?.timeout(Duration::from_secs(15));
    endpoint.connect().await.with_context(|| format!("cannot connect to {}", socket.display()))
}

/// Removes a socket's file when it is dropped.
pub(crate) struct Socket(PathBuf);

impl Socket {
    /// Replaces any socket that an agent which was killed has left there.
    pub(crate) fn listen(path: PathBuf) -> Result<(Self, UnixListenerStream)> {
        drop(Self(path.clone()));
        let listener =
            UnixListener::bind(&path).with_context(|| format!("cannot listen on {}", path.display()))?;
        Ok((Self(path), UnixListenerStream::new(listener)))
    }
}

impl Drop for Socket {
    fn drop(&mut self) {
        // A starting kubelet may have removed it already.
        let _ = std::fs::remove_file(&self.0);
    }
}
