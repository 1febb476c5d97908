//! The executor of a real worker: it sends each task to whatever runs that kind.

use std::collections::BTreeMap;
use std::io;
use std::rc::Rc;
use std::sync::{Arc, mpsc};
use std::task::Waker;

use spadger_core::{NodeId, Span, TenantId, Time, earliest};
use spadger_os::signals;
use spadger_wire::{Amount, Class, DataOwner, Payload, Runner, Status, Task, Work, limits};
use spadger_worker::{Allocation, Ending, Executor, Membership, Start, TaskReport, Ticket, Timed};
use tokio::task::spawn_local;

use crate::calls::{Call, CallQueue};
use crate::command::{Attempt, CommandRunner};
use crate::control::{Control, TaskHandle};
use crate::ending::failure;
use crate::framed_handler::Pipelines;
use crate::handlers::{Brought, Processes};
use crate::home::Home;
use crate::linux::confinement::Confinement;
use crate::linux::{descendants, memory};
use crate::process_pool::Recipe;
use crate::resource_variables::ResourceVariables;
use crate::scratch::Disk;
use crate::spin::Spinner;
use crate::store::{CachedFiles, CallBlobs, DiskStore, FoundFiles};
use crate::throttle::Throttle;
use crate::{Handler, Python, WorkerSpec, gang, long_answer, stderr, threads};

/// The executor of a real worker.
#[derive(Debug)]
pub struct Live {
    timed: Timed,
    /// `None` if it runs no commands, and so no handlers that clients bring.
    commands: Option<Rc<CommandRunner>>,
    handlers: Vec<(String, Ready)>,
    brought: Brought,
    files: CachedFiles,
    variables: ResourceVariables,
    controls: Controls,
    /// How long the task that is about to start has waited for its blobs, if it has.
    loading: Option<(Ticket, Span)>,
    pipelines: Pipelines,
    /// The queue of `spin` tasks, and then a queue for each function.
    queues: Vec<CallQueue>,
    /// The queue that has the staged tasks. Their order holds only within one.
    staging: Option<usize>,
}

#[derive(Debug)]
enum Ready {
    Processes(Processes),
    Python(Python),
    /// A function, by the index of its queue.
    Function(usize),
}

/// The index of the queue of `spin` tasks.
const SPIN: usize = 0;

/// The tasks that are commands, calls of a line handler, or long answers on their way.
#[derive(Debug)]
struct Controls {
    by_ticket: BTreeMap<Ticket, Arc<Control>>,
    reports: mpsc::Sender<(Ticket, Ending)>,
    reported: mpsc::Receiver<(Ticket, Ending)>,
    waker: Waker,
}

impl Live {
    /// Starts the threads that a worker of `spec` needs. It must come before [`Live::new`].
    pub async fn prepare(spec: &WorkerSpec) -> io::Result<()> {
        let has_processes =
            spec.handlers.iter().any(|(_, its)| !matches!(its, Handler::Function(_)));
        if spec.commands || has_processes {
            signals::keep_exit_statuses();
            threads::SPAWNERS.start().await?;
            stderr::start_thread().await?;
            descendants::start_thread().await?;
        }
        if spec.commands {
            memory::start_thread().await?;
        }
        Ok(())
    }

