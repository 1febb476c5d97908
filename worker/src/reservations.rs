//! The FIFO queue of reservations.

use std::collections::{BTreeMap, BTreeSet};

use spadger_protocol::{Lead, Peer, PoolId, Violation};

/// Probes that one worker remembers. Schedulers' own limits keep an honest fleet below this.
const MAX_ENTRIES: usize = 1 << 24;

/// Reservations in order of arrival. Every operation is logarithmic, however deep the backlog.
#[derive(Debug, Default)]
pub(crate) struct ReservationQueue {
    entries: BTreeMap<Place, Reservations>,
    by_pool: BTreeSet<(Peer, PoolId, Place)>,
    next_place: Place,
    slots: u64,
}

type Place = u64;

/// The reservations that one probe left.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Reservations {
    pub(crate) scheduler: Peer,
    pub(crate) pool: PoolId,
    pub(crate) count: u32,
    /// The slots that each is for.
    pub(crate) task_slots: u32,
    pub(crate) lead: Lead,
}

impl Reservations {
    pub(crate) fn slots(&self) -> u64 {
        u64::from(self.count) * u64::from(self.task_slots)
    }
}

impl ReservationQueue {
    /// The slots that its reservations are for.
    #[inline]
    pub(crate) fn slots(&self) -> u64 {
        self.slots
    }

    pub(crate) fn push(&mut self, entry: Reservations) -> Result<(), Violation> {
        if entry.count == 0 || self.entries.len() >= MAX_ENTRIES {
            return Err(Violation("an empty probe, or too many"));
        }
        self.next_place += 1;
        self.entries.insert(self.next_place, entry);
        self.by_pool.insert((entry.scheduler, entry.pool, self.next_place));
        self.slots += entry.slots();
        Ok(())
    }

    pub(crate) fn front(&self) -> Option<&Reservations> {
        // The count is at hand, while even an empty tree is a cache miss away.
        if self.slots == 0 {
            return None;
        }
        self.entries.values().next()
    }

    /// Takes up to `most` of the reservations that the oldest probe left.
    pub(crate) fn pop(&mut self, most: u32) -> Option<Reservations> {
        let (&place, &front) = self.entries.first_key_value()?;
        let count = most.min(front.count);
        (count > 0).then(|| Reservations { count: self.take(place, count), ..front })
    }

    /// Removes up to `count` of a pool's reservations, the oldest first.
    pub(crate) fn withdraw(&mut self, scheduler: Peer, pool: PoolId, mut count: u32) {
        let places = (scheduler, pool, Place::MIN)..(scheduler, pool, Place::MAX);
        while count > 0
            && let Some(&(.., place)) = self.by_pool.range(places.clone()).next()
        {
            count -= self.take(place, count);
        }
    }

    pub(crate) fn remove_scheduler(&mut self, scheduler: Peer) {
        let theirs = self.entries.extract_if(.., |_, entry| entry.scheduler == scheduler);
        self.slots -= theirs.map(|(_, entry)| entry.slots()).sum::<u64>();
        self.by_pool.retain(|&(owner, ..)| owner != scheduler);
    }

    pub(crate) fn check_invariants(&self) {
        assert_eq!(self.slots, self.entries.values().map(Reservations::slots).sum());
        assert_eq!(self.by_pool.len(), self.entries.len());
    }

    fn take(&mut self, place: Place, most: u32) -> u32 {
        let entry = self.entries.get_mut(&place).expect("both indexes hold the same places");
        let count = most.min(entry.count);
        entry.count -= count;
        self.slots -= u64::from(count) * u64::from(entry.task_slots);
        if entry.count == 0 {
            self.by_pool.remove(&(entry.scheduler, entry.pool, place));
            self.entries.remove(&place);
        }
        count
    }
}
