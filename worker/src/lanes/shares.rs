//! Which lane goes next.
//!
//! - The highest priority that has anything queued goes first.
//! - Among its lanes, the one goes first that has had the least slot time for its weight. Each
//!   lane's `ahead` is that time, less that of the waiting lane that has had least.
//! - Slot time counts only while some lane of that priority waits, and a lane that has been idle
//!   can be owed no more than `GAP` of the whole worker. So no tenant banks credit.
//! - With one lane, none of this is computed.
//! - Tasks that need resources have a lane for each demand. A tenant's lanes are then charged
//!   together, for its *dominant share*: the greatest part that it has of the slots or of any resource.
//!   That is weighted dominant-resource fairness. Between its own lanes, the oldest goes first,
//!   unless they are different clients' and their tasks are equally wide. Those share the slots.
//!
//! For example, Ann has weight 3 and Bob weight 1, on four slots. While Ann runs 3 tasks and Bob 1,
//! both gain `ahead` at the same rate. If Bob gets a second slot, he gains 2 for Ann's 2/3, and the
//! next free slot is hers.

use std::cmp::Reverse;

use spadger_core::{Span, TenantId, Time};
use spadger_wire::{Priority, limits};

use super::{Lane, LaneKey, LaneTurn, Lanes};
use crate::reservations::MOST_DEFERRALS;

/// How long a lane may have nothing waiting and keep its arrears. Reservations come in waves, so
/// there are gaps; but this is also the most credit that a tenant can bank.
const GAP: Span = Span::millis(50);
/// While any lane needs resources, a tenant's lead is capped at this many mean tasks on every slot. It
/// would otherwise grow without limit beside a tenant that waits for a scarce resource.
const MOST_AHEAD: f64 = 8.0;

impl Lanes {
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
                let ahead = usage(siblings, Lane::in_use, elapsed, slots);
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
        // One lane is enough to remember how far a tenant is ahead or behind.
        let mut previous = None;
        self.lanes.retain(|lane| {
            let tenant = Some((lane.key.0, lane.key.1));
            let is_first = std::mem::replace(&mut previous, tenant) != tenant;
            lane.last_busy == now || (is_first && (now - lane.last_busy < GAP || lane.ahead > 0.0))
        });
    }

    /// The lane whose turn it is.
    ///
    /// Slots that a lane has now count as used for another `horizon`. Otherwise the lane that is
    /// a little behind would take every free slot, and the shares would swing.
    #[inline]
    pub(crate) fn next_turn(&self, horizon: impl FnOnce() -> Span) -> Option<LaneTurn> {
        let mut queued = self.iter().filter(|lane| lane.queued() > 0);
        let first = queued.next()?;
        let mut rivals = queued.take_while(|lane| lane.key.0 == first.key.0).peekable();
        if rivals.peek().is_none() {
            return Some(LaneTurn { lane: first.key, is_contested: false });
        }
        let horizon = horizon().0 as f64;
        let usage = |lane: &Lane| {
            lane.ahead + (lane.in_use() + lane.admitted()) as f64 * horizon / lane.weight
        };
        let least =
            rivals.fold(first, |least, lane| if usage(lane) < usage(least) { lane } else { least });
        Some(LaneTurn { lane: least.key, is_contested: true })
    }

    /// The lanes that have anything queued, in the order of their turns. `horizon` is as for
    /// [`Lanes::next_turn`], which is the quick way to the first while no lane has a demand.
    pub(crate) fn in_order(&self, horizon: Span, slots: u32) -> Vec<LaneKey> {
        let mut queued = Vec::new();
        for siblings in self.lanes.chunk_by(Lane::is_sibling_of) {
            let used = usage(siblings, |lane| lane.in_use() + lane.admitted(), horizon, slots);
            let take_turns = take_turns(siblings, slots);
            for lane in siblings {
                if let Some(arrived) = lane.pinned.oldest().or(lane.reservations.front_arrived()) {
                    let may_defer = lane.passed_over < MOST_DEFERRALS.into();
                    let share = take_turns
                        .then(|| (lane.in_use() + lane.admitted(), Reverse(lane.passed_over)));
                    queued.push((lane.key, used, (may_defer, share, arrived)));
                }
            }
        }
        queued.sort_by(|a, b| a.0.0.cmp(&b.0.0).then(a.1.total_cmp(&b.1)).then(a.2.cmp(&b.2)));
        queued.into_iter().map(|(key, ..)| key).collect()
    }

    /// Puts a tenant behind all the others, so that its turn is next.
    pub(crate) fn put_first(&mut self, tenant: TenantId, priority: Priority) {
        let rivals = self.iter().filter(|lane| lane.key.priority() == priority);
        let least = rivals.map(|lane| lane.ahead).fold(0.0, f64::min);
        for lane in
            self.iter_mut().filter(|lane| (lane.key.priority(), lane.key.1) == (priority, tenant))
        {
            lane.ahead = least - GAP.0 as f64;
        }
    }

    /// Counts a turn against the other lanes of the same tenant.
    pub(crate) fn note_served(&mut self, key: LaneKey) {
        self[key].backfills = 0;
        for lane in self.iter_mut().filter(|lane| (lane.key.0, lane.key.1) == (key.0, key.1)) {
            let is_passed = lane.key != key && lane.queued() > 0;
            lane.passed_over = if is_passed { lane.passed_over.saturating_add(1) } else { 0 };
        }
    }
}

/// Whether a tenant's lanes share its slots, in place of going oldest first. They do if they are
/// for different flows, and none would have to gather what another has left.
fn take_turns(lanes: &[Lane], all_slots: u32) -> bool {
    let describe = |lane: &Lane| {
        let front = lane.reservations.front()?;
        let parts = lane.demand.iter().flat_map(|demand| &demand.parts);
        let widths = parts.map(|part| (part.share * f64::from(all_slots)).ceil() as u32);
        Some((front.flow, widths.fold(front.task_slots, u32::max)))
    };
    let mut fronts = lanes.iter().filter_map(describe);
    fronts.next().is_some_and(|(flow, width)| {
        fronts.clone().all(|other| other.1 == width) && fronts.any(|other| other.0 != flow)
    })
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
