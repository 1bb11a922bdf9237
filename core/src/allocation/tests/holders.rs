use std::time::Duration;

use serde_json::json;

use super::node::*;
use crate::{allocation::*, machine::builder::*};

const FAST: &str = "railkeeper.dev/fast";
const FIRST: &str = "0000:43:00.0@0000:41:00.0";
const SECOND: &str = "0000:83:00.0@0000:81:00.0";

/// Pod `a` holds the first domain under the old name.
fn renamed_under_a_pod() -> Node {
    let mut node = Node::new(lab());
    node.start("a", HEAVY, 1);
    node.with_pools(json!([{"name": "fast"}]))
}

#[test]
fn a_renamed_pool_offers_a_held_rail_only_when_its_holder_has_ended() {
    let mut node = renamed_under_a_pod();
    assert_eq!(node.healthy(FAST), [SECOND]);
    assert_eq!(
        node.report().not_offered[0].reason,
        format!("waits for pod jobs/a, which holds {FIRST} as {HEAVY}")
    );
    assert_eq!(node.allocator.offer().resource(HEAVY).unwrap().units, [], "the holder can still restart");
    node.end("a");
    assert_eq!(node.healthy(FAST), [FIRST, SECOND]);
    assert_eq!(node.allocator.offer().resource(HEAVY), None);
}

#[test]
fn the_kubelet_reusing_an_id_is_never_refused() {
    let mut node = Node::new(lab());
    node.start("a", HEAVY, 1);
    node.pods[0].running = false;
    node.start_on("b", HEAVY, vec![FIRST.to_owned()]).unwrap();
    node.look();
    assert_eq!(node.report().holders[0].pod, Some(pod_name("b")));
}

#[test]
fn a_kubelet_that_has_not_synced_releases_nothing() {
    let mut node = renamed_under_a_pod();
    node.observe(&Evidence {
        assignments: Some(Vec::new()),
        live_pods: None,
        listing: Some(Listing::default()),
    });
    assert_eq!(node.healthy(FAST), [SECOND]);
}

#[test]
fn an_init_container_holds_its_rail_though_it_is_not_listed() {
    let mut node = renamed_under_a_pod();
    node.pods[0].in_init_container = true;
    node.now += Duration::from_secs(3600);
    node.look();
    node.observe(&Evidence { assignments: None, ..node.evidence() });
    assert_eq!(node.healthy(FAST), [SECOND]);
}

#[test]
fn a_grant_that_the_kubelet_never_recorded_lapses_after_the_grace_period() {
    let mut node = Node::new(lab());
    node.allocator.allocate(HEAVY, &[FIRST.to_owned()], node.now).unwrap();
    let mut node = node.with_pools(json!([{"name": "fast"}]));
    node.look();
    assert_eq!(node.healthy(FAST), [SECOND]);
    node.now += Duration::from_secs(30);
    node.look();
    assert_eq!(node.healthy(FAST), [FIRST, SECOND]);
}

#[test]
fn an_agent_that_lost_its_record_offers_nothing_until_it_has_read_the_kubelets() {
    let mut node = renamed_under_a_pod();
    node.allocator.ledger = Ledger::default();
    node.observe(&Evidence::default());
    assert_eq!(node.allocator.offer(), Offer::default());
    node.observe(&Evidence { assignments: node.evidence().assignments, ..Evidence::default() });
    assert_eq!(node.healthy(FAST), [SECOND]);
}

#[test]
fn an_ended_pod_does_not_come_back_while_the_api_server_is_away() {
    let mut node = renamed_under_a_pod();
    node.end("a");
    node.observe(&Evidence { live_pods: None, ..node.evidence() });
    assert_eq!(node.healthy(FAST), [FIRST, SECOND]);
}

#[test]
fn another_plugins_pod_holds_the_rail_that_its_id_names() {
    for id in ["0000:44:00.0", "rxe1"] {
        let mut node = Node::new(lab());
        node.record("theirs", "intel.com/sriov", vec![id.to_owned()]);
        node.look();
        assert_eq!(node.healthy(HEAVY), [SECOND]);
        assert!(node.report().holders[0].other_plugin && node.allocator.ledger.untraced.is_empty());
        node.end("theirs");
        assert_eq!(node.healthy(HEAVY), [FIRST, SECOND]);
    }
}

#[test]
fn a_pod_with_rdma_devices_under_opaque_ids_is_reported_and_a_gpu_pod_is_not() {
    let mut node = Node::new(lab());
    node.record("rdma", "rdma/shared", vec!["17".to_owned()]);
    node.record("gpu", "nvidia.com/gpu", vec!["GPU-1".to_owned()]).assignment.rdma_nodes.clear();
    node.look();
    let expected = Untraced {
        resource: "rdma/shared".to_owned(),
        pod: Some(pod_name("rdma")),
        rdma_nodes: vec!["/dev/infiniband".to_owned()],
    };
    assert_eq!(node.allocator.ledger.untraced, [expected].into());
    assert_eq!(node.healthy(HEAVY), [FIRST, SECOND]);
}

#[test]
fn a_withdrawn_unit_that_is_still_held_strands_a_free_one() {
    let mut node = Node::new(lab());
    node.start("a", HEAVY, 1);
    let report = node.with_pools(json!([{"name": "heavy", "rails": {"names": ["rxe2", "rxe3"]}}])).report();
    assert_eq!(
        (report.resources[0].units, report.resources[0].free, report.resources[0].stranded),
        (1, 0, 1)
    );
}
