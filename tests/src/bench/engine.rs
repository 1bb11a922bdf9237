//! The engine beside Debian's perftest, in turn on the same rail. `CASE=TEXT` runs the cases that have
//! that text in their names.

use std::{cell::RefCell, env, process::Command, thread};

use railkeeper_tests::{
    cluster::each,
    engine::{self, BENCH, LISTENER, Run, UNTIL_LISTENING, number},
    lab::{self, NODES},
};
use serde_json::Value;

use crate::{Row, patterns, quantile};

const RUNS: usize = 5;
/// perftest counts the middle half of its time, so this gives both tools a window of one second.
const OUR_TIME: &str = "-D 1";
const THEIR_TIME: &str = "-D 2";

pub fn run() -> Vec<Row> {
    let only = env::var("CASE").unwrap_or_default();
    let mut rows = Vec::new();
    let mut case = |name: &str, measure: &dyn Fn(&str) -> Vec<Row>| {
        if name.contains(&only) {
            rows.extend(measure(name));
        }
    };
    case("post-and-poll loop in memory", &instructions);
    lab::fault("clear");
    case("time to a figure, shaped", &time_to_a_figure);
    case("multi-rail striping", &patterns::striping);
    case("multi-rail with one rail at a quarter", &patterns::uneven);
    case("multi-rail ranking", &patterns::ranking);
    case("multi-rail failover stall", &patterns::failover);
    lab::fault("uplinks unshaped");
    for operation in ["write", "read", "send"] {
        for (size, bytes) in [("64 KiB", 1 << 16), ("1 MiB", 1 << 20)] {
            case(&format!("{operation} bandwidth, {size}"), &|name| bandwidth(name, operation, bytes));
        }
        case(&format!("{operation} latency"), &|name| latency(name, operation));
    }
    case("64-byte message rate", &message_rate);
    lab::fault("clear");

    rows
}

/// Repeated measurements of one thing.
struct Samples(Vec<f64>);

impl Samples {
    fn median(&self) -> f64 {
        quantile(&self.0, 0.5)
    }

    /// Half the range of the middle runs, as a fraction of the median.
    fn spread(&self) -> f64 {
        (quantile(&self.0, 0.75) - quantile(&self.0, 0.25)) / 2.0 / self.median()
    }
}

/// Takes turns, so that a change in the host's load falls on all alike.
fn in_turn(name: &str, contenders: &[&dyn Fn() -> f64]) -> Vec<Samples> {
    let rounds: Vec<Vec<f64>> =
        (0..RUNS).map(|_| contenders.iter().map(|measure| measure()).collect()).collect();
    let samples: Vec<Vec<f64>> =
        (0..contenders.len()).map(|index| rounds.iter().map(|round| round[index]).collect()).collect();
    println!("{name}: {samples:.3?}");
    samples.into_iter().map(Samples).collect()
}

enum Goal {
    NoLower,
    NoHigher,
    Times(f64),
    Share(f64),
}

fn row(case: &str, unit: &'static str, ours: &Samples, theirs: &Samples, goal: Goal) -> Row {
    let (ratio, noise) = (ours.median() / theirs.median(), ours.spread() + theirs.spread());
    // A shortfall that hides in a wide spread is neither a pass nor a miss.
    let unless_behind = |by: f64| (by <= noise.min(0.1) || by > noise).then_some(by <= noise);
    let (goal, met) = match goal {
        Goal::NoLower => ("1x, within the spread".to_owned(), unless_behind(1.0 - ratio)),
        Goal::NoHigher => ("at most 1x, within the spread".to_owned(), unless_behind(ratio - 1.0)),
        Goal::Times(times) => (format!("{times}x"), Some(ratio >= times)),
        Goal::Share(share) => (format!("at most {share}x"), Some(ratio <= share)),
    };
    let case = format!("{case} (±{:.0}%, ±{:.0}%)", 100.0 * ours.spread(), 100.0 * theirs.spread());
    Row { case, unit, ours: ours.median(), baseline: Some(theirs.median()), goal, met }
}

fn ours(flags: &str) -> Value {
    let run = engine::bench(&format!("-d rxe0 {flags}"));
    run.flows().first().map(|flow| (*flow).clone()).unwrap_or_else(|| panic!("{run:#?}"))
}

