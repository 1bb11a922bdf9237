//! What a RailBenchmark may add to its workers' pods.

use std::collections::BTreeMap;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

/// Additions to the workers' pods. The chart's `worker.allow` says which are permitted.
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(default, rename_all = "camelCase", deny_unknown_fields)]
pub struct WorkerSpec {
    /// Taints to tolerate, beside those that the chart's workers do.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    #[schemars(length(max = 32))]
    pub tolerations: Vec<Toleration>,
    /// Labels, such as a Kueue queue's name.
    #[serde(skip_serializing_if = "BTreeMap::is_empty")]
    #[schemars(extend("maxProperties" = 32))]
    pub labels: BTreeMap<String, String>,
    /// Multus networks, as NAME or NAMESPACE/NAME. With these, workers do not use the host's network.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    #[schemars(length(max = 64))]
    pub networks: Vec<String>,
    /// Extended resources to reserve on each node while it is tested, such as another plugin's devices.
    #[serde(skip_serializing_if = "BTreeMap::is_empty")]
    #[schemars(extend("maxProperties" = 32))]
    pub resources: BTreeMap<String, u32>,
}

/// As in a pod.
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct Toleration {
    /// The taint's key.
    pub key: String,
    /// Equal or Exists.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub operator: Option<String>,
    /// The taint's value, for Equal.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub value: Option<String>,
    /// NoSchedule, PreferNoSchedule or NoExecute. All of them by default.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub effect: Option<String>,
}

/// What the chart lets a benchmark add. Each entry is a name, or a prefix that ends in `*`.
#[derive(Debug, Clone, Default, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct Allowed {
    pub tolerations: Vec<String>,
    pub labels: Vec<String>,
    pub networks: Vec<String>,
    pub resources: Vec<String>,
}

impl WorkerSpec {
    pub fn is_empty(&self) -> bool {
        *self == Self::default()
    }

    /// Whoever may create a benchmark gains by it only what the chart's installer has agreed to.
    pub fn check(&self, allowed: &Allowed) -> Result<(), String> {
        let asked: [(&str, Vec<&String>, &[String]); 4] = [
            ("tolerations", self.tolerations.iter().map(|it| &it.key).collect(), &allowed.tolerations),
            ("labels", self.labels.keys().collect(), &allowed.labels),
            ("networks", self.networks.iter().collect(), &allowed.networks),
            ("resources", self.resources.keys().collect(), &allowed.resources),
        ];
        for (field, names, patterns) in asked {
            for name in names {
                let fits = |pattern: &String| {
                    pattern.strip_suffix('*').map_or(name == pattern, |prefix| name.starts_with(prefix))
                };
                // A comma or a brace in a network's name would ask Multus for more than was checked.
                let is_plain = name.chars().all(|c| c.is_ascii_alphanumeric() || "-_./".contains(c));
                if name.is_empty() || !is_plain {
                    return Err(format!("worker.{field}: {name:?} is not a name"));
                }
                if !patterns.iter().any(fits) {
                    return Err(format!(
                        "worker.{field} has {name}: add it to the chart's worker.allow.{field}"
                    ));
                }
            }
        }
        match self.resources.keys().find(|name| !name.contains('/') || name.starts_with("railkeeper.dev/")) {
            Some(name) => Err(format!("worker.resources is for other plugins' resources: remove {name}")),
            None => Ok(()),
        }
    }
}

#[cfg(test)]
mod tests {
    use serde_json::{from_value, json};

    use super::*;

    #[test]
    fn a_benchmark_may_add_only_what_the_chart_allows() {
        let allowed = json!({"labels": ["kueue.x-k8s.io/*"], "networks": ["rails/*"], "resources": ["*"]});
        let allowed: Allowed = from_value(allowed).unwrap();
        for (worker, is_allowed) in [
            (json!({"labels": {"kueue.x-k8s.io/queue-name": "q"}, "resources": {"rdma/hca": 1}}), true),
            (json!({"networks": ["rails/a"]}), true),
            (json!({"labels": {"app": "shop"}}), false),
            (json!({"tolerations": [{"key": "dedicated"}]}), false),
            (json!({"networks": ["rails/a,secret/b"]}), false),
            (json!({"resources": {"memory": 1}}), false),
            (json!({"resources": {"railkeeper.dev/heavy": 8}}), false),
        ] {
            assert_eq!(
                from_value::<WorkerSpec>(worker.clone()).unwrap().check(&allowed).is_ok(),
                is_allowed,
                "{worker}"
            );
        }
    }
}
