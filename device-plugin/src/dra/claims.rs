//! Reading ResourceClaims, and following those that have this node's devices.

use anyhow::Result;
use k8s_openapi::api::{core::v1::Pod, resource::v1::ResourceClaim};
use kube::{Api, ResourceExt, runtime::watcher::Config};
use railkeeper_core::{
    allocation::{Allocated, Container, PodName, UnitKey},
    pool::{DRA_PREFIX, DRIVER},
};
use tokio::{sync::watch, time::sleep};

use super::{Dra, RETRY};
use crate::{desk, digest};

/// The name of one of a node's pools among all the driver's.
pub fn slice_pool(node: &str, pool: &str) -> String {
    format!("{node}/{pool}")
}

/// The claim's devices on this node, if it has any. Admin access gives none: it would bypass the invariant.
pub fn allocated(claim: &ResourceClaim, node: &str) -> Option<Allocated> {
    let status = claim.status.as_ref()?;
    let results = status.allocation.as_ref()?.devices.as_ref()?.results.as_ref()?;
    let ours = results.iter().filter(|result| result.driver == DRIVER && result.admin_access != Some(true));
    let devices: Vec<_> = ours
        .filter_map(|result| {
            let pool = result.pool.strip_prefix(&slice_pool(node, ""))?;
            // A container names a request, and not the alternative of it that was chosen.
            let request = result.request.split('/').next()?.to_owned();
            Some((request, UnitKey { resource: format!("{DRA_PREFIX}{pool}"), id: result.device.clone() }))
        })
        .collect();
    let pod = status.reserved_for.iter().flatten().find(|consumer| consumer.resource == "pods");
    let pod = pod.and_then(|pod| Some(PodName { namespace: claim.namespace()?, name: pod.name.clone() }));
    (!devices.is_empty()).then_some(Allocated { uid: claim.uid()?, name: claim.name_any(), pod, devices })
}

/// Which claims and requests each of a pod's containers uses.
pub fn containers(pod: &Pod) -> Vec<Container> {
    let Some(spec) = &pod.spec else { return Vec::new() };
    let given = spec.resource_claims.iter().flatten().map(|claim| (&claim.name, &claim.resource_claim_name));
    let made = pod.status.iter().flat_map(|status| status.resource_claim_statuses.iter().flatten());
    let names: Vec<_> = given.chain(made.map(|claim| (&claim.name, &claim.resource_claim_name))).collect();
    let claim_name = |in_pod: &String| {
        names.iter().filter(|(name, _)| *name == in_pod).find_map(|(_, claim)| (*claim).clone())
    };
    (spec.containers.iter().chain(spec.init_containers.iter().flatten()))
        .map(|container| {
            let used = container.resources.iter().flat_map(|resources| resources.claims.iter().flatten());
            used.filter_map(|used| Some((claim_name(&used.name)?, used.request.clone()))).collect()
        })
        .collect()
}

/// Claims cannot be listed by node, so this hears of all of them, and keeps only its own.
pub async fn track(dra: &Dra) -> Result<()> {
    let (sender, mut claims) = watch::channel(None);
    let watching = digest::watch(
        Api::all(dra.client.clone()),
        Config::default(),
        |claim| allocated(claim, &dra.node),
        sender,
    );
    let mut offers = dra.desk.offers();
    let observing = async {
        loop {
            if let Some(claims) = claims.borrow_and_update().clone() {
                let claims: Vec<Allocated> = claims.into_values().collect();
                dra.desk.update(|allocator| allocator.observe_claims(&claims, desk::now()));
            }
            offers.mark_unchanged();
            let is_waiting = dra.desk.allocator().ledger.bookings.has_abandoned();
            tokio::select! {
                changed = claims.changed() => changed?,
                // A claim that was seen before the spec has only now something to hold.
                changed = offers.changed() => changed?,
                () = sleep(RETRY), if is_waiting => {}
            }
        }
    };
    tokio::select! {
        never = watching => match never {},
        result = observing => result,
    }
}
