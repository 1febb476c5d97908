//! The clients of this scheduler: how much room each has, and what it has acknowledged.

use std::collections::VecDeque;

use spadger_protocol::{Message, Outbox, Peer, PeerMap, Tenant, limits};

use crate::attachments::TableKey;
use crate::workers::{Receipt, Workers};

/// What all clients together may have outstanding, beyond two tasks a slot. More rides out longer
/// bursts without pushing back; less bounds the scheduler's memory lower.
const SHARED: Room = Room { tasks: 1 << 20, bytes: 256 << 20 };
/// The most of that which one client gets.
const EACH: Room = Room { tasks: 1 << 16, bytes: 64 << 20 };

#[derive(Debug, Default)]
pub(crate) struct Clients {
    pub(crate) all: PeerMap<Client>,
    /// Whether a client has come or gone since the last turn.
    pub(crate) changed: bool,
}

#[derive(Debug)]
pub(crate) struct Client {
    pub(crate) tenant: Tenant,
    /// The table that its submissions go to.
    pub(crate) own: Option<TableKey>,
    pub(crate) adopted: Vec<TableKey>,
    /// The last room that it was told of, if it has been told of any.
    room: Option<Room>,
    /// The most that it was ever told of, and so may be using.
    pub(crate) most_room: Room,
    pub(crate) acked_roster: u64,
    pub(crate) sent_outcomes: u64,
    pub(crate) acked_outcomes: u64,
    pub(crate) receipts: VecDeque<Receipt>,
    /// The sum of the receipts' counts.
    pub(crate) unacked: usize,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub(crate) struct Room {
    pub(crate) tasks: u32,
    pub(crate) bytes: u64,
}

impl Clients {
    pub(crate) fn add(&mut self, peer: Peer, tenant: Tenant) {
        let client = Client {
            tenant,
            own: None,
            adopted: Vec::new(),
            room: None,
            most_room: Room::default(),
            acked_roster: 0,
            sent_outcomes: 0,
            acked_outcomes: 0,
            receipts: VecDeque::new(),
            unacked: 0,
        };
        self.all.insert(peer, client);
    }

    pub(crate) fn attached(&self) -> usize {
        self.all.values().filter(|client| client.own.is_some()).count()
    }

    /// Tells attached clients of changes to the roster and to their room.
    pub(crate) fn inform(&mut self, workers: &mut Workers, out: &mut Outbox) {
        let change = workers.revise_roster();
        if !std::mem::take(&mut self.changed) && change.is_none() {
            return;
        }
        let room = Room::share(self.attached(), workers.total_slots());
        for (peer, client) in self.all.iter_mut().filter(|(_, client)| client.own.is_some()) {
            let pages = match client.room {
                None => workers.whole_roster(),
                Some(_) => change.clone().unwrap_or_default(),
            };
            pages.into_iter().for_each(|page| out.send(peer, page));
            if client.room.replace(room) != Some(room) {
                client.most_room.tasks = client.most_room.tasks.max(room.tasks);
                client.most_room.bytes = client.most_room.bytes.max(room.bytes);
                out.send(peer, Message::Room { tasks: room.tasks, bytes: room.bytes });
            }
        }
    }
}

impl Client {
    pub(crate) fn tables(&self) -> impl Iterator<Item = TableKey> {
        self.own.into_iter().chain(self.adopted.iter().copied())
    }

    pub(crate) fn drop_receipts(&mut self, doomed: impl Fn(&Receipt) -> bool) {
        self.receipts.retain(|receipt| !doomed(receipt));
        self.unacked = self.receipts.iter().map(|receipt| receipt.count as usize).sum();
    }
}

impl Room {
    /// One client's share. It moves in powers of two, so that it is seldom announced.
    fn share(clients: usize, slots: u64) -> Self {
        let clients = clients.next_power_of_two() as u64;
        let queued = (u64::from(SHARED.tasks) / clients).min(EACH.tasks.into());
        let running = 2 * slots.next_power_of_two();
        Self {
            tasks: (queued + running).min(limits::OUTSTANDING as u64) as u32,
            bytes: (SHARED.bytes / clients).min(EACH.bytes),
        }
    }
}
