//! When a worker drains: on a signal, on an operator's order, after an idle time, or at a deadline.

use spadger_core::{Span, Time, earliest};
use spadger_machine::{Outbox, Peer};
use spadger_wire::FromWorker;

use crate::grants::QueuedGrant;
use crate::lanes::Queue;
use crate::reservations::ReservationQueue;
use crate::{Executor, Worker};

/// How long after a drain's timeout the worker waits for its clients to hear how their tasks ended.
const REPORT_WITHIN: Span = Span::secs(2);

/// How far a drain has got towards its timeout.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Cutoff {
    /// It has none, so tasks finish however long they take.
    Never,
    /// The tasks that still run then are evicted.
    At(Time),
    /// They have been, and the worker leaves by this time.
    Reporting(Time),
    Over,
}

impl Cutoff {
    pub(crate) fn deadline(self) -> Option<Time> {
        match self {
            Self::At(time) | Self::Reporting(time) => Some(time),
            Self::Never | Self::Over => None,
        }
    }
}

impl<E: Executor> Worker<E> {
    /// Has the drain end at this time, unless it is to end sooner.
    pub(crate) fn cut_off_at(&mut self, time: Time) {
        self.cutoff = match self.cutoff {
            Cutoff::Never => Cutoff::At(time),
            Cutoff::At(other) => Cutoff::At(other.min(time)),
            passed => passed,
        };
    }

    #[inline]
    pub(crate) fn mind_cutoff(&mut self, now: Time) {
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
            self.unstage(now);
            self.slots.evict_all(now, &mut self.lanes);
        }
    }

    pub(crate) fn begin_draining(&mut self, out: &mut Outbox) {
        if std::mem::replace(&mut self.draining, true) {
            return;
        }
        self.standbys.clear();
        for lane in self.lanes.iter_mut() {
            lane.reservations = ReservationQueue::default();
        }
        for &scheduler in self.schedulers.all() {
            out.send(scheduler, FromWorker::Leaving);
        }
    }

    pub(crate) fn leave_because(&mut self, reason: &str, out: &mut Outbox) {
        if !self.draining {
            tracing::info!("the worker is leaving: {reason}");
            self.begin_draining(out);
        }
    }

    /// Tells a scheduler that has just come up that the worker is draining, or when it will.
    pub(crate) fn announce_leaving(&self, now: Time, scheduler: Peer, out: &mut Outbox) {
        if self.draining {
            out.send(scheduler, FromWorker::Leaving);
        } else if let Some(deadline) = self.config.deadline {
            out.send(scheduler, FromWorker::Deadline { time_left: deadline - now });
        }
    }

    /// When it drains by itself, unless a task comes first.
    #[inline]
    pub(crate) fn leaves_at(&self) -> Option<Time> {
        let idle = self.idle_since.zip(self.config.idle_timeout).map(|(since, most)| since + most);
        earliest(idle, self.config.deadline).filter(|_| !self.draining)
    }

    /// Drains at the deadline. Before it, hands back the tasks that there is no longer time for.
    /// Schedulers grant no such task, but one may have waited here.
    #[inline]
    pub(crate) fn mind_deadline(&mut self, now: Time, out: &mut Outbox) {
        let Some(deadline) = self.config.deadline else { return };
        if now >= deadline {
            return self.leave_because("it has reached its deadline", out);
        }
        let is_too_long =
            |grant: &QueuedGrant| grant.class.timeout.is_some_and(|limit| now + limit > deadline);
        if !self
            .lanes
            .iter()
            .any(|lane| lane.pinned.iter().chain(lane.fetched.iter()).any(is_too_long))
        {
            return;
        }
        self.unstage(now);
        let mut grants = Vec::new();
        for lane in self.lanes.iter_mut() {
            for queue in [Queue::Pinned, Queue::Fetched] {
                grants.extend(std::iter::from_fn(|| lane.grants(queue).take_first(is_too_long)));
            }
        }
        for grant in grants {
            self.return_grant(grant, out);
        }
    }

    /// It is idle while it has no task, and keeps no outcome.
    #[inline]
    pub(crate) fn mind_idle_timeout(&mut self, now: Time, out: &mut Outbox) {
        let Some(timeout) = self.config.idle_timeout else { return };
        if !self.ledger.is_empty() {
            self.idle_since = None;
        } else if now - *self.idle_since.get_or_insert(now) >= timeout {
            self.leave_because(&format!("it has been idle for {timeout}"), out);
        }
    }
}
