//! The slots, the tasks in them, and their timeouts.

use std::cmp::Reverse;
use std::collections::BTreeSet;

use slab::Slab;
use spadger_protocol::{
    Class, Endings, Outcome, Priority, Span, Status, TaskId, Time, Waits, earliest,
};

use crate::grants::QueuedGrant;
use crate::lanes::{Lane, LaneKey, Lanes};
use crate::ledger::{Account, AccountKey, Ledger};
use crate::{Ending, Executor, Start, Ticket};

#[derive(Debug)]
pub(crate) struct Slots<E> {
    executor: E,
    capacity: u64,
    used: u64,
    /// Those of `used` whose tasks have been preempted, and have yet to end.
    yielding: u64,
    running: Slab<Running>,
    timeouts: BTreeSet<(Time, Ticket)>,
    /// Output that its account was too full for, in order. Its tasks still have their slots.
    stalled: Vec<(Ticket, Ending)>,
    /// Tasks that have ended since [`Slots::take_ended`].
    ended: u32,
    least_cost: Span,
    counts: Option<Box<Counts>>,
}

/// What a worker has done, for metrics.
#[derive(Clone, Debug, Default)]
pub struct Counts {
    /// The attempts that it has run.
    pub ended: Endings,
    /// How long they waited here for a slot.
    pub waits: Waits,
}

/// How far a lane may go in starting tasks.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Quota {
    pub(crate) most_tasks: usize,
    /// The slots that others have a prior claim to.
    pub(crate) keep_free: u64,
}

#[derive(Clone, Copy, Debug)]
struct Running {
    account: AccountKey,
    id: TaskId,
    lane: LaneKey,
    task_slots: u32,
    /// When it started, for as long as it may be preempted.
    preemptible: Option<Time>,
    timeout: Option<Time>,
    /// The status to report, once the task has been told to stop.
    stopped_as: Option<Status>,
}

impl<E: Executor> Slots<E> {
    pub(crate) fn new(capacity: u32, executor: E) -> Self {
        Self {
            executor,
            capacity: capacity.into(),
            used: 0,
            yielding: 0,
            running: Slab::new(),
            timeouts: BTreeSet::new(),
            stalled: Vec::new(),
            ended: 0,
            least_cost: Span::ZERO,
            counts: None,
        }
    }

    /// What has been done since this was first called.
    pub(crate) fn counts(&mut self) -> &Counts {
        self.counts.get_or_insert_default()
    }

    /// Sets what a lane is charged for a task that is shorter than that.
    pub(crate) fn set_least_cost(&mut self, least_cost: Span) {
        self.least_cost = least_cost;
    }

    /// How many tasks have ended since the last call.
    pub(crate) fn take_ended(&mut self) -> u32 {
        std::mem::take(&mut self.ended)
    }

    pub(crate) fn used(&self) -> u64 {
        self.used
    }

    pub(crate) fn free(&self) -> u64 {
        self.capacity - self.used
    }

    pub(crate) fn yielding(&self) -> u64 {
        self.yielding
    }

    /// Starts as many of the grant's tasks as the quota and the free slots allow. Returns how many.
    #[inline]
    pub(crate) fn start(
        &mut self,
        now: Time,
        grant: &mut QueuedGrant,
        quota: Quota,
        lane: &mut Lane,
        account: &mut Account,
    ) -> usize {
        let class = &grant.class;
        let task_slots = u64::from(class.slots());
        let mut started = 0;
        let mut ended_at_once = 0;
        while started < quota.most_tasks && self.free() >= quota.keep_free + task_slots {
            let Some(task) = grant.tasks.pop_front() else { break };
            started += 1;
            let id = task.id;
            let ticket = Ticket(self.running.vacant_key());
            match self.executor.start(now, ticket, task, class) {
                Start::Ended(ending) if !account.is_full() => {
                    if let Some(counts) = &mut self.counts {
                        counts.ended.count(ending.status, ending.ran * task_slots);
                    }
                    account.record(outcome(id, ending));
                    ended_at_once += 1;
                    continue;
                }
                Start::Ended(ending) => self.stalled.push((ticket, ending)),
                Start::Running => {}
            }
            self.occupy(Running::new(now, id, grant.account, lane.key, class), lane);
        }
        if let Some(counts) = &mut self.counts {
            counts.waits.record(now - grant.arrived, started as u64);
        }
        lane.charge(self.least_cost * task_slots * ended_at_once.into());
        self.ended += ended_at_once;
        started
    }

