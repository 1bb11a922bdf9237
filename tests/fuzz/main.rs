//! No damaged input may panic one of our parsers, or the code that uses what it accepts.
//!
//! `FUZZ_ROUNDS` and `FUZZ_SEED` change the run. It is meant for a debug build, where an overflow panics too.

mod mutate;

use std::{fmt::Debug, fs, panic, path::Path, str::FromStr};

use fastrand::Rng;
use k8s_openapi::serde::{Serialize, de::DeserializeOwned};
use railkeeper_bench::Results;
use railkeeper_core::{
    allocation::{Allocator, Layout, NodeReport},
    benchmark::{Needs, Size, Span},
    cpus::CpuSet,
    fabric::ibnetdiscover,
    ids::{PciAddress, RailId},
    import::{self, Notes, Source},
    inventory::Inventory,
    machine::{Machine, builder},
    planes::planes,
};
use railkeeper_crds::{RailBenchmarkSpec, RailPolicySpec};
use railkeeper_tests::lab::setting;
use serde_json::{Value, from_slice, from_value, json};

/// `accepts` must accept each sample as it is, or its mutants would prove little.
fn fuzz(name: &str, samples: &[impl AsRef<[u8]>], accepts: fn(&[u8]) -> Option<()>) {
    let (seed, rounds) = (setting("FUZZ_SEED", 1), setting("FUZZ_ROUNDS", 300));
    assert!(samples.iter().all(|sample| accepts(sample.as_ref()).is_some()), "{name} refuses a sample");
    let (mut random, mut accepted) = (Rng::with_seed(seed), 0);
    for sample in samples.iter().cycle().take(rounds as usize) {
        let input = mutate::mutate(sample.as_ref(), &mut random);
        let Ok(outcome) = panic::catch_unwind(|| accepts(&input)) else {
            let path = Path::new(env!("CARGO_TARGET_TMPDIR")).join(format!("fuzz-{name}"));
            fs::write(&path, input).unwrap();
            panic!("with FUZZ_SEED={seed}, the input in {} caused that panic", path.display());
        };
        accepted += usize::from(outcome.is_some());
    }
    println!("{name}: {accepted} of {rounds} inputs were accepted");
}

fn text(bytes: &[u8]) -> Option<&str> {
    str::from_utf8(bytes).ok()
}

fn serve(machine: &Machine, policy: &RailPolicySpec) -> Option<()> {
    let layout = Layout::new(Inventory::of(machine, &policy.contention, &policy.expect), &policy.pools);
    let planes = planes(&layout.selected, &layout.inventory, &policy.planes);
    NodeReport::of(&Allocator { layout, ..Allocator::default() }, &planes);
    Some(())
}

/// The specs of one kind in `examples/`, as JSON with a field on each line.
fn specs(kind: &str) -> Vec<String> {
    let files = fs::read_dir(concat!(env!("CARGO_MANIFEST_DIR"), "/../examples")).unwrap();
    let mut paths: Vec<_> = files.map(|file| file.unwrap().path()).collect();
    paths.sort();
    let read = |path| serde_saphyr::from_multiple::<Value>(&fs::read_to_string(path).unwrap()).unwrap();
    let of_kind = paths.iter().flat_map(read).filter(|object| object["kind"] == kind);
    of_kind.map(|object| format!("{:#}", object["spec"])).collect()
}

#[test]
fn topology_files() {
    let samples = [
        include_str!("../../host/tests/fixtures/hwloc.xml"),
        include_str!("../../host/tests/fixtures/nccl.xml"),
    ];
    fuzz("topology", &samples, |bytes| {
        serve(&railkeeper_host::parse(text(bytes)?).ok()?, &from_value(json!({})).unwrap())
    });
}

#[test]
fn policies() {
    fuzz("policy", &specs("RailPolicy"), |bytes| {
        serve(
            &builder::lab(),
            &from_slice(bytes).ok().filter(|policy: &RailPolicySpec| policy.check().is_ok())?,
        )
    });
}

#[test]
fn benchmarks() {
    fuzz("benchmark", &specs("RailBenchmark"), |bytes| {
        let spec: RailBenchmarkSpec = from_slice(bytes).ok()?;
        spec.check().ok().map(|()| _ = Needs::of(&spec.tests))
    });
}

#[test]
fn other_plugins_configuration() {
    let selectors =
        json!({"vendors": ["15b3"], "pfNames": ["ens1f0#0-3,7"], "pKeys": ["0x8001"], "isRdma": true});
    let samples = [
        json!({"configList": [{"resourceName": "a", "rdmaHcaMax": 63, "selectors": {"ifNames": ["ib0", "ib1"]}}]}),
        json!({"resourceList": [{"resourceName": "a", "selectors": selectors}, {"resourceName": "b", "selectors": [selectors]}]}),
    ];
    fuzz("import", &samples.map(|sample| format!("{sample:#}")), |bytes| {
        let source = Source { configuration: from_slice::<Value>(bytes).ok()?.into(), ..Source::default() };
        import::policies(&[source], "fuzz", &mut Notes::default()).ok().map(drop)
    });
}

#[test]
fn ibnetdiscover_output() {
    let sample = r#"Switch 65 "S-00000000000000a1" # "MF0;leaf-1:MQM9700/U1" enhanced port 0 lid 5 lmc 0
[1] "H-0000000000000010"[1](11) # "a mlx5_0" lid 7 4xNDR
[2][ext 2] "H-0000000000000020"[1](21) # "b HCA-1" lid 8 4xNDR
[33] "S-00000000000000b1"[1] # "spine" lid 3 4xNDR
Switch 65 "S-00000000000000b1" # "spine" base port 0 lid 3 lmc 0
[1] "S-00000000000000a1"[33] # "MF0;leaf-1:MQM9700/U1" lid 5 4xNDR"#;
    fuzz("ibnetdiscover", &[sample], |bytes| ibnetdiscover::parse(text(bytes)?).ok().map(drop));
}

#[test]
fn stored_results() {
    let packed = include_bytes!("../../bench/samples/results-v1.bin");
    fuzz("packed-results", &[packed], |bytes| Results::from_bytes(bytes).ok().map(drop));
    // Damage to the compressed form seldom gets past its checksum.
    fuzz("results", &[json!(Results::from_bytes(packed).unwrap()).to_string()], |bytes| {
        from_slice(bytes).ok().map(|results: Results| _ = (results.headline(), results.summary()))
    });
}

fn reads_back<T: FromStr + Serialize + DeserializeOwned + PartialEq + Debug>(bytes: &[u8]) -> Option<()> {
    let value: T = text(bytes)?.parse().ok()?;
    assert_eq!(from_value::<T>(json!(value)).unwrap(), value);
    Some(())
}

#[test]
fn words() {
    fuzz("size", &["64Ki", "2", "1Mi"], reads_back::<Size>);
    fuzz("span", &["10s", "24h", "500ms"], reads_back::<Span>);
    fuzz("cpus", &["0-3,8,10-11"], reads_back::<CpuSet>);
    fuzz("address", &["0000:43:00.0"], reads_back::<PciAddress>);
    fuzz("rail", &[builder::rail("43:00.0").to_string()], reads_back::<RailId>);
}
