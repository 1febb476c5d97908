//! Running tasks for real. `spin` tasks burn CPU on threads of their own, off the event loops.

use std::collections::BTreeMap;
use std::num::NonZero;
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, LazyLock, Mutex, mpsc};
use std::task::Waker;

use spadger_protocol::{Span, Status, Task, Time, Work};
use spadger_worker::{Ending, Executor, Start, Ticket, Timed};

use crate::clock;

/// How often a spinning thread offers its core to an event loop that has woken.
const YIELD_EVERY: Span = Span::micros(10);

/// One thread for each core, shared by every worker of the process, and started on first use.
static SPINNERS: LazyLock<mpsc::Sender<Spin>> = LazyLock::new(|| {
    let (sender, queue) = mpsc::channel::<Spin>();
    let queue = Arc::new(Mutex::new(queue));
    for _ in 0..std::thread::available_parallelism().map_or(1, NonZero::get) {
        let queue = Arc::clone(&queue);
        let next = move || queue.lock().ok()?.recv().ok();
        let spinner = std::thread::Builder::new().name("spin".into());
        spinner
            .spawn(move || std::iter::from_fn(next).for_each(Spin::run))
            .expect("a thread can be started");
    }
    sender
});

/// The executor of a real worker.
#[derive(Debug)]
pub struct Live {
    timed: Timed,
    /// The tasks that are with the spinners.
    spinning: BTreeMap<Ticket, Arc<Control>>,
    endings: mpsc::Sender<(Ticket, Ending)>,
    ended: mpsc::Receiver<(Ticket, Ending)>,
    waker: Waker,
}

#[derive(Debug, Default)]
struct Control {
    /// Whoever sets this owes the ending: a spinner, or a stop that comes while all are busy.
    claimed: AtomicBool,
    stop: AtomicBool,
}

struct Spin {
    ticket: Ticket,
    cpu: Span,
    control: Arc<Control>,
    endings: mpsc::Sender<(Ticket, Ending)>,
    waker: Waker,
}

impl Live {
    /// An executor that wakes `waker` when a task ends off the event loop.
    pub fn new(waker: Waker) -> Self {
        let (endings, ended) = mpsc::channel();
        Self { timed: Timed::default(), spinning: BTreeMap::new(), endings, ended, waker }
    }

    fn spin(&mut self, ticket: Ticket, cpu: Span) {
        let control = Arc::clone(self.spinning.entry(ticket).or_default());
        let spin =
            Spin { ticket, cpu, control, endings: self.endings.clone(), waker: self.waker.clone() };
        SPINNERS.send(spin).expect("the spinners never end");
    }
}

impl Executor for Live {
    #[inline]
    fn start(&mut self, now: Time, ticket: Ticket, task: Task) -> Start {
        let Work::Spin(cpu) = task.work else { return self.timed.start(now, ticket, task) };
        self.spin(ticket, cpu);
        Start::Running
    }

    fn stop(&mut self, now: Time, ticket: Ticket) {
        match self.spinning.get(&ticket) {
            Some(control) if control.claimed.swap(true, Ordering::Relaxed) => {
                control.stop.store(true, Ordering::Relaxed)
            }
            Some(_) => {
                drop(self.endings.send((ticket, Ending::silent(Status::Cancelled, Span::ZERO))))
            }
            None => self.timed.stop(now, ticket),
        }
    }

    #[inline]
    fn poll(&mut self, now: Time) -> Option<(Ticket, Ending)> {
        self.timed.poll(now).or_else(|| {
            let (ticket, ending) = self.ended.try_recv().ok()?;
            self.spinning.remove(&ticket);
            Some((ticket, ending))
        })
    }

    fn deadline(&self) -> Option<Time> {
        self.timed.deadline()
    }
}

impl Drop for Live {
    fn drop(&mut self) {
        self.spinning.values().for_each(|control| control.stop.store(true, Ordering::Relaxed));
    }
}

impl Spin {
    fn run(self) {
        if self.control.claimed.swap(true, Ordering::Relaxed) {
            return;
        }
        let (began, enough) = (clock::now(), clock::thread_cpu() + self.cpu);
        let status = loop {
            let left = enough - clock::thread_cpu();
            if self.control.stop.load(Ordering::Relaxed) {
                break Status::Cancelled;
            } else if left == Span::ZERO {
                break Status::Succeeded;
            }
            let until = clock::now() + left.min(YIELD_EVERY);
            while clock::now() < until {}
            std::thread::yield_now();
        };
        if self.endings.send((self.ticket, Ending::silent(status, clock::now() - began))).is_ok() {
            self.waker.wake();
        }
    }
}
