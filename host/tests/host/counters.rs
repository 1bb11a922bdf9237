//! Each driver's counters, read as one kind.

use railkeeper_core::counters::Counters;
use railkeeper_host::Meter;

use crate::fake_root::FakeRoot;

fn read(attributes: &[(&str, &str)]) -> Counters {
    let root = FakeRoot::new();
    root.write("class/infiniband/nic/ports/1", attributes);
    root.write("class/net/eth1/statistics", &[("tx_bytes", "1"), ("rx_bytes", "2")]);
    Meter::of_rail(root.path(), "nic:1").unwrap().read()
}

fn bytes(sent: u64, received: u64) -> Counters {
    Counters { sent_bytes: Some(sent), received_bytes: Some(received), ..Counters::default() }
}

#[test]
fn a_connectx_counts_words_and_has_several_reasons_to_send_again() {
    let counters = read(&[
        ("counters/port_xmit_data", "10"),
        ("counters/port_rcv_data", "20"),
        ("counters/port_xmit_wait", "3"),
        ("counters/symbol_error", "N/A (no PMA)"),
        ("counters/link_downed", "2"),
        ("hw_counters/local_ack_timeout_err", "4"),
        ("hw_counters/packet_seq_err", "5"),
        ("hw_counters/np_ecn_marked_roce_packets", "6"),
        ("hw_counters/rp_cnp_handled", "7"),
    ]);
    let expected = Counters {
        send_waits: Some(3),
        retransmissions: Some(9),
        gaps: Some(5),
        congestion_marks: Some(6),
        congestion_notices: Some(7),
        errors: [("link_downed".to_owned(), 2)].into(),
        ..bytes(40, 80)
    };
    assert_eq!(counters, expected);
}

#[test]
fn a_card_without_standard_counters_gives_its_drivers_bytes() {
    assert_eq!(read(&[("hw_counters/tx_bytes", "10"), ("hw_counters/rx_bytes", "20")]), bytes(10, 20));
}

#[test]
fn only_a_software_device_is_counted_by_its_interface() {
    assert_eq!(read(&[("state", "4: ACTIVE"), ("../../parent", "eth1")]), bytes(1, 2));
    let card = [("gid_attrs/ndevs/0", "eth1"), ("counters/port_xmit_data", "N/A (no PMA)")];
    assert_eq!(read(&card), Counters::default());
}
