//! Chooses a pool's rails.
//!
//! Nothing here looks at whether a port is up now, so a failure never changes a selection.

mod compute;
mod names;
#[cfg(test)]
mod tests;

use std::collections::BTreeSet;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

pub use self::names::{RailName, VfRange};
use crate::{
    ids::{PciAddress, RailId},
    inventory::{Inventory, Rail},
    machine::{LinkType, PartitionKey, PciId},
    rate::Gbps,
};

pub(crate) const MOST_VALUES: usize = 64;
const LONGEST_VALUE: usize = 64;

/// Which rails a pool takes. A rail must match every field, and any one value of a field. With no
/// fields, the pool takes the compute rails, and leaves storage and management NICs out.
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase", deny_unknown_fields)]
pub struct RailSelector {
    /// RDMA devices (mlx5_0) or their ports (mlx5_0:1). A final * matches any ending.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    #[schemars(length(max = MOST_VALUES), inner(length(min = 1, max = LONGEST_VALUE)))]
    pub names: Vec<String>,
    /// PCI addresses, such as 0000:43:00.0. Unlike names, they last across reboots.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    #[schemars(length(max = MOST_VALUES))]
    pub pci_addresses: Vec<PciAddress>,
    /// PCI vendor IDs, such as "15b3".
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    #[schemars(length(max = MOST_VALUES))]
    pub vendors: Vec<PciId>,
    /// PCI device IDs, such as "1021".
    #[serde(default, rename = "deviceIDs", skip_serializing_if = "Vec::is_empty")]
    #[schemars(length(max = MOST_VALUES))]
    pub device_ids: Vec<PciId>,
    /// The kernel drivers of the PCI functions, such as mlx5_core.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    #[schemars(length(max = MOST_VALUES), inner(length(min = 1, max = LONGEST_VALUE)))]
    pub drivers: Vec<String>,
    /// Network interfaces, such as ens1f0np0. A final * matches any ending.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    #[schemars(length(max = MOST_VALUES), inner(length(min = 1, max = LONGEST_VALUE)))]
    pub netdevs: Vec<String>,
    /// InfiniBand or Ethernet.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    #[schemars(length(max = MOST_VALUES))]
    pub link_types: Vec<LinkType>,
    /// Takes the virtual functions of these physical functions, each given by netdev, RDMA device or
    /// PCI address. Add a range to take only some of them: ens1f0#0,2-5.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    #[schemars(length(max = MOST_VALUES))]
    pub physical_functions: Vec<VfRange>,
    /// Like physicalFunctions, for a virtual function that must be in both lists.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    #[schemars(length(max = MOST_VALUES))]
    pub root_devices: Vec<VfRange>,
    /// InfiniBand partition keys, such as "0x8001", against the first in the port's table.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    #[schemars(length(max = MOST_VALUES))]
    pub p_keys: Vec<PartitionKey>,
    /// The numbers that the firmware, or a hypervisor, gives the PCI functions.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    #[schemars(length(max = MOST_VALUES))]
    pub acpi_indexes: Vec<u32>,
    /// False leaves out the NICs that have virtual functions, and so takes those virtual functions.
    #[serde(default, rename = "hasVFs", skip_serializing_if = "Option::is_none")]
    pub has_vfs: Option<bool>,
    /// False leaves out the rails whose network interfaces have an IPv4 default route of the node.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub default_route: Option<bool>,
    /// The lowest nominal port rate to take, in Gb/s, by the highest rate seen on the port.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    #[schemars(extend("x-kubernetes-validations" = [{
        "rule": "self > 0.0",
        "message": "minGbps must be above 0: leave it out to take rails of any rate",
    }]))]
    pub min_gbps: Option<Gbps>,
    /// True takes the rails that share a PCIe switch with a GPU, and false those that do not.
    #[serde(default, rename = "nearGPU", skip_serializing_if = "Option::is_none")]
    pub near_gpu: Option<bool>,
}

/// The rails that a selector takes, in PCI order.
///
/// A virtual function is left out when its physical function is taken: they are the same port.
pub fn select(selector: Option<&RailSelector>, inventory: &Inventory) -> Vec<RailId> {
    select_any([selector], inventory)
}

