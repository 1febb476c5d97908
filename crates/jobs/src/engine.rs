//! One job's tasks, from when they are added until their outcomes are taken.
//!
//! - Tasks are numbered from 0 as they are added, and each has exactly one outcome.
//! - A task counts against the job's limit until its outcome has been *taken*. So a user who stops
//!   taking outcomes stops the job, and outcomes that wait for their turn are bounded too.
//! - Its input counts only until the task has ended.

use crate::{Dependencies, InOrder, Patience};

/// So many tasks, and so many bytes of their inputs.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Capacity {
    /// The tasks.
    pub tasks: usize,
    /// The bytes.
    pub bytes: usize,
}

/// An outcome, which knows its task.
pub trait Indexed {
    /// The task's position in its job.
    fn index(&self) -> u64;
}

/// A job whose tasks are of the type `T`, and whose outcomes are of the type `O`.
#[derive(Debug)]
pub struct Engine<T, O> {
    /// The tasks that have been added, but wait for others before they are submitted.
    pub dependencies: Dependencies<T>,
    /// Whether tasks should still wait for a worker.
    pub patience: Patience,
    limit: Capacity,
    added: u64,
    taken: u64,
    input_bytes: usize,
    /// Whether no more tasks will be added.
    is_sealed: bool,
    ended: Vec<O>,
    in_order: Option<InOrder<O>>,
}

impl<T, O: Indexed> Engine<T, O> {
    /// A job with no tasks yet.
    pub fn new(limit: Capacity, is_in_order: bool) -> Self {
        Self {
            dependencies: Dependencies::default(),
            patience: Patience::default(),
            limit,
            added: 0,
            taken: 0,
            input_bytes: 0,
            is_sealed: false,
            ended: Vec::new(),
            in_order: is_in_order.then(InOrder::default),
        }
    }

    /// How much more may be added now, if any. The last task may go beyond the bytes.
    pub fn room(&self) -> Option<Capacity> {
        let tasks = self.limit.tasks.saturating_sub((self.added - self.taken) as usize);
        let bytes = self.limit.bytes.saturating_sub(self.input_bytes);
        (tasks > 0 && bytes > 0 && !self.is_sealed).then_some(Capacity { tasks, bytes })
    }

    /// Whether there is no room until a task has ended, however many outcomes are taken.
    pub fn has_most_input(&self) -> bool {
        self.input_bytes >= self.limit.bytes
    }

    /// How many tasks have been added, which is also the index of the next.
    pub fn added(&self) -> u64 {
        self.added
    }

    /// Counts more tasks, or more input of tasks that were held.
    pub fn add(&mut self, more: Capacity) {
        self.added += more.tasks as u64;
        self.input_bytes += more.bytes;
    }

    /// Says that no more tasks will be added.
    pub fn seal(&mut self) {
        self.is_sealed = true;
    }

    /// Whether no more tasks will be added.
    pub fn is_sealed(&self) -> bool {
        self.is_sealed
    }

    /// Takes over `outcomes`, whose tasks had so many bytes of input.
    pub fn end(&mut self, outcomes: &mut Vec<O>, input_bytes: usize) {
        self.input_bytes -= input_bytes;
        if self.ended.is_empty() {
            // The two sides swap buffers, and neither allocates.
            std::mem::swap(&mut self.ended, outcomes);
        }
        self.ended.append(outcomes);
    }

    /// Fills `ready`, which is empty, with the outcomes whose turn has come.
    pub fn give(&mut self, ready: &mut Vec<O>) {
        let Some(in_order) = &mut self.in_order else {
            return std::mem::swap(&mut self.ended, ready);
        };
        for outcome in self.ended.drain(..) {
            in_order.insert(outcome.index(), outcome);
        }
        ready.extend(std::iter::from_fn(|| in_order.pop()));
    }

    /// Says how many outcomes the user has taken in all, of those that were given.
    pub fn set_taken(&mut self, taken: u64) {
        self.taken = taken;
    }

    /// Whether every task that the job will have has had its outcome taken.
    pub fn is_over(&self) -> bool {
        self.is_sealed && self.taken == self.added
    }
}
