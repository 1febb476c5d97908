//! Tasks on their way out: admitted, and then granted, parked or turned away.

use spadger_core::{Attachment, TaskId, Time};
use spadger_machine::{Outbox, Peer, Violation};
use spadger_wire::{Class, Grant, JobPart, Status, Task, Tenant, limits};

use super::Books;
use crate::allowance::{HeldGrant, hold_time};
use crate::batch::{Age, AttachmentKey, UnboundBatch};
use crate::table::{TakenBack, TaskState};

/// The terms on which a batch is granted.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Binding {
    pub(crate) worker: Peer,
    /// Whether each task settles one of the worker's asks.
    pub(crate) asked: bool,
}

impl Books {
    /// Records a client's new tasks, if it is within its credit and its rights.
    pub(crate) fn admit(
        &mut self,
        from: Peer,
        age: Age,
        mut class: Class,
        jobs: &[JobPart],
        tasks: Vec<Task>,
    ) -> Result<UnboundBatch, Violation> {
        let client = &self.clients[from];
        let key = client.own.ok_or(Violation::UNEXPECTED)?;
        check_rights(&class, &client.tenant)?;
        let credit = client.most_credit();
        let entry = &mut self.attachments[key];
        if let Some(data) = &class.data {
            entry.has_data = true;
            entry.has_leftovers |= data.handler.is_some();
        }
        let bytes_before = entry.table.bytes();
        entry.table.admit(&tasks, jobs, &class, credit.tasks)?;
        // The clock's last digits are as good as random.
        entry.table.time_some(&tasks, age.since, age.since.0);
        if class.attempt.tracked {
            entry.allowance.number(&tasks, &entry.table);
        }
        self.counters.tenants[entry.tenant].submitted += tasks.len() as u64;
        if entry.table.bytes() - bytes_before > (limits::BATCH_BYTES + class.max_payload()) as u64 {
            // It fits this frame, but a grant of it might not fit the next.
            return Err(Violation("too much payload in one batch"));
        }
        entry.table.classes.charge(&mut class, &tasks);
        // A client sends while it has any credit left, and charges for a class once it has sent that.
        if entry.table.bytes() > credit.bytes + (class.max_payload() + 2 * limits::CLASS) as u64 {
            return Err(Violation("more bytes than there is credit for"));
        }
        if client.unacknowledged() > limits::OUTSTANDING {
            return Err(Violation("outcomes are not acknowledged"));
        }
        Ok(UnboundBatch { key, class, age, tasks })
    }

    /// Whether the client knows of the worker, and is keeping up.
    ///
    /// A successor fences only the workers that the client has acknowledged, so only those get
    /// tasks. And a client that has stopped answering may be dead, so none of its tasks should start.
    #[inline]
    pub(crate) fn may_grant(&self, key: AttachmentKey, worker: Peer) -> bool {
        let entry = &self.attachments[key];
        let client = &self.clients[entry.client];
        client.acked_roster >= self.workers[worker].listed_in
            && !client.is_silent
            && !client.is_dismissed
            && !entry.allowance.is_overdue()
    }

    /// Binds tasks to a worker, and returns how many.
    ///
    /// Unless it [may](Self::may_grant), it parks them instead.
    pub(crate) fn grant(
        &mut self,
        now: Time,
        mut batch: UnboundBatch,
        binding: Binding,
        out: &mut Outbox,
    ) -> u32 {
        let Binding { worker: peer, asked } = binding;
        if !self.may_grant(batch.key, peer) {
            self.park(batch);
            return 0;
        }
        self.drop_stale(batch.key, &mut batch.tasks);
        let is_capped = self.charge(&mut batch, peer);
        let UnboundBatch { key, class, age, tasks } = batch;
        if tasks.is_empty() {
            return 0;
        }
        let count = tasks.len() as u32;
        self.counters.waits.record(now - age.since, count.into());
        self.record_grant(now, key, &tasks, peer);

        let entry = &mut self.attachments[key];
        let client = &self.clients[entry.client];
        let is_held =
            class.attempt.tracked && !entry.allowance.covers(now, client.round_trip, &tasks);
        if class.attempt.tracked {
            self.active_allowances.insert(key);
        }
        let worker = &mut self.workers[peer];
        entry.shuns.note_grant(worker.id, class.runner());
        entry.laggards.note_grant(worker.id, &class);
        tracing::debug!(attachment = ?entry.attachment, worker = ?worker.id, count, asked, is_held, "granting");
        let grant = Grant {
            attachment: entry.attachment,
            client: client.id,
            class,
            weight: client.tenant.weight,
            is_capped,
            answers: if asked { count } else { 0 },
            tasks,
        };
        if is_held {
            let until = now + hold_time(client.round_trip, grant.class.placement.order);
            entry.allowance.hold(HeldGrant { worker: peer, grant, until, age });
        } else {
            worker.send_grant(peer, grant, out);
        }
        count
    }

