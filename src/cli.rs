//! The command line: parsing, dispatch and exit statuses.

mod allocate;
mod bench;
mod cancel;
mod completions;
mod daemon;
mod drain;
mod execution_flags;
mod experiment;
mod failure;
mod files;
mod hosts;
mod http;
mod jobs;
mod keeper;
mod keygen;
mod logs;
mod metrics;
mod missing;
mod network_flags;
mod nodes;
mod observer;
mod rates;
mod report;
mod run;
mod scheduler;
mod sharing;
mod signals;
mod sim;
mod status;
mod stored;
mod survey;
#[cfg(test)]
mod tests;
mod top;
mod up;
mod values;
mod web;
mod worker;

use std::io::{self, Write};

use clap::error::ErrorKind;
use clap::{Parser, Subcommand};
use spadger_core::is_printable;
use spadger_os::invocation;

use self::failure::Fallible;

/// A decentralised scheduler for very short tasks. Start with `spadger bench`.
#[derive(Debug, Parser)]
#[command(name = "spadger", version, max_term_width = 100)]
struct Cli {
    #[command(subcommand)]
    command: CliCommand,
}

#[derive(Debug, Subcommand)]
// Only the chosen command's flags are built, so that `run` starts sooner.
#[command(defer = true)]
enum CliCommand {
    /// Fire synthetic load at a fleet, and show its latency histograms
    Bench(bench::BenchArgs),
    /// Run the same workloads in virtual time, on a fleet of any size
    Sim(sim::SimArgs),
    /// Run a command or a handler for each line of input, here or on a fleet
    Run(Box<run::RunArgs>),
    /// Store such a job, for a keeper to run while you are away
    Submit(Box<stored::submit::SubmitArgs>),
    /// Wait for stored jobs to end
    Wait(stored::wait::WaitArgs),
    /// Print what a stored job's tasks have printed
    Output(stored::results::OutputArgs),
    /// Bring back a stored job's returned files, results and log
    Fetch(stored::results::FetchArgs),
    /// Run a stored job's failed tasks again
    Retry(stored::orders::OrderArgs),
    /// Delete all that is stored of jobs that have ended
    Forget(stored::orders::OrderArgs),
    /// Run a fleet until interrupted, here or over ssh
    Up(up::UpArgs),
    /// Ask Slurm for workers while tasks wait, and give them back
    Allocate(Box<allocate::AllocateArgs>),
    /// Run one scheduler
    Scheduler(scheduler::SchedulerArgs),
    /// Run one worker
    Worker(worker::WorkerArgs),
    /// Run one keeper, which stores submitted jobs
    Keeper(keeper::KeeperArgs),
    #[command(hide = true)]
    LocalFleet(stored::local_fleet::LocalFleetArgs),
    #[command(hide = true)]
    Agent,
    /// Show a fleet's schedulers and workers
    Status(status::StatusArgs),
    /// List the jobs on a fleet or on this machine, and why they wait
    Jobs(jobs::JobsArgs),
    /// Stop jobs, and tell their clients
    Cancel(cancel::CancelArgs),
    /// Have workers finish their tasks and leave
    Drain(drain::DrainArgs),
    /// Watch a fleet's throughput, waits, tenants, jobs and workers
    Top(top::TopArgs),
    /// Watch a fleet and its jobs in a browser
    Web(web::WebArgs),
    /// Show where a job's time went, or show, merge, compare or convert saved reports
    Report(report::ReportArgs),
    /// Write a fleet key, a key that can only submit, or a key for workers
    Keygen(keygen::KeygenArgs),
    /// Print a script that completes these commands in your shell
    Completions(completions::CompletionsArgs),
}

