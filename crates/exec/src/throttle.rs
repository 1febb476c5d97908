//! Running fewer tasks at once while the host is short of descriptors, processes or memory.
//!
//! A worker has a throttle for its commands, and one for each handler that is a process. A task takes its
//! [`ThrottleTurn`], and then holds a [`Permit`] while it has a process. One that meets a shortage lowers
//! the limit and queues again. The limit never falls below one, and recovers by itself.

use std::cell::Cell;
use std::io;
use std::os::unix::fs::MetadataExt;
use std::rc::Rc;

use rustix::io::Errno;
use rustix::process::{Resource, getrlimit, getuid};
use spadger_core::{Span, Time};
use spadger_os::clock;
use tokio::sync::{Mutex, MutexGuard, Notify};

/// What a task is taken to need: a shell, and a pipeline of two.
const PROCESSES_PER_TASK: u64 = 3;
/// Left for the watchdog, and for threads that this process has yet to start.
const RESERVED_PROCESSES: u64 = 8;
/// How long the limit stays as it is before it grows by a quarter. Tasks that start processes of
/// their own may feel the shortage too, so it is not tested often.
const RECOVER_EVERY: Span = Span::secs(10);
/// The pause between tries when no task is running, whose end could be waited for.
const RETRY_AFTER: Span = Span::millis(100);
/// How long not even one task may be able to start, before tasks fail.
const GIVE_UP_AFTER: Span = Span::secs(60);

#[derive(Debug)]
pub(crate) struct Throttle {
    /// What is throttled, in the plural.
    what: String,
    /// Tasks wait for this in the order in which they came.
    queue: Mutex<()>,
    running: Cell<u32>,
    released: Notify,
    limit: Cell<u32>,
    /// What the limit recovers to.
    ceiling: u32,
    limit_changed: Cell<Time>,
    /// Since when not even one task has been able to start.
    starved_since: Cell<Option<Time>>,
    warned: Cell<bool>,
}

/// The front of the queue, with room for one more task.
pub(crate) struct ThrottleTurn<'a> {
    throttle: &'a Throttle,
    _front: MutexGuard<'a, ()>,
}

/// Counts one task against the limit.
pub(crate) struct Permit<'a>(&'a Throttle);

/// Whether a process failed to start for want of something that other tasks will give back.
pub(crate) fn is_shortage(cause: &io::Error) -> bool {
    matches!(
        Errno::from_io_error(cause),
        Some(Errno::MFILE | Errno::NFILE | Errno::AGAIN | Errno::NOMEM)
    )
}

impl Throttle {
    pub(crate) fn new(what: String, slots: u32) -> Rc<Self> {
        let ceiling = tasks_within_process_limit(slots);
        Rc::new(Self {
            what,
            queue: Mutex::new(()),
            running: Cell::new(0),
            released: Notify::new(),
            limit: Cell::new(ceiling),
            ceiling,
            limit_changed: Cell::new(Time::ZERO),
            starved_since: Cell::new(None),
            warned: Cell::new(false),
        })
    }

    /// How many tasks may run at once for now.
    pub(crate) fn limit(&self) -> u32 {
        self.limit.get()
    }

    pub(crate) fn running(&self) -> u32 {
        self.running.get()
    }

    /// Waits for the tasks that came before, and for room.
    pub(crate) async fn turn(&self) -> ThrottleTurn<'_> {
        let front = self.queue.lock().await;
        if self.starved_since.get().is_some() {
            clock::sleep_until(self.limit_changed.get() + RETRY_AFTER).await;
        }
        while self.running() >= self.limit() {
            // A shortage has had its warning, so this is the ceiling.
            self.warn("`ulimit -u` allows too few processes");
            if self.limit() == self.ceiling {
                self.released.notified().await;
                continue;
            }
            tokio::select! {
                biased;
                () = clock::sleep_until(self.limit_changed.get() + RECOVER_EVERY) => {
                    self.set_limit(self.limit() + self.limit().div_ceil(4));
                }
                () = self.released.notified() => {}
            }
        }
        ThrottleTurn { throttle: self, _front: front }
    }

    fn set_limit(&self, limit: u32) {
        self.limit.set(limit.clamp(1, self.ceiling));
        self.limit_changed.set(clock::now());
    }

    fn warn(&self, cause: &str) {
        if !self.warned.replace(true) {
            tracing::warn!("{cause}; running at most {} {} at once", self.limit(), self.what);
        }
    }
}

