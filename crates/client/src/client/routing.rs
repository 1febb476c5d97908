//! Which cell each task goes to.
//!
//! It goes to the least loaded of the cells that could run it. A cell's *load* is the client's own tasks
//! there, over its capacity for this kind of task, and the share of its slots that other clients want.
//! That share counts only up to 1, so on a full fleet a client spreads its tasks over all its cells,
//! and has its fair share of each.
//!
//! A gang's member goes to a cell that could hold it beside the members that it has been sent, if there
//! is one. Elsewhere, it would wait for the room of the others.

use std::sync::Arc;

use rand::RngExt;
use spadger_core::Time;
use spadger_machine::{Outbox, Peer};
use spadger_wire::{Abilities, CellName, Class, FromClient, Needs};

use super::Client;
use crate::Source;
use crate::backlog::Next;
use crate::cell::{Capacity, Cell, CellLoad};
use crate::gangs::is_member;
use crate::route::{Quota, Route};

/// Tasks sent in one turn, before the next scheduler gets its own. More saves packets under a heavy
/// load; fewer spreads a burst more evenly, and keeps outcomes and heartbeats waiting less.
const TASKS_PER_TURN: usize = 4096;
/// The cells that are compared for each choice.
const COMPARED: usize = 16;
/// The load of the best cell, from which a client looks for more cells.
const NEARLY_FULL: f64 = 0.9;

/// Where the next tasks go.
enum Destination {
    Route(Peer, Quota),
    /// Nowhere yet, and those behind them wait too.
    Blocked,
    /// Nowhere for a while, since the only workers for them are out of reach.
    Postponed,
}

/// A cell that could run the next task.
#[derive(Clone, Copy)]
struct Candidate {
    index: usize,
    capacity: u64,
    load: f64,
    own: u64,
    /// Whether it has room, and a worker that the task prefers.
    is_preferred: bool,
    /// How many more it could hold, if the task is a gang's member.
    members: Option<u32>,
}

impl<S: Source> Client<S> {
    /// Sends jobs to the schedulers by turns, for as long as one has credit.
    pub(super) fn submit(&mut self, now: Time, out: &mut Outbox) {
        self.is_blocked = false;
        let mut sent = 0;
        while sent < TASKS_PER_TURN
            && self.routes.values().any(Route::has_credit)
            && let Some(next) = self.backlog.peek(now)
        {
            let destination = if self.has_cells {
                self.choose_cell(now, &next, sent)
            } else {
                self.turn_in(0, &next.class, Quota::ANY)
            };
            match destination {
                Destination::Route(peer, quota) => {
                    let quota = Quota { enough: TASKS_PER_TURN - sent, ..quota };
                    let route = &mut self.routes[peer];
                    let count = route.submit(now, quota, &mut self.backlog, &mut self.scratch, out);
                    if is_member(next.tag) {
                        self.backlog.gangs.note_sent(next.tag, &route.cell, count as u32);
                    }
                    sent += count;
                }
                Destination::Blocked => return self.is_blocked = true,
                Destination::Postponed => self.backlog.postpone_next(now),
            }
        }
    }

    /// The next route of the cell at `index`.
    #[inline]
    fn turn_in(&mut self, index: usize, class: &Class, quota: Quota) -> Destination {
        self.review_cell(index);
        match self.cells[index].take_turn(&self.routes, class, self.is_capped) {
            Some(peer) => Destination::Route(peer, quota),
            None => Destination::Blocked,
        }
    }

    /// A fleet of one cell has two schedulers favoured, since with one that scheduler's pause would
    /// stall all of the client's work.
    #[inline]
    pub(super) fn review_cell(&mut self, index: usize) {
        let least = if self.cells.len() > 1 { 1 } else { 2 };
        self.cells[index].review(&mut self.routes, least);
    }

    pub(super) fn capacity(
        &mut self,
        now: Time,
        index: usize,
        needs: &Option<Arc<Needs>>,
    ) -> Capacity {
        self.review_cell(index);
        self.cells[index].capacity(now, needs, &self.routes, &self.backlog.suspects)
    }

