//! The schedulers that this worker serves, and the asks that they have yet to answer.

use std::collections::VecDeque;

use rand::seq::{IndexedRandom, SliceRandom};
use spadger_core::{Rng, Span, Time};
use spadger_machine::{Outbox, Peer, PeerMap};
use spadger_wire::FromWorker;

use crate::lanes::{Lane, LaneKey, Lanes};
use crate::reservations::{Reservations, WaitingProbe};

/// How long slots are kept for a scheduler that does not answer, beyond four round trips. Shorter
/// frees them sooner when it has died; longer overbooks less often when it is only busy.
const ANSWER_WITHIN: Span = Span::millis(20);

#[derive(Debug, Default)]
pub(crate) struct Schedulers {
    known: PeerMap<KnownScheduler>,
    all: Vec<Peer>,
    /// The schedulers that are not silent.
    answering: Vec<Peer>,
    /// The schedulers with asks that hold slots, and when each is given up on.
    awaited: Vec<(Peer, Time)>,
    total_round_trip: Span,
    /// Those of another cell that the worker is leaving, because its own answers again.
    spare: Vec<Peer>,
}

#[derive(Debug)]
struct KnownScheduler {
    round_trip: Span,
    /// The bytes that it has sent since the worker last [took stock](crate::dispatcher).
    intake: u64,
    /// Whether an auction has closed without its answer. It is then left out until that comes.
    owes_bid: bool,
    /// The asks that hold slots, the oldest first, and how many tasks they are for.
    asks: VecDeque<Asks>,
    asked: u32,
    /// Asks that are overdue, and hold no slot any more.
    overdue: u32,
    /// Reservations whose turn came while asks were overdue. They queue again once those are answered.
    set_aside: Vec<WaitingProbe>,
    told_cleared: bool,
    said_farewell: bool,
}

/// Consecutive asks for tasks of one lane and one width.
#[derive(Debug)]
struct Asks {
    lane: LaneKey,
    task_slots: u32,
    count: u32,
}

impl Schedulers {
    pub(crate) fn len(&self) -> usize {
        self.all.len()
    }

    pub(crate) fn answering(&self) -> &[Peer] {
        &self.answering
    }

    pub(crate) fn all(&self) -> &[Peer] {
        &self.all
    }

    pub(crate) fn is_answering(&self, peer: Peer) -> bool {
        self.answering.contains(&peer)
    }

    pub(crate) fn choose(&self, rng: &mut Rng) -> Option<Peer> {
        self.answering.choose(rng).copied()
    }

    /// Up to `most` of those that could be asked after an auction, chosen uniformly.
    pub(crate) fn choose_bidders(&self, most: usize, rng: &mut Rng) -> Vec<Peer> {
        let could_bid = |&peer: &Peer| {
            let scheduler = &self.known[peer];
            !scheduler.owes_bid && scheduler.overdue == 0
        };
        let mut bidders: Vec<_> = self.answering.iter().copied().filter(could_bid).collect();
        if bidders.len() > most {
            bidders = bidders.partial_shuffle(rng, most).0.to_vec();
        }
        bidders
    }

    /// Adds to a scheduler's intake. If that reaches `period`, it starts again, and the result is true.
    #[inline]
    pub(crate) fn count_intake(&mut self, peer: Peer, bytes: u64, period: u64) -> bool {
        let intake = &mut self.known[peer].intake;
        *intake += bytes;
        let is_due = *intake >= period;
        if is_due {
            *intake = 0;
        }
        is_due
    }

    pub(crate) fn set_owes_bid(&mut self, peer: Peer, owes_bid: bool) {
        self.known[peer].owes_bid = owes_bid;
    }

    /// When all of these should have answered what is sent now.
    pub(crate) fn answer_by(&self, now: Time, peers: &[Peer]) -> Time {
        peers.iter().map(|&peer| self.known[peer].limit(now)).max().unwrap_or(now)
    }

