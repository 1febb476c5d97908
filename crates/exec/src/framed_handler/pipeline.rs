//! The calls of one slot, between the worker's turns and the session that serves them.

use std::cell::RefCell;
use std::collections::VecDeque;
use std::os::unix::ffi::OsStrExt;
use std::rc::Rc;
use std::sync::Arc;
use std::task::Waker;

use spadger_core::Span;
use spadger_wire::{Class, Payload, Status};
use spadger_worker::{Ending, TaskReport, Ticket};
use tokio::sync::Notify;

use super::FramedHandler;
use crate::control::Waiter;
use crate::frames;
use crate::resource_variables::Variables;
use crate::stdin::StdinPiece;
use crate::store::FoundFiles;

/// No call is sent ahead while this much waits to be written.
const MOST_UNWRITTEN: usize = 256 << 10;

#[derive(Debug)]
pub(crate) struct Pipeline {
    ticket: Ticket,
    pub(super) handler: Rc<FramedHandler>,
    /// The class that all its calls share.
    pub(super) class: Class,
    pub(super) found: Option<Arc<FoundFiles>>,
    pub(super) devices: Variables,
    state: RefCell<PipelineState>,
    has_unwritten: Notify,
    has_stop: Notify,
    resumed: Notify,
    reports: Rc<Reports>,
}

#[derive(Debug, Default)]
struct PipelineState {
    /// The oldest first.
    unanswered: VecDeque<PipedCall>,
    /// Calls that have ended, which the worker has yet to see.
    unpolled: usize,
    unwritten: Vec<u8>,
    /// Whether its process is to be killed, so that no more calls should be added.
    is_closed: bool,
}

#[derive(Clone, Copy, Debug)]
struct PipedCall {
    id: u64,
    is_stopped: bool,
}

/// What all pipelines have to say to the worker, in order.
#[derive(Debug)]
pub(super) struct Reports {
    queue: RefCell<VecDeque<TaskReport>>,
    waker: Waker,
}

impl Pipeline {
    pub(super) fn new(
        ticket: Ticket,
        handler: Rc<FramedHandler>,
        class: &Class,
        found: Option<Arc<FoundFiles>>,
        devices: Variables,
        reports: Rc<Reports>,
    ) -> Self {
        Self {
            ticket,
            handler,
            class: class.clone(),
            found,
            devices,
            state: RefCell::default(),
            has_unwritten: Notify::new(),
            has_stop: Notify::new(),
            resumed: Notify::new(),
            reports,
        }
    }

    /// Whether a call of `class` may be sent ahead.
    pub(super) fn takes(&self, class: &Class) -> bool {
        let state = self.state.borrow();
        (1..=self.handler.most_ahead()).contains(&state.unanswered.len())
            && !state.is_closed
            && state.unwritten.len() < MOST_UNWRITTEN
            && self.input_file().is_none()
            && self.class == *class
    }

    pub(super) fn add(&self, input: &Payload) {
        let PipelineState { unanswered, unwritten, .. } = &mut *self.state.borrow_mut();
        let id = self.handler.next_id();
        unanswered.push_back(PipedCall { id, is_stopped: false });
        if unwritten.is_empty() {
            self.has_unwritten.notify_one();
        }
        for blob in self.found.iter().flat_map(|found| &found.blobs) {
            frames::write_blob(&blob.name, blob.file.path().as_os_str().as_bytes(), unwritten);
        }
        if let Some(file) = self.found.as_ref().and_then(|found| found.input.as_ref()) {
            frames::write_call(id, file.size(), unwritten);
        } else {
            frames::write_call(id, input.len() as u64, unwritten);
            unwritten.extend_from_slice(input);
        }
    }

    /// Stops a call, unless it has ended. `place` is 0 for the one that the worker takes to be running.
    pub(crate) fn stop(&self, place: usize) {
        let mut state = self.state.borrow_mut();
        let index = place.checked_sub(state.unpolled);
        if let Some(call) = index.and_then(|index| state.unanswered.get_mut(index)) {
            call.is_stopped = true;
            self.has_stop.notify_one();
        }
    }

    pub(crate) fn resume(&self) {
        self.resumed.notify_one();
    }

    /// Counts an ending that the worker has seen, and returns whether it was the last.
    pub(super) fn count_polled(&self) -> bool {
        let mut state = self.state.borrow_mut();
        state.unpolled -= 1;
        state.unpolled == 0 && state.unanswered.is_empty()
    }

    /// The id of the call that its process is to answer next.
    pub(super) fn oldest(&self) -> Option<u64> {
        self.state.borrow().unanswered.front().map(|call| call.id)
    }

    pub(super) fn unanswered(&self) -> usize {
        self.state.borrow().unanswered.len()
    }

    pub(super) fn has_unwritten(&self) -> bool {
        !self.state.borrow().unwritten.is_empty()
    }

    /// Waits for something to write to its process.
    pub(super) async fn take_unwritten(&self) -> Vec<StdinPiece> {
        while !self.has_unwritten() {
            self.has_unwritten.notified().await;
        }
        let bytes = std::mem::take(&mut self.state.borrow_mut().unwritten);
        [StdinPiece::Bytes(bytes.into())].into_iter().chain(self.input_file()).collect()
    }

    /// Waits until its oldest call is one that has been stopped.
    pub(super) async fn oldest_is_stopped(&self) {
        while !self.state.borrow().unanswered.front().is_some_and(|call| call.is_stopped) {
            self.has_stop.notified().await;
        }
    }

    /// Sends part of the oldest call's answer, and waits until the worker has taken that.
    pub(super) async fn send_part(&self, part: Ending) {
        self.reports.push(TaskReport::new(self.ticket, part));
        self.resumed.notified().await;
    }

    pub(super) fn end_oldest(&self, ending: Ending) {
        let mut state = self.state.borrow_mut();
        state.unanswered.pop_front();
        state.unpolled += 1;
        self.reports.push(TaskReport::new(self.ticket, ending));
    }

    pub(super) fn close(&self) {
        self.state.borrow_mut().is_closed = true;
    }

    /// Ends the oldest call so, if there is one, and the rest as ones that never began.
    pub(super) fn end_all(&self, ending: Ending) {
        if self.front().is_some() {
            self.end_oldest(ending);
        }
        while let Some(PipedCall { is_stopped, .. }) = self.front() {
            let status = if is_stopped { Status::Cancelled } else { Status::Preempted };
            self.end_oldest(Ending::silent(status, Span::ZERO));
        }
    }

    fn front(&self) -> Option<PipedCall> {
        self.state.borrow().unanswered.front().copied()
    }

    fn input_file(&self) -> Option<StdinPiece> {
        let file = self.found.as_ref()?.input.as_ref()?;
        Some(StdinPiece::File(file.path().into(), 0..file.size()))
    }
}

impl Waiter for Pipeline {
    async fn wait_to_start<T>(&self, wait: impl Future<Output = T>) -> Result<T, Ending> {
        tokio::select! {
            biased;
            () = self.oldest_is_stopped() => Err(Ending::silent(Status::Cancelled, Span::ZERO)),
            ready = wait => Ok(ready),
        }
    }
}

impl Reports {
    pub(super) fn new(waker: Waker) -> Self {
        Self { queue: RefCell::default(), waker }
    }

    fn push(&self, report: TaskReport) {
        let mut queue = self.queue.borrow_mut();
        if queue.is_empty() {
            self.waker.wake_by_ref();
        }
        queue.push_back(report);
    }

    #[inline]
    pub(super) fn pop(&self) -> Option<TaskReport> {
        self.queue.borrow_mut().pop_front()
    }
}
