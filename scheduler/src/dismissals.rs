//! The clients whose work an operator has cancelled.
//!
//! They are remembered, because one that was frozen or cut off may come back without having heard.

use std::collections::VecDeque;
use std::sync::Arc;

use spadger_core::{NodeId, Span, TenantId, Time};
use spadger_machine::Peer;
use spadger_wire::limits;

use crate::recent::Recent;

/// How long a client has to cancel its own tasks, before the scheduler does.
const LEAVE_WITHIN: Span = Span::secs(1);
/// How many are remembered. Past this, the oldest is forgotten.
const REMEMBERED: usize = 4 * limits::CLIENTS;

#[derive(Debug, Default)]
pub(crate) struct Dismissals {
    reasons: Recent<(TenantId, NodeId), Arc<str>, REMEMBERED>,
    /// Those that are still connected, each with when its time is up, and the reason.
    leaving: VecDeque<(Time, Peer, Arc<str>)>,
}

impl Dismissals {
    pub(crate) fn remember(&mut self, client: (TenantId, NodeId), reason: Arc<str>) {
        self.reasons.insert(client, reason);
    }

    pub(crate) fn reason_for(&self, client: (TenantId, NodeId)) -> Option<Arc<str>> {
        self.reasons.get(&client).cloned()
    }

    /// Starts the time that a client has to leave.
    pub(crate) fn await_leaving(&mut self, now: Time, client: Peer, reason: Arc<str>) {
        self.leaving.push_back((now + LEAVE_WITHIN, client, reason));
    }

    /// A client whose time is up, and the reason for its dismissal.
    #[inline]
    pub(crate) fn next_overdue(&mut self, now: Time) -> Option<(Peer, Arc<str>)> {
        let (_, client, reason) = self.leaving.pop_front_if(|(until, ..)| *until <= now)?;
        Some((client, reason))
    }

    pub(crate) fn forget(&mut self, peer: Peer) {
        self.leaving.retain(|&(_, client, _)| client != peer);
    }

    #[inline]
    pub(crate) fn deadline(&self) -> Option<Time> {
        self.leaving.front().map(|&(until, ..)| until)
    }
}