    fn occupy(&mut self, task: Running, lane: &mut Lane) {
        let ticket = Ticket(self.running.insert(task));
        if let Some(at) = task.timeout {
            self.timeouts.insert((at, ticket));
        }
        let task_slots = u64::from(task.task_slots);
        self.used += task_slots;
        lane.running += task_slots;
        if task.preemptible.is_some() {
            lane.preemptible += task_slots;
        }
    }

    fn vacate(&mut self, ticket: Ticket, ran: Span, lane: &mut Lane) {
        let task = self.running.remove(ticket.0);
        if let Some(at) = task.timeout {
            self.timeouts.remove(&(at, ticket));
        }
        let task_slots = u64::from(task.task_slots);
        self.used -= task_slots;
        if task.stopped_as == Some(Status::Preempted) {
            self.yielding -= task_slots;
        }
        lane.running -= task_slots;
        if task.preemptible.is_some() {
            lane.preemptible -= task_slots;
        }
        lane.charge((self.least_cost - ran) * task_slots);
        self.ended += 1;
    }

    /// Records what the running tasks have to report, and stops those that are out of time.
    pub(crate) fn collect(&mut self, now: Time, ledger: &mut Ledger, lanes: &mut Lanes) {
        for (ticket, ending) in std::mem::take(&mut self.stalled) {
            self.record(ticket, ending, ledger, lanes);
        }
        // Endings come first, so that a late turn does not time out a task that finished in time.
        self.poll(now, ledger, lanes);
        if self.time_out(now) {
            self.poll(now, ledger, lanes);
        }
    }

    #[inline]
    fn poll(&mut self, now: Time, ledger: &mut Ledger, lanes: &mut Lanes) {
        while let Some((ticket, ending)) = self.executor.poll(now) {
            self.record(ticket, ending, ledger, lanes);
        }
    }

    /// Stops the tasks that are out of time, and returns whether there were any.
    fn time_out(&mut self, now: Time) -> bool {
        let before = self.timeouts.len();
        while let Some(&(_, ticket)) = self.timeouts.first().filter(|&&(at, _)| at <= now) {
            self.timeouts.pop_first();
            self.running[ticket.0].stop(now, ticket, Status::TimedOut, &mut self.executor);
        }
        self.timeouts.len() < before
    }

    fn record(
        &mut self,
        ticket: Ticket,
        mut ending: Ending,
        ledger: &mut Ledger,
        lanes: &mut Lanes,
    ) {
        let task = self.running[ticket.0];
        let account = ledger.account(task.account);
        if account.is_full() {
            return self.stalled.push((ticket, ending));
        }
        if ending.status == Status::Running {
            self.executor.resume(ticket);
        } else {
            self.vacate(ticket, ending.ran, &mut lanes[task.lane]);
        }
        if ending.status == Status::Cancelled {
            ending.status = task.stopped_as.unwrap_or(Status::Cancelled);
        }
        if let Some(counts) = &mut self.counts {
            counts.ended.count(ending.status, ending.ran * task.task_slots.into());
        }
        account.record(outcome(task.id, ending));
    }

