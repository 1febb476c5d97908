//! Peers that fall silent, and workers that turn out to be gone.
//!
//! Silence is not death. A silent worker gets no new tasks, and keeps most of those that it has,
//! because its connection carries on where it stopped if it answers again. Only tasks that lose
//! little by starting over are given up at once.

use std::collections::BTreeMap;

use spadger_core::{Span, TaskId, Time};
use spadger_machine::{Outbox, Peer};
use spadger_wire::{Status, ToClient, ToWorker, limits};

use super::Books;
use crate::batch::{AttachmentKey, UnboundBatch};
use crate::table::TaskState;
use crate::workers::Standing;

/// A task that has a retry, and was granted within this time, does not wait for a silent worker.
/// Longer wastes more work on a false alarm; shorter makes more tasks wait out a real death.
const SHORT_TASK: Span = Span::secs(5);

impl Books {
    /// Stops granting to a worker, and gives up the tasks there that are not worth waiting for.
    pub(crate) fn suspect_worker(&mut self, now: Time, peer: Peer, out: &mut Outbox) {
        self.workers.set_silent(peer, true);
        let worker = self.workers[peer].id;
        tracing::debug!(?worker, tasks = self.workers[peer].granted, "a worker is silent");
        let recent = self.tasks_at(peer, now - SHORT_TASK);
        let mut awaited = BTreeMap::<Peer, u32>::new();
        for (key, ids) in self.tasks_at(peer, Time::ZERO) {
            let entry = &self.attachments[key];
            let is_recent = |id| recent.get(&key).is_some_and(|ids| ids.binary_search(id).is_ok());
            let mut cancelled = Vec::new();
            let mut retried = Vec::new();
            for id in &ids {
                if entry.table.is_cancelled(*id) {
                    cancelled.push(*id);
                } else if entry.table.has_retry(*id) && is_recent(id) {
                    retried.push(*id);
                } else {
                    *awaited.entry(entry.client).or_default() += 1;
                }
            }
            for ids in retried.chunks(limits::BATCH) {
                out.send(
                    peer,
                    ToWorker::Cancel { attachment: entry.attachment, ids: ids.to_vec() },
                );
            }
            self.end(key, &cancelled, TaskState::Granted(peer), Status::Cancelled, out);
            self.end(key, &retried, TaskState::Granted(peer), Status::Lost, out);
        }
        for client in self.clients.informed() {
            let tasks = awaited.get(&client).copied().unwrap_or(0);
            out.send(client, ToClient::Silent { worker, tasks });
        }
    }

    /// Takes a silent worker back. It returns the parked tasks, which may have waited for it.
    pub(crate) fn welcome_worker_back(
        &mut self,
        peer: Peer,
        out: &mut Outbox,
    ) -> Vec<UnboundBatch> {
        self.workers.set_silent(peer, false);
        let worker = self.workers[peer].id;
        let mut parked = Vec::new();
        for client in self.clients.informed().collect::<Vec<_>>() {
            out.send(client, ToClient::Answering { worker });
            parked.extend(self.unpark(client));
        }
        parked
    }

    /// Ends everything that a worker had, and forgets the worker.
    pub(crate) fn lose_worker(&mut self, peer: Peer, out: &mut Outbox) {
        let worker = &self.workers[peer];
        tracing::debug!(worker = ?worker.id, tasks = worker.granted, "a worker is gone");
        let status = match worker.standing {
            // It had stopped starting tasks, and had delivered the outcome of each that it started.
            Standing::Cleared { certain: true } => Status::Unplaced,
            _ => Status::Lost,
        };
        if worker.standing != Standing::OffRoster {
            for key in self.attachments.keys() {
                self.attachments[key].has_leftovers = true;
            }
        }
        for (key, ids) in self.tasks_at(peer, Time::ZERO) {
            self.end(key, &ids, TaskState::Granted(peer), status, out);
        }
        self.clients.drop_receipts_of(peer);
        self.workers.remove(peer);
    }

    /// Parks a client's tasks from now on, as workers ask for them.
    pub(crate) fn suspect_client(&mut self, peer: Peer, out: &mut Outbox) {
        self.clients[peer].is_silent = true;
        if let Some(key) = self.clients[peer].own {
            self.attachments[key].allowance.withdraw(peer, out);
        }
    }

    /// Takes a silent client back, and returns its parked tasks.
    pub(crate) fn welcome_client_back(&mut self, peer: Peer) -> Vec<UnboundBatch> {
        self.clients[peer].is_silent = false;
        self.unpark(peer)
    }

    /// Tells a client which of its tasks are at workers.
    pub(crate) fn list_granted(&self, client: Peer, out: &mut Outbox) {
        for entry in self.clients[client].attachments().map(|key| &self.attachments[key]) {
            let granted =
                entry.table.iter().filter(|(_, state)| matches!(state, TaskState::Granted(_)));
            for ids in Vec::from_iter(granted.map(|(id, _)| id)).chunks(limits::BATCH) {
                let attachment = entry.attachment;
                out.send(client, ToClient::Granted { attachment, ids: ids.to_vec() });
            }
        }
    }

    /// The tasks at a worker that were granted at `since` or later, sorted.
    pub(crate) fn tasks_at(&self, peer: Peer, since: Time) -> BTreeMap<AttachmentKey, Vec<TaskId>> {
        let mut tasks = BTreeMap::<_, Vec<_>>::new();
        for run in self.workers[peer].log.since(since) {
            if let Some(entry) = self.attachments.get(run.key) {
                let ids = entry.table.granted_among(run.indices.clone(), peer);
                tasks.entry(run.key).or_default().extend(ids);
            }
        }
        for ids in tasks.values_mut() {
            ids.sort_unstable();
            ids.dedup();
        }
        tasks
    }
}
