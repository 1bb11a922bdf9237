//! Listens to the kernel's link events and uevents, and picks out those that could concern a rail.
//!
//! RDMA netlink is left alone on purpose. It has no port events, uevents already tell of devices,
//! and its socket would pin `ib_core` in memory, so that a driver upgrade could not unload it.

use std::{collections::BTreeSet, io};

use futures::FutureExt;
use netlink_sys::{
    AsyncSocket, AsyncSocketExt, SocketAddr, TokioSocket,
    protocols::{NETLINK_KOBJECT_UEVENT, NETLINK_ROUTE},
};

use crate::Error;

/// `RTMGRP_LINK`, and equally the kernel's own group of uevents.
const FIRST_GROUP: u32 = 1;

const ENOBUFS: i32 = 105;

/// A socket that needs no privilege.
pub struct Listener(TokioSocket);

impl Listener {
    pub fn links() -> Result<Self, Error> {
        Self::open(NETLINK_ROUTE).map_err(|cause| Error::Listen { events: "link events", cause })
    }

    pub fn uevents() -> Result<Self, Error> {
        Self::open(NETLINK_KOBJECT_UEVENT).map_err(|cause| Error::Listen { events: "uevents", cause })
    }

    fn open(protocol: isize) -> io::Result<Self> {
        let mut socket = TokioSocket::new(protocol)?;
        socket.socket_mut().bind(&SocketAddr::new(0, FIRST_GROUP))?;
        Ok(Self(socket))
    }

    /// Waits for a message that matters, and takes those that are queued behind it. Safe to cancel.
    pub async fn wait(&self, matters: impl Fn(&[u8]) -> bool) -> io::Result<()> {
        while !self.receive(&matters).await? {}
        while self.receive(&matters).now_or_never().transpose()?.is_some() {}
        Ok(())
    }

    async fn receive(&self, matters: impl Fn(&[u8]) -> bool) -> io::Result<bool> {
        // What is needed comes first in a message, so the rest may be cut off.
        let mut message = Vec::with_capacity(2048);
        match self.0.recv(&mut message).await {
            Ok(()) => Ok(matters(&message)),
            // The queue overflowed, and what was lost may have mattered.
            Err(error) if error.raw_os_error() == Some(ENOBUFS) => Ok(true),
            Err(error) => Err(error),
        }
    }
}

/// Whether a link event is about one of these interfaces, and not some pod's veth.
pub fn is_about(interfaces: &BTreeSet<u32>, message: &[u8]) -> bool {
    // `ifi_index` follows the 16-byte header, and four bytes of family and type.
    let index = message.get(20..).and_then(|rest| rest.first_chunk());
    index.is_some_and(|index| interfaces.contains(&u32::from_ne_bytes(*index)))
}

/// Whether a uevent tells of hardware, an RDMA device or a device node.
pub fn changes_devices(message: &[u8]) -> bool {
    let field = |key: &[u8]| message.split(|byte| *byte == 0).find_map(|field| field.strip_prefix(key));
    let path = field(b"DEVPATH=").unwrap_or_default();
    match field(b"SUBSYSTEM=").unwrap_or_default() {
        b"pci" | b"infiniband" | b"infiniband_verbs" | b"infiniband_mad" => true,
        b"net" => !path.starts_with(b"/devices/virtual/"),
        b"misc" => path.ends_with(b"/rdma_cm"),
        _ => false,
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn pods_coming_and_going_cause_no_rescan() {
        let matters = |subsystem: &str, path: &str| {
            changes_devices(
                format!("add@{path}\0ACTION=add\0DEVPATH={path}\0SUBSYSTEM={subsystem}\0").as_bytes(),
            )
        };
        assert!(!matters("net", "/devices/virtual/net/veth12ab"));
        assert!(!matters("block", "/devices/virtual/block/loop3"));
        assert!(matters("net", "/devices/pci0000:40/0000:43:00.0/net/eth0"));
        assert!(matters("infiniband", "/devices/virtual/infiniband/rxe0"));
        assert!(matters("misc", "/devices/virtual/misc/rdma_cm"));
    }

    #[test]
    fn only_a_rails_own_link_events_count() {
        let event = |index: u32| [&[0; 20][..], &index.to_ne_bytes(), &[0; 8]].concat();
        let rails = BTreeSet::from([3, 4]);
        assert!(is_about(&rails, &event(4)));
        assert!(!is_about(&rails, &event(57)));
        assert!(!is_about(&rails, &[0; 7]));
    }
}
