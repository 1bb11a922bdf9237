//! Runs the post-and-poll loop for a given number of messages against a queue in memory.
//!
//! `make bench SUITE=engine` counts its instructions under valgrind.

use railkeeper_core::benchmark::{Size, Test};

fn main() -> Result<(), Box<dyn std::error::Error>> {
    let iterations =
        std::env::args().nth(1).ok_or("give the number of messages on each queue pair")?.parse()?;
    let test = Test { iterations: Some(iterations), ..Test::default() };
    test.check()?;
    println!("{}", railkeeper_verbs::stream_in_memory(&test.traffic(Size(64)))?);
    Ok(())
}
