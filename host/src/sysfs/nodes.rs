//! Learns the device nodes from their sysfs classes, since the agent has no host `/dev`.

use std::collections::BTreeMap;

use super::Dir;

/// The paths of the nodes under `/dev/infiniband`.
pub struct DeviceNodes {
    verbs: BTreeMap<String, String>,
    management: BTreeMap<(String, u8), Vec<String>>,
}

impl DeviceNodes {
    pub fn read(sys: &Dir) -> Self {
        let path = |node: &Dir| format!("/dev/infiniband/{}", node.name());
        let verbs = sys.join("class/infiniband_verbs").entries().into_iter();
        let mut management: BTreeMap<_, Vec<_>> = BTreeMap::new();
        for node in sys.join("class/infiniband_mad").entries() {
            if let Some(port) = node.text("ibdev").zip(node.value("port")) {
                management.entry(port).or_default().push(path(&node));
            }
        }
        Self {
            verbs: verbs.filter_map(|node| Some((node.text("ibdev")?, path(&node)))).collect(),
            management,
        }
    }

    pub fn verbs(&self, device: &str) -> Option<String> {
        self.verbs.get(device).cloned()
    }

    pub fn management(&self, device: &str, port: u8) -> Vec<String> {
        self.management.get(&(device.to_owned(), port)).cloned().unwrap_or_default()
    }
}
