use std::collections::BTreeSet;

use proptest::{prelude::*, sample::select, test_runner::RngSeed};
use serde_json::{Value, from_value, json};

use super::*;
use crate::{
    contention::Boundary,
    ids::NumaNode,
    machine::{builder::*, random},
};

fn under(machine: &Machine, contention: Value) -> Inventory {
    Inventory::of(machine, &from_value(contention).unwrap(), &Expect::default())
}

/// Each domain as `id: device device`.
fn groups(inventory: &Inventory) -> Vec<String> {
    let devices = |rails: &[RailId]| -> Vec<&str> {
        rails.iter().map(|id| &*inventory.rail(*id).unwrap().device).collect()
    };
    inventory
        .domains
        .iter()
        .map(|domain| format!("{}: {}", domain.id, devices(&domain.rails).join(" ")))
        .collect()
}

#[test]
fn rails_that_exceed_their_switchs_uplink_are_one_domain() {
    let inventory =
        inventory(&machine([switch("41:00.0", [nic("43:00.0").ethernet(), nic("44:00.0").ethernet()])]));
    assert_eq!(groups(&inventory), ["0000:41:00.0: mlx5_0 mlx5_1"]);
    assert_eq!(inventory.domains[0].reason, "2 × 392 Gb/s behind the 456 Gb/s uplink of 0000:41:00.0");
    assert_eq!(inventory.domains[0].uplink, Some(Gbps(456.0)));
}

#[test]
fn rails_that_fit_through_their_switch_are_apart() {
    let machine = machine([switch("41:00.0", [nic("43:00.0").rate(200.0), nic("44:00.0").rate(200.0)])]);
    assert_eq!(groups(&inventory(&machine)), ["0000:43:00.0: mlx5_0", "0000:44:00.0: mlx5_1"]);
    assert_eq!(groups(&under(&machine, json!({"boundary": "Switch"}))), ["0000:41:00.0: mlx5_0 mlx5_1"]);
}

#[test]
fn a_narrow_link_passes_up_no_more_than_it_carries() {
    let card = |a, b| [nic(a).link(228.0), nic(b).link(228.0)];
    let machine = machine([switch(
        "41:00.0",
        card("43:00.0", "43:00.1").into_iter().chain(card("44:00.0", "44:00.1")),
    )]);
    assert_eq!(groups(&inventory(&machine)), ["0000:43:00.0: mlx5_0 mlx5_1", "0000:44:00.0: mlx5_2 mlx5_3"]);
}

#[test]
fn the_highest_of_nested_shared_links_wins() {
    let inner = switch("43:00.0", [nic("45:00.0"), nic("46:00.0")]);
    let inventory = inventory(&machine([switch("41:00.0", [inner, nic("47:00.0")])]));
    assert_eq!(groups(&inventory), ["0000:41:00.0: mlx5_0 mlx5_1 mlx5_2"]);
    assert_eq!(
        inventory.domains[0].reason,
        "854 Gb/s from 3 ports behind the 456 Gb/s uplink of 0000:41:00.0"
    );
}

#[test]
fn a_link_of_unknown_rate_is_taken_to_be_shared() {
    let machine =
        machine([switch("41:00.0", [nic("43:00.0").rate(25.0), nic("44:00.0").rate(25.0)]).link(None)]);
    assert_eq!(
        inventory(&machine).domains[0].reason,
        "2 ports behind the uplink of 0000:41:00.0, whose rate is unknown"
    );
}

#[test]
fn a_port_of_unknown_rate_demands_all_of_its_cards_link() {
    let with_links =
        |gbps| machine([switch("41:00.0", ["43:00.0", "44:00.0"].map(|at| nic(at).rate(None).link(gbps)))]);
    assert_eq!(inventory(&with_links(228.0)).domains.len(), 2);
    assert_eq!(inventory(&with_links(456.0)).domains.len(), 1);
}

#[test]
fn a_nic_is_not_behind_a_bridge_that_is_another_function_of_its_slot() {
    let machine = machine([switch("40:01.0", [nic("01:00.0")]), nic("40:01.1")]);
    assert_eq!(inventory(&machine).domains.len(), 2);
}

#[test]
fn the_ports_of_one_function_are_one_domain_under_any_boundary() {
    let machine = machine([nic("41:00.0").rate(25.0).ports(2)]);
    assert_eq!(groups(&under(&machine, json!({"boundary": "None"}))), ["0000:41:00.0: mlx5_0 mlx5_0"]);
}

#[test]
fn vfs_count_against_their_pfs_domain_and_add_no_demand() {
    let machine =
        machine([switch("41:00.0", [nic("43:00.0").rate(200.0).vfs(2), nic("44:00.0").rate(200.0)])]);
    assert_eq!(groups(&inventory(&machine)), ["0000:43:00.0: mlx5_0 mlx5_1 mlx5_2", "0000:44:00.0: mlx5_3"]);
}

#[test]
fn a_flat_bus_shows_no_sharing_until_a_policy_declares_it() {
    let machine = machine(["00:05.0", "00:06.0", "00:07.0"].map(|at| nic(at).link(None)));
    assert_eq!(inventory(&machine).domains.len(), 3);
    let declared = json!({"domains": [{"name": "left", "rails": ["mlx5_0", "0000:00:07.0"]}]});
    assert_eq!(groups(&under(&machine, declared)), ["left: mlx5_0 mlx5_2", "0000:00:06.0: mlx5_1"]);
}

#[test]
fn a_declared_domain_never_splits_what_the_tree_joins() {
    let declared = json!({"domains": [{"name": "across", "rails": ["rxe1", "rxe2"]}]});
    assert_eq!(groups(&under(&lab(), declared)), ["across: rxe0 rxe1 rxe2 rxe3"]);
}

