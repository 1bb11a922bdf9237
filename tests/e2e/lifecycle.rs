//! Failing over, upgrading and uninstalling.

use railkeeper_tests::{
    benchmark,
    cluster::{self, each},
    lab::{self, NODES, eventually},
    operator::{self, Container, PODS, Release, WORKERS},
    pod::{self, HEAVY, Pod},
};
use serde_json::{Value, json};

fn start_benchmark(name: &str, duration: &str) {
    benchmark::create(name, json!({"tests": [{"duration": duration, "rails": "Together"}]}));
    lab::until_prints(&format!("kubectl get railbenchmark {name} -o jsonpath={{.status.phase}}"), "Running");
}

fn next_leader(last: &str) -> String {
    eventually("another pod leads", || Some(operator::leader()).filter(|leader| leader != last))
}

#[test]
#[ignore = "for make soak"]
fn a_standby_takes_over_a_benchmark_and_the_frozen_leader_does_not_spoil_it() {
    cluster::reset();
    let release = Release::remember();
    release.upgrade("--set operator.replicas=2").output();
    let first = operator::leader();
    let frozen = Container::of(&first);
    start_benchmark("handed-over", "15s");
    assert!(frozen.signal("SIGSTOP"));
    let second = next_leader(&first);
    // It wakes with a finished step or lost workers, and in either case with a verdict to write.
    assert!(frozen.signal("SIGCONT"));

    let status = benchmark::wait("handed-over");
    let measured = each(&status["rails"]).iter().filter(|rail| rail["togetherGbps"].is_number());
    assert_eq!(measured.count(), each(&status["rails"]).len().max(8), "{status:#}");
    let log = lab::run(&format!("kubectl logs -n railkeeper {second}"));
    assert!(log.lines().any(|line| line.contains("handed-over") && line.contains("verdict=")), "{log}");
    lab::until_prints(&format!("kubectl get {WORKERS} -o name"), "");
    eventually("the old leader stands by", || {
        (Container::of(&first).restarts > frozen.restarts).then_some(())
    });
    let log = lab::run(&format!("kubectl logs -n railkeeper {first} --previous"));
    assert!(log.contains("has passed to another operator"), "{log}");

    let restarts = Container::of(&second).restarts;
    assert!(Container::of(&second).signal("SIGTERM"));
    eventually("it starts again", || (Container::of(&second).restarts > restarts).then_some(()));
    let log = lab::run(&format!("kubectl logs -n railkeeper {second} --previous"));
    assert!(log.contains("no longer leading"), "{log}");
}

#[test]
#[ignore = "for make soak"]
fn a_benchmark_outlasts_an_api_server_that_is_away_for_longer_than_the_lease() {
    cluster::reset();
    let restarts = Container::of(&operator::leader()).restarts;
    start_benchmark("patient", "10s");
    let started = cluster::get("railbenchmark/patient")["status"]["startTime"].take();
    lab::fault("api-stop");
    std::thread::sleep(std::time::Duration::from_secs(35));
    lab::fault("api-start");
    let status = benchmark::wait("patient");
    assert_eq!(status["startTime"], started, "it began again: {status:#}");
    assert!(benchmark::report("patient")["verdict"].is_string());
    assert_eq!(Container::of(&operator::leader()).restarts, restarts);
}

#[test]
#[ignore = "for make soak"]
fn an_upgrade_replaces_every_pod_and_the_definitions_and_disturbs_no_job() {
    cluster::reset();
    let release = Release::remember();
    let jobs = ["a", "b"].map(|name| Pod::new(name, HEAVY).on(NODES[0]));
    pod::start_all(&jobs);
    cluster::apply([Pod::new("surplus", HEAVY).on(NODES[0]).manifest]);
    let field = "/spec/versions/0/schema/openAPIV3Schema/properties/spec/properties/gatherSeconds";
    let definition = "crd/railbenchmarks.railkeeper.dev";
    let older = json!([{"op": "remove", "path": field}]);
    // As an older release would have left it: written by Helm.
    lab::run(&format!(
        "kubectl patch {definition} --type=json -p '{older}' --dry-run=client -o json |
        jq '{{apiVersion, kind, spec, metadata: .metadata | {{name, labels, annotations}}}}' |
        kubectl apply --server-side --field-manager=helm -f -"
    ));
    assert_eq!(cluster::get(definition).pointer(field), None);
    let (agent, leader) = (cluster::agent(NODES[0]), operator::leader());

    release.upgrade("--set logs.format=json").output();
    assert!(cluster::get(definition).pointer(field).is_some());
    assert_ne!(cluster::agent(NODES[0]), agent);
    for pod in [cluster::agent(NODES[0]), next_leader(&leader)] {
        let log = lab::run(&format!("kubectl logs -n railkeeper {pod}"));
        let is_json = |line: &str| line.parse::<Value>().is_ok_and(|line| line["message"].is_string());
        assert!(!log.is_empty() && log.lines().all(is_json), "{log}");
    }
    jobs.iter().for_each(Pod::assert_undisturbed);
    assert_eq!(cluster::settle(2), ["a", "b"]);
    lab::run("kubectl delete pods --all");
}

#[test]
#[ignore = "for make soak"]
fn an_uninstall_leaves_only_the_users_resources_and_jobs() {
    cluster::reset();
    let _release = Release::remember();
    cluster::apply_policy(
        json!({"pools": [{"name": "heavy"}, {"name": "light", "mode": "Shared", "api": "DRA"}]}),
    );
    let job = Pod::new("job", HEAVY).on(NODES[0]).start();
    start_benchmark("interrupted", "120s");
    let condition = json!({"status": {"conditions": [{"type": "RailsHealthy", "status": "False"}]}});
    lab::run(&format!(
        "kubectl taint nodes --all railkeeper.dev/failed:NoSchedule railkeeper.dev/unqualified:NoSchedule example.com/theirs:PreferNoSchedule &&
        kubectl patch node {} --subresource=status -p '{condition}'",
        NODES[0]
    ));

    let uninstall = lab::try_run("helm uninstall railkeeper -n railkeeper --wait --timeout 3m");
    let nodes = cluster::get("nodes");
    lab::try_run(
        "for key in example.com/theirs railkeeper.dev/failed railkeeper.dev/unqualified; do kubectl taint nodes --all $key-; done",
    );
    uninstall.output();
    for node in each(&nodes["items"]) {
        assert_eq!(
            node["spec"]["taints"],
            json!([{"key": "example.com/theirs", "effect": "PreferNoSchedule"}])
        );
        assert_eq!(cluster::condition(node, "RailsHealthy"), &Value::Null);
    }
    lab::until_prints(&format!("kubectl get {PODS} -o name"), "");
    lab::until_prints("kubectl get -n railkeeper pods,jobs,leases,roles,resourceslices -o name", "");
    let kinds = "clusterroles,clusterrolebindings,validatingadmissionpolicies,priorityclasses,deviceclasses";
    lab::until_prints(&format!("kubectl get {kinds} -o name | grep railkeeper"), "");
    for node in NODES {
        assert_eq!(lab::on(node, "find /var/lib/kubelet -type s -name '*railkeeper*'"), "");
    }
    job.assert_undisturbed();
    lab::run("kubectl delete railbenchmark/interrupted railpolicy/test pod/job --timeout=60s");
}
