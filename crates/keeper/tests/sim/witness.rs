//! An executor that runs the planned tasks, and tells the audit of each start and each success.

use std::collections::BTreeMap;

use spadger_core::{Span, TenantId, Time};
use spadger_wire::task_io::{CommandTask, Exit, Printed};
use spadger_wire::{Class, Status, Task};
use spadger_worker::{Ending, Executor, Start, TaskReport, Ticket};

use crate::audit::{Shared, line};

#[derive(Debug)]
pub(crate) struct Witness {
    audit: Shared,
    running: BTreeMap<Ticket, Running>,
}

#[derive(Debug)]
struct Running {
    job: usize,
    task: usize,
    start: u32,
    fails: bool,
    next_part: u64,
    /// When it next prints, and the time between two parts.
    due: Time,
    step: Span,
    is_paused: bool,
    is_stopped: bool,
}

impl Witness {
    pub(crate) fn new(audit: Shared) -> Self {
        Self { audit, running: BTreeMap::new() }
    }
}

impl Running {
    fn due(&self) -> Option<Time> {
        (self.is_stopped || !self.is_paused).then_some(self.due)
    }
}

impl Executor for Witness {
    fn start(&mut self, now: Time, ticket: Ticket, task: Task, _: &Class, _: TenantId) -> Start {
        let payload = task.payload.into_bytes();
        let arguments = CommandTask::decode(&payload).unwrap().line.arguments;
        let [job, task] = [0, 1].map(|at| str::from_utf8(arguments[at]).unwrap().parse().unwrap());
        let mut audit = self.audit.borrow_mut();
        let (start, fails) = audit.start(job, task);
        let planned = &audit.jobs[job].tasks[task];
        let step = planned.length / (planned.parts + 1);
        let (next_part, due, is_paused, is_stopped) = (0, now + step, false, false);
        let running =
            Running { job, task, start, fails, next_part, due, step, is_paused, is_stopped };
        self.running.insert(ticket, running);
        Start::Running
    }

    fn stop(&mut self, now: Time, ticket: Ticket) {
        self.running.entry(ticket).and_modify(|it| (it.is_stopped, it.due) = (true, now));
    }

    fn resume(&mut self, ticket: Ticket) {
        self.running.entry(ticket).and_modify(|it| it.is_paused = false);
    }

    fn poll(&mut self, now: Time) -> Option<TaskReport> {
        let mut due =
            self.running.iter_mut().filter(|(_, it)| it.due().is_some_and(|at| at <= now));
        let (&ticket, running) = due.next()?;
        let Running { job, task, start, next_part: part, .. } = *running;
        let planned = &mut self.audit.borrow_mut().jobs[job].tasks[task];
        let (status, exit) = match () {
            () if running.is_stopped => (Status::Cancelled, None),
            () if part < planned.parts => (Status::Running, None),
            () if running.fails => (Status::Failed, Some(Exit::Code(1))),
            () => (Status::Succeeded, Some(Exit::Code(0))),
        };
        planned.successes.extend((status == Status::Succeeded).then_some(start));
        (running.next_part, running.due, running.is_paused) = (part + 1, now + running.step, true);
        if status != Status::Running {
            self.running.remove(&ticket);
        }
        let stdout = line(job, task, start, part).into();
        let output = Printed { part, stdout, exit, ..Printed::default() }.encode();
        Some(TaskReport::new(ticket, Ending { status, ran: planned.length, output }))
    }

    fn deadline(&self) -> Option<Time> {
        self.running.values().filter_map(Running::due).min()
    }
}
