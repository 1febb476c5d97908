//! `adaptive`'s pools: which one a task waits in, and which one a free slot goes to.
//!
//! - A client's tasks of one class share a pool. Those that ask to go oldest first have no rank, and
//!   share one with every client of their tenant.
//! - A job that has [dropped a level](crate::jobs) would hold up those behind it. So when its tasks
//!   have waited long at the front, they move to a pool of their own.
//! - A worker's ask is answered from the pool of that class whose front task has the best rank. A bid
//!   is for the best of any class.
//! - A task that prefers some workers waits in an unranked pool of those alone, and then moves to the
//!   pool of all that meet its needs.
//!
//! For example, a job of 1,000 tasks has had far more than a typical job, and is in pool 3. A job of
//! two tasks arrives in pool 5. The next worker to ask for pool 3 is granted a task of pool 5.

use std::cmp::Reverse;
use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use indexmap::IndexMap;
use rustc_hash::FxBuildHasher;
use spadger_protocol::{
    Bid, Claim, Class, Flow, Needs, Order, Peer, PoolId, Priority, Rank, Task, TenantId, Time,
    ToWorker, earliest,
};

use super::adaptive::{Adaptive, is_starved};
use super::hints::Hints;
use super::pool::{Arrival, Pool};
use super::preferences::preference_wait;
use super::{Ask, End, Turn};
use crate::batch::{AttachmentKey, Batch};
use crate::books::Books;
use crate::jobs::JobKey;
use crate::workers::Workers;

/// Pools that look at each new hint. The others do when their own timers ring.
const HINTED_POOLS: usize = 16;
/// Pools that are compared for one slot. If there are more, they take turns at that.
const COMPARED_POOLS: usize = 64;

#[derive(Debug, Default)]
pub(super) struct Pools {
    entries: IndexMap<PoolId, Entry, FxBuildHasher>,
    ids: BTreeMap<PoolKey, PoolId>,
    /// The pools to look at when the turn ends.
    awake: Vec<PoolId>,
    timers: BTreeSet<(Time, PoolId)>,
    /// How many pools there have been.
    opened: u64,
    /// The place in `entries` at which the next comparison starts.
    next_compared: usize,
    /// Whether a pool has been passed over since one last ended.
    has_passed_over: bool,
}

/// What the tasks of one pool share. The highest priority sorts first, and dropped jobs last.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
struct PoolKey {
    priority: Reverse<Priority>,
    owner: Owner,
    tenant: TenantId,
    weight: u32,
    class: Class,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
enum Owner {
    /// Any client of the tenant. Its tasks have no rank.
    Tenant,
    Client(AttachmentKey),
    DroppedJob(AttachmentKey, JobKey),
}

#[derive(Debug)]
struct Entry {
    pool: Pool,
    owner: Owner,
    adaptive: Adaptive,
    awake: bool,
    timer: Option<Time>,
}

impl PoolKey {
    fn new(claim: Claim, class: &Class, owner: Owner) -> Self {
        let Claim { priority, tenant, weight, .. } = claim;
        Self { priority: Reverse(priority), owner, tenant, weight, class: class.clone() }
    }
}

impl Pools {
    /// Adds tasks to their pool. `preference` is one that they have stopped waiting for.
    pub(super) fn enqueue(
        &mut self,
        batch: Batch,
        preference: Option<Arc<Needs>>,
        end: End,
        turn: &Turn<'_>,
    ) {
        let claim = turn.books.claim(batch.key, &batch.class);
        let key = PoolKey::new(claim, &batch.class, self.owner_of(&batch, claim, turn.books));
        self.add(key, claim, Arrival::new(turn.now, batch, preference, end), turn.books);
    }

