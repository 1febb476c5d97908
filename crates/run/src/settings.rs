//! What the user asks for. The manual explains the flag behind each setting, from `docs/tasks.md` on.

use std::ffi::OsString;
use std::path::PathBuf;
use std::time::Duration;

use regex::bytes::Regex;
use spadger_wire::{HandlerProtocol, Needs, Order, Priority, Resource};

use crate::template::Hole;
use crate::{Halt, Jobs, Pattern, Spellings, Syntax, ValueOrigin, ValueSource};

/// What to run, and what to do with the outcomes.
#[derive(Debug)]
pub struct Settings {
    /// The command's words. Without any, each value is a command.
    pub command: Vec<Vec<u8>>,
    /// Whether those words are literal, rather than a line for the shell.
    pub quote: bool,
    /// How replacement strings are spelled.
    pub spellings: Spellings,
    /// What to call instead of running a command.
    pub handler: Option<HandlerChoice>,
    /// Where the input comes from. There is at least one.
    pub sources: Vec<ValueSource>,
    /// What is made of it.
    pub input: InputMode,

    /// Whether the fleet is running elsewhere, rather than in this process.
    pub remote: bool,
    /// The most tasks at once.
    pub jobs: Option<Jobs>,
    /// The least time between two tasks' starts.
    pub delay: Option<Duration>,
    /// The niceness of commands.
    pub niceness: Option<i8>,
    /// Further attempts at a task that does not succeed.
    pub retries: u8,
    /// Whether workers may fetch tasks before a slot is free for them.
    pub prefetch: bool,
    /// Whether it shares the slots with other clients, or queues behind them.
    pub order: Order,
    /// How long an attempt may run.
    pub timeout: Option<Duration>,
    /// How long a task waits while a remote fleet has no worker that could run it.
    pub wait_for_worker: Duration,
    /// When to stop early.
    pub halt: Halt,
    /// The folder that commands run in. It may have replacement strings.
    pub workdir: Option<OsString>,
    /// What travels with the tasks.
    pub files: FileSettings,
    /// Variables for commands: each is `NAME=VALUE`, or names separated by commas.
    pub env: Vec<OsString>,
    /// What tasks ask of a worker. The labels' values may have replacement strings.
    pub needs: Needs,
    /// What they take of its resources: `NAME=AMOUNT`, with any replacement strings.
    pub resource_needs: Vec<String>,
    /// What is declared for the worker of a local run.
    pub resources: Vec<Resource>,
    /// Higher runs first.
    pub priority: Priority,
    /// Whether a task may be stopped for one of a higher priority.
    pub preemptible: bool,
    /// Whether commands are only to be printed. No job log is then created.
    pub dry_run: bool,

    /// What becomes of the tasks' output.
    pub output: OutputSettings,
    /// The temporary folder, in place of `$TMPDIR`.
    pub tmpdir: Option<PathBuf>,
    /// Where each task that ends is logged.
    pub joblog: Option<JobLogFile>,
    /// Which tasks are left out, by the job log or else by the results.
    pub resume: Option<Resume>,
}

/// What is made of the input.
#[derive(Debug)]
pub enum InputMode {
    /// Values, for the command's replacement strings.
    Values(ValueSettings),
    /// Blocks of a stream, for the command's standard input.
    Blocks(BlockSettings),
    /// Likewise of files, which are not read beforehand.
    Parts(BlockSettings),
    /// Nothing: the commands that failed in the job log run again.
    Failures,
}

/// How values are read.
#[derive(Debug)]
pub struct ValueSettings {
    /// What ends a value, if not a newline. It is not empty.
    pub delimiter: Option<Vec<u8>>,
    /// The value at which a source ends.
    pub end: Option<Vec<u8>>,
    /// Whether a value may be longer than any command could take.
    pub allows_long: bool,
    /// Whether blank values are left out.
    pub skip_blank: bool,
    /// Whether a line that ends in a blank goes on in the next.
    pub continue_lines: bool,
    /// How a line is cut into values.
    pub columns: Columns,
    /// Whether each source starts with the names of its columns.
    pub header: bool,
    /// Where values lose their white space.
    pub trim: Trim,
    /// Whether all sources move in step, and the shorter ones start over.
    pub link: bool,
    /// Whether the order is random.
    pub shuffle: bool,
    /// How many rows a command takes, unless that is one of any size.
    pub batch: Option<BatchSettings>,
}

