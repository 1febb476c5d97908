//! `spin` tasks, which burn CPU on threads of their own.

use std::sync::{Arc, LazyLock, Mutex, mpsc};

use spadger_protocol::{Span, Status};
use spadger_worker::Ending;

use super::control::TaskHandle;
use crate::{clock, cores};

/// How often a spinning thread offers its core to an event loop that has woken.
const YIELD_EVERY: Span = Span::micros(10);

/// One thread for each core, shared by every worker of the process, and started on first use.
static SPINNERS: LazyLock<mpsc::Sender<(Span, TaskHandle)>> = LazyLock::new(|| {
    let (sender, queue) = mpsc::channel();
    let queue = Arc::new(Mutex::new(queue));
    for _ in 0..cores() {
        let queue = Arc::clone(&queue);
        let next = move || queue.lock().ok()?.recv().ok();
        let spinner = std::thread::Builder::new().name("spin".into());
        spinner
            .spawn(move || std::iter::from_fn(next).for_each(|(cpu, handle)| spin(cpu, handle)))
            .expect("a thread can be started");
    }
    sender
});

pub(super) fn start(cpu: Span, handle: TaskHandle) {
    SPINNERS.send((cpu, handle)).expect("the spinners never end");
}

fn spin(cpu: Span, mut handle: TaskHandle) {
    if !handle.begin() {
        return;
    }
    let (began, enough) = (clock::now(), clock::thread_cpu() + cpu);
    let status = loop {
        let left = enough - clock::thread_cpu();
        if handle.is_stopped() {
            break Status::Cancelled;
        } else if left == Span::ZERO {
            break Status::Succeeded;
        }
        let until = clock::now() + left.min(YIELD_EVERY);
        while clock::now() < until {}
        std::thread::yield_now();
    };
    handle.end(Ending::silent(status, clock::now() - began));
}
