//! Making sure, before a drained scheduler stops, that its workers have had all that it sent.
//!
//! Closing a connection can lose its last messages. A worker that missed a release would keep those
//! outcomes for the whole grace period, and could not finish a drain of its own. So each worker is
//! sent a gauge, which it answers only once it has everything that came before.

use std::collections::BTreeSet;

use spadger_core::Time;
use spadger_machine::{Outbox, Peer};
use spadger_wire::ToWorker;

use crate::workers::Workers;

/// The number that a roll call's gauges carry. Placement never counts this far.
pub(crate) const QUERY: u64 = u64::MAX;

#[derive(Debug, Default)]
pub(crate) enum RollCall {
    #[default]
    NotBegun,
    Open {
        awaited: BTreeSet<Peer>,
        ends: Time,
    },
    Over,
}

impl RollCall {
    /// Begins the roll call, or ends it if all have answered or the time is up.
    pub(crate) fn advance(&mut self, now: Time, workers: &Workers, out: &mut Outbox) {
        if let Self::NotBegun = self {
            workers.broadcast(&ToWorker::Gauge { query: QUERY }, out);
            let awaited = workers.iter().map(|(peer, _)| peer).collect();
            let ends = now + workers.answer_within();
            *self = Self::Open { awaited, ends };
        }
        if let Self::Open { awaited, ends } = self
            && (awaited.is_empty() || now >= *ends)
        {
            *self = Self::Over;
        }
    }

    /// Stops waiting for a worker, which has answered or gone.
    pub(crate) fn strike_off(&mut self, worker: Peer) {
        if let Self::Open { awaited, .. } = self {
            awaited.remove(&worker);
        }
    }

    pub(crate) fn deadline(&self) -> Option<Time> {
        match self {
            Self::Open { ends, .. } => Some(*ends),
            Self::NotBegun | Self::Over => None,
        }
    }

    pub(crate) fn is_over(&self) -> bool {
        matches!(self, Self::Over)
    }
}
