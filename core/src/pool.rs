//! A pool as a policy writes it, and the rules that a list of pools must keep.

use std::ops::Not;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};

use crate::{
    ids::RailId,
    inventory::Inventory,
    selector::{self, RailSelector},
};

pub const MOST_POOLS: usize = 32;
pub(crate) const MOST_SLOTS: u32 = 1000;
const MOST_FURTHER_SELECTORS: usize = 31;
const DEFAULT_SLOTS: u32 = 32;
/// The prefix of the resource names that pools get by default.
pub const PREFIX: &str = "railkeeper.dev/";

/// Rails that no exclusive pool offers, for benchmark workers alone.
pub const PROBE: &str = "railkeeper.dev/probe";

/// A DRA pool has no resource name. It goes by this and its name, which no resource name can be.
pub const DRA_PREFIX: &str = "claim:";
/// The DRA driver's name, which is also that of the DeviceClass that has all its devices.
pub const DRIVER: &str = "railkeeper.dev";

/// Rails offered under one Kubernetes resource name.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase", deny_unknown_fields)]
#[schemars(extend("x-kubernetes-validations" = [
    {"rule": format!("self.name.matches('{NAME_PATTERN}')"), "message": BAD_NAME},
    {
        "rule": "self.api != 'DRA' || !(has(self.resourceName) || has(self.numbered) && self.numbered)",
        "message": ONLY_DEVICE_PLUGIN,
    },
    {
        "rule": "self.api != 'DRA' || !(has(self.multus) && self.multus || has(self.cdi) && self.cdi \
                 || has(self.excludeTopology) && self.excludeTopology)",
        "message": NOT_FOR_CLAIMS,
    },
    {"rule": "self.mode == 'Spread' || !(has(self.multus) && self.multus)", "message": ONLY_SPREAD},
    {"rule": "self.name != 'probe'", "message": RESERVED_NAME},
    {"rule": "self.mode == 'Shared' || !(has(self.slots) || has(self.grant))", "message": ONLY_SHARED},
    {"rule": format!("!has(self.slots) || self.slots >= 1 && self.slots <= {MOST_SLOTS}"), "message": BAD_SLOTS},
    {
        "rule": "!(has(self.numbered) && self.numbered && has(self.grant) && self.grant == 'AllRails')",
        "message": NUMBERED_ALL_RAILS,
    },
    {
        "rule": format!(
            "!has(self.resourceName) || self.resourceName.matches('{RESOURCE_PATTERN}') \
             && !self.resourceName.startsWith('{PREFIX}') && !self.resourceName.startsWith('requests.') \
             && !self.resourceName.contains('kubernetes.io/')"
        ),
        "message": BAD_RESOURCE_NAME,
    },
]))]
pub struct Pool {
    /// Pods request the pool as `railkeeper.dev/NAME`, and find their rails in `RAILKEEPER_NAME_DEVICES`.
    #[schemars(length(max = 40))]
    pub name: String,
    /// What a pod gets for each 1 that it requests. Isolated: a whole contention domain, which no other
    /// heavy job shares. Spread: one NIC or VF to itself, in the least loaded domain. Shared: a slot on a
    /// NIC that others use too.
    #[serde(default)]
    pub mode: Mode,
    /// How pods ask for it. DevicePlugin: by a resource limit. DRA: by a ResourceClaim, which can select on a
    /// unit's attributes, and needs Kubernetes 1.34. It can be changed while pods run.
    #[serde(default)]
    pub api: Api,
    /// Which rails are in the pool. By default the compute rails, without storage and management NICs.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub rails: Option<RailSelector>,
    /// Further selectors. The pool has every rail that `rails` or any of these takes.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    #[schemars(length(max = MOST_FURTHER_SELECTORS))]
    pub also_rails: Vec<RailSelector>,
    /// For a Shared pool, how many units each NIC offers, or the node does with `grant: AllRails`.
    /// 32 by default.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub slots: Option<u32>,
    /// For a Shared pool, whether a slot is on one NIC (OneRail, the default) or on all of the pool's
    /// (AllRails).
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub grant: Option<Grant>,
    /// Splits the pool into NAME-0, NAME-1 and so on, one for each domain in PCI order, so that the pods of
    /// a job can ask for the same planes.
    #[serde(default, skip_serializing_if = "Not::not")]
    pub numbered: bool,
    /// A resource name to use in place of `railkeeper.dev/NAME`, such as `rdma/hca`. It is not taken while
    /// another plugin serves it.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    #[schemars(length(max = 128))]
    pub resource_name: Option<String>,
    /// Also gives pods the rails' `umad` and `issm` nodes, with which they can manage the fabric.
    #[serde(default, skip_serializing_if = "Not::not")]
    pub management_nodes: bool,
    /// For a Spread pool whose NICs or VFs a CNI plugin moves into the pod. A unit's ID is its PCI address,
    /// Multus finds a device-info file for it, and the container gets the SR-IOV plugin's PCIDEVICE variables.
    #[serde(default, skip_serializing_if = "Not::not")]
    pub multus: bool,
    /// Passes device nodes through CDI, which the container runtime must have turned on, and not directly.
    #[serde(default, skip_serializing_if = "Not::not")]
    pub cdi: bool,
    /// Keeps its units' NUMA nodes from the kubelet, so that the Topology Manager does not align on them.
    #[serde(default, skip_serializing_if = "Not::not")]
    pub exclude_topology: bool,
    /// False keeps back NCCL_IB_HCA, UCX_NET_DEVICES and the like, which a node's sole Isolated or Spread pool
    /// sets by default.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub library_variables: Option<bool>,
}

