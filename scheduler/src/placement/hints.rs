//! What workers have said of their state. All of it may be stale, and none of it is needed
//! for a task to run.

use std::collections::VecDeque;

use indexmap::IndexMap;
use rustc_hash::FxBuildHasher;
use spadger_protocol::{Outcome, Peer, Span, Status, Time};

/// Offers remembered. Older ones have most likely been taken by another scheduler's probe.
const MAX_OFFERS: usize = 1024;
/// Hints looked through for a worker that has what a task needs.
const SEARCHED: usize = 64;
/// Tasks that the mean length remembers.
const MEMORY: f64 = 64.0;

#[derive(Debug, Default)]
pub(super) struct Hints {
    /// The newest is at the back.
    offers: VecDeque<Offer>,
    /// How many tasks each worker will take unasked.
    windows: IndexMap<Peer, u32, FxBuildHasher>,
    next_window: usize,
    ran_nanos: f64,
    ended: f64,
}

/// Slots that were idle.
#[derive(Clone, Copy, Debug)]
pub(super) struct Offer {
    pub(super) worker: Peer,
    pub(super) slots: u32,
    /// When the worker said so, if it did.
    pub(super) made: Option<Time>,
}

impl Hints {
    pub(super) fn offer(&mut self, offer: Offer) {
        if self.offers.len() == MAX_OFFERS {
            self.offers.pop_front();
        }
        if offer.slots > 0 {
            self.offers.push_back(offer);
        }
    }

    pub(super) fn offers(&self) -> usize {
        self.offers.len()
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

    pub(super) fn close_windows(&mut self) {
        self.windows.clear();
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

    pub(super) fn observe(&mut self, outcomes: &[Outcome]) {
        let mut ran = Span::ZERO;
        let mut ended = 0u32;
        for outcome in outcomes.iter().filter(|outcome| outcome.status != Status::Running) {
            ran += outcome.ran;
            ended += 1;
        }
        self.ran_nanos += ran.0 as f64;
        self.ended += f64::from(ended);
        if self.ended > MEMORY {
            self.ran_nanos *= MEMORY / self.ended;
            self.ended = MEMORY;
        }
    }

    /// The mean length of recent tasks, once any has ended.
    pub(super) fn mean_task(&self) -> Option<Span> {
        (self.ended > 0.0).then(|| Span((self.ran_nanos / self.ended) as u64))
    }
}

#[cfg(test)]
mod tests {
    use spadger_protocol::TaskId;

    use super::*;

    #[test]
    fn parts_of_output_do_not_shorten_the_mean_task() {
        let bare = |status| Outcome::bare(TaskId { index: 0, generation: 0 }, status);
        let mut hints = Hints::default();
        hints.observe(&[
            bare(Status::Running),
            Outcome { ran: Span::secs(1), ..bare(Status::Succeeded) },
        ]);
        assert_eq!(hints.mean_task(), Some(Span::secs(1)));
    }
}
