//! Workers that will leave at a set time, and so cannot take a task whose timeout would pass it.
//!
//! A task without a timeout may go to any worker.

use std::collections::BTreeSet;

use spadger_core::{Span, Time};
use spadger_machine::{Peer, PeerMap};
use spadger_wire::Class;

#[derive(Debug, Default)]
pub(super) struct Deadlines {
    now: Time,
    by_worker: PeerMap<Time>,
    in_order: BTreeSet<(Time, Peer)>,
    /// The latest result of [`Deadlines::with_time_for`] that left some worker out.
    narrowed: Vec<Peer>,
}

impl Deadlines {
    #[inline]
    pub(super) fn set_time(&mut self, now: Time) {
        self.now = now;
    }

    pub(super) fn set(&mut self, worker: Peer, deadline: Time) {
        self.remove(worker);
        self.by_worker.insert(worker, deadline);
        self.in_order.insert((deadline, worker));
    }

    pub(super) fn remove(&mut self, worker: Peer) {
        if let Some(deadline) = self.by_worker.remove(worker) {
            self.in_order.remove(&(deadline, worker));
        }
    }

    pub(super) fn time_left(&self, worker: Peer) -> Option<Span> {
        self.by_worker.get(worker).map(|&deadline| deadline - self.now)
    }

    #[inline]
    pub(super) fn has_time_for(&self, worker: Peer, class: &Class) -> bool {
        class
            .attempt
            .timeout
            .is_none_or(|limit| self.time_left(worker).is_none_or(|left| limit <= left))
    }

    /// Those of `workers` that have time for a task of `class`. It looks at each of them only while
    /// the earliest deadline is too near.
    #[inline]
    pub(super) fn with_time_for<'a>(
        &'a mut self,
        class: &Class,
        workers: &'a mut [Peer],
    ) -> &'a mut [Peer] {
        if self.in_order.first().is_none_or(|&(_, first)| self.has_time_for(first, class)) {
            return workers;
        }
        let with_time = workers.iter().copied().filter(|&worker| self.has_time_for(worker, class));
        self.narrowed = with_time.collect();
        &mut self.narrowed
    }
}
