//! What workers have said of their state. All of it may be stale, and none of it is needed
//! for a task to run.

use std::collections::VecDeque;

use indexmap::IndexMap;
use rustc_hash::FxBuildHasher;
use spadger_core::Time;
use spadger_machine::Peer;

/// How many hints a pool looks through, and how many pools look at a new hint. More finds more
/// matches for tasks with needs, and makes each turn longer.
pub(super) const SEARCHED: usize = 32;

#[derive(Debug, Default)]
pub(super) struct Hints {
    /// The newest is at the back.
    offers: VecDeque<Offer>,
    /// How many tasks each worker will take unasked.
    windows: IndexMap<Peer, u32, FxBuildHasher>,
    next_window: usize,
}

/// Slots that were idle.
#[derive(Clone, Copy, Debug)]
pub(super) struct Offer {
    pub(super) worker: Peer,
    pub(super) slots: u32,
    /// When the worker said so.
    pub(super) made: Time,
}

impl Hints {
    /// It keeps the newest `most`. Older ones have most likely been taken through another scheduler.
    pub(super) fn offer(&mut self, offer: Offer, most: usize) {
        while self.offers.len() >= most.max(1) {
            self.offers.pop_front();
        }
        if offer.slots > 0 {
            self.offers.push_back(offer);
        }
    }

    /// Takes up to `most` slots of the newest offer that `suits`.
    pub(super) fn take_offer(
        &mut self,
        most: usize,
        suits: impl Fn(Offer) -> bool,
    ) -> Option<Offer> {
        if most == 0 {
            return None;
        }
        let mut newest = (0..self.offers.len()).rev().take(SEARCHED);
        let index = newest.find(|&index| suits(self.offers[index]))?;
        let offer = self.offers[index];
        let taken = (offer.slots as usize).min(most) as u32;
        if taken == offer.slots {
            self.offers.remove(index);
        } else {
            self.offers[index].slots -= taken;
        }
        Some(Offer { slots: taken, ..offer })
    }

    pub(super) fn set_window(&mut self, worker: Peer, window: u32) {
        match window {
            0 => self.windows.swap_remove(&worker),
            _ => self.windows.insert(worker, window),
        };
    }

    /// The next open window of a worker that `suits`, in rotation.
    pub(super) fn next_window(&mut self, suits: impl Fn(Peer) -> bool) -> Option<(Peer, u32)> {
        (0..self.windows.len().min(SEARCHED)).find_map(|_| {
            self.next_window = (self.next_window + 1) % self.windows.len();
            let (&worker, &window) = self.windows.get_index(self.next_window)?;
            suits(worker).then_some((worker, window))
        })
    }

    pub(super) fn forget(&mut self, worker: Peer) {
        self.offers.retain(|offer| offer.worker != worker);
        self.windows.swap_remove(&worker);
    }
}
