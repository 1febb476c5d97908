//! One process of a framed handler, and the reading of what it says.

use std::io;
use std::mem::MaybeUninit;
use std::os::fd::OwnedFd;
use std::pin::pin;
use std::task::{Context, Waker};

use bytes::BytesMut;
use spadger_core::{Span, Time};
use spadger_os::clock;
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
    pipe: Source,
    buffer: BytesMut,
    last_read: usize,
    reader: FrameReader,
}

#[derive(Debug)]
enum Source {
    /// Each answer wakes the event loop.
    Watched(pipe::Receiver),
    /// Answers pile up until this time.
    Resting(OwnedFd, Time),
    Broken,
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
                pipe: Source::Watched(pipe::Receiver::from_owned_fd_unchecked(spawned.stdout)?),
                buffer: BytesMut::new(),
                last_read: 0,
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
        self.answers.watch();
        let AnswerPipe { pipe: Source::Watched(pipe), buffer, .. } = &mut self.answers else {
            return true;
        };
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
        self.last_read = self.read_more().await?;
        Ok(())
    }

    async fn read_more(&mut self) -> Result<usize, Gone> {
        if self.buffer.capacity() - self.buffer.len() < LEAST_ROOM {
            self.buffer.reserve(READ);
        }
        if let Source::Resting(pipe, until) = &self.pipe {
            clock::sleep_until(*until).await;
            let mut bytes = [MaybeUninit::uninit(); READ];
            if let Ok((bytes @ [_, ..], _)) = rustix::io::read(pipe, &mut bytes) {
                self.buffer.extend_from_slice(bytes);
                return Ok(bytes.len());
            }
            self.watch();
        }
        let Source::Watched(pipe) = &mut self.pipe else { return Err(Gone) };
        tokio::select! {
            biased;
            read = pipe.read_buf(&mut self.buffer) => read.ok().filter(|&bytes| bytes > 0).ok_or(Gone),
            () = self.tree.wait_past_exit() => Err(Gone),
        }
    }

    /// Has the next read wait for the runtime's next tick, which comes within two milliseconds.
    pub(super) fn rest(&mut self) {
        let pipe = match std::mem::replace(&mut self.pipe, Source::Broken) {
            Source::Watched(pipe) => pipe.into_nonblocking_fd().ok(),
            Source::Resting(pipe, _) => Some(pipe),
            Source::Broken => None,
        };
        let until = clock::now() + Span::micros(100);
        self.pipe = pipe.map_or(Source::Broken, |pipe| Source::Resting(pipe, until));
    }

    /// Whether the last read was so short that the process is far from filling the pipe.
    pub(super) fn has_kept_up(&self) -> bool {
        self.last_read < LEAST_ROOM
    }

    fn watch(&mut self) {
        self.pipe = match std::mem::replace(&mut self.pipe, Source::Broken) {
            Source::Resting(pipe, _) => pipe::Receiver::from_owned_fd_unchecked(pipe)
                .map_or(Source::Broken, Source::Watched),
            other => other,
        };
    }

    /// The next thing that it has said, as far as has been read.
    #[inline]
    pub(super) fn next(&mut self) -> Result<Option<Said>, Malformed> {
        self.reader.next(&mut self.buffer)
    }
}
