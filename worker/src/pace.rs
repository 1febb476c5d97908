//! How fast this worker's slots turn over, and so how far ahead it is worth fetching tasks.

use spadger_protocol::{Lead, Span, Time, limits};

/// Tasks that the estimate remembers. Fewer follow a change sooner; more are steadier.
const MEMORY: f64 = 32.0;
/// Round trips of slot time assumed at the start, so that one lucky task turns nothing on.
const PRIOR: f64 = 8.0;
/// The most tasks fetched ahead, however short they are.
const MAX_DEPTH: f64 = limits::BATCH as f64;
/// Asks go out in waves, so a backlog is fetched for this many round trips, and not for one.
const WAVE_MARGIN: f64 = 1.5;
/// Round trips that a task may wait for a slot. Handing it back costs about two.
const LONGEST_WAIT: u64 = 4;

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
}

impl Pace {
    pub(crate) fn new(slots: u32) -> Self {
        Self {
            slots: f64::from(slots),
            round_trip: Span::ZERO,
            busy_nanos: 0.0,
            ended: 0.0,
            updated: Time::ZERO,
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
        let expected = self.slots * self.turnover();
        let depth = match lead {
            Lead::None => 0.0,
            Lead::InTime => expected,
            // Slots free up at random, so add a standard deviation of that count.
            Lead::Early => WAVE_MARGIN * (expected + expected.sqrt()),
        };
        depth.min(MAX_DEPTH) as u32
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
        Span((self.busy_nanos / self.ended.max(1.0)) as u64).max(self.round_trip)
    }

    /// The least slot time that a task costs: its share of the wait for a grant.
    pub(crate) fn least_cost(&self) -> Span {
        self.round_trip.scale(self.slots / (self.slots + f64::from(self.depth(Lead::Early))))
    }

    /// How long a task may wait here before another worker would have served it better.
    pub(crate) fn longest_wait(&self) -> Span {
        self.round_trip * LONGEST_WAIT
    }
}
