//! The tasks that wait for blobs, and the fetching of those.
//!
//! - A granted task that lacks a blob is *loading*. It holds no slot, and has not started: a fence
//!   drops it, and a drain hands it back. Once its blobs are whole, it is pinned in its lane.
//! - A client may have only so many slots' worth of loading tasks. While it has those,
//!   its reservations are set aside. So its other tasks go to workers that have the data, and the
//!   slots here go to other work.
//! - Loading grants get room in the cache oldest first, each for all its blobs at once. No blob is
//!   evicted that a queued task needs, or an older loading one.
//! - A blob is fetched from the client of the oldest grant that needs it. If that grant goes, what
//!   has been stored is kept, and the next one carries on from there.
//!
//! For example, a worker with 2 slots is granted 2 tasks that need a blob of 100 chunks. It sets the
//! client's other reservations aside, and asks for the first 4 chunks, and one more as each is
//! stored. After 60, the scheduler dies and the tasks are dropped. Another scheduler grants them
//! again, and the worker asks it for chunks 60 and up.

mod values;

use std::collections::{BTreeMap, BTreeSet};

use spadger_core::{Attachment, PoolId, TenantId, Time};
use spadger_machine::{Outbox, Peer};
use spadger_wire::{
    Chunk, ChunkFault, ChunkRequest, Claim, Class, Data, DataOwner, FromWorker, Task, limits,
};

use self::values::HeldValues;
use crate::cache::Cache;
use crate::download::BlobOrigin;
use crate::grants::QueuedGrant;
use crate::ledger::AccountKey;
use crate::reservations::WaitingProbe;
use crate::{BlobKey, Store, StoreEvent, WorkerConfig};

/// The bytes that may be on their way from one client. More keeps a long link fuller. Less keeps other
/// clients' tasks waiting less, since they queue behind chunks in the sockets' buffers.
const WINDOW: u64 = 4 * limits::CHUNK as u64;

/// One client, across its schedulers.
pub(crate) type Owner = (TenantId, DataOwner);

#[derive(Debug)]
pub(crate) struct Loader {
    pub(crate) cache: Cache,
    /// The slots' worth of one client's tasks whose blobs are fetched at once.
    limit: u64,
    /// The oldest first.
    grants: Vec<LoadingGrant>,
    /// The slots of those grants.
    slots: BTreeMap<Owner, u64>,
    set_aside: BTreeMap<Owner, Vec<(Peer, WaitingProbe)>>,
    /// The blob of each request that may still be answered, and the scheduler that has it.
    requests: BTreeMap<u64, (Peer, BlobKey)>,
    next_number: u64,
    /// Grants that cannot be loaded, each with the cause.
    failed: Vec<(QueuedGrant, LoadFailure)>,
    /// Whether the grants need another look.
    has_changed: bool,
    /// The bytes of all chunks so far.
    pub(crate) received: u64,
    values: HeldValues,
}

#[derive(Debug)]
pub(crate) struct LoadingGrant {
    pub(crate) claim: Claim,
    pub(crate) grant: QueuedGrant,
    origin: BlobOrigin,
    owner: Owner,
    keys: BTreeSet<BlobKey>,
}

/// Why a blob cannot be had.
#[derive(Clone, Debug)]
pub(crate) enum LoadFailure {
    /// Its client cannot send it, so no worker could do better.
    Client(String),
    /// This worker cannot keep it.
    Worker(String),
    /// It is a value that is not where its client took it to be.
    Moved,
}

/// The blobs that a class's tasks need.
pub(crate) fn keys_of(class: &Class) -> impl Iterator<Item = BlobKey> {
    class.data.iter().flat_map(|data| data.ids().map(|id| BlobKey { tenant: data.tenant, id }))
}

impl Loader {
    pub(crate) fn new(store: Box<dyn Store>, capacity: u64, config: &WorkerConfig) -> Self {
        Self {
            cache: Cache::new(store, capacity, config.keep_for),
            limit: config.slots.into(),
            values: HeldValues::default(),
            grants: Vec::new(),
            slots: BTreeMap::new(),
            set_aside: BTreeMap::new(),
            requests: BTreeMap::new(),
            next_number: 0,
            failed: Vec::new(),
            has_changed: false,
            received: 0,
        }
    }

    /// The slots that the loading tasks will take.
    pub(crate) fn slots(&self) -> u64 {
        self.slots.values().sum()
    }

