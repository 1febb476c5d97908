//! The contract between a client and whatever has work for it.

use crate::{Class, Outcome, Payload, Time, Work};

/// Emits jobs and takes their outcomes.
///
/// The client pulls a job only when the fleet has room, which is all the back-pressure there is.
pub trait Source {
    /// Appends the tasks of the next job that is due, if any, and returns their terms.
    fn next_job(&mut self, now: Time, tasks: &mut Vec<Spec>) -> Option<Terms>;

    /// Takes a task's one outcome, and how many attempts came before the one that gave it.
    fn complete(&mut self, now: Time, tag: u64, outcome: Outcome, retries: u8);

    /// Fires due timers. It is called on every turn, also while the fleet has no room.
    fn advance(&mut self, _now: Time) {}

    /// The tag of a task to cancel. Tags that are not outstanding are ignored.
    fn next_cancel(&mut self) -> Option<u64> {
        None
    }

    /// When the source next needs a turn, given whether the fleet has room for a job.
    fn deadline(&self, has_room: bool) -> Option<Time>;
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

/// What holds for all the tasks of a job.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Terms {
    /// How they are placed. The client turns `prefetch` off for a last attempt.
    pub class: Class,
    /// Further attempts after one that is lost, fails or times out.
    pub retries: u8,
}
