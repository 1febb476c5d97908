//! What the user asks for. `docs/tasks.md` explains the flag behind each setting.

use std::ffi::OsString;
use std::path::PathBuf;
use std::time::Duration;

use spadger_protocol::{Needs, Priority};

use crate::{Halt, Source};

/// What to run, and what to do with the outcomes.
#[derive(Debug)]
pub struct Settings {
    /// The command's words. Without any, each value is a command.
    pub command: Vec<Vec<u8>>,
    /// Whether those words are literal, rather than a line for the shell.
    pub quote: bool,
    /// What to call instead of running a command.
    pub handler: Option<Handler>,
    /// Where values come from. There is at least one.
    pub sources: Vec<Source>,
    /// Whether values end in NUL, rather than in a newline.
    pub null: bool,

    /// Whether the fleet is running elsewhere, rather than in this process.
    pub remote: bool,
    /// The most tasks at once.
    pub jobs: Option<u32>,
    /// Further attempts at a task that does not succeed.
    pub retries: u8,
    /// Whether workers may fetch tasks before a slot is free for them.
    pub prefetch: bool,
    /// How long an attempt may run.
    pub timeout: Option<Duration>,
    /// How long a task waits while a remote fleet has no worker that could run it.
    pub wait_for_worker: Duration,
    /// When to stop early.
    pub halt: Halt,
    /// The folder that commands run in. It may have replacement strings.
    pub workdir: Option<OsString>,
    /// Variables for commands: each is `NAME=VALUE`, or names parted by commas.
    pub env: Vec<OsString>,
    /// What tasks ask of a worker. The labels' values may have replacement strings.
    pub needs: Needs,
    /// Higher runs first.
    pub priority: Priority,
    /// Whether a task may be stopped for one of a higher priority.
    pub preemptible: bool,
    /// Whether commands are only to be printed. No job log is then created.
    pub dry_run: bool,

    /// Whether outputs are printed in the order of the input.
    pub keep_order: bool,
    /// Whether each line of output starts with its task's values.
    pub tag: bool,
    /// Where a line of JSON goes for each task. With `-`, those take the place of the outputs.
    pub json: Option<PathBuf>,
    /// Where each task that ends is logged.
    pub joblog: Option<JobLogFile>,
    /// Which of the job log's tasks are left out.
    pub resume: Option<Resume>,
}

/// A handler to call with each value.
#[derive(Clone, Debug)]
pub struct Handler {
    /// What workers call it.
    pub name: String,
    /// The shell command that starts it, for a fleet in this process.
    pub command: Option<String>,
}

/// Where the job log is.
#[derive(Debug)]
pub struct JobLogFile {
    /// A file, or standard output for `-`.
    pub path: PathBuf,
    /// Whether what it holds is kept. Resuming keeps it in any case.
    pub append: bool,
}

/// Which tasks a resumed run leaves out.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Resume {
    /// All that are in the log.
    Logged,
    /// Those that succeeded.
    Succeeded,
}
