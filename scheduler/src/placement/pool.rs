//! A pool: waiting tasks of one client, and the reservations that any of them can use.
//!
//! A reservation names a pool, not a task. Whichever worker asks first gets the oldest task, so a
//! task waits only for the first of all the pool's reservations to reach a free slot.
//!
//! - The pool counts its reservations at each worker. An ask that crosses a withdrawal makes a count
//!   too low, which costs a spare probe. None is ever too high, which could strand a task.
//! - A pool that runs empty withdraws all its reservations, and is dropped in the same turn.
//! - Its tasks' amounts of a resource may differ, by up to twofold. Its probes ask for those of one
//!   task, which is its *aim*. A worker hands back a task that turns out not to fit, and its
//!   reservations are then aimed at that task.
//!
//! For example, two tasks arrive, and the pool probes A, B, C and D. C asks first and gets task 0,
//! and then A gets task 1. The pool is empty, so it withdraws from B and D. If B had already asked,
//! it is refused.

use indexmap::{IndexMap, IndexSet};
use rustc_hash::FxBuildHasher;
use spadger_core::{PoolId, Span};
use spadger_machine::{Outbox, Peer};
use spadger_wire::{
    Band, Claim, Class, Flow, Lead, Need, Order, Probe, ProbeKind, ProbeRatio, Rank, ToWorker,
};

use super::PlacementContext;
use super::preferences::probe_ratio;
use super::queue::{TaskArrival, TaskQueue};
use crate::batch::{AttachmentKey, UnboundBatch};
use crate::books::{Binding, Books};

#[derive(Debug)]
pub(super) struct Pool {
    pub(super) id: PoolId,
    pub(super) key: AttachmentKey,
    pub(super) band: Band,
    /// The [shape](crate::workers::Workers::shape_of) of its tasks' classes.
    pub(super) class: Class,
    pub(super) claim: Claim,
    pub(super) ratio: ProbeRatio,
    pub(super) queue: TaskQueue,
    flow: Flow,
    aim: Vec<Need>,
    /// Whether it has had tasks whose amounts differ.
    is_mixed: bool,
    /// Whether some worker's reservations have another aim than the pool's.
    has_other_aims: bool,
    /// By worker.
    reservations: IndexMap<Peer, u32, FxBuildHasher>,
    reserved: usize,
    /// The workers at which it stands by.
    standbys: IndexSet<Peer, FxBuildHasher>,
}

/// How a probe asks to be served.
#[derive(Clone, Copy, Debug)]
pub(super) struct Urgency {
    pub(super) lead: Lead,
    /// How long its tasks have waited, if it stands in for reservations that they have lost.
    pub(super) waited: Span,
}

impl Pool {
    /// An empty pool, for tasks like `first`.
    pub(super) fn new(
        id: PoolId,
        key: AttachmentKey,
        band: Band,
        class: Class,
        first: &TaskArrival,
        books: &Books,
    ) -> Self {
        let is_ranked = class.placement.order == Order::LeastServed && class.preference().is_none();
        Self {
            band,
            flow: if is_ranked { books.flow(key, band) } else { Flow::UNRANKED },
            aim: first.class.resources().to_vec(),
            ..Self::without_tasks(id, key, class, books)
        }
    }

    /// A pool whose reservations are served in order of age.
    pub(super) fn without_tasks(
        id: PoolId,
        key: AttachmentKey,
        class: Class,
        books: &Books,
    ) -> Self {
        Self {
            id,
            key,
            band: Band::default(),
            claim: books.claim(key, &class),
            ratio: probe_ratio(&class),
            aim: class.resources().to_vec(),
            class,
            queue: TaskQueue::default(),
            flow: Flow::UNRANKED,
            is_mixed: false,
            has_other_aims: false,
            reservations: IndexMap::default(),
            reserved: 0,
            standbys: IndexSet::default(),
        }
    }

    pub(super) fn waiting(&self) -> usize {
        self.queue.len()
    }

    pub(super) fn reserved(&self) -> usize {
        self.reserved
    }

