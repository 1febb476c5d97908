//! Framed handlers: processes that take calls on descriptor 3, and answer on descriptor 4.
//!
//! A call that starts in a free slot opens a [`Pipeline`], and a [`session`] finds a process for it.
//! While calls are short, the worker sends more ahead into that pipeline, so the process never waits
//! for the event loop and both sides handle many for each system call. The session ends, and the
//! process is idle again, once every call is answered.
//!
//! A process answers in order, so only the oldest unanswered call can have begun. If it crashes, or
//! is killed to stop that call, the others go back to their client as preempted, at no cost to them.
//!
//! For example, calls 1 to 9 are in a pipeline, and the process answers three and exits. Call 4 fails,
//! and 5 to 9 are placed again.

mod answer_file;
mod long_answers;
mod pipeline;
mod process;
mod session;

use std::cell::Cell;
use std::collections::BTreeMap;
use std::ops::Bound;
use std::rc::Rc;
use std::sync::Arc;
use std::task::Waker;

use spadger_core::Span;
use spadger_wire::{Class, Payload, Status};
use spadger_worker::{TaskReport, Ticket};
use tokio::task::{AbortHandle, spawn_local};

use self::pipeline::{Pipeline, Reports};
use self::process::FramedProcess;
use crate::process_pool::{ProcessPool, Recipe};
use crate::resource_variables::Variables;
use crate::store::FoundFiles;

/// The work that may wait in one pipeline. More wakes each side less often; less keeps fewer calls
/// behind one that turns out to be slow.
const WORK_AHEAD: Span = Span::millis(4);
/// With this much work in a pipeline, its answers are left to pile up for a moment. Waking for each
/// would cost a tenth of a 100 µs call.
const RESTS_WITH: Span = Span::millis(2);
/// Shorter calls' answers pile up by themselves.
const RESTS_FROM: Span = Span::micros(20);
const MOST_AHEAD: u64 = 1024;
/// One call may be sent ahead for this many that have been answered, so that a few quick ones at
/// the start of a slow job bind nothing.
const ANSWERS_PER_CALL_AHEAD: u64 = 8;
/// The calls that the mean remembers. Rare slow ones should keep it high.
const MEMORY: u64 = 1024;

/// One handler's processes on one worker.
#[derive(Debug)]
pub(crate) struct FramedHandler {
    pub(crate) pool: ProcessPool<FramedProcess>,
    last_id: Cell<u64>,
    answered: Cell<u64>,
    mean_nanos: Cell<f64>,
    /// True until a process has said `ready`, or the user has been told that none has.
    may_need_hint: Cell<bool>,
}

/// The pipelines of all of a worker's framed handlers. Dropping this kills their processes.
#[derive(Debug)]
pub(crate) struct Pipelines {
    /// A pipeline stays until the ending of its last call has been polled.
    by_ticket: BTreeMap<Ticket, (Rc<Pipeline>, AbortHandle)>,
    /// The pipeline that was last sent a call ahead, so that the next call goes to another.
    latest: Ticket,
    reports: Rc<Reports>,
}

impl FramedHandler {
    pub(crate) fn new(recipe: Recipe) -> Rc<Self> {
        Rc::new(Self {
            pool: ProcessPool::new(recipe),
            last_id: Cell::new(0),
            answered: Cell::new(0),
            mean_nanos: Cell::new(0.0),
            may_need_hint: Cell::new(true),
        })
    }

    pub(crate) async fn start_ahead(self: Rc<Self>, variables: Variables) {
        self.pool.start_ahead(&variables).await;
    }

    fn next_id(&self) -> u64 {
        self.last_id.update(|id| id + 1);
        self.last_id.get()
    }

    fn count_answer(&self, ran: Span) {
        self.answered.update(|answered| answered + 1);
        let weight = self.answered.get().min(MEMORY) as f64;
        self.mean_nanos.update(|mean| mean + (ran.0 as f64 - mean) / weight);
    }

    /// Whether a process that has so many calls will be busy for all of a rest.
    fn may_rest(&self, calls: usize) -> bool {
        let mean = Span(self.mean_nanos.get() as u64);
        mean >= RESTS_FROM && mean * calls.saturating_sub(1) as u64 >= RESTS_WITH
    }

    /// How many calls may wait behind the one that a process is working on.
    fn most_ahead(&self) -> usize {
        let by_time = (WORK_AHEAD.0 as f64 / self.mean_nanos.get()) as u64;
        by_time.min(self.answered.get() / ANSWERS_PER_CALL_AHEAD).min(MOST_AHEAD) as usize
    }
}

impl Pipelines {
    /// The pipelines wake `waker` when a call has something to report.
    pub(crate) fn new(waker: Waker) -> Self {
        Self {
            by_ticket: BTreeMap::new(),
            latest: Ticket(0),
            reports: Rc::new(Reports::new(waker)),
        }
    }

    #[inline]
    pub(crate) fn is_empty(&self) -> bool {
        self.by_ticket.is_empty()
    }

    #[inline]
    pub(crate) fn get(&self, ticket: Ticket) -> Option<&Pipeline> {
        self.by_ticket.get(&ticket).map(|(pipeline, _)| &**pipeline)
    }

    pub(crate) fn start(
        &mut self,
        ticket: Ticket,
        handler: Rc<FramedHandler>,
        input: &Payload,
        class: &Class,
        found: Option<Arc<FoundFiles>>,
        devices: Variables,
    ) {
        let has_no_input = input.is_empty() && found.as_ref().is_none_or(|it| it.input.is_none());
        let is_farewell = has_no_input && handler.pool.python().is_some();
        let pipeline = Rc::new(Pipeline::new(
            ticket,
            handler,
            class,
            found,
            devices,
            Rc::clone(&self.reports),
        ));
        pipeline.add(input);
        let session = if is_farewell {
            pipeline.close();
            spawn_local(session::end_idle(Rc::clone(&pipeline)))
        } else {
            spawn_local(session::run(Rc::clone(&pipeline)))
        };
        self.by_ticket.insert(ticket, (pipeline, session.abort_handle()));
    }

    /// Adds a call to the next pipeline that has room, and whose calls are like it.
    pub(crate) fn send_ahead(&mut self, input: &Payload, class: &Class) -> Option<Ticket> {
        let later = self.by_ticket.range((Bound::Excluded(self.latest), Bound::Unbounded));
        let mut in_turn = later.chain(self.by_ticket.range(..=self.latest));
        let (&ticket, (pipeline, _)) = in_turn.find(|(_, (pipeline, _))| pipeline.takes(class))?;
        pipeline.add(input);
        self.latest = ticket;
        Some(ticket)
    }

    #[inline]
    pub(crate) fn poll(&mut self) -> Option<TaskReport> {
        let report = self.reports.pop()?;
        if report.ending.status != Status::Running
            && self.get(report.ticket).is_some_and(Pipeline::count_polled)
        {
            self.by_ticket.remove(&report.ticket);
        }
        Some(report)
    }
}

impl Drop for Pipelines {
    fn drop(&mut self) {
        self.by_ticket.values().for_each(|(_, session)| session.abort());
    }
}
