//! Registered memory: one slot that messages are sent from, and the slots where they land.

use std::{fs, io, marker::PhantomData, ptr, slice};

use railkeeper_core::{
    benchmark::{Cause, Fault, Measure, Size, Traffic},
    ids::NumaNode,
};

use crate::{
    port::{Port, failed},
    sys::{self, Owned},
};

const HUGE_PAGE: usize = 2 << 20;

/// Zeroed memory, already faulted in on the NUMA node of the thread that asked for it.
struct Mapping {
    start: *mut u8,
    length: usize,
}

impl Mapping {
    fn new(length: usize, huge_pages: bool) -> io::Result<Self> {
        let length = if huge_pages { length.next_multiple_of(HUGE_PAGE) } else { length };
        let huge = if huge_pages { libc::MAP_HUGETLB | libc::MAP_HUGE_2MB } else { 0 };
        // A shared mapping is never merged with its neighbours, so it has its own line in numa_maps.
        let flags = libc::MAP_SHARED | libc::MAP_ANONYMOUS | libc::MAP_POPULATE | huge;
        // SAFETY: a new anonymous mapping overlaps nothing.
        let start =
            unsafe { libc::mmap(ptr::null_mut(), length, libc::PROT_READ | libc::PROT_WRITE, flags, -1, 0) };
        if start == libc::MAP_FAILED {
            Err(io::Error::last_os_error())
        } else {
            Ok(Self { start: start.cast(), length })
        }
    }
}

impl Drop for Mapping {
    fn drop(&mut self) {
        // SAFETY: this is exactly what `new` mapped, and no reference into it outlives `self`.
        unsafe { libc::munmap(self.start.cast(), self.length) };
    }
}

/// The NIC may write to this at any time, so no reference into it exists while traffic runs.
pub struct Buffer<'a> {
    // Dropped in this order.
    region: Owned<sys::ibv_mr>,
    mapping: Mapping,
    size: usize,
    stride: usize,
    landing_slots: usize,
    port: PhantomData<&'a Port>,
}

impl<'a> Buffer<'a> {
    /// Call it on the pinned thread: containers may not use `mbind`, so first touch decides the node.
    pub fn new(port: &'a Port, traffic: &Traffic, seed: u64) -> Result<Self, Fault> {
        let (size, memory) = (traffic.size.0 as usize, traffic.memory());
        let mapping = Mapping::new(memory.0 as usize, traffic.huge_pages).map_err(|error| {
            if traffic.huge_pages {
                let message = format!(
                    "cannot get {memory} of 2 MiB huge pages: {error}. Reserve some (vm.nr_hugepages), or do without"
                );
                return Fault::new(Cause::SetupFailed, message);
            }
            failed(&format!("allocate {memory}"), &error)
        })?;
        // SAFETY: the mapping is longer than one message, and nobody else knows of it yet.
        fill(unsafe { slice::from_raw_parts_mut(mapping.start, size) }, seed);

        let mut access =
            sys::IBV_ACCESS_LOCAL_WRITE | sys::IBV_ACCESS_REMOTE_WRITE | sys::IBV_ACCESS_REMOTE_READ;
        if traffic.operation.is_atomic() {
            access |= sys::IBV_ACCESS_REMOTE_ATOMIC;
        }
        // A ping-pong takes a message's last byte as proof of the rest, which needs strict ordering.
        if traffic.measure != Measure::Latency {
            access |= sys::IBV_ACCESS_RELAXED_ORDERING;
        }
        let Mapping { start, length } = mapping;
        // SAFETY: the range is mapped, and stays so until the region has been dropped.
        let region = unsafe {
            let region = sys::ibv_reg_mr_iova2(port.pd.as_ptr(), start.cast(), length, start as u64, access);
            Owned::new(region, sys::ibv_dereg_mr)
        };
        Ok(Self {
            region: region.map_err(|error| pinning_failed(&format!("register {memory}"), &error))?,
            mapping,
            size,
            stride: traffic.stride() as usize,
            landing_slots: traffic.landing_slots() as usize,
            port: PhantomData,
        })
    }

    pub fn address(&self) -> u64 {
        self.mapping.start as u64
    }

    pub fn rkey(&self) -> u32 {
        // SAFETY: the region is alive, and its keys never change.
        unsafe { (*self.region.as_ptr()).rkey }
    }

    /// Where a queue pair's messages land, from the start of this buffer or of the peer's.
    pub fn landing_offset(&self, queue_pair: usize) -> usize {
        (1 + queue_pair % self.landing_slots) * self.stride
    }

    /// One message, at an offset that is 0 or comes from [`Self::landing_offset`].
    pub fn slot(&self, offset: usize) -> sys::ibv_sge {
        // SAFETY: the region is alive, and its keys never change.
        let lkey = unsafe { (*self.region.as_ptr()).lkey };
        sys::ibv_sge { addr: self.address() + offset as u64, length: self.size as u32, lkey }
    }

    /// Sets the last byte of the message to be sent.
    pub fn stamp(&self, stamp: u8) {
        // SAFETY: the byte is within the first slot.
        unsafe { self.mapping.start.add(self.size.saturating_sub(1)).write_volatile(stamp) };
    }

