//! The log of a long-running command: one line for each event, as text with `key=value` fields or as JSON.

use std::{env, io};

use anyhow::{Context, Result, bail};
use tracing::Level;
use tracing_subscriber::FmtSubscriber;

const LEVEL: &str = "RAILKEEPER_LOG_LEVEL";
const FORMAT: &str = "RAILKEEPER_LOG_FORMAT";

pub fn start() -> Result<()> {
    let level = env::var(LEVEL).map_or(Ok(Level::INFO), |level| level.parse());
    let level = level.with_context(|| format!("cannot read {LEVEL}"))?;
    let log = FmtSubscriber::builder().with_writer(io::stderr).with_max_level(level).with_target(false);
    match env::var(FORMAT).map(|format| format.to_lowercase()).as_deref() {
        Err(_) | Ok("text") => log.init(),
        Ok("json") => log.json().flatten_event(true).init(),
        Ok(other) => bail!("{FORMAT} is {other:?}: write text or json"),
    }
    Ok(())
}