/// Starts a listener, and runs the client once that is ready. Gives what the client printed, and its seconds.
fn timed(listener: &str, client: &str) -> (String, f64) {
    thread::scope(|scope| {
        scope.spawn(|| lab::try_on(NODES[1], listener));
        lab::on(NODES[1], UNTIL_LISTENING);
        let ran = lab::lab(&["on", NODES[0], "bash", "-c", &format!("TIMEFORMAT=%R; time {client}")], "");
        let seconds = ran.stderr.lines().last().and_then(|line| line.parse().ok());
        (ran.stdout, seconds.unwrap_or_else(|| panic!("no time in {:?}", ran.stderr)))
    })
}

/// The first five columns of perftest's table, and the seconds that it took.
fn perftest(command: &str) -> ([f64; 5], f64) {
    let command = format!("timeout 100 {command} -d rxe0 -x 1 -F --report_gbits");
    let attempt = |_| {
        let (printed, seconds) = timed(&command, &format!("{command} {LISTENER}"));
        let figures = printed.lines().skip_while(|line| !line.contains("#bytes")).nth(1)?;
        let figures: Vec<f64> = figures.split_whitespace().map_while(|word| word.parse().ok()).collect();
        let figures = *figures.first_chunk::<5>()?;
        // Now and then it fails to calibrate its clock, and prints 0 or infinity.
        (figures[4] > 0.0 && figures[4].is_finite()).then_some((figures, seconds))
    };
    (0..6).find_map(attempt).unwrap_or_else(|| panic!("`{command}` gave no figure"))
}

/// Its message rate has more digits than its bandwidth.
fn their_rate(command: &str) -> f64 {
    perftest(command).0[4] * 1e6
}

fn bandwidth(name: &str, operation: &str, bytes: u32) -> Vec<Row> {
    // A megabyte takes tens of milliseconds here, so those runs need longer.
    let (our_time, their_time) = if bytes > 1 << 16 { ("-D 2", "-D 4") } else { (OUR_TIME, THEIR_TIME) };
    let ours = || number(&ours(&format!("--operation {operation} -s {bytes} {our_time}"))["gbps"]);
    let theirs =
        || their_rate(&format!("ib_{operation}_bw -s {bytes} {their_time}")) * f64::from(bytes) * 8e-9;
    let samples = in_turn(name, &[&ours, &theirs]);
    vec![row(name, "Gb/s", &samples[0], &samples[1], Goal::NoLower)]
}

fn message_rate(name: &str) -> Vec<Row> {
    const TUNED: [&str; 2] = ["-l 32 -Q 32 -I 64", "-l 32 -Q 32 -I 64 -q 4"];
    let ours = || number(&ours(&format!("--measure message-rate {OUR_TIME}"))["messagesPerSecond"]);
    let theirs = |flags: &str| their_rate(&format!("ib_write_bw -s 64 {THEIR_TIME} {flags}"));
    let samples = in_turn(name, &[&ours, &|| theirs(""), &|| theirs(TUNED[0]), &|| theirs(TUNED[1])]);
    let best = usize::from(samples[3].median() > samples[2].median());
    vec![
        row(&format!("{name}, defaults"), "a second", &samples[0], &samples[1], Goal::Times(2.0)),
        row(&format!("{name}, {}", TUNED[best]), "a second", &samples[0], &samples[2 + best], Goal::NoLower),
    ]
}

