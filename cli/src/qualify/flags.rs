//! The flags of `railkeeper qualify` that make up a RailBenchmark's spec.

use std::path::{Path, PathBuf};

use anyhow::{Context, Result, anyhow, ensure};
use clap::builder::NonEmptyStringValueParser;
use railkeeper_core::{
    benchmark::{Between, Direction, Measure, Rails, Span, Test, Thresholds},
    fabric::{Switch, Wiring, ibnetdiscover},
    labels::NodeSelector,
    rate::Gbps,
};
use railkeeper_crds::RailBenchmarkSpec;

use super::selector;

/// Ten times what a fabric of 16,000 ports prints.
const LARGEST_FILE: u64 = 64 << 20;
/// etcd takes 1.5 MiB, and the status needs room too.
const LARGEST_WIRING: usize = 1200 << 10;

#[derive(clap::Args)]
pub struct Flags {
    /// The nodes to test, by label, as for kubectl [default: all]
    #[arg(short = 'l', long, value_parser = selector::parse)]
    selector: Option<NodeSelector>,
    /// The nodes to test, by name
    #[arg(long, alias = "node", value_name = "NAMES", value_delimiter = ',', value_parser = NonEmptyStringValueParser::new())]
    nodes: Vec<String>,
    /// Idle nodes that may be the far end, when fewer than three are under test
    #[arg(long, value_name = "SELECTOR", value_parser = selector::parse)]
    partners: Option<NodeSelector>,

    /// Then load every rail at once, both ways, for this long, such as 24h
    #[arg(long, value_name = "TIME", help_heading = "Tests")]
    soak: Option<Span>,
    /// Also pair each node with every other. It takes about as many rounds as there are nodes
    #[arg(long, help_heading = "Tests")]
    all_pairs: bool,
    /// Also measure latency
    #[arg(long, help_heading = "Tests")]
    latency: bool,
    /// The traffic class. On RoCE v2 this is four times the DSCP
    #[arg(long, alias = "tclass", value_name = "CLASS", help_heading = "Tests")]
    traffic_class: Option<u8>,
    /// The service level
    #[arg(long, value_name = "LEVEL", help_heading = "Tests")]
    service_level: Option<u8>,
    /// The GID index [default: chosen by type and address]
    #[arg(long, value_name = "INDEX", help_heading = "Tests")]
    gid_index: Option<u8>,

    /// Fail a rail that is slower than this by itself [default: from its hardware and its look-alikes]
    #[arg(long, value_name = "GBPS", value_parser = finite, help_heading = "Thresholds")]
    min_gbps: Option<f64>,
    /// Fail a rail below this share of its expected rate [default: 90]
    #[arg(long, value_name = "PERCENT", help_heading = "Thresholds")]
    min_percent: Option<u32>,
    /// Measure latency, and fail a rail whose median is higher than this
    #[arg(long, value_name = "MICROS", value_parser = finite, help_heading = "Thresholds")]
    max_latency_micros: Option<f64>,
    /// Fail a rail that has lost a tenth of the rate that it had in this RailBenchmark
    #[arg(long, value_name = "NAME", help_heading = "Thresholds")]
    compare_with: Option<String>,

    /// A file with what ibnetdiscover printed
    #[arg(long, value_name = "FILE", help_heading = "Wiring")]
    ibnetdiscover: Option<PathBuf>,
    /// The node labels that name a node's switches, leaf first [default: Topograph's, AWS's or Google Cloud's]
    #[arg(
        long,
        value_name = "KEYS",
        value_delimiter = ',',
        conflicts_with = "ibnetdiscover",
        help_heading = "Wiring"
    )]
    fabric_labels: Vec<String>,

    /// The most pairs of nodes that run at the same time [default: all]
    #[arg(long, value_name = "PAIRS", help_heading = "The run")]
    concurrency: Option<u32>,
    /// How long to wait for the next worker to start [default: 120]
    #[arg(long, value_name = "SECONDS", help_heading = "The run")]
    gather_seconds: Option<u32>,
    /// How long the RailBenchmark and its results stay after the verdict
    #[arg(long, value_name = "TIME", default_value = "168h", help_heading = "The run")]
    expire_after: Span,
}

fn finite(text: &str) -> Result<f64> {
    Some(text.parse::<f64>()?).filter(|number| number.is_finite()).context("write a number")
}

