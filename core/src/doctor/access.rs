//! Whether a process can use RDMA at all: modules, device nodes and locked memory.

use super::{Facts, Notes, Opening, Status::*, name};
use crate::{benchmark::Size, machine::RDMA_CM};

/// Network drivers, each with the module that adds RDMA to it.
const DRIVERS: [(&str, &str); 5] = [
    ("mlx5_core", "mlx5_ib"),
    ("mlx4_core", "mlx4_ib"),
    ("bnxt_en", "bnxt_re"),
    ("ice", "irdma"),
    ("ionic", "ionic_rdma"),
];

/// Less than the buffers of any real job.
const LEAST_MEMLOCK: u64 = 1 << 30;

fn load(module: &str) -> String {
    format!("on the host: modprobe {module} && echo {module} >>/etc/modules-load.d/rdma.conf")
}

pub fn modules(facts: &Facts, notes: &mut Notes) {
    let machine = &facts.machine;
    if machine.ports.is_empty() && machine.other_ports.is_empty() {
        let lacking = DRIVERS
            .iter()
            .filter(|(net, rdma)| facts.modules.contains(*net) && !facts.modules.contains(*rdma));
        for (net, rdma) in lacking {
            notes.add(
                Failed,
                format!("there is no RDMA device: {net} is loaded, and {rdma} is not"),
                load(rdma),
            );
        }
        if notes.0.is_empty() {
            let fix = match machine.exclusive_namespaces {
                true => {
                    "devices are exclusive to a network namespace here: give the pod one through the RDMA CNI"
                }
                false => "check that `lspci -k` shows the NIC with a driver, and read `dmesg`",
            };
            notes.add(Failed, "there is no RDMA device", fix);
        }
        return;
    }
    let without_verbs = machine.ports.iter().filter(|port| port.verbs_node.is_none()).map(name);
    notes.add_for(Failed, without_verbs, "no verbs device, so no program can open it", &load("ib_uverbs"));
    if !machine.rdma_cm {
        notes.add(
            Warning,
            "there is no rdma_cm, which libfabric and many MPIs connect through",
            load("rdma_ucm"),
        );
    }
    notes.or_passed("the driver, ib_uverbs and rdma_ucm are loaded");
}

pub fn device_nodes(facts: &Facts, notes: &mut Notes) {
    let Some(nodes) = facts.device_nodes.as_ref().filter(|nodes| !nodes.is_empty()) else { return };
    let those = |opening| nodes.iter().filter(move |(_, found)| **found == opening).map(|(path, _)| path);
    if !facts.in_pod {
        let fix = "run `udevadm trigger`, and check that /dev is a devtmpfs. In a container, pass them with --device";
        notes.add_for(Failed, those(Opening::Missing), "not there", fix);
    } else if facts.ports().next().is_none() {
        let fix = "add a resource, such as `railkeeper.dev/heavy: 1`, to this container's limits";
        notes.add(Failed, "this container was given no rail", fix);
    } else if facts.opening(RDMA_CM) == Some(Opening::Missing) {
        let fix = "create the pod again, now that the host has it";
        notes.add(Warning, format!("{RDMA_CM} is on the host, and not in this container"), fix);
    }
    let fix = "install rdma-core's udev rules on the host, which make them mode 0666";
    notes.add_for(Failed, those(Opening::Denied), "this user may not open it", fix);
    let fix = "request a rail in the container's limits: mounting the device node does not allow its use";
    notes.add_for(Failed, those(Opening::Forbidden), "the container's cgroup forbids it", fix);
    let usable = facts.ports().filter(|port| port.verbs_node.is_some()).map(name);
    notes.or_passed(format!("{} can be opened", usable.collect::<Vec<_>>().join(", ")));
}

pub fn memlock(facts: &Facts, notes: &mut Notes) {
    let in_the_runtime = |runtime: &str| {
        format!(
            "set LimitMEMLOCK=infinity in {runtime}'s systemd unit, restart it, and create the pods again"
        )
    };
    let too_low = |limit: Option<u64>| limit.filter(|limit| *limit < LEAST_MEMLOCK).map(Size);
    let Some(own) = &facts.own else { return };
    if let Some(limit) = too_low(own.memlock).filter(|_| !own.has_ipc_lock) {
        let (why, fix) = match (facts.in_pod, own.may_have_ipc_lock) {
            (true, true) => (
                ", and IPC_LOCK does nothing for a user other than root",
                in_the_runtime("the container runtime"),
            ),
            (true, false) => (
                "",
                in_the_runtime("the container runtime") + "; or run as root with the IPC_LOCK capability",
            ),
            (false, _) => {
                ("", "add `* - memlock unlimited` to /etc/security/limits.conf, and log in again".to_owned())
            }
        };
        notes.add(Failed, format!("only {limit} of memory can be registered{why}"), fix);
    }
    if let Some((runtime, limit)) =
        facts.runtime.as_ref().and_then(|(name, process)| Some((name, too_low(process.memlock)?)))
    {
        let message = format!(
            "containers inherit a limit of {limit} from {runtime}, unless they are root with IPC_LOCK"
        );
        notes.add(Warning, message, in_the_runtime(runtime));
    }
    notes.or_passed(match own.memlock.filter(|_| !own.has_ipc_lock) {
        Some(limit) => format!("{} GiB of memory can be registered", limit >> 30),
        None => "any amount of memory can be registered".to_owned(),
    });
}
