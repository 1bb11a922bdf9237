//! Lays out a sysfs tree as the kernel does.

use std::{fs, os::unix::fs::symlink, path::Path};

use railkeeper_core::machine::Machine;
use tempfile::TempDir;

pub struct FakeRoot(TempDir);

impl FakeRoot {
    pub fn new() -> Self {
        let root = Self(tempfile::tempdir().unwrap());
        for cpu in 0..4 {
            let siblings = format!("{},{}", cpu % 2, cpu % 2 + 2);
            root.write(
                &format!("devices/system/cpu/cpu{cpu}/topology"),
                &[("thread_siblings_list", &siblings)],
            );
        }
        root
    }

    pub fn path(&self) -> &Path {
        self.0.path()
    }

    pub fn scan(&self) -> Machine {
        railkeeper_host::scan(self.path()).unwrap()
    }

    /// Writes attributes into a directory under `sys/`.
    pub fn write(&self, dir: &str, attributes: &[(&str, &str)]) {
        for (name, value) in attributes {
            let path = self.path().join("sys").join(dir).join(name);
            fs::create_dir_all(path.parent().unwrap()).unwrap();
            fs::write(path, format!("{value}\n")).unwrap();
        }
    }

    pub fn link(&self, link: &str, target: &str) {
        let sys = self.path().join("sys");
        fs::create_dir_all(sys.join(link).parent().unwrap()).unwrap();
        symlink(sys.join(target), sys.join(link)).ok();
    }

    pub fn unlink(&self, link: &str) {
        fs::remove_file(self.path().join("sys").join(link)).unwrap();
    }

    /// Adds a ConnectX-7 function beneath a chain of bridges, all with 32 GT/s x16 links, and returns
    /// its directory. An address without a PCI domain gets 0000.
    pub fn function(&self, chain: &[&str]) -> String {
        let mut dir = "devices/pci0000:00".to_owned();
        for (index, address) in chain.iter().enumerate() {
            let address = if address.len() == 7 { format!("0000:{address}") } else { address.to_string() };
            dir = format!("{dir}/{address}");
            let class = if index + 1 == chain.len() { "0x020700" } else { "0x060400" };
            self.write(
                &dir,
                &[("class", class), ("current_link_speed", "32.0 GT/s PCIe"), ("current_link_width", "16")],
            );
            self.link(&format!("bus/pci/devices/{address}"), &dir);
        }
        self.write(
            &dir,
            &[("vendor", "0x15b3"), ("device", "0x1021"), ("numa_node", "0"), ("local_cpulist", "0-3")],
        );
        self.link(&format!("{dir}/driver"), "bus/pci/drivers/mlx5_core");
        dir
    }

    /// Adds an RDMA device with an active 400 Gb/s InfiniBand port, and returns the port's directory.
    pub fn rdma(&self, parent: &str, name: &str) -> String {
        let dir = format!("{parent}/infiniband/{name}");
        let port = format!("{dir}/ports/1");
        self.write(
            &port,
            &[("state", "4: ACTIVE"), ("rate", "400 Gb/sec (4X NDR)"), ("link_layer", "InfiniBand")],
        );
        self.link(&format!("class/infiniband/{name}"), &dir);
        if parent != "devices/virtual" {
            self.link(&format!("{dir}/device"), parent);
        }
        port
    }

    /// Adds a network interface, and returns its directory.
    pub fn netdev(&self, parent: &str, name: &str) -> String {
        let dir = format!("{parent}/net/{name}");
        self.write(&dir, &[("mtu", "9000"), ("dev_port", "0")]);
        self.link(&format!("class/net/{name}"), &dir);
        dir
    }

    /// Adds a virtual function beside a physical one, and returns its directory.
    pub fn vf(&self, pf_chain: &[&str], index: usize, address: &str) -> String {
        let pf = self.function(pf_chain);
        let vf = self.function(&[&pf_chain[..pf_chain.len() - 1], &[address]].concat());
        self.write(
            &vf,
            &[("device", "0x101e"), ("current_link_speed", "Unknown"), ("current_link_width", "0")],
        );
        self.link(&format!("{vf}/physfn"), &pf);
        self.link(&format!("{pf}/virtfn{index}"), &vf);
        vf
    }
}
