//! Whether the path from a NIC to memory can carry the port's rate: links, ACS and the IOMMU.

use std::collections::{BTreeMap, BTreeSet};

use super::{Facts, Notes, Status::*, name};
use crate::{
    ids::PciAddress,
    machine::{Port, PortState, Role},
    payload,
};

pub fn links(facts: &Facts, notes: &mut Notes) {
    let machine = &facts.machine;
    // A downstream port shows the link of what is beneath it, and may be able to do more than that.
    let mut beneath: BTreeMap<PciAddress, Vec<&Port>> = BTreeMap::new();
    for port in facts.ports().filter(|port| port.state != PortState::Down) {
        let card = machine.pci.get(&port.id.pci).and_then(|function| function.virtual_function);
        let card = card.map_or(port.id.pci, |vf| vf.physical_function);
        let switches =
            machine.bridges_above(port.id.pci).filter(|bridge| machine.role(*bridge) == Some(Role::Switch));
        switches.chain([card]).for_each(|address| beneath.entry(address).or_default().push(port));
    }
    let words = |(speed, lanes): (f64, u32)| format!("{speed} GT/s x{lanes}");
    let mut any = false;
    for (address, ports) in beneath {
        let Some(link) = facts.links.get(&address) else { continue };
        let Some(carries) = payload::of_pcie(link.now.0, link.now.1) else { continue };
        any = true;
        let needed = ports.iter().filter_map(|port| payload::of_port(port)).find(|rate| *rate > carries);
        let short =
            needed.map(|rate| format!(". It carries {carries}, and a port needs {rate}")).unwrap_or_default();
        let rails = ports.into_iter().map(name);
        let slot = machine.bridges_above(address).next().and_then(|bridge| facts.links.get(&bridge));
        let best =
            slot.map_or(link.best, |slot| (link.best.0.min(slot.best.0), link.best.1.min(slot.best.1)));
        if link.now.0 < best.0 || link.now.1 < best.1 {
            let fault = format!(
                "the link of {address} has trained at {}, and can do {}{short}",
                words(link.now),
                words(best)
            );
            let fix = "power the host off and on. If it stays, reseat the card, and check the slot's speed and bifurcation in the BIOS";
            notes.add_for(if needed.is_some() { Failed } else { Warning }, rails, &fault, fix);
        } else if needed.is_some() {
            let fault = format!("the link of {address} is at its best, {}{short}", words(link.now));
            let fix = "move the card to a faster or wider slot. If a hypervisor misreports the link, set the policy's `expect`";
            notes.add_for(Warning, rails, &fault, fix);
        }
    }
    if any {
        notes.or_passed("every link has trained at its best, and can carry its port's rate");
    }
}

pub fn acs(facts: &Facts, notes: &mut Notes) {
    let machine = &facts.machine;
    // The bridges that GPUDirect traffic crosses, where it could turn round in a switch.
    let mut crossed = BTreeSet::new();
    for (nic, gpu) in facts.ports().flat_map(|port| machine.gpus().map(move |gpu| (port.id.pci, gpu))) {
        let is_shared = |bridge: &PciAddress| machine.bridges_above(gpu).any(|above| above == *bridge);
        if let Some(turn) = machine
            .bridges_above(nic)
            .find(is_shared)
            .filter(|turn| machine.role(*turn) == Some(Role::Switch))
        {
            let below = |end| machine.bridges_above(end).take_while(move |bridge| *bridge != turn);
            crossed.extend(below(nic).chain(below(gpu)));
        }
    }
    if crossed.is_empty() {
        return;
    }
    let redirecting: Vec<String> = crossed
        .iter()
        .filter(|bridge| facts.redirects.get(bridge) == Some(&true))
        .map(ToString::to_string)
        .collect();
    let fix = format!(
        "on bare metal, turn ACS off in the BIOS, or at each boot: for b in {}; do setpci -s $b ECAP_ACS+6.w=0; done. \
         Leave it on where devices are passed to virtual machines, whose isolation needs it",
        redirecting.join(" ")
    );
    notes.add_for(Warning, &redirecting, "ACS sends GPUDirect traffic round through the CPU", &fix);
    if redirecting.is_empty() && crossed.iter().any(|bridge| !facts.redirects.contains_key(bridge)) {
        notes.add(Unknown, "the switches' ACS settings cannot be read", "run this as root on the host");
    }
    notes.or_passed("traffic between a NIC and its GPU stays in their switch");
}

pub fn iommu(facts: &Facts, notes: &mut Notes) {
    let translated = facts.ports().filter(|port| facts.translated.contains(&port.id.pci)).map(name);
    let fix =
        "on x86, add iommu=pt to the kernel's command line, unless you rely on the IOMMU to confine devices";
    notes.add_for(
        Warning,
        translated,
        "the IOMMU translates its DMA, which costs bandwidth and can break GPUDirect",
        fix,
    );
    if facts.ports().next().is_some() {
        notes.or_passed("no rail's DMA is translated");
    }
}
