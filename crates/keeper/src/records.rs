//! What a keeper stores of jobs and their outcomes.
//!
//! These types are part of the store's format. Those that are stored by the names of their fields may
//! gain any field that has a default. The others, which come by the million, may gain one only at the end.

use std::borrow::Cow;
use std::collections::BTreeMap;
use std::fmt;
use std::time::Duration;

use bytes::Bytes;
use serde::{Deserialize, Serialize};
use spadger_core::Span;
use spadger_jobs::{ERROR_STATUS, Halt, Jobs};
use spadger_wire::task_io::{EarlierAttempt, Exit, FilePiece, Usage, describe_ending};
use spadger_wire::{Class, ProcessSetting, Status, Tenant};

use crate::tag::Serial;

/// What people know a stored job by. It is random, and has ten hexadecimal digits.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct JobId(u64);

/// What a submitter says of a job as a whole, and the keeper acts on.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct Header {
    /// What people call it.
    pub name: String,
    /// The jobs that must have succeeded before it starts.
    pub after: Vec<JobId>,
    /// The jobs whose task of the same number must have succeeded, before each of its own starts.
    pub after_each: Vec<JobId>,
    /// What all its tasks ask of the fleet, without their data.
    pub class: Class,
    /// Whether a worker that can run one of its tasks can run them all.
    pub is_uniform: bool,
    /// Whether a task's number says nothing of its place in the input.
    pub is_scrambled: bool,
    /// The most tasks at once.
    pub concurrency: Option<Jobs>,
    /// The least time between two tasks' starts.
    pub delay: Option<Span>,
    /// When it stops early.
    pub halt: Halt,
    /// Whether each running task has a slot number of its own.
    pub numbers_slots: bool,
}

/// The rest of what holds for a whole job. It may be long, and is read only when needed.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct Definition {
    /// What its commands or its handler start in.
    pub setting: ProcessSetting,
    /// How its results are to be shown. The keeper does not look inside.
    pub presentation: Bytes,
}

/// A row of the table of jobs.
#[derive(Debug, Serialize, Deserialize)]
pub(crate) enum Entry<J> {
    /// A job that is still being submitted.
    Draft(Upload),
    Job(J),
    /// One whose other rows are being deleted.
    Forgotten,
}

/// Whose a job is, and how much of it has been stored.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub(crate) struct Upload {
    pub(crate) id: JobId,
    /// Tells its submitter's repeated calls from those of another, who has drawn the same id.
    pub(crate) nonce: u64,
    pub(crate) tenant: Tenant,
    /// How many of the submitter's calls have been taken.
    pub(crate) calls: u64,
    pub(crate) tasks: u32,
    /// What it counts against the bounds, with its outcomes so far.
    pub(crate) bytes: u64,
}

/// A job that has been submitted, and how far it has got.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub(crate) struct JobRecord {
    pub(crate) upload: Upload,
    pub(crate) header: Header,
    pub(crate) user: String,
    pub(crate) host: String,
    /// Since 1970, as are the other times.
    pub(crate) submitted_at: Duration,
    pub(crate) ended_at: Option<Duration>,
    pub(crate) succeeded: u32,
    pub(crate) failed: u32,
    pub(crate) slot_seconds: f64,
    /// The jobs that it still waits for.
    pub(crate) awaited: Vec<Dependency>,
    pub(crate) stop: Option<Stopped>,
    /// The nonce of the last order to retry it, and the tasks that this set going.
    pub(crate) last_retry: Option<(u64, u32)>,
    /// The slot number of each outstanding task, if it numbers them.
    pub(crate) slots: BTreeMap<u32, u32>,
}

/// A job that another waits for.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub(crate) struct Dependency {
    pub(crate) job: Serial,
    pub(crate) id: JobId,
    /// Whether each task waits only for the one of its own number.
    pub(crate) is_by_task: bool,
}

/// Why a job starts no more tasks.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub(crate) struct Stopped {
    pub(crate) cause: String,
    /// Whether the running tasks are cancelled too.
    pub(crate) is_now: bool,
    /// Whether the jobs that come after it end too. Otherwise they wait for a retry.
    pub(crate) is_cancel: bool,
    /// What `wait` exits with.
    pub(crate) status: u8,
}

