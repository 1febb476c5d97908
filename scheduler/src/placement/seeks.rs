//! Looking for room on behalf of tasks that are overdue in another cell.
//!
//! A *seek* is a pool with no tasks, which has a reservation at every candidate. A worker that asks
//! for it is refused, and the client is told that there was room. It then moves tasks here.
//!
//! For example, a client's task has waited long in cell A, so the client seeks in cell B. A worker
//! there ends a task, and asks. The client recalls its task from A, and submits it to B.

use std::collections::BTreeMap;

use spadger_core::{PoolId, Time, earliest};
use spadger_machine::{Outbox, Peer, Violation};
use spadger_wire::{Class, Lead, ToClient, ToWorker, limits};

use super::adaptive::{SWEEP_AFTER, sweep};
use super::pool::{Pool, Urgency};
use super::{Ask, PlacementContext};
use crate::batch::AttachmentKey;

#[derive(Debug, Default)]
pub(super) struct Seeks(BTreeMap<PoolId, Seek>);

/// What a client looks for.
#[derive(Debug)]
pub(crate) struct SeekRequest {
    pub(crate) key: AttachmentKey,
    /// The client's number for it.
    pub(crate) number: u64,
    pub(crate) class: Class,
    pub(crate) count: u32,
    /// Since when its tasks have waited.
    pub(crate) since: Time,
}

#[derive(Debug)]
struct Seek {
    request: SeekRequest,
    pool: Pool,
    /// When to replace the reservations that have been used. At once, an idle worker would ask for
    /// ever more while the tasks are on their way.
    sweep_at: Option<Time>,
    /// Asks that the client has yet to be told of.
    room: u32,
}

impl Seeks {
    /// Begins, revises or ends a seek. A new one takes the id `unused`.
    pub(super) fn revise(
        &mut self,
        request: SeekRequest,
        unused: PoolId,
        turn: &mut PlacementContext<'_>,
    ) -> Result<(), Violation> {
        let (key, number) = (request.key, request.number);
        self.remove(|other| (other.key, other.number) == (key, number), turn.out);
        if request.count == 0 {
            return Ok(());
        }
        if self.0.values().filter(|seek| seek.request.key == key).count() >= limits::SEEKS {
            return Err(Violation("too many seeks"));
        }
        let pool = Pool::without_tasks(unused, key, request.class.clone(), turn.books);
        self.0.insert(unused, Seek { request, pool, sweep_at: Some(turn.now), room: 0 });
        Ok(())
    }

    pub(super) fn remove(&mut self, picks: impl Fn(&SeekRequest) -> bool, out: &mut Outbox) {
        for (_, mut seek) in self.0.extract_if(.., |_, seek| picks(&seek.request)) {
            seek.pool.withdraw_all(out);
        }
    }

    /// Returns whether the ask was for a seek.
    #[inline]
    pub(super) fn answer(&mut self, ask: Ask, turn: &mut PlacementContext<'_>) -> bool {
        let Some(seek) = self.0.get_mut(&ask.pool) else { return false };
        seek.pool.consume(ask.worker, ask.count);
        seek.room =
            seek.room.saturating_add(ask.count.min(seek.pool.most_for(ask.worker, turn.books)));
        seek.sweep_at = earliest(seek.sweep_at, Some(turn.now + SWEEP_AFTER));
        turn.out.send(ask.worker, ToWorker::Refuse { count: ask.count });
        true
    }

    /// Has each look at its candidates again.
    pub(super) fn review(&mut self) {
        self.0.values_mut().for_each(|seek| seek.sweep_at = Some(Time::ZERO));
    }

    pub(super) fn forget(&mut self, worker: Peer, out: &mut Outbox) {
        self.0.values_mut().for_each(|seek| _ = seek.pool.withdraw_from(worker, out));
    }

    #[inline]
    pub(super) fn advance(&mut self, turn: &mut PlacementContext<'_>) {
        for Seek { request, pool, sweep_at, room } in self.0.values_mut() {
            if sweep_at.take_if(|at| *at <= turn.now).is_some() {
                let waited = turn.now - request.since;
                sweep(pool, request.count, Urgency { lead: Lead::None, waited }, turn);
            }
            if *room > 0 {
                let room = ToClient::Room { seek: request.number, count: std::mem::take(room) };
                turn.out.send(turn.books.client_of(request.key), room);
            }
        }
    }

    #[inline]
    pub(super) fn deadline(&self) -> Option<Time> {
        self.0.values().filter_map(|seek| seek.sweep_at).min()
    }

    pub(super) fn is_empty(&self) -> bool {
        self.0.is_empty()
    }
}
