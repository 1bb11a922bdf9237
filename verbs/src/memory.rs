//! Memory that NICs may read and write: a mapping, and the regions in which it is registered.

use std::{fs, io, marker::PhantomData, ops::Range, ptr, slice};

use railkeeper_core::{
    benchmark::{Cause, Fault, Size},
    ids::NumaNode,
};

use crate::{
    port::{Port, failed},
    sys::{self, Owned},
};

const HUGE_PAGE: usize = 2 << 20;
pub const READ_WRITE: u32 =
    sys::IBV_ACCESS_LOCAL_WRITE | sys::IBV_ACCESS_REMOTE_WRITE | sys::IBV_ACCESS_REMOTE_READ;

/// A NIC may write to this at any time, so no reference into it exists while that can happen.
pub struct Memory<'a> {
    regions: Vec<Owned<sys::ibv_mr>>,
    start: *mut u8,
    length: usize,
    ports: PhantomData<&'a Port>,
}

impl<'a> Memory<'a> {
    /// Zeroed, and already faulted in. Call it on the pinned thread: containers may not use `mbind`, so first
    /// touch decides the NUMA node.
    pub fn new(size: Size, huge_pages: bool) -> Result<Self, Fault> {
        let length = (size.0 as usize).next_multiple_of(if huge_pages { HUGE_PAGE } else { 1 });
        let huge = if huge_pages { libc::MAP_HUGETLB | libc::MAP_HUGE_2MB } else { 0 };
        // A shared mapping is never merged with its neighbours, so it has its own line in numa_maps.
        let flags = libc::MAP_SHARED | libc::MAP_ANONYMOUS | libc::MAP_POPULATE | huge;
        // SAFETY: a new anonymous mapping overlaps nothing.
        let start =
            unsafe { libc::mmap(ptr::null_mut(), length, libc::PROT_READ | libc::PROT_WRITE, flags, -1, 0) };
        if start != libc::MAP_FAILED {
            return Ok(Self { regions: Vec::new(), start: start.cast(), length, ports: PhantomData });
        }
        let error = io::Error::last_os_error();
        if !huge_pages {
            return Err(failed(&format!("allocate {size}"), &error));
        }
        let message = format!(
            "cannot get {size} of 2 MiB huge pages: {error}. Reserve some (vm.nr_hugepages), or do without"
        );
        Err(Fault::new(Cause::SetupFailed, message))
    }

    /// Adds a region for all of it. Regions are numbered from 0, in the order added.
    pub fn register(&mut self, port: &'a Port, access: u32) -> Result<(), Fault> {
        let action = format!("register {}", Size(self.length as u64));
        self.register_part(port, 0..self.length, access).map_err(|error| pinning_failed(&action, &error))
    }

    pub fn register_part(&mut self, port: &'a Port, part: Range<usize>, access: u32) -> io::Result<()> {
        let start = self.at(part.clone());
        // SAFETY: the range is mapped, and stays so until the region has been dropped.
        let region = unsafe {
            let region =
                sys::ibv_reg_mr_iova2(port.pd.as_ptr(), start.cast(), part.len(), start as u64, access);
            Owned::new(region, sys::ibv_dereg_mr)?
        };
        self.regions.push(region);
        Ok(())
    }

    #[inline]
    fn at(&self, part: Range<usize>) -> *mut u8 {
        assert!(part.start <= part.end && part.end <= self.length);
        self.start.wrapping_add(part.start)
    }

    pub fn address(&self) -> u64 {
        self.start as u64
    }

    pub fn rkeys(&self) -> Vec<u32> {
        // SAFETY: each region is alive, and its keys never change.
        self.regions.iter().map(|region| unsafe { (*region.as_ptr()).rkey }).collect()
    }

    /// Names some bytes in a request, to the device of that region.
    #[inline]
    pub fn entry(&self, region: usize, offset: usize, length: usize) -> sys::ibv_sge {
        // SAFETY: the region is alive, and its keys never change.
        let lkey = unsafe { (*self.regions[region].as_ptr()).lkey };
        sys::ibv_sge { addr: self.at(offset..offset + length) as u64, length: length as u32, lkey }
    }

    /// Reads a byte or a word, which the NIC may be writing.
    #[inline]
    pub fn load<T: Copy + Into<u64>>(&self, offset: usize) -> T {
        let place = self.at(offset..offset + size_of::<T>()).cast::<T>();
        assert!(place.is_aligned());
        // SAFETY: it is within the mapping and aligned, and any bits are a valid integer.
        unsafe { place.read_volatile() }
    }

    #[inline]
    pub fn store<T: Copy + Into<u64>>(&self, offset: usize, value: T) {
        let place = self.at(offset..offset + size_of::<T>()).cast::<T>();
        assert!(place.is_aligned());
        // SAFETY: it is within the mapping, and aligned.
        unsafe { place.write_volatile(value) }
    }

    /// # Safety
    /// Nothing may write to these bytes while the slice lives.
    pub unsafe fn bytes(&self, offset: usize, length: usize) -> &[u8] {
        // SAFETY: they are within the mapping, and the caller vouches for the rest.
        unsafe { slice::from_raw_parts(self.at(offset..offset + length), length) }
    }

    /// For filling it, before it is registered.
    pub fn bytes_mut(&mut self) -> &mut [u8] {
        assert!(self.regions.is_empty());
        // SAFETY: this is the whole mapping, and no NIC knows of it.
        unsafe { slice::from_raw_parts_mut(self.start, self.length) }
    }

    /// The node that holds most of its pages. The system calls that would tell are closed to containers.
    pub fn numa(&self) -> Option<NumaNode> {
        main_node(&fs::read_to_string("/proc/self/numa_maps").ok()?, self.address())
    }
}

impl Drop for Memory<'_> {
    fn drop(&mut self) {
        self.regions.clear();
        // SAFETY: this is exactly what `new` mapped, and no reference into it outlives `self`.
        unsafe { libc::munmap(self.start.cast(), self.length) };
    }
}

/// Bytes that depend on the seed and on their position. None is zero, so each shows that it arrived.
pub fn fill(message: &mut [u8], seed: u64) {
    for (position, chunk) in (0u64..).zip(message.chunks_mut(8)) {
        let word = seed.wrapping_add(position).wrapping_mul(0x9e37_79b9_7f4a_7c15) | 0x0101_0101_0101_0101;
        chunk.copy_from_slice(&word.to_le_bytes()[..chunk.len()]);
    }
}

pub fn compare(sent: &[u8], landed: &[u8]) -> Result<(), Fault> {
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

pub fn memlock_limit() -> Option<u64> {
    let mut limit = libc::rlimit { rlim_cur: libc::RLIM_INFINITY, rlim_max: 0 };
    // SAFETY: `limit` is a valid place to write.
    unsafe { libc::getrlimit(libc::RLIMIT_MEMLOCK, &raw mut limit) };
    (limit.rlim_cur != libc::RLIM_INFINITY).then_some(limit.rlim_cur)
}

/// Blames the memlock limit where it can be the cause. Queues are pinned too, not only buffers.
pub fn pinning_failed(action: &str, error: &io::Error) -> Fault {
    let fits = matches!(error.raw_os_error(), Some(libc::ENOMEM | libc::EPERM));
    let Some(limit) = memlock_limit().filter(|_| fits) else { return failed(action, error) };
    let message = format!(
        "cannot {action}, with a memlock limit of {}. Raise it with `ulimit -l unlimited`, or in a pod run as \
         root with the IPC_LOCK capability",
        Size(limit)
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
