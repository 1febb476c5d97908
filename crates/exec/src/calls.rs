//! A queue of calls between a worker's event loop and the threads that run them.
//!
//! User code never runs on the loop, so it cannot silence the worker. Crossing to another thread and
//! back costs several microseconds, so both ways go in batches:
//!
//! - A *runner* takes call after call. One that finds more waiting starts another, up to a limit.
//! - A call that ends gives its slot to the oldest [staged](spadger_worker::Executor::stage) task.
//! - The loop is woken when the queue runs low, and not for each ending. With nothing queued, that
//!   is at once. While there is a backlog, it also looks by itself now and then.

use std::collections::VecDeque;
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};
use std::task::Waker;

use spadger_core::{Span, Time};
use spadger_wire::{Status, Task, limits};
use spadger_worker::{Ending, TaskReport, Ticket};
use tokio::task::AbortHandle;

use crate::store::{CallBlobs, Keeping};

/// The longest that an ending goes unseen, if the calls behind it turn out to be slow.
const LOOK_WITHIN: Span = Span::millis(10);
/// The loop is woken when this share of what it last queued is left, in time to fetch more.
const LOW_WATER_DIVISOR: usize = 4;

/// A task for a runner, with any blobs of its class.
#[derive(Debug)]
pub(crate) struct Call {
    pub(crate) task: Task,
    pub(crate) blobs: CallBlobs,
}

/// What runs the calls of one kind.
pub(crate) trait Callee: Send + Sync + 'static {
    /// The most runners that are of use at once.
    fn most_runners(&self) -> usize;

    /// Sets a runner going, on a thread that may run user code.
    fn spawn(self: Arc<Self>, runner: CallRunner);
}

/// The loop's end. Dropping it stops what can be stopped.
pub(crate) struct CallQueue {
    shared: Arc<SharedQueue>,
    /// What this turn has for the runners, and what it has taken from them.
    started: Vec<(Ticket, Call)>,
    staged: Vec<Call>,
    reports: VecDeque<TaskReport>,
    /// Calls that have a slot, and whose ending the loop has yet to see.
    unfinished: usize,
    /// Staged tasks that the loop has not seen start.
    staged_count: usize,
    look_at: Option<Time>,
}

/// The right to take calls. If it is dropped before they run out, as when a runtime shuts down,
/// those that wait are lost.
pub(crate) struct CallRunner {
    shared: Arc<SharedQueue>,
    stage: RunnerStage,
}

#[derive(Clone, Copy, PartialEq, Eq)]
enum RunnerStage {
    Starting,
    Running,
    Retired,
}

/// Names one call. A ticket alone would not, because a stopped call may run on while it is reused.
#[derive(Clone, Copy, Debug)]
pub(crate) struct CallId {
    ticket: Ticket,
    serial: u64,
}

/// A call that has left its runner, to go on by itself. If it is dropped unfinished, it is lost.
pub(crate) struct Detached {
    shared: Arc<SharedQueue>,
    id: CallId,
    ending: Ending,
}

struct SharedQueue {
    state: Mutex<QueueState>,
    callee: Arc<dyn Callee>,
    waker: Waker,
}

#[derive(Default)]
struct QueueState {
    /// Calls that have a slot, and wait for a runner.
    ready: VecDeque<(CallId, Call)>,
    staged: VecDeque<Call>,
    /// By ticket: the calls that are ready or running.
    active: Vec<Option<Active>>,
    last_serial: u64,
    reports: VecDeque<TaskReport>,
    report_bytes: usize,
    /// For the reports of long answers that may stay on the worker.
    keepings: Vec<(Ticket, Keeping)>,
    runners: usize,
    has_starting_runner: bool,
    low_water: usize,
    has_woken: bool,
}

struct Active {
    serial: u64,
    began: Option<Time>,
    abort: Option<AbortHandle>,
    keeping: Option<Keeping>,
}

impl CallQueue {
    pub(crate) fn new(callee: Arc<dyn Callee>, waker: Waker) -> Self {
        Self {
            shared: Arc::new(SharedQueue { state: Mutex::default(), callee, waker }),
            started: Vec::new(),
            staged: Vec::new(),
            reports: VecDeque::new(),
            unfinished: 0,
            staged_count: 0,
            look_at: None,
        }
    }

    #[inline]
    pub(crate) fn start(&mut self, ticket: Ticket, call: Call) {
        self.started.push((ticket, call));
        self.unfinished += 1;
    }

    #[inline]
    pub(crate) fn stage(&mut self, call: Call) {
        self.staged.push(call);
        self.staged_count += 1;
    }

