//! Asking a large fleet's workers a few at a time.
//!
//! If thousands answer at once, their scheduler is late to acknowledge them. QUIC then sends the
//! answers again, which makes it later still, until healthy nodes look silent.

use std::collections::BTreeSet;

use spadger_core::{Span, Time};
use spadger_machine::Peer;

/// The fewest workers in a wave. More would save round trips, and crowd the scheduler's socket.
const MIN_WORKERS: usize = 32;
/// A larger fleet has larger waves, so that asking everyone takes under two seconds.
const MAX_WAVES: usize = 32;
/// How long a wave that has a slow worker holds up the next.
const MAX_WAIT: Span = Span::millis(50);

#[derive(Debug, Default)]
pub(super) struct Waves {
    unasked: BTreeSet<Peer>,
    workers_in_each: usize,
    /// Those of the latest wave that have yet to answer.
    awaited: BTreeSet<Peer>,
    /// When the next wave goes, even if some are still awaited.
    next_by: Time,
}

impl Waves {
    pub(super) fn new(workers: BTreeSet<Peer>) -> Self {
        let workers_in_each = workers.len().div_ceil(MAX_WAVES).max(MIN_WORKERS);
        Self { unasked: workers, workers_in_each, ..Self::default() }
    }

    /// The workers to ask now, if any.
    pub(super) fn take_due(&mut self, now: Time) -> Vec<Peer> {
        if !self.awaited.is_empty() && now < self.next_by {
            return Vec::new();
        }
        let wave: Vec<_> =
            (0..self.workers_in_each).map_while(|_| self.unasked.pop_first()).collect();
        self.awaited = wave.iter().copied().collect();
        self.next_by = now + MAX_WAIT;
        wave
    }

    pub(super) fn note_answer(&mut self, worker: Peer) {
        self.awaited.remove(&worker);
    }

    pub(super) fn forget(&mut self, worker: Peer) {
        self.unasked.remove(&worker);
        self.awaited.remove(&worker);
    }

    /// When the next wave is due at the latest. It is `None` once every worker has been asked.
    pub(super) fn deadline(&self) -> Option<Time> {
        (!self.unasked.is_empty()).then_some(self.next_by)
    }
}
