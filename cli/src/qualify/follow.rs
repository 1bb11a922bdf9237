//! Follows a RailBenchmark to its verdict, through times when the API server is away.

use std::{
    io::{IsTerminal, stderr},
    time::Duration,
};

use anyhow::{Context, Result, anyhow, bail};
use kube::{Api, Client};
use railkeeper_bench::Results;
use railkeeper_crds::{
    Phase, RailBenchmark,
    stored::{self, LoadError},
};
use tokio::time::{Instant, sleep, timeout};

use crate::{
    output::or_dash,
    report::{Run, printable},
};

const BETWEEN_LOOKS: Duration = Duration::from_secs(1);
const ANSWER_WITHIN: Duration = Duration::from_secs(30);
/// Long enough for an upgrade of the control plane. The benchmark goes on meanwhile.
const LONGEST_ABSENCE: Duration = Duration::from_secs(15 * 60);
/// An API server that has just started refuses everyone for a moment.
const MOST_REFUSALS: u32 = 5;
/// Of looks that find no status, which leaves time for an operator to restart.
const MOST_UNHEEDED: u32 = 180;
/// A log has a line for each phase, and otherwise one this often.
const BETWEEN_LINES: Duration = Duration::from_secs(30);
/// A longer line would wrap, and could not be erased.
const WIDEST_LINE: usize = 79;

#[derive(Debug)]
pub struct NoOperator;

impl std::fmt::Display for NoOperator {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        write!(f, "nothing took the RailBenchmark up in {MOST_UNHEEDED} s: is the operator running?")
    }
}

/// Tries again for up to `patience`, unless the API server has understood the request and will not have it.
pub async fn persist<T, F: Future<Output = kube::Result<T>>>(
    patience: Duration,
    attempt: impl Fn() -> F,
) -> Result<T> {
    let (began, mut refusals, mut has_said) = (Instant::now(), 0, false);
    loop {
        let (error, code) = match timeout(ANSWER_WITHIN, attempt()).await {
            Ok(Ok(answer)) => return Ok(answer),
            Ok(Err(kube::Error::Api(status))) => (anyhow!("{}", status.message), status.code),
            Ok(Err(error @ kube::Error::SerdeError(_))) => return Err(error.into()),
            Ok(Err(error)) => (anyhow!("the API server is away: {}", anyhow!(error).root_cause()), 503),
            Err(_) => (anyhow!("the API server does not answer"), 503),
        };
        match code {
            404 if refusals == MOST_REFUSALS => return Err(error.context("is railkeeper's chart installed?")),
            401 | 403 | 404 if refusals < MOST_REFUSALS => refusals += 1,
            408 | 429 | 500.. if began.elapsed() < patience => {
                if !std::mem::replace(&mut has_said, true) {
                    erase_progress();
                    eprintln!("Trying again for up to {} s, because {error}.", patience.as_secs());
                }
            }
            _ => return Err(error),
        }
        sleep(BETWEEN_LOOKS).await;
    }
}

pub fn erase_progress() {
    if stderr().is_terminal() {
        eprint!("\r\x1b[K");
    }
}

/// Shows progress on standard error meanwhile.
pub async fn until_verdict(client: &Client, name: &str) -> Result<(Run, Results)> {
    let waited = wait(client, name).await;
    erase_progress();
    let benchmark = waited?;
    let load = || async {
        match stored::load(client.clone(), &benchmark).await {
            Err(LoadError::Read(_, error)) if !matches!(&*error, kube::Error::Api(it) if it.code == 404) => {
                Err(*error)
            }
            loaded => Ok(loaded),
        }
    };
    let status = benchmark.status.clone().unwrap_or_default();
    let summary = || {
        format!(
            "RailBenchmark {name} ended as {} ({}), but its results cannot be read",
            or_dash(status.verdict),
            status.message
        )
    };
    let bytes = persist(LONGEST_ABSENCE, load).await.with_context(summary)?.with_context(summary)?;
    Ok((Run::of(&benchmark), Results::from_bytes(&bytes)?))
}

async fn wait(client: &Client, name: &str) -> Result<RailBenchmark> {
    let api = Api::<RailBenchmark>::all(client.clone());
    let lost =
        || format!("lost sight of RailBenchmark {name}. Follow it with `railkeeper report --wait {name}`");
    let (began, mut said) = (Instant::now(), None::<(Phase, Instant)>);
    let (mut unheeded, mut absences) = (0, 0);
    loop {
        match persist(LONGEST_ABSENCE, || api.get_opt(name)).await.with_context(lost)? {
            Some(benchmark) if benchmark.is_complete() => return Ok(benchmark),
            Some(RailBenchmark { status: Some(status), .. }) => {
                absences = 0;
                let seconds = began.elapsed().as_secs();
                let clock = format!("{}:{:02}:{:02}", seconds / 3600, seconds / 60 % 60, seconds % 60);
                let line = printable(&format!("{clock} {:?}: {}", status.phase, status.message));
                if stderr().is_terminal() {
                    erase_progress();
                    eprint!("{line:.WIDEST_LINE$}");
                } else if said
                    .is_none_or(|(phase, then)| phase != status.phase || then.elapsed() >= BETWEEN_LINES)
                {
                    eprintln!("{line}");
                    said = Some((status.phase, Instant::now()));
                }
            }
            Some(_) if unheeded == MOST_UNHEEDED => bail!(NoOperator),
            Some(_) => unheeded += 1,
            // One that has just started does not know its custom resources yet.
            None if absences < MOST_REFUSALS => absences += 1,
            None => bail!("RailBenchmark {name} was deleted before it had a verdict"),
        }
        sleep(BETWEEN_LOOKS).await;
    }
}

#[cfg(test)]
mod tests {
    use std::cell::Cell;

    use kube::core::Status;

    use super::*;

    /// What comes of these answers, after which all is well, and how many were asked for.
    async fn after(codes: &[u16]) -> (bool, usize) {
        let asked = Cell::new(0);
        let attempt = || async {
            let code = codes.get(asked.replace(asked.get() + 1));
            code.map_or(Ok(()), |code| {
                Err(kube::Error::Api(Status::failure("no", "No").with_code(*code).boxed()))
            })
        };
        (persist(Duration::from_secs(60), attempt).await.is_ok(), asked.get())
    }

    #[tokio::test(start_paused = true)]
    async fn an_absence_is_waited_out_and_a_refusal_or_a_mistake_is_not() {
        assert_eq!(after(&[503, 503, 429, 403, 401, 404]).await, (true, 7));
        assert_eq!(after(&[503; 100]).await, (false, 61));
        assert_eq!(after(&[403; 100]).await, (false, 6));
        assert_eq!(after(&[422]).await, (false, 1));
    }
}
