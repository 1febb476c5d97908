//! Tasks that are bound to this worker, and wait for a slot.

use std::collections::VecDeque;

use spadger_protocol::{Class, Task, Time};

use crate::ledger::Account;

/// What is left of one grant.
#[derive(Debug)]
pub(crate) struct Parcel {
    pub(crate) account: Account,
    pub(crate) class: Class,
    pub(crate) arrived: Time,
    pub(crate) tasks: VecDeque<Task>,
}

/// Parcels in order of arrival. Those that may be handed back are apart, so that the oldest of
/// them is found at once.
#[derive(Debug, Default)]
pub(crate) struct Held {
    pinned: VecDeque<Parcel>,
    returnable: VecDeque<Parcel>,
    len: usize,
}

impl Held {
    pub(crate) fn len(&self) -> usize {
        self.len
    }

    pub(crate) fn push(&mut self, parcel: Parcel) {
        self.len += parcel.tasks.len();
        self.line_for(&parcel).push_back(parcel);
    }

    /// Takes the oldest parcel. What is not started goes back with [`Held::put_back`].
    pub(crate) fn pop(&mut self) -> Option<Parcel> {
        let arrival = |line: &VecDeque<Parcel>| line.front().map_or(Time::NEVER, |p| p.arrived);
        let pinned_first = arrival(&self.pinned) < arrival(&self.returnable);
        let parcel =
            if pinned_first { &mut self.pinned } else { &mut self.returnable }.pop_front()?;
        self.len -= parcel.tasks.len();
        Some(parcel)
    }

    pub(crate) fn put_back(&mut self, parcel: Parcel) {
        if !parcel.tasks.is_empty() {
            self.len += parcel.tasks.len();
            self.line_for(&parcel).push_front(parcel);
        }
    }

    pub(crate) fn oldest_returnable(&self) -> Option<Time> {
        self.returnable.front().map(|parcel| parcel.arrived)
    }

    pub(crate) fn pop_returnable(&mut self) -> Option<Parcel> {
        self.returnable.pop_front().inspect(|parcel| self.len -= parcel.tasks.len())
    }

    /// Removes and returns the tasks of `account` that `doomed` picks.
    pub(crate) fn remove(&mut self, account: Account, doomed: impl Fn(&Task) -> bool) -> Vec<Task> {
        let mut removed = Vec::new();
        for line in [&mut self.pinned, &mut self.returnable] {
            for parcel in line.iter_mut().filter(|parcel| parcel.account == account) {
                let mut tasks = Vec::from(std::mem::take(&mut parcel.tasks));
                removed.extend(tasks.extract_if(.., |task| doomed(task)));
                parcel.tasks = tasks.into();
            }
            line.retain(|parcel| !parcel.tasks.is_empty());
        }
        self.len -= removed.len();
        removed
    }

    fn line_for(&mut self, parcel: &Parcel) -> &mut VecDeque<Parcel> {
        if parcel.class.policy.binds_early() { &mut self.pinned } else { &mut self.returnable }
    }
}
