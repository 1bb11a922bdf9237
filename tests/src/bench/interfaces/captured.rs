//! What reads a machine's sysfs, on a tree of plain files. A real card's firmware would add its own time.

use std::{
    fs,
    io::{Read, Write},
    net::TcpStream,
    os::unix::fs::symlink,
    thread::sleep,
    time::{Duration, Instant},
};

use railkeeper_core::{allocation::Allocator, counters::LINK_ERRORS};
use railkeeper_device_plugin::{Desk, Monitor};
use railkeeper_tests::simulated;
use tempfile::TempDir;
use tokio::{net::TcpListener, runtime::Runtime, sync::watch};

use super::command;
use crate::{Row, quantile, under};

const SCRAPES: usize = 21;
/// Longer than the agent keeps a reading, so that each scrape reads every counter.
const BETWEEN_SCRAPES: Duration = Duration::from_millis(250);

/// The files of ConnectX cards, for the rails of a simulated node.
fn capture(node: &Allocator) -> TempDir {
    let root = tempfile::tempdir().unwrap();
    let sys = root.path().join("sys");
    let write = |path: String, text: &str| {
        fs::create_dir_all(sys.join(&path).parent().unwrap()).unwrap();
        fs::write(sys.join(path), text).unwrap();
    };
    fs::create_dir_all(sys.join("class/infiniband")).unwrap();
    fs::create_dir_all(sys.join("bus/pci/devices")).unwrap();
    for (index, rail) in node.layout.inventory.rails.iter().enumerate() {
        let switch = format!("devices/pci0000:00/{}", rail.switch.unwrap());
        let card = format!("{switch}/{}", rail.id.pci);
        for (function, class) in [(&switch, "0x060400"), (&card, "0x020700")] {
            write(format!("{function}/class"), class);
            for when in ["current", "max"] {
                write(format!("{function}/{when}_link_speed"), "32.0 GT/s PCIe");
                write(format!("{function}/{when}_link_width"), "16");
            }
        }
        let device = format!("{card}/infiniband/{}", rail.device);
        for (name, text) in [("state", "4: ACTIVE"), ("rate", "400 Gb/sec"), ("link_layer", "InfiniBand")] {
            write(format!("{device}/ports/1/{name}"), text);
        }
        for name in ["port_xmit_data", "port_rcv_data", "port_xmit_wait"]
            .into_iter()
            .chain(LINK_ERRORS.map(|(name, _)| name))
        {
            write(format!("{device}/ports/1/counters/{name}"), "12");
        }
        for name in [
            "local_ack_timeout_err",
            "packet_seq_err",
            "roce_adp_retrans",
            "np_ecn_marked_roce_packets",
            "rp_cnp_handled",
        ] {
            write(format!("{device}/ports/1/hw_counters/{name}"), "12");
        }
        write(format!("class/infiniband_verbs/uverbs{index}/ibdev"), &rail.device);
        symlink(sys.join(&device), sys.join("class/infiniband").join(&rail.device)).unwrap();
        symlink(sys.join(&card), sys.join(format!("bus/pci/devices/{}", rail.id.pci))).unwrap();
    }
    root
}

pub fn scrape() -> Vec<Row> {
    let (node, runtime) = (simulated::allocator(32), Runtime::new().unwrap());
    let root = capture(&node);
    let listener = runtime.block_on(TcpListener::bind("127.0.0.1:0")).unwrap();
    let address = listener.local_addr().unwrap();
    let (outcome, unserved) = (watch::Sender::default().subscribe(), watch::Sender::default().subscribe());
    runtime
        .spawn(Monitor::new("node", root.path().into(), Desk::new(node), outcome, unserved).serve(listener));
    let time = |_| {
        sleep(BETWEEN_SCRAPES);
        let (start, mut page) = (Instant::now(), String::new());
        let mut stream = TcpStream::connect(address).unwrap();
        stream.write_all(b"GET /metrics HTTP/1.1\r\n\r\n").unwrap();
        stream.read_to_string(&mut page).unwrap();
        let milliseconds = start.elapsed().as_secs_f64() * 1e3;
        assert_eq!(page.matches("\nrailkeeper_rail_errors_total{").count(), 32 * LINK_ERRORS.len());
        milliseconds
    };
    let times: Vec<f64> = (0..SCRAPES).map(time).collect();
    vec![under(format!("scrape of 32 rails, worst of {SCRAPES}"), "ms", quantile(&times, 1.0), 20.0)]
}

pub fn commands() -> Vec<Row> {
    let time = |rails| {
        let root = capture(&simulated::allocator(rails));
        ["topo", "doctor"].map(|name| {
            command(&format!("{name}, {rails} rails"), &format!("{name} --from {}", root.path().display()))
        })
    };
    [2, 32].into_iter().flat_map(time).collect()
}
