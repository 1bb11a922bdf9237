//! Real machines' topologies, from the directory that `RAILKEEPER_CORPUS` names.
//!
//! The files are other people's, so they are not in this repository. The domains in `expected.json`
//! are model-labelled: worked out from the rule, not measured.

use std::{collections::BTreeSet, io::Write, path::PathBuf, process::Command};

use railkeeper_core::{
    contention::{Contention, Expect, Traffic},
    inventory::Inventory,
    machine::Machine,
    selector::select,
};
use serde_json::{Map, Value};

use crate::inventory;

fn corpus() -> Option<PathBuf> {
    let corpus = std::env::var_os("RAILKEEPER_CORPUS").map(|dir| PathBuf::from(dir).join("topologies"));
    if corpus.is_none() {
        // Not `eprintln!`, which the test harness would swallow.
        std::io::stderr()
            .write_all(b"skipping a test on real machines: RAILKEEPER_CORPUS is not set\n")
            .unwrap();
    }
    corpus
}

fn load(path: PathBuf) -> Machine {
    if path.extension().is_some_and(|extension| extension == "xml") {
        return railkeeper_host::load(&path).unwrap();
    }
    let unpacked = tempfile::tempdir().unwrap();
    assert!(
        Command::new("tar").arg("-xf").arg(&path).arg("-C").arg(unpacked.path()).status().unwrap().success()
    );
    let top = unpacked.path().read_dir().unwrap().next().unwrap().unwrap().path();
    railkeeper_host::load(if top.join("sys").exists() { &top } else { unpacked.path() }).unwrap()
}

#[test]
fn every_machine_has_its_expected_domains() {
    let Some(corpus) = corpus() else { return };
    let expected: Map<String, Value> =
        serde_json::from_slice(&std::fs::read(corpus.join("expected.json")).unwrap()).unwrap();
    assert!(!expected.is_empty());
    for (file, expected) in expected {
        let found: BTreeSet<BTreeSet<String>> = (inventory(&load(corpus.join(&file))).domains.iter())
            .map(|domain| domain.rails.iter().map(|rail| rail.pci.to_string()).collect())
            .collect();
        assert_eq!(found, serde_json::from_value(expected["domains"].clone()).unwrap(), "{file}");
    }
}

#[test]
fn the_default_choice_takes_the_compute_rails_of_real_machines() {
    let Some(corpus) = corpus() else { return };
    for (file, rails, host_domains, gpu_domains) in [
        ("nccl/dgx-a100.xml", 8, 4, 8),
        ("nccl/azure-ndv4.xml", 8, 4, 8),
        ("nccl/oci-h100.xml", 16, 8, 8),
        ("hwloc/aws-p5.xml", 32, 8, 32),
        ("hwloc/aws-p6-b200.xml", 8, 4, 8),
        ("hwloc/azure-hbv4.xml", 1, 1, 1),
        ("hwloc/lenovo-h200.xml", 4, 4, 4),
    ] {
        let machine = load(corpus.join(file));
        for (traffic, domains) in [(Traffic::Host, host_domains), (Traffic::Gpu, gpu_domains)] {
            let inventory =
                Inventory::of(&machine, &Contention { traffic, ..Default::default() }, &Expect::default());
            let selected = select(None, &inventory);
            let found: BTreeSet<_> = selected.iter().map(|id| &inventory.rail(*id).unwrap().domain).collect();
            assert_eq!((selected.len(), found.len()), (rails, domains), "{file} with {traffic:?} traffic");
        }
    }
}

#[test]
fn a_capture_without_a_pci_tree_still_lists_its_ports() {
    let Some(corpus) = corpus() else { return };
    for (file, ports) in [("sysfs/gpud-h100.tar.gz", 9), ("sysfs/node-exporter.tar.gz", 3)] {
        let machine = load(corpus.join(file));
        assert_eq!((machine.ports.len(), machine.other_ports.len()), (0, ports), "{file}");
    }
}
