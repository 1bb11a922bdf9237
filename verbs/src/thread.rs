//! Pins the calling thread, and asks the kernel how it has been scheduled.

use std::{fs, io, time::Duration};

use railkeeper_core::{benchmark::Fault, cpus::CpuSet};

use crate::port::failed;

/// Room for the 8,192 CPUs that Linux supports. The C library's own set stops at 1,024.
type Mask = [u64; 128];

/// The CPUs that the calling thread may run on: its container's cpuset, less any `taskset`.
pub fn allowed_cpus() -> io::Result<CpuSet> {
    let mut mask: Mask = [0; _];
    // SAFETY: the kernel writes at most the given size.
    if unsafe { libc::sched_getaffinity(0, size_of::<Mask>(), mask.as_mut_ptr().cast()) } != 0 {
        return Err(io::Error::last_os_error());
    }
    Ok((0..64 * mask.len() as u32).filter(|cpu| mask[*cpu as usize / 64] >> (cpu % 64) & 1 == 1).collect())
}

/// Moves the calling thread to one CPU, for good.
pub fn pin(cpu: u32) -> Result<(), Fault> {
    let mut mask: Mask = [0; _];
    // A CPU that is out of range leaves the mask empty, which the kernel refuses.
    if let Some(word) = mask.get_mut(cpu as usize / 64) {
        *word = 1 << (cpu % 64);
    }
    // SAFETY: the kernel reads at most the given size.
    match unsafe { libc::sched_setaffinity(0, size_of::<Mask>(), mask.as_ptr().cast()) } {
        0 => Ok(()),
        _ => Err(failed(&format!("pin a thread to CPU {cpu}"), &io::Error::last_os_error())),
    }
}

/// How long the calling thread has spent on a run queue in all, if the kernel keeps count.
pub(crate) fn run_delay() -> Option<Duration> {
    let statistics = fs::read_to_string("/proc/thread-self/schedstat").ok()?;
    Some(Duration::from_nanos(statistics.split(' ').nth(1)?.parse().ok()?))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_pinned_thread_may_run_on_that_cpu_only() {
        let cpu = *allowed_cpus().unwrap().0.last().unwrap();
        let pinned = std::thread::spawn(move || pin(cpu).map(|()| allowed_cpus().unwrap()));
        assert_eq!(pinned.join().unwrap(), Ok(CpuSet::from_iter([cpu])));
        assert!(pin(u32::MAX).is_err());
    }
}
