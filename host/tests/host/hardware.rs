//! What a worker reads of a rail's hardware.

use railkeeper_core::{
    benchmark::{Downgraded, Hardware},
    machine::LinkType,
    rate::Gbps,
};
use railkeeper_host::hardware;

use crate::fake_root::FakeRoot;

/// A root port, a switch's two ports, and the card.
const CHAIN: [&str; 4] = ["40:01.0", "41:00.0", "42:00.0", "43:00.0"];

fn dir(depth: usize) -> String {
    CHAIN[..=depth]
        .iter()
        .fold("devices/pci0000:00".to_owned(), |dir, address| format!("{dir}/0000:{address}"))
}

fn server() -> FakeRoot {
    let root = FakeRoot::new();
    let port = root.rdma(&root.function(&CHAIN), "mlx5_0");
    root.write(&port, &[("gids/0", "fe80:0000:0000:0000:0002:c903:0000:0011")]);
    let device =
        [("fw_ver", "28.39.1002"), ("board_id", "MT_0000000838"), ("node_guid", "0002:c903:0000:0010")];
    root.write("class/infiniband/mlx5_0", &device);
    for depth in 0..CHAIN.len() {
        root.write(&dir(depth), &[("max_link_speed", "32.0 GT/s PCIe"), ("max_link_width", "16")]);
    }
    root
}

fn label(root: &FakeRoot, bytes: &[u8]) -> [Option<String>; 3] {
    std::fs::write(root.path().join("sys").join(dir(3)).join("vpd"), bytes).unwrap();
    let read = hardware(root.path(), "mlx5_0:1").unwrap();
    [read.product, read.part_number, read.serial_number]
}

#[test]
fn a_card_whose_product_data_cannot_be_read_goes_by_its_board_and_guid() {
    let expected = Hardware {
        model: Some("15b3:1021".into()),
        product: None,
        part_number: Some("board MT_0000000838".into()),
        serial_number: Some("GUID 0002:c903:0000:0010".into()),
        guid: Some("0002:c903:0000:0011".into()),
        firmware: Some("28.39.1002".into()),
        link_type: Some(LinkType::InfiniBand),
        port_gbps: Some(Gbps(400.0)),
        downgraded: Vec::new(),
    };
    let root = server();
    assert_eq!(hardware(root.path(), "mlx5_0:1"), Some(expected));
    assert_eq!(
        ["mlx5_0:2", "mlx5_1:1", "mlx5_0"].map(|rail| hardware(root.path(), rail)),
        [None, None, None]
    );
}

#[test]
fn product_data_gives_the_numbers_on_the_card_and_damage_gives_none() {
    let (root, data) = (server(), b"\x82\x05\x00Card \x90\x17\x00PN\x06MCX7  EC\x02A1SN\x06MT23\0\0\x78");
    assert_eq!(label(&root, data), ["Card", "MCX7", "MT23"].map(|text| Some(text.to_owned())));
    for damaged in [&data[..20], &[0xff; 64], &[]] {
        assert_eq!(label(&root, damaged)[1].as_deref(), Some("board MT_0000000838"));
    }
}

#[test]
fn a_link_is_downgraded_only_below_what_both_its_ends_can_do() {
    let root = server();
    let downgraded = |rail| hardware(root.path(), rail).unwrap().downgraded;
    root.write(&dir(3), &[("current_link_width", "8")]);
    root.write(&dir(2), &[("current_link_width", "8"), ("max_link_width", "8")]);
    assert_eq!(downgraded("mlx5_0:1"), []);

    root.write(&dir(2), &[("max_link_width", "16")]);
    root.write(&dir(1), &[("current_link_speed", "8.0 GT/s PCIe")]);
    let link = |address: &str, now: &str, gbps| Downgraded {
        address: address.parse().unwrap(),
        now: now.into(),
        capable: "32 GT/s x16".into(),
        gbps: Gbps(gbps),
    };
    let expected = [link("0000:43:00.0", "32 GT/s x8", 228.0), link("0000:41:00.0", "8 GT/s x16", 114.0)];
    assert_eq!(downgraded("mlx5_0:1"), expected);
}

#[test]
fn a_virtual_function_has_the_link_of_its_card() {
    let root = server();
    root.rdma(&root.vf(&CHAIN, 0, "43:00.2"), "mlx5_2");
    root.write(&dir(3), &[("current_link_width", "4")]);
    let read = hardware(root.path(), "mlx5_2:1").unwrap();
    assert_eq!((read.model.as_deref(), &*read.downgraded[0].now), (Some("15b3:101e"), "32 GT/s x4"));
}
