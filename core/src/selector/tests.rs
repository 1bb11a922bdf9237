use serde_json::{Value, from_value, json};

use super::*;
use crate::machine::{Machine, builder::*};

/// The devices that a selector takes, as one string.
fn taken(machine: &Machine, selector: Value) -> String {
    let inventory = inventory(machine);
    let rails = select(Some(&from_value(selector).unwrap()), &inventory);
    rails.iter().map(|id| &*inventory.rail(*id).unwrap().device).collect::<Vec<_>>().join(" ")
}

#[test]
fn a_storage_nic_as_fast_as_the_compute_nics_is_left_out() {
    let machine =
        machine([switch("41:00.0", [nic("43:00.0"), gpu("44:00.0")]), nic("61:00.0").named("storage")]);
    assert_eq!(taken(&machine, json!({})), "mlx5_0");
    assert_eq!(taken(&machine, json!({"nearGPU": false})), "storage");
}

#[test]
fn the_fastest_kind_is_kept_with_its_slow_and_uncabled_ports() {
    let management = nic("01:00.0").model(0x15b3, 0x101f).rate(100.0).named("management");
    let machine = machine([management, nic("41:00.0"), nic("41:00.1").down(), nic("81:00.0").rate(50.0)]);
    assert_eq!(taken(&machine, json!({})), "mlx5_1 mlx5_2 mlx5_3");
}

#[test]
fn infiniband_wins_a_tie_with_ethernet_ports_of_the_same_card() {
    let machine = machine([nic("41:00.0").ethernet(), nic("41:00.1").named("ib")]);
    assert_eq!(taken(&machine, json!({})), "ib");
}

#[test]
fn a_kind_that_was_never_cabled_loses_to_one_that_was() {
    let machine =
        machine([nic("41:00.0").down(), nic("81:00.0").model(0x15b3, 0x101b).rate(200.0).link(228.0)]);
    assert_eq!(taken(&machine, json!({})), "mlx5_1");
}

#[test]
fn vfs_are_taken_only_without_their_pf() {
    let machine = machine([nic("41:00.0").vfs(4)]);
    assert_eq!(taken(&machine, json!({})), "mlx5_0");
    assert_eq!(taken(&machine, json!({"vendors": ["15b3"]})), "mlx5_0");
    assert_eq!(taken(&machine, json!({"deviceIDs": ["101e"]})), "mlx5_1 mlx5_2 mlx5_3 mlx5_4");
}

#[test]
fn a_vf_range_goes_by_any_name_of_the_pf() {
    let machine = machine([nic("41:00.0").vfs(4), nic("81:00.0").vfs(4)]);
    for pf in ["rail0", "mlx5_0", "41:00.0"] {
        assert_eq!(
            taken(&machine, json!({"physicalFunctions": [format!("{pf}#0,2-3")]})),
            "mlx5_1 mlx5_3 mlx5_4"
        );
    }
}

#[test]
fn a_rail_must_match_every_field_and_any_value() {
    let machine = machine([
        nic("01:00.0").named("mlx5_1"),
        nic("02:00.0").named("mlx5_10").rate(200.0),
        nic("03:00.0").named("rocep3s0").ethernet().model(0x14e4, 0x1760),
    ]);
    for (selector, expected) in [
        (json!({"names": ["mlx5_1"]}), "mlx5_1"),
        (json!({"names": ["mlx5_1*"]}), "mlx5_1 mlx5_10"),
        (json!({"names": ["mlx5_1:2", "mlx5_10:1"]}), "mlx5_10"),
        (json!({"pciAddresses": ["03:00.0", "0000:01:00.0"]}), "mlx5_1 rocep3s0"),
        (json!({"vendors": ["0x14E4"]}), "rocep3s0"),
        (json!({"netdevs": ["rail1"]}), "mlx5_10"),
        (json!({"drivers": ["efa"]}), ""),
        (json!({"minGbps": 400}), "mlx5_1 rocep3s0"),
        (json!({"minGbps": 400, "linkTypes": ["InfiniBand"]}), "mlx5_1"),
    ] {
        assert_eq!(taken(&machine, selector.clone()), expected, "{selector}");
    }
}

#[test]
fn a_mistyped_value_is_refused_with_an_example() {
    for (selector, example) in [
        (json!({"vendors": ["mellanox"]}), "15b3"),
        (json!({"physicalFunctions": ["ens1f0#all"]}), "ens1f0#0,2-5"),
        (json!({"pciAddresses": ["mlx5_0"]}), "0000:43:00.0"),
    ] {
        assert!(from_value::<RailSelector>(selector).unwrap_err().to_string().contains(example));
    }
    assert!(from_value::<RailSelector>(json!({"minGbps": 0})).unwrap().check().is_err());
}

#[test]
fn a_selector_is_stored_as_it_was_written() {
    let written = json!({"deviceIDs": ["1021"], "physicalFunctions": ["ens1f0#0,2-5"], "nearGPU": true});
    assert_eq!(serde_json::to_value(from_value::<RailSelector>(written.clone()).unwrap()).unwrap(), written);
}

#[test]
fn has_vfs_takes_the_vfs_of_a_nic_that_has_any_and_the_other_nics_whole() {
    let machine = machine([nic("41:00.0").vfs(2), nic("81:00.0")]);
    assert_eq!(taken(&machine, json!({"vendors": ["15b3"], "hasVFs": false})), "mlx5_1 mlx5_2 mlx5_3");
    assert_eq!(taken(&machine, json!({"hasVFs": true})), "mlx5_0");
}

#[test]
fn a_vf_must_be_in_both_lists_of_physical_functions() {
    let machine = machine([nic("41:00.0").vfs(4), nic("81:00.0").vfs(4)]);
    let selector = json!({"physicalFunctions": ["rail0#1-3", "rail5"], "rootDevices": ["41:00.0#0-2"]});
    assert_eq!(taken(&machine, selector), "mlx5_2 mlx5_3");
}

#[test]
fn a_pool_has_each_rail_of_its_selectors_once() {
    let inventory = inventory(&lab());
    let of = |pool: Value| from_value::<crate::pool::Pool>(pool).unwrap().select(&inventory);
    let also = json!([{"names": ["rxe3", "rxe0"]}]);
    assert_eq!(
        of(json!({"name": "a", "rails": {"netdevs": ["rail3", "rail1"]}, "alsoRails": also})),
        ["43:00.0", "44:00.0", "84:00.0"].map(rail)
    );
    assert_eq!(of(json!({"name": "a", "alsoRails": also})), ["43:00.0", "84:00.0"].map(rail));
}
