//! The scheduler: it routes each input to placement or to the books.

use spadger_protocol::{
    Action, Attachment, Input, Machine, Message, Outbox, Peer, PeerInfo, Rng, Role, Span, Status,
    TenantEntry, Time, Traffic, Violation, Waits, earliest, limits,
};

use crate::adoption::{Adoptions, Request};
use crate::attachments::TableKey;
use crate::books::Books;
use crate::census::{self, CensusTaker};
use crate::placement::{Placement, Turn};

/// How long after it starts or thaws a scheduler expects workers to be still finding it.
const GATHERING: Span = Span::secs(8);

/// A scheduler's settings.
#[derive(Clone, Copy, Debug)]
pub struct Config {
    /// How long an adoption waits for a worker that is not connected.
    pub worker_timeout: Span,
}

/// The scheduler's state machine.
#[derive(Debug)]
pub struct Scheduler {
    config: Config,
    gathered_by: Time,
    books: Books,
    placement: Placement,
    adoptions: Adoptions,
    census: CensusTaker,
    traffic: Traffic,
    rng: Rng,
    draining: bool,
}

/// A scheduler's state and counts, for metrics.
#[derive(Clone, Debug)]
pub struct Reading {
    /// Connected workers.
    pub workers: usize,
    /// Their slots.
    pub slots: u64,
    /// Clients with an attachment.
    pub clients: usize,
    /// Tasks that are not yet bound.
    pub waiting: usize,
    /// How long those that were bound had waited.
    pub waits: Waits,
    /// What each tenant has done.
    pub tenants: Vec<TenantEntry>,
    /// What it has sent and received.
    pub traffic: Traffic,
    /// Whether it takes no new work.
    pub draining: bool,
}

impl Scheduler {
    /// A scheduler that starts at `now`, with no workers or clients.
    pub fn new(now: Time, config: Config, rng: Rng) -> Self {
        Self {
            config,
            gathered_by: now + GATHERING,
            books: Books::default(),
            placement: Placement::default(),
            adoptions: Adoptions::default(),
            census: CensusTaker::default(),
            traffic: Traffic::default(),
            rng,
            draining: false,
        }
    }

    /// What it has sent and received so far.
    pub fn traffic(&self) -> Traffic {
        self.traffic
    }

    /// Its state and counts.
    pub fn reading(&self) -> Reading {
        Reading {
            workers: self.books.workers.all.len(),
            slots: self.books.workers.total_slots(),
            clients: self.books.clients.attached(),
            waiting: self.placement.waiting() + self.books.parked(),
            waits: self.books.tally.waits.clone(),
            tenants: self.books.tenants(),
            traffic: self.traffic,
            draining: self.draining,
        }
    }

    /// Whether no task, reservation, receipt or timer is left.
    pub fn is_idle(&self) -> bool {
        let Books { workers, clients, attachments, .. } = &self.books;
        attachments.tables().all(|table| table.outstanding() == 0)
            && workers.all.values().all(|worker| worker.granted == 0)
            && clients
                .all
                .values()
                .all(|client| client.receipts.is_empty() && client.adopted.is_empty())
            && self.placement.is_empty()
            && self.deadline().is_none()
    }

