//! Waiting between attempts at the API server, so that a fleet of agents does not return to it all at once.

use kube::runtime::watcher::DefaultBackoff;
use tokio::time::{Instant, sleep_until};

/// Pauses that double from about a second to between half a minute and a minute, each partly random.
#[derive(Default)]
pub struct Retry {
    pauses: DefaultBackoff,
    due: Option<Instant>,
}

impl Retry {
    /// Notes how an attempt went. A success starts the pauses afresh.
    pub fn note(&mut self, has_succeeded: bool) {
        if has_succeeded {
            *self = Self::default();
        } else {
            self.due = self.pauses.next().map(|pause| Instant::now() + pause);
        }
    }

    /// Waits until a failed attempt should be repeated, and for ever after a success.
    pub async fn due(&mut self) {
        match self.due {
            Some(due) => sleep_until(due).await,
            None => std::future::pending().await,
        }
        self.due = None;
    }

    /// Notes a failure, and waits.
    pub async fn pause(&mut self) {
        self.note(false);
        self.due().await;
    }
}
