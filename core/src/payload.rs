//! How much of a port's or a PCIe link's nominal rate is left for payload.

use crate::{
    machine::{LinkType, Port},
    rate::Gbps,
};

/// What InfiniBand's headers leave at MTU 4096.
const INFINIBAND: f64 = 0.994;

/// What RoCE v2's headers leave, by RDMA MTU.
const ROCE: [(u32, f64); 5] = [(4096, 0.98), (2048, 0.961), (1024, 0.926), (512, 0.862), (256, 0.757)];

/// The room that the kernel keeps in a netdev's MTU for RoCE's headers.
const ROCE_HEADERS: u32 = 96;

/// The least MTU of a netdev on which RoCE can send its largest packets.
pub const FULL_ROCE_MTU: u32 = ROCE[0].0 + ROCE_HEADERS;

/// What packet headers and flow control leave of a PCIe link, with 256-byte payloads.
const PCIE_PACKETS: f64 = 114.0 / (8.0 * 16.0 * DENSE_ENCODING);

/// The same from generation 6, where a flit carries the framing and checksums.
const PCIE_FLITS: f64 = 889.0 / (64.0 * 16.0 * FLIT_ENCODING);

const DENSE_ENCODING: f64 = 128.0 / 130.0;
const FLIT_ENCODING: f64 = 242.0 / 256.0;

/// A port's payload rate.
pub fn of_port(port: &Port) -> Option<Gbps> {
    port.rate.map(|rate| of_wire(rate, port.link_type, port.mtu))
}

/// The payload rate of a port with this nominal rate. An unknown MTU is taken to be the largest.
pub fn of_wire(rate: Gbps, link_type: Option<LinkType>, mtu: Option<u32>) -> Gbps {
    let share = match (link_type, mtu) {
        (Some(LinkType::InfiniBand), _) => INFINIBAND,
        (_, None) => ROCE[0].1,
        (_, Some(mtu)) => roce_share(mtu.saturating_sub(ROCE_HEADERS)),
    };
    rounded(rate.0 * share)
}

/// What is left of a rate at one RDMA MTU, when packets must fit a smaller one.
pub fn left_by_mtu(smaller: u32, larger: u32) -> f64 {
    roce_share(smaller) / roce_share(larger)
}

/// For the largest packets whose payload fits in this many bytes.
fn roce_share(room: u32) -> f64 {
    ROCE.iter().find(|(size, _)| *size <= room).unwrap_or(&ROCE[4]).1
}

/// The payload rate of a PCIe link, from its gigatransfers a second and its lanes.
pub fn of_pcie(gigatransfers: f64, lanes: u32) -> Option<Gbps> {
    let share = match gigatransfers {
        ..8.0 => 0.8 * PCIE_PACKETS,
        ..64.0 => DENSE_ENCODING * PCIE_PACKETS,
        _ => FLIT_ENCODING * PCIE_FLITS,
    };
    known(gigatransfers * f64::from(lanes) * share)
}

/// The payload rate of a PCIe link, from the gigabytes a second that its encoding leaves.
pub fn of_pcie_bytes(gigabytes: f64) -> Option<Gbps> {
    let gigabits = gigabytes * 8.0;
    // Lanes and generations both double, so only flits give a power of two here.
    let doublings = (gigabits / (64.0 * FLIT_ENCODING)).log2();
    let flits = doublings > -0.5 && (doublings - doublings.round()).abs() < 0.01;
    known(gigabits * if flits { PCIE_FLITS } else { PCIE_PACKETS })
}

fn known(gbps: f64) -> Option<Gbps> {
    Some(rounded(gbps)).filter(|rate| rate.is_positive())
}

/// To the nearest Mb/s, which keeps rounding noise out of reports.
fn rounded(gbps: f64) -> Gbps {
    Gbps((gbps * 1e3).round() / 1e3)
}

impl Gbps {
    /// Whether this is a rate at all: finite, and above zero.
    pub fn is_positive(self) -> bool {
        self.0.is_finite() && self.0 > 0.0
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::machine::builder::rail;

    #[test]
    fn sixteen_lanes_carry_the_published_rates() {
        for (gigatransfers, gigabytes, gbps) in [
            (8.0, 15.753846, 114.0),
            (16.0, 31.507692, 228.0),
            (32.0, 63.015385, 456.0),
            (64.0, 121.0, 889.0),
        ] {
            assert_eq!(of_pcie(gigatransfers, 16), Some(Gbps(gbps)));
            assert_eq!(of_pcie_bytes(gigabytes), Some(Gbps(gbps)));
        }
    }

    #[test]
    fn a_link_that_reports_nothing_or_nonsense_is_unknown() {
        assert_eq!(
            [of_pcie(16.0, 0), of_pcie(f64::NAN, 16), of_pcie_bytes(0.0), of_pcie_bytes(-1.0)],
            [None; 4]
        );
    }

    #[test]
    fn roce_loses_more_to_headers_at_a_small_mtu() {
        let payload = |link_type, mtu| {
            let port = Port::new(rail("01:00.0"), "mlx5_0");
            of_port(&Port { rate: Some(Gbps(400.0)), link_type: Some(link_type), mtu: Some(mtu), ..port })
        };
        assert_eq!(payload(LinkType::InfiniBand, 2044), Some(Gbps(397.6)));
        assert_eq!(payload(LinkType::Ethernet, 9000), Some(Gbps(392.0)));
        assert_eq!(payload(LinkType::Ethernet, 1500), Some(Gbps(370.4)));
    }
}
