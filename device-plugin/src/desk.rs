//! The allocator behind a lock: where the kubelet's questions meet the agent's news.

use std::{
    sync::{Arc, Mutex, MutexGuard, PoisonError},
    time::{Duration, SystemTime},
};

use railkeeper_core::allocation::{Allocator, ContainerGrant, Offer, Refusal};
use tokio::{sync::watch, time::Instant};

/// The lock is only ever held over pure functions, so a call from the kubelet cannot wait on I/O.
pub struct Desk {
    allocator: Mutex<Allocator>,
    offer: watch::Sender<Arc<Offer>>,
    changes: watch::Sender<()>,
    last_call: watch::Sender<Instant>,
}

/// The time since the Unix epoch, which is how `core` takes the clock.
pub fn now() -> Duration {
    SystemTime::UNIX_EPOCH.elapsed().unwrap_or_default()
}

impl Desk {
    pub fn new(allocator: Allocator) -> Arc<Self> {
        Arc::new(Self {
            offer: watch::Sender::new(Arc::new(allocator.offer())),
            allocator: Mutex::new(allocator),
            changes: watch::Sender::new(()),
            last_call: watch::Sender::new(Instant::now()),
        })
    }

    pub(crate) fn allocator(&self) -> MutexGuard<'_, Allocator> {
        self.allocator.lock().unwrap_or_else(PoisonError::into_inner)
    }

    /// Changes the layout or the ledger, and the offer with it.
    pub(crate) fn update<T>(&self, change: impl FnOnce(&mut Allocator) -> T) -> T {
        let mut allocator = self.allocator();
        let outcome = change(&mut allocator);
        let offer = allocator.offer();
        if **self.offer.borrow() != offer {
            self.offer.send_replace(Arc::new(offer));
        }
        self.changes.send_replace(());
        outcome
    }

    pub(crate) fn prefer(
        &self,
        resource: &str,
        available: &[String],
        required: &[String],
        size: usize,
    ) -> Vec<String> {
        self.last_call.send_replace(Instant::now());
        self.allocator().prefer(resource, available, required, size)
    }

    /// A grant never narrows the offer, whose units do not conflict, so the offer can wait for the next update.
    pub(crate) fn allocate(&self, resource: &str, ids: &[String]) -> Result<ContainerGrant, Refusal> {
        self.last_call.send_replace(Instant::now());
        let grant = self.allocator().allocate(resource, ids, now());
        self.changes.send_replace(());
        grant
    }

    pub(crate) fn offers(&self) -> watch::Receiver<Arc<Offer>> {
        self.offer.subscribe()
    }

    /// Signals whenever the layout or the ledger may have changed.
    pub(crate) fn changes(&self) -> watch::Receiver<()> {
        self.changes.subscribe()
    }

    /// When the kubelet last asked about an allocation.
    pub(crate) fn calls(&self) -> watch::Receiver<Instant> {
        self.last_call.subscribe()
    }
}
