//! What a worker does for the values that it holds: reading them for others, and freeing them.

use std::collections::{BTreeMap, BTreeSet};

use spadger_core::{TenantId, Time};
use spadger_machine::{Outbox, Peer, Violation};
use spadger_wire::{BlobId, Chunk, ChunkFault, ChunkRequest, Data, FromWorker, Payload};

use super::Loader;
use crate::BlobKey;

/// The chunks that are being read for one scheduler. An honest one asks for far fewer at a time.
const MOST_READS: usize = 256;

#[derive(Debug, Default)]
pub(super) struct HeldValues {
    /// Who has asked for each chunk that the store is reading, and under what number.
    reads: BTreeMap<u64, (Peer, u64)>,
    next_number: u64,
    answers: Vec<(Peer, Chunk)>,
    /// Those that are to be removed, once no task here needs them.
    freed: BTreeSet<BlobKey>,
    /// While the oldest loading grant has no room: how many bytes of pinned values must go, and its blobs.
    pub(super) shortfall: Option<(u64, BTreeSet<BlobKey>)>,
    /// What the store was last told of the room for values.
    room: Option<u64>,
}

impl HeldValues {
    pub(super) fn note_read(&mut self, number: u64, chunk: Option<Payload>) {
        if let Some((asker, number)) = self.reads.remove(&number) {
            let content = chunk.map(Payload::into_bytes).ok_or(ChunkFault::Lacking);
            self.answers.push((asker, Chunk { number, content }));
        }
    }

    pub(super) fn forget_scheduler(&mut self, scheduler: Peer) {
        self.reads.retain(|_, (asker, _)| *asker != scheduler);
        self.answers.retain(|(asker, _)| *asker != scheduler);
    }
}

impl Loader {
    /// Whether any client still wants a value that was made here.
    pub(crate) fn holds_values(&self) -> bool {
        self.cache.leases.pinned().0 > 0
    }

    /// Whether tasks with this data would only add to values that have taken their share of the cache.
    #[inline]
    pub(crate) fn has_no_room_for(&self, data: &Data) -> bool {
        data.keeps_answer
            && self.cache.room_for_values(2) == 0
            && self.cache.leases.has_any_of((data.tenant, data.owner))
            && data.values().next().is_none()
    }

    pub(crate) fn read_value(
        &mut self,
        from: Peer,
        tenant: TenantId,
        ChunkRequest { number, blob, index }: ChunkRequest,
    ) -> Result<(), Violation> {
        let HeldValues { reads, next_number, .. } = &mut self.values;
        if reads.values().filter(|(asker, _)| *asker == from).count() >= MOST_READS {
            return Err(Violation("too many requests for chunks"));
        }
        *next_number += 1;
        let (key, own_number) = (BlobKey { tenant, id: blob }, *next_number);
        reads.insert(own_number, (from, number));
        if blob.value().is_some() && index < blob.chunks() && self.cache.is_whole(key) {
            self.cache.store.read(key, index, own_number);
        } else {
            self.values.note_read(own_number, None);
        }
        Ok(())
    }

    /// Renews these values' leases, and returns those that the worker would be rid of.
    pub(crate) fn renew_values(
        &mut self,
        now: Time,
        tenant: TenantId,
        mut ids: Vec<BlobId>,
        is_leaving: bool,
    ) -> Vec<BlobId> {
        let mut freed = 0;
        ids.retain(|&id| {
            let key = BlobKey { tenant, id };
            self.cache.leases.renew(now, key);
            let is_in_the_way =
                |(bytes, needed): &(u64, BTreeSet<_>)| freed < *bytes && !needed.contains(&key);
            let goes = self.cache.leases.is_pinned(&key)
                && (is_leaving || self.values.shortfall.as_ref().is_some_and(is_in_the_way));
            freed += if goes { id.len } else { 0 };
            goes
        });
        ids
    }

    pub(crate) fn free_values(&mut self, tenant: TenantId, ids: Vec<BlobId>) {
        for key in ids.into_iter().map(|id| BlobKey { tenant, id }) {
            if key.id.value().is_some() && self.cache.contains(key) {
                self.cache.leases.end(key);
                self.values.freed.insert(key);
            }
        }
    }

    /// Sends the chunks that have been read, and removes the values that are due for it.
    #[inline]
    pub(crate) fn tend_values(
        &mut self,
        now: Time,
        queued: impl Fn() -> BTreeSet<BlobKey>,
        out: &mut Outbox,
    ) {
        for (asker, chunk) in self.values.answers.drain(..) {
            out.send(asker, FromWorker::Chunk(chunk));
        }
        self.values.freed.extend(self.cache.leases.review(now));
        if !self.values.freed.is_empty() {
            let queued = queued();
            for key in std::mem::take(&mut self.values.freed) {
                if queued.contains(&key) || self.is_loading(key) {
                    self.values.freed.insert(key);
                } else {
                    self.cache.remove(key);
                }
            }
        }
        let room = self.cache.room_for_values(3);
        if self.values.room.replace(room) != Some(room) {
            self.cache.store.set_room(room);
        }
    }
}
