//! Telling schedulers of room here, so that they can grant without a probe.

use spadger_machine::{Outbox, Peer};
use spadger_wire::{FromWorker, Lead, Priority};

use super::Dispatcher;
use crate::Executor;
use crate::lanes::Lane;

impl<E: Executor> Dispatcher<E> {
    /// The slots that a task of this priority could have in time, without overtaking any other.
    pub(super) fn idle_slots(&self, priority: Priority, lead: Lead) -> u64 {
        let ahead = self.lanes.sum(|other| other >= priority, Lane::queued);
        self.room(priority, lead).saturating_sub(ahead)
    }

    /// Tasks that are shorter than the round trip get windows instead.
    pub(super) fn makes_offers(&self) -> bool {
        self.pace.window(self.schedulers.len()) == 0
    }

    /// Tells a scheduler of slots that have fallen idle: one that a packet is leaving for, or else any.
    pub(crate) fn offer(&mut self, reported_to: Option<Peer>, out: &mut Outbox) {
        let queued = self.auction.is_some() || self.lanes.iter().any(|lane| lane.queued() > 0);
        let room = || self.room(Priority::MIN, Lead::None).saturating_sub(self.slots.evictable());
        let idle = if queued { 0 } else { room() as u32 };
        self.offered = self.offered.min(idle);
        if idle == self.offered || self.is_draining || !self.makes_offers() {
            return;
        }
        if let Some(scheduler) = reported_to.or_else(|| self.schedulers.choose(&mut self.rng)) {
            out.send(scheduler, FromWorker::Offer { slots: idle - self.offered });
            self.offered = idle;
        }
    }

    /// How many tasks each scheduler may keep here unasked. Those take no turn, so there are none
    /// while lanes compete, or while a wide task gathers its slots.
    pub(crate) fn window(&self) -> u32 {
        let has_wide_front =
            |lane: &Lane| lane.reservations.front().is_some_and(|front| front.task_slots > 1);
        match self.pace.window(self.schedulers.len()) {
            0 => 0,
            _ if self.lanes.are_shared() || self.lanes.iter().any(has_wide_front) => 0,
            window => window,
        }
    }
}
