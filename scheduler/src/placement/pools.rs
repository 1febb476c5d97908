//! `adaptive`'s pools: which one a task waits in, and which one a free slot goes to.
//!
//! - Tasks share a pool if they have one client, one [`Band`] and one
//!   [shape](crate::workers::Workers::shape_of). Those that go oldest first are all in one band.
//! - A worker's ask is answered from whichever pool of that tenant and shape has the first task: by
//!   [`Rank`](spadger_wire::Rank), or by age if they go oldest first. A bid is for pools of any shape.
//! - A task that prefers some workers waits in a pool of those alone, and then moves to the pool of
//!   all that meet its needs.
//!
//! For example, a job of 1,000 tasks fills the fleet from pool 3. A job of two tasks arrives in pool
//! 5, whose band has no slots. The next worker to ask for pool 3 is granted a task of pool 5.

use std::cmp::Reverse;
use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use indexmap::IndexMap;
use rustc_hash::FxBuildHasher;
use spadger_core::{PoolId, Span, TenantId, Time, earliest};
use spadger_machine::{Outbox, Peer};
use spadger_wire::{
    Band, Bid, Class, JobPart, Need, Order, Priority, Profile, Task, ToClient, ToWorker,
};

use super::adaptive::Adaptive;
use super::hints::{Hints, SEARCHED};
use super::patience::Patience;
use super::pool::Pool;
use super::preferences::preference_wait;
use super::queue::{TaskArrival, TaskOrigin};
use super::{Ask, PlacementContext};
use crate::batch::{Age, AttachmentKey, UnboundBatch};
use crate::books::{Binding, Books};

/// How long tasks that have moved here stay at least. Where several cells have room, they could
/// otherwise move on each time just before a worker asks for them.
const STAY_FOR: Span = Span::millis(100);

#[derive(Debug, Default)]
pub(super) struct Pools {
    entries: IndexMap<PoolId, PoolEntry, FxBuildHasher>,
    /// None is empty.
    families: BTreeMap<Family, BTreeMap<(AttachmentKey, Band), PoolId>>,
    /// The pools to look at when the turn ends.
    awake: Vec<PoolId>,
    timers: BTreeSet<(Time, PoolId)>,
    pub(super) ids: PoolIds,
}

/// How many ids have been given out. The even ones are `sparrow`'s.
#[derive(Debug, Default)]
pub(super) struct PoolIds(u64);

impl PoolIds {
    pub(super) fn take(&mut self) -> PoolId {
        self.0 += 1;
        PoolId(2 * self.0 - 1)
    }
}

/// What the pools share that can answer each other's asks. The highest priority sorts first.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
struct Family {
    priority: Reverse<Priority>,
    tenant: TenantId,
    shape: Class,
}

#[derive(Debug)]
struct PoolEntry {
    pool: Pool,
    adaptive: Adaptive,
    patience: Patience,
    awake: bool,
    timer: Option<Time>,
    /// How many of its tasks its client has been told are overdue.
    overdue: usize,
    /// Until when no task is recalled, because some have only just come from another cell.
    settled_at: Time,
}

impl Family {
    fn new(tenant: TenantId, shape: Class) -> Self {
        Self { priority: Reverse(shape.placement.priority), tenant, shape }
    }

    fn of(pool: &Pool) -> Self {
        Self::new(pool.claim.tenant, pool.class.clone())
    }
}

impl Pools {
    /// Adds a submission, whose `jobs` may be of different bands.
    pub(super) fn submit(
        &mut self,
        batch: UnboundBatch,
        jobs: &[JobPart],
        origin: TaskOrigin,
        books: &Books,
    ) {
        let band_of = |task: &Task| books.band_of(batch.key, task.id);
        let in_jobs: usize = jobs.iter().map(|job| job.tasks.len()).sum();
        let is_one_band =
            in_jobs == batch.tasks.len() && jobs.iter().all(|job| job.band == jobs[0].band);
        if jobs.is_empty() || is_one_band || batch.class.placement.order == Order::Oldest {
            self.enqueue(batch, origin, books);
            return;
        }
        let mut by_band = BTreeMap::<Band, Vec<Task>>::new();
        for task in batch.tasks {
            by_band.entry(band_of(&task)).or_default().push(task);
        }
        for tasks in by_band.into_values() {
            self.enqueue(
                UnboundBatch { class: batch.class.clone(), tasks, ..batch },
                origin,
                books,
            );
        }
    }

    /// Adds tasks of one band to their pool, and returns that.
    pub(super) fn enqueue(
        &mut self,
        batch: UnboundBatch,
        origin: TaskOrigin,
        books: &Books,
    ) -> &mut Pool {
        let band = match batch.class.placement.order {
            Order::LeastServed => books.band_of(batch.key, batch.tasks[0].id),
            Order::Oldest => Band::default(),
        };
        self.add(batch.key, band, TaskArrival::new(batch, origin), books)
    }

