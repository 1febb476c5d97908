//! What becomes of a task when an attempt ends: an outcome, a retry or another worker.

use std::vec;

use rand::RngExt;
use spadger_core::{Span, Time};
use spadger_wire::task_io::Printed;
use spadger_wire::{Outcome, Runner, Status};

use super::inputs::keeps_answer;
use super::{Backlog, NOWHERE, trail_of};
use crate::Source;
use crate::gangs::is_member;
use crate::suspects::{Setback, Site};
use crate::table::{Pending, PendingTable};

/// The span over which the first retries of a dead worker's tasks are spread. If one of those
/// tasks killed it, that one is then unlikely to meet the same neighbours again.
const SPREAD: Span = Span::millis(200);
/// Later retries are spread up to this many times wider.
const WIDEST_SPREAD: u64 = 16;

impl<S: Source> Backlog<S> {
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
    pub(super) fn note_answer(
        &mut self,
        now: Time,
        task: &Pending,
        site: Site<'_>,
        error: Option<String>,
    ) {
        let class = &task.terms.class;
        let Some(error) = error else {
            return self.suspects.note_success(class.runner(), site.id, &mut self.source);
        };
        let output = Printed::failure(None, error).encode();
        let outcome = &Outcome { output, ..Outcome::bare(NOWHERE, Status::Failed) };
        let setback = Setback { class, outcome, is_final: !task.has_retry() };
        self.suspects.note_setback(now, site, setback, self.succeeded);
    }

    pub(super) fn conclude_unusual(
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
            elsewhere = site.and_then(|site| {
                self.suspects.class_for_restart(class, site, &outcome.output, self.succeeded)
            });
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
}

/// The span over which a lost task's retry is spread. It widens steeply, because a task that is
/// lost twice is probably the killer or beside it again.
fn spread(retry: u8) -> Span {
    SPREAD * u64::from(retry).pow(3).min(WIDEST_SPREAD)
}
