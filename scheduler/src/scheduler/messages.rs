//! What a scheduler does with each message, from a worker or from a client.

use spadger_core::{Attachment, NodeId, Time};
use spadger_machine::{Outbox, Peer, Violation};
use spadger_wire::{ChunkRequest, FromClient, FromWorker, Outcome, ToClient, ToWorker};

use super::{Scheduler, WORKERS_MOVE_WITHIN};
use crate::adoption::{AdoptionRequest, WorkerExit};
use crate::batch::{Age, AttachmentKey};
use crate::books::Parting;
use crate::placement::SeekRequest;
use crate::relay::Waiter;
use crate::{census, roll_call};

impl Scheduler {
    pub(super) fn hear_worker(
        &mut self,
        now: Time,
        from: Peer,
        message: FromWorker,
        out: &mut Outbox,
    ) -> Result<(), Violation> {
        let id = self.books.workers()[from].id;
        let (placement, mut turn) = self.place(now, out);
        match message {
            FromWorker::Ask { pool, count } => placement.ask(from, pool, count),
            FromWorker::Asks(pools) => {
                pools.into_iter().for_each(|pool| placement.ask(from, pool, 1));
            }
            FromWorker::Auction { auction, tenant, priority } => {
                let bids = placement.bids(from, tenant, priority, &turn);
                out.send(from, ToWorker::Bids { auction, bids });
            }
            FromWorker::Offer { slots } => placement.offer(from, slots, &turn),
            FromWorker::Done { attachment, window, outcomes } => {
                placement.done(from, window, &turn);
                self.done(now, from, attachment, outcomes, out);
            }
            FromWorker::HandBack { attachment, mut class, tasks } => {
                turn.books.check_hand_back(from, attachment, &mut class, &tasks)?;
                if let Some(batch) =
                    turn.books.take_back(from, attachment, Age::since(now), class, tasks, turn.out)
                {
                    placement.handed_back(from, batch, &mut turn);
                }
            }
            FromWorker::Deadline { time_left } => self.books.set_deadline(from, now + time_left),
            FromWorker::Occupants(accounts) => self.review_accounts(now, from, accounts, out),
            FromWorker::Trouble(trouble) => self.census.note_trouble(from, trouble),
            FromWorker::InUse(amounts) => self.census.note_in_use(from, amounts),
            FromWorker::Load { query: census::QUERY, load } => self.census.note_load(from, load),
            FromWorker::Load { query: roll_call::QUERY, .. } => self.roll_call.strike_off(from),
            FromWorker::Load { query, load } => placement.load(from, query, load, &mut turn),
            FromWorker::Started { attachment, epoch, ids } => {
                if let Some(key) = self.awaiting_answer(attachment, epoch, id) {
                    self.books.inherit(key, from, epoch, ids, out);
                }
            }
            FromWorker::Fenced { attachment, epoch, certain } => {
                if let Some(key) = self.awaiting_answer(attachment, epoch, id) {
                    self.adoptions.fenced(key, id, certain);
                }
            }
            FromWorker::SendChunk { attachment, request } => {
                match self.books.client_with_data(attachment) {
                    Some(client) => self.request_chunk(from, client, request, out)?,
                    None => out.send(from, ToWorker::Orphan(attachment)),
                }
            }
            FromWorker::Chunk(chunk) => self.relay.answer(from, chunk, out)?,
            FromWorker::Evacuate { attachment, ids } => {
                if let Some(key) = self.books.find(attachment) {
                    out.send(self.books.client_of(key), ToClient::Evacuate(ids));
                }
            }
            FromWorker::Holding(holding) => self.books.quotas.hear_holding(now, from, &holding),
            FromWorker::Stewardless { tenant, ballot } => self.books.quotas.inherit(tenant, ballot),
            FromWorker::ChunkReceived => self.relay.count_received(from, 1),
            FromWorker::Leaving => self.retire(now, from, out),
            FromWorker::Staying => {
                if self.books.reinstate_worker(from) {
                    self.placement.worker_joined(from, &self.books);
                }
            }
            FromWorker::Cleared { certain } => {
                self.books.clear_worker(from, certain);
                if certain {
                    self.adoptions.depart(now, id, WorkerExit::Clean);
                }
            }
        }
        Ok(())
    }

