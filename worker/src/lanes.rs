//! Who goes next. Each tenant has a FIFO lane for each priority that it uses.
//!
//! - The highest priority that has anything queued goes first.
//! - Among its lanes, the one goes first that has had the least slot time for its weight. Each
//!   lane's `ahead` is that time, less that of the waiting lane that has had least.
//! - Slot time counts only while some lane of that priority waits, and a lane that has been idle
//!   can be owed no more than `GAP` of the whole worker. So no tenant banks credit.
//! - With one lane, none of this is computed.
//! - Tasks that need resources have a lane for each [`Demand`]. A tenant's lanes are then charged
//!   together, for its *dominant share*: the greatest part that it has of the slots or of any resource.
//!   That is weighted dominant-resource fairness. Between its own lanes, the oldest goes first.
//!
//! For example, Ann has weight 3 and Bob weight 1, on four slots. While Ann runs 3 tasks and Bob 1,
//! both gain `ahead` at the same rate. If Bob gets a second slot, he gains 2 for Ann's 2/3, and the
//! next free slot is hers.

use std::cmp::Reverse;
use std::ops::{Index, IndexMut};
use std::sync::Arc;

use spadger_protocol::{Claim, Priority, Span, TenantId, Time, limits};

use crate::grants::GrantQueue;
use crate::reservations::ReservationQueue;
use crate::resources::Demand;

/// How long a lane may have nothing waiting and keep its arrears. Reservations come in waves, so
/// there are gaps; but this is also the most credit that a tenant can bank.
const GAP: Span = Span::millis(50);
/// A tenant can be ahead by the whole worker for this many tasks' lengths, while any lane needs
/// resources. It may be ahead of one that waits for something else, which no waiting would mend.
const MOST_AHEAD: f64 = 8.0;
/// The turns that a lane gives up to older ones of its tenant. More keeps large tasks in their order,
/// and fewer lets one kind of task pass another's backlog sooner.
const MOST_PASSED_OVER: u32 = 64;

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
    /// Whether its next task lacks a resource, so that others [may pass](crate::passing).
    pub(crate) is_held_up: bool,
    /// How often its next task has been [backfilled](crate::passing) past.
    pub(crate) backfills: usize,
    /// The turns in a row that it has given up to older lanes of its tenant.
    passed_over: u32,
    pub(crate) reservations: ReservationQueue,
    /// Tasks that were bound early. Like reservations, they wait for the lane's turn.
    pub(crate) pinned: GrantQueue,
    pub(crate) asked: u64,
    /// Tasks that have had their turn, and may be handed back if no slot comes free.
    pub(crate) fetched: GrantQueue,
    pub(crate) running: u64,
    /// Tasks that were [sent ahead](crate::Executor::send_ahead), and wait behind running ones.
    pub(crate) sent_ahead: u64,
    /// Those of `running` that a higher priority may take.
    pub(crate) preemptible: u64,
    /// Whether its tasks are thought to be waiting long, so that its slots are [auctioned](crate::auction).
    pub(crate) is_contended: bool,
    weight: f64,
    /// Slot time for its weight, beyond that of the waiting lane that has had least.
    ahead: f64,
    last_busy: Time,
}

/// One of a lane's two queues of tasks.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Queue {
    Pinned,
    Fetched,
}

