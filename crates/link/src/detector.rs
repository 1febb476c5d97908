//! How long each kind of peer may be silent.

use std::collections::VecDeque;

use spadger_protocol::{NodeId, Role, Span, Time};

/// How long a peer that owes an answer may stay silent, beyond four round trips.
#[derive(Clone, Copy, Debug)]
pub struct Timeouts {
    /// For a scheduler, from a client that has another to turn to. A mistake costs nothing but a
    /// reconnection, so this is short.
    pub failover: Span,
    /// For a worker, from a scheduler. A mistake costs the worker's tasks an attempt.
    pub worker: Span,
}

impl Timeouts {
    /// The defaults.
    pub const DEFAULT: Self = Self { failover: Span::millis(60), worker: Span::millis(500) };
    /// For a client's only scheduler, and the most that `failover` can be.
    pub const SOLE_SCHEDULER: Span = Span::secs(2);
    /// Workers outwait clients. A scheduler that finds its workers gone reports their tasks lost,
    /// and if it was the one at fault, its clients must have stopped listening by then.
    const FROM_WORKER: Span = Span::secs(5);
    const CLIENT: Span = Span::secs(10);
}

/// The most that false alarms stretch a timeout.
const MAX_STRETCH: u64 = 16;
/// How long without a false alarm before the stretch halves.
const CALM: Span = Span::secs(30);
/// A suspect that is back within this many timeouts was only busy.
const SOON: u64 = 8;

/// Chooses timeouts, and lengthens them when they prove too short.
#[derive(Debug)]
pub(crate) struct FailureDetector {
    timeouts: Timeouts,
    stretch: u64,
    stretched_at: Time,
    /// Peers that were given up on, and until when their return makes that a false alarm.
    suspects: VecDeque<(NodeId, Time)>,
}

impl FailureDetector {
    pub(crate) fn new(timeouts: Timeouts) -> Self {
        Self { timeouts, stretch: 1, stretched_at: Time::ZERO, suspects: VecDeque::new() }
    }

    /// How long a node in `own` role waits for one in `peer` role, while connected to `schedulers`.
    pub(crate) fn timeout(
        &self,
        own: &Role,
        peer: &Role,
        schedulers: usize,
        round_trip: Span,
    ) -> Span {
        let base = match (own, peer) {
            (Role::Client, _) if schedulers > 1 => {
                (self.timeouts.failover * self.stretch).min(Timeouts::SOLE_SCHEDULER)
            }
            (Role::Worker(_), _) => Timeouts::FROM_WORKER,
            (_, Role::Worker(_)) => self.timeouts.worker * self.stretch,
            (_, Role::Client) => Timeouts::CLIENT,
            (_, Role::Scheduler(_)) => Timeouts::SOLE_SCHEDULER,
        };
        base + round_trip * 4
    }

    pub(crate) fn suspect(&mut self, now: Time, id: NodeId, timeout: Span) {
        self.suspects.push_back((id, now + timeout * SOON));
    }

    pub(crate) fn welcome(&mut self, now: Time, id: NodeId) {
        if self.suspects.iter().any(|&(suspect, until)| suspect == id && now < until) {
            self.suspects.clear();
            self.stretch = (self.stretch * 2).min(MAX_STRETCH);
            self.stretched_at = now;
        }
    }

    pub(crate) fn relax(&mut self, now: Time) {
        self.suspects.retain(|&(_, until)| now < until);
        if self.stretch > 1 && now - self.stretched_at >= CALM {
            self.stretch /= 2;
            self.stretched_at = now;
        }
    }
}
