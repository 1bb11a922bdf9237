//! Unprivileged pods that ask for rails and wait, so that commands can be run in them.

use std::sync::LazyLock;

use serde_json::{Value, json};

use crate::{
    cluster,
    lab::{self, Ran, eventually},
};

pub const HEAVY: &str = "railkeeper.dev/heavy";
pub const LIGHT: &str = "railkeeper.dev/light";

pub static TOOLS_IMAGE: LazyLock<String> = LazyLock::new(|| lab::run("echo $LAB_TOOLS_IMAGE"));

#[derive(Debug, Clone)]
pub struct Pod {
    pub name: String,
    pub manifest: Value,
}

impl Pod {
    /// Asks for one of the resource. It ends by itself after a quarter of an hour.
    pub fn new(name: &str, resource: &str) -> Self {
        let manifest = json!({
            "apiVersion": "v1",
            "kind": "Pod",
            "metadata": {"name": name},
            "spec": {
                "restartPolicy": "Never",
                "hostNetwork": true,
                "automountServiceAccountToken": false,
                "containers": [{
                    "name": "job",
                    "image": *TOOLS_IMAGE,
                    "command": ["sh", "-c", "trap exit TERM; sleep 900 & wait"],
                    "resources": {"limits": {resource: 1}},
                    "securityContext": {
                        "runAsUser": 1000,
                        "allowPrivilegeEscalation": false,
                        "capabilities": {"drop": ["ALL"]},
                    },
                }],
            },
        });
        Self { name: name.to_owned(), manifest }
    }

    /// Has a claim from each of these ResourceClaimTemplates in place of a resource.
    pub fn claiming(name: &str, templates: &[&str]) -> Self {
        let mut pod = Self::new(name, HEAVY);
        let names = || (0..).map(|number| format!("claim-{number}")).zip(templates);
        let spec = &mut pod.manifest["spec"];
        spec["resourceClaims"] = names()
            .map(|(name, template)| json!({"name": name, "resourceClaimTemplateName": template}))
            .collect();
        spec["containers"][0]["resources"] =
            json!({"claims": names().map(|(name, _)| json!({"name": name})).collect::<Value>()});
        pod
    }

    pub fn on(mut self, node: &str) -> Self {
        self.manifest["spec"]["nodeSelector"] = json!({"kubernetes.io/hostname": node});
        self
    }

    /// Makes it Guaranteed, so that the static CPU manager gives it a core of its own.
    pub fn with_a_core(mut self) -> Self {
        let limits = &mut self.manifest["spec"]["containers"][0]["resources"]["limits"];
        (limits["cpu"], limits["memory"]) = (json!(1), json!("128Mi"));
        self
    }

    /// Creates it, and waits until it runs.
    #[track_caller]
    pub fn start(self) -> Self {
        start_all([&self]);
        self
    }

    pub fn get(&self) -> Value {
        cluster::get(&format!("pod/{}", self.name))
    }

    #[track_caller]
    pub fn wait_until_running(&self) {
        eventually(&format!("pod {} runs", self.name), || {
            let status = self.get()["status"].take();
            assert!(status["phase"] != "Failed", "pod {} failed: {status:#}", self.name);
            (status["phase"] == "Running").then_some(())
        });
    }

    /// Panics if its container has stopped or been restarted.
    #[track_caller]
    pub fn assert_undisturbed(&self) {
        let status = self.get()["status"].take();
        assert!(
            status["phase"] == "Running" && status["containerStatuses"][0]["restartCount"] == 0,
            "{status:#}"
        );
    }

    pub fn try_exec(&self, script: &str) -> Ran {
        lab::lab(&["run", "kubectl", "exec", &self.name, "--", "sh", "-c", script], "")
    }

    #[track_caller]
    pub fn exec(&self, script: &str) -> String {
        self.try_exec(script).output()
    }

    /// The RDMA devices that its variables name, such as `rxe0`.
    #[track_caller]
    pub fn devices(&self) -> Vec<String> {
        let rails = self.exec("env | sed -n 's/^RAILKEEPER_.*_DEVICES=//p'");
        rails.split([',', '\n']).map(|rail| rail.trim_end_matches(":1").to_owned()).collect()
    }

    /// The RDMA devices whose device nodes it has, by the kernel's own account.
    #[track_caller]
    pub fn openable(&self) -> Vec<String> {
        let script = "cd /dev/infiniband; for node in uverbs*; do cat /sys/class/infiniband_verbs/$node/ibdev; done | sort";
        self.exec(script).lines().map(str::to_owned).collect()
    }

    #[track_caller]
    pub fn delete(&self) {
        lab::run(&format!("kubectl delete pod {} --timeout=180s", self.name));
    }
}

/// Creates the pods at once, and waits until they all run.
#[track_caller]
pub fn start_all<'a>(pods: impl IntoIterator<Item = &'a Pod> + Clone) {
    cluster::apply(pods.clone().into_iter().map(|pod| pod.manifest.clone()));
    pods.into_iter().for_each(Pod::wait_until_running);
}
