//! The record of who has which task, kept true as tasks go out and outcomes come back.

use std::collections::BTreeMap;

use spadger_protocol::{
    Attachment, Claim, Class, Message, Outbox, Outcome, Peer, Status, Task, TaskId, TenantEntry,
    Time, Violation, limits,
};

use crate::attachments::{Attachments, TableKey};
use crate::clients::Clients;
use crate::tally::Tally;
use crate::workers::{Receipt, Standing, Worker, Workers};

#[derive(Debug, Default)]
pub(crate) struct Books {
    pub(crate) workers: Workers,
    pub(crate) clients: Clients,
    pub(crate) attachments: Attachments,
    pub(crate) tally: Tally,
}

/// Unbound tasks of one attachment and one class.
#[derive(Debug)]
pub(crate) struct Batch {
    pub(crate) table: TableKey,
    pub(crate) class: Class,
    pub(crate) tasks: Vec<Task>,
}

/// Drops the tasks that `doomed` picks. The rest get their own memory, because what they shared
/// with the others no longer counts against the client's room.
pub(crate) fn weed(tasks: &mut Vec<Task>, doomed: impl Fn(&Task) -> bool) {
    if tasks.iter().any(&doomed) {
        tasks.retain(|task| !doomed(task));
        tasks.iter_mut().for_each(|task| task.payload = task.payload.to_vec().into());
        tasks.shrink_to_fit();
    }
}

impl Books {
    pub(crate) fn open(&mut self, attachment: Attachment, client: Peer) -> TableKey {
        let tenant = self.tally.enrol(&self.clients.all[client].tenant);
        self.attachments.open(attachment, client, tenant)
    }

    /// What each tenant has done, and has outstanding.
    pub(crate) fn tenants(&self) -> Vec<TenantEntry> {
        let mut tenants = self.tally.tenants.clone();
        for table in self.attachments.tables() {
            tenants[table.tenant].outstanding += table.outstanding() as u64;
        }
        tenants
    }

    /// Records a client's new tasks, if it is within its room.
    pub(crate) fn admit(
        &mut self,
        from: Peer,
        class: Class,
        tasks: Vec<Task>,
    ) -> Result<Batch, Violation> {
        let client = &self.clients.all[from];
        let key = client.own.ok_or(Violation::UNEXPECTED)?;
        if class.needs.as_ref().is_some_and(|needs| needs.check().is_err()) {
            return Err(Violation("needs that are over the limits"));
        } else if class.priority > client.tenant.max_priority {
            return Err(Violation("a priority above what the key allows"));
        }
        let table = &mut self.attachments[key];
        let bytes_before = table.bytes();
        tasks
            .iter()
            .try_for_each(|task| table.admit(task, class.slots(), client.most_room.tasks))?;
        self.tally.tenants[table.tenant].submitted += tasks.len() as u64;
        if table.bytes() - bytes_before > (limits::BATCH_BYTES + limits::PAYLOAD) as u64 {
            // It fits this frame, but a grant of it might not fit the next.
            return Err(Violation("too much payload in one batch"));
        }
        if table.bytes() > client.most_room.bytes + limits::PAYLOAD as u64 {
            return Err(Violation("more payload than there is room for"));
        }
        if client.unacked > limits::OUTSTANDING {
            return Err(Violation("outcomes are not acknowledged"));
        }
        Ok(Batch { table: key, class, tasks })
    }

    /// What the batch's tasks may claim of a worker, by their client's key.
    pub(crate) fn claim(&self, batch: &Batch) -> Claim {
        let tenant = &self.clients.all[self.attachments[batch.table].client].tenant;
        let Class { priority, .. } = batch.class;
        Claim { tenant: tenant.id, weight: tenant.weight, priority, slots: batch.class.slots() }
    }

    /// Binds tasks that have waited here since `since` to a worker, which settles `answers` of its asks.
    ///
    /// Unless it [may](Self::may_grant), the tasks are parked instead, and the result is false.
    pub(crate) fn grant(
        &mut self,
        now: Time,
        to: Peer,
        (batch, since): (Batch, Time),
        answers: u32,
        out: &mut Outbox,
    ) -> bool {
        if !self.may_grant(batch.table, to) {
            self.park(batch);
            return false;
        }
        let (table, worker) = (&mut self.attachments[batch.table], &mut self.workers.all[to]);
        let client = &self.clients.all[table.client];
        let Batch { class, tasks, .. } = batch;
        for task in &tasks {
            table.row(task.id).expect("a waiting task has a row").worker = Some(to);
        }
        if worker.granted == 0 {
            worker.progressed = now;
        }
        worker.granted += tasks.len() as u32;
        self.tally.waits.record(now - since, tasks.len() as u64);
        worker.send_releases(to, out);
        let (attachment, weight) = (table.attachment, client.tenant.weight);
        out.send(to, Message::Grant { attachment, class, weight, answers, tasks });
        true
    }

