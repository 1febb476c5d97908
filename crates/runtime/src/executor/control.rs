//! What joins a task that runs elsewhere to its worker: orders go one way, and reports the other.

use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, mpsc};
use std::task::Waker;

use spadger_protocol::{Span, Status};
use spadger_worker::{Ending, Ticket};
use tokio::sync::Notify;

/// The worker's end.
#[derive(Debug)]
pub(super) struct Control {
    ticket: Ticket,
    reports: mpsc::Sender<(Ticket, Ending)>,
    waker: Waker,
    /// Whoever sets this owes the ending: the task, or a stop that comes while it is still queued.
    claimed: AtomicBool,
    stopped: AtomicBool,
    stop: Notify,
    resume: Notify,
}

/// The task's end. If it is dropped without an ending, the task is lost.
#[derive(Debug)]
pub(super) struct TaskHandle {
    control: Arc<Control>,
    owes_ending: bool,
}

impl Control {
    pub(super) fn new(
        ticket: Ticket,
        reports: mpsc::Sender<(Ticket, Ending)>,
        waker: Waker,
    ) -> Self {
        let (claimed, stopped, stop, resume) = Default::default();
        Self { ticket, reports, waker, claimed, stopped, stop, resume }
    }

    pub(super) fn stop(&self) {
        if self.claim() {
            return self.report(Ending::silent(Status::Cancelled, Span::ZERO));
        }
        self.stopped.store(true, Ordering::Relaxed);
        self.stop.notify_one();
    }

    pub(super) fn resume(&self) {
        self.resume.notify_one();
    }

    fn claim(&self) -> bool {
        !self.claimed.swap(true, Ordering::Relaxed)
    }

    fn report(&self, ending: Ending) {
        if self.reports.send((self.ticket, ending)).is_ok() {
            self.waker.wake_by_ref();
        }
    }
}

impl TaskHandle {
    pub(super) fn new(control: Arc<Control>) -> Self {
        Self { control, owes_ending: false }
    }

    /// Whether the task is to run, rather than having been stopped already. Call it first.
    pub(super) fn begin(&mut self) -> bool {
        self.owes_ending = self.control.claim();
        self.owes_ending
    }

    pub(super) fn is_stopped(&self) -> bool {
        self.control.stopped.load(Ordering::Relaxed)
    }

    /// Waits for the order to stop, which comes once.
    pub(super) async fn stopped(&self) {
        self.control.stop.notified().await;
    }

    /// Sends part of the output. The next part must wait for [`TaskHandle::resumed`].
    pub(super) fn send_part(&self, part: Ending) {
        self.control.report(part);
    }

    pub(super) async fn resumed(&self) {
        self.control.resume.notified().await;
    }

    pub(super) fn end(mut self, ending: Ending) {
        self.owes_ending = false;
        self.control.report(ending);
    }
}

impl Drop for TaskHandle {
    fn drop(&mut self) {
        if self.owes_ending || self.control.claim() {
            self.control.report(Ending::silent(Status::Lost, Span::ZERO));
        }
    }
}