    fn record_grant(&mut self, now: Time, key: AttachmentKey, tasks: &[Task], peer: Peer) {
        self.compact_log(peer);
        let worker = &mut self.workers[peer];
        worker.log.add(now, key, tasks.iter().map(|task| task.id));
        worker.granted += tasks.len() as u32;
        self.attachments[key].table.grant(now, tasks, peer);
    }

    /// Keeps a worker's log in proportion to the tasks that it has.
    #[inline]
    pub(super) fn compact_log(&mut self, peer: Peer) {
        let worker = &mut self.workers[peer];
        if worker.granted == 0 {
            worker.log.clear();
        }
        worker.log.compact(|run| {
            let entry = self.attachments.get(run.key);
            entry.is_some_and(|entry| {
                entry.table.granted_among(run.indices.clone(), peer).next().is_some()
            })
        });
    }

    /// Takes out a client's parked tasks, to be placed again.
    pub(super) fn unpark(&mut self, client: Peer) -> Vec<UnboundBatch> {
        match self.clients[client].own {
            Some(key) => std::mem::take(&mut self.attachments[key].parked),
            None => Vec::new(),
        }
    }

    /// Sets tasks aside until their client, or a silent worker, is heard from.
    pub(crate) fn park(&mut self, batch: UnboundBatch) {
        let entry = &mut self.attachments[batch.key];
        tracing::debug!(attachment = ?entry.attachment, count = batch.tasks.len(), "parking");
        entry.parked.push(batch);
    }

    /// Returns tasks that no worker here can run. Their client decides how long to keep trying.
    pub(crate) fn turn_away(&mut self, mut batch: UnboundBatch, out: &mut Outbox) {
        self.drop_stale(batch.key, &mut batch.tasks);
        tracing::debug!(class = ?batch.class, count = batch.tasks.len(), "no worker can run these");
        let ids: Vec<_> = batch.tasks.iter().map(|task| task.id).collect();
        self.end(batch.key, &ids, TaskState::Waiting, Status::Unplaced, out);
        self.are_quotas_stale = !self.quotas.is_unused();
    }

    /// Checks that a worker hands tasks back as it was granted them, as far as the books can tell.
    pub(crate) fn check_hand_back(
        &self,
        from: Peer,
        attachment: Attachment,
        class: &mut Class,
        tasks: &[Task],
    ) -> Result<(), Violation> {
        let Some(key) = self.find(attachment) else { return Ok(()) };
        let entry = &self.attachments[key];
        check_rights(class, self.tenant_of(entry.client))?;
        let mut held = tasks
            .iter()
            .filter(|task| entry.table.state(task.id) == Some(TaskState::Granted(from)));
        if held.all(|task| entry.table.is_as_admitted(task, class)) {
            Ok(())
        } else {
            Err(Violation("a task that is not as it was granted"))
        }
    }

    /// Takes tasks back from a worker, and returns those that are still wanted.
    pub(crate) fn take_back(
        &mut self,
        from: Peer,
        attachment: Attachment,
        age: Age,
        class: Class,
        mut tasks: Vec<Task>,
        out: &mut Outbox,
    ) -> Option<UnboundBatch> {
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
        self.end(key, &cancelled, TaskState::Waiting, Status::Cancelled, out);
        Some(UnboundBatch { key, class, age, tasks })
    }
}

pub(super) fn check_rights(class: &Class, tenant: &Tenant) -> Result<(), Violation> {
    if class.placement.priority > tenant.max_priority {
        Err(Violation("a priority above what the key allows"))
    } else if tenant.check_rights(class).is_err() {
        Err(Violation("a task that is larger than the key's quota"))
    } else if class.data.as_ref().is_some_and(|data| data.tenant != tenant.id) {
        Err(Violation("another tenant's data"))
    } else {
        Ok(())
    }
}
