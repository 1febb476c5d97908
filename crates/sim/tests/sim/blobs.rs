//! Blobs for the fault trials, and a store that checks what a worker gives it.
//!
//! A blob has a number, which stands for its hash. Each byte of a chunk is that number plus the
//! chunk's index. A chunk of a value starts with its task's tag and its own index.

use std::cell::RefCell;
use std::collections::{BTreeMap, VecDeque};
use std::rc::Rc;

use spadger_core::{NodeId, TenantId};
use spadger_wire::{BlobId, Class, DataOwner, NamedBlob, Payload, ValueName, limits};
use spadger_worker::{BlobKey, Store, StoreEvent};

use crate::audit::Shared;

/// Any two blobs fit, and few more of the large ones, so that workers evict.
pub(crate) const CACHE_SIZE: u64 = 5 * limits::CHUNK as u64;
/// How many blobs there are. The last is one that clients cannot read.
pub(crate) const BLOBS: u8 = 12;

pub(crate) fn blob(number: u8) -> BlobId {
    let len = if number < 3 { 2 * limits::CHUNK as u64 + 1 } else { u64::from(number - 3) * 10 };
    // A hash of zeros would be a value's name.
    BlobId { hash: std::array::from_fn(|at| if at == 0 { number } else { 0xff }), len }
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

/// A chunk of the answer of the task with this tag, which has the length of `id`.
pub(crate) fn value_chunk(tag: u64, id: BlobId, index: u32) -> Vec<u8> {
    let mut bytes = vec![0; id.len_of(index) as usize];
    bytes[..8].copy_from_slice(&tag.to_le_bytes());
    bytes[8] = index as u8;
    bytes
}

/// What a worker has stored.
#[derive(Clone, Debug, Default)]
pub(crate) struct Disk(Rc<RefCell<Contents>>);

#[derive(Debug, Default)]
struct Contents {
    blobs: BTreeMap<BlobKey, Stored>,
    events: VecDeque<(BlobKey, StoreEvent)>,
    holder: Option<NodeId>,
    made: u64,
    room: u64,
}

#[derive(Debug, Default)]
struct Stored {
    chunks: u32,
    /// The task whose answer it is, if it is a value.
    tag: Option<u64>,
    is_made_here: bool,
}

impl Disk {
    pub(crate) fn set_holder(&self, id: NodeId) {
        self.0.borrow_mut().holder = Some(id);
    }

    /// Whether each is whole, and each value is the answer of the task that its name gives.
    pub(crate) fn has_blobs_of(&self, class: &Class) -> bool {
        let (Some(data), contents) = (&class.data, self.0.borrow()) else { return true };
        data.blobs.iter().all(|NamedBlob { name, id, .. }| {
            let tag = name[..].try_into().ok().map(u64::from_le_bytes);
            let stored = contents.blobs.get(&BlobKey { tenant: data.tenant, id: *id });
            stored.is_some_and(|stored| (stored.chunks, stored.tag) == (id.chunks(), tag))
        })
    }

    /// Keeps the answer of the task with this tag, if there is room.
    pub(crate) fn keep(
        &self,
        tag: u64,
        len: u64,
        (tenant, owner): (TenantId, DataOwner),
    ) -> Option<BlobId> {
        let contents = &mut *self.0.borrow_mut();
        contents.room = contents.room.checked_sub(len)?;
        contents.made += 1;
        let id = ValueName { holder: contents.holder.unwrap(), serial: contents.made }.id(len);
        let key = BlobKey { tenant, id };
        contents
            .blobs
            .insert(key, Stored { chunks: id.chunks(), tag: Some(tag), is_made_here: true });
        contents.events.push_back((key, StoreEvent::Kept(owner)));
        Some(id)
    }

    pub(crate) fn has_events(&self) -> bool {
        !self.0.borrow().events.is_empty()
    }

    /// The values here, and whether each was made here.
    pub(crate) fn values(&self) -> Vec<(BlobId, bool)> {
        let blobs = &self.0.borrow().blobs;
        let values = blobs.iter().filter(|(key, _)| key.id.value().is_some());
        values.map(|(key, stored)| (key.id, stored.is_made_here)).collect()
    }
}

pub(crate) struct CheckedStore {
    pub(crate) audit: Shared,
    pub(crate) disk: Disk,
}

impl Store for CheckedStore {
    fn append(&mut self, key: BlobKey, bytes: Payload) {
        let Contents { blobs, events, .. } = &mut *self.disk.0.borrow_mut();
        let Stored { chunks, tag, .. } = blobs.entry(key).or_default();
        let expected = match bytes.first_chunk().filter(|_| key.id.value().is_some()) {
            _ if *chunks == key.id.chunks() => None,
            Some(start) if bytes.len() > 8 => {
                Some(value_chunk(*tag.get_or_insert(u64::from_le_bytes(*start)), key.id, *chunks))
            }
            _ => chunk(key.id, *chunks).ok(),
        };
        if expected.as_deref() != Some(&bytes) {
            self.audit.borrow_mut().findings.push(format!("{key:?} has a wrong chunk {chunks}"));
        }
        *chunks += 1;
        // Values that are made while others are in use may take it past its bound for a while.
        let has_values = blobs.keys().any(|key| key.id.value().is_some());
        let bound = CACHE_SIZE + if has_values { CACHE_SIZE / 4 * 3 } else { 0 };
        if blobs.keys().map(|key| key.id.len).sum::<u64>() > bound {
            self.audit.borrow_mut().findings.push("a cache is over its bound".into());
        }
        events.push_back((key, StoreEvent::Stored));
    }

    fn remove(&mut self, key: BlobKey) {
        let Contents { blobs, events, .. } = &mut *self.disk.0.borrow_mut();
        blobs.remove(&key);
        events.retain(|(other, event)| *other != key || matches!(event, StoreEvent::Read(..)));
    }

    fn read(&mut self, key: BlobKey, index: u32, number: u64) {
        let Contents { blobs, events, .. } = &mut *self.disk.0.borrow_mut();
        let bytes = blobs[&key].tag.map(|tag| value_chunk(tag, key.id, index).into());
        events.push_back((key, StoreEvent::Read(number, bytes)));
    }

    fn set_room(&mut self, bytes: u64) {
        self.disk.0.borrow_mut().room = bytes;
    }

    fn poll(&mut self) -> Option<(BlobKey, StoreEvent)> {
        self.disk.0.borrow_mut().events.pop_front()
    }
}

impl std::fmt::Debug for CheckedStore {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        self.disk.fmt(f)
    }
}