    pub(crate) fn is_awaited(&self, peer: Peer) -> bool {
        self.known.get(peer).is_some_and(|scheduler| scheduler.asked + scheduler.overdue > 0)
    }

    pub(crate) fn mean_round_trip(&self) -> Span {
        self.total_round_trip / self.len().max(1) as u64
    }

    pub(crate) fn add(&mut self, peer: Peer, round_trip: Span) {
        self.known.insert(
            peer,
            KnownScheduler {
                round_trip,
                intake: 0,
                owes_bid: false,
                asks: VecDeque::new(),
                asked: 0,
                overdue: 0,
                set_aside: Vec::new(),
                told_cleared: false,
                said_farewell: false,
            },
        );
        self.all.push(peer);
        self.answering.push(peer);
        self.total_round_trip += round_trip;
    }

    pub(crate) fn remove(&mut self, peer: Peer, lanes: &mut Lanes) {
        self.set_round_trip(peer, Span::ZERO);
        if let Some(mut scheduler) = self.known.remove(peer) {
            scheduler.settle(scheduler.asked, lanes);
        }
        self.all.retain(|&other| other != peer);
        self.spare.retain(|&other| other != peer);
        self.set_silent(peer, true);
        self.awaited.retain(|&(other, _)| other != peer);
    }

    pub(crate) fn announce_cleared(&mut self, certain: bool, out: &mut Outbox) {
        for (peer, scheduler) in self.known.iter_mut() {
            if !scheduler.told_cleared {
                scheduler.told_cleared = true;
                out.send(peer, FromWorker::Cleared { certain });
            }
        }
    }

    /// Begins to leave one scheduler, or stops if it is not too late. Returns whether it did.
    pub(crate) fn set_spare(&mut self, peer: Peer, is_spare: bool) -> bool {
        if self.spare.contains(&peer) == is_spare || self.known[peer].told_cleared {
            return false;
        }
        self.spare.retain(|&other| other != peer);
        self.spare.extend(is_spare.then_some(peer));
        true
    }

    #[inline]
    pub(crate) fn is_spare(&self, peer: Peer) -> bool {
        self.spare.contains(&peer)
    }

    pub(crate) fn has_spare(&self) -> bool {
        !self.spare.is_empty()
    }

    /// Goes on with leaving the spare schedulers that have no account here.
    pub(crate) fn leave_spare(&mut self, has_account: impl Fn(Peer) -> bool, out: &mut Outbox) {
        for &peer in self.spare.iter().filter(|&&peer| !has_account(peer)) {
            let scheduler = &mut self.known[peer];
            if !std::mem::replace(&mut scheduler.told_cleared, true) {
                // The worker lives on, so it must still be fenced, wherever it then is.
                out.send(peer, FromWorker::Cleared { certain: false });
            } else if scheduler.said_farewell {
                out.hang_up(peer);
            }
        }
    }

    pub(crate) fn farewell(&mut self, peer: Peer) {
        self.known[peer].said_farewell = true;
    }

    /// A silent one is not waited for. If it returns, it finds the worker's last words.
    pub(crate) fn all_said_farewell(&self) -> bool {
        self.answering.iter().all(|&peer| self.known[peer].said_farewell)
    }

    pub(crate) fn set_silent(&mut self, peer: Peer, is_silent: bool) {
        self.answering.retain(|&other| other != peer);
        if !is_silent {
            self.answering.push(peer);
        }
    }

    /// Whether it is asked for nothing more for now. Asks that held no slot could bind any number
    /// of tasks to this worker.
    #[inline]
    pub(crate) fn is_overdue(&self, peer: Peer) -> bool {
        self.known[peer].overdue > 0
    }

    pub(crate) fn set_aside(&mut self, peer: Peer, request: WaitingProbe) {
        self.known[peer].set_aside.push(request);
    }

    pub(crate) fn count_set_aside(&self, peer: Peer) -> usize {
        self.known[peer].set_aside.len()
    }

