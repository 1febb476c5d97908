//! Where a client keeps outputs until they are dropped: in memory up to a bound, and then on disk.

use std::fs::File;
use std::io;
use std::os::unix::fs::FileExt;
use std::sync::atomic::{AtomicUsize, Ordering};
use std::sync::{Arc, Weak};

use bytes::Bytes;

use crate::Output;

/// What all of a client's outputs may take of memory.
const MEMORY: usize = 32 << 20;
/// A whole output of up to this size is not counted. A job's tasks in flight bound those.
pub(crate) const SMALL: usize = 256;
/// Outputs share files of about this size. More needs fewer descriptors; less frees space sooner.
const FILE_BYTES: u64 = 256 << 20;

#[derive(Debug, Default)]
pub(crate) struct Spool {
    in_memory: Arc<AtomicUsize>,
    /// The file that is being filled, while any output is in it.
    file: Weak<File>,
    file_len: u64,
}

/// Part of an output. It is never empty.
#[derive(Clone, Debug)]
pub(crate) enum Piece {
    Memory(Arc<Kept>),
    Disk { file: Arc<File>, start: u64, len: usize },
}

/// Bytes that count against the bound while they live.
#[derive(Debug)]
pub(crate) struct Kept {
    pub(crate) bytes: Bytes,
    in_memory: Arc<AtomicUsize>,
}

impl Spool {
    /// Adds `bytes` to the end of `output`.
    pub(crate) fn append(&mut self, output: &mut Output, bytes: Bytes) -> Result<(), String> {
        if bytes.is_empty() {
            return Ok(());
        }
        let piece = if self.in_memory.load(Ordering::Relaxed) + bytes.len() <= MEMORY {
            self.in_memory.fetch_add(bytes.len(), Ordering::Relaxed);
            Piece::Memory(Arc::new(Kept { bytes, in_memory: Arc::clone(&self.in_memory) }))
        } else {
            self.write(&bytes).map_err(|cause| {
                format!("cannot keep its output in {}: {cause}", std::env::temp_dir().display())
            })?
        };
        output.push(piece);
        Ok(())
    }

    fn write(&mut self, bytes: &[u8]) -> io::Result<Piece> {
        // After a failure, the next piece starts a new file.
        let (file, start) = match std::mem::take(&mut self.file).upgrade() {
            Some(file) if self.file_len < FILE_BYTES => (file, self.file_len),
            _ => (Arc::new(tempfile::tempfile()?), 0),
        };
        file.write_all_at(bytes, start)?;
        self.file = Arc::downgrade(&file);
        self.file_len = start + bytes.len() as u64;
        Ok(Piece::Disk { file, start, len: bytes.len() })
    }
}

impl Piece {
    pub(crate) fn len(&self) -> usize {
        match self {
            Self::Memory(kept) => kept.bytes.len(),
            Self::Disk { len, .. } => *len,
        }
    }

    /// Takes in `next` if it follows this piece on disk, and otherwise gives it back.
    pub(crate) fn absorb(&mut self, next: Self) -> Option<Self> {
        match (self, &next) {
            (
                Self::Disk { file, start, len },
                Self::Disk { file: same, start: from, len: more },
            ) if Arc::ptr_eq(file, same) && *start + *len as u64 == *from => {
                *len += more;
                None
            }
            _ => Some(next),
        }
    }

    pub(crate) fn read_at(&self, buffer: &mut [u8], offset: usize) -> io::Result<()> {
        match self {
            Self::Memory(kept) => buffer.copy_from_slice(&kept.bytes[offset..][..buffer.len()]),
            Self::Disk { file, start, .. } => file.read_exact_at(buffer, start + offset as u64)?,
        }
        Ok(())
    }
}

impl Drop for Kept {
    fn drop(&mut self) {
        self.in_memory.fetch_sub(self.bytes.len(), Ordering::Relaxed);
    }
}
