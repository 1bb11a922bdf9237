use serde_json::{Value, from_value, json};

use super::*;
use crate::{
    allocation::Layout,
    machine::{Machine, builder::*},
};

fn source(configuration: Value) -> Source {
    let configuration = Rc::new(configuration);
    Source { origin: "file".to_owned(), configuration, prefix: Some("x.io".to_owned()), ..Source::default() }
}

fn import(configuration: Value) -> (Vec<Pool>, Notes) {
    let mut notes = Notes::default();
    let policies = policies(&[source(configuration)], "imported", &mut notes).unwrap();
    let pools: Vec<Pool> = policies.into_iter().flat_map(|policy| policy.pools).collect();
    crate::pool::check(&pools).unwrap();
    (pools, notes)
}

fn sriov(entries: &[(&str, Value)]) -> Value {
    let entry = |(name, selectors): &(&str, Value)| json!({"resourceName": name, "selectors": selectors});
    json!({"resourceList": entries.iter().map(entry).collect::<Value>()})
}

/// Each resource with its units' IDs, less their PCI domain.
fn offered(machine: &Machine, configuration: Value) -> Vec<String> {
    let layout = Layout::new(inventory(machine), &import(configuration).0);
    let describe = |resource: &crate::allocation::Resource| {
        let ids: Vec<&str> = resource.units.iter().map(|unit| unit.id.trim_start_matches("0000:")).collect();
        format!("{} {}", resource.name, ids.join(" "))
    };
    layout.resources.iter().map(describe).collect()
}

#[test]
fn a_shared_resource_becomes_slots_on_all_its_nics_whatever_the_case_of_the_keys() {
    let (pools, notes) = import(json!({"CONFIGLIST": [
        {"resourcename": "hca_A", "RdmaHcaMax": 63, "devices": ["ib0"], "selectors": {"vendors": []}},
        {"resourceName": "hca.a", "resourcePrefix": "example.com", "rdmaHcaMax": "2", "_comment": "for storage",
         "selectors": {"vendors": ["15b3"], "deviceIds": ["1021"], "drivers": ["mlx5_core"], "ifnames": ["ib1"],
                       "linkTypes": ["ether", "infiniband"]}},
    ]}));
    assert_eq!(notes, Notes::default());
    assert_eq!(
        json!(pools),
        json!([
            {"name": "hca-a", "resourceName": "rdma/hca_A", "mode": "Shared", "api": "DevicePlugin", "slots": 63,
             "grant": "AllRails", "managementNodes": true, "rails": {"netdevs": ["ib0"]}},
            {"name": "hca-a-2", "resourceName": "example.com/hca.a", "mode": "Shared", "api": "DevicePlugin",
             "slots": 2, "grant": "AllRails", "managementNodes": true,
             "rails": {"vendors": ["15b3"], "deviceIDs": ["1021"], "drivers": ["mlx5_core"], "netdevs": ["ib1"],
                       "linkTypes": ["Ethernet", "InfiniBand"]}},
        ])
    );
}

#[test]
fn every_selector_of_the_sriov_plugin_has_its_like() {
    let (pools, notes) = import(json!({"resourceList": [{
        "resourceName": "probe", "deviceType": "netDevice", "excludeTopology": true, "SelectorObj": null,
        "selectors": {
            "vendors": ["15b3"], "devices": ["101e"], "drivers": ["mlx5_core"], "pciAddresses": ["0000:41:01.0"],
            "pfNames": ["ib0#0,2-5"], "rootDevices": ["0000:41:00.0"], "linkTypes": ["infiniband"],
            "pKeys": ["0x8001"], "acpiIndexes": ["101"], "IsRdma": true, "NeedVhostNet": false, "vdpaType": "",
        },
    }]}));
    assert_eq!(notes, Notes::default());
    assert_eq!(
        json!(pools),
        json!([{
            "name": "probe-2", "resourceName": "x.io/probe", "mode": "Spread", "api": "DevicePlugin", "multus": true,
            "excludeTopology": true, "managementNodes": true, "libraryVariables": false,
            "rails": {
                "vendors": ["15b3"], "deviceIDs": ["101e"], "drivers": ["mlx5_core"], "pciAddresses": ["0000:41:01.0"],
                "physicalFunctions": ["ib0#0,2-5"], "rootDevices": ["0000:41:00.0"], "linkTypes": ["InfiniBand"],
                "pKeys": ["0x8001"], "acpiIndexes": [101], "hasVFs": false, "defaultRoute": false,
            },
        }])
    );
}

