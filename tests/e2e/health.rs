//! Rails that fail, go and come back.

use railkeeper_tests::{
    cluster,
    lab::{self, NODES, eventually},
    pod::{HEAVY, Pod},
};

const NODE: &str = NODES[0];

fn states() -> String {
    lab::run(&format!(
        "kubectl get railnode {NODE} -o jsonpath='{{range .status.rails[*]}}{{.state}}/{{.plane}} {{end}}'"
    ))
}

#[test]
fn a_link_that_goes_down_withdraws_its_unit_tells_the_holder_and_recovers() {
    cluster::reset();
    let holder = Pod::new("holder", HEAVY).on(NODE).start();
    assert_eq!(holder.devices(), ["rxe0", "rxe1"]);
    lab::fault(&format!("link-down {NODE} 1"));
    cluster::wait_for_allocatable(NODE, HEAVY, 1);

    let uid = holder.get()["metadata"]["uid"].as_str().unwrap().to_owned();
    let event = eventually("the holder is told", || {
        let told = lab::run(&format!(
            "kubectl get events --field-selector reason=RailFailed,involvedObject.uid={uid} -o jsonpath={{..message}}"
        ));
        Some(told).filter(|told| !told.is_empty())
    });
    assert!(event.starts_with("rail rxe1:1 (0000:44:00.0) on node-1 has failed"), "{event}");
    let explained = lab::run(&format!("railkeeper nodes {NODE}"));
    for words in [
        "default/holder",
        "pool heavy does not offer rxe0:1, rxe1:1: rxe1:1",
        "1 of railkeeper.dev/heavy cannot be scheduled",
    ] {
        assert!(explained.contains(words), "{explained}");
    }

    lab::fault(&format!("link-up {NODE} 1"));
    cluster::wait_for_allocatable(NODE, HEAVY, 2);
    holder.assert_undisturbed();
}

#[test]
fn an_unplugged_nic_keeps_its_plane_until_it_is_back_or_forgotten() {
    cluster::reset();
    lab::fault(&format!("unplug {NODE} 2"));
    cluster::wait_for_free(NODE, "heavy 1/1, light 96/96");
    assert_eq!(states(), "Active/0 Active/1 Failed/2 Active/3");

    lab::run(&format!(
        "kubectl annotate --overwrite railnode {NODE} railkeeper.dev/forget-failed-rails=$(date +%s)"
    ));
    cluster::wait_for_free(NODE, "heavy 2/2, light 96/96");
    assert_eq!(states(), "Active/0 Active/1 Active/2");

    lab::fault(&format!("plug {NODE} 2"));
    cluster::wait_for_free(NODE, "heavy 2/2, light 128/128");
}

#[test]
fn a_node_without_rdma_is_quiet_and_finds_rails_when_the_driver_loads() {
    cluster::reset();
    (0..4).for_each(|rail| lab::fault(&format!("driver-unload {NODE} {rail}")));
    cluster::wait_for_allocatable(NODE, HEAVY, 0);
    assert_eq!(lab::on(NODE, "ls /sys/class/infiniband"), "");
    lab::run(&format!(
        "kubectl annotate --overwrite railnode {NODE} railkeeper.dev/forget-failed-rails=$(date +%s)"
    ));
    cluster::wait_for_reason(&format!("railnode/{NODE}"), "Ready", "NoRails");

    let agent = cluster::restart_agent(NODE);
    let log = eventually("the agent has read the node", || {
        Some(lab::run(&format!("kubectl logs -n railkeeper {agent}"))).filter(|log| log.contains("policy="))
    });
    assert!(!log.contains("WARN") && !log.contains("regist"), "{log}");

    (0..4).for_each(|rail| lab::fault(&format!("driver-load {NODE} {rail}")));
    cluster::wait_for_allocatable(NODE, HEAVY, 2);
    assert_eq!(
        cluster::get(&format!("pod -n railkeeper {agent}"))["status"]["containerStatuses"][0]["restartCount"],
        0
    );
}

#[test]
fn a_container_does_not_restart_onto_device_nodes_that_are_now_other_rails() {
    cluster::reset();
    let restarting = |mut pod: Pod| {
        pod.manifest["spec"]["restartPolicy"] = "Always".into();
        pod.on(NODE).start()
    };
    let holder = restarting(Pod::new("holder", HEAVY));
    cluster::use_dra();
    let by_claim = restarting(Pod::claiming("by-claim", &["heavy"]));
    // A device takes the lowest free number, so loading these in the other order swaps theirs.
    let order =
        lab::on(NODE, "cat /sys/class/infiniband_verbs/uverbs*/ibdev | sed -n 's/rxe\\([02]\\)/\\1/p'");
    order.lines().for_each(|rail| lab::fault(&format!("driver-unload {NODE} {rail}")));
    order.lines().rev().for_each(|rail| lab::fault(&format!("driver-load {NODE} {rail}")));
    cluster::wait_for_free(NODE, "heavy 0/1, light 128/128");
    holder.exec("kill 1");
    by_claim.exec("kill 1");
    eventually("the restart is refused", || {
        let waiting = holder.get()["status"]["containerStatuses"][0]["state"]["waiting"]["message"].take();
        waiting
            .as_str()?
            .contains("delete the pod, and its replacement will get the right device")
            .then_some(())
    });

    // A claim's CDI file follows the machine, so its container can restart.
    lab::until_prints("kubectl get pod by-claim -o jsonpath='{..restartCount} {..ready}'", "1 true");
    assert_eq!(by_claim.openable(), ["rxe2", "rxe3"]);
}
