//! The worker: it turns reservations into asks, grants into running tasks, and those into outcomes.

use std::collections::BTreeMap;

use spadger_core::{Attachment, Rng, Time, earliest, printable};
use spadger_machine::{Input, Machine, Outbox, Peer, Violation};
use spadger_wire::{
    Amount, Claim, Class, DataOwner, FromWorker, Grant, Lead, Load, Priority, Resource, ToWorker,
    Trouble,
};

use crate::auction::Auction;
use crate::download::Origin;
use crate::forecast::Horizon;
use crate::grants::QueuedGrant;
use crate::health::Health;
use crate::intake::{size_of_grant, size_of_probe};
use crate::lanes::{Lane, Lanes, Queue};
use crate::leaving::Cutoff;
use crate::ledger::Ledger;
use crate::loader::Loader;
use crate::pace::Pace;
use crate::probes::Standby;
use crate::resources::Resources;
use crate::schedulers::Schedulers;
use crate::slots::Slots;
use crate::tombstones::Tombstones;
use crate::{Config, Counts, Executor};

/// The worker's state machine.
#[derive(Debug)]
pub struct Worker<E> {
    pub(crate) config: Config,
    pub(crate) slots: Slots<E>,
    pub(crate) lanes: Lanes,
    pub(crate) standbys: Vec<Standby>,
    pub(crate) schedulers: Schedulers,
    pub(crate) ledger: Ledger,
    pub(crate) tombstones: Tombstones,
    /// If it has a store.
    pub(crate) loader: Option<Box<Loader>>,
    /// The attachments that have brought handlers, each with its scheduler and its client.
    pub(crate) handler_owners: BTreeMap<Attachment, (Peer, DataOwner)>,
    pub(crate) health: Health,
    pub(crate) pace: Pace,
    pub(crate) rng: Rng,
    pub(crate) auction: Option<Auction>,
    /// How many auctions it has opened. The count wraps.
    pub(crate) auctions: u32,
    /// Idle slots that some scheduler has been told of.
    offered: u32,
    lingering: Option<Lingering>,
    /// When a slot can next be asked for ahead of time, while reservations wait.
    next_ask: Option<Time>,
    /// Since when it has had no task, if it has an idle timeout.
    pub(crate) idle_since: Option<Time>,
    pub(crate) draining: bool,
    pub(crate) cutoff: Cutoff,
}

/// Outcomes that wait for more to share a message with.
#[derive(Clone, Copy, Debug)]
struct Lingering {
    outcomes: u64,
    until: Time,
}

impl<E: Executor> Worker<E> {
    /// A worker that has met no scheduler yet.
    pub fn new(config: Config, executor: E, rng: Rng) -> Self {
        Self {
            config,
            slots: Slots::new(config.slots, executor),
            lanes: Lanes::default(),
            standbys: Vec::new(),
            schedulers: Schedulers::default(),
            ledger: Ledger::new(config.most_output),
            tombstones: Tombstones::default(),
            loader: None,
            handler_owners: BTreeMap::new(),
            health: Health::default(),
            pace: Pace::new(config.slots),
            rng,
            auction: None,
            auctions: 0,
            offered: config.slots,
            lingering: None,
            next_ask: None,
            idle_since: None,
            draining: false,
            cutoff: Cutoff::Never,
        }
    }

    /// The same worker, which has these besides its slots.
    #[must_use]
    pub fn with_resources(mut self, resources: Vec<Resource>) -> Self {
        self.slots.resources = Resources::new(resources);
        self
    }

    /// Each of its resources, with how much of that is in use.
    pub fn resources(&self) -> impl Iterator<Item = (&Resource, Amount)> {
        self.slots.resources.in_use()
    }

    /// How many slots it has.
    pub fn slots(&self) -> u32 {
        self.config.slots
    }

    /// How busy the worker is.
    pub fn load(&self) -> Load {
        let loading = self.loader.as_ref().map_or(0, |loader| loader.slots());
        let queued = loading + self.lanes.sum(|_| true, |lane| lane.all_queued() + lane.admitted());
        Load { running: self.slots.used() as u32, queued: queued.try_into().unwrap_or(u32::MAX) }
    }

    /// What it has done since this was first called. Until then, it counts nothing.
    pub fn counts(&mut self) -> &Counts {
        self.slots.counts()
    }

    /// What has lately gone wrong with it, if anything.
    pub fn trouble(&self, now: Time) -> Option<Trouble> {
        self.health.trouble(now)
    }

    /// Whether it takes no new work.
    pub fn is_draining(&self) -> bool {
        self.draining
    }

    /// Whether no task, reservation, outcome or timer is left.
    pub fn is_idle(&self) -> bool {
        self.load() == Load::default() && self.ledger.is_empty() && self.deadline().is_none()
    }

