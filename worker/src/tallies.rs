//! How many reservations each pool has in a lane, and how many of those have been withdrawn.

use std::collections::HashMap;
use std::collections::hash_map::Entry;
use std::hash::{BuildHasher, Hash, Hasher};

use nohash_hasher::BuildNoHashHasher;
use rustc_hash::FxBuildHasher;
use spadger_core::PoolId;
use spadger_machine::{Peer, Violation};

#[derive(Debug, Default)]
pub(crate) struct Tallies {
    by_pool: HashMap<PoolKey, ReservationTally, BuildNoHashHasher<PoolKey>>,
    /// Over all pools.
    withdrawn: u64,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct PoolKey {
    pub(crate) scheduler: Peer,
    pub(crate) pool: PoolId,
}

/// The withdrawn ones are the oldest.
#[derive(Debug)]
struct ReservationTally {
    live: u32,
    withdrawn: u32,
    task_slots: u32,
}

impl Tallies {
    #[inline]
    pub(crate) fn has_withdrawn(&self) -> bool {
        self.withdrawn > 0
    }

    pub(crate) fn has_live(&self, key: PoolKey) -> bool {
        self.by_pool.get(&key).is_some_and(|tally| tally.live > 0)
    }

    #[inline]
    pub(crate) fn add(
        &mut self,
        key: PoolKey,
        count: u32,
        task_slots: u32,
    ) -> Result<(), Violation> {
        let tally = self.by_pool.entry(key).or_insert(ReservationTally {
            live: 0,
            withdrawn: 0,
            task_slots,
        });
        if tally.task_slots != task_slots
            || count.checked_add(tally.live + tally.withdrawn).is_none()
        {
            return Err(Violation("a pool whose tasks differ in width, or are too many"));
        }
        tally.live += count;
        Ok(())
    }

    /// Marks up to `count` as withdrawn, and returns the slots that those were for.
    #[inline]
    pub(crate) fn withdraw(&mut self, key: PoolKey, count: u32) -> u64 {
        let Some(tally) = self.by_pool.get_mut(&key) else { return 0 };
        let count = tally.live.min(count);
        tally.live -= count;
        tally.withdrawn += count;
        self.withdrawn += u64::from(count);
        u64::from(count) * u64::from(tally.task_slots)
    }

    /// Forgets reservations that have had their turn.
    #[inline]
    pub(crate) fn take(&mut self, key: PoolKey, count: u32) {
        self.update(key, |tally| tally.live -= count);
    }

    /// Forgets up to `most` withdrawn reservations, and returns how many.
    #[inline]
    pub(crate) fn take_withdrawn(&mut self, key: PoolKey, most: u32) -> u32 {
        let count = self.update(key, |tally| {
            let count = tally.withdrawn.min(most);
            tally.withdrawn -= count;
            count
        });
        self.withdrawn -= u64::from(count);
        count
    }

    /// Changes a pool's tally, and forgets it if that leaves nothing.
    #[inline]
    fn update<T>(&mut self, key: PoolKey, change: impl FnOnce(&mut ReservationTally) -> T) -> T {
        let Entry::Occupied(mut tally) = self.by_pool.entry(key) else {
            unreachable!("each reservation is tallied")
        };
        let result = change(tally.get_mut());
        if tally.get().live + tally.get().withdrawn == 0 {
            tally.remove();
        }
        result
    }

    /// Checks them against the reservations that are queued, the slots of the live ones, and the
    /// pool whose turn it is.
    pub(crate) fn check_invariants(&self, queued: u64, slots: u64, front: Option<PoolKey>) {
        let sum = |part: fn(&ReservationTally) -> u64| self.by_pool.values().map(part).sum::<u64>();
        assert_eq!(queued, sum(|tally| (tally.live + tally.withdrawn).into()));
        assert_eq!(slots, sum(|tally| u64::from(tally.live) * u64::from(tally.task_slots)));
        assert_eq!(self.withdrawn, sum(|tally| tally.withdrawn.into()));
        assert!(front.is_none_or(|key| self.by_pool[&key].withdrawn == 0));
    }
}

/// A scheduler's pools mostly come and go in the order of their ids. So this keeps neighbouring ids
/// in neighbouring buckets, where a common hash would make each lookup a cache miss.
impl Hash for PoolKey {
    #[inline]
    fn hash<H: Hasher>(&self, hasher: &mut H) {
        /// Ids that stay together. More could crowd one part of the table.
        const NEIGHBOURS: u64 = 256;
        let block = FxBuildHasher.hash_one((self.scheduler.0, self.pool.0 / NEIGHBOURS));
        let place = self.pool.0 % NEIGHBOURS;
        // The low bits choose the bucket, and the high ones tell its keys apart.
        hasher.write_u64(block.wrapping_add(place / 2).wrapping_add(place << 56));
    }
}

impl nohash_hasher::IsEnabled for PoolKey {}
