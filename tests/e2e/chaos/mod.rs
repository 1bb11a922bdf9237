//! Seeded faults, while jobs come and go and benchmarks run. `CHAOS_SEED` and `CHAOS_FAULTS` change the run.

mod checker;
mod faults;
mod load;

use std::{
    sync::{Mutex, mpsc},
    thread,
    time::Duration,
};

use fastrand::Rng;
use railkeeper_tests::{
    cluster,
    lab::{self, eventually, setting},
    operator::WORKERS,
};

use self::{
    checker::{Checker, Sight},
    faults::{Fault, QUICK, SLOW},
    load::Load,
};

const FAULTS_PER_RESULT: u64 = 10;
const BETWEEN_LOOKS: Duration = Duration::from_secs(1);

#[test]
fn a_few_faults_break_no_promise() {
    run(QUICK, 4);
}

#[test]
#[ignore = "for make soak"]
fn two_hundred_faults_of_every_kind_break_no_promise() {
    run(&[QUICK, SLOW].concat(), 200);
}

fn run(kinds: &[Fault], count: u64) {
    let (seed, count) = (setting("CHAOS_SEED", 1), setting("CHAOS_FAULTS", count));
    eprintln!("CHAOS_SEED={seed}");
    cluster::reset();
    lab::fault("join on");
    let nodes = lab::run("kubectl get nodes -o jsonpath={.items[*].metadata.name}");
    let checker = &Mutex::new(Checker::default());
    let mut load = Load::new(checker);
    thread::scope(|scope| {
        // Dropping these stops the checker, even in a panic.
        let mut stops = Vec::new();
        for node in nodes.split(' ') {
            let (stop, stopped) = mpsc::channel::<()>();
            stops.push(stop);
            scope.spawn(move || {
                while stopped.recv_timeout(BETWEEN_LOOKS) == Err(mpsc::RecvTimeoutError::Timeout) {
                    Sight::of(node).inspect(|sight| checker.lock().unwrap().judge(node, sight));
                }
            });
        }
        let first = load.add_job();
        eventually("the checker sees a job", || {
            checker.lock().unwrap().seen.contains(&first.name).then_some(())
        });

        let mut random = Rng::with_seed(seed);
        // Dealt like cards, so that every kind has its turn.
        let mut deck = Vec::new();
        for struck in 1..=count {
            if deck.is_empty() {
                deck = kinds.to_vec();
                random.shuffle(&mut deck);
            }
            load.stir(&mut random);
            thread::sleep(Duration::from_millis(random.u64(..2000)));
            deck.pop().unwrap().strike(&mut random, &mut load);
            // Faults come faster than benchmarks end, so most would be deleted before they had a result to lose.
            if struck % FAULTS_PER_RESULT == 0 {
                load.collect_result();
            }
            let violations = checker.lock().unwrap().violations.clone();
            assert!(violations.is_empty(), "{violations:#?}");
        }
        load.finish();
        converge();
    });

    let checker = checker.lock().unwrap();
    assert!(checker.violations.is_empty(), "{:#?}", checker.violations);
    assert!(load.measured > 0 || count < 5 * FAULTS_PER_RESULT, "no benchmark had a rate to lose");
    eprintln!(
        "{count} faults, {} looks, {} results read, {} of them with rates; of the jobs, {} ran, {} were lost to reboots and {} were not admitted",
        checker.looks,
        load.results,
        load.measured,
        checker.seen.len(),
        checker.lost_to_reboots.len(),
        load.refused.difference(&checker.lost_to_reboots).count(),
    );
}

/// Nothing is left, and every node offers all that it has.
fn converge() {
    lab::until_prints(&format!("kubectl get {WORKERS} -o name"), "");
    lab::until_prints("kubectl get configmaps -n railkeeper -l railkeeper.dev/benchmark-uid -o name", "");
    cluster::reset();
    lab::until_prints("kubectl get nodes -o jsonpath={..taints}", "");
    lab::run(
        "kubectl rollout status -n railkeeper --timeout=180s deployment/railkeeper-operator daemonset/railkeeper-agent",
    );
}
