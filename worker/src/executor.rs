//! What runs the tasks that the worker gives slots to.

use spadger_core::{Span, TenantId, Time};
use spadger_wire::{Amount, Class, DataOwner, Payload, Status, Task};

use crate::Allocation;

/// Runs tasks. Only an executor sees what a task is, so placement cannot know how long one takes.
pub trait Executor {
    /// Starts `task`, which is `tenant`'s. Unless it has ended already, [`Executor::poll`] returns its ending once.
    fn start(
        &mut self,
        now: Time,
        ticket: Ticket,
        task: Task,
        class: &Class,
        tenant: TenantId,
    ) -> Start;

    /// As [`Executor::start`], for a task that may have been given resources.
    fn start_with(
        &mut self,
        now: Time,
        ticket: Ticket,
        task: Task,
        class: &Class,
        tenant: TenantId,
        _given: Vec<Allocation>,
    ) -> Start {
        self.start(now, ticket, task, class, tenant)
    }

    /// As [`Executor::start_with`], for a member of a gang.
    fn start_member(
        &mut self,
        now: Time,
        ticket: Ticket,
        task: Task,
        class: &Class,
        member: Membership<'_>,
    ) -> Start {
        self.start_with(now, ticket, task, class, member.tenant, member.given)
    }

    /// Hears that the task which is next started with this ticket has waited so long for its blobs.
    fn note_loading(&mut self, _ticket: Ticket, _took: Span) {}

    /// A port on which a gang's member could listen.
    fn spare_port(&mut self) -> u16 {
        0
    }

    /// The most memory that a running task has used so far, if that is known.
    fn memory_in_use(&self, _ticket: Ticket) -> Option<Amount> {
        None
    }

    /// Stops a task early, unless it has ended. It keeps its slot until its ending is polled.
    /// After its timeout, a task may be stopped again.
    fn stop(&mut self, now: Time, ticket: Ticket);

    /// Stops a task that is out of time, unless the executor keeps that task's time itself.
    fn time_out(&mut self, now: Time, ticket: Ticket) {
        self.stop(now, ticket);
    }

    /// Lets a task send another part of its output. Until then, only its ending may follow one.
    fn resume(&mut self, _ticket: Ticket) {}

    /// Takes a copy of a one-slot task that is next in line, if it can start that by itself.
    ///
    /// Staged tasks start in order, each in the slot and with the ticket of a task that ends. That
    /// one's report [says so](TaskReport::has_successor).
    fn stage(&mut self, _task: &Task, _class: &Class) -> bool {
        false
    }

    /// Drops the staged tasks that have not started.
    fn unstage(&mut self) {}

    /// Takes a copy of a one-slot task that is next in line, for good, if it can start that straight
    /// after a running task and those that were sent ahead before it. Returns their ticket.
    ///
    /// They all report under that ticket, one after another. While a part of one's output waits to
    /// be [resumed](Executor::resume), nothing follows it.
    fn send_ahead(&mut self, _task: &Task, _class: &Class) -> Option<Ticket> {
        None
    }

    /// Stops a task that was sent ahead, unless it has ended. `place` counts from 1, behind the task
    /// whose ending is the next to be polled.
    fn stop_ahead(&mut self, _ticket: Ticket, _place: usize) {}

    /// Ends the handlers that a client has brought, once their calls are over.
    fn end_handlers(&mut self, _tenant: TenantId, _owner: DataOwner) {}

    /// Comes before a series of calls of [`Executor::poll`], which give all that has happened so far.
    fn gather(&mut self) {}

    /// The next task that has ended, or that has part of its output to send.
    fn poll(&mut self, now: Time) -> Option<TaskReport>;

    /// Ends a turn. Tasks that were started or staged during it may be held back until now.
    fn flush(&mut self, _now: Time) {}

    /// When a task will end, if the executor knows. Otherwise it must wake the driver itself.
    fn deadline(&self) -> Option<Time>;
}

/// Names a running task. The numbers are small, and reused.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Ticket(pub usize);

/// What a member of a gang starts with.
#[derive(Debug)]
pub struct Membership<'a> {
    /// Its place in the gang, from 0.
    pub rank: u32,
    /// The host of every member, by rank.
    pub hosts: &'a [String],
    /// A port that was free on the first of those.
    pub port: u16,
    /// Whose task it is.
    pub tenant: TenantId,
    /// Its resources.
    pub given: Vec<Allocation>,
}

/// What came of starting a task.
#[derive(Debug)]
pub enum Start {
    /// It holds its slot.
    Running,
    /// It is over already.
    Ended(Ending),
}

/// What a running task has to say.
#[derive(Debug)]
pub struct TaskReport {
    /// The task.
    pub ticket: Ticket,
    /// Its ending, or part of its output.
    pub ending: Ending,
    /// Whether the oldest staged task has started in its place.
    pub has_successor: bool,
}

impl TaskReport {
    /// The report of a task that has no successor.
    #[inline]
    pub fn new(ticket: Ticket, ending: Ending) -> Self {
        Self { ticket, ending, has_successor: false }
    }
}

/// How a task ended.
#[derive(Debug)]
pub struct Ending {
    /// [`Status::Cancelled`] if it was stopped, and [`Status::Running`] if this is no ending yet.
    pub status: Status,
    /// How long it ran.
    pub ran: Span,
    /// What it produced.
    pub output: Payload,
}

impl Ending {
    /// An ending without output.
    #[inline]
    pub fn silent(status: Status, ran: Span) -> Self {
        Self { status, ran, output: Payload::EMPTY }
    }
}
