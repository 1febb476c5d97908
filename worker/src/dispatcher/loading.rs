//! How tasks with data pass between the worker's lanes and its [loader](crate::loader).

use std::collections::BTreeSet;

use spadger_core::{Attachment, Span, TenantId, Time};
use spadger_machine::{Outbox, Peer, Violation};
use spadger_wire::task_io::Printed;
use spadger_wire::{Claim, DataOwner, FromWorker, Grant, Outcome, Status};

use super::Dispatcher;
use crate::download::BlobOrigin;
use crate::grants::QueuedGrant;
use crate::health::Health;
use crate::lanes::Lanes;
use crate::ledger::Ledger;
use crate::loader::{LoadFailure, Loader, keys_of};
use crate::resources::Demand;
use crate::slots::Slots;
use crate::{BlobKey, Executor, Store};

/// How long a task that has its blobs waits here for a slot, before it is handed back. Longer wastes
/// fewer transfers; shorter leaves it less time beside another worker's free slot.
const LOADED_WAITS: Span = Span::millis(500);

/// What a worker has of clients' data, for metrics.
#[derive(Clone, Copy, Debug, Default)]
pub struct CacheReading {
    /// The bytes of the blobs that it has, or is fetching.
    pub used: u64,
    /// The bytes that it has fetched so far.
    pub received: u64,
}

impl<E: Executor> Dispatcher<E> {
    pub(crate) fn set_store(&mut self, store: Box<dyn Store>, capacity: u64) {
        self.loader = Some(Box::new(Loader::new(store, capacity, &self.config)));
    }

    /// Its loader, for a message that only a worker with a store can be sent.
    pub(crate) fn loader(&mut self) -> Result<&mut Loader, Violation> {
        self.loader.as_deref_mut().ok_or(Violation::UNEXPECTED)
    }

    /// Whether any client still wants a value that was made here.
    pub(crate) fn holds_values(&self) -> bool {
        self.loader.as_deref().is_some_and(Loader::holds_values)
    }

    /// What it has of clients' data.
    pub(crate) fn cache(&self) -> CacheReading {
        let read =
            |loader: &Loader| CacheReading { used: loader.cache.used(), received: loader.received };
        self.loader.as_deref().map(read).unwrap_or_default()
    }

    /// Has a grant's tasks load, or gives the grant back if they need not.
    #[inline]
    pub(super) fn load_if_needed(
        &mut self,
        origin: BlobOrigin,
        claim: Claim,
        mut grant: QueuedGrant,
        ledger: &mut Ledger,
        out: &mut Outbox,
    ) -> Option<QueuedGrant> {
        let limit = self.loading_limit();
        let (Some(data), Some(loader)) = (grant.class.data.clone(), &mut self.loader) else {
            return Some(grant);
        };
        let BlobOrigin { scheduler, attachment } = origin;
        if data.handler.is_some() {
            self.handler_owners.insert(attachment, (scheduler, data.owner));
        }
        if loader.has_no_room_for(&data) {
            for task in grant.tasks {
                ledger.account(grant.account).record(Outcome::bare(task.id, Status::NoRoom));
            }
            return None;
        }
        loader.remove_dropped(&data, || queued_blobs(&self.lanes, &self.slots));
        if loader.has_blobs_of(&grant.class) {
            return Some(grant);
        }
        let room = limit.saturating_sub(loader.slots_of((data.tenant, data.owner)));
        let room = room.div_ceil(claim.slots.into()) as usize;
        if grant.tasks.len() > room && grant.expires < Time::NEVER {
            let tasks = Vec::from(grant.tasks.split_off(room));
            tracing::debug!(?attachment, count = tasks.len(), "too many tasks would be loading");
            ledger.account(grant.account).drop_tasks(tasks.len());
            let class = grant.class.clone();
            out.send(scheduler, FromWorker::HandBack { attachment, class, tasks });
        }
        if !grant.tasks.is_empty() {
            loader.add(claim, grant, origin, &data);
        }
        None
    }

    /// How many more slots' worth of a client's tasks the worker would take while others load.
    #[inline]
    pub(super) fn loading_room(
        &self,
        tenant: TenantId,
        owner: Option<DataOwner>,
        demand: Option<&Demand>,
    ) -> u64 {
        let loading = owner.zip(self.loader.as_ref());
        match loading.map(|(owner, loader)| loader.slots_of((tenant, owner))) {
            None | Some(0) => u64::MAX,
            Some(slots) => self.loading_limit_for(demand).saturating_sub(slots),
        }
    }

