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

use self::writer::Request;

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
    usage: Arc<Usage>,
    writer: mpsc::Sender<Request>,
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
struct Usage {
    /// The bytes in each kind of [`Place`].
    in_memory: AtomicUsize,
    unwritten: AtomicUsize,
    on_disk: AtomicUsize,
    is_low_on_space: AtomicBool,
    /// Why the writer's last try failed, if it did.
    failure: Mutex<Option<String>>,
}

/// Part of an output. It is never empty.
#[derive(Debug)]
pub(crate) struct Piece {
    len: usize,
    place: Mutex<Place>,
    usage: Arc<Usage>,
    writer: mpsc::Sender<Request>,
}

#[derive(Clone, Debug)]
enum Place {
    Memory(Bytes),
    Unwritten(Bytes),
    Disk { file: Arc<File>, start: u64 },
}

impl Spool {
    pub(crate) fn start() -> io::Result<Self> {
        let usage = Arc::<Usage>::default();
        Ok(Self { writer: writer::start(Arc::clone(&usage))?, usage })
    }

    /// Keeps `bytes`, which are not empty, for as long as the piece lives.
    pub(crate) fn keep(&self, bytes: Bytes) -> Arc<Piece> {
        let len = bytes.len();
        let fits = self.usage.in_memory.load(Ordering::Relaxed) + len <= MEMORY;
        let place = if fits { Place::Memory(bytes) } else { Place::Unwritten(bytes) };
        self.usage.bytes_in(&place).fetch_add(len, Ordering::Relaxed);
        let piece = Arc::new(Piece {
            len,
            place: Mutex::new(place),
            usage: Arc::clone(&self.usage),
            writer: self.writer.clone(),
        });
        if !fits {
            let _ = self.writer.send(Request::Write(Arc::downgrade(&piece)));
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

impl Usage {
    fn bytes_in(&self, place: &Place) -> &AtomicUsize {
        match place {
            Place::Memory(_) => &self.in_memory,
            Place::Unwritten(_) => &self.unwritten,
            Place::Disk { .. } => &self.on_disk,
        }
    }
}

impl Piece {
    pub(crate) fn len(&self) -> usize {
        self.len
    }

    /// Its bytes, unless they are on disk.
    pub(crate) fn in_memory(&self) -> Option<Bytes> {
        match &*lock(&self.place) {
            Place::Memory(bytes) | Place::Unwritten(bytes) => Some(bytes.clone()),
            Place::Disk { .. } => None,
        }
    }

    pub(crate) fn read_at(&self, buffer: &mut [u8], offset: usize) -> io::Result<()> {
        let place = lock(&self.place).clone();
        match place {
            Place::Memory(bytes) | Place::Unwritten(bytes) => {
                buffer.copy_from_slice(&bytes[offset..][..buffer.len()]);
                Ok(())
            }
            Place::Disk { file, start } => file.read_exact_at(buffer, start + offset as u64),
        }
    }

    fn move_to(&self, new: Place) {
        self.usage.bytes_in(&new).fetch_add(self.len, Ordering::Relaxed);
        let old = std::mem::replace(&mut *lock(&self.place), new);
        self.usage.bytes_in(&old).fetch_sub(self.len, Ordering::Relaxed);
    }
}

impl Drop for Piece {
    fn drop(&mut self) {
        let place = std::mem::replace(&mut *lock(&self.place), Place::Memory(Bytes::new()));
        self.usage.bytes_in(&place).fetch_sub(self.len, Ordering::Relaxed);
        if let Place::Disk { file, start } = place {
            let _ = self.writer.send(Request::Free { file, start, len: self.len as u64 });
        }
    }
}

/// None of these locks is held across a system call.
fn lock<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}
