//! Watches each rail's byte counters, to notice someone else's traffic.

use std::{
    collections::BTreeMap,
    fs,
    path::{Path, PathBuf},
    time::{Duration, Instant},
};

use crate::wire::Activity;

struct Meter {
    /// One for each direction.
    files: [PathBuf; 2],
    bytes_per_count: u64,
    last: (Instant, u64),
}

impl Meter {
    /// `None` for a rail that has no counters, or whose counters read `N/A (no PMA)`.
    fn find(sys: &Path, rail: &str) -> Option<Self> {
        let (device, port) = rail.rsplit_once(':')?;
        let device = sys.join("class/infiniband").join(device);
        let meter = |files: [PathBuf; 2], bytes_per_count| {
            Some(Self { last: (Instant::now(), read(&files)?), files, bytes_per_count })
        };
        let port = device.join("ports").join(port);
        // The port's own count 4-byte words. A software device has none, but sends through an interface.
        meter(["port_xmit_data", "port_rcv_data"].map(|name| port.join("counters").join(name)), 4).or_else(
            || {
                let interface =
                    sys.join("class/net").join(fs::read_to_string(device.join("parent")).ok()?.trim());
                meter(["tx_bytes", "rx_bytes"].map(|name| interface.join("statistics").join(name)), 1)
            },
        )
    }
}

fn read(files: &[PathBuf; 2]) -> Option<u64> {
    let count = |file| fs::read_to_string(file).ok()?.trim().parse::<u64>().ok();
    Some(count(&files[0])?.wrapping_add(count(&files[1])?))
}

pub struct Counters(BTreeMap<String, Meter>);

impl Counters {
    pub fn new(sys: &Path, rails: &[String]) -> Self {
        Self(rails.iter().filter_map(|rail| Some((rail.clone(), Meter::find(sys, rail)?))).collect())
    }

    /// How much longer these rails must be watched, for each to have been for `at_least`.
    pub fn remaining(&self, rails: &[String], at_least: Duration) -> Duration {
        let watched = rails.iter().filter_map(|rail| self.0.get(rail)).map(|meter| meter.last.0.elapsed());
        at_least.saturating_sub(watched.min().unwrap_or(at_least))
    }

    /// What has crossed a rail since this was last asked. A counter that was reset shows nothing.
    pub fn take(&mut self, rail: &str) -> Option<Activity> {
        let meter = self.0.get_mut(rail)?;
        let (then, before) = std::mem::replace(&mut meter.last, (Instant::now(), read(&meter.files)?));
        let bytes = meter.last.1.saturating_sub(before).saturating_mul(meter.bytes_per_count);
        Some(Activity { rail: rail.to_owned(), bytes, seconds: then.elapsed().as_secs_f64() })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn hardware_counts_words_software_counts_bytes_and_a_reset_counts_nothing() {
        let sys = tempfile::tempdir().unwrap();
        let write = |path: &str, text: &str| {
            let path = sys.path().join("class").join(path);
            fs::create_dir_all(path.parent().unwrap()).unwrap();
            fs::write(path, text).unwrap();
        };
        let set = |count: &str| {
            write("infiniband/mlx5_0/ports/1/counters/port_xmit_data", count);
            write("net/eth1/statistics/rx_bytes", count);
        };
        write("infiniband/mlx5_0/ports/1/counters/port_rcv_data", "5\n");
        write("infiniband/mlx5_1/ports/1/counters/port_rcv_data", "N/A (no PMA)\n");
        write("infiniband/rxe0/parent", "eth1\n");
        write("net/eth1/statistics/tx_bytes", "5\n");
        set("100\n");

        let rails = ["mlx5_0:1", "mlx5_1:1", "rxe0:1"].map(String::from);
        let mut counters = Counters::new(sys.path(), &rails);
        let mut bytes = || rails.each_ref().map(|rail| counters.take(rail).map(|seen| seen.bytes));
        set("110\n");
        assert_eq!(bytes(), [Some(40), None, Some(10)]);
        set("0\n");
        assert_eq!(bytes(), [Some(0), None, Some(0)]);
    }
}
