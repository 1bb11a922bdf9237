//! The installed agent, in an emulated guest.

use std::{thread::sleep, time::Duration};

use railkeeper_tests::{
    cluster,
    lab::{self, NODES, eventually},
};

use crate::{Row, quantile, under};

const REST: Duration = Duration::from_secs(60);

pub fn run() -> Vec<Row> {
    cluster::reset();
    let (resident, busy) = at_rest(NODES[0]);
    // Each rail once, so that flap damping does not come into it.
    let rails = NODES.into_iter().flat_map(|node| (0..4).map(move |rail| (node, rail)));
    let delays: Vec<f64> = rails.map(|(node, rail)| port_down_to_kubelet(node, rail)).collect();
    vec![
        under("port down to unhealthy sent, in the guest, worst of 8", "ms", quantile(&delays, 1.0), 250.0),
        under("agent at rest, 4 NICs, in the guest: resident", "MiB", resident, 15.0),
        under("agent at rest, 4 NICs, in the guest: CPU", "% of a core", busy, 0.1),
    ]
}

fn at_rest(node: &str) -> (f64, f64) {
    let process = format!("/proc/{}", cluster::agent_pid(node));
    let nanoseconds = || {
        let threads = lab::on(node, &format!("cut -d' ' -f1 {process}/task/*/schedstat"));
        threads.lines().map(|line| line.parse::<f64>().unwrap()).sum::<f64>()
    };
    sleep(Duration::from_secs(15));
    let before = nanoseconds();
    sleep(REST);
    let busy = (nanoseconds() - before) / REST.as_nanos() as f64 * 100.0;
    let kibibytes = lab::on(node, &format!("sed -n 's/^VmRSS:\\s*\\([0-9]*\\).*/\\1/p' {process}/status"));
    (kibibytes.parse::<f64>().unwrap() / 1024.0, busy)
}

/// From just before `ip link set down` starts to the agent's log of the new list, both on the guest's clock.
fn port_down_to_kubelet(node: &str, rail: u32) -> f64 {
    let down: f64 = lab::on(node, &format!("bash -c 'echo $EPOCHREALTIME; ip link set rail{rail} down'"))
        .parse()
        .unwrap();
    // Asking at once would load the guest while it is being timed.
    sleep(Duration::from_secs(2));
    let agent = cluster::agent(node);
    let sent = eventually("the agent sends an unhealthy unit", || {
        let line =
            format!("kubectl logs -n railkeeper {agent} | grep 'sending.*heavy.*unhealthy=1' | tail -1");
        let seconds = lab::run(&format!("date +%s.%N -d \"$({line} | cut -d' ' -f1)\""));
        seconds.parse::<f64>().ok().filter(|sent| *sent > down)
    });
    lab::on(node, &format!("ip link set rail{rail} up"));
    cluster::wait_for_free(node, "heavy 2/2, light 128/128");
    (sent - down) * 1e3
}