    fn receive(
        &mut self,
        now: Time,
        from: Peer,
        message: ToWorker,
        out: &mut Outbox,
    ) -> Result<(), Violation> {
        match message {
            ToWorker::Probe(_) if self.draining => {}
            ToWorker::Probe(probe) => {
                self.take_in(from, size_of_probe(&probe))?;
                self.take_probe(now, from, probe)?;
            }
            ToWorker::Judged { attachment, verdict } => {
                self.hear_verdict(now, from, attachment, verdict, out)
            }
            ToWorker::Withdraw { pool, count } => self.withdraw(from, pool, count),
            ToWorker::Withdrawals(pools) => {
                pools.into_iter().for_each(|pool| self.withdraw(from, pool, u32::MAX));
            }
            ToWorker::Grant(grant) => {
                self.take_in(from, size_of_grant(&grant))?;
                self.check_data(&grant)?;
                self.settle_asks(now, from, grant.answers)?;
                self.accept(now, from, grant, out)?;
            }
            ToWorker::Refuse { count } => self.settle_asks(now, from, count)?,
            ToWorker::Bids { auction: number, bids } => {
                self.schedulers.set_owes_bid(from, false);
                if let Some(auction) = &mut self.auction {
                    auction.hear(from, number, bids);
                }
            }
            ToWorker::Chunk(chunk) => {
                self.loader.as_mut().ok_or(Violation::UNEXPECTED)?.receive(from, chunk);
                out.send(from, FromWorker::ChunkReceived);
            }
            ToWorker::Farewell => self.schedulers.farewell(from),
            ToWorker::Gauge { query } => {
                let in_use = || self.resources().map(|(_, amount)| amount);
                if in_use().any(|amount| amount > Amount::ZERO) {
                    out.send(from, FromWorker::InUse(in_use().collect()));
                }
                if let Some(trouble) = self.trouble(now) {
                    out.send(from, FromWorker::Trouble(trouble));
                }
                out.send(from, FromWorker::Load { query, load: self.load() });
            }
            ToWorker::ListOccupants => {
                out.send(from, FromWorker::Occupants(self.occupants(now, from)))
            }
            ToWorker::Drain { by, timeout } => {
                self.leave_because(&format!("{} has asked it to", printable(&by)), out);
                if let Some(timeout) = timeout {
                    self.cut_off_at(now + timeout);
                }
            }
            ToWorker::Fence { attachment, epoch } => self.fence(now, from, attachment, epoch, out),
            ToWorker::Reclaim(attachment) => self.reclaim(from, attachment),
            ToWorker::Release { attachment, count } => {
                if let Some(account) = self.ledger.find_for(from, attachment) {
                    self.ledger.release(account, count as usize);
                }
            }
            ToWorker::Cancel { attachment, ids } => {
                if let Some(account) = self.ledger.find_for(from, attachment) {
                    self.cancel(now, account, ids);
                }
            }
            ToWorker::Orphan(attachment) => {
                if let Some(account) = self.ledger.find_for(from, attachment) {
                    self.orphan(now, account);
                }
                self.end_handlers(|other, _| other == attachment);
            }
            ToWorker::Close(attachment) => self.close(now, from, attachment),
            ToWorker::Dismiss(attachment) => self.dismiss(now, from, attachment),
        }
        Ok(())
    }

    fn settle_asks(&mut self, now: Time, scheduler: Peer, count: u32) -> Result<(), Violation> {
        self.schedulers.answer(now, scheduler, count, &mut self.lanes);
        for request in self.schedulers.take_set_aside(scheduler) {
            if !self.draining {
                self.reserve(now, scheduler, request)?;
            }
        }
        Ok(())
    }

