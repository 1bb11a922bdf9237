//! `railkeeper qualify`: creates a RailBenchmark, follows it, and exits with its verdict.

mod flags;
pub mod follow;
mod selector;

use std::{process::ExitCode, time::Duration};

use anyhow::{Context, Result, anyhow, bail};
use k8s_openapi::jiff::Timestamp;
use kube::{
    Api, Client, ResourceExt,
    api::{DeleteParams, PostParams},
};
use railkeeper_bench::Results;
use railkeeper_core::benchmark::{Cause, Span};
use railkeeper_crds::RailBenchmark;
use tokio::{
    signal::unix::{SignalKind, signal},
    time::{sleep, timeout},
};

use self::{flags::Flags, follow::persist};
use crate::{
    cluster, output,
    report::{Format, Outputs, Run},
};

/// A wrong address looks just like an API server that is away, and should not keep anyone long.
const CREATE_WITHIN: Duration = Duration::from_secs(30);
/// A pod has 30 s between SIGTERM and SIGKILL.
const DELETE_WITHIN: Duration = Duration::from_secs(20);

const EXAMPLES: &str = "\
Exits with 0 if the nodes passed, 1 if something failed, and 2 if the run was inconclusive or could not be done.
Ctrl-C, SIGTERM and --timeout delete the RailBenchmark, which stops its traffic.

Examples:
  railkeeper qualify --selector rack=12 --html rack-12.html
  railkeeper qualify --selector pool=new --soak 24h --junit results.xml
  railkeeper qualify --all-pairs --latency --ibnetdiscover fabric.txt";

#[derive(clap::Args)]
#[command(after_help = EXAMPLES)]
pub struct Args {
    #[command(flatten)]
    flags: Flags,
    /// The RailBenchmark's name [default: qualify, the time, and a few digits]
    #[arg(long, help_heading = "The run")]
    name: Option<String>,
    /// Give up if there is no verdict by then, such as 30m
    #[arg(long, value_name = "TIME", help_heading = "The run")]
    timeout: Option<Span>,
    /// Print the RailBenchmark, and create nothing
    #[arg(long, help_heading = "The run")]
    dry_run: bool,
    #[command(flatten)]
    outputs: Outputs,
}

pub async fn run(args: Args) -> Result<ExitCode> {
    let now = Timestamp::now();
    let fresh =
        || format!("qualify-{}-{:04x}", now.strftime("%Y%m%d-%H%M%S"), now.subsec_microsecond() & 0xffff);
    let name = args.name.clone().unwrap_or_else(fresh);
    let benchmark = args.flags.spec().map(|spec| RailBenchmark::new(&name, spec));
    if args.dry_run {
        match args.outputs.output {
            Format::Json => output::print_json(&benchmark?)?,
            _ => output::print(&serde_saphyr::to_string(&benchmark?)?)?,
        }
        return Ok(ExitCode::SUCCESS);
    }
    args.outputs.claim_files()?;
    match async { conduct(&benchmark?, args.timeout).await }.await {
        Ok((run, results)) => args.outputs.give(&run, &results),
        Err(error) => {
            // A pipeline reads its reports however the run ended.
            let results = Results::nothing(Cause::SetupFailed, format!("{error:#}"));
            args.outputs.write_files(&Run { name, ..Run::default() }, &results).and(Err(error))
        }
    }
}

async fn conduct(benchmark: &RailBenchmark, limit: Option<Span>) -> Result<(Run, Results)> {
    let (name, client) = (benchmark.name_any(), cluster::connect().await?);
    let (mut terminate, mut interrupt) = (signal(SignalKind::terminate())?, signal(SignalKind::interrupt())?);
    let mut signalled = async || {
        tokio::select! {
            _ = terminate.recv() => {}
            _ = interrupt.recv() => {}
        }
    };
    let mut is_ours = false;
    let work = async {
        create(&client, benchmark, &mut is_ours).await?;
        eprintln!("Created RailBenchmark {name}.");
        follow::until_verdict(&client, &name).await
    };
    let why = tokio::select! {
        ended = work => match ended {
            // It would otherwise start by surprise, whenever an operator turned up.
            Err(error) if error.is::<follow::NoOperator>() => error,
            ended => return ended,
        },
        () = signalled() => anyhow!("interrupted"),
        () = sleep(limit.map_or(Duration::MAX, |limit| limit.0)) => {
            anyhow!("there was no verdict within {}", output::or_dash(limit))
        }
    };
    follow::erase_progress();
    if !is_ours {
        return Err(why);
    }
    tokio::select! {
        Ok(Ok(())) = timeout(DELETE_WITHIN, delete(&client, &name)) => eprintln!("Deleted RailBenchmark {name}."),
        () = async { _ = timeout(DELETE_WITHIN, signalled()).await } => {
            eprintln!("RailBenchmark {name} may still be running. Stop it with: kubectl delete railbenchmark {name}");
        }
    }
    Err(why)
}

/// `is_ours` says whether something of that name may exist because of this call, even if it is cut short.
async fn create(client: &Client, benchmark: &RailBenchmark, is_ours: &mut bool) -> Result<()> {
    let (api, name) = (Api::<RailBenchmark>::all(client.clone()), benchmark.name_any());
    let cannot = || format!("cannot create RailBenchmark {name}");
    if persist(CREATE_WITHIN, || api.get_opt(&name)).await.with_context(cannot)?.is_some() {
        bail!(
            "there is already a RailBenchmark {name}: delete it, or follow it with `railkeeper report --wait {name}`"
        );
    }
    *is_ours = true;
    let attempt = || async {
        match api.create(&PostParams::default(), benchmark).await {
            // An earlier attempt got through, and its answer did not.
            Err(kube::Error::Api(status)) if status.code == 409 => {
                if api.get(&name).await?.spec == benchmark.spec {
                    Ok(())
                } else {
                    Err(kube::Error::Api(status))
                }
            }
            created => created.map(drop),
        }
    };
    persist(CREATE_WITHIN, attempt).await.with_context(cannot)
}

async fn delete(client: &Client, name: &str) -> Result<()> {
    let api = Api::<RailBenchmark>::all(client.clone());
    let attempt = || async {
        match api.delete(name, &DeleteParams::default()).await {
            Err(kube::Error::Api(status)) if status.code == 404 => Ok(()),
            deleted => deleted.map(drop),
        }
    };
    persist(DELETE_WITHIN, attempt).await
}
