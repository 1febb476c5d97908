//! Running tasks for real. Whatever takes time does so off the node's turn, and reports back.
//!
//! Commands and line handlers are watched from the worker's event loop, through pipes that never
//! block. All that can block is elsewhere: [`spawner`] threads start their processes, at a pace
//! that a [`throttle`] sets, and the [`watchdog`] ends them if this process dies. Functions
//! and `spin` tasks run on other threads, which take their [`calls`] from a queue.

mod calls;
mod command;
mod control;
mod exec;
mod function;
mod line_handler;
mod process_group;
mod program;
mod spawner;
mod spin;
mod stdin;
mod throttle;
mod watchdog;

use std::collections::BTreeMap;
use std::ffi::OsString;
use std::io;
use std::rc::Rc;
use std::sync::{Arc, mpsc};
use std::task::Waker;

use spadger_protocol::real::{self, Exit, Printed};
use spadger_protocol::{Class, Payload, Runner, Span, Status, Task, Time, Work, earliest};
use spadger_worker::{Ending, Executor, Report, Start, Ticket, Timed};
use tokio::task::spawn_local;

use self::calls::Calls;
use self::control::{Control, TaskHandle, Timeout};
pub use self::function::{Function, Reply};
use self::line_handler::LineHandler;
pub use self::line_handler::{SurplusAnswers, finish_handlers};
pub(crate) use self::process_group::suspend_all_during;
use self::spin::Spinner;
pub use self::stdin::{SharedStdin, StdinPiece};
use self::throttle::Throttle;
use crate::WorkerSpec;

/// What answers the calls of one name.
#[derive(Clone, Debug)]
pub enum Handler {
    /// Processes that this shell command starts, and that speak the line protocol.
    Process(OsString),
    /// A function of this process.
    Function(Arc<Function>),
}

/// The executor of a real worker.
#[derive(Debug)]
pub struct Live {
    timed: Timed,
    /// `None` if it runs no commands.
    commands: Option<Rc<Throttle>>,
    handlers: Vec<(String, Ready)>,
    controls: Controls,
    /// One for `spin` tasks, and then one for each function.
    queues: Vec<Calls>,
    /// The queue that has the staged tasks. Their order holds only within one.
    staging: Option<usize>,
}

#[derive(Debug)]
enum Ready {
    Processes(Rc<LineHandler>),
    /// With the index of its queue.
    Function(usize),
}

/// The index of the queue of `spin` tasks.
const SPIN: usize = 0;

/// The tasks that are processes, or calls of one.
#[derive(Debug)]
struct Controls {
    by_ticket: BTreeMap<Ticket, Arc<Control>>,
    reports: mpsc::Sender<(Ticket, Ending)>,
    reported: mpsc::Receiver<(Ticket, Ending)>,
    waker: Waker,
}

impl Live {
    /// Starts the threads that a worker of `spec` needs. It must come before [`Live::new`].
    pub(crate) async fn prepare(spec: &WorkerSpec) -> io::Result<()> {
        let has_line_handlers =
            spec.handlers.iter().any(|(_, handler)| matches!(handler, Handler::Process(_)));
        if spec.commands || has_line_handlers {
            spawner::start_threads().await?;
        }
        if has_line_handlers {
            line_handler::start_thread().await?;
        }
        Ok(())
    }

    /// An executor that wakes `waker` when a task has something to report.
    pub(crate) fn new(spec: WorkerSpec, waker: Waker) -> Self {
        let mut queues = vec![Calls::new(Arc::new(Spinner::new(spec.speed)), waker.clone())];
        let ready = |(name, handler): (String, _)| match handler {
            Handler::Function(function) => {
                queues.push(Calls::new(function, waker.clone()));
                (name, Ready::Function(queues.len() - 1))
            }
            Handler::Process(script) => (
                name.clone(),
                Ready::Processes(LineHandler::start(name, script.into(), spec.config.slots)),
            ),
        };
        let handlers = spec.handlers.into_iter().map(ready).collect();
        let (reports, reported) = mpsc::channel();
        Self {
            timed: Timed::new(spec.speed),
            commands: spec.commands.then(|| Throttle::new("commands".into(), spec.config.slots)),
            handlers,
            controls: Controls { by_ticket: BTreeMap::new(), reports, reported, waker },
            queues,
            staging: None,
        }
    }

    /// The index of the queue that a task goes to, if it runs on another thread.
    #[inline]
    fn queue_for(&self, task: &Task, class: &Class) -> Option<usize> {
        match (task.work, class.needs.as_ref().map(|needs| &needs.runner)) {
            (Work::Spin(_), _) => Some(SPIN),
            (Work::Real { .. }, Some(Runner::Handler(name))) => match self.handler(name)? {
                Ready::Function(queue) => Some(*queue),
                Ready::Processes(_) => None,
            },
            _ => None,
        }
    }

