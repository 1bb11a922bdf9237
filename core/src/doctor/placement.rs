//! Whether a job's threads run near its NICs: the kubelet's policies on a host, and their result in a pod.

use super::{Facts, Notes, Status::*, name};
use crate::machine::Port;

const WHERE: &str = "in the kubelet's configuration";

pub fn kubelet(facts: &Facts, notes: &mut Notes) {
    let kubelet = match &facts.kubelet {
        None => return,
        Some(Err(problem)) => return notes.add(Unknown, problem, "run this as root on the host"),
        Some(Ok(kubelet)) => kubelet,
    };
    let (cpu, topology) = (&kubelet.cpu_policy, &kubelet.topology_policy);
    if cpu != "static" {
        let fix = format!(
            "drain the node, set `cpuManagerPolicy: static` and `reservedSystemCPUs` {WHERE}, delete its \
             cpu_manager_state file, and restart it"
        );
        notes.add(
            Warning,
            format!("the CPU manager's policy is {cpu}, so polling threads share cores with other pods"),
            fix,
        );
    }
    if topology == "none" && facts.numa_nodes > 1 {
        let fix = format!(
            "set `topologyManagerPolicy: best-effort` {WHERE}, and restart it. single-numa-node is stricter, and \
             refuses pods that take the whole node"
        );
        notes.add(
            Warning,
            "the Topology Manager's policy is none, so a pod's cores may be far from its NICs",
            fix,
        );
    }
    notes.or_passed(format!("the CPU manager's policy is {cpu}, and the Topology Manager's is {topology}"));
}

pub fn cpus(facts: &Facts, notes: &mut Notes) {
    let Some(allowed) = facts.own.as_ref().map(|own| &own.cpus).filter(|_| facts.in_pod) else { return };
    let is_far = |port: &Port| {
        let local = &facts.machine.pci.get(&port.id.pci)?.local_cpus.0;
        (!local.is_empty()).then(|| local.is_disjoint(&allowed.0))
    };
    let far = facts.ports().filter(|port| is_far(port) == Some(true)).map(name);
    let fix = format!(
        "set `topologyManagerPolicy: best-effort` or a stricter one {WHERE}, or ask for cores on each NUMA node"
    );
    notes.add_for(
        Warning,
        far,
        &format!("none of this container's CPUs ({allowed}) is on its NUMA node"),
        &fix,
    );
    if facts.ports().any(|port| is_far(port).is_some()) {
        notes.or_passed(format!("this container's CPUs ({allowed}) include some near each rail"));
    }
}