    /// Decides for the `next` task, once so many have been `sent` in this turn.
    fn choose_cell(&mut self, now: Time, next: &Next, sent: usize) -> Destination {
        let class = &next.class;
        let needs = &requirements(class);
        if let Some(peer) = self.take_trial(needs) {
            return Destination::Route(peer, Quota::at_most(1));
        }
        // A shun counts only while some other worker could run the task.
        let best = self
            .best_cell(now, next, needs, usable_by(class))
            .or_else(|| self.best_cell(now, next, needs, |capacity| capacity.all));
        let Some(Candidate { index, capacity, load, own, members, .. }) = best else {
            self.selection.grow(now, needs, f64::INFINITY, &mut self.rng);
            return self.do_without_cell(now, class, needs);
        };
        if load >= NEARLY_FULL {
            // A job that could fill its cells by itself has a share of the full ones too.
            let below = if own >= capacity { f64::INFINITY } else { NEARLY_FULL };
            self.selection.grow(now, needs, below, &mut self.rng);
        }
        if load >= 1.0 && self.selection.connecting_until.is_some() {
            return Destination::Blocked;
        }
        // Half of the room leaves some for other clients. In a backlog or a flood, batches grow with it.
        let room = ((1.0 - load) * capacity as f64 / 2.0).ceil() as usize;
        let backlog = own.saturating_sub(capacity) as usize;
        let most =
            room.max(backlog.max(sent) / 8).min(members.map_or(usize::MAX, |it| it as usize));
        self.turn_in(index, class, Quota::at_most(most.max(1)))
    }

    /// The best of a few cells that have some `capacity`. One that has credit beats any that has none.
    fn best_cell(
        &mut self,
        now: Time,
        Next { class, tag, .. }: &Next,
        needs: &Option<Arc<Needs>>,
        capacity: fn(Capacity) -> u64,
    ) -> Option<Candidate> {
        let (cells, mut compared) = (self.cells.len(), 0);
        let first = self.rng.random_range(0..cells);
        let mut best: Option<Candidate> = None;
        for index in (first..cells).chain(0..first) {
            let capacity = capacity(self.capacity(now, index, needs));
            if capacity == 0 {
                continue;
            }
            let members = is_member(*tag).then(|| self.room_for_members(*tag, index));
            let cell = &mut self.cells[index];
            let CellLoad { own, others } = cell.load(&self.routes);
            let has_credit = cell.routes(&self.routes).any(Route::has_credit);
            let load =
                if has_credit { own as f64 / capacity as f64 + others } else { f64::INFINITY };
            let is_preferred = load < 1.0
                && class
                    .preference()
                    .is_some_and(|it| cell.has_any_of(&it.preferred, &self.routes));
            let rank = |it: Candidate| {
                (it.members == Some(0), !it.is_preferred, it.load, std::cmp::Reverse(it.capacity))
            };
            let candidate = Candidate { index, capacity, load, own, is_preferred, members };
            if best.is_none_or(|best| rank(candidate) < rank(best)) {
                best = Some(candidate);
            }
            compared +=
                usize::from(has_credit && class.preference().is_none() && members != Some(0));
            if compared == COMPARED {
                break;
            }
        }
        best
    }

    /// Decides for a task that none of the connected cells can run now.
    fn do_without_cell(
        &mut self,
        now: Time,
        class: &Class,
        needs: &Option<Arc<Needs>>,
    ) -> Destination {
        if self.selection.connecting_until.is_some() || needs.is_none() {
            return Destination::Blocked;
        } else if self.may_have_worker(now, needs) {
            return Destination::Postponed;
        }
        // A scheduler has the last word. It turns the task away, unless a worker has just joined.
        let has_credit =
            |index: &usize| self.cells[*index].routes(&self.routes).any(Route::has_credit);
        let first = self.rng.random_range(0..self.cells.len());
        match (first..self.cells.len()).chain(0..first).find(has_credit) {
            Some(index) => self.turn_in(index, class, Quota::at_most(usize::MAX)),
            None => Destination::Blocked,
        }
    }

    /// Whether a cell that has not turned such tasks away has a worker for them, or may have.
    pub(super) fn may_have_worker(&self, now: Time, needs: &Option<Arc<Needs>>) -> bool {
        let has_worker = |route: &Route| {
            route
                .roster
                .values()
                .any(|worker| needs.as_ref().is_none_or(|needs| worker.meets(needs)))
        };
        let mut willing = self.cells.iter().filter(|cell| !cell.refuses(now, needs));
        let needed = Abilities::needed_for(needs.as_deref());
        let mut unseen =
            self.selection.listed().iter().filter(|cell| !self.has_roster_of(&cell.name));
        willing.any(|cell| cell.routes(&self.routes).any(has_worker))
            || unseen.any(|cell| cell.summary.abilities.may_include(&needed))
            || self.selection.connecting_until.is_some()
    }

