//! One task, and whatever it has beside its job's settings.

use std::sync::Arc;
use std::time::Duration;

use bytes::Bytes;
use spadger_core::Span;
use spadger_wire::task_io::CommandTask;
use spadger_wire::{BlobId, Label, NamedBlob, Need, limits};

use crate::files::Files;
use crate::promise::{Made, Resolver};
use crate::{Blob, Command, Error, Promise, Value, lease};

/// One piece of work: a [`Command`], or a handler's input. Make one with `into`.
///
/// An input of over 1 MiB travels as a [`Blob`].
#[derive(Clone, Debug)]
pub struct Task {
    pub(crate) input: Bytes,
    /// Boxed, so that a plain call is small and allocates nothing.
    pub(crate) extras: Option<Box<Extras>>,
}

#[derive(Clone, Debug, Default)]
pub(crate) struct Extras {
    pub(crate) command: Option<CommandTask>,
    pub(crate) own: OwnTerms,
    pub(crate) attached: Files,
    /// A handler's input, in place of the task's own bytes.
    pub(crate) input: Option<Blob>,
    /// Why it is to fail without being sent.
    pub(crate) refusal: Option<String>,
    /// The promises that it waits for.
    pub(crate) awaited: Vec<(Promise, ResultUse)>,
    /// The end of its own promise, if it has made one.
    pub(crate) resolver: Option<Arc<Resolver>>,
    /// Whether its outcome does without an answer that stays on its worker.
    pub(crate) is_intermediate: bool,
}

/// What a task does with the result of another.
#[derive(Clone, Debug)]
pub(crate) enum ResultUse {
    None,
    Input,
    /// It is attached under this name.
    Blob(String),
}

/// What a task has in place of its job's terms, or beside them.
#[derive(Clone, Debug, Default, PartialEq)]
pub(crate) struct OwnTerms {
    pub(crate) patience: Option<Span>,
    pub(crate) retries: Option<u8>,
    pub(crate) prefetch: Option<bool>,
    pub(crate) required: Vec<Label>,
    pub(crate) excluded: Vec<Label>,
    /// The name of a worker to keep clear of, unless no other could run it.
    pub(crate) avoided: Option<String>,
    pub(crate) preferred: Vec<Label>,
    pub(crate) needs: Vec<Need>,
    pub(crate) dropped: Vec<BlobId>,
    pub(crate) keeps_answer: bool,
}

/// All of a task's extras that its terms depend on. It keeps no blob alive.
#[derive(Debug)]
pub(crate) struct TermsKey {
    own: OwnTerms,
    names: Vec<NamedBlob>,
}

impl Task {
    /// Runs this task only on a worker with this label, as well as those that its job requires.
    #[must_use]
    pub fn require(mut self, key: impl Into<String>, value: impl Into<String>) -> Self {
        self.extras().own.required.push((key.into(), value.into()));
        self
    }

    /// Runs this task on no worker that has this label, nor one that its job excludes.
    #[must_use]
    pub fn exclude(mut self, key: impl Into<String>, value: impl Into<String>) -> Self {
        self.extras().own.excluded.push((key.into(), value.into()));
        self
    }

    /// Tries workers with this label first, as well as those that its job prefers.
    #[must_use]
    pub fn prefer(mut self, key: impl Into<String>, value: impl Into<String>) -> Self {
        self.extras().own.preferred.push((key.into(), value.into()));
        self
    }

    /// As [`Job::need`](crate::Job::need), for this task alone. It replaces any need that its job has of that resource.
    #[must_use]
    pub fn need(self, name: impl Into<String>, amount: f64) -> Self {
        self.with_need(Need::of(name.into(), amount))
    }

    /// As [`Task::need`], for text such as `mem=4GiB`.
    pub fn parse_need(self, text: &str) -> Result<Self, Error> {
        Ok(self.with_need(text.parse().map_err(Error::Invalid)?))
    }

    /// Runs this task on another worker than the one of this name, if any other could run it.
    #[doc(hidden)]
    #[must_use]
    pub fn avoid(mut self, worker: impl Into<String>) -> Self {
        self.extras().own.avoided = Some(worker.into());
        self
    }

    /// As [`Job::retries`](crate::Job::retries), for this task alone.
    #[must_use]
    pub fn retries(mut self, retries: u8) -> Self {
        self.extras().own.retries = Some(retries);
        self
    }

    /// As [`Job::prefetch`](crate::Job::prefetch), for this task alone.
    #[must_use]
    pub fn prefetch(mut self, prefetch: bool) -> Self {
        self.extras().own.prefetch = Some(prefetch);
        self
    }

    /// As [`Job::wait_for_worker`](crate::Job::wait_for_worker), for this task alone.
    #[must_use]
    pub fn wait_for_worker(mut self, patience: Duration) -> Self {
        self.extras().own.patience = Some(patience.into());
        self
    }

    /// Gives this task a blob, as well as those that its job [attaches](crate::Job::attach).
    #[must_use]
    pub fn attach(mut self, name: impl Into<String>, blob: &Blob) -> Self {
        self.extras().attached.attach(name, blob);
        self
    }

    /// Gives this task these files, in place of any blobs that it has.
    #[must_use]
    pub fn files(mut self, files: Files) -> Self {
        self.extras().attached = files;
        self
    }

    /// Names its result, for other tasks to wait for. Submit it before them, since they count
    /// among their job's tasks in flight while they wait.
    pub fn promise(&mut self) -> Promise {
        self.extras().own.keeps_answer = true;
        self.extras().resolver.get_or_insert_with(|| Arc::new(Resolver::new())).promise()
    }

