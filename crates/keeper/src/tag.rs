//! How a task of a stored job is named, in the store and to its client.

use std::ops::Range;

use spadger_wire::Band;

const TASK_BITS: u32 = 28;
const SERIAL_BITS: u32 = 30;

/// A keeper's own number for a job. It counts up, and none is used twice.
pub(crate) type Serial = u32;

/// A task: its job, and its place there from 0.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) struct TaskKey {
    pub(crate) job: Serial,
    pub(crate) task: u32,
}

impl TaskKey {
    /// The highest serial that a key has room for.
    pub(crate) const LAST_SERIAL: Serial = (1 << SERIAL_BITS) - 1;

    pub(crate) fn of_tag(tag: u64) -> Self {
        let job = (tag >> TASK_BITS) as u32 & Self::LAST_SERIAL;
        Self { job, task: tag as u32 & ((1 << TASK_BITS) - 1) }
    }

    /// What the store files it under.
    pub(crate) fn row(self) -> i64 {
        i64::from(self.job) << TASK_BITS | i64::from(self.task)
    }

    /// The rows of all a job's tasks.
    pub(crate) fn rows_of(job: Serial) -> Range<i64> {
        Self { job, task: 0 }.row()..Self { job: job + 1, task: 0 }.row()
    }

    /// What its client knows it by, if its job has so many tasks. The top bits give the job's band.
    pub(crate) fn tag(self, tasks: u32) -> u64 {
        u64::from(tasks.max(1).ilog2()) << (SERIAL_BITS + TASK_BITS) | self.row() as u64
    }
}

/// The band of the job of the task with this tag.
pub(crate) fn band_of(tag: u64) -> Band {
    Band::of_size(1 << (tag >> (SERIAL_BITS + TASK_BITS)))
}