#[test]
fn the_numa_boundary_skips_nodes_without_a_nic_and_lumps_the_unknown() {
    let machine = machine([
        nic("01:00.0").numa(3),
        nic("02:00.0").numa(None),
        nic("03:00.0").numa(3),
        nic("04:00.0").numa(33),
    ]);
    let inventory = under(&machine, json!({"boundary": "NUMA"}));
    assert_eq!(groups(&inventory), ["numa:3: mlx5_0 mlx5_2", "numa:unknown: mlx5_1", "numa:33: mlx5_3"]);
    assert_eq!(inventory.rails[3].numa, Some(NumaNode(33)));
}

#[test]
fn gpu_traffic_does_not_cross_the_uplink_of_the_switch_that_it_stays_under() {
    let machine = machine([
        switch("41:00.0", [nic("43:00.0"), nic("44:00.0"), gpu("45:00.0"), gpu("46:00.0")]),
        switch("81:00.0", [nic("83:00.0"), nic("84:00.0")]),
    ]);
    let inventory = under(&machine, json!({"traffic": "GPU"}));
    assert_eq!(
        groups(&inventory),
        ["0000:43:00.0: mlx5_0", "0000:44:00.0: mlx5_1", "0000:81:00.0: mlx5_2 mlx5_3"]
    );
}

#[test]
fn the_nearest_gpus_are_under_the_lowest_common_switch_or_else_on_the_numa_node() {
    let machine = machine([
        switch("41:00.0", [switch("43:00.0", [nic("45:00.0"), gpu("46:00.0")]), gpu("47:00.0")]),
        nic("61:00.0"),
        nic("81:00.0").numa(1),
    ]);
    let gpus: Vec<_> = inventory(&machine).rails.into_iter().map(|rail| (rail.near_gpu, rail.gpus)).collect();
    let (near, far) = (address("46:00.0"), address("47:00.0"));
    assert_eq!(gpus, [(true, vec![near]), (false, vec![near, far]), (false, vec![])]);
}

#[test]
fn a_policy_corrects_a_switch_that_misreports_its_uplink() {
    let machine =
        machine([switch("41:00.0", [nic("43:00.0").rate(200.0), nic("44:00.0").rate(200.0)]).link(57.9)]);
    let reported = inventory(&machine);
    assert_eq!((reported.domains.len(), reported.rails[0].expected), (1, Some(Gbps(57.9))));

    let expect = Expect { uplink_gbps: Some(Gbps(456.0)), ..Expect::default() };
    let corrected = Inventory::of(&machine, &Contention::default(), &expect);
    assert_eq!((corrected.domains.len(), corrected.rails[0].expected), (2, Some(Gbps(198.8))));
}

#[test]
fn the_lab_has_a_domain_for_each_switch_at_the_shaped_rate() {
    let shaped = Some(Gbps(0.0197));
    let inventory = Inventory::of(
        &lab(),
        &Contention::default(),
        &Expect { rail_gbps: shaped, uplink_gbps: shaped, rails: None },
    );
    assert_eq!(groups(&inventory), ["0000:41:00.0: rxe0 rxe1", "0000:81:00.0: rxe2 rxe3"]);
    assert_eq!((inventory.domains[0].uplink, inventory.rails[0].expected), (shaped, shaped));
}

#[test]
fn a_described_tree_replaces_the_one_that_a_hypervisor_shows() {
    let mut flat = machine([nic("01:00.0"), nic("01:00.1"), nic("02:00.0"), nic("03:00.0")]);
    let described = machine([switch("ffff:ff:01.0", [nic("01:00.0"), nic("02:00.0")])]);
    assert_eq!(flat.adopt_tree(&described), 3);
    assert_eq!(groups(&inventory(&flat)), ["ffff:ff:01.0: mlx5_0 mlx5_1 mlx5_2", "0000:03:00.0: mlx5_3"]);
}

proptest! {
    #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..Default::default() })]

    #[test]
    fn domains_have_distinct_short_ids_and_hold_every_rail_once(
        machine in random::machines(),
        boundary in select(&[Boundary::Auto, Boundary::Switch, Boundary::Numa, Boundary::None][..]),
        traffic in select(&[Traffic::Host, Traffic::Gpu][..]),
    ) {
        let inventory = Inventory::of(&machine, &Contention { boundary, traffic, ..Default::default() }, &Expect::default());
        let ids: BTreeSet<_> = inventory.domains.iter().map(|domain| &domain.id).collect();
        prop_assert_eq!(ids.len(), inventory.domains.len());
        prop_assert!(ids.iter().all(|id| id.0.len() <= 24));
        let mut members: Vec<RailId> = inventory.domains.iter().flat_map(|domain| domain.rails.clone()).collect();
        members.sort();
        prop_assert_eq!(members, machine.ports.iter().map(|port| port.id).collect::<Vec<_>>());
    }

    #[test]
    fn one_rail_from_each_domain_never_overloads_a_switch(machine in random::machines()) {
        let inventory = inventory(&machine);
        let mut loads: BTreeMap<PciAddress, f64> = BTreeMap::new();
        for domain in &inventory.domains {
            let rail = inventory.rail(domain.rails[0]).unwrap();
            for switch in machine.bridges_above(rail.id.pci) {
                *loads.entry(switch).or_default() += rail.expected.map_or(0.0, |rate| rate.0);
            }
        }
        for (switch, load) in loads {
            prop_assert!(machine.pci[&switch].link.is_none_or(|link| load <= link.0 * 1.001), "{switch} carries {load}");
        }
    }
}