    fn accept(
        &mut self,
        now: Time,
        from: Peer,
        grant: Grant,
        out: &mut Outbox,
    ) -> Result<(), Violation> {
        let Grant { attachment, client, class, weight, answers, mut tasks } = grant;
        // Past a fence, the client has been told that these never started, and placed them again.
        if tasks.is_empty() || self.tombstones.is_fenced(attachment) {
            tracing::debug!(?attachment, "ignoring a grant that came too late");
            return Ok(());
        }
        let claim = Claim {
            tenant: attachment.tenant,
            weight,
            priority: class.priority,
            slots: class.slots(),
        };
        let lane = self.lane(now, claim, self.demand(claim, class.resources())?)?.key;
        let stays = self.keeps(&class);
        if answers == 0 && !stays && self.makes_offers() {
            // These answer an offer, which others may have taken up since.
            self.look_ahead(now, Horizon::Keep);
            let lead = if class.tracked { Lead::None } else { Lead::InTime };
            let idle = self.idle_slots(claim.priority, lead) / u64::from(claim.slots);
            if tasks.len() as u64 > idle {
                let tasks = tasks.split_off(idle as usize);
                tracing::debug!(?attachment, count = tasks.len(), "the offered slots are taken");
                out.send(from, FromWorker::HandBack { attachment, class: class.clone(), tasks });
            }
            if tasks.is_empty() {
                return Ok(());
            }
        }
        let account = self.ledger.open(attachment, client, from);
        self.ledger.account(account).add_tasks(tasks.len());
        let queue = if class.policy.binds_early() { Queue::Pinned } else { Queue::Fetched };
        let expires = if stays { Time::NEVER } else { now + self.pace.longest_wait() };
        let grant = QueuedGrant { account, class, arrived: now, expires, tasks: tasks.into() };
        let origin = Origin { scheduler: from, attachment };
        if let Some(grant) = self.load_if_needed(origin, claim, grant, out) {
            self.lanes[lane].grants(queue).push(grant);
        }
        Ok(())
    }

    /// Whether tasks of `class` stay here once they are granted, however long they wait.
    #[inline]
    pub(crate) fn keeps(&self, class: &Class) -> bool {
        class.policy.binds_early() || self.config.is_alone
    }

    fn part_from(&mut self, now: Time, scheduler: Peer) {
        self.schedulers.remove(scheduler, &mut self.lanes);
        self.standbys.retain(|standby| standby.scheduler != scheduler);
        if let Some(auction) = &mut self.auction {
            auction.forget(scheduler);
        }
        for lane in self.lanes.iter_mut() {
            lane.reservations.remove_scheduler(scheduler);
        }
        for account in self.ledger.in_custody_of(scheduler) {
            self.orphan(now, account);
        }
        if let Some(loader) = &mut self.loader {
            loader.forget_scheduler(scheduler);
        }
        self.end_handlers(|_, from| from == scheduler);
    }

    /// Tells the pace how many slots are about to be free.
    pub(crate) fn look_ahead(&mut self, now: Time, horizon: Horizon) {
        self.pace.set_due(self.slots.forecast().due(now, self.pace.round_trip(), horizon));
    }

    /// Tells the pace of the tasks that have ended since the last call, and returns how many.
    fn count_endings(&mut self) -> u32 {
        let ended = self.slots.take_ended();
        self.pace.count_ended(ended);
        ended
    }

    /// Sends outcomes, unless they may linger for company. Returns a scheduler that was sent some.
    ///
    /// They may while a backlog here is still long beside them, and no packet is leaving anyway. A
    /// worker that is about to be idle therefore holds nothing back.
    fn report(&mut self, now: Time, ended: u32, has_asked: bool, out: &mut Outbox) -> Option<Peer> {
        if ended == 0 && self.lingering.is_none() && !self.ledger.has_changed() {
            return None;
        }
        let longest = self.config.linger.max(self.pace.bulk_time());
        let fresh = Lingering { outcomes: 0, until: now + longest };
        let mut lingering = self.lingering.take().unwrap_or(fresh);
        lingering.outcomes += u64::from(ended);
        let backlog =
            || self.lanes.sum(|_| true, |lane| lane.pinned.slots() + lane.fetched.slots());
        if now < lingering.until
            && !has_asked
            && lingering.outcomes > 0
            && lingering.outcomes < Pace::BULK_PER_RESERVE * backlog()
        {
            self.lingering = Some(lingering);
            return None;
        }
        self.ledger.flush(self.window(), out)
    }

    /// The slots that a task of this priority could have in time, without overtaking any other.
    fn idle_slots(&self, priority: Priority, lead: Lead) -> u64 {
        let ahead = self.lanes.sum(|other| other >= priority, Lane::queued);
        self.room(priority, lead).saturating_sub(ahead)
    }

    /// Tasks that are shorter than the round trip get windows instead.
    fn makes_offers(&self) -> bool {
        self.pace.window(self.schedulers.len()) == 0
    }

    /// Tells a scheduler of slots that have fallen idle: one that a packet is leaving for, or else any.
    fn offer(&mut self, reported_to: Option<Peer>, out: &mut Outbox) {
        let queued = self.auction.is_some() || self.lanes.iter().any(|lane| lane.queued() > 0);
        let room = || self.room(Priority::MIN, Lead::None).saturating_sub(self.slots.evictable());
        let idle = if queued { 0 } else { room() as u32 };
        self.offered = self.offered.min(idle);
        if idle == self.offered || self.draining || !self.makes_offers() {
            return;
        }
        if let Some(scheduler) = reported_to.or_else(|| self.schedulers.choose(&mut self.rng)) {
            out.send(scheduler, FromWorker::Offer { slots: idle - self.offered });
            self.offered = idle;
        }
    }
}

