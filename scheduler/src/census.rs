//! Gathering the fleet's state for clients that ask for it.
//!
//! Nothing is kept up to date for this. Each census asks every worker how busy it is. One that lists
//! clients also asks the workers whose tasks they run, and the clients how far they have got.

mod listing;
mod waves;

use std::collections::BTreeSet;

use spadger_core::{TenantId, Time};
use spadger_machine::{Outbox, Peer, PeerMap};
use spadger_wire::limits::{BATCH, CAUSE, CLIENT_PAGE, PAGE};
use spadger_wire::{
    AccountEntry, Amount, Census, Listing, Load, Progress, ToClient, ToWorker, Trouble, WorkerEntry,
};

use self::listing::Findings;
use self::waves::Waves;
use crate::absentees::Absentees;
use crate::books::Books;
use crate::keepers::Keepers;
use crate::placement::Placement;
use crate::workers::Standing;

/// The number that a census's gauges carry. Placement counts its own queries from 1.
pub(crate) const QUERY: u64 = 0;

#[derive(Debug, Default)]
pub(crate) struct CensusTaker {
    /// The census in progress, if any.
    current: Option<CensusAnswers>,
    /// Those who wait for the next. They share it.
    next: Vec<Asker>,
}

#[derive(Clone, Copy, Debug)]
struct Asker {
    peer: Peer,
    listing: Option<Listing>,
}

#[derive(Debug, Default)]
struct CensusAnswers {
    askers: Vec<Asker>,
    waves: Waves,
    /// When to stop waiting for answers, once the last wave has gone.
    ends: Time,
    lists_clients: bool,
    loads: PeerMap<Load>,
    in_use: PeerMap<Vec<Amount>>,
    troubles: PeerMap<Trouble>,
    occupants: PeerMap<Vec<AccountEntry>>,
    awaited_clients: BTreeSet<Peer>,
    progress: PeerMap<Progress>,
}

impl CensusTaker {
    /// An asker that wants no listing shares a census that is in progress.
    pub(crate) fn ask(&mut self, peer: Peer, listing: Option<Listing>) {
        let askers = match &mut self.current {
            Some(current) if listing.is_none() => &mut current.askers,
            _ => &mut self.next,
        };
        askers.retain(|asker| asker.peer != peer);
        askers.push(Asker { peer, listing });
    }

    /// Asks a worker that has only now connected, so that it is not taken for a silent one.
    pub(crate) fn greet(&self, worker: Peer, out: &mut Outbox) {
        if self.current.is_some() {
            out.send(worker, ToWorker::Gauge { query: QUERY });
        }
    }

    pub(crate) fn note_load(&mut self, worker: Peer, load: Load) {
        if let Some(current) = &mut self.current {
            current.loads.insert(worker, load);
            current.waves.note_answer(worker);
        }
    }

    pub(crate) fn note_in_use(&mut self, worker: Peer, amounts: Vec<Amount>) {
        if let Some(current) = &mut self.current {
            current.in_use.insert(worker, amounts);
        }
    }

    pub(crate) fn note_trouble(&mut self, worker: Peer, trouble: Trouble) {
        if let Some(current) = self.current.as_mut().filter(|_| trouble.cause.len() <= CAUSE) {
            current.troubles.insert(worker, trouble);
        }
    }

    pub(crate) fn note_occupants(&mut self, worker: Peer, occupants: Vec<AccountEntry>) {
        if let Some(current) = &mut self.current {
            current.occupants.insert(worker, occupants);
        }
    }

    pub(crate) fn note_progress(&mut self, client: Peer, progress: Progress) {
        if let Some(current) = &mut self.current
            && current.awaited_clients.remove(&client)
        {
            current.progress.insert(client, progress);
        }
    }

    pub(crate) fn forget(&mut self, peer: Peer) {
        self.next.retain(|asker| asker.peer != peer);
        if let Some(current) = &mut self.current {
            current.askers.retain(|asker| asker.peer != peer);
            current.waves.forget(peer);
            current.loads.remove(peer);
            current.in_use.remove(peer);
            current.troubles.remove(peer);
            current.occupants.remove(peer);
            current.awaited_clients.remove(&peer);
            current.progress.remove(peer);
        }
    }

    #[inline]
    pub(crate) fn deadline(&self) -> Option<Time> {
        self.current.as_ref().map(|current| current.waves.deadline().unwrap_or(current.ends))
    }

