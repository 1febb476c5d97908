//! How an item of the input becomes a task.

use std::env;
use std::ffi::{OsStr, OsString};
use std::os::unix::ffi::{OsStrExt, OsStringExt};
use std::sync::Arc;
use std::time::Duration;

use spadger_library::{Command, Job, SharedStdin, StdinPiece, Task};
use spadger_wire::{Amount, HandlerProtocol, Label, Need, Order};

use crate::item::{Block, BlockBody};
use crate::output::OutputLayout;
use crate::template::Hole;
use crate::transfer::{Stamps, Transfers};
use crate::{HandlerChoice, InputMode, Item, Launch, Pattern, Settings, Style, Syntax, Template};

pub(crate) struct TaskBuilder {
    pub(crate) job: Job,
    pub(crate) calls_handler: bool,
    pub(crate) is_piped: bool,
    /// Whether the input is cut into tasks by its size, so that a change would shift every cut.
    pub(crate) is_cut_by_size: bool,
    remote: bool,
    /// For a handler, only what the log shows.
    template: Arc<Template>,
    variables: Vec<(OsString, OsString)>,
    folder: Option<Pattern>,
    pub(crate) transfers: Transfers,
    /// Labels whose values differ from task to task.
    required: Varying,
    excluded: Varying,
    preferred: Varying,
    /// Likewise amounts, by their resources.
    needs: Varying,
}

type Varying = Vec<(String, Pattern)>;

/// A task, and what must be kept until it has ended.
pub(crate) struct Built {
    pub(crate) task: Task,
    pub(crate) stdin: Option<SharedStdin>,
    /// Of the files that its results may replace.
    pub(crate) stamps: Option<Box<Stamps>>,
}

impl TaskBuilder {
    pub(crate) fn new(settings: &Settings, syntax: &Syntax) -> Result<Self, String> {
        let template = Arc::new(template(settings, syntax)?);
        let folder = folder(settings, syntax)?;
        let transfers = Transfers::new(&settings.files, syntax)?;
        let mut job = job(settings)?;

        // A label that is the same for every task belongs to the job.
        let mut varying = |labels: &[Label], add: fn(Job, String, String) -> Job| {
            let mut varying = Varying::new();
            for (key, value) in labels {
                match Pattern::new(value.as_bytes(), syntax)? {
                    pattern if pattern.is_fixed() => {
                        job = add(job.clone(), key.clone(), value.clone())
                    }
                    pattern => varying.push((key.clone(), pattern)),
                }
            }
            Ok::<_, String>(varying)
        };
        let required = varying(&settings.needs.labels, Job::require)?;
        let excluded = varying(&settings.needs.excluded, Job::exclude)?;
        let preferred = varying(&settings.needs.preferred, Job::prefer)?;
        let (fixed, needs) = resource_needs(&settings.resource_needs, syntax)?;
        for flag in fixed {
            job = job.parse_need(flag).map_err(|cause| format!("--need {flag}: {cause}"))?;
        }

        let mut variables = variables(&settings.env)?;
        if let Some(folder) = settings.tmpdir.as_ref().filter(|_| !settings.remote) {
            let folder =
                std::path::absolute(folder).map_err(|cause| format!("--tmpdir: {cause}"))?;
            variables.insert(0, ("TMPDIR".into(), folder.into()));
        }

        Ok(Self {
            job,
            calls_handler: settings.handler.is_some(),
            is_piped: settings.is_piped(),
            is_cut_by_size: settings.is_piped() || settings.fills_commands(),
            remote: settings.remote,
            template,
            variables,
            folder,
            transfers,
            required,
            excluded,
            preferred,
            needs,
        })
    }

    /// Reads the base files, and adds them to the job.
    pub(crate) fn add_base_files(&mut self) -> Result<(), String> {
        self.job = self.job.clone().files(self.transfers.base_files()?);
        Ok(())
    }

    /// Whether a worker that can run one task can run them all.
    pub(crate) fn is_uniform(&self) -> bool {
        self.required.is_empty() && self.excluded.is_empty() && self.needs.is_empty()
    }

    pub(crate) fn display(&self, item: &Item) -> Vec<u8> {
        self.template.display(item)
    }

    pub(crate) fn template(&self) -> &Arc<Template> {
        &self.template
    }

    pub(crate) fn command_has_slot(&self) -> bool {
        self.template.holes().any(|hole| hole == Hole::Slot)
    }

    /// Whether anything has `{%}`, here or in how the output is laid out.
    pub(crate) fn numbers_slots(&self, layout: &OutputLayout) -> bool {
        self.command_has_slot()
            || self.other_holes().chain(layout.holes()).any(|it| it == Hole::Slot)
    }