    fn add(
        &mut self,
        key: AttachmentKey,
        band: Band,
        mut arrival: TaskArrival,
        books: &Books,
    ) -> &mut Pool {
        let shape = books.workers().shape_of(&arrival.class);
        let family = Family::new(books.claim(key, &shape).tenant, shape.clone());
        if arrival.origin == TaskOrigin::HandedBack && shape.placement.order == Order::Oldest {
            // Its own age is forgotten, but it was granted ahead of all that wait.
            let pools = self.families.get(&family).into_iter().flat_map(BTreeMap::values);
            let oldest = pools.filter_map(|id| self.entries[id].pool.queue.oldest()).min();
            arrival.age.since = oldest.map_or(arrival.age.since, |oldest| oldest - Span(1));
        }
        let id =
            *self.families.entry(family).or_default().entry((key, band)).or_insert_with(|| {
                let id = self.ids.take();
                let pool = Pool::new(id, key, band, shape, &arrival, books);
                self.entries.insert(
                    id,
                    PoolEntry {
                        pool,
                        adaptive: Adaptive::default(),
                        patience: Patience::new(arrival.age.since),
                        awake: false,
                        timer: None,
                        overdue: 0,
                        settled_at: Time::ZERO,
                    },
                );
                id
            });
        let entry = &mut self.entries[&id];
        if let TaskOrigin::Moved(at) = arrival.origin {
            entry.settled_at = at + STAY_FOR;
        }
        entry.patience.fed_at = entry.patience.fed_at.max(arrival.age.since);
        entry.adaptive.arrive(&arrival);
        entry.pool.push(arrival);
        entry.wake(&mut self.awake);
        &mut entry.pool
    }

    pub(super) fn answer(&mut self, ask: Ask, turn: &mut PlacementContext<'_>) {
        let Ask { worker, pool: id, count } = ask;
        let mut granted = 0;
        if self.entries.contains_key(&id) && turn.books.workers().is_eligible(worker) {
            self.entries[&id].pool.consume(worker, count);
            while granted < count
                && let Some(chosen) = self.choose(id, worker, turn)
            {
                let entry = &mut self.entries[&chosen];
                granted += entry.pool.grant(Binding { worker, asked: true }, count - granted, turn);
                entry.wake(&mut self.awake);
            }
            let entry = &mut self.entries[&id];
            entry.adaptive.renew(&mut entry.pool, worker, granted, turn);
            entry.wake(&mut self.awake);
        }
        if granted < count {
            tracing::debug!(pool = ?id, refused = count - granted, "nothing left for an ask");
            turn.out.send(worker, ToWorker::Refuse { count: count - granted });
        }
    }

    /// The pool that an ask for the pool `asked` is answered from, if any has tasks for the worker.
    fn choose(&self, asked: PoolId, worker: Peer, turn: &PlacementContext<'_>) -> Option<PoolId> {
        let own = &self.entries[&asked].pool;
        let has_task = |pool: &Pool| pool.waiting() > 0 && pool.most_for(worker, turn.books) > 0;
        if self.entries.len() == 1 {
            return has_task(own).then_some(asked);
        }
        let family = self.families[&Family::of(own)].values().map(|id| &self.entries[id].pool);
        let rivals = family
            .filter(|pool| (pool.id == asked || pool.takes_same_room_as(own)) && has_task(pool));
        rivals.min_by_key(|pool| (pool.rank(turn), pool.queue.oldest())).map(|pool| pool.id)
    }

    /// This scheduler's claims to a free slot in one of a worker's lanes.
    pub(super) fn bids(
        &self,
        worker: Peer,
        tenant: TenantId,
        priority: Priority,
        turn: &PlacementContext<'_>,
    ) -> Vec<Bid> {
        let could_take_slot = |family: &Family| {
            (family.priority.0, family.tenant) == (priority, tenant)
                && family.shape.slots() == 1
                && family.shape.resources().is_empty()
        };
        let bid = |id: &PoolId| {
            let pool = &self.entries[id].pool;
            let rank = pool.rank(turn)?;
            let count = (pool.waiting() as u32).min(pool.most_for(worker, turn.books));
            (count > 0).then_some(Bid { pool: *id, count, rank })
        };
        let families = self.families.iter().filter(|(family, _)| could_take_slot(family));
        let mut bids: Vec<_> =
            families.flat_map(|(_, pools)| pools.values()).filter_map(bid).collect();
        let first = bids.iter().map(|bid| bid.rank.client).min();
        bids.retain(|bid| Some(bid.rank.client) == first);
        bids.sort_unstable_by_key(|bid| bid.rank);
        bids.dedup_by_key(|bid| bid.rank.band.band);
        bids
    }

