//! Operators' orders: cancelling a client's work, shutting its key out, and draining workers.
//!
//! A client is first *dismissed*: it is told why, and is granted nothing more. It then cancels its own
//! tasks, which reaches those of a scheduler that has died, and keeps the outcomes of those that have
//! ended. One that does not leave in time, or is silent, is *expelled*: its tasks are stopped
//! from here, and its connection is closed. If it connects again, it is dismissed again.

use std::collections::BTreeSet;
use std::sync::Arc;

use spadger_protocol::{
    KeyChange, NodeId, Outbox, Peer, TenantId, Time, ToClient, ToWorker, Violation,
};

use super::Scheduler;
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
        // One that is not here may yet come. Only the fleet's key is trusted with the room for those.
        if operator.tenant.id == TenantId::FLEET {
            for &client in &named {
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

    pub(super) fn drain_workers(
        &mut self,
        from: Peer,
        workers: &[NodeId],
        out: &mut Outbox,
    ) -> Result<(), Violation> {
        let operator = &self.books.clients()[from];
        if operator.tenant.id != TenantId::FLEET {
            return Err(Violation("a submit-only key cannot drain a worker"));
        }
        let by = operator.describe();
        for peer in workers.iter().filter_map(|&id| self.books.workers().find(id)) {
            let profile = &self.books.workers()[peer].profile;

            tracing::info!("worker {:?} is told to drain by {by}", profile.name);
            out.send(peer, ToWorker::Drain { by: by.clone() });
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
        for key in self.books.clients()[peer].attachments().collect::<Vec<_>>() {
            self.close(key, Parting::Close, out);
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
