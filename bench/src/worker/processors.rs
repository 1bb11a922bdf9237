//! Finds the physical core and the NUMA node of each CPU that a worker may use.

use std::{fs, path::Path};

use railkeeper_core::{benchmark::cores::Cpu, cpus::CpuSet, ids::NumaNode};

pub fn describe(sys: &Path, allowed: &CpuSet, preferred: &CpuSet) -> Vec<Cpu> {
    let system = sys.join("devices/system");
    let list = |path: &Path| fs::read_to_string(path).ok()?.parse::<CpuSet>().ok();
    let node = |entry: fs::DirEntry| {
        let number = entry.file_name().to_str()?.strip_prefix("node")?.parse().ok()?;
        Some((NumaNode(number), list(&entry.path().join("cpulist"))?))
    };
    let nodes: Vec<_> =
        fs::read_dir(system.join("node")).into_iter().flatten().flatten().filter_map(node).collect();
    let cpu = |&id: &u32| {
        let siblings = list(&system.join(format!("cpu/cpu{id}/topology/thread_siblings_list")));
        Cpu {
            id,
            core: siblings.and_then(|siblings| siblings.0.first().copied()).unwrap_or(id),
            numa: nodes.iter().find(|(_, cpus)| cpus.0.contains(&id)).map(|(node, _)| *node),
            preferred: preferred.0.contains(&id),
        }
    };
    allowed.0.iter().map(cpu).collect()
}