    #[inline]
    fn handler(&self, name: &str) -> Option<&Ready> {
        self.handlers.iter().find(|(known, _)| known == name).map(|(_, handler)| handler)
    }

    /// The scheduler should send only what this worker offers, but it is the worker that decides.
    #[inline(never)]
    fn start_process(
        &mut self,
        now: Time,
        ticket: Ticket,
        input: Payload,
        retries: u64,
        class: &Class,
    ) -> Start {
        let refusal = || {
            Start::Ended(failure(Span::ZERO, None, "this worker does not run such tasks".into()))
        };
        let timeout = || class.timeout.map(|limit| Timeout { limit, expires: now + limit });
        match class.needs.as_ref().map(|needs| &needs.runner) {
            Some(Runner::Command) if let Some(throttle) = &self.commands => {
                let handle = self.controls.register(ticket, timeout());
                let retries = retries.try_into().unwrap_or(u8::MAX);
                spawn_local(command::run(Rc::clone(throttle), input, retries, handle));
            }
            Some(Runner::Handler(name))
                if let Some(Ready::Processes(handler)) = self.handler(name) =>
            {
                let handler = Rc::clone(handler);
                spawn_local(handler.call(input, self.controls.register(ticket, timeout())));
            }
            _ => return refusal(),
        }
        Start::Running
    }
}

impl Controls {
    fn register(&mut self, ticket: Ticket, timeout: Option<Timeout>) -> TaskHandle {
        let control =
            Arc::new(Control::new(ticket, timeout, self.reports.clone(), self.waker.clone()));
        self.by_ticket.insert(ticket, Arc::clone(&control));
        TaskHandle::new(control)
    }

    fn poll(&mut self) -> Option<Report> {
        let (ticket, ending) = self.reported.try_recv().ok()?;
        if ending.status != Status::Running {
            self.by_ticket.remove(&ticket);
        }
        Some(Report::new(ticket, ending))
    }
}

impl Executor for Live {
    #[inline]
    fn start(&mut self, now: Time, ticket: Ticket, task: Task, class: &Class) -> Start {
        if let Some(queue) = self.queue_for(&task, class) {
            self.queues[queue].start(ticket, task);
            return Start::Running;
        }
        match task.work {
            Work::Real { retries } => self.start_process(now, ticket, task.payload, retries, class),
            _ => self.timed.start(now, ticket, task, class),
        }
    }

    #[inline]
    fn stage(&mut self, task: &Task, class: &Class) -> bool {
        let Some(queue) = self.queue_for(task, class) else { return false };
        if self.staging.is_some_and(|other| other != queue && self.queues[other].has_staged()) {
            return false;
        }
        self.staging = Some(queue);
        self.queues[queue].stage(task.clone());
        true
    }

    fn unstage(&mut self) {
        if let Some(queue) = self.staging.take() {
            self.queues[queue].unstage();
        }
    }

    fn stop(&mut self, now: Time, ticket: Ticket) {
        if let Some(control) = self.controls.by_ticket.get(&ticket) {
            return control.stop(now);
        }
        self.timed.stop(now, ticket);
        for queue in &mut self.queues {
            queue.stop(now, ticket);
        }
    }

    fn resume(&mut self, ticket: Ticket) {
        if let Some(control) = self.controls.by_ticket.get(&ticket) {
            control.resume();
        }
    }

    #[inline]
    fn gather(&mut self) {
        for queue in &mut self.queues {
            queue.gather();
        }
    }

    #[inline]
    fn poll(&mut self, now: Time) -> Option<Report> {
        self.timed
            .poll(now)
            .or_else(|| self.queues.iter_mut().find_map(Calls::poll))
            .or_else(|| self.controls.poll())
    }

    #[inline]
    fn flush(&mut self, now: Time) {
        for queue in &mut self.queues {
            queue.flush(now);
        }
    }

    fn deadline(&self) -> Option<Time> {
        self.queues.iter().map(Calls::deadline).fold(self.timed.deadline(), earliest)
    }
}

impl Drop for Live {
    fn drop(&mut self) {
        self.controls.by_ticket.values().for_each(|control| control.stop_at_once());
    }
}

/// The ending of a real task that has only `error` to show.
fn failure(ran: Span, exit: Option<Exit>, mut error: String) -> Ending {
    /// Far more than anyone reads, and well within a payload.
    const LONGEST: usize = 64 << 10;
    error.truncate(error.floor_char_boundary(LONGEST));
    let printed = Printed { exit, error: Some(error), ..Printed::default() };
    Ending { status: Status::Failed, ran, output: real::encode(&printed) }
}
