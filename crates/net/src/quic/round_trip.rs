//! A connection's round trip, less the measurements that an outage or a pause has spoilt.
//!
//! A packet that is acknowledged after an outage of 20 s is a sample of 20 s to QUIC. Its estimate
//! then leaps to seconds, and it paces and retransmits as if the path were that long. An overloaded
//! peer causes the same leap, and there QUIC is right to slow down. The next samples tell which it is.

use spadger_core::{Span, Time};

/// QUIC's estimate until it has a sample. The default of 333 ms would make one lost handshake
/// packet cost a second.
pub(super) const INITIAL: Span = Span::millis(10);
/// A greater rise in the estimate is a leap. A sample moves it an eighth of the way, so this takes
/// one that is 800 ms late.
const MAX_RISE: Span = Span::millis(100);

pub(super) struct RoundTrip {
    accepted: Option<Span>,
    /// QUIC's latest estimate.
    estimate: Span,
    /// When the estimate leapt, if that is still in doubt.
    leapt_at: Option<Time>,
}

impl RoundTrip {
    pub(super) fn new() -> Self {
        Self { accepted: None, estimate: INITIAL, leapt_at: None }
    }

    pub(super) fn get(&self) -> Span {
        self.accepted.unwrap_or(INITIAL)
    }

    /// Takes QUIC's latest estimate. A leap is accepted once it has lasted as long as it is high.
    /// Returns false if it has proved to be spoilt. QUIC should then measure afresh.
    #[inline]
    pub(super) fn update(&mut self, now: Time, estimate: Span) -> bool {
        let previous = std::mem::replace(&mut self.estimate, estimate);
        if estimate == previous {
            return true;
        }
        // To fall this far, it must have had a sample of under half its size.
        if self.leapt_at.is_some() && estimate.0 < previous.0 - previous.0 / 16 {
            (self.estimate, self.leapt_at) = (INITIAL, None);
            return false;
        }
        let leapt_at = self.leapt_at.take().unwrap_or(now);
        if self.accepted.is_some_and(|accepted| estimate > accepted + MAX_RISE + (now - leapt_at)) {
            self.leapt_at = Some(leapt_at);
        } else {
            self.accepted = Some(estimate);
        }
        true
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Gives it each estimate at its time, both in milliseconds. Returns what it then takes the
    /// round trip for, or `None` where it has QUIC measure afresh.
    fn follow(estimates: &[(u64, u64)]) -> Vec<Option<u64>> {
        let mut round_trip = RoundTrip::new();
        let update = |&(at, estimate): &(u64, u64)| {
            let is_sound = round_trip.update(Time::ZERO + Span::millis(at), Span::millis(estimate));
            is_sound.then(|| round_trip.get().0 / 1_000_000)
        };
        estimates.iter().map(update).collect()
    }

    #[test]
    fn a_leap_is_dropped_at_the_first_prompt_answer() {
        let backlog = [(0, 1), (20_000, 2500), (20_300, 4600), (20_301, 4025), (20_302, 2)];
        assert_eq!(follow(&backlog), [Some(1), Some(1), Some(1), None, Some(2)]);
    }

    #[test]
    fn a_leap_is_not_accepted_just_because_the_link_was_idle() {
        let idle = [(0, 1), (3000, 375), (9000, 375), (23_000, 328)];
        assert_eq!(follow(&idle), [Some(1), Some(1), Some(1), None]);
    }

    #[test]
    fn an_overloaded_peer_is_never_measured_afresh() {
        let overload = [(0, 1), (2000, 250), (2100, 470), (3000, 660), (4000, 830)];
        assert_eq!(follow(&overload), [Some(1), Some(1), Some(1), Some(660), Some(660)]);
    }
}
