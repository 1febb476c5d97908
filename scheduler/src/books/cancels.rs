//! Cancels.
//!
//! A waiting task that is cancelled loses its row at once, but stays in its pool, where finding it
//! would take a search. It is then *stale*, and is dropped when its turn comes. Once a quarter of
//! all tasks are stale they are swept out together, so a cancel costs in proportion to its tasks.

use std::collections::BTreeMap;

use spadger_core::TaskId;
use spadger_machine::Outbox;
use spadger_wire::{Status, Task, ToWorker};

use super::Books;
use crate::batch::{AttachmentKey, discard};
use crate::table::{TaskState, Volume};

impl Books {
    /// Passes a cancel on to the workers that have the tasks, and ends those that wait here.
    pub(crate) fn cancel(&mut self, key: AttachmentKey, ids: Vec<TaskId>, out: &mut Outbox) {
        let entry = &mut self.attachments[key];
        let attachment = entry.attachment;
        let mut by_state = BTreeMap::<TaskState, Vec<TaskId>>::new();
        for id in ids {
            if let Some(state) = entry.table.cancel(id) {
                by_state.entry(state).or_default().push(id);
            }
        }
        for (state, ids) in by_state {
            match state {
                TaskState::Waiting => {
                    let before = self.attachments[key].table.volume();
                    self.end(key, &ids, state, Status::Cancelled, out);
                    let entry = &mut self.attachments[key];
                    entry.stale += before - entry.table.volume();
                }
                TaskState::Granted(worker) => {
                    // Whoever cancels a task should not have to wait for a silent worker.
                    if self.workers[worker].is_silent {
                        self.end(key, &ids, state, Status::Cancelled, out);
                    }
                    out.send(worker, ToWorker::Cancel { attachment, ids });
                }
            }
        }
    }

    /// How many stale tasks are in pools, or parked.
    pub(crate) fn stale(&self) -> usize {
        self.attachments.iter().map(|entry| entry.stale.tasks).sum()
    }

    pub(crate) fn is_sweep_due(&self) -> bool {
        let mut stale = Volume::default();
        let mut live = Volume::default();
        for entry in self.attachments.iter() {
            stale += entry.stale;
            live += entry.table.volume();
        }
        3 * stale.tasks > live.tasks || 3 * stale.bytes > live.bytes
    }

    pub(crate) fn is_stale(&self, key: AttachmentKey, task: &Task) -> bool {
        let entry = &self.attachments[key];
        entry.stale.tasks > 0 && entry.table.state(task.id).is_none()
    }

    /// Drops the stale tasks that are parked. Placement must have dropped its own.
    pub(crate) fn finish_sweep(&mut self) {
        self.quotas.remove(|key, task| self.attachments[key].table.state(task.id).is_none());
        for key in self.attachments.keys() {
            let entry = &mut self.attachments[key];
            entry.stale = Volume::default();
            entry.parked.retain_mut(|batch| {
                discard(&mut batch.tasks, |task| entry.table.state(task.id).is_none());
                !batch.tasks.is_empty()
            });
        }
    }

    /// Drops the stale tasks among some that have left placement.
    #[inline]
    pub(super) fn drop_stale(&mut self, key: AttachmentKey, tasks: &mut Vec<Task>) {
        let entry = &mut self.attachments[key];
        if entry.stale.tasks > 0 {
            for task in tasks.extract_if(.., |task| entry.table.state(task.id).is_none()) {
                entry.stale = entry.stale - Volume { tasks: 1, bytes: task.payload.len() as u64 };
            }
        }
    }
}