    fn owner_of(&self, batch: &Batch, claim: Claim, books: &Books) -> Owner {
        let Batch { key, ref class, ref tasks } = *batch;
        if class.order == Order::Oldest || class.preference().is_some() {
            return Owner::Tenant;
        }
        // More tasks of a job that has a pool of its own go there, unless that could pass older ones.
        if let Some(job) = books.job_of(key, tasks[0].id)
            && self.ids.contains_key(&PoolKey::new(claim, class, Owner::DroppedJob(key, job)))
            && !self.ids.contains_key(&PoolKey::new(claim, class, Owner::Client(key)))
            && tasks.iter().all(|task| books.job_of(key, task.id) == Some(job))
        {
            return Owner::DroppedJob(key, job);
        }
        Owner::Client(key)
    }

    fn add(&mut self, key: PoolKey, claim: Claim, arrival: Arrival, books: &Books) {
        let id = *self.ids.entry(key).or_insert_with_key(|key| {
            // The even ids are `sparrow`'s.
            let id = PoolId(2 * self.opened + 1);
            self.opened += 1;
            self.entries.insert(id, Entry::new(id, key, claim, books));
            id
        });
        let entry = &mut self.entries[&id];
        entry.adaptive.arrive(arrival.len());
        entry.pool.push(arrival);
        entry.wake(&mut self.awake);
    }

    pub(super) fn answer(&mut self, ask: Ask, hints: &Hints, turn: &mut Turn<'_>) {
        let Ask { worker: from, pool: id, count } = ask;
        let mut granted = 0;
        if self.entries.contains_key(&id) && turn.books.workers().is_eligible(from) {
            self.entries[&id].pool.consume(from, count);
            let has_time = turn.books.workers().has_time_for(from, &self.entries[&id].pool.class);
            let mut from_others = 0;
            while has_time
                && granted < count
                && let Some(chosen) = self.choose(id, turn)
            {
                let entry = &mut self.entries[&chosen];
                let tasks = entry.pool.answer_ask(from, count - granted, turn);
                entry.wake(&mut self.awake);
                granted += tasks;
                from_others += if chosen == id { 0 } else { tasks };
            }
            let entry = &mut self.entries[&id];
            entry.adaptive.pass_over(from_others);
            self.has_passed_over |= from_others > 0;
            Adaptive::renew(&mut entry.pool, from, granted - from_others, hints, turn);
            entry.wake(&mut self.awake);
        }
        if granted < count {
            tracing::debug!(pool = ?id, refused = count - granted, "nothing left for an ask");
            turn.out.send(from, ToWorker::Refuse { count: count - granted });
        }
    }

    /// The pool that an ask for the pool `asked` is answered from, if any has tasks.
    fn choose(&mut self, asked: PoolId, turn: &mut Turn<'_>) -> Option<PoolId> {
        self.set_dropped_apart(asked, turn);
        let Entry { pool, owner, .. } = &self.entries[&asked];
        if self.entries.len() == 1 || *owner == Owner::Tenant {
            return (pool.waiting() > 0).then_some(asked);
        }
        let own = pool.rank(turn).map(|rank| (rank, asked));
        let (claim, class) = (pool.claim, pool.class.clone());
        let best = self.best(|other, _| other.claim == claim && other.class == class, turn);
        own.into_iter().chain(best).min().map(|(_, id)| id)
    }

    /// This scheduler's claim to a free slot in one of a worker's lanes.
    pub(super) fn bid(
        &mut self,
        worker: Peer,
        tenant: TenantId,
        priority: Priority,
        turn: &mut Turn<'_>,
    ) -> Option<Bid> {
        let could_take_slot = |pool: &Pool, workers: &Workers| {
            let Claim { tenant: its_tenant, priority: its_priority, slots, .. } = pool.claim;
            (its_tenant, its_priority, slots) == (tenant, priority, 1)
                && pool.class.resources().is_empty()
                && workers.is_eligible(worker)
                && workers.suits(worker, &pool.class)
        };
        let (rank, pool) = self.best(could_take_slot, turn)?;
        Some(Bid { pool, count: self.entries[&pool].pool.waiting() as u32, rank })
    }

