//! The part of a worker that turns reservations into asks, and grants into running tasks.
//!
//! It writes each task that it takes, and each outcome, in the [`Ledger`] that it is lent.

mod admission;
mod backfill;
mod bidding;
mod gangs;
mod hand_back;
mod holdings;
mod intake;
mod loading;
mod occupants;
mod offers;
mod probes;
mod staging;
mod stopping;
mod turns;

use std::collections::BTreeMap;

use spadger_core::{Attachment, Rng, Span, TaskId, Time, earliest};
use spadger_machine::{Outbox, Peer};
use spadger_wire::{Amount, DataOwner, FromWorker, Load, Resource};

pub use self::loading::CacheReading;
use crate::auction::Auction;
use crate::forecast::Horizon;
use crate::health::Health;
use crate::lanes::{Lane, Lanes};
use crate::ledger::{AccountKey, Ledger};
use crate::loader::Loader;
use crate::pace::Pace;
use crate::reservations::{ReservationQueue, WaitingProbe};
use crate::resources::Resources;
use crate::schedulers::Schedulers;
use crate::slots::Slots;
use crate::stewards::Stewards;
use crate::{Counts, Executor, WorkerConfig};

#[derive(Debug)]
pub(crate) struct Dispatcher<E> {
    config: WorkerConfig,
    slots: Slots<E>,
    lanes: Lanes,
    standbys: Vec<Standby>,
    schedulers: Schedulers,
    pub(crate) stewards: Stewards,
    /// `None` if the worker has no store for blobs.
    loader: Option<Box<Loader>>,
    /// The attachments that have brought handlers, each with its scheduler and its client.
    handler_owners: BTreeMap<Attachment, (Peer, DataOwner)>,
    pace: Pace,
    rng: Rng,
    auction: Option<Auction>,
    /// How many auctions it has opened. The count wraps.
    auctions: u32,
    /// Idle slots that some scheduler has been told of.
    offered: u32,
    /// When a slot can next be asked for ahead of time, while reservations wait.
    next_ask: Option<Time>,
    is_draining: bool,
}

/// Proof that this turn's endings have been collected, without which nothing may be dispatched.
#[must_use]
pub(crate) struct Collected(());

/// What a turn has dispatched, which decides whether its outcomes are sent now.
#[must_use]
pub(crate) struct Dispatched {
    /// The tasks that have ended.
    pub(crate) ended: u32,
    /// Whether an ask is leaving, which outcomes can share a packet with.
    pub(crate) has_asked: bool,
}

/// A knock that is tried again in each turn, until it counts.
#[derive(Debug)]
struct Standby {
    scheduler: Peer,
    arrived: Time,
    request: WaitingProbe,
}

/// Whether a lane got all that it was allowed.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
enum Service {
    Served,
    /// Slots ran out, so whatever is behind it waits too.
    Blocked,
}

impl<E: Executor> Dispatcher<E> {
    pub(crate) fn new(config: WorkerConfig, executor: E, rng: Rng) -> Self {
        Self {
            config,
            slots: Slots::new(config.slots, executor),
            lanes: Lanes::default(),
            standbys: Vec::new(),
            schedulers: Schedulers::default(),
            stewards: Stewards::default(),
            loader: None,
            handler_owners: BTreeMap::new(),
            pace: Pace::new(config.slots),
            rng,
            auction: None,
            auctions: 0,
            offered: config.slots,
            next_ask: None,
            is_draining: false,
        }
    }

    /// The first half of a turn: fires timers, and takes in the tasks that have ended or loaded.
    #[inline]
    pub(crate) fn collect(
        &mut self,
        now: Time,
        ledger: &mut Ledger,
        health: &mut Health,
    ) -> Collected {
        self.review_eviction(now);
        self.schedulers.expire(now, &mut self.lanes);
        self.pace.elapse(now, self.slots.used() as u32);
        self.lanes.elapse(now, self.config.slots, || self.pace.horizon());
        if self.lanes.are_shared() {
            self.slots.set_least_cost(self.pace.least_cost());
        }
        self.slots.collect(now, ledger, &mut self.lanes);
        self.finish_loading(now, ledger, health);
        Collected(())
    }

    /// The second half: starts the tasks that are here, asks for more, and readies the next ones.
    #[inline]
    pub(crate) fn dispatch(
        &mut self,
        _: Collected,
        now: Time,
        ledger: &mut Ledger,
        out: &mut Outbox,
    ) -> Dispatched {
        self.review_memory(now);
        // A task that can start now does, however long it has waited.
        self.review_staged(now, ledger);
        self.start_prefetched(now, ledger);
        let mut ended = self.count_endings();
        self.hand_back(now, ledger, out);
        // What was handed back may have stood in the way of others.
        self.start_prefetched(now, ledger);

        let has_asked = self.serve_reservations(now, ledger, out);
        ended += self.count_endings();
        let has_reservations = self.lanes.iter().any(|lane| lane.reservations.slots() > 0);
        let next_ask = || self.slots.forecast().next_ask(now, self.pace.round_trip());
        self.next_ask = has_reservations.then(next_ask).flatten();

        self.tend_blobs(now, out);
        self.stage(now, ledger);
        self.slots.report_holds(self.is_draining, ledger);
        self.slots.flush(now);
        Dispatched { ended, has_asked }
    }

    pub(crate) fn deadline(&self) -> Option<Time> {
        let hand_back = self.next_hand_back().map(|(at, ..)| at);
        let auction = self.auction.as_ref().map(|auction| auction.until);
        let answers = earliest(auction, self.schedulers.deadline());
        let waits = earliest(earliest(hand_back, answers), self.eviction_deadline());
        let lease = self.loader.as_ref().and_then(|loader| loader.cache.leases.deadline());
        earliest(earliest(self.slots.deadline(), self.next_ask), earliest(waits, lease))
    }

