//! Running one command, and sending its output on as fast as its client takes it.

use std::ffi::OsStr;
use std::io::ErrorKind;
use std::os::fd::AsFd;
use std::os::unix::ffi::OsStrExt;
use std::process::Stdio;
use std::time::Duration;

use bytes::{BufMut, Bytes};
use rustix::io::{Errno, ioctl_fionread};
use rustix::process::Signal;
use spadger_protocol::real::{self, CommandLine, Exit, Printed};
use spadger_protocol::{Payload, Span, Status, Time};
use spadger_worker::Ending;
use tokio::io::{AsyncRead, AsyncReadExt, Take};
use tokio::process::Command;
use tokio::time::{Instant, sleep_until};

use super::control::TaskHandle;
use super::failure;
use super::process_group::{ProcessGroup, shell};
use crate::clock;

/// Output is sent on once there is this much. Until the part before has gone, the command waits.
const PART: usize = 256 << 10;
/// The most that is read at once, which is what a pipe holds.
const READ: usize = 64 << 10;
/// How long a group has between SIGTERM, or its leader's end, and SIGKILL.
const LAST_WORDS: Duration = Duration::from_millis(200);

pub(super) async fn run(line: Payload, retries: u8, mut handle: TaskHandle) {
    if !handle.begin() {
        return;
    }
    let ending =
        match tokio::task::spawn_blocking(move || (clock::now(), start(&line, retries))).await {
            Ok((began, Ok(group))) => supervise(group, began, &handle).await,
            Ok((_, Err(refusal))) => refusal,
            Err(_) => return,
        };
    handle.end(ending);
}

fn start(line: &[u8], retries: u8) -> Result<ProcessGroup, Ending> {
    // The statuses are those that a shell gives.
    let refuse = |code, error| failure(Span::ZERO, Some(Exit::Code(code)), error);
    let line: CommandLine = real::decode(line).ok_or_else(|| {
        refuse(126, "a command that is malformed, or too new for this worker".into())
    })?;
    let text = |bytes| OsStr::from_bytes(Bytes::as_ref(bytes));
    let folder = line.folder.as_ref().map(text);
    if let Some(folder) = folder {
        std::fs::create_dir_all(folder).map_err(|cause| {
            refuse(126, format!("cannot work in {}: {cause}", folder.display()))
        })?;
    }
    let spawn = |words: &[&OsStr]| {
        let mut command = Command::new(words[0]);
        command.args(&words[1..]).args(line.arguments.iter().map(text));
        command.envs(line.variables.iter().map(|(name, value)| (text(name), text(value))));
        command.env("SPADGER_ATTEMPT", (u16::from(retries) + 1).to_string());
        folder.map(|folder| command.current_dir(folder));
        ProcessGroup::spawn(
            command.stdin(Stdio::null()).stdout(Stdio::piped()).stderr(Stdio::piped()),
        )
    };
    let program = line.program.as_ref().map_or(shell().as_os_str(), text);
    let spawned = spawn(&[program]).or_else(|error| match Errno::from_io_error(&error) {
        // A script without a `#!` line, which shells run themselves.
        Some(Errno::NOEXEC) => {
            spawn(&[shell().as_ref(), "-c".as_ref(), r#"exec "$0" "$@""#.as_ref(), program])
        }
        _ => Err(error),
    });
    spawned.map_err(|cause| match cause.kind() {
        ErrorKind::NotFound => refuse(127, format!("{}: command not found", program.display())),
        _ => refuse(126, format!("cannot run {}: {cause}", program.display())),
    })
}

/// Waits until the leader has ended and all its output is read.
async fn supervise(mut group: ProcessGroup, began: Time, handle: &TaskHandle) -> Ending {
    let (mut stdout, mut stderr) =
        (Pipe::new(group.leader.stdout.take()), Pipe::new(group.leader.stderr.take()));
    let (mut part, mut may_send, mut stopped) = (0, true, false);
    let (mut ended, mut kill_at) = (None, None);
    loop {
        let full = stdout.bytes.len() + stderr.bytes.len() >= PART;
        let over = ended.filter(|_| !stdout.is_open() && !stderr.is_open());
        if over.is_some() || (full && may_send) {
            let (exit, ran) = over.unwrap_or_default();
            let printed =
                Printed { part, stdout: stdout.take(), stderr: stderr.take(), exit, error: None };
            let status = match exit {
                _ if over.is_none() => Status::Running,
                _ if stopped => Status::Cancelled,
                Some(Exit::Code(0)) => Status::Succeeded,
                _ => Status::Failed,
            };
            let ending = Ending { status, ran, output: real::encode(&printed) };
            if over.is_some() {
                return ending;
            }
            handle.send_part(ending);
            (part, may_send) = (part + 1, false);
            continue;
        }
        tokio::select! {
            () = stdout.read(), if stdout.is_open() && !full => {}
            () = stderr.read(), if stderr.is_open() && !full => {}
            () = handle.resumed(), if !may_send => may_send = true,
            exit = group.wait(), if ended.is_none() => {
                ended = Some((exit, clock::now() - began));
                kill_at.get_or_insert(Instant::now() + LAST_WORDS);
            }
            () = handle.stopped(), if ended.is_none() && !stopped => {
                group.signal(Signal::TERM);
                (stopped, kill_at) = (true, Some(Instant::now() + LAST_WORDS));
            }
            () = async { sleep_until(kill_at.unwrap_or_else(Instant::now)).await }, if kill_at.is_some() => {
                group.kill();
                kill_at = None;
                stdout.seal();
                stderr.seal();
            }
        }
    }
}

/// One of a command's outputs, and what has been read from it.
struct Pipe<R> {
    reader: Option<Take<R>>,
    bytes: Vec<u8>,
}

impl<R: AsyncRead + AsFd + Unpin> Pipe<R> {
    fn new(reader: Option<R>) -> Self {
        Self { reader: reader.map(|reader| reader.take(u64::MAX)), bytes: Vec::new() }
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
