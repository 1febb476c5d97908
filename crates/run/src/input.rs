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

use std::fs::File;
use std::io;
use std::os::fd::AsFd;
use std::path::Path;
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};

pub(crate) use self::opening::{InputShape, Opening};
pub(crate) use self::parts::load as load_parts;
use crate::Item;

/// Items in order. Nothing is read after an error.
pub(crate) type ItemStream = Box<dyn Iterator<Item = Result<Item, String>> + Send>;

/// One value, or the columns of one line, or those of one line from each source.
type ValueRow = Vec<Vec<u8>>;
type Rows = Box<dyn Iterator<Item = Result<ValueRow, String>> + Send>;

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