    /// Takes out the reservations that were set aside, unless asks are still overdue.
    #[inline]
    pub(crate) fn take_set_aside(&mut self, peer: Peer) -> Vec<WaitingProbe> {
        match &mut self.known[peer] {
            KnownScheduler { overdue: 0, set_aside, .. } => std::mem::take(set_aside),
            _ => Vec::new(),
        }
    }

    pub(crate) fn set_round_trip(&mut self, peer: Peer, round_trip: Span) {
        let old = std::mem::replace(&mut self.known[peer].round_trip, round_trip);
        self.total_round_trip = self.total_round_trip - old + round_trip;
    }

    pub(crate) fn ask(&mut self, now: Time, ask: Reservations, lane: &mut Lane) {
        let Reservations { scheduler: peer, count, task_slots, .. } = ask;
        let scheduler = &mut self.known[peer];
        if scheduler.asked == 0 {
            self.awaited.push((peer, scheduler.limit(now)));
        }
        scheduler.asked += count;
        lane.asked += ask.slots();
        match scheduler.asks.back_mut() {
            Some(last) if last.lane == lane.key && last.task_slots == task_slots => {
                last.count += count
            }
            _ => scheduler.asks.push_back(Asks { lane: lane.key, task_slots, count }),
        }
    }

    pub(crate) fn answer(&mut self, now: Time, peer: Peer, count: u32, lanes: &mut Lanes) {
        let scheduler = &mut self.known[peer];
        scheduler.overdue = scheduler.overdue.saturating_sub(count);
        let settled = count.min(scheduler.asked);
        if settled > 0 {
            scheduler.settle(settled, lanes);
            self.awaited.retain(|&(other, _)| other != peer);
            if scheduler.asked > 0 {
                self.awaited.push((peer, scheduler.limit(now)));
            }
        }
    }

    /// Frees the slots kept for schedulers that have not answered in time.
    pub(crate) fn expire(&mut self, now: Time, lanes: &mut Lanes) {
        for (peer, _) in self.awaited.extract_if(.., |&mut (_, limit)| limit <= now) {
            let scheduler = &mut self.known[peer];
            tracing::debug!(?peer, asks = scheduler.asked, "a scheduler is late with its answer");
            scheduler.overdue = scheduler.asked;
            scheduler.settle(scheduler.asked, lanes);
        }
    }

    pub(crate) fn deadline(&self) -> Option<Time> {
        self.awaited.iter().map(|&(_, limit)| limit).min()
    }

    pub(crate) fn check_invariants(&self, lanes: &Lanes) {
        for (peer, scheduler) in self.known.iter() {
            assert_eq!(scheduler.asked, scheduler.asks.iter().map(|asks| asks.count).sum());
            let is_timed = self.awaited.iter().any(|&(awaited, _)| awaited == peer);
            assert_eq!(is_timed, scheduler.asked > 0, "an ask holds a slot only for so long");
        }
        for lane in lanes.iter() {
            let all = self.known.values().flat_map(|scheduler| &scheduler.asks);
            let its = all.filter(|asks| asks.lane == lane.key);
            assert_eq!(
                lane.asked,
                its.map(|asks| u64::from(asks.count) * u64::from(asks.task_slots)).sum()
            );
        }
    }
}

impl KnownScheduler {
    /// Frees the slots of its oldest `count` asks.
    fn settle(&mut self, mut count: u32, lanes: &mut Lanes) {
        self.asked -= count;
        while count > 0 {
            let oldest = self.asks.front_mut().expect("each ask that is counted is listed");
            let settled = count.min(oldest.count);
            lanes[oldest.lane].asked -= u64::from(settled) * u64::from(oldest.task_slots);
            count -= settled;
            oldest.count -= settled;
            if oldest.count == 0 {
                self.asks.pop_front();
            }
        }
    }

    fn limit(&self, now: Time) -> Time {
        now + ANSWER_WITHIN + self.round_trip * 4
    }
}
