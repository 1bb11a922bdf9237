//! Deciding which policy governs each node, and what must be written for that to be so.

use std::{cmp::Reverse, collections::BTreeMap, sync::Arc};

use k8s_openapi::jiff::Timestamp;
use kube::{Resource, ResourceExt, core::DeserializeGuard};
use railkeeper_crds::{RailNode, RailNodeSpec, RailPolicy, RailPolicyStatus, qualification::Standing};

use super::status::{self, Governed, Reach};
use crate::{known_node::KnownNode, qualification::Record};

pub struct Seen {
    pub nodes: Vec<Arc<KnownNode>>,
    pub rail_nodes: Vec<Arc<DeserializeGuard<RailNode>>>,
    pub policies: Vec<Arc<DeserializeGuard<RailPolicy>>>,
}

pub enum Write {
    Create(Box<RailNode>),
    /// Sets the owner, the policy's fields and a standing if it has one, and leaves the rest of the spec.
    Update(Box<RailNode>),
    Status(Arc<DeserializeGuard<RailPolicy>>, RailPolicyStatus),
}

pub fn advance(seen: &Seen, default_pools: bool, now: Timestamp) -> Vec<Write> {
    let mut valid: Vec<(&RailPolicy, RailNodeSpec, Reach)> = Vec::new();
    let mut invalid: BTreeMap<String, String> = BTreeMap::new();
    for guard in &seen.policies {
        match guard
            .0
            .as_ref()
            .map_err(ToString::to_string)
            .and_then(|policy| policy.spec.check().map(|()| policy))
        {
            Ok(policy) => valid.push((policy, policy.node_spec(), Reach::default())),
            Err(problem) => drop(invalid.insert(guard.name_any(), problem)),
        }
    }
    valid.sort_by_key(|(policy, ..)| {
        (Reverse(policy.spec.priority), policy.creation_timestamp(), policy.name_any())
    });
    let readable = seen.policies.iter().filter_map(|guard| guard.0.as_ref().ok());
    let broken_gates: Vec<&RailPolicy> = readable
        .filter(|policy| invalid.contains_key(&policy.name_any()))
        .filter(|policy| policy.spec.qualification.as_ref().is_some_and(|rules| rules.new_nodes))
        .collect();
    let fallback = RailNodeSpec::without_policy(default_pools);
    let rail_nodes: BTreeMap<String, Option<&RailNode>> =
        seen.rail_nodes.iter().map(|guard| (guard.name_any(), guard.0.as_ref().ok())).collect();

    let mut writes = Vec::new();
    for KnownNode { identity: node, labels, record } in seen.nodes.iter().map(Arc::as_ref) {
        let name = node.name_any();
        let current = rail_nodes.get(&name).copied().flatten();
        // A mistake in a policy must not change what its nodes offer.
        if current
            .and_then(|current| current.spec.policy.as_ref())
            .is_some_and(|policy| invalid.contains_key(policy))
        {
            continue;
        }
        // Nor may it let in a new node that the policy would hold back, which would count as serving ever after.
        if current.is_none() && broken_gates.iter().any(|policy| policy.spec.node_selector.matches(labels)) {
            continue;
        }
        let mut selecting = valid.iter_mut().filter(|(policy, ..)| policy.spec.node_selector.matches(labels));
        let mut is_new = false;
        let wanted = match selecting.next() {
            Some((winner, spec, reach)) => {
                is_new = winner.spec.qualification.as_ref().is_some_and(|rules| rules.new_nodes)
                    && node.creation_timestamp() >= winner.creation_timestamp();
                reach.governed.push(Governed {
                    name: name.clone(),
                    node: current.filter(|node| node.spec.has_policy_of(spec)),
                });
                for (_, _, loser) in selecting {
                    *loser.overridden.entry(winner.name_any()).or_default() += 1;
                }
                &*spec
            }
            None => &fallback,
        };
        let owners: Vec<_> = node.owner_ref(&()).into_iter().collect();
        if current
            .is_none_or(|current| !current.spec.has_policy_of(wanted) || current.owner_references() != owners)
        {
            let mut rail_node = RailNode::new(&name, wanted.clone());
            rail_node.metadata.owner_references = Some(owners);
            if current.is_none() {
                let copy = record.as_ref().and_then(|text| serde_json::from_str::<Record>(text).ok());
                copy.unwrap_or_default().put_into(&mut rail_node.spec);
            }
            // A node that has been serving is never withdrawn. One that offered nothing may have just been labelled.
            let is_untried = |current: &RailNode| {
                let is_of_another_machine = current
                    .owner_references()
                    .first()
                    .is_some_and(|owner| Some(&owner.uid) != node.meta().uid.as_ref());
                is_of_another_machine || current.spec.pools.is_empty() && current.spec.qualification.is_none()
            };
            if is_new && current.is_none_or(is_untried) {
                rail_node.spec.qualification.get_or_insert(Standing { held: true, ..Standing::default() });
            }
            let write = if rail_nodes.contains_key(&name) { Write::Update } else { Write::Create };
            writes.push(write(rail_node.into()));
        }
    }

    for guard in &seen.policies {
        let name = guard.name_any();
        let before = guard.0.as_ref().ok().and_then(|policy| policy.status.as_ref());
        let status = match valid.iter().find(|(policy, ..)| policy.metadata.name == guard.meta().name) {
            Some((policy, _, reach)) => status::of(policy, reach, now),
            None => status::of_invalid(guard.meta(), before, &invalid[&name], now),
        };
        if before != Some(&status) {
            writes.push(Write::Status(guard.clone(), status));
        }
    }
    writes
}

