//! `railkeeper doctor`: what keeps RDMA from working, or from running at full rate, here.

mod kubelet;

use std::{
    env,
    path::{Path, PathBuf},
    process::ExitCode,
};

use anyhow::Result;
use railkeeper_core::doctor::{self, Facts, Finding, Status};
use railkeeper_host::examine;
use serde_json::json;

use crate::output::{self, Format};

const EXAMPLES: &str = "\
Examples:
  sudo railkeeper doctor                       This host, and its kubelet
  kubectl exec POD -- railkeeper doctor        What a job's container has
  railkeeper doctor --from /host               The host, from a pod that mounts its root

It changes nothing, and sends nothing. It exits with 1 if a check fails, and with 0 if there are only warnings.";

#[derive(clap::Args)]
#[command(after_help = EXAMPLES)]
pub struct Args {
    /// Examine the host whose root is mounted here, or a captured root with sys/ in it
    #[arg(long, value_name = "DIR")]
    from: Option<PathBuf>,
    /// How to print it
    #[arg(short, long, value_enum, default_value_t, ignore_case = true)]
    output: Format,
}

pub fn run(Args { from, output }: Args) -> Result<ExitCode> {
    let root = from.as_deref().unwrap_or(Path::new("/"));
    // The kubelet sets this in every container.
    let in_pod = from.is_none() && env::var_os("KUBERNETES_SERVICE_HOST").is_some();
    let findings = doctor::examine(&Facts {
        in_pod,
        forced_gid: env::var("NCCL_IB_GID_INDEX").ok().and_then(|index| index.parse().ok()),
        kubelet: kubelet::policies(root).map(|policies| policies.map_err(|error| format!("{error:#}"))),
        ..examine::facts(root)?
    });
    match output {
        Format::Table => output::print(&render(&findings))?,
        Format::Json => output::print_json(&json!({"inPod": in_pod, "findings": findings}))?,
    }
    Ok(ExitCode::from(u8::from(findings.iter().any(|finding| finding.status == Status::Failed))))
}

fn render(findings: &[Finding]) -> String {
    let rows = findings.iter().map(|finding| {
        let fix = finding.fix.as_ref().map(|fix| format!("\nFix: {fix}")).unwrap_or_default();
        [format!("{:?}", finding.status), finding.check.to_owned(), finding.message.clone() + &fix]
    });
    output::table(&["STATUS", "CHECK", "FINDING"], rows)
}
