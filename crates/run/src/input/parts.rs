//! `--pipepart`: cutting files into ranges of whole records, reading only near each cut.

use std::ffi::OsStr;
use std::fs::File;
use std::io::{self, Seek, SeekFrom};
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::FileExt;
use std::path::Path;

use spadger_exec::StdinPiece;

use super::records::{BlockLimit, RecordSeparator, RecordStream};
use super::spool::ItemSpool;
use super::{ItemStream, Opened};
use crate::item::BlockBody;
use crate::{BlockSettings, BlockSize, Item, ValueSource};

/// Without `--block`, as in GNU parallel. More parts end more evenly, and take more processes.
const DEFAULT_PARTS_PER_SLOT: u64 = 10;
/// The most that this default comes to on a fleet, well within the limit for a block.
const MAX_DEFAULT_REMOTE_SIZE: u64 = 4 << 20;
/// How much is read at once in search of a record's end.
const SEARCH: usize = 16 << 10;

struct Cutter<'a> {
    settings: &'a BlockSettings,
    separator: RecordSeparator,
    slots: u64,
    remote: bool,
    parts: ItemSpool,
}

/// Finds every part now, so that one over the limit is refused before anything runs.
pub(super) fn open(
    sources: &[ValueSource],
    settings: &BlockSettings,
    slots: u64,
    remote: bool,
) -> Result<ItemStream, String> {
    let separator = RecordSeparator::new(settings);
    let mut cutter = Cutter { settings, separator, slots, remote, parts: ItemSpool::new() };
    for source in sources {
        let path = source.path().ok_or("--pipepart reads files, and takes no other values")?;
        let Opened { name, file, .. } = Opened::new(path)?;
        cutter.cut(path, file).map_err(|cause| match cause.kind() {
            io::ErrorKind::NotSeekable => {
                format!("--pipepart needs a file, and {name} is a stream: give -a FILE, or --pipe")
            }
            _ => format!("{name}: {cause}"),
        })?;
    }
    cutter.parts.into_items()
}

/// Reads each part as its turn comes, for workers that do not have the file.
pub(crate) fn load(items: ItemStream) -> ItemStream {
    Box::new(items.map(|item| {
        let mut item = item?;
        if let Some(block) = &mut item.block
            && let BlockBody::File(path, range) = &block.body
        {
            let read = StdinPiece::read_file(OsStr::from_bytes(path).as_ref(), range.clone());
            block.body = BlockBody::Bytes(read.map_err(|cause| cause.to_string())?.into());
        }
        Ok(item)
    }))
}

impl Cutter<'_> {
    fn cut(&mut self, path: &Path, mut file: File) -> io::Result<()> {
        if file.metadata()?.is_dir() {
            return Err(io::ErrorKind::IsADirectory.into());
        }
        // Unlike the metadata, this gives a block device's length too.
        let len = file.seek(SeekFrom::End(0))?;
        file.rewind()?;
        let header = RecordStream::new(file.try_clone()?).take_header(&self.settings.header)?;
        let size = self.size(len);
        let limit = BlockLimit { remote: true };

        let mut start = header.len() as u64;
        while start < len {
            let end = self.boundary_after(&file, start.saturating_add(size), len)?;
            let number = self.parts.len() + 1;
            let body = BlockBody::File(path.as_os_str().as_bytes().to_vec(), start..end);
            let item = Item::of_block(number, header.clone(), body);
            if self.remote && item.block_len > limit.bytes() {
                let what = format!("block {number}, of {} bytes,", item.block_len);
                return Err(io::Error::other(limit.refuse(&what) + ": give a smaller --block"));
            }
            self.parts.push(&item).map_err(io::Error::other)?;
            start = end;
        }
        Ok(())
    }

    /// The least size of a part of a file of `len` bytes.
    fn size(&self, len: u64) -> u64 {
        let share = |per_slot: u64| 1 + len / per_slot.saturating_mul(self.slots);
        match self.settings.size {
            Some(BlockSize::Bytes(size)) => size,
            Some(BlockSize::PerSlot(per_slot)) => share(per_slot),
            None if self.remote => share(DEFAULT_PARTS_PER_SLOT).min(MAX_DEFAULT_REMOTE_SIZE),
            None => share(DEFAULT_PARTS_PER_SLOT),
        }
    }

    /// The boundary in the first separator that starts at `from` or later, or else `len`.
    fn boundary_after(&self, file: &File, mut from: u64, len: u64) -> io::Result<u64> {
        let mut window = Vec::new();
        while from < len {
            window.resize((len - from).min((SEARCH + self.separator.len()) as u64) as usize, 0);
            file.read_exact_at(&mut window, from)?;
            if let Some(at) = self.separator.find(&window, 0) {
                return Ok(from + self.separator.boundary(at) as u64);
            }
            from += SEARCH as u64;
        }
        Ok(len)
    }
}