    /// Whether the worker will ask for its tasks, once that has room.
    pub(super) fn is_known_at(&self, worker: Peer) -> bool {
        self.reservations.contains_key(&worker) || self.standbys.contains(&worker)
    }

    /// The most of its tasks that a worker may be granted now.
    #[inline]
    pub(super) fn most_for(&self, worker: Peer, books: &Books) -> u32 {
        books.most_for(self.key, &self.class, worker)
    }

    /// The rank of the task at the front, if its tasks have ranks.
    pub(super) fn rank(&self, turn: &PlacementContext<'_>) -> Option<Rank> {
        let front = self.queue.front().filter(|_| self.flow != Flow::UNRANKED)?;
        Some(turn.books.rank(turn.now, self.key, self.band, front.age.serial))
    }

    /// Whether room that a worker has found for a task of `other`, which has the same shape, is
    /// certain to do for one of this pool.
    pub(super) fn takes_same_room_as(&self, other: &Self) -> bool {
        !self.is_mixed && !other.is_mixed && self.aim == other.aim
    }

    pub(super) fn push(&mut self, arrival: TaskArrival) {
        self.is_mixed |= arrival.class.resources() != self.aim;
        self.queue.push(arrival);
    }

    /// Grants up to `count` tasks to a worker, and returns how many it got.
    pub(super) fn grant(
        &mut self,
        binding: Binding,
        count: u32,
        turn: &mut PlacementContext<'_>,
    ) -> u32 {
        let count = count.min(self.most_for(binding.worker, turn.books));
        let mut granted = 0;
        while granted < count && self.waiting() > 0 {
            if turn.books.may_grant(self.key, binding.worker) {
                let workers = turn.books.workers();
                let index = self.queue.choose(&workers[binding.worker].profile, workers.len());
                let batch = self.take(index, (count - granted) as usize);
                granted += turn.books.grant(turn.now, batch, binding, turn.out);
            } else {
                turn.books.park(self.take(0, usize::MAX));
            }
        }
        granted
    }

    /// Returns every task to its client, if no worker has what they need.
    pub(super) fn turn_away_if_hopeless(&mut self, turn: &mut PlacementContext<'_>) {
        if turn.books.is_hopeless(&self.class) {
            while self.waiting() > 0 {
                turn.books.turn_away(self.take(0, usize::MAX), turn.out);
            }
        }
    }

    /// Takes up to `most` tasks of the arrival at `index`.
    pub(super) fn take(&mut self, index: usize, most: usize) -> UnboundBatch {
        let (class, age, tasks) = self.queue.take(index, most);
        UnboundBatch { key: self.key, class, age, tasks }
    }

    pub(super) fn probe(&mut self, worker: Peer, count: u32, urgency: Urgency, out: &mut Outbox) {
        self.reserve(worker, self.probe_for(count, urgency), out);
    }

    fn reserve(&mut self, worker: Peer, probe: Probe, out: &mut Outbox) {
        *self.reservations.entry(worker).or_default() += probe.count;
        self.reserved += probe.count as usize;
        out.send(worker, ToWorker::Probe(probe));
    }

    /// A knock is not counted, because the worker may ignore it.
    pub(super) fn knock(&self, worker: Peer, count: u32, urgency: Urgency, out: &mut Outbox) {
        out.send(
            worker,
            ToWorker::Probe(Probe { kind: ProbeKind::Knock, ..self.probe_for(count, urgency) }),
        );
    }

    /// Has a worker ask for up to `count` tasks when it happens to have room for them.
    pub(super) fn stand_by(
        &mut self,
        worker: Peer,
        count: u32,
        urgency: Urgency,
        out: &mut Outbox,
    ) {
        self.standbys.insert(worker);
        out.send(
            worker,
            ToWorker::Probe(Probe { kind: ProbeKind::Standby, ..self.probe_for(count, urgency) }),
        );
    }

    fn probe_for(&self, count: u32, Urgency { lead, waited }: Urgency) -> Probe {
        let (needs, data_owner) = (self.aim.clone(), self.class.data_owner());
        Probe {
            needs,
            lead,
            flow: self.flow,
            waited,
            data_owner,
            may_borrow: self.class.may_borrow_memory(),
            ..Probe::plain(self.id, self.claim, count)
        }
    }