/// The lane that is to be served next.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Turn {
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
            fetched: GrantQueue::default(),
            running: 0,
            sent_ahead: 0,
            preemptible: 0,
            is_contended: false,
            weight: 1.0,
            ahead: 0.0,
            last_busy: now,
        }
    }

    #[inline]
    pub(crate) fn grants(&mut self, queue: Queue) -> &mut GrantQueue {
        match queue {
            Queue::Pinned => &mut self.pinned,
            Queue::Fetched => &mut self.fetched,
        }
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
        self.asked + self.fetched.slots()
    }

    /// Adds to what its running tasks are charged by the clock.
    #[inline]
    pub(crate) fn charge(&mut self, slot_time: Span) {
        self.ahead += slot_time.0 as f64 / self.weight;
    }

    fn is_waiting(&self) -> bool {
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

    /// Charges the lanes for the slot time since the last call, and drops those that are idle.
    #[inline]
    pub(crate) fn elapse(&mut self, now: Time, slots: u32, horizon: impl FnOnce() -> Span) {
        if self.are_shared() {
            self.settle(now, slots, horizon());
        }
    }

    fn settle(&mut self, now: Time, slots: u32, horizon: Span) {
        let elapsed = now - std::mem::replace(&mut self.updated, now);
        let most_ahead = if self.have_demands() {
            MOST_AHEAD * horizon.0 as f64 * f64::from(slots)
        } else {
            f64::INFINITY
        };
        for rivals in self.lanes.chunk_by_mut(|a, b| a.key.0 == b.key.0) {
            for siblings in rivals.chunk_by_mut(Lane::is_sibling_of) {
                let ahead = usage(siblings, |lane| lane.running, elapsed, slots);
                siblings.iter_mut().for_each(|lane| lane.ahead = ahead);
            }
            // If no lane waits, what they have used took nothing from anyone, and is forgiven.
            let least = rivals
                .iter()
                .filter(|lane| lane.is_waiting())
                .map(|lane| lane.ahead)
                .reduce(f64::min);
            for lane in rivals {
                let most_owed = (GAP * slots.into()).0 as f64 / lane.weight;
                lane.ahead = least.map_or(0.0, |least| {
                    (lane.ahead - least).clamp(-most_owed, most_ahead / lane.weight)
                });
                if lane.is_waiting() || lane.running + lane.sent_ahead > 0 {
                    lane.last_busy = now;
                }
            }
        }
        // One lane is enough to remember that a tenant is ahead.
        let mut previous = None;
        self.lanes.retain(|lane| {
            let tenant = Some((lane.key.0, lane.key.1));
            let is_first = std::mem::replace(&mut previous, tenant) != tenant;
            now - lane.last_busy < GAP || (is_first && lane.ahead > 0.0)
        });
    }

    /// The lane whose turn it is.
    ///
    /// Slots that a lane has now count as used for another `horizon`. Otherwise the lane that is
    /// a little behind would take every free slot, and the shares would swing.
    #[inline]
    pub(crate) fn next_turn(&self, horizon: impl FnOnce() -> Span) -> Option<Turn> {
        let mut queued = self.iter().filter(|lane| lane.queued() > 0);
        let first = queued.next()?;
        let mut rivals = queued.take_while(|lane| lane.key.0 == first.key.0).peekable();
        if rivals.peek().is_none() {
            return Some(Turn { lane: first.key, is_contested: false });
        }
        let horizon = horizon().0 as f64;
        let usage = |lane: &Lane| {
            lane.ahead + (lane.running + lane.admitted()) as f64 * horizon / lane.weight
        };
        let least =
            rivals.fold(first, |least, lane| if usage(lane) < usage(least) { lane } else { least });
        Some(Turn { lane: least.key, is_contested: true })
    }

    /// The lanes that have anything queued, in the order of their turns. `horizon` is as for
    /// [`Lanes::next_turn`], which is the quick way to the first while no lane has a demand.
    pub(crate) fn in_order(&self, horizon: Span, slots: u32) -> Vec<LaneKey> {
        let mut queued = Vec::new();
        for siblings in self.lanes.chunk_by(Lane::is_sibling_of) {
            let used = usage(siblings, |lane| lane.running + lane.admitted(), horizon, slots);
            for lane in siblings {
                if let Some(arrived) = lane.pinned.oldest().or(lane.reservations.front_arrived()) {
                    let may_defer = lane.passed_over < MOST_PASSED_OVER;
                    queued.push((lane.key, used, (may_defer, arrived)));
                }
            }
        }
        queued.sort_by(|a, b| a.0.0.cmp(&b.0.0).then(a.1.total_cmp(&b.1)).then(a.2.cmp(&b.2)));
        queued.into_iter().map(|(key, ..)| key).collect()
    }

    /// Counts a turn against the other lanes of the same tenant.
    pub(crate) fn note_served(&mut self, key: LaneKey) {
        self[key].backfills = 0;
        for lane in self.iter_mut().filter(|lane| (lane.key.0, lane.key.1) == (key.0, key.1)) {
            let is_passed = lane.key != key && lane.queued() > 0;
            lane.passed_over = if is_passed { lane.passed_over.saturating_add(1) } else { 0 };
        }
    }

    /// The lane with the fetched task that is to start next.
    #[inline]
    pub(crate) fn next_fetched(&self) -> Option<LaneKey> {
        let fronts =
            self.iter().filter_map(|lane| Some((lane.key.0, lane.fetched.oldest()?, lane.key)));
        fronts.min().map(|(.., key)| key)
    }

    pub(crate) fn check_invariants(&self) {
        assert!(self.lanes.is_sorted_by(|a, b| a.key < b.key));
        for lane in &self.lanes {
            lane.reservations.check_invariants();
            lane.pinned.check_invariants();
            lane.fetched.check_invariants();
        }
    }

    #[inline]
    fn place(&self, key: LaneKey) -> Result<usize, usize> {
        self.lanes.binary_search_by_key(&key, |lane| lane.key)
    }
}

/// How far ahead a tenant is once it has had what `held` counts of its `lanes` for so much longer.
fn usage(lanes: &[Lane], held: impl Fn(&Lane) -> u64, time: Span, all_slots: u32) -> f64 {
    let mut slots = 0.0;
    let mut shares = [0.0; limits::RESOURCES];
    for lane in lanes {
        slots += held(lane) as f64;
        let Some(demand) = &lane.demand else { continue };
        for part in &demand.parts {
            shares[part.resource] += held(lane) as f64 / f64::from(demand.slots) * part.share;
        }
    }
    let dominant =
        shares.into_iter().fold(slots, |most, share| f64::max(most, share * f64::from(all_slots)));
    let ahead = lanes.iter().map(|lane| lane.ahead).fold(f64::MIN, f64::max);
    ahead + dominant * time.0 as f64 / lanes[0].weight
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