    /// The slots that one client's loading tasks will take.
    pub(crate) fn slots_of(&self, owner: Owner) -> u64 {
        self.slots.get(&owner).copied().unwrap_or(0)
    }

    /// Whether any client has `limit` slots' worth of loading tasks.
    pub(crate) fn is_busy(&self, limit: u64) -> bool {
        self.slots.values().any(|&slots| slots >= limit)
    }

    /// Whether a loading task waits for room in the cache.
    pub(crate) fn lacks_room(&self) -> bool {
        self.values.shortfall.is_some()
    }

    /// Whether all of a class's blobs are here. They count as used.
    pub(crate) fn has_blobs_of(&mut self, class: &Class) -> bool {
        keys_of(class).for_each(|key| self.cache.touch(key));
        keys_of(class).all(|key| self.cache.is_whole(key))
    }

    /// Removes the blobs that `data` says are dropped, unless a task here needs them.
    pub(crate) fn remove_dropped(&mut self, data: &Data, queued: impl Fn() -> BTreeSet<BlobKey>) {
        for &id in &data.dropped {
            let key = BlobKey { tenant: data.tenant, id };
            if self.cache.is_whole(key) && !self.is_loading(key) && !queued().contains(&key) {
                self.cache.remove(key);
            }
        }
    }

    pub(crate) fn add(
        &mut self,
        claim: Claim,
        grant: QueuedGrant,
        origin: BlobOrigin,
        data: &Data,
    ) {
        let keys: BTreeSet<_> = keys_of(&grant.class).collect();
        let (bytes, capacity) =
            (keys.iter().map(|key| key.id.len).sum::<u64>(), self.cache.capacity());
        if bytes > capacity {
            let cause = format!(
                "the task needs {bytes} bytes of data, and the worker's cache holds {capacity}: \
                 start that with a larger --cache-size"
            );
            return self.failed.push((grant, LoadFailure::Worker(cause)));
        }
        let owner = (data.tenant, data.owner);
        *self.slots.entry(owner).or_default() += grant.slots();
        self.grants.push(LoadingGrant { claim, grant, origin, owner, keys });
        self.has_changed = true;
    }

    /// Keeps reservations until their client may load more tasks.
    pub(crate) fn set_aside(&mut self, owner: Owner, scheduler: Peer, request: WaitingProbe) {
        self.set_aside.entry(owner).or_default().push((scheduler, request));
    }

    pub(crate) fn count_set_aside(&self, scheduler: Peer) -> usize {
        self.set_aside.values().flatten().filter(|(from, _)| *from == scheduler).count()
    }

    /// Drops the reservations of a pool that has ended.
    pub(crate) fn withdraw(&mut self, scheduler: Peer, pool: PoolId) {
        for probes in self.set_aside.values_mut() {
            probes.retain(|(from, request)| (*from, request.probe.pool) != (scheduler, pool));
        }
    }

    /// Takes out the reservations that need wait no longer.
    pub(crate) fn take_set_aside(&mut self, limit: u64) -> Vec<(Peer, WaitingProbe)> {
        let slots = &self.slots;
        let has_room = |owner: &Owner, _: &mut _| slots.get(owner).is_none_or(|&its| its < limit);
        self.set_aside.extract_if(.., has_room).flat_map(|(_, probes)| probes).collect()
    }

    pub(crate) fn forget_scheduler(&mut self, scheduler: Peer) {
        self.requests.retain(|_, (asked, _)| *asked != scheduler);
        self.values.forget_scheduler(scheduler);
        for probes in self.set_aside.values_mut() {
            probes.retain(|(from, _)| *from != scheduler);
        }
        for download in self.cache.downloads() {
            if download.origin().is_some_and(|origin| origin.scheduler == scheduler) {
                download.set_origin(None);
            }
        }
    }

    /// Moves the tasks of `account` that `unwanted` picks to `removed`.
    pub(crate) fn remove(
        &mut self,
        account: AccountKey,
        unwanted: impl Fn(&Task) -> bool,
        removed: &mut Vec<Task>,
    ) {
        let failed = self.failed.iter_mut().map(|(grant, _)| grant);
        for grant in self.grants.iter_mut().map(|loading| &mut loading.grant).chain(failed) {
            if grant.account == account {
                grant.remove(&unwanted, removed);
            }
        }
        self.take_grants(|_, loading| loading.grant.tasks.is_empty());
    }

