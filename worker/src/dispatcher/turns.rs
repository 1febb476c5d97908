//! Giving free slots to what waits: starting tasks, asking for more, and handing back the rest.
//!
//! Work passes through a lane in these stages:
//!
//! ```text
//! reservation ──its turn──▶ asked ──grant──▶ prefetched ──a slot──▶ running
//! pinned (bound early) ──its turn, and a free slot────────────────▶ running
//! ```
//!
//! - Reservations and pinned tasks are *queued*: they wait for their lane's turn. Asks and prefetched
//!   tasks are *admitted*: they have had it, and count against the worker's room.
//! - *Room* is the free slots, plus those that could be preempted, plus the prefetch depth, less what
//!   is admitted at the same priority or above. The worker asks only for what it has room for.
//! - Nothing overtakes the task whose turn it is. So a wide one gathers its slots as they come
//!   free, however many narrow ones are behind it. One that lacks a resource [may be passed](crate::dispatcher::backfill).
//! - A task that has waited too long is handed back, unless it was bound early.
//!
//! For example, a worker with 4 slots runs 3 tasks, and has a prefetch depth of 1. Five reservations
//! arrive, so it asks for 2. When they are granted, one starts and one is prefetched. That one starts
//! in the next free slot, and the worker asks for another.

use spadger_core::Time;
use spadger_machine::Outbox;
use spadger_wire::{FromWorker, Lead, Message, Priority, Probe, limits};

use super::{Dispatcher, Service};
use crate::Executor;
use crate::lanes::{Lane, LaneKey, LaneTurn, WhichQueue};
use crate::ledger::Ledger;
use crate::reservations::{Reservations, WaitingProbe};
use crate::slots::Quota;

impl<E: Executor> Dispatcher<E> {
    /// Starts prefetched tasks, the highest priority and then the oldest first.
    pub(super) fn start_prefetched(&mut self, now: Time, ledger: &mut Ledger) {
        if self.is_draining {
            return;
        }
        while let Some(key) = self.lanes.next_prefetched() {
            let keep_free = self.lanes.claimed_above(key.priority());
            let quota = Quota { most_tasks: usize::MAX, keep_free };
            if self.start(now, key, WhichQueue::Prefetched, quota, ledger) == Service::Blocked {
                break;
            }
        }
    }

    /// Gives the lanes their turns, for as long as there is room.
    pub(super) fn serve_lanes(&mut self, now: Time, ledger: &mut Ledger, out: &mut Outbox) {
        while self.serve_next(now, ledger, out) == Service::Served {}
        // If nothing has acted on a closed auction, its slot has gone another way.
        self.auction.take_if(|auction| !auction.is_open(now));
    }

    #[inline]
    fn serve_next(&mut self, now: Time, ledger: &mut Ledger, out: &mut Outbox) -> Service {
        if !self.lanes.have_demands() {
            let turn = self.lanes.next_turn(|| self.pace.horizon());
            return self.serve(now, turn, ledger, out);
        }
        let turn = self.next_turn_with_resources();
        if self.serve_and_note(now, turn, ledger, out) == Service::Served {
            return Service::Served;
        }
        // An auction's slot is spoken for.
        match self.auction.is_none().then(|| self.next_backfill()).flatten() {
            None => Service::Blocked,
            backfill => self.serve_and_note(now, backfill, ledger, out),
        }
    }

    fn serve_and_note(
        &mut self,
        now: Time,
        turn: Option<LaneTurn>,
        ledger: &mut Ledger,
        out: &mut Outbox,
    ) -> Service {
        let progress = self.serve(now, turn, ledger, out);
        if let (Some(turn), Service::Served) = (turn, progress) {
            self.lanes.note_served(turn.lane);
        }
        progress
    }

    #[inline]
    fn serve(
        &mut self,
        now: Time,
        turn: Option<LaneTurn>,
        ledger: &mut Ledger,
        out: &mut Outbox,
    ) -> Service {
        match turn {
            Some(turn) if self.lanes[turn.lane].pinned.slots() > 0 => {
                self.start_pinned(now, turn, ledger)
            }
            Some(turn) if self.is_for_auction(now, turn.lane) => self.hold_auction(now, turn, out),
            Some(turn) => self.ask(now, turn, out),
            None => Service::Blocked,
        }
    }

    fn start_pinned(&mut self, now: Time, turn: LaneTurn, ledger: &mut Ledger) -> Service {
        let quota = Quota {
            most_tasks: if turn.is_contested || self.lanes[turn.lane].demand.is_some() {
                1
            } else {
                usize::MAX
            },
            keep_free: self.lanes.sum(|other| other >= turn.lane.priority(), Lane::admitted),
        };
        self.start(now, turn.lane, WhichQueue::Pinned, quota, ledger)
    }

