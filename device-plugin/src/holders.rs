//! Gathering evidence about who holds which unit, whenever a pod or the kubelet's record changes.

use std::{sync::Arc, time::Duration};

use anyhow::{Context, Result};
use futures::StreamExt;
use inotify::{Inotify, WatchMask};
use railkeeper_core::allocation::{Evidence, PodName};
use tokio::{
    sync::watch,
    time::{Instant, sleep_until},
};

use crate::{
    desk::{self, Desk},
    kubelet::{KubeletDir, checkpoint, pod_resources},
    pods::LivePods,
};

/// Listing while the kubelet is admitting a pod can make it drop that pod's reservation, of any plugin's
/// devices. So list only when a hold may be over, and when pods and allocations have been quiet for this long.
const QUIET: Duration = Duration::from_secs(1);
/// On a node whose pods never rest, wait no longer than this for them.
const LONGEST_WAIT: Duration = Duration::from_secs(15);
const WHILE_UNSETTLED: Duration = Duration::from_secs(5);

pub async fn track(
    kubelet: KubeletDir,
    own_pod: PodName,
    desk: Arc<Desk>,
    mut pods: watch::Receiver<LivePods>,
) -> Result<()> {
    let inotify = Inotify::init().context("cannot watch the kubelet's checkpoint")?;
    inotify.watches().add(kubelet.plugins(), WatchMask::MOVED_TO)?;
    let mut rewrites = inotify.into_event_stream([0; 1024])?;
    let mut calls = desk.calls();
    let mut offers = desk.offers();
    let mut unsettled_since = None;
    let mut must_list = false;
    loop {
        let asked = desk::now();
        let listing = match must_list {
            true => logged(
                pod_resources::list(&kubelet, &own_pod).await.context("cannot list the kubelet's pods"),
            ),
            false => None,
        };
        let assignments = logged(checkpoint::assignments(&kubelet).await);
        let evidence = Evidence { assignments, live_pods: pods.borrow_and_update().clone(), listing };
        desk.update(|allocator| allocator.observe(&evidence, asked));
        offers.mark_unchanged();

        let now = Instant::now();
        let mut list_at = desk.allocator().ledger.is_unsettled().then(|| match must_list {
            true => now + WHILE_UNSETTLED,
            false => (now + QUIET).min(unsettled_since.unwrap_or(now) + LONGEST_WAIT),
        });
        unsettled_since = list_at.map(|_| unsettled_since.filter(|_| !must_list).unwrap_or(now));
        must_list = loop {
            let due = list_at.map(|at| at.max(*calls.borrow_and_update() + QUIET));
            tokio::select! {
                changed = pods.changed() => break changed.map(|()| false)?,
                Some(_) = rewrites.next() => break false,
                // A rail that has just appeared may be what another plugin's device ID names.
                changed = offers.changed() => break changed.map(|()| false)?,
                // A grant that the kubelet never records must still lapse.
                _ = calls.changed() => list_at = list_at.or(Some(Instant::now() + WHILE_UNSETTLED)),
                () = sleep_until(due.unwrap_or(now)), if due.is_some() => break true,
            }
        };
    }
}

fn logged<T>(result: Result<T>) -> Option<T> {
    result.inspect_err(|error| tracing::warn!("{error:#}")).ok()
}
