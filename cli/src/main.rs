//! The `railkeeper` command: parses the arguments and hands over to one subcommand.

#[cfg(feature = "rdma")]
mod agent;
#[cfg(feature = "rdma")]
mod bench;
mod clean_up;
mod cluster;
mod completions;
mod doctor;
mod import;
mod logs;
mod manifests;
mod nodes;
mod operator;
mod output;
mod qualify;
mod report;
mod service;
mod top;
mod topo;
#[cfg(feature = "rdma")]
mod worker;

use std::{io, process::ExitCode};

use clap::{Parser, Subcommand};

/// Gives each Kubernetes job RDMA NICs that can run at line rate, and proves that they do.
///
/// Exits with 0 if all is well, 1 if something failed its check, and 2 if the command could not do its job.
#[derive(Parser)]
#[command(name = "railkeeper", version)]
struct Cli {
    #[command(subcommand)]
    command: Command,
}

#[derive(Subcommand)]
enum Command {
    /// Show the rails and contention domains of this machine, a node, or a topology file
    Topo(topo::Args),
    /// Show who holds which rail in a cluster, and why a unit is not on offer
    Nodes(nodes::Args),
    /// Show what the rails are carrying now, and what is holding them back
    Top(top::Args),
    /// Check this host or pod for what keeps RDMA from working at full rate, and say how to fix it
    Doctor(doctor::Args),
    /// Test the rails of some nodes, say what to fix, and exit with the verdict
    Qualify(Box<qualify::Args>),
    /// Show the results of a RailBenchmark
    Report(report::Args),
    /// Turn the configuration of the RDMA shared-device or SR-IOV plugin into a RailPolicy
    Import(import::Args),
    /// Measure rails between two hosts, with perftest's flags and no Kubernetes
    #[cfg(feature = "rdma")]
    Bench(Box<bench::Args>),
    /// Print a script with which a shell completes commands and flags
    Completions(completions::Args),
    /// Serve a node's rails to its kubelet (the chart runs this)
    #[cfg(feature = "rdma")]
    Agent(agent::Args),
    /// Apply policies and run benchmarks (the chart runs this)
    Operator(operator::Args),
    /// Remove the taints, conditions and workers that an uninstalled railkeeper has left (the chart runs this)
    CleanUp(clean_up::Args),
    /// Drive a pod's rails for a benchmark (the operator runs this)
    #[cfg(feature = "rdma")]
    Worker(worker::Args),
}

// Two threads are plenty, and the default would start one for each of a GPU server's hundreds of CPUs.
#[tokio::main(worker_threads = 2)]
async fn main() -> ExitCode {
    let result = match Cli::parse().command {
        Command::Topo(args) => topo::run(args).await,
        Command::Nodes(args) => nodes::run(args).await,
        Command::Top(args) => top::run(args).await,
        Command::Doctor(args) => doctor::run(args),
        #[cfg(feature = "rdma")]
        Command::Agent(args) => agent::run(args).await,
        Command::Operator(args) => operator::run(args).await,
        Command::CleanUp(args) => clean_up::run(args).await,
        Command::Completions(args) => completions::run(args),
        Command::Import(args) => import::run(args),
        Command::Qualify(args) => qualify::run(*args).await,
        Command::Report(args) => report::run(args).await,
        #[cfg(feature = "rdma")]
        Command::Bench(args) => bench::run(*args).await,
        #[cfg(feature = "rdma")]
        Command::Worker(args) => worker::run(args).await,
    };
    result.unwrap_or_else(|error| {
        // A reader such as `head` has seen all that it wants.
        if error.downcast_ref::<io::Error>().is_some_and(|error| error.kind() == io::ErrorKind::BrokenPipe) {
            return ExitCode::SUCCESS;
        }
        eprintln!("error: {error:#}");
        ExitCode::from(2)
    })
}

#[cfg(test)]
mod tests {
    use clap::CommandFactory;

    use super::*;

    #[test]
    fn the_help_of_every_command_has_an_example_that_it_accepts() {
        for command in Cli::command().get_subcommands() {
            let help = command.get_after_help().map(ToString::to_string).unwrap_or_default();
            let start = format!("railkeeper {}", command.get_name());
            // An example is indented, and two spaces part it from any remark.
            let indented = help.lines().filter(|line| line.starts_with(' '));
            let examples: Vec<&str> =
                indented.filter_map(|line| line[line.find(&start)?..].split("  ").next()).collect();
            assert!(!examples.is_empty(), "give `{start}` an example, in #[command(after_help)] on its Args");
            for example in examples {
                let words = example.split_whitespace().take_while(|word| !["|", ">"].contains(word));
                if let Err(error) = Cli::try_parse_from(words.map(|word| word.trim_matches(['\'', '"']))) {
                    panic!("{example}: {error}");
                }
            }
        }
    }
}
