//! The worker's queues. Each tenant has a FIFO lane for each priority and each [`Demand`] that it uses.
//!
//! [`shares`] says which goes next.

mod shares;

use std::cmp::Reverse;
use std::ops::{Index, IndexMut};
use std::sync::Arc;

use spadger_core::{Span, TenantId, Time};
use spadger_wire::{Claim, Priority};

use crate::grants::GrantQueue;
use crate::reservations::ReservationQueue;
use crate::resources::Demand;

/// Names a lane. They sort by priority, the highest first. The number is 0 unless it has a demand.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) struct LaneKey(Reverse<Priority>, TenantId, u32);

#[derive(Debug, Default)]
pub(crate) struct Lanes {
    lanes: Vec<Lane>,
    updated: Time,
    /// The number of the latest lane that has a demand.
    latest: u32,
}

/// All counts are of slots.
#[derive(Debug)]
pub(crate) struct Lane {
    pub(crate) key: LaneKey,
    /// What each of its tasks takes, if that is more than slots.
    pub(crate) demand: Option<Arc<Demand>>,
    /// Whether its next task lacks a resource, so that others [may pass](crate::dispatcher).
    pub(crate) is_held_up: bool,
    /// How often its next task has been [backfilled](crate::dispatcher) past.
    pub(crate) backfills: usize,
    /// The turns in a row that it has given up to older lanes of its tenant.
    passed_over: u32,
    pub(crate) reservations: ReservationQueue,
    /// Tasks that were bound early. Like reservations, they wait for the lane's turn.
    pub(crate) pinned: GrantQueue,
    pub(crate) asked: u64,
    /// Tasks that have had their turn, and may be handed back if no slot comes free.
    pub(crate) prefetched: GrantQueue,
    pub(crate) running: u64,
    /// Tasks that were [sent ahead](crate::Executor::send_ahead), and wait behind running ones.
    pub(crate) sent_ahead: u64,
    /// The part of `running` that a higher priority may take.
    pub(crate) preemptible: u64,
    /// The part of `running` that gangs' members hold, and have yet to use.
    pub(crate) held: u64,
    weight: f64,
    /// Slot time for its weight, beyond that of the waiting lane that has had least.
    ahead: f64,
    last_busy: Time,
}

/// One of a lane's two queues of tasks.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) enum WhichQueue {
    Pinned,
    Prefetched,
}

/// The lane that is to be served next.
#[derive(Clone, Copy, Debug)]
pub(crate) struct LaneTurn {
    pub(crate) lane: LaneKey,
    /// Whether others of its priority wait too.
    pub(crate) is_contested: bool,
}

impl LaneKey {
    pub(crate) fn priority(self) -> Priority {
        self.0.0
    }

    pub(crate) fn tenant(self) -> TenantId {
        self.1
    }
}

impl Lane {
    fn new(now: Time, key: LaneKey, demand: Option<Arc<Demand>>) -> Self {
        Self {
            key,
            demand,
            is_held_up: false,
            backfills: 0,
            passed_over: 0,
            reservations: ReservationQueue::default(),
            pinned: GrantQueue::default(),
            asked: 0,
            prefetched: GrantQueue::default(),
            running: 0,
            sent_ahead: 0,
            preemptible: 0,
            held: 0,
            weight: 1.0,
            ahead: 0.0,
            last_busy: now,
        }
    }

    #[inline]
    pub(crate) fn grants(&mut self, queue: WhichQueue) -> &mut GrantQueue {
        match queue {
            WhichQueue::Pinned => &mut self.pinned,
            WhichQueue::Prefetched => &mut self.prefetched,
        }
    }

    /// The slots that count towards its share. Those of a gang that is gathering do not, or it could
    /// never get more than its share at once. It pays for them when it starts.
    #[inline]
    fn in_use(&self) -> u64 {
        self.running - self.held
    }

    /// What leads tasks of so many slots to this lane.
    pub(crate) fn claim(&self, slots: u32) -> Claim {
        let LaneKey(Reverse(priority), tenant, _) = self.key;
        Claim { tenant, weight: self.weight as u32, priority, slots }
    }

    /// What waits for the lane's turn, and needs only slots to be free.
    #[inline]
    pub(crate) fn queued(&self) -> u64 {
        if self.is_held_up { 0 } else { self.all_queued() }
    }

    /// What waits for the lane's turn.
    #[inline]
    pub(crate) fn all_queued(&self) -> u64 {
        self.reservations.slots() + self.pinned.slots()
    }

    /// The slots of the task whose turn is next.
    pub(crate) fn next_slots(&self) -> u64 {
        let pinned = self.pinned.iter().next().map(|grant| grant.class.slots());
        pinned.or(self.reservations.front().map(|front| front.task_slots)).unwrap_or(0).into()
    }

