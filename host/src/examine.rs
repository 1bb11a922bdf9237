//! Gathers what `doctor` examines, beyond the machine itself.

use std::{
    fs::{self, File},
    io::ErrorKind,
    path::Path,
};

use railkeeper_core::{
    benchmark::gid::{Gid, Kind},
    doctor::{Facts, Link, Opening, Process},
    machine::{RDMA_CM, Role},
};

use crate::{
    Error,
    sysfs::{Dir, pci, status},
};

const CAP_IPC_LOCK: u32 = 14;
const EPERM: i32 = 1;

/// The facts that are in `sys/`, `proc/` and `dev/` under `root`. It opens each device node, and closes it at once.
pub fn facts(root: &Path) -> Result<Facts, Error> {
    let machine = crate::devices(root)?;
    let sys = Dir::new(root.join("sys"));
    let function = |address| sys.join(format!("bus/pci/devices/{address}"));
    let functions = || machine.pci.keys().map(|address| (*address, function(*address)));
    let nodes = (machine.ports.iter().filter_map(|port| port.verbs_node.clone()))
        .chain(machine.rdma_cm.then(|| RDMA_CM.to_owned()));
    let is_translated = |dir: &Dir| dir.text("iommu_group/type").is_some_and(|kind| kind.starts_with("DMA"));
    let runtime = |name: &str| Some((name.to_owned(), process(&find_process(root, name)?)?));
    let numa_nodes = sys.join("devices/system/node").entries();
    Ok(Facts {
        modules: sys.join("module").entries().iter().map(|module| module.name().to_owned()).collect(),
        device_nodes: root
            .join("dev")
            .exists()
            .then(|| nodes.map(|node| (node.clone(), open(root, &node))).collect()),
        own: process(&Dir::new(root.join("proc/self"))),
        runtime: ["containerd", "crio"].into_iter().find_map(runtime),
        gids: machine
            .ports
            .iter()
            .filter_map(|port| Some((port.id, gids(&status::directory(&sys, port))?)))
            .collect(),
        links: functions().filter_map(|(address, dir)| Some((address, link(&dir)?))).collect(),
        redirects: functions()
            .filter(|(address, _)| machine.role(*address).is_some_and(Role::is_bridge))
            .filter_map(|(address, dir)| {
                Some((address, redirects(&fs::read(dir.path().join("config")).ok()?)?))
            })
            .collect(),
        translated: functions().filter(|(_, dir)| is_translated(dir)).map(|(address, _)| address).collect(),
        numa_nodes: numa_nodes.iter().filter(|node| node.text("cpulist").is_some()).count(),
        machine,
        ..Facts::default()
    })
}

/// The arguments of the process that has this name, if one is running and can be seen.
pub fn arguments_of(root: &Path, name: &str) -> Option<Vec<String>> {
    let line = fs::read(find_process(root, name)?.path().join("cmdline")).ok()?;
    Some(String::from_utf8_lossy(&line).split('\0').skip(1).map(str::to_owned).collect())
}

fn find_process(root: &Path, name: &str) -> Option<Dir> {
    Dir::new(root.join("proc"))
        .entries()
        .into_iter()
        .find(|process| process.text("comm").as_deref() == Some(name))
}

fn process(dir: &Dir) -> Option<Process> {
    let (limits, status) = (dir.text("limits")?, fs::read_to_string(dir.path().join("status")).ok()?);
    let field = |text: &str, name| {
        Some(text.lines().find_map(|line| line.strip_prefix(name))?.split_whitespace().next()?.to_owned())
    };
    let has_ipc_lock =
        |set| Some(u64::from_str_radix(&field(&status, set)?, 16).ok()? >> CAP_IPC_LOCK & 1 == 1);
    Some(Process {
        memlock: field(&limits, "Max locked memory")?.parse().ok(),
        has_ipc_lock: has_ipc_lock("CapEff:")?,
        may_have_ipc_lock: has_ipc_lock("CapBnd:")?,
        cpus: field(&status, "Cpus_allowed_list:")?.parse().ok()?,
    })
}

fn open(root: &Path, node: &str) -> Opening {
    match File::options().read(true).write(true).open(root.join(node.trim_start_matches('/'))) {
        Ok(_) => Opening::Opened,
        Err(error) if error.raw_os_error() == Some(EPERM) => Opening::Forbidden,
        Err(error) if error.kind() == ErrorKind::PermissionDenied => Opening::Denied,
        Err(_) => Opening::Missing,
    }
}

/// The filled entries. One that is empty, or belongs to another network namespace, has no type.
fn gids(port: &Dir) -> Option<Vec<Gid>> {
    let table = port.join("gids");
    let read = |entry: &Dir| {
        let kind = match &*port.text(&format!("gid_attrs/types/{}", entry.name()))? {
            "RoCE v2" => Kind::RoceV2,
            _ => Kind::RoceV1,
        };
        Some(Gid { index: entry.name().parse().ok()?, address: table.value(entry.name())?, kind })
    };
    table.exists().then(|| table.entries().iter().filter_map(read).collect())
}

fn link(function: &Dir) -> Option<Link> {
    Some(Link { now: pci::link(function, "current")?, best: pci::link(function, "max")? })
}

/// Whether ACS redirects peer requests or completions, from a bridge's configuration space. Without privilege
/// the kernel shows only its first 64 bytes.
fn redirects(config: &[u8]) -> Option<bool> {
    const EXTENDED: usize = 0x100;
    const ACS: u32 = 0xd;
    const REDIRECTS: u32 = 0b1100 << 16;
    if config.len() == EXTENDED {
        return Some(false);
    }
    let word = |at: usize| Some(u32::from_le_bytes(*config.get(at..)?.first_chunk()?));
    let mut at = EXTENDED;
    // A damaged list may loop.
    for _ in 0..config.len() / 4 {
        let header = word(at)?;
        if header & 0xffff == ACS {
            return Some(word(at + 4)? & REDIRECTS != 0);
        }
        at = (header >> 20) as usize & !3;
        if at < EXTENDED {
            return Some(false);
        }
    }
    None
}
