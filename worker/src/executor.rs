//! What runs the tasks that the worker gives slots to.

use std::collections::BTreeSet;

use spadger_protocol::{Class, Payload, Span, Status, Task, Time, Work, earliest};

/// Runs tasks. Only an executor sees what a task is, so placement cannot know how long one takes.
pub trait Executor {
    /// Starts `task`. Unless it has ended already, [`Executor::poll`] returns its ending once.
    fn start(&mut self, now: Time, ticket: Ticket, task: Task, class: &Class) -> Start;

    /// Stops a task early, unless it has ended. It keeps its slot until its ending is polled.
    fn stop(&mut self, now: Time, ticket: Ticket);

    /// Lets a task send another part of its output. Until then, only its ending may follow one.
    fn resume(&mut self, _ticket: Ticket) {}

    /// The next task that has ended, or that has part of its output to send.
    fn poll(&mut self, now: Time) -> Option<(Ticket, Ending)>;

    /// When a task will end, if the executor knows. Otherwise it must wake the driver itself.
    fn deadline(&self) -> Option<Time>;
}

/// Names a running task by its slot.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Ticket(pub usize);

/// What came of starting a task.
#[derive(Debug)]
pub enum Start {
    /// It holds its slot.
    Running,
    /// It is over already.
    Ended(Ending),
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

/// Runs synthetic tasks by letting time pass. It has no CPU to burn, so `spin` is `sleep`.
#[derive(Debug)]
pub struct Timed {
    speed: f64,
    ends: BTreeSet<(Time, Ticket)>,
    /// The first of `ends`. Every turn reads it, and few change it.
    first_end: Option<Time>,
    naps: Vec<Nap>,
}

#[derive(Clone, Copy, Debug)]
struct Nap {
    start: Time,
    end: Time,
    status: Status,
}

impl Default for Timed {
    fn default() -> Self {
        Self::new(1.0)
    }
}

impl Timed {
    /// An executor that gets through tasks `speed` times as fast as they say.
    pub fn new(speed: f64) -> Self {
        Self { speed, ends: BTreeSet::new(), first_end: None, naps: Vec::new() }
    }

    /// How long a task of this length takes here.
    #[inline]
    pub fn length(&self, length: Span) -> Span {
        if self.speed == 1.0 { length } else { length.scale(self.speed.recip()) }
    }
}

impl Executor for Timed {
    #[inline]
    fn start(&mut self, now: Time, ticket: Ticket, task: Task, _class: &Class) -> Start {
        let length = match task.work {
            Work::Sleep(length) | Work::Spin(length) => self.length(length),
            Work::Noop => return Start::Ended(Ending::silent(Status::Succeeded, Span::ZERO)),
            Work::Real { .. } => return Start::Ended(Ending::silent(Status::Failed, Span::ZERO)),
        };
        let nap = Nap { start: now, end: now + length, status: Status::Succeeded };
        self.naps.resize(self.naps.len().max(ticket.0 + 1), nap);
        self.naps[ticket.0] = nap;
        self.ends.insert((nap.end, ticket));
        self.first_end = earliest(self.first_end, Some(nap.end));
        Start::Running
    }

    fn stop(&mut self, now: Time, ticket: Ticket) {
        if let Some(nap) = self.naps.get_mut(ticket.0)
            && self.ends.remove(&(nap.end, ticket))
        {
            *nap = Nap { end: now, status: Status::Cancelled, ..*nap };
            self.ends.insert((now, ticket));
            self.first_end = self.ends.first().map(|&(end, _)| end);
        }
    }

    #[inline]
    fn poll(&mut self, now: Time) -> Option<(Ticket, Ending)> {
        self.first_end.filter(|&end| end <= now)?;
        let (_, ticket) = self.ends.pop_first()?;
        self.first_end = self.ends.first().map(|&(end, _)| end);
        let nap = self.naps[ticket.0];
        Some((ticket, Ending::silent(nap.status, now - nap.start)))
    }

    #[inline]
    fn deadline(&self) -> Option<Time> {
        self.first_end
    }
}
