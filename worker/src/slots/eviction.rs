//! Evicting tasks: those of a [client that is away](crate::custody), and any at a drain's timeout.
//!
//! Unlike a preempted task, an evicted one is lost, unless its class lets it start again. It gives up
//! its slot even if its account has no room for its output, since that room may never come.

use spadger_core::Time;
use spadger_wire::{Outcome, Status};

use super::{RunningTask, Slots};
use crate::lanes::Lanes;
use crate::ledger::AccountKey;
use crate::{Ending, Executor, Ticket};

/// A task's hold on its slot.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Tenure {
    Secure,
    /// Its client is away, and the grace period is over.
    Expendable,
    /// It has been told to stop. If some of its output has been dropped since, it cannot succeed.
    Evicted {
        cause: Eviction,
        has_lost_output: bool,
    },
}

/// Why a task is evicted.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Eviction {
    ClientAway,
    DrainTimeout,
}

impl<E: Executor> Slots<E> {
    #[inline]
    pub(crate) fn has_expendable(&self) -> bool {
        self.expendable > 0
    }

    /// The slots that work of any priority may take now.
    #[inline]
    pub(crate) fn evictable(&self) -> u64 {
        if self.may_evict { self.expendable } else { 0 }
    }

    #[inline]
    pub(crate) fn allow_eviction(&mut self, may_evict: bool) {
        self.may_evict = may_evict;
    }

    /// Makes an account's tasks expendable, or secure again. An expendable task is not also preemptible.
    pub(crate) fn set_expendable(
        &mut self,
        account: AccountKey,
        is_expendable: bool,
        lanes: &mut Lanes,
    ) {
        let (before, after) = if is_expendable {
            (Tenure::Secure, Tenure::Expendable)
        } else {
            (Tenure::Expendable, Tenure::Secure)
        };
        let changes = |task: &RunningTask| task.account == account && task.tenure == before;
        for sent in self.pipelines.values_mut().flatten().filter(|sent| changes(&sent.task)) {
            sent.task.tenure = after;
        }
        for (_, task) in self.running.iter_mut().filter(|(_, task)| changes(task)) {
            let (lane, slots) = (&mut lanes[task.lane], u64::from(task.task_slots));
            if task.stopped_as == Some(Status::Preempted) {
                // Other work waits for its slot already.
                task.tenure =
                    Tenure::Evicted { cause: Eviction::ClientAway, has_lost_output: false };
            } else if is_expendable {
                lane.preemptible -= if task.is_preemptible { slots } else { 0 };
                (task.tenure, task.is_preemptible) = (after, false);
                self.expendable += slots;
            } else {
                lane.preemptible += if task.may_restart { slots } else { 0 };
                (task.tenure, task.is_preemptible) = (after, task.may_restart);
                self.expendable -= slots;
            }
        }
    }

    /// Evicts every running task, because a drain has reached its timeout.
    pub(crate) fn evict_all(&mut self, now: Time, lanes: &mut Lanes) {
        let remaining = self.running.iter().filter(|(_, task)| !task.is_evicted());
        for ticket in remaining.map(|(ticket, _)| ticket).collect::<Vec<_>>() {
            self.evict(now, ticket, Eviction::DrainTimeout, lanes);
        }
    }

    pub(super) fn evict(&mut self, now: Time, ticket: Ticket, cause: Eviction, lanes: &mut Lanes) {
        let task = &mut self.running[ticket];
        let slots = u64::from(task.task_slots);
        if task.tenure == Tenure::Expendable {
            self.expendable -= slots;
        }
        if std::mem::take(&mut task.is_preemptible) {
            lanes[task.lane].preemptible -= slots;
        }
        if task.stopped_as != Some(Status::Preempted) {
            self.yielding += slots;
        }
        task.stop(now, ticket, Status::Preempted, &mut self.executor);
        task.stopped_as = Some(Status::Preempted);
        task.tenure = Tenure::Evicted { cause, has_lost_output: false };
    }
}

impl RunningTask {
    pub(super) fn is_evicted(&self) -> bool {
        matches!(self.tenure, Tenure::Evicted { .. })
    }

    /// What is to be recorded of an evicted task's report, if anything.
    #[cold]
    pub(super) fn report_after_eviction(
        &mut self,
        report: Ending,
        is_full: bool,
    ) -> Option<Ending> {
        let Tenure::Evicted { cause, has_lost_output } = &mut self.tenure else {
            return Some(report);
        };
        if report.status == Status::Running {
            *has_lost_output |= is_full;
            return (!*has_lost_output).then_some(report);
        }
        if report.status != Status::Cancelled && !*has_lost_output {
            return Some(report);
        }
        if self.may_restart {
            return Some(Ending::silent(Status::Preempted, report.ran));
        }
        let Outcome { status, output, .. } = Outcome::lost(self.id, cause.describe());
        Some(Ending { status, ran: report.ran, output })
    }
}

impl Eviction {
    fn describe(self) -> &'static str {
        match self {
            Self::ClientAway => "other work needed its slot while its client was away",
            Self::DrainTimeout => "it outlasted the --timeout with which its worker was drained",
        }
    }
}
