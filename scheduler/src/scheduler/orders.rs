//! Operators' orders: cancelling a client's work, shutting its key out, and draining workers.
//!
//! A client is first *dismissed*: it is told why, and is granted nothing more. It then cancels its own
//! tasks, which reaches those of a scheduler that has died, and keeps the outcomes of those that have
//! ended. One that does not leave in time, or is silent, is *expelled*: its tasks are stopped
//! from here, and its connection is closed. If it connects again, it is dismissed again.
//!
//! The tasks of a client that is absent are orphans. They are stopped when their workers next list
//! them, as each does in the census that follows an order.

use std::collections::BTreeSet;
use std::sync::Arc;

use spadger_core::{NodeId, Span, TenantId, Time};
use spadger_machine::{KeyChange, Outbox, Peer, Violation};
use spadger_wire::{AccountEntry, ToClient, ToWorker};

use super::Scheduler;
use crate::absentees::Absentee;
use crate::books::Parting;

impl Scheduler {
    pub(super) fn cancel_clients(
        &mut self,
        now: Time,
        from: Peer,
        clients: &[(TenantId, NodeId)],
        out: &mut Outbox,
    ) -> Result<(), Violation> {
        let operator = &self.books.clients()[from];
        if !clients.iter().all(|&(tenant, _)| operator.tenant.oversees(tenant)) {
            return Err(Violation("a submit-only key cancels only its own tenant's jobs"));
        }
        let by = operator.describe();
        let reason = Arc::<str>::from(format!("the job was cancelled by {by}"));
        let named: BTreeSet<_> = clients.iter().copied().collect();
        // One that is not here may yet come. Only the fleet's key is trusted with room for unknown ones.
        for &client in &named {
            let absentee = self.absentees.get(client);
            if let Some(Absentee { profile, .. }) = absentee {
                let id = client.1.short();
                tracing::info!("absent client {id} {:?} is cancelled by {by}", profile.name);
            }
            if operator.tenant.id == TenantId::FLEET || absentee.is_some() {
                self.dismissals.remember(client, Arc::clone(&reason));
            }
        }

        let connected = self.books.clients().iter().filter(|(_, client)| {
            !client.is_dismissed && named.contains(&(client.tenant.id, client.id))
        });
        for peer in connected.map(|(peer, _)| peer).collect::<Vec<_>>() {
            let client = &self.books.clients()[peer];
            tracing::info!(
                "client {} {:?} is cancelled by {by}",
                client.id.short(),
                client.profile.name
            );
            self.dismissals.remember((client.tenant.id, client.id), Arc::clone(&reason));
            if !client.is_silent {
                self.dismiss(now, peer, &reason, out);
            } else {
                self.expel(peer, reason.to_string(), out);
            }
        }
        Ok(())
    }

    /// Takes a worker's list of its accounts, and ends the orphans among them that nobody wants.
    pub(super) fn review_accounts(
        &mut self,
        now: Time,
        worker: Peer,
        accounts: Vec<AccountEntry>,
        out: &mut Outbox,
    ) {
        let orphans = accounts.iter().filter(|entry| entry.is_orphan);
        let orphans: BTreeSet<_> = orphans.map(|entry| (entry.attachment, entry.client)).collect();
        for (attachment, id) in orphans {
            let client = (attachment.tenant, id);
            if self.absentees.is_closed(attachment) {
                out.send(worker, ToWorker::Close(attachment));
            } else if self.dismissals.reason_for(client).is_some() {
                out.send(worker, ToWorker::Dismiss(attachment));
            } else {
                self.absentees.hear_of(now, client);
            }
        }
        self.census.note_occupants(worker, accounts);
    }

    pub(super) fn drain_workers(
        &mut self,
        from: Peer,
        workers: &[NodeId],
        timeout: Option<Span>,
        out: &mut Outbox,
    ) -> Result<(), Violation> {
        let operator = &self.books.clients()[from];
        if operator.tenant.id != TenantId::FLEET {
            return Err(Violation("a submit-only key cannot drain a worker"));
        }
        let by = operator.describe();
        let named: BTreeSet<_> =
            workers.iter().filter_map(|&id| self.books.workers().find(id)).collect();
        for peer in named {
            let profile = &self.books.workers()[peer].profile;

            tracing::info!("worker {:?} is told to drain by {by}", profile.name);
            out.send(peer, ToWorker::Drain { by: by.clone(), timeout });
        }
        Ok(())
    }

    pub(super) fn change_key(&mut self, peer: Peer, change: KeyChange, out: &mut Outbox) {
        match change {
            _ if self.books.clients().get(peer).is_none() => {}
            KeyChange::Replaced(key) => self.books.set_key(peer, key),
            KeyChange::Refused(reason) => self.expel(peer, reason, out),
        }
    }

    #[inline]
    pub(super) fn expel_overdue(&mut self, now: Time, out: &mut Outbox) {
        while let Some((peer, reason)) = self.dismissals.next_overdue(now) {
            self.expel(peer, reason.to_string(), out);
        }
    }

    pub(super) fn dismiss(&mut self, now: Time, peer: Peer, reason: &Arc<str>, out: &mut Outbox) {
        self.tell_of_dismissal(peer, reason, out);
        self.dismissals.await_leaving(now, peer, Arc::clone(reason));
    }

    fn expel(&mut self, peer: Peer, reason: String, out: &mut Outbox) {
        self.tell_of_dismissal(peer, &reason, out);
        self.absentees.remember(&self.books.clients()[peer]);
        for key in self.books.clients()[peer].attachments().collect::<Vec<_>>() {
            self.close(key, Parting::Dismiss, out);
        }
        out.hang_up_because(peer, reason);
    }

    fn tell_of_dismissal(&mut self, peer: Peer, reason: &str, out: &mut Outbox) {
        let client = &self.books.clients()[peer];
        if !client.is_dismissed {
            out.send(peer, ToClient::Dismissed(reason.into()));
        }
        self.books.dismiss_client(peer);
    }
}