impl<'a> ThrottleTurn<'a> {
    /// Counts the task as running, and lets the next one have its turn.
    pub(crate) fn admit(self) -> Permit<'a> {
        self.throttle.running.update(|running| running + 1);
        Permit(self.throttle)
    }
}

impl Permit<'_> {
    /// Whether no other task is running.
    pub(crate) fn is_alone(&self) -> bool {
        self.0.running() == 1
    }

    /// Lowers the limit after a [shortage](is_shortage). The task should then take another turn,
    /// unless this gives `cause` back because waiting has not helped.
    pub(crate) fn back_off(self, cause: io::Error) -> io::Result<()> {
        let throttle = self.0;
        let now = clock::now();
        let starved_since = self.is_alone().then(|| throttle.starved_since.get().unwrap_or(now));
        drop(self);
        throttle.starved_since.set(starved_since);
        if starved_since.is_some_and(|since| now - since >= GIVE_UP_AFTER) {
            return Err(cause);
        }

        // Tasks have descriptors of their own, but draw on the same processes and memory.
        let (fitting, lack) = match Errno::from_io_error(&cause) {
            Some(Errno::MFILE) => (throttle.running(), "`ulimit -n` allows too few open files"),
            Some(Errno::NFILE) => (throttle.running() / 2, "the system is short of open files"),
            Some(Errno::NOMEM) => (throttle.running() / 2, "the system is short of memory"),
            _ => (throttle.running() / 2, "`ulimit -u` or a cgroup allows too few processes"),
        };
        throttle.set_limit(fitting.min(throttle.limit()));
        throttle.warn(lack);
        Ok(())
    }
}

impl Drop for Permit<'_> {
    fn drop(&mut self) {
        self.0.running.update(|running| running - 1);
        self.0.starved_since.set(None);
        self.0.released.notify_one();
    }
}

/// How many of `slots` tasks `ulimit -u` has room for.
///
/// Waiting to meet that limit would not do, since a task's own `fork` could be the first to.
fn tasks_within_process_limit(slots: u32) -> u32 {
    let Some(limit) = getrlimit(Resource::Nproc).current.filter(|_| !getuid().is_root()) else {
        return slots;
    };
    let needed = u64::from(slots) * PROCESSES_PER_TASK + RESERVED_PROCESSES;
    if threads_of_host().is_some_and(|threads| threads + needed <= limit) {
        return slots;
    }
    let free = limit.saturating_sub(threads_of_user() + RESERVED_PROCESSES);
    (free / PROCESSES_PER_TASK).min(slots.into()).max(1) as u32
}

/// A bound on [`threads_of_user`] that is quick to read.
fn threads_of_host() -> Option<u64> {
    let load = std::fs::read_to_string("/proc/loadavg").ok()?;
    load.split_once('/')?.1.split(' ').next()?.parse().ok()
}

/// What counts against `ulimit -u` now, as far as `/proc` shows.
fn threads_of_user() -> u64 {
    let user = getuid().as_raw();
    let processes = std::fs::read_dir("/proc").into_iter().flatten().flatten();
    processes
        .filter(|process| process.file_name().as_encoded_bytes().iter().all(u8::is_ascii_digit))
        .filter_map(|process| process.path().join("task").metadata().ok())
        .filter(|threads| threads.uid() == user)
        // A folder has two links, and one more for each folder in it.
        .map(|threads| threads.nlink().saturating_sub(2))
        .sum()
}
