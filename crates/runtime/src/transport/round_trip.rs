//! A connection's round trip, less the measurements that an outage or a pause has spoilt.
//!
//! A packet that is acknowledged after an outage of 20 s is a sample of 20 s to QUIC. Its estimate
//! then leaps to seconds, and it paces and retransmits as if the path were that long.

use spadger_protocol::Span;

/// QUIC's estimate until it has a sample. The default of 333 ms would make one lost handshake
/// packet cost a second.
pub(super) const INITIAL: Span = Span::millis(10);
/// The most that the estimate may rise at once. A sample moves it an eighth of the way, so this
/// takes one that is 800 ms late. Queues build up more gradually.
const MAX_RISE: Span = Span::millis(100);

pub(super) struct RoundTrip {
    accepted: Option<Span>,
    /// It doubles with each estimate that is refused, in case the path has really become longer.
    max_rise: Span,
}

impl RoundTrip {
    pub(super) fn new() -> Self {
        Self { accepted: None, max_rise: MAX_RISE }
    }

    pub(super) fn get(&self) -> Span {
        self.accepted.unwrap_or(INITIAL)
    }

    /// Takes QUIC's latest estimate, unless it is spoilt. QUIC should then measure afresh.
    #[inline]
    pub(super) fn accept(&mut self, estimate: Span) -> bool {
        if self.accepted.is_some_and(|accepted| estimate > accepted + self.max_rise) {
            self.max_rise = self.max_rise * 2;
            return false;
        }
        if estimate != INITIAL {
            *self = Self { accepted: Some(estimate), max_rise: MAX_RISE };
        }
        true
    }
}
