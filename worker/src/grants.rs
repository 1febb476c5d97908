//! Tasks that are bound to this worker, and wait for a slot.

use std::collections::VecDeque;

use spadger_core::{Span, Time};
use spadger_wire::{Class, Task};

use crate::ledger::AccountKey;

/// Grants in order of arrival.
#[derive(Debug, Default)]
pub(crate) struct GrantQueue {
    grants: VecDeque<QueuedGrant>,
    slots: u64,
}

/// The tasks of one grant that have not started.
#[derive(Debug)]
pub(crate) struct QueuedGrant {
    pub(crate) account: AccountKey,
    pub(crate) class: Class,
    pub(crate) arrived: Time,
    /// How long they waited for their blobs.
    pub(crate) loaded_in: Span,
    /// When they are handed back.
    pub(crate) expires: Time,
    pub(crate) tasks: VecDeque<Task>,
}

impl GrantQueue {
    /// The slots that its tasks will take.
    #[inline]
    pub(crate) fn slots(&self) -> u64 {
        self.slots
    }

    #[inline]
    pub(crate) fn oldest(&self) -> Option<Time> {
        // The count is at hand, while the grants are a cache miss away.
        (self.slots > 0).then(|| self.grants[0].arrived)
    }

    /// When the oldest grant expires, if it does.
    #[inline]
    pub(crate) fn expiry(&self) -> Option<Time> {
        (self.slots > 0).then(|| self.grants[0].expires).filter(|&at| at < Time::NEVER)
    }

    #[inline]
    pub(crate) fn iter(&self) -> impl Iterator<Item = &QueuedGrant> {
        self.grants.iter()
    }

    /// Drops the oldest task, which the executor has a copy of.
    #[inline]
    pub(crate) fn drop_front(&mut self) {
        let grant = &mut self.grants[0];
        grant.tasks.pop_front();
        self.slots -= u64::from(grant.class.slots());
        if grant.tasks.is_empty() {
            self.grants.pop_front();
        }
    }

    pub(crate) fn push(&mut self, grant: QueuedGrant) {
        self.slots += grant.slots();
        self.grants.push_back(grant);
    }

    /// Takes the oldest grant. What is not started goes back with [`GrantQueue::put_back`].
    pub(crate) fn pop(&mut self) -> Option<QueuedGrant> {
        let grant = self.grants.pop_front()?;
        self.slots -= grant.slots();
        Some(grant)
    }

    pub(crate) fn put_back(&mut self, grant: QueuedGrant) {
        if !grant.tasks.is_empty() {
            self.slots += grant.slots();
            self.grants.push_front(grant);
        }
    }

    /// Moves the tasks of `account` that `unwanted` picks to `removed`.
    pub(crate) fn remove(
        &mut self,
        account: AccountKey,
        unwanted: impl Fn(&Task) -> bool,
        removed: &mut Vec<Task>,
    ) {
        for grant in self.grants.iter_mut().filter(|grant| grant.account == account) {
            self.slots -= grant.slots();
            grant.remove(&unwanted, removed);
            self.slots += grant.slots();
        }
        self.grants.retain(|grant| !grant.tasks.is_empty());
    }

    /// Takes out the oldest grant that `unwanted` picks.
    pub(crate) fn take_first(
        &mut self,
        unwanted: impl Fn(&QueuedGrant) -> bool,
    ) -> Option<QueuedGrant> {
        let grant = self.grants.remove(self.grants.iter().position(unwanted)?)?;
        self.slots -= grant.slots();
        Some(grant)
    }

    /// The account of each task.
    pub(crate) fn accounts(&self) -> impl Iterator<Item = AccountKey> {
        self.grants.iter().flat_map(QueuedGrant::accounts)
    }

    pub(crate) fn check_invariants(&self) {
        assert_eq!(self.slots, self.grants.iter().map(QueuedGrant::slots).sum());
        assert!(self.grants.iter().all(|grant| !grant.tasks.is_empty()));
    }
}

impl QueuedGrant {
    pub(crate) fn slots(&self) -> u64 {
        self.tasks.len() as u64 * u64::from(self.class.slots())
    }

    /// Moves the tasks that `unwanted` picks to `removed`.
    pub(crate) fn remove(&mut self, unwanted: impl Fn(&Task) -> bool, removed: &mut Vec<Task>) {
        let mut tasks = Vec::from(std::mem::take(&mut self.tasks));
        removed.extend(tasks.extract_if(.., |task| unwanted(task)));
        self.tasks = tasks.into();
    }

    /// Its account, once for each task.
    pub(crate) fn accounts(&self) -> impl Iterator<Item = AccountKey> {
        std::iter::repeat_n(self.account, self.tasks.len())
    }
}
