//! Finds an RDMA port's network interface, and the hardware beneath bonds and VLANs.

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
