//! Finds a worker and a CPU for each thread of a step.

use std::collections::{BTreeMap, BTreeSet};

use railkeeper_core::benchmark::{
    Cause, Fault, Placement, Site, Step, Traffic, Trouble,
    cores::{self, Thread},
};

use super::{
    Run,
    crew::{Crew, Member},
};

/// One thread of a step. Each initiator is at an even position, and its target follows it.
pub struct End<'a> {
    pub site: &'a Site,
    pub member: Member,
    pub cpu: u32,
}

pub fn is_initiator(end: usize) -> bool {
    end.is_multiple_of(2)
}

pub fn at(site: &Site, fault: Fault) -> Trouble {
    Trouble { site: site.clone(), fault }
}

pub fn place<'a>(run: &Run, step: &'a Step, traffic: &Traffic, crew: &Crew) -> Result<Vec<End<'a>>, Trouble> {
    let mut ends = Vec::new();
    for pair in &step.pairs {
        for site in (0..step.threads).flat_map(|_| pair.ends()) {
            let member = crew
                .owner(site)
                .ok_or_else(|| at(site, Fault::new(Cause::WorkerLost, "it has no worker")))?;
            if let Some(fault) = crew.lost(member) {
                return Err(at(site, fault.clone()));
            }
            ends.push(End { site, member, cpu: 0 });
        }
    }
    for node in ends.iter().map(|end| &end.site.node).collect::<BTreeSet<_>>() {
        let here: Vec<usize> = (0..ends.len()).filter(|end| ends[*end].site.node == *node).collect();
        let homes = homes(run, node, crew);
        let thread = |end: &usize| Thread {
            cpus: crew.cpus(ends[*end].member),
            numa: run.fleet.rail(ends[*end].site).and_then(|rail| rail.numa),
            polls: is_initiator(*end) || traffic.target_polls(),
            home: homes.get(ends[*end].site).copied(),
        };
        // An experiment changes one thing: the node that initiates.
        let placement = if *node == step.pairs[0].from.node { step.placement } else { Placement::Local };
        let cpus = cores::assign(&here.iter().map(thread).collect::<Vec<_>>(), placement);
        for (end, cpu) in here.iter().zip(cpus.map_err(|fault| at(ends[here[0]].site, fault))?) {
            ends[*end].cpu = cpu;
        }
    }
    Ok(ends)
}

/// The CPU of each of a node's rails, if all were to run at once.
fn homes(run: &Run, node: &str, crew: &Crew) -> BTreeMap<Site, u32> {
    let rails = run
        .fleet
        .node(node)
        .into_iter()
        .flat_map(|node| node.available().map(|rail| (node.site(rail), rail.numa)));
    let thread = |(site, numa)| {
        let cpus = crew.cpus(crew.owner(&site)?);
        Some((site, Thread { cpus, numa, polls: true, home: None }))
    };
    let (sites, threads): (Vec<Site>, Vec<Thread>) = rails.filter_map(thread).unzip();
    sites.into_iter().zip(cores::assign(&threads, Placement::Local).unwrap_or_default()).collect()
}
