//! A job's settings, and what they make of each of its tasks.

use std::ffi::OsStr;
use std::os::unix::ffi::OsStrExt;
use std::sync::Arc;
use std::time::Duration;

use bytes::Bytes;
use spadger_client::Terms;
use spadger_core::Span;
use spadger_jobs::Capacity;
use spadger_os::files::relative_path;
use spadger_wire::task_io::CommandOptions;
use spadger_wire::{
    AttemptTerms, BlobKind, BroughtHandler, Class, Data, Gang, HandlerProtocol, NamedBlob, Need,
    Needs, Order, Payload, PlacementTerms, ProcessSetting, Runner, limits,
};

use crate::files::Files;
use crate::task::{Extras, set_need};
use crate::{Blob, Error, Task, lease};

const NOT_A_COMMAND: &str = "a job of commands was given a handler's input";
const HAS_FOLDER: &str = "a command with blobs runs in a scratch folder, and can have no other";

/// What holds for all the tasks that are submitted together.
#[derive(Clone, Debug)]
#[must_use]
pub struct Job {
    pub(crate) needs: Needs,
    terms: Terms,
    /// The options of its commands, but for their standard input.
    pub(crate) options: CommandOptions,
    pub(crate) limit: Capacity,
    pub(crate) in_order: bool,
    pub(crate) gives_up_together: bool,
    pub(crate) attached: Files,
    /// The handler that it brings, if any, with the blobs of that handler's files.
    pub(crate) brought: Option<(BroughtHandler, Vec<Blob>)>,
    /// Whether its commands have a scratch folder, even if nothing is attached.
    pub(crate) in_scratch_folder: bool,
    pub(crate) error_reader: Option<ErrorReader>,
    /// Whether any of its tasks may have its answer kept, and all are intermediate.
    pub(crate) keeps_answers: bool,
}

/// Gives the error that a handler's answer reports, if any.
pub(crate) type ErrorReader = fn(&[u8]) -> Option<String>;

impl Job {
    /// A job whose tasks are inputs for the handler `name`.
    pub fn handler(name: impl Into<String>) -> Self {
        Self::new(Runner::Handler(name.into()))
    }

    /// A job whose tasks are [`Command`](crate::Command)s.
    pub fn commands() -> Self {
        Self::new(Runner::Command)
    }

    /// A job whose tasks are inputs for a [framed handler](crate::WorkerBuilder::framed_handler) of
    /// its own. Workers that allow commands start that for this client, with this shell command.
    pub fn framed_handler(name: impl Into<String>, command: impl AsRef<OsStr>) -> Self {
        Self::new(Runner::BroughtHandler).bringing(
            name.into(),
            command.as_ref(),
            HandlerProtocol::Frames,
        )
    }

    /// As [`Job::framed_handler`], for a [line handler](crate::WorkerBuilder::process_handler).
    pub fn process_handler(name: impl Into<String>, command: impl AsRef<OsStr>) -> Self {
        Self::new(Runner::BroughtHandler).bringing(
            name.into(),
            command.as_ref(),
            HandlerProtocol::Lines,
        )
    }

    /// A job whose tasks are inputs for the workers' [handler for each client](crate::WorkerBuilder::client_handler) of this name.
    #[doc(hidden)]
    pub fn client_handler(name: impl Into<String>) -> Self {
        let name = name.into();
        Self::handler(&name).bringing(name, OsStr::new(""), HandlerProtocol::Frames)
    }

    fn bringing(mut self, name: String, command: &OsStr, protocol: HandlerProtocol) -> Self {
        let command = Bytes::copy_from_slice(command.as_bytes());
        let (files, setting) = (Vec::new(), ProcessSetting::default());
        self.brought =
            Some((BroughtHandler { name, command, protocol, files, setting }, Vec::new()));
        self
    }

