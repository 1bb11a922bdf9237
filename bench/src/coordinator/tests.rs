//! The coordinator, against workers that only act their part. Time is simulated.

use std::{
    sync::{Arc, Mutex},
    time::Duration,
};

use futures::StreamExt;
use railkeeper_core::{
    benchmark::{Address, Outcome, Rail, Verdict, cores::Cpu},
    rate::Gbps,
};
use tokio::{sync::mpsc, time::timeout};
use tokio_stream::wrappers::UnboundedReceiverStream;

use super::*;
use crate::wire::{self, order::Kind as Order, report::Kind as Report};

/// How a worker behaves.
#[derive(Clone, Copy, Default)]
enum Part {
    #[default]
    Healthy,
    /// Slow in this many steps that it sends in, then healthy.
    Slow(usize),
    Exits,
    Freezes,
    /// Keeps up its heartbeat, and never answers.
    Dawdles,
    SeesTraffic,
    Miscounts,
}

/// The rails that have been told to connect, as "node rail".
type Used = Arc<Mutex<Vec<String>>>;

/// A worker with one rail.
async fn actor(node: &str, rail: &str, mut part: Part, used: Used) -> Worker {
    let (reports, sent) = mpsc::unbounded_channel();
    let say = move |step, kind| _ = reports.send(Ok(wire::Report { step, kind: Some(kind) }));
    let cpus: Vec<Cpu> = (0..4).map(|id| Cpu { id, core: id, numa: None, preferred: false }).collect();
    let rails = vec![rail.to_owned()];
    say(
        0,
        Report::Hello(wire::Hello {
            protocol: wire::PROTOCOL,
            rails,
            cpus: wire::encode(&cpus),
            ..Default::default()
        }),
    );
    let (worker, mut orders) = Worker::greet(Box::pin(UnboundedReceiverStream::new(sent))).await.unwrap();

    let name = format!("{node} {rail}");
    let address = Address {
        lid: Some(1),
        gid: std::net::Ipv6Addr::LOCALHOST,
        active_mtu: 4096,
        queue_pairs: vec![],
        first_psn: 0,
        responder_resources: 0,
        buffer: 0,
        rkey: 0,
        window: None,
    };
    tokio::spawn(async move {
        let (mut ends, mut step) = (Vec::new(), 0);
        loop {
            let order = match timeout(Duration::from_secs(1), orders.next()).await {
                Ok(Some(wire::Order { step: number, kind: Some(order) })) => {
                    step = number;
                    order
                }
                Ok(_) => return,
                Err(_) => {
                    say(step, Report::Progress(wire::Progress::default()));
                    continue;
                }
            };
            let answer = match (order, part) {
                (Order::Prepare(prepare), _) => {
                    ends = prepare.ends;
                    let bytes = if matches!(part, Part::SeesTraffic) { 1 << 30 } else { 0 };
                    let seen = |rail| wire::Activity { rail, bytes, seconds: 0.1 };
                    let activity = prepare.watch.into_iter().map(seen).collect();
                    Report::Prepared(wire::Prepared {
                        addresses: wire::encode(&vec![&address; ends.len()]),
                        activity,
                    })
                }
                (Order::Connect(_), _) => {
                    used.lock().unwrap().push(name.clone());
                    Report::Reached(wire::Reached::default())
                }
                (Order::Proceed(_), Part::Exits) => return,
                (Order::Proceed(_), Part::Freezes) => std::future::pending().await,
                (Order::Proceed(_), Part::Dawdles) => continue,
                (Order::Proceed(_), _) => Report::Reached(wire::Reached { in_flight: 8 }),
                (Order::Finish(_), _) => {
                    let mut outcome =
                        Outcome { messages_per_second: 750_000.0, messages: Some(9), ..Outcome::default() };
                    match &mut part {
                        Part::Slow(steps @ 1..) if ends.iter().any(|end| end.initiator) => {
                            *steps -= 1;
                            outcome.messages_per_second /= 4.0;
                        }
                        Part::Miscounts => outcome.messages = Some(8),
                        _ => {}
                    }
                    let outcomes: Vec<Outcome> = ends
                        .iter()
                        .map(|end| {
                            let mut own = outcome.clone();
                            own.poller.cpu = end.cpu;
                            own
                        })
                        .collect();
                    Report::Finished(wire::Finished { outcomes: wire::encode(&outcomes) })
                }
            };
            say(step, answer);
        }
    });
    worker
}

