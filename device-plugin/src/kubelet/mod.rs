//! Everything that speaks to the kubelet, or reads its files.

pub mod checkpoint;
pub mod pod_resources;
pub mod registration;
pub mod server;

use std::{
    path::{Path, PathBuf},
    time::Duration,
};

use anyhow::{Context, Result};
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

    pub fn pod_resources_socket(&self) -> PathBuf {
        self.0.join("pod-resources/kubelet.sock")
    }
}

pub async fn dial(socket: &Path) -> Result<Channel> {
    let endpoint =
        Endpoint::from_shared(format!("unix://{}", socket.display()))?.timeout(Duration::from_secs(15));
    endpoint.connect().await.with_context(|| format!("cannot connect to {}", socket.display()))
}
