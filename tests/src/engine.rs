//! Running `railkeeper bench`, or anything else that has a listener and a client, between the two nodes.

use std::thread;

use serde_json::Value;

use crate::{
    cluster::each,
    lab::{self, NODES, Ran},
};

/// The second node's address on the management network.
pub const LISTENER: &str = "10.77.0.12";
/// Every load stops by itself, whatever becomes of the test.
pub const BENCH: &str = "timeout 150 railkeeper bench";
/// A rail on each of a node's switches.
pub const TWO_SWITCHES: &str = "-d rxe0 -d rxe2";

/// Runs one script on the second node and another on the first, at once. Gives the client's result first.
pub fn both(listener: &str, client: &str) -> (Ran, Ran) {
    thread::scope(|scope| {
        let listener = scope.spawn(|| lab::try_on(NODES[1], listener));
        (lab::try_on(NODES[0], client), listener.join().unwrap())
    })
}

/// A script that waits until the second node is listening, for a client that would not. Run it there.
pub const UNTIL_LISTENING: &str =
    "timeout 60 sh -c 'until ss -Hltn sport = 18515 | grep -q .; do sleep 0.1; done'";

/// What `railkeeper bench -o json` printed, and how it ended.
#[derive(Debug)]
pub struct Run {
    pub code: Option<i32>,
    pub results: Value,
    pub listener: Ran,
}

/// The client's command, for these flags.
pub fn client(flags: &str) -> String {
    format!("{BENCH} {flags} -o json {LISTENER}")
}

/// Runs with the same flags on both sides, as people do with perftest.
#[track_caller]
pub fn bench(flags: &str) -> Run {
    Run::of(&format!("{BENCH} {flags}"), &client(flags))
}

impl Run {
    #[track_caller]
    pub fn of(listener: &str, client: &str) -> Self {
        let (client, listener) = both(listener, client);
        let Ok(results) = client.stdout.parse() else { panic!("no results: {client:#?} {listener:#?}") };
        Self { code: client.code, results, listener }
    }

    pub fn flows(&self) -> Vec<&Value> {
        flows(&self.results)
    }

    /// The message of the first finding that has this cause.
    #[track_caller]
    pub fn finding(&self, cause: &str) -> &str {
        let findings = &self.results["findings"];
        let found = each(findings).iter().find(|finding| finding["cause"] == cause);
        found
            .and_then(|finding| finding["message"].as_str())
            .unwrap_or_else(|| panic!("no {cause} in {findings:#}"))
    }

    #[track_caller]
    pub fn assert_clean(&self) {
        assert!(each(&self.results["findings"]).is_empty(), "{:#}", self.results["findings"]);
        assert_eq!((self.code, self.listener.code), (Some(0), Some(0)), "{:#?}", self.listener);
    }
}

/// Every flow of every step, in order.
pub fn flows(results: &Value) -> Vec<&Value> {
    each(&results["measurements"]).iter().flat_map(|measurement| each(&measurement["flows"])).collect()
}

#[track_caller]
pub fn number(value: &Value) -> f64 {
    value.as_f64().unwrap_or_else(|| panic!("{value} is not a number"))
}

/// The figures of every step of one pattern, such as `multiRail`.
pub fn trials<'a>(results: &'a Value, pattern: &str) -> Vec<&'a Value> {
    each(&results["trials"]).iter().filter_map(|trial| trial.get(pattern)).collect()
}

/// Runs a failover test, and pulls the first rail's cable at a node once bytes are flowing on it.
#[track_caller]
pub fn cut_in_mid_stream(node: &str) -> Run {
    let count = "$(cat /sys/class/net/rail0/statistics/rx_bytes)";
    let before = lab::on(NODES[1], &format!("echo {count}"));
    let run = thread::scope(|scope| {
        scope.spawn(|| {
            let flowing = format!("until [ $(({count} - {before})) -gt 500000 ]; do sleep 0.1; done");
            lab::on(NODES[1], &format!("timeout 60 sh -c '{flowing}'"));
            lab::fault(&format!("link-down {node} 0"));
        });
        bench(&format!("{TWO_SWITCHES} --failover -s 32K -D 5"))
    });
    lab::fault("clear");
    lab::on(node, "timeout 60 sh -c 'until rdma link show rxe0/1 | grep -q ACTIVE; do sleep 0.1; done'");
    run
}
