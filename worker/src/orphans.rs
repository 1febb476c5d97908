//! Keeping the work of a client that is away, which cannot be told from one that is dead.
//!
//! - For the grace period, an orphan's tasks keep their slots as any do.
//! - After it, the orphan is *overdue*. Its tasks run on, but are *expendable*: they are evicted for
//!   any work that has waited [`EVICT_AFTER`] here. A worker with a free slot takes that work first.
//! - Its outcomes are kept until [`Config::keep_for`](crate::Config::keep_for) is over, or until
//!   overdue orphans together hold more than [`MOST_KEPT`].
//!
//! For example, a client sleeps with one task ended and two running. An hour later another job's task
//! finds no free slot in the fleet, and the younger of the two is evicted. When the client wakes, it
//! is sent one result and one loss, and its third task is safe again.

use std::collections::BTreeMap;

use spadger_core::{Span, TenantId, Time};
use spadger_machine::{Outbox, Peer};
use spadger_wire::FromWorker;

use crate::lanes::Lane;
use crate::ledger::{Account, AccountKey};
use crate::{Executor, Worker};

/// How long work waits before it evicts a task. Its scheduler has probed every worker well before.
const EVICT_AFTER: Span = Span::millis(750);
/// The bytes kept for overdue orphans whose tasks have all ended. The slots bound the other orphans.
const MOST_KEPT: usize = 256 << 20;
/// What each of those counts as beyond its outcomes, so that there are at most 4,096.
const EACH_KEPT: usize = 64 << 10;

impl<E: Executor> Worker<E> {
    /// Acts on the orphans that have expired or been claimed, and decides whether to evict for now.
    #[inline]
    pub(crate) fn mind_orphans(&mut self, now: Time, out: &mut Outbox) {
        while let Some(account) = self.ledger.next_returned() {
            self.slots.set_expendable(account, false, &mut self.lanes);
        }
        if self.ledger.next_expiry().is_some_and(|(at, _)| at <= now) {
            self.expire_orphans(now, out);
        }
        let may_evict = self.slots.has_expendable() && self.are_slots_needed(now);
        self.slots.allow_eviction(may_evict);
    }

    /// When waiting work will have the right to evict, if it does not have that yet.
    #[inline]
    pub(crate) fn eviction_deadline(&self) -> Option<Time> {
        let is_to_come = self.slots.has_expendable() && self.slots.evictable() == 0;
        is_to_come.then(|| self.needs_slots_from()).flatten()
    }

    /// Lists the orphans to a scheduler, which may know that nobody wants some of them.
    pub(crate) fn announce_orphans(&self, now: Time, scheduler: Peer, out: &mut Outbox) {
        if self.ledger.next_expiry().is_some() {
            out.send(scheduler, FromWorker::Occupants(self.occupants(now, scheduler)));
        }
    }

    fn expire_orphans(&mut self, now: Time, out: &mut Outbox) {
        let longer = self.config.keep_for - self.config.grace;
        while let Some((at, key)) = self.ledger.next_expiry().filter(|&(at, _)| at <= now) {
            let account = self.ledger.get(key);
            if account.is_overdue() || longer == Span::ZERO {
                self.give_up_on(now, key);
                continue;
            }
            tracing::info!(
                "the client of job {} is away: its work is kept for up to {longer} more",
                account.client().short()
            );
            self.ledger.keep_overdue(key, at + longer);
            self.slots.set_expendable(key, true, &mut self.lanes);
        }
        while let Some(account) = self.next_over_the_bound() {
            self.give_up_on(now, account);
        }
        for &scheduler in self.schedulers.all() {
            self.announce_orphans(now, scheduler, out);
        }
    }

    /// If too much is kept, the largest orphan of the tenant that has most.
    fn next_over_the_bound(&self) -> Option<AccountKey> {
        let is_counted = |account: &Account| account.is_overdue() && !account.has_tasks();
        let counted = || self.ledger.iter().filter(|(_, account)| is_counted(account));
        let mut kept = BTreeMap::<TenantId, usize>::new();
        for (_, account) in counted() {
            *kept.entry(account.attachment().tenant).or_default() += EACH_KEPT + account.bytes();
        }
        if kept.values().sum::<usize>() <= MOST_KEPT {
            return None;
        }
        let size = |account: &Account| (kept[&account.attachment().tenant], account.bytes());
        counted().max_by_key(|(_, account)| size(account)).map(|(key, _)| key)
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
            [lane.reservations.front_arrived(), lane.pinned.oldest(), lane.fetched.oldest()]
        };
        let standbys = self.standbys.iter().map(|standby| standby.arrived);
        let oldest = self.lanes.iter().flat_map(arrivals).flatten().chain(standbys).min()?;
        Some(oldest + EVICT_AFTER)
    }
}
