//! The scheduler: it routes each input to placement or to the books.

mod messages;
mod orders;

use spadger_core::{Rng, Span, Time, earliest};
use spadger_machine::{Action, Input, Machine, Outbox, Peer, PeerInfo, Violation};
use spadger_wire::limits::WORKERS_ARRIVE_WITHIN;
use spadger_wire::{
    CellSummary, Message, Role, TenantEntry, ToClient, ToScheduler, ToWorker, Traffic, Waits,
    limits,
};

use crate::absentees::Absentees;
use crate::adoption::{Adoptions, WorkerExit};
use crate::batch::{AttachmentKey, UnboundBatch};
use crate::books::{Books, Parting};
use crate::census::CensusTaker;
use crate::dismissals::Dismissals;
use crate::keepers::Keepers;
use crate::placement::{Placement, PlacementContext};
use crate::prospects::Prospects;
use crate::relay::Relay;
use crate::roll_call::RollCall;

/// How long workers take to find that their cell has no scheduler left, and to move to another. An
/// idle one pings every 6 s or so, and takes 2 s of silence for a failure.
const WORKERS_MOVE_WITHIN: Span = Span::secs(10);

/// A scheduler's settings.
#[derive(Clone, Copy, Debug)]
pub struct SchedulerConfig {
    /// How long a worker that is not connected holds up all of an adoption.
    pub worker_timeout: Span,
    /// How long it holds up the tasks that it may have, before those are lost.
    pub lost_after: Span,
}

/// The scheduler's state machine.
#[derive(Debug)]
pub struct Scheduler {
    config: SchedulerConfig,
    workers_arrive_by: Time,
    has_all_workers: bool,
    books: Books,
    placement: Placement,
    absentees: Absentees,
    adoptions: Adoptions,
    census: CensusTaker,
    dismissals: Dismissals,
    keepers: Keepers,
    prospects: Prospects,
    relay: Relay,
    roll_call: RollCall,
    traffic: Traffic,
    rng: Rng,
    draining: bool,
}

/// A scheduler's state and counts, for metrics.
#[derive(Clone, Debug)]
pub struct SchedulerReading {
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
    /// The name of each worker that a client has found sick, and the cause.
    pub sick: Vec<(String, String)>,
}

impl Scheduler {
    /// A scheduler that starts at `now`, with no workers or clients.
    pub fn new(now: Time, config: SchedulerConfig, rng: Rng) -> Self {
        Self {
            config,
            workers_arrive_by: now + WORKERS_ARRIVE_WITHIN,
            has_all_workers: false,
            books: Books::default(),
            placement: Placement::default(),
            absentees: Absentees::default(),
            adoptions: Adoptions::default(),
            census: CensusTaker::default(),
            dismissals: Dismissals::default(),
            keepers: Keepers::default(),
            prospects: Prospects::default(),
            relay: Relay::default(),
            roll_call: RollCall::default(),
            traffic: Traffic::default(),
            rng,
            draining: false,
        }
    }

    /// Says that it has every worker that it ever will. An adoption then waits for no other.
    pub fn expect_no_more_workers(&mut self) {
        self.has_all_workers = true;
    }

    /// What it has sent and received so far.
    pub fn traffic(&self) -> Traffic {
        self.traffic
    }

    /// Its state and counts.
    pub fn reading(&self) -> SchedulerReading {
        let mut sick = Vec::new();
        for (worker, causes) in self.books.sick_workers() {
            let name = &self.books.workers()[worker].profile.name;
            sick.extend(causes.into_iter().map(|cause| (name.clone(), cause.to_owned())));
        }
        SchedulerReading {
            sick,
            workers: self.books.workers().len(),
            slots: self.books.workers().total_slots(),
            clients: self.books.clients().attached(),
            waiting: self.books.waiting(self.placement.waiting()),
            waits: self.books.waits().clone(),
            tenants: self.books.tenants(),
            traffic: self.traffic,
            draining: self.draining,
        }
    }

    /// Whether no task, reservation, receipt or timer is left.
    pub fn is_idle(&self) -> bool {
        self.books.is_empty()
            && self.placement.is_empty()
            && self.relay.is_empty()
            && self.keepers.is_idle()
            && self.deadline().is_none()
    }

    /// Clients leave a draining scheduler once their work is done, or can move elsewhere.
    fn is_ready_to_stop(&self) -> bool {
        self.draining && self.books.clients().attached() == 0
    }

