//! Late binding. `sparrow` keeps a pool for each job, and `adaptive` one for each tenant's class.
//!
//! A task that prefers some workers waits in a pool of those alone, and then moves to the pool of
//! all that meet its needs.

use std::cmp::Reverse;
use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use indexmap::IndexMap;
use rustc_hash::FxBuildHasher;
use spadger_protocol::{
    Claim, Class, Lead, Needs, Peer, Policy, PoolId, Priority, Task, TenantId, Time, ToWorker,
    earliest,
};

use super::adaptive::Adaptive;
use super::hints::Hints;
use super::pool::Pool;
use super::{End, Turn};
use crate::batch::{AttachmentKey, Batch};
use crate::books::Books;

/// Classes that look at each new hint. The others do when their own timers ring.
const HINTED_CLASSES: usize = 16;

#[derive(Debug, Default)]
pub(super) struct Late {
    pools: IndexMap<PoolId, Entry, FxBuildHasher>,
    classes: BTreeMap<ClassKey, PoolId>,
    /// The pools to look at when the turn ends.
    awake: Vec<PoolId>,
    timers: BTreeSet<(Time, PoolId)>,
    last_id: u64,
}

/// What the tasks of one `adaptive` pool share. The highest priority sorts first.
#[derive(Debug, PartialEq, Eq, PartialOrd, Ord)]
struct ClassKey {
    priority: Reverse<Priority>,
    tenant: TenantId,
    weight: u32,
    class: Class,
}

#[derive(Debug)]
struct Entry {
    pool: Pool,
    adaptive: Option<Adaptive>,
    awake: bool,
    timer: Option<Time>,
}

fn class_key(claim: Claim, class: &Class) -> ClassKey {
    let Claim { priority, tenant, weight, .. } = claim;
    ClassKey { priority: Reverse(priority), tenant, weight, class: class.clone() }
}

impl Late {
    /// Adds tasks to their pool. `preference` is one that they have stopped waiting for.
    pub(super) fn enqueue(
        &mut self,
        batch: Batch,
        preference: Option<Arc<Needs>>,
        end: End,
        turn: &Turn<'_>,
    ) {
        let class = &batch.class;
        let claim = turn.books.claim(&batch);
        let pooled = class.policy == Policy::Adaptive;
        let mut new_id = || {
            self.last_id += 1;
            PoolId(self.last_id)
        };
        let id = if pooled {
            *self.classes.entry(class_key(claim, class)).or_insert_with(new_id)
        } else {
            new_id()
        };
        let entry = self.pools.entry(id).or_insert_with(|| Entry {
            pool: Pool::new(id, class.clone(), claim),
            adaptive: pooled.then(Adaptive::default),
            awake: false,
            timer: None,
        });
        if let Some(adaptive) = &mut entry.adaptive {
            adaptive.arrive(batch.tasks.len());
        }
        entry.pool.push(turn.now, batch, preference, end);
        entry.wake(&mut self.awake);
    }

    pub(super) fn ask(
        &mut self,
        from: Peer,
        id: PoolId,
        count: u32,
        hints: &Hints,
        turn: &mut Turn<'_>,
    ) {
        let mut granted = 0;
        if let Some(entry) = self.pools.get_mut(&id)
            && turn.books.workers().is_eligible(from)
        {
            entry.pool.consume(from, count);
            granted = entry.pool.answer_ask(from, count, turn);
            if entry.adaptive.is_some() {
                Adaptive::renew(&mut entry.pool, from, granted, hints, turn);
            }
            entry.wake(&mut self.awake);
        }
        if granted < count {
            tracing::debug!(pool = ?id, refused = count - granted, "nothing left for an ask");
            turn.out.send(from, ToWorker::Refuse { count: count - granted });
        }
    }

    pub(super) fn forget(&mut self, worker: Peer) {
        self.pools.values_mut().for_each(|entry| entry.pool.consume(worker, u32::MAX));
        self.wake_all();
    }

