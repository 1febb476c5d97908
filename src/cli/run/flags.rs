//! The flags of `spadger run`. Those that GNU parallel has too mean what they mean there.

use std::ffi::{OsStr, OsString};
use std::os::unix::ffi::OsStrExt;

use spadger_core::Span;
use spadger_link::Timeouts;
use spadger_run::{
    Halt, HandlerChoice, InputMode, JobLogFile, Jobs, ProgressMode, Resume, Settings,
};
use spadger_wire::{HandlerProtocol, Order};

use super::file_flags::FileArgs;
use super::input_flags::InputArgs;
use super::output_flags::OutputArgs;
use super::parsers;
use super::replacement_flags::ReplacementArgs;
use crate::cli::failure::{Failure, Fallible};
use crate::cli::hosts::HostArgs;
use crate::cli::network_flags::NetworkArgs;
use crate::cli::sharing::SharingArgs;
use crate::cli::values;

const WAIT_FOR_WORKER: Span = Span::secs(5);
const NOT_FOR_HANDLERS: [&str; 10] = [
    "quote",
    "workdir",
    "env",
    "nice",
    "blocks",
    "retry_failed",
    "transferfile",
    "transfer",
    "return",
    "trc",
];

#[derive(Debug, clap::Args)]
#[command(
    args_override_self = true,
    override_usage = "spadger run [OPTIONS] [COMMAND]... [::: VALUE... | :::: FILE...]...",
    after_help = "Replacement strings:
  {}   the value            {.}   without its extension    {/}  its last part
  {//} its folder           {/.}  the last part's stem     {#}  the task's number
  {2}  the second value, also as {2.}, {-1} or {name}      {%}  the task's slot
They also work in --workdir, --tagstring, --results and the names of each task's files, and in the
values of --require, --exclude and --prefer.

Examples:
  find . -name '*.png' | spadger run optipng {}
  spadger run -k 'gzip -c {} | wc -c' ::: *.log
  spadger run --csv --header : align {sample} {reads} :::: samples.csv
  zcat big.gz | spadger run --pipe --block 10M awk /error/
  spadger run -S node1,node2,node3 ./simulate ::: {1..1000}
  spadger run --connect HOST:7400 --basefile fit.sh --trc {}.out ./fit.sh ::: *.dat
  spadger run --framed-handler score='python3 score.py' < rows.txt

The exit status is the number of failed tasks, 101 for over 100, and 255 for any other error."
)]
pub(in crate::cli) struct RunArgs {
    /// The command, and then lists of values. Without a replacement string, the value is added at
    /// the end. Without a command, each value is one. :::+ and ::::+ link a list to the one before
    #[arg(value_name = "COMMAND", trailing_var_arg = true)]
    words: Vec<OsString>,
    /// Call a warm handler with each value, instead of running a command. Workers start it with this
    /// shell command, and it speaks on descriptors 3 and 4
    #[arg(long, value_name = "NAME=COMMAND", value_parser = values::handler,
        conflicts_with_all = NOT_FOR_HANDLERS, conflicts_with = "handler")]
    framed_handler: Option<(String, String)>,
    /// Call the workers' own handler of this name. With a COMMAND, start one that speaks in lines
    #[arg(long, value_name = "NAME[=COMMAND]", value_parser = parsers::handler, conflicts_with_all = NOT_FOR_HANDLERS)]
    handler: Option<HandlerChoice>,

    /// Take the command's words as they are, rather than as a line for the shell
    #[arg(short, long)]
    quote: bool,
    /// Does nothing, so that scripts for GNU parallel can keep it
    #[arg(long, aliases = ["willcite", "nn", "nonotice", "no-notice", "gnu", "plain"], hide_short_help = true)]
    will_cite: bool,
    #[command(flatten)]
    input: InputArgs,
    #[command(flatten)]
    replacements: ReplacementArgs,

    /// Tasks at once: N, +N or -N beside the cores or the fleet's slots, N% of them, or 0 for 256.
    /// With -S, it is for each host [default: 100%]
    #[arg(short, long, visible_short_alias = 'P', aliases = ["max-procs", "maxprocs"], value_name = "N",
        allow_hyphen_values = true, value_parser = parsers::jobs, help_heading = "Running")]
    jobs: Option<Jobs>,
    /// Start tasks at least this far apart: seconds, or a time such as 500ms
    #[arg(long, value_name = "T", value_parser = parsers::delay, help_heading = "Running")]
    delay: Option<Span>,
    /// Run commands at this niceness, up to 19
    #[arg(long, value_name = "N", allow_hyphen_values = true, value_parser = clap::value_parser!(i8).range(-20..=19), help_heading = "Running")]
    nice: Option<i8>,
    /// Attempts in all, for a task that fails, times out or is lost
    #[arg(long, value_name = "N", default_value_t = 1, value_parser = values::count::<256>, help_heading = "Running")]
    retries: u32,
    /// Send a handler's calls only to free slots. Short calls are slower, but a worker that dies
    /// loses fewer
    #[arg(long, help_heading = "Running")]
    no_prefetch: bool,
    /// On a shared fleet: least-served, to share the slots with other runs, or oldest, to queue
    /// behind the older ones that ask for that too
    #[arg(long, value_name = "ORDER", default_value = "least-served", help_heading = "Running")]
    order: Order,
    /// Stop an attempt after this many seconds, or a time such as 500ms or 1h30m
    #[arg(long, value_name = "T", value_parser = parsers::timeout, help_heading = "Running")]
    timeout: Option<Span>,
    /// Stop early: now,fail=1 or soon,fail=20%, and likewise with success or done
    #[arg(
        long,
        aliases = ["halt-on-error", "haltonerror"],
        value_name = "WHEN",
        default_value = "never",
        help_heading = "Running"
    )]
    halt: Halt,
    /// Run in this folder, which is made if need be. `.` is the current one, also on other hosts,
    /// and `...` a scratch folder
    #[arg(long, aliases = ["wd", "work-dir"], value_name = "DIR", help_heading = "Running")]
    workdir: Option<OsString>,
    /// Give each command this variable or bash function of yours, or set NAME=VALUE
    #[arg(long, value_name = "NAME", help_heading = "Running")]
    env: Vec<OsString>,
    /// Print the commands, and run none
    #[arg(long, aliases = ["dryrun", "dr"], help_heading = "Running")]
    pub(in crate::cli) dry_run: bool,

    #[command(flatten)]
    files: FileArgs,
    #[command(flatten)]
    output: OutputArgs,

    /// Log each task that ends. An earlier log is kept as FILE.~1~, and +FILE adds to it
    #[arg(long, alias = "jl", value_name = "FILE", help_heading = "Job log")]
    joblog: Option<OsString>,
    /// Run only the tasks that are not in the job log or, without one, in --results
    #[arg(long, help_heading = "Job log")]
    resume: bool,
    /// As --resume, and also run the tasks that failed
    #[arg(long, alias = "resumefailed", help_heading = "Job log")]
    resume_failed: bool,
    /// Run the job log's failed commands again, as it has them. Any command and input are not used
    #[arg(long, alias = "retryfailed", requires = "joblog", conflicts_with_all = ["resume", "resume_failed", "blocks"], help_heading = "Job log")]
    retry_failed: bool,

    /// Run on this fleet, through any of its schedulers [default: on this machine]
    #[arg(long, env = "SPADGER_CONNECT", value_name = "ADDRS", value_delimiter = ',', value_parser = values::ConnectAddress(std::convert::identity), help_heading = "Fleet")]
    connect: Vec<Option<String>>,
    /// What `spadger jobs` calls this job [default: the program's name, without its arguments]
    #[arg(long, value_name = "TEXT", value_parser = parsers::job_name, help_heading = "Fleet")]
    pub(in crate::cli) name: Option<String>,
    /// How long a task waits while the fleet has no worker that could run it [default: 5s, or for
    /// ever if it is stored on a fleet]
    #[arg(long, value_name = "T", help_heading = "Fleet")]
    pub(in crate::cli) wait_for_worker: Option<Span>,
    /// How long a scheduler may be silent before its tasks move to another
    #[arg(long, env = "SPADGER_FAILOVER_TIMEOUT", value_name = "T", default_value_t = Timeouts::DEFAULT.failover,
        value_parser = values::failover_timeout, help_heading = "Fleet")]
    pub(in crate::cli) failover_timeout: Span,
    #[command(flatten)]
    pub(in crate::cli) hosts: HostArgs,
    #[command(flatten)]
    sharing: SharingArgs,
    #[command(flatten)]
    pub(in crate::cli) network: NetworkArgs,
}

