//! Large answers that stay on their workers.
//!
//! A *value* is a blob that a task has made. Its *holder* is the worker that ran that task. Hashing it
//! would cost more than many tasks do, so its id has its name in place of a hash. The name starts
//! with sixteen zeros, which no hash can be made to do.

use serde::{Deserialize, Serialize};
use spadger_core::NodeId;

use crate::BlobId;

const MARK: [u8; 16] = [0; 16];

/// Which value a blob is.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct ValueName {
    /// The worker that has made it.
    pub holder: NodeId,
    /// Tells that worker's values apart.
    pub serial: u64,
}

/// What a client wants done with some of its values.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum ValueOrder {
    /// Keep them for another lease.
    Renew,
    /// Remove them, and any copies.
    Free,
}

impl ValueName {
    /// The id of the value that has this name, and so many bytes.
    pub fn id(self, len: u64) -> BlobId {
        let hash = [&MARK[..], &self.holder.0.to_be_bytes(), &self.serial.to_be_bytes()].concat();
        BlobId { hash: hash.try_into().expect("the parts have 32 bytes"), len }
    }
}

impl BlobId {
    /// Its name, if it is a value.
    #[inline]
    pub fn value(self) -> Option<ValueName> {
        let (&[holder, serial], _) = self.hash.strip_prefix(&MARK)?.as_chunks() else {
            return None;
        };
        let (holder, serial) = (u64::from_be_bytes(holder), u64::from_be_bytes(serial));
        Some(ValueName { holder: NodeId(holder), serial })
    }
}