    pub(super) fn remove(&mut self, unwanted: &impl Fn(AttachmentKey, &Task) -> bool) {
        self.pools.values_mut().for_each(|entry| entry.pool.remove(unwanted));
        self.wake_all();
    }

    pub(super) fn wake_all(&mut self) {
        self.pools.values_mut().for_each(|entry| entry.wake(&mut self.awake));
    }

    pub(super) fn wake_classes(&mut self) {
        self.classes
            .values()
            .take(HINTED_CLASSES)
            .for_each(|id| self.pools[id].wake(&mut self.awake));
    }

    pub(super) fn advance(&mut self, hints: &mut Hints, turn: &mut Turn<'_>) {
        for (_, id) in self.timers.iter().take_while(|&&(at, _)| at <= turn.now) {
            self.pools[id].wake(&mut self.awake);
        }
        if self.awake.len() > 1 {
            self.awake.sort_by_cached_key(|id| Reverse(self.pools[id].pool.claim.priority));
        }
        // A pool that gives up on a preference wakes another.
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
        let class = &self.pools[&id].pool.class;
        let preference = Arc::clone(class.preference()?);
        // With less, not even an idle worker could ask in time.
        let wait = preference.prefer_wait.max(turn.books.workers().mean_round_trip() * 2);
        let hopeless = turn.books.count_candidates(class) == 0;
        while let Some(oldest) = self.pools[&id].pool.oldest() {
            if !hopeless && turn.now < oldest + wait {
                return Some(oldest + wait);
            }
            let batch = self.pools[&id].pool.take_oldest()?;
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
        let Entry { pool, adaptive, awake, timer } = &mut self.pools[&id];
        *awake = false;
        pool.turn_away_if_hopeless(turn);
        match adaptive {
            Some(adaptive) => adaptive.advance(pool, hints, turn),
            // A job is short of reservations when it is new, or when workers have left.
            None if pool.reserved() < pool.waiting() => {
                let probes = pool.ratio.draw(pool.waiting(), turn.rng);
                pool.probe_at_random(probes - pool.reserved(), Lead::None, turn);
            }
            None => {}
        }

        let next = earliest(relax_at, adaptive.as_ref().and_then(Adaptive::deadline))
            .filter(|_| pool.waiting() > 0);
        if *timer != next {
            if let Some(old) = std::mem::replace(timer, next) {
                self.timers.remove(&(old, id));
            }
            self.timers.extend(next.map(|at| (at, id)));
        }
        if pool.waiting() == 0 {
            pool.withdraw_all(turn.out);
            self.classes.remove(&class_key(pool.claim, &pool.class));
            self.pools.swap_remove(&id);
        }
    }

    pub(super) fn deadline(&self) -> Option<Time> {
        self.timers.first().map(|&(at, _)| at)
    }

    pub(super) fn waiting(&self) -> usize {
        self.pools.values().map(|entry| entry.pool.waiting()).sum()
    }

    pub(super) fn is_empty(&self) -> bool {
        self.pools.is_empty()
    }

    pub(super) fn check_invariants(&self, books: &Books) {
        assert!(self.awake.is_empty());
        for (&id, Entry { pool, adaptive, timer, .. }) in &self.pools {
            pool.check_invariants(books);
            assert!(timer.is_none_or(|at| self.timers.contains(&(at, id))));
            let is_pooled = self.classes.get(&class_key(pool.claim, &pool.class)) == Some(&id);
            assert_eq!(is_pooled, adaptive.is_some());
        }
        let timed = self.pools.values().filter(|entry| entry.timer.is_some());
        assert_eq!(self.timers.len(), timed.count());
    }
}

impl Entry {
    fn wake(&mut self, awake: &mut Vec<PoolId>) {
        if !std::mem::replace(&mut self.awake, true) {
            awake.push(self.pool.id);
        }
    }
}