impl Flags {
    pub fn spec(&self) -> Result<RailBenchmarkSpec> {
        let defaults = RailBenchmarkSpec::default();
        let switches = self.ibnetdiscover.as_deref().map(switches).transpose()?.unwrap_or_default();
        let spec = RailBenchmarkSpec {
            node_selector: self.selector.clone().unwrap_or_default(),
            node_names: self.nodes.clone(),
            partners: self.partners.clone(),
            tests: self.tests(),
            gather_seconds: self.gather_seconds.unwrap_or(defaults.gather_seconds),
            concurrency: self.concurrency,
            compare_with: self.compare_with.clone(),
            expire_after: Some(self.expire_after),
            fabric: Wiring { labels: self.fabric_labels.clone(), ibnetdiscover: None, switches },
            ..defaults
        };
        spec.check().map_err(|mistake| anyhow!(mistake))?;
        Ok(spec)
    }

    /// The default qualification, then what was asked for beside it, with the longest last.
    fn tests(&self) -> Vec<Test> {
        let plain = Test {
            traffic_class: self.traffic_class,
            service_level: self.service_level,
            gid_index: self.gid_index,
            ..Test::default()
        };
        let share = Thresholds { min_percent: self.min_percent, ..Thresholds::default() };
        let mut tests = vec![Test {
            thresholds: Thresholds { min_gbps: self.min_gbps.map(Gbps), ..share },
            ..plain.clone()
        }];
        let between = if self.all_pairs { Between::AllPairs } else { Between::Nodes };
        if self.all_pairs {
            tests.push(Test { between, thresholds: share, ..plain.clone() });
        }
        if self.latency || self.max_latency_micros.is_some() {
            let thresholds =
                Thresholds { max_latency_micros: self.max_latency_micros, ..Thresholds::default() };
            tests.push(Test { measure: Measure::Latency, between, thresholds, ..plain.clone() });
        }
        if self.soak.is_some() {
            let (rails, direction) = (Some(Rails::Together), Direction::BothWays);
            tests.push(Test { rails, direction, duration: self.soak, thresholds: share, ..plain });
        }
        if tests == [Test::default()] { Vec::new() } else { tests }
    }
}

fn switches(path: &Path) -> Result<Vec<Switch>> {
    let text = railkeeper_host::read_text(path, LARGEST_FILE)?;
    let switches = ibnetdiscover::parse(&text).with_context(|| format!("cannot use {}", path.display()))?;
    ensure!(
        serde_json::to_vec(&switches)?.len() <= LARGEST_WIRING,
        "the fabric in {} is too large for one RailBenchmark, which holds about 20,000 ports: use --fabric-labels",
        path.display()
    );
    Ok(switches)
}

#[cfg(test)]
mod tests {
    use clap::Parser;
    use serde_json::{Value, json};

    use super::*;

    fn spec(words: &str) -> Result<RailBenchmarkSpec> {
        #[derive(Parser)]
        struct Line {
            #[command(flatten)]
            flags: Flags,
        }
        Line::try_parse_from(["qualify"].into_iter().chain(words.split_whitespace()))?.flags.spec()
    }

    fn written(spec: Value) -> RailBenchmarkSpec {
        serde_json::from_value(spec).unwrap()
    }

    #[test]
    fn no_flags_give_the_default_qualification_which_expires() {
        assert_eq!(spec("").unwrap(), written(json!({"expireAfter": "168h"})));
    }

    #[test]
    fn further_tests_follow_the_qualification_and_each_has_the_thresholds_that_suit_it() {
        let flags = "--nodes a,b --soak 24h --all-pairs --min-gbps 380 --min-percent 95 --max-latency-micros 3 \
                     --tclass 160 --concurrency 4 --fabric-labels rack,row --compare-with before --expire-after 1h";
        let share = json!({"minPercent": 95});
        let expected = json!({
            "nodeNames": ["a", "b"], "concurrency": 4, "fabric": {"labels": ["rack", "row"]},
            "compareWith": "before", "expireAfter": "1h",
            "tests": [
                {"trafficClass": 160, "thresholds": {"minGbps": 380.0, "minPercent": 95}},
                {"trafficClass": 160, "between": "AllPairs", "thresholds": share},
                {"trafficClass": 160, "between": "AllPairs", "measure": "Latency", "thresholds": {"maxLatencyMicros": 3.0}},
                {"trafficClass": 160, "rails": "Together", "direction": "BothWays", "duration": "24h", "thresholds": share},
            ],
        });
        assert_eq!(spec(flags).unwrap(), written(expected));
    }

    #[test]
    fn a_mistake_is_refused_before_anything_is_created() {
        for (flags, says) in [
            ("--min-percent 101", "from 1 to 100"),
            ("--min-gbps inf", "write a number"),
            ("--soak 24", "such as 30s"),
            ("--concurrency 0", "1 or more"),
            ("--nodes=", "a value is required"),
            ("--ibnetdiscover Cargo.toml", "lists no switch"),
        ] {
            let message = format!("{:#}", spec(flags).unwrap_err());
            assert!(message.contains(says), "{flags}: {message}");
        }
    }
}
