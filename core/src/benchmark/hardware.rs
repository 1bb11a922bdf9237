//! What a worker reads of a rail's hardware: local evidence, and what a vendor asks for.

use schemars::JsonSchema;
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

impl Hardware {
    /// What is printed on a card is better than what stands in for it.
    pub fn on(self, card: Option<Card>) -> Self {
        let Card { product, part_number, serial_number } = card.unwrap_or_default();
        Self {
            product: product.or(self.product),
            part_number: part_number.or(self.part_number),
            serial_number: serial_number.or(self.serial_number),
            ..self
        }
    }

    pub fn card(self) -> Card {
        Card { product: self.product, part_number: self.part_number, serial_number: self.serial_number }
    }
}

/// A card's vital product data. Only root may read it, which the agent is and a worker is not.
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(default, rename_all = "camelCase")]
pub struct Card {
    /// Its name for itself.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub product: Option<String>,
    /// Its part number.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub part_number: Option<String>,
    /// Its serial number.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub serial_number: Option<String>,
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
