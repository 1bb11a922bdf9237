//! The CDI file for pools that have `cdi: true`. It has one CDI device for each device node, so it is written
//! ahead of any `Allocate`, which then needs no I/O.

use std::{path::PathBuf, sync::Arc};

use anyhow::Result;
use serde_json::{Value, json};

use crate::{desk::Desk, files};

const KIND: &str = "railkeeper.dev/node";
/// Not named as the claims' files are, of which an unknown one is removed.
const FILE_NAME: &str = "railkeeper-nodes.json";

fn device_name(path: &str) -> &str {
    path.rsplit('/').next().unwrap_or(path)
}

/// Such as `railkeeper.dev/node=uverbs0`.
pub fn of(path: &str) -> String {
    format!("{KIND}={}", device_name(path))
}

pub async fn keep(folder: PathBuf, desk: Arc<Desk>) -> Result<()> {
    let mut changes = desk.changes();
    let mut written = None;
    loop {
        let paths: Vec<String> = desk.allocator().cdi_nodes().into_iter().map(str::to_owned).collect();
        if written.as_ref() != Some(&paths) {
            match files::put(&folder.join(FILE_NAME), spec(&paths).as_deref()) {
                Ok(()) => written = Some(paths),
                Err(error) => tracing::warn!("{error:#}"),
            }
        }
        changes.changed().await?;
    }
}

/// A file with no device is invalid.
fn spec(paths: &[String]) -> Option<String> {
    let device = |path: &String| json!({"name": device_name(path), "containerEdits": {"deviceNodes": [{"path": path, "permissions": "rw"}]}});
    let devices: Vec<Value> = paths.iter().map(device).collect();
    (!devices.is_empty())
        .then(|| json!({"cdiVersion": "0.5.0", "kind": KIND, "devices": devices}).to_string())
}
