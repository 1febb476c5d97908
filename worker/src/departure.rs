//! The part of a worker that decides when it leaves: on an order, after an idle time, or at a deadline.

use spadger_core::{Span, Time, earliest};
use spadger_machine::{Outbox, Peer};
use spadger_wire::FromWorker;

use crate::dispatcher::Dispatcher;
use crate::ledger::Ledger;
use crate::{Executor, WorkerConfig};

/// How long after a drain's timeout the worker waits for its clients to hear how their tasks ended.
const REPORT_WITHIN: Span = Span::secs(2);

#[derive(Debug)]
pub(crate) struct Departure {
    deadline: Option<Time>,
    idle_timeout: Option<Span>,
    /// Since when the worker has had no task and kept no outcome, if it has an idle timeout.
    idle_since: Option<Time>,
    cutoff: Cutoff,
}

/// How far a drain has got towards its timeout.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
enum Cutoff {
    /// The drain has no timeout, so tasks finish however long they take.
    Never,
    /// The tasks that still run at this time are evicted.
    At(Time),
    /// The tasks have been evicted, and the worker leaves by this time.
    Reporting(Time),
    Over,
}

impl Departure {
    pub(crate) fn new(&WorkerConfig { deadline, idle_timeout, .. }: &WorkerConfig) -> Self {
        Self { deadline, idle_timeout, idle_since: None, cutoff: Cutoff::Never }
    }

    /// Has the drain end at this time, unless it is to end sooner.
    pub(crate) fn cut_off_at(&mut self, time: Time) {
        self.cutoff = match self.cutoff {
            Cutoff::Never => Cutoff::At(time),
            Cutoff::At(other) => Cutoff::At(other.min(time)),
            passed => passed,
        };
    }

    /// Whether the worker must leave now, whatever it still has.
    pub(crate) fn is_over(&self) -> bool {
        self.cutoff == Cutoff::Over
    }

    /// Tells one scheduler that the worker is leaving, or when it will.
    pub(crate) fn announce(&self, now: Time, scheduler: Peer, is_leaving: bool, out: &mut Outbox) {
        if is_leaving {
            out.send(scheduler, FromWorker::Leaving);
        } else if let Some(deadline) = self.deadline {
            out.send(scheduler, FromWorker::Deadline { time_left: deadline - now });
        }
    }

    /// Acts on the worker's deadline, and on a drain's timeout.
    #[inline]
    pub(crate) fn enforce(
        &mut self,
        now: Time,
        dispatcher: &mut Dispatcher<impl Executor>,
        ledger: &mut Ledger,
        out: &mut Outbox,
    ) {
        match self.deadline {
            Some(at) if now >= at => leave("it has reached its deadline", dispatcher, out),
            Some(at) => dispatcher.hand_back_too_long(now, at, ledger, out),
            None => {}
        }
        match self.cutoff {
            Cutoff::At(time) if time <= now => {
                tracing::warn!("the drain has reached its timeout, so running tasks are stopped");
                self.cutoff = Cutoff::Reporting(now + REPORT_WITHIN);
            }
            Cutoff::Reporting(time) if time <= now => self.cutoff = Cutoff::Over,
            _ => {}
        }
        // Each turn may have moved a task that was sent ahead into a slot.
        if let Cutoff::Reporting(_) = self.cutoff {
            dispatcher.evict_all(now, ledger);
        }
    }

    #[inline]
    pub(crate) fn leave_if_idle(
        &mut self,
        now: Time,
        dispatcher: &mut Dispatcher<impl Executor>,
        ledger: &Ledger,
        out: &mut Outbox,
    ) {
        let Some(timeout) = self.idle_timeout else { return };
        if !ledger.is_empty() {
            self.idle_since = None;
        } else if now - *self.idle_since.get_or_insert(now) >= timeout {
            leave(&format!("it has been idle for {timeout}"), dispatcher, out);
        }
    }

    #[inline]
    pub(crate) fn deadline(&self, is_draining: bool) -> Option<Time> {
        let idle = self.idle_since.zip(self.idle_timeout).map(|(since, most)| since + most);
        let cutoff = match self.cutoff {
            Cutoff::At(time) | Cutoff::Reporting(time) => Some(time),
            Cutoff::Never | Cutoff::Over => None,
        };
        earliest(earliest(idle, self.deadline).filter(|_| !is_draining), cutoff)
    }
}

/// Begins to drain, and logs why.
pub(crate) fn leave(reason: &str, dispatcher: &mut Dispatcher<impl Executor>, out: &mut Outbox) {
    if !dispatcher.is_draining() {
        tracing::info!("the worker is leaving: {reason}");
        dispatcher.begin_draining(out);
    }
}
