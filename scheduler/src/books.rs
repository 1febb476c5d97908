//! The record of who has which task, kept true as tasks go out and outcomes come back.
//!
//! Placement reads the books, and changes them only by granting, parking or turning tasks away.
//! Each part below keeps the tables, and the counts beside them, in step for one kind of event.

mod cancels;
mod candidates;
mod cells;
mod grants;
mod members;
mod notices;
mod outcomes;
mod quotas;
mod ranks;
mod silence;

use std::collections::BTreeSet;

use spadger_core::{Attachment, Span, Time};
use spadger_machine::{Peer, PeerMap, Violation};
use spadger_wire::{Claim, Class, Tenant, TenantEntry, Waits};

use self::cells::LoadReports;
pub(crate) use self::grants::Binding;
pub(crate) use self::members::Parting;
use crate::attachments::Attachments;
use crate::batch::AttachmentKey;
use crate::clients::Clients;
use crate::counters::Counters;
use crate::quotas::Quotas;
use crate::table::TaskState;
use crate::workers::Workers;

#[derive(Debug, Default)]
pub(crate) struct Books {
    workers: Workers,
    clients: Clients,
    attachments: Attachments,
    /// The attachments whose allowances have been used this turn, or have a timer.
    active_allowances: BTreeSet<AttachmentKey>,
    pub(crate) quotas: Quotas,
    are_quotas_stale: bool,
    counters: Counters,
    load_reports: LoadReports,
    /// How many tasks were outstanding, and until when that figure is used.
    recently_outstanding: (u64, Time),
}

impl Books {
    #[inline]
    pub(crate) fn workers(&self) -> &Workers {
        &self.workers
    }

    pub(crate) fn clients(&self) -> &Clients {
        &self.clients
    }

    pub(crate) fn find(&self, attachment: Attachment) -> Option<AttachmentKey> {
        self.attachments.find(attachment)
    }

    /// The attachment, if it is open for this client.
    pub(crate) fn find_for(
        &self,
        client: Peer,
        attachment: Attachment,
    ) -> Result<AttachmentKey, Violation> {
        let key = self.find(attachment).filter(|&key| self.attachments[key].client == client);
        key.ok_or(Violation("an attachment that is not this client's"))
    }

    /// The attachment's client, if it is open and has submitted tasks with data.
    pub(crate) fn client_with_data(&self, attachment: Attachment) -> Option<Peer> {
        let entry = &self.attachments[self.find(attachment)?];
        entry.has_data.then_some(entry.client)
    }

    /// The attachment that a client's submissions belong to, once it has one.
    pub(crate) fn own_attachment(&self, client: Peer) -> Option<Attachment> {
        self.clients[client].own.map(|key| self.attachments[key].attachment)
    }

    pub(crate) fn client_of(&self, key: AttachmentKey) -> Peer {
        self.attachments[key].client
    }

    /// How many of a client's tasks wait here, or have been granted.
    pub(crate) fn outstanding(&self, client: Peer) -> usize {
        self.clients[client]
            .attachments()
            .map(|key| self.attachments[key].table.outstanding())
            .sum()
    }

    fn all_outstanding(&self) -> u64 {
        self.attachments.iter().map(|entry| entry.table.outstanding() as u64).sum()
    }

    /// How many tasks all clients had here, at most a millisecond ago.
    pub(crate) fn recently_outstanding(&mut self, now: Time) -> u64 {
        if self.recently_outstanding.1 <= now {
            self.recently_outstanding = (self.all_outstanding(), now + Span::millis(1));
        }
        self.recently_outstanding.0
    }

    pub(crate) fn tenant_of(&self, client: Peer) -> &Tenant {
        &self.clients[client].tenant
    }

    /// What an attachment's tasks of `class` may claim of a worker, by their client's key.
    #[inline]
    pub(crate) fn claim(&self, key: AttachmentKey, class: &Class) -> Claim {
        let tenant = self.tenant_of(self.attachments[key].client);
        Claim {
            tenant: tenant.id,
            weight: tenant.weight,
            priority: class.placement.priority,
            slots: class.slots(),
        }
    }

    /// Whether placement may hold tasks of the attachment.
    pub(crate) fn may_have_waiting(&self, key: AttachmentKey) -> bool {
        let entry = &self.attachments[key];
        entry.table.outstanding() + entry.stale.tasks > 0
    }

    /// Whether `peer` is a client with outstanding tasks.
    pub(crate) fn has_tasks_of(&self, peer: Peer) -> bool {
        self.clients.get(peer).is_some() && self.outstanding(peer) > 0
    }

    /// How many tasks are not yet bound, if placement holds `unbound`.
    pub(crate) fn waiting(&self, unbound: usize) -> usize {
        unbound + self.parked() + self.quotas.waiting() - self.stale()
    }

    /// How many tasks are parked.
    fn parked(&self) -> usize {
        let batches = self.attachments.iter().flat_map(|entry| &entry.parked);
        batches.map(|batch| batch.tasks.len()).sum()
    }

    /// What each tenant has done, and has outstanding.
    pub(crate) fn tenants(&self) -> Vec<TenantEntry> {
        let mut tenants = self.counters.tenants.clone();
        for entry in self.attachments.iter() {
            tenants[entry.tenant].outstanding += entry.table.outstanding() as u64;
        }
        tenants
    }

    /// How long the tasks that have been granted waited here.
    pub(crate) fn waits(&self) -> &Waits {
        &self.counters.waits
    }

    /// Whether no task, receipt or adopted attachment is left.
    pub(crate) fn is_empty(&self) -> bool {
        self.attachments.iter().all(|entry| entry.table.outstanding() == 0)
            && self.clients.iter().all(|(_, client)| client.is_settled())
    }

    /// Checks the counts against the tables. Placement says that it holds `unbound` tasks.
    pub(crate) fn check_invariants(&self, unbound: usize) {
        let mut granted = PeerMap::<u32>::default();
        for (peer, _) in self.workers.iter() {
            granted.insert(peer, 0);
        }
        let mut waiting = 0;
        for entry in self.attachments.iter() {
            entry.table.check_invariants();
            entry.allowance.check_invariants(&entry.table);
            let key = self.find(entry.attachment).expect("an open attachment can be found");
            assert!(self.clients[entry.client].attachments().any(|own| own == key));
            for (_, state) in entry.table.iter() {
                match state {
                    TaskState::Waiting => waiting += 1,
                    TaskState::Granted(worker) => granted[worker] += 1,
                }
            }
        }
        assert_eq!(waiting, self.waiting(unbound), "each waiting task is in exactly one place");
        for (peer, worker) in self.workers.iter() {
            assert_eq!(worker.granted, granted[peer], "the count of {:?}'s tasks", worker.id);
            let logged = self.tasks_at(peer, Time::ZERO).into_values().map(|ids| ids.len() as u32);
            assert_eq!(worker.granted, logged.sum(), "a task is missing from its worker's log");
        }
        self.workers.check_invariants();
        self.quotas.check_invariants();
        for (_, client) in self.clients.iter() {
            client.check_invariants();
        }
    }
}
