//! What can go wrong in a chaos run. Each fault ends with what it broke free to recover.

use std::{thread::sleep, time::Duration};

use fastrand::Rng;
use railkeeper_tests::{
    cluster,
    lab::{self, NODES},
    operator::{self, Container, WORKERS},
};

use super::load::Load;

#[derive(Debug, Clone, Copy)]
pub enum Fault {
    KillAgent,
    KillOperator,
    TruncateCheckpoint,
    EditPolicy,
    DeleteWorkers,
    DeleteRailNode,
    DeleteBenchmark,
    RestartKubelet,
    KillContainerd,
    RestartApiServer,
    CutLink,
    UnplugNic,
    /// The agent, the operator, the kubelet, containerd and the API server.
    KillAll,
    Reboot,
}

use Fault::*;

/// Those from which the lab recovers in seconds.
pub const QUICK: &[Fault] = &[
    KillAgent,
    KillOperator,
    TruncateCheckpoint,
    EditPolicy,
    DeleteWorkers,
    DeleteRailNode,
    DeleteBenchmark,
];
pub const SLOW: &[Fault] =
    &[RestartKubelet, KillContainerd, RestartApiServer, CutLink, UnplugNic, KillAll, Reboot];

impl Fault {
    pub fn strike(self, random: &mut Rng, load: &mut Load) {
        let (node, rail) = (NODES[random.usize(..NODES.len())], random.u8(..4));
        let a_while = Duration::from_millis(random.u64(..5000));
        eprintln!("{self:?} ({node}, rail {rail})");
        match self {
            KillAgent => kill(&cluster::agent(node)),
            KillOperator => kill(&operator::leader()),
            TruncateCheckpoint => {
                lab::on(node, "truncate -c -s 100 /var/lib/railkeeper/checkpoint.json");
                kill(&cluster::agent(node));
            }
            EditPolicy => load.edit_policy(random),
            DeleteWorkers => drop(lab::run(&format!("kubectl delete {WORKERS} --wait=false"))),
            DeleteRailNode => {
                drop(lab::run(&format!("kubectl delete railnode {node} --ignore-not-found --wait=false")))
            }
            DeleteBenchmark => load.delete_benchmark(),
            RestartKubelet => lab::fault(&format!("kubelet-restart {node}")),
            KillContainerd => lab::fault(&format!("containerd-restart {node}")),
            RestartApiServer => {
                lab::fault("api-stop");
                sleep(a_while);
                lab::fault("api-start");
            }
            CutLink | UnplugNic => {
                let [harm, mend] =
                    if let CutLink = self { ["link-down", "link-up"] } else { ["unplug", "plug"] };
                // The kernel keeps a NIC for as long as a process has it open.
                if let UnplugNic = self {
                    load.delete_benchmark();
                }
                lab::fault(&format!("{harm} {node} {rail}"));
                load.stir(random);
                sleep(a_while);
                lab::fault(&format!("{mend} {node} {rail}"));
            }
            KillAll => {
                let containers = [cluster::agent(node), operator::leader()].map(|pod| Container::of(&pod));
                lab::fault("api-stop");
                lab::fault(&format!("kubelet-stop {node}"));
                containers.iter().for_each(|container| _ = container.signal("SIGKILL"));
                lab::fault(&format!("containerd-restart {node}"));
                lab::fault(&format!("kubelet-start {node}"));
                lab::fault("api-start");
            }
            Reboot => lab::fault(&format!("reboot {node}")),
        }
    }
}

/// The kubelet waits ever longer before it restarts one container, so a pod that has crashed before is replaced.
fn kill(pod: &str) {
    let container = Container::of(pod);
    if !container.signal("SIGKILL") || container.restarts > 0 {
        lab::run(&format!("kubectl delete pod -n railkeeper {pod} --timeout=180s"));
    }
}
