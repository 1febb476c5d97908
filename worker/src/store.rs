//! Where a worker keeps the blobs that it has fetched, and the values that its tasks have made.

use std::fmt::Debug;

use spadger_core::TenantId;
use spadger_wire::{BlobId, DataOwner, Payload};

/// Keeps blobs for an [`Executor`](crate::Executor) to find. The worker decides which.
pub trait Store: Debug {
    /// Adds a blob's next chunk. [`Store::poll`] then gives [`StoreEvent::Stored`] or a failure.
    /// The last chunk is stored only if the whole blob matches its hash, or is a value.
    fn append(&mut self, key: BlobKey, chunk: Payload);

    /// Drops a blob, or what there is of it. Nothing more is said of it, unless it is added anew.
    fn remove(&mut self, key: BlobKey);

    /// Begins to look for a value among those of this host's other workers, and returns whether it
    /// does. [`Store::poll`] then gives [`StoreEvent::Found`] or [`StoreEvent::NotFound`].
    fn look_nearby(&mut self, _key: BlobKey) -> bool {
        false
    }

    /// Begins to read a chunk of a whole blob. [`Store::poll`] then gives [`StoreEvent::Read`].
    fn read(&mut self, key: BlobKey, index: u32, number: u64);

    /// Says how many more bytes of values the executor may keep. Any other answer goes to its client.
    fn set_room(&mut self, bytes: u64);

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
    /// It is a value that a task of this client's has made. This comes before that task's ending.
    Kept(DataOwner),
    /// Another worker of this host has it, and now so has this.
    Found,
    /// It has to be fetched.
    NotFound,
    /// The chunk that was asked for under this number, unless it cannot be read. This comes even
    /// after the blob has been removed.
    Read(u64, Option<Payload>),
}
