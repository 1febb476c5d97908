//! Tasks between their source and a scheduler: new ones, and those that go round again.

mod history;
mod inputs;
mod members;
mod room;

use std::collections::{BTreeMap, VecDeque};
use std::mem::take;
use std::rc::Rc;
use std::sync::Arc;
use std::vec;

use rand::RngExt;
use spadger_core::{Rng, Span, TaskId, Time, earliest};
use spadger_wire::task_io::{EarlierAttempt, Printed};
use spadger_wire::{AttemptTerms, Class, Needs, Outcome, Progress, Runner, Status};

use self::history::History;
use self::inputs::keeps_answer;
pub(crate) use self::members::member_terms;
use self::room::RoomWait;
use crate::cancels::TagRanges;
use crate::gangs::{Gangs, is_member};
use crate::prospects::Prospects;
use crate::speeds::Speeds;
use crate::suspects::{Setback, Site, Suspects};
use crate::table::{Pending, PendingTable};
use crate::values::Values;
use crate::{Source, Spec, Terms, Trail};

/// The span over which the first retries of a dead worker's tasks are spread. If one of those
/// tasks killed it, that one is then unlikely to meet the same neighbours again.
const SPREAD: Span = Span::millis(200);
/// Later retries are spread up to this many times wider.
const WIDEST_SPREAD: u64 = 16;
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

    /// Concludes the successes that `outcomes` start with, if only their source needs to hear of them.
    ///
    /// That is nearly all at the peak. Each task stays in its row meanwhile, which saves copying it.
    #[inline(never)]
    pub(crate) fn conclude_plain(
        &mut self,
        now: Time,
        table: &mut PendingTable,
        outcomes: &mut vec::IntoIter<Outcome>,
        site: Option<Site<'_>>,
    ) {
        if !(self.suspects.is_empty() && self.history.is_empty() && self.values.is_empty()) {
            return;
        }
        while let [next @ Outcome { id, status: Status::Succeeded, .. }, ..] = outcomes.as_slice()
            && let Some(task) = table.get(*id)
            && !is_member(task.spec.tag)
            && self.source.error_in(task.spec.tag, next).is_none()
        {
            let (id, outcome) = (*id, outcomes.next().expect("it has been seen"));
            self.count_slot_time(task, outcome.ran);
            self.succeeded += 1;
            self.source.complete(now, task.spec.tag, outcome, trail_of(task, site, &[]));
            table.remove(id);
        }
    }

    #[inline(always)]
    fn count_slot_time(&mut self, task: &Pending, ran: Span) {
        if ran > Span::ZERO {
            self.slot_nanos += u128::from(ran.0) * u128::from(task.terms.class.all_slots());
        }
    }

    /// Ends an attempt at `site`: the task gets its outcome, or goes round again.
    pub(crate) fn conclude(
        &mut self,
        now: Time,
        task: Pending,
        outcome: Outcome,
        site: Option<Site<'_>>,
    ) {
        if is_member(task.spec.tag) {
            return self.end_member(now, task.spec.tag, outcome, site);
        }
        self.count_slot_time(&task, outcome.ran);
        match outcome.status {
            Status::Succeeded => {
                let error = self.source.error_in(task.spec.tag, &outcome);
                let is_retried = error.is_some() && task.has_retry() && !task.cancelled;
                if is_retried {
                    self.history.add(now, task.spec.tag, &outcome, error.clone(), site);
                }
                if (error.is_some() || !self.suspects.is_empty())
                    && let Some(site) = site
                {
                    self.note_answer(now, &task, site, error);
                }
                if is_retried {
                    return self.retry(now, task, Status::Failed, site);
                }
                self.succeeded += 1;
                self.complete(now, task, outcome, site);
            }
            Status::Preempted => {
                self.source.restart(task.spec.tag, Status::Preempted);
                // Without a time, it has only been sent round again.
                if outcome.ran > Span::ZERO {
                    self.history.add(now, task.spec.tag, &outcome, None, site);
                }
                self.restore(now, task.next_attempt());
            }
            Status::Unplaced => self.defer(now, task),
            _ => self.conclude_unusual(now, task, outcome, site),
        }
    }

    /// Counts an attempt that has succeeded for its worker, unless its answer reports an `error`.
    #[inline(never)]
    fn note_answer(&mut self, now: Time, task: &Pending, site: Site<'_>, error: Option<String>) {
        let class = &task.terms.class;
        let Some(error) = error else {
            return self.suspects.note_success(class.runner(), site.id, &mut self.source);
        };
        let output = Printed::failure(None, error).encode();
        let outcome = &Outcome { output, ..Outcome::bare(NOWHERE, Status::Failed) };
        let setback = Setback { class, outcome, is_final: !task.has_retry() };
        self.suspects.note_setback(now, site, setback, self.succeeded);
    }

    fn conclude_unusual(
        &mut self,
        now: Time,
        task: Pending,
        mut outcome: Outcome,
        site: Option<Site<'_>>,
    ) {
        let class = &task.terms.class;
        let mut elsewhere = None;
        match outcome.status {
            Status::Kept => return self.keep(now, task, outcome, site),
            Status::NoRoom if keeps_answer(class) => return self.wait_for_room(now, task, site),
            Status::NoRoom => outcome.status = Status::Failed,
            _ => {}
        }
        if outcome.status == Status::Unstarted {
            let site = site.filter(|_| !task.is_out_of_workers);
            elsewhere =
                site.and_then(|site| self.suspects.class_for_restart(class, site, &outcome.output));
            outcome.status = if elsewhere.is_some() { Status::Unstarted } else { Status::Failed };
        }
        // A synthetic task takes as long on any worker that is not meant to be slower.
        let is_setback = match outcome.status {
            Status::TimedOut => *class.runner() != Runner::Synthetic,
            status => matches!(status, Status::Failed | Status::Unstarted),
        };
        let blamed = site.filter(|_| is_setback && !task.cancelled);
        // Any member of a gang may be the first to notice another's fault.
        if let Some(site) = blamed.filter(|_| class.gang().is_none()) {
            let setback = Setback {
                class,
                outcome: &outcome,
                is_final: elsewhere.is_none() && !task.has_retry(),
            };
            self.suspects.note_setback(now, site, setback, self.succeeded);
        }
        if let Some(class) = elsewhere {
            tracing::debug!(tag = task.spec.tag, "a worker could not start a task");
            return self.restore(now, task.with_class(class));
        }
        if task.cancelled || !task.has_retry() {
            if outcome.status == Status::Cancelled && !task.cancelled {
                outcome.status = Status::Lost;
            }
            self.failed += u64::from(outcome.status != Status::Cancelled);
            return self.complete(now, task, outcome, site);
        }
        self.history.add(now, task.spec.tag, &outcome, None, site);
        self.retry(now, task, outcome.status, blamed);
    }

    /// Spends a retry after an attempt that ended with `status`. It avoids any `blamed` worker.
    fn retry(&mut self, now: Time, mut task: Pending, status: Status, blamed: Option<Site<'_>>) {
        tracing::debug!(tag = task.spec.tag, ?status, "spending a retry");
        self.source.restart(task.spec.tag, status);
        if let Some(site) = blamed {
            let class = self.suspects.class_for_retry(&task.terms.class, site);
            task = task.with_class(class);
        }
        let retry = Pending { retries: task.retries + 1, ..task.next_attempt() };
        if status == Status::Lost {
            let at = now + Span(self.rng.random_range(0..spread(retry.retries).0));
            self.delayed.insert((at, retry.spec.tag), retry);
        } else {
            self.ready.push_back(retry);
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

/// The span over which a lost task's retry is spread. It widens steeply, because a task that is
/// lost twice is probably the killer or beside it again.
fn spread(retry: u8) -> Span {
    SPREAD * u64::from(retry).pow(3).min(WIDEST_SPREAD)
}
