//! `railkeeper qualify`, as a pipeline runs it.

use std::{fs, path::PathBuf, thread};

use railkeeper_tests::{
    cluster::{self, each},
    engine::{LISTENER, UNTIL_LISTENING},
    examples::example,
    lab::{self, NODES, Ran, eventually},
};
use serde_json::Value;

/// Where a test's reports stay, to be looked at.
fn folder() -> PathBuf {
    let folder = lab::repository().join("target/reports");
    fs::create_dir_all(&folder).unwrap();
    folder
}

fn read(name: &str) -> String {
    fs::read_to_string(folder().join(name)).unwrap()
}

fn qualify(flags: &str) -> Ran {
    lab::try_run(&format!("cd '{}' && railkeeper qualify --timeout 8m {flags}", folder().display()))
}

/// Runs the example Job, and gives its exit status and its log.
fn run_job(selector: &str) -> (Value, String) {
    let image = lab::run("kubectl get daemonset -n railkeeper -o jsonpath={..containers[0].image}");
    let manifest = example("qualify-job").replace("railkeeper:0.1.0", &image).replace("pool=new", selector);
    cluster::try_apply(&manifest).output();
    let code = eventually("the Job ends", || {
        let pods = cluster::get("pods -l job-name=qualify");
        let code = &pods["items"][0]["status"]["containerStatuses"][0]["state"]["terminated"]["exitCode"];
        code.is_number().then(|| code.clone())
    });
    let log = lab::run("kubectl logs job/qualify");
    lab::run("kubectl delete -f examples/qualify-job.yaml");
    (code, log)
}

#[test]
fn the_example_job_has_the_rights_that_it_needs_and_no_nodes_is_no_pass() {
    cluster::reset();
    let (code, log) = run_job("pool=none");
    assert!(code == 2 && log.contains("Inconclusive: ") && log.contains("no node"), "{code}: {log}");
    assert_eq!(cluster::get("railbenchmarks")["items"][0]["spec"]["expireAfter"], "168h");
    lab::run("kubectl delete railbenchmarks --all");
}

#[test]
fn a_signal_deletes_the_benchmark_and_leaves_a_report_that_says_so() {
    cluster::reset();
    for signal in ["INT", "TERM"] {
        let ran = lab::try_run(&format!(
            "railkeeper qualify --name stopped --timeout 2m --junit '{}/stopped.xml' & \
             kubectl wait railbenchmark/stopped --for=create --timeout=60s && kill -{signal} $!; wait $!",
            folder().display()
        ));
        assert!(ran.code == Some(2) && ran.stderr.contains("Deleted RailBenchmark stopped"), "{ran:#?}");
        assert!(read("stopped.xml").contains("<error message=\"interrupted\""));
        assert_eq!(lab::run("kubectl get railbenchmarks -o name"), "");
    }
    lab::until_prints("kubectl get pods -n railkeeper -l app.kubernetes.io/component=worker -o name", "");
}

#[test]
#[ignore = "takes a whole qualification"]
fn the_example_job_passes_a_healthy_lab() {
    cluster::reset();
    let (code, log) = run_job("kubernetes.io/os=linux");
    assert!(code == 0 && log.contains("Running: ") && log.contains("Passed: "), "{code}: {log}");
}

#[test]
#[ignore = "takes a qualification with retests, an absence of the API server, and a run of perftest"]
fn a_slow_rail_fails_the_pipeline_and_the_reported_perftest_command_sees_it_too() {
    cluster::reset();
    lab::fault(&format!("slow {} 2 8", NODES[0]));
    let ran = thread::scope(|scope| {
        let flags = "--name slow --fabric-labels kubernetes.io/hostname --html slow.html --junit slow.xml \
                     --csv slow.csv --json slow.json";
        let run = scope.spawn(|| qualify(flags));
        lab::until_prints("kubectl get railbenchmark slow -o jsonpath={.status.phase}", "Running");
        lab::fault("api-stop");
        thread::sleep(std::time::Duration::from_secs(3));
        lab::fault("api-start");
        run.join().unwrap()
    });
    println!("{}{}", ran.stderr, ran.stdout);
    assert!(ran.code == Some(1) && ran.stderr.contains("Trying again"), "{ran:#?}");
    assert!(ran.stdout.contains("Evidence for node-1 rxe2:1") && ran.stdout.contains("bytes sent"));
    assert!(read("slow.xml").contains("<testcase classname=\"node-1\" name=\"rxe2:1\"><failure"));
    assert!(read("slow.html").contains("<h1>Failed</h1>"));
    assert!(read("slow.csv").lines().any(|row| row.starts_with("node-1,rxe0:1,Passed,")));
    let json: Value = read("slow.json").parse().unwrap();
    assert_eq!(json["hopGroups"][0]["hops"], 3);
    assert!(json["nodes"][0]["rails"][0]["hardware"]["model"].is_string());

    // The lab has no DNS. The fault slows both ways, so it does not matter which end sent.
    let commands = each(&json["reproductions"][0]["commands"]);
    let [server, client] = [0, 1].map(|index| commands[index]["command"].as_str().unwrap());
    let client = client.rsplit_once(' ').unwrap().0;
    let rate = eventually("perftest gives a rate", || {
        let printed = thread::scope(|scope| {
            scope.spawn(|| lab::try_on(NODES[1], &format!("timeout 60 {server}")));
            lab::on(NODES[1], UNTIL_LISTENING);
            lab::on(NODES[0], &format!("timeout 60 {client} {LISTENER}"))
        });
        let row = printed.lines().find(|line| line.trim_start().starts_with("65536"))?;
        row.split_whitespace().nth(3)?.parse::<f64>().ok().filter(|gbps| *gbps > 0.0)
    });
    assert!((rate / 0.008 - 1.0).abs() < 0.15, "perftest saw {rate} Gb/s");
    lab::fault("clear");
    lab::run("kubectl delete railbenchmark slow");
}
