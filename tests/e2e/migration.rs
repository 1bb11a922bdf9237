//! Taking the place of the shared-device and SR-IOV plugins.

use railkeeper_tests::{
    cluster,
    lab::{self, NODES},
    pod::{Pod, start_all},
};
use serde_json::{Value, json};

use crate::other_plugins::OtherPlugin;

const NODE: &str = NODES[0];
const SHARED: &str = "rdma/hca";
const WHOLE: &str = "example.com/nic";
const DEVICE_INFO: &str = "/var/run/k8s.cni.cncf.io/devinfo/dp";

/// Imports a configuration with these flags, and applies the result as it is printed.
fn import(configuration: Value, flags: &str) {
    let import = format!("railkeeper import - {flags}");
    cluster::try_apply(&lab::lab(&["run", "sh", "-c", &import], &configuration.to_string()).output())
        .output();
}

/// The SR-IOV plugin's entry for the NICs of the second switch.
fn whole_nics() -> Value {
    let nic = |address| json!({"vendors": ["1af4"], "devices": ["1041"], "pciAddresses": [address], "isRdma": true});
    json!([{"resourcePrefix": "example.com", "resourceName": "nic", "selectors": [nic("0000:83:00.0"), nic("0000:84:00.0")]}])
}

#[test]
fn an_imported_sriov_pool_gives_multus_its_ids_files_and_variables_and_can_use_cdi() {
    cluster::reset();
    let plugin = json!({"useCdi": true, "config": json!({"resourceList": whole_nics()}).to_string()});
    import(json!({"kind": "NicClusterPolicy", "spec": {"sriovDevicePlugin": plugin}}), "");
    let pod = Pod::new("job", WHOLE).on(NODE).start();

    assert_eq!(pod.openable(), ["rxe2"]);
    let printed = pod.exec(
        "printenv PCIDEVICE_EXAMPLE_COM_NIC PCIDEVICE_EXAMPLE_COM_NIC_INFO; ls /dev/infiniband/uverbs*",
    );
    let [id, info, node] = printed.lines().collect::<Vec<_>>()[..] else { panic!("{printed}") };
    assert_eq!(id, "0000:83:00.0");
    assert_eq!(info.parse::<Value>().unwrap()[id]["rdma"]["uverbs"], node);
    lab::until_prints(&format!("kubectl get railnode {NODE} -o jsonpath={{..holders[*].unit}}"), id);
    assert_eq!(
        lab::on(NODE, &format!("cat {DEVICE_INFO}/example.com-nic-{id}-device.json"))
            .parse::<Value>()
            .unwrap(),
        json!({"type": "pci", "version": "1.1.0", "pci": {"pci-address": id, "rdma-device": "rxe2"}})
    );
    let answers =
        "grep -o '\"AllocResp\":\"[^\"]*' /var/lib/kubelet/device-plugins/kubelet_internal_checkpoint";
    let answers = lab::on(NODE, &format!("{answers} | cut -d'\"' -f4 | base64 -d"));
    assert!(answers.contains("railkeeper.dev/node=uverbs"), "{answers}");

    lab::run("kubectl delete pod/job railpolicy/imported");
    lab::eventually("the files have gone", || {
        lab::on(NODE, &format!("find {DEVICE_INFO} /var/run/cdi -type f")).is_empty().then_some(())
    });
}

/// The label of docs/migration.md, until this is dropped.
struct Label;

impl Label {
    fn set(&self, value: &str) {
        lab::run(&format!("kubectl label --overwrite node {NODE} railkeeper.dev/plugin={value}"));
    }
}

impl Drop for Label {
    fn drop(&mut self) {
        lab::try_run(&format!("kubectl label node {NODE} railkeeper.dev/plugin-"));
    }
}

#[test]
#[ignore = "waits for names to change hands, twice"]
fn a_node_moves_over_and_back_while_its_pods_run() {
    cluster::reset();
    let old_plugins = || {
        [
            OtherPlugin::start(SHARED, &[("0", "rxe0"), ("1", "rxe0"), ("2", "rxe0")]),
            OtherPlugin::start(WHOLE, &[("0000:83:00.0", "rxe2"), ("0000:84:00.0", "rxe3")]),
        ]
    };
    let pods = |when: &str| {
        let pods =
            [("shared", SHARED), ("whole", WHOLE)].map(|(name, it)| Pod::new(&format!("{name}-{when}"), it));
        start_all(&pods);
        assert_eq!(pods[0].openable(), ["rxe0"]);
        pods
    };
    let old = old_plugins();
    let before = pods("before");

    let shared = json!([{"resourceName": "hca", "rdmaHcaMax": 3, "selectors": {"ifNames": ["rail0"]}}]);
    import(
        json!({"configList": shared, "resourceList": whole_nics()}),
        "-l railkeeper.dev/plugin=railkeeper",
    );
    let label = Label;
    label.set("railkeeper");
    lab::run(&format!("kubectl wait railnode/{NODE} --for=jsonpath={{.spec.policy}}=imported"));
    // The label ends the old plugins' pods too, which takes longer.
    cluster::wait_for_free(NODE, "hca 3/3, nic 1/2");
    drop(old);
    lab::run(&format!("kubectl wait railnode/{NODE} --for=condition=Ready --timeout=3m"));
    let during = pods("during");
    assert_eq!(during[0].devices(), ["rxe0"]);
    assert_ne!(during[1].openable(), before[1].openable());
    assert_eq!(cluster::get(&format!("railnode/{}", NODES[1]))["spec"]["policy"], "lab");

    label.set("none");
    for resource in [SHARED, WHOLE].map(|resource| resource.replace('.', "\\.")) {
        lab::run(&format!(
            "kubectl wait node/{NODE} --for=jsonpath='{{.status.allocatable.{resource}}}'=0 --timeout=3m"
        ));
    }
    drop(label);
    let _old = old_plugins();
    before[1].assert_undisturbed();
    before[1].delete();
    let after = pods("after");
    assert!(after[0].exec("env").lines().all(|line| !line.starts_with("RAILKEEPER_HCA")));
    assert_ne!(after[1].openable(), during[1].openable());
    for pod in before[..1].iter().chain(&during) {
        pod.assert_undisturbed();
        pod.exec("ibv_devinfo");
    }
    cluster::reset();
}