/// Nodes a and b, each with rails 0 and 1 in one domain and rail 2 in another, and a worker for each rail.
async fn fleet(part_of_a0: Part) -> (Vec<Participant>, Used) {
    let (mut participants, used) = (Vec::new(), Used::default());
    for node in ["a", "b"] {
        let (mut rails, mut workers) = (Vec::new(), Vec::new());
        for plane in 0..3 {
            let part = if (node, plane) == ("a", 0) { part_of_a0 } else { Part::Healthy };
            workers.push(actor(node, &plane.to_string(), part, used.clone()).await);
            rails.push(Rail {
                id: None,
                name: plane.to_string(),
                plane,
                domain: DomainId(format!("switch-{}", plane / 2)),
                switch: None,
                numa: None,
                expected: Some(Gbps(400.0)),
                uplink: Some(Gbps(800.0)),
                ..Rail::default()
            });
        }
        participants.push(Participant { node: Node::new(node, rails), workers });
    }
    (participants, used)
}

async fn qualify(part_of_a0: Part) -> (Results, Used) {
    let (participants, used) = fleet(part_of_a0).await;
    (run(&[], None, participants, watch::channel(Held::new()).1, |_| ()).await, used)
}

#[tokio::test(start_paused = true)]
async fn a_healthy_fleet_passes_with_each_poller_on_its_own_core() {
    let (results, _) = qualify(Part::Healthy).await;
    assert_eq!(
        (results.verdict, results.coverage(), &results.findings[..]),
        (Verdict::Passed, (6, 6), &[][..])
    );
    for together in results.measurements.iter().filter(|it| it.step.grouping != Grouping::Solo) {
        assert_ne!(together.flows[0].pollers[0].cpu, together.flows[1].pollers[0].cpu);
    }
    assert_eq!(Results::from_bytes(&results.to_bytes()).unwrap(), results);
}

#[tokio::test(start_paused = true)]
async fn a_rail_fails_only_if_it_is_slow_three_times() {
    // The fourth attempt is a long look, because the third contradicts the first two.
    for (slow_steps, verdict, attempts) in [(2, Verdict::Passed, 4), (3, Verdict::Failed, 3)] {
        let (results, _) = qualify(Part::Slow(slow_steps)).await;
        assert_eq!((results.verdict, results.measurements[0].attempts), (verdict, attempts));
    }
}

#[tokio::test(start_paused = true)]
async fn a_lost_worker_is_inconclusive_and_the_other_rails_are_still_measured() {
    for (part, reason) in
        [(Part::Exits, "has gone"), (Part::Freezes, "said nothing"), (Part::Dawdles, "in time")]
    {
        let (results, _) = qualify(part).await;
        assert_eq!((results.verdict, results.coverage()), (Verdict::Inconclusive, (4, 6)));
        assert!(results.headline().starts_with("a 0: its worker") && results.headline().contains(reason));
    }
}

#[tokio::test(start_paused = true)]
async fn nothing_is_sent_into_a_domain_that_is_carrying_traffic() {
    let (results, used) = qualify(Part::SeesTraffic).await;
    assert_eq!((results.verdict, results.findings[0].cause), (Verdict::Inconclusive, Cause::OtherTraffic));
    assert!(used.lock().unwrap().iter().all(|rail| rail.ends_with('2')), "{used:?}");
    assert_eq!(results.coverage(), (2, 6));
}

#[tokio::test(start_paused = true)]
async fn nothing_more_is_sent_into_a_domain_that_gains_a_holder() {
    let ((participants, used), (hold, held)) = (fleet(Part::Healthy).await, watch::channel(Held::new()));
    let after_one_step = |progress: Progress| {
        if progress.done == 1 {
            hold.send_replace([(("b".into(), DomainId("switch-0".into())), "a job holds it".into())].into());
        }
    };
    let results = run(&[], None, participants, held, after_one_step).await;
    assert!(used.lock().unwrap()[2..].iter().all(|rail| rail.ends_with('2')), "{used:?}");
    assert_eq!((results.verdict, results.coverage()), (Verdict::Passed, (3, 6)));
    assert!(results.findings.iter().any(|finding| finding.message.contains("a job holds it")));
}

#[tokio::test(start_paused = true)]
async fn messages_that_the_far_end_did_not_count_fail_the_run() {
    let (results, _) = qualify(Part::Miscounts).await;
    assert_eq!((results.verdict, results.findings[0].cause), (Verdict::Failed, Cause::Corruption));
}

#[tokio::test(start_paused = true)]
async fn an_invalid_test_sends_nothing() {
    let ((participants, used), tests) =
        (fleet(Part::Healthy).await, [Test { depth: Some(0), ..Test::default() }]);
    let results = run(&tests, None, participants, watch::channel(Held::new()).1, |_| ()).await;
    assert_eq!((results.verdict, used.lock().unwrap().len()), (Verdict::Inconclusive, 0));
}
