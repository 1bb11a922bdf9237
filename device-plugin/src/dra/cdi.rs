//! The CDI files through which the container runtime learns what a claim gives: one for each prepared claim.
//!
//! The runtime reads them whenever a container starts. So they follow the machine, and a container that
//! restarts after a driver reload gets its own rails under their new names.

use std::{
    collections::{BTreeMap, BTreeSet},
    fs,
    path::PathBuf,
    sync::Arc,
};

use anyhow::Result;
use railkeeper_core::{
    allocation::{Access, Allocator, Booking, Bookings, PodName},
    inventory::Inventory,
};
use serde_json::{Value, json};
use tokio::sync::Mutex;

use crate::{desk::Desk, files};

const KIND: &str = "railkeeper.dev/rail";
const FILE_PREFIX: &str = "railkeeper.dev-";
/// CDI has no field for a driver's own notes. So the booking is the variable of a first device that no
/// container is given, and one rename both grants the rails and records that.
const RECORD: &str = "RAILKEEPER_BOOKING=";

/// It is in memory on a node, so it is quick to write, and lasts as long as the containers do.
pub struct CdiFolder {
    path: PathBuf,
    /// The text of each file, by its claim's UID.
    written: Mutex<BTreeMap<String, String>>,
}

/// The ID of a claim's unit, by its place in the booking.
pub fn id(uid: &str, index: usize) -> String {
    format!("{KIND}={uid}-{index}")
}

impl CdiFolder {
    /// Takes over from an earlier agent. The claims that have a file are the ones that are prepared, whatever
    /// the checkpoint says: after a reboot that is none. What was left half written is removed.
    pub fn open(path: PathBuf, bookings: &mut Bookings) -> Arc<Self> {
        let mut folder = Self { path, written: Mutex::default() };
        bookings.claims.values_mut().for_each(|booking| booking.prepared = false);
        let entries = fs::read_dir(&folder.path).into_iter().flatten().flatten();
        for entry in entries.filter(|entry| entry.file_name().to_string_lossy().starts_with(FILE_PREFIX)) {
            let text = fs::read_to_string(entry.path()).unwrap_or_default();
            match record(&text).filter(|(uid, _)| folder.file(uid) == entry.path()) {
                Some((uid, booking)) => {
                    folder.written.get_mut().insert(uid.clone(), text);
                    bookings.claims.insert(uid, booking);
                }
                None => drop(fs::remove_file(entry.path())),
            }
        }
        Arc::new(folder)
    }

    fn file(&self, uid: &str) -> PathBuf {
        self.path.join(format!("{FILE_PREFIX}{}.json", uid.replace('/', "_")))
    }

    /// Makes one claim's file what the ledger says that it should be, which may be none.
    pub async fn update(&self, desk: &Desk, uid: &str) -> Result<()> {
        let mut written = self.written.lock().await;
        let (wanted, file) = (spec(&desk.allocator(), uid), self.file(uid));
        if wanted.as_ref() != written.get(uid) {
            files::put(&file, wanted.as_deref())?;
            match wanted {
                Some(text) => written.insert(uid.to_owned(), text),
                None => written.remove(uid),
            };
        }
        Ok(())
    }

    /// Keeps the files current as the machine changes, and as the ledger gives up abandoned claims.
    pub(super) async fn follow(&self, desk: &Desk) -> Result<()> {
        let mut changes = desk.changes();
        let (mut seen, mut stale) = (Seen::default(), BTreeSet::new());
        loop {
            stale.append(&mut seen.catch_up(&desk.allocator()));
            for uid in std::mem::take(&mut stale) {
                // The first file is the kubelet's call to write, once it has the claim's containers.
                if self.written.lock().await.contains_key(&uid)
                    && let Err(error) = self.update(desk, &uid).await
                {
                    tracing::warn!("{error:#}");
                    stale.insert(uid);
                }
            }
            changes.changed().await?;
        }
    }
}

/// What the files were last made from. Making one takes a pass over all claims, so only those that may differ are.
#[derive(Default)]
struct Seen {
    inventory: Inventory,
    claims: BTreeMap<String, Booking>,
}

impl Seen {
    /// The UIDs of the claims whose files may be out of date.
    fn catch_up(&mut self, allocator: &Allocator) -> BTreeSet<String> {
        let (inventory, claims) = (&allocator.layout.inventory, &allocator.ledger.bookings.claims);
        let is_another_machine = self.inventory != *inventory;
        if is_another_machine {
            self.inventory = inventory.clone();
        }
        let mut changed: Vec<(String, Booking)> = self
            .claims
            .extract_if(.., |uid, booking| is_another_machine || claims.get(uid) != Some(booking))
            .collect();
        for (uid, booking) in claims {
            if !self.claims.contains_key(uid) {
                self.claims.insert(uid.clone(), booking.clone());
                changed.push((uid.clone(), booking.clone()));
            }
        }
        // A claim's variables name the units of its pod's other claims.
        fn pods(booking: &Booking) -> impl Iterator<Item = &PodName> {
            booking.units.iter().filter_map(|unit| unit.hold.pod.as_ref())
        }
        let touched: BTreeSet<&PodName> = changed.iter().flat_map(|(_, booking)| pods(booking)).collect();
        let peers = claims.iter().filter(|(_, booking)| pods(booking).any(|pod| touched.contains(pod)));
        peers.map(|(uid, _)| uid).chain(changed.iter().map(|(uid, _)| uid)).cloned().collect()
    }
}