/// How a pool's units are handed to a container.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
pub struct Handover {
    pub multus: bool,
    pub cdi: bool,
    pub library_variables: bool,
}

const NAME_PATTERN: &str = "^[a-z0-9]([-a-z0-9]*[a-z0-9])?$";
const RESOURCE_PATTERN: &str = "^[a-z0-9]([-a-z0-9]*[a-z0-9])?([.][a-z0-9]([-a-z0-9]*[a-z0-9])?)*/[A-Za-z0-9]([-A-Za-z0-9_.]{0,56}[A-Za-z0-9])?$";

const BAD_NAME: &str = "write the name in lower-case letters, digits and inner dashes, such as heavy";
const RESERVED_NAME: &str = "the name probe is reserved: choose another";
const ONLY_SHARED: &str = "slots and grant are for a Shared pool: remove them, or write mode: Shared";
const ONLY_DEVICE_PLUGIN: &str =
    "a claim selects by attribute, not by name: remove numbered and resourceName from a DRA pool";
const NOT_FOR_CLAIMS: &str =
    "multus, cdi and excludeTopology are for api: DevicePlugin: remove them from a DRA pool";
const ONLY_SPREAD: &str =
    "a CNI plugin takes one NIC or VF for each unit: write mode: Spread, or remove multus";
const BAD_SLOTS: &str = "write slots from 1 to 1000, or leave it out for 32";
const NUMBERED_ALL_RAILS: &str = "a slot on all rails cannot be numbered by domain: remove numbered or grant";
const BAD_RESOURCE_NAME: &str =
    "write resourceName as DOMAIN/NAME, such as rdma/hca, outside railkeeper.dev and kubernetes.io";
const SAME_NAME: &str = "two pools have the same name: give each pool a name of its own";
const SAME_RESOURCE: &str = "two pools have the same resourceName: give each its own, or leave it out";
const NUMBER_CLASH: &str =
    "a numbered pool takes every name that starts with its own and a dash: rename the other pool";

#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub enum Mode {
    #[default]
    Isolated,
    Spread,
    Shared,
}

#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub enum Api {
    #[default]
    DevicePlugin,
    #[serde(rename = "DRA")]
    Dra,
}

impl Mode {
    pub fn is_exclusive(self) -> bool {
        self != Self::Shared
    }
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub enum Grant {
    OneRail,
    AllRails,
}

impl Pool {
    pub fn new(name: &str, mode: Mode) -> Self {
        Self {
            name: name.to_owned(),
            mode,
            api: Api::DevicePlugin,
            rails: None,
            also_rails: Vec::new(),
            slots: None,
            grant: None,
            numbered: false,
            resource_name: None,
            management_nodes: false,
            multus: false,
            cdi: false,
            exclude_topology: false,
            library_variables: None,
        }
    }

    /// What a node offers when nothing says otherwise.
    pub fn defaults() -> Vec<Self> {
        vec![Self::new("heavy", Mode::Isolated), Self::new("light", Mode::Shared)]
    }

    pub fn resource(&self) -> String {
        let prefix = if self.api == Api::Dra { DRA_PREFIX } else { PREFIX };
        self.resource_name.clone().unwrap_or_else(|| format!("{prefix}{}", self.name))
    }

