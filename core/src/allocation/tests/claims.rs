use std::time::Duration;

use serde_json::json;

use super::node::*;
use crate::{allocation::*, inventory::Quarantine, machine::builder::*, rate::Gbps};

const FIRST: &str = "0000-43-00-0";
const SECOND: &str = "0000-83-00-0";
const CLAIMED: &str = "claim:heavy";

fn dra_node() -> Node {
    Node::new(lab()).with_pools(json!([{"name": "heavy", "api": "DRA"}]))
}

fn claim(name: &str, pod: &str, devices: &[(&str, &str)]) -> Allocated {
    let device = |(request, id): &(&str, &str)| {
        ((*request).to_owned(), UnitKey { resource: CLAIMED.to_owned(), id: (*id).to_owned() })
    };
    Allocated {
        uid: name.to_owned(),
        name: name.to_owned(),
        pod: Some(pod_name(pod)),
        devices: devices.iter().map(device).collect(),
    }
}

fn variables(node: &mut Node, claim: &Allocated, containers: &[Container]) -> Vec<String> {
    node.allocator.set_containers(&claim.uid, containers.to_vec());
    let access = node.allocator.access(&claim.uid).into_iter();
    access.map(|access| access.unwrap().environment["RAILKEEPER_HEAVY_DEVICES"].clone()).collect()
}

#[test]
fn a_device_has_what_a_person_would_select_on() {
    let node = dra_node();
    let facts = |address, plane, measured| {
        (
            rail(address),
            RailFacts { plane: Some(plane), root: node.machine.root_above(rail(address).pci), measured },
        )
    };
    let facts = [facts("43:00.0", 0, Some(Gbps(1.5))), facts("44:00.0", 1, Some(Gbps(1.25)))].into();
    let pools = devices(&node.allocator.layout, &node.allocator.offer(), &facts);
    let value = |value: &Attribute| match value {
        Attribute::Text(text) => json!(text),
        Attribute::Number(number) => json!(number),
    };
    let attributes: serde_json::Value =
        pools["heavy"][0].attributes.iter().map(|(name, it)| (*name, value(it))).collect();
    let expected = json!({
        "pool": "heavy", "mode": "Isolated", "rails": 2, "rdmaDevice": "rxe0", "pciAddress": "0000:43:00.0",
        "card": "0000:43:00.0", "numaNode": 0, "switch": "0000:41:00.0", "domain": "0000:41:00.0",
        "linkType": "Ethernet", "resource.kubernetes.io/pcieRoot": "pci0000:41", "plane": 0, "planes": "0,1",
        "portMbps": 2500, "expectedMbps": 1810, "measuredMbps": 1250,
    });
    assert_eq!((pools["heavy"][0].name.as_str(), attributes), (FIRST, expected));
    assert!(!pools["heavy"][1].attributes.contains_key("measuredMbps"));
}

#[test]
fn the_order_of_devices_has_a_first_fit_go_round_the_domains() {
    let node =
        Node::new(lab()).with_pools(json!([{"name": "light", "mode": "Shared", "slots": 2, "api": "DRA"}]));
    let pools = devices(&node.allocator.layout, &node.allocator.offer(), &Default::default());
    let order: Vec<&str> = pools["light"].iter().map(|device| &device.name[5..]).collect();
    assert_eq!(
        order,
        [
            "43-00-0-0",
            "83-00-0-0",
            "44-00-0-0",
            "84-00-0-0",
            "43-00-0-1",
            "83-00-0-1",
            "44-00-0-1",
            "84-00-0-1"
        ]
    );
}

#[test]
fn a_quarantined_rail_is_not_offered_and_a_claim_that_has_it_waits() {
    let mut node = dra_node();
    node.allocator.layout.inventory.quarantine(&[Quarantine {
        rail: rail("44:00.0"),
        reason: "slow".to_owned(),
        cause: None,
    }]);
    assert_eq!(node.healthy(CLAIMED), [SECOND]);
    let refusal = node.allocator.prepare(&claim("a", "a", &[("r", FIRST)])).unwrap_err();
    assert_eq!(refusal, Refusal::Unhealthy("rxe1:1: it is quarantined: slow".to_owned()));
}

