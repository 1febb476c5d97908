//! Line handlers: processes that take a line, and answer `ok TEXT` or `error TEXT`.
//!
//! `docs/tasks.md` specifies the protocol.

use std::cell::{Cell, RefCell};
use std::ffi::OsString;
use std::io;
use std::pin::Pin;
use std::process::Stdio;
use std::rc::Rc;
use std::task::{Context, Waker};
use std::time::Duration;

use spadger_protocol::real::Exit;
use spadger_protocol::{Payload, Span, Status, limits};
use spadger_worker::Ending;
use tokio::io::{AsyncBufRead, AsyncBufReadExt, AsyncReadExt, AsyncWriteExt, BufReader};
use tokio::process::{ChildStdin, ChildStdout, Command};
use tokio::task::{spawn_blocking, spawn_local};
use tokio::time::{sleep, timeout};

use super::control::TaskHandle;
use super::failure;
use super::process_group::{ProcessGroup, shell};
use crate::clock;

/// Processes started before the first call. A worker with more slots starts the rest as needed.
const STARTED_AHEAD: u32 = 64;
/// How long a slot rests after a crash. It doubles with each crash in a row.
const FIRST_REST: Duration = Duration::from_millis(5);
const LONGEST_REST: Duration = Duration::from_secs(1);
/// How long a process that has closed its pipes gets to exit, and so to show why.
const EXIT_WITHIN: Duration = Duration::from_millis(200);
/// The most of a stray line that is quoted.
const QUOTED: usize = 80;

/// One handler's processes on one worker.
#[derive(Debug)]
pub(super) struct LineHandler {
    name: String,
    script: OsString,
    idle: RefCell<Vec<Process>>,
    /// The processes that were started ahead, while they start.
    starting: tokio::sync::Mutex<()>,
    rest: Cell<Duration>,
}

#[derive(Debug)]
struct Process {
    group: ProcessGroup,
    stdin: ChildStdin,
    stdout: BufReader<ChildStdout>,
}

/// What a process that keeps to the protocol answers.
type Answer = Result<Vec<u8>, Vec<u8>>;

/// Why a process cannot be used again.
enum Crash {
    Unstarted(io::Error),
    Gone,
    Stray(Vec<u8>),
    TooLong,
}

impl LineHandler {
    pub(super) fn start(name: String, script: OsString, slots: u32) -> Rc<Self> {
        let (idle, starting) = Default::default();
        let handler = Rc::new(Self { name, script, idle, starting, rest: Cell::new(FIRST_REST) });
        spawn_local(Rc::clone(&handler).add(slots.min(STARTED_AHEAD)));
        handler
    }

    /// Starts processes for calls to come. If that fails, the next call finds out why.
    async fn add(self: Rc<Self>, count: u32) {
        let _starting = self.starting.lock().await;
        for _ in 0..count {
            let process = self.spawn().await;
            self.idle.borrow_mut().extend(process);
        }
    }

    pub(super) async fn call(self: Rc<Self>, input: Payload, mut handle: TaskHandle) {
        if !handle.begin() {
            return;
        } else if input.contains(&b'\n') {
            let error =
                format!("the handler `{}` takes lines, and this input has a newline", self.name);
            return handle.end(failure(Span::ZERO, None, error));
        }
        let (began, mut process) = (clock::now(), None);
        let exchange = async {
            let process = process.insert(self.take().await.map_err(Crash::Unstarted)?);
            process.exchange(&input).await
        };
        let result = tokio::select! {
            biased;
            result = exchange => Some(result),
            () = handle.stopped() => None,
        };
        let (ran, replacements) = (clock::now() - began, process.is_some().into());
        let ending = match result {
            Some(Ok(answer)) => {
                self.rest.set(FIRST_REST);
                self.idle.borrow_mut().extend(process);
                return handle.end(match answer {
                    Ok(reply) => Ending { status: Status::Succeeded, ran, output: reply.into() },
                    Err(error) => failure(ran, None, String::from_utf8_lossy(&error).into()),
                });
            }
            Some(Err(crash)) => {
                let (exit, error) = self.explain(crash, process).await;
                // The task that crashed keeps the slot meanwhile, so the next is not kept waiting.
                sleep(self.rest.replace((self.rest.get() * 2).min(LONGEST_REST))).await;
                failure(ran, exit, error)
            }
            None => {
                drop(process);
                Ending::silent(Status::Cancelled, ran)
            }
        };
        self.add(replacements).await;
        handle.end(ending);
    }

