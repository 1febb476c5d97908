//! A task's process, which leads a process group of its own, and ends with all its [`Descendants`].

use std::fs::File;
use std::io;
use std::os::fd::{AsFd, AsRawFd, BorrowedFd, OwnedFd};
use std::sync::{OnceLock, PoisonError, RwLock};
use std::time::Duration;

use rustix::io::{Errno, fcntl_dupfd_cloexec, ioctl_fionbio};
use rustix::process::{
    Pid, PidfdFlags, Resource, Signal, WaitOptions, getrlimit, kill_process_group, pidfd_open,
    waitpid,
};
use spadger_core::Time;
use spadger_os::{async_fd, clock};
use spadger_wire::task_io::{Exit, Usage};
use tokio::io::unix::AsyncFd;
use tokio::signal::unix::{SignalKind, signal};

use super::descendants::{Descendants, ProcessTable};
use super::exec::{self, Streams};
use super::mark::TaskMark;
use super::program::Program;
use super::reaping;
use super::watchdog::{self, WatchdogEntry};

/// Descriptors that are left for the rest of this process: its sockets, its spool and its user.
const RESERVED_DESCRIPTORS: u64 = 32;
/// The lowest descriptor that is neither a standard stream nor one of a framed handler's.
const FIRST_SPARE_DESCRIPTOR: i32 = 5;
/// How long a process that has closed its pipes gets to exit, and so to show why.
pub(crate) const EXIT_WITHIN: Duration = Duration::from_millis(200);
/// How often to look for a child's end, where the system gives no word of it.
const POLL_EVERY: Duration = Duration::from_millis(10);

/// Shared while a group is being started, and exclusive while all are suspended.
static STARTING: RwLock<()> = RwLock::new(());

/// Dropping this kills all of its processes, unless it has been [released](ProcessTree::release).
#[derive(Debug)]
pub(crate) struct ProcessTree {
    descendants: Descendants,
    /// `None` once it has been killed or released, since another group may then get its id.
    entry: Option<WatchdogEntry>,
    leader: LeaderState,
    /// Whether it is a handler with no call. Dropping it then spares the daemons that calls have started.
    pub(crate) is_idle: bool,
    /// How long it gets to exit by itself, if it is dropped while idle.
    pub(crate) grace: Option<Duration>,
}

#[derive(Debug)]
enum LeaderState {
    Running(Leader),
    /// There is no `Exit` if something else in this process has reaped it.
    Ended(Option<Exit>, Usage),
}

/// The child that a group began with.
#[derive(Debug)]
struct Leader {
    id: Pid,
    /// Its `pidfd`, where the system has them, until the first wait turns that into `watched`.
    pidfd: Option<OwnedFd>,
    watched: Option<AsyncFd<OwnedFd>>,
    is_reaped: bool,
}

/// How to start a process.
#[derive(Clone, Copy, Debug)]
pub(crate) struct SpawnOptions {
    pub(crate) pipes: Pipes,
    /// Whether it may have descriptors that are reserved, because no work is done otherwise.
    pub(crate) may_use_reserve: bool,
}

/// What a process's pipes are to it.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Pipes {
    /// Its standard output and error. Its input is empty.
    Output,
    /// All three standard streams.
    InputAndOutput,
    /// [`Spawned::stdin`] and [`Spawned::stdout`] lead to its descriptors 3 and 4. Its input is
    /// empty, and its standard output goes where its standard error does.
    Frames,
    /// As `Frames`, but its standard output and error are this process's own.
    OnlyFrames,
}

/// A process that has just started, and this end of its pipes, which do not block.
#[derive(Debug)]
pub(crate) struct Spawned {
    pub(crate) tree: ProcessTree,
    pub(crate) began: Time,
    pub(crate) stdin: Option<OwnedFd>,
    pub(crate) stdout: OwnedFd,
    pub(crate) stderr: OwnedFd,
}

