//! Reads what a rail is made of, and whether its PCIe links trained as well as they can.

use std::{collections::BTreeMap, fs::File, io::Read, iter::successors, path::Path};

use railkeeper_core::{
    benchmark::{Card, Downgraded, Hardware},
    ids::{PciAddress, split_rail},
    machine::{LinkType, PciId},
    payload,
};

use super::{
    Dir, list_ports,
    pci::{Located, link},
    status,
};

/// The hardware of a rail, such as `mlx5_0:1`, of the machine whose `sys/` is under `root`.
pub fn hardware(root: &Path, rail: &str) -> Option<Hardware> {
    let sys = Dir::new(root.join("sys"));
    let (device, number) = split_rail(rail)?;
    let device = sys.join("class/infiniband").join(device);
    let listed = list_ports(&sys, &device).into_iter().find(|port| port.number == number)?;
    let port = device.join(format!("ports/{number}"));
    let link_type = status::link_type(&port);
    let function = listed.function.as_ref();
    let id = |name| function?.dir.value::<PciId>(name);
    // A virtual function has neither a link nor a label of its own.
    let card = function.map(|own| {
        let physical = own.dir.join("physfn");
        physical.exists().then(|| Located::holding(&physical)).flatten().unwrap_or_else(|| own.clone())
    });
    let label = card.as_ref().and_then(|card| product_data(&card.dir));
    // The lower half of an InfiniBand port's first GID.
    let port_guid = || Some(port.text("gids/0")?.splitn(5, ':').nth(4)?.to_owned());
    let read = Hardware {
        model: id("vendor").zip(id("device")).map(|(vendor, device)| format!("{vendor}:{device}")),
        product: None,
        part_number: device.text("board_id").map(|id| format!("board {id}")),
        serial_number: device.text("node_guid").map(|guid| format!("GUID {guid}")),
        guid: port_guid().filter(|_| link_type == Some(LinkType::InfiniBand)),
        firmware: device.text("fw_ver"),
        link_type,
        port_gbps: status::state(&port).and_then(|state| status::rate(&port, state)),
        downgraded: card.as_ref().map(downgraded).unwrap_or_default(),
    };
    Some(read.on(label))
}

/// What is printed on the card that has this PCI function. It is slow to read.
pub fn card(root: &Path, address: PciAddress) -> Option<Card> {
    product_data(&Dir::new(root.join(format!("sys/bus/pci/devices/{address}"))))
}

/// Going up, functions alternate between the lower end of a link and its upper end.
fn downgraded(card: &Located) -> Vec<Downgraded> {
    let chain: Vec<Located> =
        successors(Some(card.clone()), |below| Located::at(below.dir.parent()?)).collect();
    let link = |[lower, upper]: &[Located; 2]| {
        let (now, own, other) =
            (link(&lower.dir, "current")?, link(&lower.dir, "max")?, link(&upper.dir, "max")?);
        let capable = (own.0.min(other.0), own.1.min(other.1));
        let words = |(speed, lanes): (f64, u32)| format!("{speed} GT/s x{lanes}");
        (now.0 < capable.0 || now.1 < capable.1).then_some(Downgraded {
            address: lower.address,
            now: words(now),
            capable: words(capable),
            gbps: payload::of_pcie(now.0, now.1)?,
        })
    };
    chain.as_chunks().0.iter().filter_map(link).collect()
}

/// The PCI vital product data. Only root may read it, and the card gives it four bytes at a time,
/// so no more is read than its first two records: the name, and the read-only keywords.
fn product_data(card: &Dir) -> Option<Card> {
    let mut file = File::open(card.path().join("vpd")).ok()?;
    let mut record = |tag: u8| {
        let mut header = [0; 3];
        file.read_exact(&mut header).ok().filter(|()| header[0] == tag)?;
        let mut body = vec![0; u16::from_le_bytes([header[1], header[2]]).into()];
        file.read_exact(&mut body).ok().map(|()| body)
    };
    let text = |bytes: &[u8]| {
        let printable = bytes.iter().filter(|byte| (b' '..=b'~').contains(byte));
        printable.map(|byte| char::from(*byte)).collect::<String>().trim().to_owned()
    };
    let product =
        Some(text(&record(0x82)?).chars().take(255).collect::<String>()).filter(|name| !name.is_empty());
    let mut data = BTreeMap::new();
    let keywords = record(0x90).unwrap_or_default();
    let mut rest = &keywords[..];
    while let [first, second, length, after @ ..] = rest
        && let Some((value, next)) = after.split_at_checked((*length).into())
    {
        data.entry(text(&[*first, *second])).or_insert_with(|| text(value));
        rest = next;
    }
    data.retain(|_, value| !value.is_empty());
    Some(Card { product, part_number: data.remove("PN"), serial_number: data.remove("SN") })
}
