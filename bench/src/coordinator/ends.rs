//! Finds a worker and a CPU for each thread of a step.

use std::collections::{BTreeMap, BTreeSet};

use railkeeper_core::benchmark::{
    Cause, Fault, Pair, Placement, Role, Site, Step, Traffic, Trouble,
    cores::{self, Thread},
    patterns::{Part, Seat},
};

use super::{
    Run,
    crew::{Crew, Member},
};

/// One thread of a step.
pub struct End<'a> {
    /// That of its first link.
    pub site: &'a Site,
    pub member: Member,
    pub cpu: u32,
    pub role: Role,
    pub part: Option<&'a Part>,
    /// Threads of one group send the same bytes.
    pub group: usize,
    pub links: Vec<Link<'a>>,
}

pub struct Link<'a> {
    pub site: &'a Site,
    /// The position of its peer's thread, and of the link back among that one's.
    pub peer: (usize, usize),
}

/// A thread for each seat. With no seats, the initiator of each flow and then its target.
fn cast<'a>(step: &'a Step, seats: &'a [Seat]) -> Vec<End<'a>> {
    let end = |role, part, group, links: Vec<Link<'a>>| End {
        site: links[0].site,
        member: 0,
        cpu: 0,
        role,
        part,
        group,
        links,
    };
    if seats.is_empty() {
        let sites = step.pairs.iter().flat_map(|pair| (0..step.threads).flat_map(|_| pair.ends()));
        let roles = [Role::Initiator, Role::Target];
        let plain = |(index, site): (usize, _)| {
            end(roles[index % 2], None, index / 2, vec![Link { site, peer: (index ^ 1, 0) }])
        };
        return sites.enumerate().map(plain).collect();
    }
    let places = |(thread, seat): (usize, &'a Seat)| {
        seat.links.iter().zip(0..).map(move |(pair, link)| (pair, (thread, link)))
    };
    let places: BTreeMap<&Pair, (usize, usize)> = seats.iter().enumerate().flat_map(places).collect();
    let link = |pair: &'a Pair| Link { site: &pair.from, peer: places[&pair.reversed()] };
    seats
        .iter()
        .map(|seat| end(seat.role, Some(&seat.part), 0, seat.links.iter().map(link).collect()))
        .collect()
}

pub fn at(site: &Site, fault: Fault) -> Trouble {
    Trouble { site: site.clone(), fault }
}

pub fn place<'a>(
    run: &Run,
    step: &'a Step,
    traffic: &Traffic,
    seats: &'a [Seat],
    crew: &Crew,
) -> Result<Vec<End<'a>>, Trouble> {
    let mut ends = cast(step, seats);
    for End { site, member, .. } in &mut ends {
        *member =
            crew.owner(site).ok_or_else(|| at(site, Fault::new(Cause::WorkerLost, "it has no worker")))?;
        if let Some(fault) = crew.lost(*member) {
            return Err(at(site, fault.clone()));
        }
    }
    for node in ends.iter().map(|end| &end.site.node).collect::<BTreeSet<_>>() {
        let here: Vec<usize> = (0..ends.len()).filter(|end| ends[*end].site.node == *node).collect();
        let homes = homes(run, node, crew);
        let thread = |end: &usize| Thread {
            cpus: crew.cpus(ends[*end].member),
            numa: run.fleet.rail(ends[*end].site).and_then(|rail| rail.numa),
            polls: ends[*end].role == Role::Initiator || traffic.target_polls(),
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
