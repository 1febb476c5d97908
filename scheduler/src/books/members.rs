//! Workers, clients and attachments, as they come and go.

use std::sync::Arc;

use spadger_core::{Attachment, KeyId, NodeId, Span, TaskId, Time};
use spadger_machine::{Outbox, Peer, PeerInfo, Violation};
use spadger_wire::{ClientProfile, Profile, ToClient, ToWorker, limits};

use super::Books;
use crate::batch::AttachmentKey;
use crate::table::TaskState;

/// What becomes of an attachment's running tasks when it closes.
#[derive(Clone, Copy, Debug)]
pub(crate) enum Parting {
    /// They run on, for the client to find through another adoption.
    Orphan,
    /// They stop, on their client's word.
    Close,
    /// They stop, on an operator's.
    Dismiss,
}

impl Books {
    pub(crate) fn add_worker(
        &mut self,
        peer: Peer,
        id: NodeId,
        profile: Arc<Profile>,
        round_trip: Span,
        out: &mut Outbox,
    ) {
        self.workers.add(peer, id, profile, round_trip);
        self.quotas.add_worker(peer, &self.workers, out);
        // It may be reconnecting with tasks of these attachments. They must be reclaimed before it evicts
        // them, or drops their outcomes.
        for key in self.clients.iter().filter_map(|(_, client)| client.own) {
            let entry = &self.attachments[key];
            if entry.has_leftovers {
                out.send(peer, ToWorker::Reclaim(entry.attachment));
            }
        }
    }

    pub(crate) fn set_round_trip(&mut self, peer: Peer, round_trip: Span) {
        self.workers.set_round_trip(peer, round_trip);
        self.clients.set_round_trip(peer, round_trip);
    }

    pub(crate) fn set_utilization(&mut self, share: f64, out: &mut Outbox) {
        self.clients.set_utilization(share, out);
    }

    /// Sets the time from which workers' deadlines are judged.
    #[inline]
    pub(crate) fn set_time(&mut self, now: Time) {
        self.workers.set_time(now);
    }

    pub(crate) fn set_deadline(&mut self, worker: Peer, deadline: Time) {
        self.workers.set_deadline(worker, deadline);
    }

    /// Gives a worker no more work, and tells it at once what it may forget.
    pub(crate) fn retire_worker(&mut self, peer: Peer, out: &mut Outbox) {
        self.workers[peer].send_releases(peer, out);
        self.workers.retire(peer);
    }

    /// Takes back a worker that was leaving. Returns false if it was not, or has gone too far.
    pub(crate) fn reinstate_worker(&mut self, peer: Peer) -> bool {
        self.workers.reinstate(peer)
    }

    /// Notes that a leaving worker holds nothing.
    pub(crate) fn clear_worker(&mut self, peer: Peer, certain: bool) {
        self.workers.clear(peer, certain);
    }

    pub(crate) fn add_client(
        &mut self,
        now: Time,
        peer: Peer,
        profile: Arc<ClientProfile>,
        info: &PeerInfo,
    ) {
        self.clients.add(now, peer, profile, info);
    }

    pub(crate) fn set_key(&mut self, client: Peer, key: KeyId) {
        self.clients[client].tenant.key = Some(key);
    }

    /// Grants none of the client's tasks from now on.
    pub(crate) fn dismiss_client(&mut self, peer: Peer) {
        self.clients[peer].is_dismissed = true;
    }

    /// Forgets a client, whose attachments have been closed.
    pub(crate) fn remove_client(&mut self, peer: Peer) {
        self.clients.remove(peer);
    }

    /// Lets the leaving workers go that are done, and tells clients what has changed.
    pub(crate) fn announce_changes(&mut self, out: &mut Outbox) {
        self.workers.bid_farewells(out);
        self.clients.inform(&mut self.workers, out);
    }

    /// Opens the attachment that a client's submissions belong to.
    pub(crate) fn attach(&mut self, client: Peer, attachment: Attachment) -> Result<(), Violation> {
        if self.clients[client].own.is_some() || self.find(attachment).is_some() {
            return Err(Violation("attached twice"));
        }
        let key = self.open(client, attachment);
        self.clients.set_own(client, Some(key));
        Ok(())
    }

    /// Opens an attachment whose tasks another scheduler placed.
    pub(crate) fn adopt(
        &mut self,
        client: Peer,
        attachment: Attachment,
    ) -> Result<AttachmentKey, Violation> {
        if self.clients[client].adopted.len() >= limits::ADOPTIONS {
            return Err(Violation("too many adoptions"));
        }
        let key = self.open(client, attachment);
        self.attachments[key].has_leftovers = true;
        self.clients[client].adopted.push(key);
        Ok(key)
    }

    /// Records tasks of an adopted attachment that started at `worker`, and tells the client.
    pub(crate) fn inherit(
        &mut self,
        key: AttachmentKey,
        worker: Peer,
        epoch: u32,
        ids: Vec<TaskId>,
        out: &mut Outbox,
    ) {
        self.compact_log(worker);
        let entry = &mut self.attachments[key];
        self.workers[worker].granted += ids.len() as u32;
        self.workers[worker].log.add(Time::ZERO, key, ids.iter().copied());
        for &id in &ids {
            if let Some(TaskState::Granted(stale)) = entry.table.inherit(id, worker) {
                self.workers[stale].granted -= 1;
            }
        }
        out.send(entry.client, ToClient::Started { attachment: entry.attachment, epoch, ids });
    }

    /// Forgets an attachment, and tells the workers if any may have something of it.
    pub(crate) fn close(&mut self, key: AttachmentKey, parting: Parting, out: &mut Outbox) {
        self.active_allowances.remove(&key);
        self.quotas.close(key);
        let entry = self.attachments.close(key);
        let attachment = entry.attachment;
        tracing::debug!(?attachment, ?parting, tasks = entry.table.outstanding(), "closing");
        for (_, state) in entry.table.iter() {
            if let TaskState::Granted(worker) = state {
                self.workers[worker].granted -= 1;
            }
        }
        let had_receipts = self.clients.forget_attachment(entry.client, key, attachment);

        // A release that arrived after a later fence would count against the wrong outcomes.
        self.workers.send_all_releases(out);
        if entry.table.outstanding() > 0 || had_receipts || entry.has_leftovers {
            let message = match parting {
                Parting::Orphan => ToWorker::Orphan(attachment),
                Parting::Close => ToWorker::Close(attachment),
                Parting::Dismiss => ToWorker::Dismiss(attachment),
            };
            self.workers.broadcast(&message, out);
        }
    }

    fn open(&mut self, client: Peer, attachment: Attachment) -> AttachmentKey {
        let tenant = self.counters.enrol(&self.clients[client].tenant);
        self.attachments.open(attachment, client, tenant)
    }
}
