//! Keeping the work of a client that is away, which cannot be told from one that is dead.
//!
//! - For the grace period, an orphan's tasks keep their slots as any do.
//! - After it, the orphan is *overdue*. Its tasks run on, but are *expendable*: they are evicted for
//!   any work that has waited here for a moment. A worker with a free slot takes that work first.
//! - Its outcomes are kept until [`Config::keep_for`](crate::WorkerConfig::keep_for) is over, or until
//!   overdue orphans together hold more than [`MOST_KEPT`].
//!
//! For example, a client sleeps with one task ended and two running. An hour later another job's task
//! finds no free slot in the fleet, and the younger of the two is evicted. When the client wakes, it
//! is sent one result and one loss, and its third task is safe again.

use std::collections::BTreeMap;

use spadger_core::{Span, TenantId, Time};
use spadger_machine::{Outbox, Peer};
use spadger_wire::FromWorker;

use super::Custody;
use crate::Executor;
use crate::dispatcher::Dispatcher;
use crate::ledger::{Account, AccountKey};

/// The bytes kept for overdue orphans whose tasks have all ended. The slots bound the other orphans.
const MOST_KEPT: usize = 256 << 20;
/// What each of those counts as beyond its outcomes, so that there are at most 4,096.
const EACH_KEPT: usize = 64 << 10;

impl Custody {
    /// Acts on the orphans that have expired or been claimed.
    #[inline]
    pub(crate) fn mind_orphans(
        &mut self,
        now: Time,
        dispatcher: &mut Dispatcher<impl Executor>,
        out: &mut Outbox,
    ) {
        while let Some(account) = self.ledger.next_returned() {
            dispatcher.set_expendable(account, false);
        }
        if self.ledger.next_expiry().is_some_and(|(at, _)| at <= now) {
            self.expire_orphans(now, dispatcher, out);
        }
    }

    /// Lists the orphans to a scheduler, which may know that nobody wants some of them.
    pub(crate) fn announce_orphans(
        &self,
        now: Time,
        scheduler: Peer,
        dispatcher: &Dispatcher<impl Executor>,
        out: &mut Outbox,
    ) {
        if self.ledger.next_expiry().is_some() {
            out.send(scheduler, FromWorker::Occupants(self.occupants(now, scheduler, dispatcher)));
        }
    }

    fn expire_orphans(
        &mut self,
        now: Time,
        dispatcher: &mut Dispatcher<impl Executor>,
        out: &mut Outbox,
    ) {
        let longer = self.keep_for - self.grace;
        while let Some((at, key)) = self.ledger.next_expiry().filter(|&(at, _)| at <= now) {
            let account = self.ledger.get(key);
            if account.is_overdue() || longer == Span::ZERO {
                self.give_up_on(now, key, dispatcher);
                continue;
            }
            tracing::info!(
                "the client of job {} is away: its work is kept for up to {longer} more",
                account.client().short()
            );
            self.ledger.keep_overdue(key, at + longer);
            dispatcher.set_expendable(key, true);
        }
        while let Some(account) = self.next_over_the_bound() {
            self.give_up_on(now, account, dispatcher);
        }
        for &scheduler in dispatcher.schedulers().all() {
            self.announce_orphans(now, scheduler, dispatcher, out);
        }
    }

    /// The orphan to drop if too much is kept: the largest of the tenant that has most.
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
}