    pub(crate) fn take_all(&mut self) -> Vec<LoadingGrant> {
        self.take_grants(|_, _| true)
    }

    pub(crate) fn receive(&mut self, from: Peer, Chunk { number, content }: Chunk) {
        let Some((_, key)) = self.requests.remove(&number).filter(|&(asked, _)| asked == from)
        else {
            return;
        };
        let Some(index) = self.cache.download(key).and_then(|its| its.index_of(number)) else {
            return;
        };
        match content {
            Ok(bytes) if bytes.len() as u64 == key.id.len_of(index) => {
                self.received += bytes.len() as u64;
                self.cache.receive(key, number, bytes.into());
            }
            Ok(_) => self
                .fail(key, LoadFailure::Client("its client sent a chunk of the wrong size".into())),
            Err(ChunkFault::Unreadable(cause)) => self.fail(key, LoadFailure::Client(cause)),
            Err(ChunkFault::Lacking | ChunkFault::OutOfReach) => self.fail(key, LoadFailure::Moved),
        }
    }

    /// Hears the store, and returns the grants whose blobs are now all here.
    ///
    /// `queued` gives the blobs of the tasks in the lanes.
    pub(crate) fn take_loaded(
        &mut self,
        now: Time,
        queued: impl Fn() -> BTreeSet<BlobKey>,
    ) -> Vec<LoadingGrant> {
        while let Some((key, event)) = self.cache.store.poll() {
            self.has_changed = true;
            match event {
                StoreEvent::Stored => self.cache.count_stored(key),
                StoreEvent::Kept(owner) => {
                    self.cache.add_value(now, key, owner);
                    self.shrink_cache(&queued);
                }
                StoreEvent::Found => self.cache.add_whole(key),
                StoreEvent::NotFound => {
                    self.cache
                        .download(key)
                        .into_iter()
                        .for_each(|it| it.is_looking_nearby = false);
                }
                StoreEvent::Read(number, chunk) => self.values.note_read(number, chunk),
                StoreEvent::GivenUp => drop(self.cache.remove(key)),
                StoreEvent::NoSpace(_) if self.free_disk(key.id.len, queued()) => {
                    self.cache.remove(key);
                }
                StoreEvent::NoSpace(cause) | StoreEvent::Failed(cause) => {
                    self.fail(key, LoadFailure::Worker(cause))
                }
                StoreEvent::Mismatch => self.fail(
                    key,
                    LoadFailure::Client("a file or value has changed while it was sent".into()),
                ),
            }
        }
        if !self.has_changed {
            return Vec::new();
        }
        self.take_grants(|cache, loading| loading.keys.iter().all(|&key| cache.is_whole(key)))
    }

    pub(crate) fn take_failed(&mut self) -> Vec<(QueuedGrant, LoadFailure)> {
        std::mem::take(&mut self.failed)
    }

    /// Makes room for the oldest grants' blobs, and asks for as many chunks as the windows allow.
    pub(crate) fn fetch(&mut self, queued: impl Fn() -> BTreeSet<BlobKey>, out: &mut Outbox) {
        #[derive(Default)]
        struct Share {
            slots: u64,
            bytes: u64,
        }

        if !std::mem::take(&mut self.has_changed) {
            return;
        }
        self.values.shortfall = None;
        let mut shares = BTreeMap::<Owner, Share>::new();
        let mut needed = BTreeSet::new();
        for LoadingGrant { grant, origin, owner, keys, .. } in &self.grants {
            let share = shares.entry(*owner).or_default();
            if share.slots >= self.limit {
                continue;
            }
            share.slots += grant.slots();
            if !make_room(&mut self.cache, keys, &needed, &queued) {
                // There may be room once a queued task has started, or some values have gone.
                self.values.shortfall = Some((self.cache.shortfall(keys), keys.clone()));
                self.has_changed = true;
                return;
            }
            for &key in keys.iter().filter(|&&key| needed.insert(key)) {
                self.cache.add(key);
                let Some(download) = self.cache.download(key) else { continue };
                download.set_origin(Some(*origin));
                if download.is_looking_nearby {
                    continue;
                }
                share.bytes += download.bytes_in_flight(key.id);
                while share.bytes < WINDOW && download.next_index() < key.id.chunks() {
                    let (number, index) = (self.next_number, download.next_index());
                    self.next_number += 1;
                    share.bytes += key.id.len_of(index);
                    download.note_request(number);
                    self.requests.insert(number, (origin.scheduler, key));
                    let request = ChunkRequest { number, blob: key.id, index };
                    let attachment = origin.attachment;
                    out.send(origin.scheduler, FromWorker::SendChunk { attachment, request });
                }
            }
        }
    }

