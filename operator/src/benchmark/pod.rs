//! The pod of one worker. It gets its rails from the same pool as a user's pod would.

use std::{
    collections::BTreeSet,
    hash::{BuildHasher, BuildHasherDefault, DefaultHasher},
    iter,
};

use k8s_openapi::{
    DeepMerge,
    api::{
        core::v1::{Pod, PodSpec},
        resource::v1::ResourceClaimTemplate,
    },
};
use kube::{Resource, ResourceExt};
use railkeeper_core::{benchmark::Needs, ids::PciAddress, pool::DRIVER};
use railkeeper_crds::{RailBenchmark, stored::OWNER_LABEL};
use serde_json::{Value, json};

use super::{
    door::AUDIENCE,
    plan::{ClaimOrder, Order},
};

pub const WORKER_PREFIX: &str = "railkeeper-worker-";
const TOKEN_FOLDER: &str = "/var/run/railkeeper";
/// For the program itself, and for the provider's queues.
const BASE_MEMORY: u64 = 256 << 20;

/// What all the workers of this operator have in common.
pub struct Template {
    pub spec: PodSpec,
    pub coordinator: String,
    pub certificate: String,
}

impl Template {
    pub fn pod(&self, benchmark: &RailBenchmark, order: &Order) -> serde_json::Result<Pod> {
        let resources = resources(order, Needs::of(&benchmark.spec.tests));
        let claims = (order.claim.as_ref()).map(
            |claim| json!([{"name": "rails", "resourceClaimTemplateName": template_name(benchmark, claim)}]),
        );
        let variables: BTreeSet<&str> = units(order).map(|unit| unit.variable_prefix.as_str()).collect();
        let node = json!({"key": "metadata.name", "operator": "In", "values": [order.node]});
        let mut pod: Pod = serde_json::from_value(json!({
            "metadata": {
                "generateName": WORKER_PREFIX,
                "labels": {
                    "app.kubernetes.io/name": "railkeeper",
                    "app.kubernetes.io/component": "worker",
                    OWNER_LABEL: benchmark.uid(),
                },
                "ownerReferences": [benchmark.owner_ref(&())],
            },
            "spec": {
                "restartPolicy": "Never",
                "terminationGracePeriodSeconds": 5,
                "affinity": {"nodeAffinity": {"requiredDuringSchedulingIgnoredDuringExecution": {
                    "nodeSelectorTerms": [{"matchFields": [node]}],
                }}},
                "resourceClaims": claims,
                "volumes": [{
                    "name": "token",
                    "projected": {"sources": [{"serviceAccountToken": {"audience": AUDIENCE, "path": "token"}}]},
                }],
                "containers": [{
                    "name": "worker",
                    "args": [
                        "worker",
                        "--coordinator", self.coordinator,
                        "--token-file", format!("{TOKEN_FOLDER}/token"),
                        "--pool-variable", Vec::from_iter(variables).join(","),
                    ],
                    "env": [{"name": "RAILKEEPER_COORDINATOR_CA", "value": self.certificate}],
                    "resources": resources,
                    "volumeMounts": [{"name": "token", "mountPath": TOKEN_FOLDER, "readOnly": true}],
                    "terminationMessagePolicy": "FallbackToLogsOnError",
                }],
            },
        }))?;
        pod.spec.merge_from(Some(self.spec.clone()));
        Ok(pod)
    }
}

fn units(order: &Order) -> impl Iterator<Item = &Order> {
    iter::once(order).chain(&order.shape.with)
}

fn resources(order: &Order, needs: Needs) -> Value {
    let rails = order.rails as u64;
    let amounts = json!({"cpu": order.cpus.to_string(), "memory": (BASE_MEMORY + rails * needs.memory.0 + order.shape.window_bytes).to_string()});
    // As limits, these make it Guaranteed, and the static CPU manager gives it one core beside each rail. It must
    // stay in the shared pool to use more or others, or if that manager cannot know where its rails are.
    // A window is more than the worker's own request, so that must not be its limit.
    let is_confined =
        order.claim.is_none() && needs.cores == 1 && !needs.roams && order.shape.window_bytes == 0;
    let mut resources = json!({if is_confined { "limits" } else { "requests" }: amounts});
    match order.claim {
        Some(_) => resources["claims"] = json!([{"name": "rails"}]),
        None => {
            for Order { resource, .. } in units(order) {
                let count = units(order).filter(|unit| unit.resource == *resource).count();
                resources["limits"][resource] = json!(count.to_string());
            }
        }
    }
    if needs.huge_pages.0 > 0 {
        resources["limits"]["hugepages-2Mi"] =
            json!((rails * needs.huge_pages.0 + needs.huge_window.0).to_string());
    }
    resources
}

fn template_name(benchmark: &RailBenchmark, ClaimOrder { pool, cards }: &ClaimOrder) -> String {
    let card = match cards[..] {
        [None] => String::new(),
        [Some(card)] => format!(".{card}").replace(':', "-"),
        _ => {
            format!(".x{}-{:x}", cards.len(), BuildHasherDefault::<DefaultHasher>::default().hash_one(cards))
        }
    };
    format!("{}.{pool}{card}", benchmark.uid().unwrap_or_default())
}

pub fn claim_template(
    benchmark: &RailBenchmark,
    order: &ClaimOrder,
) -> serde_json::Result<ResourceClaimTemplate> {
    let request = |(index, card): (usize, &Option<PciAddress>)| {
        let wanted = [("pool", Some(order.pool.clone())), ("card", card.map(|card| card.to_string()))];
        let selectors: Vec<_> = (wanted.into_iter())
            .filter_map(|(name, value)| {
                Some(format!("device.attributes['{DRIVER}'].{name} == {}", json!(value?)))
            })
            .map(|expression| json!({"cel": {"expression": expression}}))
            .collect();
        json!({"name": format!("rails-{index}"), "exactly": {"deviceClassName": DRIVER, "selectors": selectors}})
    };
    let requests: Vec<Value> = order.cards.iter().enumerate().map(request).collect();
    serde_json::from_value(json!({
        "metadata": {"name": template_name(benchmark, order), "ownerReferences": [benchmark.owner_ref(&())]},
        "spec": {"spec": {"devices": {"requests": requests}}},
    }))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_worker_is_confined_to_its_cores_unless_a_test_needs_others() {
        let order = Order {
            node: "a".into(),
            resource: "x/y".into(),
            claim: None,
            variable_prefix: String::new(),
            rails: 2,
            cpus: 4,
            shape: Default::default(),
        };
        let of = |tests| resources(&order, Needs::of(&serde_json::from_value::<Vec<_>>(tests).unwrap()));
        assert_eq!(of(json!([])), json!({"limits": {"cpu": "4", "memory": "268435456", "x/y": "1"}}));
        let roaming = of(json!([{"placements": ["FarNUMA"], "hugePages": true}]));
        assert_eq!(roaming["limits"], json!({"x/y": "1", "hugepages-2Mi": "8388608"}));
        assert_eq!(roaming["requests"]["cpu"], "4");
    }
}