    /// The replacement strings outside the command.
    pub(crate) fn other_holes(&self) -> impl Iterator<Item = Hole> {
        self.folder.iter().flat_map(Pattern::holes).chain(self.holes_in_terms())
    }

    /// Those of them that are in its labels, its needs and the names of its files.
    pub(crate) fn holes_in_terms(&self) -> impl Iterator<Item = Hole> {
        let labels = self
            .required
            .iter()
            .chain(&self.excluded)
            .chain(&self.preferred)
            .chain(&self.needs)
            .map(|(_, pattern)| pattern);
        labels.flat_map(Pattern::holes).chain(self.transfers.holes())
    }

    /// The bytes of the variables that it gives each command.
    pub(crate) fn variable_bytes(&self) -> usize {
        self.variables.iter().map(|(name, value)| name.len() + value.len() + 16).sum()
    }

    /// Makes the item's task, which takes over its block.
    pub(crate) fn task(&mut self, item: &mut Item) -> Built {
        let mut built = match item.refusal.as_deref() {
            Some(cause) => Built::refused(cause.into()),
            None if self.calls_handler => Built::of(item.values.join(&b'\t').into()),
            None => self.command_task(item).unwrap_or_else(Built::refused),
        };
        let fill = |value: &Pattern| String::from_utf8_lossy(&value.fill(item)).into_owned();
        for (name, amount) in &self.needs {
            let needing = built.task.parse_need(&format!("{name}={}", fill(amount)));
            built.task =
                needing.unwrap_or_else(|cause| Task::failed(format!("--need {name}: {cause}")));
        }
        for (key, value) in &self.required {
            built.task = built.task.require(key, fill(value));
        }
        for (key, value) in &self.excluded {
            built.task = built.task.exclude(key, fill(value));
        }
        for (key, value) in &self.preferred {
            built.task = built.task.prefer(key, fill(value));
        }
        built
    }

    fn command_task(&mut self, item: &mut Item) -> Result<Built, String> {
        let block = item.block.take();
        let files = self.transfers.for_task(item)?;
        let command = self.command(item).returning_all(files.returns, files.returning);
        let mut built = match block {
            None => Built::of(command.into()),
            Some(block) => self.piped(command, *block),
        };
        if let Some(sent) = files.sent {
            built.task = built.task.files(sent);
        }
        built.stamps = (!files.stamps.is_empty()).then(|| Box::new(files.stamps));
        Ok(built)
    }

    fn piped(&self, command: Command, Block { header, body }: Block) -> Built {
        let body = match body {
            BlockBody::Bytes(body) if self.remote => {
                return Built::of(command.stdin(vec![header, body]).into());
            }
            BlockBody::Bytes(body) => StdinPiece::Bytes(body),
            BlockBody::File(path, range) => {
                StdinPiece::File(OsString::from_vec(path).into(), range)
            }
        };
        let stdin = SharedStdin::new(vec![StdinPiece::Bytes(header), body]);
        Built { task: command.shared_stdin(&stdin).into(), stdin: Some(stdin), stamps: None }
    }

    pub(crate) fn command(&self, item: &Item) -> Command {
        let mut command = match self.template.launch(item) {
            Launch::Shell(script) => Command::shell(OsStr::from_bytes(&script)),
            Launch::Direct(mut words) => Command::with_arguments(words.remove(0), words),
        };
        if let Some(folder) = &self.folder {
            command = command.current_dir(OsStr::from_bytes(&folder.fill(item)));
        }
        let command = command.env("SPADGER_TASK", item.number.to_string());
        self.variables.iter().fold(command, |command, (name, value)| command.env(name, value))
    }
}

impl Built {
    fn of(task: Task) -> Self {
        Self { task, stdin: None, stamps: None }
    }

    fn refused(cause: String) -> Self {
        Self::of(Task::failed(cause))
    }
}

fn template(settings: &Settings, syntax: &Syntax) -> Result<Template, String> {
    let batch = match &settings.input {
        InputMode::Values(values) => values.batch.as_ref(),
        InputMode::Blocks(_) | InputMode::Parts(_) if settings.command.is_empty() => {
            return Err("blocks of input need a command to read them".into());
        }
        InputMode::Blocks(_) | InputMode::Parts(_) => None,
        InputMode::Failures => return Ok(Template::of_values()),
    };
    let style = Style {
        literal: settings.quote,
        repeats_words: batch.is_some_and(|batch| batch.repeats_words),
        fills: settings.fills_commands(),
        piped: settings.is_piped(),
    };
    match &settings.handler {
        None => {
            let words: Vec<_> = settings.command.iter().map(Vec::as_slice).collect();
            let is_function = |name: &[u8]| env::var_os(function(name)).is_some();
            Template::new(&words, style, syntax, is_function)
        }
        Some(_) if !settings.command.is_empty() => {
            Err("give a command or --handler, not both".into())
        }
        Some(HandlerChoice { name, .. }) => {
            Template::new(&[name.as_bytes()], Style { literal: true, ..style }, syntax, |_| false)
        }
    }
}

