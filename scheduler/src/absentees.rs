//! What a scheduler remembers of clients that have left, since workers may still have their tasks.
//!
//! Workers say which clients those are. This only adds their names, for `spadger jobs`, and knows
//! which attachments have been closed, for a worker that was cut off when that happened.

use std::sync::Arc;

use spadger_core::{Attachment, NodeId, TenantId, Time};
use spadger_wire::{ClientProfile, Tenant, limits};

use crate::clients::KnownClient;
use crate::recent::Recent;

#[derive(Debug, Default)]
pub(crate) struct Absentees {
    clients: Recent<(TenantId, NodeId), Absentee, { 4 * limits::CLIENTS }>,
    closed: Recent<Attachment, (), { 4 * limits::CLIENTS }>,
}

#[derive(Debug)]
pub(crate) struct Absentee {
    pub(crate) profile: Arc<ClientProfile>,
    /// Unless it was never connected here.
    pub(crate) tenant: Option<Tenant>,
    /// When it connected, or else when a worker first named it.
    pub(crate) since: Time,
}

impl Absentees {
    pub(crate) fn get(&self, client: (TenantId, NodeId)) -> Option<&Absentee> {
        self.clients.get(&client)
    }

    /// Remembers a client whose connection has closed.
    pub(crate) fn remember(&mut self, client: &KnownClient) {
        let absentee = Absentee {
            profile: Arc::clone(&client.profile),
            tenant: Some(client.tenant.clone()),
            since: client.connected,
        };
        self.clients.insert((client.tenant.id, client.id), absentee);
    }

    /// Remembers the client of an orphan that a worker has named.
    pub(crate) fn hear_of(&mut self, now: Time, client: (TenantId, NodeId)) {
        if self.get(client).is_none() {
            let absentee = Absentee { profile: Arc::default(), tenant: None, since: now };
            self.clients.insert(client, absentee);
        }
    }

    pub(crate) fn note_closed(&mut self, attachment: Attachment) {
        self.closed.insert(attachment, ());
    }

    /// Whether its client has said that it wants nothing more of the attachment.
    pub(crate) fn is_closed(&self, attachment: Attachment) -> bool {
        self.closed.get(&attachment).is_some()
    }
}