fn latency(name: &str, operation: &str) -> Vec<Row> {
    let compare = |(manner, pin, our_flag, their_flag): (&str, &str, &str, &str)| {
        let flags = format!("-d rxe0 --operation {operation} --measure latency -n 200 {our_flag}");
        let fastest = [(); 2].map(|()| RefCell::new(Vec::new()));
        let ours = || {
            let run =
                Run::of(&format!("{pin} {BENCH} {flags}"), &format!("{pin} {}", engine::client(&flags)));
            let latency = &run.flows().first().copied().unwrap_or_else(|| panic!("{run:#?}"))["latency"];
            fastest[0].borrow_mut().push(number(&latency["min"]));
            number(&latency["median"])
        };
        let theirs = || {
            let [_, _, min, _, median] = perftest(&format!("{pin} ib_{operation}_lat -n 200 {their_flag}")).0;
            fastest[1].borrow_mut().push(min);
            median
        };
        let name = format!("{name}, {manner}");
        let samples = in_turn(&name, &[&ours, &theirs]);
        let fastest = fastest.map(|samples| Samples(samples.into_inner()));
        [
            row(&name, "µs, median", &samples[0], &samples[1], Goal::NoHigher),
            row(&name, "µs, fastest trip", &fastest[0], &fastest[1], Goal::NoHigher),
        ]
    };
    let mut manners = vec![("polling", "", "--poll", "")];
    // Where both ends spin, the CPU matters. Soft-RoCE does its work on the one that takes the NIC's
    // interrupts. That is beside the NIC, so railkeeper chooses it, and perftest goes where it is put.
    manners.extend((operation != "read").then_some(("polling, both on CPU 0", "taskset -c 0", "--poll", "")));
    // ib_write_lat cannot sleep.
    manners.extend((operation != "write").then_some(("events", "", "-e", "-e")));
    manners.into_iter().flat_map(compare).collect()
}

fn time_to_a_figure(name: &str) -> Vec<Row> {
    let long_run = number(&ours("-D 10")["gbps"]);
    let (mut whole, mut sending, mut errors, mut theirs) = (Vec::new(), Vec::new(), Vec::new(), Vec::new());
    for _ in 0..RUNS {
        let (printed, seconds) = timed(&format!("{BENCH} -d rxe0"), &engine::client("-d rxe0"));
        let results: Value = printed.parse().unwrap();
        let flow = engine::flows(&results)[0];
        whole.push(seconds);
        sending.push(number(&each(&flow["pollers"])[0]["seconds"]));
        errors.push(100.0 * (number(&flow["gbps"]) / long_run - 1.0).abs());
        theirs.push(perftest("ib_write_bw -D 5").1);
    }
    println!(
        "{name}: {whole:.2?} s, of which {sending:.2?} sending, {errors:.2?}% off; perftest {theirs:.2?} s"
    );
    let (theirs, worst) = (Samples(theirs), quantile(&errors, 1.0));
    // perftest sends for just the time that it is given.
    let their_sending = Samples(vec![5.0]);
    vec![
        row(&format!("{name}: wall time of the command"), "s", &Samples(whole), &theirs, Goal::Share(0.1)),
        row(
            &format!("{name}: measuring, from connected to drained"),
            "s",
            &Samples(sending),
            &their_sending,
            Goal::Share(0.1),
        ),
        Row {
            case: format!("{name}: worst error"),
            unit: "%",
            ours: worst,
            baseline: None,
            goal: "at most 2".into(),
            met: Some(worst <= 2.0),
        },
    ]
}

/// Counts two runs of different lengths under valgrind, so that start-up cancels out.
fn instructions(name: &str) -> Vec<Row> {
    let count = |iterations: u32| {
        let runner = "target.'cfg(all())'.runner='valgrind --tool=callgrind --callgrind-out-file=/dev/null'";
        let output = Command::new("cargo")
            .args(["run", "--locked", "--release", "-p", "railkeeper-verbs", "--example", "in_memory"])
            .args(["--config", runner, &iterations.to_string()])
            .current_dir(lab::repository())
            .output()
            .unwrap();
        let (printed, log) =
            (String::from_utf8_lossy(&output.stdout), String::from_utf8_lossy(&output.stderr));
        let collected = log.lines().find_map(|line| line.split_once("Collected : ")?.1.parse::<f64>().ok());
        (
            collected.unwrap_or_else(|| panic!("this needs valgrind: {log}")),
            printed.trim().parse::<f64>().unwrap(),
        )
    };
    let (short, long) = (count(1_000_000), count(5_000_000));
    let each = (long.0 - short.0) / (long.1 - short.1);
    let goal = "at most 40".into();
    vec![Row {
        case: name.into(),
        unit: "instructions a message",
        ours: each,
        baseline: None,
        goal,
        met: Some(each <= 40.0),
    }]
}
