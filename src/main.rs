//! The `spadger` command.

#![allow(clippy::disallowed_methods, reason = "only the state machines go without a clock")]

mod cli;

fn main() -> std::process::ExitCode {
    cli::main()
}
