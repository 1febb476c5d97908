//! Tasks, and how they end.

use std::fmt;

use serde::{Deserialize, Serialize};
use spadger_core::{Span, TaskId};

use crate::Payload;
use crate::task_io::Printed;

/// One attempt at a piece of work, on its way to a slot.
#[derive(Clone, PartialEq, Eq)]
pub struct Task {
    /// Names the attempt within its attachment.
    pub id: TaskId,
    /// What to run. Only an executor looks inside.
    pub work: Work,
    /// The task's input.
    pub payload: Payload,
}

impl fmt::Debug for Task {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{:?}", self.id)?;
        if self.work != Work::Noop {
            write!(f, " {:?}", self.work)?;
        }
        if !self.payload.is_empty() {
            write!(f, " of {} bytes", self.payload.len())?;
        }
        Ok(())
    }
}

/// What a task does with its slot.
// A one-byte tag leaves the rest of a task to be moved from an odd address, which stalls the CPU.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[repr(u64)]
pub enum Work {
    /// Nothing.
    Noop,
    /// Holds the slot without using a core.
    Sleep(Span),
    /// Holds the slot and burns this much CPU time.
    Spin(Span),
    /// Whatever its class's runner makes of its payload.
    Real {
        /// Attempts spent before this one. It is a whole word for the same reason as the tag.
        retries: u64,
    },
}

impl Work {
    /// How long a synthetic task says that it takes. Only executors and ideal schedulers may ask.
    #[inline]
    pub fn length(self) -> Span {
        match self {
            Self::Sleep(length) | Self::Spin(length) => length,
            Self::Noop | Self::Real { .. } => Span::ZERO,
        }
    }
}

/// How one attempt ended.
#[derive(Clone, PartialEq, Eq)]
pub struct Outcome {
    /// The attempt.
    pub id: TaskId,
    /// Whether it succeeded, and if not, why.
    pub status: Status,
    /// How long it ran, by its worker's clock.
    pub ran: Span,
    /// What it produced.
    pub output: Payload,
}

impl Outcome {
    /// The outcome of an attempt that has nothing to show.
    #[inline]
    pub fn bare(id: TaskId, status: Status) -> Self {
        Self { id, status, ran: Span::ZERO, output: Payload::EMPTY }
    }

    /// The outcome of an attempt that is lost although its worker may be healthy.
    pub fn lost(id: TaskId, cause: &str) -> Self {
        let output = Printed::failure(None, format!("lost: {cause}")).encode();
        Self { output, ..Self::bare(id, Status::Lost) }
    }
}

impl fmt::Debug for Outcome {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{:?} {:?}", self.id, self.status)?;
        if self.ran > Span::ZERO {
            write!(f, " after {}", self.ran)?;
        }
        if !self.output.is_empty() {
            write!(f, " with {} bytes", self.output.len())?;
        }
        Ok(())
    }
}

/// The ways in which an attempt ends.
// A whole word, for the same reason as `Work`'s tag.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[repr(u64)]
pub enum Status {
    /// It ran to its end.
    Succeeded,
    /// It ran, and reported an error.
    Failed,
    /// It was stopped at its timeout.
    TimedOut,
    /// Its client cancelled it.
    Cancelled,
    /// Its worker went away, unless its output gives another cause. It may have run.
    Lost,
    /// No worker has what it needs. It did not run.
    Unplaced,
    /// It is to be placed again, and spends no retry. It made way for a higher priority, or it never
    /// began: its handler crashed on an earlier call, say, or it timed out while waiting to start.
    Preempted,
    /// It has not ended: this is part of its output, and more follows.
    Running,
    /// Its worker could not start it, and says why in its output. Another may, and it spends no retry.
    Unstarted,
    /// It has succeeded, and its answer stays on its worker. Its output is that value's id.
    Kept,
    /// It did not start, because its worker has no room for more values. It spends no retry.
    NoRoom,
    /// It has not ended. It is a gang's member, and its output is a [`HoldNote`](crate::HoldNote).
    Held,
}

impl Status {
    /// Every status, at the index that stands for it on the wire.
    pub(crate) const ALL: [Self; 12] = [
        Self::Succeeded,
        Self::Failed,
        Self::TimedOut,
        Self::Cancelled,
        Self::Lost,
        Self::Unplaced,
        Self::Preempted,
        Self::Running,
        Self::Unstarted,
        Self::Kept,
        Self::NoRoom,
        Self::Held,
    ];

    /// Whether the attempt is over.
    #[inline]
    pub fn is_ending(self) -> bool {
        !matches!(self, Self::Running | Self::Held)
    }
}