    fn place<'a>(&'a mut self, now: Time, out: &'a mut Outbox) -> (&'a mut Placement, Turn<'a>) {
        (&mut self.placement, Turn { now, books: &mut self.books, rng: &mut self.rng, out })
    }

    fn dispatch(&mut self, now: Time, input: Input, out: &mut Outbox) -> Result<(), Violation> {
        match input {
            Input::Message(from, message) if self.books.workers.all.get(from).is_some() => {
                self.traffic.messages += 1;
                return self.hear_worker(now, from, message, out);
            }
            Input::Message(from, message) if self.books.clients.all.get(from).is_some() => {
                return self.hear_client(now, from, message, out);
            }
            Input::Message(..) => return Err(Violation::UNEXPECTED),
            Input::Up(peer, info) => return self.welcome(peer, info, out),
            Input::Down(peer) => self.part_from(now, peer, out),
            Input::RoundTrip(peer, round_trip) => {
                self.books.workers.set_round_trip(peer, round_trip)
            }
            Input::Packets(packets) => self.traffic.packets = packets,
            Input::Thawed => self.gathered_by = now + GATHERING,
            Input::Drain => {
                self.draining = true;
                self.books
                    .clients
                    .all
                    .iter()
                    .for_each(|(peer, _)| out.send(peer, Message::Leaving));
            }
        }
        Ok(())
    }

    fn welcome(&mut self, peer: Peer, info: PeerInfo, out: &mut Outbox) -> Result<(), Violation> {
        match &info.hello.role {
            Role::Worker(_) if self.books.workers.all.len() >= limits::WORKERS => {
                return Err(Violation("the scheduler has its limit of workers"));
            }
            Role::Worker(profile) => {
                self.adoptions.greet(peer, info.hello.id, &self.books, out);
                self.books.workers.add(peer, info.hello.id, profile.clone(), info.round_trip);
                self.books.reclaim(peer, out);
                self.placement.worker_joined(peer, profile.slots);
            }
            Role::Client if self.books.clients.all.len() >= limits::CLIENTS => {
                return Err(Violation("the scheduler has its limit of clients"));
            }
            Role::Client => {
                self.books.clients.add(peer, info.tenant.clone());
                if self.draining {
                    out.send(peer, Message::Leaving);
                }
            }
            Role::Scheduler { .. } => {}
        }
        Ok(())
    }

    fn part_from(&mut self, now: Time, peer: Peer, out: &mut Outbox) {
        self.census.forget(peer);
        if self.books.workers.all.get(peer).is_some() {
            self.retire(now, peer, out);
            self.books.lose_worker(peer, out);
        } else if let Some(client) = self.books.clients.all.get(peer) {
            for key in client.tables().collect::<Vec<_>>() {
                self.close(key, Message::Orphan, out);
            }
            self.books.clients.all.remove(peer);
        }
    }

    fn retire(&mut self, now: Time, worker: Peer, out: &mut Outbox) {
        self.books.workers.retire(worker);
        let (placement, mut turn) = self.place(now, out);
        placement.worker_left(worker, &mut turn);
    }

    fn close(&mut self, key: TableKey, parting: fn(Attachment) -> Message, out: &mut Outbox) {
        self.placement.remove(key, |_| true);
        self.adoptions.abandon(key);
        self.books.close(key, parting, out);
    }

    fn hear_worker(
        &mut self,
        now: Time,
        from: Peer,
        message: Message,
        out: &mut Outbox,
    ) -> Result<(), Violation> {
        let (placement, mut turn) = self.place(now, out);
        match message {
            Message::Ask { pool, count } => placement.ask(from, pool, count, &mut turn),
            Message::Offer { slots } => placement.offer(from, slots, &turn),
            Message::Done { attachment, window, outcomes } => {
                placement.done(from, window, &outcomes, &turn);
                self.books.done(now, from, attachment, outcomes, out);
            }
            Message::HandBack { attachment, class, tasks } => {
                if let Some(batch) = turn.books.take_back(from, attachment, class, tasks, turn.out)
                {
                    placement.handed_back(batch, &mut turn);
                }
            }
            Message::Load { round: census::ROUND, load } => self.census.answer(from, load),
            Message::Load { round, load } => placement.load(from, round, load, &mut turn),
            Message::Started { attachment, epoch, ids } => {
                Adoptions::started(from, attachment, epoch, ids, &mut self.books, out);
            }
            Message::Fenced { attachment, epoch, certain } => {
                Adoptions::fenced(from, attachment, epoch, certain, &mut self.books);
            }
            Message::Leaving => {
                self.books.workers.all[from].send_releases(from, out);
                self.retire(now, from, out);
            }
            Message::Cleared { certain } => {
                self.books.workers.clear(from);
                if certain {
                    self.adoptions.depart(self.books.workers.all[from].id, &mut self.books);
                }
            }
            _ => return Err(Violation::UNEXPECTED),
        }
        Ok(())
    }

    fn hear_client(
        &mut self,
        now: Time,
        from: Peer,
        message: Message,
        out: &mut Outbox,
    ) -> Result<(), Violation> {
        let (placement, mut turn) = self.place(now, out);
        match message {
            Message::Submit { class, tasks } => {
                placement.submit(turn.books.admit(from, class, tasks)?, &mut turn);
            }
            Message::Ack { outcomes, roster } => {
                for batch in turn.books.acknowledge(now, from, outcomes, roster)? {
                    placement.submit(batch, &mut turn);
                }
            }
            Message::Attach(attachment) => {
                self.check_tenant(from, attachment)?;
                let books = &mut self.books;
                if books.clients.all[from].own.is_some()
                    || books.attachments.find(attachment).is_some()
                {
                    return Err(Violation("attached twice"));
                }
                books.clients.all[from].own = Some(books.open(attachment, from));
                books.clients.changed = true;
            }
            Message::Adopt { attachment, epoch, roster } => {
                self.check_tenant(from, attachment)?;
                if let Some(key) = self.books.attachments.find(attachment) {
                    self.close(key, Message::Orphan, out);
                }
                let give_up_at = (now + self.config.worker_timeout).max(self.gathered_by);
                let request = Request { client: from, attachment, epoch, roster, give_up_at };
                self.adoptions.begin(request, &mut self.books, out)?;
            }
            Message::Cancel { attachment, ids } => {
                let key = self.table_of(from, attachment)?;
                let waiting = self.books.cancel(key, ids, out);
                if !waiting.is_empty() {
                    self.placement.remove(key, |task| waiting.binary_search(&task.id).is_ok());
                    self.books.end(key, &waiting, None, Status::Cancelled, out);
                }
            }
            Message::Close(attachment) => {
                let key = self.table_of(from, attachment)?;
                if self.books.clients.all[from].own == Some(key) {
                    out.hang_up(from);
                }
                self.close(key, Message::Close, out);
            }
            Message::CountTraffic => out.send(from, Message::Traffic(self.traffic)),
            Message::TakeCensus => self.census.ask(now, from, &self.books, out),
            _ => return Err(Violation::UNEXPECTED),
        }
        Ok(())
    }

    fn check_tenant(&self, client: Peer, attachment: Attachment) -> Result<(), Violation> {
        let theirs = attachment.tenant == self.books.clients.all[client].tenant.id;
        theirs.then_some(()).ok_or(Violation("another tenant's attachment"))
    }

    fn table_of(&self, client: Peer, attachment: Attachment) -> Result<TableKey, Violation> {
        let attachments = &self.books.attachments;
        let key = attachments.find(attachment).filter(|&key| attachments[key].client == client);
        key.ok_or(Violation("an attachment that is not this client's"))
    }

    /// Counts the messages to workers among the actions from `first` on.
    fn count_sent(&mut self, first: usize, out: &Outbox) {
        let to_worker = |action: &&Action| matches!(action, Action::Send(peer, _) if self.books.workers.all.get(*peer).is_some());
        self.traffic.messages += out.actions()[first..].iter().filter(to_worker).count() as u64;
    }
}

