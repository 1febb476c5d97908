//! Cancels.

use std::collections::BTreeMap;

use spadger_protocol::{Outbox, Status, TaskId, ToWorker};

use super::Books;
use crate::batch::{AttachmentKey, discard};
use crate::table::State;

impl Books {
    /// Passes a cancel on to the workers that have the tasks, and ends those that wait here.
    /// It returns the latter, sorted, for placement to drop.
    pub(crate) fn cancel(
        &mut self,
        key: AttachmentKey,
        ids: Vec<TaskId>,
        out: &mut Outbox,
    ) -> Vec<TaskId> {
        let entry = &mut self.attachments[key];
        let mut waiting = Vec::new();
        let mut by_worker = BTreeMap::<_, Vec<TaskId>>::new();
        for id in ids {
            match entry.table.cancel(id) {
                Some(State::Waiting) => waiting.push(id),
                Some(State::Granted(worker)) => by_worker.entry(worker).or_default().push(id),
                None => {}
            }
        }
        for (worker, ids) in by_worker {
            out.send(worker, ToWorker::Cancel { attachment: entry.attachment, ids });
        }
        waiting.sort_unstable();
        entry.parked.retain_mut(|batch| {
            discard(&mut batch.tasks, |task| waiting.binary_search(&task.id).is_ok());
            !batch.tasks.is_empty()
        });
        self.end(key, &waiting, State::Waiting, Status::Cancelled, out);
        waiting
    }
}
