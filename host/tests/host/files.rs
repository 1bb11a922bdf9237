//! Reading topology files.

use railkeeper_core::{contention::Contention, ids::NumaNode, machine::LinkType, rate::Gbps};
use railkeeper_host::{apply_nccl_topology, load, parse};

use crate::{domains, fake_root::FakeRoot, inventory};

const HWLOC: &str = include_str!("../fixtures/hwloc.xml");
const NCCL: &str = include_str!("../fixtures/nccl.xml");

fn refusal(text: &str) -> String {
    parse(text).unwrap_err().to_string()
}

#[test]
fn hwloc_xml_gives_domains_ports_and_locality() {
    let machine = parse(HWLOC).unwrap();
    assert_eq!(domains(&machine), ["0000:41:00.0: mlx5_0:1 mlx5_1:1", "0000:80:01.0: mlx4_0:1 mlx4_0:2"]);
    let rails = inventory(&machine).rails;
    assert_eq!((rails[0].expected, rails[0].near_gpu), (Some(Gbps(228.0)), true));
    assert_eq!((rails[3].netdev.as_deref(), rails[3].link_type), (Some("eth2"), Some(LinkType::Ethernet)));
    assert_eq!((rails[3].local_cpus.to_string().as_str(), rails[3].expected), ("64-65", None));
}

#[test]
fn numa_nodes_without_cpus_of_their_own_do_not_hide_a_nics_node() {
    let nodes: Vec<_> = inventory(&parse(HWLOC).unwrap()).rails.iter().map(|rail| rail.numa).collect();
    assert_eq!(nodes, [0, 0, 1, 1].map(|node| Some(NumaNode(node))));
}

#[test]
fn the_three_versions_of_hwloc_xml_read_alike() {
    let one = HWLOC.replace(r#"<topology version="2.0">"#, "<topology>");
    let three = HWLOC.replace(r#""2.0""#, r#""3.0""#).replace(r#"osdev_type="3""#, r#"osdev_type="48""#);
    let two = parse(HWLOC).unwrap();
    assert_eq!([parse(&one).unwrap(), parse(&three).unwrap()], [two.clone(), two]);
}

#[test]
fn an_nccl_dump_gives_every_port_once() {
    let machine = parse(NCCL).unwrap();
    assert_eq!(domains(&machine), ["ffff:ff:01.0: mlx5_0:1 mlx5_1:1", "0000:00:07.0: mlx5_2:1 mlx5_3:2"]);
    let rail = &inventory(&machine).rails[2];
    assert_eq!((rail.numa, rail.expected), (None, Some(Gbps(98.0))));
}

#[test]
fn an_nccl_file_without_nets_names_its_nics_by_address() {
    let machine = parse(&NCCL.replace("<net ", "<other ")).unwrap();
    assert_eq!(
        domains(&machine),
        ["ffff:ff:01.0: 0000:00:05.0:1 0000:00:06.0:1", "0000:00:07.0: 0000:00:07.0:1"]
    );
}

#[test]
fn a_clouds_file_reveals_the_tree_behind_a_flat_bus() {
    let root = FakeRoot::new();
    root.rdma(&root.function(&["00:05.0"]), "ibp0s5");
    root.rdma(&root.function(&["00:06.0"]), "ibp0s6");
    let with_file = |text: &str| {
        apply_nccl_topology(
            &root.scan(),
            &Contention { nccl_topology: Some(text.to_owned()), ..Default::default() },
        )
    };
    assert_eq!(domains(&root.scan()).len(), 2);
    assert_eq!(domains(&with_file(NCCL).unwrap()), ["ffff:ff:01.0: ibp0s5:1 ibp0s6:1"]);
    assert!(with_file(&NCCL.replace("0000:00", "0001:00")).unwrap_err().to_string().contains("names none"));
}

#[test]
fn a_file_saved_on_windows_reads_the_same() {
    let text = format!("\u{feff}{}", HWLOC.replace('\n', "\r\n"));
    let file = tempfile::NamedTempFile::new().unwrap();
    for bytes in [text.clone().into_bytes(), text.encode_utf16().flat_map(u16::to_le_bytes).collect()] {
        std::fs::write(&file, bytes).unwrap();
        assert_eq!(load(file.path()).unwrap(), parse(HWLOC).unwrap());
    }
}

#[test]
fn a_file_cut_short_anywhere_is_refused() {
    for text in [HWLOC, NCCL] {
        for length in 0..text.trim_end().len() {
            assert!(parse(&text[..length]).is_err(), "accepted the first {length} bytes");
        }
    }
}

#[test]
fn a_refusal_says_what_is_wrong_and_where() {
    let deep = format!("<system>{}{}</system>", "<pci>".repeat(100_000), "</pci>".repeat(100_000));
    for (text, message) in [
        (" \n", "it is empty"),
        ("{}", "it is not XML"),
        ("<!DOCTYPE s [<!ENTITY a 'b'>]><system/>", "declares XML entities"),
        ("<graphs/>", "found <graphs>"),
        (&deep, "nested more than 64 deep"),
        (&NCCL.replace("0000:00:06.0", "eth0"), "line 8: busid: \"eth0\" is not a PCI address"),
        (&NCCL.replace("0000ffff", "0-15"), "line 2: affinity is not a mask"),
        (&HWLOC.replace("\"2.0\"", "\"4.0\""), "version 4.0 is unknown"),
    ] {
        assert!(refusal(text).contains(message), "{}", refusal(text));
    }
}

#[test]
fn an_endless_file_is_refused() {
    assert!(load("/dev/zero".as_ref()).unwrap_err().to_string().contains("larger than 16 MiB"));
}