impl Machine for Scheduler {
    fn handle(&mut self, now: Time, input: Input, out: &mut Outbox) -> Result<(), Violation> {
        let first = out.actions().len();
        let result = self.dispatch(now, input, out);
        self.count_sent(first, out);
        result
    }

    fn advance(&mut self, now: Time, out: &mut Outbox) {
        let first = out.actions().len();
        let Books { workers, clients, .. } = &mut self.books;
        workers.bid_farewells(out);
        clients.inform(workers, out);

        let (placement, mut turn) = self.place(now, out);
        placement.advance(&mut turn);
        self.adoptions.advance(now, &mut self.books, out);
        self.census.advance(now, &self.books, || self.placement.waiting(), out);
        if self.books.workers.release_deadline().is_some_and(|at| at <= now) {
            self.books.workers.send_all_releases(out);
        }
        self.count_sent(first, out);
    }

    fn deadline(&self) -> Option<Time> {
        let busy = earliest(self.placement.deadline(), self.books.workers.release_deadline());
        earliest(busy, earliest(self.adoptions.deadline(&self.books), self.census.deadline()))
    }

    fn depends_on(&self, peer: Peer) -> bool {
        if let Some(worker) = self.books.workers.all.get(peer) {
            return worker.granted > 0 || self.adoptions.awaits(worker.id, &self.books);
        }
        let busy = |key| self.books.attachments[key].outstanding() > 0;
        self.books.clients.all.get(peer).is_some_and(|client| client.tables().any(busy))
    }

    /// Clients hang up once their work is done, or can move elsewhere.
    fn is_drained(&self) -> bool {
        self.draining && self.books.clients.attached() == 0
    }
}
