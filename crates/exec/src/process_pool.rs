//! One handler's warm processes, whichever protocol they speak.
//!
//! A process is told of its devices as it starts, and serves only calls that are given the same ones.

use std::cell::{Cell, RefCell};
use std::ffi::OsStr;
use std::fs::File;
use std::io;
use std::os::unix::ffi::OsStrExt;
use std::path::PathBuf;
use std::rc::Rc;
use std::sync::Arc;

use spadger_core::{Span, TenantId, Time};
use spadger_os::clock;
use spadger_wire::ProcessSetting;
use spadger_wire::task_io::Exit;
use spadger_worker::Ending;
use tokio::sync::Mutex;

use crate::Python;
use crate::control::Waiter;
use crate::ending::{failure, unstarted};
use crate::linux::process_tree::{self, Pipes, ProcessTree, SpawnOptions, Spawned};
use crate::linux::program::{Program, shell};
use crate::resource_variables::{self, Variables};
use crate::scratch::{Disk, Scratch};
use crate::store::FoundFiles;
use crate::threads::{IdleThread, SPAWNERS, with_files};
use crate::throttle::{Permit, Throttle, is_shortage};

/// Processes started before the first call. A worker with more slots starts the rest as needed.
const STARTED_AHEAD: u32 = 64;
/// How long a slot rests after a crash. It doubles with each crash in a row.
const FIRST_REST: Span = Span::millis(5);
const LONGEST_REST: Span = Span::secs(1);
/// How long a new process may take to load for a call that has a timeout, unless that is longer.
const LOAD_WITHIN: Span = Span::secs(120);

/// A process that speaks one of the protocols.
pub(crate) trait Pooled: Sized {
    const PIPES: Pipes;

    fn new(spawned: Spawned) -> io::Result<Self>;

    fn tree(&mut self) -> &mut ProcessTree;

    /// Whether, while it was idle, it has ended or done something that makes it unfit for a call.
    fn is_spent(&mut self) -> bool;
}

/// How a handler's processes are started.
#[derive(Debug)]
pub(crate) struct Recipe {
    pub(crate) name: String,
    pub(crate) script: Arc<OsStr>,
    pub(crate) setting: ProcessSetting,
    pub(crate) disk: Disk,
    pub(crate) slots: u32,
    /// Set if the processes answer Python calls.
    pub(crate) python: Option<Python>,
    /// Who brought the handler. The worker's own handlers are the fleet's.
    pub(crate) tenant: TenantId,
}

#[derive(Debug)]
pub(crate) struct ProcessPool<P> {
    recipe: Recipe,
    throttle: Rc<Throttle>,
    /// The processes that have no call, the least recently used first.
    idle: RefCell<Vec<Idle<P>>>,
    rest: Cell<Span>,
    /// The folder that the processes run in. It comes after `idle`, so that it is removed after they end.
    scratch: RefCell<Option<Scratch>>,
    /// Where Python's processes leave large answers. It is opened before any starts, so none can have
    /// it lead elsewhere.
    answer_folder: RefCell<Option<Arc<File>>>,
    /// Held while the scratch folder is being filled.
    filling: Mutex<()>,
}

#[derive(Debug)]
struct Idle<P> {
    process: P,
    devices: Variables,
    since: Time,
}

/// How long a new process may take to load for a call with this timeout.
pub(crate) fn time_to_load(timeout: Option<Span>) -> Span {
    timeout.map_or(Span::LONGEST, |limit| limit.max(LOAD_WITHIN))
}

/// Says how a process ended that had yet to do `what`.
pub(crate) fn ended_before(exit: Option<Exit>, what: &str) -> String {
    match exit {
        Some(Exit::Code(code)) => format!("exited with status {code} before it {what}"),
        Some(Exit::Signal(signal)) => format!("was killed by signal {signal} before it {what}"),
        None => format!("closed its input or output before it {what}"),
    }
}