    /// Spreads `count` probes evenly over up to so many random `workers`.
    pub(super) fn probe_at_random(
        &mut self,
        count: usize,
        workers: usize,
        urgency: Urgency,
        turn: &mut PlacementContext<'_>,
    ) {
        let shares = turn.books.spread(self.key, &self.class, count, workers, turn.rng);
        self.reservations.reserve(shares.len());
        for (worker, share) in shares {
            self.probe(worker, share, urgency, turn.out);
        }
    }

    /// Whether some reservations may ask for other amounts than the oldest task needs.
    pub(super) fn is_off_aim(&self) -> bool {
        self.is_mixed && (self.has_other_aims || self.front_needs() != self.aim)
    }

    /// Withdraws every reservation, so that the next ones are for the oldest task's amounts.
    pub(super) fn aim_at_oldest(&mut self, out: &mut Outbox) {
        self.withdraw_all(out);
        self.aim = self.front_needs().to_vec();
        self.has_other_aims = false;
    }

    /// Has one worker's reservations ask for the oldest task's amounts, since it has handed that back.
    pub(super) fn aim_worker_at_oldest(&mut self, worker: Peer, turn: &mut PlacementContext<'_>) {
        let Some(oldest) = self.queue.oldest() else { return };
        if self.is_mixed && self.most_for(worker, turn.books) > 0 {
            let count = self.withdraw_from(worker, turn.out) + 1;
            let probe =
                self.probe_for(count, Urgency { lead: Lead::None, waited: turn.now - oldest });
            let needs = self.front_needs().to_vec();
            self.has_other_aims |= needs != self.aim;
            self.reserve(worker, Probe { needs, ..probe }, turn.out);
        }
    }

    fn front_needs(&self) -> &[Need] {
        self.queue.front().map_or(&[], |front| front.class.resources())
    }

    /// Notes that up to `count` reservations at a worker are used up or gone. Returns how many.
    pub(super) fn consume(&mut self, worker: Peer, count: u32) -> u32 {
        self.standbys.swap_remove(&worker);
        let Some(left) = self.reservations.get_mut(&worker) else { return 0 };
        let used = count.min(*left);
        *left -= used;
        self.reserved -= used as usize;
        if *left == 0 {
            self.reservations.swap_remove(&worker);
        }
        used
    }

    /// Withdraws all but the newest `keep` reservations at each worker.
    pub(super) fn trim(&mut self, keep: u32, out: &mut Outbox) {
        for (&worker, count) in self.reservations.iter_mut().filter(|(_, count)| **count > keep) {
            let surplus = *count - keep;
            *count = keep;
            self.reserved -= surplus as usize;
            out.send(worker, ToWorker::Withdraw { pool: self.id, count: surplus });
        }
    }

    /// Withdraws the reservations at one worker, and returns how many there were.
    pub(super) fn withdraw_from(&mut self, worker: Peer, out: &mut Outbox) -> u32 {
        if self.is_known_at(worker) {
            out.send(worker, ToWorker::Withdraw { pool: self.id, count: u32::MAX });
        }
        self.consume(worker, u32::MAX)
    }

    /// Withdraws every reservation, also any that the counts have missed.
    pub(super) fn withdraw_all(&mut self, out: &mut Outbox) {
        self.reserved = 0;
        self.standbys.retain(|worker| !self.reservations.contains_key(worker));
        for worker in
            self.reservations.drain(..).map(|(worker, _)| worker).chain(self.standbys.drain(..))
        {
            out.send(worker, ToWorker::Withdraw { pool: self.id, count: u32::MAX });
        }
    }

    pub(super) fn check_invariants(&self, books: &Books) {
        assert!(self.waiting() > 0, "an empty pool is dropped");
        self.queue.check_invariants();
        assert_eq!(self.reserved, self.reservations.values().map(|&count| count as usize).sum());
        assert!(self.reservations.keys().all(|&worker| books.workers().is_eligible(worker)));
    }
}
