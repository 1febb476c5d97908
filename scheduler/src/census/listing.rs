//! The clients in a census, and their running tasks, as far as each asker may see them.

use std::collections::{BTreeMap, BTreeSet};

use spadger_protocol::{Class, ClientEntry, Listing, NodeId, Occupancy, Occupant, Peer, Time};

use super::{Answers, Asker};
use crate::books::Books;
use crate::clients::Client;
use crate::placement::Placement;

/// What a census has found out, about every tenant's clients.
pub(super) struct Findings<'a> {
    now: Time,
    answers: &'a Answers,
    books: &'a Books,
    waiting_classes: BTreeMap<Peer, &'a Class>,
    /// Each has a worker, a client, and what that client runs there.
    occupants: Vec<(NodeId, Peer, Occupancy)>,
    running_clients: BTreeSet<Peer>,
}

impl<'a> Findings<'a> {
    pub(super) fn new(
        now: Time,
        answers: &'a Answers,
        books: &'a Books,
        placement: &'a Placement,
    ) -> Self {
        let mut waiting_classes = BTreeMap::new();
        for (key, class) in placement.waiting_classes() {
            waiting_classes.entry(books.client_of(key)).or_insert(class);
        }
        let mut occupants = Vec::new();
        for (peer, worker) in books.workers().iter() {
            if let Some(reported) = answers.occupants.get(peer) {
                for &(attachment, occupancy) in reported {
                    let client = books.find(attachment).map(|key| books.client_of(key));
                    occupants.extend(client.map(|client| (worker.id, client, occupancy)));
                }
            } else {
                // It is silent. What it was granted is the best guess.
                for (key, ids) in books.tasks_at(peer, Time::ZERO) {
                    let tasks = ids.len() as u32;
                    let occupancy = Occupancy { tasks, slots: tasks, ..Occupancy::default() };
                    occupants
                        .extend((tasks > 0).then(|| (worker.id, books.client_of(key), occupancy)));
                }
            }
        }
        let running_clients = occupants.iter().map(|&(_, client, _)| client).collect();
        Self { now, answers, books, waiting_classes, occupants, running_clients }
    }

    pub(super) fn clients_for(&self, asker: Asker) -> Vec<ClientEntry> {
        let is_wanted = |&(peer, client): &(Peer, &Client)| {
            asker.asks_about(client, self.books)
                || (asker.may_list(client, self.books) && self.running_clients.contains(&peer))
        };
        let entry = |(peer, client): (Peer, &Client)| ClientEntry {
            id: client.id,
            profile: client.profile.clone(),
            tenant: client.tenant.id,
            tenant_name: client.tenant.name.to_string(),
            key: client.tenant.key,
            connected_for: self.now - client.connected,
            is_silent: client.is_silent || self.answers.awaited_clients.contains(&peer),
            outstanding: self.books.outstanding(peer) as u64,
            waiting_class: self.waiting_classes.get(&peer).map(|class| class.in_brief()),
            progress: self.answers.progress.get(peer).cloned(),
        };
        self.books.clients().iter().filter(is_wanted).map(entry).collect()
    }

    /// Of those that the asker may not list, it learns only what they take of each worker together.
    pub(super) fn occupants_for(&self, asker: Asker) -> Vec<Occupant> {
        let mut occupants = Vec::new();
        let mut hidden_slots = BTreeMap::<_, u32>::new();
        for &(worker, client, occupancy) in &self.occupants {
            let client = &self.books.clients()[client];
            if asker.may_list(client, self.books) {
                occupants.push(Occupant { worker, client: Some(client.id), occupancy });
            } else {
                let slots = hidden_slots.entry((worker, occupancy.priority, occupancy.resources));
                *slots.or_default() += occupancy.slots;
            }
        }
        for ((worker, priority, resources), slots) in hidden_slots {
            let occupancy = Occupancy { priority, slots, resources, ..Occupancy::default() };
            occupants.push(Occupant { worker, client: None, occupancy });
        }
        occupants
    }
}

impl Asker {
    /// Whether it wants this client's progress, and may have it.
    pub(super) fn asks_about(self, client: &Client, books: &Books) -> bool {
        let is_named = match self.listing {
            None => false,
            Some(Listing::All) => true,
            Some(Listing::One(id)) => id == client.id,
        };
        is_named && self.may_list(client, books)
    }

    fn may_list(self, client: &Client, books: &Books) -> bool {
        client.own.is_some()
            && !client.is_dismissed
            && books.tenant_of(self.peer).oversees(client.tenant.id)
    }
}
