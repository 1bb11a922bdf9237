//! The same heavy jobs, placed by railkeeper and placed blindly. A job is a sender on one node and a
//! receiver on the other, and runs `ib_write_bw` on the first NIC that it is given.

use serde_json::json;

use crate::{
    cluster,
    lab::NODES,
    perftest::{self, Flow},
    pod::{self, HEAVY, Pod},
};

const SECONDS: u32 = 8;

pub struct Job {
    sender: Pod,
    receiver: Pod,
    pub device: String,
}

impl Job {
    fn start(name: &str, resource: &str) -> Self {
        let sender = Pod::new(&format!("{name}-sender"), resource).on(NODES[0]);
        let receiver = Pod::new(&format!("{name}-receiver"), resource).on(NODES[1]);
        pod::start_all([&sender, &receiver]);
        let devices = sender.devices();
        assert_eq!(devices, receiver.devices(), "like pods on like nodes get the same planes");
        Self { sender, receiver, device: devices[0].clone() }
    }
}

/// Two jobs that each ask for one `railkeeper.dev/heavy`.
pub fn by_railkeeper() -> [Job; 2] {
    cluster::reset();
    ["job-a", "job-b"].map(|name| Job::start(name, HEAVY))
}

/// A job on each of these NICs, as a plugin that knows nothing of the PCIe tree may place them.
pub fn on_nics<const N: usize>(nics: [usize; N]) -> [Job; N] {
    cluster::reset();
    let pools =
        nics.map(|nic| json!({"name": format!("nic{nic}"), "rails": {"names": [format!("rxe{nic}")]}}));
    cluster::apply_policy(json!({"contention": {"boundary": "None"}, "pools": pools[..]}));
    nics.map(|nic| Job::start(&format!("blind-{nic}"), &format!("railkeeper.dev/nic{nic}")))
}

/// Runs two jobs at once, and gives each one's rate in Mb/s.
pub fn rates(jobs: [&Job; 2]) -> Vec<f64> {
    perftest::write_rates(
        &jobs.map(|job| Flow { from: &job.sender, to: &job.receiver, device: job.device.clone() }),
        SECONDS,
    )
}