/// The same, for the rails that any of several selectors takes.
pub(crate) fn select_any<'a>(
    selectors: impl IntoIterator<Item = Option<&'a RailSelector>>,
    inventory: &Inventory,
) -> Vec<RailId> {
    let taken = |selector: Option<&RailSelector>| match selector {
        Some(selector) if *selector != RailSelector::default() => {
            inventory.rails.iter().filter(|rail| selector.matches(rail, inventory)).collect()
        }
        _ => compute::rails(without_repeated_ports(inventory.rails.iter().collect())),
    };
    let mut rails: Vec<&Rail> = selectors.into_iter().flat_map(taken).collect();
    rails.sort_by_key(|rail| rail.id);
    rails.dedup_by_key(|rail| rail.id);
    without_repeated_ports(rails).into_iter().map(|rail| rail.id).collect()
}

fn without_repeated_ports(mut rails: Vec<&Rail>) -> Vec<&Rail> {
    let taken: BTreeSet<RailId> = rails.iter().map(|rail| rail.id).collect();
    rails.retain(|rail| rail.physical_port == rail.id || !taken.contains(&rail.physical_port));
    rails
}

impl RailSelector {
    /// Refuses what the API server would refuse.
    pub fn check(&self) -> Result<(), String> {
        for (field, values) in
            [("names", &self.names), ("drivers", &self.drivers), ("netdevs", &self.netdevs)]
        {
            at_most(MOST_VALUES, field, values)?;
            if values.iter().any(|value| !(1..=LONGEST_VALUE).contains(&value.chars().count())) {
                return Err(format!("each of {field} must have from 1 to {LONGEST_VALUE} characters"));
            }
        }
        at_most(MOST_VALUES, "pciAddresses", &self.pci_addresses)?;
        at_most(MOST_VALUES, "vendors", &self.vendors)?;
        at_most(MOST_VALUES, "deviceIDs", &self.device_ids)?;
        at_most(MOST_VALUES, "linkTypes", &self.link_types)?;
        at_most(MOST_VALUES, "physicalFunctions", &self.physical_functions)?;
        at_most(MOST_VALUES, "rootDevices", &self.root_devices)?;
        at_most(MOST_VALUES, "pKeys", &self.p_keys)?;
        at_most(MOST_VALUES, "acpiIndexes", &self.acpi_indexes)?;
        if self.min_gbps.is_some_and(|rate| !rate.is_positive()) {
            return Err("minGbps must be above 0: leave it out to take rails of any rate".to_owned());
        }
        Ok(())
    }

    fn matches(&self, rail: &Rail, inventory: &Inventory) -> bool {
        fn any<T>(values: &[T], matches: impl FnMut(&T) -> bool) -> bool {
            values.is_empty() || values.iter().any(matches)
        }
        any(&self.names, |name| names::names_device(name, rail))
            && any(&self.pci_addresses, |address| *address == rail.id.pci)
            && any(&self.vendors, |id| rail.vendor == Some(*id))
            && any(&self.device_ids, |id| rail.model == Some(*id))
            && any(&self.drivers, |driver| rail.driver.as_ref() == Some(driver))
            && any(&self.netdevs, |name| names::names_netdev(name, rail))
            && any(&self.link_types, |link_type| rail.link_type == Some(*link_type))
            && any(&self.physical_functions, |range| range.contains(rail, inventory))
            && any(&self.root_devices, |range| range.contains(rail, inventory))
            && any(&self.p_keys, |key| rail.partition_key == Some(*key))
            && any(&self.acpi_indexes, |index| rail.acpi_index == Some(*index))
            && self.has_vfs.is_none_or(|has| has == rail.has_vfs)
            && self.default_route.is_none_or(|has| has == rail.has_default_route)
            && self.min_gbps.is_none_or(|least| rail.rate.is_some_and(|rate| rate >= least))
            && self.near_gpu.is_none_or(|near| near == rail.near_gpu)
    }
}

/// The check that goes with a schema's `maxItems`.
pub(crate) fn at_most<T>(limit: usize, field: &str, values: &[T]) -> Result<(), String> {
    if values.len() > limit {
        return Err(format!("{field} has {} entries, and may have at most {limit}", values.len()));
    }
    Ok(())
}