    pub fn slots(&self) -> u32 {
        self.slots.unwrap_or(DEFAULT_SLOTS)
    }

    /// The rails that it selects, in PCI order.
    pub fn select(&self, inventory: &Inventory) -> Vec<RailId> {
        // With only `alsoRails`, the compute rails would be a surprise.
        let first = (self.rails.is_some() || self.also_rails.is_empty()).then_some(self.rails.as_ref());
        selector::select_any(first.into_iter().chain(self.also_rails.iter().map(Some)), inventory)
    }

    pub fn handover(&self) -> Handover {
        Handover {
            multus: self.multus,
            cdi: self.cdi,
            library_variables: self.library_variables != Some(false),
        }
    }

    pub(crate) fn check(&self) -> Result<(), String> {
        let fits = |pattern, text| regex_lite::Regex::new(pattern).is_ok_and(|regex| regex.is_match(text));
        let usable = |name| {
            fits(RESOURCE_PATTERN, name)
                && !(name.starts_with(PREFIX)
                    || name.starts_with("requests.")
                    || name.contains("kubernetes.io/"))
        };
        first_broken([
            (self.name.len() <= 40, "write a name of at most 40 characters"),
            (fits(NAME_PATTERN, &self.name), BAD_NAME),
            (self.api != Api::Dra || (self.resource_name.is_none() && !self.numbered), ONLY_DEVICE_PLUGIN),
            (self.api != Api::Dra || !(self.multus || self.cdi || self.exclude_topology), NOT_FOR_CLAIMS),
            (self.mode == Mode::Spread || !self.multus, ONLY_SPREAD),
            (self.name != "probe", RESERVED_NAME),
            (self.mode == Mode::Shared || (self.slots.is_none() && self.grant.is_none()), ONLY_SHARED),
            ((1..=MOST_SLOTS).contains(&self.slots()), BAD_SLOTS),
            (!(self.numbered && self.grant == Some(Grant::AllRails)), NUMBERED_ALL_RAILS),
            (self.resource_name.as_deref().is_none_or(usable), BAD_RESOURCE_NAME),
        ])?;
        selector::at_most(MOST_FURTHER_SELECTORS, "alsoRails", &self.also_rails)?;
        self.rails.iter().chain(&self.also_rails).try_for_each(RailSelector::check)
    }

    fn numbers_over(&self, other: &Self) -> bool {
        let extends =
            |longer: &str, stem: &str| longer.strip_prefix(stem).is_some_and(|rest| rest.starts_with('-'));
        self.numbered && (extends(&other.name, &self.name) || extends(&other.resource(), &self.resource()))
    }
}

fn first_broken<const N: usize>(rules: [(bool, &str); N]) -> Result<(), String> {
    rules.into_iter().find(|(kept, _)| !kept).map_or(Ok(()), |(_, message)| Err(message.to_owned()))
}

/// The API server's rules for a list of pools.
pub fn list_rules() -> Value {
    json!([
        {"rule": "self.all(a, self.exists_one(b, a.name == b.name))", "message": SAME_NAME},
        {
            "rule": "self.all(a, !has(a.resourceName) || \
                     self.exists_one(b, has(b.resourceName) && a.resourceName == b.resourceName))",
            "message": SAME_RESOURCE,
        },
        {
            "rule": "self.all(a, !has(a.numbered) || !a.numbered || !self.exists(b, b.name.startsWith(a.name + '-') \
                     || has(a.resourceName) && has(b.resourceName) && b.resourceName.startsWith(a.resourceName + '-')))",
            "message": NUMBER_CLASH,
        },
    ])
}

/// Refuses what the API server refuses, with the same words.
pub fn check(pools: &[Pool]) -> Result<(), String> {
    if pools.len() > MOST_POOLS {
        return Err(format!("{} pools are too many: write at most {MOST_POOLS}", pools.len()));
    }
    pools.iter().enumerate().try_for_each(|(index, pool)| {
        let earlier = &pools[..index];
        pool.check()
            .and_then(|()| {
                first_broken([
                    (earlier.iter().all(|other| other.name != pool.name), SAME_NAME),
                    (earlier.iter().all(|other| other.resource() != pool.resource()), SAME_RESOURCE),
                    (!pools.iter().any(|other| pool.numbers_over(other)), NUMBER_CLASH),
                ])
            })
            .map_err(|message| format!("pool {:?}: {message}", pool.name))
    })
}
