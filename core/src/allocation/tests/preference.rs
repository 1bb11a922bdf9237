use serde_json::json;

use super::node::*;
use crate::machine::builder::*;

#[test]
fn spread_shares_a_bridge_only_when_nothing_else_is_free() {
    let mut node = Node::new(lab()).with_pools(json!([{"name": "heavy", "mode": "Spread"}]));
    let order = ["a", "b", "c", "d"].map(|pod| rails(&node.start(pod, HEAVY, 1)).to_owned());
    assert_eq!(order, ["rxe0:1", "rxe2:1", "rxe1:1", "rxe3:1"]);
}

#[test]
fn vfs_count_against_the_domain_and_the_card_of_their_pf() {
    let machine =
        machine([switch("41:00.0", [nic("43:00.0").vfs(2), nic("44:00.0").vfs(2)]), nic("83:00.0").vfs(2)]);
    let pools = json!([{"name": "heavy", "mode": "Spread", "rails": {"deviceIDs": ["101e"]}}]);
    let mut node = Node::new(machine).with_pools(pools);
    let order = ["a", "b", "c", "d"]
        .map(|pod| node.start(pod, HEAVY, 1).allotments.into_keys().next().unwrap()[5..12].to_owned());
    assert_eq!(order, ["43:01.0", "83:01.0", "44:01.0", "83:01.1"]);
}

#[test]
fn light_jobs_keep_away_from_a_heavy_one_and_a_heavy_one_from_them() {
    let mut node = Node::new(lab());
    node.start("heavy", HEAVY, 1);
    assert_eq!(
        ["a", "b", "c"].map(|pod| rails(&node.start(pod, LIGHT, 1)).to_owned()),
        ["rxe2:1", "rxe3:1", "rxe2:1"]
    );

    let mut node = Node::new(lab());
    node.start("light", LIGHT, 1);
    assert_eq!(rails(&node.start("heavy", HEAVY, 1)), "rxe2:1,rxe3:1");
}

#[test]
fn two_slots_for_one_container_are_on_two_nics() {
    let mut node = Node::new(lab());
    node.start("heavy", HEAVY, 1);
    assert_eq!(rails(&node.start("a", LIGHT, 3)), "rxe0:1,rxe2:1,rxe3:1");
}

#[test]
fn several_heavy_units_come_from_one_numa_node_that_has_enough() {
    let mut node = Node::new(machine([nic("01:00.0"), nic("81:00.0").numa(1), nic("82:00.0").numa(1)]));
    assert_eq!(rails(&node.start("a", HEAVY, 2)), "mlx5_1:1,mlx5_2:1");
}

#[test]
fn what_the_kubelet_requires_is_kept_and_counted() {
    let node = Node::new(lab()).with_pools(json!([{"name": "heavy", "mode": "Spread"}]));
    let all = node.healthy(HEAVY);
    assert_eq!(node.allocator.prefer(HEAVY, &all, &all[1..2], 2), [all[1].clone(), all[2].clone()]);
}