/// Some of what an attempt printed and returned.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Part {
    /// The next bytes of its standard output, or of a handler's answer.
    pub stdout: Bytes,
    /// The next bytes of its standard error.
    pub stderr: Bytes,
    /// The next of the files that it returns.
    pub returned: Vec<FilePiece>,
}

/// How a task ended.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Ending {
    /// Whether it succeeded, and if not, how it ended.
    pub status: EndingStatus,
    /// Attempts before the last.
    pub retries: u8,
    /// When the keeper heard of it, in microseconds since 1970.
    pub at: u64,
    /// How long the last attempt ran.
    pub ran: Span,
    /// Where that was, if it is known.
    pub worker: Option<String>,
    /// What `{%}` stood for.
    pub slot: u32,
    /// How its process ended, if one did.
    pub exit: Option<Exit>,
    /// What went wrong, where there is more to say than `exit`.
    pub error: Option<String>,
    /// What its command used.
    pub usage: Option<Usage>,
    /// How many parts of its output are stored by themselves.
    pub parts: u64,
    /// What follows those.
    pub last: Part,
    /// The attempts before the last, but for any that ended before its keeper restarted.
    #[serde(default)]
    pub earlier: Vec<EarlierAttempt>,
}

/// The ways in which a stored task ends. The store has each as a letter.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[allow(missing_docs, reason = "they are those of the wire's `Status`")]
pub enum EndingStatus {
    #[serde(rename = "s")]
    Succeeded,
    #[serde(rename = "f")]
    Failed,
    #[serde(rename = "t")]
    TimedOut,
    #[serde(rename = "c")]
    Cancelled,
    #[serde(rename = "l")]
    Lost,
    #[serde(rename = "u")]
    Unplaced,
}

impl JobId {
    const DIGITS: usize = 10;

    /// The id that has some of these random bits.
    pub fn from_random(bits: u64) -> Self {
        Self(bits >> (64 - 4 * Self::DIGITS))
    }

    /// The id that `text` spells, if it is one.
    pub fn parse(text: &str) -> Option<Self> {
        let is_id = text.len() == Self::DIGITS && text.chars().all(|c| c.is_ascii_hexdigit());
        u64::from_str_radix(text, 16).ok().filter(|_| is_id).map(Self)
    }
}

impl fmt::Display for JobId {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{:01$x}", self.0, Self::DIGITS)
    }
}

impl Stopped {
    /// A cancel, of the running tasks too if it `is_now`.
    pub(crate) fn cancel(cause: String, is_now: bool) -> Self {
        Self { cause, is_now, is_cancel: true, status: ERROR_STATUS }
    }

    /// An error that every task would meet.
    pub(crate) fn error(cause: String) -> Self {
        Self { cause, is_now: true, is_cancel: false, status: ERROR_STATUS }
    }
}

impl Part {
    /// About how many bytes it has.
    pub(crate) fn size(&self) -> usize {
        let piece = |piece: &FilePiece| match piece {
            FilePiece::Folder { path } => path.len(),
            FilePiece::File { path, bytes, .. } => path.len() + bytes.len(),
            FilePiece::More(bytes) => bytes.len(),
        };
        self.stdout.len() + self.stderr.len() + self.returned.iter().map(piece).sum::<usize>()
    }
}

impl Ending {
    /// How it ended, as a short phrase such as `exit status 3`.
    pub fn describe(&self) -> Cow<'_, str> {
        let status = match self.status {
            EndingStatus::Succeeded => Status::Succeeded,
            EndingStatus::Failed => Status::Failed,
            EndingStatus::TimedOut => Status::TimedOut,
            EndingStatus::Cancelled => Status::Cancelled,
            EndingStatus::Lost => Status::Lost,
            EndingStatus::Unplaced => Status::Unplaced,
        };
        describe_ending(status, self.exit, self.error.as_deref())
    }

    /// Its exit status, as a shell would give it.
    pub(crate) fn exit_status(&self) -> u8 {
        match (self.status, self.exit) {
            (EndingStatus::Succeeded, _) => 0,
            (EndingStatus::Failed, exit) => Exit::failure_status(exit),
            _ => ERROR_STATUS,
        }
    }
}
