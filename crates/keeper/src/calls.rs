//! What users ask of a keeper, and what it answers.
//!
//! A call whose answer is lost is made again, so each may safely arrive twice.

use std::ops::Range;
use std::time::Duration;

use bytes::Bytes;
use serde::{Deserialize, Serialize};
use spadger_core::NodeId;
use spadger_jobs::AttemptLog;
use spadger_wire::{BlobId, Class, Tenant};

use crate::{Definition, Ending, Header, JobId, Part};

/// What stands for the job that was submitted last.
pub const LAST: &str = "last";
/// About the most bytes that a caller puts in one call, and a keeper in one answer. A piece or a
/// part may take either past that, and still within the wire's limit.
pub const FULL: usize = 1 << 20;
/// The most bytes of a job's [`Definition`], or of one task's item.
pub const LONGEST: usize = 1 << 20;

/// A call to a keeper.
#[derive(Clone, Debug, Serialize, Deserialize)]
#[allow(missing_docs, reason = "each variant's comment covers its fields")]
pub enum Request {
    /// Stores more of a job. These calls are numbered from 0, and have one `nonce`. The last has the `end`.
    Store {
        job: JobId,
        nonce: u64,
        number: u64,
        pieces: Vec<Piece>,
        end: Option<Box<(Header, Definition)>>,
    },
    /// Asks for the job that this stands for: an id, a name or `last`.
    Find(String),
    /// Asks for the jobs `from` this serial on. Without `all`, those that have ended are left out.
    List { from: u32, all: bool },
    /// Asks for a job once it has ended, or after a moment if it has not.
    Await(JobId),
    /// Asks for a job's [presentation](Definition::presentation).
    Present(JobId),
    /// Asks for a job's results.
    Read(Reading),
    /// Asks for the attempts of those of these `tasks` that have ended. They count from 0, and are in order.
    Attempts { job: JobId, tasks: Vec<Range<u32>> },
    /// Stops a job.
    Cancel(JobId),
    /// Runs again the tasks that have not succeeded, unless that was done for this `nonce`.
    Retry { job: JobId, nonce: u64 },
    /// Deletes a job that has ended, or one that is still being submitted.
    Forget(JobId),
}

/// A keeper's answer.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub enum Reply {
    /// It has been done, and is on disk.
    Done,
    /// So many tasks are to run again.
    Retrying(u32),
    /// The job that was asked for, or none.
    Job(Option<Box<Summary>>),
    /// Some of a list. Another call gets more, unless this is empty.
    Jobs(Vec<Summary>),
    /// Answers `Present`.
    Presentation(Bytes),
    /// Answers `Read`, and says where the next call is to go on, if anywhere.
    Results(Vec<Excerpt>, Option<Cursor>),
    /// Answers `Attempts`, and says at which task the next call is to go on, if any.
    Attempts(Box<AttemptLog>, Option<u32>),
    /// The call itself is wrong, for this reason. Nothing has changed.
    Invalid(String),
    /// The keeper cannot do it, for this reason. Nothing has changed.
    Failed(String),
    /// The call has not been acted on, and is to be made again.
    Again,
}

/// Some of a job that is being submitted.
#[derive(Clone, Debug, Serialize, Deserialize)]
#[allow(missing_docs, reason = "each variant's comment covers its fields")]
pub enum Piece {
    /// A segment of the page that has the next so many `tasks`. Segments are numbered from 0.
    Page { tasks: u32, segment: u32, bytes: Bytes },
    /// A chunk of a file that some of the tasks need.
    Chunk { blob: BlobId, index: u32, bytes: Bytes },
}

/// Which results to read.
#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
pub struct Reading {
    /// Whose they are.
    pub job: JobId,
    /// Where to start.
    pub from: Cursor,
    /// The task to stop before, counting from 0.
    pub until: u32,
    /// Whether to leave out the tasks that have not failed.
    pub only_failed: bool,
    /// How much of each task is wanted.
    pub content: Content,
    /// Whether to wait at a task that has not ended, and not pass over it.
    pub follows: bool,
}

/// How much of a task is read.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Content {
    /// Only how it ended.
    Ending,
    /// Also what it has printed, even if it is still running.
    Printed,
    /// How it ended, what it printed and the files that it returned.
    Whole,
}

/// A place in a job's results.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Cursor {
    /// The task, counting from 0.
    pub task: u32,
    /// How many of its parts have been read.
    pub part: u64,
    /// Tells the attempt that those were of from any later one.
    pub attempt: u64,
}

/// The next of a job's results.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[allow(missing_docs, reason = "each variant's comment covers its fields")]
pub enum Excerpt {
    /// What follows is of this task, which counts from 0, and was made from this `item`.
    Task { task: u32, item: Bytes },
    /// More of its output.
    Part(Part),
    /// It has started over, so its output so far is of an attempt that did not count.
    Restarted,
    /// It has ended so.
    Ended(Ending),
    /// It has not ended, and is passed over.
    Unfinished,
}

/// A stored job, and how far it has got.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Summary {
    /// What people know it by.
    pub id: JobId,
    /// Its keeper's own number for it.
    pub serial: u32,
    /// What people call it.
    pub name: String,
    /// Whose key it was submitted with.
    pub tenant: Tenant,
    /// Who submitted it.
    pub user: String,
    /// And from where.
    pub host: String,
    /// When, since 1970 and by the keeper's clock.
    pub submitted_at: Duration,
    /// How long ago that is.
    pub age: Duration,
    /// How long after that it ended, if it has.
    pub took: Option<Duration>,
    /// Whether it has ended, and how.
    pub state: State,
    /// What `wait` exits with, once it has.
    pub status: u8,
    /// Why it starts no more tasks, if it has been stopped.
    pub stopped_because: Option<String>,
    /// Why its tasks wait, as far as its keeper knows.
    pub hold: Option<(Hold, String)>,
    /// The jobs that it comes after, as a whole or task by task.
    pub after: Vec<JobId>,
    /// It changes with each `retry`.
    pub round: u64,
    /// How many tasks it has.
    pub tasks: u32,
    /// Those that have succeeded.
    pub succeeded: u32,
    /// Those that have ended otherwise, and were not cancelled.
    pub failed: u32,
    /// Those that the fleet has now.
    pub outstanding: u32,
    /// The slot time of those that have ended.
    pub slot_seconds: f64,
    /// What it counts against the store's bounds.
    pub bytes: u64,
    /// What its tasks ask of the fleet.
    pub class: Class,
    /// The client that the fleet knows those tasks by, while there is one.
    pub client: Option<NodeId>,
}

/// Whether a job has ended, and how.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[allow(missing_docs, reason = "the names say it")]
pub enum State {
    Unfinished,
    Succeeded,
    Failed,
    Cancelled,
}

/// What a job's tasks wait for, other than slots.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Hold {
    /// Another job, which is under way.
    Job,
    /// Another job, which has failed and may be retried.
    FailedJob,
    /// A worker that could run them.
    Worker,
    /// Room in the store.
    Store,
    /// Its own limits, or the jobs that are ahead of it.
    Turn,
}

impl Piece {
    /// Its bytes.
    pub fn size(&self) -> usize {
        let (Self::Page { bytes, .. } | Self::Chunk { bytes, .. }) = self;
        bytes.len()
    }
}

/// A request or a reply as it travels.
pub fn encode(call: &impl Serialize) -> Bytes {
    postcard::to_stdvec(call).expect("these types always encode").into()
}

/// Reads what [`encode`] wrote.
pub fn decode<T: serde::de::DeserializeOwned>(bytes: &[u8]) -> Option<T> {
    spadger_wire::task_io::decode(bytes)
}
