//! Outcomes on their way back: passed to the client, acknowledged, and released at the worker.

use spadger_core::{TaskId, Time};
use spadger_machine::{Outbox, Peer, Violation};
use spadger_wire::{Outcome, Status, ToClient, limits};

use super::Books;
use crate::batch::{AttachmentKey, UnboundBatch};
use crate::table::TaskState;
use crate::workers::Receipt;

impl Books {
    /// Passes a worker's outcomes on. Those of tasks that were given up on are dropped.
    pub(crate) fn done(
        &mut self,
        now: Time,
        from: Peer,
        key: AttachmentKey,
        mut outcomes: Vec<Outcome>,
        out: &mut Outbox,
    ) {
        let entry = &mut self.attachments[key];
        let receipt = Receipt {
            worker: from,
            attachment: entry.attachment,
            count: outcomes.len() as u32,
            bytes: outcomes.iter().map(|outcome| outcome.output.len()).sum(),
        };

        let there = TaskState::Granted(from);
        let outstanding_before = entry.table.outstanding();
        let counters = &mut self.counters.tenants[entry.tenant];
        entry.table.settle(&mut outcomes, there, &mut counters.ended);
        entry.table.record_latencies(now, &mut counters.latencies);
        let ended = outstanding_before - entry.table.outstanding();
        let worker = &mut self.workers[from];
        worker.granted -= ended as u32;
        worker.ended += ended as u64;

        let client = entry.client;
        self.deliver(key, there, outcomes, out);
        self.clients[client].keep_receipt(receipt);
        self.redeem_receipts(now, client);
    }

    /// Takes a client's acknowledgement. If it is of a newer roster, this returns the tasks that
    /// were parked.
    pub(crate) fn acknowledge(
        &mut self,
        now: Time,
        from: Peer,
        outcomes: u64,
        roster: u64,
    ) -> Result<Option<Vec<UnboundBatch>>, Violation> {
        let client = &mut self.clients[from];
        if outcomes > client.sent_outcomes || roster > self.workers.roster_version() {
            return Err(Violation("an acknowledgement of what was never sent"));
        }
        if outcomes < client.acked_outcomes || roster < client.acked_roster {
            return Err(Violation("an acknowledgement that goes back"));
        }
        let has_newer_roster = roster > client.acked_roster;
        client.acked_outcomes = outcomes;
        client.acked_roster = roster;
        self.redeem_receipts(now, from);
        Ok(has_newer_roster.then(|| self.unpark(from)))
    }

    /// Gives an outcome that no worker reported to those of the tasks that are in `state`.
    pub(super) fn end(
        &mut self,
        key: AttachmentKey,
        ids: &[TaskId],
        state: TaskState,
        status: Status,
        out: &mut Outbox,
    ) {
        for ids in ids.chunks(limits::BATCH) {
            let entry = &mut self.attachments[key];
            let ended = &mut self.counters.tenants[entry.tenant].ended;
            let mut outcomes: Vec<_> = ids.iter().map(|&id| Outcome::bare(id, status)).collect();
            entry.table.settle(&mut outcomes, state, ended);
            if let TaskState::Granted(worker) = state {
                self.workers[worker].granted -= outcomes.len() as u32;
            }
            self.deliver(key, state, outcomes, out);
        }
    }

    fn deliver(
        &mut self,
        key: AttachmentKey,
        from: TaskState,
        outcomes: Vec<Outcome>,
        out: &mut Outbox,
    ) {
        if outcomes.is_empty() {
            return;
        }
        let entry = &self.attachments[key];
        let worker = match from {
            TaskState::Waiting => None,
            TaskState::Granted(peer) => Some(self.workers[peer].id),
        };
        self.clients[entry.client].sent_outcomes += 1;
        out.send(
            entry.client,
            ToClient::Outcomes { attachment: entry.attachment, worker, outcomes },
        );
    }

    fn redeem_receipts(&mut self, now: Time, client: Peer) {
        while let Some(receipt) = self.clients[client].next_acknowledged_receipt() {
            self.workers.owe_release(now, receipt);
        }
    }

    /// Tells workers which outcomes they may forget, if that is due.
    pub(crate) fn send_due_releases(&mut self, now: Time, out: &mut Outbox) {
        if self.workers.release_deadline().is_some_and(|at| at <= now) {
            self.workers.send_all_releases(out);
        }
    }
}