    /// Placement, and what it acts through.
    fn place<'a>(
        &'a mut self,
        now: Time,
        out: &'a mut Outbox,
    ) -> (&'a mut Placement, PlacementContext<'a>) {
        (
            &mut self.placement,
            PlacementContext { now, books: &mut self.books, rng: &mut self.rng, out },
        )
    }

    fn dispatch(
        &mut self,
        now: Time,
        input: Input<ToScheduler>,
        out: &mut Outbox,
    ) -> Result<(), Violation> {
        match input {
            Input::Message(from, ToScheduler::Worker(message)) => {
                self.traffic.messages += 1;
                self.hear_worker(now, from, message, out)?;
            }
            Input::Message(from, ToScheduler::Client(message)) => {
                self.hear_client(now, from, message, out)?;
            }
            Input::Message(from, ToScheduler::Scheduler(message)) => {
                self.books.quotas.hear_scheduler(now, from, message, out);
            }
            Input::Ring(ring) => self.books.quotas.lenders.set_ring(*ring),
            Input::Up(peer, info) => self.welcome(now, peer, info, out)?,
            Input::Down(peer) => self.part_from(now, peer, out),
            Input::Silent(peer) => self.suspect(now, peer, out),
            Input::Answering(peer) => self.welcome_back(now, peer, out),
            Input::Key(peer, change) => self.change_key(peer, change, out),
            Input::RoundTrip(peer, round_trip) => self.books.set_round_trip(peer, round_trip),
            Input::Packets(packets) => self.traffic.packets = packets,
            Input::Utilization(share) => self.books.set_utilization(share, out),
            Input::Spare(..) | Input::Cells(_) => {}
            Input::Thawed => self.workers_arrive_by = now + WORKERS_ARRIVE_WITHIN,
            Input::Drain => {
                self.draining = true;
                self.books.workers().broadcast(&ToWorker::Leaving, out);
                for (peer, _) in self.books.clients().iter() {
                    out.send(peer, ToClient::Leaving);
                }
            }
        }
        Ok(())
    }

    fn welcome(
        &mut self,
        now: Time,
        peer: Peer,
        info: PeerInfo,
        out: &mut Outbox,
    ) -> Result<(), Violation> {
        // A scheduler with no peers cannot tell that it was paused or cut off, so its waits start again.
        if self.books.workers().len() == 0 && self.books.clients().len() == 0 {
            self.workers_arrive_by = now + WORKERS_ARRIVE_WITHIN;
        }
        let id = info.hello.id;
        match &info.hello.role {
            Role::Worker(_) if self.books.workers().len() >= limits::WORKERS => {
                return Err(Violation("the scheduler has its limit of workers"));
            }
            Role::Worker(profile) => {
                self.adoptions.greet(peer, id, out);
                self.books.add_worker(peer, id, profile.clone(), info.round_trip, out);
                self.placement.worker_joined(peer, &self.books);
                self.census.greet(peer, out);
                if self.draining {
                    out.send(peer, ToWorker::Leaving);
                }
            }
            Role::Client(_) if self.books.clients().len() >= limits::CLIENTS => {
                return Err(Violation("the scheduler has its limit of clients"));
            }
            Role::Client(profile) => {
                self.books.add_client(now, peer, profile.clone(), &info);
                if let Some(reason) = self.dismissals.reason_for((info.tenant.id, id)) {
                    self.dismiss(now, peer, &reason, out);
                } else if self.draining {
                    out.send(peer, ToClient::Leaving);
                }
            }
            Role::Scheduler { cell, .. } => self.books.quotas.lenders.meet(peer, id, cell.clone()),
        }
        Ok(())
    }

    fn part_from(&mut self, now: Time, peer: Peer, out: &mut Outbox) {
        self.census.forget(peer);
        self.dismissals.forget(peer);
        self.keepers.forget(now, peer, out);
        self.relay.forget(peer, out);
        self.roll_call.strike_off(peer);
        if let Some(worker) = self.books.workers().get(peer) {
            self.adoptions.depart(now, worker.id, WorkerExit::Abrupt);
            self.retire(now, peer, out);
            self.books.lose_worker(peer, out);
        } else if let Some(client) = self.books.clients().get(peer) {
            if client.own.is_some() {
                self.absentees.remember(client);
            }
            for key in client.attachments().collect::<Vec<_>>() {
                self.close(key, Parting::Orphan, out);
            }
            self.books.remove_client(peer);
            self.prospects.forget(peer, self.books.clients(), out);
        }
        self.books.quotas.forget(peer);
    }

    fn suspect(&mut self, now: Time, peer: Peer, out: &mut Outbox) {
        if self.books.workers().get(peer).is_some() {
            let recalled = self.books.recall_from_worker(peer, out);
            self.books.suspect_worker(now, peer, out);
            self.relay.do_without_worker(peer, out);
            self.place_elsewhere(now, peer, recalled, out);
        } else if self.books.clients().get(peer).is_some() {
            self.books.suspect_client(peer, out);
            self.keepers.suspect(peer, out);
            self.adoptions.expect_moves_until(peer, now + WORKERS_MOVE_WITHIN * 2);
        }
    }

    fn welcome_back(&mut self, now: Time, peer: Peer, out: &mut Outbox) {
        if self.books.workers().get(peer).is_some() {
            let parked = self.books.welcome_worker_back(peer, out);
            self.placement.worker_joined(peer, &self.books);
            self.requeue(now, parked, out);
        } else if self.books.clients().get(peer).is_some() {
            let parked = self.books.welcome_client_back(peer);
            self.resume(now, peer, parked, out);
        }
    }

    fn retire(&mut self, now: Time, worker: Peer, out: &mut Outbox) {
        let recalled = self.books.recall_from_worker(worker, out);
        self.books.retire_worker(worker, out);
        self.place_elsewhere(now, worker, recalled, out);
    }

    /// Does without a worker that is no longer eligible, for which `recalled` had been held.
    fn place_elsewhere(
        &mut self,
        now: Time,
        worker: Peer,
        recalled: Vec<UnboundBatch>,
        out: &mut Outbox,
    ) {
        let (placement, mut turn) = self.place(now, out);
        placement.worker_left(worker, &mut turn);
        self.requeue(now, recalled, out);
    }

    /// Goes on with a client that placement has had to wait for, and the tasks that were `parked`.
    fn resume(&mut self, now: Time, client: Peer, parked: Vec<UnboundBatch>, out: &mut Outbox) {
        self.placement.review(client, &self.books);
        self.requeue(now, parked, out);
    }

    /// Gives tasks their places back, if they were parked or their grants were recalled.
    #[inline]
    fn requeue(&mut self, now: Time, batches: Vec<UnboundBatch>, out: &mut Outbox) {
        if !batches.is_empty() {
            let (placement, mut turn) = self.place(now, out);
            placement.take_back(batches, &mut turn);
        }
    }

    fn close(&mut self, key: AttachmentKey, parting: Parting, out: &mut Outbox) {
        // This answers the asks that its held grants would have.
        self.books.recall(key, out);
        if self.books.may_have_waiting(key) {
            self.placement.remove(|other, _| other == key);
        }
        self.placement.end_seeks(key, out);
        self.adoptions.abandon(key);
        self.books.close(key, parting, out);
    }

    /// Counts the messages to workers among the actions from `first` on.
    fn count_sent(&mut self, first: usize, out: &Outbox) {
        let is_to_worker =
            |action: &&Action| matches!(action, Action::Send(_, Message::ToWorker(_)));
        self.traffic.messages += out.actions()[first..].iter().filter(is_to_worker).count() as u64;
    }
}

