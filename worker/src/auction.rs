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
use spadger_machine::Peer;
use spadger_wire::{Band, BandRank, Bid};

use crate::lanes::LaneKey;

#[derive(Debug)]
pub(crate) struct Auction {
    number: u32,
    pub(crate) lane: LaneKey,
    pub(crate) awaited: Vec<Peer>,
    /// When it closes without the bids that are still awaited.
    pub(crate) until: Time,
    bids: Vec<(Peer, Bid)>,
}

impl Auction {
    pub(crate) fn new(number: u32, lane: LaneKey, awaited: Vec<Peer>, until: Time) -> Self {
        Self { number, lane, awaited, until, bids: Vec::new() }
    }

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
    pub(crate) fn winner(&self) -> Option<(Peer, Bid)> {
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