    /// The executor of the worker `id`, and the store in which it finds blobs. They wake `waker` when
    /// they have something to report.
    pub fn new(spec: WorkerSpec, id: NodeId, waker: Waker) -> (Self, DiskStore) {
        let slots = spec.config.slots;
        let variables = ResourceVariables::new(&spec.resources);
        let home = Arc::new(Home::new(spec.cache_dir.clone()));
        let confinement =
            Arc::new(Confinement::new(Arc::clone(&home), spec.hidden, spec.trusts_tenants));
        let store = DiskStore::new(Arc::clone(&home), id, waker.clone());
        let disk = Disk { home, cached: store.files(), confinement };
        let mut queues = vec![CallQueue::new(Arc::new(Spinner::new(spec.speed)), waker.clone())];
        let ready = |(name, handler): (String, _)| match handler {
            Handler::Function(function) => {
                queues.push(CallQueue::new(function, waker.clone()));
                (name, Ready::Function(queues.len() - 1))
            }
            Handler::Python(python) => (name, Ready::Python(python)),
            Handler::Process(protocol, script) => {
                let recipe = Recipe {
                    name: name.clone(),
                    script: script.into(),
                    setting: Default::default(),
                    disk: disk.clone(),
                    slots,
                    python: None,
                    tenant: TenantId::FLEET,
                };
                let processes = Processes::new(protocol, recipe);
                processes.start_ahead(variables.of_handler(1, Vec::new()));
                (name, Ready::Processes(processes))
            }
        };
        let handlers = spec.handlers.into_iter().map(ready).collect();
        let commands = || {
            let throttle = Throttle::new("commands".into(), slots);
            Rc::new(CommandRunner { throttle, disk: disk.clone() })
        };
        let (reports, reported) = mpsc::channel();
        let executor = Self {
            timed: Timed::new(spec.speed),
            commands: spec.commands.then(commands),
            handlers,
            brought: Brought::new(disk, slots),
            files: store.files(),
            variables,
            pipelines: Pipelines::new(waker.clone()),
            loading: None,
            controls: Controls { by_ticket: BTreeMap::new(), reports, reported, waker },
            queues,
            staging: None,
        };
        (executor, store)
    }

    /// The files of a class's data, unless one has been found altered since its tasks were queued.
    #[inline]
    fn blobs_of(&self, class: &Class) -> Option<CallBlobs> {
        match &class.data {
            None => Some(CallBlobs::default()),
            Some(data) => Some(CallBlobs(Some(self.files.find(data)?))),
        }
    }

