//! The slots, the tasks in them, and their timeouts.

use std::collections::BTreeSet;

use slab::Slab;
use spadger_protocol::{Class, Outcome, Status, Task, TaskId, Time, earliest};

use crate::ledger::{Account, Book, Ledger};
use crate::{Ending, Executor, Start, Ticket};

#[derive(Debug)]
pub(crate) struct Slots<E> {
    pub(crate) executor: E,
    capacity: u32,
    running: Slab<Running>,
    timeouts: BTreeSet<(Time, Ticket)>,
    /// Output that its account had no room for, in order. Its tasks still have their slots.
    stalled: Vec<(Ticket, Ending)>,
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
        Self {
            executor,
            capacity,
            running: Slab::new(),
            timeouts: BTreeSet::new(),
            stalled: Vec::new(),
        }
    }

    pub(crate) fn running(&self) -> u32 {
        self.running.len() as u32
    }

    pub(crate) fn free(&self) -> u32 {
        self.capacity - self.running()
    }

    /// Starts a task in a free slot. Returns whether it is over already, and in `book`.
    #[inline]
    pub(crate) fn start(
        &mut self,
        now: Time,
        (account, book): (Account, &mut Book),
        task: Task,
        class: &Class,
    ) -> bool {
        let (id, ticket) = (task.id, Ticket(self.running.vacant_key()));
        match self.executor.start(now, ticket, task, class) {
            Start::Ended(ending) if book.has_room() => {
                book.record(outcome(id, ending));
                return true;
            }
            Start::Ended(ending) => self.stalled.push((ticket, ending)),
            Start::Running => {}
        }
        let timeout = class.timeout.map(|limit| now + limit);
        self.timeouts.extend(timeout.map(|at| (at, ticket)));
        self.running.insert(Running { account, id, timeout, stopped_as: None });
        false
    }

    /// Records what the tasks have to report, and returns how many ended.
    pub(crate) fn collect(&mut self, now: Time, ledger: &mut Ledger) -> u32 {
        let running = self.running();
        for (ticket, ending) in std::mem::take(&mut self.stalled) {
            self.record(ticket, ending, ledger);
        }
        // Endings come first, so that a late turn does not time out a task that finished in time.
        while let Some((ticket, ending)) = self.executor.poll(now).or_else(|| self.time_out(now)) {
            self.record(ticket, ending, ledger);
        }
        running - self.running()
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

    fn record(&mut self, ticket: Ticket, mut ending: Ending, ledger: &mut Ledger) {
        let Running { account, id, timeout, stopped_as } = self.running[ticket.0];
        let book = ledger.book(account);
        if !book.has_room() {
            return self.stalled.push((ticket, ending));
        }
        if ending.status == Status::Running {
            self.executor.resume(ticket);
        } else {
            self.running.remove(ticket.0);
            if let Some(at) = timeout {
                self.timeouts.remove(&(at, ticket));
            }
        }
        if ending.status == Status::Cancelled {
            ending.status = stopped_as.unwrap_or(Status::Cancelled);
        }
        book.record(outcome(id, ending));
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