impl<E: Executor> Machine for Worker<E> {
    type Incoming = ToWorker;

    fn handle(
        &mut self,
        now: Time,
        input: Input<ToWorker>,
        out: &mut Outbox,
    ) -> Result<(), Violation> {
        match input {
            Input::Message(from, message) => return self.receive(now, from, message, out),
            Input::Up(peer, info) => {
                self.schedulers.add(peer, info.round_trip);
                self.announce_leaving(now, peer, out);
                self.announce_orphans(now, peer, out);
            }
            Input::Down(peer) => self.part_from(now, peer),
            Input::Silent(peer) => self.schedulers.set_silent(peer, true),
            Input::Answering(peer) => self.schedulers.set_silent(peer, false),
            Input::RoundTrip(peer, round_trip) => self.schedulers.set_round_trip(peer, round_trip),
            Input::Drain => self.begin_draining(out),
            Input::Key(..) | Input::Packets(_) | Input::Thawed => {}
        }
        self.pace.set_round_trip(self.schedulers.mean_round_trip());
        Ok(())
    }

    fn advance(&mut self, now: Time, out: &mut Outbox) {
        self.mind_orphans(now, out);
        self.schedulers.expire(now, &mut self.lanes);
        self.pace.elapse(now, self.slots.used() as u32);
        self.lanes.elapse(now, self.config.slots, || self.pace.horizon());
        if self.lanes.are_shared() {
            self.slots.set_least_cost(self.pace.least_cost());
        }

        // A task that can start now does, however long it has waited.
        self.slots.collect(now, &mut self.ledger, &mut self.lanes);
        self.finish_loading(now);
        self.mind_deadline(now, out);
        self.mind_cutoff(now);
        self.review_staged(now);
        self.start_fetched(now);
        let mut ended = self.count_endings();
        self.hand_back(now, out);
        // What was handed back may have stood in the way of others.
        self.start_fetched(now);
        let reservations = self.lanes.sum(
            |_| true,
            |lane| {
                if lane.demand.is_some() && !self.config.is_alone {
                    0
                } else {
                    lane.reservations.slots()
                }
            },
        );
        self.pace.plan_bulk(reservations, self.lanes.sum(|_| true, Lane::admitted));
        self.look_ahead(now, Horizon::Ask);
        self.try_standbys(now);
        let messages_before = out.actions().len();
        self.serve_lanes(now, out);
        let has_asked = out.actions().len() > messages_before;
        ended += self.count_endings();
        self.next_ask = None;
        if self.lanes.iter().any(|lane| lane.reservations.slots() > 0) {
            self.next_ask = self.slots.forecast().next_ask(now, self.pace.round_trip());
        }
        self.fetch_blobs(out);
        self.stage(now);
        self.slots.flush(now);

        let reported_to = self.report(now, ended, has_asked, out);
        self.mind_idle_timeout(now, out);
        self.offer(reported_to, out);
        if self.draining && self.ledger.is_empty() {
            self.schedulers.announce_cleared(self.tombstones.is_certain_of_all(), out);
        }
    }

    fn deadline(&self) -> Option<Time> {
        let expiry = self.ledger.next_expiry().map(|(at, _)| at);
        let report = self.lingering.map(|lingering| lingering.until);
        let hand_back = self.next_hand_back().map(|(at, ..)| at);
        let auction = self.auction.as_ref().map(|auction| auction.until);
        let answers = earliest(auction, self.schedulers.deadline());
        let waits = earliest(earliest(expiry, report), earliest(hand_back, answers));
        let leaving = earliest(self.leaves_at(), self.cutoff.deadline());
        let waits = earliest(waits, earliest(leaving, self.eviction_deadline()));
        earliest(earliest(self.slots.deadline(), self.next_ask), waits)
    }

    fn depends_on(&self, peer: Peer) -> bool {
        self.schedulers.is_awaited(peer)
    }

    fn is_drained(&self) -> bool {
        (self.draining && self.ledger.is_empty() && self.schedulers.all_said_farewell())
            || self.cutoff == Cutoff::Over
    }

    fn check_invariants(&self) {
        self.lanes.check_invariants();
        self.slots.check_invariants(&self.lanes);
        self.schedulers.check_invariants(&self.lanes);
        let waiting = self
            .lanes
            .iter()
            .flat_map(|lane| lane.pinned.accounts().chain(lane.fetched.accounts()));
        self.loader.iter().for_each(|loader| loader.check_invariants());
        let loading = self.loader.iter().flat_map(|loader| loader.accounts());
        self.ledger.check_invariants(waiting.chain(loading).chain(self.slots.accounts()));
    }
}
