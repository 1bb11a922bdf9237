//! Serving pools through Dynamic Resource Allocation, from the same desk as the device plugin.

mod cdi;
mod claims;
pub mod server;
mod slices;

use std::{sync::Arc, time::Duration};

use anyhow::Result;
use k8s_openapi::api::resource::v1::ResourceSlice;
use kube::{Api, Client, api::ListParams};
use railkeeper_crds::retry::Retry;
use tokio::sync::watch;

pub use self::cdi::CdiFolder;
use self::server::Driver;
use crate::{
    OwnNode,
    desk::Desk,
    discovery::{Known, Outcome},
    kubelet::KubeletDir,
    unserved::Unserved,
};

const RETRY: Duration = Duration::from_secs(5);
/// How DRA goes by among the things that may not be served.
const SLICES: &str = "ResourceSlices";
const DRIVER_SOCKET: &str = "DRA driver";

pub(crate) struct Dra {
    pub client: Client,
    pub node: String,
    pub own_node: OwnNode,
    pub kubelet: KubeletDir,
    pub cdi: Arc<CdiFolder>,
    pub desk: Arc<Desk>,
    pub outcome: watch::Receiver<Outcome>,
    pub unserved: Unserved,
}

impl Dra {
    /// Does nothing, and so needs no DRA API, until the node first has a DRA pool. From then on it stays,
    /// because the kubelet may call about an old claim at any time.
    pub(crate) async fn run(self, mut known: watch::Receiver<Known>) -> Result<()> {
        if self.desk.allocator().ledger.bookings.claims.is_empty() {
            known.wait_for(|known| known.has_used_dra).await?;
        }
        let driver = Driver {
            client: self.client.clone(),
            node: self.node.clone(),
            cdi: self.cdi.clone(),
            desk: self.desk.clone(),
        };
        let with_the_api = async {
            self.wait_for_the_api().await;
            tokio::try_join!(claims::track(&self), slices::publish(&self))
        };
        tokio::try_join!(
            server::serve(&self.kubelet, driver, self.unserved.clone()),
            self.cdi.follow(&self.desk),
            with_the_api
        )?;
        Ok(())
    }

    async fn wait_for_the_api(&self) {
        let slices: Api<ResourceSlice> = Api::all(self.client.clone());
        let (mut retry, mut offers) = (Retry::default(), self.desk.offers());
        while let Err(error) = slices.list(&ListParams::default().limit(1)).await {
            let problem = match error {
                kube::Error::Api(status) if status.is_not_found() => {
                    "the cluster has no resource.k8s.io/v1 API, so give the pools api: DevicePlugin"
                        .to_owned()
                }
                error => error.to_string(),
            };
            self.unserved.set(SLICES, Some(problem).filter(|_| offers.borrow_and_update().has_dra_pool()));
            tokio::select! {
                () = retry.pause() => {}
                Ok(()) = offers.changed() => {}
            }
        }
    }
}
