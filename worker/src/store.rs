//! Where the blobs that a worker has fetched are kept.

use std::fmt::Debug;

use spadger_core::TenantId;
use spadger_wire::{BlobId, Payload};

/// Keeps blobs for an [`Executor`](crate::Executor) to find. The worker decides which.
pub trait Store: Debug {
    /// Adds a blob's next chunk. [`Store::poll`] then gives [`StoreEvent::Stored`] or a failure.
    /// The last chunk is stored only if the whole blob matches its hash.
    fn append(&mut self, key: BlobKey, chunk: Payload);

    /// Drops a blob, or what there is of it. Nothing more is said of it, unless it is added anew.
    fn remove(&mut self, key: BlobKey);

    /// The next thing that has happened.
    fn poll(&mut self) -> Option<(BlobKey, StoreEvent)>;

    /// What has gone wrong with the worker's disk since the last call, if anything that no event tells of.
    fn take_trouble(&mut self) -> Option<String> {
        None
    }
}

/// Names a blob in a worker. No tenant can name another's, even with its hash.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct BlobKey {
    /// Whose it is.
    pub tenant: TenantId,
    /// Its content.
    pub id: BlobId,
}

/// What has happened to a blob.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum StoreEvent {
    /// One more chunk is safe.
    Stored,
    /// The disk has no room for it, as this says. Removing other blobs may help.
    NoSpace(String),
    /// It cannot be stored, for this cause.
    Failed(String),
    /// Its chunks do not match its hash.
    Mismatch,
    /// It was whole, but has been altered since, or its space is needed.
    GivenUp,
}