    pub(crate) fn has_staged(&self) -> bool {
        self.staged_count > 0
    }

    pub(crate) fn unstage(&mut self) {
        let unstarted = std::mem::take(&mut self.shared.lock().staged);
        self.staged_count -= unstarted.len() + self.staged.len();
        self.staged.clear();
    }

    /// Hands this turn's calls to the runners.
    #[inline]
    pub(crate) fn flush(&mut self, now: Time) {
        if self.unfinished == 0 {
            self.look_at = None;
            return;
        }
        let mut state = self.shared.lock();
        if !self.started.is_empty() || !self.staged.is_empty() {
            for (ticket, call) in self.started.drain(..) {
                state.make_ready(ticket, call);
            }
            state.staged.extend(self.staged.drain(..));
            state.low_water = state.queued() / LOW_WATER_DIVISOR;
        }
        let is_unseen = state.queued() > 0 || !state.reports.is_empty();
        let look_at = self.look_at.filter(|&at| now < at).unwrap_or(now + LOOK_WITHIN);
        self.look_at = is_unseen.then_some(look_at);
        self.shared.unlock(state);
    }

    /// Ends a call as cancelled, if it is one of these. A future is dropped, but a thread runs on.
    pub(crate) fn stop(&mut self, now: Time, ticket: Ticket) {
        self.flush(now);
        let mut state = self.shared.lock();
        let Some(active) = state.active.get_mut(ticket.0).and_then(Option::take) else { return };
        let ran = active.began.map_or(Span::ZERO, |began| now - began);
        state.reports.push_back(TaskReport::new(ticket, Ending::silent(Status::Cancelled, ran)));
        drop(state);
        if let Some(future) = active.abort {
            future.abort();
        }
        self.shared.waker.wake_by_ref();
    }

    /// Takes all that the runners have reported so far, for [`CallQueue::poll`] to give out.
    #[inline]
    pub(crate) fn gather(&mut self) {
        if self.unfinished > 0 {
            let mut state = self.shared.lock();
            if self.reports.is_empty() {
                std::mem::swap(&mut self.reports, &mut state.reports);
            }
            self.reports.append(&mut state.reports);
            state.report_bytes = 0;
            state.has_woken = false;
        }
    }

    #[inline]
    pub(crate) fn poll(&mut self) -> Option<TaskReport> {
        let report = self.reports.pop_front()?;
        if report.has_successor {
            self.staged_count -= 1;
        } else {
            self.unfinished -= 1;
        }
        Some(report)
    }

    /// The leave to keep the long answer that has just been polled, if its call had that.
    pub(crate) fn take_keeping(&self, ticket: Ticket) -> Option<Keeping> {
        let keepings = &mut self.shared.lock().keepings;
        let place = keepings.iter().position(|(its, _)| *its == ticket)?;
        Some(keepings.swap_remove(place).1)
    }

    #[inline]
    pub(crate) fn deadline(&self) -> Option<Time> {
        self.look_at
    }
}

impl Drop for CallQueue {
    fn drop(&mut self) {
        let mut state = self.shared.lock();
        state.ready.clear();
        state.staged.clear();
        let active = std::mem::take(&mut state.active);
        drop(state);
        for future in active.into_iter().filter_map(|active| active?.abort) {
            future.abort();
        }
    }
}

impl std::fmt::Debug for CallQueue {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.debug_struct("Calls").field("unfinished", &self.unfinished).finish_non_exhaustive()
    }
}

impl CallRunner {
    /// Reports the call that it has `ended`, if any, and takes the next. After `None`, it is done.
    #[inline]
    pub(crate) fn next(
        &mut self,
        now: Time,
        ended: Option<(CallId, Ending)>,
    ) -> Option<(CallId, Call)> {
        let mut state = self.shared.lock();
        if self.stage == RunnerStage::Starting {
            self.stage = RunnerStage::Running;
            state.has_starting_runner = false;
        }
        if let Some((id, ending)) = ended {
            state.end(id, ending);
        }
        let next = state.take_ready(now);
        if next.is_none() {
            self.stage = RunnerStage::Retired;
            state.runners -= 1;
        }
        self.shared.unlock(state);
        next
    }

    /// Reports a call, and takes none yet: the runner is about to let others have its thread.
    pub(crate) fn pause(&mut self, ended: Option<(CallId, Ending)>) {
        if let Some((id, ending)) = ended {
            let mut state = self.shared.lock();
            state.end(id, ending);
            self.shared.unlock(state);
        }
    }

    pub(crate) fn is_stopped(&self, id: CallId) -> bool {
        self.shared.lock().find(id).is_none()
    }