/// How a line is cut into values.
#[derive(Clone, Debug)]
pub enum Columns {
    /// It is not.
    One,
    /// Wherever this matches.
    Separated(Regex),
    /// At this byte, outside quotes.
    Csv(u8),
}

/// Where a value loses its white space.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[allow(missing_docs, reason = "the names say it")]
pub enum Trim {
    Neither,
    Left,
    Right,
    Both,
}

/// How many rows a command takes.
#[derive(Debug)]
pub struct BatchSettings {
    /// The most, or `None` for as many as fit.
    pub max_rows: Option<usize>,
    /// A command line is shorter than this.
    pub max_chars: Option<usize>,
    /// Whether a word with `{}` in it is written once for each value.
    pub repeats_words: bool,
    /// Whether the last command's rows are shared out between all the slots.
    pub spreads: bool,
}

/// How a stream or a file is cut into blocks.
#[derive(Clone, Debug)]
pub struct BlockSettings {
    /// Roughly how large they are, unless that is left to the default.
    pub size: Option<BlockSize>,
    /// What a record starts with.
    pub record_start: Vec<u8>,
    /// What a record ends with.
    pub record_end: Vec<u8>,
    /// How many of those are taken for one. It is at least 1.
    pub lines_per_record: usize,
    /// The records in a block, whatever their size. It is at least 1.
    pub records: Option<usize>,
    /// What is repeated at the start of every block.
    pub header: BlockHeader,
}

/// Roughly how large blocks are. Neither number is 0.
#[derive(Clone, Copy, Debug)]
pub enum BlockSize {
    /// This many bytes.
    Bytes(u64),
    /// Such that a file has this many for each slot.
    PerSlot(u64),
}

/// The start of a stream.
#[derive(Clone, Debug)]
pub enum BlockHeader {
    /// This many lines.
    Lines(usize),
    /// What this matches there.
    Pattern(Regex),
}

/// What becomes of the tasks' output.
#[derive(Debug)]
pub struct OutputSettings {
    /// When it is printed.
    pub grouping: Grouping,
    /// Whether outputs are printed in the order of the input.
    pub keep_order: bool,
    /// What each line starts with.
    pub tag: Option<Tag>,
    /// Whether each command is shown on standard error as it starts.
    pub announces_commands: bool,
    /// Whether each command is printed before its output.
    pub prints_commands: bool,
    /// Where outputs are saved instead of being printed. It may have replacement strings.
    pub results: Option<OsString>,
    /// Whether each standard output is saved in a file, whose name is printed.
    pub files: bool,
    /// Where a line of JSON goes for each task. With `-`, those take the place of the outputs.
    pub json: Option<PathBuf>,
}

/// When a task's output is printed.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Grouping {
    /// Once it has ended.
    Whole,
    /// As each line is complete.
    Lines,
    /// As it comes.
    Bytes,
}

/// What each line of output starts with, before a tab.
#[derive(Debug)]
pub enum Tag {
    /// Its task's values.
    Values,
    /// This, with its replacement strings filled in.
    Text(Vec<u8>),
}

/// A handler to call with each value.
#[derive(Clone, Debug)]
pub struct HandlerChoice {
    /// What workers call it.
    pub name: String,
    /// The shell command that starts it and what it speaks, unless workers have it already.
    pub command: Option<(String, HandlerProtocol)>,
}

/// The files and folders that travel with tasks. All but the base files may have replacement strings.
#[derive(Debug, Default)]
pub struct FileSettings {
    /// What every task finds in its scratch folder.
    pub base: Vec<OsString>,
    /// What each task finds there as well.
    pub sent: Vec<OsString>,
    /// Whether each value names one of those too.
    pub sends_values: bool,
    /// What comes back from there.
    pub returned: Vec<OsString>,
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
    /// All that have started and ended.
    Logged,
    /// Those that succeeded.
    Succeeded,
}

impl Settings {
    /// Whether the input is cut into tasks by how many can run at once.
    pub fn depends_on_slots(&self) -> bool {
        match &self.input {
            InputMode::Values(values) => values.batch.as_ref().is_some_and(|batch| batch.spreads),
            InputMode::Parts(blocks) => !matches!(blocks.size, Some(BlockSize::Bytes(_))),
            InputMode::Blocks(_) | InputMode::Failures => false,
        }
    }