    /// Has the client use more cells, if it has a task and none of its own can take any.
    pub(super) fn look_for_workers(&mut self, now: Time) {
        let is_stuck = self.selection.is_partial() && !self.routes.values().any(Route::is_usable);
        if is_stuck
            && (self.outstanding() > 0
                || self.backlog.peek(now).is_some()
                || !self.backlog.gangs.queue.is_empty())
        {
            self.selection.grow(now, &None, f64::INFINITY, &mut self.rng);
        }
    }

    /// The route of a shunned worker that is due a trial, if it could run the next task. Its cell
    /// may have no other worker, and so be sent no task otherwise.
    fn take_trial(&mut self, needs: &Option<Arc<Needs>>) -> Option<Peer> {
        let &(peer, worker) = self.trials.last()?;
        self.trials.pop();
        let route = self.routes.get(peer).filter(|route| route.has_credit())?;
        let worker = route.roster.get(&worker)?;
        needs.as_ref().is_none_or(|needs| worker.meets(needs)).then_some(peer)
    }

    pub(super) fn find_cell(&self, name: &CellName) -> Result<usize, usize> {
        self.cells.binary_search_by_key(&name, |cell| &cell.name)
    }

    /// Whether there may be cells whose workers it does not know. After a pause, it must learn them again.
    #[inline]
    pub(super) fn has_unseen_cells(&self) -> bool {
        let has_roster = |cell: &Cell| cell.routes(&self.routes).any(Route::has_roster);
        let listed = self.selection.listed().len();
        self.selection.is_partial()
            || (listed > 1 && (self.cells.len() < listed || !self.cells.iter().all(has_roster)))
    }

    pub(super) fn has_roster_of(&self, name: &CellName) -> bool {
        self.find_cell(name)
            .is_ok_and(|index| self.cells[index].routes(&self.routes).any(Route::has_roster))
    }

    /// Begins to choose among cells, once the fleet turns out to have several.
    pub(super) fn notice_cells(&mut self, now: Time, out: &mut Outbox) {
        if !std::mem::replace(&mut self.has_cells, true) {
            self.selection.expect_cells(now);
            self.routes.iter().for_each(|(peer, _)| out.send(peer, FromClient::Compare));
        }
    }

    /// Keeps the link layer told of the cells that are chosen, and of those that failovers need.
    pub(super) fn tend_selection(&mut self, now: Time, out: &mut Outbox) {
        if self.selection.shrink_at.is_some_and(|at| at <= now) {
            let tasks = self.outstanding() as u64;
            let needs_all = !self.seeks.is_empty() || !self.backlog.values.holders.is_empty();
            let Self { cells, routes, selection, .. } = self;
            selection.shrink(now, |kept| {
                let kept = cells.iter().filter(|cell| kept.contains(&cell.name));
                let widest =
                    kept.filter_map(|cell| cell.routes(routes).max_by_key(|it| it.heard()));
                let slots =
                    widest.flat_map(Route::heard_workers).map(|(_, it)| u64::from(it.slots));
                !needs_all && 2 * tasks <= slots.sum()
            });
        }
        if std::mem::take(&mut self.selection.has_changed) && !self.selection.listed().is_empty() {
            let homes = self.failovers.iter().flat_map(|failover| failover.homes());
            let nearby =
                homes.flat_map(|home| [home].into_iter().chain(self.selection.successor(home)));
            let mut cells: Vec<_> = self.selection.chosen().iter().chain(nearby).cloned().collect();
            cells.sort_unstable();
            cells.dedup();
            if cells != self.named_cells {
                out.use_cells(cells.clone());
                self.named_cells = cells;
            }
        }
    }

    /// Stops waiting for cells, once they have all answered or the time is up.
    pub(super) fn finish_connecting(&mut self, now: Time) {
        let Some(until) = self.selection.connecting_until else { return };
        let chosen = self.selection.chosen();
        if until <= now
            || (!chosen.is_empty() && chosen.iter().all(|cell| self.has_roster_of(cell)))
        {
            self.selection.connecting_until = None;
            self.seeks.note_change();
        }
    }
}

/// The part of a cell's capacity that tasks of `class` use. A gang may need the shunned workers too.
pub(super) fn usable_by(class: &Class) -> fn(Capacity) -> u64 {
    if class.gang().is_some() { |capacity| capacity.all } else { |capacity| capacity.in_use }
}

/// What a worker must have to run tasks of `class`, without what they only prefer.
pub(super) fn requirements(class: &Class) -> Option<Arc<Needs>> {
    match (class.preference(), class.gang()) {
        (_, Some(_)) => class.without_preference().with_needs(|it| it.gang = None).placement.needs,
        (Some(_), None) => class.without_preference().placement.needs,
        (None, None) => class.placement.needs.clone(),
    }
}
