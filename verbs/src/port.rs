//! Finds and opens RDMA ports, and reads their state and their GIDs.

use std::{ffi::CStr, io, net::Ipv6Addr, slice};

use railkeeper_core::benchmark::{
    Cause, Fault,
    gid::{self, Gid, Kind},
};

use crate::sys::{self, Owned, checked};

/// A call failed for a reason that has no more specific advice.
pub(crate) fn failed(action: &str, error: &io::Error) -> Fault {
    match error.raw_os_error() {
        Some(libc::EOPNOTSUPP) => {
            Fault::new(Cause::Unsupported, format!("the device cannot {action}: {error}"))
        }
        _ => Fault::new(Cause::SetupFailed, format!("cannot {action}: {error}")),
    }
}

/// Calls `visit` with the devices that this process may open, and their names.
fn with_devices<T>(visit: impl FnOnce(&[(String, *mut sys::ibv_device)]) -> T) -> T {
    let mut count = 0;
    // SAFETY: `count` is a valid place to write.
    let list = unsafe { sys::ibv_get_device_list(&raw mut count) };
    // A kernel without RDMA gives ENOSYS rather than an empty list.
    if list.is_null() {
        return visit(&[]);
    }
    // SAFETY: the list holds `count` devices, each with a C string for a name, until it is freed.
    let devices: Vec<_> = unsafe {
        let name = |device| CStr::from_ptr(sys::ibv_get_device_name(device)).to_string_lossy().into_owned();
        slice::from_raw_parts(list, count as usize).iter().map(|device| (name(*device), *device)).collect()
    };
    let result = visit(&devices);
    // SAFETY: the list is ours. A device that has been opened outlives it.
    unsafe { sys::ibv_free_device_list(list) };
    result
}

/// The devices whose port of this number is up, by name. Each is opened only when reached.
pub fn active_ports(number: u8) -> impl Iterator<Item = Port> {
    let mut names: Vec<String> =
        with_devices(|devices| devices.iter().map(|(name, _)| name.clone()).collect());
    // The library's own order differs from host to host. Length comes first, to put mlx5_2 before mlx5_10.
    names.sort_by_cached_key(|name| (name.len(), name.clone()));
    names
        .into_iter()
        .filter_map(move |name| Port::open(&name, number).ok())
        .filter(|port| port.check_up().is_ok())
}

/// One port of an open device.
pub struct Port {
    // Dropped in this order.
    pub(crate) pd: Owned<sys::ibv_pd>,
    pub(crate) context: Owned<sys::ibv_context>,
    pub(crate) limits: sys::ibv_device_attr,
    device: String,
    pub(crate) number: u8,
}

// SAFETY: libibverbs lets any thread use a context or a protection domain, and does its own locking.
unsafe impl Send for Port {}
// SAFETY: as above.
unsafe impl Sync for Port {}

impl Port {
    pub fn open(device: &str, number: u8) -> Result<Self, Fault> {
        let context = with_devices(|devices| {
            let Some(&(_, found)) = devices.iter().find(|(name, _)| name == device) else {
                let names: Vec<&str> = devices.iter().map(|(name, _)| name.as_str()).collect();
                let there = if names.is_empty() { "none".to_owned() } else { names.join(", ") };
                let message =
                    format!("there is no RDMA device {device} here (those that can be opened: {there})");
                return Err(Fault::new(Cause::SetupFailed, message));
            };
            // SAFETY: the device is alive while the list is.
            if unsafe { (*found).transport_type } != sys::IBV_TRANSPORT_IB {
                let message =
                    format!("{device} is neither InfiniBand nor RoCE, and the engine drives only those");
                return Err(Fault::new(Cause::CannotDrive, message));
            }
            // SAFETY: as above. `Port` drops the context last.
            unsafe { Owned::new(sys::ibv_open_device(found), sys::ibv_close_device) }
                .map_err(|error| failed(&format!("open {device}"), &error))
        })?;

        let mut limits = sys::ibv_device_attr::default();
        // SAFETY: the context is open, and `limits` is a valid place to write.
        checked(unsafe { sys::ibv_query_device(context.as_ptr(), &raw mut limits) })
            .map_err(|error| failed("report its limits", &error))?;
        if !(1..=limits.phys_port_cnt).contains(&number) {
            let message = format!("{device} has no port {number}: it has {}", limits.phys_port_cnt);
            return Err(Fault::new(Cause::SetupFailed, message));
        }
        // SAFETY: the context is open. Everything made in the domain borrows the `Port`.
        let pd = unsafe { Owned::new(sys::ibv_alloc_pd(context.as_ptr()), sys::ibv_dealloc_pd) }
            .map_err(|error| failed("allocate a protection domain", &error))?;
        Ok(Self { pd, context, limits, device: device.to_owned(), number })
    }

