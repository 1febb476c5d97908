//! Bounding what one scheduler can make this worker hold.
//!
//! Credit keeps an honest scheduler far below the bound. A running total would cost something at each
//! step of each task, so the worker only counts what comes in, and takes stock now and then.

use spadger_machine::{Peer, Violation};
use spadger_wire::{Class, Grant, Probe, Task};

use super::Dispatcher;
use crate::Executor;
use crate::grants::QueuedGrant;
use crate::ledger::Ledger;

/// The bytes of reservations, waiting tasks and outcomes that are held for one scheduler.
const MOST_HELD: u64 = 4 << 30;
/// The bytes that come in before the worker takes stock again.
const TAKE_STOCK_EVERY: u64 = 256 << 20;
/// What a reservation, a grant or an account counts as, with its share of the tables that list it.
const ENTRY: u64 = 256;

pub(super) fn size_of_probe(probe: &Probe) -> u64 {
    ENTRY * (1 + probe.others.len() as u64)
}

#[inline]
pub(super) fn size_of_grant(grant: &Grant) -> u64 {
    size_of_tasks(&grant.class, &grant.tasks)
}

#[inline]
fn size_of_tasks<'a>(class: &Class, tasks: impl IntoIterator<Item = &'a Task>) -> u64 {
    let tasks: usize = tasks.into_iter().map(|task| size_of::<Task>() + task.payload.len()).sum();
    ENTRY + (class.bytes() + tasks) as u64
}

impl<E: Executor> Dispatcher<E> {
    /// Counts `bytes` that a scheduler has sent for the worker to hold.
    #[inline]
    pub(super) fn take_in(
        &mut self,
        from: Peer,
        bytes: u64,
        ledger: &Ledger,
    ) -> Result<(), Violation> {
        let is_due = self.schedulers.count_intake(from, bytes, TAKE_STOCK_EVERY);
        if is_due && self.held_for(from, ledger) > MOST_HELD {
            return Err(Violation("more reservations, tasks and outcomes than a worker holds"));
        }
        Ok(())
    }

    #[cold]
    fn held_for(&self, scheduler: Peer, ledger: &Ledger) -> u64 {
        let reservations = self.lanes.iter().flat_map(|lane| lane.reservations.iter());
        let entries = reservations.filter(|entry| entry.scheduler == scheduler).count()
            + self.standbys.iter().filter(|standby| standby.scheduler == scheduler).count()
            + self.schedulers.count_set_aside(scheduler)
            + self.loader.as_ref().map_or(0, |loader| loader.count_set_aside(scheduler))
            + self.handler_owners.values().filter(|(from, _)| *from == scheduler).count();

        let is_theirs =
            |grant: &&QueuedGrant| ledger.get(grant.account).custodian() == Some(scheduler);
        let queued =
            self.lanes.iter().flat_map(|lane| lane.pinned.iter().chain(lane.prefetched.iter()));
        let loading = self.loader.iter().flat_map(|loader| loader.grants());
        let grants = queued.chain(loading).filter(is_theirs);
        let tasks: u64 = grants.map(|grant| size_of_tasks(&grant.class, &grant.tasks)).sum();

        let accounts = ledger.in_custody_of(scheduler).into_iter();
        let outcomes: u64 = accounts.map(|key| ENTRY + ledger.get(key).bytes() as u64).sum();
        ENTRY * entries as u64 + tasks + outcomes
    }
}
