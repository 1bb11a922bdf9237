//! The switches between nodes: which one each rail is cabled to, and how far apart two rails are.

mod cables;
mod hops;
pub mod ibnetdiscover;
mod labelled;
#[cfg(test)]
mod tests;

use std::collections::BTreeSet;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

pub use self::hops::{Distances, HopGroup, Spread};
use crate::{
    benchmark::{Cause, Finding, Node, Severity},
    labels::Labels,
};

const MOST_LABELS: usize = 8;
const MOST_SWITCHES: usize = 8192;
/// Half of what etcd takes in one object.
const MOST_TEXT: usize = 768 << 10;
const ONE_SOURCE: &str = "give fabric only one of labels, ibnetdiscover and switches";

/// Where the wiring comes from. By default, from the topology labels of Topograph, AWS or Google Cloud.
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
#[schemars(extend("x-kubernetes-validations" = [{
    "rule": "[has(self.labels), has(self.ibnetdiscover), has(self.switches)].filter(given, given).size() <= 1",
    "message": ONE_SOURCE,
}]))]
pub struct Wiring {
    /// The node labels whose values name a node's switches, leaf first.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    #[schemars(length(max = MOST_LABELS), inner(length(min = 1, max = 317)))]
    pub labels: Vec<String>,
    /// What ibnetdiscover printed, up to 768 KiB. `railkeeper qualify --ibnetdiscover` takes larger files.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    #[schemars(length(max = MOST_TEXT))]
    pub ibnetdiscover: Option<String>,
    /// Every switch, and what is cabled to it.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    #[schemars(length(max = MOST_SWITCHES))]
    pub switches: Vec<Switch>,
}

#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct Switch {
    /// A name that no other switch has.
    #[schemars(length(min = 1, max = 640))]
    pub name: String,
    /// The switches that it is cabled to, by their places in the list, from 0. One end of a link is enough.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub links: Vec<u32>,
    /// Its rails, each as a port GUID, as a node and a rail such as `gpu-17 mlx5_0:1`, or as both in that order.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub rails: Vec<String>,
}

/// The switches of a run. Each rail names its own as its `leaf`.
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
pub struct Fabric {
    pub switches: Vec<Switch>,
}

impl Fabric {
    pub fn is_empty(&self) -> bool {
        self.switches.is_empty()
    }
}

impl Wiring {
    pub fn is_empty(&self) -> bool {
        *self == Self::default()
    }

    /// Refuses what the schema refuses, and wiring that makes no sense.
    pub fn check(&self) -> Result<(), String> {
        let given = [!self.labels.is_empty(), self.ibnetdiscover.is_some(), !self.switches.is_empty()];
        if given.into_iter().filter(|given| *given).count() > 1 {
            return Err(ONE_SOURCE.to_owned());
        }
        if self.labels.len() > MOST_LABELS {
            return Err(format!("write at most {MOST_LABELS} fabric labels"));
        }
        let switches = self.listed()?;
        if switches.len() > MOST_SWITCHES {
            return Err(format!(
                "the fabric has {} switches, and the limit is {MOST_SWITCHES}",
                switches.len()
            ));
        }
        let mut names = BTreeSet::new();
        for Switch { name, links, rails } in &switches {
            if !names.insert(name) {
                return Err(format!("two switches are called {name:?}: give each its own name"));
            }
            if let Some(link) = links.iter().find(|link| **link as usize >= switches.len()) {
                return Err(format!(
                    "switch {name:?} links to place {link}, which is past the end of the list"
                ));
            }
            if let Some(rail) = rails.iter().find(|rail| cables::End::parse(rail).is_none()) {
                return Err(format!(
                    "switch {name:?} has {rail:?}: write a port GUID, or a node and a rail such as `gpu-17 mlx5_0:1`"
                ));
            }
        }
        Ok(())
    }

    fn listed(&self) -> Result<Vec<Switch>, String> {
        match &self.ibnetdiscover {
            Some(text) => {
                ibnetdiscover::parse(text).map_err(|error| format!("fabric.ibnetdiscover: {error}"))
            }
            None => Ok(self.switches.clone()),
        }
    }

    /// Sets the `leaf` of every rail whose switch is known, and warns if wiring that the user gave leaves some
    /// out. Wiring that fails its [`check`](Self::check) places none.
    pub fn place(
        &self,
        nodes: &mut [&mut Node],
        labels: impl Fn(&str) -> Labels,
    ) -> (Fabric, Option<Finding>) {
        let switches = match self.listed().unwrap_or_default() {
            listed if listed.is_empty() => labelled::place(&self.labels, nodes, labels),
            listed => cables::place(listed, nodes),
        };
        let mut unplaced = nodes
            .iter()
            .flat_map(|node| node.available().filter(|rail| rail.leaf.is_none()).map(|rail| node.site(rail)));
        let warning = unplaced.next().filter(|_| !self.is_empty()).map(|first| {
            let others = match unplaced.count() {
                0 => String::new(),
                more => format!(" and {more} more"),
            };
            let advice = match self.labels.first() {
                Some(leaf) => format!("Give the nodes the label {leaf}"),
                None => "List the fabric again, from a port on each subnet".to_owned(),
            };
            let message =
                format!("the wiring has no switch for {first}{others}, so hops are unknown there. {advice}");
            Finding::new(Severity::Warning, Cause::SetupFailed, message)
        });
        (Fabric { switches }, warning)
    }
}
