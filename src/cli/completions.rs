//! `spadger completions`: a script that completes the commands in a shell.

use clap::CommandFactory;
use clap_complete::Shell;

use super::Cli;
use super::failure::{Fallible, SUCCESS};

#[derive(Debug, clap::Args)]
#[command(after_help = "For bash, add this to ~/.bashrc:  eval \"$(spadger completions bash)\"")]
pub(super) struct CompletionsArgs {
    /// The shell to write a script for
    shell: Shell,
}

pub(super) fn run(args: &CompletionsArgs) -> Fallible {
    let mut script = Vec::new();
    clap_complete::generate(args.shell, &mut Cli::command(), "spadger", &mut script);
    super::print(&String::from_utf8_lossy(&script))?;
    Ok(SUCCESS)
}