    /// The pool with the best rank, of those that `competes` picks.
    fn best(
        &mut self,
        competes: impl Fn(&Pool, &Workers) -> bool,
        turn: &mut Turn<'_>,
    ) -> Option<(Rank, PoolId)> {
        let count = self.entries.len();
        let first = self.next_compared;
        self.next_compared = (first + COMPARED_POOLS) % count.max(1);
        let mut ids = Vec::new();
        for step in 0..count.min(COMPARED_POOLS) {
            let pool = &self.entries[(first + step) % count].pool;
            if competes(pool, turn.books.workers()) {
                let id = pool.id;
                ids.push(id);
                ids.extend(self.set_dropped_apart(id, turn));
            }
        }
        ids.into_iter().filter_map(|id| Some((self.entries[&id].pool.rank(turn)?, id))).min()
    }

    /// Moves dropped jobs from the front of a client's pool to their own. Returns the last of those.
    fn set_dropped_apart(&mut self, id: PoolId, turn: &mut Turn<'_>) -> Option<PoolId> {
        let Owner::Client(client) = self.entries[&id].owner else { return None };
        let mut last = None;
        while let Some(job) = self.entries[&id].pool.dropped_job(turn) {
            let entry = &mut self.entries[&id];
            let claim = entry.pool.claim;
            let key = PoolKey::new(claim, &entry.pool.class, Owner::DroppedJob(client, job));
            // A new pool costs its probes again, which a short wait is not worth.
            if !self.ids.contains_key(&key) && !is_starved(&entry.pool, turn) {
                break;
            }
            let arrival = entry.pool.take_job(job, turn.books);
            entry.wake(&mut self.awake);
            tracing::debug!(pool = ?id, count = arrival.len(), "a job has dropped a level");
            turn.books.note_drop(turn.now, client, job);
            self.add(key.clone(), claim, arrival, turn.books);
            last = Some(self.ids[&key]);
        }
        last
    }

    pub(super) fn forget(&mut self, worker: Peer) {
        self.entries.values_mut().for_each(|entry| entry.pool.consume(worker, u32::MAX));
        self.wake_all();
    }

    pub(super) fn remove(&mut self, unwanted: &impl Fn(AttachmentKey, &Task) -> bool) {
        self.entries.values_mut().for_each(|entry| entry.pool.remove(unwanted));
        self.wake_all();
    }

    pub(super) fn wake_all(&mut self) {
        self.entries.values_mut().for_each(|entry| entry.wake(&mut self.awake));
    }

    pub(super) fn wake_for_hint(&mut self) {
        for id in self.ids.values().take(HINTED_POOLS) {
            self.entries[id].wake(&mut self.awake);
        }
    }

    pub(super) fn advance(&mut self, hints: &mut Hints, turn: &mut Turn<'_>) {
        for (_, id) in self.timers.iter().take_while(|&&(at, _)| at <= turn.now) {
            self.entries[id].wake(&mut self.awake);
        }
        for place in 0..self.awake.len() {
            self.set_dropped_apart(self.awake[place], turn);
        }
        if self.awake.len() > 1 {
            // The first has its pick of the windows and offers.
            self.awake.sort_by_cached_key(|id| {
                let pool = &self.entries[id].pool;
                (Reverse(pool.claim.priority), pool.rank(turn))
            });
        }
        // A pool that ends, or gives up on a preference, may wake others.
        let mut next = 0;
        while let Some(&id) = self.awake.get(next) {
            let relax_at = self.relax(id, turn);
            self.probe(id, relax_at, hints, turn);
            next += 1;
        }
        self.awake.clear();
    }