/// Runs the command line, and returns its exit status.
pub fn main() -> u8 {
    let is = |name: &str| invocation::words().get(1).is_some_and(|command| command == name);
    let result = match Cli::try_parse_from(invocation::words()) {
        Ok(cli) => dispatch(cli.command),
        Err(help)
            if !help.use_stderr()
                || help.kind() == ErrorKind::DisplayHelpOnMissingArgumentOrSubcommand =>
        {
            help.exit()
        }
        Err(usage) if is("run") || is("submit") => Err(run::explain(usage)),
        Err(usage) => Err(usage.into()),
    };
    result.unwrap_or_else(|failure| {
        let status = failure.report();
        // The low statuses of these count failed tasks.
        if is("run") || is("wait") { spadger_run::ERROR_STATUS } else { status }
    })
}

fn dispatch(command: CliCommand) -> Fallible {
    spadger_os::file_limit::raise();
    let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build()?;
    let result = runtime.block_on(async {
        match command {
            CliCommand::Bench(args) => bench::run(args).await,
            CliCommand::Sim(args) => sim::run(args).await,
            CliCommand::Run(args) => run::run(*args).await,
            CliCommand::Submit(args) => stored::submit::run(*args).await,
            CliCommand::Wait(args) => stored::wait::run(args).await,
            CliCommand::Output(args) => stored::results::output(args).await,
            CliCommand::Fetch(args) => stored::results::fetch(args).await,
            CliCommand::Retry(args) => stored::orders::retry(args).await,
            CliCommand::Forget(args) => stored::orders::forget(args).await,
            CliCommand::Keeper(args) => keeper::run(args).await,
            CliCommand::LocalFleet(args) => stored::local_fleet::run(args).await,
            CliCommand::Agent => hosts::agent().await,
            CliCommand::Allocate(args) => allocate::run(*args).await,
            CliCommand::Up(args) => up::run(args).await,
            CliCommand::Scheduler(args) => scheduler::run(args).await,
            CliCommand::Worker(args) => worker::run(args).await,
            CliCommand::Status(args) => status::run(args).await,
            CliCommand::Jobs(args) => jobs::run(args).await,
            CliCommand::Cancel(args) => cancel::run(args).await,
            CliCommand::Drain(args) => drain::run(args).await,
            CliCommand::Top(args) => top::run(args).await,
            CliCommand::Web(args) => web::run(args).await,
            CliCommand::Report(args) => report::run(&args).await,
            CliCommand::Keygen(args) => keygen::run(&args),
            CliCommand::Completions(args) => completions::run(&args),
        }
    });
    logs::flush();
    runtime.shutdown_background();
    result
}

/// Prints a result. A reader that has closed the pipe wants no more, which is no error.
fn print(text: &str) -> io::Result<()> {
    let mut stdout = io::stdout().lock();
    match stdout.write_all(text.as_bytes()).and_then(|()| stdout.flush()) {
        Err(error) if error.kind() == io::ErrorKind::BrokenPipe => Ok(()),
        result => result,
    }
}

/// JSON that is safe on a terminal too. By itself, it escapes only the first 32 control characters.
fn to_json(result: &impl serde::Serialize) -> io::Result<String> {
    let mut json = String::new();
    for c in serde_json::to_string_pretty(result)?.chars() {
        if c == '\n' || is_printable(c) {
            json.push(c);
        } else {
            json += &format!("\\u{:04x}", u32::from(c));
        }
    }
    Ok(json + "\n")
}

/// Tells the user something that is not a result. There is nowhere to report a failure to.
fn note(text: &str) {
    let _ = writeln!(io::stderr(), "{text}");
}

/// `text` as one word of a command line that the user can paste.
///
/// Addresses, lists and flags such as `--load=50%,80%` are safe, and read better, without quotes.
fn shell_word(text: &str) -> String {
    let is_plain = |c: char| c.is_ascii_alphanumeric() || "/._-:,=%".contains(c);
    if !text.is_empty() && text.chars().all(is_plain) {
        return text.into();
    }
    String::from_utf8_lossy(&spadger_run::quote(text.as_bytes())).into_owned()
}