    /// Sorts the tasks again whose amounts were rounded up past what a new worker has.
    pub(super) fn regroup_for(&mut self, worker: &Profile, books: &Books) {
        let is_split = |need: &Need| {
            (need.amount.0 / 2..need.amount.0).contains(&worker.total_of(&need.name).0)
        };
        let mut moving = Vec::new();
        for PoolEntry { pool, .. } in self.entries.values_mut() {
            if pool.class.resources().iter().any(is_split) {
                moving.push((pool.key, pool.band, pool.queue.take_all()));
            }
        }
        for (key, band, arrivals) in moving {
            for mut arrival in arrivals {
                arrival.origin = TaskOrigin::Returned;
                self.add(key, band, arrival, books);
            }
        }
    }

    /// A silent worker may return, and must not then keep room for tasks that have gone elsewhere.
    pub(super) fn forget(&mut self, worker: Peer, out: &mut Outbox) {
        for entry in self.entries.values_mut() {
            entry.pool.withdraw_from(worker, out);
        }
        // Workers that were shunned may be all that is left.
        self.review(|_| true);
    }

    pub(super) fn remove(&mut self, unwanted: &impl Fn(AttachmentKey, &Task) -> bool) {
        for entry in self.entries.values_mut() {
            let key = entry.pool.key;
            entry.pool.queue.remove(|task| unwanted(key, task));
            entry.wake(&mut self.awake);
        }
    }

    /// Takes out up to `count` of an attachment's tasks: the oldest of one pool, or of any.
    pub(super) fn recall(
        &mut self,
        now: Time,
        key: AttachmentKey,
        only: Option<PoolId>,
        mut count: usize,
    ) -> Vec<UnboundBatch> {
        let mut batches = Vec::new();
        let is_meant = |PoolEntry { pool, settled_at, .. }: &PoolEntry| {
            pool.key == key && only.is_none_or(|id| id == pool.id && *settled_at <= now)
        };
        for entry in self.entries.values_mut().filter(|entry| is_meant(entry)) {
            while count > 0 && entry.pool.waiting() > 0 {
                let batch = entry.pool.take(0, count);
                count -= batch.tasks.len();
                batches.push(batch);
            }
            entry.wake(&mut self.awake);
        }
        batches
    }

    /// Has the pools of the attachments that `picks` look at their candidates again.
    pub(super) fn review(&mut self, picks: impl Fn(AttachmentKey) -> bool) {
        for entry in self.entries.values_mut().filter(|entry| picks(entry.pool.key)) {
            entry.adaptive.sweep_again();
            entry.wake(&mut self.awake);
        }
    }

    pub(super) fn wake_for_hint(&mut self) {
        for id in self.families.values().flat_map(BTreeMap::values).take(SEARCHED) {
            self.entries[id].wake(&mut self.awake);
        }
    }

    pub(super) fn advance(&mut self, hints: &mut Hints, turn: &mut PlacementContext<'_>) {
        for (_, id) in self.timers.iter().take_while(|&&(at, _)| at <= turn.now) {
            self.entries[id].wake(&mut self.awake);
        }
        if self.awake.len() > 1 {
            // The first has its pick of the windows and offers.
            self.awake.sort_by_cached_key(|id| {
                let pool = &self.entries[id].pool;
                (Reverse(pool.claim.priority), pool.rank(turn), pool.queue.oldest())
            });
        }
        // A pool that gives up on a preference wakes another.
        let mut next = 0;
        while let Some(&id) = self.awake.get(next) {
            let relax_at = earliest(self.relax(id, turn), self.tolerate(id, turn));
            self.probe(id, relax_at, hints, turn);
            next += 1;
        }
        self.awake.clear();
    }

    /// Moves on the tasks that have waited long enough for a preferred worker, and returns when
    /// the next will have.
    fn relax(&mut self, id: PoolId, turn: &mut PlacementContext<'_>) -> Option<Time> {
        let pool = Some(&self.entries[&id].pool).filter(|pool| pool.waiting() > 0)?;
        let (key, band, preference) = (pool.key, pool.band, Arc::clone(pool.class.preference()?));
        let wait = preference_wait(key, &pool.class, turn.books)?;
        while let Some(oldest) = self.entries[&id].pool.queue.oldest() {
            if turn.now < oldest + wait {
                return Some(oldest + wait);
            }
            let batch = self.entries[&id].pool.take(0, usize::MAX);
            tracing::debug!(pool = ?id, count = batch.tasks.len(), "giving up on a preference");
            let (class, age) =
                (batch.class.without_preference(), Age { since: turn.now, ..batch.age });
            let mut arrival =
                TaskArrival::new(UnboundBatch { class, age, ..batch }, TaskOrigin::New);
            arrival.preference = Some(Arc::clone(&preference));
            self.add(key, band, arrival, turn.books);
        }
        None
    }

