//! The log of a long-running command: one line for each event, as text with `key=value` fields or as JSON.

use std::{env, fmt, io};

use anyhow::{Context, Result, bail};
use k8s_openapi::jiff::Timestamp;
use serde_json::{Value, json};
use tracing::{
    Event, Level,
    field::{Field, Visit},
};
use tracing_subscriber::{
    FmtSubscriber,
    fmt::{FmtContext, FormatEvent, FormatFields, format::Writer},
    registry::LookupSpan,
};

const LEVEL: &str = "RAILKEEPER_LOG_LEVEL";
const FORMAT: &str = "RAILKEEPER_LOG_FORMAT";

pub fn start() -> Result<()> {
    let level = env::var(LEVEL).map_or(Ok(Level::INFO), |level| level.parse());
    let level = level.with_context(|| format!("cannot read {LEVEL}"))?;
    let log = FmtSubscriber::builder().with_writer(io::stderr).with_max_level(level);
    match env::var(FORMAT).map(|format| format.to_lowercase()).as_deref() {
        Err(_) | Ok("text") => log.with_target(false).init(),
        Ok("json") => log.event_format(Json).init(),
        Ok(other) => bail!("{FORMAT} is {other:?}: write text or json"),
    }
    Ok(())
}

struct Json;

impl<S, N> FormatEvent<S, N> for Json
where
    S: tracing::Subscriber + for<'a> LookupSpan<'a>,
    N: for<'a> FormatFields<'a> + 'static,
{
    fn format_event(&self, _: &FmtContext<'_, S, N>, mut out: Writer<'_>, event: &Event<'_>) -> fmt::Result {
        let mut line = Line(json!({"time": Timestamp::now(), "level": event.metadata().level().as_str()}));
        event.record(&mut line);
        writeln!(out, "{}", line.0)
    }
}

struct Line(Value);

impl Visit for Line {
    fn record_debug(&mut self, field: &Field, value: &dyn fmt::Debug) {
        self.record_str(field, &format!("{value:?}"));
    }

    fn record_str(&mut self, field: &Field, value: &str) {
        self.0[field.name()] = json!(value);
    }

    fn record_u64(&mut self, field: &Field, value: u64) {
        self.0[field.name()] = json!(value);
    }
}

#[cfg(test)]
mod tests {
    use std::{
        io::{Read, pipe},
        sync::Arc,
    };

    use super::*;

    #[test]
    fn an_event_is_one_line_of_json_whatever_its_text() {
        let (mut reader, writer) = pipe().unwrap();
        let log = FmtSubscriber::builder().with_writer(Arc::new(writer)).event_format(Json).finish();
        tracing::subscriber::with_default(log, || tracing::warn!(node = "a\"\nb", units = 2_usize, "x\ny"));
        let mut text = String::new();
        reader.read_to_string(&mut text).unwrap();
        let mut line: Value = text.lines().next().unwrap().parse().unwrap();
        assert!(line["time"].take().as_str().unwrap().parse::<Timestamp>().is_ok());
        assert_eq!(
            line,
            json!({"time": null, "level": "WARN", "message": "x\ny", "node": "a\"\nb", "units": 2})
        );
    }
}
