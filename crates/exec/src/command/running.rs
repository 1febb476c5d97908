//! A command that has started: feeding it, sending its output on as fast as its client takes it,
//! and stopping it.

use std::io;
use std::os::fd::OwnedFd;
use std::pin::pin;
use std::sync::Arc;

use bytes::{BufMut, Bytes};
use rustix::io::ioctl_fionread;
use rustix::process::Signal;
use spadger_core::{Span, Time};
use spadger_os::clock;
use spadger_wire::resource::MEMORY;
use spadger_wire::task_io::{Exit, Printed, Usage};
use spadger_wire::{Amount, Status};
use spadger_worker::Ending;
use tokio::io::{AsyncReadExt, Take};
use tokio::net::unix::pipe;

use super::Started;
use super::background::{Tether, divert_output};
use crate::control::TaskHandle;
use crate::home::Home;
use crate::linux::memory::MemoryWatch;
use crate::linux::process_tree::ProcessTree;
use crate::linux::reaping::own_peak_memory;
use crate::stdin::{self, StdinPiece};
use crate::threads::SPAWNERS;

/// Output is sent on once there is this much. Until the part before has gone, the command waits.
const PART: usize = 256 << 10;
/// The least time between two small parts of live output. Less is prompter, and takes more messages.
const LIVE_PART_EVERY: Span = Span::millis(10);
/// The most that is read at once, which is what a pipe holds.
const READ: usize = 64 << 10;
/// How long a task waits for background processes that hold its output, or that its tether holds.
const BACKGROUND_GRACE: Span = Span::secs(3);
/// A wait for the client that is longer than this is not counted against a command's timeout.
/// Shorter ones are the ordinary cost of sending output.
const LONG_WAIT: Span = Span::millis(100);
/// How long a task's processes have between SIGTERM and SIGKILL.
const KILL_AFTER: Span = Span::millis(200);
/// How long a task waits for them to die after that. One may be another user's, or stuck on a disk.
const DEAD_WITHIN: Span = Span::secs(5);
/// Process ids cannot go round while a command as short as this runs.
const SHORT: Span = Span::millis(100);

pub(super) struct RunningCommand {
    tree: ProcessTree,
    memory: MemoryWatch,
    tether: Option<Tether>,
    began: Time,
    /// Its long waits for the client, together.
    waited: Span,
    /// Its standard input and what to write there, until the writing begins.
    stdin: Option<(OwnedFd, Vec<StdinPiece>)>,
    /// Why it could not be given all of that.
    stdin_error: Option<io::Error>,
    stdout: Pipe,
    stderr: Pipe,
    parts_sent: u64,
    /// With live output, when a part that is not full may next be sent.
    live_part_at: Option<Time>,
    phase: Phase,
    /// How its own process ended, once it has.
    end: Option<CommandEnd>,
    /// Why its processes were signalled, if they were.
    cut_short: Option<CutShort>,
    /// Whether it has, or may have, other processes that must end before it does.
    awaits_others: bool,
    /// What its user should know, though it may have succeeded.
    note: Option<String>,
}

/// A command that is over, and the last part of its output.
pub(super) struct Finished {
    pub(super) status: Status,
    pub(super) ran: Span,
    pub(super) printed: Printed,
    /// Whether the part before has gone, so that another could be sent.
    pub(super) may_send: bool,
}

#[derive(Clone, Copy)]
enum Phase {
    Running,
    /// Its own process has ended, and others may still be at work.
    Lingering {
        until: Time,
    },
    /// Its processes have had SIGTERM.
    Terminating {
        kill_at: Time,
    },
    Killed {
        give_up_at: Time,
    },
}

#[derive(Clone, Copy)]
struct CommandEnd {
    exit: Option<Exit>,
    ran: Span,
}

enum CutShort {
    /// It was cancelled, or out of time.
    Stopped,
    /// What it had left in the background could not run on, for this reason.
    Background(String),
    /// It used more memory than it had asked for.
    Memory,
}

