//! Tasks between their source and a scheduler: new ones, and those that go round again.

mod conclusions;
mod history;
mod inputs;
mod members;
mod room;

use std::collections::{BTreeMap, VecDeque};
use std::mem::take;
use std::rc::Rc;
use std::sync::Arc;
use std::vec;

use spadger_core::{Rng, Span, TaskId, Time, earliest};
use spadger_wire::task_io::EarlierAttempt;
use spadger_wire::{AttemptTerms, Class, Needs, Outcome, Progress, Runner, Status};

use self::history::History;
pub(crate) use self::members::member_terms;
use self::room::RoomWait;
use crate::cancels::TagRanges;
use crate::gangs::{Gangs, is_member};
use crate::prospects::Prospects;
use crate::speeds::Speeds;
use crate::suspects::{Site, Suspects};
use crate::table::{Pending, PendingTable};
use crate::values::Values;
use crate::{Source, Spec, Terms, Trail};

/// How often a task that no worker could run is offered again.
const OFFER_AGAIN_AFTER: Span = Span::millis(200);
/// The id in the outcome of a task that is at no scheduler.
pub(crate) const NOWHERE: TaskId = TaskId { index: 0, generation: 0 };

#[derive(Debug)]
pub(crate) struct Backlog<S> {
    pub(crate) source: S,
    pub(crate) suspects: Suspects,
    pub(crate) prospects: Prospects,
    pub(crate) values: Values,
    pub(crate) gangs: Gangs,
    pub(crate) speeds: Speeds,
    room: RoomWait,
    history: History,
    /// The rest of the job that is being sent, and its terms.
    job: VecDeque<Spec>,
    terms: Rc<Terms>,
    /// Tasks that have come back, and go ahead of new ones.
    ready: VecDeque<Pending>,
    /// Those that are to wait first, by the time that they are due and their tag.
    delayed: BTreeMap<(Time, u64), Pending>,
    local: bool,
    /// Whether even the last attempts of commands are prefetched, if they are short.
    pub(crate) prefetches_commands: bool,
    /// The serial of the latest submission.
    serial: u64,
    rng: Rng,
    /// What has ended so far, for [`Progress`].
    succeeded: u64,
    failed: u64,
    slot_nanos: u128,
}

/// The next task to send.
#[derive(Debug)]
pub(crate) struct Next {
    pub(crate) class: Class,
    pub(crate) tag: u64,
    pub(crate) starts_job: bool,
}

impl<S: Source> Backlog<S> {
    pub(crate) fn new(source: S, local: bool, rng: Rng) -> Self {
        Self {
            source,
            suspects: Suspects::default(),
            prospects: Prospects::default(),
            values: Values::default(),
            gangs: Gangs::default(),
            speeds: Speeds::default(),
            room: RoomWait::default(),
            history: History::default(),
            job: VecDeque::new(),
            terms: Rc::default(),
            ready: VecDeque::new(),
            delayed: BTreeMap::new(),
            local,
            prefetches_commands: false,
            serial: 0,
            rng,
            succeeded: 0,
            failed: 0,
            slot_nanos: 0,
        }
    }

    /// How far a client of this `age` has got, that has `outstanding` tasks at schedulers.
    pub(crate) fn progress(&self, age: Span, outstanding: usize) -> Progress {
        let here = self.source.queued() + self.job.len() + self.ready.len() + self.delayed.len();
        let here = here + self.gangs.queue.len();
        let stranded = self.delayed.values().filter(|task| task.deferrals > 0);
        let stranded = stranded.map(|task| &task.terms.class);
        Progress {
            age,
            unfinished: (outstanding + here) as u64,
            succeeded: self.succeeded,
            failed: self.failed,
            slot_seconds: self.slot_nanos as f64 / 1e9,
            class: stranded.clone().next().unwrap_or(&self.terms.class).in_brief(),
            stranded: stranded.clone().count() as u64,
            awaiting: self.prospects.count(stranded),
            granted: Vec::new(),
        }
    }

    /// The tasks that have come back, and are at no scheduler.
    pub(crate) fn returned(&self) -> impl Iterator<Item = &Pending> {
        self.ready.iter().chain(self.delayed.values()).chain(&self.gangs.queue)
    }

    pub(crate) fn next_serial(&mut self) -> u64 {
        self.serial += 1;
        self.serial
    }

    pub(crate) fn is_empty(&self) -> bool {
        self.job.is_empty()
            && self.ready.is_empty()
            && self.delayed.is_empty()
            && self.gangs.is_empty()
            && self.history.is_empty()
    }