/// Starts `program`. This blocks until it is loaded, so only a spawner may call it.
pub(crate) fn spawn(program: &Program<'_>, options: SpawnOptions) -> io::Result<Spawned> {
    let entry = WatchdogEntry::new()?;
    let (child_stdin, stdin) = (options.pipes != Pipes::Output).then(pipe).transpose()?.unzip();
    let (stdout, child_stdout) = pipe()?;
    let (stderr, child_stderr) = pipe()?;
    if !options.may_use_reserve && is_reserved(child_stderr.as_fd()) {
        return Err(Errno::MFILE.into());
    }
    for own_end in stdin.iter().chain([&stdout, &stderr]) {
        ioctl_fionbio(own_end, true)?;
    }
    let input = child_stdin.as_ref().map_or_else(dev_null, |pipe| Ok(pipe.as_fd()))?;
    let (output, errors) = (child_stdout.as_fd(), child_stderr.as_fd());
    let streams = match options.pipes {
        Pipes::Frames => Streams {
            stdin: dev_null()?,
            stdout: errors,
            stderr: errors,
            frames: Some([input, output]),
        },
        Pipes::OnlyFrames => Streams {
            stdin: dev_null()?,
            stdout: rustix::stdio::stdout(),
            stderr: rustix::stdio::stderr(),
            frames: Some([input, output]),
        },
        Pipes::Output | Pipes::InputAndOutput => {
            Streams { stdin: input, stdout: output, stderr: errors, frames: None }
        }
    };

    let _starting = STARTING.read().unwrap_or_else(PoisonError::into_inner);
    let began = clock::now();
    let mark = TaskMark::new();
    let id = exec::start(program, streams, &entry, mark)?;
    drop((child_stdin, child_stdout, child_stderr));
    let pidfd = pidfd_open(id, PidfdFlags::empty()).ok();
    let leader = LeaderState::Running(Leader { id, pidfd, watched: None, is_reaped: false });
    let descendants = Descendants::new(mark, id);
    let tree = ProcessTree { descendants, entry: Some(entry), leader, is_idle: false, grace: None };
    Ok(Spawned { tree, began, stdin, stdout, stderr })
}

/// Suspends every task, and starts none, for as long as `pause` takes.
pub(crate) fn suspend_all_during(pause: impl FnOnce()) -> io::Result<()> {
    let _none_starting = STARTING.write().unwrap_or_else(PoisonError::into_inner);
    let tasks = watchdog::tasks()?.into_iter().map(|(leader, mark)| Descendants::new(mark, leader));
    let tasks: Vec<_> = tasks.collect();
    let signal_all = |to_groups, to_others| {
        let table = ProcessTable::read();
        tasks.iter().for_each(|task| task.signal(&table, to_groups, to_others));
    };
    // The system discards SIGTSTP for a process that has a session of its own.
    signal_all(Signal::TSTP, Signal::STOP);
    pause();
    signal_all(Signal::CONT, Signal::CONT);
    Ok(())
}

impl ProcessTree {
    /// How the leader ended, if it does so soon.
    pub(crate) async fn exit_soon(&mut self) -> Option<Exit> {
        tokio::time::timeout(EXIT_WITHIN, self.wait()).await.ok().flatten()
    }

    /// Waits until a moment after the leader has ended. Its pipes are then closed, unless something
    /// that it started is holding them open.
    pub(crate) async fn wait_past_exit(&mut self) {
        self.wait().await;
        tokio::time::sleep(EXIT_WITHIN).await;
    }

    /// Waits for the leader to end. It is `None` if something else in this process has reaped it.
    pub(crate) async fn wait(&mut self) -> Option<Exit> {
        let (exit, usage) = match &mut self.leader {
            LeaderState::Running(leader) => leader.wait().await,
            LeaderState::Ended(exit, usage) => (*exit, *usage),
        };
        self.leader = LeaderState::Ended(exit, usage);
        exit
    }

    pub(crate) fn descendants(&self) -> &Descendants {
        &self.descendants
    }

    /// Has the kernel kill it before any other, if the host runs out of memory.
    pub(crate) fn sacrifice_first(&self) {
        if let LeaderState::Running(Leader { id, .. }) = &self.leader {
            // It may have ended already.
            let _ = std::fs::write(format!("/proc/{}/oom_score_adj", id.as_raw_nonzero()), "1000");
        }
    }

    /// What the system says that its leader has used, once that has ended.
    pub(crate) fn usage(&self) -> Usage {
        match self.leader {
            LeaderState::Running(_) => Usage::default(),
            LeaderState::Ended(_, usage) => usage,
        }
    }

