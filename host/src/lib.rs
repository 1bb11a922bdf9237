//! Reads a live or captured machine, or a topology file.
//!
//! Nothing here needs privilege, and nothing keeps a verbs device open: that would block the unloading
//! of its driver.

mod error;
#[cfg(feature = "live")]
mod ethtool;
pub mod examine;
mod file;
mod processors;
mod sysfs;
mod tree;
#[cfg(feature = "live")]
mod watch;

use std::path::Path;

use railkeeper_core::machine::Machine;

#[cfg(feature = "live")]
pub use self::watch::{Hint, watch};
pub use self::{
    error::Error,
    file::{apply_nccl_topology, parse, read_text},
    processors::cpus,
    sysfs::{Meter, card, devices, hardware, refresh},
};

/// Reads the machine whose `sys/` is under `root`: `/` for this one, or a captured tree.
///
/// A machine without RDMA gives an empty result.
pub fn scan(root: &Path) -> Result<Machine, Error> {
    let mut machine = sysfs::devices(root)?;
    if machine != Machine::default() {
        processors::add_to(&mut machine, root)?;
    }
    Ok(machine)
}

/// Reads a captured root, an hwloc XML file or an NCCL topology file.
pub fn load(path: &Path) -> Result<Machine, Error> {
    if path.is_dir() {
        return scan(path);
    }
    parse(&read_text(path, file::LARGEST_FILE)?)
        .map_err(|cause| Error::InFile { path: path.to_owned(), cause: Box::new(cause) })
}
