//! Choosing workers: everything that differs between policies.

mod adaptive;
mod early;
mod hints;
mod late;
mod pool;
mod preferences;

use spadger_protocol::{Load, Outbox, Outcome, Peer, PoolId, Rng, Task, Time};

use self::early::Early;
use self::hints::{Hints, Offer};
use self::late::Late;
use crate::batch::{AttachmentKey, Batch};
use crate::books::Books;

/// The tasks that are not yet bound, and the probes that are out for them.
#[derive(Debug, Default)]
pub(crate) struct Placement {
    early: Early,
    late: Late,
    hints: Hints,
}

/// What placement acts through.
#[derive(Debug)]
pub(crate) struct Turn<'a> {
    pub(crate) now: Time,
    pub(crate) books: &'a mut Books,
    pub(crate) rng: &'a mut Rng,
    pub(crate) out: &'a mut Outbox,
}

/// Which end of its queue a batch joins.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
enum End {
    Front,
    Back,
}

impl Placement {
    pub(crate) fn submit(&mut self, batch: Batch, turn: &mut Turn<'_>) {
        self.enqueue(batch, End::Back, turn);
    }

    pub(crate) fn handed_back(&mut self, batch: Batch, turn: &mut Turn<'_>) {
        // Tasks are longer than the workers thought, and the other windows would bounce them too.
        self.hints.close_windows();
        self.requeue(batch, turn);
    }

    pub(crate) fn requeue(&mut self, batch: Batch, turn: &mut Turn<'_>) {
        self.enqueue(batch, End::Front, turn);
    }

    fn enqueue(&mut self, batch: Batch, end: End, turn: &mut Turn<'_>) {
        if batch.tasks.is_empty() {
            return;
        }
        if batch.class.policy.binds_early() {
            self.early.submit(batch, turn);
        } else {
            self.late.enqueue(batch, None, end, turn);
        }
    }

    pub(crate) fn ask(&mut self, from: Peer, pool: PoolId, count: u32, turn: &mut Turn<'_>) {
        self.late.ask(from, pool, count, &self.hints, turn);
    }

    pub(crate) fn load(&mut self, from: Peer, query: u64, load: Load, turn: &mut Turn<'_>) {
        self.early.answer(from, query, Some(load), turn);
    }

    pub(crate) fn offer(&mut self, from: Peer, slots: u32, turn: &Turn<'_>) {
        if turn.books.workers().is_eligible(from) {
            self.hints.offer(Offer { worker: from, slots, made: Some(turn.now) });
            self.late.wake_classes();
        }
    }

    pub(crate) fn done(&mut self, from: Peer, window: u32, outcomes: &[Outcome], turn: &Turn<'_>) {
        self.hints.observe(outcomes);
        if turn.books.workers().is_eligible(from) {
            self.hints.set_window(from, window);
            if window > 0 {
                self.late.wake_classes();
            }
        }
    }

    pub(crate) fn worker_joined(&mut self, worker: Peer, slots: u32) {
        if self.late.waiting() > 0 {
            // It has not said that they are idle, so they get knocks, as an old offer does.
            self.hints.offer(Offer { worker, slots, made: None });
            self.late.wake_all();
        }
    }

    pub(crate) fn worker_left(&mut self, worker: Peer, turn: &mut Turn<'_>) {
        self.hints.forget(worker);
        self.late.forget(worker);
        self.early.forget(worker, turn);
    }

    /// Drops the waiting tasks that `unwanted` picks.
    pub(crate) fn remove(&mut self, unwanted: impl Fn(AttachmentKey, &Task) -> bool) {
        self.early.remove(&unwanted);
        self.late.remove(&unwanted);
    }

    pub(crate) fn advance(&mut self, turn: &mut Turn<'_>) {
        self.late.advance(&mut self.hints, turn);
    }

    pub(crate) fn deadline(&self) -> Option<Time> {
        self.late.deadline()
    }

    pub(crate) fn waiting(&self) -> usize {
        self.early.waiting() + self.late.waiting()
    }

    pub(crate) fn is_empty(&self) -> bool {
        self.early.is_empty() && self.late.is_empty()
    }

    pub(crate) fn check_invariants(&self, books: &Books) {
        self.late.check_invariants(books);
    }
}