    pub fn device(&self) -> &str {
        &self.device
    }

    pub fn number(&self) -> u8 {
        self.number
    }

    /// The flag that lets peers use atomics, if the device has them.
    pub(crate) fn atomic_access(&self) -> Result<u32, Fault> {
        if self.limits.atomic_cap == sys::IBV_ATOMIC_NONE {
            return Err(Fault::new(Cause::Unsupported, "the device does not support atomic operations"));
        }
        Ok(sys::IBV_ACCESS_REMOTE_ATOMIC)
    }

    /// The port's attributes, if it is up.
    pub(crate) fn check_up(&self) -> Result<sys::ibv_port_attr, Fault> {
        let mut attributes = sys::ibv_port_attr::default();
        // SAFETY: the context is open, and `attributes` is larger than any version of the structure.
        checked(unsafe { sys::ibv_query_port(self.context.as_ptr(), self.number, &raw mut attributes) })
            .map_err(|error| {
                Fault::new(Cause::LinkDown, format!("the device has stopped answering: {error}"))
            })?;
        let advice = match attributes.state {
            sys::IBV_PORT_ACTIVE => return Ok(attributes),
            2 | 3 => "the port has a link, but is not active. Check the subnet manager",
            _ => "the port is down. Check its cable, and the switch's port",
        };
        Err(Fault::new(Cause::LinkDown, advice))
    }

    /// The GID at `index`, or else the best one.
    pub(crate) fn gid(&self, attributes: &sys::ibv_port_attr, index: Option<u8>) -> Result<Gid, Fault> {
        // The call returns the entries of every port, and fails unless they all fit.
        let room = attributes.gid_tbl_len.max(1) as usize * usize::from(self.limits.phys_port_cnt);
        let mut entries = vec![sys::ibv_gid_entry::default(); room];
        let entry_size = size_of::<sys::ibv_gid_entry>();
        // SAFETY: the context is open, and `entries` has room for `room` entries of that size.
        let filled = unsafe {
            sys::_ibv_query_gid_table(self.context.as_ptr(), entries.as_mut_ptr(), room, 0, entry_size)
        };
        let filled = usize::try_from(filled)
            .map_err(|_| failed("list its GIDs", &io::Error::from_raw_os_error(-filled as i32)))?;

        let convert = |entry: &sys::ibv_gid_entry| {
            let kind = match entry.gid_type {
                sys::IBV_GID_TYPE_ROCE_V1 => Kind::RoceV1,
                sys::IBV_GID_TYPE_ROCE_V2 => Kind::RoceV2,
                _ => Kind::InfiniBand,
            };
            Some(Gid { index: entry.gid_index.try_into().ok()?, address: Ipv6Addr::from(entry.gid.0), kind })
        };
        let ours = entries.iter().take(filled).filter(|entry| entry.port_num == u32::from(self.number));
        let table: Vec<Gid> = ours.filter_map(convert).collect();
        match index {
            Some(index) => table.iter().copied().find(|gid| gid.index == index).ok_or_else(|| {
                let filled: Vec<u8> = table.iter().map(|gid| gid.index).collect();
                format!("the port has no GID {index}, only {filled:?}. Leave the index out, and it chooses by itself")
            }),
            None => gid::choose(&table).ok_or_else(|| {
                "the port has no GID. RoCE needs an address on its interface, in this network namespace".into()
            }),
        }
        .map_err(|message| Fault::new(Cause::SetupFailed, message))
    }
}