impl RunningCommand {
    pub(super) fn new(
        Started { process, stdin, live_output, memory, tether }: Started,
    ) -> io::Result<Self> {
        Ok(Self {
            tree: process.tree,
            memory,
            tether,
            began: process.began,
            waited: Span::ZERO,
            stdin: process.stdin.map(|pipe| (pipe, stdin)),
            stdin_error: None,
            stdout: Pipe::new(process.stdout)?,
            stderr: Pipe::new(process.stderr)?,
            parts_sent: 0,
            live_part_at: live_output.then_some(process.began),
            phase: Phase::Running,
            end: None,
            cut_short: None,
            awaits_others: false,
            note: None,
        })
    }

    /// Waits until its process has ended and all its output is read.
    pub(super) async fn supervise(mut self, handle: &TaskHandle, home: &Arc<Home>) -> Finished {
        let descendants = self.tree.descendants().clone();
        let mut may_send = true;
        let mut is_feeding = self.stdin.is_some();
        let mut feeding = pin!(stdin::feed(self.stdin.take()));
        loop {
            // The client drops the ending of an attempt that it retries, so live output goes first.
            if let Some(end) = self.end
                && self.is_all_read()
                && !self.awaits_others
                && self.live_part_due().is_none()
            {
                return self.finish(end, may_send);
            }
            if may_send && self.has_part_to_send() {
                self.send_part(handle);
                may_send = false;
                continue;
            }
            let live_part_due = self.live_part_due().filter(|_| may_send);

            let blocked_since = self.is_full().then(clock::now);
            let reading = blocked_since.is_none();
            let stoppable = matches!(self.phase, Phase::Running | Phase::Lingering { .. });
            let deadline = match self.phase {
                Phase::Lingering { until } if reading => Some(until),
                Phase::Terminating { kill_at } => Some(kill_at),
                Phase::Killed { give_up_at } if self.awaits_others => Some(give_up_at),
                _ => None,
            };
            let only_others_left = self.awaits_others && self.end.is_some() && self.is_all_read();
            let tether = self.tether.as_ref().filter(|_| stoppable);
            let must_end = |process: &_| tether.is_none_or(|tether| tether.holds(process));
            tokio::select! {
                () = self.stdout.read(), if reading && self.stdout.is_open() => {}
                () = self.stderr.read(), if reading && self.stderr.is_open() => {}
                fed = &mut feeding, if is_feeding => {
                    is_feeding = false;
                    self.stdin_error = fed.err();
                    if self.stdin_error.is_some() && stoppable {
                        self.terminate(CutShort::Stopped).await;
                    }
                }
                () = clock::sleep_until(live_part_due.unwrap_or(Time::NEVER)), if live_part_due.is_some() => {}
                () = handle.resumed(), if !may_send => {
                    may_send = true;
                    self.excuse_wait(blocked_since.map_or(Span::ZERO, |since| clock::now() - since));
                }
                exit = self.tree.wait(), if self.end.is_none() => self.process_ended(exit),
                () = descendants.until_none(must_end), if only_others_left => self.awaits_others = false,
                () = self.memory.exceeded(), if stoppable => {
                    self.cut_short = Some(CutShort::Memory);
                    self.kill();
                }
                () = handle.stopped(), if stoppable && !reading => self.terminate(CutShort::Stopped).await,
                () = handle.stopped_or_out_of_time(self.began + self.waited), if stoppable && reading => {
                    self.terminate(CutShort::Stopped).await;
                }
                () = clock::sleep_until(deadline.unwrap_or(Time::NEVER)), if deadline.is_some() => {
                    match self.phase {
                        Phase::Running | Phase::Lingering { .. } => self.end_lingering(home).await,
                        Phase::Terminating { .. } => self.kill(),
                        Phase::Killed { .. } => self.awaits_others = false,
                    }
                }
            }
        }
    }

