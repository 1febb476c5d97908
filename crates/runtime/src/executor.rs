//! Running tasks for real. Whatever takes time does so off the node's turn, and reports back.

mod command;
mod control;
mod function;
mod line_handler;
mod process_group;
mod spin;
mod watchdog;

use std::collections::BTreeMap;
use std::ffi::OsString;
use std::rc::Rc;
use std::sync::{Arc, mpsc};
use std::task::Waker;

use spadger_protocol::real::{self, Exit, Printed};
use spadger_protocol::{Class, Payload, Runner, Span, Status, Task, Time, Work};
use spadger_worker::{Ending, Executor, Start, Ticket, Timed};
use tokio::task::spawn_local;

use self::control::{Control, TaskHandle};
pub use self::function::{Function, Reply};
use self::line_handler::LineHandler;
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
    commands: bool,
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
    /// An executor that wakes `waker` when a task has something to report.
    pub(crate) fn new(spec: WorkerSpec, waker: Waker) -> Self {
        let ready = |(name, handler): (String, _)| match handler {
            Handler::Function(function) => (name, Ready::Function(function)),
            Handler::Process(script) => (
                name.clone(),
                Ready::Processes(LineHandler::start(name, script, spec.config.slots)),
            ),
        };
        let (reports, reported) = mpsc::channel();
        Self {
            timed: Timed::new(spec.speed),
            commands: spec.commands,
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
        match class.needs.as_ref().map(|needs| &needs.runner) {
            Some(Runner::Command) if self.commands => {
                spawn_local(command::run(input, retries, self.controls.register(ticket)));
            }
            Some(Runner::Handler(name)) => {
                match self.handlers.iter().find(|(known, _)| known == name) {
                    Some((_, Ready::Function(function))) => {
                        let began = last_call.map_or_else(clock::now, |(_, ended)| ended);
                        let start = function
                            .call(began, input.into_bytes(), || self.controls.register(ticket));
                        if let Start::Ended(ending) = &start {
                            self.last_call = Some((now, began + ending.ran));
                        }
                        return start;
                    }
                    Some((_, Ready::Processes(handler))) => {
                        spawn_local(Rc::clone(handler).call(input, self.controls.register(ticket)));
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
    fn register(&mut self, ticket: Ticket) -> TaskHandle {
        let control = Arc::new(Control::new(ticket, self.reports.clone(), self.waker.clone()));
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
                spin::start(self.timed.length(cpu), self.controls.register(ticket));
                Start::Running
            }
        }
    }

    fn stop(&mut self, now: Time, ticket: Ticket) {
        match self.controls.by_ticket.get(&ticket) {
            Some(control) => control.stop(),
            None => self.timed.stop(now, ticket),
        }
    }

    fn resume(&mut self, ticket: Ticket) {
        self.controls.by_ticket.get(&ticket).inspect(|control| control.resume());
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
        self.controls.by_ticket.values().for_each(|control| control.stop());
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
