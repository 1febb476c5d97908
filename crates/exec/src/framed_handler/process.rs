//! One process of a framed handler, and the reading of what it says.

use std::io;
use std::pin::pin;
use std::task::{Context, Waker};

use bytes::BytesMut;
use spadger_wire::task_io::Exit;
use tokio::io::AsyncReadExt;
use tokio::net::unix::pipe;

use crate::frames::{FrameReader, Malformed, Said};
use crate::linux::process_tree::{EXIT_WITHIN, Pipes, ProcessTree, Spawned};
use crate::process_pool::Pooled;
use crate::stderr::Stderr;

/// The buffer gets room for what a pipe holds whenever it has less than a page left.
const READ: usize = 64 << 10;
const LEAST_ROOM: usize = 4 << 10;

#[derive(Debug)]
pub(crate) struct FramedProcess {
    pub(super) calls: pipe::Sender,
    pub(super) answers: AnswerPipe,
    /// Whether it takes blobs, once it has said that it is ready.
    pub(super) takes_blobs: Option<bool>,
    log: Stderr,
}

#[derive(Debug)]
pub(super) struct AnswerPipe {
    pub(super) tree: ProcessTree,
    pipe: pipe::Receiver,
    buffer: BytesMut,
    reader: FrameReader,
}

/// The process has ended, or closed its descriptor.
pub(super) struct Gone;

impl Pooled for FramedProcess {
    const PIPES: Pipes = Pipes::Frames;

    fn new(spawned: Spawned) -> io::Result<Self> {
        let calls = spawned.stdin.expect("a framed handler has a pipe for its calls");
        Ok(Self {
            calls: pipe::Sender::from_owned_fd_unchecked(calls)?,
            answers: AnswerPipe {
                tree: spawned.tree,
                pipe: pipe::Receiver::from_owned_fd_unchecked(spawned.stdout)?,
                buffer: BytesMut::new(),
                reader: FrameReader::default(),
            },
            takes_blobs: None,
            log: Stderr::forward(pipe::Receiver::from_owned_fd_unchecked(spawned.stderr)?),
        })
    }

    fn tree(&mut self) -> &mut ProcessTree {
        &mut self.answers.tree
    }

    /// One that has never been ready is not spent: its first call is to fail, and say why.
    fn is_spent(&mut self) -> bool {
        let AnswerPipe { pipe, buffer, .. } = &mut self.answers;
        let mut byte = [0];
        let mut read = pin!(pipe.read(&mut byte));
        self.takes_blobs.is_some()
            && (!buffer.is_empty()
                || read.as_mut().poll(&mut Context::from_waker(Waker::noop())).is_ready())
    }
}

impl FramedProcess {
    /// How it ended, if it does so soon.
    pub(super) async fn exit(&mut self) -> Option<Exit> {
        self.answers.tree.exit_soon().await
    }

    /// Closes its pipes, which tells it to exit.
    pub(super) fn close(self) -> ProcessTree {
        self.answers.tree
    }

    /// Kills it, and returns the last lines of its log.
    pub(super) async fn kill(mut self) -> String {
        self.answers.tree.kill();
        self.log.last_lines(EXIT_WITHIN).await
    }
}

impl AnswerPipe {
    /// Waits for more bytes. None are lost if this is dropped while waiting.
    pub(super) async fn read(&mut self) -> Result<(), Gone> {
        if self.buffer.capacity() - self.buffer.len() < LEAST_ROOM {
            self.buffer.reserve(READ);
        }
        tokio::select! {
            biased;
            read = self.pipe.read_buf(&mut self.buffer) => read.ok().filter(|&bytes| bytes > 0).map(drop).ok_or(Gone),
            () = self.tree.wait_past_exit() => Err(Gone),
        }
    }

    /// The next thing that it has said, as far as has been read.
    #[inline]
    pub(super) fn next(&mut self) -> Result<Option<Said>, Malformed> {
        self.reader.next(&mut self.buffer)
    }
}
