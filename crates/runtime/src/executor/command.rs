//! Running one command, and sending its output on as fast as its client takes it.

use std::ffi::OsStr;
use std::io::{self, ErrorKind};
use std::os::fd::OwnedFd;
use std::os::unix::ffi::OsStrExt;
use std::path::{Component, Path, PathBuf};
use std::rc::Rc;

use bytes::{BufMut, Bytes};
use rustix::io::{Errno, ioctl_fionread};
use rustix::process::Signal;
use spadger_protocol::real::{self, CommandLine, Exit, Printed};
use spadger_protocol::{Payload, Span, Status, Time};
use spadger_worker::Ending;
use tokio::io::{AsyncReadExt, Take};
use tokio::net::unix::pipe;

use super::control::TaskHandle;
use super::failure;
use super::process_group::{self, Options, ProcessGroup, Spawned};
use super::program::{Program, shell};
use super::spawner::Spawner;
use super::throttle::{Permit, Throttle, is_shortage};
use crate::clock;

/// Output is sent on once there is this much. Until the part before has gone, the command waits.
const PART: usize = 256 << 10;
/// The most that is read at once, which is what a pipe holds.
const READ: usize = 64 << 10;
/// How long processes that still hold a command's output may run on after it has ended.
const BACKGROUND_GRACE: Span = Span::secs(3);
/// A wait for the client that is longer than this is not counted against a command's timeout.
/// Shorter ones are the ordinary cost of sending output.
const LONG_WAIT: Span = Span::millis(100);
/// How long a group has between SIGTERM and SIGKILL.
const KILL_AFTER: Span = Span::millis(200);
/// The exit statuses that a shell gives.
const CANNOT_RUN: i32 = 126;
const NOT_FOUND: i32 = 127;

pub(super) async fn run(
    throttle: Rc<Throttle>,
    line: Payload,
    retries: u8,
    mut handle: TaskHandle,
) {
    if !handle.begin() {
        return;
    }
    let ending = match start(&throttle, line, retries, &handle).await {
        Ok((_permit, command)) => command.supervise(&handle).await,
        Err(ending) => ending,
    };
    handle.end(ending);
}

/// Why a command's process was not started.
enum Unstarted {
    Shortage(io::Error),
    Refused(Ending),
}

async fn start<'a>(
    throttle: &'a Throttle,
    line: Payload,
    retries: u8,
    handle: &TaskHandle,
) -> Result<(Permit<'a>, Command), Ending> {
    let cannot_start = |cause| refusal(CANNOT_RUN, format!("cannot start a process: {cause}"));
    loop {
        let wait = async {
            let turn = throttle.turn().await;
            let spawner = Spawner::acquire().await;
            (turn.admit(), spawner)
        };
        let (permit, spawner) = handle.wait_to_start(wait).await?;
        let options = Options { piped_input: false, may_use_reserve: permit.is_alone() };
        let line = line.clone();
        match spawner.run(move || spawn(&line, retries, options)).await {
            Ok(spawned) => return Ok((permit, Command::new(spawned).map_err(cannot_start)?)),
            Err(Unstarted::Shortage(cause)) => permit.back_off(cause).map_err(cannot_start)?,
            Err(Unstarted::Refused(ending)) => return Err(ending),
        }
    }
}

