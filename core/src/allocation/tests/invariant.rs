//! No rail has two exclusive holders, and no domain an Isolated holder beside another heavy one.
//!
//! The checker looks only at the device nodes that running pods were given.

use std::{collections::BTreeSet, time::Duration};

use proptest::{collection::vec, prelude::*, sample::Index, sample::select, test_runner::RngSeed};
use serde_json::{from_value, json};

use super::node::Node;
use crate::{
    allocation::*,
    contention::{Boundary, Contention},
    inventory::Quarantine,
    machine::{Machine, random::machines},
    pool::{Api, Mode, Pool},
};

#[derive(Debug, Clone)]
enum Step {
    /// The kubelet ignores preference, and may act on the offer before this one.
    Allocate {
        resource: Index,
        units: Vec<Index>,
        stale: bool,
        in_init_container: bool,
    },
    /// The kubelet comes to a claim that the scheduler allocated some time ago.
    Prepare(Index),
    Release(Index),
    /// With a rail in quarantine, perhaps.
    Edit(Boundary, Vec<Pool>, Option<Index>),
    RestartAgent {
        keeps_checkpoint: bool,
    },
    Look {
        checkpoint: bool,
        api: bool,
        listing: Option<bool>,
    },
    Wait,
}

fn pools() -> impl Strategy<Value = Vec<Pool>> {
    let modes = select(&[Mode::Isolated, Mode::Isolated, Mode::Spread, Mode::Shared][..]);
    let names = proptest::option::of(vec(0..8, 1..5));
    (vec((modes, names, 0..5u8), 0..4), 0..2usize).prop_map(|(pools, first)| {
        let pool = |(number, (mode, names, kind)): (usize, (Mode, Option<Vec<i32>>, u8))| {
            let names = names.map(|names| names.iter().map(|n| format!("mlx5_{n}")).collect::<Vec<_>>());
            let rails = names.map(|names| from_value(json!({"names": names})).unwrap());
            let slots = (mode == Mode::Shared).then_some(2);
            let (numbered, api) = (kind == 0, if kind > 2 { Api::Dra } else { Api::DevicePlugin });
            Pool { rails, numbered, api, slots, ..Pool::new(&format!("p{}", first + number), mode) }
        };
        pools.into_iter().enumerate().map(pool).collect()
    })
}

fn steps() -> impl Strategy<Value = Step> {
    let boundaries = select(&[Boundary::Auto, Boundary::Switch, Boundary::Numa, Boundary::None][..]);
    let rarely = || proptest::bool::weighted(0.2);
    prop_oneof![
        8 => (any::<Index>(), vec(any::<Index>(), 1..3), rarely(), rarely())
            .prop_map(|(resource, units, stale, in_init_container)| Step::Allocate { resource, units, stale, in_init_container }),
        4 => any::<Index>().prop_map(Step::Prepare),
        2 => any::<Index>().prop_map(Step::Release),
        3 => (boundaries, pools(), any::<Option<Index>>()).prop_map(|(boundary, pools, rail)| Step::Edit(boundary, pools, rail)),
        1 => any::<bool>().prop_map(|keeps_checkpoint| Step::RestartAgent { keeps_checkpoint }),
        4 => any::<(bool, bool, Option<bool>)>().prop_map(|(checkpoint, api, listing)| Step::Look { checkpoint, api, listing }),
        1 => Just(Step::Wait),
    ]
}

struct Running {
    uid: String,
    mode: Mode,
    nodes: BTreeSet<String>,
}

fn domains_of<'a>(node: &'a Node, nodes: &BTreeSet<String>) -> BTreeSet<&'a str> {
    let rails = node.allocator.layout.inventory.rails.iter();
    rails
        .filter(|rail| nodes.contains(rail.verbs_node.as_ref().unwrap()))
        .map(|rail| rail.domain.0.as_str())
        .collect()
}

fn check_against(node: &Node, new: &Running, others: &[Running]) {
    for old in others.iter().filter(|old| old.mode.is_exclusive() && new.mode.is_exclusive()) {
        assert!(old.nodes.is_disjoint(&new.nodes), "{} and {} share a NIC", old.uid, new.uid);
        if [old.mode, new.mode].contains(&Mode::Isolated) {
            let apart = domains_of(node, &old.nodes).is_disjoint(&domains_of(node, &new.nodes));
            assert!(apart, "{} and {} share a domain", old.uid, new.uid);
        }
    }
}

