//! `railkeeper agent`.

use std::{net::IpAddr, path::PathBuf, process::ExitCode};

use anyhow::Result;
use railkeeper_core::allocation::PodName;
use railkeeper_device_plugin::Options;

use crate::{cluster, service};

#[derive(clap::Args)]
#[command(after_help = "Example:
  railkeeper agent --node gpu-12 --pod railkeeper-agent-x7k2p --namespace railkeeper")]
pub struct Args {
    /// The node that this agent is on
    #[arg(long, env = "NODE_NAME")]
    node: String,
    /// The pod that it runs in
    #[arg(long, env = "POD_NAME")]
    pod: String,
    /// That pod's namespace
    #[arg(long, env = "POD_NAMESPACE")]
    namespace: String,
    /// The folder that holds the kubelet's device-plugins, plugins_registry and pod-resources
    #[arg(long, default_value = "/var/lib/kubelet")]
    kubelet_dir: PathBuf,
    /// Where to keep the checkpoint
    #[arg(long, default_value = "/var/lib/railkeeper")]
    state_dir: PathBuf,
    /// Where the container runtime looks for generated CDI files
    #[arg(long, default_value = "/var/run/cdi")]
    cdi_dir: PathBuf,
    /// Where Multus looks for device plugins' device-info files
    #[arg(long, default_value = "/var/run/k8s.cni.cncf.io/devinfo/dp")]
    device_info_dir: PathBuf,
    /// The port for probes, metrics and `top`. Without one, no port is opened
    #[arg(long, env = "RAILKEEPER_PORT", requires = "address")]
    port: Option<u16>,
    /// The address for that
    #[arg(long, env = "POD_IP")]
    address: Option<IpAddr>,
}

pub async fn run(
    Args { node, pod, namespace, kubelet_dir, state_dir, cdi_dir, device_info_dir, port, address }: Args,
) -> Result<ExitCode> {
    let listen = address.zip(port).map(Into::into);
    let options = Options {
        node,
        pod: PodName { namespace, name: pod },
        kubelet_dir,
        state_dir,
        cdi_dir,
        device_info_dir,
        listen,
    };
    service::run(railkeeper_device_plugin::run(cluster::connect().await?, options)).await
}
