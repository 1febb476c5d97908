//! What `spadger run` and the Python package need beyond the public API. The `spadger` crate exports none of it.

use std::sync::Arc;

use bytes::Bytes;
use spadger_core::{NodeId, Span};
use spadger_exec::{Handler, Python, SharedStdin};
use spadger_wire::task_io::{CommandLine, Returning, Stdin};
use spadger_wire::{
    BlobId, BroughtHandler, HandlerProtocol, Need, Needs, Profile, Resource, Runner,
};

pub use crate::attached::{Access, Attached};
pub use crate::capture::Returned;
use crate::exchange::Mailbox;
pub use crate::live::{Event, LiveOutput};
use crate::task::set_need;
use crate::{
    Blob, Client, Command, Job, Outcome, Outcomes, Sender, Status, Task, WorkerBuilder, live,
};

/// More settings of a job.
pub trait JobExt {
    /// What its tasks ask of a worker.
    fn needs(&self) -> &Needs;

    /// As [`Job::need`], for a need that was read from text, and so may have had a unit.
    fn with_need(self, need: Need) -> Self;

    /// Runs its commands at this niceness.
    fn niceness(self, niceness: i8) -> Self;

    /// Leaves it to the caller to bound the inputs in flight, so that sending never waits for that.
    fn without_input_limit(self) -> Self;

    /// Runs each of its commands in a scratch folder.
    fn in_scratch_folder(self) -> Self;

    /// Puts these files in its commands' scratch folders, or in that of the handler that it brings.
    fn with_base_files(self, files: Attached) -> Self;

    /// A job whose tasks are inputs for a handler that workers start for this client, with this shell
    /// command. If there are `files`, it runs in a scratch folder that has them.
    fn bringing(name: &str, command: &[u8], protocol: HandlerProtocol, files: Attached) -> Self;

    /// A job whose tasks are calls for the workers' Python handler `name`. Each worker starts
    /// processes of that for this client, in a scratch folder that has `files`.
    fn python(name: &str, files: Attached) -> Self;

    /// Has the answers in which `read` finds an error count against their workers, as failures do.
    fn with_error_reader(self, read: fn(&[u8]) -> Option<String>) -> Self;
}

/// More settings of a worker.
pub trait WorkerExt {
    /// Adds the Python handler `name`.
    fn python(self, name: &str, python: Python) -> Self;

    /// Declares these resources.
    fn resources(self, resources: &[Resource]) -> Self;
}

/// More of a blob.
pub trait BlobExt {
    /// What names its content.
    fn id(&self) -> BlobId;
}

/// More ways to make a command.
pub trait CommandExt {
    /// A program and its arguments, which are not copied. There is at least one word.
    fn of_words(words: Vec<Bytes>) -> Self;

    /// Sends these bytes with it, as its standard input.
    fn attach_stdin(self, pieces: Vec<Bytes>) -> Self;

    /// Gives it what this process shares, which must outlive the task. Only a local fleet has that.
    fn share_stdin(self, shared: &SharedStdin) -> Self;

    /// Has these files and folders of its scratch folder sent back, if it succeeds.
    fn returning(self, paths: Vec<Bytes>, how: Returning) -> Self;
}

/// More settings of a task.
pub trait TaskExt {
    /// Gives up at once if the fleet has no worker that could run it.
    fn without_waiting_for_worker(self) -> Self;

    /// As [`Task::need`], for a need that was read from text, and so may have had a unit.
    fn with_need(self, need: Need) -> Self;

    /// Has these retries, in place of its job's.
    fn with_retries(self, retries: u8) -> Self;

    /// Is never fetched before a slot is free, nor sent to a handler that is busy.
    fn without_prefetch(self) -> Self;

    /// Goes to another worker than the one of this name, if there is one.
    fn avoiding(self, worker: String) -> Self;

    /// Tells its worker that these blobs will not be needed again.
    fn dropping(self, blobs: Vec<BlobId>) -> Self;

    /// Adds these files to its scratch folder.
    fn with_files(self, files: Attached) -> Self;

    /// Has it fail with this cause, without being sent.
    fn refused(self, cause: String) -> Self;
}

/// More of an outcome.
pub trait OutcomeExt {
    /// Takes out what its command has returned. Each folder comes before its contents.
    fn take_returned(&mut self) -> Vec<Returned>;

    /// Makes it a failure after all.
    fn fail(&mut self, cause: String);
}

/// More of what a client can do.
pub trait ClientExt {
    /// As [`Client::open`], for commands whose output is given as it comes. Their outcomes have it
    /// too only with `keep_output`.
    fn open_live(&self, job: Job, keep_output: bool) -> (Sender, Outcomes, LiveOutput);

    /// What its schedulers know it by, unless it has ended.
    fn id(&self) -> impl Future<Output = Option<NodeId>>;

    /// Why the fleet takes no more of its tasks, if it does not.
    fn dismissal(&self) -> Option<String>;

    /// The workers that it has found sick at any time, by name, each with the cause.
    fn sick_workers(&self) -> Vec<(String, String)>;

    /// The workers that the fleet has now.
    fn workers(&self) -> impl Future<Output = Vec<Arc<Profile>>>;

    /// Resolves once it has been dropped, and so has any local fleet, whose processes are then gone.
    fn gone(&self) -> impl Future<Output = ()> + Send + use<Self>;
}

