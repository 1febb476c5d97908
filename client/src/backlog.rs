//! Tasks between their source and a scheduler: new ones, and those that go round again.

use std::collections::{BTreeMap, VecDeque};
use std::rc::Rc;

use rand::RngExt;
use spadger_protocol::{
    Class, Outcome, Rng, Source, Span, Spec, Status, TaskId, Terms, Time, earliest,
};

use crate::table::{Pending, Start};

/// The span over which the first retries of a dead worker's tasks are spread. If one of those
/// tasks killed it, that one is then unlikely to meet the same neighbours again.
const SPREAD: Span = Span::millis(200);
/// Later retries are spread up to this many times wider.
const WIDEST_SPREAD: u64 = 16;

#[derive(Debug)]
pub(crate) struct Backlog<S> {
    pub(crate) source: S,
    /// The rest of the job that is being sent, and its terms.
    job: VecDeque<Spec>,
    terms: Rc<Terms>,
    again: VecDeque<Pending>,
    later: BTreeMap<(Time, u64), Pending>,
    local: bool,
    rng: Rng,
}

impl<S: Source> Backlog<S> {
    pub(crate) fn new(source: S, local: bool, rng: Rng) -> Self {
        let (job, again, later) = Default::default();
        Self { source, job, terms: Rc::default(), again, later, local, rng }
    }

    pub(crate) fn is_empty(&self) -> bool {
        self.job.is_empty() && self.again.is_empty() && self.later.is_empty()
    }

    /// The class of the next task to send, and whether that task is the first of a job.
    #[inline]
    pub(crate) fn peek(&mut self, now: Time) -> Option<(Class, bool)> {
        if let Some(task) = self.again.front() {
            return Some((self.class(&task.terms, task.retries), false));
        }
        let new_job = self.job.is_empty();
        while self.job.is_empty() {
            // The buffer is empty, so these conversions move nothing and keep its allocation.
            let mut tasks = Vec::from(std::mem::take(&mut self.job));
            let terms = self.source.next_job(now, &mut tasks);
            self.job = tasks.into();
            if terms? != *self.terms {
                self.terms = Rc::new(terms?);
            }
        }
        Some((self.class(&self.terms, 0), new_job))
    }

    /// Passes on the task that [`Backlog::peek`] described, and the rest of its job for as long as
    /// `send` returns true.
    #[inline]
    pub(crate) fn take(&mut self, mut send: impl FnMut(Pending) -> bool) {
        if let Some(task) = self.again.pop_front() {
            send(task);
            return;
        }
        while let Some(spec) = self.job.pop_front()
            && send(Pending {
                spec,
                terms: Rc::clone(&self.terms),
                retries: 0,
                cancelled: false,
                start: Start::Unknown,
            })
        {}
    }

    /// A worker's death costs an attempt of every task that waits there. So a last attempt is
    /// not prefetched, unless the workers cannot die without the client.
    #[inline]
    fn class(&self, terms: &Terms, retries: u8) -> Class {
        let prefetch = terms.class.prefetch && (retries < terms.retries || self.local);
        Class { prefetch, ..terms.class }
    }

    /// Ends an attempt: the task gets its outcome, or goes round again.
    #[inline]
    pub(crate) fn conclude(&mut self, now: Time, task: Pending, outcome: Outcome) {
        match outcome.status {
            Status::Succeeded => self.source.complete(now, task.spec.tag, outcome, task.retries),
            _ => self.conclude_unsuccessful(now, task, outcome),
        }
    }

    fn conclude_unsuccessful(&mut self, now: Time, task: Pending, mut outcome: Outcome) {
        if task.cancelled || task.retries == task.terms.retries {
            if outcome.status == Status::Cancelled && !task.cancelled {
                outcome.status = Status::Lost;
            }
            return self.source.complete(now, task.spec.tag, outcome, task.retries);
        }
        let retry = Pending { retries: task.retries + 1, start: Start::Unknown, ..task };
        if outcome.status == Status::Lost {
            let spread = SPREAD * u64::from(retry.retries).pow(3).min(WIDEST_SPREAD);
            let at = now + Span(self.rng.random_range(0..spread.0));
            self.later.insert((at, retry.spec.tag), retry);
        } else {
            self.again.push_back(retry);
        }
    }

    /// Takes back a task that is known never to have started. That costs no retry.
    pub(crate) fn restore(&mut self, now: Time, task: Pending) {
        if task.cancelled {
            self.complete_cancelled(now, task.spec.tag, task.retries);
        } else {
            self.again.push_back(task);
        }
    }

    /// Cancels those of `tags` that wait here. `tags` is sorted.
    pub(crate) fn cancel(&mut self, now: Time, tags: &[u64]) {
        let mut cancelled = Vec::new();
        let mut keep = |tag: u64, retries: u8| {
            let doomed = tags.binary_search(&tag).is_ok();
            cancelled.extend(doomed.then_some((tag, retries)));
            !doomed
        };
        self.job.retain(|spec| keep(spec.tag, 0));
        self.again.retain(|task| keep(task.spec.tag, task.retries));
        self.later.retain(|_, task| keep(task.spec.tag, task.retries));
        for (tag, retries) in cancelled {
            self.complete_cancelled(now, tag, retries);
        }
    }

    fn complete_cancelled(&mut self, now: Time, tag: u64, retries: u8) {
        let unplaced = TaskId { index: 0, generation: 0 };
        self.source.complete(now, tag, Outcome::bare(unplaced, Status::Cancelled), retries);
    }

    pub(crate) fn advance(&mut self, now: Time) {
        self.source.advance(now);
        while let Some(entry) = self.later.first_entry().filter(|entry| entry.key().0 <= now) {
            self.again.push_back(entry.remove());
        }
    }

    pub(crate) fn deadline(&self, has_room: bool) -> Option<Time> {
        if has_room && !(self.job.is_empty() && self.again.is_empty()) {
            return Some(Time::ZERO);
        }
        earliest(self.source.deadline(has_room), self.later.keys().next().map(|&(at, _)| at))
    }
}