    fn new(runner: Runner) -> Self {
        let class = Class {
            attempt: AttemptTerms { prefetch: true, ..AttemptTerms::default() },
            ..Class::default()
        };
        let terms = Terms { class, retries: 0, patience: Span::secs(5) };
        Self {
            needs: Needs { runner, ..Needs::default() },
            terms,
            options: CommandOptions::default(),
            limit: Capacity { tasks: 1 << 15, bytes: 32 << 20 },
            gives_up_together: false,
            in_order: false,
            attached: Files::default(),
            brought: None,
            in_scratch_folder: false,
            error_reader: None,
            keeps_answers: false,
        }
    }

    /// Further attempts after one that fails, times out or is lost. By default there are none.
    pub fn retries(mut self, retries: u8) -> Self {
        self.terms.retries = retries;
        self
    }

    /// Whether workers may fetch tasks before a slot is free for them. By default they may.
    ///
    /// That keeps slots busy when tasks are short. But a worker that dies then takes a few
    /// milliseconds of waiting tasks with it, and those with no retry left are [lost](crate::Status).
    /// Without prefetch it takes about one task for each slot.
    pub fn prefetch(mut self, prefetch: bool) -> Self {
        self.terms.class.attempt.prefetch = prefetch;
        self
    }

    /// How long an attempt may run. By default there is no limit.
    pub fn timeout(mut self, timeout: Duration) -> Self {
        self.terms.class.attempt.timeout = Some(timeout.into());
        self
    }

    /// Runs tasks only on workers with this label. Every worker has its `name` as one.
    pub fn require(mut self, key: impl Into<String>, value: impl Into<String>) -> Self {
        self.needs.labels.push((key.into(), value.into()));
        self
    }

    /// Runs its tasks on no worker that has this label. A worker's name is its label `name`.
    pub fn exclude(mut self, key: impl Into<String>, value: impl Into<String>) -> Self {
        self.needs.excluded.push((key.into(), value.into()));
        self
    }

    /// Tries workers with this label first. Given several, a worker with any of them will do.
    pub fn prefer(mut self, key: impl Into<String>, value: impl Into<String>) -> Self {
        self.needs.preferred.push((key.into(), value.into()));
        self
    }

    /// How long a task waits for a preferred worker before it takes any: 10 ms by default.
    pub fn prefer_wait(mut self, wait: Duration) -> Self {
        self.needs.prefer_wait = wait.into();
        self
    }

    /// How many of one worker's slots each task takes: 1 by default.
    pub fn slots_per_task(mut self, slots: u32) -> Self {
        self.needs.slots = slots;
        self
    }

    /// Makes each command a gang of so many `members`, which start together or not at all.
    ///
    /// Each has the job's slots and resources, and is told its rank in `SPADGER_RANK`. If one fails, the
    /// rest are stopped, and a retry is of them all. The task's output is what they all print.
    pub fn gang(mut self, members: u32) -> Self {
        self.needs.gang = Some(Gang::new(members, false));
        self
    }

    /// As [`Job::gang`], with each member on a worker of its own.
    pub fn nodes(mut self, members: u32) -> Self {
        self.needs.gang = Some(Gang::new(members, true));
        self
    }

    /// Has each task take `amount` of a worker's [resource](crate::WorkerBuilder::resource).
    ///
    /// `mem` is in bytes, from 1 MiB up, and a command that uses more is stopped. A fraction of a device, such as
    /// 0.25 of `gpus`, shares it with other tasks. A process finds what it was given in `SPADGER_RESOURCE_<NAME>`.
    pub fn need(self, name: impl Into<String>, amount: f64) -> Self {
        self.with_need(Need::of(name.into(), amount))
    }

    /// As [`Job::need`], for text such as `mem=4GiB`.
    pub fn parse_need(self, text: &str) -> Result<Self, Error> {
        Ok(self.with_need(text.parse().map_err(Error::Invalid)?))
    }

    fn with_need(mut self, need: Need) -> Self {
        set_need(&mut self.needs.resources, need);
        self
    }

    /// Higher runs first. It is 0 by default, and a tenant's key sets the highest.
    pub fn priority(mut self, priority: i8) -> Self {
        self.terms.class.placement.priority = priority;
        self
    }

