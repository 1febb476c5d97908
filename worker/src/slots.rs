//! The slots, the tasks in them, and their timeouts.

use std::collections::BTreeSet;

use slab::Slab;
use spadger_protocol::{Outcome, Span, Status, Task, TaskId, Time, earliest};

use crate::ledger::Account;
use crate::{Ending, Executor, Start, Ticket};

#[derive(Debug)]
pub(crate) struct Slots<E> {
    pub(crate) executor: E,
    capacity: u32,
    running: Slab<Running>,
    timeouts: BTreeSet<(Time, Ticket)>,
}

#[derive(Debug)]
struct Running {
    account: Account,
    id: TaskId,
    timeout: Option<Time>,
    /// The status to report, once the task has been told to stop.
    stopped_as: Option<Status>,
}

impl<E: Executor> Slots<E> {
    pub(crate) fn new(capacity: u32, executor: E) -> Self {
        Self { executor, capacity, running: Slab::new(), timeouts: BTreeSet::new() }
    }

    pub(crate) fn running(&self) -> u32 {
        self.running.len() as u32
    }

    pub(crate) fn free(&self) -> u32 {
        self.capacity - self.running()
    }

    /// Starts a task in a free slot. Returns its outcome if it is over already.
    #[inline]
    pub(crate) fn start(
        &mut self,
        now: Time,
        account: Account,
        task: Task,
        timeout: Option<Span>,
    ) -> Option<Outcome> {
        let (id, ticket) = (task.id, Ticket(self.running.vacant_key()));
        if let Start::Ended(ending) = self.executor.start(now, ticket, task) {
            return Some(outcome(id, ending));
        }
        let timeout = timeout.map(|limit| now + limit);
        self.timeouts.extend(timeout.map(|at| (at, ticket)));
        self.running.insert(Running { account, id, timeout, stopped_as: None });
        None
    }

    /// Frees the slot of the next task that has ended.
    pub(crate) fn poll(&mut self, now: Time) -> Option<(Account, Outcome)> {
        // Endings come first, so that a late turn does not time out a task that finished in time.
        let (ticket, mut ending) = self.executor.poll(now).or_else(|| {
            while let Some(&(at, ticket)) = self.timeouts.first()
                && at <= now
            {
                self.timeouts.pop_first();
                self.running[ticket.0].stop(now, ticket, Status::TimedOut, &mut self.executor);
            }
            self.executor.poll(now)
        })?;
        let task = self.running.remove(ticket.0);
        if let Some(at) = task.timeout {
            self.timeouts.remove(&(at, ticket));
        }
        if ending.status == Status::Cancelled {
            ending.status = task.stopped_as.unwrap_or(Status::Cancelled);
        }
        Some((task.account, outcome(task.id, ending)))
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
