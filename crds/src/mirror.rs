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
pub struct Mirror<T>(watch::Receiver<Objects<T>>);

impl<T> Clone for Mirror<T> {
    fn clone(&self) -> Self {
        Self(self.0.clone())
    }
}

/// What can be watched.
pub trait Kind:
    Resource<DynamicType = ()> + Clone + DeserializeOwned + Debug + Send + Sync + 'static
{
}

impl<K: Resource<DynamicType = ()> + Clone + DeserializeOwned + Debug + Send + Sync + 'static> Kind for K {}

impl<K: Kind> Mirror<K> {
    pub fn new(api: Api<K>, config: watcher::Config) -> Self {
        Self::start(api, config, never_the_same)
    }
}

impl<T: Send + Sync + 'static> Mirror<T> {
    /// Keeps a part of each object. A change to the rest wakes no reader.
    pub fn abridged<K: Kind + Into<T>>(api: Api<K>, config: watcher::Config) -> Self
    where
        T: PartialEq,
    {
        Self::start(api, config, T::eq)
    }

    fn start<K: Kind + Into<T>>(api: Api<K>, config: watcher::Config, is_same: fn(&T, &T) -> bool) -> Self {
        let (objects, mirror) = watch::channel(Objects::new(is_same));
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

    pub fn get(&self, name: &str) -> Option<Arc<T>> {
        self.0.borrow().by_name.get(name).cloned()
    }

    /// In order of name.
    pub fn all(&self) -> Vec<Arc<T>> {
        self.0.borrow().by_name.values().cloned().collect()
    }
}

/// A whole object has a new version at each event, so there is no need to compare.
fn never_the_same<T>(_: &T, _: &T) -> bool {
    false
}

struct Objects<T> {
    by_name: BTreeMap<String, Arc<T>>,
    /// Those that the list which is under way has not shown yet.
    unlisted: BTreeSet<String>,
    is_filled: bool,
    is_same: fn(&T, &T) -> bool,
}

impl<T> Objects<T> {
    fn new(is_same: fn(&T, &T) -> bool) -> Self {
        Self { by_name: BTreeMap::new(), unlisted: BTreeSet::new(), is_filled: false, is_same }
    }

    /// Whether readers should look again.
    fn follow<K: Resource + Into<T>>(&mut self, event: Event<K>) -> bool {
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

    /// Whether it is news.
    fn put<K: Resource + Into<T>>(&mut self, mut object: K) -> bool {
        object.meta_mut().managed_fields = None;
        let (name, kept) = (object.name_any(), Arc::new(object.into()));
        self.by_name.insert(name, kept.clone()).is_none_or(|before| !(self.is_same)(&before, &kept))
    }
}

#[cfg(test)]
mod tests {
    use k8s_openapi::api::core::v1::Node;
    use serde_json::{from_value, json};

    use super::*;

    fn node(name: &str, rack: &str) -> Node {
        from_value(json!({"metadata": {"name": name, "labels": {"rack": rack}}})).unwrap()
    }

    #[test]
    fn a_second_list_drops_what_has_gone_only_once_it_is_whole() {
        let mut objects = Objects::new(Node::eq);
        let listed = |name| Event::InitApply(node(name, "1"));
        let mut follow = |events: Vec<_>| {
            events.into_iter().for_each(|event| _ = objects.follow(event));
            objects.by_name.keys().cloned().collect::<String>()
        };
        assert_eq!(follow(vec![Event::Init, listed("a"), listed("b"), Event::InitDone]), "ab");
        assert_eq!(follow(vec![Event::Init, listed("c")]), "abc");
        assert_eq!(follow(vec![Event::Init, listed("b"), Event::InitDone]), "b");
    }

    #[test]
    fn only_a_change_to_what_is_kept_is_news() {
        let mut objects = Objects::new(Node::eq);
        assert_eq!(["1", "1", "2"].map(|rack| objects.put(node("a", rack))), [true, false, true]);
        let mut whole = Objects::<Node>::new(never_the_same);
        assert_eq!(["1", "1", "2"].map(|rack| whole.put(node("a", rack))), [true; 3]);
    }
}