    /// Says that its answer is only for the tasks that take its [promise](Task::promise). If that is
    /// long enough to stay on its worker, it never comes here, and its outcome has no output.
    #[must_use]
    pub fn intermediate(mut self) -> Self {
        self.extras().is_intermediate = true;
        self
    }

    /// As [`Task::attach`], for a value of the client that this task is submitted to.
    #[doc(hidden)]
    #[must_use]
    pub fn attach_value(self, name: impl Into<String>, value: &Value) -> Self {
        self.attach(name, &Blob::of_value(value))
    }

    /// Runs this task only once the task of `promise` has succeeded.
    #[must_use]
    pub fn after(self, promise: &Promise) -> Self {
        self.awaiting(promise, ResultUse::None)
    }

    /// As [`Task::after`], and [attaches](Task::attach) that task's output under `name`.
    #[must_use]
    pub fn attach_result(self, name: impl Into<String>, promise: &Promise) -> Self {
        self.awaiting(promise, ResultUse::Blob(name.into()))
    }

    /// A task that is never sent, and fails with this cause. It keeps an index for input that could
    /// not be made into a task.
    #[doc(hidden)]
    pub fn failed(cause: impl Into<String>) -> Self {
        let mut task = Self::from(Bytes::new());
        task.extras().refusal = Some(cause.into());
        task
    }

    /// Gives it the results that it has waited for, which have all come. This blocks.
    pub(crate) fn take_results(&mut self) -> Result<(), String> {
        for (promise, result_use) in std::mem::take(&mut self.extras().awaited) {
            let small = match promise.result() {
                Ok(Made::Output(output)) if output.len() <= limits::PAYLOAD as u64 => Some(output),
                _ => None,
            };
            match (result_use, small) {
                (ResultUse::None, _) => {}
                (ResultUse::Input, Some(small)) => {
                    self.input = small.to_bytes().map_err(|cause| cause.to_string())?;
                }
                (ResultUse::Input, None) => self.extras().input = Some(promise.blob()?),
                (ResultUse::Blob(name), _) => self.extras().attached.attach(name, &promise.blob()?),
            }
        }
        Ok(())
    }

    /// Makes a blob of an input that is too large for a payload. If it then has any blobs, it also
    /// tells its worker of those that are no longer needed.
    #[inline]
    pub(crate) fn prepare_blobs(&mut self) {
        if self.input.len() > limits::PAYLOAD {
            let input = Blob::new(std::mem::take(&mut self.input));
            self.extras().input = Some(input);
        }
        if let Some(extras) = self.extras.as_mut().filter(|extras| extras.blobs().next().is_some())
        {
            extras.own.dropped = lease::dropped();
        }
    }

    fn awaiting(mut self, promise: &Promise, result_use: ResultUse) -> Self {
        self.extras().awaited.push((promise.clone(), result_use));
        self
    }

    fn with_need(mut self, need: Need) -> Self {
        set_need(&mut self.extras().own.needs, need);
        self
    }

    fn extras(&mut self) -> &mut Extras {
        self.extras.get_or_insert_default()
    }
}

impl Extras {
    /// Whether other workers might suit it than suit its job.
    pub(crate) fn has_own_needs(&self) -> bool {
        !(self.own.required.is_empty() && self.own.excluded.is_empty() && self.own.needs.is_empty())
    }

    pub(crate) fn changes_terms(&self) -> bool {
        self.own != OwnTerms::default() || self.refusal.is_some() || self.blobs().next().is_some()
    }

    /// What its terms are remembered by, unless other tasks are unlikely to have the same terms.
    pub(crate) fn key(&self) -> Option<TermsKey> {
        self.may_recur()
            .then(|| TermsKey { own: self.own.clone(), names: self.attached.names.clone() })
    }

    pub(crate) fn has_key(&self, key: &TermsKey) -> bool {
        self.may_recur() && self.own == key.own && self.attached.names == key.names
    }

    fn may_recur(&self) -> bool {
        self.command.is_none() && self.input.is_none() && self.refusal.is_none()
    }

    /// The blobs that only its own task lists.
    pub(crate) fn blobs(&self) -> impl Iterator<Item = &Blob> {
        self.attached.blobs.iter().chain(&self.input)
    }
}

pub(crate) fn set_need(needs: &mut Vec<Need>, need: Need) {
    needs.retain(|other| other.name != need.name);
    needs.push(need);
}

impl From<Blob> for Task {
    fn from(input: Blob) -> Self {
        let extras = Extras { input: Some(input), ..Extras::default() };
        Self { input: Bytes::new(), extras: Some(Box::new(extras)) }
    }
}

impl From<&Promise> for Task {
    /// A call whose input is the output of another task.
    fn from(promise: &Promise) -> Self {
        Self::from(Bytes::new()).awaiting(promise, ResultUse::Input)
    }
}

impl From<Command> for Task {
    fn from(command: Command) -> Self {
        let extras = Extras { command: Some(command.0), ..Extras::default() };
        Self { input: Bytes::new(), extras: Some(Box::new(extras)) }
    }
}

macro_rules! inputs {
    ($($input:ty => $convert:expr,)*) => {$(
        impl From<$input> for Task {
            #[inline]
            fn from(input: $input) -> Self {
                Self { input: $convert(input), extras: None }
            }
        }
    )*};
}

inputs! {
    Bytes => std::convert::identity,
    Vec<u8> => Bytes::from,
    String => Bytes::from,
    &[u8] => Bytes::copy_from_slice,
    &str => |text: &str| Bytes::copy_from_slice(text.as_bytes()),
}
