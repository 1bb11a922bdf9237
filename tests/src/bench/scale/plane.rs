//! A real etcd and API server on loopback, with the chart installed and the real operator running beside them.

use std::{
    env, fs,
    net::TcpListener,
    path::PathBuf,
    process::{Child, Command, Stdio},
};

use kube::{
    Client, Config,
    config::{KubeConfigOptions, Kubeconfig},
};
use railkeeper_tests::lab::{self, Ran, eventually};
use serde_json::{Value, json};
use tempfile::TempDir;

const OPERATOR: &str = "system:serviceaccount:railkeeper:railkeeper-operator";

pub struct Plane {
    folder: TempDir,
    path: String,
    server: String,
    /// etcd, the API server, and then the operator.
    processes: Vec<Child>,
}

fn free_port() -> u16 {
    TcpListener::bind("127.0.0.1:0").unwrap().local_addr().unwrap().port()
}

fn binary() -> PathBuf {
    let named = env::var_os("RAILKEEPER_BINARY").unwrap_or_else(|| "target/release/railkeeper".into());
    lab::repository().join(named)
}

impl Plane {
    pub fn start() -> Self {
        let tools =
            Command::new(lab::repository().join("scripts/install-tools")).arg("path").output().unwrap();
        let path = format!("{}:{}", String::from_utf8_lossy(&tools.stdout).trim(), env::var("PATH").unwrap());
        let [etcd, peers, port] = [(); 3].map(|()| free_port());
        let server = format!("https://127.0.0.1:{port}");
        let mut plane = Self { folder: tempfile::tempdir().unwrap(), path, server, processes: Vec::new() };

        let token =
            plane.run("openssl ecparam -name prime256v1 -genkey -noout -out key; openssl rand -hex 16");
        plane.write("tokens", &format!("{token},admin,admin,system:masters"));
        plane.write_kubeconfig("admin", &token);
        let writes = json!({"level": "Metadata", "users": [OPERATOR], "verbs": ["create", "update", "patch", "delete", "deletecollection"]});
        let audit = json!({"apiVersion": "audit.k8s.io/v1", "kind": "Policy", "omitStages": ["RequestReceived"], "rules": [writes]});
        plane.write("audit.json", &audit.to_string());

        let etcd = format!("http://127.0.0.1:{etcd}");
        plane.spawn("etcd", &format!(
            "etcd --data-dir=etcd --unsafe-no-fsync --listen-client-urls={etcd} --advertise-client-urls={etcd} \
             --listen-peer-urls=http://127.0.0.1:{peers}"
        ));
        plane.spawn("api-server", &format!(
            "kube-apiserver --etcd-servers={etcd} --bind-address=127.0.0.1 --advertise-address=127.0.0.1 \
             --secure-port={port} --endpoint-reconciler-type=none --cert-dir=. --token-auth-file=tokens \
             --authorization-mode=RBAC --service-cluster-ip-range=10.96.0.0/16 --service-account-issuer=scale \
             --service-account-key-file=key --service-account-signing-key-file=key \
             --audit-policy-file=audit.json --audit-log-path=audit.log --audit-log-maxsize=10000"
        ));
        eventually("the API server is ready", || {
            plane.try_run("kubectl get --raw /readyz").succeeded().then_some(())
        });
        plane.run(
            "helm install railkeeper \"$CHART\" -n railkeeper --create-namespace &&
            kubectl wait crd --all --for=condition=Established",
        );
        plane
    }

    /// With the account and the workers' pod that the chart gives it, and containerd's soft limit of open files.
    pub fn start_operator(&mut self) {
        let token = self.run("kubectl create token railkeeper-operator -n railkeeper --duration=24h");
        self.write_kubeconfig("operator", &token);
        self.run(
            "kubectl get deployment railkeeper-operator -n railkeeper \
             -o 'jsonpath={..env[?(@.name==\"RAILKEEPER_WORKER_POD\")].value}' >worker.json",
        );
        self.spawn(
            "operator",
            &format!(
                "prlimit --nofile=1024: env KUBECONFIG=operator \"$RAILKEEPER\" operator --namespace railkeeper --pod scale \
             --address 127.0.0.1 --port {} --probe-port 0 --worker-pod \"$(cat worker.json)\"",
                free_port()
            ),
        );
    }

