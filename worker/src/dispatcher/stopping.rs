//! Stopping tasks: on a cancel, at the end of a drain, or to free the slots of a client that is away.

use spadger_core::{Span, TaskId, Time};
use spadger_wire::{Outcome, Status, Task};

use super::Dispatcher;
use crate::Executor;
use crate::lanes::Lane;
use crate::ledger::{AccountKey, Ledger};

/// How long work waits before it evicts a task. Its scheduler has probed every worker well before.
const EVICT_AFTER: Span = Span::millis(750);

impl<E: Executor> Dispatcher<E> {
    pub(crate) fn cancel(
        &mut self,
        now: Time,
        account: AccountKey,
        mut ids: Vec<TaskId>,
        ledger: &mut Ledger,
    ) {
        self.unstage(now, ledger);
        ids.sort_unstable();
        let is_named = |id| ids.binary_search(&id).is_ok();
        self.slots.cancel(now, account, is_named);
        for task in self.take_waiting(account, |task| is_named(task.id)) {
            ledger.account(account).record(Outcome::bare(task.id, Status::Cancelled));
        }
    }

    /// Drops the account's tasks that have not started, with no outcome.
    pub(crate) fn drop_waiting(&mut self, now: Time, account: AccountKey, ledger: &mut Ledger) {
        self.unstage(now, ledger);
        let dropped = self.take_waiting(account, |_| true);
        let account = ledger.account(account);
        account.drop_tasks(dropped.len());
        if let Some(loader) = &mut self.loader {
            loader.forget_attachment(account.attachment());
        }
    }

    fn take_waiting(&mut self, account: AccountKey, unwanted: impl Fn(&Task) -> bool) -> Vec<Task> {
        let mut taken = Vec::new();
        for lane in self.lanes.iter_mut() {
            lane.pinned.remove(account, &unwanted, &mut taken);
            lane.prefetched.remove(account, &unwanted, &mut taken);
        }
        if let Some(loader) = &mut self.loader {
            loader.remove(account, &unwanted, &mut taken);
        }
        taken
    }

    pub(crate) fn cancel_running(&mut self, now: Time, account: AccountKey) {
        self.slots.cancel(now, account, |_| true);
    }

    pub(crate) fn evict_all(&mut self, now: Time, ledger: &mut Ledger) {
        self.unstage(now, ledger);
        self.slots.evict_all(now, &mut self.lanes);
    }

    /// Says whether the account's tasks may be evicted for work that has waited [`EVICT_AFTER`].
    pub(crate) fn set_expendable(&mut self, account: AccountKey, is_expendable: bool) {
        self.slots.set_expendable(account, is_expendable, &mut self.lanes);
    }

    #[inline]
    pub(super) fn review_eviction(&mut self, now: Time) {
        let may_evict = self.slots.has_expendable() && self.are_slots_needed(now);
        self.slots.allow_eviction(may_evict);
    }

    /// When waiting work will have the right to evict, if it does not have that yet.
    #[inline]
    pub(super) fn eviction_deadline(&self) -> Option<Time> {
        let is_to_come = self.slots.has_expendable() && self.slots.evictable() == 0;
        is_to_come.then(|| self.needs_slots_from()).flatten()
    }

    /// Whether work has waited long enough to evict. It keeps that right on its way to a slot.
    fn are_slots_needed(&self, now: Time) -> bool {
        let loading = self.loader.as_ref().map_or(0, |loader| loader.slots());
        let bound = self.lanes.sum(|_| true, |lane| lane.admitted() + lane.pinned.slots());
        self.needs_slots_from().is_some_and(|at| at <= now)
            || (self.slots.evictable() > 0 && loading + bound > 0)
    }

    fn needs_slots_from(&self) -> Option<Time> {
        let arrivals = |lane: &Lane| {
            [lane.reservations.front_arrived(), lane.pinned.oldest(), lane.prefetched.oldest()]
        };
        let standbys = self.standbys.iter().map(|standby| standby.arrived);
        let oldest = self.lanes.iter().flat_map(arrivals).flatten().chain(standbys).min()?;
        Some(oldest + EVICT_AFTER)
    }
}