#[cfg(test)]
mod tests {
    use railkeeper_crds::qualification::RECORD_ANNOTATION;
    use serde_json::{Value, from_value, json};

    use super::*;

    fn node(name: &str, rack: &str) -> Value {
        json!({"metadata": {"name": name, "uid": name, "labels": {"rack": rack}}})
    }

    fn policy(name: &str, day: u32, spec: Value) -> Value {
        json!({"metadata": {"name": name, "creationTimestamp": format!("2026-01-0{day}T00:00:00Z")}, "spec": spec})
    }

    fn objects<K: serde::de::DeserializeOwned>(list: Value) -> Vec<Arc<K>> {
        from_value::<Vec<K>>(list).unwrap().into_iter().map(Arc::new).collect()
    }

    fn known(nodes: Value) -> Vec<Arc<KnownNode>> {
        let nodes: Vec<kube::core::PartialObjectMeta<_>> = from_value(nodes).unwrap();
        nodes.into_iter().map(|node| Arc::new(node.into())).collect()
    }

    fn seen(nodes: Value, policies: Value) -> Seen {
        Seen { nodes: known(nodes), policies: objects(policies), rail_nodes: Vec::new() }
    }

    /// Carries out the writes, as the API server would, until there are no more.
    fn settle(seen: &mut Seen) {
        for _ in 0..2 {
            for write in advance(seen, true, Timestamp::UNIX_EPOCH) {
                match write {
                    Write::Create(node) | Write::Update(node) => {
                        seen.rail_nodes.retain(|other| other.name_any() != node.name_any());
                        seen.rail_nodes.push(Arc::new(DeserializeGuard(Ok(*node))));
                    }
                    Write::Status(written, status) => {
                        let stored =
                            seen.policies.iter_mut().find(|other| other.name_any() == written.name_any());
                        Arc::make_mut(stored.unwrap()).0.as_mut().unwrap().status = Some(status);
                    }
                }
            }
        }
        assert_eq!(advance(seen, true, Timestamp::MAX).len(), 0, "a fleet at rest causes no writes");
    }

    fn governors(seen: &Seen) -> Vec<Option<&str>> {
        seen.rail_nodes.iter().map(|node| node.0.as_ref().unwrap().spec.policy.as_deref()).collect()
    }

    #[test]
    fn the_highest_priority_wins_a_node_and_then_the_oldest() {
        let racks = json!({"matchExpressions": [{"key": "rack", "operator": "In", "values": ["1", "2"]}]});
        let mut seen = seen(
            json!([node("a", "1"), node("b", "2"), node("c", "3")]),
            json!([
                policy("newer", 2, json!({"nodeSelector": racks})),
                policy("older", 1, json!({"nodeSelector": racks})),
                policy("urgent", 3, json!({"priority": 1, "nodeSelector": {"matchLabels": {"rack": "2"}}})),
            ]),
        );
        settle(&mut seen);
        assert_eq!(governors(&seen), [Some("older"), Some("urgent"), None]);
        let newer = seen.policies[0].0.as_ref().unwrap().status.as_ref().unwrap();
        assert_eq!((newer.nodes, newer.overridden_nodes), (0, 2));
        assert_eq!(
            newer.conditions[0].message,
            "every node that it selects goes to another policy: older, urgent"
        );
    }

    #[test]
    fn only_a_node_that_joins_after_the_policy_is_held_and_a_deleted_rail_node_gets_its_record_back() {
        let joined = |name: &str, day: u32, record: Value| {
            let annotations = json!({RECORD_ANNOTATION: record.to_string()});
            json!({"metadata": {"name": name, "uid": name, "creationTimestamp": format!("2026-01-0{day}T00:00:00Z"), "annotations": annotations}})
        };
        let known = json!({"quarantines": [{"rail": "43:00.0/1", "reason": "slow"}], "qualification": {"verdict": "Failed"}});
        let mut seen = seen(
            json!([joined("a", 1, json!({})), joined("b", 3, json!({})), joined("c", 3, known)]),
            json!([policy("p", 2, json!({"qualification": {"newNodes": true}}))]),
        );
        settle(&mut seen);
        let specs = seen.rail_nodes.iter().map(|node| &node.0.as_ref().unwrap().spec);
        let states: Vec<_> = specs
            .map(|spec| (spec.qualification.as_ref().map(|it| it.held), spec.quarantines.len()))
            .collect();
        assert_eq!(states, [(None, 0), (Some(true), 0), (Some(false), 1)]);
    }

    #[test]
    fn a_new_node_offers_nothing_while_the_policy_that_would_hold_it_is_broken() {
        let rules = json!({"newNodes": true, "schedule": "61 * * * *"});
        let spec = json!({"nodeSelector": {"matchLabels": {"rack": "1"}}, "qualification": rules});
        let mut seen = seen(json!([node("a", "1"), node("b", "2")]), json!([policy("p", 1, spec)]));
        settle(&mut seen);
        assert_eq!(Vec::from_iter(seen.rail_nodes.iter().map(|node| node.name_any())), ["b"]);
    }

    #[test]
    fn a_broken_policy_leaves_its_nodes_as_they_were() {
        let mut seen = seen(json!([node("a", "1")]), json!([policy("p", 1, json!({"pools": []}))]));
        settle(&mut seen);
        seen.policies = objects(json!([policy("p", 1, json!({"pools": [{"name": "x"}, {"name": "x"}]}))]));
        settle(&mut seen);
        assert_eq!(seen.rail_nodes[0].0.as_ref().unwrap().spec.pools, []);
        assert_eq!(
            seen.policies[0].0.as_ref().unwrap().status.as_ref().unwrap().conditions[0].reason,
            "Invalid"
        );
    }
}
