//! Walks the PCIe tree upward from the ports, and finds the links that they share.

use std::{cmp::Reverse, collections::BTreeMap};

use crate::{
    contention::{Boundary, Expect},
    ids::{PciAddress, RailId},
    machine::{Machine, Role},
    rate::Gbps,
};

/// Files round their link speeds, so four x4 links can seem to exceed one x16 link by a hair.
const ROUNDING: f64 = 1.001;

/// A card's own link, or a bridge's.
#[derive(Debug, Clone, Copy)]
pub(super) struct Link {
    pub address: PciAddress,
    pub role: Role,
    pub capacity: Option<Gbps>,
    /// How many links lie between it and the root complex.
    pub depth: usize,
}

/// The links from a function to the root complex, its card's first.
pub(super) fn route(machine: &Machine, function: PciAddress, expect: &Expect) -> Vec<Link> {
    let link = |address, role| Link {
        address,
        role,
        capacity: machine.pci.get(&address).and_then(|function| function.link),
        depth: 0,
    };
    let mut route = vec![Link { address: function.card(), ..link(function, Role::Nic) }];
    route.extend(
        machine
            .bridges_above(function)
            .map(|bridge| link(bridge, machine.role(bridge).unwrap_or(Role::Bridge))),
    );
    for (depth, link) in route.iter_mut().rev().enumerate() {
        link.depth = depth;
    }
    // A root port reports the same link as the switch beneath it, so both are corrected.
    if let Some((uplink, top)) =
        expect.uplink_gbps.zip(route.iter().rposition(|link| link.role == Role::Switch))
    {
        route[top..].iter_mut().for_each(|link| link.capacity = Some(uplink));
    }
    route
}

/// The traffic of one physical port, and the links that it crosses.
#[derive(Debug)]
pub(super) struct Flow {
    pub port: RailId,
    pub route: Vec<Link>,
    rate: Option<Gbps>,
}

impl Flow {
    /// A flow that turns back down at the bridge `turn`, if it has one, and crosses nothing above.
    pub fn new(port: RailId, mut route: Vec<Link>, turn: Option<PciAddress>) -> Self {
        if let Some(end) = route.iter().skip(1).position(|link| Some(link.address) == turn) {
            route.truncate(end + 1);
        }
        Self { port, route, rate: None }
    }

    pub fn demand_at_least(&mut self, rate: Option<Gbps>) {
        self.rate = self.rate.into_iter().chain(rate).reduce(Gbps::max);
    }
}

/// A link that makes the flows across it one domain.
#[derive(Debug)]
pub(super) struct SharedLink {
    /// Indexes into the flows.
    pub flows: Vec<usize>,
    pub reason: String,
}

/// The links that join flows, lowest first.
pub(super) fn shared(flows: &[Flow], boundary: Boundary) -> Vec<SharedLink> {
    let mut crossings: BTreeMap<_, Vec<(usize, usize)>> = BTreeMap::new();
    for (index, flow) in flows.iter().enumerate() {
        for (hop, link) in flow.route.iter().enumerate() {
            // Functions of one slot are one card only if they hang from the same bridge.
            let card = (hop == 0).then(|| flow.route.get(1).map(|link| link.address));
            let key = (Reverse(link.depth), link.address, card);
            crossings.entry(key).or_default().push((index, hop));
        }
    }

    let mut demands: Vec<Option<Gbps>> = flows.iter().map(|flow| flow.rate).collect();
    let mut shared = Vec::new();
    for crossing in crossings.into_values() {
        let (members, hop): (Vec<usize>, _) =
            (crossing.iter().map(|(flow, _)| *flow).collect(), crossing[0].1);
        let route = &flows[members[0]].route;
        let capacity =
            crossing.iter().filter_map(|(flow, hop)| flows[*flow].route[*hop].capacity).reduce(Gbps::min);
        // A port's link is better known by the switch or card at its lower end.
        let lower = hop.checked_sub(1).map(|below| route[below]).filter(|lower| {
            route[hop].role == Role::Bridge
                && crossing.iter().all(|(flow, hop)| flows[*flow].route[hop - 1].address == lower.address)
        });
        let named = lower.unwrap_or(route[hop]);
        let place =
            format!("{} of {}", if named.role == Role::Nic { "link" } else { "uplink" }, named.address);

        let reason = match capacity {
            Some(capacity) => pass_through(capacity, &members, &mut demands)
                .map(|demand| format!("{demand} behind the {capacity} {place}")),
            None => Some(format!("{} ports behind the {place}, whose rate is unknown", members.len())),
        };
        let reason = match boundary {
            Boundary::Switch => {
                Some(format!("{} ports behind the {place}, and the boundary is Switch", members.len()))
            }
            _ => reason,
        };
        if let Some(reason) = reason.filter(|_| members.len() > 1) {
            shared.push(SharedLink { flows: members, reason });
        }
    }
    shared
}

/// Cuts the members' demands down to what a link passes upward. If that is less than they asked
/// for, returns what they asked for, in words.
fn pass_through(capacity: Gbps, members: &[usize], demands: &mut [Option<Gbps>]) -> Option<String> {
    let asked: Vec<Gbps> = members.iter().map(|flow| *demands[*flow].get_or_insert(capacity)).collect();
    let total: f64 = asked.iter().map(|rate| rate.0).sum();
    if total <= capacity.0 * ROUNDING {
        return None;
    }
    for (flow, rate) in members.iter().zip(&asked) {
        demands[*flow] = Some(Gbps(rate.0 * capacity.0 / total));
    }
    Some(if asked.iter().all(|rate| *rate == asked[0]) {
        format!("{} × {}", asked.len(), asked[0])
    } else {
        format!("{} from {} ports", Gbps(total), asked.len())
    })
}