    /// Signals the process group at once, and no process outside it.
    pub(crate) fn signal_group(&self, signal: Signal) {
        if self.entry.is_some() {
            // This fails only if the group has gone already.
            let _ = kill_process_group(self.descendants.leader, signal);
        }
    }

    /// Kills the process group at once, and all other descendants soon.
    pub(crate) fn kill(&mut self) {
        self.signal_group(Signal::KILL);
        if let Some(entry) = self.entry.take() {
            self.descendants.kill(entry);
        }
    }

    /// Leaves whatever is still running to itself.
    pub(crate) fn release(&mut self) {
        self.entry = None;
    }

    /// Waits for the leader to exit, and leaves to itself whatever that has left running.
    pub(crate) async fn wait_and_release(&mut self) {
        self.wait().await;
        self.release();
    }

    fn take_leader(&mut self) -> LeaderState {
        std::mem::replace(&mut self.leader, LeaderState::Ended(None, Usage::default()))
    }
}

impl Drop for ProcessTree {
    fn drop(&mut self) {
        if let Some(grace) = self.grace.filter(|_| self.is_idle && self.entry.is_some())
            && let Ok(event_loop) = tokio::runtime::Handle::try_current()
        {
            let (descendants, entry) = (self.descendants.clone(), self.entry.take());
            let leader = self.take_leader();
            let mut leaving = Self { descendants, entry, leader, is_idle: true, grace: None };
            event_loop.spawn(async move {
                tokio::time::timeout(grace, leaving.wait_and_release()).await
            });
        }
        if self.is_idle {
            self.signal_group(Signal::KILL);
            self.release();
        }
        self.kill();
        if let LeaderState::Running(mut leader) = self.take_leader()
            && let Ok(event_loop) = tokio::runtime::Handle::try_current()
        {
            event_loop.spawn(async move { leader.wait().await });
        }
    }
}

impl Drop for Leader {
    /// It has been killed. Waiting here is the last resort, where no event loop is left to do so.
    fn drop(&mut self) {
        if !self.is_reaped {
            let _ = waitpid(Some(self.id), WaitOptions::empty());
        }
    }
}

impl Leader {
    async fn wait(&mut self) -> (Option<Exit>, Usage) {
        if let Some(pidfd) = self.pidfd.take() {
            self.watched = async_fd::watch(pidfd).ok();
        }
        // Without a `pidfd`, the end of any child wakes all who wait.
        let mut any_child = match &self.watched {
            Some(pidfd) => pidfd.readable().await.map(|_| None).unwrap_or_default(),
            None => signal(SignalKind::child()).ok(),
        };
        loop {
            if let Some(reaped) = reaping::try_reap(self.id).transpose() {
                self.is_reaped = true;
                return reaped.unwrap_or_default();
            }
            match &mut any_child {
                Some(any_child) => drop(any_child.recv().await),
                None => tokio::time::sleep(POLL_EVERY).await,
            }
        }
    }
}

/// The end to read from, and the end to write to.
fn pipe() -> io::Result<(OwnedFd, OwnedFd)> {
    let (reader, writer) = io::pipe()?;
    Ok((above_standard_streams(reader.into())?, above_standard_streams(writer.into())?))
}

fn dev_null<'a>() -> io::Result<BorrowedFd<'a>> {
    static DEV_NULL: OnceLock<OwnedFd> = OnceLock::new();
    if let Some(open) = DEV_NULL.get() {
        return Ok(open.as_fd());
    }
    let opened = above_standard_streams(File::open("/dev/null")?.into())?;
    Ok(DEV_NULL.get_or_init(|| opened).as_fd())
}

/// A program that uses the library may have freed the numbers that a child is to have.
fn above_standard_streams(fd: OwnedFd) -> io::Result<OwnedFd> {
    if fd.as_raw_fd() >= FIRST_SPARE_DESCRIPTOR {
        return Ok(fd);
    }
    Ok(fcntl_dupfd_cloexec(fd, FIRST_SPARE_DESCRIPTOR)?)
}

/// A new descriptor has the lowest number that is free, so its number says how many are in use.
fn is_reserved(newest: BorrowedFd<'_>) -> bool {
    let limit = getrlimit(Resource::Nofile).current.unwrap_or(u64::MAX);
    newest.as_raw_fd() as u64 + RESERVED_DESCRIPTORS >= limit
}
