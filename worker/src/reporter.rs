//! The part of a worker that decides when outcomes are sent.

use spadger_core::{Span, Time};
use spadger_machine::{Outbox, Peer};

use crate::Executor;
use crate::dispatcher::{Dispatched, Dispatcher};
use crate::ledger::Ledger;
use crate::pace::Pace;

#[derive(Debug)]
pub(crate) struct Reporter {
    linger: Span,
    lingering: Option<Lingering>,
}

/// Outcomes that wait for more to share a message with.
#[derive(Clone, Copy, Debug)]
struct Lingering {
    outcomes: u64,
    until: Time,
}

impl Reporter {
    pub(crate) fn new(linger: Span) -> Self {
        Self { linger, lingering: None }
    }

    /// Sends outcomes, unless they may linger for company. Returns a scheduler that was sent some.
    ///
    /// Outcomes linger while the backlog of tasks is long beside their number, and no packet is leaving anyway. A
    /// worker that is about to be idle therefore holds nothing back.
    #[inline]
    pub(crate) fn report(
        &mut self,
        Dispatched { ended, has_asked }: Dispatched,
        now: Time,
        dispatcher: &Dispatcher<impl Executor>,
        ledger: &mut Ledger,
        out: &mut Outbox,
    ) -> Option<Peer> {
        if ended == 0 && self.lingering.is_none() && !ledger.has_changed() {
            return None;
        }
        let longest = self.linger.max(dispatcher.bulk_time());
        let fresh = Lingering { outcomes: 0, until: now + longest };
        let mut lingering = self.lingering.take().unwrap_or(fresh);
        lingering.outcomes += u64::from(ended);
        if now < lingering.until
            && !has_asked
            && lingering.outcomes > 0
            && lingering.outcomes < Pace::BULK_PER_RESERVE * dispatcher.backlog()
        {
            self.lingering = Some(lingering);
            return None;
        }
        ledger.flush(dispatcher.window(), out)
    }

    #[inline]
    pub(crate) fn deadline(&self) -> Option<Time> {
        self.lingering.map(|lingering| lingering.until)
    }
}
