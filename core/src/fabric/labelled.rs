//! Builds a tree of switches from the labels of nodes.

use std::collections::{BTreeMap, BTreeSet};

use super::Switch;
use crate::{benchmark::Node, labels::Labels};

/// Each leaf first. A node uses the first family of which it has the leaf.
const WELL_KNOWN: [&[&str]; 6] = [
    &[
        "fabric.topograph.run/tier-0",
        "fabric.topograph.run/tier-1",
        "fabric.topograph.run/tier-2",
        "fabric.topograph.run/tier-3",
    ],
    &[
        "network.topology.nvidia.com/leaf",
        "network.topology.nvidia.com/spine",
        "network.topology.nvidia.com/core",
    ],
    &[
        "network.topology.nvidia.com/block",
        "network.topology.nvidia.com/spine",
        "network.topology.nvidia.com/datacenter",
    ],
    // AWS counts from the top, and has four layers or three.
    AWS,
    AWS.split_at(1).1,
    &["cloud.google.com/gce-topology-subblock", "cloud.google.com/gce-topology-block"],
];
const AWS: &[&str] = &[
    "topology.k8s.aws/network-node-layer-4",
    "topology.k8s.aws/network-node-layer-3",
    "topology.k8s.aws/network-node-layer-2",
    "topology.k8s.aws/network-node-layer-1",
];

/// What joins the highest switches that the labels name. No label can have this value.
const TOP: &str = "(top)";

/// A node's switches, from the top down.
fn path(keys: &[impl AsRef<str>], labels: &Labels) -> Option<Vec<String>> {
    let value = |key: &str| labels.get(key).filter(|value| !value.is_empty()).cloned();
    value(keys.first()?.as_ref())?;
    Some(keys.iter().rev().filter_map(|key| value(key.as_ref())).collect())
}

pub fn place(keys: &[String], nodes: &mut [&mut Node], labels: impl Fn(&str) -> Labels) -> Vec<Switch> {
    let of_node = |node: &&mut Node| match (keys, labels(&node.name)) {
        ([], labels) => WELL_KNOWN.iter().find_map(|keys| path(keys, &labels)),
        (keys, labels) => path(keys, &labels),
    };
    let paths: Vec<Option<Vec<String>>> = nodes.iter().map(of_node).collect();
    // A switch is its whole path, because each row may have a rack 1.
    let all: BTreeSet<&[String]> =
        paths.iter().flatten().flat_map(|path| (0..=path.len()).map(|depth| &path[..depth])).collect();
    let all: Vec<&[String]> = all.into_iter().collect();
    let place_of = |path: &[String]| all.partition_point(|other| *other < path);
    let mut uses = BTreeMap::<&String, usize>::new();
    all.iter().filter_map(|path| path.last()).for_each(|value| *uses.entry(value).or_default() += 1);

    let switch = |path: &&[String]| match path.split_last() {
        None => Switch { name: TOP.to_owned(), ..Switch::default() },
        Some((value, above)) => Switch {
            name: if uses[value] == 1 { value.clone() } else { path.join("/") },
            links: vec![place_of(above) as u32],
            rails: Vec::new(),
        },
    };
    let switches: Vec<Switch> = all.iter().map(switch).collect();
    for (node, path) in nodes.iter_mut().zip(&paths) {
        let leaf = path.as_ref().map(|path| &switches[place_of(path)].name);
        node.rails.iter_mut().for_each(|rail| rail.leaf = leaf.cloned());
    }
    switches
}
