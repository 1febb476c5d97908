//! Gathering every worker's load for clients that ask for the fleet's state.

use spadger_protocol::limits::PAGE;
use spadger_protocol::{
    Amount, Census, Load, Outbox, Peer, PeerMap, Span, TenantId, Time, ToClient, ToWorker,
    WorkerEntry,
};

use crate::books::Books;
use crate::workers::Standing;

/// The number that a census's gauges carry. Placement counts its own queries from 1.
pub(crate) const QUERY: u64 = 0;
/// How long a census waits for silent workers, beyond four round trips.
const ANSWER_WITHIN: Span = Span::millis(500);

/// The census in progress, if any. Clients that ask meanwhile share it.
#[derive(Debug, Default)]
pub(crate) struct CensusTaker {
    askers: Vec<Peer>,
    loads: PeerMap<Load>,
    in_use: PeerMap<Vec<Amount>>,
    ends: Option<Time>,
}

impl CensusTaker {
    pub(crate) fn ask(&mut self, now: Time, client: Peer, books: &Books, out: &mut Outbox) {
        if !self.askers.contains(&client) {
            self.askers.push(client);
        }
        if self.ends.is_none() {
            self.ends = Some(now + ANSWER_WITHIN + books.workers().mean_round_trip() * 4);
            books.workers().broadcast(&ToWorker::Gauge { query: QUERY }, out);
        }
    }

    /// Asks a worker that has only now connected, so that it is not taken for a silent one.
    pub(crate) fn greet(&self, worker: Peer, out: &mut Outbox) {
        if self.ends.is_some() {
            out.send(worker, ToWorker::Gauge { query: QUERY });
        }
    }

    pub(crate) fn answer(&mut self, worker: Peer, load: Load) {
        if self.ends.is_some() {
            self.loads.insert(worker, load);
        }
    }

    pub(crate) fn note_in_use(&mut self, worker: Peer, amounts: Vec<Amount>) {
        if self.ends.is_some() {
            self.in_use.insert(worker, amounts);
        }
    }

    pub(crate) fn forget(&mut self, peer: Peer) {
        self.askers.retain(|&asker| asker != peer);
        self.loads.remove(peer);
        self.in_use.remove(peer);
    }

    pub(crate) fn deadline(&self) -> Option<Time> {
        self.ends
    }

    /// Whether every worker has answered, or the time is up.
    pub(crate) fn is_complete(&self, now: Time, books: &Books) -> bool {
        self.ends.is_some_and(|ends| now >= ends || self.loads.len() >= books.workers().len())
    }

    /// Sends the census to all who asked. `waiting` tasks are not yet bound.
    pub(crate) fn publish(&mut self, books: &Books, waiting: usize, out: &mut Outbox) {
        let Self { askers, loads, mut in_use, .. } = std::mem::take(self);
        let mut entries = books.workers().iter().map(|(peer, worker)| WorkerEntry {
            id: worker.id,
            profile: worker.profile.clone(),
            load: loads.get(peer).copied(),
            in_use: in_use.remove(peer).unwrap_or_default(),
            round_trip: worker.round_trip,
            leaving: worker.standing != Standing::Serving,
        });
        let mut page = Census {
            clients: books.clients().attached() as u32,
            waiting: waiting as u64,
            waits: books.waits().clone(),
            more: true,
            ..Census::default()
        };
        while page.more {
            page.workers = entries.by_ref().take(PAGE).collect();
            page.more = page.workers.len() == PAGE;
            if !page.more {
                page.tenants = books.tenants();
            }
            for &asker in &askers {
                let own = books.tenant_of(asker);
                let mut page = page.clone();
                page.tenants.retain(|entry| own.id == TenantId::FLEET || entry.name == *own.name);
                out.send(asker, ToClient::Census(Box::new(page)));
            }
        }
    }
}
