//! One task's worth of input.

use std::ffi::OsStr;
use std::ops::Range;
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::MetadataExt;
use std::path::Path;

use bytes::Bytes;
use serde::{Deserialize, Serialize};
use spadger_wire::Digest;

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
    pub(crate) body: BlockBody,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub(crate) enum BlockBody {
    Bytes(Bytes),
    /// A range of the file with this path, which has not been read.
    File(Vec<u8>, Range<u64>),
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

    pub(crate) fn of_block(number: u64, header: Bytes, body: BlockBody) -> Self {
        let body_len = match &body {
            BlockBody::Bytes(bytes) => bytes.len() as u64,
            BlockBody::File(_, range) => range.end - range.start,
        };
        let block_len = header.len() as u64 + body_len;
        let block = Some(Box::new(Block { header, body }));
        Self { block, block_len, ..Self::new(number, Vec::new()) }
    }

    /// Fills in `block_hash`. A part of a file is not read, and is known by its file's date.
    pub(crate) fn hash_block(mut self) -> Self {
        self.block_hash = self.block.as_deref().map(|Block { header, body }| match body {
            BlockBody::Bytes(body) => Digest::short([&header[..], body]),
            BlockBody::File(path, range) => {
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
            Some(Block { header, body: BlockBody::Bytes(body) }) => header.len() + body.len() + 256,
            _ => 0,
        };
        row_size(&self.values) + block
    }
}

/// Roughly the memory that `row` takes.
pub(crate) fn row_size(row: &[Vec<u8>]) -> usize {
    row.iter().map(|value| value.len() + 48).sum::<usize>() + 48
}
