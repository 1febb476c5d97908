//! The flags of `spadger run`. Those that GNU parallel has too mean what they mean there.

use std::ffi::{OsStr, OsString};
use std::os::unix::ffi::OsStrExt;
use std::path::PathBuf;

use spadger_link::Timeouts;
use spadger_protocol::{Span, limits};
use spadger_run::{Halt, Handler, JobLogFile, Resume, Settings, Source};
use spadger_runtime::cores;

use crate::cli::failure::{Failure, Fallible};
use crate::cli::keys::NetworkArgs;
use crate::cli::sharing::SharingArgs;
use crate::cli::values;

/// What `-j 0` stands for.
const MANY: u32 = 256;

#[derive(Debug, clap::Args)]
#[command(
    args_override_self = true,
    override_usage = "spadger run [OPTIONS] [COMMAND]... [::: VALUE... | :::: FILE...]...",
    after_help = "Replacement strings:
  {}   the value            {.}   without its extension    {/}  its last part
  {//} its folder           {/.}  the last part's stem     {#}  the task's number
  {2}  the second source's value, also as {2.}, {2/}...
They also work in --workdir, and in the values of --require and --prefer.

Examples:
  find . -name '*.png' | spadger run optipng {}
  spadger run -k 'gzip -c {} | wc -c' ::: *.log
  spadger run --handler score='python3 score.py' < rows.txt

The exit status is the number of failed tasks, 101 for over 100, and 255 for any other error."
)]
pub(in crate::cli) struct Args {
    /// The command, and then lists of values. Without a replacement string, the value is added at
    /// the end. Without a command, each value is one
    #[arg(value_name = "COMMAND", trailing_var_arg = true)]
    words: Vec<OsString>,
    /// Call a warm handler with each value, instead of running a command. Without --connect, give
    /// its COMMAND
    #[arg(long, value_name = "NAME[=COMMAND]", value_parser = handler, conflicts_with_all = ["quote", "workdir", "env"])]
    handler: Option<Handler>,

    /// Read values from this file, or `-`. Several sources give every combination
    #[arg(short, long, value_name = "FILE", help_heading = "Input")]
    arg_file: Vec<PathBuf>,
    /// Values end in NUL, not in a newline
    #[arg(short = '0', long, help_heading = "Input")]
    null: bool,
    /// Take the command's words as they are, rather than as a line for the shell
    #[arg(short, long, help_heading = "Input")]
    quote: bool,

    /// Tasks at once: N, +N or -N beside the cores, N% of them, or 0 for 256 [default: one for each
    /// core, or all that the fleet can run]
    #[arg(short, long, short_alias = 'P', value_name = "N", allow_hyphen_values = true, value_parser = jobs, help_heading = "Running")]
    jobs: Option<u32>,
    /// Attempts in all, for a task that fails, times out or is lost
    #[arg(long, value_name = "N", default_value_t = 1, value_parser = values::count::<256>, help_heading = "Running")]
    retries: u32,
    /// Send a handler's calls only to free slots. Short calls are slower, but a worker that dies
    /// loses fewer
    #[arg(long, help_heading = "Running")]
    no_prefetch: bool,
    /// Stop an attempt after this many seconds, or a time such as 500ms or 1h30m
    #[arg(long, value_name = "T", value_parser = seconds, help_heading = "Running")]
    timeout: Option<Span>,
    /// Stop early: now,fail=1 or soon,fail=20%, and likewise with success or done
    #[arg(
        long,
        alias = "halt-on-error",
        value_name = "WHEN",
        default_value = "never",
        help_heading = "Running"
    )]
    halt: Halt,
    /// Run in this folder, which is made if need be. `.` is the current one, also on other hosts
    #[arg(long, alias = "wd", value_name = "DIR", help_heading = "Running")]
    workdir: Option<OsString>,
    /// Give each command this variable or bash function of yours, or set NAME=VALUE
    #[arg(long, value_name = "NAME", help_heading = "Running")]
    env: Vec<OsString>,
    /// Print the commands, and run none
    #[arg(long, alias = "dryrun", help_heading = "Running")]
    pub(super) dry_run: bool,

    /// Print outputs in the order of the input
    #[arg(short, long, help_heading = "Output")]
    keep_order: bool,
    /// Put the task's values and a tab before each line
    #[arg(long, help_heading = "Output")]
    tag: bool,
    /// Write a line of JSON for each task. `-` prints those instead of the outputs
    #[arg(long, value_name = "FILE", help_heading = "Output")]
    json: Option<PathBuf>,
    /// Log each task that ends. +FILE adds to the log
    #[arg(long, value_name = "FILE", help_heading = "Output")]
    joblog: Option<OsString>,
    /// Run only the tasks that are not in the job log
    #[arg(long, requires = "joblog", help_heading = "Output")]
    resume: bool,
    /// Run only the tasks that are not in the job log, or that failed
    #[arg(long, requires = "joblog", help_heading = "Output")]
    resume_failed: bool,
    /// Show no progress bar on a terminal
    #[arg(long, help_heading = "Output")]
    pub(super) no_progress: bool,

    /// Run on this fleet, through any of its schedulers [default: on this machine]
    #[arg(long, env = "SPADGER_CONNECT", value_name = "ADDRS", value_delimiter = ',', value_parser = values::address, help_heading = "Fleet")]
    pub(super) connect: Vec<String>,
    /// How long a task waits while the fleet has no worker that could run it
    #[arg(long, value_name = "T", default_value = "5s", help_heading = "Fleet")]
    wait_for_worker: Span,
    /// How long a scheduler may be silent before its tasks move to another
    #[arg(long, env = "SPADGER_FAILOVER_TIMEOUT", value_name = "T", default_value_t = Timeouts::DEFAULT.failover,
        value_parser = values::failover_timeout, help_heading = "Fleet")]
    pub(super) failover_timeout: Span,
    #[command(flatten)]
    sharing: SharingArgs,
    #[command(flatten)]
    pub(super) network: NetworkArgs,
}

