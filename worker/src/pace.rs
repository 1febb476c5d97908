//! How fast this worker's slots turn over, and so how far ahead it is worth fetching tasks.

use spadger_core::{Span, Time};
use spadger_wire::{Lead, limits};

/// Tasks that the estimate remembers. Fewer follow a change sooner; more are steadier.
const MEMORY: f64 = 32.0;
/// Round trips of slot time assumed at the start, so that one lucky task turns nothing on.
const PRIOR: f64 = 8.0;
/// No more are prefetched ahead than one message holds.
const MAX_DEPTH: f64 = limits::BATCH as f64;
/// Asks go out in waves, so a backlog is prefetched for this many round trips, and not for one.
const WAVE_MARGIN: f64 = 1.5;
/// A prefetched task is handed back once it has waited this many times as long as expected. Handing it
/// back costs about two round trips.
const LONGEST_WAIT: u64 = 4;

/// Tasks up to this long are prefetched in bulk, since a packet for each would take a good part of a core.
const SHORT_TASK: Span = Span::millis(2);
/// The most work that is prefetched in bulk, for each slot. More saves packets; less binds tasks later,
/// and loses fewer last attempts with the worker.
const MOST_BULK: Span = Span::millis(8);
/// Without last attempts, a bulk may be longer than that, to have this many tasks for each slot. Each
/// bulk wakes every loop on its way several times, which costs about as much as one task of a millisecond.
const TASKS_PER_BULK: u64 = 48;
/// A bulk is this share of the reservations that wait here. With two for each task, that is half of
/// this worker's part of the backlog, so that the rest can still go to whichever worker is free.
const RESERVATIONS_PER_BULK: u64 = 4;

/// The mean task length, as slot time used over tasks ended.
///
/// Tasks that are still running count too. So the estimate rises as soon as long ones take the
/// slots, and is not fooled by short ones ending first.
#[derive(Debug)]
pub(crate) struct Pace {
    slots: f64,
    round_trip: Span,
    busy_nanos: f64,
    ended: f64,
    updated: Time,
    /// How many tasks to have in hand, while a bulk is being prefetched, and otherwise zero.
    bulk_depth: f64,
    /// How long the latest bulk takes to run, until it has been used up.
    bulk_time: Span,
    /// Whether any of the reservations that wait may be for last attempts.
    has_last_attempts: bool,
    /// How many slots are forecast to be free soon.
    due: u32,
}

impl Pace {
    /// The next bulk is prefetched when one task is left for this many that have started. Fewer makes
    /// smaller bulks; more risks running dry before the next one comes.
    pub(crate) const BULK_PER_RESERVE: u64 = 3;

    pub(crate) fn new(slots: u32) -> Self {
        Self {
            slots: f64::from(slots),
            round_trip: Span::ZERO,
            busy_nanos: 0.0,
            ended: 0.0,
            updated: Time::ZERO,
            bulk_depth: 0.0,
            bulk_time: Span::ZERO,
            has_last_attempts: false,
            due: 0,
        }
    }

    pub(crate) fn set_round_trip(&mut self, round_trip: Span) {
        self.round_trip = round_trip;
        if self.ended == 0.0 {
            self.busy_nanos = self.busy_nanos.max(PRIOR * round_trip.0 as f64);
        }
    }

    /// Accounts for the time since the last call, during which `running` slots were in use.
    #[inline]
    pub(crate) fn elapse(&mut self, now: Time, running: u32) {
        self.busy_nanos += (now - self.updated).0 as f64 * f64::from(running);
        self.updated = now;
    }

    pub(crate) fn round_trip(&self) -> Span {
        self.round_trip
    }

    #[inline]
    pub(crate) fn note_reservation(&mut self, lead: Lead) {
        self.has_last_attempts |= lead == Lead::EarlyIfShort;
    }

    pub(crate) fn set_due(&mut self, slots: u32) {
        self.due = slots;
    }

    pub(crate) fn count_ended(&mut self, tasks: u32) {
        self.ended += f64::from(tasks);
        if self.ended > MEMORY {
            self.busy_nanos *= MEMORY / self.ended;
            self.ended = MEMORY;
        }
    }

    /// Forgets that tasks were short, because some have had to be handed back.
    pub(crate) fn forget_short_tasks(&mut self) {
        self.busy_nanos = self.busy_nanos.max(self.ended * self.round_trip.0 as f64);
    }

