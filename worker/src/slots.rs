//! The slots, the tasks in them, and their timeouts.

use std::cmp::Reverse;
use std::collections::BTreeSet;

use slab::Slab;
use spadger_protocol::{Outcome, Priority, Span, Status, TaskId, Time, earliest};

use crate::held::Parcel;
use crate::lanes::{Lane, LaneKey, Lanes};
use crate::ledger::{Account, Book, Ledger};
use crate::{Counts, Ending, Executor, Start, Ticket};

#[derive(Debug)]
pub(crate) struct Slots<E> {
    executor: E,
    capacity: u64,
    used: u64,
    /// Those of `used` whose tasks have been preempted, and have yet to end.
    yielding: u64,
    running: Slab<Running>,
    timeouts: BTreeSet<(Time, Ticket)>,
    /// Output that its account had no room for, in order. Its tasks still have their slots.
    stalled: Vec<(Ticket, Ending)>,
    /// What a lane is charged for a task that is shorter than this.
    pub(crate) least_cost: Span,
    pub(crate) counts: Option<Box<Counts>>,
}

#[derive(Clone, Copy, Debug)]
struct Running {
    account: Account,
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
        let (used, yielding, running, timeouts, stalled, least_cost, counts) = Default::default();
        Self {
            executor,
            capacity: capacity.into(),
            used,
            yielding,
            running,
            timeouts,
            stalled,
            least_cost,
            counts,
        }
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

    /// Starts up to `most` of the parcel's tasks, leaving `kept` slots free. Returns how many of
    /// them are over already.
    #[inline]
    pub(crate) fn start(
        &mut self,
        now: Time,
        parcel: &mut Parcel,
        (most, kept): (usize, u64),
        lane: &mut Lane,
        book: &mut Book,
    ) -> u32 {
        let Parcel { account, ref class, arrived, ref mut tasks } = *parcel;
        let before = tasks.len();
        let (task_slots, left, mut ended) =
            (u64::from(class.slots()), tasks.len().saturating_sub(most), 0);
        while self.free() >= kept + task_slots
            && tasks.len() > left
            && let Some(task) = tasks.pop_front()
        {
            let (id, ticket) = (task.id, Ticket(self.running.vacant_key()));
            match self.executor.start(now, ticket, task, class) {
                Start::Ended(ending) if book.has_room() => {
                    if let Some(counts) = &mut self.counts {
                        counts.ended.count(ending.status, ending.ran * task_slots);
                    }
                    book.record(outcome(id, ending));
                    ended += 1;
                    continue;
                }
                Start::Ended(ending) => self.stalled.push((ticket, ending)),
                Start::Running => {}
            }
            let (timeout, preemptible) =
                (class.timeout.map(|limit| now + limit), class.preemptible.then_some(now));
            self.timeouts.extend(timeout.map(|at| (at, ticket)));
            self.running.insert(Running {
                account,
                id,
                lane: lane.key,
                task_slots: class.slots(),
                preemptible,
                timeout,
                stopped_as: None,
            });
            self.used += task_slots;
            lane.running += task_slots;
            lane.preemptible += preemptible.map_or(0, |_| task_slots);
        }
        if let Some(counts) = &mut self.counts {
            counts.waits.record(now - arrived, (before - tasks.len()) as u64);
        }
        lane.charge(self.least_cost * task_slots * ended.into());
        ended
    }

    /// Records what the tasks have to report, and returns how many ended.
    pub(crate) fn collect(&mut self, now: Time, ledger: &mut Ledger, lanes: &mut Lanes) -> u32 {
        let running = self.running.len();
        for (ticket, ending) in std::mem::take(&mut self.stalled) {
            self.record(ticket, ending, ledger, lanes);
        }
        // Endings come first, so that a late turn does not time out a task that finished in time.
        while let Some((ticket, ending)) = self.executor.poll(now).or_else(|| self.time_out(now)) {
            self.record(ticket, ending, ledger, lanes);
        }
        (running - self.running.len()) as u32
    }

    /// Stops the tasks that are out of time, and returns the first ending that comes of it.
    fn time_out(&mut self, now: Time) -> Option<(Ticket, Ending)> {
        while let Some(&(at, ticket)) = self.timeouts.first()
            && at <= now
        {
            self.timeouts.pop_first();
            self.running[ticket.0].stop(now, ticket, Status::TimedOut, &mut self.executor);
        }
        self.executor.poll(now)
    }

    fn record(
        &mut self,
        ticket: Ticket,
        mut ending: Ending,
        ledger: &mut Ledger,
        lanes: &mut Lanes,
    ) {
        let task = self.running[ticket.0];
        let book = ledger.book(task.account);
        if !book.has_room() {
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
        book.record(outcome(task.id, ending));
    }

    fn vacate(&mut self, ticket: Ticket, ran: Span, lane: &mut Lane) {
        let task = self.running.remove(ticket.0);
        if let Some(at) = task.timeout {
            self.timeouts.remove(&(at, ticket));
        }
        let task_slots = u64::from(task.task_slots);
        self.used -= task_slots;
        self.yielding -= if task.stopped_as == Some(Status::Preempted) { task_slots } else { 0 };
        lane.running -= task_slots;
        lane.preemptible -= task.preemptible.map_or(0, |_| task_slots);
        lane.charge((self.least_cost - ran) * task_slots);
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
            self.yielding += if task.stopped_as.is_none() { task.task_slots.into() } else { 0 };
            task.stop(now, Ticket(key), Status::Preempted, &mut self.executor);
        }
    }

    /// Cancels the running tasks of `account` that `doomed` picks.
    pub(crate) fn cancel(&mut self, now: Time, account: Account, doomed: impl Fn(TaskId) -> bool) {
        for (slot, task) in &mut self.running {
            if task.account == account && doomed(task.id) {
                task.stop(now, Ticket(slot), Status::Cancelled, &mut self.executor);
            }
        }
    }

    pub(crate) fn ids(&self, account: Account) -> impl Iterator<Item = TaskId> {
        self.running
            .iter()
            .filter(move |(_, task)| task.account == account)
            .map(|(_, task)| task.id)
    }

    pub(crate) fn deadline(&self) -> Option<Time> {
        earliest(self.executor.deadline(), self.timeouts.first().map(|&(at, _)| at))
    }
}

impl Running {
    fn stop(&mut self, now: Time, ticket: Ticket, status: Status, executor: &mut impl Executor) {
        if self.stopped_as.is_none() {
            self.stopped_as = Some(status);
            executor.stop(now, ticket);
        }
    }
}

#[inline]
fn outcome(id: TaskId, Ending { status, ran, output }: Ending) -> Outcome {
    Outcome { id, status, ran, output }
}