    /// Lets in the slow workers that a pool's wait calls for, and returns when to look again.
    #[inline]
    fn tolerate(&mut self, id: PoolId, turn: &mut PlacementContext<'_>) -> Option<Time> {
        let PoolEntry { pool, patience, .. } = &self.entries[&id];
        let (key, (wait, again)) = (pool.key, patience.expected_wait(pool, turn).unzip());
        if turn.books.tolerate(key, &pool.class, id, wait.unwrap_or_default()) {
            self.review(|other| other == key);
        }
        again
    }

    fn probe(
        &mut self,
        id: PoolId,
        relax_at: Option<Time>,
        hints: &mut Hints,
        turn: &mut PlacementContext<'_>,
    ) {
        let PoolEntry { pool, adaptive, awake, timer, overdue, .. } = &mut self.entries[&id];
        *awake = false;
        pool.turn_away_if_hopeless(turn);
        let next =
            earliest(relax_at, adaptive.advance(pool, hints, turn)).filter(|_| pool.waiting() > 0);
        if *timer != next {
            if let Some(old) = std::mem::replace(timer, next) {
                self.timers.remove(&(old, id));
            }
            self.timers.extend(next.map(|at| (at, id)));
        }
        if adaptive.is_swept() || *overdue > 0 {
            report_overdue(pool, adaptive, overdue, turn);
        }
        if pool.waiting() == 0 {
            pool.withdraw_all(turn.out);
            turn.books.tolerate(pool.key, &pool.class, id, Span::ZERO);
            let family = Family::of(pool);
            let pools = self.families.get_mut(&family).expect("each pool is in its family");
            pools.remove(&(pool.key, pool.band));
            if pools.is_empty() {
                self.families.remove(&family);
            }
            self.entries.swap_remove(&id);
        }
    }

    pub(super) fn deadline(&self) -> Option<Time> {
        self.timers.first().map(|&(at, _)| at)
    }

    pub(super) fn waiting(&self) -> usize {
        self.entries.values().map(|entry| entry.pool.waiting()).sum()
    }

    /// Each pool's attachment, with the class of its oldest task. The highest priority is first.
    pub(super) fn waiting_classes(&self) -> impl Iterator<Item = (AttachmentKey, &Class)> {
        let pools =
            self.families.values().flat_map(BTreeMap::values).map(|id| &self.entries[id].pool);
        pools.filter_map(|pool| Some((pool.key, &pool.queue.front()?.class)))
    }

    pub(super) fn is_empty(&self) -> bool {
        self.entries.is_empty()
    }

    pub(super) fn check_invariants(&self, books: &Books) {
        assert!(self.awake.is_empty());
        assert_eq!(self.families.values().map(BTreeMap::len).sum::<usize>(), self.entries.len());
        for (&id, PoolEntry { pool, adaptive, timer, .. }) in &self.entries {
            pool.check_invariants(books);
            adaptive.check_invariants(pool, *timer, books);
            assert!(timer.is_none_or(|at| self.timers.contains(&(at, id))));
            assert_eq!(self.families[&Family::of(pool)][&(pool.key, pool.band)], id);
        }
        let timed = self.entries.values().filter(|entry| entry.timer.is_some());
        assert_eq!(self.timers.len(), timed.count());
    }
}

/// Tells a client that uses other cells how many of a pool's tasks are overdue, if that has halved or
/// doubled since it was `told`.
fn report_overdue(
    pool: &Pool,
    adaptive: &Adaptive,
    told: &mut usize,
    turn: &mut PlacementContext<'_>,
) {
    let Some(client) = turn.books.comparing_client(pool.key) else { return };
    let count = if adaptive.is_swept() { pool.waiting() } else { 0 };
    if count != *told && (count >= 2 * *told || 2 * count <= *told) {
        *told = count;
        let front = pool.queue.front();
        let class = Class { data: None, ..front.map_or(&pool.class, |front| &front.class).clone() };
        let waited = front.map(|front| turn.now - front.age.since).unwrap_or_default();
        turn.out
            .send(client, ToClient::Overdue { pool: pool.id, class, count: count as u32, waited });
    }
}

impl PoolEntry {
    fn wake(&mut self, awake: &mut Vec<PoolId>) {
        if !std::mem::replace(&mut self.awake, true) {
            awake.push(self.pool.id);
        }
    }
}