    /// Starts tasks from a lane's oldest grant. If slots run out, it preempts for those that wait.
    fn start(
        &mut self,
        now: Time,
        key: LaneKey,
        queue: WhichQueue,
        quota: Quota,
        ledger: &mut Ledger,
    ) -> Service {
        self.review_gpu_loan();
        let lane = &mut self.lanes[key];
        let Some(mut grant) = lane.grants(queue).pop() else { return Service::Blocked };
        let allowed = grant.tasks.len().min(quota.most_tasks);
        let task_slots = u64::from(grant.class.slots());
        let account = ledger.account(grant.account);
        let started = self.slots.start(now, &mut grant, quota, lane, account);
        lane.grants(queue).put_back(grant);
        if started == allowed {
            return Service::Served;
        }

        let waiting = lane.grants(queue).slots();
        if let Some(demand) = lane.demand.clone() {
            self.slots.preempt_for_resources(now, key.priority(), &demand, &mut self.lanes);
        }
        let preemptible = self.preemptible_for(key.priority());
        if preemptible > 0 {
            let obtainable = self.slots.free() + self.slots.yielding() + preemptible;
            let usable = waiting.min(obtainable.saturating_sub(quota.keep_free));
            let for_whole_tasks = usable / task_slots * task_slots;
            if for_whole_tasks > 0 {
                let wanted = quota.keep_free + for_whole_tasks;
                self.slots.preempt(now, key.priority(), wanted, &mut self.lanes);
            }
        }
        Service::Blocked
    }

    /// Decides whether idle GPUs are lent to other tasks. Call it before any starts or is sent ahead.
    #[inline]
    pub(super) fn review_gpu_loan(&mut self) {
        let in_use = self.lanes.iter().filter(|lane| lane.is_waiting() || lane.running > 0);
        let standing_by = self.standbys.iter().map(|standby| &standby.request.demand);
        let demands = in_use.map(|lane| &lane.demand).chain(standing_by);
        self.slots.review_gpu_loan(demands.filter_map(Option::as_deref));
    }

    /// Asks for the tasks of the lane's oldest reservations, if there is room for any.
    pub(super) fn ask(&mut self, now: Time, turn: LaneTurn, out: &mut Outbox) -> Service {
        let Some(front) = self.lanes[turn.lane].reservations.front() else {
            return Service::Blocked;
        };
        let demand = self.lanes[turn.lane].demand.as_deref();
        let loading_room = self.loading_room(turn.lane.tenant(), front.data_owner, demand);
        if self.schedulers.is_overdue(front.scheduler) || loading_room == 0 {
            self.set_aside(turn.lane);
            return Service::Served;
        }
        let room = self.room(turn.lane.priority(), front.lead) / u64::from(front.task_slots);
        let room = room.min(loading_room.div_ceil(front.task_slots.into()));
        let lane = &mut self.lanes[turn.lane];
        let most = match lane.demand {
            // Its turn says only that one task has its resources.
            Some(_) => room.min(1),
            // The lanes are compared again before the rest is given out.
            None if turn.is_contested => room.div_ceil(2),
            None => room,
        };
        let Some(ask) = lane.reservations.pop(most as u32) else { return Service::Blocked };
        tracing::debug!(pool = ?ask.pool, count = ask.count, room, "asking");
        self.schedulers.ask(now, ask, lane);
        send_ask(ask, out);
        Service::Served
    }

    /// Takes the lane's oldest reservations out of the way of those behind them.
    fn set_aside(&mut self, key: LaneKey) {
        let lane = &mut self.lanes[key];
        let Some(front) = lane.reservations.pop(u32::MAX) else { return };
        let Reservations { scheduler, pool, count, task_slots, lead, flow, data_owner } = front;
        let claim = lane.claim(task_slots);
        let probe = Probe { lead, flow, data_owner, ..Probe::plain(pool, claim, count) };
        let request = WaitingProbe { probe, demand: lane.demand.clone() };
        match (&mut self.loader, data_owner) {
            (Some(loader), Some(owner)) if !self.schedulers.is_overdue(scheduler) => {
                loader.set_aside((claim.tenant, owner), scheduler, request);
            }
            _ => self.schedulers.set_aside(scheduler, request),
        }
    }

    /// How many more slots' worth of tasks the worker would ask for at this priority.
    pub(super) fn room(&self, priority: Priority, lead: Lead) -> u64 {
        let preemptible = self.preemptible_for(priority);
        let admitted = self.lanes.sum(|other| other >= priority, Lane::admitted);
        (self.slots.free() + preemptible + u64::from(self.pace.depth(lead)))
            .saturating_sub(admitted)
    }

    /// The slots whose tasks could be stopped for one of this priority.
    #[inline]
    fn preemptible_for(&self, priority: Priority) -> u64 {
        self.lanes.sum(|other| other < priority, |lane| lane.preemptible) + self.slots.evictable()
    }
}

/// Asks for one task each share a message, if they follow each other to one scheduler.
#[inline]
fn send_ask(Reservations { scheduler, pool, count, .. }: Reservations, out: &mut Outbox) {
    if count == 1
        && let Some(Message::FromWorker(last)) = out.last_for(scheduler)
    {
        match last {
            FromWorker::Asks(pools) if pools.len() < limits::BATCH => return pools.push(pool),
            &mut FromWorker::Ask { pool: first, count: 1 } => {
                *last = FromWorker::Asks(vec![first, pool]);
                return;
            }
            _ => {}
        }
    }
    out.send(scheduler, FromWorker::Ask { pool, count });
}
