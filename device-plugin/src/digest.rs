//! Watching a kind of object, and keeping only the little that the agent needs of each.

use std::{collections::BTreeMap, convert::Infallible, time::Duration};

use futures::TryStreamExt;
use kube::{
    Api, ResourceExt,
    runtime::watcher::{self, Config, Event},
};
use railkeeper_crds::mirror::Kind;
use tokio::{sync::watch, time::sleep};

/// By UID, or `None` while the API server is away.
pub type Digest<T> = Option<BTreeMap<String, T>>;

const RETRY: Duration = Duration::from_secs(10);

pub async fn watch<K, T>(
    api: Api<K>,
    config: Config,
    keep: impl Fn(&K) -> Option<T>,
    digest: watch::Sender<Digest<T>>,
) -> Infallible
where
    K: Kind,
    T: Clone + PartialEq,
{
    loop {
        let mut kept = BTreeMap::new();
        let follow = watcher::watcher(api.clone(), config.clone()).try_for_each(|event| {
            match &event {
                Event::Init => kept.clear(),
                Event::InitApply(object) | Event::Apply(object) | Event::Delete(object) => {
                    let uid = object.uid().unwrap_or_default();
                    match keep(object).filter(|_| !matches!(event, Event::Delete(_))) {
                        Some(value) => kept.insert(uid, value),
                        None => kept.remove(&uid),
                    };
                }
                Event::InitDone => {}
            }
            if !matches!(event, Event::Init | Event::InitApply(_)) && digest.borrow().as_ref() != Some(&kept)
            {
                digest.send_replace(Some(kept.clone()));
            }
            std::future::ready(Ok(()))
        });
        // A watch that resumes does not say so. Only a new list shows that the digest is current again.
        if let Err(error) = follow.await {
            tracing::warn!("cannot watch {}: {error}", K::plural(&()));
        }
        digest.send_if_modified(|digest| digest.take().is_some());
        // A fleet's agents all lose the API server at the same moment.
        sleep(RETRY.mul_f32(0.5 + fastrand::f32())).await;
    }
}
