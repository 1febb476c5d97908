//! What is checked against the flags' definitions: the released flags, and the man pages.

use std::{env, fs};

use clap::CommandFactory;

use super::Cli;

/// Each line is a command, and one way to give it a flag. It prints those that `--help` lists, for a
/// new release's sample.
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
            for spelling in all {
                let line = format!("{} {spelling}{value}", command.get_name());
                if !command.is_hide_set() && !flag.is_hide_set() {
                    println!("{line}");
                }
                spellings.push(line);
            }
        }
    }
    for release in ["0.1", "0.2", "0.3"] {
        let path = format!("{}/tests/released/{release}/flags.txt", env!("CARGO_MANIFEST_DIR"));
        for released in fs::read_to_string(path).unwrap().lines() {
            assert!(spellings.iter().any(|spelling| spelling == released), "{released} is gone");
        }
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
