//! A run whose tasks are stored, and whose outcomes are looked at later.
//!
//! The keeper is given finished tasks. What `run` needs to show their outcomes goes along, in bytes that
//! the keeper does not read: the command line with the job, and its item with each task.

mod packer;
mod replay;

use std::time::SystemTime;

use bytes::Bytes;
use serde::{Deserialize, Serialize};
use spadger_keeper::calls;

pub use self::packer::Packer;
pub use self::replay::{Replay, Showing};
use crate::Item;
use crate::input::InputShape;

/// How a job's results are to be shown. This is part of a store's format.
#[derive(Serialize, Deserialize)]
struct Presentation {
    /// The command line, up to its lists of values. Flags keep their meaning, so any later release can read it.
    words: Vec<Vec<u8>>,
    /// How many sources there were.
    sources: usize,
    shape: InputShape,
    /// By the submitter's clock.
    stored_at: SystemTime,
}

/// What is kept of an item. This is part of a store's format.
#[derive(Default, Serialize, Deserialize)]
struct StoredItem {
    values: Vec<Vec<u8>>,
    block_len: u64,
    block_hash: Option<u64>,
}

impl StoredItem {
    /// Values that are too long to keep are cut short. Their task has them whole.
    fn encode(Item { mut values, block_len, block_hash, .. }: Item) -> Bytes {
        let mut room = calls::LONGEST - 64;
        values.retain_mut(|value| {
            let Some(left) = room.checked_sub(4) else { return false };
            value.truncate(left);
            room = left - value.len();
            true
        });
        calls::encode(&Self { values, block_len, block_hash })
    }

    /// The item of the task that has this `number`.
    fn decode(bytes: &[u8], number: u64) -> Item {
        let Self { values, block_len, block_hash } = calls::decode(bytes).unwrap_or_default();
        Item { block_len, block_hash, ..Item::new(number, values) }
    }
}