    /// Queues behind the older jobs that ask for this too and have the same settings.
    ///
    /// By default clients share the slots, and a client's small jobs pass its large ones.
    pub fn oldest_first(mut self) -> Self {
        self.terms.class.placement.order = Order::Oldest;
        self
    }

    /// Lets a task be stopped for one of a higher priority. It then starts over, which spends no
    /// retry, so it must be safe to run more than once.
    pub fn preemptible(mut self) -> Self {
        self.terms.class.attempt.preemptible = true;
        self
    }

    /// How long a task waits while the fleet has no worker that could run it: 5 s by default.
    /// Waiting for a slot has no limit.
    pub fn wait_for_worker(mut self, patience: Duration) -> Self {
        self.terms.patience = patience.into();
        self
    }

    /// How many tasks may be sent whose outcomes have not been taken: 32,768 by default.
    pub fn in_flight(mut self, tasks: usize) -> Self {
        self.limit.tasks = tasks.max(1);
        self
    }

    /// How many bytes of input the tasks that have not ended may have: 32 MiB by default.
    pub fn input_in_flight(mut self, bytes: usize) -> Self {
        self.limit.bytes = bytes.max(1);
        self
    }

    /// Shares one [wait for a worker](Job::wait_for_worker) among all its tasks: while some are being
    /// given up on, the next do not wait. One with needs of its own still waits, if a worker that met
    /// them has left and so may be restarting.
    #[doc(hidden)]
    pub fn give_up_together(mut self) -> Self {
        self.gives_up_together = true;
        self
    }

    /// Gives outcomes in the order of their tasks, rather than as they come.
    pub fn in_order(mut self) -> Self {
        self.in_order = true;
        self
    }

    /// Gives every task a blob, under a name such as `model.bin` or `data/table`.
    ///
    /// A command then runs in a scratch folder, where that is a file. A Rust handler finds it among
    /// its [`Blobs`](crate::Blobs), and a framed handler is told its path. The name is a relative
    /// path with no `..` and no white space.
    pub fn attach(mut self, name: impl Into<String>, blob: &Blob) -> Self {
        self.attached.attach(name, blob);
        self
    }

    /// Puts these files in its commands' scratch folders, in place of any blobs that it has. If the
    /// job has a handler of its own, that runs in a scratch folder which has them.
    pub fn files(mut self, files: Files) -> Self {
        match &mut self.brought {
            Some((handler, blobs)) => (handler.files, *blobs) = (files.names, files.blobs),
            None => self.attached = files,
        }
        self
    }

    /// Runs each of its commands in a scratch folder, even if that is to be empty.
    pub fn in_scratch_folder(mut self) -> Self {
        self.in_scratch_folder = true;
        self
    }

    /// Runs its commands at this niceness.
    pub fn nice(mut self, niceness: i8) -> Self {
        self.options.niceness = Some(niceness);
        self
    }

    /// For a handler that reports errors within its answers. `read` is given an answer's start, and
    /// returns any error in it. Such an answer spends a retry and counts against its worker, as a
    /// failure does. The last one is still the task's output.
    #[doc(hidden)]
    pub fn errors_in_answers(mut self, read: fn(&[u8]) -> Option<String>) -> Self {
        self.error_reader = Some(read);
        self
    }

    /// Has long answers stay on their workers. Each such outcome has a [value](crate::Outcome::value),
    /// and no output.
    #[doc(hidden)]
    pub fn keep_answers(mut self) -> Self {
        self.keeps_answers = true;
        self
    }

    /// The blobs that all its tasks list.
    pub(crate) fn blobs(&self) -> Vec<Blob> {
        let of_handler = self.brought.iter().flat_map(|(_, blobs)| blobs);
        of_handler.chain(&self.attached.blobs).cloned().collect()
    }