    /// Describes the next task to send, and takes a job from the source if it needs one.
    #[inline]
    pub(crate) fn peek(&mut self, now: Time) -> Option<Next> {
        let mut starts_job = false;
        loop {
            if self.values.has_consumers() {
                self.prepare_first(now);
            }
            if let Some(task) = self.ready.front() {
                if task.terms.class.gang().is_some() && !is_member(task.spec.tag) {
                    let task = self.ready.pop_front()?;
                    self.enlist(now, task);
                    continue;
                }
                let class = self.class(&task.terms, task.retries);
                return Some(Next { class, tag: task.spec.tag, starts_job: false });
            } else if let Some(spec) = self.job.front() {
                return Some(Next { class: self.class(&self.terms, 0), tag: spec.tag, starts_job });
            }
            // The buffer is empty, so these conversions move nothing and keep its allocation.
            let mut tasks = Vec::from(take(&mut self.job));
            let terms = self.source.next_job(now, &mut tasks);
            self.job = tasks.into();
            let terms = terms?;
            if *terms != *self.terms {
                self.terms = Rc::new(terms.clone());
            }
            starts_job = true;
            if self.terms.class.data.is_some() {
                self.admit_job(now);
            }
            if self.terms.class.gang().is_some() {
                self.take_job().into_iter().for_each(|task| self.enlist(now, task));
            }
            self.speeds.note_job();
        }
    }

    /// Moves the task that [`Backlog::peek`] described into `table`, and the rest of its job for as
    /// long as `send` returns true.
    #[inline]
    pub(crate) fn take(
        &mut self,
        table: &mut PendingTable,
        mut send: impl FnMut(TaskId, &mut Pending) -> bool,
    ) {
        if let Some(task) = self.ready.pop_front() {
            let (id, task) = table.insert_with(|| task);
            send(id, task);
            return;
        }
        while !self.job.is_empty() {
            let (id, task) = table.insert_with(|| {
                Pending::new(self.job.pop_front().expect("the job is not empty"), &self.terms)
            });
            if !send(id, task) {
                break;
            }
        }
    }

    /// A worker's death costs an attempt of every task that waits there. So a last attempt is
    /// tracked, unless the workers cannot die without the client. It is then prefetched only if it
    /// is short, and never if it is a command, whose own start takes longer than asking for it does.
    #[inline]
    fn class(&self, terms: &Terms, retries: u8) -> Class {
        let has_retry = retries < terms.retries;
        let tracked = !has_retry && !self.local;
        let is_command = |needs: &Arc<Needs>| needs.runner == Runner::Command;
        let prefetch = terms.class.attempt.prefetch
            && (!tracked
                || self.prefetches_commands
                || !terms.class.placement.needs.as_ref().is_some_and(is_command));
        Class {
            attempt: AttemptTerms { prefetch, has_retry, tracked, ..terms.class.attempt },
            ..terms.class.clone()
        }
    }

    /// Takes back a task that was preempted, or is known never to have started. That costs no retry.
    pub(crate) fn restore(&mut self, now: Time, task: Pending) {
        if task.cancelled {
            self.give_up(now, task, Status::Cancelled);
        } else {
            self.ready.push_back(task);
        }
    }

    /// Takes back tasks that a scheduler has not started, ahead of all others. Returns how many of
    /// them are still wanted.
    pub(crate) fn restore_first(&mut self, now: Time, tasks: Vec<Pending>) -> usize {
        let before = self.ready.len();
        tasks.into_iter().for_each(|task| self.restore(now, task));
        let restored = self.ready.len() - before;
        self.ready.rotate_right(restored);
        restored
    }

    /// Takes back a task that no worker could run, to offer it again while its patience lasts. It spends
    /// none while the fleet can get a worker for it.
    fn defer(&mut self, now: Time, mut task: Pending) {
        if task.cancelled {
            return self.give_up(now, task, Status::Cancelled);
        } else if is_member(task.spec.tag) {
            return self.give_up(now, task, Status::Unplaced);
        }
        if !task.terms.class.avoided().is_empty() {
            let class = task.terms.class.avoiding(Vec::new());
            return self
                .ready
                .push_back(Pending { is_out_of_workers: true, ..task.with_class(class) });
        }
        let is_promised =
            task.terms.patience > Span::ZERO && self.prospects.could_run(&task.terms.class);
        if !is_promised && OFFER_AGAIN_AFTER * task.deferrals.into() >= task.terms.patience {
            // `Unplaced` promises that the task did not run.
            let status = if task.tried { Status::Lost } else { Status::Unplaced };
            return self.give_up(now, task, status);
        }
        if task.deferrals > 0 {
            // The first time, it may only have met a scheduler that a new worker has yet to reach.
            self.source.stranded(task.spec.tag, &task.terms, self.prospects.promise());
        }
        task.deferrals = if is_promised { 1 } else { task.deferrals.saturating_add(1) };
        self.delayed.insert((now + OFFER_AGAIN_AFTER, task.spec.tag), task);
    }

