//! What the books say of where a waiting task stands in the order of jobs.

use std::cmp::Reverse;

use spadger_protocol::{ClientRank, Flow, Rank, TaskId, Time};

use super::Books;
use crate::batch::AttachmentKey;
use crate::jobs::JobKey;

impl Books {
    /// The job of a waiting task, unless it is a job by itself.
    #[inline]
    pub(crate) fn job_of(&self, key: AttachmentKey, task: TaskId) -> Option<JobKey> {
        self.attachments[key].table.job_of(task)
    }

    pub(crate) fn has_dropped(&self, now: Time, key: AttachmentKey, job: JobKey) -> bool {
        self.attachments[key].table.jobs().has_dropped(now, job)
    }

    pub(crate) fn note_drop(&mut self, now: Time, key: AttachmentKey, job: JobKey) {
        self.attachments[key].table.note_drop(now, job);
    }

    /// The flow of the attachment's client, or of one of its jobs.
    pub(crate) fn flow(&self, key: AttachmentKey, job: Option<JobKey>) -> Flow {
        let entry = &self.attachments[key];
        Flow::of(self.clients[entry.client].id, job.map(|job| entry.table.jobs().id(job)))
    }

    /// The rank of a task that has waited since `arrived`.
    pub(crate) fn rank(&self, now: Time, key: AttachmentKey, task: TaskId, arrived: Time) -> Rank {
        let entry = &self.attachments[key];
        let table = &entry.table;
        let client = ClientRank {
            slots: table.granted_slots().try_into().unwrap_or(u32::MAX),
            passed_over: Reverse(now - table.last_grant()),
            id: self.clients[entry.client].id,
        };
        Rank { client, job: table.jobs().rank(now, table.job_of(task), arrived) }
    }
}