impl JobExt for Job {
    fn needs(&self) -> &Needs {
        &self.needs
    }

    fn with_error_reader(mut self, read: fn(&[u8]) -> Option<String>) -> Self {
        self.error_reader = Some(read);
        self
    }

    fn with_need(mut self, need: Need) -> Self {
        set_need(&mut self.needs.resources, need);
        self
    }

    fn niceness(mut self, niceness: i8) -> Self {
        self.options.niceness = Some(niceness);
        self
    }

    fn without_input_limit(mut self) -> Self {
        self.max_input_bytes = usize::MAX;
        self
    }

    fn in_scratch_folder(mut self) -> Self {
        self.in_scratch_folder = true;
        self
    }

    fn with_base_files(mut self, files: Attached) -> Self {
        match &mut self.brought {
            Some((handler, blobs)) => (handler.files, *blobs) = (files.names, files.blobs),
            None => self.attached = files,
        }
        self
    }

    fn bringing(name: &str, command: &[u8], protocol: HandlerProtocol, files: Attached) -> Self {
        let command = Bytes::copy_from_slice(command);
        let handler = BroughtHandler { name: name.into(), command, protocol, files: files.names };
        let mut job = Self::new(Runner::BroughtHandler);
        job.brought = Some((handler, files.blobs));
        job
    }

    fn python(name: &str, files: Attached) -> Self {
        let mut job = Self::bringing(name, b"", HandlerProtocol::Frames, files);
        job.needs.runner = Runner::Handler(name.into());
        job
    }
}

impl WorkerExt for WorkerBuilder {
    fn python(mut self, name: &str, python: Python) -> Self {
        self.spec.handlers.push((name.into(), Handler::Python(python)));
        self
    }

    fn resources(self, resources: &[Resource]) -> Self {
        resources.iter().cloned().fold(self, Self::declare)
    }
}

impl BlobExt for Blob {
    fn id(&self) -> BlobId {
        self.id
    }
}

impl CommandExt for Command {
    fn of_words(mut words: Vec<Bytes>) -> Self {
        let program = Some(words.remove(0));
        Self::of(CommandLine { program, arguments: words, ..CommandLine::default() })
    }

    fn attach_stdin(mut self, pieces: Vec<Bytes>) -> Self {
        self.0.options.stdin = Stdin::Attached;
        self.0.attached = pieces;
        self
    }

    fn share_stdin(mut self, shared: &SharedStdin) -> Self {
        self.0.options.stdin = shared.stdin();
        self
    }

    fn returning(mut self, paths: Vec<Bytes>, how: Returning) -> Self {
        self.0.options.returning = how;
        self.0.returns = paths;
        self
    }
}

impl TaskExt for Task {
    fn without_waiting_for_worker(mut self) -> Self {
        self.extras.get_or_insert_default().own.patience = Some(Span::ZERO);
        self
    }

    fn with_need(mut self, need: Need) -> Self {
        set_need(&mut self.extras.get_or_insert_default().own.needs, need);
        self
    }

    fn with_retries(mut self, retries: u8) -> Self {
        self.extras.get_or_insert_default().own.retries = Some(retries);
        self
    }

    fn avoiding(mut self, worker: String) -> Self {
        self.extras.get_or_insert_default().own.avoided = Some(worker);
        self
    }

    fn without_prefetch(mut self) -> Self {
        self.extras.get_or_insert_default().own.prefetch = Some(false);
        self
    }

    fn dropping(mut self, blobs: Vec<BlobId>) -> Self {
        self.extras.get_or_insert_default().own.dropped = blobs;
        self
    }

    fn with_files(mut self, files: Attached) -> Self {
        self.extras.get_or_insert_default().attached = files;
        self
    }

    fn refused(mut self, cause: String) -> Self {
        self.extras.get_or_insert_default().refusal = Some(cause);
        self
    }
}

impl OutcomeExt for Outcome {
    fn take_returned(&mut self) -> Vec<Returned> {
        self.details
            .as_mut()
            .map(|details| std::mem::take(&mut details.returned))
            .unwrap_or_default()
    }

    fn fail(&mut self, cause: String) {
        self.status = Status::Failed;
        let details = self.details.get_or_insert_default();
        details.exit = None;
        details.error = Some(cause);
    }
}

impl ClientExt for Client {
    fn open_live(&self, mut job: Job, keep_output: bool) -> (Sender, Outcomes, LiveOutput) {
        job.options.live_output = true;
        let (live, output) = live::channel(keep_output);
        let mailbox = Arc::<Mailbox>::default();
        mailbox.lock().live = Some(live);
        let (sender, outcomes) = self.open_on(mailbox, job);
        (sender, outcomes, output)
    }

    async fn id(&self) -> Option<NodeId> {
        self.node_id().await
    }

    fn dismissal(&self) -> Option<String> {
        self.exchange().lock().dismissal.clone()
    }

    fn sick_workers(&self) -> Vec<(String, String)> {
        self.exchange().lock().sick.clone().into_iter().collect()
    }

    async fn workers(&self) -> Vec<Arc<Profile>> {
        self.profiles().await
    }

    fn gone(&self) -> impl Future<Output = ()> + Send + use<> {
        self.loops().ended()
    }
}
