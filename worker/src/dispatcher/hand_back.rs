//! Returning tasks that have not started, for their scheduler to place again.

use spadger_core::Time;
use spadger_machine::Outbox;
use spadger_wire::FromWorker;

use super::Dispatcher;
use crate::Executor;
use crate::grants::QueuedGrant;
use crate::lanes::{Lane, LaneKey, WhichQueue};
use crate::ledger::{AccountKey, Ledger};

impl<E: Executor> Dispatcher<E> {
    /// Returns the tasks that have waited too long, or all of them when draining.
    pub(super) fn hand_back(&mut self, now: Time, ledger: &mut Ledger, out: &mut Outbox) {
        while let Some(grant) = self.next_to_hand_back(now) {
            self.pace.forget_short_tasks();
            Self::return_grant(grant, ledger, out);
        }
    }

    fn return_grant(grant: QueuedGrant, ledger: &mut Ledger, out: &mut Outbox) {
        let QueuedGrant { account, class, tasks, .. } = grant;
        let account = ledger.account(account);
        account.drop_tasks(tasks.len());
        let custodian = account.custodian().expect("an orphan's waiting tasks are dropped");
        let attachment = account.attachment();
        tracing::debug!(?attachment, count = tasks.len(), "handing back");
        out.send(custodian, FromWorker::HandBack { attachment, class, tasks: tasks.into() });
    }

    fn next_to_hand_back(&mut self, now: Time) -> Option<QueuedGrant> {
        if self.is_draining {
            return self
                .lanes
                .iter_mut()
                .find_map(|lane| lane.pinned.pop().or_else(|| lane.prefetched.pop()));
        }
        let (_, key, queue) = self.next_hand_back().filter(|&(at, ..)| at <= now)?;
        self.lanes[key].grants(queue).pop()
    }

    /// When a task is next due to be handed back, and where it is.
    ///
    /// The tasks that others have been preempted for stay, however long those take to stop.
    pub(super) fn next_hand_back(&self) -> Option<(Time, LaneKey, WhichQueue)> {
        let preempting =
            if self.slots.yielding() > 0 { self.lanes.next_prefetched() } else { None };
        let lanes = self.lanes.iter().filter(|lane| Some(lane.key) != preempting);
        let next = |lane: &Lane| {
            let prefetched =
                lane.prefetched.expiry().map(|at| (at, lane.key, WhichQueue::Prefetched));
            let pinned = lane.pinned.expiry();
            prefetched.into_iter().chain(pinned.map(|at| (at, lane.key, WhichQueue::Pinned))).min()
        };
        lanes.filter_map(next).min()
    }

    /// Returns the prefetched tasks of a client that has shunned this worker.
    pub(crate) fn hand_back_prefetched(
        &mut self,
        now: Time,
        account: AccountKey,
        ledger: &mut Ledger,
        out: &mut Outbox,
    ) {
        let grants =
            self.take_grants(now, &[WhichQueue::Prefetched], ledger, |it| it.account == account);
        // Each goes to the front of its pool, so the oldest goes last.
        grants.into_iter().rev().for_each(|grant| Self::return_grant(grant, ledger, out));
    }

    /// Returns the tasks whose timeouts would pass `deadline`. Schedulers grant no such task, but
    /// one may have waited here.
    #[inline]
    pub(crate) fn hand_back_too_long(
        &mut self,
        now: Time,
        deadline: Time,
        ledger: &mut Ledger,
        out: &mut Outbox,
    ) {
        let is_too_long = |grant: &QueuedGrant| {
            grant.class.attempt.timeout.is_some_and(|limit| now + limit > deadline)
        };
        if self
            .lanes
            .iter()
            .flat_map(|lane| lane.pinned.iter().chain(lane.prefetched.iter()))
            .any(is_too_long)
        {
            let grants = self.take_grants(
                now,
                &[WhichQueue::Pinned, WhichQueue::Prefetched],
                ledger,
                is_too_long,
            );
            grants.into_iter().for_each(|grant| Self::return_grant(grant, ledger, out));
        }
    }

    fn take_grants(
        &mut self,
        now: Time,
        queues: &[WhichQueue],
        ledger: &mut Ledger,
        pick: impl Fn(&QueuedGrant) -> bool,
    ) -> Vec<QueuedGrant> {
        self.unstage(now, ledger);
        let mut grants = Vec::new();
        for lane in self.lanes.iter_mut() {
            for &queue in queues {
                grants.extend(std::iter::from_fn(|| lane.grants(queue).take_first(&pick)));
            }
        }
        grants
    }
}