impl<P: Pooled> ProcessPool<P> {
    pub(crate) fn new(recipe: Recipe) -> Self {
        Self {
            throttle: Throttle::new(format!("calls of `{}`", recipe.name), recipe.slots),
            recipe,
            idle: RefCell::default(),
            rest: Cell::new(FIRST_REST),
            scratch: RefCell::default(),
            answer_folder: RefCell::default(),
            filling: Mutex::new(()),
        }
    }

    pub(crate) fn name(&self) -> &str {
        &self.recipe.name
    }

    pub(crate) fn python(&self) -> Option<&Python> {
        self.recipe.python.as_ref()
    }

    pub(crate) fn answer_folder(&self) -> Option<Arc<File>> {
        self.answer_folder.borrow().clone()
    }

    /// Starts a process for each slot, so that the first calls need not wait.
    pub(crate) async fn start_ahead(&self, variables: &Variables) {
        // Calls wait meanwhile, or they would start processes of their own as well.
        let _turn = self.throttle.turn().await;
        for _ in 0..self.throttle.limit().min(STARTED_AHEAD) {
            if !self.add_idle(variables).await {
                break;
            }
        }
    }

    /// Starts a process for a call to come. If that fails, the call finds out why.
    pub(crate) async fn add_idle(&self, devices: &Variables) -> bool {
        let started = self.start(SPAWNERS.acquire().await, false, devices).await;
        started.map(|process| self.keep(process, devices)).is_ok()
    }

    /// An idle process, or else a new one. The error is the ending of a call that gets neither.
    ///
    /// The first call that brings files for the handler has them put in a scratch folder, which all
    /// its processes then run in.
    pub(crate) async fn acquire(
        &self,
        call: &impl Waiter,
        found: Option<&FoundFiles>,
        devices: &Variables,
    ) -> Result<(Permit<'_>, P), Ending> {
        if let Some(found) = found.filter(|found| !found.handler_files.is_empty()) {
            self.fill_scratch(found).await?;
        }
        let cause = loop {
            let turn = call.wait_to_start(self.throttle.turn()).await?;
            if let Some(process) = self.take_idle(devices) {
                return Ok((turn.admit(), process));
            }
            let spawner = call.wait_to_start(SPAWNERS.acquire()).await?;
            let permit = turn.admit();
            // A process may have become idle meanwhile.
            if let Some(process) = self.take_idle(devices) {
                return Ok((permit, process));
            }
            self.end_surplus();
            match self.start(spawner, permit.is_alone(), devices).await {
                Ok(process) => return Ok((permit, process)),
                Err(cause) if is_shortage(&cause) => match permit.back_off(cause) {
                    Ok(()) => {}
                    Err(cause) => break cause,
                },
                Err(cause) => break cause,
            }
        };
        self.check_scratch().await;
        self.rest().await;
        Err(unstarted(None, format!("the handler `{}` cannot be started: {cause}", self.name())))
    }

    /// Keeps a process that has answered for the next call, unless a shortage has made it one too many.
    pub(crate) fn release(&self, process: P, devices: &Variables) {
        self.rest.set(FIRST_REST);
        if self.idle.borrow().len() as u32 + self.throttle.running() <= self.throttle.limit() {
            self.keep(process, devices);
        }
    }

    fn keep(&self, mut process: P, devices: &Variables) {
        process.tree().is_idle = true;
        self.idle.borrow_mut().push(Idle {
            process,
            devices: devices.clone(),
            since: clock::now(),
        });
    }

    pub(crate) fn take_all_idle(&self) -> Vec<P> {
        self.idle.take().into_iter().map(|idle| idle.process).collect()
    }

    /// Since when each of the idle processes has been so.
    pub(crate) fn idle_since(&self) -> Vec<Time> {
        self.idle.borrow().iter().map(|idle| idle.since).collect()
    }

    /// Ends the processes that have been idle since `time`, or for longer.
    pub(crate) fn end_idle_since(&self, time: Time) {
        self.idle.borrow_mut().retain(|idle| idle.since > time);
    }

