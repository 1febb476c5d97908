//! Choosing workers: everything that differs between policies.

mod adaptive;
mod early;
mod hints;
mod patience;
mod pool;
mod pools;
mod preferences;
mod probe_batches;
mod queue;
mod seeks;
mod sparrow;

use spadger_core::{PoolId, Rng, TenantId, Time, earliest};
use spadger_machine::{Outbox, Peer, Violation};
use spadger_wire::{Bid, Class, JobPart, Load, Policy, Priority, Task};

use self::early::Early;
use self::hints::{Hints, Offer};
use self::pools::Pools;
use self::queue::TaskOrigin;
pub(crate) use self::seeks::SeekRequest;
use self::seeks::Seeks;
use self::sparrow::Sparrow;
use crate::batch::{AttachmentKey, UnboundBatch};
use crate::books::Books;

/// The tasks that are not yet bound, and the probes that are out for them.
#[derive(Debug, Default)]
pub(crate) struct Placement {
    early: Early,
    sparrow: Sparrow,
    pools: Pools,
    seeks: Seeks,
    hints: Hints,
    /// They are answered when the turn ends. By then the outcomes that came with them have been
    /// counted, and one grant can answer many.
    asks: Vec<Ask>,
}

#[derive(Clone, Copy, Debug)]
struct Ask {
    worker: Peer,
    pool: PoolId,
    count: u32,
}

/// What placement acts through.
#[derive(Debug)]
pub(crate) struct PlacementContext<'a> {
    pub(crate) now: Time,
    pub(crate) books: &'a mut Books,
    pub(crate) rng: &'a mut Rng,
    pub(crate) out: &'a mut Outbox,
}

impl Placement {
    pub(crate) fn submit(
        &mut self,
        batch: UnboundBatch,
        jobs: &[JobPart],
        turn: &mut PlacementContext<'_>,
    ) {
        match batch.class.placement.policy {
            _ if batch.tasks.is_empty() => {}
            Policy::Adaptive => {
                let has_waited = batch.age.since < turn.now;
                let origin = if has_waited { TaskOrigin::Moved(turn.now) } else { TaskOrigin::New };
                self.pools.submit(batch, jobs, origin, turn.books);
            }
            Policy::Sparrow => self.sparrow.enqueue(batch, jobs),
            Policy::Batch | Policy::PerTask | Policy::Random => self.early.submit(batch, turn),
        }
    }

    pub(crate) fn handed_back(
        &mut self,
        from: Peer,
        batch: UnboundBatch,
        turn: &mut PlacementContext<'_>,
    ) {
        self.hints.set_window(from, 0);
        if is_pooled(&batch) {
            self.pools
                .enqueue(batch, TaskOrigin::HandedBack, turn.books)
                .aim_worker_at_oldest(from, turn);
        } else {
            self.submit(batch, &[], turn);
        }
    }

    /// Takes back tasks that were parked, or whose grants were recalled. The oldest come first.
    pub(crate) fn take_back(
        &mut self,
        batches: Vec<UnboundBatch>,
        turn: &mut PlacementContext<'_>,
    ) {
        let (pooled, others): (Vec<_>, Vec<_>) = batches.into_iter().partition(is_pooled);
        for batch in pooled.into_iter().rev() {
            self.pools.enqueue(batch, TaskOrigin::Returned, turn.books);
        }
        for batch in others {
            self.submit(batch, &[], turn);
        }
    }

    pub(crate) fn seek(
        &mut self,
        request: SeekRequest,
        turn: &mut PlacementContext<'_>,
    ) -> Result<(), Violation> {
        self.seeks.revise(request, self.pools.ids.take(), turn)
    }

    pub(crate) fn end_seeks(&mut self, key: AttachmentKey, out: &mut Outbox) {
        self.seeks.remove(|request| request.key == key, out);
    }

    /// Takes out up to `count` of an attachment's tasks that wait in this pool, or in any.
    pub(crate) fn recall(
        &mut self,
        now: Time,
        key: AttachmentKey,
        pool: Option<PoolId>,
        count: u32,
    ) -> Vec<UnboundBatch> {
        self.pools.recall(now, key, pool, count as usize)
    }

    #[inline]
    pub(crate) fn ask(&mut self, worker: Peer, pool: PoolId, count: u32) {
        self.asks.push(Ask { worker, pool, count });
    }

