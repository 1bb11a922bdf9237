//! Reads the parts of a port that change: its state, rate and error counters.

use std::{collections::BTreeSet, path::Path};

use railkeeper_core::{
    machine::{ErrorCounter, LinkType, Machine, Port, PortState},
    rate::Gbps,
};

use super::{Dir, Meter};
use crate::tree::leading_number;

/// Reads the ports of an earlier scan again, and leaves the tree alone.
///
/// Returns `None` if an RDMA device has come, gone or been renamed: that takes a new scan.
pub fn refresh(root: &Path, scanned: &Machine) -> Option<Machine> {
    let sys = Dir::new(root.join("sys"));
    let known: BTreeSet<&str> = (scanned.ports.iter().map(|port| &*port.device))
        .chain(scanned.other_ports.iter().map(|port| &*port.device))
        .collect();
    let is_new = |device: &Dir| !known.contains(device.name()) && device.join("ports").exists();
    if sys.join("class/infiniband").entries().iter().any(is_new) {
        return None;
    }
    let mut machine = scanned.clone();
    for port in &mut machine.ports {
        let is_vf = scanned.pci.get(&port.id.pci).is_some_and(|function| function.virtual_function.is_some());
        update(&sys, port, is_vf)?;
    }
    Some(machine)
}

/// Returns `None` if the port has gone.
pub fn update(sys: &Dir, port: &mut Port, is_vf: bool) -> Option<()> {
    let dir = directory(sys, port);
    // A port whose firmware does not answer is still there, and is down.
    port.state = state(&dir).or_else(|| dir.exists().then_some(PortState::Down))?;
    port.rate = rate(&dir, port.state);
    port.errors.clear();
    if port.link_type != Some(LinkType::InfiniBand)
        && let Some(netdev) = port.netdev.as_ref().map(|name| sys.join("class/net").join(name))
    {
        port.mtu = netdev.value("mtu");
        // The RDMA device of a bond shows the rate of one member, and sends through them all.
        if !port.bonded.is_empty()
            && let Some(megabits) = netdev.value::<u32>("speed")
        {
            port.rate = port.rate.map(|rate| rate.max(Gbps(f64::from(megabits) / 1e3)));
        }
    }
    // Each counter costs a firmware command, and a VF has no cable of its own to go wrong.
    if !is_vf && port.state == PortState::Active {
        let meter = Meter::under(sys.clone(), &port.device, port.id.port);
        let read = |counter: ErrorCounter| Some((counter, meter.standard(counter.name())?));
        port.errors.extend(ErrorCounter::ALL.into_iter().filter_map(read));
    }
    Some(())
}

pub fn directory(sys: &Dir, port: &Port) -> Dir {
    sys.join(format!("class/infiniband/{}/ports/{}", port.device, port.id.port))
}

pub fn state(port: &Dir) -> Option<PortState> {
    Some(match port.text("state")?.split(':').next()? {
        "4" | "5" => PortState::Active,
        "2" | "3" => PortState::Initializing,
        _ => PortState::Down,
    })
}

/// A port with no link reports a placeholder, such as 10 or 40 Gb/s, which is not its rate.
pub fn rate(port: &Dir, state: PortState) -> Option<Gbps> {
    if state == PortState::Down {
        return None;
    }
    leading_number(&port.text("rate")?).map(Gbps).filter(|rate| rate.is_positive())
}

pub fn link_type(port: &Dir) -> Option<LinkType> {
    match &*port.text("link_layer")? {
        "InfiniBand" => Some(LinkType::InfiniBand),
        "Ethernet" => Some(LinkType::Ethernet),
        _ => None,
    }
}
