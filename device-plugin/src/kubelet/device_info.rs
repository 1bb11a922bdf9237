//! The device-info files of a resource that Multus consumes.
//!
//! Every unit has one for as long as the resource is served. So `Allocate` needs no I/O, and a pod whose
//! allocation the kubelet replays after a reboot finds its file too.

use std::{collections::BTreeSet, convert::Infallible, path::Path};

use anyhow::Result;
use railkeeper_core::allocation::multus::{self, DeviceInfo};

use crate::{desk::Desk, files};

/// Removes the files when it is dropped.
pub struct DeviceInfoFiles<'a> {
    folder: &'a Path,
    resource: &'a str,
    written: BTreeSet<DeviceInfo>,
}

impl<'a> DeviceInfoFiles<'a> {
    pub fn new(folder: &'a Path, resource: &'a str) -> Self {
        Self { folder, resource, written: BTreeSet::new() }
    }

    pub fn update(&mut self, desk: &Desk) {
        let wanted = multus::devices(&desk.allocator().layout, self.resource);
        self.keep_only(wanted.into_iter().collect());
    }

    pub async fn follow(&mut self, desk: &Desk) -> Result<Infallible> {
        let mut changes = desk.changes();
        loop {
            self.update(desk);
            changes.changed().await?;
        }
    }

    /// Multus starts a pod without its file, so a failure is no reason to stop serving.
    fn keep_only(&mut self, mut wanted: BTreeSet<DeviceInfo>) {
        let put = |device: &DeviceInfo, text: Option<&str>| {
            let outcome = files::put(&self.folder.join(device.file_name(self.resource)), text);
            outcome.inspect_err(|error| tracing::warn!("{error:#}")).is_ok()
        };
        for gone in self.written.difference(&wanted) {
            put(gone, None);
        }
        wanted.retain(|device| {
            self.written.contains(device) || put(device, Some(&device.content().to_string()))
        });
        self.written = wanted;
    }
}

impl Drop for DeviceInfoFiles<'_> {
    fn drop(&mut self) {
        self.keep_only(BTreeSet::new());
    }
}
