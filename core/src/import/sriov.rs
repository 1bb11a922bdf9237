//! An entry of the SR-IOV plugin's `resourceList`: each of its units is one PCI function.

use serde_json::Value;

use super::fields::{Fields, Remarks, literal};
use crate::{
    pool::{Mode, Pool},
    selector::{MOST_VALUES, RailName, RailSelector, VfRange},
};

const DEFAULT_PREFIX: &str = "intel.com";
/// A function that one of these drives has no RDMA device.
const USERSPACE_DRIVERS: [&str; 3] = ["vfio-pci", "igb_uio", "uio_pci_generic"];

/// `left_out` are the earlier entries that stay with the plugin. The pool of an entry that is refused selects at
/// least the NICs that the entry does.
pub fn pool(entry: &Value, prefix: Option<&str>, left_out: &[Pool], remarks: &mut Remarks) -> Pool {
    let mut fields = Fields::of(entry, remarks);
    let resource_name = fields.resource(|fields| {
        if prefix.is_none() {
            fields.caution(
                "has the plugin's default prefix. If the plugin runs with --resource-prefix, as it does under the \
                 SR-IOV operator, give the same flag here"
                    .to_owned(),
            );
        }
        prefix.unwrap_or(DEFAULT_PREFIX).to_owned()
    });
    let mut pool = Pool {
        resource_name,
        multus: true,
        exclude_topology: fields.flag("excludeTopology"),
        library_variables: Some(false),
        ..Pool::new("pool", Mode::Spread)
    };
    if let Some(kind) = fields.scalar::<String>("deviceType", "text")
        && !kind.eq_ignore_ascii_case("netDevice")
    {
        fields.refuse(format!("its deviceType is {kind:?}, and railkeeper offers only NICs and their VFs"));
        return pool;
    }
    if fields.take("additionalInfo").is_some() {
        fields
            .remarks
            .losses
            .push("loses its additionalInfo, which was `extra` in the _INFO variable".to_owned());
    }
    // The SR-IOV operator writes out the plugin's working copies of the selectors.
    fields.take("SelectorObj");
    fields.take("SelectorObjs");

    let is_rdma = fields.flag("isRdma");
    if is_rdma {
        fields.caution(
            "has isRdma beside its selectors, which is read as if it were in each of them".to_owned(),
        );
    }
    let mut selectors = Vec::new();
    let mut all_are_rdma = true;
    for value in fields.entries("selectors") {
        let mut fields = Fields::of(value, fields.remarks);
        all_are_rdma &= fields.flag("isRdma") || is_rdma;
        selectors.extend(in_pieces(selector(fields)));
    }
    if selectors.is_empty() {
        fields.refuse("it has no selectors".to_owned());
    } else if !all_are_rdma {
        let why = "without isRdma: true it is not a pool of RDMA devices, so keep its plugin for it";
        fields.remarks.refusals.insert(0, why.to_owned());
    }
    fields.finish(Value::is_string);

    let mut selectors = selectors.into_iter();
    (pool.rails, pool.also_rails) = (selectors.next(), selectors.collect());
    if remarks.refusals.is_empty()
        && let Some(earlier) = left_out.iter().find(|earlier| may_overlap(earlier, &pool))
    {
        remarks.refusals.push(format!(
            "it could gain the NICs of {:?}, which comes first and is left out. Tell the two apart by vendors, \
             devices, drivers or pfNames, or delete that entry from the file if they have no NIC in common",
            earlier.resource()
        ));
    }
    pool
}

fn selector(mut fields: Fields) -> RailSelector {
    let selector = RailSelector {
        vendors: fields.numbers("vendors"),
        device_ids: fields.numbers("devices"),
        drivers: fields.drivers(),
        pci_addresses: fields.numbers("pciAddresses"),
        physical_functions: vf_ranges(&mut fields, "pfNames", false),
        root_devices: vf_ranges(&mut fields, "rootDevices", true),
        link_types: fields.link_types(),
        p_keys: fields.numbers("pKeys"),
        acpi_indexes: fields.numbers("acpiIndexes"),
        // The plugin never offers a NIC that has VFs, or that the node's default route goes through.
        has_vfs: Some(false),
        default_route: Some(false),
        ..RailSelector::default()
    };
    if fields.flag("needVhostNet") {
        fields.refuse("railkeeper does not pass the device nodes that needVhostNet asks for".to_owned());
    }
    fields.finish(|_| false);
    selector
}

