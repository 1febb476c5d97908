//! One process of a line handler, and the lines that pass to and from it.

use std::io;
use std::pin::Pin;
use std::task::{Context, Poll, Waker};
use std::time::Duration;

use rustix::fs::fstat;
use rustix::io::ioctl_fionread;
use spadger_core::{Span, Time};
use spadger_os::clock;
use spadger_wire::limits;
use spadger_wire::task_io::Exit;
use tokio::io::{AsyncBufRead, AsyncBufReadExt, AsyncReadExt, AsyncWriteExt, BufReader};
use tokio::net::unix::pipe;
use tokio::time::sleep;

use super::readers::{Ends, Readers};
use crate::linux::process_tree::{EXIT_WITHIN, Pipes, ProcessTree, Spawned};
use crate::process_pool::Pooled;
use crate::stderr::Stderr;
use crate::threads::SPAWNERS;

/// How often to look whether a new process has read its first call. A pipe gives no word of that.
const LOOK_EVERY: Duration = Duration::from_millis(10);
/// How long the worker keeps looking whether a process that has answered is waiting again, which
/// takes it microseconds. After that the worker sleeps between looks, for up to [`LOOK_EVERY`].
const LOOK_CLOSELY_FOR: Span = Span::micros(300);
/// How long a process gets to exit once its input has ended, beyond the time for one more answer.
const FINISH_WITHIN: Span = Span::secs(2);
/// A process that answers this often after its input has ended is taking that end for a call.
const ENDLESS_ANSWERS: u32 = 100;
/// The most of a line that is quoted.
const QUOTED: usize = 80;

#[derive(Debug)]
pub(crate) struct LineProcess {
    tree: ProcessTree,
    /// `None` once it has been told that there are no more calls.
    stdin: Option<pipe::Sender>,
    stdout: BufReader<pipe::Receiver>,
    stderr: Stderr,
    answered: Option<Answered>,
    ends: Ends,
    /// What reads its input. `None` until it has been seen waiting for a call.
    readers: Option<Readers>,
    /// Whether it has printed other lines after an answer, or has ended.
    is_unfit: bool,
}

/// The calls that a process has answered.
#[derive(Debug)]
pub(super) struct Answered {
    pub(super) count: u64,
    /// The starts of the inputs that an error message quotes.
    pub(super) first_input: Vec<u8>,
    pub(super) last_input: Vec<u8>,
    longest: Span,
}

/// What a process that keeps to the protocol says.
pub(super) enum LineAnswer {
    Ok(Vec<u8>),
    Error(Vec<u8>),
}

impl LineAnswer {
    pub(super) fn text(&self) -> &[u8] {
        let (Self::Ok(text) | Self::Error(text)) = self;
        text
    }
}

/// Why a process cannot be used again.
pub(super) enum LineFault {
    Gone,
    /// It printed a line that is no part of an answer.
    Stray(Vec<u8>),
    TooLong,
    /// It answered a call that it had not read.
    Surplus,
    /// It gave these answers to one call.
    Twice(LineAnswer, LineAnswer),
    /// It did not read its first call within this time.
    NotLoaded(Span),
}

impl Pooled for LineProcess {
    const PIPES: Pipes = Pipes::InputAndOutput;

    fn new(spawned: Spawned) -> io::Result<Self> {
        let stdin = spawned.stdin.expect("a line handler has a pipe for its calls");
        let ends = Ends { input: fstat(&stdin)?.st_ino, output: fstat(&spawned.stdout)?.st_ino };
        Ok(Self {
            tree: spawned.tree,
            stdin: Some(pipe::Sender::from_owned_fd_unchecked(stdin)?),
            stdout: BufReader::new(pipe::Receiver::from_owned_fd_unchecked(spawned.stdout)?),
            stderr: Stderr::forward(pipe::Receiver::from_owned_fd_unchecked(spawned.stderr)?),
            answered: None,
            ends,
            readers: None,
            is_unfit: false,
        })
    }

    fn tree(&mut self) -> &mut ProcessTree {
        &mut self.tree
    }