    /// A successor fences only the workers that the client has acknowledged, so only those get tasks.
    #[inline]
    pub(crate) fn may_grant(&self, table: TableKey, worker: Peer) -> bool {
        let client = &self.clients.all[self.attachments[table].client];
        client.acked_roster >= self.workers.all[worker].listed_in
    }

    /// How many tasks are parked.
    pub(crate) fn parked(&self) -> usize {
        self.attachments
            .tables()
            .flat_map(|table| &table.parked)
            .map(|(_, tasks)| tasks.len())
            .sum()
    }

    /// Sets tasks aside until their client acknowledges a newer roster.
    pub(crate) fn park(&mut self, batch: Batch) {
        self.attachments[batch.table].parked.push((batch.class, batch.tasks));
    }

    /// Returns tasks that no worker here can run. Their client decides how long to keep trying.
    pub(crate) fn turn_away(&mut self, batch: Batch, out: &mut Outbox) {
        let ids: Vec<_> = batch.tasks.iter().map(|task| task.id).collect();
        self.end(batch.table, &ids, None, Status::Unplaced, out);
    }

    /// Passes a worker's outcomes on. Those of tasks that were given up on are dropped.
    pub(crate) fn done(
        &mut self,
        now: Time,
        from: Peer,
        attachment: Attachment,
        mut outcomes: Vec<Outcome>,
        out: &mut Outbox,
    ) {
        let Some(key) = self.attachments.find(attachment) else {
            return out.send(from, Message::Orphan(attachment));
        };
        let (table, worker) = (&mut self.attachments[key], &mut self.workers.all[from]);
        if table.adoption.as_ref().is_some_and(|adoption| adoption.awaits(worker.id)) {
            // These were sent before the fence arrived, and will come again after it.
            return;
        }
        let (count, outstanding, mut bytes) = (outcomes.len() as u32, table.outstanding(), 0);
        let ended = &mut self.tally.tenants[table.tenant].ended;
        outcomes.retain(|outcome| {
            bytes += outcome.output.len();
            match outcome.status {
                Status::Running => {
                    table.row(outcome.id).is_some_and(|row| row.worker == Some(from))
                }
                _ => table.settle(outcome, Some(from), ended),
            }
        });
        worker.granted -= (outstanding - table.outstanding()) as u32;
        worker.progressed = now;

        let peer = table.client;
        self.deliver(key, Some(from), outcomes, out);
        let client = &mut self.clients.all[peer];
        client.receipts.push_back(Receipt {
            needs: client.sent_outcomes,
            worker: from,
            attachment,
            count,
            bytes,
        });
        client.unacked += count as usize;
        self.redeem_receipts(now, peer);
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
        let key = self.attachments.find(attachment)?;
        let (table, worker) = (&mut self.attachments[key], &mut self.workers.all[from]);
        let mut cancelled = Vec::new();
        tasks.retain(|task| {
            let Some(row) = table.row(task.id).filter(|row| row.worker == Some(from)) else {
                return false;
            };
            row.worker = None;
            worker.granted -= 1;
            cancelled.extend(row.cancelled.then_some(task.id));
            !row.cancelled
        });
        self.end(key, &cancelled, None, Status::Cancelled, out);
        Some(Batch { table: key, class, tasks })
    }

    /// Takes a client's acknowledgement, and returns the tasks that were parked for it.
    pub(crate) fn acknowledge(
        &mut self,
        now: Time,
        from: Peer,
        outcomes: u64,
        roster: u64,
    ) -> Result<Vec<Batch>, Violation> {
        let client = &mut self.clients.all[from];
        if outcomes > client.sent_outcomes || roster > self.workers.roster_version() {
            return Err(Violation("an acknowledgement of what was never sent"));
        }
        client.acked_outcomes = outcomes;
        let newer_roster = std::mem::replace(&mut client.acked_roster, roster) < roster;
        let own = client.own.filter(|_| newer_roster);
        self.redeem_receipts(now, from);
        let Some(table) = own else { return Ok(Vec::new()) };
        let parked = self.attachments[table].parked.drain(..);
        Ok(parked.map(|(class, tasks)| Batch { table, class, tasks }).collect())
    }

