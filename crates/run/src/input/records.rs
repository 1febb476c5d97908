//! A stream of records: reading it into a buffer, its header, and where one record meets the next.

use std::fs::File;
use std::io::{self, ErrorKind, Read};

use bytes::{Bytes, BytesMut};
use memchr::memmem;
use spadger_wire::limits;

use crate::{BlockHeader, BlockSettings};

/// The most that is read at once.
const READ: usize = 128 << 10;
const MAX_HEADER: usize = 1 << 20;
/// The largest block that is held in memory for a local fleet.
const MAX_LOCAL_BLOCK: u64 = 2 << 30;

/// A buffer of this size or more grows in a way that can fail without ending the process.
const LARGE_BUFFER: usize = 32 << 20;

/// What stands where two records meet: the end of one, and then the start of the next.
pub(super) struct RecordSeparator {
    finder: memmem::Finder<'static>,
    end_len: usize,
}

/// The largest block that a task can be given.
#[derive(Clone, Copy)]
pub(super) struct BlockLimit {
    pub(super) remote: bool,
}

pub(super) struct RecordStream {
    file: File,
    /// What has been read and not yet taken.
    pub(super) buffer: BytesMut,
    has_ended: bool,
}

impl RecordSeparator {
    pub(super) fn new(settings: &BlockSettings) -> Self {
        let text = [&settings.record_end[..], &settings.record_start].concat();
        Self { finder: memmem::Finder::new(&text).into_owned(), end_len: settings.record_end.len() }
    }

    /// If it is 0, a block may end anywhere.
    pub(super) fn len(&self) -> usize {
        self.finder.needle().len()
    }

    /// Where the separator that starts at `at` parts the records.
    pub(super) fn boundary(&self, at: usize) -> usize {
        at + self.end_len
    }

    /// Where the first one in `bytes` starts, from `from` on.
    pub(super) fn find(&self, bytes: &[u8], from: usize) -> Option<usize> {
        Some(from + self.finder.find(bytes.get(from..)?)?)
    }

    /// Where the last record that ends within `bytes` does.
    pub(super) fn last_boundary(&self, bytes: &[u8]) -> Option<usize> {
        let at = memmem::rfind(bytes, self.finder.needle())?;
        Some(self.boundary(at)).filter(|&boundary| boundary > 0)
    }
}

impl BlockLimit {
    pub(super) fn bytes(self) -> u64 {
        if self.remote { limits::STDIN as u64 } else { MAX_LOCAL_BLOCK }
    }

    /// Says that `what` is too large.
    pub(super) fn refuse(self, what: &str) -> String {
        if self.remote {
            format!(
                "{what} is over the limit of {} MiB for a block with --connect",
                self.bytes() >> 20
            )
        } else {
            format!(
                "{what} is over the limit of {} GiB for --pipe, which --pipepart lacks",
                self.bytes() >> 30
            )
        }
    }
}

impl RecordStream {
    pub(super) fn new(file: File) -> Self {
        Self { file, buffer: BytesMut::new(), has_ended: false }
    }

    /// Waits for anything more to come, and reads up to `most` bytes. Returns false at the end.
    pub(super) fn read_more(&mut self, most: usize) -> io::Result<bool> {
        let len = self.buffer.len();
        while !self.has_ended {
            self.make_room()?;
            self.buffer.resize(len + most.min(READ), 0);
            let read = self.file.read(&mut self.buffer[len..]);
            self.buffer.truncate(len + *read.as_ref().unwrap_or(&0));
            match read {
                Ok(0) => self.has_ended = true,
                Ok(_) => return Ok(true),
                Err(error) if error.kind() == ErrorKind::Interrupted => {}
                Err(error) => return Err(error),
            }
        }
        Ok(false)
    }

    /// Makes room for one more read in a large buffer. Left to itself, the buffer would double to
    /// twice the limit, and abort the process if it could not.
    fn make_room(&mut self) -> io::Result<()> {
        let len = self.buffer.len();
        if len < LARGE_BUFFER || self.buffer.capacity() - len >= READ {
            return Ok(());
        }
        // Neither conversion copies a buffer that nothing else shares.
        let mut bytes = Vec::from(std::mem::take(&mut self.buffer));
        let grown = bytes.try_reserve_exact(len / 8);
        self.buffer = Bytes::from(bytes).into();
        grown.map_err(|_| {
            io::Error::other(format!(
                "a block of whole records has reached {} MiB, and this process's memory limit \
                 (ulimit -v) allows no more. The limit for --pipe is {} GiB: if the input has no \
                 lines, give --recend ''",
                len >> 20,
                MAX_LOCAL_BLOCK >> 30
            ))
        })
    }

    /// Reads until the buffer has `len` bytes, or the stream ends.
    pub(super) fn fill(&mut self, len: usize) -> io::Result<()> {
        while self.buffer.len() < len && self.read_more(len - self.buffer.len())? {}
        Ok(())
    }

    /// Takes the header from the start of the stream.
    pub(super) fn take_header(&mut self, header: &BlockHeader) -> io::Result<Bytes> {
        let len = match header {
            BlockHeader::Lines(lines) => self.length_of_lines(*lines)?,
            BlockHeader::Pattern(pattern) => {
                self.fill(MAX_HEADER)?;
                match pattern.find(&self.buffer).filter(|found| found.start() == 0) {
                    Some(found) => found.end(),
                    None if self.buffer.is_empty() => 0,
                    None => {
                        return Err(io::Error::other(
                            "it does not start with what --header matches",
                        ));
                    }
                }
            }
        };
        let lines = self.buffer[..len].trim_ascii_end();
        if matches!(header, BlockHeader::Lines(_))
            && !lines.contains(&b'\n')
            && lines.contains(&b'\r')
        {
            return Err(io::Error::other(
                "its lines end in a carriage return alone, so all of it would be the header: \
                 convert it with tr '\\r' '\\n'",
            ));
        }
        if len >= MAX_HEADER {
            return Err(io::Error::other("its header is over the limit of 1 MiB"));
        }
        Ok(Bytes::copy_from_slice(&self.buffer.split_to(len)))
    }

    /// The length of the first `lines` lines, or of all there is, or else more than a header's.
    fn length_of_lines(&mut self, mut lines: usize) -> io::Result<usize> {
        let mut len = 0;
        while lines > 0 && len < MAX_HEADER {
            if let Some(newline) = memchr::memchr(b'\n', &self.buffer[len..]) {
                len += newline + 1;
                lines -= 1;
            } else {
                len = self.buffer.len();
                if !self.read_more(READ)? {
                    break;
                }
            }
        }
        Ok(len)
    }
}