    /// One that has answered again is not spent: its next call is to fail, and say so.
    fn is_spent(&mut self) -> bool {
        self.is_unfit || self.unasked_output().is_some_and(|output| !starts_answer(output))
    }
}

impl LineProcess {
    pub(super) fn is_new(&self) -> bool {
        self.answered.is_none()
    }

    pub(super) fn answered(&self) -> Option<&Answered> {
        self.answered.as_ref()
    }

    pub(super) fn count_answer(&mut self, input: &[u8], took: Span) {
        let input = &input[..input.len().min(QUOTED)];
        let answered = self.answered.get_or_insert_with(|| Answered {
            count: 0,
            first_input: input.into(),
            last_input: Vec::new(),
            longest: Span::ZERO,
        });
        answered.count += 1;
        input.clone_into(&mut answered.last_input);
        answered.longest = answered.longest.max(took);
    }

    /// What is waiting to be read, which is empty if its output has ended.
    fn unasked_output(&mut self) -> Option<&[u8]> {
        match Pin::new(&mut self.stdout).poll_fill_buf(&mut Context::from_waker(Waker::noop())) {
            Poll::Ready(output) => Some(output.unwrap_or_default()),
            Poll::Pending => None,
        }
    }

    /// Sends the start of its first call, and waits until it reads that, prints or ends.
    ///
    /// Returns how much of `line` was sent. `loading_at` is kept at when it was last seen loading.
    pub(super) async fn load(
        &mut self,
        line: &[u8],
        loading_at: &mut Time,
    ) -> Result<usize, LineFault> {
        if self.unasked_output().is_some_and(starts_answer) {
            return Err(LineFault::Surplus);
        }
        let stdin = self.stdin.as_mut().ok_or(LineFault::Gone)?;
        let sent = stdin.write(line).await.map_err(|_| LineFault::Gone)?;
        while unread(stdin) == sent {
            *loading_at = clock::now();
            tokio::select! {
                () = sleep(LOOK_EVERY) => {}
                _ = self.stdout.fill_buf() => break,
                _ = self.tree.wait() => break,
            }
        }
        Ok(sent)
    }

    /// Sends `line`, but for the bytes that were `sent` already, and returns the answer once it is certain.
    pub(super) async fn call(&mut self, line: &[u8], sent: usize) -> Result<LineAnswer, LineFault> {
        if sent == 0 && self.unasked_output().is_some_and(starts_answer) {
            return Err(LineFault::Surplus);
        }
        let stdin = self.stdin.as_mut().ok_or(LineFault::Gone)?;
        let write = async { stdin.write_all(&line[sent..]).await.map_err(|_| LineFault::Gone) };
        let exchange = async { tokio::try_join!(write, read_answer(&mut self.stdout)) };
        let ((), answer) = tokio::select! {
            biased;
            exchanged = exchange => exchanged?,
            () = self.tree.wait_past_exit() => return Err(LineFault::Gone),
        };
        if unread(stdin) >= line.len() {
            return Err(LineFault::Surplus);
        }
        self.confirm(answer).await
    }

    /// Waits until it has finished with the call, and fails if it gives another answer first.
    async fn confirm(&mut self, answer: LineAnswer) -> Result<LineAnswer, LineFault> {
        let began = clock::now();
        let mut is_done = false;
        loop {
            while self.has_printed() {
                // Reading blocks on a line that is not finished, so the process may still be waiting.
                match tokio::time::timeout(EXIT_WITHIN, read_answer(&mut self.stdout)).await {
                    Ok(Ok(second)) => return Err(LineFault::Twice(answer, second)),
                    Ok(Err(LineFault::Gone | LineFault::Stray(_))) | Err(_) => self.is_unfit = true,
                    Ok(Err(fault)) => return Err(fault),
                }
            }
            if is_done {
                return Ok(answer);
            }
            let waited = clock::now() - began;
            if self.readers.as_ref().is_some_and(Readers::are_waiting) {
                is_done = true;
            } else if self.readers.is_some() && waited < LOOK_CLOSELY_FOR {
                // The handler may be waiting for this very core.
                std::thread::yield_now();
                tokio::task::yield_now().await;
            } else {
                is_done = self.search_or_pause(LOOK_EVERY.min(waited.into())).await?;
            }
        }
    }