    fn is_full(&self) -> bool {
        self.stdout.bytes.len() + self.stderr.bytes.len() >= PART
    }

    fn is_all_read(&self) -> bool {
        !self.stdout.is_open() && !self.stderr.is_open()
    }

    /// When to send what has been read, if there is any and the output is live.
    fn live_part_due(&self) -> Option<Time> {
        self.live_part_at.filter(|_| !self.stdout.bytes.is_empty() || !self.stderr.bytes.is_empty())
    }

    fn has_part_to_send(&self) -> bool {
        self.is_full()
            || self.live_part_due().is_some_and(|due| self.is_all_read() || due <= clock::now())
    }

    fn send_part(&mut self, handle: &TaskHandle) {
        let output = self.take_output().encode();
        handle.send_part(Ending { status: Status::Running, ran: Span::ZERO, output });
        if let Some(at) = &mut self.live_part_at {
            *at = clock::now() + LIVE_PART_EVERY;
        }
    }

    /// Waiting for the client to take its output is not the command's fault.
    fn excuse_wait(&mut self, wait: Span) {
        if wait > LONG_WAIT {
            self.waited += wait;
        }
        if let Phase::Lingering { until } = self.phase {
            self.phase = Phase::Lingering { until: until + wait };
        }
    }

    fn process_ended(&mut self, exit: Option<Exit>) {
        let now = clock::now();
        let ran = now - self.began;
        self.end = Some(CommandEnd { exit, ran });
        if let Phase::Running = self.phase {
            self.phase = Phase::Lingering { until: now + BACKGROUND_GRACE };
            let descendants = self.tree.descendants();
            self.awaits_others = self.tether.is_some()
                && !(ran < SHORT && descendants.mark.is_gone_after(descendants.leader));
        }
    }

    /// Leaves the background processes to run on, or else stops them and fails.
    async fn end_lingering(&mut self, home: &Arc<Home>) {
        if let Some(tether) = &self.tether
            && let Some(held) =
                self.tree.descendants().list().await.iter().find(|it| tether.holds(it))
        {
            return self.terminate(CutShort::Background(tether.explain(held))).await;
        }
        self.awaits_others = false;
        if self.is_all_read() {
            return;
        }
        let (home, pipes) = (Arc::clone(home), [self.stdout.hand_over(), self.stderr.hand_over()]);
        let divert = move || {
            let [stdout, stderr] = pipes;
            divert_output(&home, [stdout?, stderr?])
        };
        match SPAWNERS.acquire().await.run(divert).await {
            Ok(file) => {
                self.note = Some(format!(
                    "a background process still held its output, and runs on; \
                     anything more that it prints goes to {}",
                    file.display()
                ));
            }
            Err(cause) => {
                self.terminate(CutShort::Background(format!(
                    "a background process still held its output, and was killed, \
                 because what it prints cannot be saved: {cause}"
                )))
                .await
            }
        }
    }

    async fn terminate(&mut self, why: CutShort) {
        self.tree.descendants().terminate().await;
        self.cut_short = Some(why);
        self.awaits_others = true;
        self.phase = Phase::Terminating { kill_at: clock::now() + KILL_AFTER };
    }

    fn kill(&mut self) {
        self.tree.kill();
        self.stdout.seal();
        self.stderr.seal();
        self.awaits_others = true;
        self.phase = Phase::Killed { give_up_at: clock::now() + DEAD_WITHIN };
    }

    fn take_output(&mut self) -> Printed {
        let part = self.parts_sent;
        self.parts_sent += 1;
        Printed {
            part,
            stdout: self.stdout.take(),
            stderr: self.stderr.take(),
            ..Printed::default()
        }
    }

