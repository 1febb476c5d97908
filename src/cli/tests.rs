//! What is checked against the flags' definitions: the released flags, and the man pages.

use std::{env, fs};

use clap::CommandFactory;

use super::Cli;

/// Each line is a command, and one way to give it a flag.
#[test]
fn every_released_flag_stands() {
    let mut spellings = Vec::new();
    let mut top = Cli::command();
    top.build();
    for command in top.get_subcommands() {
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
            spellings
                .extend(all.map(|spelling| format!("{} {spelling}{value}", command.get_name())));
        }
    }
    let releases = [
        include_str!("../../tests/released/0.1/flags.txt"),
        include_str!("../../tests/released/0.2/flags.txt"),
    ];
    for released in releases.into_iter().flat_map(str::lines) {
        assert!(spellings.iter().any(|spelling| spelling == released), "{released} is gone");
    }
}

/// They are committed, so that a bare `cargo deb` finds them.
#[test]
fn the_man_pages_match_the_flags() {
    let mut top = Cli::command().disable_help_subcommand(true);
    top.build();
    for command in top.get_subcommands().filter(|command| !command.is_hide_set()).chain([&top]) {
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
