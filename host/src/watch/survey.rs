//! Works out how each port's changes will be noticed: by its netdev's events, or by polling.

use std::{collections::BTreeSet, path::Path};

use railkeeper_core::machine::{LinkType, PortState};

use crate::sysfs::{self, Dir, status};

#[derive(Debug, Default)]
pub struct Survey {
    /// The interface indexes of the rails' netdevs.
    pub interfaces: BTreeSet<u32>,
    /// The ports that may change without a link event. An InfiniBand port is one even if it has an
    /// IPoIB netdev, which is silent unless someone has brought it up.
    pub polled: Vec<Dir>,
    /// The states of those ports, when last read.
    pub states: Vec<Option<PortState>>,
    /// Whether any port has error counters, whose changes nothing announces.
    pub has_counters: bool,
}

impl Survey {
    pub fn of(root: &Path) -> Self {
        let sys = Dir::new(root.join("sys"));
        // The scan that follows a hint meets the same error, and reports it.
        let machine = sysfs::devices(root).unwrap_or_default();
        let mut survey = Self::default();
        for port in &machine.ports {
            let index: Option<u32> =
                port.netdev.as_ref().and_then(|name| sys.value(&format!("class/net/{name}/ifindex")));
            survey.interfaces.extend(index);
            // A VF's link follows its physical function's, which is watched already.
            if machine.pci.get(&port.id.pci).is_some_and(|function| function.virtual_function.is_some()) {
                continue;
            }
            let dir = status::directory(&sys, port);
            survey.has_counters |= dir.join("counters").exists();
            if index.is_none() || port.link_type != Some(LinkType::Ethernet) {
                survey.polled.push(dir);
                survey.states.push(Some(port.state));
            }
        }
        survey
    }
}
