//! Where to look for one worker's tasks, so that losing it costs no scan of every table.

use std::ops::Range;

use spadger_core::{TaskId, Time};

use crate::batch::AttachmentKey;

/// The log is first compacted at this length.
const LEAST_COMPACTED: usize = 16;

/// The rows that have been granted to a worker. It has all of the worker's tasks, and rows that
/// have been reused since: the tables say which are which.
#[derive(Debug, Default)]
pub(crate) struct GrantLog {
    runs: Vec<GrantedRows>,
    /// How many runs the last compaction left.
    kept: usize,
}

/// Consecutive rows that were granted together.
#[derive(Debug)]
pub(crate) struct GrantedRows {
    pub(crate) key: AttachmentKey,
    pub(crate) indices: Range<u32>,
    granted: Time,
}

impl GrantLog {
    #[inline]
    pub(crate) fn add(&mut self, at: Time, key: AttachmentKey, ids: impl Iterator<Item = TaskId>) {
        let mut indices = ids.map(|id| id.index);
        let Some(first) = indices.next() else { return };
        let mut run = first..first.saturating_add(1);
        for index in indices {
            if index != run.end {
                self.runs.push(GrantedRows { key, indices: run.clone(), granted: at });
                run.start = index;
            }
            run.end = index.saturating_add(1);
        }
        self.runs.push(GrantedRows { key, indices: run, granted: at });
    }

    pub(crate) fn clear(&mut self) {
        self.runs.clear();
        self.kept = 0;
    }

    /// Drops the runs that have no task at the worker any more, if the log has doubled.
    #[inline]
    pub(crate) fn compact(&mut self, has_tasks: impl Fn(&GrantedRows) -> bool) {
        if self.runs.len() >= 2 * self.kept + LEAST_COMPACTED {
            self.runs.retain(has_tasks);
            // A row that is granted here again and again would keep each of its earlier runs.
            self.runs.reverse();
            self.runs.sort_by_key(|run| (run.key, run.indices.start, run.indices.end));
            self.runs.dedup_by_key(|run| (run.key, run.indices.clone()));
            self.kept = self.runs.len();
        }
    }

    pub(crate) fn since(&self, time: Time) -> impl Iterator<Item = &GrantedRows> {
        self.runs.iter().filter(move |run| run.granted >= time)
    }
}
