//! How long each kind of peer may be silent.

use std::collections::VecDeque;

use spadger_core::{NodeId, Span, Time};
use spadger_wire::Role;

/// How long a peer that owes an answer may stay silent, beyond four round trips.
#[derive(Clone, Copy, Debug)]
pub struct Timeouts {
    /// For a scheduler, from a client that has another to turn to. A mistake costs nothing but a
    /// reconnection, so this is short.
    pub failover: Span,
    /// For a worker, before its scheduler counts it as silent. A mistake costs its short tasks a
    /// retry, if they have one.
    pub worker: Span,
    /// For a worker, before its scheduler gives up on it. A mistake loses its tasks.
    pub lost_after: Span,
}

impl Timeouts {
    /// The defaults.
    pub const DEFAULT: Self =
        Self { failover: Span::millis(60), worker: Span::millis(500), lost_after: Span::secs(30) };
    /// For a client's only scheduler, and the most that `failover` can be.
    pub const SOLE_SCHEDULER: Span = Span::secs(2);
    /// How much longer a worker waits for a scheduler than that would wait for the worker. So a
    /// worker never ends a connection whose tasks the scheduler would still have waited for.
    const WORKERS_MARGIN: Span = Span::secs(5);
    /// For a client, before no more of its tasks are granted, and before they are orphaned.
    const CLIENT: SilenceLimits =
        SilenceLimits { silent_after: Span::millis(500), gone_after: Span::secs(10) };
}

/// How long one peer may owe an answer.
#[derive(Clone, Copy, Debug)]
pub(crate) struct SilenceLimits {
    /// Until its machine is told that it is silent.
    pub(crate) silent_after: Span,
    /// Until its connection is closed.
    pub(crate) gone_after: Span,
}

/// What is known of the link to a peer.
#[derive(Clone, Copy, Debug)]
pub(crate) struct LinkQuality<'a> {
    pub(crate) peer: &'a Role,
    pub(crate) round_trip: Span,
    /// The peer's own [`Timeouts::lost_after`], if it is a scheduler.
    pub(crate) its_lost_after: Span,
}

impl SilenceLimits {
    /// For a peer that is given up on as soon as it is silent.
    pub(crate) fn single(limit: Span) -> Self {
        Self { silent_after: limit, gone_after: limit }
    }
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
    /// The least that a worker waits for a scheduler, whatever that has announced.
    pub(crate) least_patience: Span,
    stretch: u64,
    stretched_at: Time,
    /// Peers that fell silent, and until when their return makes that a false alarm.
    suspects: VecDeque<(NodeId, Time)>,
}

impl FailureDetector {
    pub(crate) fn new(timeouts: Timeouts) -> Self {
        Self {
            timeouts,
            least_patience: Span::ZERO,
            stretch: 1,
            stretched_at: Time::ZERO,
            suspects: VecDeque::new(),
        }
    }

    pub(crate) fn lost_after(&self) -> Span {
        self.timeouts.lost_after.max(self.timeouts.worker)
    }

    /// How long a node in `own` role waits for a peer, while it has so many `peers` in all.
    pub(crate) fn limits(&self, own: &Role, peers: usize, link: LinkQuality<'_>) -> SilenceLimits {
        let SilenceLimits { silent_after, gone_after } = match (own, link.peer) {
            (Role::Client(_), _) if peers > 1 => SilenceLimits::single(
                (self.timeouts.failover * self.stretch).min(Timeouts::SOLE_SCHEDULER),
            ),
            (Role::Worker(_), _) => SilenceLimits {
                silent_after: Timeouts::SOLE_SCHEDULER,
                gone_after: (link.its_lost_after + Timeouts::WORKERS_MARGIN)
                    .max(self.least_patience),
            },
            (_, Role::Worker(_)) => SilenceLimits {
                silent_after: self.timeouts.worker * self.stretch,
                gone_after: self.lost_after(),
            },
            (_, Role::Client(_)) => Timeouts::CLIENT,
            (_, Role::Scheduler { .. }) => SilenceLimits::single(Timeouts::SOLE_SCHEDULER),
        };
        let slack = link.round_trip * 4;
        SilenceLimits {
            silent_after: silent_after + slack,
            gone_after: gone_after.max(silent_after) + slack,
        }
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
