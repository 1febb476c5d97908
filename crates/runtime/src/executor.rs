//! Running tasks for real. Whatever takes time does so off the node's turn, and reports back.
//!
//! Commands and line handlers are watched from the worker's event loop, through pipes that never
//! block. All that can block is elsewhere: [`spawner`] threads start their processes, at a pace
//! that a [`throttle`] sets, and the [`watchdog`] ends them if this process dies.

mod command;
mod control;
mod exec;
mod function;
mod line_handler;
mod process_group;
mod program;
mod spawner;
mod spin;
mod throttle;
mod watchdog;

use std::collections::BTreeMap;
use std::ffi::OsString;
use std::io;
use std::rc::Rc;
use std::sync::{Arc, mpsc};
use std::task::Waker;

use spadger_protocol::real::{self, Exit, Printed};
use spadger_protocol::{Class, Payload, Runner, Span, Status, Task, Time, Work};
use spadger_worker::{Ending, Executor, Start, Ticket, Timed};
use tokio::task::spawn_local;

use self::control::{Control, TaskHandle, Timeout};
pub use self::function::{Function, Reply};
use self::line_handler::LineHandler;
pub use self::line_handler::{SurplusAnswers, finish_handlers};
pub(crate) use self::process_group::suspend_all_during;
use self::throttle::Throttle;
use crate::{WorkerSpec, clock};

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
    /// The turn in which a call last ended at once, and when. That saves the next a clock reading.
    last_call: Option<(Time, Time)>,
}

#[derive(Debug)]
enum Ready {
    Processes(Rc<LineHandler>),
    Function(Arc<Function>),
}

/// The tasks that run off the node's turn.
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
        let ready = |(name, handler): (String, _)| match handler {
            Handler::Function(function) => (name, Ready::Function(function)),
            Handler::Process(script) => (
                name.clone(),
                Ready::Processes(LineHandler::start(name, script.into(), spec.config.slots)),
            ),
        };
        let (reports, reported) = mpsc::channel();
        Self {
            timed: Timed::new(spec.speed),
            commands: spec.commands.then(|| Throttle::new("commands".into(), spec.config.slots)),
            handlers: spec.handlers.into_iter().map(ready).collect(),
            controls: Controls { by_ticket: BTreeMap::new(), reports, reported, waker },
            last_call: None,
        }
    }

    /// The scheduler should send only what this worker offers, but it is the worker that decides.
    fn start_real(
        &mut self,
        now: Time,
        ticket: Ticket,
        input: Payload,
        retries: u8,
        class: &Class,
    ) -> Start {
        let refusal = || {
            Start::Ended(failure(Span::ZERO, None, "this worker does not run such tasks".into()))
        };
        let last_call = self.last_call.take().filter(|&(turn, _)| turn == now);
        let timeout = || class.timeout.map(|limit| Timeout { limit, expires: now + limit });
        match class.needs.as_ref().map(|needs| &needs.runner) {
            Some(Runner::Command) if let Some(throttle) = &self.commands => {
                let handle = self.controls.register(ticket, timeout());
                spawn_local(command::run(Rc::clone(throttle), input, retries, handle));
            }
            Some(Runner::Handler(name)) => {
                match self.handlers.iter().find(|(known, _)| known == name) {
                    Some((_, Ready::Function(function))) => {
                        let began = last_call.map_or_else(clock::now, |(_, ended)| ended);
                        let start = function.call(began, input.into_bytes(), || {
                            self.controls.register(ticket, None)
                        });
                        if let Start::Ended(ending) = &start {
                            self.last_call = Some((now, began + ending.ran));
                        }
                        return start;
                    }
                    Some((_, Ready::Processes(handler))) => {
                        let handle = self.controls.register(ticket, timeout());
                        spawn_local(Rc::clone(handler).call(input, handle));
                    }
                    None => return refusal(),
                }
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
}

impl Executor for Live {
    #[inline]
    fn start(&mut self, now: Time, ticket: Ticket, task: Task, class: &Class) -> Start {
        match task.work {
            Work::Noop | Work::Sleep(_) => self.timed.start(now, ticket, task, class),
            Work::Real { retries } => self.start_real(now, ticket, task.payload, retries, class),
            Work::Spin(cpu) => {
                spin::start(self.timed.length(cpu), self.controls.register(ticket, None));
                Start::Running
            }
        }
    }

    fn stop(&mut self, now: Time, ticket: Ticket) {
        match self.controls.by_ticket.get(&ticket) {
            Some(control) => control.stop(now),
            None => self.timed.stop(now, ticket),
        }
    }

    fn resume(&mut self, ticket: Ticket) {
        if let Some(control) = self.controls.by_ticket.get(&ticket) {
            control.resume();
        }
    }

    #[inline]
    fn poll(&mut self, now: Time) -> Option<(Ticket, Ending)> {
        self.timed.poll(now).or_else(|| {
            let (ticket, ending) = self.controls.reported.try_recv().ok()?;
            if ending.status != Status::Running {
                self.controls.by_ticket.remove(&ticket);
            }
            Some((ticket, ending))
        })
    }

    fn deadline(&self) -> Option<Time> {
        self.timed.deadline()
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
