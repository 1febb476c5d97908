//! One peer's signs of life: when to ping it, and when it has been silent too long.

use spadger_protocol::{Span, Time};

#[derive(Clone, Copy, Debug)]
pub(crate) struct Heartbeat {
    heard: Time,
    pinged: Time,
    /// Since when something that was sent has gone unanswered.
    unanswered_since: Option<Time>,
}

/// What to do about a peer.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Verdict {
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

    /// Judges the peer. While it owes no answer, it is pinged after `quiet` without a sign.
    pub(crate) fn check(&mut self, now: Time, timeout: Span, quiet: Span) -> Verdict {
        let interval = timeout / Self::PINGS;
        let (ping_at, give_up_at) = match self.unanswered_since {
            Some(since) => (self.pinged + interval, since + timeout),
            None => (self.heard + quiet, Time::NEVER),
        };
        if now >= give_up_at {
            return Verdict::GiveUp;
        }
        if now < ping_at {
            return Verdict::Wait { until: ping_at.min(give_up_at) };
        }
        self.await_answer(now);
        Verdict::Ping { next: (now + interval.min(quiet)).min(give_up_at) }
    }
}
