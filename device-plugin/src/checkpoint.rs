//! The agent's own record, which lets it serve after a restart with no API server.

use std::{
    collections::BTreeMap,
    fs,
    io::{ErrorKind, Write},
    path::{Path, PathBuf},
    sync::Arc,
    time::Duration,
};

use anyhow::{Context, Result, ensure};
use railkeeper_core::allocation::{Booking, Hold, Ledger, UnitKey};
use serde::{Deserialize, Serialize};
use tokio::{sync::watch, task::spawn_blocking, time::sleep};

use crate::{desk::Desk, discovery::Known};

const FILE_NAME: &str = "checkpoint.json";
const VERSION: u32 = 1;
const RETRY: Duration = Duration::from_secs(10);

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct Checkpoint {
    version: u32,
    pub known: Known,
    /// Absent until the agent has known of every holder.
    holds: Option<Vec<(UnitKey, Hold)>>,
    /// By the claim's UID.
    bookings: BTreeMap<String, Booking>,
}

impl Checkpoint {
    /// A file that cannot be used is set aside. The kubelet's checkpoint then gives the holders back.
    pub fn load(folder: &Path) -> Self {
        let path = folder.join(FILE_NAME);
        let empty =
            Self { version: VERSION, known: Known::default(), holds: None, bookings: BTreeMap::new() };
        match fs::read(&path) {
            Err(error) if error.kind() == ErrorKind::NotFound => empty,
            read => read.map_err(Into::into).and_then(|bytes| Self::parse(&bytes)).unwrap_or_else(|error| {
                let aside = path.with_extension("unreadable");
                let kept = fs::rename(&path, &aside).map(|()| aside);
                tracing::warn!(?kept, "starting without {}: {error:#}", path.display());
                empty
            }),
        }
    }

    fn parse(bytes: &[u8]) -> Result<Self> {
        let checkpoint: Self = serde_json::from_slice(bytes)?;
        ensure!(checkpoint.version == VERSION, "a later release wrote it, in format {}", checkpoint.version);
        Ok(checkpoint)
    }

    pub fn ledger(&self) -> Ledger {
        let mut ledger =
            self.holds.clone().map(|holds| Ledger::restored(holds.into_iter().collect())).unwrap_or_default();
        ledger.bookings.claims = self.bookings.clone();
        ledger
    }

    fn save(&self, folder: &Path) -> Result<()> {
        let path = folder.join(FILE_NAME);
        let partial = path.with_extension("partial");
        let mut file = fs::File::create(&partial)?;
        file.write_all(&serde_json::to_vec(self)?)?;
        file.sync_all()?;
        fs::rename(partial, path)?;
        Ok(())
    }
}

/// Rewrites the file whenever what it holds has changed. A full disk does not stop the agent from serving.
pub async fn keep(
    folder: PathBuf,
    mut saved: Checkpoint,
    desk: Arc<Desk>,
    mut known: watch::Receiver<Known>,
) -> Result<()> {
    let mut changes = desk.changes();
    loop {
        let current = {
            let ledger = &desk.allocator().ledger;
            let holds = ledger.record().map(|holds| holds.clone().into_iter().collect());
            Checkpoint {
                version: VERSION,
                known: known.borrow_and_update().clone(),
                holds,
                bookings: ledger.bookings.claims.clone(),
            }
        };
        if current != saved {
            let to = folder.clone();
            let written = spawn_blocking(move || current.save(&to).map(|()| current)).await?;
            match written.with_context(|| format!("cannot write the checkpoint in {}", folder.display())) {
                Ok(current) => saved = current,
                Err(error) => {
                    tracing::warn!("{error:#}");
                    sleep(RETRY).await;
                    continue;
                }
            }
        }
        tokio::select! {
            changed = changes.changed() => changed?,
            changed = known.changed() => changed?,
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Written by an agent in the lab. Every later release must open it whole.
    const SAMPLE: &str = include_str!("../samples/checkpoint-v1.json");

    #[test]
    fn a_stored_checkpoint_opens_whole() {
        let folder = tempfile::tempdir().unwrap();
        Checkpoint::parse(SAMPLE.as_bytes()).unwrap().save(folder.path()).unwrap();
        let reopened = Checkpoint::load(folder.path());
        assert_eq!(serde_json::to_value(&reopened).unwrap(), SAMPLE.parse::<serde_json::Value>().unwrap());
        assert_eq!(reopened.ledger().all().count(), 2);
    }

    #[test]
    fn a_truncated_checkpoint_is_set_aside_and_proves_nothing() {
        let folder = tempfile::tempdir().unwrap();
        fs::write(folder.path().join(FILE_NAME), &SAMPLE[..200]).unwrap();
        assert_eq!(Checkpoint::load(folder.path()).ledger().record(), None);
        assert_eq!(fs::read_to_string(folder.path().join("checkpoint.unreadable")).unwrap(), SAMPLE[..200]);
    }
}