    /// As [`Self::loading_limit`], for tasks that must find their resources in time too.
    fn loading_limit_for(&self, demand: Option<&Demand>) -> u64 {
        let limit = self.loading_limit();
        let Some(demand) = demand.filter(|_| !self.pace.are_tasks_within(LOADED_WAITS)) else {
            return limit;
        };
        let mut free = self.slots.resources.free.clone();
        let tasks = (0..limit).take_while(|_| free.take(demand).is_some()).count();
        limit.min(tasks as u64 * u64::from(demand.slots))
    }

    /// The slots' worth of tasks that one client may have loading: as many as will find a slot in time.
    pub(super) fn loading_limit(&self) -> u64 {
        if self.pace.are_tasks_within(LOADED_WAITS) {
            return self.config.slots.into();
        }
        let preemptible = self.lanes.sum(|_| true, |lane| lane.preemptible);
        (self.slots.free() + self.slots.evictable() + preemptible).max(1)
    }

    /// Queues the tasks whose blobs have come, and the reservations that waited for them.
    #[inline]
    pub(super) fn finish_loading(&mut self, now: Time, ledger: &mut Ledger, health: &mut Health) {
        let limit = self.loader.as_ref().map(|_| self.loading_limit());
        let (Some(loader), Some(limit)) = (&mut self.loader, limit) else { return };
        let mut loaded = loader.take_loaded(now, || queued_blobs(&self.lanes, &self.slots));
        if self.is_draining {
            loaded.extend(loader.take_all());
        }
        let (failed, set_aside) = (loader.take_failed(), loader.take_set_aside(limit));
        if let Some(cause) = loader.cache.store.take_trouble() {
            health.note(now, &cause, None);
        }
        for mut loading in loaded {
            loading.grant.loaded_in = now - loading.grant.arrived;
            if loading.grant.expires < Time::NEVER {
                loading.grant.expires = now + LOADED_WAITS;
            }
            let class = &loading.grant.class;
            let demand = self.demand(loading.claim, class.resources(), class.may_borrow_memory());
            let demand = demand.expect("it fitted when it was granted");
            self.lanes.open(now, loading.claim, demand).pinned.push(loading.grant);
        }
        for (grant, failure) in failed {
            let (status, cause) = match failure {
                LoadFailure::Client(cause) => (Status::Failed, cause),
                LoadFailure::Moved => (Status::Preempted, String::new()),
                LoadFailure::Worker(cause) => {
                    health.note(now, &cause, None);
                    (Status::Unstarted, cause)
                }
            };
            let output = Printed::failure(None, cause).encode();
            for task in grant.tasks {
                let outcome = Outcome { output: output.clone(), ..Outcome::bare(task.id, status) };
                ledger.account(grant.account).record(outcome);
            }
        }
        for (scheduler, request) in set_aside {
            // These probes were valid when they came, so only a full queue refuses them.
            if !self.is_draining && self.reserve(now, scheduler, request).is_err() {
                break;
            }
        }
    }

    #[inline]
    pub(super) fn tend_blobs(&mut self, now: Time, out: &mut Outbox) {
        if let Some(loader) = &mut self.loader {
            loader.tend_values(now, || queued_blobs(&self.lanes, &self.slots), out);
            loader.fetch(|| queued_blobs(&self.lanes, &self.slots), out);
        }
    }

    /// Ends the handlers of the clients that no longer have any attachment here but those that
    /// `has_ended` picks, with their schedulers.
    pub(crate) fn end_handlers(&mut self, has_ended: impl Fn(Attachment, Peer) -> bool) {
        let ended = self
            .handler_owners
            .extract_if(.., |&attachment, (from, _)| has_ended(attachment, *from));
        for (Attachment { tenant, .. }, (_, owner)) in ended.collect::<Vec<_>>() {
            let mut others = self.handler_owners.iter();
            if !others.any(|(other, &(_, its))| (other.tenant, its) == (tenant, owner)) {
                tracing::debug!(?tenant, ?owner, "a client that brought handlers has left");
                self.slots.end_handlers(tenant, owner);
            }
        }
    }

    pub(super) fn check_data(&self, grant: &Grant) -> Result<(), Violation> {
        match &grant.class.data {
            Some(data) if data.tenant != grant.attachment.tenant || self.loader.is_none() => {
                Err(Violation("data that this worker may not fetch"))
            }
            _ => Ok(()),
        }
    }
}

fn queued_blobs(lanes: &Lanes, slots: &Slots<impl Executor>) -> BTreeSet<BlobKey> {
    let grants = lanes.iter().flat_map(|lane| lane.pinned.iter().chain(lane.prefetched.iter()));
    grants.map(|grant| &grant.class).chain(slots.held_classes()).flat_map(keys_of).collect()
}
