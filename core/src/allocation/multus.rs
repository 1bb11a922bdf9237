//! What Multus, and the CNI plugins and workloads behind it, expect of an SR-IOV device plugin.

use std::collections::{BTreeMap, BTreeSet};

use serde_json::{Map, Value, json};

use super::Layout;
use crate::{
    ids::{PciAddress, RailId},
    inventory::Rail,
    machine::Machine,
};

/// What Multus copies into a pod's `network-status` annotation for one unit.
#[derive(Debug, Clone, PartialEq, Eq, PartialOrd, Ord)]
pub struct DeviceInfo {
    function: PciAddress,
    device: String,
    physical_function: Option<PciAddress>,
}

impl DeviceInfo {
    pub fn file_name(&self, resource: &str) -> String {
        format!("{}-{}-device.json", resource.replace('/', "-"), self.function)
    }

    pub fn content(&self) -> Value {
        let mut pci = json!({"pci-address": self.function, "rdma-device": self.device});
        if let Some(address) = self.physical_function {
            pci["pf-pci-address"] = json!(address);
        }
        json!({"type": "pci", "version": "1.1.0", "pci": pci})
    }
}

/// One for each unit of a resource, if that is for Multus.
pub fn devices(layout: &Layout, resource: &str) -> Vec<DeviceInfo> {
    let resource = layout.resource(resource).filter(|resource| resource.handover.multus);
    let units = resource.into_iter().flat_map(|resource| &resource.units);
    let describe = |rail: &Rail| DeviceInfo {
        function: rail.id.pci,
        device: rail.device.clone(),
        physical_function: rail.physical_function,
    };
    units.filter_map(|unit| layout.rails(&unit.rails).next()).map(describe).collect()
}

/// `PCIDEVICE_PREFIX_NAME` and its `_INFO`, for a container that has these rails and device nodes.
pub(super) fn variables(resource: &str, rails: &[&Rail], given: &BTreeSet<String>) -> [(String, String); 2] {
    let (mut ids, mut info) = (Vec::new(), Map::new());
    for ports in rails.chunk_by(|a, b| a.id.pci == b.id.pci) {
        let (id, mut rdma) = (ports[0].id.pci.to_string(), json!({"rdma_dev": ports[0].device}));
        let is_its = |path: &&String| {
            path.ends_with("/rdma_cm")
                || ports[0].verbs_node.iter().chain(&ports[0].management_nodes).any(|own| own == *path)
        };
        for path in given.iter().filter(is_its) {
            let kind = path.trim_start_matches("/dev/infiniband/").trim_end_matches(char::is_numeric);
            rdma[kind] = json!(path);
        }
        info.insert(id.clone(), json!({"generic": {"deviceID": id}, "rdma": rdma}));
        ids.push(id);
    }
    let name = format!("PCIDEVICE_{}", resource.to_ascii_uppercase().replace(['.', '/'], "_"));
    [(format!("{name}_INFO"), Value::Object(info).to_string()), (name, ids.join(","))]
}

/// Gives each VF of a scan its physical port's state and rate. A VF's own port is down until a CNI plugin has
/// brought its interface up or given it a GUID, and goes down again when the pod ends.
pub fn lend_links_to_vfs(machine: &mut Machine) {
    let mut links = BTreeMap::new();
    for port in &machine.ports {
        for pci in port.bonded.iter().copied().chain([port.id.pci]) {
            links.insert(RailId { pci, ..port.id }, (port.state, port.rate));
        }
    }
    for port in &mut machine.ports {
        let vf = machine.pci.get(&port.id.pci).and_then(|function| function.virtual_function);
        if let Some(link) = vf.and_then(|vf| links.get(&RailId { pci: vf.physical_function, ..port.id })) {
            (port.state, port.rate) = (link.0, port.rate.or(link.1));
        }
    }
}