    /// What has had its turn, and has not started.
    #[inline]
    pub(crate) fn admitted(&self) -> u64 {
        self.asked + self.prefetched.slots()
    }

    /// Adds to what its running tasks are charged by the clock.
    #[inline]
    pub(crate) fn charge(&mut self, slot_time: Span) {
        self.ahead += slot_time.0 as f64 / self.weight;
    }

    pub(crate) fn is_waiting(&self) -> bool {
        self.all_queued() + self.admitted() > 0
    }

    fn is_sibling_of(&self, other: &Self) -> bool {
        (self.key.0, self.key.1) == (other.key.0, other.key.1)
    }
}

impl Lanes {
    #[inline]
    pub(crate) fn iter(&self) -> std::slice::Iter<'_, Lane> {
        self.lanes.iter()
    }

    #[inline]
    pub(crate) fn iter_mut(&mut self) -> std::slice::IterMut<'_, Lane> {
        self.lanes.iter_mut()
    }

    /// Whether more than one lane has been in use of late.
    pub(crate) fn are_shared(&self) -> bool {
        self.lanes.len() > 1
    }

    /// The slots that tasks above this priority wait for, or have been asked for.
    #[inline]
    pub(crate) fn claimed_above(&self, priority: Priority) -> u64 {
        self.sum(|other| other > priority, |lane| lane.queued() + lane.asked)
    }

    /// The sum of `slots` over the lanes whose priority `includes` picks.
    #[inline]
    pub(crate) fn sum(
        &self,
        includes: impl Fn(Priority) -> bool,
        slots: impl Fn(&Lane) -> u64,
    ) -> u64 {
        self.iter().filter(|lane| includes(lane.key.priority())).map(slots).sum()
    }

    /// The lane of a claim and a demand. A new one starts level with its tenant's others, or else
    /// with the lane that has had least.
    #[inline]
    pub(crate) fn open(
        &mut self,
        now: Time,
        claim: Claim,
        demand: Option<Arc<Demand>>,
    ) -> &mut Lane {
        let mut key = LaneKey(Reverse(claim.priority), claim.tenant, 0);
        if demand.is_some() {
            key = self.key_for(key, &demand);
        }
        let place = self.place(key).unwrap_or_else(|place| {
            // Slot time has not been compared while there was one lane, so both start level.
            if let [only] = &mut self.lanes[..] {
                only.ahead = 0.0;
                self.updated = now;
            }
            // Most workers only ever have one, and a simulation has thousands of workers.
            if self.lanes.is_empty() {
                self.lanes.reserve_exact(1);
            }
            self.lanes.insert(place, Lane::new(now, key, demand));
            place
        });
        let lane = &mut self.lanes[place];
        lane.weight = claim.weight.max(1).into();
        lane.last_busy = now;
        lane
    }

    /// The key of the lane like `plain` that has this demand, or else a new one.
    fn key_for(&mut self, plain: LaneKey, demand: &Option<Arc<Demand>>) -> LaneKey {
        let is_it =
            |lane: &&Lane| LaneKey(lane.key.0, lane.key.1, 0) == plain && lane.demand == *demand;
        if let Some(lane) = self.iter().find(is_it) {
            return lane.key;
        }
        loop {
            self.latest = self.latest.checked_add(1).unwrap_or(1);
            let key = LaneKey(plain.0, plain.1, self.latest);
            if self.place(key).is_err() {
                return key;
            }
        }
    }

    #[inline]
    pub(crate) fn have_demands(&self) -> bool {
        self.iter().any(|lane| lane.demand.is_some())
    }

    /// The lane with the prefetched task that is to start next.
    #[inline]
    pub(crate) fn next_prefetched(&self) -> Option<LaneKey> {
        let fronts =
            self.iter().filter_map(|lane| Some((lane.key.0, lane.prefetched.oldest()?, lane.key)));
        fronts.min().map(|(.., key)| key)
    }

    pub(crate) fn check_invariants(&self) {
        assert!(self.lanes.is_sorted_by(|a, b| a.key < b.key));
        for lane in &self.lanes {
            lane.reservations.check_invariants();
            lane.pinned.check_invariants();
            lane.prefetched.check_invariants();
        }
    }

    #[inline]
    fn place(&self, key: LaneKey) -> Result<usize, usize> {
        self.lanes.binary_search_by_key(&key, |lane| lane.key)
    }
}

impl Index<LaneKey> for Lanes {
    type Output = Lane;

    #[inline]
    fn index(&self, key: LaneKey) -> &Lane {
        &self.lanes[self.place(key).expect("a lane stays while it has anything")]
    }
}

impl IndexMut<LaneKey> for Lanes {
    #[inline]
    fn index_mut(&mut self, key: LaneKey) -> &mut Lane {
        let place = self.place(key).expect("a lane stays while it has anything");
        &mut self.lanes[place]
    }
}
