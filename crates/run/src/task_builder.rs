//! How an item of the input becomes a task.

use std::env;
use std::ffi::{OsStr, OsString};
use std::os::unix::ffi::{OsStrExt, OsStringExt};
use std::time::Duration;

use spadger_library::{Command, Job, Task};

use crate::pattern::Pattern;
use crate::{Handler, Item, Launch, Settings, Template};

pub(crate) struct TaskBuilder {
    pub(crate) job: Job,
    pub(crate) calls_handler: bool,
    /// For a handler, only what the log shows.
    template: Template,
    variables: Vec<(OsString, OsString)>,
    folder: Option<Pattern>,
    /// Labels whose values differ from task to task.
    required: Varying,
    preferred: Varying,
}

type Varying = Vec<(String, Pattern)>;

impl TaskBuilder {
    pub(crate) fn new(settings: &Settings) -> Result<Self, String> {
        let sources = settings.sources.len();
        let template = template(settings)?;
        let mut job = job(settings);

        // A label that is the same for every task belongs to the job.
        let mut required = Varying::new();
        for (key, value) in &settings.needs.labels {
            match Pattern::new(value.as_bytes(), sources)? {
                pattern if pattern.is_fixed() => job = job.require(key, value),
                pattern => required.push((key.clone(), pattern)),
            }
        }
        let mut preferred = Varying::new();
        for (key, value) in &settings.needs.preferred {
            match Pattern::new(value.as_bytes(), sources)? {
                pattern if pattern.is_fixed() => job = job.prefer(key, value),
                pattern => preferred.push((key.clone(), pattern)),
            }
        }

        Ok(Self {
            job,
            calls_handler: settings.handler.is_some(),
            template,
            variables: variables(&settings.env)?,
            folder: settings.workdir.as_ref().map(|text| folder(text, sources)).transpose()?,
            required,
            preferred,
        })
    }

    /// Whether a worker that can run one task can run them all.
    pub(crate) fn is_uniform(&self) -> bool {
        self.required.is_empty()
    }

    pub(crate) fn display(&self, item: &Item) -> Vec<u8> {
        self.template.display(item)
    }

    pub(crate) fn task(&self, item: &Item) -> Task {
        let mut task: Task = if self.calls_handler {
            item.values.join(&b'\t').into()
        } else {
            self.command(item).into()
        };
        let fill = |value: &Pattern| String::from_utf8_lossy(&value.fill(item)).into_owned();
        for (key, value) in &self.required {
            task = task.require(key, fill(value));
        }
        for (key, value) in &self.preferred {
            task = task.prefer(key, fill(value));
        }
        task
    }

    fn command(&self, item: &Item) -> Command {
        let mut command = match self.template.launch(item) {
            Launch::Shell(script) => Command::shell(OsStr::from_bytes(&script)),
            Launch::Direct(words) => Command::new(OsStr::from_bytes(&words[0]))
                .args(words[1..].iter().map(|word| OsStr::from_bytes(word))),
        };
        if let Some(folder) = &self.folder {
            command = command.current_dir(OsStr::from_bytes(&folder.fill(item)));
        }
        let command = command.env("SPADGER_TASK", item.number.to_string());
        self.variables.iter().fold(command, |command, (name, value)| command.env(name, value))
    }
}

fn template(settings: &Settings) -> Result<Template, String> {
    let sources = settings.sources.len();
    match &settings.handler {
        None => {
            let words: Vec<_> = settings.command.iter().map(Vec::as_slice).collect();
            let is_function = |name: &[u8]| env::var_os(function(name)).is_some();
            Template::new(&words, settings.quote, sources, is_function)
        }
        Some(_) if !settings.command.is_empty() => {
            Err("give a command or --handler, not both".into())
        }
        Some(Handler { name, command: Some(_) }) if settings.remote => Err(format!(
            "a fleet's workers start their own handlers: with --connect, give only --handler {name}"
        )),
        Some(Handler { name, .. }) => Template::new(&[name.as_bytes()], true, sources, |_| false),
    }
}

/// The job, short of its labels.
fn job(settings: &Settings) -> Job {
    let job = match &settings.handler {
        None => Job::commands(),
        Some(handler) => Job::handler(&handler.name),
    };
    // No other worker can join a fleet that is inside this process.
    let wait_for_worker = if settings.remote { settings.wait_for_worker } else { Duration::ZERO };
    let mut job = job
        .retries(settings.retries)
        .prefetch(settings.prefetch)
        .in_flight(usize::MAX)
        .wait_for_worker(wait_for_worker)
        .priority(settings.priority)
        .slots_per_task(settings.needs.slots)
        .prefer_wait(settings.needs.prefer_wait.into());
    if let Some(timeout) = settings.timeout {
        job = job.timeout(timeout);
    }
    if settings.preemptible {
        job = job.preemptible();
    }
    job
}

/// What `--workdir` asks for.
fn folder(text: &OsStr, sources: usize) -> Result<Pattern, String> {
    match text.as_bytes() {
        b"..." => Err("--workdir ... (a temporary folder) is not supported".into()),
        b"." => match env::current_dir() {
            Ok(here) => Ok(Pattern::fixed(here.as_os_str().as_bytes())),
            Err(cause) => Err(format!("--workdir .: {cause}")),
        },
        text => Pattern::new(text, sources),
    }
}

/// What `--env` asks for: `NAME=VALUE`, or names parted by commas.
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
