//! What a worker reads of a rail's hardware: local evidence, and what a vendor asks for.

use serde::{Deserialize, Serialize};

use crate::{ids::PciAddress, machine::LinkType, rate::Gbps};

/// A rail as it was when the run began. What could not be read is `None`.
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct Hardware {
    /// The PCI vendor and device, such as `15b3:1021`.
    pub model: Option<String>,
    /// The card's own name for itself.
    pub product: Option<String>,
    /// Where the card's product data cannot be read, `board` and its board ID.
    pub part_number: Option<String>,
    /// Likewise, `GUID` and its node GUID.
    pub serial_number: Option<String>,
    /// An InfiniBand port's own GUID, by which the fabric knows it.
    pub guid: Option<String>,
    pub firmware: Option<String>,
    pub link_type: Option<LinkType>,
    /// The nominal rate at which the port has trained.
    pub port_gbps: Option<Gbps>,
    /// The PCIe links above it that run below what both of their ends can do, nearest first.
    pub downgraded: Vec<Downgraded>,
}

/// A PCIe link that trained below its width or generation.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Downgraded {
    /// The function at its lower end.
    pub address: PciAddress,
    /// Such as `8 GT/s x8`.
    pub now: String,
    pub capable: String,
    /// The payload rate that is left.
    pub gbps: Gbps,
}