#[test]
fn an_sriov_pool_offers_the_functions_that_its_plugin_does() {
    let mut machine =
        machine([nic("01:00.0"), nic("41:00.0").vfs(4), nic("81:00.0").rate(100.0).model(0x15b3, 1)]);
    machine.ports[0].default_route = Some(true);
    let union = json!([{"isRdma": true, "pfNames": ["rail1#0", "rail1#1"]}, {"isRdma": true, "pfNames": ["rail1#3"]}]);
    assert_eq!(
        offered(&machine, sriov(&[("first", union), ("rest", json!({"isRdma": true}))])),
        ["x.io/first 41:01.0 41:01.3", "x.io/rest 41:01.1 41:01.2 81:00.0"]
    );
}

#[test]
fn a_long_list_of_addresses_is_kept_whole() {
    let machine = machine([nic("41:00.0").vfs(200)]);
    let addresses: Vec<_> = machine.ports[1..=150].iter().map(|port| port.id.pci).collect();
    let (pools, _) = import(sriov(&[("vfs", json!({"isRdma": true, "pciAddresses": addresses}))]));
    assert_eq!(pools[0].select(&inventory(&machine)).iter().map(|id| id.pci).collect::<Vec<_>>(), addresses);
}

#[test]
fn a_pool_that_would_be_wider_or_mean_something_else_is_left_out_with_the_reason() {
    let rdma = |mut selector: Value| {
        selector["isRdma"] = json!(true);
        sriov(&[("a", selector)])
    };
    let shared = |mut entry: Value| {
        entry["resourceName"] = json!("a");
        json!({"configList": [entry]})
    };
    for (configuration, reason) in [
        (rdma(json!({"ddpProfiles": ["GTP"]})), "ddpProfiles"),
        (rdma(json!({"vdpaType": "vhost"})), "vdpaType"),
        (rdma(json!({"auxTypes": ["sf"]})), "auxTypes"),
        (rdma(json!({"needVhostNet": true})), "needVhostNet"),
        (rdma(json!({"vendor": ["15b3"]})), "\"vendor\""),
        (rdma(json!({"vendors": ["15b3"], "Vendors": ["8086"]})), "keep one"),
        (rdma(json!({"vendors": [8086]})), "put it in quotes"),
        (rdma(json!({"vendors": [""]})), "four hexadecimal digits"),
        (rdma(json!({"pfNames": ["ens*"]})), "pattern"),
        (rdma(json!({"pfNames": ["ens1#10-2"]})), "backward"),
        (rdma(json!({"rootDevices": ["ens1"]})), "not a PCI address"),
        (rdma(json!({"linkTypes": ["loopback"]})), "neither ether nor infiniband"),
        (sriov(&[("a", json!([{"isRdma": true}, {"vendors": ["8086"]}]))]), "without isRdma"),
        (json!({"resourceList": [{"resourceName": "a", "deviceType": "auxNetDevice"}]}), "auxNetDevice"),
        (json!({"resourceList": [{"resourceName": "a"}]}), "no selectors"),
        (sriov(&[("a b", json!({"isRdma": true}))]), "DOMAIN/NAME"),
        (shared(json!({"rdmaHcaMax": 1, "devices": ["ib0"], "vendors": ["15b3"]})), "\"vendors\""),
        (shared(json!({"rdmaHcaMax": 1})), "neither devices nor selectors"),
        (shared(json!({"devices": ["ib0"]})), "rdmaHcaMax"),
        (shared(json!({"rdmaHcaMax": -1, "devices": ["ib0"]})), "whole number"),
        (shared(json!({"rdmaHcaMax": 1, "devices": ["ib*"]})), "pattern"),
        (shared(json!({"rdmaHcaMax": 1, "devices": ["ib0"], "selectors": {"vendors": ["15b3"]}})), "both"),
        (shared(json!({"rdmaHcaMax": 1, "selectors": {"vendors": ["15b3"], "pfNames": ["ib0"]}})), "pfNames"),
    ] {
        let (pools, notes) = import(configuration.clone());
        assert!(pools.is_empty() && notes.losses[0].contains(reason), "{configuration}: {notes:?}");
    }
}