fn vf_ranges(fields: &mut Fields, key: &str, by_address: bool) -> Vec<VfRange> {
    let listed = fields.list(key, |text| {
        let range: VfRange = literal(text)?.parse().map_err(|error| format!("{error}"))?;
        let (name, indexes) = text.split_once('#').unwrap_or((text, ""));
        let mut spans = indexes.split(',').filter_map(|span| span.split_once('-'));
        if spans.any(|(from, to)| from.parse::<u16>().ok() > to.parse().ok()) {
            return Err(format!("the plugin takes no VF for the backward range in {text:?}"));
        }
        match (range.physical_function(), by_address) {
            (RailName::Text(_), false) => Ok((range, text.to_owned())),
            (RailName::Function(address), true) => {
                // Here the plugin ignores case.
                let spelling = Some(address.to_string()).filter(|full| !full.eq_ignore_ascii_case(name));
                Ok((range, spelling.map_or(text.to_owned(), |full| text.replacen(name, &full, 1))))
            }
            (_, false) => Err(format!("{name:?} is not the name of an interface")),
            (_, true) => Err(format!("{name:?} is not a PCI address")),
        }
    });
    // Too many for a pool, which its check will say.
    if listed.len() > MOST_VALUES {
        return listed;
    }
    let mut ranges: Vec<VfRange> = Vec::new();
    for range in listed {
        if ranges.iter().any(|first| first.physical_function() == range.physical_function()) {
            fields.caution(format!(
                "is read without {range} in {key}: the plugin takes only the first entry for a NIC"
            ));
        } else {
            ranges.push(range);
        }
    }
    ranges
}

/// A node can have more VFs than a selector can have addresses.
fn in_pieces(mut selector: RailSelector) -> Vec<RailSelector> {
    if selector.pci_addresses.is_empty() {
        return vec![selector];
    }
    let addresses = std::mem::take(&mut selector.pci_addresses);
    if selector.check().is_err() {
        return vec![selector];
    }
    let piece = |addresses: &[_]| RailSelector { pci_addresses: addresses.to_vec(), ..selector.clone() };
    addresses.chunks(MOST_VALUES).map(piece).collect()
}

/// False only if no machine has a rail that both pools select.
fn may_overlap(earlier: &Pool, later: &Pool) -> bool {
    fn meet<T>(a: &[T], b: &[T], same: impl Fn(&T, &T) -> bool) -> bool {
        let is_too_long = a.len().max(b.len()) > MOST_VALUES;
        a.is_empty() || b.is_empty() || is_too_long || a.iter().any(|a| b.iter().any(|b| same(a, b)))
    }
    let overlap = |a: &RailSelector, b: &RailSelector| {
        (a.drivers.is_empty() || a.drivers.iter().any(|driver| !USERSPACE_DRIVERS.contains(&driver.as_str())))
            && meet(&a.vendors, &b.vendors, PartialEq::eq)
            && meet(&a.device_ids, &b.device_ids, PartialEq::eq)
            && meet(&a.drivers, &b.drivers, PartialEq::eq)
            && meet(&a.pci_addresses, &b.pci_addresses, PartialEq::eq)
            && meet(&a.link_types, &b.link_types, PartialEq::eq)
            && meet(&a.p_keys, &b.p_keys, PartialEq::eq)
            && meet(&a.acpi_indexes, &b.acpi_indexes, PartialEq::eq)
            && meet(&a.physical_functions, &b.physical_functions, VfRange::overlaps)
            && meet(&a.root_devices, &b.root_devices, VfRange::overlaps)
    };
    // A later pool that fails its check is left out for that, however many selectors it has.
    later.check().is_ok()
        && (earlier.rails.iter().chain(&earlier.also_rails))
            .any(|a| later.rails.iter().chain(&later.also_rails).any(|b| overlap(a, b)))
}