/// The part of starting a command that blocks.
fn spawn(line: &[u8], retries: u8, options: Options) -> Result<Spawned, Unstarted> {
    let refuse = |code, error| Unstarted::Refused(refusal(code, error));
    let line: CommandLine = real::decode(line).ok_or_else(|| {
        refuse(CANNOT_RUN, "a command that is malformed, or too new for this worker".into())
    })?;
    let text = |bytes| OsStr::from_bytes(Bytes::as_ref(bytes));
    let make = |folder: &OsStr| {
        make_folder(folder.as_ref()).map_err(|cause| {
            refuse(CANNOT_RUN, format!("cannot work in {}: {cause}", folder.display()))
        })
    };
    let folder = line.folder.as_ref().map(text).map(make).transpose()?;
    let attempt = (u16::from(retries) + 1).to_string();

    let mut variables = Vec::new();
    variables.extend(folder.as_ref().map(|folder| ("PWD".as_ref(), folder.as_os_str())));
    variables.extend(line.variables.iter().map(|(name, value)| (text(name), text(value))));
    variables.push(("SPADGER_ATTEMPT".as_ref(), attempt.as_ref()));
    let program = Program {
        name: line.program.as_ref().map_or(shell(), text),
        arguments: line.arguments.iter().map(text).collect(),
        variables,
        folder: folder.as_deref(),
    };
    let spawned = match process_group::spawn(&program, options) {
        Err(cause) if Errno::from_io_error(&cause) == Some(Errno::NOEXEC) => {
            process_group::spawn(&through_shell(&program), options)
        }
        spawned => spawned,
    };
    spawned.map_err(|cause| match cause.kind() {
        _ if is_shortage(&cause) => Unstarted::Shortage(cause),
        ErrorKind::NotFound => refuse(NOT_FOUND, program.explain(&cause)),
        _ => refuse(CANNOT_RUN, program.explain(&cause)),
    })
}

/// Makes `folder` if it is missing, and returns the path that a shell would put in `PWD`.
fn make_folder(folder: &Path) -> io::Result<PathBuf> {
    std::fs::create_dir_all(folder)?;
    if folder.components().any(|part| part == Component::ParentDir) {
        return folder.canonicalize();
    }
    Ok(std::path::absolute(folder)?.components().collect())
}

/// How to run a script without a `#!` line, which shells run themselves.
fn through_shell<'a>(script: &Program<'a>) -> Program<'a> {
    let mut arguments = vec!["-c".as_ref(), r#"exec "$0" "$@""#.as_ref(), script.name];
    arguments.extend(&script.arguments);
    Program { name: shell(), arguments, variables: script.variables.clone(), folder: script.folder }
}

fn refusal(code: i32, error: String) -> Ending {
    failure(Span::ZERO, Some(Exit::Code(code)), error)
}

/// A command that has started.
struct Command {
    group: ProcessGroup,
    began: Time,
    /// Its long waits for the client, together.
    waited: Span,
    stdout: Pipe,
    stderr: Pipe,
    parts_sent: u64,
    phase: Phase,
    /// How its own process ended, once it has.
    end: Option<End>,
    /// Why its group was signalled, if it was.
    cut_short: Option<CutShort>,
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
}

impl Command {
    fn new(spawned: Spawned) -> io::Result<Self> {
        Ok(Self {
            group: spawned.group,
            began: spawned.began,
            waited: Span::ZERO,
            stdout: Pipe::new(spawned.stdout)?,
            stderr: Pipe::new(spawned.stderr)?,
            parts_sent: 0,
            phase: Phase::Running,
            end: None,
            cut_short: None,
        })
    }

    /// Waits until its process has ended and all its output is read.
    async fn supervise(mut self, handle: &TaskHandle) -> Ending {
        let mut may_send = true;
        loop {
            if let Some(end) = self.end
                && !self.stdout.is_open()
                && !self.stderr.is_open()
            {
                return self.ending(end);
            }
            if self.is_full() && may_send {
                let output = real::encode(&self.take_output());
                handle.send_part(Ending { status: Status::Running, ran: Span::ZERO, output });
                may_send = false;
            }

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
                () = handle.resumed(), if !may_send => {
                    may_send = true;
                    self.excuse_wait(blocked_since.map_or(Span::ZERO, |since| clock::now() - since));
                }
                exit = self.group.wait(), if self.end.is_none() => self.process_ended(exit),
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

    fn ending(mut self, End { exit, ran }: End) -> Ending {
        let status = match exit {
            _ if self.cut_short == Some(CutShort::Command) => Status::Cancelled,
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
        let printed = Printed { exit, error, ..self.take_output() };
        Ending { status, ran, output: real::encode(&printed) }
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