    /// Passes a cancel on to the workers that have the tasks. Returns those that wait here, sorted.
    pub(crate) fn cancel(
        &mut self,
        key: TableKey,
        ids: Vec<TaskId>,
        out: &mut Outbox,
    ) -> Vec<TaskId> {
        let table = &mut self.attachments[key];
        let mut by_worker = BTreeMap::<Option<Peer>, Vec<TaskId>>::new();
        for id in ids {
            if let Some(row) = table.row(id).filter(|row| !row.cancelled) {
                row.cancelled = true;
                by_worker.entry(row.worker).or_default().push(id);
            }
        }
        let mut waiting = by_worker.remove(&None).unwrap_or_default();
        waiting.sort_unstable();
        table.parked.retain_mut(|(_, tasks)| {
            weed(tasks, |task| waiting.binary_search(&task.id).is_ok());
            !tasks.is_empty()
        });
        for (worker, ids) in by_worker.into_iter().filter_map(|(worker, ids)| Some((worker?, ids)))
        {
            out.send(worker, Message::Cancel { attachment: table.attachment, ids });
        }
        waiting
    }

    /// Gives tasks an outcome that no worker reported. They are at `worker`, or wait here.
    pub(crate) fn end(
        &mut self,
        key: TableKey,
        ids: &[TaskId],
        worker: Option<Peer>,
        status: Status,
        out: &mut Outbox,
    ) {
        for ids in ids.chunks(limits::BATCH) {
            let table = &mut self.attachments[key];
            let ended = &mut self.tally.tenants[table.tenant].ended;
            let outcomes = ids.iter().map(|&id| Outcome::bare(id, status));
            let outcomes =
                outcomes.filter(|outcome| table.settle(outcome, worker, ended)).collect();
            self.deliver(key, worker, outcomes, out);
        }
    }

    /// Reports everything that a worker had as lost, and forgets the worker.
    pub(crate) fn lose_worker(&mut self, peer: Peer, out: &mut Outbox) {
        let Worker { granted, standing, .. } = self.workers.all[peer];
        for key in self.attachments.keys() {
            let table = &mut self.attachments[key];
            table.has_strays |= standing != Standing::Dismissed;
            if granted > 0 {
                let lost: Vec<_> =
                    table.granted().filter(|&(_, at)| at == peer).map(|(id, _)| id).collect();
                self.end(key, &lost, Some(peer), Status::Lost, out);
            }
        }
        for (_, client) in self.clients.all.iter_mut() {
            client.drop_receipts(|receipt| receipt.worker == peer);
        }
        self.workers.remove(peer);
    }

    /// Asks a worker that may be coming back for what it has kept. Otherwise it would give that up
    /// after its grace period, and could then never answer a fence for certain.
    pub(crate) fn reclaim(&self, worker: Peer, out: &mut Outbox) {
        let own = self.clients.all.values().filter_map(|client| client.own);
        for table in own.map(|key| &self.attachments[key]).filter(|table| table.has_strays) {
            out.send(worker, Message::Reclaim(table.attachment));
        }
    }

    /// Forgets an attachment. Workers that may have anything of it are sent `parting`.
    pub(crate) fn close(
        &mut self,
        key: TableKey,
        parting: fn(Attachment) -> Message,
        out: &mut Outbox,
    ) {
        let table = self.attachments.close(key);
        table.granted().for_each(|(_, worker)| self.workers.all[worker].granted -= 1);

        let client = &mut self.clients.all[table.client];
        client.own.take_if(|own| *own == key);
        client.adopted.retain(|&adopted| adopted != key);
        let unacked = client.unacked;
        client.drop_receipts(|receipt| receipt.attachment == table.attachment);
        let settled = table.outstanding() == 0 && client.unacked == unacked && !table.has_strays;
        self.clients.changed = true;

        // A release that arrived after a later fence would count against the wrong outcomes.
        self.workers.send_all_releases(out);
        if !settled {
            self.workers.broadcast(&parting(table.attachment), out);
        }
    }

    fn deliver(
        &mut self,
        key: TableKey,
        from: Option<Peer>,
        outcomes: Vec<Outcome>,
        out: &mut Outbox,
    ) {
        if !outcomes.is_empty() {
            let table = &self.attachments[key];
            self.clients.all[table.client].sent_outcomes += 1;
            let (attachment, worker) =
                (table.attachment, from.map(|peer| self.workers.all[peer].id));
            out.send(table.client, Message::Outcomes { attachment, worker, outcomes });
        }
    }

    fn redeem_receipts(&mut self, now: Time, peer: Peer) {
        let client = &mut self.clients.all[peer];
        while let Some(receipt) =
            client.receipts.pop_front_if(|receipt| receipt.needs <= client.acked_outcomes)
        {
            client.unacked -= receipt.count as usize;
            self.workers.owe_release(now, receipt);
        }
    }
}
