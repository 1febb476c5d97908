//! Cancels: the tags that a source names, and the messages that stop their tasks.

use std::ops::Range;

use spadger_core::{Attachment, TaskId};
use spadger_machine::{Outbox, Peer};
use spadger_wire::{FromClient, limits};

/// Ranges of tags, in order, with those that overlap joined.
#[derive(Debug)]
pub(crate) struct TagRanges(Vec<Range<u64>>);

impl TagRanges {
    pub(crate) fn all() -> Self {
        std::iter::once(0..u64::MAX).collect()
    }

    pub(crate) fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    pub(crate) fn iter(&self) -> impl Iterator<Item = Range<u64>> {
        self.0.iter().cloned()
    }

    pub(crate) fn contains(&self, tag: u64) -> bool {
        let first_not_over = self.0.partition_point(|range| range.end <= tag);
        self.0.get(first_not_over).is_some_and(|range| range.start <= tag)
    }
}

impl FromIterator<Range<u64>> for TagRanges {
    fn from_iter<I: IntoIterator<Item = Range<u64>>>(ranges: I) -> Self {
        let mut ranges: Vec<_> = ranges.into_iter().collect();
        ranges.sort_unstable_by_key(|range| range.start);
        ranges.dedup_by(|next, earlier| {
            let overlaps = next.start <= earlier.end;
            if overlaps {
                earlier.end = earlier.end.max(next.end);
            }
            overlaps
        });
        Self(ranges)
    }
}

pub(crate) fn send_cancels(
    scheduler: Peer,
    attachment: Attachment,
    ids: &[TaskId],
    out: &mut Outbox,
) {
    for ids in ids.chunks(limits::BATCH) {
        out.send(scheduler, FromClient::Cancel { attachment, ids: ids.to_vec() });
    }
}
