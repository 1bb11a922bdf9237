//! A real Prometheus, with the chart's rules. Only their windows and waits are shortened.

use std::{
    fs,
    net::TcpListener,
    process::{Child, Command, Stdio},
};

use serde_json::{Value, json};
use tempfile::TempDir;

use crate::{
    cluster::each,
    lab::{self, eventually},
};

/// What stands for a rule's or a panel's window.
pub const WINDOW: &str = "8s";

pub fn chart_file(name: &str) -> String {
    fs::read_to_string(lab::repository().join("charts/railkeeper/files").join(name)).unwrap()
}

/// Which network it is in.
#[derive(Clone, Copy)]
pub enum Place {
    Lab,
    Loopback,
}

impl Place {
    fn command(self, program: &str) -> Command {
        match self {
            Self::Lab => lab::command(&["run", program]),
            Self::Loopback => Command::new(program),
        }
    }
}

pub struct Prometheus {
    place: Place,
    address: String,
    process: Child,
    folder: TempDir,
}

impl Prometheus {
    /// It ends when it is dropped, or by itself after ten minutes.
    pub fn start(place: Place, targets: &[String]) -> Self {
        let folder = tempfile::tempdir().unwrap();
        let shorten = |line: &str| match line.split_once("for: ") {
            Some((indent, _)) if indent.trim().is_empty() => format!("{indent}for: 1s\n"),
            _ => line.replace("[2m]", &format!("[{WINDOW}]")).replace("[1h]", &format!("[{WINDOW}]")) + "\n",
        };
        fs::write(
            folder.path().join("rules.yaml"),
            chart_file("rules.yaml").lines().map(shorten).collect::<String>(),
        )
        .unwrap();
        let configuration = json!({
            "global": {"scrape_interval": "2s", "evaluation_interval": "1s"},
            "rule_files": ["rules.yaml"],
            "scrape_configs": [{"job_name": "railkeeper-agent", "static_configs": [{"targets": targets}]}],
        });
        fs::write(folder.path().join("prometheus.yml"), configuration.to_string()).unwrap();

        let address = TcpListener::bind("127.0.0.1:0").unwrap().local_addr().unwrap().to_string();
        let program = lab::run("command -v prometheus");
        let process = (place.command("timeout").args(["600", &program, "--web.listen-address", &address]))
            .current_dir(folder.path())
            .stdin(Stdio::null())
            .stderr(fs::File::create(folder.path().join("log")).unwrap())
            .spawn()
            .unwrap();
        Self { place, address, process, folder }
    }

    /// The `data` of an answer of its API, once it is up.
    #[track_caller]
    pub fn ask(&self, path: &str, parameters: &[String]) -> Value {
        let answer: Value = eventually("Prometheus answers", || {
            let log = fs::read_to_string(self.folder.path().join("log")).unwrap();
            assert!(!log.contains("level=error"), "{log}");
            let mut curl = self.place.command("curl");
            curl.args([
                "--silent",
                "--get",
                "--noproxy",
                "*",
                &format!("http://{}/api/v1/{path}", self.address),
            ]);
            curl.args(parameters.iter().flat_map(|parameter| ["--data-urlencode", parameter]));
            serde_json::from_slice(&curl.output().unwrap().stdout).ok()
        });
        assert_eq!(answer["status"], "success", "{parameters:?}: {answer:#}");
        answer["data"].clone()
    }

    #[track_caller]
    pub fn query(&self, expression: &str) -> Vec<Value> {
        each(&self.ask("query", &[format!("query={expression}")])["result"]).to_vec()
    }

    #[track_caller]
    pub fn firing(&self) -> Vec<Value> {
        each(&self.ask("alerts", &[])["alerts"])
            .iter()
            .filter(|alert| alert["state"] == "firing")
            .cloned()
            .collect()
    }
}

impl Drop for Prometheus {
    fn drop(&mut self) {
        // `timeout` passes this signal on, as it could not the one of `Child::kill`.
        let _ = Command::new("sh").args(["-c", &format!("kill {}", self.process.id())]).status();
        let _ = self.process.wait();
    }
}
