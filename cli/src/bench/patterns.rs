//! The flags that ask for a window, many origins, a stream over several rails, failover or a ring.

use anyhow::{Result, anyhow};
use railkeeper_core::benchmark::{
    Size, Span, Test,
    patterns::{Failover, ManyToOne, MultiRail, Striping, Window, policy::Policy},
};

use super::flags::{one_of, size};

#[derive(Debug, clap::Args)]
#[command(next_help_heading = "Patterns (the first listener is their target)")]
#[command(group = clap::ArgGroup::new("pattern")
    .args(["window", "many_to_one", "multi_rail", "failover", "ring"])
    .conflicts_with_all(["measure", "all", "sizes", "rails", "iters", "run_infinitely", "threads", "placements"]))]
pub struct Patterns {
    /// Spread the messages across a window of this size, or across each of a range, such as 64M..8G
    #[arg(long, value_name = "[FROM..]SIZE", value_parser = window)]
    window: Option<Window>,
    /// Have this many origins put, get and accumulate under locks
    #[arg(long, value_name = "ORIGINS")]
    many_to_one: Option<u32>,
    /// Their weights for put, get and accumulate [default: 40,40,20]
    #[arg(long, value_name = "PUT,GET,ACCUMULATE", value_parser = mix, requires = "many_to_one")]
    mix: Option<[u32; 3]>,
    /// How many of their accesses in a hundred lock exclusively [default: 10]
    #[arg(long, value_name = "PERCENT", requires = "many_to_one")]
    exclusive: Option<u32>,
    /// Rank the policies that spread one stream over all the rails
    #[arg(long)]
    multi_rail: bool,
    /// The policies to compare [default: all]
    #[arg(long, value_delimiter = ',', requires = "multi_rail", value_parser = one_of(&[
        ("modulo", Policy::Modulo), ("round-robin", Policy::RoundRobin), ("static", Policy::Static),
        ("local-dynamic", Policy::LocalDynamic), ("dynamic", Policy::Dynamic), ("hybrid", Policy::Hybrid),
    ]))]
    policies: Vec<Policy>,
    /// The sizes of the stream's messages [default: 4K,32K,256K]
    #[arg(long, value_name = "SIZES", value_delimiter = ',', value_parser = size, requires = "multi_rail")]
    message_sizes: Vec<Size>,
    /// The senders on each host [default: 4]
    #[arg(long, requires = "multi_rail")]
    senders: Option<u32>,
    /// The size from which hybrid reserves a rail, and striping cuts a message up [default: 64K]
    #[arg(long, value_name = "SIZE", value_parser = size, requires = "multi_rail")]
    long_from: Option<Size>,
    /// Whether long messages are striped [default: compare]
    #[arg(long, requires = "multi_rail", value_parser = one_of(&[
        ("never", Striping::Never), ("always", Striping::Always), ("compare", Striping::Compare),
    ]))]
    striping: Option<Striping>,
    /// Stream over all the rails while one dies, check every byte, and measure the stall
    #[arg(long)]
    failover: bool,
    /// Have the listener stop answering on the first rail, so that no cable need be pulled
    #[arg(long, requires = "failover")]
    drill: bool,
    /// How long a rail may be silent before the others take over [default: 250ms]
    #[arg(long, value_name = "TIME", requires = "failover")]
    failover_timeout: Option<Span>,
    /// Have every host send to the next on every rail, and report the bus bandwidth
    #[arg(long)]
    ring: bool,
}

impl Patterns {
    /// A test that has only these fields.
    pub fn test(&self) -> Test {
        let (crowd, stream) = (ManyToOne::default(), MultiRail::default());
        let [put, get, accumulate] = self.mix.unwrap_or([crowd.put, crowd.get, crowd.accumulate]);
        let exclusive_percent = self.exclusive.unwrap_or(crowd.exclusive_percent);
        let timeout = self.failover_timeout.unwrap_or(Failover::default().timeout);
        Test {
            window: self.window.clone(),
            many_to_one: self.many_to_one.map(|origins| ManyToOne {
                origins,
                put,
                get,
                accumulate,
                exclusive_percent,
            }),
            multi_rail: self.multi_rail.then(|| MultiRail {
                policies: self.policies.clone(),
                sizes: self.message_sizes.clone(),
                senders: self.senders.unwrap_or(stream.senders),
                long_from: self.long_from.unwrap_or(stream.long_from),
                striping: self.striping.unwrap_or(stream.striping),
            }),
            failover: self.failover.then_some(Failover { drill: self.drill, timeout }),
            ring: self.ring,
            ..Test::default()
        }
    }
}

fn window(text: &str) -> Result<Window> {
    let (from, to) = text.split_once("..").map_or((None, text), |(from, to)| (Some(from), to));
    Ok(Window { size: size(to)?, from: from.map(size).transpose()? })
}

fn mix(text: &str) -> Result<[u32; 3]> {
    let weights: Option<Vec<u32>> = text.split(',').map(|weight| weight.trim().parse().ok()).collect();
    weights
        .and_then(|weights| weights.try_into().ok())
        .ok_or_else(|| anyhow!("write three weights, such as 40,40,20"))
}