    /// Defers the tasks that have needs, since the fleet has no workers at all. Others just wait.
    pub(crate) fn defer_all(&mut self, now: Time) {
        while self.peek(now).is_some_and(|next| next.class.placement.needs.is_some()) {
            self.take_next().into_iter().for_each(|task| self.defer(now, task));
        }
        take(&mut self.gangs.queue).into_iter().for_each(|task| self.defer(now, task));
    }

    /// Sets the next task aside for a moment, and the rest of its job. That spends no patience.
    pub(crate) fn postpone_next(&mut self, now: Time) {
        self.take_next().into_iter().for_each(|task| self.postpone(now, task));
    }

    pub(crate) fn postpone(&mut self, now: Time, task: Pending) {
        self.delayed.insert((now + OFFER_AGAIN_AFTER, task.spec.tag), task);
    }

    /// Takes out the task that [`Backlog::peek`] described, and the rest of its job.
    fn take_next(&mut self) -> Vec<Pending> {
        match self.ready.pop_front() {
            Some(task) => vec![task],
            None => self.take_job(),
        }
    }

    fn take_job(&mut self) -> Vec<Pending> {
        self.job.drain(..).map(|spec| Pending::new(spec, &self.terms)).collect()
    }

    /// Cancels the tasks here that have these tags.
    pub(crate) fn cancel(&mut self, now: Time, tags: &TagRanges) {
        self.cancel_gangs(now, tags);
        let mut job = Vec::from(take(&mut self.job));
        let unsent = job.extract_if(.., |spec| tags.contains(spec.tag));
        let mut cancelled: Vec<_> = unsent.map(|spec| Pending::new(spec, &self.terms)).collect();
        self.job = job.into();

        let mut ready = Vec::from(take(&mut self.ready));
        cancelled.extend(ready.extract_if(.., |task| tags.contains(task.spec.tag)));
        self.ready = ready.into();

        let delayed = self.delayed.extract_if(.., |&(_, tag), _| tags.contains(tag));
        cancelled.extend(delayed.map(|(_, task)| task));
        for task in cancelled {
            self.give_up(now, task, Status::Cancelled);
        }
    }

    pub(crate) fn give_up(&mut self, now: Time, task: Pending, status: Status) {
        if is_member(task.spec.tag) {
            return self.end_member(now, task.spec.tag, Outcome::bare(NOWHERE, status), None);
        }
        self.failed += u64::from(status != Status::Cancelled);
        self.complete(now, task, Outcome::bare(NOWHERE, status), None);
    }

    #[inline(always)]
    fn complete(&mut self, now: Time, task: Pending, outcome: Outcome, site: Option<Site<'_>>) {
        let earlier = self.history.take(now, task.spec.tag);
        self.source.complete(now, task.spec.tag, outcome, trail_of(&task, site, &earlier));
        if !self.values.is_empty() {
            self.note_end(task.spec.tag, site);
        }
    }

    pub(crate) fn advance(&mut self, now: Time) {
        self.source.advance(now);
        while let Some(entry) = self.delayed.first_entry().filter(|entry| entry.key().0 <= now) {
            self.ready.push_back(entry.remove());
        }
    }

    pub(crate) fn deadline(&self, has_credit: bool) -> Option<Time> {
        if has_credit && !(self.job.is_empty() && self.ready.is_empty()) {
            return Some(Time::ZERO);
        }
        let due = self.delayed.keys().next().map(|&(at, _)| at).filter(|&at| at < Time::NEVER);
        earliest(self.source.deadline(has_credit), earliest(due, self.room.look_at))
    }
}

#[inline(always)]
fn trail_of<'a>(
    task: &'a Pending,
    site: Option<Site<'a>>,
    earlier: &'a [EarlierAttempt],
) -> Trail<'a> {
    Trail {
        terms: &task.terms,
        input_bytes: task.spec.payload.len(),
        retries: task.retries,
        worker: site.map(|site| site.profile),
        earlier,
    }
}
