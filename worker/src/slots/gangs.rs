//! Holding the members of [gangs](spadger_wire::Gang) until their client says that all are held.
//!
//! A member that is held counts as running: it has its slots and resources, and a fence names it. But
//! its executor has yet to hear of it, and its timeout has not begun.

use spadger_core::{Span, TenantId, Time};
use spadger_wire::{Class, Go, HoldNote, Outcome, Status, Task, task_io};

use super::{RunningTask, Slots};
use crate::lanes::{LaneKey, Lanes};
use crate::ledger::{AccountKey, Ledger};
use crate::resources::Demand;
use crate::{Allocation, Ending, Executor, Membership, Start, Ticket};

#[derive(Debug)]
pub(super) struct Hold {
    task: Task,
    class: Class,
    given: Vec<Allocation>,
    /// What its client has been told.
    told: Option<HoldNote>,
    is_wanted: bool,
}

impl<E: Executor> Slots<E> {
    pub(super) fn hold(
        &mut self,
        ticket: Ticket,
        task: Task,
        class: &Class,
        given: Vec<Allocation>,
    ) {
        let hold = Hold { task, class: class.clone(), given, told: None, is_wanted: false };
        self.holds.insert(ticket, hold);
    }

    pub(crate) fn held_classes(&self) -> impl Iterator<Item = &Class> {
        self.holds.values().map(|hold| &hold.class)
    }

    /// Starts the members of `go` that are still held.
    pub(crate) fn go(
        &mut self,
        now: Time,
        account: AccountKey,
        go: &Go,
        ledger: &mut Ledger,
        lanes: &mut Lanes,
    ) {
        let rank_of = |task: &RunningTask| {
            let member = go.members.iter().find(|&&(id, _)| id == task.id)?;
            (task.account == account && task.stopped_as.is_none()).then_some(member.1)
        };
        let named = self.holds.keys().filter_map(|&it| Some((it, rank_of(&self.running[it])?)));
        for (ticket, rank) in named.collect::<Vec<_>>() {
            let Hold { task, class, given, .. } =
                self.holds.remove(&ticket).expect("it was just seen");
            let running = &mut self.running[ticket];
            let (lane, slots) = (&mut lanes[running.lane], u64::from(running.task_slots));
            lane.held -= slots;
            lane.charge((now - running.started) * slots);
            (running.is_held, running.started) = (false, now);
            running.timeout = class.attempt.timeout.map(|limit| now + limit);
            self.timeouts.extend(running.timeout.map(|at| (at, ticket)));
            tell(running, HoldNote::Started, ledger);
            let tenant = running.lane.tenant();
            let member = Membership { rank, hosts: &go.hosts, port: go.port, tenant, given };
            if let Start::Ended(ending) =
                self.executor.start_member(now, ticket, task, &class, member)
            {
                self.stalled.push((ticket, ending));
            }
        }
    }

    /// Wants the room of the gangs that are junior to one of `class`, if a member of that, which takes
    /// `demand`, would then fit. Returns whether there are any.
    pub(crate) fn challenge(&mut self, class: &Class, demand: &Demand) -> bool {
        let is_junior = |hold: &Hold| hold.class.standing() > class.standing();
        let juniors = self.holds.iter().filter(|(_, hold)| is_junior(hold));
        let (mut slots, mut free) = (self.free(), self.resources.free.clone());
        for (ticket, hold) in juniors {
            slots += u64::from(hold.class.slots());
            self.holdings.get(ticket).into_iter().for_each(|holding| free.give_back(holding));
        }
        let helps = slots > self.free() && slots >= demand.slots.into() && free.fits(demand);
        self.holds.values_mut().for_each(|hold| hold.is_wanted |= helps && is_junior(hold));
        helps
    }

    /// Wants the holds in the lanes that `gives_way` picks, if a task of so many `slots` and this `demand`
    /// could not start beside them even once all that runs has ended.
    pub(crate) fn want_holds_for(
        &mut self,
        slots: u64,
        demand: Option<&Demand>,
        gives_way: impl Fn(LaneKey) -> bool,
    ) {
        let is_picked =
            |ticket: Ticket| self.running[ticket].is_held && gives_way(self.running[ticket].lane);
        let picked = self.holds.iter().filter(|&(&ticket, _)| is_picked(ticket));
        let held: u64 = picked.map(|(_, hold)| u64::from(hold.class.slots())).sum();
        let mut free = self.resources.free.clone();
        for (_, holding) in self.holdings.iter().filter(|&(&ticket, _)| !is_picked(ticket)) {
            free.give_back(holding);
        }
        self.gpu_loan.holding().into_iter().for_each(|gpus| free.give_back(gpus));
        if held + slots > self.capacity || demand.is_some_and(|demand| !free.fits(demand)) {
            self.holds.iter_mut().for_each(|(&ticket, hold)| hold.is_wanted |= is_picked(ticket));
        }
    }

    /// Wants every hold, unless some task is running.
    pub(crate) fn want_holds_if_idle(&mut self) {
        let is_idle = self.running_tasks() == self.holds.len();
        self.holds.values_mut().for_each(|hold| hold.is_wanted |= is_idle);
    }

    pub(crate) fn holds_member_of(&self, class: &Class) -> bool {
        self.holds.values().any(|hold| hold.class.standing() == class.standing())
    }

    /// Wants the holds of a tenant's own junior gangs, which may have the rest of its quota.
    pub(crate) fn challenge_within(&mut self, tenant: TenantId, class: &Class) {
        for (&ticket, hold) in &mut self.holds {
            hold.is_wanted |= self.running[ticket].lane.tenant() == tenant
                && hold.class.standing() > class.standing();
        }
    }

    /// Tells clients what has become of their holds. A worker that `is_leaving` wants them all gone.
    #[inline]
    pub(crate) fn report_holds(&mut self, is_leaving: bool, ledger: &mut Ledger) {
        for (&ticket, hold) in &mut self.holds {
            let note = match hold.told {
                _ if hold.is_wanted || is_leaving => HoldNote::Wanted,
                None => HoldNote::Ready { port: self.executor.spare_port() },
                Some(told) => told,
            };
            if hold.told.replace(note) != Some(note) {
                tell(&self.running[ticket], note, ledger);
            }
        }
    }

    /// Ends the members that were stopped while they were held.
    #[inline]
    pub(super) fn end_stopped_holds(&mut self) {
        if self.has_stopped_holds() {
            let stopped = self.holds.extract_if(.., |&it, _| self.running[it].stopped_as.is_some());
            let ending = |(ticket, _)| (ticket, Ending::silent(Status::Cancelled, Span::ZERO));
            self.stalled.extend(stopped.map(ending));
        }
    }

    #[inline]
    pub(super) fn has_stopped_holds(&self) -> bool {
        self.holds.keys().any(|&ticket| self.running[ticket].stopped_as.is_some())
    }
}

fn tell(member: &RunningTask, note: HoldNote, ledger: &mut Ledger) {
    let output = task_io::encode(&note);
    ledger
        .account(member.account)
        .record(Outcome { output, ..Outcome::bare(member.id, Status::Held) });
}
