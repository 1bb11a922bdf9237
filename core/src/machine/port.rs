//! RDMA ports, and what can be wrong with them.

use std::{collections::BTreeMap, fmt, str::FromStr};

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::{
    ids::{ParseError, PciAddress, RailId, stored_as_text},
    rate::Gbps,
};

/// One port of an RDMA device that belongs to a PCI function.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Port {
    pub id: RailId,
    /// The RDMA device's name, such as `mlx5_0`.
    pub device: String,
    #[serde(default)]
    pub state: PortState,
    /// The nominal rate. A port with no link has none, whatever its driver reports.
    #[serde(default, rename = "rateGbps", skip_serializing_if = "Option::is_none")]
    pub rate: Option<Gbps>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub link_type: Option<LinkType>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub netdev: Option<String>,
    /// The MTU of its netdev.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub mtu: Option<u32>,
    /// Whether its netdev has a default route. Unknown while the node has none at all.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub default_route: Option<bool>,
    /// The first in its table, on InfiniBand.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub partition_key: Option<PartitionKey>,
    /// The other functions whose ports a bond has joined to this one.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub bonded: Vec<PciAddress>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub verbs_node: Option<String>,
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub management_nodes: Vec<String>,
    /// The counters that could be read.
    #[serde(default, skip_serializing_if = "BTreeMap::is_empty")]
    pub errors: BTreeMap<ErrorCounter, u64>,
    /// Set by [`Memory`](crate::health::Memory), never by a scan: it takes history to tell.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub fault: Option<Fault>,
}

impl Port {
    /// An active port of which nothing else is known.
    pub fn new(id: RailId, device: impl Into<String>) -> Self {
        Self {
            id,
            device: device.into(),
            state: PortState::Active,
            rate: None,
            link_type: None,
            netdev: None,
            mtu: None,
            default_route: None,
            partition_key: None,
            bonded: Vec::new(),
            verbs_node: None,
            management_nodes: Vec::new(),
            errors: BTreeMap::new(),
            fault: None,
        }
    }
}

/// An InfiniBand partition key with its membership bit, such as `0x8001`.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct PartitionKey(pub u16);

impl FromStr for PartitionKey {
    type Err = ParseError;

    fn from_str(text: &str) -> Result<Self, ParseError> {
        (text.strip_prefix("0x"))
            .filter(|digits| digits.len() <= 4 && !digits.starts_with('+'))
            .and_then(|digits| u16::from_str_radix(digits, 16).ok())
            .map(Self)
            .ok_or_else(|| ParseError::new(text, "a partition key, such as 0x8001"))
    }
}

impl fmt::Display for PartitionKey {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{:#06x}", self.0)
    }
}

stored_as_text!(PartitionKey, { "type": "string", "maxLength": 6, "pattern": "^0x[0-9a-fA-F]{1,4}$" });

/// An RDMA port that is not a rail. It is listed, and never offered.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct OtherPort {
    pub device: String,
    pub port: u8,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub pci: Option<PciAddress>,
    /// The port's payload rate.
    #[serde(default, rename = "payloadGbps", skip_serializing_if = "Option::is_none")]
    pub payload: Option<Gbps>,
    /// Why it is not a rail.
    pub reason: String,
}

/// The logical state of a port.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub enum PortState {
    #[default]
    Active,
    /// The link has trained, and waits for a subnet manager.
    Initializing,
    Down,
}

/// What a port speaks on the wire.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize, JsonSchema)]
pub enum LinkType {
    Ethernet,
    InfiniBand,
}

impl fmt::Display for LinkType {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        fmt::Debug::fmt(self, f)
    }
}

/// The counters that point at the hardware. Retransmissions, discards and pauses point at the
/// traffic, and are left out.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub enum ErrorCounter {
    LinkDowned,
    LinkIntegrity,
    BufferOverrun,
    Symbol,
}

impl ErrorCounter {
    pub const ALL: [Self; 4] = [Self::LinkDowned, Self::LinkIntegrity, Self::BufferOverrun, Self::Symbol];

    /// The kernel's name for it.
    pub fn name(self) -> &'static str {
        match self {
            Self::LinkDowned => "link_downed",
            Self::LinkIntegrity => "local_link_integrity_errors",
            Self::BufferOverrun => "excessive_buffer_overrun_errors",
            Self::Symbol => "symbol_error",
        }
    }
}

/// Why a rail that has been up cannot be given to a job now.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub enum Fault {
    Down,
    NoSubnetManager,
    /// Its RDMA device has gone.
    Missing,
    /// Its RDMA device has moved into a pod's network namespace. Nothing is wrong with it.
    InPodNamespace,
    /// It is up again, and has yet to stay up for long enough.
    Recovering,
    Errors(ErrorCounter),
}

impl fmt::Display for Fault {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Down => f.write_str("its port is down"),
            Self::NoSubnetManager => f.write_str("its port is waiting for a subnet manager"),
            Self::Missing => f.write_str("its RDMA device has gone: unplugged, or its driver unloaded"),
            Self::InPodNamespace => f.write_str("its RDMA device is in a pod's network namespace"),
            Self::Recovering => f.write_str("its port went down, and has not been back for long"),
            Self::Errors(counter) => write!(f, "its {} counter is climbing", counter.name()),
        }
    }
}
