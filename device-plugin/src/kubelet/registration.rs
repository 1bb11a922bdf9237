//! Keeping each offered resource registered with the kubelet, across the kubelet's restarts.

use std::{
    collections::{BTreeMap, BTreeSet},
    path::PathBuf,
    sync::Arc,
    time::Duration,
};

use anyhow::{Context, Result, bail};
use futures::StreamExt;
use inotify::{Inotify, WatchMask};
use railkeeper_core::pool::{Api, PREFIX};
use tokio::{sync::watch, task::JoinSet, time::sleep};
use tokio_util::sync::CancellationToken;

use super::{
    KubeletDir, Socket, checkpoint,
    device_info::DeviceInfoFiles,
    dial, pod_resources,
    server::{ABILITIES, Server},
    wire::{Introduction, device_plugin_server::DevicePluginServer, registration_client::RegistrationClient},
};
use crate::{desk::Desk, unserved::Unserved};

const KUBELET_SOCKET: &str = "kubelet.sock";
const SOCKET_PREFIX: &str = "railkeeper-";
const RETRY: Duration = Duration::from_secs(1);
const RECHECK_TAKEN: Duration = Duration::from_secs(5);
/// How long a name must stay free once another plugin has had it: that plugin may only be restarting.
const TAKEOVER_CHECKS: u32 = 4;

/// Serves every resource in the desk's offer. Dropping the future removes their sockets.
pub async fn serve(
    kubelet: KubeletDir,
    device_info_dir: PathBuf,
    desk: Arc<Desk>,
    unserved: Unserved,
) -> Result<()> {
    remove_stale_sockets(&kubelet)?;
    // One watch for all resources, since a node has only 128 inotify instances for everything that runs as root.
    let inotify = Inotify::init().context("cannot watch the kubelet's folder")?;
    inotify.watches().add(kubelet.plugins(), WatchMask::CREATE)?;
    let mut created = inotify.into_event_stream([0; 1024])?;
    let kubelet_starts = watch::Sender::new(());
    let mut offers = desk.offers();
    let mut tasks = JoinSet::new();
    let mut running: BTreeMap<String, tokio::task::AbortHandle> = BTreeMap::new();
    let mut sockets = 0..u64::MAX;
    loop {
        let wanted: BTreeSet<String> = offers
            .borrow_and_update()
            .resources
            .iter()
            .filter(|resource| resource.api == Api::DevicePlugin)
            .map(|resource| resource.name.clone())
            .collect();
        for (resource, task) in running.extract_if(.., |resource, _| !wanted.contains(resource)) {
            tracing::info!(resource, "no longer serving");
            task.abort();
            unserved.set(&resource, None);
        }
        for (resource, number) in wanted.into_iter().zip(&mut sockets) {
            running.entry(resource.clone()).or_insert_with(|| {
                let plugin = Plugin {
                    resource,
                    // A resource's name can be longer than a socket's path may be.
                    socket_name: format!("{SOCKET_PREFIX}{number}.sock"),
                    kubelet: kubelet.clone(),
                    device_info_dir: device_info_dir.clone(),
                    kubelet_starts: kubelet_starts.clone(),
                    desk: desk.clone(),
                    unserved: unserved.clone(),
                };
                plugin.report(Some("it is registering".to_owned()));
                tasks.spawn(plugin.run())
            });
        }
        tokio::select! {
            changed = offers.changed() => changed?,
            Some(event) = created.next() => if event?.name.is_some_and(|name| name == KUBELET_SOCKET) {
                kubelet_starts.send_replace(());
            },
            Some(Err(ended)) = tasks.join_next() => if ended.is_panic() { return Err(ended.into()) },
        }
    }
}

fn remove_stale_sockets(kubelet: &KubeletDir) -> Result<()> {
    let folder = kubelet.plugins();
    for entry in folder.read_dir().with_context(|| format!("cannot read {}", folder.display()))?.flatten() {
        if entry.file_name().to_string_lossy().starts_with(SOCKET_PREFIX) {
            drop(Socket(entry.path()));
        }
    }
    Ok(())
}

struct Plugin {
    resource: String,
    socket_name: String,
    kubelet: KubeletDir,
    device_info_dir: PathBuf,
    kubelet_starts: watch::Sender<()>,
    desk: Arc<Desk>,
    unserved: Unserved,
}

impl Plugin {
    async fn run(self) {
        let mut was_taken = false;
        loop {
            let Err(error) = self.session(&mut was_taken).await;
            self.report(Some(format!("{error:#}")));
            sleep(RETRY).await;
        }
    }

    fn report(&self, problem: Option<String>) {
        self.unserved.set(&self.resource, problem);
    }

    /// Serves, registers, and goes on until the kubelet lets go.
    async fn session(&self, was_taken: &mut bool) -> Result<std::convert::Infallible> {
        self.wait_for_the_name(was_taken).await?;
        // Not before the name is ours: the SR-IOV plugin's files have the same names, and it removes them as it ends.
        let mut device_info = DeviceInfoFiles::new(&self.device_info_dir, &self.resource);
        device_info.update(&self.desk);
        let folder = self.kubelet.plugins();
        let mut kubelet_starts = self.kubelet_starts.subscribe();
        let (_socket, incoming) = Socket::listen(folder.join(&self.socket_name))?;

        let session = CancellationToken::new();
        let _closes_the_stream = session.clone().drop_guard();
        let server =
            Server { resource: self.resource.clone(), desk: self.desk.clone(), session: session.clone() };
        // The kubelet dials back before it answers, so the server must be running by then.
        tokio::spawn(tonic::transport::Server::builder().serve_with_incoming_shutdown(
            DevicePluginServer::new(server),
            incoming,
            session.clone().cancelled_owned(),
        ));
        let introduction = Introduction {
            version: "v1beta1".to_owned(),
            socket_name: self.socket_name.clone(),
            resource: self.resource.clone(),
            abilities: Some(ABILITIES),
        };
        let mut kubelet = RegistrationClient::new(dial(&folder.join(KUBELET_SOCKET)).await?);
        kubelet.register(introduction).await.context("the kubelet refused to register it")?;
        self.report(None);
        *was_taken = false;

        tokio::select! {
            // It has deleted our socket by then.
            _ = kubelet_starts.changed() => bail!("the kubelet has restarted"),
            () = session.cancelled() => bail!("the kubelet ended the device stream"),
            result = device_info.follow(&self.desk) => result,
        }
    }

    /// Registering a name that another plugin serves would silently take its pods' resource from it.
    async fn wait_for_the_name(&self, was_taken: &mut bool) -> Result<()> {
        if self.resource.starts_with(PREFIX) {
            return Ok(());
        }
        // After a reboot, the other plugin may only be slower to start than we are.
        let last = checkpoint::last_advertised(&self.kubelet, &self.resource).await.unwrap_or_default();
        let is_ours = |id: &String| {
            self.desk.allocator().layout.resource(&self.resource).is_some_and(|ours| ours.unit(id).is_some())
        };
        *was_taken |= !last.is_empty() && !last.iter().any(is_ours);
        let mut free_checks = 0;
        loop {
            if pod_resources::is_served(&self.kubelet, &self.resource).await? {
                (*was_taken, free_checks) = (true, 0);
                self.report(Some("another plugin is serving that name".to_owned()));
            } else if *was_taken && free_checks < TAKEOVER_CHECKS {
                free_checks += 1;
            } else {
                return Ok(());
            }
            sleep(RECHECK_TAKEN).await;
        }
    }
}