    /// Forgets the requests that went to an attachment's client, who will answer no more.
    pub(crate) fn forget_attachment(&mut self, attachment: Attachment) {
        let cache = &mut self.cache;
        self.requests.retain(|&number, &mut (_, key)| {
            cache.download(key).is_some_and(|download| {
                download.index_of(number).is_some()
                    && download.origin().is_some_and(|origin| origin.attachment != attachment)
            })
        });
        for download in cache.downloads() {
            if download.origin().is_some_and(|origin| origin.attachment == attachment) {
                download.set_origin(None);
            }
        }
    }

    /// The account of each task.
    pub(crate) fn accounts(&self) -> impl Iterator<Item = AccountKey> {
        self.grants().flat_map(QueuedGrant::accounts)
    }

    pub(crate) fn grants(&self) -> impl Iterator<Item = &QueuedGrant> {
        self.grants.iter().map(|loading| &loading.grant)
    }

    pub(crate) fn check_invariants(&self) {
        self.cache.check_invariants();
        assert!(self.failed.is_empty(), "a turn left failures unrecorded");
        assert_eq!(self.slots(), self.grants.iter().map(|loading| loading.grant.slots()).sum());
        assert!(self.set_aside.keys().all(|&owner| self.slots_of(owner) > 0));
    }

    fn is_loading(&self, key: BlobKey) -> bool {
        self.grants.iter().any(|loading| loading.keys.contains(&key))
    }

    /// Evicts what no task here needs, until the cache is within its bound.
    fn shrink_cache(&mut self, queued: impl Fn() -> BTreeSet<BlobKey>) {
        if !self.cache.has_room_for(&BTreeSet::new()) {
            let loading = self.grants.iter().flat_map(|loading| &loading.keys).copied().collect();
            make_room(&mut self.cache, &BTreeSet::new(), &loading, queued);
        }
    }

    /// Gives up on a blob, and fails the grants that it was being fetched for. Any others fetch it
    /// from their own clients.
    fn fail(&mut self, key: BlobKey, failure: LoadFailure) {
        tracing::debug!(blob = ?key.id, ?failure, "a blob cannot be fetched");
        let origin = self.cache.remove(key);
        let failed = self.take_grants(|_, loading| {
            Some(loading.origin) == origin && loading.keys.contains(&key)
        });
        self.failed.extend(failed.into_iter().map(|loading| (loading.grant, failure.clone())));
    }

    /// Evicts about `bytes` of what no task here needs, and returns whether there was any.
    fn free_disk(&mut self, bytes: u64, mut needed: BTreeSet<BlobKey>) -> bool {
        needed.extend(self.grants.iter().flat_map(|loading| &loading.keys));
        let mut freed = None;
        while freed.is_none_or(|freed| freed < bytes)
            && let Some(length) = self.cache.evict(|key| needed.contains(key))
        {
            *freed.get_or_insert(0) += length;
        }
        freed.is_some()
    }

    fn take_grants(&mut self, pick: impl Fn(&Cache, &LoadingGrant) -> bool) -> Vec<LoadingGrant> {
        let taken = self.grants.extract_if(.., |loading| pick(&self.cache, loading)).collect();
        self.slots.clear();
        for loading in &self.grants {
            *self.slots.entry(loading.owner).or_default() += loading.grant.slots();
        }
        self.has_changed = true;
        taken
    }
}

/// Evicts blobs until `keys` fit, and returns whether they do.
fn make_room(
    cache: &mut Cache,
    keys: &BTreeSet<BlobKey>,
    needed: &BTreeSet<BlobKey>,
    queued: impl Fn() -> BTreeSet<BlobKey>,
) -> bool {
    if cache.has_room_for(keys) {
        return true;
    }
    let queued = queued();
    let is_needed = |key: &BlobKey| [keys, needed, &queued].iter().any(|set| set.contains(key));
    while cache.evict(is_needed).is_some() {
        if cache.has_room_for(keys) {
            return true;
        }
    }
    false
}
