//! The contract between a client and whatever has work for it.

use std::ops::Range;
use std::sync::Arc;

use bytes::Bytes;
use serde::{Deserialize, Serialize};
use spadger_core::{Attachment, NodeId, Span, Time};
use spadger_wire::task_io::EarlierAttempt;
use spadger_wire::{
    Band, BlobId, Chunk, ChunkRequest, Class, Outcome, Payload, Profile, Promise, Status,
    ValueName, Work,
};

/// Emits jobs and takes their outcomes.
///
/// The client pulls a job only when it has credit, which is all the back-pressure there is.
///
/// A task whose class lets it may have its answer [kept](Source::kept) on its worker, as a *value*.
/// Later tasks list that by its [stand-in](stand_in_for), and the source may [wish](ValueWish) to
/// have it. Such a task gets an outcome only if its answer comes to the client after all, or is lost
/// for good. Its tag stays in use until it is [forgotten](Source::forget).
pub trait Source {
    /// Appends the tasks of the next job that is due, if any, and returns their terms.
    fn next_job(&mut self, now: Time, tasks: &mut Vec<Spec>) -> Option<&Terms>;

    /// The band of the job of a task that has no outcome yet. It stays the same while the job has
    /// such tasks, or they would not start in order.
    fn band_of(&self, tag: u64) -> Band;

    /// Hears that a task's outcome is about to come, with many others in no order. Reading what it
    /// keeps of each lets their cache misses overlap.
    fn warm(&self, _tag: u64) {}

    /// Takes a task's one outcome.
    fn complete(&mut self, now: Time, tag: u64, outcome: Outcome, trail: Trail<'_>);

    /// Hears that a task has succeeded after running so long, and that its answer of `len` bytes is kept.
    fn kept(&mut self, _tag: u64, _len: u64, _ran: Span, _trail: Trail<'_>) {}

    /// What it wants next of a value. It releases none before it has given out the tasks that list it.
    fn next_wish(&mut self) -> Option<(u64, ValueWish)> {
        None
    }

    /// Takes the next bytes of a value that is being fetched. The task's outcome follows the last.
    fn value_part(&mut self, _tag: u64, _bytes: Bytes) {}

    /// For a task that was kept and has now had its outcome: the length of its answer, or why it has
    /// none. [`Source::read_chunk`] may then be asked for its stand-in.
    fn answer_len(&self, _tag: u64) -> Result<u64, String> {
        Err("its client keeps no answers".into())
    }

    /// Hears that nothing more will be said or asked of a task that was kept.
    fn forget(&mut self, _tag: u64) {}

    /// What went wrong in an attempt, if that is an answer which reports an error. Such an attempt
    /// counts against its worker and is retried, as a failure is. The last is still a success.
    #[inline]
    fn error_in(&self, _tag: u64, _answer: &Outcome) -> Option<String> {
        None
    }

    /// Hears that the client has stopped using a worker, for this cause, or with `None` that it uses
    /// that worker again.
    fn shunned(&mut self, _worker: &Profile, _cause: Option<&str>) {}

    /// Takes part of a running attempt's output. After a failover, parts may come a second time.
    fn output(&mut self, _tag: u64, _part: Payload) {}

    /// Hears that a task starts over after an attempt that ended so. Its output so far is void.
    fn restart(&mut self, _tag: u64, _after: Status) {}

    /// Hears that a gang's members have held so much slot time idle, while they waited for each other.
    fn held(&mut self, _now: Time, _slot_time: Span) {}

    /// Hears, now and then, that a task waits for a worker that has what it needs. If the fleet's
    /// `promise` has such a worker, the wait has no limit.
    fn stranded(&mut self, _tag: u64, _terms: &Terms, _promise: Option<&Promise>) {}

    /// Hears of the workers that have joined a scheduler's roster, and those that have left it.
    fn roster_changed(&mut self, _joined: &[(NodeId, Arc<Profile>)], _left: &[NodeId]) {}

    /// Hears that so many of its tasks wait for a worker that has stopped answering.
    fn waiting_for(&mut self, _worker: &Profile, _tasks: usize) {}

    /// Hears that no scheduler has answered for a minute, and that the client waits so much longer
    /// for one, because workers may be keeping its tasks.
    fn cut_off(&mut self, _wait: Span) {}

    /// Hears why the fleet takes no more of its work. Each task that it has given out still gets an
    /// outcome, and no more jobs are asked for.
    fn dismissed(&mut self, _reason: &str) {}

    /// How many tasks it has, that it has yet to be asked for.
    fn queued(&self) -> usize {
        0
    }

    /// Whether it cannot take more output for now. Workers then keep theirs, and in the end wait.
    fn is_backed_up(&self) -> bool {
        false
    }

    /// Begins to read a chunk of a blob that its tasks list. [`Source::next_chunk`] must answer.
    fn read_chunk(&mut self, _asked_under: Attachment, _request: ChunkRequest) {}

    /// A chunk that has been read, and the attachment under which it was asked for.
    fn next_chunk(&mut self) -> Option<(Attachment, Chunk)> {
        None
    }

    /// Fires due timers. It is called on every turn, also while the client has no credit.
    fn advance(&mut self, _now: Time) {}

    /// The tags of tasks to cancel. Those that are not outstanding are ignored.
    fn next_cancel(&mut self) -> Option<Range<u64>> {
        None
    }

    /// When the source next needs a turn, given whether the client has credit for a job.
    fn deadline(&self, has_credit: bool) -> Option<Time>;
}

/// What a source wants of a value.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum ValueWish {
    /// Bring it here.
    Fetch,
    /// It has no more use for it.
    Release,
}

/// The id by which a source's tasks list the value of the task with this tag.
pub fn stand_in_for(tag: u64, len: u64) -> BlobId {
    ValueName { holder: NodeId(0), serial: tag }.id(len)
}

/// A task as its source describes it.
#[derive(Clone, Debug)]
pub struct Spec {
    /// The source's own name for the task, returned with its outcome. It is below 2⁶³.
    pub tag: u64,
    /// What to run.
    pub work: Work,
    /// The task's input.
    pub payload: Payload,
}

/// How a task came by its outcome.
#[derive(Clone, Copy, Debug)]
pub struct Trail<'a> {
    /// Its terms.
    pub terms: &'a Terms,
    /// The length of its payload.
    pub input_bytes: usize,
    /// Attempts before the last.
    pub retries: u8,
    /// Where the last was, if that is known.
    pub worker: Option<&'a Arc<Profile>>,
    /// The attempts that did not count, the oldest first.
    pub earlier: &'a [EarlierAttempt],
}

impl Trail<'_> {
    /// Whether the worker was a preferred one, if the task had both.
    #[inline]
    pub fn was_preferred(&self) -> Option<bool> {
        Some(self.worker?.is_preferred(self.terms.class.preference()?))
    }
}

/// What holds for all the tasks of a job.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Terms {
    /// How they are placed. The client sets `has_retry` and `tracked` for each attempt.
    pub class: Class,
    /// Further attempts after one that is lost, fails or times out.
    pub retries: u8,
    /// How long a task waits for the fleet to have a worker with what it needs.
    pub patience: Span,
}
