//! What a worker remembers of an attachment after its account has closed.

use std::collections::{BTreeMap, VecDeque};

use spadger_protocol::Attachment;

/// Attachments remembered. Past this, the oldest is forgotten.
const CAPACITY: usize = 1 << 16;

#[derive(Debug, Default)]
pub(crate) struct Tombstones {
    all: BTreeMap<Attachment, Tombstone>,
    oldest_first: VecDeque<Attachment>,
}

#[derive(Clone, Copy, Debug, Default)]
struct Tombstone {
    /// The epoch of the latest fence.
    fence: Option<u32>,
    dropped_outcomes: bool,
}

impl Tombstones {
    /// Whether the attachment's grants are refused, as they are from its first fence on.
    #[inline]
    pub(crate) fn is_fenced(&self, attachment: Attachment) -> bool {
        self.all.get(&attachment).is_some_and(|tombstone| tombstone.fence.is_some())
    }

    /// Records a fence, unless a later one has come already. Returns whether it counts.
    pub(crate) fn fence(&mut self, attachment: Attachment, epoch: u32) -> bool {
        let tombstone = self.entry(attachment);
        let is_latest = tombstone.fence <= Some(epoch);
        if is_latest {
            tombstone.fence = Some(epoch);
        }
        is_latest
    }

    /// Records that tasks started here, and their outcomes were dropped unacknowledged.
    pub(crate) fn note_dropped_outcomes(&mut self, attachment: Attachment) {
        self.entry(attachment).dropped_outcomes = true;
    }

    /// Whether the worker can still name every task of the attachment that started here.
    pub(crate) fn is_certain_of(&self, attachment: Attachment) -> bool {
        self.all.get(&attachment).is_none_or(|tombstone| !tombstone.dropped_outcomes)
    }

    pub(crate) fn is_certain_of_all(&self) -> bool {
        self.all.values().all(|tombstone| !tombstone.dropped_outcomes)
    }

    fn entry(&mut self, attachment: Attachment) -> &mut Tombstone {
        if !self.all.contains_key(&attachment) {
            if self.all.len() >= CAPACITY
                && let Some(oldest) = self.oldest_first.pop_front()
            {
                self.all.remove(&oldest);
            }
            self.oldest_first.push_back(attachment);
        }
        self.all.entry(attachment).or_default()
    }
}
