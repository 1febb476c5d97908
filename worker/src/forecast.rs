//! When running tasks will end, if recent ones have all taken much the same time.
//!
//! A slot that is asked for only once it is free idles for a round trip. Where tasks take some tens
//! of round trips, that is enough to fill a busy fleet, and too little for a steady prefetch. So a
//! worker whose tasks are regular counts on each slot shortly before it is due to be free.
//!
//! For example, tasks take 10 ms, and the round trip is 1 ms. The slot of a task that started at 0 is
//! asked for from 8 ms. If the task has not ended by 11 ms, its slot is no longer counted on.

use std::collections::VecDeque;
use std::ops::Range;

use spadger_core::{Span, Time};

/// Tasks that the estimates remember. They are few, since one odd task spoils a forecast until it is forgotten.
const MEMORY: f64 = 8.0;
/// The lengths that are forecast, in round trips. Shorter tasks are prefetched anyway, and beside
/// longer ones an idle round trip is not worth a timer.
const FORECAST_LENGTHS: Range<u64> = 4..50;

#[derive(Debug, Default)]
pub(crate) struct Forecast {
    /// When the running tasks started. Regular ones end in that order.
    starts: VecDeque<Time>,
    mean_nanos: f64,
    /// How far tasks have been from the mean.
    error_nanos: f64,
}

/// How soon a slot must be due, to be counted on.
#[derive(Clone, Copy, Debug)]
pub(crate) enum Horizon {
    /// A task that is asked for waits here for up to a round trip, which is what looking elsewhere takes.
    Ask = 2,
    /// A task that has come unasked would take longer than this to be handed back and placed again.
    Keep = 3,
}

impl Forecast {
    #[inline]
    pub(crate) fn start(&mut self, now: Time) {
        self.starts.push_back(now);
    }

    #[inline]
    pub(crate) fn end(&mut self, ran: Span) {
        self.starts.pop_front();
        let error = ran.0 as f64 - self.mean_nanos;
        self.mean_nanos += error / MEMORY;
        self.error_nanos += (error.abs() - self.error_nanos) / MEMORY;
    }

    /// How many tasks should end within the horizon.
    #[inline]
    pub(crate) fn due(&self, now: Time, round_trip: Span, horizon: Horizon) -> u32 {
        let Some(length) = self.length(round_trip) else { return 0 };
        let ending_by = |time| self.starts.partition_point(|&start| start + length <= time);
        (ending_by(now + round_trip * horizon as u64) - ending_by(now - round_trip)) as u32
    }

    /// When another slot can next be asked for.
    #[inline]
    pub(crate) fn next_ask(&self, now: Time, round_trip: Span) -> Option<Time> {
        let after_start = self.length(round_trip)? - round_trip * Horizon::Ask as u64;
        let next = self.starts.partition_point(|&start| start + after_start <= now);
        Some(*self.starts.get(next)? + after_start)
    }

    /// The length of a task, if that is known to within half a round trip, and worth knowing.
    #[inline]
    fn length(&self, round_trip: Span) -> Option<Span> {
        let length = Span(self.mean_nanos as u64);
        let lengths = round_trip * FORECAST_LENGTHS.start..round_trip * FORECAST_LENGTHS.end;
        let is_regular = 2.0 * self.error_nanos < round_trip.0 as f64;
        (is_regular && lengths.contains(&length)).then_some(length)
    }
}
