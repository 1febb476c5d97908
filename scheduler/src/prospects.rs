//! The workers that allocators have promised. Every client that submits is told, so that its tasks wait.

use std::collections::BTreeMap;

use spadger_core::TenantId;
use spadger_machine::{Outbox, Peer, Violation};
use spadger_wire::{Promise, ToClient, limits};

use crate::clients::Clients;

#[derive(Debug, Default)]
pub(crate) struct Prospects(BTreeMap<Peer, Promise>);

impl Prospects {
    pub(crate) fn promise(
        &mut self,
        from: Peer,
        promise: Promise,
        clients: &Clients,
        out: &mut Outbox,
    ) -> Result<(), Violation> {
        if clients[from].tenant.id != TenantId::FLEET {
            return Err(Violation("a submit-only key cannot promise workers"));
        }
        if self.0.get(&from) != Some(&promise) {
            self.0.insert(from, promise);
            self.tell_all(clients, out);
        }
        Ok(())
    }

    /// Tells a client that has just attached.
    pub(crate) fn greet(&self, client: Peer, out: &mut Outbox) {
        if !self.0.is_empty() {
            out.send(client, self.message());
        }
    }

    pub(crate) fn forget(&mut self, peer: Peer, clients: &Clients, out: &mut Outbox) {
        if self.0.remove(&peer).is_some() {
            self.tell_all(clients, out);
        }
    }

    fn tell_all(&self, clients: &Clients, out: &mut Outbox) {
        for (peer, _) in clients.iter().filter(|(_, client)| client.own.is_some()) {
            out.send(peer, self.message());
        }
    }

    fn message(&self) -> ToClient {
        let prospects = self.0.values().flat_map(|promise| &promise.prospects);
        let slots: u32 = self.0.values().map(|promise| promise.slots).sum();
        ToClient::Promised(Promise {
            prospects: prospects.take(limits::PROSPECTS).cloned().collect(),
            slots: slots.min(limits::PROMISED_SLOTS),
        })
    }
}
