//! Adding what `spec.worker` asks for to a worker's pod. It has been checked against what the chart allows.

use k8s_openapi::{
    api::core::v1::{Pod, Toleration},
    apimachinery::pkg::api::resource::Quantity,
};
use kube::ResourceExt;
use railkeeper_crds::worker::WorkerSpec;

const NETWORKS: &str = "k8s.v1.cni.cncf.io/networks";

/// Other plugins' resources are reserved once on each node, by its first worker.
pub fn add(pod: &mut Pod, worker: &WorkerSpec, is_first: bool) {
    for (key, value) in &worker.labels {
        pod.labels_mut().entry(key.clone()).or_insert_with(|| value.clone());
    }
    if !worker.networks.is_empty() {
        pod.annotations_mut().insert(NETWORKS.to_owned(), worker.networks.join(","));
        pod.spec.get_or_insert_default().host_network = Some(false);
    }
    let spec = pod.spec.get_or_insert_default();
    spec.tolerations.get_or_insert_default().extend(worker.tolerations.iter().cloned().map(|it| {
        Toleration {
            key: Some(it.key),
            operator: it.operator,
            value: it.value,
            effect: it.effect,
            toleration_seconds: None,
        }
    }));
    for container in spec.containers.iter_mut().filter(|_| is_first) {
        let reserved =
            worker.resources.iter().map(|(name, count)| (name.clone(), Quantity(count.to_string())));
        container.resources.get_or_insert_default().limits.get_or_insert_default().extend(reserved);
    }
}

#[cfg(test)]
mod tests {
    use serde_json::{from_value, json};

    use super::*;

    #[test]
    fn additions_replace_nothing_of_the_operators() {
        let pod = json!({"metadata": {"labels": {"owner": "us"}}, "spec": {"hostNetwork": true, "containers": [{"name": "w"}]}});
        let worker = json!({"labels": {"owner": "them", "queue": "q"}, "networks": ["a", "b/c"], "resources": {"rdma/hca": 2}});
        let mut pod: Pod = from_value(pod).unwrap();
        add(&mut pod, &from_value(worker).unwrap(), true);
        let pod = json!(pod);
        assert_eq!(
            pod["metadata"],
            json!({"labels": {"owner": "us", "queue": "q"}, "annotations": {NETWORKS: "a,b/c"}})
        );
        assert_eq!(pod["spec"]["containers"][0]["resources"], json!({"limits": {"rdma/hca": "2"}}));
        assert_eq!(pod["spec"]["hostNetwork"], false);
    }
}