    /// An idle process that has not died or spoken since its last answer, or else a new one.
    async fn take(&self) -> io::Result<Process> {
        if self.idle.borrow().is_empty() {
            drop(self.starting.lock().await);
        }
        while let Some(mut process) = self.idle.borrow_mut().pop() {
            if process.is_quiet() {
                return Ok(process);
            }
        }
        self.spawn().await
    }

    async fn spawn(&self) -> io::Result<Process> {
        let mut command = Command::new(shell());
        command.arg("-c").arg(&self.script).stdin(Stdio::piped()).stdout(Stdio::piped());
        let mut group = spawn_blocking(move || ProcessGroup::spawn(&mut command)).await??;
        let (stdin, stdout) =
            group.leader.stdin.take().zip(group.leader.stdout.take()).expect("both are piped");
        Ok(Process { group, stdin, stdout: BufReader::new(stdout) })
    }

    async fn explain(&self, crash: Crash, process: Option<Process>) -> (Option<Exit>, String) {
        let exit = match (&crash, process) {
            (Crash::Gone, Some(mut process)) => {
                timeout(EXIT_WITHIN, process.group.wait()).await.ok().flatten()
            }
            _ => None,
        };
        let what = match (crash, exit) {
            (Crash::Unstarted(cause), _) => format!("cannot be started: {cause}"),
            (Crash::TooLong, _) => format!("answered with over {} bytes", limits::PAYLOAD),
            (Crash::Stray(line), _) => {
                let quoted = String::from_utf8_lossy(&line[..line.len().min(QUOTED)]);
                format!("printed {quoted:?}, where an answer starts with `ok`, `error` or `more`")
            }
            (Crash::Gone, Some(Exit::Code(code))) => {
                format!("exited with status {code} before it answered")
            }
            (Crash::Gone, Some(Exit::Signal(signal))) => {
                format!("was killed by signal {signal} before it answered")
            }
            (Crash::Gone, None) => "closed its input or output before it answered".into(),
        };
        (exit, format!("the handler `{}` {what}", self.name))
    }
}

impl Process {
    /// Whether it has nothing to say. What a second answer says must not pass for the next call's.
    fn is_quiet(&mut self) -> bool {
        Pin::new(&mut self.stdout)
            .poll_fill_buf(&mut Context::from_waker(Waker::noop()))
            .is_pending()
    }

    async fn exchange(&mut self, input: &[u8]) -> Result<Answer, Crash> {
        let line = [input, b"\n"].concat();
        let write = async { self.stdin.write_all(&line).await.map_err(|_| Crash::Gone) };
        tokio::select! {
            biased;
            both = async { tokio::try_join!(write, read_answer(&mut self.stdout)) } => Ok(both?.1),
            // Something that it started may be holding its output open.
            () = async { self.group.wait().await; sleep(EXIT_WITHIN).await } => Err(Crash::Gone),
        }
    }
}

async fn read_answer(reader: &mut (impl AsyncBufRead + Unpin)) -> Result<Answer, Crash> {
    let (mut text, mut line) = (Vec::new(), Vec::new());
    loop {
        let most = limits::PAYLOAD.saturating_sub(text.len()) + "error \n".len();
        let length =
            reader.take(most as u64).read_until(b'\n', &mut line).await.map_err(|_| Crash::Gone)?;
        if line.pop_if(|last| *last == b'\n').is_none() {
            return Err(if length == most { Crash::TooLong } else { Crash::Gone });
        }
        let mut words = line.splitn(2, |&byte| byte == b' ');
        let (word, rest) = (words.next().unwrap_or_default(), words.next().unwrap_or_default());
        text.extend_from_slice(rest);
        match word {
            _ if text.len() > limits::PAYLOAD => return Err(Crash::TooLong),
            b"ok" => return Ok(Ok(text)),
            b"error" => return Ok(Err(text)),
            b"more" => text.push(b'\n'),
            _ => return Err(Crash::Stray(line)),
        }
        line.clear();
    }
}