    /// How many tasks one slot gets through in a round trip.
    #[inline]
    fn turnover(&self) -> f64 {
        self.round_trip.0 as f64 * self.ended / self.busy_nanos.max(1.0)
    }

    /// How many tasks to have in hand or on the way, beyond the slots.
    #[inline]
    pub(crate) fn depth(&self, lead: Lead) -> u32 {
        let depth = match lead {
            Lead::None => return 0,
            Lead::EarlyIfShort if !self.are_tasks_short() => return 0,
            Lead::InTime => self.slots * self.turnover(),
            Lead::Early | Lead::EarlyIfShort => self.early_depth(),
        };
        depth.max(self.bulk_depth).max(self.due.into()).min(MAX_DEPTH) as u32
    }

    /// Slots free up at random, so this adds a standard deviation of that count.
    #[inline]
    fn early_depth(&self) -> f64 {
        let expected = self.slots * self.turnover();
        WAVE_MARGIN * (expected + expected.sqrt())
    }

    /// Decides whether to fetch in bulk now, given the reservations that wait and the tasks in hand.
    ///
    /// A round trip's worth at a time keeps the slots busy, but short tasks then spend the cores on
    /// packets. So behind a long backlog, a worker takes milliseconds of work at once, and asks again
    /// only when most of that is gone.
    #[inline]
    pub(crate) fn plan_bulk(&mut self, reservations: u64, in_hand: u64) {
        self.bulk_depth = 0.0;
        self.has_last_attempts &= reservations > 0;
        if in_hand == 0 {
            self.bulk_time = Span::ZERO;
        }
        if reservations < RESERVATIONS_PER_BULK || self.mean_task() > SHORT_TASK {
            return;
        }
        let task_nanos = self.mean_task().0.max(1) as f64;
        let most_work = if self.has_last_attempts {
            MOST_BULK
        } else {
            MOST_BULK.max(self.mean_task() * TASKS_PER_BULK)
        };
        let most = (self.slots * most_work.0 as f64 / task_nanos).min(MAX_DEPTH);
        let depth = ((reservations / RESERVATIONS_PER_BULK) as f64).min(most);
        let least = self.early_depth();
        let reserve = least.max(depth / (Self::BULK_PER_RESERVE + 1) as f64);
        if self.ended >= MEMORY && depth >= 2.0 * least && in_hand as f64 <= reserve.ceil() {
            self.bulk_depth = depth;
            self.bulk_time = Span((depth * task_nanos / self.slots) as u64);
        }
    }

    #[inline]
    pub(crate) fn bulk_time(&self) -> Span {
        self.bulk_time
    }

    /// How many tasks each scheduler may keep here unasked. This is zero unless tasks are shorter
    /// than the round trip, and all the windows together take half a round trip to run.
    pub(crate) fn window(&self, schedulers: usize) -> u32 {
        let turnover = self.turnover();
        let share = self.slots * turnover / (2 * schedulers.max(1)) as f64;
        if turnover > 1.0 { share.min(MAX_DEPTH) as u32 } else { 0 }
    }

    /// The mean task length, or a round trip if that is longer.
    pub(crate) fn horizon(&self) -> Span {
        self.mean_task().max(self.round_trip)
    }

    #[inline]
    fn mean_task(&self) -> Span {
        Span((self.busy_nanos / self.ended.max(1.0)) as u64)
    }

    /// Whether the mean task takes at least so many round trips.
    pub(crate) fn tasks_last(&self, round_trips: u64) -> bool {
        self.mean_task() >= self.round_trip * round_trips
    }

    #[inline]
    pub(crate) fn are_tasks_short(&self) -> bool {
        self.are_tasks_within(SHORT_TASK.max(self.round_trip))
    }

    /// Whether the mean task is known to take no longer than this.
    #[inline]
    pub(crate) fn are_tasks_within(&self, length: Span) -> bool {
        self.ended > 0.0 && self.mean_task() <= length
    }

    /// The least slot time that a task costs: its share of the wait for a grant.
    pub(crate) fn least_cost(&self) -> Span {
        self.round_trip.scale(self.slots / (self.slots + f64::from(self.depth(Lead::Early))))
    }

    /// How long a task may wait here before another worker would have served it better.
    pub(crate) fn longest_wait(&self) -> Span {
        (self.round_trip + self.bulk_time) * LONGEST_WAIT
    }
}