    pub(crate) fn set_resources(&mut self, resources: Vec<Resource>) {
        self.slots.resources = Resources::new(resources);
    }

    pub(crate) fn resources(&self) -> impl Iterator<Item = (&Resource, Amount)> {
        self.slots.resources.in_use()
    }

    pub(crate) fn slots(&self) -> u32 {
        self.config.slots
    }

    pub(crate) fn load(&self) -> Load {
        let loading = self.loader.as_ref().map_or(0, |loader| loader.slots());
        let queued = loading + self.lanes.sum(|_| true, |lane| lane.all_queued() + lane.admitted());
        Load { running: self.slots.used() as u32, queued: queued.try_into().unwrap_or(u32::MAX) }
    }

    /// The slots' worth of tasks that are here, and wait only for a slot.
    #[inline]
    pub(crate) fn backlog(&self) -> u64 {
        self.lanes.sum(|_| true, |lane| lane.pinned.slots() + lane.prefetched.slots())
    }

    /// How long the tasks that it prefetches at once take.
    #[inline]
    pub(crate) fn bulk_time(&self) -> Span {
        self.pace.bulk_time()
    }

    pub(crate) fn counts(&mut self) -> &Counts {
        self.slots.counts()
    }

    pub(crate) fn running_ids(&self, account: AccountKey) -> impl Iterator<Item = TaskId> {
        self.slots.ids(account)
    }

    pub(crate) fn schedulers(&self) -> &Schedulers {
        &self.schedulers
    }

    /// Changes what is known of the schedulers, and has the pace follow their round trips.
    pub(crate) fn update_schedulers<T>(&mut self, change: impl FnOnce(&mut Schedulers) -> T) -> T {
        let result = change(&mut self.schedulers);
        self.pace.set_round_trip(self.schedulers.mean_round_trip());
        result
    }

    /// Drops all that a scheduler which has gone has asked for, but not its tasks.
    pub(crate) fn forget_scheduler(&mut self, scheduler: Peer) {
        self.schedulers.remove(scheduler, &mut self.lanes);
        self.pace.set_round_trip(self.schedulers.mean_round_trip());
        self.standbys.retain(|standby| standby.scheduler != scheduler);
        if let Some(auction) = &mut self.auction {
            auction.forget(scheduler);
        }
        for lane in self.lanes.iter_mut() {
            lane.reservations.remove_scheduler(scheduler);
        }
        if let Some(loader) = &mut self.loader {
            loader.forget_scheduler(scheduler);
        }
        self.end_handlers(|_, from| from == scheduler);
    }

    #[inline]
    pub(crate) fn is_draining(&self) -> bool {
        self.is_draining
    }

    pub(crate) fn begin_draining(&mut self, out: &mut Outbox) {
        if std::mem::replace(&mut self.is_draining, true) {
            return;
        }
        self.standbys.clear();
        for lane in self.lanes.iter_mut() {
            lane.reservations = ReservationQueue::default();
        }
        for &scheduler in self.schedulers.all() {
            out.send(scheduler, FromWorker::Leaving);
        }
    }

    pub(crate) fn check_invariants(&self, ledger: &Ledger) {
        self.lanes.check_invariants();
        self.slots.check_invariants(&self.lanes);
        self.schedulers.check_invariants(&self.lanes);
        let waiting = self
            .lanes
            .iter()
            .flat_map(|lane| lane.pinned.accounts().chain(lane.prefetched.accounts()));
        self.loader.iter().for_each(|loader| loader.check_invariants());
        let loading = self.loader.iter().flat_map(|loader| loader.accounts());
        ledger.check_invariants(waiting.chain(loading).chain(self.slots.accounts()));
    }

    #[inline]
    fn review_memory(&mut self, now: Time) {
        if self.lanes.have_demands() || !self.standbys.is_empty() || self.slots.lends_memory() {
            let has_standby = self.standbys.iter().any(|it| it.request.probe.may_borrow);
            self.slots.review_memory(now, &mut self.lanes, has_standby);
        }
    }

    /// Plans how much to prefetch, and gives the lanes their turns. Returns whether it has asked.
    #[inline]
    fn serve_reservations(&mut self, now: Time, ledger: &mut Ledger, out: &mut Outbox) -> bool {
        // On a fleet, tasks that need resources are never prefetched.
        let may_prefetch = |lane: &Lane| lane.demand.is_none() || self.config.is_alone;
        let prefetchable =
            |lane: &Lane| if may_prefetch(lane) { lane.reservations.slots() } else { 0 };
        let reservations = self.lanes.sum(|_| true, prefetchable);
        self.pace.plan_bulk(reservations, self.lanes.sum(|_| true, Lane::admitted));
        self.look_ahead(now, Horizon::Ask);
        self.try_standbys(now);
        let messages_before = out.actions().len();
        self.serve_lanes(now, ledger, out);
        out.actions().len() > messages_before
    }

    /// Tells the pace how many slots are about to be free.
    fn look_ahead(&mut self, now: Time, horizon: Horizon) {
        self.pace.set_due(self.slots.forecast().due(now, self.pace.round_trip(), horizon));
    }

    /// Tells the pace of the tasks that have ended since the last call, and returns how many.
    fn count_endings(&mut self) -> u32 {
        let ended = self.slots.take_ended();
        self.pace.count_ended(ended);
        ended
    }
}