impl RunArgs {
    pub(in crate::cli) fn settings(&self) -> Fallible<Settings> {
        self.hosts.check_alone(&self.named_schedulers())?;
        let (command, sources) = self.input.command_and_sources(&self.words)?;
        let framed = self.framed_handler.clone().map(|(name, command)| HandlerChoice {
            name,
            command: Some((command, HandlerProtocol::Frames)),
        });
        let handler = framed.or_else(|| self.handler.clone());
        let mut input = if self.retry_failed { InputMode::Failures } else { self.input.input()? };
        if let InputMode::Values(values) = &mut input {
            values.allows_long = handler.is_some();
        }
        let output = self.output.settings()?;
        let resume = self.resume();
        if resume.is_some() && self.joblog.is_none() && output.results.is_none() {
            return Err(Failure::usage("--resume needs --joblog or --results"));
        }
        let is_shuffled =
            matches!(&input, InputMode::Values(values) if values.shuffle && values.batch.is_some());
        if resume.is_some() && is_shuffled {
            return Err(Failure::usage(
                "--shuf gives each command other values, so it cannot resume: shuffle the input once, into a file",
            ));
        }
        if !self.sharing.resource.is_empty() && !self.schedulers().is_empty() {
            return Err(Failure::usage(
                "--resource is for a local run: a fleet's workers declare their own",
            ));
        }
        Ok(Settings {
            command,
            quote: self.quote,
            spellings: self.replacements.spellings(&self.words)?,
            handler,
            sources,
            input,
            remote: self.hosts.any() || !self.schedulers().is_empty(),
            jobs: self.jobs,
            delay: self.delay.filter(|&delay| delay > Span::ZERO).map(Into::into),
            niceness: self.nice,
            // As in GNU parallel, the flag counts the first attempt too.
            retries: (self.retries - 1) as u8,
            prefetch: !self.no_prefetch,
            order: self.order,
            timeout: self.timeout.map(Into::into),
            wait_for_worker: self.wait_for_worker.unwrap_or(WAIT_FOR_WORKER).into(),
            halt: self.halt,
            workdir: self.workdir.clone(),
            files: self.files.settings(),
            env: self.env.clone(),
            needs: self.sharing.needs(),
            resource_needs: self.sharing.need.clone(),
            resources: self.sharing.resource.clone(),
            priority: self.sharing.priority.unwrap_or(0),
            preemptible: self.sharing.preemptible,
            dry_run: self.dry_run,
            output,
            tmpdir: self.output.tmpdir.clone(),
            joblog: self.joblog.as_deref().map(joblog),
            resume,
        })
    }

    /// How many of the last words of the command line are lists of values, given its `settings`.
    pub(in crate::cli) fn list_words(&self, settings: &Settings) -> usize {
        self.words.len() - settings.command.len()
    }

    /// The addresses of the fleet to run on. Without any, it is this machine or the hosts.
    pub(in crate::cli) fn schedulers(&self) -> Vec<String> {
        if self.hosts.any() { Vec::new() } else { self.named_schedulers() }
    }

    fn named_schedulers(&self) -> Vec<String> {
        self.connect.iter().flatten().cloned().collect()
    }

    pub(in crate::cli) fn progress(&self) -> ProgressMode {
        self.output.progress()
    }

    /// Whether it is to add to what an earlier run has recorded.
    pub(in crate::cli) fn continues(&self) -> bool {
        self.resume().is_some() || self.retry_failed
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
