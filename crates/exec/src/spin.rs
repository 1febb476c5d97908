//! `spin` tasks, which burn CPU on threads of their own. They are queued as a handler's calls are.

use std::sync::{Arc, LazyLock, Mutex, mpsc};

use spadger_core::{Span, Time};
use spadger_os::{clock, cores};
use spadger_wire::Status;
use spadger_worker::Ending;

use crate::calls::{CallId, CallRunner, Callee};

/// How often a spinning thread looks whether it has been stopped, and offers its core to others.
const YIELD_EVERY: Span = Span::micros(50);
/// Any more between two readings of the clock is time for which the thread did not have its core.
const LONGEST_STEP: Span = Span::micros(2);
/// How long one worker's runner keeps a thread before other workers' get their turn.
const TIME_SLICE: Span = Span::millis(1);

/// One worker's `spin` tasks.
#[derive(Debug)]
pub(crate) struct Spinner {
    /// How much faster than they say they run.
    speed: f64,
    threads: usize,
}

/// One thread for each core, shared by every worker of the process, and started on first use.
static THREADS: LazyLock<mpsc::Sender<(Arc<Spinner>, CallRunner)>> = LazyLock::new(|| {
    let (sender, queue) = mpsc::channel::<(Arc<Spinner>, CallRunner)>();
    let queue = Arc::new(Mutex::new(queue));
    for _ in 0..cores() {
        let queue = Arc::clone(&queue);
        let next = move || queue.lock().ok()?.recv().ok();
        let serve = move || {
            while let Some((spinner, runner)) = next() {
                spinner.run(runner);
            }
        };
        std::thread::Builder::new()
            .name("spin".into())
            .spawn(serve)
            .expect("a thread can be started");
    }
    sender
});

impl Spinner {
    pub(crate) fn new(speed: f64) -> Self {
        Self { speed, threads: cores() }
    }

    fn run(self: Arc<Self>, mut runner: CallRunner) {
        let mut now = clock::now();
        let slice_ends = now + TIME_SLICE;
        let mut ended = None;
        while let Some((id, call)) = runner.next(now, ended.take()) {
            let began = now;
            now = spin(call.task.work.length().scale(self.speed.recip()), id, &runner);
            ended = Some((id, Ending::silent(Status::Succeeded, now - began)));
            if now >= slice_ends {
                runner.pause(ended);
                return self.spawn(runner);
            }
        }
    }
}

impl Callee for Spinner {
    fn most_runners(&self) -> usize {
        self.threads
    }

    fn spawn(self: Arc<Self>, runner: CallRunner) {
        THREADS.send((self, runner)).unwrap_or_else(|_| unreachable!("the threads never end"));
    }
}

/// Burns `cpu` of this thread's own time, unless the call is stopped first. Returns the time.
///
/// It adds up the steps between readings of the wall clock. The thread's CPU clock is a system call,
/// which would cost a short task a good part of its length again.
fn spin(cpu: Span, id: CallId, runner: &CallRunner) -> Time {
    let mut last = clock::now();
    let mut burnt = Span::ZERO;
    let mut yield_at = YIELD_EVERY;
    while burnt < cpu {
        if burnt >= yield_at {
            if runner.is_stopped(id) {
                break;
            }
            std::thread::yield_now();
            yield_at += YIELD_EVERY;
        }
        let now = clock::now();
        burnt += (now - last).min(LONGEST_STEP);
        last = now;
    }
    last
}