    fn done(
        &mut self,
        now: Time,
        from: Peer,
        attachment: Attachment,
        outcomes: Vec<Outcome>,
        out: &mut Outbox,
    ) {
        let Some(key) = self.books.find(attachment) else {
            return out.send(from, ToWorker::Orphan(attachment));
        };
        // Outcomes that were sent before a fence arrived will come again after its answer.
        if self.adoptions.unanswered_fence(key, self.books.workers()[from].id).is_none() {
            self.books.done(now, from, key, outcomes, out);
        }
    }

    /// The attachment, if its adoption awaits this worker's answer to the fence of this epoch.
    fn awaiting_answer(
        &self,
        attachment: Attachment,
        epoch: u32,
        worker: NodeId,
    ) -> Option<AttachmentKey> {
        let key = self.books.find(attachment)?;
        (self.adoptions.unanswered_fence(key, worker) == Some(epoch)).then_some(key)
    }

    pub(super) fn hear_client(
        &mut self,
        now: Time,
        from: Peer,
        message: FromClient,
        out: &mut Outbox,
    ) -> Result<(), Violation> {
        let (placement, mut turn) = self.place(now, out);
        match message {
            FromClient::Submit { serial, waited, class, jobs, tasks } => {
                let batch = turn.books.admit(
                    from,
                    Age { since: now - waited, serial },
                    class,
                    &jobs,
                    tasks,
                )?;
                if turn.books.clients()[from].is_dismissed {
                    turn.books.turn_away(batch, turn.out);
                } else if let Some(batch) = turn.books.hold_if_capped(batch) {
                    placement.submit(batch, &jobs, &mut turn);
                }
            }
            FromClient::Ack { outcomes, roster } => {
                if let Some(parked) = self.books.acknowledge(now, from, outcomes, roster)? {
                    self.resume(now, from, parked, out);
                }
            }
            FromClient::Noted => {
                if let Some(parked) = self.books.noted(from, out)? {
                    self.resume(now, from, parked, out);
                }
            }
            FromClient::Judge { worker, runner, verdict } => {
                self.books.judge(from, worker, runner, verdict, out)?;
                self.placement.review(from, &self.books);
            }
            FromClient::Rate { worker, kind, slowness } => {
                self.books.rate(from, worker, kind, slowness)?;
                self.placement.review(from, &self.books);
            }
            FromClient::Go { worker, go } => {
                self.check_tenant(from, go.attachment)?;
                if let Some(worker) = self.books.workers().find(worker) {
                    out.send(worker, ToWorker::Go(go));
                }
            }
            FromClient::Challenge { class, has_holds } => {
                self.books.challenge(now, from, class, has_holds, out)?
            }
            FromClient::Attach(attachment) => {
                self.check_tenant(from, attachment)?;
                self.books.attach(from, attachment)?;
                self.prospects.greet(from, out);
                if self.books.tenant_of(from).quota.is_some() {
                    out.send(from, ToClient::Capped);
                }
            }
            FromClient::Adopt { attachment, epoch, are_moving, roster } => {
                self.check_tenant(from, attachment)?;
                // The client may have given up on this very scheduler, and come back.
                if let Some(key) = self.books.find(attachment) {
                    self.close(key, Parting::Orphan, out);
                }
                let key = self.books.adopt(from, attachment)?;
                let expect_for =
                    if are_moving { WORKERS_MOVE_WITHIN } else { self.config.worker_timeout };
                let expect_until = (now + expect_for).max(self.workers_arrive_by);
                let give_up_at = (now + self.config.lost_after).max(expect_until);
                let (expect_until, give_up_at) =
                    if self.has_all_workers { (now, now) } else { (expect_until, give_up_at) };
                let request = AdoptionRequest {
                    client: from,
                    attachment,
                    epoch,
                    roster,
                    are_moving,
                    expect_until,
                    give_up_at,
                };
                self.adoptions.begin(now, key, request, self.books.workers(), out);
            }
            FromClient::Cancel { attachment, ids } => {
                let key = self.books.find_for(from, attachment)?;
                // A cancel must not reach a worker ahead of a grant that has not even been sent.
                let recalled = self.books.recall(key, out);
                self.books.cancel(key, ids, out);
                self.requeue(now, recalled, out);
                if self.books.is_sweep_due() {
                    self.placement.remove(|key, task| self.books.is_stale(key, task));
                    self.books.finish_sweep();
                }
            }
            FromClient::Close(attachment) => {
                let key = self.books.find_for(from, attachment)?;
                if self.books.clients()[from].own == Some(key) {
                    out.hang_up(from);
                }
                self.absentees.note_closed(attachment);
                self.close(key, Parting::Close, out);
            }
            FromClient::Compare => {
                self.books.begin_comparing(now, from);
                self.placement.review(from, &self.books);
            }
            FromClient::Seek { seek: number, class, count, waited } => {
                let key = turn.books.admit_seek(from, &class)?;
                placement.seek(
                    SeekRequest { key, number, class, count, since: now - waited },
                    &mut turn,
                )?;
            }
            FromClient::Recall { pool, count } => {
                let key = turn.books.clients()[from].own.ok_or(Violation::UNEXPECTED)?;
                turn.books.give_back(from, placement.recall(now, key, pool, count), turn.out);
            }
            FromClient::Chunk(chunk) => self.relay.answer(from, chunk, out)?,
            FromClient::SendChunk(request) => self.request_chunk(from, from, request, out)?,
            FromClient::Values { worker, order, ids } => {
                let attachment = self.books.own_attachment(from).ok_or(Violation::UNEXPECTED)?;
                if let Some(worker) = self.books.workers().find_answering(worker) {
                    out.send(worker, ToWorker::Values { attachment, order, ids });
                }
            }
            FromClient::Keep { id, name } => {
                self.keepers.register(now, (from, &self.books.clients()[from]), id, name, out)?;
            }
            FromClient::Promise(promise) => {
                self.prospects.promise(from, promise, self.books.clients(), out)?;
            }
            FromClient::ListKeepers => {
                out.send(from, ToClient::Keepers(self.keepers.list(now, self.books.clients())));
            }
            FromClient::Call { keeper, number, request } => {
                self.keepers.call((from, number), keeper, request, self.books.clients(), out)?;
            }
            FromClient::Answer { number, reply } => {
                self.keepers.answer(from, number, reply, out)?
            }
            FromClient::CountTraffic => out.send(from, ToClient::Traffic(self.traffic)),
            FromClient::TakeCensus => self.census.ask(from, None),
            FromClient::ListClients(listing) => self.census.ask(from, Some(listing)),
            FromClient::Progress(progress) => self.census.note_progress(from, *progress),
            FromClient::CancelClients(clients) => self.cancel_clients(now, from, &clients, out)?,
            FromClient::DrainWorkers { workers, timeout } => {
                self.drain_workers(from, &workers, timeout, out)?
            }
        }
        Ok(())
    }

    /// Takes a request for part of one of a client's blobs.
    fn request_chunk(
        &mut self,
        asker: Peer,
        client: Peer,
        request: ChunkRequest,
        out: &mut Outbox,
    ) -> Result<(), Violation> {
        let holder =
            request.blob.value().and_then(|it| self.books.workers().find_answering(it.holder));
        let tenant = self.books.tenant_of(client).id;
        self.relay.request(Waiter { asker, client, tenant, request }, holder, out)
    }

    fn check_tenant(&self, client: Peer, attachment: Attachment) -> Result<(), Violation> {
        if attachment.tenant != self.books.tenant_of(client).id {
            return Err(Violation("another tenant's attachment"));
        }
        Ok(())
    }
}
