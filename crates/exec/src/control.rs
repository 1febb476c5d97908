//! What joins a task that runs elsewhere to its worker: orders go one way, and reports the other.
//!
//! A worker counts a timeout from when it gives the task a slot. But a process may then have to wait
//! for descriptors, or to load, and that is not the task's own time. So a task takes the worker's
//! word that its timeout has passed only as leave to time out, once its own time is up too.

use std::sync::atomic::{AtomicBool, AtomicU64, Ordering};
use std::sync::{Arc, OnceLock, mpsc};
use std::task::Waker;

use spadger_core::{Span, Time};
use spadger_os::clock;
use spadger_wire::Status;
use spadger_worker::{Ending, Ticket};
use tokio::sync::Notify;

/// The worker's end.
#[derive(Debug)]
pub(crate) struct Control {
    ticket: Ticket,
    reports: mpsc::Sender<(Ticket, Ending)>,
    waker: Waker,
    /// Whoever sets this owes the ending: the task, or a stop that comes while it is still queued.
    claimed: AtomicBool,
    /// How long the task may run, if it counts its own time.
    time_limit: Option<Span>,
    stopped: Flag,
    /// The worker has found that the timeout has passed, by its own count.
    expired: Flag,
    resume: Notify,
    /// The most bytes that its command has been seen to use, once that has started.
    peak_memory: OnceLock<Arc<AtomicU64>>,
}

/// Something that happens once, and that one task can wait for.
#[derive(Debug, Default)]
struct Flag {
    is_set: AtomicBool,
    changed: Notify,
}

/// A task that has yet to start, and may be stopped meanwhile.
pub(crate) trait Waiter {
    /// Waits for something that the task cannot start without. The error is its ending, if it is
    /// stopped first.
    async fn wait_to_start<T>(&self, wait: impl Future<Output = T>) -> Result<T, Ending>;
}

/// The task's end. If it is dropped without an ending, the task is lost.
#[derive(Debug)]
pub(crate) struct TaskHandle {
    control: Arc<Control>,
    owes_ending: bool,
}

impl Control {
    pub(crate) fn new(
        ticket: Ticket,
        time_limit: Option<Span>,
        reports: mpsc::Sender<(Ticket, Ending)>,
        waker: Waker,
    ) -> Self {
        Self {
            ticket,
            reports,
            waker,
            claimed: AtomicBool::new(false),
            time_limit,
            stopped: Flag::default(),
            expired: Flag::default(),
            resume: Notify::new(),
            peak_memory: OnceLock::new(),
        }
    }

    /// Passes on the worker's word that the timeout has passed.
    pub(crate) fn time_out(&self) {
        if self.time_limit.is_some() {
            self.expired.set();
        } else {
            self.stop();
        }
    }

    pub(crate) fn stop(&self) {
        if self.claim() {
            return self.report(Ending::silent(Status::Cancelled, Span::ZERO));
        }
        self.stopped.set();
    }

    pub(crate) fn resume(&self) {
        self.resume.notify_one();
    }

    pub(crate) fn peak_memory(&self) -> Option<u64> {
        Some(self.peak_memory.get()?.load(Ordering::Relaxed)).filter(|&peak| peak > 0)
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
    pub(crate) fn new(control: Arc<Control>) -> Self {
        Self { control, owes_ending: false }
    }

    /// Whether the task is to run, rather than having been stopped already. Call it first.
    pub(crate) fn begin(&mut self) -> bool {
        self.owes_ending = self.control.claim();
        self.owes_ending
    }

    /// Lets the worker see how much memory the task uses.
    pub(crate) fn show_memory(&self, peak: Arc<AtomicU64>) {
        self.control.peak_memory.get_or_init(|| peak);
    }

    /// Waits for the order to stop.
    pub(crate) async fn stopped(&self) {
        self.control.stopped.wait().await;
    }

    /// How long the task may run, if it counts its own time.
    pub(crate) fn time_limit(&self) -> Option<Span> {
        self.control.time_limit
    }

    /// Waits for the order to stop, or until a task whose own time `began` then is to time out.
    pub(crate) async fn stopped_or_out_of_time(&self, began: Time) {
        let Some(limit) = self.time_limit() else { return self.stopped().await };
        let out_of_time = async {
            self.control.expired.wait().await;
            clock::sleep_until(began + limit).await;
        };
        tokio::select! {
            () = self.stopped() => {}
            () = out_of_time => {}
        }
    }

    /// Sends part of the output. The next part must wait for [`TaskHandle::resumed`].
    pub(crate) fn send_part(&self, part: Ending) {
        self.control.report(part);
    }

    pub(crate) async fn resumed(&self) {
        self.control.resume.notified().await;
    }

    pub(crate) fn end(mut self, ending: Ending) {
        self.owes_ending = false;
        self.control.report(ending);
    }
}

impl Waiter for TaskHandle {
    /// A task that is still waiting at its timeout goes back to its client as preempted, which
    /// costs it no attempt.
    async fn wait_to_start<T>(&self, wait: impl Future<Output = T>) -> Result<T, Ending> {
        tokio::select! {
            biased;
            () = self.stopped() => Err(Ending::silent(Status::Cancelled, Span::ZERO)),
            ready = wait => Ok(ready),
            () = self.control.expired.wait() => Err(Ending::silent(Status::Preempted, Span::ZERO)),
        }
    }
}

impl Flag {
    fn set(&self) {
        self.is_set.store(true, Ordering::Release);
        self.changed.notify_one();
    }

    fn is_set(&self) -> bool {
        self.is_set.load(Ordering::Acquire)
    }

    async fn wait(&self) {
        while !self.is_set() {
            self.changed.notified().await;
        }
    }
}

impl Drop for TaskHandle {
    fn drop(&mut self) {
        if self.owes_ending || self.control.claim() {
            self.control.report(Ending::silent(Status::Lost, Span::ZERO));
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_timeout_leaves_a_task_its_own_time_and_a_cancel_does_not() {
        let (reports, _endings) = mpsc::channel();
        let limit = Some(Span::ZERO);
        let control = Arc::new(Control::new(Ticket(0), limit, reports, Waker::noop().clone()));
        let mut task = TaskHandle::new(Arc::clone(&control));
        assert!(task.begin());
        control.time_out();
        assert!(control.expired.is_set() && !control.stopped.is_set());
        control.stop();
        assert!(control.stopped.is_set());
    }
}
