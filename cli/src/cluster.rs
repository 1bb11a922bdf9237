//! Reaching the cluster, as kubectl would.

use anyhow::{Context, Result};
use kube::{Client, Config};

pub async fn connect() -> Result<Client> {
    let config = Config::infer().await.context("cannot find a cluster: set KUBECONFIG")?;
    Client::try_from(config).context("cannot set up the connection to the cluster")
}
