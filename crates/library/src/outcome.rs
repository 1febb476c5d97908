//! How a task ended.

use std::fmt;
use std::sync::Arc;
use std::time::Duration;

use bytes::Bytes;
use spadger_core::Span;
use spadger_jobs::Indexed;
use spadger_wire::Profile;
use spadger_wire::task_io::{EarlierAttempt, Exit, Usage, describe_ending};

use crate::{Output, Value};

/// How a task ended, and what it produced. It displays as a short phrase, such as `exit status 3`.
#[derive(Clone, Debug)]
pub struct Outcome {
    pub(crate) index: u64,
    pub(crate) status: Status,
    pub(crate) retries: u8,
    pub(crate) preferred: Option<bool>,
    pub(crate) ran: Span,
    pub(crate) worker: Option<Arc<Profile>>,
    pub(crate) output: Output,
    /// Boxed, so that a handler's reply is small and allocates nothing.
    pub(crate) details: Option<Box<Details>>,
}

#[derive(Clone, Debug, Default)]
pub(crate) struct Details {
    pub(crate) stderr: Output,
    pub(crate) exit: Option<Exit>,
    pub(crate) error: Option<String>,
    pub(crate) returned: Vec<ReturnedFile>,
    pub(crate) usage: Option<Usage>,
    pub(crate) value: Option<Value>,
    pub(crate) earlier: Vec<EarlierAttempt>,
}

/// A folder or a file that a command has returned.
#[derive(Clone, Debug)]
pub struct ReturnedFile {
    /// Its path in the scratch folder, as the worker gives it. Nothing has checked it.
    pub path: Bytes,
    /// Whether it is a file with its run bit.
    pub executable: bool,
    /// `None` for a folder.
    pub content: Option<Output>,
}

/// The ways in which a task ends.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum Status {
    /// The command exited with 0, or the handler answered.
    Succeeded,
    /// The command did not exit with 0, the handler erred or crashed, or the task was malformed.
    Failed,
    /// It was stopped at its timeout.
    TimedOut,
    /// It was cancelled. It may have started.
    Cancelled,
    /// Its worker went away, unless [`Outcome::error`] gives another cause. It may have run.
    Lost,
    /// The fleet had no worker that could run it.
    Unplaced,
}

impl Outcome {
    /// The outcome of a task that was never sent.
    pub(crate) fn unsent(index: u64, status: Status, error: Option<String>) -> Self {
        let details =
            error.map(|error| Box::new(Details { error: Some(error), ..Details::default() }));
        Self {
            index,
            status,
            retries: 0,
            preferred: None,
            ran: Span::ZERO,
            worker: None,
            output: Output::default(),
            details,
        }
    }

    /// The task's position in its job, from 0.
    pub fn index(&self) -> u64 {
        self.index
    }

    /// Whether it succeeded, and if not, how it ended.
    pub fn status(&self) -> Status {
        self.status
    }

    /// The handler's answer, or the command's standard output.
    pub fn output(&self) -> &Output {
        &self.output
    }

    /// The handler's answer, if that has stayed on its worker.
    #[doc(hidden)]
    pub fn value(&self) -> Option<&Value> {
        self.details.as_ref()?.value.as_ref()
    }

    /// The command's standard error.
    pub fn stderr(&self) -> &Output {
        static EMPTY: Output = Output::EMPTY;
        self.details.as_ref().map_or(&EMPTY, |details| &details.stderr)
    }

    /// The handler's error, or why the task could not be run.
    pub fn error(&self) -> Option<&str> {
        self.details.as_ref()?.error.as_deref()
    }

    /// The status that its process exited with. As in a shell, 127 means that there is no such
    /// program, and 126 that it cannot be run.
    pub fn exit_code(&self) -> Option<i32> {
        let Exit::Code(code) = self.details.as_ref()?.exit? else { return None };
        Some(code)
    }

    /// The signal that ended its process.
    pub fn signal(&self) -> Option<i32> {
        let Exit::Signal(signal) = self.details.as_ref()?.exit? else { return None };
        Some(signal)
    }

    /// How many attempts it took, the last included.
    pub fn attempts(&self) -> u32 {
        u32::from(self.retries) + 1
    }

    /// How long the last attempt ran.
    pub fn run_time(&self) -> Duration {
        self.ran.into()
    }

    /// The most bytes of memory that its command used, with its children.
    pub fn peak_memory(&self) -> Option<u64> {
        Some(self.details.as_ref()?.usage?.peak_memory)
    }

    /// The CPU time that its command used, with the children that it waited for.
    pub fn cpu_time(&self) -> Option<Duration> {
        Some(self.details.as_ref()?.usage?.cpu_time.into())
    }

    /// How long its worker took to get its command's files, and to send back its results.
    #[doc(hidden)]
    pub fn file_times(&self) -> Option<(Span, Span)> {
        let usage = self.details.as_ref()?.usage?;
        Some((usage.files_in, usage.files_out))
    }

    /// The attempts that did not count, the oldest first.
    #[doc(hidden)]
    pub fn earlier_attempts(&self) -> &[EarlierAttempt] {
        self.details.as_ref().map_or(&[], |details| &details.earlier)
    }

    /// The name of the worker that had the last attempt, if that is known.
    pub fn worker(&self) -> Option<&str> {
        Some(&self.worker.as_ref()?.name)
    }

    /// Whether that worker was one that the task preferred. It is `None` without a preference.
    pub fn ran_where_preferred(&self) -> Option<bool> {
        self.preferred
    }

    /// Takes out what its command has [returned](crate::Command::returning). Each folder comes
    /// before its contents.
    pub fn take_returned(&mut self) -> Vec<ReturnedFile> {
        self.details
            .as_mut()
            .map(|details| std::mem::take(&mut details.returned))
            .unwrap_or_default()
    }

    /// Makes it a failure with this cause, as when its results could not be saved.
    #[doc(hidden)]
    pub fn fail(&mut self, cause: impl Into<String>) {
        self.status = Status::Failed;
        let details = self.details.get_or_insert_default();
        details.exit = None;
        details.error = Some(cause.into());
    }
}

impl Indexed for Outcome {
    #[inline]
    fn index(&self) -> u64 {
        self.index
    }
}

impl fmt::Display for Outcome {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let status = match self.status {
            Status::Succeeded => spadger_wire::Status::Succeeded,
            Status::Failed => spadger_wire::Status::Failed,
            Status::TimedOut => spadger_wire::Status::TimedOut,
            Status::Cancelled => spadger_wire::Status::Cancelled,
            Status::Lost => spadger_wire::Status::Lost,
            Status::Unplaced => spadger_wire::Status::Unplaced,
        };
        let exit = self.details.as_ref().and_then(|details| details.exit);
        f.write_str(&describe_ending(status, exit, self.error()))
    }
}
