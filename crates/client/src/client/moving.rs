//! Leaving schedulers that are gone or of no use, and finding others to adopt their attachments.

use std::cmp::Reverse;

use spadger_core::{Span, Time};
use spadger_machine::{Machine, Outbox, Peer};
use spadger_wire::{FromClient, limits};

use super::Client;
use crate::Source;
use crate::failover::{Failover, Group};
use crate::route::Route;

/// How long a client that has lost every scheduler waits for one, at least. While it has tasks
/// outstanding, it waits for as long as their workers keep them.
const OUTAGE: Span = Span::secs(60);

impl<S: Source> Client<S> {
    /// Stops using a scheduler. What was outstanding there needs adopting.
    pub(super) fn detach(&mut self, now: Time, peer: Peer, out: &mut Outbox) {
        let Some(route) = self.routes.remove(peer) else { return };
        self.forget_requests_at(now, peer, out);
        route.roster.keys().for_each(|&worker| self.workers.unlist(worker));
        self.note_change(&route.cell);
        self.cells.iter_mut().for_each(|cell| cell.rotation.retain(|&other| other != peer));
        self.cells.retain(|cell| !cell.rotation.is_empty());
        self.seeks.forget(peer);
        if self.routes.is_empty() {
            self.await_scheduler(now);
        }
        for failover in &mut self.failovers {
            failover.forget(peer);
        }
        let outstanding = route.table.len();
        tracing::debug!(attachment = ?route.attachment, outstanding, "left a scheduler");
        if outstanding > 0 {
            self.failover_count += 1;
        }
        // Even with nothing outstanding, workers may be keeping outcomes that only a close frees.
        if outstanding > 0 || (route.has_had_outcomes() && !route.leaving) {
            self.failovers.push(Failover::new(route));
            self.selection.has_changed = true;
        }
    }

    pub(super) fn await_scheduler(&mut self, now: Time) {
        (self.cut_off_at, self.give_up_at) = (now, Some(now + OUTAGE));
    }

    /// Leaves a scheduler that is draining or has no workers, if that holds anything up, and one that is
    /// spare once it is idle.
    pub(super) fn leave_unusable(&mut self, now: Time, out: &mut Outbox) {
        if !self.has_unusable {
            return;
        }
        self.has_unusable = !self.routes.values().all(Route::is_usable);
        loop {
            let Some(peer) = self.peers().find(|&peer| self.should_leave(peer)) else { break };
            if self.depends_on(peer) {
                out.hang_up(peer);
            } else {
                // The scheduler hangs up in answer. If the client did, its last acknowledgement could
                // be lost, and workers would keep those outcomes for the whole grace period.
                out.send(peer, FromClient::Close(self.routes[peer].attachment));
                self.routes[peer].leaving = true;
            }
            self.detach(now, peer, out);
        }
    }

    fn should_leave(&self, peer: Peer) -> bool {
        let route = &self.routes[peer];
        if route.is_usable() || self.backlog.values.holders.rely_on(peer) {
            return false;
        }
        if !self.depends_on(peer) {
            let needs_adopter = self.failovers.iter().any(Failover::lacks_adopter);
            return (route.leaving || route.is_spare) && route.ack_at.is_none() && !needs_adopter;
        }
        // It may be the only scheduler that saw a worker leave with nothing in hand.
        let is_adopting = self.failovers.iter().any(|failover| failover.awaits_answer_of(peer));
        if (route.leaving && is_adopting) || (!route.leaving && route.heard() > 0) {
            return false;
        }
        // An adopter that was left for another cell would be chosen again as soon as it was back.
        let may_leave_cell = !self.failovers.iter().any(|failover| failover.is_adopted_by(peer));
        let is_successor = |other: &Route| {
            let has_any = || route.roster.is_empty() || other.reaches(route.roster.keys()) > 0;
            let has_its_workers = other.cell == route.cell || (may_leave_cell && has_any());
            // One that lacked a worker would have to report tasks lost.
            other.is_usable() && has_its_workers && other.reaches_all_of(route)
        };
        self.routes.values().any(is_successor)
    }

    /// Closes the failovers that are over, and finds adopters for those that need any.
    pub(super) fn tend_failovers(&mut self, now: Time, out: &mut Outbox) {
        for failover in self.failovers.extract_if(.., |failover| failover.is_over()) {
            failover.adopters().for_each(|it| out.send(it, FromClient::Close(failover.attachment)));
            self.selection.has_changed = true;
        }
        let may_be_better = std::mem::take(&mut self.have_routes_changed) && self.has_cells;
        for index in 0..self.failovers.len() {
            let failover = &self.failovers[index];
            if !failover.lacks_adopter() && !may_be_better {
                continue;
            }
            let best = failover.groups.iter().map(|group| self.best_adopter(failover, group));
            let Some(best) = best.collect::<Option<Vec<_>>>() else { continue };
            let should_move = |(group, &best): (&Group, &Peer)| match group.adopter {
                Some(adopter) if failover.is_concluded_at(adopter) => false,
                Some(adopter) => {
                    let [present, best] = [adopter, best].map(|peer| &self.routes[peer]);
                    best.cell != present.cell && fitness(best, group) > fitness(present, group)
                }
                None => true,
            };
            if failover.groups.iter().zip(&best).any(should_move) {
                let routes: Vec<_> = best.iter().map(|&peer| &self.routes[peer]).collect();
                self.failovers[index].entrust(now, &routes, &mut self.backlog, out);
            }
        }
    }

    fn best_adopter(&self, failover: &Failover, group: &Group) -> Option<Peer> {
        let has_room = |route: &&Route| {
            let adopted = self.failovers.iter().filter(|it| it.is_adopted_by(route.peer));
            failover.is_adopted_by(route.peer) || adopted.count() < limits::ADOPTIONS
        };
        let willing = self.cells.iter().flat_map(|cell| {
            // Tasks that nobody adopts can hold the slots that a drain is waiting for.
            let all_are_leaving = cell.routes(&self.routes).all(|route| route.leaving);
            cell.routes(&self.routes).filter(move |route| !route.leaving || all_are_leaving)
        });
        let best = willing
            .filter(|route| route.has_roster())
            .filter(has_room)
            .max_by_key(|route| fitness(route, group));
        best.map(|route| route.peer)
    }

    /// Keeps tasks from waiting for ever, and unannounced, on a fleet that is empty or gone.
    pub(super) fn cope_without_workers(&mut self, now: Time) {
        if self.give_up_at.take_if(|at| *at <= now).is_some() {
            self.wait_longer_or_give_up(now);
        }
        // A draining scheduler's workers are still there for its successor.
        let hopeful = |route: &Route| !route.roster.is_empty() || !route.has_roster();
        let is_hopeless = self.give_up_at.is_none() && !self.routes.values().any(hopeful);
        if is_hopeless && !(self.has_cells && self.may_have_worker(now, &None)) {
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

/// How well a route would do for fencing a group. The best hears most of it, or else is of the cell
/// that the group is to move to.
fn fitness<'a>(route: &'a Route, group: &Group) -> impl Ord + use<'a> {
    (route.reaches(&group.workers), Reverse(route.cell.place_from(&group.home)))
}
