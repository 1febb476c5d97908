//! Tasks on their way out: admitted, and then granted, parked or turned away.

use spadger_protocol::{
    Attachment, Class, Grant, Outbox, Peer, Status, Task, TaskId, Time, ToWorker, Violation, limits,
};

use super::Books;
use crate::batch::{AttachmentKey, Batch};
use crate::table::{State, TakenBack};

/// The terms on which a batch is granted.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Binding {
    pub(crate) worker: Peer,
    /// Whether each task settles one of the worker's asks.
    pub(crate) asked: bool,
    /// Since when the tasks have waited here.
    pub(crate) since: Time,
}

impl Books {
    /// Records a client's new tasks, if it is within its credit and its rights.
    pub(crate) fn admit(
        &mut self,
        from: Peer,
        class: Class,
        tasks: Vec<Task>,
    ) -> Result<Batch, Violation> {
        let client = &self.clients[from];
        let key = client.own.ok_or(Violation::UNEXPECTED)?;
        if class.needs.as_ref().is_some_and(|needs| needs.check().is_err()) {
            return Err(Violation("needs that are over the limits"));
        }
        if class.priority > client.tenant.max_priority {
            return Err(Violation("a priority above what the key allows"));
        }
        let credit = client.most_credit();
        let entry = &mut self.attachments[key];
        let bytes_before = entry.table.bytes();
        for task in &tasks {
            entry.table.admit(task, class.slots(), credit.tasks)?;
        }
        self.counters.tenants[entry.tenant].submitted += tasks.len() as u64;
        if entry.table.bytes() - bytes_before > (limits::BATCH_BYTES + limits::PAYLOAD) as u64 {
            // It fits this frame, but a grant of it might not fit the next.
            return Err(Violation("too much payload in one batch"));
        }
        if entry.table.bytes() > credit.bytes + limits::PAYLOAD as u64 {
            return Err(Violation("more payload than there is credit for"));
        }
        if client.unacknowledged() > limits::OUTSTANDING {
            return Err(Violation("outcomes are not acknowledged"));
        }
        Ok(Batch { key, class, tasks })
    }

    /// A successor fences only the workers that the client has acknowledged, so only those get tasks.
    #[inline]
    pub(crate) fn may_grant(&self, key: AttachmentKey, worker: Peer) -> bool {
        let client = &self.clients[self.attachments[key].client];
        client.acked_roster >= self.workers[worker].listed_in
    }

    /// Binds tasks to a worker, and returns how many.
    ///
    /// Unless it [may](Self::may_grant), it parks them instead.
    pub(crate) fn grant(
        &mut self,
        now: Time,
        batch: Batch,
        binding: Binding,
        out: &mut Outbox,
    ) -> u32 {
        let Binding { worker: peer, asked, since } = binding;
        if !self.may_grant(batch.key, peer) {
            self.park(batch);
            return 0;
        }
        let Batch { key, class, tasks } = batch;
        let entry = &mut self.attachments[key];
        for task in &tasks {
            entry.table.grant(task.id, peer);
        }
        let count = tasks.len() as u32;
        let worker = &mut self.workers[peer];
        tracing::debug!(attachment = ?entry.attachment, worker = ?worker.id, count, asked, "granting");
        if worker.granted == 0 {
            worker.progressed = now;
        }
        worker.granted += count;
        self.counters.waits.record(now - since, count.into());
        worker.send_releases(peer, out);
        let grant = Grant {
            attachment: entry.attachment,
            class,
            weight: self.clients[entry.client].tenant.weight,
            answers: if asked { count } else { 0 },
            tasks,
        };
        out.send(peer, ToWorker::Grant(grant));
        count
    }

    /// Sets tasks aside until their client acknowledges a newer roster.
    pub(crate) fn park(&mut self, batch: Batch) {
        let entry = &mut self.attachments[batch.key];
        tracing::debug!(attachment = ?entry.attachment, count = batch.tasks.len(), "parking");
        entry.parked.push(batch);
    }

    /// Returns tasks that no worker here can run. Their client decides how long to keep trying.
    pub(crate) fn turn_away(&mut self, batch: Batch, out: &mut Outbox) {
        tracing::debug!(class = ?batch.class, count = batch.tasks.len(), "no worker can run these");
        let ids: Vec<_> = batch.tasks.iter().map(|task| task.id).collect();
        self.end(batch.key, &ids, State::Waiting, Status::Unplaced, out);
    }

    /// Takes tasks back from a worker, and returns those that are still wanted.
    pub(crate) fn take_back(
        &mut self,
        from: Peer,
        attachment: Attachment,
        class: Class,
        mut tasks: Vec<Task>,
        out: &mut Outbox,
    ) -> Option<Batch> {
        let key = self.find(attachment)?;
        let table = &mut self.attachments[key].table;
        let mut cancelled: Vec<TaskId> = Vec::new();
        tasks.retain(|task| match table.take_back(task.id, from) {
            TakenBack::Wanted => true,
            TakenBack::Cancelled => {
                cancelled.push(task.id);
                false
            }
            TakenBack::Stale => false,
        });
        self.workers[from].granted -= (tasks.len() + cancelled.len()) as u32;
        self.end(key, &cancelled, State::Waiting, Status::Cancelled, out);
        Some(Batch { key, class, tasks })
    }
}
