//! The installed chart: its release, its leader, and its containers as their nodes know them.

use crate::{
    cluster,
    lab::{self, eventually},
};

pub const PODS: &str = "pods -n railkeeper -l app.kubernetes.io/component=operator";
pub const WORKERS: &str = "pods -n railkeeper -l app.kubernetes.io/component=worker";

/// The name of the pod that holds the Lease.
#[track_caller]
pub fn leader() -> String {
    eventually("a pod that exists holds the Lease", || {
        let script = "kubectl get pod -n railkeeper -o jsonpath={.metadata.name} \
            \"$(kubectl get lease -n railkeeper railkeeper-operator -o jsonpath={.spec.holderIdentity})\"";
        Some(lab::try_run(script).stdout).filter(|name| !name.is_empty())
    })
}

/// The running container of one of the chart's pods.
pub struct Container {
    pub node: String,
    pub restarts: u64,
    id: String,
}

impl Container {
    #[track_caller]
    pub fn of(pod: &str) -> Self {
        eventually(&format!("pod {pod} runs"), || {
            let pod = cluster::get(&format!("pod -n railkeeper {pod}"));
            let status = &pod["status"]["containerStatuses"][0];
            status["state"].get("running")?;
            Some(Self {
                node: pod["spec"]["nodeName"].as_str()?.to_owned(),
                restarts: status["restartCount"].as_u64()?,
                id: status["containerID"].as_str()?.strip_prefix("containerd://")?.to_owned(),
            })
        })
    }

    #[track_caller]
    pub fn pid(&self) -> String {
        lab::on(
            &self.node,
            &format!("cat /run/containerd/io.containerd.runtime.v2.task/k8s.io/{}/init.pid", self.id),
        )
    }

    /// False if it has ended since its pod's status was written.
    pub fn signal(&self, signal: &str) -> bool {
        lab::try_on(&self.node, &format!("ctr --namespace k8s.io tasks kill --signal {signal} {}", self.id))
            .succeeded()
    }
}

/// Puts the release back as it was when this was made, however the test ends.
pub struct Release {
    values: String,
}

impl Release {
    #[track_caller]
    pub fn remember() -> Self {
        Self { values: lab::run("helm get values railkeeper -n railkeeper -o yaml") }
    }

    /// Installs or upgrades with the remembered values and these flags, and waits for the pods.
    pub fn upgrade(&self, flags: &str) -> lab::Ran {
        let script = format!(
            "helm upgrade --install railkeeper charts/railkeeper -n railkeeper -f - {flags} &&
            kubectl rollout status -n railkeeper --timeout=240s deployment/railkeeper-operator daemonset/railkeeper-agent"
        );
        lab::lab(&["run", "sh", "-c", &script], &self.values)
    }
}

impl Drop for Release {
    fn drop(&mut self) {
        let ran = self.upgrade("");
        assert!(ran.succeeded() || std::thread::panicking(), "{ran:#?}");
    }
}
