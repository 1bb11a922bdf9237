//! What the agent should be serving and is not, each with the reason. The node is Ready when there is nothing.

use std::collections::BTreeMap;

use tokio::sync::watch;

#[derive(Clone, Default)]
pub struct Unserved(watch::Sender<BTreeMap<String, String>>);

impl Unserved {
    /// Notes a problem, or with `None` that there is none any more.
    pub fn set(&self, what: &str, problem: Option<String>) {
        self.0.send_if_modified(|all| {
            let before = match &problem {
                Some(problem) => all.insert(what.to_owned(), problem.clone()),
                None => all.remove(what),
            };
            if before != problem {
                tracing::info!("{what}: {}", problem.as_deref().unwrap_or("served"));
            }
            before != problem
        });
    }

    pub fn subscribe(&self) -> watch::Receiver<BTreeMap<String, String>> {
        self.0.subscribe()
    }
}