    /// The terms of a task with these extras, if they are within the limits. `no_data` names the client.
    pub(crate) fn terms(&self, extras: &Extras, no_data: Data) -> Result<Terms, String> {
        if let Some(cause) = &extras.refusal {
            return Err(cause.clone());
        }
        let mut needs = self.needs.clone();
        needs.labels.extend_from_slice(&extras.own.required);
        needs.excluded.extend_from_slice(&extras.own.excluded);
        needs.avoided.extend(extras.own.avoided.clone());
        needs.preferred.extend_from_slice(&extras.own.preferred);
        for need in &extras.own.needs {
            set_need(&mut needs.resources, need.clone());
        }
        let data = self.data(extras, no_data)?;
        needs.check()?;
        let prefetch = extras.own.prefetch.unwrap_or(self.terms.class.attempt.prefetch);
        Ok(Terms {
            class: Class {
                placement: PlacementTerms {
                    needs: needs.shared(),
                    ..self.terms.class.placement.clone()
                },
                attempt: AttemptTerms { prefetch, ..self.terms.class.attempt },
                data,
            },
            retries: extras.own.retries.unwrap_or(self.terms.retries),
            patience: extras.own.patience.unwrap_or(self.terms.patience),
        })
    }

    fn data(&self, extras: &Extras, no_data: Data) -> Result<Option<Arc<Data>>, String> {
        let is_command = self.needs.runner == Runner::Command;
        let mut dropped = extras.own.dropped.clone();
        if dropped.is_empty() && !self.attached.names.is_empty() {
            dropped = lease::dropped();
            dropped.retain(|&id| self.attached.names.iter().all(|blob| blob.id != id));
        }
        let data = Data {
            keeps_answer: (self.keeps_answers || extras.own.keeps_answer) && !is_command,
            blobs: [&self.attached.names[..], &extras.attached.names].concat(),
            input: extras.input.as_ref().map(|blob| blob.id),
            handler: self.brought.as_ref().map(|(handler, _)| handler.clone()),
            dropped,
            ..no_data.clone()
        };
        if data == no_data && !self.in_scratch_folder {
            return Ok(None);
        }
        if is_command && data.input.is_some() {
            return Err(NOT_A_COMMAND.into());
        }
        if extras.command.as_ref().is_some_and(|command| command.line.folder.is_some()) {
            return Err(HAS_FOLDER.into());
        }
        for NamedBlob { name, .. } in data.blobs.iter().filter(|blob| blob.kind != BlobKind::Bundle)
        {
            let is_path = relative_path(name).is_some_and(|path| !path.as_os_str().is_empty());
            if !is_path || (!is_command && name.iter().any(u8::is_ascii_whitespace)) {
                let name = String::from_utf8_lossy(name);
                return Err(format!(
                    "{name:?} cannot name a blob: give a relative path, with no `..` or white space"
                ));
            }
        }
        data.check().map(|()| Some(Arc::new(data)))
    }

    /// The payload of this job's task number `index`.
    #[inline]
    pub(crate) fn payload(&self, task: Task, index: u64) -> Result<Payload, String> {
        let mut stdin_bytes = 0;
        let payload = match (&self.needs.runner, task.extras.and_then(|extras| extras.command)) {
            (Runner::Handler(_) | Runner::BroughtHandler, None) => Payload::from(task.input),
            (Runner::Command, Some(mut command)) => {
                if command.line.folder.is_some()
                    && (self.in_scratch_folder || !self.attached.names.is_empty())
                {
                    return Err(HAS_FOLDER.into());
                }
                let number = ("SPADGER_TASK".into(), (index + 1).to_string().into());
                command.line.variables.insert(0, number);
                let CommandOptions { stdin, returning, .. } = command.options;
                command.options = CommandOptions { stdin, returning, ..self.options };
                stdin_bytes = command.attached.iter().map(Bytes::len).sum();
                command.encode()
            }
            (_, None) => return Err(NOT_A_COMMAND.into()),
            (_, Some(_)) => return Err("a handler's job was given a command".into()),
        };
        if stdin_bytes > limits::STDIN {
            return Err(format!(
                "its input has {stdin_bytes} bytes, and the limit is {}",
                limits::STDIN
            ));
        }
        match payload.len() - stdin_bytes {
            0..=limits::PAYLOAD => Ok(payload),
            bytes => {
                Err(format!("the task has {bytes} bytes, and the limit is {}", limits::PAYLOAD))
            }
        }
    }
}