    /// The last byte of the message that landed last on the first queue pair.
    pub fn landed_stamp(&self) -> u8 {
        // SAFETY: the byte is within the second slot. The read is volatile because the NIC writes it.
        unsafe { self.mapping.start.add(self.stride + self.size.saturating_sub(1)).read_volatile() }
    }

    /// The first 8 bytes of each landing slot, which is where atomics work.
    pub fn words(&self) -> impl Iterator<Item = u64> {
        // SAFETY: each slot is within the mapping, starts on a page, and is at least a page long.
        let word =
            |slot| unsafe { self.mapping.start.add(self.landing_offset(slot)).cast::<u64>().read_volatile() };
        (0..self.landing_slots).map(word)
    }

    /// Checks the first `length` bytes of every landing slot against the message, which both ends know.
    ///
    /// # Safety
    /// The queue pairs that use this buffer must have been destroyed.
    pub unsafe fn verify(&self, length: usize) -> Result<(), Fault> {
        // SAFETY: every slot holds a whole message, and by the caller's promise nothing is writing.
        let slot =
            |offset| unsafe { slice::from_raw_parts(self.mapping.start.add(offset), length.min(self.size)) };
        (0..self.landing_slots).try_for_each(|index| compare(slot(0), slot(self.landing_offset(index))))
    }

    /// The node that holds most of its pages. The system calls that would tell are closed to containers.
    pub fn numa(&self) -> Option<NumaNode> {
        main_node(&fs::read_to_string("/proc/self/numa_maps").ok()?, self.address())
    }
}

/// Bytes that depend on the seed and on their position. None is zero, so each shows that it arrived.
fn fill(message: &mut [u8], seed: u64) {
    for (position, chunk) in (0u64..).zip(message.chunks_mut(8)) {
        let word = seed.wrapping_add(position).wrapping_mul(0x9e37_79b9_7f4a_7c15) | 0x0101_0101_0101_0101;
        chunk.copy_from_slice(&word.to_le_bytes()[..chunk.len()]);
    }
}

fn compare(sent: &[u8], landed: &[u8]) -> Result<(), Fault> {
    if sent == landed {
        return Ok(());
    }
    let wrong = sent.iter().zip(landed).filter(|(sent, landed)| sent != landed).count();
    let message = format!(
        "{wrong} of a message's {} bytes arrived wrong, although the transfer succeeded. Suspect the NICs, \
         their PCIe links or the memory",
        sent.len()
    );
    Err(Fault::new(Cause::Corruption, message))
}

fn main_node(numa_maps: &str, address: u64) -> Option<NumaNode> {
    let starts_here = |line: &&str| {
        line.split(' ').next().and_then(|hex| u64::from_str_radix(hex, 16).ok()) == Some(address)
    };
    let pages = |field: &str| {
        let (node, pages) = field.strip_prefix('N')?.split_once('=')?;
        Some((pages.parse::<u64>().ok()?, NumaNode(node.parse().ok()?)))
    };
    Some(numa_maps.lines().find(starts_here)?.split(' ').filter_map(pages).max()?.1)
}

/// Blames the memlock limit where it can be the cause. Queues are pinned too, not only buffers.
pub fn pinning_failed(action: &str, error: &io::Error) -> Fault {
    let mut limit = libc::rlimit { rlim_cur: libc::RLIM_INFINITY, rlim_max: 0 };
    // SAFETY: `limit` is a valid place to write.
    unsafe { libc::getrlimit(libc::RLIMIT_MEMLOCK, &raw mut limit) };
    if limit.rlim_cur == libc::RLIM_INFINITY
        || !matches!(error.raw_os_error(), Some(libc::ENOMEM | libc::EPERM))
    {
        return failed(action, error);
    }
    let message = format!(
        "cannot {action}, with a memlock limit of {}. Raise it with `ulimit -l unlimited`, or in a pod run as \
         root with the IPC_LOCK capability",
        Size(limit.rlim_cur)
    );
    Fault::new(Cause::Memlock, message)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn missing_stale_and_shifted_bytes_are_all_noticed() {
        let message = |seed| {
            let mut bytes = vec![0; 1001];
            fill(&mut bytes, seed);
            bytes
        };
        let sent = message(7);
        assert_eq!(compare(&sent, &message(7)), Ok(()));
        assert!(compare(&sent, &[0; 1001]).unwrap_err().message.starts_with("1001 of"));
        assert!(compare(&sent, &message(1 << 40)).is_err());
        assert!(compare(&sent[..500], &sent[8..508]).is_err());
    }

    #[test]
    fn a_buffer_is_on_the_node_that_has_most_of_its_pages() {
        let maps =
            "7f00 default anon=9 N0=9\n7f10 default file=/dev/zero dirty=48 N0=2 N1=46 kernelpagesize_kB=4\n";
        assert_eq!((main_node(maps, 0x7f10), main_node(maps, 0x7f20)), (Some(NumaNode(1)), None));
    }
}
