//! What a client says for its [gangs](crate::gangs).

use spadger_core::{Span, Time};
use spadger_machine::Outbox;
use spadger_wire::{Class, FromClient};

use super::Client;
use super::routing::requirements;
use crate::Source;
use crate::gangs::{Fate, split_tag};
use crate::route::Route;
use crate::workers::ListedWorkers;

/// The gangs that gather at once. Others wait their turn, and cost no scheduler anything.
const MOST_GATHERING: usize = 64;
/// How soon `Go` is repeated, in case its scheduler has died.
const REPEAT_AFTER: Span = Span::millis(100);
/// The time between repeats, and between challenges, doubles up to this.
const LONGEST_INTERVAL: Span = Span::secs(1);
/// How long a gang keeps its holds without getting another, at least. It keeps them for half its age
/// if that is longer, so that it can gather among tasks of any length.
const HOLD_FOR: Span = Span::secs(10);

impl<S: Source> Client<S> {
    #[inline]
    pub(super) fn tend_gangs(&mut self, now: Time, out: &mut Outbox) {
        if self.backlog.gangs.is_empty() && self.backlog.gangs.unwanted.is_empty() {
            return;
        }
        while let Some(number) = self.backlog.gangs.next_due(now) {
            self.look_at_muster(now, number, out);
        }
        while !self.backlog.gangs.unwanted.is_empty() {
            let tags = self.backlog.gangs.unwanted.drain(..).map(|tag| tag..tag + 1).collect();
            self.cancel(now, &tags, out);
        }
        while self.may_muster()
            && let Some(task) = self.backlog.gangs.queue.pop_front()
        {
            let needs = requirements(&task.terms.class);
            let could_run = has_room_for(&self.workers, &task.terms.class);
            if !could_run && self.has_cells {
                self.selection.grow(now, &needs, f64::INFINITY, &mut self.rng);
            }
            if could_run || self.selection.connecting_until.is_none() {
                self.backlog.muster(now, task, could_run, self.is_capped);
            } else {
                self.backlog.postpone(now, task);
            }
        }
    }

    pub(super) fn gang_deadline(&self) -> Option<Time> {
        let gangs = &self.backlog.gangs;
        if !gangs.queue.is_empty() && self.may_muster() {
            Some(Time::ZERO)
        } else {
            gangs.deadline()
        }
    }

    /// How many more members of this one's gang the cell at `index` could hold, if it had no other task.
    pub(super) fn room_for_members(&mut self, tag: u64, index: usize) -> u32 {
        let cell = &self.cells[index];
        let Some(muster) = self.backlog.gangs.musters.get_mut(&split_tag(tag).0) else { return 0 };
        let (gang, needs) = (muster.gang(), &muster.task.terms.class.placement.needs);
        *muster.room.entry(cell.name.clone()).or_insert_with(|| {
            let workers = cell.widest().into_iter().flat_map(|it| self.routes[it].heard_workers());
            let profiles = workers.map(|(_, worker)| &**worker);
            gang.room_among(needs.as_ref().expect("a gang has needs"), profiles)
        })
    }

    fn may_muster(&self) -> bool {
        self.backlog.gangs.gathering.len() < MOST_GATHERING
            && self.routes.values().any(Route::is_usable)
    }

    fn look_at_muster(&mut self, now: Time, number: u64, out: &mut Outbox) {
        let gangs = &mut self.backlog.gangs;
        let age = gangs.age_of(now, &gangs.musters[&number].task.terms.class);
        let muster = gangs.musters.get_mut(&number).expect("only an open muster has a timer");
        let route_to = |worker| self.routes.values().find(|route| route.hears(&worker));
        let size = muster.gang().size;
        if muster.roll.meeting.is_none() && muster.holds().count() == size as usize {
            if muster.holds().any(|hold| route_to(hold.worker).is_none()) {
                return gangs.stop(number, Fate::Regather);
            }
            muster.rank_members();
            let slots = muster.task.terms.class.slots();
            self.backlog.source.held(now, muster.idle_time(now) * slots.into());
            muster.interval = REPEAT_AFTER / 2;
            gangs.gathering.remove(&number);
        }
        muster.interval = (muster.interval * 2).clamp(Span::millis(1), LONGEST_INTERVAL);
        if muster.roll.meeting.is_some() {
            let orders = muster.orders();
            let again = (!orders.is_empty()).then(|| now + muster.interval);
            for (worker, go) in orders {
                if let Some(route) = route_to(worker) {
                    out.send(route.peer, FromClient::Go { worker, go: go.into() });
                }
            }
            return gangs.look_at(number, again);
        }
        let is_overdue =
            muster.held_at.last().is_some_and(|&latest| now - latest >= HOLD_FOR.max(age / 2));
        // Workers may have left since it was mustered, and its holds would then only keep others out.
        if is_overdue || !has_room_for(&self.workers, &muster.task.terms.class) {
            return gangs.stop(number, Fate::Regather);
        }
        let (class, again) = (muster.task.terms.class.in_brief(), now + muster.interval);
        let has_holds = !muster.held_at.is_empty();
        // Without holds, it could only say what a senior gang of this client says too.
        let is_senior =
            |other: &u64| gangs.musters[other].task.terms.class.standing() < class.standing();
        if has_holds || !gangs.gathering.iter().any(is_senior) {
            for cell in &self.cells {
                let hears_most = || cell.routes(&self.routes).max_by_key(|route| route.heard());
                // Members go to the widest, which is their steward if they have one.
                if let Some(peer) = cell.widest().or_else(|| hears_most().map(|route| route.peer)) {
                    out.send(peer, FromClient::Challenge { class: class.clone(), has_holds });
                }
            }
        }
        gangs.look_at(number, Some(again));
    }
}

/// Whether these workers could run a gang of `class`, if they had no other task.
fn has_room_for(workers: &ListedWorkers, class: &Class) -> bool {
    let profiles = workers.iter().map(|(_, worker)| &**worker);
    class.placement.needs.as_ref().is_some_and(|needs| needs.are_met_by(profiles))
}
