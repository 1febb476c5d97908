//! A handler's standard error: passed on to the worker's, with its end kept to explain a crash.
//!
//! A thread does the writing. If nobody reads the worker's standard error, the handler waits, and
//! the event loop does not.

use std::cell::RefCell;
use std::io::{self, Write};
use std::rc::Rc;
use std::sync::mpsc;
use std::time::Duration;

use tokio::io::AsyncReadExt;
use tokio::net::unix::pipe;
use tokio::sync::{OnceCell, oneshot};
use tokio::task::{JoinHandle, spawn_local};

/// The most that is read at once.
const CHUNK: usize = 16 << 10;
/// How much of the end is kept: enough for a short traceback.
const KEPT_BYTES: usize = 2048;
const KEPT_LINES: usize = 10;

/// Each process has at most one chunk in this queue.
static WRITER: OnceCell<mpsc::Sender<StderrChunk>> = OnceCell::const_new();

struct StderrChunk {
    bytes: Vec<u8>,
    written: oneshot::Sender<()>,
}

#[derive(Debug)]
pub(crate) struct Stderr {
    tail: Rc<RefCell<Vec<u8>>>,
    forwarding: JoinHandle<()>,
}

/// Starts the thread that writes, unless it runs already.
pub(crate) async fn start_thread() -> io::Result<()> {
    let start = async || {
        let (sender, chunks) = mpsc::channel::<StderrChunk>();
        std::thread::Builder::new().name("handler-stderr".into()).spawn(move || {
            for chunk in chunks {
                // There is nowhere to report a failure to.
                let _ = io::stderr().write_all(&chunk.bytes);
                let _ = chunk.written.send(());
            }
        })?;
        Ok(sender)
    };
    WRITER.get_or_try_init(start).await.map(drop)
}

impl Stderr {
    /// Passes on what comes through `pipe`, until it ends.
    pub(crate) fn forward(pipe: pipe::Receiver) -> Self {
        let tail = Rc::default();
        Self { forwarding: spawn_local(forward(pipe, Rc::clone(&tail))), tail }
    }

    /// Waits up to `patience` for the pipe to end, and returns the last lines that came through it.
    pub(crate) async fn last_lines(self, patience: Duration) -> String {
        let _ = tokio::time::timeout(patience, self.forwarding).await;
        let tail = self.tail.take();
        let text = String::from_utf8_lossy(&tail);
        let lines: Vec<_> = text.trim_end().lines().collect();
        lines[lines.len().saturating_sub(KEPT_LINES)..].join("\n")
    }
}

/// Adds the [last lines](Stderr::last_lines) of a handler's to what it has done wrong.
pub(crate) fn with_last_words(what: String, last_lines: &str) -> String {
    if last_lines.is_empty() {
        what
    } else {
        format!("{what}; its standard error ended with:\n{last_lines}")
    }
}

async fn forward(mut pipe: pipe::Receiver, tail: Rc<RefCell<Vec<u8>>>) {
    let writer = WRITER.get().expect("a worker that starts processes has started the thread");
    // Most handlers are silent, so there is no buffer until there is something to read.
    while pipe.readable().await.is_ok() {
        let mut bytes = Vec::with_capacity(CHUNK);
        if !matches!(pipe.read_buf(&mut bytes).await, Ok(1..)) {
            return;
        }
        keep_end(&mut tail.borrow_mut(), &bytes);
        let (written, done) = oneshot::channel();
        let _ = writer.send(StderrChunk { bytes, written });
        let _ = done.await;
    }
}

fn keep_end(tail: &mut Vec<u8>, more: &[u8]) {
    tail.extend_from_slice(more);
    tail.drain(..tail.len().saturating_sub(KEPT_BYTES));
}
