//! Where a client keeps outputs until they are dropped: in memory up to a bound, and then on disk.
//!
//! The client's event loop never touches the disk. Past the bound, a piece of output waits in
//! memory for the [`writer`] thread. When that falls behind or runs out of space, the spool says so
//! through its [`Pressure`], and the client has its workers wait.

mod writer;

use std::fs::File;
use std::io;
use std::os::unix::fs::FileExt;
use std::sync::atomic::{AtomicBool, AtomicUsize, Ordering};
use std::sync::{Arc, Mutex, MutexGuard, PoisonError, mpsc};

use bytes::Bytes;

use self::writer::SpoolRequest;

/// What all of a client's outputs may take of memory, for as long as they live.
const MEMORY: usize = 32 << 20;
/// A whole output of up to this size is not counted. A job's tasks in flight bound those.
pub(crate) const SMALL: usize = 256;
/// How far the writer may fall behind before workers have to wait for it.
const MAX_UNWRITTEN: usize = 16 << 20;
/// What may stay in memory because the disk refuses it, while outputs have to keep coming.
const MAX_OVERFLOW: usize = 256 << 20;

#[derive(Debug)]
pub(crate) struct Spool {
    usage: Arc<SpoolUsage>,
    writer: mpsc::Sender<SpoolRequest>,
}

/// Why more output would be unwelcome.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Pressure {
    /// The disk is slow. That passes by itself.
    Behind,
    /// The disk is full, or nearly. That passes only as outputs are dropped.
    Full,
}

#[derive(Debug, Default)]
struct SpoolUsage {
    /// The bytes in each kind of [`PiecePlace`].
    in_memory: AtomicUsize,
    unwritten: AtomicUsize,
    on_disk: AtomicUsize,
    is_low_on_space: AtomicBool,
    /// Why the writer's last try failed, if it did.
    failure: Mutex<Option<String>>,
}

/// Part of an output. It is never empty.
#[derive(Debug)]
pub(crate) struct OutputPiece {
    len: usize,
    place: Mutex<PiecePlace>,
    usage: Arc<SpoolUsage>,
    writer: mpsc::Sender<SpoolRequest>,
}

#[derive(Clone, Debug)]
enum PiecePlace {
    Memory(Bytes),
    Unwritten(Bytes),
    Disk { file: Arc<File>, start: u64 },
}

impl Spool {
    pub(crate) fn start() -> io::Result<Self> {
        let usage = Arc::<SpoolUsage>::default();
        Ok(Self { writer: writer::start(Arc::clone(&usage))?, usage })
    }

    /// Keeps `bytes`, which are not empty, for as long as the piece lives.
    pub(crate) fn keep(&self, bytes: Bytes) -> Arc<OutputPiece> {
        let len = bytes.len();
        let fits = self.usage.in_memory.load(Ordering::Relaxed) + len <= MEMORY;
        let place = if fits { PiecePlace::Memory(bytes) } else { PiecePlace::Unwritten(bytes) };
        self.usage.bytes_in(&place).fetch_add(len, Ordering::Relaxed);
        let piece = Arc::new(OutputPiece {
            len,
            place: Mutex::new(place),
            usage: Arc::clone(&self.usage),
            writer: self.writer.clone(),
        });
        if !fits {
            let _ = self.writer.send(SpoolRequest::Write(Arc::downgrade(&piece)));
        }
        piece
    }

    pub(crate) fn pressure(&self) -> Option<Pressure> {
        let unwritten = self.usage.unwritten.load(Ordering::Relaxed);
        if unwritten == 0 && self.usage.on_disk.load(Ordering::Relaxed) == 0 {
            None
        } else if lock(&self.usage.failure).is_some() {
            Some(Pressure::Full)
        } else if unwritten > MAX_UNWRITTEN {
            Some(Pressure::Behind)
        } else {
            self.usage.is_low_on_space.load(Ordering::Relaxed).then_some(Pressure::Full)
        }
    }

    /// Why no more can be kept, if the disk refuses it and memory has taken all that it may.
    pub(crate) fn overflow(&self) -> Option<String> {
        if self.usage.unwritten.load(Ordering::Relaxed) <= MAX_OVERFLOW {
            return None;
        }
        let cause = lock(&self.usage.failure).clone()?;
        Some(format!("cannot keep its output in {}: {cause}", tempfile::env::temp_dir().display()))
    }
}

impl SpoolUsage {
    fn bytes_in(&self, place: &PiecePlace) -> &AtomicUsize {
        match place {
            PiecePlace::Memory(_) => &self.in_memory,
            PiecePlace::Unwritten(_) => &self.unwritten,
            PiecePlace::Disk { .. } => &self.on_disk,
        }
    }
}

impl OutputPiece {
    pub(crate) fn len(&self) -> usize {
        self.len
    }

    /// Its bytes, unless they are on disk.
    pub(crate) fn in_memory(&self) -> Option<Bytes> {
        match &*lock(&self.place) {
            PiecePlace::Memory(bytes) | PiecePlace::Unwritten(bytes) => Some(bytes.clone()),
            PiecePlace::Disk { .. } => None,
        }
    }

    pub(crate) fn read_at(&self, buffer: &mut [u8], offset: usize) -> io::Result<()> {
        let place = lock(&self.place).clone();
        match place {
            PiecePlace::Memory(bytes) | PiecePlace::Unwritten(bytes) => {
                buffer.copy_from_slice(&bytes[offset..][..buffer.len()]);
                Ok(())
            }
            PiecePlace::Disk { file, start } => file.read_exact_at(buffer, start + offset as u64),
        }
    }

    fn move_to(&self, new: PiecePlace) {
        self.usage.bytes_in(&new).fetch_add(self.len, Ordering::Relaxed);
        let old = std::mem::replace(&mut *lock(&self.place), new);
        self.usage.bytes_in(&old).fetch_sub(self.len, Ordering::Relaxed);
    }
}

impl Drop for OutputPiece {
    fn drop(&mut self) {
        let place = std::mem::replace(&mut *lock(&self.place), PiecePlace::Memory(Bytes::new()));
        self.usage.bytes_in(&place).fetch_sub(self.len, Ordering::Relaxed);
        if let PiecePlace::Disk { file, start } = place {
            let _ = self.writer.send(SpoolRequest::Free { file, start, len: self.len as u64 });
        }
    }
}

/// None of these locks is held across a system call.
fn lock<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}
