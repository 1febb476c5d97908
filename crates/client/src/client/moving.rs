//! Leaving schedulers that are gone or of no use, and finding others to adopt their attachments.

use spadger_core::{Span, Time};
use spadger_machine::{Machine, Outbox, Peer};
use spadger_wire::{FromClient, limits};

use super::Client;
use crate::Source;
use crate::failover::Failover;
use crate::route::Route;

/// How long a client that has lost every scheduler waits for one, at least. While it has tasks
/// outstanding, it waits for as long as their workers keep them.
const OUTAGE: Span = Span::secs(60);

impl<S: Source> Client<S> {
    /// Stops using a scheduler. What was outstanding there needs adopting.
    pub(super) fn detach(&mut self, now: Time, peer: Peer) {
        let Some(route) = self.routes.remove(peer) else { return };
        self.rotation.retain(|&other| other != peer);
        if self.routes.is_empty() {
            self.await_scheduler(now);
        }
        for failover in &mut self.failovers {
            failover.adopter.take_if(|adopter| *adopter == peer);
        }
        let outstanding = route.table.len();
        tracing::debug!(attachment = ?route.attachment, outstanding, "left a scheduler");
        if outstanding > 0 {
            self.failover_count += 1;
        }
        // Even with nothing outstanding, workers may be keeping outcomes that only a close frees.
        if outstanding > 0 || (route.has_had_outcomes() && !route.leaving) {
            self.failovers.push(Failover::new(route));
        }
    }

    pub(super) fn await_scheduler(&mut self, now: Time) {
        (self.cut_off_at, self.give_up_at) = (now, Some(now + OUTAGE));
    }

    /// Leaves a scheduler that is draining or has no workers, if that holds anything up.
    pub(super) fn leave_unusable(&mut self, now: Time, out: &mut Outbox) {
        if !self.has_unusable {
            return;
        }
        self.has_unusable = !self.routes.values().all(Route::is_usable);
        while let Some(peer) = self.rotation.iter().copied().find(|&peer| self.should_leave(peer)) {
            if self.depends_on(peer) {
                out.hang_up(peer);
            } else {
                // The scheduler hangs up in answer. If the client did, its last acknowledgement could
                // be lost, and workers would keep those outcomes for the whole grace period.
                out.send(peer, FromClient::Close(self.routes[peer].attachment));
            }
            self.detach(now, peer);
        }
    }

    fn should_leave(&self, peer: Peer) -> bool {
        let route = &self.routes[peer];
        if route.is_usable() {
            return false;
        }
        if !self.depends_on(peer) {
            let needs_adopter = self.failovers.iter().any(|failover| failover.adopter.is_none());
            return route.leaving && route.ack_at.is_none() && !needs_adopter;
        }
        // It may be the only scheduler that saw a worker leave with nothing in hand.
        let is_adopting =
            |failover: &Failover| failover.adopter == Some(peer) && failover.awaits_answer;
        if route.leaving && self.failovers.iter().any(is_adopting) {
            return false;
        }
        // A successor that lacked one of the workers would have to report tasks lost.
        let reaches_all =
            |other: &Route| route.roster.keys().all(|id| other.hears(id) || !route.hears(id));
        self.routes.values().any(|other| other.is_usable() && reaches_all(other))
    }

    /// Closes the failovers that are over, and finds an adopter for each that has none.
    pub(super) fn tend_failovers(&mut self, out: &mut Outbox) {
        self.failovers.retain(|failover| match failover.adopter {
            Some(adopter) if failover.table.len() == 0 => {
                out.send(adopter, FromClient::Close(failover.attachment));
                false
            }
            _ => true,
        });
        for index in 0..self.failovers.len() {
            let failover = &self.failovers[index];
            if failover.adopter.is_some() {
                continue;
            }
            let has_room = |route: &&Route| {
                let adopted = self.failovers.iter().filter(|it| it.adopter == Some(route.peer));
                adopted.count() < limits::ADOPTIONS
            };
            // Tasks that nobody adopts can hold the slots that a drain is waiting for.
            let all_are_leaving = self.routes.values().all(|route| route.leaving);
            let candidates = self.rotation.iter().map(|&peer| &self.routes[peer]);
            let best = candidates
                .filter(|route| route.has_roster() && (!route.leaving || all_are_leaving))
                .filter(has_room)
                .max_by_key(|route| route.reaches(failover.roster.keys()));
            if let Some(route) = best {
                self.failovers[index].entrust(route.peer, out);
            }
        }
    }

    /// Keeps tasks from waiting for ever, and unannounced, on a fleet that is empty or gone.
    pub(super) fn cope_without_workers(&mut self, now: Time) {
        if self.give_up_at.take_if(|at| *at <= now).is_some() {
            self.wait_longer_or_give_up(now);
        }
        // A draining scheduler's workers are still there for its successor.
        let hopeful = |route: &Route| !route.roster.is_empty() || !route.has_roster();
        if self.give_up_at.is_none() && !self.routes.values().any(hopeful) {
            self.backlog.defer_all(now);
        }
    }

    fn wait_longer_or_give_up(&mut self, now: Time) {
        let kept_for = self.failovers.iter().map(Failover::kept_for).max().unwrap_or_default();
        let kept_until = self.cut_off_at + kept_for;
        if now < kept_until {
            self.give_up_at = Some(kept_until);
            return self.backlog.source.cut_off(kept_for - OUTAGE);
        }
        for failover in self.failovers.drain(..) {
            failover.abandon(now, &mut self.backlog);
        }
    }
}