    /// Publishes a census once all have answered or the time is up, and begins the next.
    #[inline]
    pub(crate) fn advance(
        &mut self,
        now: Time,
        books: &Books,
        placement: &Placement,
        absentees: &Absentees,
        keepers: &Keepers,
        out: &mut Outbox,
    ) {
        loop {
            if let Some(current) = &mut self.current {
                current.ask_workers(now, books, out);
            }
            if let Some(over) = self.current.take_if(|current| current.is_complete(now, books)) {
                over.publish(now, books, placement, absentees, keepers, out);
            }
            if self.current.is_some() || self.next.is_empty() {
                return;
            }
            self.current =
                Some(CensusAnswers::ask_for(now, std::mem::take(&mut self.next), books, out));
        }
    }
}

impl CensusAnswers {
    fn ask_for(now: Time, askers: Vec<Asker>, books: &Books, out: &mut Outbox) -> Self {
        let lists_clients = askers.iter().any(|asker| asker.listing.is_some());
        let waves = Waves::new(books.workers().iter().map(|(peer, _)| peer).collect());
        let ends = now + books.workers().answer_within();
        let mut answers = Self { askers, waves, ends, lists_clients, ..Self::default() };
        answers.ask_workers(now, books, out);
        for (peer, client) in books.clients().iter() {
            if !client.is_silent
                && answers.askers.iter().any(|asker| asker.asks_about(client, books))
            {
                answers.awaited_clients.insert(peer);
                if client.profile.runs_stored_jobs {
                    books.list_granted(peer, out);
                }
                out.send(peer, ToClient::ReportProgress);
            }
        }
        answers
    }

    /// Asks the next wave of workers, if it is due.
    fn ask_workers(&mut self, now: Time, books: &Books, out: &mut Outbox) {
        for peer in self.waves.take_due(now) {
            if self.lists_clients {
                out.send(peer, ToWorker::ListOccupants);
            }
            out.send(peer, ToWorker::Gauge { query: QUERY });
            self.ends = now + books.workers().answer_within();
        }
    }

    fn is_complete(&self, now: Time, books: &Books) -> bool {
        let is_late = self.waves.deadline().is_none() && now >= self.ends;
        is_late || (self.loads.len() >= books.workers().len() && self.awaited_clients.is_empty())
    }

    fn publish(
        self,
        now: Time,
        books: &Books,
        placement: &Placement,
        absentees: &Absentees,
        keepers: &Keepers,
        out: &mut Outbox,
    ) {
        let (sick, slow) = (books.sick_workers(), books.slow_for());
        let workers = books.workers().iter().map(|(peer, worker)| WorkerEntry {
            id: worker.id,
            profile: worker.profile.clone(),
            load: self.loads.get(peer).copied(),
            in_use: self.in_use.get(peer).cloned().unwrap_or_default(),
            round_trip: worker.round_trip,
            leaving: worker.standing != Standing::Serving,
            time_left: books.workers().time_left(peer),
            shunned_by: sick.get(&peer).map_or(0, |causes| causes.len() as u32),
            slow_for: slow.get(&worker.id).copied().unwrap_or(0),
            ended: worker.ended,
            trouble: self.troubles.get(peer).cloned(),
        });
        let workers: Vec<_> = workers.collect();
        let findings =
            self.lists_clients.then(|| Findings::new(now, &self, books, placement, absentees));
        let summary = Census {
            clients: books.clients().attached() as u32,
            waiting: books.waiting(placement.waiting()) as u64,
            waits: books.waits().clone(),
            tenants: books.tenants(),
            keepers: keepers.list(now, books.clients()),
            ..Census::default()
        };
        for &asker in &self.askers {
            let mut send = |page| out.send(asker.peer, ToClient::Census(Box::new(page)));
            let page = || Census { more: true, ..Census::default() };
            if let Some(findings) = findings.as_ref().filter(|_| asker.listing.is_some()) {
                for listed in findings.clients_for(asker).chunks(CLIENT_PAGE) {
                    send(Census { listed: listed.to_vec(), ..page() });
                }
                for occupants in findings.occupants_for(asker).chunks(BATCH) {
                    send(Census { occupants: occupants.to_vec(), ..page() });
                }
            }
            let own = books.tenant_of(asker.peer);
            let mut workers = workers.clone();
            for trouble in workers.iter_mut().filter_map(|worker| worker.trouble.as_mut()) {
                if trouble.tenant.take_if(|tenant| !own.oversees(*tenant)).is_some() {
                    trouble.cause = "it has failed another tenant's tasks".into();
                }
            }
            let full_pages = workers.chunks_exact(PAGE);
            let mut last = Census { workers: full_pages.remainder().to_vec(), ..summary.clone() };
            for workers in full_pages {
                send(Census { workers: workers.to_vec(), ..page() });
            }

            last.tenants.retain(|entry| own.id == TenantId::FLEET || entry.name == *own.name);
            send(last);
        }
    }
}