    /// Moves on the tasks that have waited long enough for a preferred worker, and returns when
    /// the next will have.
    fn relax(&mut self, id: PoolId, turn: &mut Turn<'_>) -> Option<Time> {
        let class = &self.entries[&id].pool.class;
        let preference = Arc::clone(class.preference()?);
        let wait = preference_wait(class, turn.books)?;
        while let Some(oldest) = self.entries[&id].pool.oldest() {
            if turn.now < oldest + wait {
                return Some(oldest + wait);
            }
            let batch = self.entries[&id].pool.take_oldest()?;
            tracing::debug!(pool = ?id, count = batch.tasks.len(), "giving up on a preference");
            let batch = Batch { class: batch.class.without_preference(), ..batch };
            self.enqueue(batch, Some(Arc::clone(&preference)), End::Back, turn);
        }
        None
    }

    fn probe(
        &mut self,
        id: PoolId,
        relax_at: Option<Time>,
        hints: &mut Hints,
        turn: &mut Turn<'_>,
    ) {
        let Entry { pool, owner, adaptive, awake, timer } = &mut self.entries[&id];
        *awake = false;
        pool.turn_away_if_hopeless(turn);
        adaptive.advance(pool, hints, turn);

        let next = earliest(relax_at, adaptive.deadline()).filter(|_| pool.waiting() > 0);
        if *timer != next {
            if let Some(old) = std::mem::replace(timer, next) {
                self.timers.remove(&(old, id));
            }
            self.timers.extend(next.map(|at| (at, id)));
        }
        if pool.waiting() == 0 {
            pool.withdraw_all(turn.out);
            self.ids.remove(&PoolKey::new(pool.claim, &pool.class, *owner));
            self.entries.swap_remove(&id);
            self.wake_passed_over();
        }
    }

    fn wake_passed_over(&mut self) {
        if std::mem::take(&mut self.has_passed_over) {
            for entry in self.entries.values_mut() {
                if entry.adaptive.try_again() {
                    entry.wake(&mut self.awake);
                }
            }
        }
    }

    pub(super) fn deadline(&self) -> Option<Time> {
        self.timers.first().map(|&(at, _)| at)
    }

    pub(super) fn waiting(&self) -> usize {
        self.entries.values().map(|entry| entry.pool.waiting()).sum()
    }

    /// Each attachment that has tasks in a pool, with their class. The highest priority is first.
    pub(super) fn waiting_classes(&self) -> impl Iterator<Item = (AttachmentKey, &Class)> {
        self.ids.iter().flat_map(|(key, id)| {
            let arrivals = if key.owner == Owner::Tenant { usize::MAX } else { 1 };
            self.entries[id].pool.attachments().take(arrivals).map(|owner| (owner, &key.class))
        })
    }

    pub(super) fn is_empty(&self) -> bool {
        self.entries.is_empty()
    }

    pub(super) fn check_invariants(&self, books: &Books) {
        assert!(self.awake.is_empty());
        assert_eq!(self.ids.len(), self.entries.len());
        for (&id, Entry { pool, owner, timer, .. }) in &self.entries {
            pool.check_invariants(books);
            assert!(timer.is_none_or(|at| self.timers.contains(&(at, id))));
            assert_eq!(self.ids[&PoolKey::new(pool.claim, &pool.class, *owner)], id);
        }
        let timed = self.entries.values().filter(|entry| entry.timer.is_some());
        assert_eq!(self.timers.len(), timed.count());
    }
}

impl Entry {
    fn new(id: PoolId, key: &PoolKey, claim: Claim, books: &Books) -> Self {
        let flow = match key.owner {
            Owner::Tenant => Flow::UNRANKED,
            Owner::Client(client) => books.flow(client, None),
            Owner::DroppedJob(client, job) => books.flow(client, Some(job)),
        };
        Self {
            pool: Pool::new(id, key.class.clone(), claim, flow),
            owner: key.owner,
            adaptive: Adaptive::default(),
            awake: false,
            timer: None,
        }
    }

    fn wake(&mut self, awake: &mut Vec<PoolId>) {
        if !std::mem::replace(&mut self.awake, true) {
            awake.push(self.pool.id);
        }
    }
}
