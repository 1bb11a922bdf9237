//! The jobs, benchmarks and policy of a chaos run.

use std::{collections::BTreeSet, sync::Mutex};

use fastrand::Rng;
use railkeeper_tests::{
    benchmark,
    cluster::{self, each},
    lab,
    pod::Pod,
};
use serde_json::json;

use super::checker::Checker;

/// Of the lab's four domains, this leaves one for a benchmark.
const MOST_JOBS: usize = 3;
const POOLS: [(&str, &str); 3] = [("heavy", "Isolated"), ("fast", "Isolated"), ("nics", "Spread")];

pub struct Load<'a> {
    checker: &'a Mutex<Checker>,
    pool: usize,
    jobs: Vec<String>,
    benchmark: Option<String>,
    made: usize,
    pub results: usize,
    /// Those of the results that have a rate.
    pub measured: usize,
    /// Jobs that the kubelet did not admit, as it may not while an offer changes or the agent is away.
    pub refused: BTreeSet<String>,
}

impl<'a> Load<'a> {
    pub fn new(checker: &'a Mutex<Checker>) -> Self {
        Self {
            checker,
            pool: 0,
            jobs: Vec::new(),
            benchmark: None,
            made: 0,
            results: 0,
            measured: 0,
            refused: BTreeSet::new(),
        }
    }

    fn name(&mut self, kind: &str) -> String {
        self.made += 1;
        format!("{kind}-{}", self.made)
    }

    /// One job may leave, one arrives, and a benchmark starts if the last has ended.
    pub fn stir(&mut self, random: &mut Rng) {
        if self.jobs.len() == MOST_JOBS || (self.jobs.len() > 1 && random.bool()) {
            let job = self.jobs.remove(random.usize(..self.jobs.len()));
            self.end_job(&job);
        }
        self.add_job();
        let is_complete =
            |name: &String| cluster::get(&format!("railbenchmark/{name}"))["status"]["phase"] == "Complete";
        if self.benchmark.as_ref().is_none_or(is_complete) {
            self.collect_result();
            let name = self.name("run");
            // Two nodes may have no plane free in common, but one free domain has two rails.
            let test = |between| json!({"between": between, "duration": "2s", "rails": "Together"});
            benchmark::create(&name, json!({"tests": [test("Nodes"), test("Rails")]}));
            self.benchmark = Some(name);
        }
    }

    pub fn add_job(&mut self) -> Pod {
        let name = self.name("job");
        let mut pod = Pod::new(&name, &format!("railkeeper.dev/{}", POOLS[self.pool].0));
        let container = &mut pod.manifest["spec"]["containers"][0];
        container["env"] = json!([{"name": "JOB", "value": name}]);
        container["command"][2] = json!("trap exit TERM; sleep 14400 & wait");
        cluster::apply([pod.manifest.clone()]);
        self.jobs.push(name);
        pod
    }

    fn end_job(&mut self, job: &str) {
        self.checker.lock().unwrap().release(job);
        let status = cluster::get(&format!("pod/{job}"))["status"].take();
        if status["phase"] == "Failed" {
            let state = &status["containerStatuses"][0]["state"];
            eprintln!("{job} has failed: {} {state}", status["reason"]);
            // The kubelet gives a reason for the whole pod when it does not admit it.
            self.refused.extend(status["reason"].is_string().then(|| job.to_owned()));
        }
        lab::run(&format!("kubectl delete pod {job} --wait=false"));
    }

    pub fn edit_policy(&mut self, random: &mut Rng) {
        self.pool = (self.pool + random.usize(1..POOLS.len())) % POOLS.len();
        let (name, mode) = POOLS[self.pool];
        let expect = cluster::get("railpolicy/lab")["spec"]["expect"].take();
        let spec = json!({"priority": 10, "expect": expect, "pools": [{"name": name, "mode": mode}]});
        cluster::apply([cluster::resource("RailPolicy", "test", spec)]);
    }

    pub fn delete_benchmark(&mut self) {
        if let Some(name) = self.benchmark.take() {
            lab::run(&format!("kubectl delete railbenchmark {name}"));
        }
    }

    /// Any verdict will do, since the faults were real. But the results must be there, and be that verdict's.
    pub fn collect_result(&mut self) {
        let Some(name) = self.benchmark.clone() else { return };
        let status = benchmark::wait(&name);
        eprintln!("{name}: {} {}", status["verdict"], status["message"]);
        if status["results"].is_object() || !each(&status["rails"]).is_empty() {
            let report = benchmark::report(&name);
            assert_eq!(report["verdict"], status["verdict"]);
            self.results += 1;
            self.measured +=
                usize::from(each(&report["measurements"]).iter().any(|it| it["flows"][0].is_object()));
        }
        self.delete_benchmark();
    }

    pub fn finish(&mut self) {
        self.collect_result();
        for job in std::mem::take(&mut self.jobs) {
            self.end_job(&job);
        }
    }
}
