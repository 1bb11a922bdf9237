//! Measuring with stock `ib_write_bw`, from pod to pod.

use std::thread;

use crate::pod::Pod;

/// One pod writing to another, over the device of the same name at both ends.
#[derive(Clone)]
pub struct Flow<'a> {
    pub from: &'a Pod,
    pub to: &'a Pod,
    pub device: String,
}

/// Runs the flows at once, and gives the rate of each in Mb/s. perftest counts the middle half of the time.
pub fn write_rates(flows: &[Flow], seconds: u32) -> Vec<f64> {
    // Now and then perftest fails to calibrate its clock, and prints a rate of 0.
    let attempts = (0..5).map(|_| attempt(flows, seconds));
    attempts.into_iter().find(|rates| rates.iter().all(|rate| *rate > 0.0)).expect("ib_write_bw gave no rate")
}

fn attempt(flows: &[Flow], seconds: u32) -> Vec<f64> {
    let command = |flow: &Flow, port: usize| {
        let limit = seconds + 60;
        format!(
            "timeout {limit} ib_write_bw -d {} -x 1 -s 16384 -t 8 -F -D {seconds} -p {port} --output=bandwidth",
            flow.device
        )
    };
    let flows = || flows.iter().zip(18600..);
    thread::scope(|scope| {
        for (flow, port) in flows() {
            scope.spawn(move || flow.to.try_exec(&command(flow, port)));
        }
        let address = |(flow, port): (&Flow, usize)| {
            let listening = format!("grep -qs ':{port:X} 0*:0000 0A' /proc/net/tcp /proc/net/tcp6");
            flow.to.exec(&format!("timeout 60 sh -c \"until {listening}; do sleep 0.2; done\""));
            flow.to.get()["status"]["podIP"].as_str().unwrap().to_owned()
        };
        let addresses: Vec<String> = flows().map(address).collect();
        let clients: Vec<_> = (flows().zip(addresses))
            .map(|((flow, port), address)| {
                scope.spawn(move || flow.from.exec(&format!("{} {address}", command(flow, port))))
            })
            .collect();
        let megabits = |printed: String| {
            printed.lines().last()?.trim().parse::<f64>().ok().map(|mebibytes| mebibytes * 8.388_608)
        };
        clients.into_iter().map(|client| megabits(client.join().unwrap()).unwrap_or(0.0)).collect()
    })
}
