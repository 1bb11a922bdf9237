//! Whether the ports can reach their peers: state, GIDs and MTU.

use std::collections::BTreeSet;

use super::{Facts, Notes, Status::*, name};
use crate::{
    benchmark::gid,
    machine::{LinkType, Port, PortState},
    payload,
};

fn roce(facts: &Facts) -> impl Iterator<Item = &Port> {
    facts.ports().filter(|port| port.state == PortState::Active && port.link_type == Some(LinkType::Ethernet))
}

pub fn ports(facts: &Facts, notes: &mut Notes) {
    let those = |state| facts.ports().filter(move |port| port.state == state).map(name);
    let active = those(PortState::Active).count();
    let fix = "start a subnet manager on the fabric, such as opensm or the switch's own";
    notes.add_for(Failed, those(PortState::Initializing), "has a link, and is not active", fix);
    // Many cards have a second port with no cable.
    let status = if active == 0 { Failed } else { Warning };
    let fix = "unless it is meant to have no cable, check the cable and the switch's port, and `ip link set IFACE up`";
    notes.add_for(status, those(PortState::Down), "down", fix);
    if active > 0 {
        notes.or_passed("every port is active");
    }
}

pub fn gids(facts: &Facts, notes: &mut Notes) {
    let tables = || roce(facts).filter_map(|port| Some((port, gid::choose(facts.gids.get(&port.id)?))));
    let fix = match facts.in_pod {
        true => {
            "give the pod `hostNetwork: true`, or an interface on the NIC that has an address, through Multus"
        }
        false => "give the NIC's interface an IP address",
    };
    let without = tables().filter(|(_, best)| best.is_none()).map(|(port, _)| name(port));
    notes.add_for(Failed, without, "no GID, so nothing can connect", fix);
    let chosen = || tables().filter_map(|(port, best)| Some((port, best?)));
    let unrouted = chosen().filter(|(_, best)| !best.is_routable()).map(|(port, _)| name(port));
    notes.add_for(Warning, unrouted, "no RoCE v2 GID that a router would carry", fix);
    if let Some(index) = facts.forced_gid {
        let is_good =
            |port: &Port| facts.gids[&port.id].iter().any(|gid| gid.index == index && gid.is_routable());
        let wrong =
            chosen().filter(|(port, best)| best.is_routable() && !is_good(port)).map(|(port, _)| name(port));
        let fault = format!("NCCL_IB_GID_INDEX is {index}, which is no routable RoCE v2 GID here");
        notes.add_for(Failed, wrong, &fault, "unset NCCL_IB_GID_INDEX: indexes differ from pod to pod");
    }
    let found: Vec<String> = chosen()
        .map(|(port, gid)| {
            format!("{} has {} at index {}", name(port), gid.address.to_canonical(), gid.index)
        })
        .collect();
    if !found.is_empty() {
        notes.or_passed(found.join(", "));
    }
}

pub fn mtu(facts: &Facts, notes: &mut Notes) {
    let sized = || roce(facts).filter_map(|port| Some((port, port.mtu?)));
    let sizes: BTreeSet<u32> = sized().map(|(_, mtu)| mtu).collect();
    for &size in sizes.iter().filter(|size| **size < payload::FULL_ROCE_MTU) {
        let ports = sized().filter(|(_, mtu)| *mtu == size).map(|(port, _)| name(port));
        let fault =
            format!("an MTU of {size} is too small for RoCE's 4096-byte packets, which costs bandwidth");
        notes.add_for(
            Warning,
            ports,
            &fault,
            "raise the MTU on the switches, then on every host: ip link set IFACE mtu 9000",
        );
    }
    if !sizes.is_empty() {
        notes.or_passed("every RoCE interface has room for 4096-byte packets");
    }
}
