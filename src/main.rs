//! The `spadger` command.

fn main() -> std::process::ExitCode {
    spadger::cli::main().into()
}