    fn finish(mut self, CommandEnd { exit, ran }: CommandEnd, may_send: bool) -> Finished {
        self.tree.release();
        if let Some(cause) = self.stdin_error.take() {
            let error = Some(format!("cannot read its input: {cause}"));
            let printed = Printed { error, ..self.take_output() };
            return Finished { status: Status::Failed, ran, printed, may_send };
        }
        let error = self.note.take().map(|note| match exit {
            Some(Exit::Code(code)) => format!("exit status {code}; {note}"),
            Some(Exit::Signal(signal)) => format!("killed by signal {signal}; {note}"),
            None => note,
        });
        let printed = Printed { exit, error, usage: Some(self.usage()), ..self.take_output() };
        let status = if exit == Some(Exit::Code(0)) { Status::Succeeded } else { Status::Failed };
        let mut finished = Finished { status, ran, printed, may_send };
        match self.cut_short.take() {
            None => {}
            Some(CutShort::Stopped) => finished.status = Status::Cancelled,
            Some(CutShort::Background(cause)) => finished.fail(cause),
            Some(CutShort::Memory) => {
                let [used, limit] = [self.memory.peak(), self.memory.limit()]
                    .map(|bytes| Amount::whole(bytes.unwrap_or(0)).show(MEMORY));
                finished.fail(format!(
                    "out of memory: it asked for {limit}, and was stopped at {used}"
                ));
                finished.printed.exit = Some(Exit::Signal(Signal::KILL.as_raw()));
            }
        }
        finished
    }

    /// The peak is the larger of the system's, which is of one process, and the sampled one of all its
    /// processes. The first is ignored if it may be this process's own, which a child starts with.
    fn usage(&self) -> Usage {
        let usage = self.tree.usage();
        let peak_memory = match self.memory.peak() {
            Some(seen) if usage.peak_memory <= own_peak_memory() => seen,
            seen => usage.peak_memory.max(seen.unwrap_or(0)),
        };
        Usage { peak_memory, ..usage }
    }
}

impl Finished {
    /// Fails a command that had succeeded, or adds to why it did not.
    pub(super) fn fail(&mut self, error: String) {
        if self.status == Status::Succeeded {
            self.status = Status::Failed;
            self.printed.exit = None;
        }
        let causes: Vec<_> = self.printed.error.take().into_iter().chain([error]).collect();
        self.printed.error = Printed::failure(None, causes.join("; ")).error;
    }

    pub(super) fn into_ending(self) -> Ending {
        Ending { status: self.status, ran: self.ran, output: self.printed.encode() }
    }
}

/// One of a command's outputs, and what has been read from it.
struct Pipe {
    reader: Option<Take<pipe::Receiver>>,
    bytes: Vec<u8>,
}

impl Pipe {
    fn new(fd: OwnedFd) -> io::Result<Self> {
        let reader = pipe::Receiver::from_owned_fd_unchecked(fd)?;
        Ok(Self { reader: Some(reader.take(u64::MAX)), bytes: Vec::new() })
    }

    fn is_open(&self) -> bool {
        self.reader.is_some()
    }

    async fn read(&mut self) {
        let Some(reader) = &mut self.reader else { return };
        self.bytes.reserve(READ / 16);
        let read = reader.read_buf(&mut (&mut self.bytes).limit(READ)).await;
        if !matches!(read, Ok(1..)) {
            self.reader = None;
        }
    }

    /// Reads no more than is there now. A process that cannot be killed could write for ever.
    fn seal(&mut self) {
        if let Some(reader) = &mut self.reader {
            reader.set_limit(ioctl_fionread(reader.get_ref()).unwrap_or(0).min(reader.limit()));
        }
    }

    /// Gives up the pipe for another process to read. One that has ended is replaced by an empty input.
    fn hand_over(&mut self) -> io::Result<OwnedFd> {
        match self.reader.take() {
            Some(reader) => reader.into_inner().into_blocking_fd(),
            None => Ok(std::fs::File::open("/dev/null")?.into()),
        }
    }

    fn take(&mut self) -> Bytes {
        std::mem::take(&mut self.bytes).into()
    }
}
