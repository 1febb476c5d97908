//! Tasks between their source and a scheduler: new ones, and those that go round again.

use std::collections::{BTreeMap, VecDeque};
use std::mem::take;
use std::rc::Rc;
use std::sync::Arc;

use rand::RngExt;
use spadger_protocol::{
    Class, Outcome, Profile, Rng, Source, Span, Spec, Status, TaskId, Terms, Time, Trail, earliest,
};

use crate::table::Pending;

/// The span over which the first retries of a dead worker's tasks are spread. If one of those
/// tasks killed it, that one is then unlikely to meet the same neighbours again.
const SPREAD: Span = Span::millis(200);
/// Later retries are spread up to this many times wider.
const WIDEST_SPREAD: u64 = 16;
/// How often a task that no worker could run is offered again.
const STRANDED_FOR: Span = Span::millis(200);
/// The id in the outcome of a task that is at no scheduler.
const NOWHERE: TaskId = TaskId { index: 0, generation: 0 };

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
            let mut tasks = Vec::from(take(&mut self.job));
            let terms = self.source.next_job(now, &mut tasks);
            self.job = tasks.into();
            if *terms? != *self.terms {
                self.terms = Rc::new(terms?.clone());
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
            && send(Pending::new(spec, &self.terms))
        {}
    }

    /// A worker's death costs an attempt of every task that waits there. So a last attempt is
    /// not prefetched, unless the workers cannot die without the client.
    #[inline]
    fn class(&self, terms: &Terms, retries: u8) -> Class {
        let prefetch = terms.class.prefetch && (retries < terms.retries || self.local);
        Class { prefetch, ..terms.class.clone() }
    }

    /// Ends an attempt at `worker`: the task gets its outcome, or goes round again.
    #[inline(always)]
    pub(crate) fn conclude(
        &mut self,
        now: Time,
        task: Pending,
        outcome: Outcome,
        worker: Option<&Arc<Profile>>,
    ) {
        match outcome.status {
            Status::Succeeded => self.complete(now, task, outcome, worker),
            Status::Preempted => {
                self.source.restart(task.spec.tag, Status::Preempted);
                self.restore(now, task.afresh());
            }
            Status::Unplaced => self.strand(now, task),
            _ => self.conclude_unsuccessful(now, task, outcome, worker),
        }
    }

    fn conclude_unsuccessful(
        &mut self,
        now: Time,
        task: Pending,
        mut outcome: Outcome,
        worker: Option<&Arc<Profile>>,
    ) {
        if task.cancelled || task.retries == task.terms.retries {
            if outcome.status == Status::Cancelled && !task.cancelled {
                outcome.status = Status::Lost;
            }
            return self.complete(now, task, outcome, worker);
        }
        self.source.restart(task.spec.tag, outcome.status);
        let retry = Pending { retries: task.retries + 1, ..task.afresh() };
        if outcome.status == Status::Lost {
            let spread = SPREAD * u64::from(retry.retries).pow(3).min(WIDEST_SPREAD);
            let at = now + Span(self.rng.random_range(0..spread.0));
            self.later.insert((at, retry.spec.tag), retry);
        } else {
            self.again.push_back(retry);
        }
    }

    /// Takes back a task that was preempted, or is known never to have started. That costs no retry.
    pub(crate) fn restore(&mut self, now: Time, task: Pending) {
        if task.cancelled {
            self.give_up(now, task, Status::Cancelled);
        } else {
            self.again.push_back(task);
        }
    }

    /// Takes back a task that no worker could run, to offer it again while its patience lasts.
    fn strand(&mut self, now: Time, mut task: Pending) {
        if task.cancelled {
            return self.give_up(now, task, Status::Cancelled);
        } else if STRANDED_FOR * task.strandings.into() >= task.terms.patience {
            // `Unplaced` promises that the task did not run.
            let status = if task.tried { Status::Lost } else { Status::Unplaced };
            return self.give_up(now, task, status);
        } else if task.strandings > 0 {
            // The first time, it may only have met a scheduler that a new worker has yet to reach.
            self.source.stranded(task.spec.tag, &task.terms);
        }
        task.strandings = task.strandings.saturating_add(1);
        self.later.insert((now + STRANDED_FOR, task.spec.tag), task);
    }

    /// Strands the tasks that have needs, since the fleet has no workers at all. Others just wait.
    pub(crate) fn strand_all(&mut self, now: Time) {
        while self.peek(now).is_some_and(|(class, _)| class.needs.is_some()) {
            let mut tasks = Vec::new();
            self.take(|task| {
                tasks.push(task);
                true
            });
            tasks.into_iter().for_each(|task| self.strand(now, task));
        }
    }

    /// Cancels the tasks here that `doomed` picks.
    pub(crate) fn cancel(&mut self, now: Time, doomed: impl Fn(&Spec) -> bool) {
        let (mut job, mut again) =
            (Vec::from(take(&mut self.job)), Vec::from(take(&mut self.again)));
        let unsent =
            job.extract_if(.., |spec| doomed(spec)).map(|spec| Pending::new(spec, &self.terms));
        let cancelled: Vec<_> = unsent
            .chain(again.extract_if(.., |task| doomed(&task.spec)))
            .chain(self.later.extract_if(.., |_, task| doomed(&task.spec)).map(|(_, task)| task))
            .collect();
        (self.job, self.again) = (job.into(), again.into());
        cancelled.into_iter().for_each(|task| self.give_up(now, task, Status::Cancelled));
    }

    fn give_up(&mut self, now: Time, task: Pending, status: Status) {
        self.complete(now, task, Outcome::bare(NOWHERE, status), None);
    }

    #[inline(always)]
    fn complete(
        &mut self,
        now: Time,
        task: Pending,
        outcome: Outcome,
        worker: Option<&Arc<Profile>>,
    ) {
        let trail = Trail {
            terms: &task.terms,
            input_bytes: task.spec.payload.len(),
            retries: task.retries,
            worker,
        };
        self.source.complete(now, task.spec.tag, outcome, trail);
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
