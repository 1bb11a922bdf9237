//! The node agent: how fast it answers, what it costs at rest, and what its placement is worth.

mod arrivals;
mod guest;
mod socket;

use std::{env, fs, path::PathBuf, process::Command, time::Instant};

use railkeeper_tests::lab;

use crate::{Row, quantile, under};

pub fn run() -> Vec<Row> {
    let mut rows = socket::run();
    match corpus() {
        Some(files) => {
            rows.push(topo(&files));
            rows.extend(arrivals::run(&files));
        }
        None => println!("Skipping the rows on real machines: RAILKEEPER_CORPUS is not set."),
    }
    rows.extend(guest::run());
    rows
}

fn corpus() -> Option<Vec<PathBuf>> {
    let root = PathBuf::from(env::var_os("RAILKEEPER_CORPUS")?).join("topologies");
    let entries = ["hwloc", "nccl"].into_iter().flat_map(|kind| fs::read_dir(root.join(kind)).unwrap());
    let mut files: Vec<PathBuf> = entries.map(|entry| entry.unwrap().path()).collect();
    files.sort();
    Some(files)
}

fn topo(files: &[PathBuf]) -> Row {
    let largest = files.iter().max_by_key(|file| file.metadata().unwrap().len()).unwrap();
    let time = |_| {
        let start = Instant::now();
        let ran = Command::new(lab::repository().join("target/release/railkeeper"))
            .args(["topo", "--from"])
            .arg(largest)
            .output();
        assert!(ran.unwrap().status.success());
        start.elapsed().as_secs_f64() * 1e3
    };
    let times: Vec<f64> = (0..21).map(time).collect();
    under(
        format!("topo --from {}, median", largest.file_name().unwrap().display()),
        "ms",
        quantile(&times, 0.5),
        50.0,
    )
}
