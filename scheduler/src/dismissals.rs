//! The clients whose work an operator has cancelled.
//!
//! They are remembered, because one that was frozen or cut off may come back without having heard.

use std::collections::{BTreeMap, VecDeque};
use std::sync::Arc;

use spadger_protocol::{NodeId, Peer, Span, TenantId, Time, limits};

/// How long a client has to cancel its own tasks, before the scheduler does.
const LEAVE_WITHIN: Span = Span::secs(1);
/// How many are remembered. Past this, the oldest is forgotten.
const REMEMBERED: usize = 4 * limits::CLIENTS;

#[derive(Debug, Default)]
pub(crate) struct Dismissals {
    reasons: BTreeMap<(TenantId, NodeId), Arc<str>>,
    oldest_first: VecDeque<(TenantId, NodeId)>,
    /// Those that are still connected, each with when its time is up, and the reason.
    leaving: VecDeque<(Time, Peer, Arc<str>)>,
}

impl Dismissals {
    pub(crate) fn remember(&mut self, tenant: TenantId, client: NodeId, reason: Arc<str>) {
        if self.reasons.insert((tenant, client), reason).is_none() {
            self.oldest_first.push_back((tenant, client));
        }
        if self.oldest_first.len() > REMEMBERED
            && let Some(oldest) = self.oldest_first.pop_front()
        {
            self.reasons.remove(&oldest);
        }
    }

    pub(crate) fn reason_for(&self, tenant: TenantId, client: NodeId) -> Option<&str> {
        self.reasons.get(&(tenant, client)).map(Arc::as_ref)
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
