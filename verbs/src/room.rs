//! Reads how much more memory this process may pin.

use std::{fs, path::Path};

use railkeeper_core::benchmark::patterns::window::Room;

use crate::memory::memlock_limit;

const CAP_IPC_LOCK: u32 = 14;

pub fn room() -> Room {
    under(Path::new("/"), memlock_limit())
}

fn under(root: &Path, memlock: Option<u64>) -> Room {
    let read = |path: &Path| fs::read_to_string(root.join(path)).unwrap_or_default();
    let number = |text: &str, name: &str| field(text, name)?.parse::<u64>().ok();
    let left = |group: &Path, limit: &str, used: [&str; 2]| {
        let (limit, statistics) = (read(&group.join(limit)), read(&group.join("memory.stat")));
        // The page cache would give way, so it does not count.
        let used: u64 = used.into_iter().filter_map(|name| number(&statistics, name)).sum();
        Some(limit.trim().parse::<u64>().ok()?.saturating_sub(used))
    };
    let tightest = |line: &str| {
        let (controllers, path) = line.split_once(':')?.1.split_once(":/")?;
        let (mount, limit, used) = match controllers {
            "" => ("sys/fs/cgroup", "memory.max", ["anon", "shmem"]),
            "memory" => ("sys/fs/cgroup/memory", "memory.limit_in_bytes", ["total_rss", "total_shmem"]),
            _ => return None,
        };
        Path::new(path).ancestors().filter_map(|group| left(&Path::new(mount).join(group), limit, used)).min()
    };
    let status = read(Path::new("proc/self/status"));
    let capabilities = field(&status, "CapEff:").and_then(|hex| u64::from_str_radix(hex, 16).ok());
    Room {
        node: number(&read(Path::new("proc/meminfo")), "MemAvailable:").map(|kibibytes| kibibytes << 10),
        cgroup: read(Path::new("proc/self/cgroup")).lines().filter_map(tightest).min(),
        memlock: memlock.filter(|_| capabilities.unwrap_or(0) >> CAP_IPC_LOCK & 1 == 0),
    }
}

/// The word that follows a name.
fn field<'a>(text: &'a str, name: &str) -> Option<&'a str> {
    text.split_whitespace().skip_while(|word| *word != name).nth(1)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_tightest_cgroup_counts_and_a_capability_lifts_the_memlock_limit() {
        let root = tempfile::tempdir().unwrap();
        let write = |path: &str, text: &str| {
            let path = root.path().join(path);
            fs::create_dir_all(path.parent().unwrap()).unwrap();
            fs::write(path, text).unwrap();
        };
        write("proc/meminfo", "MemTotal: 9 kB\nMemAvailable:    2 kB\n");
        write("proc/self/cgroup", "0::/jobs/one\n");
        write("sys/fs/cgroup/jobs/one/memory.max", "max\n");
        write("sys/fs/cgroup/jobs/memory.max", "1000\n");
        write("sys/fs/cgroup/jobs/memory.stat", "anon 100\nfile 700\nshmem 50\n");
        assert_eq!(
            under(root.path(), Some(64)),
            Room { node: Some(2048), cgroup: Some(850), memlock: Some(64) }
        );

        write("proc/self/status", "CapPrm:\t0\nCapEff:\t0000000000004000\n");
        write("proc/self/cgroup", "5:cpu,cpuacct:/job\n4:memory:/job\n");
        write("sys/fs/cgroup/memory/job/memory.limit_in_bytes", "500\n");
        assert_eq!(under(root.path(), Some(64)), Room { node: Some(2048), cgroup: Some(500), memlock: None });
    }
}
