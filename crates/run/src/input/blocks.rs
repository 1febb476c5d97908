//! `--pipe`: cutting a stream into blocks of whole records.

use std::io;

use bytes::Bytes;

use super::records::{BlockLimit, RecordSeparator, RecordStream};
use super::{ItemStream, Opened, ReadProgress};
use crate::item::BlockBody;
use crate::{BlockSettings, BlockSize, Item, ValueOrigin, ValueSource};

const DEFAULT_SIZE: u64 = 1 << 20;
/// The most memory that is set aside for a block before its bytes have come.
const MAX_RESERVED: usize = 64 << 20;

struct Blocks {
    name: String,
    stream: RecordStream,
    settings: BlockSettings,
    /// `None` until it has been read.
    header: Option<Bytes>,
    separator: RecordSeparator,
    size: usize,
    limit: BlockLimit,
    progress: ReadProgress,
    count: u64,
}

pub(super) fn open(
    sources: &[ValueSource],
    settings: &BlockSettings,
    remote: bool,
) -> Result<(ItemStream, ReadProgress), String> {
    let [ValueSource { origin: ValueOrigin::File(path), .. }] = sources else {
        return Err("--pipe reads standard input or one file, and takes no other values".into());
    };
    let limit = BlockLimit { remote };
    let size = match settings.size {
        None => DEFAULT_SIZE,
        Some(BlockSize::Bytes(size)) if size > limit.bytes() => return Err(limit.refuse("--block")),
        Some(BlockSize::Bytes(size)) => size,
        Some(BlockSize::PerSlot(_)) => return Err("a negative --block needs --pipepart".into()),
    };
    let separator = RecordSeparator::new(settings);
    if separator.len() == 0 && (settings.records.is_some() || settings.lines_per_record > 1) {
        return Err("records cannot be counted while --recstart and --recend are both empty".into());
    }
    let Opened { name, file, size: file_size } = Opened::new(path)?;
    let progress = ReadProgress::of(file_size);
    let blocks = Blocks {
        name,
        stream: RecordStream::new(file),
        settings: settings.clone(),
        header: None,
        separator,
        size: size as usize,
        limit,
        progress: progress.clone(),
        count: 0,
    };
    Ok((Box::new(blocks), progress))
}

impl Blocks {
    fn read(&mut self) -> io::Result<Option<Item>> {
        let header = match self.header.clone() {
            Some(header) => header,
            None => self.header.insert(self.stream.take_header(&self.settings.header)?).clone(),
        };
        let len = match self.settings.records {
            Some(records) => {
                self.length_of(records.saturating_mul(self.settings.lines_per_record))?
            }
            None => self.length_within_size()?,
        };
        if len == 0 {
            return Ok(None);
        }
        self.check(header.len() + len)?;
        self.progress.add(len);
        self.count += 1;
        // A small block gets memory of its own, or it could keep a large buffer alive.
        let body = self.stream.buffer.split_to(len);
        let body = if len < self.size / 2 { Bytes::copy_from_slice(&body) } else { body.freeze() };
        Ok(Some(Item::of_block(self.count, header, BlockBody::Bytes(body))))
    }

    /// The length of as many records as fit in a block, or else of one.
    fn length_within_size(&mut self) -> io::Result<usize> {
        let missing = self.size.saturating_sub(self.stream.buffer.len());
        self.stream.buffer.reserve(missing.min(MAX_RESERVED));
        self.stream.fill(self.size)?;
        let window = &self.stream.buffer[..self.size.min(self.stream.buffer.len())];
        let end = match self.settings.lines_per_record {
            1 if window.len() < self.size => Some(window.len()),
            1 => self.separator.last_boundary(window),
            lines => self.boundaries(window).skip(lines - 1).step_by(lines).last(),
        };
        end.map_or_else(|| self.length_of(self.settings.lines_per_record), Ok)
    }

    fn boundaries(&self, bytes: &[u8]) -> impl Iterator<Item = usize> {
        let first = self.separator.find(bytes, 0);
        std::iter::successors(first, |at| self.separator.find(bytes, at + self.separator.len()))
            .map(|at| self.separator.boundary(at))
            .filter(|&boundary| boundary > 0)
    }

    /// Reads up to the `count`th boundary between records, or to the end, and gives that length.
    fn length_of(&mut self, mut count: usize) -> io::Result<usize> {
        let mut from = 0;
        loop {
            while let Some(at) = self.separator.find(&self.stream.buffer, from) {
                from = at + self.separator.len();
                let boundary = self.separator.boundary(at);
                count -= usize::from(boundary > 0);
                if count == 0 {
                    return Ok(boundary);
                }
            }
            // The buffer may end with the start of a separator.
            from = from.max((self.stream.buffer.len() + 1).saturating_sub(self.separator.len()));
            self.check(from)?;
            if !self.stream.read_more(usize::MAX)? {
                return Ok(self.stream.buffer.len());
            }
        }
    }

    fn check(&self, len: usize) -> io::Result<()> {
        if len as u64 > self.limit.bytes() {
            let what = format!("block {}, with its records whole,", self.count + 1);
            return Err(io::Error::other(self.limit.refuse(&what)));
        }
        Ok(())
    }
}

impl Iterator for Blocks {
    type Item = Result<Item, String>;

    fn next(&mut self) -> Option<Self::Item> {
        self.read().map_err(|cause| format!("{}: {cause}", self.name)).transpose()
    }
}
