//! `railkeeper clean-up`.

use std::process::ExitCode;

use anyhow::Result;

use crate::{cluster, logs};

#[derive(clap::Args)]
#[command(after_help = "Example:\n  railkeeper clean-up --namespace railkeeper")]
pub struct Args {
    /// Where railkeeper was installed
    #[arg(long, short, env = "POD_NAMESPACE")]
    namespace: String,
}

pub async fn run(Args { namespace }: Args) -> Result<ExitCode> {
    logs::start()?;
    railkeeper_operator::clean_up(cluster::connect().await?, &namespace).await?;
    Ok(ExitCode::SUCCESS)
}
