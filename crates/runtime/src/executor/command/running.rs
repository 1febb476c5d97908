//! A command that has started: feeding it, sending its output on as fast as its client takes it,
//! and stopping it.

use std::io;
use std::os::fd::OwnedFd;
use std::pin::pin;

use bytes::{BufMut, Bytes};
use rustix::io::ioctl_fionread;
use rustix::process::Signal;
use spadger_protocol::resource::MEMORY;
use spadger_protocol::task_io::{Exit, Printed, Usage};
use spadger_protocol::{Amount, Span, Status, Time};
use spadger_worker::Ending;
use tokio::io::{AsyncReadExt, Take};
use tokio::net::unix::pipe;

use super::Started;
use crate::clock;
use crate::executor::control::TaskHandle;
use crate::executor::memory::Watch;
use crate::executor::process_group::ProcessGroup;
use crate::executor::reaping::own_peak_memory;
use crate::executor::stdin::{self, StdinPiece};

/// Output is sent on once there is this much. Until the part before has gone, the command waits.
const PART: usize = 256 << 10;
/// The least time between two small parts of live output. Less is prompter, and takes more messages.
const LIVE_PART_EVERY: Span = Span::millis(10);
/// The most that is read at once, which is what a pipe holds.
const READ: usize = 64 << 10;
/// How long processes that still hold a command's output may run on after it has ended.
const BACKGROUND_GRACE: Span = Span::secs(3);
/// A wait for the client that is longer than this is not counted against a command's timeout.
/// Shorter ones are the ordinary cost of sending output.
const LONG_WAIT: Span = Span::millis(100);
/// How long a group has between SIGTERM and SIGKILL.
const KILL_AFTER: Span = Span::millis(200);

pub(super) struct Command {
    group: ProcessGroup,
    memory: Watch,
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
    end: Option<End>,
    /// Why its group was signalled, if it was.
    cut_short: Option<CutShort>,
}

/// A command whose processes have all ended, and the last part of its output.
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
    /// Its own process has ended, and others may still be writing.
    Lingering {
        until: Time,
    },
    /// Its group has had SIGTERM.
    Terminating {
        kill_at: Time,
    },
    Killed,
}

#[derive(Clone, Copy)]
struct End {
    exit: Option<Exit>,
    ran: Span,
}

#[derive(Clone, Copy, PartialEq, Eq)]
enum CutShort {
    /// It was stopped before its own process had ended.
    Command,
    /// What it had left in the background was.
    Background,
    /// It used more memory than it had asked for.
    Memory,
}

impl Command {
    pub(super) fn new(
        Started { process, stdin, live_output, memory }: Started,
    ) -> io::Result<Self> {
        Ok(Self {
            group: process.group,
            memory,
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
        })
    }

    /// Waits until its process has ended and all its output is read.
    pub(super) async fn supervise(mut self, handle: &TaskHandle) -> Finished {
        let mut may_send = true;
        let mut is_feeding = self.stdin.is_some();
        let mut feeding = pin!(stdin::feed(self.stdin.take()));
        loop {
            // The client drops the ending of an attempt that it retries, so live output goes first.
            if let Some(end) = self.end
                && self.is_all_read()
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
                _ => None,
            };
            tokio::select! {
                () = self.stdout.read(), if reading && self.stdout.is_open() => {}
                () = self.stderr.read(), if reading && self.stderr.is_open() => {}
                fed = &mut feeding, if is_feeding => {
                    is_feeding = false;
                    self.stdin_error = fed.err();
                    if self.stdin_error.is_some() && stoppable {
                        self.terminate();
                    }
                }
                () = clock::sleep_until(live_part_due.unwrap_or(Time::NEVER)), if live_part_due.is_some() => {}
                () = handle.resumed(), if !may_send => {
                    may_send = true;
                    self.excuse_wait(blocked_since.map_or(Span::ZERO, |since| clock::now() - since));
                }
                exit = self.group.wait(), if self.end.is_none() => self.process_ended(exit),
                () = self.memory.exceeded(), if stoppable => {
                    self.cut_short = Some(CutShort::Memory);
                    self.kill();
                }
                () = handle.stopped(), if stoppable && !reading => self.terminate(),
                () = handle.stopped_or_out_of_time(self.began + self.waited), if stoppable && reading => {
                    self.terminate();
                }
                () = clock::sleep_until(deadline.unwrap_or(Time::NEVER)), if deadline.is_some() => {
                    if stoppable { self.terminate() } else { self.kill() }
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
        self.end = Some(End { exit, ran: now - self.began });
        if let Phase::Running = self.phase {
            self.phase = Phase::Lingering { until: now + BACKGROUND_GRACE };
        }
    }

    fn terminate(&mut self) {
        let any_left = self.group.signal(Signal::TERM);
        self.cut_short = match self.end {
            None => Some(CutShort::Command),
            Some(_) => any_left.then_some(CutShort::Background),
        };
        self.phase = Phase::Terminating { kill_at: clock::now() + KILL_AFTER };
    }

    fn kill(&mut self) {
        self.group.kill();
        self.stdout.seal();
        self.stderr.seal();
        self.phase = Phase::Killed;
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

    fn finish(mut self, End { exit, ran }: End, may_send: bool) -> Finished {
        if let Some(cause) = self.stdin_error.take() {
            let error = Some(format!("cannot read its input: {cause}"));
            let printed = Printed { error, ..self.take_output() };
            return Finished { status: Status::Failed, ran, printed, may_send };
        }
        let status = match exit {
            _ if self.cut_short == Some(CutShort::Command) => Status::Cancelled,
            _ if self.cut_short == Some(CutShort::Memory) => Status::Failed,
            Some(Exit::Code(0)) => Status::Succeeded,
            _ => Status::Failed,
        };
        let error = (self.cut_short == Some(CutShort::Background)).then(|| {
            let own_end = match exit {
                Some(Exit::Code(code)) => format!("exit status {code}"),
                Some(Exit::Signal(signal)) => format!("killed by signal {signal}"),
                None => "ended".into(),
            };
            format!("{own_end}; a background process still held its output, and was killed")
        });
        let usage = Some(self.usage());
        let mut printed = Printed { exit, error, usage, ..self.take_output() };
        if self.cut_short == Some(CutShort::Memory) {
            let [used, limit] = [self.memory.peak(), self.memory.limit()]
                .map(|bytes| Amount::whole(bytes.unwrap_or(0)).show(MEMORY));
            printed.exit = Some(Exit::Signal(Signal::KILL.as_raw()));
            printed.error =
                Some(format!("out of memory: it asked for {limit}, and was stopped at {used}"));
        }
        Finished { status, ran, printed, may_send }
    }

    /// The peak is the larger of the system's, which is of one process, and the sampled one of the whole
    /// group. The first is ignored if it may be this process's own, which a child starts with.
    fn usage(&self) -> Usage {
        let usage = self.group.usage();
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

    /// Reads no more than is there now. A process that has left the group could write for ever.
    fn seal(&mut self) {
        if let Some(reader) = &mut self.reader {
            reader.set_limit(ioctl_fionread(reader.get_ref()).unwrap_or(0).min(reader.limit()));
        }
    }

    fn take(&mut self) -> Bytes {
        std::mem::take(&mut self.bytes).into()
    }
}