    /// Lets a call go on without its runner, as the task that `spawn` starts.
    pub(crate) fn detach(&self, id: CallId, spawn: impl FnOnce(Detached) -> AbortHandle) {
        let ending = Ending::silent(Status::Lost, Span::ZERO);
        let future = spawn(Detached { shared: Arc::clone(&self.shared), id, ending });
        let mut state = self.shared.lock();
        if let Some(active) = state.find(id) {
            active.abort = Some(future);
            return;
        }
        drop(state);
        future.abort();
    }
}

impl Drop for CallRunner {
    fn drop(&mut self) {
        if self.stage == RunnerStage::Retired {
            return;
        }
        let mut state = self.shared.lock();
        state.runners -= 1;
        state.has_starting_runner &= self.stage != RunnerStage::Starting;
        while let Some((id, _)) = state.ready.pop_front() {
            state.end(id, Ending::silent(Status::Lost, Span::ZERO));
        }
        self.shared.unlock(state);
    }
}

impl Detached {
    pub(crate) fn end(mut self, ending: Ending) {
        self.ending = ending;
    }
}

impl Drop for Detached {
    fn drop(&mut self) {
        let ending = std::mem::replace(&mut self.ending, Ending::silent(Status::Lost, Span::ZERO));
        let mut state = self.shared.lock();
        state.end(self.id, ending);
        self.shared.unlock(state);
    }
}

impl SharedQueue {
    #[inline]
    fn lock(&self) -> MutexGuard<'_, QueueState> {
        self.state.lock().unwrap_or_else(PoisonError::into_inner)
    }

    /// Lets go of the state, and then wakes the loop or starts a runner if that is called for.
    #[inline]
    fn unlock(self: &Arc<Self>, mut state: MutexGuard<'_, QueueState>) {
        let is_low = state.queued() <= state.low_water || state.has_much_output();
        let wakes = is_low && !state.reports.is_empty() && !state.has_woken;
        state.has_woken |= wakes;
        let adds_runner = !state.ready.is_empty()
            && !state.has_starting_runner
            && state.runners < self.callee.most_runners();
        if adds_runner {
            state.runners += 1;
            state.has_starting_runner = true;
        }
        drop(state);
        if wakes {
            self.waker.wake_by_ref();
        }
        if adds_runner {
            let runner = CallRunner { shared: Arc::clone(self), stage: RunnerStage::Starting };
            Arc::clone(&self.callee).spawn(runner);
        }
    }
}

impl QueueState {
    #[inline]
    fn queued(&self) -> usize {
        self.ready.len() + self.staged.len()
    }

    /// Whether the worker must see the output before more calls start, since it bounds what it keeps.
    #[inline]
    fn has_much_output(&self) -> bool {
        self.report_bytes >= limits::BATCH_BYTES
    }

    /// The call, unless it has ended or been stopped.
    #[inline]
    fn find(&mut self, id: CallId) -> Option<&mut Active> {
        self.active.get_mut(id.ticket.0)?.as_mut().filter(|active| active.serial == id.serial)
    }

    #[inline]
    fn make_ready(&mut self, ticket: Ticket, call: Call) {
        self.last_serial += 1;
        let serial = self.last_serial;
        if ticket.0 >= self.active.len() {
            self.active.resize_with(ticket.0 + 1, || None);
        }
        let keeping = call.blobs.0.as_ref().and_then(|found| found.keeping.clone());
        self.active[ticket.0] = Some(Active { serial, began: None, abort: None, keeping });
        self.ready.push_back((CallId { ticket, serial }, call));
    }

    #[inline]
    fn take_ready(&mut self, now: Time) -> Option<(CallId, Call)> {
        loop {
            let (id, call) = self.ready.pop_front()?;
            if let Some(active) = self.find(id) {
                active.began = Some(now);
                return Some((id, call));
            }
        }
    }

    #[inline]
    fn end(&mut self, id: CallId, ending: Ending) {
        if self.find(id).is_none() {
            return;
        }
        let keeping = self.active[id.ticket.0].take().and_then(|active| active.keeping);
        if let Some(keeping) = keeping.filter(|_| ending.output.len() > limits::PAYLOAD) {
            self.keepings.push((id.ticket, keeping));
        }
        self.report_bytes += ending.output.len();
        let may_go_on = ending.status != Status::Lost && !self.has_much_output();
        let successor = if may_go_on { self.staged.pop_front() } else { None };
        let has_successor = successor.is_some();
        self.reports.push_back(TaskReport { ticket: id.ticket, ending, has_successor });
        if let Some(call) = successor {
            self.make_ready(id.ticket, call);
        }
    }
}
