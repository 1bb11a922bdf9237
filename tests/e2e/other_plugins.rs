//! Running beside another device plugin.

use railkeeper_tests::{
    cluster,
    lab::{self, NODES},
    pod::{HEAVY, Pod},
};
use serde_json::json;

const NODE: &str = NODES[0];

/// A second plugin on the first node, until this is dropped.
pub struct OtherPlugin {
    pid: String,
}

impl OtherPlugin {
    /// Each unit is an ID and the RDMA device that it grants.
    pub fn start(resource: &str, units: &[(&str, &str)]) -> Self {
        let program = lab::lab(&["copy", env!("CARGO_BIN_EXE_other-plugin")], "").output();
        let argument = |(id, device): &(&str, &str)| {
            format!(
                "{id}=/dev/infiniband/$(basename $(dirname $(grep -lx {device} /sys/class/infiniband_verbs/*/ibdev)))"
            )
        };
        let arguments = units.iter().map(argument).collect::<Vec<_>>().join(" ");
        let pid = lab::on(
            NODE,
            &format!("{program} {resource} 300 {arguments} </dev/null >/dev/null 2>&1 & echo $!"),
        );
        let plugin = Self { pid };
        cluster::wait_for_allocatable(NODE, resource, units.len());
        plugin
    }
}

impl Drop for OtherPlugin {
    fn drop(&mut self) {
        lab::try_on(NODE, &format!("kill {0}; rm /var/lib/kubelet/device-plugins/other-{0}.sock", self.pid));
    }
}

#[test]
fn its_pod_holds_the_rail_that_its_device_id_names() {
    cluster::reset();
    let _plugin = OtherPlugin::start("example.com/nic", &[("0000:44:00.0", "rxe1")]);
    let theirs = Pod::new("theirs", "example.com/nic").start();
    cluster::wait_for_allocatable(NODE, HEAVY, 1);
    let ours = Pod::new("ours", HEAVY).on(NODE).start();
    assert_eq!(ours.devices(), ["rxe2", "rxe3"]);
    let explained = lab::run(&format!("railkeeper nodes {NODE}"));
    assert!(explained.contains("default/theirs (example.com/nic, another plugin)"), "{explained}");

    theirs.delete();
    cluster::wait_for_allocatable(NODE, HEAVY, 2);
}

#[test]
fn a_pod_that_cannot_be_traced_is_declared_and_its_plugins_name_is_not_taken() {
    cluster::reset();
    let plugin = OtherPlugin::start("rdma/hca", &[("7", "rxe0")]);
    let theirs = Pod::new("theirs", "rdma/hca").start();
    let message = cluster::wait_for_reason(&format!("railnode/{NODE}"), "HoldersTraced", "OtherPlugin");
    assert!(message.contains("does not cover default/theirs (rdma/hca)"), "{message}");

    let pools = json!([{"name": "hca", "mode": "Shared", "grant": "AllRails", "slots": 5, "resourceName": "rdma/hca"}]);
    cluster::apply([cluster::resource("RailPolicy", "test", json!({"priority": 10, "pools": pools}))]);
    let ready = format!("kubectl get railnode {NODE} -o jsonpath={{.status.conditions[0].message}}");
    lab::until_prints(&ready, "cannot serve rdma/hca: another plugin is serving that name");
    cluster::wait_for_allocatable(NODES[1], "rdma/hca", 5);
    cluster::wait_for_allocatable(NODE, "rdma/hca", 1);

    drop(plugin);
    cluster::wait_for_allocatable(NODE, "rdma/hca", 5);
    theirs.assert_undisturbed();
}
