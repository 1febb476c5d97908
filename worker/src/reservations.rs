//! A lane's reservations: a FIFO queue for each [`Flow`], and the flows take turns.
//!
//! So one client's backlog, or one huge job's, does not stand in front of everything else.
//!
//! Wide reservations are the exception. Gathering slots idles them, unless a wide task has just left
//! them all free, and turns would put a narrow task between every two wide ones. So where either of
//! two reservations is wide, the newer *defers* to the older, for up to [`MOST_DEFERRALS`] turns.
//!
//! A withdrawal only marks reservations, which leave the queue when they reach its front. Both go
//! oldest first, so a count for each pool is enough to say which are marked.
//!
//! For example, flow A has reservations 1, 2 and 3, and flow B has 4. Then 2 is withdrawn. They are
//! served as 1, 4 and 3.

use std::collections::VecDeque;
use std::sync::Arc;

use spadger_core::{PoolId, Time};
use spadger_machine::{Peer, Violation};
use spadger_wire::{DataOwner, Flow, Lead, Probe};

use crate::resources::Demand;
use crate::tallies::{PoolKey, Tallies};

/// Withdrawn reservations are first swept out when the queues are this long.
const LEAST_SWEPT: usize = 64;
/// The turns that a reservation, or a lane, gives up to older ones. More keeps wide tasks together, and fewer lets
/// a client pass another's backlog sooner.
pub(crate) const MOST_DEFERRALS: u8 = 64;

#[derive(Debug, Default)]
pub(crate) struct ReservationQueue {
    /// The flow at the front is served next, and its oldest reservation is not withdrawn. A flow is
    /// empty only if it is the only one.
    flows: VecDeque<VecDeque<QueuedReservations>>,
    pools: Tallies,
    entries: usize,
    /// How many entries the last sweep left.
    kept: usize,
    slots: u64,
    /// How many entries it has ever had.
    arrivals: u64,
}

#[derive(Debug)]
struct QueuedReservations {
    /// Its place in the order of arrival, across the flows.
    arrival: u64,
    arrived: Time,
    /// The turns that it has given up.
    deferrals: u8,
    reservations: Reservations,
}

impl QueuedReservations {
    fn defers_to(&self, other: &Self) -> bool {
        let is_either_wide = self.reservations.task_slots > 1 || other.reservations.task_slots > 1;
        is_either_wide && other.arrival < self.arrival && self.deferrals < MOST_DEFERRALS
    }
}

/// The reservations that one probe left.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Reservations {
    pub(crate) scheduler: Peer,
    pub(crate) pool: PoolId,
    pub(crate) count: u32,
    /// The slots that each is for.
    pub(crate) task_slots: u32,
    pub(crate) lead: Lead,
    pub(crate) flow: Flow,
    pub(crate) data_owner: Option<DataOwner>,
}

/// A probe that is not in a queue, with the resources that its tasks take.
#[derive(Debug)]
pub(crate) struct WaitingProbe {
    pub(crate) probe: Probe,
    pub(crate) demand: Option<Arc<Demand>>,
}

impl Reservations {
    pub(crate) fn slots(&self) -> u64 {
        u64::from(self.count) * u64::from(self.task_slots)
    }

    fn key(&self) -> PoolKey {
        PoolKey { scheduler: self.scheduler, pool: self.pool }
    }
}

impl ReservationQueue {
    /// The slots that its reservations are for.
    #[inline]
    pub(crate) fn slots(&self) -> u64 {
        self.slots
    }

    /// Adds reservations behind those of their flow that `arrived` no later.
    pub(crate) fn push(&mut self, arrived: Time, new: Reservations) -> Result<(), Violation> {
        if new.count == 0 {
            return Err(Violation("an empty probe"));
        }
        if self.entries >= 2 * self.kept + LEAST_SWEPT && self.pools.has_withdrawn() {
            self.sweep();
        }
        self.pools.add(new.key(), new.count, new.task_slots)?;
        let is_its_flow = |flow: &VecDeque<QueuedReservations>| {
            flow.front().is_none_or(|oldest| oldest.reservations.flow == new.flow)
        };
        let entry =
            QueuedReservations { arrival: self.arrivals, arrived, deferrals: 0, reservations: new };
        match self.flows.iter().position(is_its_flow) {
            Some(place) => {
                let flow = &mut self.flows[place];
                let newer = flow.iter().rev().take_while(|other| other.arrived > arrived).count();
                flow.insert(flow.len() - newer, entry);
            }
            None => self.flows.push_back([entry].into()),
        }
        self.entries += 1;
        self.arrivals += 1;
        self.slots += new.slots();
        self.clear_front();
        Ok(())
    }

