//! DRA when the agent, the kubelet or the API is not there.

use railkeeper_tests::{
    cluster,
    lab::{self, NODES, eventually},
    pod::{HEAVY, Pod},
};
use serde_json::json;

const NODE: &str = NODES[0];

/// The places between the steps of prepare, as the system call at which the agent is held: the claim is booked,
/// its file is written, and its file is in place.
const PAUSES: [(&str, &str); 3] =
    [("openat", "delay_enter"), ("rename", "delay_enter"), ("rename", "delay_exit")];

#[derive(Debug, Clone, Copy)]
enum Victim {
    Agent,
    Kubelet,
}

fn kill_during_prepare(victim: Victim, (call, side): (&str, &str)) {
    println!("killing the {victim:?} at {call}:{side}");
    let requests = json!([{"name": "rails", "exactly": {"deviceClassName": "heavy.railkeeper.dev"}}]);
    cluster::apply([json!({
        "apiVersion": "resource.k8s.io/v1",
        "kind": "ResourceClaim",
        "metadata": {"name": "rails"},
        "spec": {"devices": {"requests": requests}},
    })]);
    let uid = lab::run("kubectl get resourceclaim rails -o jsonpath={.metadata.uid}");
    let file = format!("railkeeper.dev-{uid}");
    let agent = cluster::agent_pid(NODE);
    let tracer = lab::on(
        NODE,
        &format!(
            "timeout 150 strace -f -p {agent} -P /var/run/cdi/{file}.partial -e trace={call} -e inject={call}:{side}=140s \
             </dev/null >/tmp/pause 2>&1 & until grep -q attached /tmp/pause; do sleep 0.2; done; echo $!"
        ),
    );

    let mut pod = Pod::claiming("job", &["heavy"]).on(NODE);
    pod.manifest["spec"]["resourceClaims"] = json!([{"name": "claim-0", "resourceClaimName": "rails"}]);
    cluster::apply([pod.manifest.clone()]);
    eventually("the agent is held", || {
        lab::on(NODE, "cat /tmp/pause").contains(&format!("{call}(")).then_some(())
    });
    match victim {
        Victim::Agent => drop(lab::on(NODE, &format!("kill -KILL {agent}; kill {tracer} || true"))),
        Victim::Kubelet => {
            lab::on(NODE, &format!("kill -KILL $(cat /run/kubelet.pid); kill {tracer}"));
            lab::fault(&format!("kubelet-start {NODE}"));
        }
    }

    pod.wait_until_running();
    assert_eq!(
        eventually("the pod can be entered", || Some(pod.try_exec("ls /dev/infiniband | grep -c uverbs"))
            .filter(lab::Ran::succeeded))
        .output(),
        "2"
    );
    assert_eq!(lab::on(NODE, "ls /var/run/cdi"), format!("{file}.json"));
    pod.delete();
    lab::run("kubectl delete resourceclaim rails --timeout=120s");
    assert_eq!(lab::on(NODE, "ls /var/run/cdi"), "");
}

#[test]
fn killing_the_kubelet_before_it_hears_that_a_claim_is_prepared_leaves_nothing_stuck() {
    cluster::reset();
    cluster::use_dra();
    kill_during_prepare(Victim::Kubelet, PAUSES[2]);
    // The kubelet deleted the node's slices when it started.
    Pod::claiming("next", &["heavy"]).on(NODE).start();
}

#[test]
#[ignore = "for make soak"]
fn killing_either_between_any_two_steps_of_prepare_leaves_nothing_stuck() {
    cluster::reset();
    cluster::use_dra();
    for pause in PAUSES {
        kill_during_prepare(Victim::Agent, pause);
        kill_during_prepare(Victim::Kubelet, pause);
        // A new pod, so that the kubelet's backoff does not grow with each kill.
        cluster::restart_agent(NODE);
    }
}

#[test]
#[ignore = "for make soak"]
fn a_prepared_claim_survives_a_lost_checkpoint_and_a_reboot() {
    cluster::reset();
    cluster::use_dra();
    let mut pod = Pod::claiming("job", &["heavy"]).on(NODE);
    pod.manifest["spec"]["restartPolicy"] = json!("Always");
    let pod = pod.start();
    cluster::apply_policy(json!({}));
    lab::on(NODE, "truncate -s 0 /var/lib/railkeeper/checkpoint.json");
    let agent = cluster::restart_agent(NODE);
    let sent = eventually("the agent registers", || {
        Some(lab::run(&format!("kubectl logs -n railkeeper {agent} | grep 'sending.*heavy' || true")))
            .filter(|sent| !sent.is_empty())
    });
    assert!(sent.lines().all(|line| line.contains(" healthy=1 ")), "{sent}");
    pod.assert_undisturbed();

    lab::fault(&format!("reboot {NODE}"));
    eventually("the pod runs again", || pod.try_exec("true").succeeded().then_some(()));
    assert_eq!(pod.openable(), ["rxe0", "rxe1"]);
    cluster::wait_for_free(NODE, "heavy 1/1, light 128/128");
}

#[test]
#[ignore = "for make soak"]
fn a_cluster_without_the_dra_api_installs_and_serves_the_device_plugin() {
    cluster::reset();
    let install = "helm install railkeeper charts/railkeeper -n railkeeper -f /tmp/railkeeper-lab-values.yaml --wait=legacy";
    lab::run("helm get values railkeeper -n railkeeper -o yaml >/tmp/railkeeper-lab-values.yaml");
    lab::run("helm uninstall railkeeper -n railkeeper --wait");
    lab::fault("no-dra on");
    let outcome = std::panic::catch_unwind(|| {
        lab::run(install);
        assert!(!lab::run("helm get manifest railkeeper -n railkeeper").contains("DeviceClass"));
        assert_eq!(Pod::new("job", HEAVY).start().devices().len(), 2);
        let spec = json!({"priority": 10, "pools": [{"name": "heavy", "api": "DRA"}]});
        cluster::apply([cluster::resource("RailPolicy", "test", spec)]);
        eventually("the node says why it cannot", || {
            cluster::get(&format!("railnode/{NODE}"))["status"]
                .to_string()
                .contains("has no resource.k8s.io/v1 API")
                .then_some(())
        });
    });
    lab::fault("no-dra off");
    lab::run(&install.replace("install", "upgrade --install"));
    outcome.unwrap();
}
