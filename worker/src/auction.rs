//! Auctions: giving a free slot to the first job in the fleet, and not the first that probed here.
//!
//! When tasks are long, a small job's few reservations may all sit behind them, while other workers
//! go on serving large jobs. So once a probe has said that tasks are waiting long, its lane is
//! *contended*, and each slot that it gets is auctioned:
//!
//! 1. The worker keeps the slot free, and invites the schedulers.
//! 2. Each bids with its best [rank](spadger_protocol::Rank), or says that it has nothing.
//! 3. The worker asks the winner. If nobody has bid, the lane is no longer contended.
//!
//! That idles the slot for a round trip, and costs two messages a scheduler, so it is done only where
//! tasks are far longer. Wide and unranked reservations get their turns without one.
//!
//! For example, a slot comes free, and the oldest reservation is for a huge job at S. T has no
//! reservation here, but bids with a job that has just arrived, and gets the slot.

use spadger_protocol::{Bid, Flow, FromWorker, Lead, Outbox, Peer, Time};

use crate::dispatch::Service;
use crate::lanes::LaneKey;
use crate::reservations::Reservations;
use crate::{Executor, Worker};

/// The most schedulers that are invited. More finds the first job more surely, and costs messages.
const MOST_INVITED: usize = 16;
/// Tasks must last this many round trips, so that an auction idles under 1% of a slot's time.
const LEAST_ROUND_TRIPS: u64 = 100;
/// They must also last this many for each scheduler that is invited, which keeps messages rare.
const ROUND_TRIPS_PER_INVITATION: u64 = 20;

#[derive(Debug)]
pub(crate) struct Auction {
    number: u32,
    lane: LaneKey,
    awaited: Vec<Peer>,
    /// When it closes without the bids that are still awaited.
    pub(crate) until: Time,
    bids: Vec<(Peer, Bid)>,
}

impl Auction {
    pub(crate) fn hear(&mut self, from: Peer, number: u32, bid: Option<Bid>) {
        if number == self.number && self.awaited.contains(&from) {
            self.forget(from);
            self.bids.extend(bid.filter(|bid| bid.count > 0).map(|bid| (from, bid)));
        }
    }

    pub(crate) fn forget(&mut self, scheduler: Peer) {
        self.awaited.retain(|&other| other != scheduler);
        self.bids.retain(|&(other, _)| other != scheduler);
    }

    pub(crate) fn is_open(&self, now: Time) -> bool {
        !self.awaited.is_empty() && now < self.until
    }

    /// The client with the best rank wins, and then its best job. The two are compared apart, since
    /// each scheduler counts only the slots that it has granted itself.
    fn winner(&self) -> Option<(Peer, Bid)> {
        let client = self.bids.iter().map(|(_, bid)| bid.rank.client).min()?.id;
        let its_bids = self.bids.iter().filter(|(_, bid)| bid.rank.client.id == client);
        its_bids.min_by_key(|(_, bid)| bid.rank.job).copied()
    }
}

impl<E: Executor> Worker<E> {
    /// Whether the lane has a free slot, and that is to be auctioned.
    #[inline]
    pub(crate) fn is_for_auction(&self, key: LaneKey) -> bool {
        let lane = &self.lanes[key];
        if !lane.is_contended || self.draining || self.schedulers.len() < 2 {
            return false;
        }
        // The winner might be a client whose tasks could only be handed back.
        if self.loader.as_ref().is_some_and(|loader| loader.is_busy()) {
            return false;
        }
        let could_bid =
            |front: &Reservations| front.flow != Flow::UNRANKED && front.task_slots == 1;
        let invited = self.schedulers.len().min(MOST_INVITED) as u64;
        let round_trips = LEAST_ROUND_TRIPS.max(ROUND_TRIPS_PER_INVITATION * invited);
        lane.reservations.front().is_none_or(could_bid)
            && self.pace.tasks_last(round_trips)
            && self.room(key.priority(), Lead::None) > 0
    }

    /// Opens an auction for the lane, waits for it, or acts on its result.
    pub(crate) fn hold_auction(&mut self, now: Time, key: LaneKey, out: &mut Outbox) -> Service {
        if self.auction.as_ref().is_some_and(|auction| auction.is_open(now)) {
            return Service::Blocked;
        }
        let Some(auction) = self.auction.take().filter(|auction| auction.lane == key) else {
            self.open_auction(now, key, out);
            return Service::Served;
        };
        for &scheduler in &auction.awaited {
            self.schedulers.set_owes_bid(scheduler, true);
        }
        let room = self.room(key.priority(), Lead::None) as u32;
        let lane = &mut self.lanes[key];
        let winner = auction.winner();
        tracing::debug!(?winner, bids = auction.bids.len(), "an auction has closed");
        let Some((scheduler, bid)) = winner.filter(|&(from, _)| !self.schedulers.is_overdue(from))
        else {
            lane.is_contended = false;
            return Service::Served;
        };
        let (pool, count) = (bid.pool, bid.count.min(room));
        lane.reservations.pass_turn();
        // The scheduler counts any ask against the pool's reservations here.
        lane.reservations.withdraw(scheduler, pool, count);
        let ask = Reservations {
            scheduler,
            pool,
            count,
            task_slots: 1,
            lead: Lead::None,
            flow: Flow::UNRANKED,
            data_owner: None,
        };
        self.schedulers.ask(now, ask, lane);
        out.send(scheduler, FromWorker::Ask { pool, count });
        Service::Served
    }

    fn open_auction(&mut self, now: Time, lane: LaneKey, out: &mut Outbox) {
        self.auctions = self.auctions.wrapping_add(1);
        let awaited = self.schedulers.choose_bidders(MOST_INVITED, &mut self.rng);
        let (tenant, priority) = (lane.tenant(), lane.priority());
        for &scheduler in &awaited {
            out.send(scheduler, FromWorker::Auction { auction: self.auctions, tenant, priority });
        }
        let until = self.schedulers.answer_by(now, &awaited);
        self.auction =
            Some(Auction { number: self.auctions, lane, awaited, until, bids: Vec::new() });
    }
}
