//! What can go wrong in reading a machine.

use std::{io, path::PathBuf};

/// Each message is complete by itself, so that a log line or a status needs no chain of causes.
#[derive(Debug, thiserror::Error)]
pub enum Error {
    #[error("cannot read {}: {cause}", path.display())]
    Read { path: PathBuf, cause: io::Error },
    #[error("{} has no sys/ in it: give the root of a captured machine, or a topology file", .0.display())]
    NoSysfs(PathBuf),
    #[error("{} is larger than {} MiB, the most that is read", path.display(), limit >> 20)]
    TooLarge { path: PathBuf, limit: u64 },
    #[error("{}: {cause}", path.display())]
    InFile { path: PathBuf, cause: Box<Error> },
    #[error("it is empty: expected hwloc XML (from `lstopo --of xml`) or an NCCL topology file")]
    Empty,
    #[error(
        "it is not XML: expected hwloc XML, an NCCL topology file, or the directory of an unpacked capture"
    )]
    NotXml,
    #[error("it is not well-formed XML, and may have been cut short: {0}")]
    Malformed(roxmltree::Error),
    #[error("it declares XML entities or many namespaces, which no topology file does")]
    Declarations,
    #[error("line {line}: {problem}")]
    Element { line: u32, problem: String },
    #[error("the policy's ncclTopology cannot be used: {0}")]
    PolicyTopology(Box<Error>),
    #[error("it names none of this machine's NICs: check that it is the file for this machine type")]
    OtherMachine,
    #[error("hwloc cannot read this machine's processors: {0}")]
    Hwloc(String),
    #[error("cannot listen for the kernel's {events}: {cause}")]
    Listen { events: &'static str, cause: io::Error },
}
