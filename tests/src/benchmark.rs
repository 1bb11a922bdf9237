//! Running a RailBenchmark in the lab.

use serde_json::Value;

use crate::{cluster, lab};

#[track_caller]
pub fn create(name: &str, spec: Value) {
    cluster::apply([cluster::resource("RailBenchmark", name, spec)]);
}

/// Waits for the verdict as a pipeline would, and gives the status.
#[track_caller]
pub fn wait(name: &str) -> Value {
    lab::run(&format!("kubectl wait railbenchmark/{name} --for=condition=Complete --timeout=480s"));
    cluster::get(&format!("railbenchmark/{name}"))["status"].take()
}

#[track_caller]
pub fn run(name: &str, spec: Value) -> Value {
    create(name, spec);
    wait(name)
}

/// The full results, whatever the verdict.
#[track_caller]
pub fn report(name: &str) -> Value {
    let ran = lab::try_run(&format!("railkeeper report {name} -o json"));
    ran.stdout.parse().unwrap_or_else(|_| panic!("no report: {ran:#?}"))
}