fn spec(allocator: &Allocator, uid: &str) -> Option<String> {
    let booking = allocator.ledger.bookings.claims.get(uid).filter(|booking| booking.prepared)?;
    let record = json!({"name": uid, "containerEdits": {"env": [format!("{RECORD}{}", json!(booking))]}});
    // With a unit left out, its container cannot start until the rail is back.
    let device = |(index, access): (usize, Option<Access>)| {
        let Access { device_nodes, environment } = access?;
        let env: Vec<String> = environment.iter().map(|(name, value)| format!("{name}={value}")).collect();
        let nodes: Vec<Value> =
            device_nodes.iter().map(|path| json!({"path": path, "permissions": "rw"})).collect();
        Some(json!({"name": format!("{uid}-{index}"), "containerEdits": {"env": env, "deviceNodes": nodes}}))
    };
    let units = allocator.access(uid).into_iter().enumerate().filter_map(device);
    let devices: Vec<Value> = [record].into_iter().chain(units).collect();
    Some(json!({"cdiVersion": "0.5.0", "kind": KIND, "devices": devices}).to_string())
}

fn record(spec: &str) -> Option<(String, Booking)> {
    let first = serde_json::from_str::<Value>(spec).ok()?.pointer_mut("/devices/0")?.take();
    let booking = first["containerEdits"]["env"][0].as_str()?.strip_prefix(RECORD)?;
    Some((first["name"].as_str()?.to_owned(), serde_json::from_str(booking).ok()?))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_change_to_one_claim_outdates_only_its_pods_files_and_one_to_the_machine_all() {
        let booking = |pod: &str| {
            let hold = json!({"allotment": {"mode": "Shared", "rails": []}, "pod": {"namespace": "jobs", "name": pod}});
            let unit =
                json!({"request": "rails", "key": {"resource": "claim:light", "id": "0"}, "hold": hold});
            serde_json::from_value::<Booking>(json!({"name": "a", "units": [unit], "prepared": true}))
                .unwrap()
        };
        let (mut allocator, mut seen) = (Allocator::default(), Seen::default());
        let mut outdated = |allocator: &Allocator| Vec::from_iter(seen.catch_up(allocator)).join(" ");
        allocator.ledger.bookings.claims =
            [("a1", "a"), ("a2", "a"), ("b1", "b")].map(|(uid, pod)| (uid.to_owned(), booking(pod))).into();
        assert_eq!(outdated(&allocator), "a1 a2 b1");
        assert_eq!(outdated(&allocator), "");
        allocator.ledger.bookings.claims.remove("a1");
        assert_eq!(outdated(&allocator), "a1 a2");
        allocator.layout.inventory.rdma_cm = true;
        assert_eq!(outdated(&allocator), "a2 b1");
    }

    #[tokio::test]
    async fn the_files_say_which_claims_are_prepared_and_a_half_written_one_is_removed() {
        let folder = tempfile::tempdir().unwrap();
        let booking = |prepared| {
            serde_json::from_value::<Booking>(json!({"name": "a", "units": [], "prepared": prepared}))
                .unwrap()
        };
        let mut allocator = Allocator::default();
        let cdi = CdiFolder::open(folder.path().to_owned(), &mut allocator.ledger.bookings);
        allocator.ledger.bookings.claims.insert("12-34".to_owned(), booking(true));
        let desk = Desk::new(allocator);
        cdi.update(&desk, "12-34").await.unwrap();
        fs::copy(cdi.file("12-34"), cdi.file("56-78").with_extension("partial")).unwrap();
        fs::write(folder.path().join("nvidia.json"), "another driver's").unwrap();

        let mut stored = Bookings::default();
        stored.claims.insert("56-78".to_owned(), booking(true));
        let cdi = CdiFolder::open(folder.path().to_owned(), &mut stored);
        assert_eq!(
            stored.claims,
            [("12-34".to_owned(), booking(true)), ("56-78".to_owned(), booking(false))].into()
        );

        desk.update(|allocator| allocator.unprepare("12-34"));
        for _ in 0..2 {
            cdi.update(&desk, "12-34").await.unwrap();
        }
        let left: Vec<_> =
            folder.path().read_dir().unwrap().map(|entry| entry.unwrap().file_name()).collect();
        assert_eq!(left, ["nvidia.json"]);
    }
}