#[test]
fn a_pool_does_not_gain_the_nics_of_an_earlier_one_that_is_left_out() {
    let later = json!({"isRdma": true, "vendors": ["15b3"], "pfNames": ["ens1#4-7"]});
    for (earlier, is_kept) in [
        (json!({"vendors": ["8086"]}), true),
        (json!({"drivers": ["vfio-pci"]}), true),
        (json!({"pfNames": ["ens1#0-3", "ens2"]}), true),
        (json!({"pfNames": ["ens1#0-4"]}), false),
        (json!({"devices": ["101e"]}), false),
        (json!({"isRdma": true, "ddpProfiles": ["GTP"]}), false),
    ] {
        let (pools, notes) = import(sriov(&[("earlier", earlier.clone()), ("later", later.clone())]));
        assert_eq!(pools.len(), usize::from(is_kept), "{earlier}: {notes:?}");
        assert_eq!(import(sriov(&[("later", later.clone()), ("earlier", earlier)])).0.len(), 1);
    }
}

#[test]
fn what_a_pool_loses_and_what_was_assumed_are_named() {
    let (pools, notes) = import(json!({
        "periodicUpdateInterval": 300,
        "configList": [{"resourceName": "a", "rdmaHcaMax": 5000.0, "remarks": "checked", "selectors": {"vendors": ["0x15B3"]}}],
        "resourceList": [{"resourceName": "b", "selectors": {"isRdma": true}, "additionalInfo": {"*": {"k": "v"}}}],
    }));
    assert_eq!((pools.len(), pools[0].slots), (2, Some(1000)));
    let all = [notes.losses, notes.cautions].concat();
    assert_eq!(all.len(), 5, "{all:?}");
    for (note, words) in
        all.iter().zip(["of 5000", "additionalInfo", "periodicUpdateInterval", "\"0x15B3\"", "remarks"])
    {
        assert!(note.contains(words), "{note}");
    }
}

#[test]
fn a_policy_for_some_nodes_has_the_pools_of_all_nodes_too() {
    let on = |label: &str, labels: Value, name: &str| Source {
        label: label.to_owned(),
        nodes: from_value(json!({"matchLabels": labels})).unwrap(),
        ..source(
            json!({"configList": [{"resourceName": name, "rdmaHcaMax": 1, "devices": [format!("{label}0")]}]}),
        )
    };
    let mut sources = vec![
        on("", json!({}), "all"),
        on("a", json!({"pool": "a"}), "own"),
        on("b", json!({"pool": "b"}), "own"),
    ];
    let mut notes = Notes::default();
    let describe = |policy: Policy| {
        let names: Vec<String> = policy.pools.into_iter().map(|pool| pool.name).collect();
        format!("{} {} {}", policy.name, policy.depth, names.join(" "))
    };
    let described: Vec<String> =
        policies(&sources, "it", &mut notes).unwrap().into_iter().map(describe).collect();
    assert_eq!(described, ["it 0 all", "it-a 1 all own", "it-b 1 all own"]);
    assert_eq!(notes, Notes::default());

    sources.push(on("c", json!({"rack": "1"}), "other"));
    policies(&sources, "it", &mut notes).unwrap();
    assert_eq!(notes.cautions, ["a node that both it-a and it-c select gets the pools of only one of them"]);
    sources.push(on("d", json!({}), "all"));
    assert!(policies(&sources, "it", &mut notes).unwrap_err().contains("\"rdma/all\" has two meanings"));
}
