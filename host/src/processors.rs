//! Finds a machine's cores, and the CPUs of its NUMA nodes.

use std::{
    collections::{BTreeMap, BTreeSet},
    path::Path,
};

use railkeeper_core::{
    benchmark::cores::Cpu,
    cpus::CpuSet,
    ids::NumaNode,
    machine::{Machine, Role},
};

use crate::{Error, sysfs::Dir};

struct Processors {
    cores: BTreeSet<CpuSet>,
    nodes: BTreeMap<NumaNode, CpuSet>,
}

/// Adds the cores, and gives local CPUs to each NIC for which the kernel lists none.
pub fn add_to(machine: &mut Machine, root: &Path) -> Result<(), Error> {
    let Processors { cores, nodes } = match root {
        #[cfg(feature = "live")]
        root if root == Path::new("/") => live()?,
        root => captured(root),
    };
    for function in machine.pci.values_mut() {
        if function.role == Role::Nic && function.local_cpus.0.is_empty() {
            function.local_cpus =
                function.numa.and_then(|node| nodes.get(&node)).cloned().unwrap_or_default();
        }
    }
    machine.cores = cores.into_iter().collect();
    Ok(())
}

/// hwloc knows each architecture's quirks, and gives a node that has no CPUs its nearest ones.
#[cfg(feature = "live")]
fn live() -> Result<Processors, Error> {
    use hwlocality::{
        Topology,
        object::{TopologyObject, types::ObjectType},
        topology::builder::BuildFlags,
    };

    // The agent's own cgroup may allow it one CPU, and it describes them all.
    let flags =
        BuildFlags::INCLUDE_DISALLOWED | BuildFlags::DONT_CHANGE_BINDING | BuildFlags::IGNORE_CPU_KINDS;
    let builder = Topology::builder().with_flags(flags).map_err(|error| Error::Hwloc(error.to_string()))?;
    let topology = builder.build().map_err(|error| Error::Hwloc(error.to_string()))?;
    let cpus = |object: &TopologyObject| -> Option<CpuSet> {
        Some(object.cpuset()?.iter_set().filter_map(|cpu| u32::try_from(usize::from(cpu)).ok()).collect())
    };
    let mut cores: BTreeSet<CpuSet> = topology.objects_with_type(ObjectType::Core).filter_map(cpus).collect();
    if cores.is_empty() {
        cores = topology.objects_with_type(ObjectType::PU).filter_map(cpus).collect();
    }
    let nodes = topology
        .objects_with_type(ObjectType::NUMANode)
        .filter_map(|node| Some((NumaNode(node.os_index()?.try_into().ok()?), cpus(node)?)))
        .collect();
    Ok(Processors { cores, nodes })
}

/// The physical core and the NUMA node of each CPU that a worker may use.
pub fn cpus(root: &Path, allowed: &CpuSet, preferred: &CpuSet) -> Vec<Cpu> {
    let Processors { cores, nodes } = captured(root);
    let cpu = |&id: &u32| Cpu {
        id,
        core: cores
            .iter()
            .find(|core| core.0.contains(&id))
            .and_then(|core| core.0.first().copied())
            .unwrap_or(id),
        numa: nodes.iter().find(|(_, cpus)| cpus.0.contains(&id)).map(|(node, _)| *node),
        preferred: preferred.0.contains(&id),
    };
    allowed.0.iter().map(cpu).collect()
}

/// hwloc takes another root only from the process's environment, which is not ours to change.
fn captured(root: &Path) -> Processors {
    let system = Dir::new(root.join("sys/devices/system"));
    let cpus = system.join("cpu").entries().into_iter();
    let nodes = system.join("node").entries().into_iter();
    Processors {
        cores: cpus.filter_map(|cpu| cpu.value("topology/thread_siblings_list")).collect(),
        nodes: nodes
            .filter_map(|node| {
                Some((NumaNode(node.name().strip_prefix("node")?.parse().ok()?), node.value("cpulist")?))
            })
            .collect(),
    }
}

#[cfg(all(test, feature = "live"))]
mod tests {
    use super::*;

    #[test]
    fn hwloc_sees_every_online_cpu_whatever_the_cgroup_allows() {
        let online: CpuSet = Dir::new("/sys/devices/system/cpu".into()).value("online").unwrap();
        let seen: CpuSet = live().unwrap().cores.into_iter().flat_map(|core| core.0).collect();
        assert_eq!(seen, online);
    }
}
