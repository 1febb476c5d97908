//! A command's standard input: where it comes from, and writing it to the command's pipe.
//!
//! It travels in the task's payload, which limits its size. But a client whose worker is in its own
//! process can share it instead, and the task then carries only a number.

use std::collections::BTreeMap;
use std::fs::File;
use std::io::{self, ErrorKind};
use std::ops::Range;
use std::os::fd::OwnedFd;
use std::os::unix::fs::FileExt;
use std::path::{Path, PathBuf};
use std::sync::atomic::{AtomicU64, Ordering};
use std::sync::{Mutex, MutexGuard, PoisonError};

use bytes::Bytes;
use spadger_wire::task_io::Stdin;
use tokio::io::AsyncWriteExt;
use tokio::net::unix::pipe;

use crate::threads::SPAWNERS;

/// How much of a file is read at once. More takes fewer trips to a thread, and more memory a task.
const FILE_READ: u64 = 1 << 20;

static SHARED: Mutex<BTreeMap<u64, Vec<StdinPiece>>> = Mutex::new(BTreeMap::new());

/// Standard input that this process's workers can give to commands, until this is dropped.
#[derive(Debug)]
pub struct SharedStdin(u64);

/// Some of a command's standard input.
#[derive(Clone, Debug)]
pub enum StdinPiece {
    /// These bytes.
    Bytes(Bytes),
    /// A range of a file, which is read as the command takes it.
    File(PathBuf, Range<u64>),
}

impl SharedStdin {
    /// Shares `pieces`, which a command reads in order.
    pub fn new(pieces: Vec<StdinPiece>) -> Self {
        static NEXT: AtomicU64 = AtomicU64::new(0);
        let number = NEXT.fetch_add(1, Ordering::Relaxed);
        shared().insert(number, pieces);
        Self(number)
    }

    /// How a task names it.
    pub fn stdin(&self) -> Stdin {
        Stdin::Shared(self.0)
    }
}

impl Drop for SharedStdin {
    fn drop(&mut self) {
        // The pieces are freed after the lock is released.
        let _pieces = shared().remove(&self.0);
    }
}

fn shared() -> MutexGuard<'static, BTreeMap<u64, Vec<StdinPiece>>> {
    SHARED.lock().unwrap_or_else(PoisonError::into_inner)
}

/// What a task's `stdin` stands for, unless it names something that is not shared.
pub(crate) fn pieces(stdin: Stdin, attached: Vec<Bytes>) -> Option<Vec<StdinPiece>> {
    match stdin {
        Stdin::Empty => Some(Vec::new()),
        Stdin::Attached => Some(attached.into_iter().map(StdinPiece::Bytes).collect()),
        Stdin::Shared(number) => shared().get(&number).cloned(),
    }
}

/// Writes the pieces to the pipe, if there is one, and closes it. A command need not read them all.
pub(crate) async fn feed(stdin: Option<(OwnedFd, Vec<StdinPiece>)>) -> io::Result<()> {
    let Some((pipe, pieces)) = stdin else { return Ok(()) };
    match write(&mut pipe::Sender::from_owned_fd_unchecked(pipe)?, pieces).await {
        Err(error) if error.kind() == ErrorKind::BrokenPipe => Ok(()),
        written => written,
    }
}

pub(crate) async fn write(pipe: &mut pipe::Sender, pieces: Vec<StdinPiece>) -> io::Result<()> {
    for piece in pieces {
        match piece {
            StdinPiece::Bytes(bytes) => pipe.write_all(&bytes).await?,
            StdinPiece::File(path, range) => {
                for start in range.clone().step_by(FILE_READ as usize) {
                    let (path, part) = (path.clone(), start..range.end.min(start + FILE_READ));
                    let read = move || StdinPiece::read_file(&path, part);
                    pipe.write_all(&SPAWNERS.acquire().await.run(read).await?).await?;
                }
            }
        }
    }
    Ok(())
}

impl StdinPiece {
    /// Reads `range` of a file. It is opened each time, so a command holds no descriptor for it.
    pub fn read_file(path: &Path, range: Range<u64>) -> io::Result<Vec<u8>> {
        let mut bytes = vec![0; (range.end - range.start) as usize];
        match File::open(path).and_then(|file| file.read_exact_at(&mut bytes, range.start)) {
            Ok(()) => Ok(bytes),
            Err(cause) if cause.kind() == ErrorKind::UnexpectedEof => {
                Err(io::Error::other(format!("{} has become shorter", path.display())))
            }
            Err(cause) => Err(io::Error::other(format!("{}: {cause}", path.display()))),
        }
    }
}
