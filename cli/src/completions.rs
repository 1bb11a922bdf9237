//! `railkeeper completions`: a script with which a shell completes commands and flags.

use std::process::ExitCode;

use anyhow::Result;
use clap::CommandFactory;
use clap_complete::Shell;

use crate::{Cli, output};

#[derive(clap::Args)]
#[command(after_help = "Examples:
  railkeeper completions bash > ~/.local/share/bash-completion/completions/railkeeper
  railkeeper completions zsh > \"${fpath[1]}/_railkeeper\"
  railkeeper completions fish > ~/.config/fish/completions/railkeeper.fish")]
pub struct Args {
    /// The shell to write the script for
    #[arg(ignore_case = true)]
    shell: Shell,
}

pub fn run(Args { shell }: Args) -> Result<ExitCode> {
    output::print(&script(shell)?)?;
    Ok(ExitCode::SUCCESS)
}

fn script(shell: Shell) -> Result<String> {
    let mut script = Vec::new();
    clap_complete::generate(shell, &mut Cli::command(), "railkeeper", &mut script);
    Ok(String::from_utf8(script)?)
}

#[cfg(test)]
mod tests {
    use std::{
        io::Write,
        process::{Command, Stdio},
    };

    use super::*;

    #[test]
    fn bash_completes_a_command_and_its_flags() {
        let questions = r#"
            COMP_WORDS=(railkeeper imp) COMP_CWORD=1; _railkeeper railkeeper imp railkeeper; echo "${COMPREPLY[@]}"
            COMP_WORDS=(railkeeper import --pri) COMP_CWORD=2; _railkeeper railkeeper --pri import; echo "${COMPREPLY[@]}"
        "#;
        let mut bash = Command::new("bash").stdin(Stdio::piped()).stdout(Stdio::piped()).spawn().unwrap();
        bash.stdin.take().unwrap().write_all((script(Shell::Bash).unwrap() + questions).as_bytes()).unwrap();
        assert_eq!(
            String::from_utf8(bash.wait_with_output().unwrap().stdout).unwrap(),
            "import\n--priority\n"
        );
    }
}
