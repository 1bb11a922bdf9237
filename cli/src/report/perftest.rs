//! The perftest commands that send what a step sent.

use railkeeper_core::benchmark::{Direction, Flow, Measure, Operation, Pair, Site, Size, Test, Traffic};
use serde::Serialize;

const FIRST_PORT: usize = 18515;
/// The engine keeps this many seconds of traffic in flight. With much more, a slow rail times out.
const IN_FLIGHT: f64 = 0.15;

#[derive(Debug, Clone, PartialEq, Serialize)]
pub struct Command {
    pub node: String,
    pub command: String,
}

/// Servers first. Where there are several pairs, each command goes to the background so that all run at once.
pub fn commands(test: &Test, size: Size, pairs: &[Pair], flows: &[Flow]) -> Vec<Command> {
    let both_ways = test.direction == Direction::BothWays;
    let is_second = |(index, pair): &(usize, &Pair)| both_ways && pairs[..*index].contains(&pair.reversed());
    let pairs: Vec<&Pair> = pairs.iter().enumerate().filter(|it| !is_second(it)).map(|it| it.1).collect();
    let (mut servers, mut clients) = (Vec::new(), Vec::new());
    for (pair, port) in pairs.iter().zip(FIRST_PORT..) {
        let flow = flows.iter().find(|flow| flow.pair == **pair);
        let flags = flags(&test.traffic(size), both_ways, flow);
        let command = |site: &Site, cpu: Option<u32>, ending: String| {
            let (device, number) = railkeeper_core::ids::split_rail(&site.rail).unwrap_or((&site.rail, 1));
            let pinned = cpu.map(|cpu| format!("taskset -c {cpu} ")).unwrap_or_default();
            let (program, device) = (program(test), quoted(device));
            let command = format!("{pinned}{program} -d {device} -i {number} {flags} -p {port}{ending}");
            Command { node: site.node.clone(), command }
        };
        let ending = if pairs.len() > 1 { " &" } else { "" };
        let [near, far] = flow
            .map_or([None; 2], |it| [&it.pollers, &it.target_pollers].map(|it| it.first().map(|it| it.cpu)));
        servers.push(command(
            &pair.to,
            far,
            if pair.to.node == pair.from.node { " &" } else { ending }.to_owned(),
        ));
        clients.push(command(&pair.from, near, format!(" {}{ending}", quoted(&pair.to.node))));
    }
    [servers, clients].concat()
}

/// As a script, with a comment wherever the node changes.
pub fn script(commands: &[Command]) -> String {
    let on_node = |commands: &[Command]| {
        let lines: Vec<&str> = commands.iter().map(|it| it.command.as_str()).collect();
        format!("# on {}\n{}", commands[0].node.escape_debug(), lines.join("\n"))
    };
    commands.chunk_by(|a, b| a.node == b.node).map(on_node).collect::<Vec<_>>().join("\n")
}

fn program(test: &Test) -> String {
    let kind = if test.measure == Measure::Latency { "lat" } else { "bw" };
    match test.operation {
        Operation::Write => format!("ib_write_{kind}"),
        Operation::Read => format!("ib_read_{kind}"),
        Operation::Send => format!("ib_send_{kind}"),
        Operation::FetchAdd => format!("ib_atomic_{kind} -A FETCH_AND_ADD"),
        Operation::CompareSwap => format!("ib_atomic_{kind} -A CMP_AND_SWAP"),
    }
}

fn flags(traffic: &Traffic, both_ways: bool, flow: Option<&Flow>) -> String {
    let streams = traffic.measure != Measure::Latency;
    let needed =
        flow.map(|flow| (flow.messages_per_second * IN_FLIGHT / f64::from(traffic.queue_pairs)).ceil());
    let depth = needed.map_or(traffic.depth, |needed| (needed as u32).max(2).min(traffic.depth));
    // perftest sends again after 67 ms, when a slow rail may not have got to the message yet.
    let queued = f64::from(depth * traffic.queue_pairs);
    let is_slow = streams && flow.is_some_and(|flow| queued > flow.messages_per_second * 0.03);
    let swings = flow.is_some_and(|flow| flow.swing.is_some());
    let flags = [
        (!traffic.operation.is_atomic()).then(|| format!("-s {}", traffic.size.0.max(1))),
        streams.then(|| format!("-q {} -t {depth} --report_gbits", traffic.queue_pairs)),
        is_slow.then(|| "-u 18".to_owned()),
        both_ways.then(|| "-b".to_owned()),
        traffic.mtu.map(|mtu| format!("-m {mtu}")),
        traffic.gid_index.map(|index| format!("-x {index}")),
        (traffic.traffic_class > 0).then(|| format!("--tclass={}", traffic.traffic_class)),
        (traffic.service_level > 0).then(|| format!("-S {}", traffic.service_level)),
        traffic.huge_pages.then(|| "--use_hugepages".to_owned()),
        // An average would hide a swing, so this prints a figure every second until it is interrupted.
        Some(if swings { "-F --run_infinitely -D 1" } else { "-F -D 10" }.to_owned()),
    ];
    flags.into_iter().flatten().collect::<Vec<_>>().join(" ")
}

fn quoted(word: &str) -> String {
    shlex::try_quote(word).map_or_else(|_| "''".to_owned(), Into::into)
}