    /// Whether some workers that run commands could not run its tasks.
    pub fn is_choosy(&self) -> bool {
        let Needs { labels, excluded, slots, .. } = &self.needs;
        !(labels.is_empty() && excluded.is_empty() && self.resource_needs.is_empty()) || *slots > 1
    }

    /// Has the command run once, if it would take values only from standard input and has no place for one.
    pub fn run_once_if_valueless(&mut self) {
        let syntax = Syntax::new(&self.spellings, Vec::new(), None);
        let is_plain = |word: &Vec<u8>| {
            Pattern::new(word, &syntax).is_ok_and(|word| !word.holes().any(Hole::is_value))
        };
        if let InputMode::Values(values @ ValueSettings { batch: None, header: false, .. }) =
            &mut self.input
            && self.sources == [ValueSource::file("-")]
            && !self.command.is_empty()
            && self.command.iter().all(is_plain)
        {
            self.sources[0].origin = ValueOrigin::Values(vec![b"once".into()]);
            values.batch = Some(BatchSettings {
                max_rows: Some(0),
                max_chars: None,
                repeats_words: false,
                spreads: false,
            });
        }
    }

    /// Whether workers start its handler for this run. A worker in this process has it from the
    /// start, unless it needs files.
    pub fn brings_handler(&self) -> bool {
        self.handler.as_ref().is_some_and(|handler| handler.command.is_some())
            && (self.remote || !self.files.base.is_empty())
    }

    /// Whether each command runs in a folder of its own, which is removed afterwards.
    pub fn uses_scratch_folders(&self) -> bool {
        let FileSettings { base, sent, sends_values, returned } = &self.files;
        let has_files =
            *sends_values || [base, sent, returned].iter().any(|paths| !paths.is_empty());
        has_files || self.workdir.as_ref().is_some_and(|folder| folder == "...")
    }

    /// Whether each command takes as many values as fit.
    pub(crate) fn fills_commands(&self) -> bool {
        let InputMode::Values(values) = &self.input else { return false };
        values.batch.as_ref().is_some_and(|batch| batch.max_rows.is_none())
    }

    /// Whether it adds to what an earlier run has recorded.
    pub(crate) fn continues(&self) -> bool {
        self.resume.is_some() || matches!(self.input, InputMode::Failures)
    }

    /// The flags that a command would not do the same without, and which a job log does not show.
    /// They leave out the values of variables, which may be secret.
    pub(crate) fn unlogged_flags(&self) -> Vec<String> {
        let FileSettings { base, sent, sends_values, returned } = &self.files;
        let mut flags = Vec::new();
        let paths = [
            ("--basefile", &base[..]),
            ("--transferfile", sent),
            ("--return", returned),
            ("--workdir", self.workdir.as_slice()),
        ];
        for (flag, paths) in paths {
            flags.extend(paths.iter().map(|path| format!("{flag} {}", path.display())));
        }
        flags.extend(sends_values.then(|| "--transfer".into()));
        let name = |text: &str| text.split('=').next().unwrap_or_default().to_owned();
        flags.extend(self.env.iter().map(|it| format!("--env {}", name(&it.to_string_lossy()))));
        flags.extend(self.resource_needs.iter().map(|need| format!("--need {}", name(need))));
        for (flag, labels) in
            [("--require", &self.needs.labels), ("--exclude", &self.needs.excluded)]
        {
            flags.extend(labels.iter().map(|(key, _)| format!("{flag} {key}")));
        }
        flags.extend(self.handler.iter().map(|handler| format!("--handler {}", handler.name)));
        flags
    }

    /// Whether commands get the input on their standard input.
    pub(crate) fn is_piped(&self) -> bool {
        matches!(self.input, InputMode::Blocks(_) | InputMode::Parts(_))
    }

    /// Whether output is printed while its task runs. A handler's answer comes whole.
    pub(crate) fn is_live(&self) -> bool {
        let output = &self.output;
        output.grouping != Grouping::Whole
            && self.handler.is_none()
            && output.results.is_none()
            && !output.files
    }
}