    /// Backs off after a crash. The call that crashed holds its slot meanwhile, so the pause does not
    /// count against the next call.
    pub(crate) async fn rest(&self) {
        let rest = self.rest.replace((self.rest.get() * 2).min(LONGEST_REST));
        clock::sleep_until(clock::now() + rest).await;
    }

    /// The ending of a call that failed because the handler did `what`.
    pub(crate) fn failure(&self, ran: Span, exit: Option<Exit>, what: &str) -> Ending {
        failure(ran, exit, format!("the handler `{}` {what}", self.name()))
    }

    /// Makes the scratch folder, unless that is there.
    async fn fill_scratch(&self, found: &FoundFiles) -> Result<(), Ending> {
        let _only = self.filling.lock().await;
        if self.scratch.borrow().is_none() {
            let scratch =
                Scratch::fill(&self.recipe.disk, self.recipe.tenant, &found.handler_files).await?;
            if self.python().is_some() {
                let path = scratch.path().join(Python::FOLDER);
                let opened = with_files(move || File::open(path).ok()).await;
                self.answer_folder.replace(opened.ok().flatten().map(Arc::new));
            }
            self.scratch.replace(Some(scratch));
        }
        Ok(())
    }

    /// Drops the scratch folder and the idle processes that run in it, if it has been deleted.
    pub(crate) async fn check_scratch(&self) {
        let Some(folder) = self.folder() else { return };
        let path = folder.clone();
        if with_files(move || path.exists()).await == Ok(false) && self.folder() == Some(folder) {
            self.idle.take();
            self.scratch.take();
        }
    }

    fn folder(&self) -> Option<PathBuf> {
        self.scratch.borrow().as_ref().map(|scratch| scratch.path().to_owned())
    }

    fn take_idle(&self, devices: &Variables) -> Option<P> {
        let mut idle = self.idle.borrow_mut();
        loop {
            let place = idle.iter().rposition(|idle| idle.devices == *devices)?;
            let mut process = idle.remove(place).process;
            if !process.is_spent() {
                process.tree().is_idle = false;
                return Some(process);
            }
        }
    }

    /// Ends the idle processes, with other devices, that a new one would make too many.
    fn end_surplus(&self) {
        let mut idle = self.idle.borrow_mut();
        let most = self.throttle.limit().saturating_sub(self.throttle.running()) as usize;
        let surplus = idle.len().saturating_sub(most);
        idle.drain(..surplus);
    }

    async fn start(
        &self,
        spawner: IdleThread,
        may_use_reserve: bool,
        devices: &Variables,
    ) -> io::Result<P> {
        let devices = devices.clone();
        let script = Arc::clone(&self.recipe.script);
        let ProcessSetting { variables, folder, own_environment } = self.recipe.setting.clone();
        let folder = self.folder().or(folder.map(|folder| OsStr::from_bytes(&folder).into()));
        let pipes = match P::PIPES {
            Pipes::Frames if self.python().is_some_and(|python| python.shares_output) => {
                Pipes::OnlyFrames
            }
            pipes => pipes,
        };
        let (confinement, tenant) = (Arc::clone(&self.recipe.disk.confinement), self.recipe.tenant);
        let spawn = move || {
            let sandbox = confinement.sandbox(tenant)?;
            let text = OsStr::from_bytes;
            let mut variables =
                variables.iter().map(|(name, value)| (text(name), text(value))).collect();
            resource_variables::add_to(&mut variables, &devices);
            let program = Program {
                name: shell(),
                arguments: vec!["-c".as_ref(), &*script],
                variables,
                own_environment,
                folder: folder.as_deref(),
                niceness: None,
                sandbox: sandbox.as_deref(),
            };
            process_tree::spawn(&program, SpawnOptions { pipes, may_use_reserve })
        };
        let mut spawned = spawner.run(spawn).await?;
        spawned.tree.grace = self.python().map(|_| Python::EXITS_WITHIN);
        P::new(spawned)
    }
}