/// The job, short of its labels and its base files.
fn job(settings: &Settings) -> Result<Job, String> {
    let base = &settings.files.base;
    let job = match &settings.handler {
        None if settings.uses_scratch_folders() => Job::commands().in_scratch_folder(),
        None => Job::commands(),
        Some(HandlerChoice { name, command: Some((command, protocol)) })
            if settings.brings_handler() =>
        {
            match protocol {
                HandlerProtocol::Frames => Job::framed_handler(name, command),
                HandlerProtocol::Lines => Job::process_handler(name, command),
            }
        }
        Some(HandlerChoice { name, .. }) if base.is_empty() => Job::handler(name),
        Some(HandlerChoice { name, .. }) => {
            return Err(format!(
                "a worker's own handler gets no --basefile: bring yours, as in --framed-handler {name}=COMMAND"
            ));
        }
    };
    // No other worker can join a fleet that is inside this process.
    let wait_for_worker = if settings.remote { settings.wait_for_worker } else { Duration::ZERO };
    let mut job = job
        .retries(settings.retries)
        .prefetch(settings.prefetch)
        .in_flight(usize::MAX)
        .input_in_flight(usize::MAX)
        .give_up_together()
        .wait_for_worker(wait_for_worker)
        .priority(settings.priority)
        .slots_per_task(settings.needs.slots)
        .prefer_wait(settings.needs.prefer_wait.into());
    if let Some(gang) = settings.needs.gang {
        job = if gang.is_spread { job.nodes(gang.size) } else { job.gang(gang.size) };
    }
    if settings.order == Order::Oldest {
        job = job.oldest_first();
    }
    if let Some(timeout) = settings.timeout {
        job = job.timeout(timeout);
    }
    if let Some(niceness) = settings.niceness {
        job = job.nice(niceness);
    }

    if settings.preemptible {
        job = job.preemptible();
    }
    Ok(job)
}

/// What `--need` asks for: the needs that all tasks have, and those that come from the input.
fn resource_needs<'a>(
    flags: &'a [String],
    syntax: &Syntax,
) -> Result<(Vec<&'a String>, Varying), String> {
    let (mut fixed, mut varying, mut all) = (Vec::new(), Varying::new(), Vec::new());
    for flag in flags {
        let explain = |cause| format!("--need {flag}: {cause}");
        let (name, amount) = flag.split_once('=').unwrap_or((flag, ""));
        match Pattern::new(amount.as_bytes(), syntax)? {
            pattern if pattern.is_fixed() => fixed.push(flag),
            pattern => varying.push((name.into(), pattern)),
        }
        all.push(Need { name: name.into(), amount: Amount::ZERO });
        Need::check_all(&all).map_err(explain)?;
    }
    Ok((fixed, varying))
}

/// What `--workdir` asks for.
fn folder(settings: &Settings, syntax: &Syntax) -> Result<Option<Pattern>, String> {
    match settings.workdir.as_ref().map(|text| text.as_bytes()) {
        None | Some(b"...") => Ok(None),
        Some(_) if settings.uses_scratch_folders() => Err(
            "tasks with files run in scratch folders: leave --workdir out, or give --workdir ..."
                .into(),
        ),
        Some(b".") => match env::current_dir() {
            Ok(here) => Ok(Some(Pattern::fixed(here.as_os_str().as_bytes()))),
            Err(cause) => Err(format!("--workdir .: {cause}")),
        },
        Some(text) => Pattern::new(text, syntax).map(Some),
    }
}

/// What `--env` asks for: `NAME=VALUE`, or names separated by commas.
fn variables(flags: &[OsString]) -> Result<Vec<(OsString, OsString)>, String> {
    let mut variables = Vec::new();
    for flag in flags.iter().map(|flag| flag.as_bytes()) {
        let text = |bytes: &[u8]| OsString::from_vec(bytes.to_vec());
        match flag.iter().position(|&byte| byte == b'=') {
            _ if flag == b"_" => return Err("--env _ is not supported: name each variable".into()),
            Some(0) => return Err("--env needs a name before its `=`".into()),
            Some(equals) => variables.push((text(&flag[..equals]), text(&flag[equals + 1..]))),
            None => {
                let names =
                    flag.split(|&byte| byte == b',').flat_map(|name| [text(name), function(name)]);
                variables
                    .extend(names.filter_map(|name| env::var_os(&name).map(|value| (name, value))));
            }
        }
    }
    Ok(variables)
}

/// The variable in which bash exports a function.
fn function(name: &[u8]) -> OsString {
    OsString::from_vec([b"BASH_FUNC_", name, b"%%"].concat())
}
