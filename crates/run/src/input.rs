//! The input, as items: one task's worth each.
//!
//! Values pass through these steps. A source gives [`lines`], and each of those is a row of a
//! [`table`]. The sources' rows are [`combine`]d, and one or a [`batch`] of them is an item.
//! A stream is instead cut into [`blocks`], or a file into [`parts`].

mod batch;
mod blocks;
mod combine;
mod lines;
mod opening;
mod parts;
pub(crate) mod read_ahead;
mod records;
pub(crate) mod spool;
mod table;

use std::ffi::OsStr;
use std::fs::File;
use std::io;
use std::ops::Range;
use std::os::fd::AsFd;
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};

use bytes::Bytes;
use serde::{Deserialize, Serialize};
use spadger_wire::Digest;

pub(crate) use self::opening::Opening;
pub(crate) use self::parts::load as load_parts;

/// Where values come from.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Source {
    /// What it reads.
    pub origin: Origin,
    /// Whether it moves in step with the source before it, as after `:::+`.
    pub linked: bool,
}

/// What a source reads.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Origin {
    /// The command line.
    Values(Vec<Vec<u8>>),
    /// A file, or standard input for `-`.
    File(PathBuf),
}

/// One task's worth of input.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Item {
    /// Its place in the input, from 1.
    pub number: u64,
    /// What its replacement strings stand for.
    pub values: Vec<Vec<u8>>,
    /// What `{%}` stands for. It is 1 until its task is submitted.
    pub(crate) slot: u32,
    /// Its standard input, until its task is submitted.
    pub(crate) block: Option<Box<Block>>,
    /// The length of that.
    pub(crate) block_len: u64,
    /// What tells that from other input of its length, if the run can be resumed.
    pub(crate) block_hash: Option<u64>,
    /// The number under which the job log has it as a failure, if that is another.
    pub(crate) failed_as: Option<u64>,
    /// Why it has nowhere to save its results, and so is not run.
    pub(crate) refusal: Option<Box<str>>,
}

/// Records for one command to read.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub(crate) struct Block {
    pub(crate) header: Bytes,
    pub(crate) body: Body,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub(crate) enum Body {
    Bytes(Bytes),
    /// A range of the file with this path, which has not been read.
    File(Vec<u8>, Range<u64>),
}

/// Items in order. Nothing is read after an error.
pub(crate) type Items = Box<dyn Iterator<Item = Result<Item, String>> + Send>;

/// One value, or the columns of one line, or those of one line from each source.
type Row = Vec<Vec<u8>>;
type Rows = Box<dyn Iterator<Item = Result<Row, String>> + Send>;

/// How much of the first source has been read, where its size is known.
#[derive(Clone, Debug, Default)]
pub(crate) struct ReadProgress {
    read: Arc<AtomicU64>,
    size: Option<u64>,
}

/// A file that is open for reading.
struct Opened {
    /// What errors call it.
    name: String,
    file: File,
    /// Unless it is a pipe or the like.
    size: Option<u64>,
}

impl Source {
    /// A file that is not linked.
    pub fn file(path: impl Into<PathBuf>) -> Self {
        Self { origin: Origin::File(path.into()), linked: false }
    }

    /// The file that it reads, if any.
    pub(crate) fn path(&self) -> Option<&Path> {
        let Origin::File(path) = &self.origin else { return None };
        Some(if path == Path::new("-") { Path::new("/dev/stdin") } else { path })
    }
}

impl Item {
    /// An item of values.
    pub fn new(number: u64, values: Vec<Vec<u8>>) -> Self {
        Self {
            number,
            values,
            slot: 1,
            block: None,
            block_len: 0,
            block_hash: None,
            failed_as: None,
            refusal: None,
        }
    }

    fn of_block(number: u64, header: Bytes, body: Body) -> Self {
        let body_len = match &body {
            Body::Bytes(bytes) => bytes.len() as u64,
            Body::File(_, range) => range.end - range.start,
        };
        let block_len = header.len() as u64 + body_len;
        let block = Some(Box::new(Block { header, body }));
        Self { block, block_len, ..Self::new(number, Vec::new()) }
    }

    /// Fills in `block_hash`. A part of a file is not read, and is known by its file's date.
    pub(crate) fn hash_block(mut self) -> Self {
        self.block_hash = self.block.as_deref().map(|Block { header, body }| match body {
            Body::Bytes(body) => Digest::short([&header[..], body]),
            Body::File(path, range) => {
                let file = Path::new(OsStr::from_bytes(path)).metadata();
                let (secs, nanos) = file.map_or((0, 0), |file| (file.mtime(), file.mtime_nsec()));
                Digest::short([format!("{range:?} {secs}.{nanos}").as_bytes()])
            }
        });
        self
    }

    /// Roughly the memory that it takes.
    pub(crate) fn size(&self) -> usize {
        let block = match self.block.as_deref() {
            Some(Block { header, body: Body::Bytes(body) }) => header.len() + body.len() + 256,
            _ => 0,
        };
        row_size(&self.values) + block
    }
}

/// Roughly the memory that `row` takes.
fn row_size(row: &[Vec<u8>]) -> usize {
    row.iter().map(|value| value.len() + 48).sum::<usize>() + 48
}

impl ReadProgress {
    fn of(size: Option<u64>) -> Self {
        Self { size, ..Self::default() }
    }

    /// Only the thread that reads calls this.
    fn add(&self, bytes: usize) {
        self.read.store(self.read.load(Ordering::Relaxed) + bytes as u64, Ordering::Relaxed);
    }

    /// The share of the input that has been read, roughly.
    pub(crate) fn share(&self) -> Option<f64> {
        let read = Some(self.read.load(Ordering::Relaxed)).filter(|&read| read > 0)?;
        Some((read as f64 / self.size? as f64).min(1.0))
    }
}

impl Opened {
    /// Opens `path`, or standard input for `-`.
    fn new(path: &Path) -> Result<Self, String> {
        let (name, file) = match path.to_str() {
            Some("-") => {
                ("standard input".into(), io::stdin().as_fd().try_clone_to_owned().map(File::from))
            }
            _ => (path.display().to_string(), File::open(path)),
        };
        let opened = file.and_then(|file| Ok((file.metadata()?, file)));
        let (metadata, file) = opened.map_err(|cause| format!("cannot read {name}: {cause}"))?;
        Ok(Self { name, file, size: metadata.is_file().then_some(metadata.len()) })
    }
}