    pub async fn client(&self) -> Client {
        let file = Kubeconfig::read_from(self.folder.path().join("admin")).unwrap();
        Config::from_custom_kubeconfig(file, &KubeConfigOptions::default()).await.unwrap().try_into().unwrap()
    }

    /// What the operator has written so far, by the API server's audit log, such as `railpolicies` for each write.
    pub fn writes(&self) -> Vec<String> {
        let log = fs::read_to_string(self.folder.path().join("audit.log")).unwrap_or_default();
        let entries = log.lines().filter_map(|line| line.parse::<Value>().ok());
        entries.filter_map(|entry| entry["objectRef"]["resource"].as_str().map(str::to_owned)).collect()
    }

    pub fn operator_peak_mebibytes(&self) -> f64 {
        let peak = self.run(&format!("awk '/^VmHWM/ {{print $2}}' /proc/{}/status", self.operator()));
        peak.parse::<f64>().unwrap() / 1024.0
    }

    pub fn operator_cpu_seconds(&self) -> f64 {
        self.cpu_seconds(self.operator())
    }

    pub fn api_server_cpu_seconds(&self) -> f64 {
        self.cpu_seconds(self.processes[1].id())
    }

    fn cpu_seconds(&self, process: u32) -> f64 {
        let script =
            format!("awk -v tick=$(getconf CLK_TCK) '{{print ($14 + $15) / tick}}' /proc/{process}/stat");
        self.run(&script).parse().unwrap()
    }

    fn operator(&self) -> u32 {
        self.processes.last().unwrap().id()
    }

    /// A shell command, with `kubectl`, `helm` and `$RAILKEEPER`.
    pub fn try_run(&self, script: &str) -> Ran {
        Ran::of(script.to_owned(), self.shell(script).output().unwrap())
    }

    #[track_caller]
    pub fn run(&self, script: &str) -> String {
        self.try_run(script).output()
    }

    fn shell(&self, script: &str) -> Command {
        let mut command = Command::new("sh");
        command.args(["-c", script]).current_dir(&self.folder).stdin(Stdio::null());
        command.env("PATH", &self.path).env("KUBECONFIG", "admin").env("KUBECACHEDIR", "cache");
        command.env("CHART", lab::repository().join("charts/railkeeper")).env("RAILKEEPER", binary());
        command
    }

    /// A release build aborts at a panic and drops nothing, so the kernel is told to end the process with us.
    fn spawn(&mut self, name: &str, command: &str) {
        let log = lab::repository().join(format!("target/bench/scale-{name}.log"));
        let mut command = self.shell(&format!("exec setpriv --pdeathsig KILL {command} >&2"));
        self.processes.push(command.stderr(fs::File::create(log).unwrap()).spawn().unwrap());
    }

    fn write(&self, name: &str, text: &str) {
        fs::write(self.folder.path().join(name), text).unwrap();
    }

    fn write_kubeconfig(&self, name: &str, token: &str) {
        let authority = self.folder.path().join("apiserver.crt");
        let config = json!({
            "apiVersion": "v1", "kind": "Config", "current-context": "scale",
            "contexts": [{"name": "scale", "context": {"cluster": "scale", "user": "scale"}}],
            "users": [{"name": "scale", "user": {"token": token}}],
            "clusters": [{"name": "scale", "cluster": {"server": self.server, "certificate-authority": authority}}],
        });
        self.write(name, &config.to_string());
    }
}

impl Drop for Plane {
    fn drop(&mut self) {
        for process in self.processes.iter_mut().rev() {
            let _ = process.kill().and_then(|()| process.wait());
        }
    }
}
