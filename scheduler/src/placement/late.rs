//! Late binding. `sparrow` keeps a pool for each job, and `adaptive` one for each class.

use std::collections::BTreeMap;

use indexmap::IndexMap;
use rustc_hash::FxBuildHasher;
use spadger_protocol::{Class, Lead, Message, Peer, Policy, PoolId, Task, Time};

use super::adaptive::Adaptive;
use super::hints::Hints;
use super::pool::Pool;
use super::{End, Turn};
use crate::attachments::TableKey;
use crate::books::Batch;

#[derive(Debug, Default)]
pub(super) struct Late {
    pools: IndexMap<PoolId, Entry, FxBuildHasher>,
    classes: BTreeMap<Class, PoolId>,
    /// The pools to look at when the turn ends.
    awake: Vec<PoolId>,
    last_id: u64,
}

#[derive(Debug)]
struct Entry {
    pool: Pool,
    adaptive: Option<Adaptive>,
    awake: bool,
}

impl Late {
    pub(super) fn enqueue(&mut self, now: Time, batch: Batch, end: End) {
        let class = &batch.class;
        let pooled = class.policy == Policy::Adaptive;
        let mut new_id = || {
            self.last_id += 1;
            PoolId(self.last_id)
        };
        let id = if pooled {
            *self.classes.entry(class.clone()).or_insert_with(new_id)
        } else {
            new_id()
        };
        let entry = self.pools.entry(id).or_insert_with(|| Entry {
            pool: Pool::new(id, class.clone()),
            adaptive: pooled.then(Adaptive::default),
            awake: false,
        });
        if let Some(adaptive) = &mut entry.adaptive {
            adaptive.arrive(batch.tasks.len());
        }
        entry.pool.push(now, batch, end);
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
            && turn.books.workers.is_eligible(from)
        {
            entry.pool.consume(from, count);
            granted = entry.pool.grant(from, count, true, turn);
            if entry.adaptive.is_some() {
                Adaptive::renew(&mut entry.pool, from, granted, hints, turn);
            }
            entry.wake(&mut self.awake);
        }
        if granted < count {
            turn.out.send(from, Message::Refuse { count: count - granted });
        }
    }

    pub(super) fn forget(&mut self, worker: Peer) {
        self.pools.values_mut().for_each(|entry| entry.pool.consume(worker, u32::MAX));
        self.wake_all();
    }

    pub(super) fn remove(&mut self, table: TableKey, doomed: &impl Fn(&Task) -> bool) {
        self.pools.values_mut().for_each(|entry| entry.pool.remove(table, doomed));
        self.wake_all();
    }

    pub(super) fn wake_all(&mut self) {
        self.pools.values_mut().for_each(|entry| entry.wake(&mut self.awake));
    }

    pub(super) fn wake_classes(&mut self) {
        self.classes.values().for_each(|id| self.pools[id].wake(&mut self.awake));
    }

    pub(super) fn advance(&mut self, hints: &mut Hints, turn: &mut Turn<'_>) {
        if self.deadline().is_some_and(|at| at <= turn.now) {
            self.wake_classes();
        }
        for id in self.awake.drain(..) {
            let Entry { pool, adaptive, awake } = &mut self.pools[&id];
            *awake = false;
            pool.turn_away_if_hopeless(turn);
            match adaptive {
                Some(adaptive) => adaptive.advance(pool, hints, turn),
                // A job is short of reservations when it is new, or when workers have left.
                None if pool.reserved() < pool.waiting() => {
                    let probes = pool.class.probe_ratio.draw(pool.waiting(), turn.rng);
                    pool.probe_at_random(probes - pool.reserved(), Lead::None, turn);
                }
                None => {}
            }
            if pool.waiting() == 0 {
                pool.trim(0, turn.out);
                self.classes.remove(&pool.class);
                self.pools.swap_remove(&id);
            }
        }
    }

    pub(super) fn deadline(&self) -> Option<Time> {
        self.classes.values().filter_map(|id| self.pools[id].adaptive.as_ref()?.deadline()).min()
    }

    pub(super) fn waiting(&self) -> usize {
        self.pools.values().map(|entry| entry.pool.waiting()).sum()
    }

    pub(super) fn is_empty(&self) -> bool {
        self.pools.is_empty()
    }
}

impl Entry {
    fn wake(&mut self, awake: &mut Vec<PoolId>) {
        if !std::mem::replace(&mut self.awake, true) {
            awake.push(self.pool.id);
        }
    }
}
