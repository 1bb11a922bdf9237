//! Watches each rail's counters: to notice someone else's traffic, and as evidence for a second look.

use std::{
    collections::{BTreeMap, BTreeSet},
    path::Path,
    time::{Duration, Instant},
};

use railkeeper_core::{
    benchmark::{Length, Readings, Traffic},
    counters::Counters as Reading,
};
use railkeeper_host::Meter;

use crate::wire::Activity;

struct Watched {
    meter: Meter,
    /// Its bytes, and when they were read. `None` for a rail that counts none.
    last: Option<(Instant, u64)>,
}

fn bytes_now(meter: &Meter) -> Option<(Instant, u64)> {
    Some((Instant::now(), meter.read_bytes().bytes()?))
}

pub struct Counters(BTreeMap<String, Watched>);

/// The counters of a step's rails, at its start.
pub struct Before(BTreeMap<String, Reading>);

impl Counters {
    /// For rails of the machine whose `sys/` is under `root`.
    pub fn new(root: &Path, rails: &[String]) -> Self {
        let watch = |rail: &String| {
            let meter = Meter::of_rail(root, rail)?;
            Some((rail.clone(), Watched { last: bytes_now(&meter), meter }))
        };
        Self(rails.iter().filter_map(watch).collect())
    }

    /// How much longer these rails must be watched, for each to have been for `at_least`.
    pub fn remaining(&self, rails: &[String], at_least: Duration) -> Duration {
        let watched = rails.iter().filter_map(|rail| self.0.get(rail)?.last).map(|(then, _)| then.elapsed());
        at_least.saturating_sub(watched.min().unwrap_or(at_least))
    }

    /// What has crossed a rail since this was last asked. A counter that was reset shows nothing.
    pub fn take(&mut self, rail: &str) -> Option<Activity> {
        let watched = self.0.get_mut(rail)?;
        let (now, after) = bytes_now(&watched.meter)?;
        let (then, before) = watched.last.replace((now, after))?;
        let seconds = (now - then).as_secs_f64();
        Some(Activity { rail: rail.to_owned(), bytes: after.saturating_sub(before), seconds })
    }

    /// Each counter costs a command to the card's firmware, so a first, short look does without them.
    pub fn before<'a>(&self, traffic: &Traffic, rails: impl Iterator<Item = &'a String>) -> Before {
        let wanted = traffic.retest || traffic.length != Length::UntilPrecise;
        let rails: BTreeSet<&String> = rails.filter(|_| wanted).collect();
        Before(rails.into_iter().filter_map(|rail| Some((rail.clone(), self.read(rail)?))).collect())
    }

    pub fn after(&self, Before(before): &Before) -> BTreeMap<String, Readings> {
        let both = |(rail, before): (&String, &Reading)| {
            Some((rail.clone(), Readings { before: before.clone(), after: self.read(rail)? }))
        };
        before.iter().filter_map(both).collect()
    }

    fn read(&self, rail: &str) -> Option<Reading> {
        Some(self.0.get(rail)?.meter.read())
    }
}

#[cfg(test)]
mod tests {
    use std::fs;

    use railkeeper_core::benchmark::{Size, Test};

    use super::*;

    #[test]
    fn hardware_counts_words_software_counts_bytes_and_a_reset_counts_nothing() {
        let root = tempfile::tempdir().unwrap();
        let write = |path: &str, text: &str| {
            let path = root.path().join("sys/class").join(path);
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
        let mut counters = Counters::new(root.path(), &rails);
        let mut bytes = || rails.each_ref().map(|rail| counters.take(rail).map(|seen| seen.bytes));
        set("110\n");
        assert_eq!(bytes(), [Some(40), None, Some(10)]);
        set("0\n");
        assert_eq!(bytes(), [Some(0), None, Some(0)]);
    }

    #[test]
    fn a_retest_or_a_set_length_reads_every_counter_and_a_first_look_reads_none() {
        let root = tempfile::tempdir().unwrap();
        let port = root.path().join("sys/class/infiniband/mlx5_0/ports/1/counters");
        fs::create_dir_all(&port).unwrap();
        let rails = ["mlx5_0:1".to_owned()];
        let counters = Counters::new(root.path(), &rails);
        let errors = |traffic: Traffic| {
            fs::write(port.join("symbol_error"), "2").unwrap();
            let before = counters.before(&traffic, rails.iter());
            fs::write(port.join("symbol_error"), "9").unwrap();
            counters.after(&before).get(&rails[0])?.counted().link_errors()
        };
        let first = Test::default().traffic(Size(64));
        assert_eq!(errors(Traffic { retest: true, ..first.clone() }), Some(7));
        assert_eq!(errors(Traffic { length: Length::Messages(5), ..first.clone() }), Some(7));
        assert_eq!(errors(first), None);
    }
}
