//! Reads a port's counters, under whichever names its driver gives them.

use std::path::Path;

use railkeeper_core::{
    counters::{BYTES_PER_WORD, Counters, LINK_ERRORS},
    rate::Gbps,
};

use super::{Dir, netdev, status};
#[cfg(feature = "live")]
use crate::ethtool::pause_frames;

// Each driver has some of these in `hw_counters/`, and they add up: mlx5, bnxt_re, irdma, efa, rxe.
const SENT_BYTES: &[&str] = &["tx_bytes", "ip4OutOctets", "ip6OutOctets"];
const RECEIVED_BYTES: &[&str] = &["rx_bytes", "ip4InOctets", "ip6InOctets"];
const RETRANSMISSIONS: &[&str] = &[
    "local_ack_timeout_err",
    "packet_seq_err",
    "roce_adp_retrans",
    "to_retransmits",
    "seq_err_naks_rcvd",
    "RetransSegs",
    "retrans_pkts",
    "completer_retry_err",
];
const GAPS: &[&str] = &["packet_seq_err", "seq_err_naks_rcvd", "rcvd_seq_err"];
const CONGESTION_MARKS: &[&str] = &["np_ecn_marked_roce_packets", "rx_ecn_marked_pkts", "RxECNMrkd"];
const CONGESTION_NOTICES: &[&str] = &["rp_cnp_handled", "rx_cnp_pkts", "cnpHandled"];

/// The counters of one port. It holds nothing open, and a port that has gone reads as unknown.
#[derive(Debug, Clone)]
pub struct Meter {
    sys: Dir,
    device: Dir,
    port: Dir,
    number: u8,
}

impl Meter {
    /// For a port of a device, such as `mlx5_0`, of the machine whose `sys/` is under `root`.
    pub fn new(root: &Path, device: &str, port: u8) -> Self {
        Self::under(Dir::new(root.join("sys")), device, port)
    }

    /// The same for a rail's name, such as `mlx5_0:1`.
    pub fn of_rail(root: &Path, rail: &str) -> Option<Self> {
        let (device, port) = railkeeper_core::ids::split_rail(rail)?;
        Some(Self::new(root, device, port))
    }

    pub(super) fn under(sys: Dir, device: &str, number: u8) -> Self {
        let device = sys.join("class/infiniband").join(device);
        Self { port: device.join(format!("ports/{number}")), sys, device, number }
    }

    /// Everything. Each standard counter costs a command to the card's firmware.
    pub fn read(&self) -> Counters {
        let errors =
            LINK_ERRORS.iter().filter_map(|(name, _)| Some((name.to_string(), self.standard(name)?)));
        Counters {
            send_waits: self.standard("port_xmit_wait"),
            errors: errors.collect(),
            ..self.read_without_link()
        }
    }

    /// All but the counters of the link itself, of which a virtual function has none.
    pub fn read_without_link(&self) -> Counters {
        let (pauses_sent, pauses_received) = self.pauses().unwrap_or_default();
        Counters {
            retransmissions: self.drivers(RETRANSMISSIONS),
            gaps: self.drivers(GAPS),
            congestion_marks: self.drivers(CONGESTION_MARKS),
            congestion_notices: self.drivers(CONGESTION_NOTICES),
            pauses_sent,
            pauses_received,
            ..self.read_bytes()
        }
    }

    /// Only the bytes sent and received.
    pub fn read_bytes(&self) -> Counters {
        // A software device counts no bytes, but sends through an interface. A card's interface would not do:
        // RDMA passes it by.
        let interface =
            |name| self.sys.value(&format!("class/net/{}/statistics/{name}", self.device.text("parent")?));
        let bytes = |words, own, interfaces| {
            (self.standard(words).and_then(|words| words.checked_mul(BYTES_PER_WORD)))
                .or_else(|| self.drivers(own))
                .or_else(|| interface(interfaces))
        };
        Counters {
            sent_bytes: bytes("port_xmit_data", SENT_BYTES, "tx_bytes"),
            received_bytes: bytes("port_rcv_data", RECEIVED_BYTES, "rx_bytes"),
            ..Counters::default()
        }
    }

    /// The port's nominal rate now.
    pub fn rate(&self) -> Option<Gbps> {
        status::rate(&self.port, status::state(&self.port)?)
    }

    /// One that reads `N/A (no PMA)` is unknown.
    pub(super) fn standard(&self, name: &str) -> Option<u64> {
        self.port.value(&format!("counters/{name}"))
    }

    fn drivers(&self, names: &[&str]) -> Option<u64> {
        names
            .iter()
            .filter_map(|name| self.port.value(&format!("hw_counters/{name}")))
            .reduce(u64::wrapping_add)
    }

    fn pauses(&self) -> Option<(Option<u64>, Option<u64>)> {
        // The running kernel knows nothing of a captured machine's interfaces.
        if self.sys.path() != Path::new("/sys") || self.port.text("link_layer")? != "Ethernet" {
            return None;
        }
        pause_frames(netdev::of_port(&self.sys, &self.device, self.number)?.name())
    }
}

#[cfg(not(feature = "live"))]
fn pause_frames(_interface: &str) -> Option<(Option<u64>, Option<u64>)> {
    None
}
