//! The flags that describe a test. Those that perftest has mean what they do there.

use std::time::Duration;

use anyhow::{Result, anyhow};
use railkeeper_core::benchmark::{
    Between, Direction, Measure, Operation, Placement, Rails, Size, Span, Sweep, Test, Wait,
};

use super::patterns::Patterns;

/// As long as anyone will wait for `--run_infinitely`.
const FOR_EVER: Duration = Duration::from_secs(100 * 365 * 86_400);

#[derive(Debug, clap::Args)]
#[command(next_help_heading = "The test (the listener takes these too, and ignores them)")]
pub struct Flags {
    #[arg(long, default_value = "write", value_parser = one_of(&[
        ("write", Operation::Write), ("read", Operation::Read), ("send", Operation::Send),
        ("fetch-add", Operation::FetchAdd), ("compare-swap", Operation::CompareSwap),
    ]))]
    operation: Operation,
    #[arg(long, default_value = "bandwidth", value_parser = one_of(&[
        ("bandwidth", Measure::Bandwidth), ("message-rate", Measure::MessageRate), ("latency", Measure::Latency),
    ]))]
    measure: Measure,
    /// Bytes in each message, such as 4096, 64K or 1M [default: 64K; 64 for message rate; 2 for latency]
    #[arg(short, long, value_parser = size, conflicts_with_all = ["all", "sizes"])]
    size: Option<Size>,
    /// Run every size from 2 bytes (0 for latency) to 8 MiB
    #[arg(short, long)]
    all: bool,
    /// Run the sizes in a range, doubling each time, such as 4K..1M
    #[arg(long, value_name = "FROM..TO", value_parser = sweep, conflicts_with = "all")]
    sizes: Option<Sweep>,
    /// Messages on each queue pair [default: until the figure is precise]
    #[arg(short = 'n', long, conflicts_with_all = ["duration", "run_infinitely"])]
    iters: Option<u32>,
    /// Seconds to measure for, or a time such as 10m or 24h. With --run_infinitely, between reports
    #[arg(short = 'D', long, value_parser = seconds)]
    duration: Option<Span>,
    /// Run until interrupted, and report every 5 seconds
    #[arg(long = "run_infinitely", conflicts_with_all = ["all", "sizes", "threads", "placements", "rails"])]
    run_infinitely: bool,
    /// Send both ways at once
    #[arg(short, long)]
    bidirectional: bool,
    /// Queue pairs for each thread [default: 2; 4 for message rate; 1 for latency]
    #[arg(short, long)]
    qp: Option<u32>,
    /// The most messages in flight on each queue pair [default: 128]
    #[arg(short, long)]
    tx_depth: Option<u32>,
    /// The path MTU [default: the smaller of the two ports']
    #[arg(short, long)]
    mtu: Option<u32>,
    /// The service level
    #[arg(short = 'S', long)]
    sl: Option<u8>,
    /// The traffic class
    #[arg(long)]
    tclass: Option<u8>,
    /// Put the buffers on 2 MiB huge pages
    #[arg(long = "use_hugepages")]
    use_hugepages: bool,
    /// Always sleep on completion events [default: only when the rail is slow enough]
    #[arg(short, long)]
    events: bool,
    /// Always spin
    #[arg(long, conflicts_with = "events")]
    poll: bool,
    /// Which rails run at once [default: solo-then-together for bandwidth at one size, otherwise solo]
    #[arg(long, value_parser = one_of(&[
        ("solo", Rails::Solo), ("together", Rails::Together), ("solo-then-together", Rails::SoloThenTogether),
    ]))]
    rails: Option<Rails>,
    /// Compare these numbers of polling threads on each rail, such as 1,2,4
    #[arg(long, value_delimiter = ',')]
    threads: Vec<u32>,
    /// Compare local cores with these
    #[arg(long, value_delimiter = ',', value_parser = one_of(&[
        ("far-numa", Placement::FarNuma), ("shared-core", Placement::SharedCore),
    ]))]
    placements: Vec<Placement>,
    /// Accepted for perftest's sake: the clock does not depend on the CPU's frequency
    #[arg(short = 'F', long = "CPU-freq")]
    _cpu_freq: bool,
    #[command(flatten)]
    patterns: Patterns,
}

impl Flags {
    pub fn test(&self, between: Between) -> Result<Test> {
        let latency = self.measure == Measure::Latency;
        let test = Test {
            operation: self.operation,
            measure: self.measure,
            // Scripts spell out values that are the only ones possible.
            message_size: self.size.filter(|size| !(self.operation.is_atomic() && *size == Size(8))),
            queue_pairs: self.qp.filter(|count| !(latency && *count == 1)),
            depth: self.tx_depth.filter(|_| !latency),
            sweep: self.sizes.clone().or(self.all.then(Sweep::default)),
            rails: if self.run_infinitely { Some(Rails::Together) } else { self.rails },
            direction: if self.bidirectional { Direction::BothWays } else { Direction::OneWay },
            between,
            mtu: self.mtu,
            traffic_class: self.tclass,
            service_level: self.sl,
            gid_index: None,
            huge_pages: self.use_hugepages,
            wait: match (self.events, self.poll) {
                (true, _) => Wait::Events,
                (_, true) => Wait::Poll,
                _ => Wait::Auto,
            },
            duration: if self.run_infinitely { Some(Span(FOR_EVER)) } else { self.duration },
            iterations: self.iters,
            threads: self.threads.clone(),
            placements: self.placements.clone(),
            ..self.patterns.test()
        };
        test.check().map_err(|invalid| anyhow!(in_flags(invalid.0)))?;
        Ok(test)
    }