    /// Stops tasks below `priority` until `wanted` slots are free or about to be. The lowest
    /// priority goes first, and within it the task that has least to lose.
    pub(crate) fn preempt(
        &mut self,
        now: Time,
        priority: Priority,
        wanted: u64,
        lanes: &mut Lanes,
    ) {
        if self.free() + self.yielding >= wanted {
            return;
        }
        let rank = |(key, task): (usize, &Running)| {
            Some((task.lane.priority(), Reverse(task.preemptible?), key))
        };
        let mut victims: Vec<_> =
            self.running.iter().filter_map(rank).filter(|victim| victim.0 < priority).collect();
        victims.sort_unstable();
        for (.., key) in victims {
            if self.free() + self.yielding >= wanted {
                break;
            }
            let task = &mut self.running[key];
            task.preemptible = None;
            lanes[task.lane].preemptible -= u64::from(task.task_slots);
            if task.stopped_as.is_none() {
                self.yielding += u64::from(task.task_slots);
            }
            task.stop(now, Ticket(key), Status::Preempted, &mut self.executor);
        }
    }

    /// Cancels the running tasks of `account` that `unwanted` picks.
    pub(crate) fn cancel(
        &mut self,
        now: Time,
        account: AccountKey,
        unwanted: impl Fn(TaskId) -> bool,
    ) {
        for (slot, task) in &mut self.running {
            if task.account == account && unwanted(task.id) {
                task.stop(now, Ticket(slot), Status::Cancelled, &mut self.executor);
            }
        }
    }

    pub(crate) fn ids(&self, account: AccountKey) -> impl Iterator<Item = TaskId> {
        self.running
            .iter()
            .filter(move |(_, task)| task.account == account)
            .map(|(_, task)| task.id)
    }

    pub(crate) fn deadline(&self) -> Option<Time> {
        earliest(self.executor.deadline(), self.timeouts.first().map(|&(at, _)| at))
    }

    /// The account of each running task.
    pub(crate) fn accounts(&self) -> impl Iterator<Item = AccountKey> {
        self.running.iter().map(|(_, task)| task.account)
    }

    pub(crate) fn check_invariants(&self, lanes: &Lanes) {
        let slots_of = |counts: &dyn Fn(&Running) -> bool| -> u64 {
            let tasks = self.running.iter().filter(|(_, task)| counts(task));
            tasks.map(|(_, task)| u64::from(task.task_slots)).sum()
        };
        assert!(self.used <= self.capacity);
        assert_eq!(self.used, slots_of(&|_| true));
        assert_eq!(self.used, lanes.sum(|_| true, |lane| lane.running));
        assert_eq!(self.yielding, slots_of(&|task| task.stopped_as == Some(Status::Preempted)));
        for lane in lanes.iter() {
            assert_eq!(lane.running, slots_of(&|task| task.lane == lane.key));
            let is_preemptible =
                |task: &Running| task.lane == lane.key && task.preemptible.is_some();
            assert_eq!(lane.preemptible, slots_of(&is_preemptible));
        }
        for &(at, ticket) in &self.timeouts {
            assert_eq!(self.running[ticket.0].timeout, Some(at));
        }
    }
}

impl Running {
    #[inline]
    fn new(now: Time, id: TaskId, account: AccountKey, lane: LaneKey, class: &Class) -> Self {
        Self {
            account,
            id,
            lane,
            task_slots: class.slots(),
            preemptible: class.preemptible.then_some(now),
            timeout: class.timeout.map(|limit| now + limit),
            stopped_as: None,
        }
    }

    /// The first reason is the one that is reported. An executor may let a task that has timed out
    /// run on for time that was not its own, so a further reason is passed on too.
    fn stop(&mut self, now: Time, ticket: Ticket, status: Status, executor: &mut impl Executor) {
        if self.stopped_as.is_none_or(|first| first == Status::TimedOut) {
            tracing::debug!(task = ?self.id, ?status, "stopping");
            self.stopped_as.get_or_insert(status);
            executor.stop(now, ticket);
        }
    }
}

#[inline]
fn outcome(id: TaskId, Ending { status, ran, output }: Ending) -> Outcome {
    Outcome { id, status, ran, output }
}
