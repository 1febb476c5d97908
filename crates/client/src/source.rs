//! The contract between a client and whatever has work for it.

use std::ops::Range;
use std::sync::Arc;

use serde::{Deserialize, Serialize};
use spadger_core::{Attachment, NodeId, Span, Time};
use spadger_wire::{
    Band, Chunk, ChunkRequest, Class, Outcome, Payload, Profile, Promise, Status, Work,
};

/// Emits jobs and takes their outcomes.
///
/// The client pulls a job only when it has credit, which is all the back-pressure there is.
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

/// A task as its source describes it.
#[derive(Clone, Debug)]
pub struct Spec {
    /// The source's own name for the task, returned with its outcome.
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
