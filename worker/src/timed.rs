//! The executor of synthetic tasks.

use std::collections::BTreeSet;

use spadger_protocol::{Class, Span, Status, Task, Time, Work, earliest};

use crate::{Ending, Executor, Report, Start, Ticket};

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
    fn poll(&mut self, now: Time) -> Option<Report> {
        self.first_end.filter(|&end| end <= now)?;
        let (_, ticket) = self.ends.pop_first()?;
        self.first_end = self.ends.first().map(|&(end, _)| end);
        let nap = self.naps[ticket.0];
        Some(Report::new(ticket, Ending::silent(nap.status, now - nap.start)))
    }

    #[inline]
    fn deadline(&self) -> Option<Time> {
        self.first_end
    }
}
