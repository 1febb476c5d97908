//! How long a worker keeps the values that its tasks have made.
//!
//! A value is *pinned* in the cache for as long as its client renews its lease. After that it is
//! evicted as any blob is, and in the end removed, though a client that comes back can pin it again.
//!
//! Pinned values may take half of the cache before their clients' producers have to wait. Tasks that
//! use values go on, since that is what frees them, and may fill another quarter with their own.

use std::collections::BTreeMap;

use spadger_core::{Span, Time, earliest};
use spadger_wire::DataOwner;

use crate::BlobKey;
use crate::loader::Owner;

/// It outlasts any outage that is promised to lose nothing.
const LEASE: Span = Span::secs(60);

#[derive(Debug)]
pub(crate) struct Leases {
    all: BTreeMap<BlobKey, Lease>,
    /// How many values each client has pinned, if any.
    counts: BTreeMap<Owner, usize>,
    pinned: usize,
    pinned_bytes: u64,
    /// How long after its lease a value is removed.
    keep_for: Span,
    /// No lease needs a look before this.
    review_at: Option<Time>,
}

#[derive(Debug)]
struct Lease {
    owner: DataOwner,
    until: Time,
    is_pinned: bool,
}

impl Leases {
    pub(crate) fn new(keep_for: Span) -> Self {
        let (all, counts) = Default::default();
        Self { all, counts, pinned: 0, pinned_bytes: 0, keep_for, review_at: None }
    }

    pub(crate) fn is_pinned(&self, key: &BlobKey) -> bool {
        self.all.get(key).is_some_and(|lease| lease.is_pinned)
    }

    /// How many values are pinned, and their bytes.
    #[inline]
    pub(crate) fn pinned(&self) -> (usize, u64) {
        (self.pinned, self.pinned_bytes)
    }

    pub(crate) fn has_any_of(&self, owner: Owner) -> bool {
        self.counts.contains_key(&owner)
    }

    pub(crate) fn grant(&mut self, now: Time, key: BlobKey, owner: DataOwner) {
        self.end(key);
        self.all.insert(key, Lease { owner, until: now + LEASE, is_pinned: true });
        *self.counts.entry((key.tenant, owner)).or_default() += 1;
        self.pinned += 1;
        self.pinned_bytes += key.id.len;
        self.review_at = earliest(self.review_at, Some(now + LEASE));
    }

    pub(crate) fn renew(&mut self, now: Time, key: BlobKey) {
        if let Some(lease) = self.all.get(&key) {
            self.grant(now, key, lease.owner);
        }
    }

    pub(crate) fn end(&mut self, key: BlobKey) {
        self.unpin(key);
        self.all.remove(&key);
        self.review_at.take_if(|_| self.all.is_empty());
    }

    /// Unpins the values whose leases have run out, and returns those that are to be removed.
    #[inline]
    pub(crate) fn review(&mut self, now: Time) -> Vec<BlobKey> {
        if self.review_at.is_none_or(|at| now < at) {
            return Vec::new();
        }
        let over = self.all.iter().filter(|(_, lease)| lease.until <= now);
        let mut over: Vec<_> = over.map(|(&key, _)| key).collect();
        over.iter().for_each(|&key| self.unpin(key));
        over.retain(|key| self.all[key].until + self.keep_for <= now);
        over.iter().for_each(|&key| self.end(key));
        let next = |it: &Lease| if it.is_pinned { it.until } else { it.until + self.keep_for };
        self.review_at = self.all.values().map(next).min();
        over
    }

    #[inline]
    pub(crate) fn deadline(&self) -> Option<Time> {
        self.review_at
    }

    pub(crate) fn check_invariants(&self, is_whole: impl Fn(BlobKey) -> bool) {
        assert!(self.all.keys().all(|&key| is_whole(key)));
        let pinned = || self.all.keys().filter(|key| self.is_pinned(key));
        assert_eq!(self.pinned(), (pinned().count(), pinned().map(|key| key.id.len).sum()));
        assert_eq!(self.pinned, self.counts.values().sum());
    }

    fn unpin(&mut self, key: BlobKey) {
        let Some(lease) = self.all.get_mut(&key).filter(|lease| lease.is_pinned) else { return };
        lease.is_pinned = false;
        self.pinned -= 1;
        self.pinned_bytes -= key.id.len;
        let owner = (key.tenant, lease.owner);
        let count = self.counts.remove(&owner).expect("each pinned value is counted") - 1;
        self.counts.extend((count > 0).then_some((owner, count)));
    }
}
