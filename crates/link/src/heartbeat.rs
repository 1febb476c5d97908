//! One peer's signs of life: when to ping it, and when it has been silent too long.

use spadger_core::{Span, Time};

use crate::detector::SilenceLimits;

#[derive(Clone, Copy, Debug)]
pub(crate) struct Heartbeat {
    heard: Time,
    pinged: Time,
    /// Since when something that was sent has gone unanswered.
    unanswered_since: Option<Time>,
}

/// What to do about a peer.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Prognosis {
    Wait { until: Time },
    Ping { next: Time },
    GiveUp,
}

impl Heartbeat {
    /// Pings within one timeout. More survive more loss, and cost more packets.
    pub(crate) const PINGS: u64 = 4;

    pub(crate) fn new(now: Time) -> Self {
        Self { heard: now, pinged: now, unanswered_since: None }
    }

    pub(crate) fn hear(&mut self, now: Time) {
        *self = Self::new(now);
    }

    pub(crate) fn heard(&self) -> Time {
        self.heard
    }

    pub(crate) fn is_awaiting_answer(&self) -> bool {
        self.unanswered_since.is_some()
    }

    /// Notes that the peer has been sent something that it must acknowledge.
    pub(crate) fn await_answer(&mut self, now: Time) {
        self.unanswered_since.get_or_insert(now);
        self.pinged = now;
    }

    /// Does not count against the peer the time for which this node was itself not running.
    pub(crate) fn excuse(&mut self, now: Time, stalled: Span) {
        self.unanswered_since = self.unanswered_since.map(|since| now.min(since + stalled));
    }

    /// Whether the peer has owed an answer for `span`.
    pub(crate) fn has_owed_for(&self, now: Time, span: Span) -> bool {
        self.unanswered_since.is_some_and(|since| now >= since + span)
    }

    /// Judges the peer. While it owes no answer, it is pinged after `quiet` without a sign.
    pub(crate) fn check(&mut self, now: Time, limits: SilenceLimits, quiet: Span) -> Prognosis {
        if self.has_owed_for(now, limits.gone_after) {
            return Prognosis::GiveUp;
        }
        let interval = limits.silent_after / Self::PINGS;
        let (ping_at, next_limit) = match self.unanswered_since {
            Some(since) if now < since + limits.silent_after => {
                (self.pinged + interval, since + limits.silent_after)
            }
            Some(since) => (self.pinged + interval, since + limits.gone_after),
            None => (self.heard + quiet, Time::NEVER),
        };
        if now < ping_at {
            return Prognosis::Wait { until: ping_at.min(next_limit) };
        }
        self.await_answer(now);
        Prognosis::Ping { next: (now + interval.min(quiet)).min(next_limit) }
    }
}