#[test]
fn a_claim_holds_its_rails_from_allocation_to_deallocation() {
    let mut node = dra_node();
    let allocated = [claim("a", "a", &[("r", FIRST)])];
    node.allocator.observe_claims(&allocated, node.now);
    let mut node = node.with_pools(json!([{"name": "heavy"}]));
    assert_eq!(node.healthy(HEAVY).len(), 1);
    for _ in 0..2 {
        assert_eq!(node.allocator.prepare(&allocated[0]), Ok(()));
    }
    let environment = node.allocator.access("a").remove(0).unwrap().environment;
    assert_eq!(
        json!(environment),
        json!({"RAILKEEPER_HEAVY_DEVICES": "rxe0:1,rxe1:1", "RAILKEEPER_HEAVY_CPUS": "0-7"})
    );
    node.allocator.unprepare("a");
    assert_eq!(node.healthy(HEAVY).len(), 1);
    node.allocator.observe_claims(&[], node.now);
    assert_eq!(node.healthy(HEAVY).len(), 2);
}

#[test]
fn a_claim_from_a_withdrawn_slice_waits_for_the_pod_that_got_there_first() {
    let mut node = dra_node().with_pools(json!([{"name": "heavy"}]));
    node.start("first", HEAVY, 1);
    let late = claim("late", "late", &[("r", FIRST)]);
    assert!(
        matches!(node.allocator.prepare(&late), Err(Refusal::Waits(who)) if who.starts_with("pod jobs/first"))
    );
    node.end("first");
    assert_eq!(node.allocator.prepare(&late), Ok(()));
}

#[test]
fn a_force_deleted_pods_unit_is_not_prepared_again_until_it_is_given_back_or_given_up() {
    let mut node = dra_node();
    node.allocator.prepare(&claim("old", "old", &[("r", FIRST)])).unwrap();
    let new = [claim("new", "new", &[("r", FIRST)])];
    node.allocator.observe_claims(&new, node.now);
    assert!(matches!(node.allocator.prepare(&new[0]), Err(Refusal::Waits(_))));
    node.allocator.observe_claims(&new, node.now + Duration::from_secs(120));
    assert_eq!(node.allocator.prepare(&new[0]), Ok(()));
}

#[test]
fn a_containers_variables_name_the_rails_of_all_its_claims_and_no_others() {
    let mut node = dra_node();
    let claims = [claim("a", "pod", &[("r", FIRST)]), claim("b", "pod", &[("r", SECOND)])];
    claims.iter().for_each(|claim| node.allocator.prepare(claim).unwrap());
    assert!(node.allocator.needs_containers("a"));
    let uses = |names: &[&str]| names.iter().map(|name| ((*name).to_owned(), None)).collect::<Container>();
    for claim in &claims {
        assert_eq!(variables(&mut node, claim, &[uses(&["a", "b"])]), ["rxe0:1,rxe1:1,rxe2:1,rxe3:1"]);
    }
    assert_eq!(variables(&mut node, &claims[1], &[uses(&["a"]), uses(&["b"])]), ["rxe2:1,rxe3:1"]);
}

#[test]
fn the_units_of_one_request_go_together_without_asking_about_containers() {
    let mut node = dra_node();
    let all = claim("all", "pod", &[("r", FIRST), ("r", SECOND)]);
    node.allocator.prepare(&all).unwrap();
    assert!(!node.allocator.needs_containers("all"));
    assert_eq!(variables(&mut node, &all, &[]), ["rxe0:1,rxe1:1,rxe2:1,rxe3:1"; 2]);
}

#[test]
fn neither_api_hands_out_the_old_device_node_of_a_rail_that_is_missing() {
    let mut node = Node::new(lab());
    let ids: Vec<String> = node.start("by-limit", HEAVY, 1).allotments.into_keys().collect();
    let mut node = node.with_pools(json!([{"name": "heavy", "api": "DRA"}]));
    node.allocator.prepare(&claim("a", "by-claim", &[("r", SECOND)])).unwrap();

    node.machine =
        lab_after(|machine| machine.ports.retain(|port| port.device == "rxe1" || port.device == "rxe3"));
    let node = node.with_pools(json!([]));
    assert_eq!(
        node.allocator.check_replay(HEAVY, &ids),
        Err(Refusal::Unhealthy("rxe0:1 is missing".to_owned()))
    );
    assert_eq!(node.allocator.access("a"), [None]);
}
