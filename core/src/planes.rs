//! Numbers a node's rails by plane. Many fabrics connect only rails of one plane.

use std::collections::{BTreeMap, BTreeSet};

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::{
    ids::RailId,
    inventory::{Inventory, Rail},
    selector::{RailName, at_most},
};

const MOST_PLANES: usize = 64;
const MOST_RAILS: usize = 64;
const HIGHEST_PLANE: u32 = 1023;

/// The planes of rails that are not cabled in PCI order. Rails that are not named here take the
/// numbers that are left, in PCI order.
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(transparent)]
pub struct Planes(
    #[schemars(length(max = MOST_PLANES), extend("x-kubernetes-validations" = [{
        "rule": "self.all(a, self.exists_one(b, a.plane == b.plane))",
        "message": "a plane is listed twice: put all its rails in one entry",
    }]))]
    pub Vec<Plane>,
);

/// The rails that are cabled to one plane.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct Plane {
    /// The plane's number, from 0.
    #[schemars(range(max = HIGHEST_PLANE))]
    pub plane: u32,
    /// Its rails, each by RDMA device (mlx5_0), port (mlx5_0:1), netdev or PCI address.
    #[schemars(length(min = 1, max = MOST_RAILS))]
    pub rails: Vec<RailName>,
}

impl Planes {
    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    /// Refuses what the API server would refuse.
    pub fn check(&self) -> Result<(), String> {
        at_most(MOST_PLANES, "planes", &self.0)?;
        let mut seen = BTreeSet::new();
        for Plane { plane, rails } in &self.0 {
            if *plane > HIGHEST_PLANE {
                return Err(format!("plane {plane} is too high: number planes from 0 to {HIGHEST_PLANE}"));
            }
            if !seen.insert(plane) {
                return Err("a plane is listed twice: put all its rails in one entry".to_owned());
            }
            if rails.is_empty() {
                return Err(format!("plane {plane} has no rails: list them, or remove it"));
            }
            at_most(MOST_RAILS, "rails", rails)?;
        }
        Ok(())
    }

    fn naming(&self, rail: &Rail) -> Option<u32> {
        self.0.iter().find(|entry| entry.rails.iter().any(|name| name.matches(rail))).map(|entry| entry.plane)
    }
}

/// The plane of each selected rail. A virtual function has the plane of the port that it uses.
pub fn planes(selected: &[RailId], inventory: &Inventory, declared: &Planes) -> BTreeMap<RailId, u32> {
    let mut by_port: BTreeMap<RailId, Vec<&Rail>> = BTreeMap::new();
    for rail in selected.iter().filter_map(|id| inventory.rail(*id)) {
        by_port.entry(rail.physical_port).or_default().push(rail);
    }
    let mut unclaimed = (0..).filter(|number| declared.0.iter().all(|entry| entry.plane != *number));
    let mut planes = BTreeMap::new();
    for (port, rails) in by_port {
        let named = inventory.rail(port).iter().chain(&rails).find_map(|rail| declared.naming(rail));
        if let Some(plane) = named.or_else(|| unclaimed.next()) {
            planes.extend(rails.iter().map(|rail| (rail.id, plane)));
        }
    }
    planes
}

#[cfg(test)]
mod tests {
    use serde_json::{Value, from_value, json};

    use super::*;
    use crate::machine::{Machine, builder::*};

    fn numbers(machine: &Machine, declared: Value) -> Vec<u32> {
        let all: Vec<RailId> = machine.ports.iter().map(|port| port.id).collect();
        planes(&all, &inventory(machine), &from_value(declared).unwrap()).into_values().collect()
    }

    #[test]
    fn planes_follow_pci_order_and_not_names() {
        let machine = machine([nic("81:00.0"), nic("41:00.0")]);
        let planes = planes(&[rail("81:00.0"), rail("41:00.0")], &inventory(&machine), &Planes::default());
        assert_eq!(planes, BTreeMap::from([(rail("41:00.0"), 0), (rail("81:00.0"), 1)]));
    }

    #[test]
    fn rails_that_a_policy_does_not_name_take_the_numbers_that_are_left() {
        assert_eq!(numbers(&lab(), json!([{"plane": 0, "rails": ["rxe2", "84:00.0"]}])), [1, 2, 0, 0]);
    }

    #[test]
    fn a_vf_is_on_the_plane_of_its_port() {
        let machine = machine([nic("41:00.0").vfs(2), nic("81:00.0").vfs(1)]);
        assert_eq!(numbers(&machine, json!([])), [0, 0, 0, 1, 1]);
        assert_eq!(numbers(&machine, json!([{"plane": 7, "rails": ["mlx5_0"]}])), [7, 7, 7, 0, 0]);
    }

    #[test]
    fn a_plane_listed_twice_is_refused() {
        let twice = json!([{"plane": 1, "rails": ["rxe0"]}, {"plane": 1, "rails": ["rxe1"]}]);
        assert!(from_value::<Planes>(twice).unwrap().check().unwrap_err().contains("one entry"));
    }
}
