//! Measuring the share of a core that a node's turns take.

use spadger_core::{Span, Time};
use spadger_os::clock;

/// How much time each figure covers. Less follows a surge sooner; more is steadier.
const PERIOD: Span = Span::millis(100);

#[derive(Debug)]
pub(crate) struct UtilizationMeter {
    since: Time,
    thread_cpu_then: Span,
    in_turns: Span,
}

impl UtilizationMeter {
    pub(crate) fn start() -> Self {
        Self { since: clock::now(), thread_cpu_then: clock::thread_cpu(), in_turns: Span::ZERO }
    }

    #[inline]
    pub(crate) fn count_turn(&mut self, took: Span) {
        self.in_turns += took;
    }

    /// The figure for the period that has just ended, if one has.
    #[inline]
    pub(crate) fn read(&mut self, now: Time) -> Option<f64> {
        if now - self.since < PERIOD {
            return None;
        }
        let ended = std::mem::replace(self, Self::start());
        // A turn's time includes any wait for a core, and the thread's includes its other nodes' turns.
        let used = ended.in_turns.min(self.thread_cpu_then - ended.thread_cpu_then);
        Some(used.as_secs_f64() / (now - ended.since).as_secs_f64())
    }
}