    /// How often an endless run reports, in seconds.
    pub fn report_every(&self) -> Option<u64> {
        self.run_infinitely.then(|| self.duration.map_or(5, |span| span.0.as_secs().max(1)))
    }
}

/// Advice about a manifest's fields, reworded for the command line.
fn in_flags(advice: &str) -> String {
    let flags = [
        ("[1, 2, 4]", "1,2,4"),
        ("write its sizes", "write --message-sizes"),
        ("manyToOne", "--many-to-one"),
        ("multiRail", "--multi-rail"),
        ("exclusivePercent", "--exclusive"),
        ("messageSize", "-s"),
        ("sweep", "-a"),
        ("queuePairs", "-q"),
        ("depth", "-t"),
        ("mtu", "-m"),
        ("serviceLevel", "-S"),
        ("iterations", "-n"),
        ("direction", "-b"),
        ("threads", "--threads"),
    ];
    flags.into_iter().fold(advice.to_owned(), |advice, (field, flag)| advice.replace(field, flag))
}

pub fn one_of<T: Copy + Send + Sync>(
    choices: &'static [(&'static str, T)],
) -> impl clap::builder::TypedValueParser<Value = T> {
    use clap::builder::{PossibleValuesParser, TypedValueParser};
    PossibleValuesParser::new(choices.iter().map(|(name, _)| *name)).try_map(move |given| {
        choices.iter().find(|(name, _)| *name == given).map(|(_, value)| *value).ok_or("unknown")
    })
}

/// To perftest, K and M are powers of two.
pub fn size(text: &str) -> Result<Size> {
    let binary = if text.ends_with(['K', 'M', 'G', 'T']) { "i" } else { "" };
    Ok(format!("{text}{binary}").parse()?)
}

fn sweep(text: &str) -> Result<Sweep> {
    let (from, to) = text.split_once("..").ok_or_else(|| anyhow!("write a range, such as 4K..1M"))?;
    Ok(Sweep { from: Some(size(from)?), to: Some(size(to)?) })
}

fn seconds(text: &str) -> Result<Span> {
    Ok(text.parse().or_else(|error| format!("{text}s").parse().map_err(|_| error))?)
}

#[cfg(test)]
mod tests {
    use clap::{Args, Command, FromArgMatches};
    use serde_json::json;

    use super::*;

    fn test(line: &str) -> Result<Test> {
        let matches = Flags::augment_args(Command::new("bench").no_binary_name(true))
            .try_get_matches_from(line.split(' '))?;
        Flags::from_arg_matches(&matches)?.test(Between::Nodes)
    }

    #[test]
    fn perftests_flags_give_the_test_that_a_manifest_would() {
        let manifest = json!({"messageSize": "1Mi", "queuePairs": 4, "depth": 16, "duration": "5s", "direction": "BothWays"});
        assert_eq!(test("-s 1M -q 4 -t 16 -D 5 -b -F").unwrap(), serde_json::from_value(manifest).unwrap());
        assert_eq!(test("-a -n 1000").unwrap().sizes().len(), 23);
    }

    #[test]
    fn a_patterns_flags_give_the_test_that_a_manifest_would() {
        for (line, manifest) in [
            ("--window 64M..1T", json!({"window": {"from": "64Mi", "size": "1Ti"}})),
            (
                "--many-to-one 200 --mix 1,0,3",
                json!({"manyToOne": {"origins": 200, "put": 1, "get": 0, "accumulate": 3}}),
            ),
            (
                "--multi-rail --policies hybrid -b",
                json!({"multiRail": {"policies": ["Hybrid"]}, "direction": "BothWays"}),
            ),
            ("--failover --drill", json!({"failover": {"drill": true}})),
        ] {
            assert_eq!(test(line).unwrap(), serde_json::from_value(manifest).unwrap());
        }
        for line in ["--ring --failover", "--ring -a", "--drill", "--window 1K", "--many-to-one 9 --mix 1,2"]
        {
            assert!(test(line).is_err(), "{line}");
        }
    }

    #[test]
    fn a_mistake_is_explained_in_terms_of_flags() {
        assert_eq!(test("-q 0").unwrap_err().to_string(), "write -q from 1 to 256, or leave it out");
        assert!(test("-n 5 -D 5").is_err() && test("-D 0").is_err() && test("-s 1G").is_err());
    }
}
