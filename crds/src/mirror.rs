//! A local copy of a kind of object, kept current by a watch.
//!
//! kube's reflector builds a second copy each time that it lists again, which doubles the operator's memory
//! just when the API server has been in trouble. This one replaces its objects one by one.

use std::{
    collections::{BTreeMap, BTreeSet},
    fmt::Debug,
    sync::Arc,
};

use futures::StreamExt;
use kube::{
    Api, Resource, ResourceExt,
    api::ObjectMeta,
    runtime::{
        WatchStreamExt,
        watcher::{self, Event},
    },
};
use serde::de::DeserializeOwned;
use tokio::sync::watch;

/// A page is in memory twice over while it is read, with all that the mirror will drop.
const PAGE: u32 = 100;

/// The watch runs until the last clone is dropped, and rides out the API server's absences. Objects go by name,
/// so they must be of one namespace or none.
#[derive(Clone)]
pub struct Mirror<K>(watch::Receiver<Objects<K>>);

impl<K> Mirror<K>
where
    K: Resource<DynamicType = ()> + Clone + DeserializeOwned + Debug + Send + Sync + 'static,
{
    pub fn new(api: Api<K>, config: watcher::Config) -> Self {
        let (objects, mirror) = watch::channel(Objects::default());
        let events = watcher::watcher(api, config.page_size(PAGE)).default_backoff();
        tokio::spawn(async move {
            let mut events = std::pin::pin!(events.take_until(objects.closed()));
            while let Some(event) = events.next().await {
                match event {
                    Ok(event) => _ = objects.send_if_modified(|objects| objects.follow(event)),
                    Err(error) => tracing::warn!("cannot watch {}: {error}", K::plural(&())),
                }
            }
        });
        Self(mirror)
    }

    /// Waits for the first full list.
    pub async fn filled(self) -> Self {
        // The watch outlives every mirror, so this cannot fail.
        let _ = self.0.clone().wait_for(|objects| objects.is_filled).await;
        self
    }

    /// Waits for a change since the last call. Several changes count as one.
    pub async fn changed(&mut self) {
        let _ = self.0.changed().await;
    }

    pub fn get(&self, name: &str) -> Option<Arc<K>> {
        self.0.borrow().by_name.get(name).cloned()
    }

    /// In order of name.
    pub fn all(&self) -> Vec<Arc<K>> {
        self.0.borrow().by_name.values().cloned().collect()
    }
}

struct Objects<K> {
    by_name: BTreeMap<String, Arc<K>>,
    /// Those that the list which is under way has not shown yet.
    unlisted: BTreeSet<String>,
    is_filled: bool,
}

impl<K> Default for Objects<K> {
    fn default() -> Self {
        Self { by_name: BTreeMap::new(), unlisted: BTreeSet::new(), is_filled: false }
    }
}

impl<K: Resource> Objects<K> {
    /// Whether readers should look again.
    fn follow(&mut self, event: Event<K>) -> bool {
        match event {
            Event::Init => {
                self.unlisted = self.by_name.keys().cloned().collect();
                false
            }
            Event::InitApply(object) => {
                self.unlisted.remove(&object.name_any());
                self.put(object);
                false
            }
            Event::InitDone => {
                let gone = std::mem::take(&mut self.unlisted);
                self.by_name.retain(|name, _| !gone.contains(name));
                self.is_filled = true;
                true
            }
            Event::Apply(object) => self.put(object),
            Event::Delete(object) => self.by_name.remove(&object.name_any()).is_some(),
        }
    }

    /// Whether it is news. Where only metadata is watched, a kubelet's heartbeat changes nothing but the version.
    fn put(&mut self, mut object: K) -> bool {
        object.meta_mut().managed_fields = None;
        let object = Arc::new(object);
        let before = self.by_name.insert(object.name_any(), object.clone());
        let unversioned = |object: &K| ObjectMeta { resource_version: None, ..object.meta().clone() };
        !(K::metadata_api() && before.is_some_and(|before| unversioned(&before) == unversioned(&object)))
    }
}

#[cfg(test)]
mod tests {
    use k8s_openapi::api::core::v1::Node;
    use kube::core::PartialObjectMeta;
    use serde_json::{from_value, json};

    use super::*;

    fn node<K: DeserializeOwned>(name: &str, version: &str, rack: &str) -> K {
        from_value(json!({"metadata": {"name": name, "resourceVersion": version, "labels": {"rack": rack}}}))
            .unwrap()
    }

    #[test]
    fn a_second_list_drops_what_has_gone_only_once_it_is_whole() {
        let mut objects = Objects::<Node>::default();
        let listed = |name| Event::InitApply(node(name, "1", "1"));
        let mut follow = |events: Vec<_>| {
            events.into_iter().for_each(|event| _ = objects.follow(event));
            objects.by_name.keys().cloned().collect::<String>()
        };
        assert_eq!(follow(vec![Event::Init, listed("a"), listed("b"), Event::InitDone]), "ab");
        assert_eq!(follow(vec![Event::Init, listed("c")]), "abc");
        assert_eq!(follow(vec![Event::Init, listed("b"), Event::InitDone]), "b");
    }

    #[test]
    fn a_heartbeat_is_no_news_to_a_mirror_of_metadata() {
        let history = [("1", "1"), ("2", "1"), ("3", "2")];
        let (mut metadata, mut whole) =
            (Objects::<PartialObjectMeta<Node>>::default(), Objects::<Node>::default());
        assert_eq!(
            history.map(|(version, rack)| metadata.put(node("a", version, rack))),
            [true, false, true]
        );
        assert_eq!(history.map(|(version, rack)| whole.put(node("a", version, rack))), [true; 3]);
    }
}
