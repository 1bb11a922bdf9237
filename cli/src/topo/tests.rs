use railkeeper_core::{
    allocation::{Allocator, Layout, Ledger, NodeReport},
    machine::{OtherPort, builder::*},
};
use serde_json::{json, to_value};

use super::*;

const HEAD: &str = "apiVersion: railkeeper.dev/v1alpha1\nkind: RailPolicy\nmetadata: {name: test}\n";

fn server() -> Machine {
    machine([
        switch("41:00.0", [nic("43:00.0").ethernet(), nic("44:00.0").ethernet(), gpu("45:00.0")]),
        nic("81:00.0").down().numa(None),
    ])
}

fn plain(machine: &Machine) -> Topology {
    under(machine, &RailNodeSpec::default()).unwrap()
}

fn with_spec(spec: &str) -> Topology {
    under(&server(), &policy::parse(&format!("{HEAD}spec: {spec}")).unwrap()[0].node_spec()).unwrap()
}

#[test]
fn the_json_has_the_fields_that_scripts_rely_on_with_null_for_unknown() {
    let rail = |name, pci| {
        json!({"name": name, "port": 1, "pci": pci, "numa": 0, "switch": "0000:41:00.0",
               "domain": "0000:41:00.0", "expectedGbps": 392.0, "gpus": ["0000:45:00.0"]})
    };
    let alone = json!({"name": "mlx5_2", "port": 1, "pci": "0000:81:00.0", "numa": null, "switch": null,
                       "domain": "0000:81:00.0", "expectedGbps": 456.0, "gpus": []});
    let domains = json!([
        {"id": "0000:41:00.0", "rails": ["mlx5_0:1", "mlx5_1:1"],
         "reason": "2 × 392 Gb/s behind the 456 Gb/s uplink of 0000:41:00.0"},
        {"id": "0000:81:00.0", "rails": ["mlx5_2:1"], "reason": "competes with no other rail for a link"},
    ]);
    assert_eq!(
        to_value(plain(&server())).unwrap(),
        json!({"rails": [rail("mlx5_0", "0000:43:00.0"), rail("mlx5_1", "0000:44:00.0"), alone], "domains": domains})
    );
}

#[test]
fn a_port_that_is_not_a_rail_is_listed_with_the_reason() {
    let port = OtherPort {
        device: "rxe9".into(),
        port: 1,
        pci: None,
        payload: None,
        reason: "it is virtual".into(),
    };
    let json = to_value(plain(&Machine { other_ports: vec![port], ..Machine::default() })).unwrap();
    assert_eq!(json["rails"][0]["pci"], json!(null));
    assert_eq!(
        json["domains"],
        json!([{"id": "rxe9:1", "rails": ["rxe9:1"], "reason": "never offered: it is virtual"}])
    );
}

#[test]
fn a_railnode_gives_the_same_json_as_its_machine() {
    let allocator = Allocator { layout: Layout::new(inventory(&server()), &[]), ledger: Ledger::default() };
    let report = NodeReport::of(&allocator, &Default::default());
    assert_eq!(to_value(Topology::of_report(&report)).unwrap(), to_value(plain(&server())).unwrap());
}

#[test]
fn the_tree_shows_switches_and_folds_vfs() {
    let machine = machine([switch("41:00.0", [nic("43:00.0").vfs(16), switch("44:00.0", [gpu("46:00.0")])])]);
    let expected = "\
DEVICE           PCI           PCIE LINK  PORT                 EXPECTED  DOMAIN        NOTE
NUMA node 0                                                                            CPUs 0-7
└─ switch        0000:41:00.0  456 Gb/s
   ├─ mlx5_0:1   0000:43:00.0  456 Gb/s   400 Gb/s InfiniBand  398 Gb/s  0000:43:00.0
   │  └─ 16 VFs
   └─ GPU        0000:46:00.0

DOMAIN        RAILS                                            WHY
0000:43:00.0  mlx5_0:1 mlx5_1:1 mlx5_2:1 mlx5_3:1 and 13 more  16 virtual functions share the port of 0000:43:00.0
";
    assert_eq!(table::render(&plain(&machine)), expected);
}

#[test]
fn the_svg_is_well_formed_and_keeps_names_as_text() {
    let svg = svg::render(&plain(&machine([nic("43:00.0").named("a<b&c")])));
    let document = roxmltree::Document::parse(&svg).unwrap();
    assert!(document.descendants().any(|node| node.text() == Some("a<b&c:1 in domain 0000:43:00.0")));
}

#[test]
fn a_policy_shows_what_each_pool_offers_and_why_not() {
    let topology = with_spec(
        "{contention: {traffic: GPU}, pools: [{name: heavy}, {name: far, rails: {nearGPU: false}},
          {name: efa, mode: Shared, rails: {drivers: [efa]}}]}",
    );
    assert_eq!(
        to_value(topology.pools).unwrap(),
        json!([
            {"name": "heavy", "mode": "Isolated", "notOffered": [],
             "resources": [{"name": "railkeeper.dev/heavy", "units": 2, "rails": [["mlx5_0:1"], ["mlx5_1:1"]]}]},
            {"name": "far", "mode": "Isolated", "resources": [{"name": "railkeeper.dev/far", "units": 0, "rails": []}],
             "notOffered": [{"rails": ["mlx5_2:1"], "reason": "no port of it has ever been up"}]},
            {"name": "efa", "mode": "Shared", "resources": [],
             "notOffered": [{"rails": [], "reason": "it selects no rail of this machine"}]},
        ])
    );
}

#[test]
fn a_policy_is_found_however_its_manifest_is_laid_out() {
    let expected = policy::parse(&format!("{HEAD}spec: {{}}")).unwrap().remove(0).spec;
    for text in [
        HEAD.to_owned(),
        format!("{HEAD}spec:\n  contention:\n  pools: ~\n").replace('\n', "\r\n"),
        format!("# Generated\n---\nkind: Namespace\nspec: {{finalizers: []}}\n---\n{HEAD}---\n"),
        format!("kind: List\nitems:\n- {}status: {{nodes: 3}}", HEAD.replace('\n', "\n  ")),
    ] {
        let found: Vec<_> = policy::parse(&text).unwrap().into_iter().map(|policy| policy.spec).collect();
        assert_eq!(found, std::slice::from_ref(&expected), "{text}");
    }
}

#[test]
fn of_several_policies_the_highest_is_shown_unless_one_is_named() {
    let policies =
        policy::parse(&format!("{HEAD}---\n{}spec: {{priority: 5}}", HEAD.replace("test", "high"))).unwrap();
    let priority =
        |name| policy::choose(&policies, name).map(|policy| policy.spec.priority).map_err(|e| e.to_string());
    assert_eq!((priority(None), priority(Some("test"))), (Ok(5), Ok(0)));
    assert_eq!(priority(Some("low")).unwrap_err(), "it has no RailPolicy low, only test, high");
}

#[test]
fn a_mistake_in_a_policy_is_named_with_its_place() {
    for (rest, message) in [
        ("spec: {pools: [{name: a, mode: Isolate}]}", "spec.pools[0].mode: unknown variant `Isolate`"),
        ("spec: {pools: [{name: a, rails: {deviceIDs: [1021]}}]}", "put it in quotes"),
        ("spec: {pools: [{name: a}, {name: a}]}", "two pools have the same name"),
        ("pools: []", "indent it under spec"),
        (&format!("spec: {}", "[".repeat(100_000)), "cannot read it as YAML"),
    ] {
        let error = policy::parse(&format!("{HEAD}{rest}")).unwrap_err().to_string();
        assert!(error.contains(message), "{error}");
    }
}