    /// The index of the queue that a task goes to, if it runs on another thread.
    #[inline]
    fn queue_for(&self, task: &Task, class: &Class) -> Option<usize> {
        match (task.work, class.placement.needs.as_ref().map(|needs| &needs.runner)) {
            (Work::Spin(_), _) => Some(SPIN),
            (Work::Real { .. }, Some(Runner::Handler(name))) => match self.handler(name)? {
                Ready::Function(queue) => Some(*queue),
                Ready::Processes(_) | Ready::Python(_) => None,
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
        ticket: Ticket,
        input: Payload,
        retries: u64,
        class: &Class,
        tenant: TenantId,
        given: Vec<Allocation>,
    ) -> Start {
        let Some(CallBlobs(found)) = self.blobs_of(class) else { return go_round_again() };
        let processes =
            match (class.placement.needs.as_ref().map(|needs| &needs.runner), &self.commands) {
                (Some(Runner::Command), Some(_)) => {
                    let attempt = self.attempt(input, retries, class, tenant, found, given);
                    return self.start_command(ticket, class, attempt);
                }
                (Some(Runner::BroughtHandler), Some(_)) => {
                    class.data.as_ref().and_then(|data| self.brought.get(data, None))
                }
                (Some(Runner::Handler(name)), _) => match self.handler(name) {
                    Some(Ready::Processes(processes)) => Some(processes.clone()),
                    Some(Ready::Python(python)) => {
                        let python = python.clone();
                        class.data.as_ref().and_then(|data| self.brought.get(data, Some(&python)))
                    }
                    Some(Ready::Function(_)) | None => None,
                },
                _ => None,
            };
        let devices = self.variables.of_handler(class.slots(), given);
        match processes {
            Some(Processes::Lines(handler)) => {
                spawn_local(handler.call(
                    input,
                    found,
                    devices,
                    self.controls.register(ticket, class.attempt.timeout),
                ));
            }
            Some(Processes::Frames(handler)) => {
                self.pipelines.start(ticket, handler, &input, class, found, devices);
            }
            None => return refuse(),
        }
        Start::Running
    }

    fn attempt(
        &self,
        payload: Payload,
        retries: u64,
        class: &Class,
        tenant: TenantId,
        found: Option<Arc<FoundFiles>>,
        given: Vec<Allocation>,
    ) -> Attempt {
        let retries = retries.try_into().unwrap_or(u8::MAX);
        let variables = self.variables.of_command(class.slots(), &given);
        Attempt {
            payload,
            retries,
            tenant,
            found,
            given,
            variables,
            returns_files: true,
            loaded_in: Span::ZERO,
        }
    }

    fn start_command(&mut self, ticket: Ticket, class: &Class, mut attempt: Attempt) -> Start {
        let loading = self.loading.take().filter(|&(whose, _)| whose == ticket);
        attempt.loaded_in = loading.map_or(Span::ZERO, |(_, took)| took);
        let Some(commands) = &self.commands else { return refuse() };
        let handle = self.controls.register(ticket, class.attempt.timeout);
        spawn_local(Rc::clone(commands).run(attempt, handle));
        Start::Running
    }

    /// The next report of a function. A long answer is held back, to be kept or sent in parts.
    #[inline]
    fn poll_queues(&mut self) -> Option<TaskReport> {
        loop {
            let report = self.queues.iter_mut().find_map(CallQueue::poll)?;
            if report.ending.output.len() <= limits::PAYLOAD {
                return Some(report);
            }
            assert!(!report.has_successor, "a call with much output keeps its slot");
            let Ending { ran, output, .. } = report.ending;
            let keeping = self.queues.iter().find_map(|queue| queue.take_keeping(report.ticket));
            let handle = self.controls.register(report.ticket, None);
            spawn_local(long_answer::send(output.into_bytes(), ran, keeping, handle));
        }
    }
}

impl Controls {
    fn register(&mut self, ticket: Ticket, timeout: Option<Span>) -> TaskHandle {
        let control =
            Arc::new(Control::new(ticket, timeout, self.reports.clone(), self.waker.clone()));
        self.by_ticket.insert(ticket, Arc::clone(&control));
        TaskHandle::new(control)
    }

    fn poll(&mut self) -> Option<TaskReport> {
        let (ticket, ending) = self.reported.try_recv().ok()?;
        if ending.status != Status::Running {
            self.by_ticket.remove(&ticket);
        }
        Some(TaskReport::new(ticket, ending))
    }
}

impl Executor for Live {
    #[inline]
    fn start(
        &mut self,
        now: Time,
        ticket: Ticket,
        task: Task,
        class: &Class,
        tenant: TenantId,
    ) -> Start {
        if let Some(queue) = self.queue_for(&task, class) {
            let Some(blobs) = self.blobs_of(class) else { return go_round_again() };
            self.queues[queue].start(ticket, Call { task, blobs });
            return Start::Running;
        }
        match task.work {
            Work::Real { retries } => {
                self.start_process(ticket, task.payload, retries, class, tenant, Vec::new())
            }
            _ => self.timed.start(now, ticket, task, class, tenant),
        }
    }

    /// Only a process can be told what it has been given.
    fn start_with(
        &mut self,
        now: Time,
        ticket: Ticket,
        task: Task,
        class: &Class,
        tenant: TenantId,
        given: Vec<Allocation>,
    ) -> Start {
        match task.work {
            Work::Real { retries } if self.queue_for(&task, class).is_none() => {
                self.start_process(ticket, task.payload, retries, class, tenant, given)
            }
            Work::Sleep(_) => self.timed.start_with(now, ticket, task, class, tenant, given),
            _ => self.start(now, ticket, task, class, tenant),
        }
    }

    fn start_member(
        &mut self,
        now: Time,
        ticket: Ticket,
        task: Task,
        class: &Class,
        mut member: Membership<'_>,
    ) -> Start {
        let given = std::mem::take(&mut member.given);
        let (Work::Real { retries }, Runner::Command) = (task.work, class.runner()) else {
            return self.start_with(now, ticket, task, class, member.tenant, given);
        };
        let Some(CallBlobs(found)) = self.blobs_of(class) else { return go_round_again() };
        let attempt = self.attempt(task.payload, retries, class, member.tenant, found, given);
        let variables = gang::variables(&member, &attempt.variables);
        self.start_command(
            ticket,
            class,
            Attempt { variables, returns_files: member.rank == 0, ..attempt },
        )
    }

    fn note_loading(&mut self, ticket: Ticket, took: Span) {
        self.loading = Some((ticket, took));
    }

    fn spare_port(&mut self) -> u16 {
        gang::spare_port()
    }

    fn memory_in_use(&self, ticket: Ticket) -> Option<Amount> {
        match self.controls.by_ticket.get(&ticket) {
            Some(control) => control.peak_memory().map(Amount::whole),
            None => self.timed.memory_in_use(ticket),
        }
    }

    #[inline]
    fn stage(&mut self, task: &Task, class: &Class) -> bool {
        let Some(queue) = self.queue_for(task, class) else { return false };
        if self.staging.is_some_and(|other| other != queue && self.queues[other].has_staged()) {
            return false;
        }
        let Some(blobs) = self.blobs_of(class) else { return false };
        self.staging = Some(queue);
        self.queues[queue].stage(Call { task: task.clone(), blobs });
        true
    }

    #[inline]
    fn send_ahead(&mut self, task: &Task, class: &Class) -> Option<Ticket> {
        if self.pipelines.is_empty() || !matches!(task.work, Work::Real { .. }) {
            return None;
        }
        self.pipelines.send_ahead(&task.payload, class)
    }

    fn unstage(&mut self) {
        if let Some(queue) = self.staging.take() {
            self.queues[queue].unstage();
        }
    }

    fn stop(&mut self, now: Time, ticket: Ticket) {
        if let Some(control) = self.controls.by_ticket.get(&ticket) {
            return control.stop();
        }
        if let Some(pipeline) = self.pipelines.get(ticket) {
            return pipeline.stop(0);
        }
        self.timed.stop(now, ticket);
        for queue in &mut self.queues {
            queue.stop(now, ticket);
        }
    }

    fn stop_ahead(&mut self, ticket: Ticket, place: usize) {
        if let Some(pipeline) = self.pipelines.get(ticket) {
            pipeline.stop(place);
        }
    }

    fn time_out(&mut self, now: Time, ticket: Ticket) {
        if let Some(control) = self.controls.by_ticket.get(&ticket) {
            control.time_out();
        } else if self.pipelines.get(ticket).is_none() {
            self.stop(now, ticket);
        }
    }

    fn end_handlers(&mut self, tenant: TenantId, owner: DataOwner) {
        self.brought.end(tenant, owner);
    }

    fn resume(&mut self, ticket: Ticket) {
        if let Some(control) = self.controls.by_ticket.get(&ticket) {
            control.resume();
        } else if let Some(pipeline) = self.pipelines.get(ticket) {
            pipeline.resume();
        }
    }

    #[inline]
    fn gather(&mut self) {
        for queue in &mut self.queues {
            queue.gather();
        }
    }

    #[inline]
    fn poll(&mut self, now: Time) -> Option<TaskReport> {
        self.timed
            .poll(now)
            .or_else(|| self.poll_queues())
            .or_else(|| self.pipelines.poll())
            .or_else(|| self.controls.poll())
    }

    #[inline]
    fn flush(&mut self, now: Time) {
        for queue in &mut self.queues {
            queue.flush(now);
        }
        if self.brought.deadline().is_some_and(|at| at <= now) {
            self.brought.expire(now);
        }
    }

    fn deadline(&self) -> Option<Time> {
        let first = earliest(self.timed.deadline(), self.brought.deadline());
        self.queues.iter().map(CallQueue::deadline).fold(first, earliest)
    }
}

impl Drop for Live {
    fn drop(&mut self) {
        self.controls.by_ticket.values().for_each(|control| control.stop());
    }
}

#[cold]
fn refuse() -> Start {
    Start::Ended(failure(Span::ZERO, None, "this worker does not run such tasks".into()))
}

/// Has a task's client place it again, at no cost to it.
#[cold]
fn go_round_again() -> Start {
    Start::Ended(Ending::silent(Status::Preempted, Span::ZERO))
}
