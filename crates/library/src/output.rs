//! A task's output, in memory or on disk.

use std::io::{self, Read};
use std::ops::Range;
use std::sync::Arc;

use bytes::Bytes;

use crate::spool::{OutputPiece, Spool};

/// What a task produced, of any size.
///
/// A client keeps 32 MiB of outputs in memory, and the rest in unnamed files in the temporary
/// folder. Either is freed when this is dropped. While that folder is short of space and nothing
/// awaits an outcome, the client's tasks wait.
#[derive(Clone, Debug, Default)]
pub struct Output {
    /// All of it, if it is too small to be worth counting.
    small: Bytes,
    pieces: Vec<Arc<OutputPiece>>,
}

struct OutputReader<'a> {
    small: &'a [u8],
    pieces: &'a [Arc<OutputPiece>],
    /// How much of the first piece has been read.
    offset: usize,
}

impl Output {
    pub(crate) const EMPTY: Self = Self { small: Bytes::new(), pieces: Vec::new() };

    #[inline]
    pub(crate) fn small(small: Bytes) -> Self {
        Self { small, pieces: Vec::new() }
    }

    pub(crate) fn append(&mut self, bytes: Bytes, spool: &Spool) {
        if !bytes.is_empty() {
            self.pieces.push(spool.keep(bytes));
        }
    }

    /// Adds all of `more`, which the spool has made.
    pub(crate) fn extend(&mut self, more: &Self) {
        self.pieces.extend_from_slice(&more.pieces);
    }

    /// Its length in bytes.
    pub fn len(&self) -> u64 {
        self.small.len() as u64 + self.pieces.iter().map(|piece| piece.len() as u64).sum::<u64>()
    }

    /// Whether it has no bytes.
    pub fn is_empty(&self) -> bool {
        self.len() == 0
    }

    /// Reads it from the start, without holding all of it in memory.
    pub fn reader(&self) -> impl Read + Send + '_ {
        OutputReader { small: &self.small, pieces: &self.pieces, offset: 0 }
    }

    /// All of it in memory. This fails only if a temporary file cannot be read.
    pub fn to_bytes(&self) -> io::Result<Bytes> {
        match &self.pieces[..] {
            [] => Ok(self.small.clone()),
            [only] if let Some(bytes) = only.in_memory() => Ok(bytes),
            _ => {
                let mut bytes = Vec::with_capacity(self.len() as usize);
                self.reader().read_to_end(&mut bytes).map(|_| bytes.into())
            }
        }
    }

    /// Some of it, in memory.
    pub(crate) fn read(&self, Range { mut start, end }: Range<u64>) -> io::Result<Bytes> {
        let mut bytes = vec![0; (end - start) as usize];
        let mut pieces = &self.pieces[..];
        while let Some((first, rest)) =
            pieces.split_first().filter(|(it, _)| it.len() as u64 <= start)
        {
            (pieces, start) = (rest, start - first.len() as u64);
        }
        let small = self.small.get(start as usize..).unwrap_or_default();
        OutputReader { small, pieces, offset: start as usize }.read_exact(&mut bytes)?;
        Ok(bytes.into())
    }

    #[inline]
    pub(crate) fn into_bytes(self) -> io::Result<Bytes> {
        if self.pieces.is_empty() { Ok(self.small) } else { self.to_bytes() }
    }
}

impl Read for OutputReader<'_> {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        let Some((piece, rest)) = self.pieces.split_first().filter(|_| self.small.is_empty())
        else {
            return self.small.read(buffer);
        };
        let count = buffer.len().min(piece.len() - self.offset);
        piece.read_at(&mut buffer[..count], self.offset)?;
        self.offset += count;
        if self.offset == piece.len() {
            (self.pieces, self.offset) = (rest, 0);
        }
        Ok(count)
    }
}