    /// Whether it has finished with the call, by a look at all its threads. If not, this pauses.
    async fn search_or_pause(&mut self, pause: Duration) -> Result<bool, LineFault> {
        let (processes, ends) = (self.tree.descendants().list().await, self.ends);
        let search = move || Readers::find(&processes, ends);
        if let Some(readers) = SPAWNERS.acquire().await.run(search).await {
            self.readers = Some(readers);
            return Ok(true);
        }
        tokio::select! {
            // One that leaves of its own accord has nothing more to say. One that crashes might have had.
            exit = self.tree.wait() => {
                self.is_unfit = true;
                if exit == Some(Exit::Code(0)) { Ok(true) } else { Err(LineFault::Gone) }
            }
            () = sleep(pause) => Ok(false),
        }
    }

    /// Whether there is output to read. This asks the pipe, since the event loop may not know yet.
    fn has_printed(&self) -> bool {
        !self.stdout.buffer().is_empty() || ioctl_fionread(self.stdout.get_ref()).unwrap_or(0) > 0
    }

    /// Ends its input, and finds whether it then gives an answer that no call is waiting for.
    pub(super) async fn has_answer_left(&mut self) -> bool {
        let Some(Answered { longest, .. }) = self.answered else { return false };
        self.stdin = None;
        let mut answers = 0;
        let read_to_end = async {
            while answers < ENDLESS_ANSWERS {
                match read_answer(&mut self.stdout).await {
                    Ok(_) => answers += 1,
                    Err(LineFault::Stray(_)) => {}
                    Err(_) => return true,
                }
            }
            false
        };
        let ended = tokio::select! {
            ended = read_to_end => ended,
            () = clock::sleep_until(clock::now() + FINISH_WITHIN + longest * 2) => false,
        };
        // A loop that overlooks the end of its input answers again and again, and never ends.
        if ended { answers > 0 } else { answers == 1 }
    }

    /// How it ended, if it does so soon.
    pub(super) async fn exit(&mut self) -> Option<Exit> {
        self.tree.exit_soon().await
    }

    /// Kills it, and returns the last lines of its standard error.
    pub(super) async fn kill(mut self) -> String {
        self.tree.kill();
        self.stderr.last_lines(EXIT_WITHIN).await
    }
}

/// The start of `line`, in quotes.
pub(super) fn quote(line: &[u8]) -> String {
    format!("{:?}", String::from_utf8_lossy(&line[..line.len().min(QUOTED)]))
}

/// The bytes that the process has been sent, and has yet to read.
fn unread(stdin: &pipe::Sender) -> usize {
    ioctl_fionread(stdin).unwrap_or(0) as usize
}

fn starts_answer(output: &[u8]) -> bool {
    let first_word = output.split(|&byte| byte == b' ' || byte == b'\n').next();
    matches!(first_word, Some(b"ok" | b"error" | b"more"))
}

async fn read_answer(reader: &mut (impl AsyncBufRead + Unpin)) -> Result<LineAnswer, LineFault> {
    let (mut text, mut line) = (Vec::new(), Vec::new());
    loop {
        let most = limits::PAYLOAD.saturating_sub(text.len()) + "error \n".len();
        let length = reader
            .take(most as u64)
            .read_until(b'\n', &mut line)
            .await
            .map_err(|_| LineFault::Gone)?;
        if line.pop_if(|last| *last == b'\n').is_none() {
            return Err(if length == most { LineFault::TooLong } else { LineFault::Gone });
        }
        let mut words = line.splitn(2, |&byte| byte == b' ');
        let (word, rest) = (words.next().unwrap_or_default(), words.next().unwrap_or_default());
        text.extend_from_slice(rest);
        match word {
            _ if text.len() > limits::PAYLOAD => return Err(LineFault::TooLong),
            b"ok" => return Ok(LineAnswer::Ok(text)),
            b"error" => return Ok(LineAnswer::Error(text)),
            b"more" => text.push(b'\n'),
            _ => return Err(LineFault::Stray(line)),
        }
        line.clear();
    }
}