impl Machine for Scheduler {
    type Incoming = ToScheduler;

    fn handle(
        &mut self,
        now: Time,
        input: Input<ToScheduler>,
        out: &mut Outbox,
    ) -> Result<(), Violation> {
        let first = out.actions().len();
        self.books.set_time(now);
        if let Input::Message(..) | Input::Down(_) | Input::Silent(_) = input {
            self.books.note_activity(now);
        }
        let result = self.dispatch(now, input, out);
        self.count_sent(first, out);
        result
    }

    fn advance(&mut self, now: Time, out: &mut Outbox) {
        let first = out.actions().len();
        self.books.set_time(now);
        self.expel_overdue(now, out);
        self.books.announce_changes(out);
        let expired = self.books.expire_held_grants(now, out);
        self.requeue(now, expired, out);
        if !self.books.quotas.is_unused() {
            let released =
                self.books.release_capped(now, self.workers_arrive_by, &mut self.rng, out);
            let (placement, mut turn) = self.place(now, out);
            released.into_iter().for_each(|batch| placement.submit(batch, &[], &mut turn));
        }
        let (placement, mut turn) = self.place(now, out);
        placement.advance(&mut turn);
        self.books.give_notices(now, out);
        self.adoptions.advance(now, self.books.workers(), out);
        self.census.advance(now, &self.books, &self.placement, &self.absentees, &self.keepers, out);
        self.relay.advance(out);
        self.books.send_due_releases(now, out);
        self.books.report_load(now, out);
        if self.is_ready_to_stop() {
            self.roll_call.advance(now, self.books.workers(), out);
        } else {
            self.roll_call = RollCall::NotBegun;
        }
        self.count_sent(first, out);
    }

    fn deadline(&self) -> Option<Time> {
        let busy = earliest(self.placement.deadline(), self.books.workers().release_deadline());
        let rare = earliest(self.adoptions.deadline(), self.census.deadline());
        let rare = earliest(rare, earliest(self.roll_call.deadline(), self.dismissals.deadline()));
        let for_clients = earliest(self.books.notice_deadline(), self.books.load_report_deadline());
        earliest(earliest(busy, rare), earliest(for_clients, self.books.quota_deadline()))
    }

    fn depends_on(&self, peer: Peer) -> bool {
        match self.books.workers().get(peer) {
            Some(worker) => {
                worker.granted > 0
                    || self.adoptions.is_awaiting(worker.id)
                    || self.relay.awaits(peer)
            }
            None => {
                self.books.has_tasks_of(peer)
                    || self.adoptions.awaits_move_for(peer)
                    || self.keepers.is_awaited(peer)
            }
        }
    }

    fn is_drained(&self) -> bool {
        self.is_ready_to_stop() && self.roll_call.is_over()
    }

    fn summary(&mut self) -> CellSummary {
        self.books.summary()
    }

    fn check_invariants(&self) {
        self.books.check_invariants(self.placement.waiting());
        self.placement.check_invariants(&self.books);
    }
}
