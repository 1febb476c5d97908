//! What a worker remembers of an attachment after its account has closed.
//!
//! It is bounded, and the tenant that has most pays for that. So one tenant cannot make the worker
//! forget another's fences. Nor is the worker ever certain of what it has forgotten.

use std::collections::{BTreeMap, BTreeSet, VecDeque};

use spadger_core::{Attachment, TenantId};

/// Attachments remembered of each kind, for all tenants together.
const CAPACITY: usize = 1 << 16;

#[derive(Debug, Default)]
pub(crate) struct Tombstones {
    /// The epoch of each attachment's latest fence.
    fences: Bounded<u32>,
    /// Attachments whose tasks started here, and whose outcomes were dropped unacknowledged.
    dropped: Bounded<()>,
    /// Tenants with such an attachment that is no longer in `dropped`.
    uncertain: BTreeSet<TenantId>,
    /// Whether it has ever dropped outcomes of a job that had not been cancelled.
    has_dropped_wanted: bool,
}

/// A map that evicts the oldest entry of the tenant with the most.
#[derive(Debug, Default)]
struct Bounded<T> {
    entries: BTreeMap<Attachment, T>,
    oldest_first: BTreeMap<TenantId, VecDeque<Attachment>>,
}

impl Tombstones {
    /// Whether the attachment's grants are refused, as they are from its first fence on.
    #[inline]
    pub(crate) fn is_fenced(&self, attachment: Attachment) -> bool {
        self.fences.entries.contains_key(&attachment)
    }

    /// Records a fence, unless a later one has come already. Returns whether it counts.
    pub(crate) fn fence(&mut self, attachment: Attachment, epoch: u32) -> bool {
        let is_latest = self.fences.entries.get(&attachment) <= Some(&epoch);
        if is_latest {
            self.fences.insert(attachment, epoch);
        }
        is_latest
    }

    pub(crate) fn note_dropped_outcomes(&mut self, attachment: Attachment) {
        self.has_dropped_wanted = true;
        self.note_dismissal(attachment);
    }

    /// A cancelled job's client may come back through a scheduler that has not heard of that. It
    /// must not be told that its tasks never started.
    pub(crate) fn note_dismissal(&mut self, attachment: Attachment) {
        if let Some(evicted) = self.dropped.insert(attachment, ()) {
            self.uncertain.insert(evicted.tenant);
        }
    }

    /// Whether the worker can still name every task of the attachment that started here.
    pub(crate) fn is_certain_of(&self, attachment: Attachment) -> bool {
        !self.dropped.entries.contains_key(&attachment)
            && !self.uncertain.contains(&attachment.tenant)
    }

    pub(crate) fn is_certain_of_all(&self) -> bool {
        !self.has_dropped_wanted
    }
}

impl<T> Bounded<T> {
    /// Returns the attachment that had to make way, if any.
    fn insert(&mut self, attachment: Attachment, value: T) -> Option<Attachment> {
        if self.entries.insert(attachment, value).is_none() {
            self.oldest_first.entry(attachment.tenant).or_default().push_back(attachment);
        }
        if self.entries.len() <= CAPACITY {
            return None;
        }
        let evicted = self.oldest_first.values_mut().max_by_key(|own| own.len())?.pop_front()?;
        self.oldest_first.retain(|_, own| !own.is_empty());
        self.entries.remove(&evicted);
        Some(evicted)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn of(tenant: u64, id: u64) -> Attachment {
        Attachment { tenant: TenantId(tenant), id }
    }

    #[test]
    fn no_number_of_fences_makes_a_worker_forget_another_tenants_or_what_it_dropped() {
        let mut tombstones = Tombstones::default();
        tombstones.fence(of(1, 0), 1);
        tombstones.note_dropped_outcomes(of(2, 0));
        for id in 0..2 * CAPACITY as u64 {
            tombstones.fence(of(2, id), 1);
        }
        assert!(tombstones.is_fenced(of(1, 0)) && !tombstones.is_fenced(of(2, 0)));
        assert!(!tombstones.is_certain_of(of(2, 0)) && tombstones.is_certain_of(of(2, 1)));
    }

    #[test]
    fn a_worker_is_never_certain_of_what_it_has_forgotten_that_it_dropped() {
        let mut tombstones = Tombstones::default();
        for id in 0..=CAPACITY as u64 {
            tombstones.note_dropped_outcomes(of(2, id));
        }
        assert!(!tombstones.is_certain_of(of(2, 0)) && tombstones.is_certain_of(of(1, 0)));
    }
}
