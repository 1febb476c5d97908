//! How an item of the input becomes a task.

use std::env;
use std::ffi::{OsStr, OsString};
use std::os::unix::ffi::{OsStrExt, OsStringExt};

use spadger::{Command, Job, Task};
use spadger_protocol::Label;
use spadger_run::{Item, Launch, Pattern, Template};

use super::Args;

pub(super) struct Recipe {
    pub(super) job: Job,
    pub(super) calls_handler: bool,
    /// For a handler, only what the log shows.
    template: Template,
    variables: Vec<(OsString, OsString)>,
    folder: Option<Pattern>,
    /// Labels whose values differ from task to task.
    required: Varying,
    preferred: Varying,
}

type Varying = Vec<(String, Pattern)>;

impl Recipe {
    pub(super) fn new(args: &Args, words: &[&[u8]], sources: usize) -> Result<Self, String> {
        let (mut job, template) = match &args.handler {
            None => {
                let is_function = |name: &[u8]| env::var_os(function(name)).is_some();
                (Job::commands(), Template::new(words, args.quote, sources, is_function)?)
            }
            Some(_) if !words.is_empty() => {
                return Err("give a command or --handler, not both".into());
            }
            Some((name, Some(_))) if !args.connect.is_empty() => {
                return Err(format!(
                    "a fleet's workers start their own handlers: with --connect, give only --handler {name}"
                ));
            }
            Some((name, _)) => {
                (Job::handler(name), Template::new(&[name.as_bytes()], true, sources, |_| false)?)
            }
        };
        job = job.retries((args.retries - 1) as u8).in_flight(usize::MAX);
        // No other worker can join a fleet that is inside this process.
        job = job.wait_for_worker(if args.connect.is_empty() {
            Default::default()
        } else {
            args.wait_for_worker.into()
        });
        if let Some(timeout) = args.timeout {
            job = job.timeout(timeout.into());
        }

        let needs = args.sharing.needs();
        job = job.priority(args.sharing.priority.unwrap_or(0)).slots_per_task(needs.slots);
        job = job.prefer_wait(needs.prefer_wait.into());
        if args.sharing.preemptible {
            job = job.preemptible();
        }
        let (fixed, required) = patterns(needs.labels, sources)?;
        job = fixed.into_iter().fold(job, |job, (key, value)| job.require(key, value));
        let (fixed, preferred) = patterns(needs.preferred, sources)?;
        job = fixed.into_iter().fold(job, |job, (key, value)| job.prefer(key, value));

        let folder = args.workdir.as_ref().map(|folder| match folder.as_bytes() {
            b"..." => Err("--workdir ... (a temporary folder) is not supported".into()),
            b"." => env::current_dir()
                .map(|here| Pattern::fixed(here.as_os_str().as_bytes()))
                .map_err(|cause| format!("--workdir .: {cause}")),
            text => Pattern::new(text, sources),
        });
        let (calls_handler, variables) = (args.handler.is_some(), variables(&args.env)?);
        Ok(Self {
            job,
            calls_handler,
            template,
            variables,
            folder: folder.transpose()?,
            required,
            preferred,
        })
    }

    /// Whether a worker that can run one task can run them all.
    pub(super) fn is_uniform(&self) -> bool {
        self.required.is_empty()
    }

    pub(super) fn display(&self, item: &Item) -> Vec<u8> {
        self.template.display(item)
    }

    pub(super) fn task(&self, item: &Item) -> Task {
        let task = if self.calls_handler {
            item.values.join(&b'\t').into()
        } else {
            self.command(item).into()
        };
        let fill = |value: &Pattern| String::from_utf8_lossy(&value.fill(item)).into_owned();
        let task = self
            .required
            .iter()
            .fold(task, |task: Task, (key, value)| task.require(key, fill(value)));
        self.preferred.iter().fold(task, |task, (key, value)| task.prefer(key, fill(value)))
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

/// Parts the labels that are the same for every task from the rest.
fn patterns(labels: Vec<Label>, sources: usize) -> Result<(Vec<Label>, Varying), String> {
    let (mut fixed, mut varying) = (Vec::new(), Vec::new());
    for (key, value) in labels {
        match Pattern::new(value.as_bytes(), sources)? {
            pattern if pattern.is_fixed() => fixed.push((key, value)),
            pattern => varying.push((key, pattern)),
        }
    }
    Ok((fixed, varying))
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
