//! Running commands in the lab, and waiting for things to come true there.

use std::{
    env,
    io::Write,
    path::{Path, PathBuf},
    process::{Command, Output, Stdio},
    thread::sleep,
    time::{Duration, Instant},
};

pub const NODES: [&str; 2] = ["node-1", "node-2"];

/// Emulated nodes on a busy host are slow. Nothing that works takes this long.
const PATIENCE: Duration = Duration::from_secs(180);
const BETWEEN_TRIES: Duration = Duration::from_millis(500);

pub fn repository() -> PathBuf {
    Path::new(env!("CARGO_MANIFEST_DIR")).join("..")
}

/// A number that a variable may change.
pub fn setting(name: &str, default: u64) -> u64 {
    env::var(name).map_or(default, |value| value.parse().unwrap_or_else(|_| panic!("{name} is not a number")))
}

/// How a command ended.
#[derive(Debug)]
pub struct Ran {
    pub command: String,
    pub code: Option<i32>,
    pub stdout: String,
    pub stderr: String,
}

impl Ran {
    pub fn of(command: String, output: Output) -> Self {
        Self {
            command,
            code: output.status.code(),
            stdout: String::from_utf8_lossy(&output.stdout).into_owned(),
            stderr: String::from_utf8_lossy(&output.stderr).into_owned(),
        }
    }

    pub fn succeeded(&self) -> bool {
        self.code == Some(0)
    }

    /// What it printed, if it succeeded.
    #[track_caller]
    pub fn output(self) -> String {
        assert!(
            self.succeeded(),
            "`{}` ended with {:?}:\n{}{}",
            self.command,
            self.code,
            self.stdout,
            self.stderr
        );
        self.stdout.trim_end().to_owned()
    }
}

/// `tests/lab/lab` with these arguments, from the repository's root.
pub fn command(arguments: &[&str]) -> Command {
    let mut command = Command::new(repository().join("tests/lab/lab"));
    command.args(arguments).current_dir(repository());
    command
}

pub fn lab(arguments: &[&str], input: &str) -> Ran {
    let mut child = (command(arguments).stdin(Stdio::piped()).stdout(Stdio::piped()).stderr(Stdio::piped()))
        .spawn()
        .expect("cannot start tests/lab/lab");
    // A command that fails early does not read its input, and says why itself.
    let _ = child.stdin.take().unwrap().write_all(input.as_bytes());
    Ran::of(format!("lab {}", arguments.join(" ")), child.wait_with_output().unwrap())
}

/// A shell command beside the cluster, with `kubectl`, `helm` and `railkeeper`.
pub fn try_run(script: &str) -> Ran {
    lab(&["run", "sh", "-c", script], "")
}

#[track_caller]
pub fn run(script: &str) -> String {
    try_run(script).output()
}

/// A shell command on a node.
pub fn try_on(node: &str, script: &str) -> Ran {
    lab(&["on", node, "sh", "-c", script], "")
}

#[track_caller]
pub fn on(node: &str, script: &str) -> String {
    try_on(node, script).output()
}

/// Restarts the lab with three nodes, unless it has at least as many.
#[track_caller]
pub fn need_three_nodes() {
    if !try_on("node-3", "true").succeeded() {
        assert!(command(&["up"]).env("LAB_NODES", "3").status().unwrap().success());
    }
}

/// Makes or clears a fault, given in the words of `lab fault`.
#[track_caller]
pub fn fault(words: &str) {
    lab(&["fault"].into_iter().chain(words.split_whitespace()).collect::<Vec<_>>(), "").output();
}

/// Asks again and again until there is an answer.
#[track_caller]
pub fn eventually<T>(what: &str, ask: impl FnMut() -> Option<T>) -> T {
    within(PATIENCE, what, ask)
}

/// The same, for what takes several minutes.
#[track_caller]
pub fn within<T>(patience: Duration, what: &str, mut ask: impl FnMut() -> Option<T>) -> T {
    let start = Instant::now();
    loop {
        if let Some(answer) = ask() {
            return answer;
        }
        assert!(start.elapsed() < patience, "gave up waiting until {what}");
        sleep(BETWEEN_TRIES);
    }
}

/// Waits until a shell command prints just this.
#[track_caller]
pub fn until_prints(script: &str, expected: &str) {
    let start = Instant::now();
    loop {
        let ran = try_run(script);
        if ran.stdout.trim() == expected {
            return;
        }
        assert!(start.elapsed() < PATIENCE, "gave up waiting for {expected:?} from {ran:#?}");
        sleep(BETWEEN_TRIES);
    }
}
