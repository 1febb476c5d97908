//! Who goes next. Each tenant has a FIFO lane for each priority that it uses.
//!
//! - The highest priority that has anything queued goes first.
//! - Among its lanes, the one goes first that has had the least slot time for its weight. Each
//!   lane's `ahead` is that time, less that of the waiting lane that has had least.
//! - Slot time counts only while some lane of that priority waits, and a lane that has been idle
//!   can be owed no more than `GAP` of the whole worker. So no tenant banks credit.
//! - With one lane, none of this is computed.
//!
//! For example, Ann has weight 3 and Bob weight 1, on four slots. While Ann runs 3 tasks and Bob 1,
//! both gain `ahead` at the same rate. If Bob gets a second slot, he gains 2 for Ann's 2/3, and the
//! next free slot is hers.

use std::cmp::Reverse;
use std::ops::{Index, IndexMut};

use spadger_protocol::{Claim, Priority, Span, TenantId, Time};

use crate::grants::GrantQueue;
use crate::reservations::ReservationQueue;

/// How long a lane may have nothing waiting and keep its arrears. Reservations come in waves, so
/// there are gaps; but this is also the most credit that a tenant can bank.
const GAP: Span = Span::millis(50);

/// Names a lane. They sort by priority, the highest first.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) struct LaneKey(Reverse<Priority>, TenantId);

#[derive(Debug, Default)]
pub(crate) struct Lanes {
    lanes: Vec<Lane>,
    updated: Time,
}

/// All counts are of slots.
#[derive(Debug)]
pub(crate) struct Lane {
    pub(crate) key: LaneKey,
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
    fn new(now: Time, key: LaneKey) -> Self {
        Self {
            key,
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
        let LaneKey(Reverse(priority), tenant) = self.key;
        Claim { tenant, weight: self.weight as u32, priority, slots }
    }

    /// What waits for the lane's turn.
    #[inline]
    pub(crate) fn queued(&self) -> u64 {
        self.reservations.slots() + self.pinned.slots()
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
        self.queued() + self.admitted() > 0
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

    /// The claim's lane. A new one starts level with the lane that has had least.
    pub(crate) fn open(&mut self, now: Time, claim: Claim) -> &mut Lane {
        let key = LaneKey(Reverse(claim.priority), claim.tenant);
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
            self.lanes.insert(place, Lane::new(now, key));
            place
        });
        let lane = &mut self.lanes[place];
        lane.weight = claim.weight.max(1).into();
        lane.last_busy = now;
        lane
    }

    /// Charges the lanes for the slot time since the last call, and drops those that are idle.
    #[inline]
    pub(crate) fn elapse(&mut self, now: Time, slots: u32) {
        if self.are_shared() {
            self.settle(now, slots);
        }
    }

    fn settle(&mut self, now: Time, slots: u32) {
        let elapsed = now - std::mem::replace(&mut self.updated, now);
        for rivals in self.lanes.chunk_by_mut(|a, b| a.key.0 == b.key.0) {
            rivals.iter_mut().for_each(|lane| lane.charge(elapsed * lane.running));
            // If no lane waits, what they have used took nothing from anyone, and is forgiven.
            let least = rivals
                .iter()
                .filter(|lane| lane.is_waiting())
                .map(|lane| lane.ahead)
                .reduce(f64::min);
            for lane in rivals {
                let most_owed = (GAP * slots.into()).0 as f64 / lane.weight;
                lane.ahead = least.map_or(0.0, |least| (lane.ahead - least).max(-most_owed));
                if lane.is_waiting() || lane.running + lane.sent_ahead > 0 {
                    lane.last_busy = now;
                }
            }
        }
        self.lanes.retain(|lane| now - lane.last_busy < GAP || lane.ahead > 0.0);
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