fn run(machine: Machine, steps: Vec<Step>) {
    let mut node = Node::new(Machine { rdma_cm: false, ..machine });
    let mut running: Vec<Running> = Vec::new();
    let mut claims: Vec<Allocated> = Vec::new();
    let mut earlier_offer = Offer::default();
    for (number, step) in steps.into_iter().enumerate() {
        let offer = node.allocator.offer();
        match step {
            Step::Allocate { resource, units, stale, in_init_container } => {
                let known = if stale { &earlier_offer } else { &offer };
                let Some(name) = (!known.resources.is_empty()).then(|| &resource.get(&known.resources).name)
                else {
                    continue;
                };
                let key = |id: &String| UnitKey { resource: name.clone(), id: id.clone() };
                let mut free = node.free(known, name);
                free.retain(|id| {
                    claims.iter().flat_map(|claim| &claim.devices).all(|(_, taken)| *taken != key(id))
                });
                if free.is_empty() {
                    continue;
                }
                let ids: BTreeSet<String> = units.iter().map(|unit| unit.get(&free).clone()).collect();
                let uid = format!("pod-{number}");
                if known.resource(name).unwrap().api == Api::Dra {
                    let devices = ids.iter().map(|id| ("rails".to_owned(), key(id))).collect();
                    claims.push(Allocated { name: uid.clone(), uid, pod: None, devices });
                    continue;
                }
                match node.start_on(&uid, name, ids.into_iter().collect()) {
                    Ok(grant) => {
                        node.pods.last_mut().unwrap().in_init_container = in_init_container;
                        let mode = node.allocator.layout.resource(name).unwrap().mode;
                        let new = Running { uid, mode, nodes: grant.access.device_nodes };
                        check_against(&node, &new, &running);
                        running.push(new);
                    }
                    Err(refusal) => assert!(stale, "what is on offer was refused: {refusal}"),
                }
            }
            Step::Prepare(claim) if !claims.is_empty() => {
                let claim = claim.get(&claims);
                if running.iter().all(|pod| pod.uid != claim.uid) && node.allocator.prepare(claim).is_ok() {
                    let mode = node.allocator.ledger.bookings.claims[&claim.uid].units[0].hold.allotment.mode;
                    let nodes = node
                        .allocator
                        .access(&claim.uid)
                        .into_iter()
                        .flat_map(|access| access.unwrap().device_nodes);
                    let new = Running { uid: claim.uid.clone(), mode, nodes: nodes.collect() };
                    check_against(&node, &new, &running);
                    running.push(new);
                }
            }
            Step::Release(pod) if !running.is_empty() => {
                let uid = running.remove(pod.index(running.len())).uid;
                node.pods
                    .iter_mut()
                    .filter(|pod| pod.assignment.pod_uid == uid)
                    .for_each(|pod| pod.running = false);
                node.allocator.unprepare(&uid);
                claims.retain(|claim| claim.uid != uid);
            }
            Step::Prepare(_) | Step::Release(_) => {}
            Step::Edit(boundary, pools, quarantined) => {
                node.apply(&Contention { boundary, ..Contention::default() }, &pools);
                let layout = &mut node.allocator.layout;
                let rail =
                    quarantined.filter(|_| !layout.selected.is_empty()).map(|it| *it.get(&layout.selected));
                layout.inventory.quarantine(
                    rail.map(|rail| Quarantine { rail, reason: String::new(), cause: None }).as_slice(),
                );
                layout.add_probe();
            }
            Step::RestartAgent { keeps_checkpoint } => {
                let holds = node.allocator.ledger.record().filter(|_| keeps_checkpoint).cloned();
                // A prepared claim has its CDI file.
                let mut bookings = std::mem::take(&mut node.allocator.ledger.bookings.claims);
                bookings.retain(|_, booking| keeps_checkpoint || booking.prepared);
                node.allocator.ledger = holds.map(Ledger::restored).unwrap_or_default();
                node.allocator.ledger.bookings.claims = bookings;
                // The kubelet drops a plugin's devices when its stream ends.
                earlier_offer = Offer::default();
                continue;
            }
            Step::Look { checkpoint, api, listing } => {
                if api {
                    node.allocator.observe_claims(&claims, node.now);
                }
                let all = node.evidence();
                node.observe(&Evidence {
                    assignments: all.assignments.filter(|_| checkpoint),
                    live_pods: all.live_pods.filter(|_| api),
                    listing: listing.map(|synced| all.listing.filter(|_| synced).unwrap_or_default()),
                });
            }
            Step::Wait => node.now += Duration::from_secs(60),
        }
        earlier_offer = offer;
    }

    node.pods.clear();
    claims.iter().for_each(|claim| node.allocator.unprepare(&claim.uid));
    node.allocator.observe_claims(&[], node.now);
    node.now += Duration::from_secs(60);
    node.look();
    let untouched = Offer::new(&node.allocator.layout, &Ledger::default());
    assert_eq!(node.allocator.offer(), untouched, "with every pod gone, nothing is kept back");
}

proptest! {
    #![proptest_config(ProptestConfig { cases: 1500, rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..ProptestConfig::default() })]

    #[test]
    fn the_invariant_holds_through_any_sequence_on_any_machine(machine in machines(), steps in vec(steps(), 1..50)) {
        run(machine, steps);
    }

    #[test]
    fn exclusive_units_have_disjoint_local_cores(machine in machines()) {
        let layout = Node::new(machine).allocator.layout;
        let units = layout.resource(super::node::HEAVY).map_or(&[][..], |resource| &resource.units);
        prop_assume!(units.len() <= crate::machine::builder::CORES_PER_NODE as usize);
        let mut dealt = BTreeSet::new();
        for unit in units {
            for cpu in &unit.cpus.0 {
                prop_assert!(dealt.insert(cpu), "CPU {cpu} went to two units");
                prop_assert!(layout.rails(&unit.rails).any(|rail| rail.local_cpus.0.contains(cpu)));
            }
        }
    }
}