    pub(crate) fn bids(
        &self,
        from: Peer,
        tenant: TenantId,
        priority: Priority,
        turn: &PlacementContext<'_>,
    ) -> Vec<Bid> {
        self.pools.bids(from, tenant, priority, turn)
    }

    pub(crate) fn load(
        &mut self,
        from: Peer,
        query: u64,
        load: Load,
        turn: &mut PlacementContext<'_>,
    ) {
        self.early.answer(from, query, Some(load), turn);
    }

    pub(crate) fn offer(&mut self, from: Peer, slots: u32, turn: &PlacementContext<'_>) {
        if turn.books.workers().is_eligible(from) {
            let most = turn.books.workers().total_slots() as usize;
            self.hints.offer(Offer { worker: from, slots, made: turn.now }, most);
            self.pools.wake_for_hint();
        }
    }

    pub(crate) fn done(&mut self, from: Peer, window: u32, turn: &PlacementContext<'_>) {
        if turn.books.workers().is_eligible(from) {
            self.hints.set_window(from, window);
            if window > 0 {
                self.pools.wake_for_hint();
            }
        }
    }

    /// Takes a worker that is new, or that answers again.
    pub(crate) fn worker_joined(&mut self, worker: Peer, books: &Books) {
        self.sparrow.review_all();
        self.pools.regroup_for(&books.workers()[worker].profile, books);
        self.pools.review(|_| true);
        self.seeks.review();
    }

    /// Notes that a client's tasks may go to workers that they could not before.
    pub(crate) fn review(&mut self, client: Peer, books: &Books) {
        let own = books.clients()[client].own;
        self.pools.review(|key| Some(key) == own);
        self.seeks.review();
    }

    pub(crate) fn worker_left(&mut self, worker: Peer, turn: &mut PlacementContext<'_>) {
        self.hints.forget(worker);
        self.pools.forget(worker, turn.out);
        self.seeks.forget(worker, turn.out);
        self.sparrow.forget(worker);
        self.early.forget(worker, turn);
    }

    /// Drops the waiting tasks that `unwanted` picks.
    pub(crate) fn remove(&mut self, unwanted: impl Fn(AttachmentKey, &Task) -> bool) {
        self.early.remove(&unwanted);
        self.pools.remove(&unwanted);
        self.sparrow.remove(&unwanted);
    }

    pub(crate) fn advance(&mut self, turn: &mut PlacementContext<'_>) {
        let go_together = |a: &Ask, b: &Ask| {
            a.worker == b.worker && Sparrow::owns(a.pool) && Sparrow::owns(b.pool)
        };
        for asks in self.asks.chunk_by(go_together) {
            let first = asks[0];
            if turn.books.workers().get(first.worker).is_none() {
                continue;
            }
            if Sparrow::owns(first.pool) {
                self.sparrow.answer(first.worker, asks, turn);
            } else if !self.seeks.answer(first, turn) {
                self.pools.answer(first, turn);
            }
        }
        self.asks.clear();
        self.sparrow.advance(turn);
        self.pools.advance(&mut self.hints, turn);
        self.seeks.advance(turn);
    }

    pub(crate) fn deadline(&self) -> Option<Time> {
        earliest(earliest(self.pools.deadline(), self.seeks.deadline()), self.sparrow.deadline())
    }

    pub(crate) fn waiting(&self) -> usize {
        self.early.waiting() + self.sparrow.waiting() + self.pools.waiting()
    }

    /// Attachments that have tasks waiting under `adaptive`, each with a class of those.
    pub(crate) fn waiting_classes(&self) -> impl Iterator<Item = (AttachmentKey, &Class)> {
        self.pools.waiting_classes()
    }

    pub(crate) fn is_empty(&self) -> bool {
        self.early.is_empty()
            && self.sparrow.is_empty()
            && self.pools.is_empty()
            && self.seeks.is_empty()
    }

    pub(crate) fn check_invariants(&self, books: &Books) {
        self.sparrow.check_invariants(books);
        self.pools.check_invariants(books);
    }
}

fn is_pooled(batch: &UnboundBatch) -> bool {
    batch.class.placement.policy == Policy::Adaptive && !batch.tasks.is_empty()
}
