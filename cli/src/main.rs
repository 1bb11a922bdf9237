//! The `railkeeper` command: parses the arguments and hands over to one subcommand.

fn main() {}
