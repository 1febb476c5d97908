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

/// Parcels in order of arrival.
#[derive(Debug, Default)]
pub(crate) struct Held {
    parcels: VecDeque<Parcel>,
    slots: u64,
}

impl Parcel {
    pub(crate) fn slots(&self) -> u64 {
        self.tasks.len() as u64 * u64::from(self.class.slots())
    }
}

impl Held {
    /// The slots that its tasks will take.
    #[inline]
    pub(crate) fn slots(&self) -> u64 {
        self.slots
    }

    #[inline]
    pub(crate) fn oldest(&self) -> Option<Time> {
        // The count is at hand, while the parcels are a cache miss away.
        (self.slots > 0).then(|| self.parcels[0].arrived)
    }

    pub(crate) fn push(&mut self, parcel: Parcel) {
        self.slots += parcel.slots();
        self.parcels.push_back(parcel);
    }

    /// Takes the oldest parcel. What is not started goes back with [`Held::put_back`].
    pub(crate) fn pop(&mut self) -> Option<Parcel> {
        self.parcels.pop_front().inspect(|parcel| self.slots -= parcel.slots())
    }

    pub(crate) fn put_back(&mut self, parcel: Parcel) {
        if !parcel.tasks.is_empty() {
            self.slots += parcel.slots();
            self.parcels.push_front(parcel);
        }
    }

    /// Moves the tasks of `account` that `doomed` picks to `removed`.
    pub(crate) fn remove(
        &mut self,
        account: Account,
        doomed: impl Fn(&Task) -> bool,
        removed: &mut Vec<Task>,
    ) {
        self.parcels.retain_mut(|parcel| {
            if parcel.account == account {
                self.slots -= parcel.slots();
                let mut tasks = Vec::from(std::mem::take(&mut parcel.tasks));
                removed.extend(tasks.extract_if(.., |task| doomed(task)));
                parcel.tasks = tasks.into();
                self.slots += parcel.slots();
            }
            !parcel.tasks.is_empty()
        });
    }
}