    /// The reservations whose turn it is.
    #[inline]
    pub(crate) fn front(&self) -> Option<&Reservations> {
        // The count is at hand, while even an empty queue is a cache miss away.
        (self.slots > 0).then(|| &self.flows[0][0].reservations)
    }

    /// When the reservations whose turn it is arrived.
    pub(crate) fn front_arrived(&self) -> Option<Time> {
        (self.slots > 0).then(|| self.flows[0][0].arrived)
    }

    /// Takes up to `most` of the reservations whose turn it is, which ends their flow's turn.
    pub(crate) fn pop(&mut self, most: u32) -> Option<Reservations> {
        let front = *self.front()?;
        let taken = Reservations { count: most.min(front.count), ..front };
        if taken.count == 0 {
            return None;
        }
        self.flows[0][0].reservations.count -= taken.count;
        self.pools.take(taken.key(), taken.count);
        self.slots -= taken.slots();
        if taken.count == front.count {
            self.flows[0].pop_front();
            self.entries -= 1;
        }
        self.pass_turn();
        Some(taken)
    }

    pub(crate) fn pass_turn(&mut self) {
        self.rotate();
        self.defer();
    }

    #[inline]
    fn rotate(&mut self) {
        if self.flows.len() > 1 {
            let flow = self.flows.pop_front().filter(|flow| !flow.is_empty());
            self.flows.extend(flow);
        }
        self.clear_front();
    }

    /// Passes the turn on until it comes to a reservation that defers to no other.
    #[inline]
    fn defer(&mut self) {
        while self.flows.iter().skip(1).any(|other| self.flows[0][0].defers_to(&other[0])) {
            self.flows[0][0].deferrals += 1;
            self.rotate();
        }
    }

    /// Removes up to `count` of a pool's reservations, the oldest first.
    pub(crate) fn withdraw(&mut self, scheduler: Peer, pool: PoolId, count: u32) {
        self.slots -= self.pools.withdraw(PoolKey { scheduler, pool }, count);
        self.clear_front();
        self.defer();
    }

    pub(crate) fn remove_scheduler(&mut self, scheduler: Peer) {
        let theirs = self.iter().filter(|entry| entry.scheduler == scheduler);
        for pool in theirs.map(|entry| entry.pool).collect::<Vec<_>>() {
            self.withdraw(scheduler, pool, u32::MAX);
        }
        // The next scheduler with this number may use the same pool ids.
        self.sweep();
    }

    /// Drops withdrawn reservations until it is the turn of one that is not.
    #[inline]
    fn clear_front(&mut self) {
        while self.pools.has_withdrawn() {
            let flow = &mut self.flows[0];
            let front = &mut flow[0].reservations;
            front.count -= self.pools.take_withdrawn(front.key(), front.count);
            if front.count > 0 {
                return;
            }
            flow.pop_front();
            self.entries -= 1;
            if flow.is_empty() && self.flows.len() > 1 {
                self.flows.pop_front();
            }
        }
    }

    /// Drops every withdrawn reservation, since they could pile up behind a long task.
    fn sweep(&mut self) {
        for flow in &mut self.flows {
            flow.retain_mut(|QueuedReservations { reservations, .. }| {
                reservations.count -=
                    self.pools.take_withdrawn(reservations.key(), reservations.count);
                reservations.count > 0
            });
        }
        self.flows.retain(|flow| !flow.is_empty());
        self.entries = self.flows.iter().map(VecDeque::len).sum();
        self.kept = self.entries;
    }

    pub(crate) fn iter(&self) -> impl Iterator<Item = &Reservations> {
        self.flows.iter().flatten().map(|entry| &entry.reservations)
    }

    /// Those whose pools have any left here that are not withdrawn.
    pub(crate) fn live(&self) -> impl Iterator<Item = &Reservations> {
        self.iter().filter(|it| self.pools.has_live(it.key()))
    }

    pub(crate) fn check_invariants(&self) {
        assert_eq!(self.entries, self.iter().count());
        assert!(self.flows.len() == 1 || self.flows.iter().all(|flow| !flow.is_empty()));
        let queued = self.iter().map(|entry| u64::from(entry.count)).sum();
        self.pools.check_invariants(queued, self.slots, self.front().map(Reservations::key));
    }
}
