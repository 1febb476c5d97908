//! Which blobs a worker has, or has begun to fetch, within a bound on their size.

use std::collections::{BTreeMap, BTreeSet};

use spadger_core::{Span, Time};
use spadger_wire::{DataOwner, Payload};

use crate::download::{BlobOrigin, Download};
use crate::leases::Leases;
use crate::{BlobKey, Store};

/// The most blobs, however small. Each takes memory, a file, and perhaps a mapping.
const MOST_BLOBS: usize = 1 << 14;

#[derive(Debug)]
pub(crate) struct Cache {
    pub(crate) store: Box<dyn Store>,
    pub(crate) leases: Leases,
    capacity: u64,
    /// A blob counts in full from its first chunk on.
    used: u64,
    entries: BTreeMap<BlobKey, CacheEntry>,
    /// The least recently used first.
    by_use: BTreeMap<u64, BlobKey>,
    uses: u64,
}

#[derive(Debug)]
struct CacheEntry {
    last_use: u64,
    /// `None` once the blob is whole.
    download: Option<Download>,
}

impl Cache {
    pub(crate) fn new(store: Box<dyn Store>, capacity: u64, keep_for: Span) -> Self {
        Self {
            store,
            leases: Leases::new(keep_for),
            capacity,
            used: 0,
            entries: BTreeMap::new(),
            by_use: BTreeMap::new(),
            uses: 0,
        }
    }

    pub(crate) fn capacity(&self) -> u64 {
        self.capacity
    }

    pub(crate) fn used(&self) -> u64 {
        self.used
    }

    /// How many more bytes of values may be pinned, within so many quarters of it.
    pub(crate) fn room_for_values(&self, quarters: usize) -> u64 {
        let (count, bytes) = self.leases.pinned();
        let room = (self.capacity / 4 * quarters as u64).saturating_sub(bytes);
        if count < MOST_BLOBS / 4 * quarters { room } else { 0 }
    }

    /// How many bytes of pinned values would have to go, for these blobs to fit.
    pub(crate) fn shortfall(&self, keys: &BTreeSet<BlobKey>) -> u64 {
        let unpinned = keys.iter().filter(|key| !self.leases.is_pinned(key));
        let bytes = self.leases.pinned().1 + unpinned.map(|key| key.id.len).sum::<u64>();
        bytes.saturating_sub(self.capacity)
    }

    pub(crate) fn contains(&self, key: BlobKey) -> bool {
        self.entries.contains_key(&key)
    }

    pub(crate) fn is_whole(&self, key: BlobKey) -> bool {
        self.entries.get(&key).is_some_and(|entry| entry.download.is_none())
    }

    pub(crate) fn download(&mut self, key: BlobKey) -> Option<&mut Download> {
        self.entries.get_mut(&key)?.download.as_mut()
    }

    pub(crate) fn downloads(&mut self) -> impl Iterator<Item = &mut Download> {
        self.entries.values_mut().filter_map(|entry| entry.download.as_mut())
    }

    /// Makes a blob the last to be evicted.
    pub(crate) fn touch(&mut self, key: BlobKey) {
        if let Some(entry) = self.entries.get_mut(&key) {
            self.uses += 1;
            self.by_use.remove(&std::mem::replace(&mut entry.last_use, self.uses));
            self.by_use.insert(self.uses, key);
        }
    }

    /// Whether the blobs could be added without evicting any.
    pub(crate) fn has_room_for(&self, keys: &BTreeSet<BlobKey>) -> bool {
        let new = keys.iter().filter(|key| !self.entries.contains_key(key));
        self.entries.len() + new.clone().count() <= MOST_BLOBS
            && self.used + new.map(|key| key.id.len).sum::<u64>() <= self.capacity
    }

    /// Sets room aside for a blob, unless it has some.
    pub(crate) fn add(&mut self, key: BlobKey) {
        self.entries.entry(key).or_insert_with(|| {
            self.used += key.id.len;
            let mut download = Download::default();
            download.is_looking_nearby = key.id.value().is_some() && self.store.look_nearby(key);
            CacheEntry { last_use: 0, download: Some(download) }
        });
        self.touch(key);
    }

    /// Counts a blob that the store has whole, though no chunk of it was fetched.
    pub(crate) fn add_whole(&mut self, key: BlobKey) {
        let entry = self.entries.entry(key).or_insert_with(|| {
            self.used += key.id.len;
            CacheEntry { last_use: 0, download: None }
        });
        entry.download = None;
        self.touch(key);
    }

    /// Counts and pins a value that a task has made. It may take the cache past its bound for a while.
    pub(crate) fn add_value(&mut self, now: Time, key: BlobKey, owner: DataOwner) {
        self.add_whole(key);
        self.leases.grant(now, key, owner);
    }

    /// Removes the least recently used blob that is neither pinned nor `needed`, and returns its length.
    pub(crate) fn evict(&mut self, needed: impl Fn(&BlobKey) -> bool) -> Option<u64> {
        let key = *self.by_use.values().find(|key| !self.leases.is_pinned(key) && !needed(key))?;
        tracing::debug!(blob = ?key.id, "evicting");
        self.remove(key);
        Some(key.id.len)
    }

    /// Returns where it was being fetched from, if anywhere.
    pub(crate) fn remove(&mut self, key: BlobKey) -> Option<BlobOrigin> {
        let entry = self.entries.remove(&key)?;
        self.by_use.remove(&entry.last_use);
        self.used -= key.id.len;
        self.leases.end(key);
        self.store.remove(key);
        entry.download?.origin()
    }

    /// Takes the answer to a download's request, and stores the chunks that are now in order.
    pub(crate) fn receive(&mut self, key: BlobKey, number: u64, chunk: Payload) {
        let download = self.entries.get_mut(&key).and_then(|entry| entry.download.as_mut());
        let Some(download) = download else { return };
        download.receive(number, chunk);
        while let Some(chunk) = download.next_in_order() {
            self.store.append(key, chunk);
        }
    }

    /// Counts a chunk that the store has made safe.
    pub(crate) fn count_stored(&mut self, key: BlobKey) {
        let entry = self.entries.get_mut(&key).expect("the store says nothing of a removed blob");
        entry.download.take_if(|download| download.count_stored() == key.id.chunks());
    }

    pub(crate) fn check_invariants(&self) {
        let fetched = || self.entries.keys().filter(|key| key.id.value().is_none());
        assert!(fetched().map(|key| key.id.len).sum::<u64>() <= self.capacity);
        assert!(fetched().count() <= MOST_BLOBS);
        self.leases.check_invariants(|key| self.is_whole(key));
        assert_eq!(self.used, self.entries.keys().map(|key| key.id.len).sum());
        assert_eq!(self.by_use.len(), self.entries.len());
    }
}
