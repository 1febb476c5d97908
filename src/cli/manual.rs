//! What is made from the flags' definitions: shell completions, and the package's man pages.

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

pub(super) fn completions(args: &CompletionsArgs) -> Fallible {
    let mut script = Vec::new();
    clap_complete::generate(args.shell, &mut Cli::command(), "spadger", &mut script);
    super::print(&String::from_utf8_lossy(&script))?;
    Ok(SUCCESS)
}

#[cfg(test)]
mod tests {
    use std::{env, fs};

    use super::*;

    /// Each line is a command, and one way to give it a flag.
    #[test]
    fn every_released_flag_stands() {
        let mut spellings = Vec::new();
        for command in Cli::command().get_subcommands() {
            for flag in command.get_arguments() {
                let longs =
                    flag.get_long().into_iter().chain(flag.get_all_aliases().unwrap_or_default());
                let shorts = flag
                    .get_short()
                    .into_iter()
                    .chain(flag.get_all_short_aliases().unwrap_or_default());
                let all = (longs.map(|long| format!("--{long}")))
                    .chain(shorts.map(|short| format!("-{short}")))
                    .chain(flag.get_env().map(|name| format!("${}", name.display())));
                let value = if flag.get_action().takes_values() { " VALUE" } else { "" };
                spellings.extend(
                    all.map(|spelling| format!("{} {spelling}{value}", command.get_name())),
                );
            }
        }
        for released in include_str!("../../tests/released/0.1/flags.txt").lines() {
            assert!(spellings.iter().any(|spelling| spelling == released), "{released} is gone");
        }
    }

    /// They are committed, so that a bare `cargo deb` finds them.
    #[test]
    fn the_man_pages_match_the_flags() {
        let mut top = Cli::command().disable_help_subcommand(true);
        top.build();
        for command in top.get_subcommands().chain([&top]) {
            let page = clap_mangen::Man::new(command.clone()).source("Spadger");
            let path =
                format!("{}/deploy/debian/man/{}", env!("CARGO_MANIFEST_DIR"), page.get_filename());
            let mut text = Vec::new();
            page.render(&mut text).unwrap();
            if env::var_os("REWRITE").is_some() {
                fs::write(&path, &text).unwrap();
            }
            assert!(
                fs::read(&path).is_ok_and(|saved| saved == text),
                "{path} is out of date: test again with REWRITE=1"
            );
        }
    }
}
