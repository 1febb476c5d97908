//! Auctions: giving a free slot to the first job in the fleet, and not the first that probed here.
//!
//! When tasks are long, a small job's few reservations may all sit behind them, while other workers
//! go on serving large jobs. So if reservations have had to wait for a slot, it is auctioned:
//!
//! 1. The worker keeps the slot free, and invites the schedulers.
//! 2. Each bids with its best [ranks](spadger_wire::Rank), or says that it has nothing.
//! 3. The worker asks the winner. If nobody has bid, it serves its reservations in their order.
//!
//! That idles the slot for a round trip, and costs two messages a scheduler, so it is done only where
//! tasks are far longer. Wide and unranked reservations get their turns without one.
//!
//! For example, a slot comes free, and the oldest reservation is for a huge job at S. T has no
//! reservation here, but bids with a job that has just arrived, and gets the slot.

use std::cmp::Reverse;

use spadger_core::{Span, Time};
use spadger_machine::{Outbox, Peer};
use spadger_wire::{Band, BandRank, Bid, Flow, FromWorker, Lead};

use crate::dispatch::Service;
use crate::lanes::{LaneKey, Turn};
use crate::reservations::Reservations;
use crate::{Executor, Worker};

/// The most schedulers that are invited. More finds the first job more surely, and costs messages.
const MOST_INVITED: usize = 16;
/// Tasks must last this many round trips. Fewer orders shorter tasks exactly too, but at 100 a busy
/// fleet's messages rise by half.
const LEAST_ROUND_TRIPS: u64 = 200;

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
    pub(crate) fn hear(&mut self, from: Peer, number: u32, bids: Vec<Bid>) {
        if number == self.number && self.awaited.contains(&from) {
            self.forget(from);
            self.bids.extend(bids.into_iter().filter(|bid| bid.count > 0).map(|bid| (from, bid)));
        }
    }

    pub(crate) fn forget(&mut self, scheduler: Peer) {
        self.awaited.retain(|&other| other != scheduler);
        self.bids.retain(|&(other, _)| other != scheduler);
    }

    pub(crate) fn is_open(&self, now: Time) -> bool {
        !self.awaited.is_empty() && now < self.until
    }

    /// The client with the best rank wins, then its band with the best, and then that band's oldest
    /// job. They are compared apart, since each scheduler counts only the slots that it has granted.
    fn winner(&self) -> Option<(Peer, Bid)> {
        let client = self.bids.iter().map(|(_, bid)| bid.rank.client).min()?.id;
        let its_bids = self.bids.iter().filter(|(_, bid)| bid.rank.client.id == client);
        let mut bands = [(0u32, Reverse(Span::FOREVER)); Band::COUNT];
        for BandRank { slots, passed_over, band, .. } in
            its_bids.clone().map(|(_, bid)| bid.rank.band)
        {
            let (all_slots, least_passed_over) = &mut bands[band.index()];
            *all_slots = all_slots.saturating_add(slots);
            *least_passed_over = passed_over.max(*least_passed_over);
        }
        let rank = |BandRank { band, serial, .. }| (bands[band.index()], band, serial);
        its_bids.min_by_key(|(_, bid)| rank(bid.rank.band)).copied()
    }
}

impl<E: Executor> Worker<E> {
    /// Whether the lane has a free slot, and that is to be auctioned.
    #[inline]
    pub(crate) fn is_for_auction(&self, now: Time, key: LaneKey) -> bool {
        let lane = &self.lanes[key];
        let has_waited = lane.reservations.front_arrived().is_some_and(|arrived| arrived < now);
        if !has_waited || lane.demand.is_some() || self.draining || self.schedulers.len() < 2 {
            return false;
        }
        // The winner might be a client whose tasks could only be handed back.
        if self.loader.as_ref().is_some_and(|loader| loader.is_busy(self.loading_limit())) {
            return false;
        }
        let could_bid =
            |front: &Reservations| front.flow != Flow::UNRANKED && front.task_slots == 1;

        lane.reservations.front().is_some_and(could_bid)
            && self.pace.tasks_last(LEAST_ROUND_TRIPS)
            && self.room(key.priority(), Lead::None) > 0
    }

    /// Opens an auction for the lane, waits for it, or acts on its result.
    pub(crate) fn hold_auction(&mut self, now: Time, turn: Turn, out: &mut Outbox) -> Service {
        let key = turn.lane;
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
            return self.ask(now, turn, out);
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
