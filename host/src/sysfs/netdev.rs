//! Finds an RDMA port's network interface, and the hardware beneath bonds and VLANs.

use std::{fs, path::Path};

use railkeeper_core::machine::Port;

use super::{Dir, pci::Located};

/// As deep as the kernel lets interfaces stack.
const DEEPEST_STACK: usize = 8;

/// The interface of one port of an RDMA device.
pub fn of_port(sys: &Dir, device: &Dir, port: u8) -> Option<Dir> {
    let named = device.text("parent").or_else(|| device.text(&format!("ports/{port}/gid_attrs/ndevs/0")));
    if let Some(name) = named {
        return Some(sys.join("class/net").join(name));
    }
    // Old kernels numbered ports in `dev_id` alone. An IPoIB child has a longer name than its parent.
    let number = |netdev: &Dir| {
        let old = || u8::from_str_radix(netdev.text("dev_id")?.trim_start_matches("0x"), 16).ok();
        netdev.value("dev_port").or_else(old).unwrap_or(0)
    };
    let netdevs = device.join("device/net").entries().into_iter();
    netdevs
        .filter(|netdev| Some(number(netdev)) == port.checked_sub(1))
        .min_by_key(|netdev| netdev.name().len())
}

/// The bond that an interface is, or is a member of.
pub fn bond(netdev: &Dir) -> Option<Dir> {
    [netdev.clone(), netdev.join("master")].into_iter().find(|dir| dir.join("bonding").exists())?.resolved()
}

/// The PCI functions that carry an interface's traffic, in PCI order.
pub fn functions_beneath(netdev: &Dir) -> Vec<Located> {
    let mut functions = Vec::new();
    let mut layer = vec![netdev.clone()];
    for _ in 0..DEEPEST_STACK {
        let mut lower = Vec::new();
        for netdev in layer {
            match Located::holding(&netdev) {
                Some(function) => functions.push(function),
                None => lower.extend(
                    netdev
                        .entries()
                        .iter()
                        .filter(|link| link.name().starts_with("lower_"))
                        .filter_map(Dir::resolved),
                ),
            }
        }
        lower.sort();
        lower.dedup();
        layer = lower;
    }
    functions.sort_by_key(|function| function.address);
    functions
}

/// Says of each port whether its interface has an IPv4 default route, if any interface has one.
pub fn mark_default_routes(root: &Path, ports: &mut [Port]) {
    let table = fs::read_to_string(root.join("proc/net/route")).unwrap_or_default();
    let routed: Vec<&str> = (table.lines())
        .filter_map(|route| match route.split_whitespace().collect::<Vec<_>>()[..] {
            [interface, _, _, _, _, _, _, "00000000", ..] => Some(interface),
            _ => None,
        })
        .collect();
    for port in ports.iter_mut().filter(|_| !routed.is_empty()) {
        port.default_route = Some(port.netdev.as_deref().is_some_and(|netdev| routed.contains(&netdev)));
    }
}
