//! A local copy of a kind of object, kept current by a watch.

use std::{fmt::Debug, sync::Arc};

use futures::StreamExt;
use kube::{
    Api, Resource, ResourceExt,
    runtime::{
        WatchStreamExt,
        reflector::{self, ObjectRef, Store},
        watcher::{self, Event},
    },
};
use serde::de::DeserializeOwned;
use tokio::sync::watch;

/// The watch runs until the last clone is dropped, and rides out the API server's absences.
#[derive(Clone)]
pub struct Mirror<K: Resource<DynamicType = ()> + 'static> {
    store: Store<K>,
    changes: watch::Receiver<()>,
    namespace: Option<String>,
}

impl<K> Mirror<K>
where
    K: Resource<DynamicType = ()> + Clone + DeserializeOwned + Debug + Send + Sync + 'static,
{
    pub fn new(api: Api<K>, config: watcher::Config) -> Self {
        let namespace = api.namespace().map(str::to_owned);
        let (store, writer) = reflector::store();
        let (notify, changes) = watch::channel(());
        let events = watcher::watcher(api, config)
            .default_backoff()
            .modify(|object| object.managed_fields_mut().clear())
            .reflect(writer);
        tokio::spawn(async move {
            let mut events = std::pin::pin!(events.take_until(notify.closed()));
            while let Some(event) = events.next().await {
                match event {
                    Ok(Event::Init | Event::InitApply(_)) => {}
                    Ok(_) => notify.send_replace(()),
                    Err(error) => tracing::warn!("cannot watch {}: {error}", K::plural(&())),
                }
            }
        });
        Self { store, changes, namespace }
    }

    /// Waits for the first full list.
    pub async fn filled(self) -> Self {
        // The watch outlives every mirror, so this cannot fail.
        let _ = self.store.wait_until_ready().await;
        self
    }

    /// Waits for a change since the last call. Several changes count as one.
    pub async fn changed(&mut self) {
        let _ = self.changes.changed().await;
    }

    pub fn get(&self, name: &str) -> Option<Arc<K>> {
        let mut reference = ObjectRef::new(name);
        reference.namespace.clone_from(&self.namespace);
        self.store.get(&reference)
    }

    /// In order of name.
    pub fn all(&self) -> Vec<Arc<K>> {
        let mut all = self.store.state();
        all.sort_by(|a, b| a.meta().name.cmp(&b.meta().name));
        all
    }
}
