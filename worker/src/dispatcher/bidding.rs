//! Deciding to [auction](crate::auction) a free slot, and asking the winner for its task.

use spadger_core::Time;
use spadger_machine::{Outbox, Peer};
use spadger_wire::{Bid, Flow, FromWorker, Lead};

use super::{Dispatcher, Service};
use crate::Executor;
use crate::auction::Auction;
use crate::lanes::{LaneKey, LaneTurn};
use crate::reservations::Reservations;

/// The most schedulers that are invited. More finds the first job more surely, and costs messages.
const MOST_INVITED: usize = 16;

/// Tasks must last this many round trips. Fewer orders shorter tasks exactly too, but at 100 a busy
/// fleet's messages rise by half.
const LEAST_ROUND_TRIPS: u64 = 200;

impl<E: Executor> Dispatcher<E> {
    pub(crate) fn hear_bids(&mut self, from: Peer, number: u32, bids: Vec<Bid>) {
        self.schedulers.set_owes_bid(from, false);
        if let Some(auction) = &mut self.auction {
            auction.hear(from, number, bids);
        }
    }

    /// Whether the lane has a free slot, and that is to be auctioned.
    #[inline]
    pub(super) fn is_for_auction(&self, now: Time, key: LaneKey) -> bool {
        let lane = &self.lanes[key];
        let has_waited = lane.reservations.front_arrived().is_some_and(|arrived| arrived < now);
        if !has_waited || lane.demand.is_some() || self.is_draining || self.schedulers.len() < 2 {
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
    pub(super) fn hold_auction(&mut self, now: Time, turn: LaneTurn, out: &mut Outbox) -> Service {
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
        tracing::debug!(?winner, "an auction has closed");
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
        self.auction = Some(Auction::new(self.auctions, lane, awaited, until));
    }
}
