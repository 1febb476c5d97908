//! The clients in a census, and their running tasks, as far as each asker may see them.
//!
//! A client that has left, or has been dismissed, is listed for as long as a worker has any of its work.

use std::collections::{BTreeMap, BTreeSet};

use spadger_core::{NodeId, TenantId, Time};
use spadger_machine::Peer;
use spadger_wire::{Class, ClientEntry, Listing, Occupancy, Occupant, Tenant};

use super::{Asker, CensusAnswers};
use crate::absentees::Absentees;
use crate::books::Books;
use crate::clients::KnownClient;
use crate::placement::Placement;

/// What a census has found out, about every tenant's clients.
pub(super) struct Findings<'a> {
    now: Time,
    answers: &'a CensusAnswers,
    books: &'a Books,
    absentees: &'a Absentees,
    waiting_classes: BTreeMap<Peer, &'a Class>,
    /// Each with its client's tenant.
    occupants: Vec<(TenantId, Occupant)>,
    /// The clients of those.
    at_workers: BTreeSet<(TenantId, NodeId)>,
}

impl<'a> Findings<'a> {
    pub(super) fn new(
        now: Time,
        answers: &'a CensusAnswers,
        books: &'a Books,
        placement: &'a Placement,
        absentees: &'a Absentees,
    ) -> Self {
        let mut waiting_classes = BTreeMap::new();
        for (key, class) in placement.waiting_classes() {
            waiting_classes.entry(books.client_of(key)).or_insert(class);
        }
        let (mut occupants, mut at_workers) = (Vec::new(), BTreeSet::new());
        for (peer, worker) in books.workers().iter() {
            let mut add = |tenant, client, occupancy, is_orphan| {
                at_workers.insert((tenant, client));
                let (worker, client) = (worker.id, Some(client));
                occupants.push((tenant, Occupant { worker, client, occupancy, is_orphan }));
            };
            if let Some(reported) = answers.occupants.get(peer) {
                for entry in reported {
                    add(entry.attachment.tenant, entry.client, entry.occupancy, entry.is_orphan);
                }
                continue;
            }
            // It is silent. What it was granted is the best guess.
            for (key, ids) in books.tasks_at(peer, Time::ZERO) {
                let (client, tasks) = (&books.clients()[books.client_of(key)], ids.len() as u32);
                if tasks > 0 {
                    let occupancy = Occupancy { tasks, slots: tasks, ..Occupancy::default() };
                    add(client.tenant.id, client.id, occupancy, false);
                }
            }
        }
        Self { now, answers, books, absentees, waiting_classes, occupants, at_workers }
    }

    pub(super) fn clients_for(&self, asker: Asker) -> Vec<ClientEntry> {
        let own = self.books.tenant_of(asker.peer);
        let mut unlisted = self.at_workers.clone();
        unlisted.retain(|&(tenant, _)| own.oversees(tenant));
        let mut entries = Vec::new();
        for (peer, client) in self.books.clients().iter() {
            let is_at_workers = unlisted.remove(&(client.tenant.id, client.id));
            if is_at_workers || asker.asks_about(client, self.books) {
                entries.push(self.connected_entry(peer, client));
            }
        }
        entries.extend(unlisted.into_iter().map(|client| self.absent_entry(client, own)));
        entries
    }

    /// Of those that the asker may not list, it learns only what they take of each worker together.
    pub(super) fn occupants_for(&self, asker: Asker) -> Vec<Occupant> {
        let mut occupants = Vec::new();
        let mut hidden_slots = BTreeMap::<_, u32>::new();
        for &(tenant, occupant) in &self.occupants {
            let Occupant { worker, occupancy, is_orphan, .. } = occupant;
            if self.books.tenant_of(asker.peer).oversees(tenant) {
                occupants.push(occupant);
            } else if occupancy.slots > 0 {
                let group = (worker, occupancy.priority, occupancy.resources, is_orphan);
                let slots = hidden_slots.entry(group).or_default();
                *slots = slots.saturating_add(occupancy.slots);
            }
        }
        for ((worker, priority, resources, is_orphan), slots) in hidden_slots {
            let occupancy = Occupancy { priority, slots, resources, ..Occupancy::default() };
            occupants.push(Occupant { worker, client: None, occupancy, is_orphan });
        }
        occupants
    }

    fn connected_entry(&self, peer: Peer, client: &KnownClient) -> ClientEntry {
        ClientEntry {
            id: client.id,
            profile: client.profile.clone(),
            tenant: client.tenant.id,
            tenant_name: client.tenant.name.to_string(),
            key: client.tenant.key,
            connected_for: self.now - client.connected,
            is_silent: client.is_silent || self.answers.awaited_clients.contains(&peer),
            is_absent: false,
            outstanding: self.books.outstanding(peer) as u64,
            waiting_class: self.waiting_classes.get(&peer).map(|class| class.in_brief()),
            full_quota: client.tenant.quota.clone().filter(|_| {
                client.own.is_some_and(|key| self.books.quotas.holds_back(client.tenant.id, key))
            }),
            progress: self.answers.progress.get(peer).cloned(),
        }
    }

    fn absent_entry(&self, (tenant, id): (TenantId, NodeId), asker: &Tenant) -> ClientEntry {
        let absentee = self.absentees.get((tenant, id));
        let known = absentee.and_then(|absentee| absentee.tenant.as_ref());
        let named = known.or(Some(asker).filter(|asker| asker.id == tenant));
        ClientEntry {
            id,
            profile: absentee.map(|absentee| absentee.profile.clone()).unwrap_or_default(),
            tenant,
            tenant_name: named.map(|tenant| tenant.name.to_string()).unwrap_or_default(),
            key: known.and_then(|tenant| tenant.key),
            connected_for: self.now - absentee.map_or(self.now, |absentee| absentee.since),
            is_silent: true,
            is_absent: true,
            outstanding: 0,
            waiting_class: None,
            full_quota: None,
            progress: None,
        }
    }
}

impl Asker {
    /// Whether it wants this client's progress, and may have it.
    pub(super) fn asks_about(self, client: &KnownClient, books: &Books) -> bool {
        let is_named = match self.listing {
            None => false,
            Some(Listing::All) => true,
            Some(Listing::One(id)) => id == client.id,
        };
        is_named
            && client.own.is_some()
            && !client.is_dismissed
            && books.tenant_of(self.peer).oversees(client.tenant.id)
    }
}
