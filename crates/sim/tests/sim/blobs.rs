//! Blobs for the fault trials, and a store that checks what a worker gives it.
//!
//! A blob has a number, which stands for its hash. Each byte of a chunk is that number plus the
//! chunk's index.

use std::cell::RefCell;
use std::collections::{BTreeMap, VecDeque};
use std::rc::Rc;

use spadger_wire::{BlobId, Class, Payload, limits};
use spadger_worker::{BlobKey, Store, StoreEvent};

use crate::audit::Shared;

/// Any two blobs fit, and few more of the large ones, so that workers evict.
pub(crate) const CACHE_SIZE: u64 = 5 * limits::CHUNK as u64;
/// How many blobs there are. The last is one that clients cannot read.
pub(crate) const BLOBS: u8 = 12;

pub(crate) fn blob(number: u8) -> BlobId {
    let len = if number < 3 { 2 * limits::CHUNK as u64 + 1 } else { u64::from(number - 3) * 10 };
    BlobId { hash: [number; 32], len }
}

pub(crate) fn chunk(blob: BlobId, index: u32) -> Result<Vec<u8>, String> {
    match blob.hash[0] {
        number if number == BLOBS - 1 => Err("it cannot be read".into()),
        number => Ok(vec![number + index as u8; blob.len_of(index) as usize]),
    }
}

pub(crate) fn is_unreadable(class: &Class) -> bool {
    class.data.iter().any(|data| data.ids().any(|id| id == blob(BLOBS - 1)))
}

/// How many chunks a worker has of each blob.
#[derive(Clone, Debug, Default)]
pub(crate) struct Disk(Rc<RefCell<BTreeMap<BlobKey, u32>>>);

impl Disk {
    pub(crate) fn has_blobs_of(&self, class: &Class) -> bool {
        let is_whole = |key: BlobKey| self.0.borrow().get(&key) == Some(&key.id.chunks());
        class
            .data
            .iter()
            .all(|data| data.ids().all(|id| is_whole(BlobKey { tenant: data.tenant, id })))
    }
}

pub(crate) struct CheckedStore {
    pub(crate) audit: Shared,
    pub(crate) disk: Disk,
    pub(crate) stored: VecDeque<BlobKey>,
}

impl Store for CheckedStore {
    fn append(&mut self, key: BlobKey, bytes: Payload) {
        let mut disk = self.disk.0.borrow_mut();
        let chunks = disk.entry(key).or_default();
        if *chunks == key.id.chunks() || chunk(key.id, *chunks).as_deref() != Ok(&bytes) {
            self.audit.borrow_mut().findings.push(format!("{key:?} has a wrong chunk {chunks}"));
        }
        *chunks += 1;
        if disk.keys().map(|key| key.id.len).sum::<u64>() > CACHE_SIZE {
            self.audit.borrow_mut().findings.push("a cache is over its bound".into());
        }
        self.stored.push_back(key);
    }

    fn remove(&mut self, key: BlobKey) {
        self.disk.0.borrow_mut().remove(&key);
        self.stored.retain(|&other| other != key);
    }

    fn poll(&mut self) -> Option<(BlobKey, StoreEvent)> {
        Some((self.stored.pop_front()?, StoreEvent::Stored))
    }
}

impl std::fmt::Debug for CheckedStore {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        self.disk.fmt(f)
    }
}