impl Args {
    pub(super) fn settings(&self) -> Fallible<Settings> {
        let (command, sources) = self.command_and_sources()?;
        Ok(Settings {
            command,
            quote: self.quote,
            handler: self.handler.clone(),
            sources,
            null: self.null,
            remote: !self.connect.is_empty(),
            jobs: self.jobs,
            // As in GNU parallel, the flag counts the first attempt too.
            retries: (self.retries - 1) as u8,
            prefetch: !self.no_prefetch,
            timeout: self.timeout.map(Into::into),
            wait_for_worker: self.wait_for_worker.into(),
            halt: self.halt,
            workdir: self.workdir.clone(),
            env: self.env.clone(),
            needs: self.sharing.needs(),
            priority: self.sharing.priority.unwrap_or(0),
            preemptible: self.sharing.preemptible,
            dry_run: self.dry_run,
            keep_order: self.keep_order,
            tag: self.tag,
            json: self.json.clone(),
            joblog: self.joblog.as_deref().map(joblog),
            resume: self.resume(),
        })
    }

    /// The command's words, and at least one source.
    fn command_and_sources(&self) -> Fallible<(Vec<Vec<u8>>, Vec<Source>)> {
        let mut sources: Vec<_> = self.arg_file.iter().cloned().map(Source::File).collect();
        let (mut command, mut marker) = (Vec::new(), None);
        for word in &self.words {
            match (word.as_bytes(), marker, sources.last_mut()) {
                (b":::+" | b"::::+", ..) => {
                    return Err(Failure::usage(format!(
                        "linking sources with {} is not supported",
                        word.display()
                    )));
                }
                (b"::::", ..) => marker = Some("::::"),
                (b":::", ..) => {
                    marker = Some(":::");
                    sources.push(Source::Values(Vec::new()));
                }
                (word, None, _) => command.push(word.to_vec()),
                (word, Some(":::"), Some(Source::Values(values))) => values.push(word.to_vec()),
                _ => sources.push(Source::File(word.into())),
            }
        }
        let stdin = Source::File("-".into());
        match sources.iter().filter(|&source| *source == stdin).count() {
            2.. => return Err(Failure::usage("standard input can be only one of the sources")),
            _ if sources.is_empty() => sources.push(stdin),
            _ => {}
        }
        Ok((command, sources))
    }

    fn resume(&self) -> Option<Resume> {
        if self.resume_failed {
            Some(Resume::Succeeded)
        } else {
            self.resume.then_some(Resume::Logged)
        }
    }
}

fn joblog(text: &OsStr) -> JobLogFile {
    match text.as_bytes().strip_prefix(b"+") {
        Some(path) => JobLogFile { path: OsStr::from_bytes(path).into(), append: true },
        None => JobLogFile { path: text.into(), append: false },
    }
}

fn handler(text: &str) -> Result<Handler, String> {
    if !text.contains('=') {
        return Ok(Handler { name: values::name(text)?, command: None });
    }
    let (name, command) = values::handler(text)?;
    Ok(Handler { name, command: Some(command) })
}

fn jobs(text: &str) -> Result<u32, String> {
    let (cores, number) =
        (cores() as f64, text.trim_end_matches('%').parse::<i32>().map(f64::from));
    let jobs = match number {
        Ok(0.0) if text == "0" => MANY.into(),
        Ok(percent) if text.ends_with('%') => (cores * percent / 100.0).ceil(),
        Ok(more) if text.starts_with(['+', '-']) => cores + more,
        Ok(jobs) => jobs,
        Err(_) => f64::INFINITY,
    };
    match jobs.max(1.0) as u32 {
        jobs @ ..=limits::SLOTS => Ok(jobs),
        _ => Err(format!("it must be N, +N, -N or N%, and come to at most {}", limits::SLOTS)),
    }
}

/// A bare number is seconds, and times with units add up.
fn seconds(text: &str) -> Result<Span, String> {
    if text.ends_with('%') {
        return Err("a timeout as a share of the median run time is not supported".into());
    }
    let (mut total, mut rest) = (Span::ZERO, text.trim());
    while !rest.is_empty() {
        let unit = rest.trim_start_matches(|c: char| !c.is_alphabetic());
        let (term, next) =
            rest.split_at(rest.len() - unit.trim_start_matches(char::is_alphabetic).len());
        total += if unit.is_empty() { format!("{term}s").parse() } else { term.parse() }?;
        rest = next;
    }
    Some(total).filter(|&total| total > Span::ZERO).ok_or("it must be longer than zero".into())
}
