//! Gathering every worker's load for clients that ask for the fleet's state.

use spadger_protocol::limits::PAGE;
use spadger_protocol::{
    Census, Load, Message, Outbox, Peer, PeerMap, Span, TenantId, Time, WorkerEntry,
};

use crate::books::Books;
use crate::workers::Standing;

/// The round that a census's gauges carry. Placement counts its own from 1.
pub(crate) const ROUND: u64 = 0;
/// How long a census waits for silent workers, beyond four round trips.
const PATIENCE: Span = Span::millis(500);

/// The census in progress, if any. Clients that ask meanwhile share it.
#[derive(Debug, Default)]
pub(crate) struct CensusTaker {
    askers: Vec<Peer>,
    loads: PeerMap<Load>,
    ends: Option<Time>,
}

impl CensusTaker {
    pub(crate) fn ask(&mut self, now: Time, client: Peer, books: &Books, out: &mut Outbox) {
        if !self.askers.contains(&client) {
            self.askers.push(client);
        }
        if self.ends.is_none() {
            self.ends = Some(now + PATIENCE + books.workers.mean_round_trip() * 4);
            books.workers.broadcast(&Message::Gauge { round: ROUND }, out);
        }
    }

    pub(crate) fn answer(&mut self, worker: Peer, load: Load) {
        if self.ends.is_some() {
            self.loads.insert(worker, load);
        }
    }

    pub(crate) fn forget(&mut self, peer: Peer) {
        self.askers.retain(|&asker| asker != peer);
        self.loads.remove(peer);
    }

    pub(crate) fn deadline(&self) -> Option<Time> {
        self.ends
    }

    pub(crate) fn advance(
        &mut self,
        now: Time,
        books: &Books,
        waiting: impl FnOnce() -> usize,
        out: &mut Outbox,
    ) {
        if self.ends.is_none_or(|ends| now < ends && self.loads.len() < books.workers.all.len()) {
            return;
        }
        let Self { askers, loads, .. } = std::mem::take(self);
        let mut entries = books.workers.all.iter().map(|(peer, worker)| WorkerEntry {
            id: worker.id,
            profile: worker.profile.clone(),
            load: loads.get(peer).copied(),
            round_trip: worker.round_trip,
            leaving: worker.standing != Standing::Eligible,
        });
        let (clients, waiting) =
            (books.clients.attached() as u32, (waiting() + books.parked()) as u64);
        loop {
            let workers: Vec<_> = entries.by_ref().take(PAGE).collect();
            let more = workers.len() == PAGE;
            for &asker in &askers {
                let own = &books.clients.all[asker].tenant;
                let mut tenants = if more { Vec::new() } else { books.tenants() };
                tenants.retain(|entry| own.id == TenantId::FLEET || entry.name == *own.name);
                let (waits, workers) = (books.tally.waits.clone(), workers.clone());
                out.send(
                    asker,
                    Message::Census(Box::new(Census {
                        clients,
                        waiting,
                        waits,
                        tenants,
                        workers,
                        more,
                    })),
                );
            }
            if !more {
                break;
            }
        }
    }
}
