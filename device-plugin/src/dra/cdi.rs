//! The CDI files through which the container runtime learns what a claim gives: one for each prepared claim.

use std::{
    collections::BTreeMap,
    fs,
    io::{self, ErrorKind},
    path::PathBuf,
};

use anyhow::{Context, Result};
use railkeeper_core::allocation::{Access, Booking};
use serde_json::{Value, json};

use crate::desk::Desk;

const KIND: &str = "railkeeper.dev/rail";
const FILE_PREFIX: &str = "railkeeper.dev-";
/// CDI has no field for a driver's own notes. So the booking is the variable of a first device that no
/// container is given, and one rename both grants the rails and records that.
const RECORD: &str = "RAILKEEPER_BOOKING=";

/// It is in memory on a node, so it is quick to write, and lasts as long as the containers do.
#[derive(Debug, Clone)]
pub struct CdiFolder(pub PathBuf);

impl CdiFolder {
    fn path(&self, uid: &str) -> PathBuf {
        self.0.join(format!("{FILE_PREFIX}{}.json", uid.replace('/', "_")))
    }

    /// Gives the CDI ID of each unit.
    pub fn write(&self, uid: &str, booking: &Booking, units: &[Access]) -> Result<Vec<String>> {
        let record = json!({"name": uid, "containerEdits": {"env": [format!("{RECORD}{}", json!(booking))]}});
        let device = |(index, access): (usize, &Access)| {
            let env: Vec<String> =
                access.environment.iter().map(|(name, value)| format!("{name}={value}")).collect();
            let nodes: Vec<Value> =
                access.device_nodes.iter().map(|path| json!({"path": path, "permissions": "rw"})).collect();
            json!({"name": format!("{uid}-{index}"), "containerEdits": {"env": env, "deviceNodes": nodes}})
        };
        let devices: Vec<Value> = [record].into_iter().chain(units.iter().enumerate().map(device)).collect();
        let spec = json!({"cdiVersion": "0.5.0", "kind": KIND, "devices": devices});

        let path = self.path(uid);
        let partial = path.with_extension("partial");
        fs::write(&partial, spec.to_string())
            .and_then(|()| fs::rename(&partial, &path))
            .with_context(|| format!("cannot write {}", path.display()))?;
        Ok((0..units.len()).map(|index| format!("{KIND}={uid}-{index}")).collect())
    }

    pub fn remove(&self, uid: &str) -> io::Result<()> {
        match fs::remove_file(self.path(uid)) {
            Err(error) if error.kind() == ErrorKind::NotFound => Ok(()),
            result => result,
        }
    }

    fn files(&self) -> impl Iterator<Item = PathBuf> {
        let entries = fs::read_dir(&self.0).into_iter().flatten().flatten();
        entries
            .filter(|entry| entry.file_name().to_string_lossy().starts_with(FILE_PREFIX))
            .map(|entry| entry.path())
    }

    /// The claims that an earlier agent prepared, by UID. What it left half written is removed.
    pub fn recover(&self) -> BTreeMap<String, Booking> {
        let read = |path: &PathBuf| {
            let spec: Value = serde_json::from_slice(&fs::read(path).ok()?).ok()?;
            let uid = spec["devices"][0]["name"].as_str().filter(|uid| self.path(uid) == *path)?;
            let record = spec["devices"][0]["containerEdits"]["env"][0].as_str()?.strip_prefix(RECORD)?;
            Some((uid.to_owned(), serde_json::from_str(record).ok()?))
        };
        self.files()
            .filter_map(|path| read(&path).or_else(|| fs::remove_file(&path).ok().and(None)))
            .collect()
    }

    /// Removes the file of each claim that the ledger has given up without the kubelet saying so.
    pub async fn tidy(&self, desk: &Desk) -> Result<()> {
        let mut changes = desk.changes();
        loop {
            // A claim is booked before its file is written, so list first.
            let mut stray: Vec<PathBuf> = self.files().collect();
            for uid in desk.allocator().ledger.bookings.claims.keys() {
                stray.retain(|path| path.with_extension("json") != self.path(uid));
            }
            for path in stray {
                let removed = fs::remove_file(&path);
                tracing::info!(?removed, "{} is of a claim that has gone", path.display());
            }
            changes.changed().await?;
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_prepared_claim_is_recovered_from_its_file_and_a_half_written_one_is_removed() {
        let folder = tempfile::tempdir().unwrap();
        let cdi = CdiFolder(folder.path().to_owned());
        let booking: Booking =
            serde_json::from_value(json!({"name": "a", "units": [], "prepared": true})).unwrap();
        assert_eq!(
            cdi.write("12-34", &booking, &[Access::default()]).unwrap(),
            ["railkeeper.dev/rail=12-34-0"]
        );
        fs::copy(cdi.path("12-34"), cdi.path("56-78").with_extension("partial")).unwrap();
        fs::write(folder.path().join("nvidia.json"), "another driver's").unwrap();

        assert_eq!(cdi.recover(), [("12-34".to_owned(), booking)].into());
        cdi.remove("12-34").and_then(|()| cdi.remove("12-34")).unwrap();
        let left: Vec<_> =
            folder.path().read_dir().unwrap().map(|entry| entry.unwrap().file_name()).collect();
        assert_eq!(left, ["nvidia.json"]);
    }
}
