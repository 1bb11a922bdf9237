//! Chooses a port's GID by type and address, because tables have holes and differ from pod to pod.

use std::net::Ipv6Addr;

/// One filled entry of a port's GID table.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct Gid {
    pub index: u8,
    pub address: Ipv6Addr,
    pub kind: Kind,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Kind {
    InfiniBand,
    RoceV1,
    RoceV2,
}

impl Gid {
    /// Whether it is RoCE v2, with an address that a router would carry.
    pub fn is_routable(&self) -> bool {
        self.kind == Kind::RoceV2 && !self.address.is_unspecified() && !self.is_link_local()
    }

    fn is_link_local(&self) -> bool {
        self.address
            .to_ipv4_mapped()
            .map_or(self.address.is_unicast_link_local(), |ipv4| ipv4.is_link_local())
    }
}

/// The entry most likely to be routed: RoCE v2, then not link-local, then IPv4, then the lowest index.
pub fn choose(table: &[Gid]) -> Option<Gid> {
    table.iter().copied().filter(|gid| !gid.address.is_unspecified()).min_by_key(|gid| {
        let ipv4 = gid.address.to_ipv4_mapped();
        match gid.kind {
            // The first is the port's own. The rest are aliases.
            Kind::InfiniBand => (false, false, false, gid.index),
            kind => (kind == Kind::RoceV1, gid.is_link_local(), ipv4.is_none(), gid.index),
        }
    })
}

#[cfg(test)]
mod tests {
    use super::{Kind::*, *};

    fn chosen(table: &[(u8, &str, Kind)]) -> Option<u8> {
        let gid = |&(index, address, kind): &(u8, &str, Kind)| Gid {
            index,
            address: address.parse().unwrap(),
            kind,
        };
        choose(&table.iter().map(gid).collect::<Vec<_>>()).map(|gid| gid.index)
    }

    #[test]
    fn ipv4_over_roce_v2_wins_wherever_it_is_in_the_table() {
        let table = [
            (0, "fe80::1", RoceV1),
            (1, "fe80::1", RoceV2),
            (5, "fd00::1", RoceV2),
            (8, "::ffff:10.0.0.1", RoceV1),
            (9, "::ffff:10.0.0.1", RoceV2),
        ];
        assert_eq!(chosen(&table), Some(9));
        assert_eq!(chosen(&table[..3]), Some(5));
        assert_eq!(chosen(&table[..2]), Some(1));
    }

    #[test]
    fn a_self_assigned_ipv4_address_loses_to_a_routed_ipv6_one() {
        assert_eq!(chosen(&[(3, "::ffff:169.254.0.9", RoceV2), (5, "fd00::1", RoceV2)]), Some(5));
    }

    #[test]
    fn infiniband_uses_the_ports_own_gid_and_an_empty_table_has_none() {
        assert_eq!(chosen(&[(0, "fe80::1", InfiniBand), (1, "fec0::2", InfiniBand)]), Some(0));
        assert_eq!(chosen(&[(0, "::", RoceV2)]), None);
    }
}
