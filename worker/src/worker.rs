//! The worker: its parts, which message goes to which, and the order in which they take a turn.

use spadger_core::{Attachment, Rng, Time, earliest, printable};
use spadger_machine::{Input, Machine, Outbox, Peer, Violation};
use spadger_wire::{Amount, FromWorker, Load, Resource, ToWorker, Trouble, ValueOrder, Verdict};

use crate::custody::Custody;
use crate::departure::{Departure, leave};
use crate::dispatcher::Dispatcher;
use crate::health::Health;
use crate::reporter::Reporter;
use crate::{CacheReading, Counts, Executor, Store, WorkerConfig};

/// The worker's state machine.
#[derive(Debug)]
pub struct Worker<E> {
    dispatcher: Dispatcher<E>,
    custody: Custody,
    reporter: Reporter,
    departure: Departure,
    health: Health,
}

impl<E: Executor> Worker<E> {
    /// A worker that has met no scheduler yet.
    pub fn new(config: WorkerConfig, executor: E, rng: Rng) -> Self {
        Self {
            dispatcher: Dispatcher::new(config, executor, rng),
            custody: Custody::new(&config),
            reporter: Reporter::new(config.linger),
            departure: Departure::new(&config),
            health: Health::default(),
        }
    }

    /// The same worker, which has these besides its slots.
    #[must_use]
    pub fn with_resources(mut self, resources: Vec<Resource>) -> Self {
        self.dispatcher.set_resources(resources);
        self
    }

    /// The same worker, which keeps up to `capacity` bytes of blobs in `store`. A worker with no
    /// store must be given no task with data.
    #[must_use]
    pub fn with_store(mut self, store: Box<dyn Store>, capacity: u64) -> Self {
        self.dispatcher.set_store(store, capacity);
        self
    }

    /// Each of its resources, with how much of that is in use.
    pub fn resources(&self) -> impl Iterator<Item = (&Resource, Amount)> {
        self.dispatcher.resources()
    }

    /// How many slots it has.
    pub fn slots(&self) -> u32 {
        self.dispatcher.slots()
    }

    /// How busy the worker is.
    pub fn load(&self) -> Load {
        self.dispatcher.load()
    }

    /// What it has of clients' data.
    pub fn cache(&self) -> CacheReading {
        self.dispatcher.cache()
    }

    /// What it has done since this was first called. Until then, it counts nothing.
    pub fn counts(&mut self) -> &Counts {
        self.dispatcher.counts()
    }

    /// What has lately gone wrong with it, if anything.
    pub fn trouble(&self, now: Time) -> Option<Trouble> {
        self.health.trouble(now)
    }

    /// Whether it takes no new work.
    pub fn is_draining(&self) -> bool {
        self.dispatcher.is_draining()
    }

    /// Whether no task, reservation, outcome or timer is left.
    pub fn is_idle(&self) -> bool {
        self.load() == Load::default()
            && self.custody.ledger().is_empty()
            && self.deadline().is_none()
    }

    fn receive(
        &mut self,
        now: Time,
        from: Peer,
        message: ToWorker,
        out: &mut Outbox,
    ) -> Result<(), Violation> {
        let Self { dispatcher, custody, departure, .. } = self;
        match message {
            ToWorker::Probe(probe) => dispatcher.take_probe(now, from, probe, custody.ledger())?,
            ToWorker::Withdraw { pool, count } => dispatcher.withdraw(from, pool, count),
            ToWorker::Withdrawals(pools) => {
                pools.into_iter().for_each(|pool| dispatcher.withdraw(from, pool, u32::MAX));
            }
            ToWorker::Grant(grant) => {
                let is_fenced = custody.is_fenced(grant.attachment);
                dispatcher.accept(now, from, grant, is_fenced, custody.ledger_mut(), out)?;
            }
            ToWorker::VoidGrant(grant) => {
                dispatcher.accept(now, from, grant, true, custody.ledger_mut(), out)?;
            }
            ToWorker::Refuse { count } => dispatcher.settle_asks(now, from, count)?,
            ToWorker::Bids { auction, bids } => dispatcher.hear_bids(from, auction, bids),
            ToWorker::Chunk(chunk) => {
                dispatcher.loader()?.receive(from, chunk);
                out.send(from, FromWorker::ChunkReceived);
            }
            ToWorker::SendChunk { tenant, request } => {
                dispatcher.loader()?.read_value(from, tenant, request)?;
            }
            ToWorker::Values { attachment, order: ValueOrder::Free, ids } => {
                dispatcher.loader()?.free_values(attachment.tenant, ids);
            }
            ToWorker::Values { attachment, order: ValueOrder::Renew, ids } => {
                let is_leaving = dispatcher.is_draining() || dispatcher.schedulers().is_spare(from);
                let ids =
                    dispatcher.loader()?.renew_values(now, attachment.tenant, ids, is_leaving);
                if !ids.is_empty() {
                    out.send(from, FromWorker::Evacuate { attachment, ids });
                }
            }
            ToWorker::Cancel { attachment, ids } => {
                if let Some(account) = custody.ledger().find_for(from, attachment) {
                    dispatcher.cancel(now, account, ids, custody.ledger_mut());
                }
            }

            ToWorker::Release { attachment, count } => {
                if let Some(account) = custody.ledger().find_for(from, attachment) {
                    custody.ledger_mut().release(account, count as usize);
                }
            }
            ToWorker::Fence { attachment, epoch } => {
                custody.fence(now, from, attachment, epoch, dispatcher, out)
            }
            ToWorker::Reclaim(attachment) => custody.reclaim(from, attachment),
            ToWorker::Orphan(attachment) => {
                if let Some(account) = custody.ledger().find_for(from, attachment) {
                    custody.orphan(now, account, dispatcher);
                }
                dispatcher.end_handlers(|other, _| other == attachment);
            }
            ToWorker::Close(attachment) => custody.close(now, from, attachment, dispatcher),
            ToWorker::Dismiss(attachment) => custody.dismiss(now, from, attachment, dispatcher),
            ToWorker::ListOccupants => {
                out.send(from, FromWorker::Occupants(custody.occupants(now, from, dispatcher)));
            }

            ToWorker::Drain { by, timeout } => {
                leave(&format!("{} has asked it to", printable(&by)), dispatcher, out);
                if let Some(timeout) = timeout {
                    departure.cut_off_at(now + timeout);
                }
            }
            ToWorker::Go(go) => dispatcher.go(now, &go, custody.ledger_mut()),
            ToWorker::Challenge { tenant, class, has_holds } => {
                dispatcher.challenge(now, tenant, &class, has_holds, out)?
            }
            ToWorker::Audit { tenant, ballot } => dispatcher.audit(now, from, tenant, ballot),
            ToWorker::Leaving => dispatcher.stewards.note_leaving(from),
            ToWorker::Farewell => dispatcher.update_schedulers(|all| all.farewell(from)),
            ToWorker::Judged { attachment, verdict } => {
                self.hear_verdict(now, from, attachment, verdict, out)
            }
            ToWorker::Gauge { query } => {
                let in_use = || self.resources().map(|(_, amount)| amount);
                if in_use().any(|amount| amount > Amount::ZERO) {
                    out.send(from, FromWorker::InUse(in_use().collect()));
                }
                if let Some(trouble) = self.trouble(now) {
                    out.send(from, FromWorker::Trouble(trouble));
                }
                out.send(from, FromWorker::Load { query, load: self.load() });
            }
        }
        Ok(())
    }

    /// Takes a client's verdict on this worker. If it is shunned, that client's waiting tasks go back.
    fn hear_verdict(
        &mut self,
        now: Time,
        from: Peer,
        attachment: Attachment,
        verdict: Verdict,
        out: &mut Outbox,
    ) {
        match verdict {
            Verdict::Cleared | Verdict::Trial => return self.health.clear(attachment.tenant),
            Verdict::Sick(cause) => self.health.note(now, &cause, Some(attachment.tenant)),
            Verdict::Paused => {}
        }
        if let Some(account) = self.custody.ledger().find_for(from, attachment) {
            self.dispatcher.hand_back_prefetched(now, account, self.custody.ledger_mut(), out);
        }
    }
}

impl<E: Executor> Machine for Worker<E> {
    type Incoming = ToWorker;

    fn handle(
        &mut self,
        now: Time,
        input: Input<ToWorker>,
        out: &mut Outbox,
    ) -> Result<(), Violation> {
        let Self { dispatcher, custody, departure, .. } = self;
        match input {
            Input::Message(from, message) => return self.receive(now, from, message, out),
            Input::Up(peer, info) => {
                dispatcher.update_schedulers(|all| all.add(peer, info.round_trip));
                dispatcher.stewards.meet(peer);
                departure.announce(now, peer, dispatcher.is_draining(), out);
                custody.announce_orphans(now, peer, dispatcher, out);
            }
            Input::Down(peer) => {
                dispatcher.miss_steward(peer, out);
                dispatcher.stewards.forget(peer);
                dispatcher.forget_scheduler(peer);
                for account in custody.ledger().in_custody_of(peer) {
                    custody.orphan(now, account, dispatcher);
                }
            }
            Input::Silent(peer) => {
                dispatcher.update_schedulers(|all| all.set_silent(peer, true));
                dispatcher.miss_steward(peer, out);
            }
            Input::Answering(peer) => {
                dispatcher.update_schedulers(|all| all.set_silent(peer, false))
            }
            Input::RoundTrip(peer, time) => {
                dispatcher.update_schedulers(|all| all.set_round_trip(peer, time))
            }
            Input::Spare(peer, is_spare) => {
                if dispatcher.update_schedulers(|all| all.set_spare(peer, is_spare))
                    && !dispatcher.is_draining()
                {
                    if !is_spare {
                        out.send(peer, FromWorker::Staying);
                    }
                    departure.announce(now, peer, is_spare, out);
                }
            }
            Input::Drain => dispatcher.begin_draining(out),
            Input::Cells(_)
            | Input::Ring(_)
            | Input::Key(..)
            | Input::Packets(_)
            | Input::Utilization(_)
            | Input::Thawed => {}
        }
        Ok(())
    }

    /// Each of `collect`, `dispatch`, `report` and `offer` takes what the one before it returns.
    fn advance(&mut self, now: Time, out: &mut Outbox) {
        let Self { dispatcher, custody, reporter, departure, health } = self;
        custody.mind_orphans(now, dispatcher, out);
        let ledger = custody.ledger_mut();
        let collected = dispatcher.collect(now, ledger, health);
        departure.enforce(now, dispatcher, ledger, out);
        let dispatched = dispatcher.dispatch(collected, now, ledger, out);
        let reported_to = reporter.report(dispatched, now, dispatcher, ledger, out);
        dispatcher.report_holdings(now, ledger, out);
        departure.leave_if_idle(now, dispatcher, ledger, out);
        dispatcher.offer(reported_to, out);
        if dispatcher.holds_values() {
            // Their clients may reach it only through the schedulers that it would leave.
            return;
        }
        if dispatcher.is_draining() && ledger.is_empty() {
            dispatcher
                .update_schedulers(|all| all.announce_cleared(custody.is_certain_of_all(), out));
        } else if dispatcher.schedulers().has_spare() {
            let has_account = |peer| !ledger.in_custody_of(peer).is_empty();
            dispatcher.update_schedulers(|all| all.leave_spare(has_account, out));
        }
    }

    fn deadline(&self) -> Option<Time> {
        let expiry = self.custody.ledger().next_expiry().map(|(at, _)| at);
        let others = earliest(expiry, self.departure.deadline(self.is_draining()));
        earliest(earliest(self.dispatcher.deadline(), self.reporter.deadline()), others)
    }

    fn depends_on(&self, peer: Peer) -> bool {
        self.dispatcher.schedulers().is_awaited(peer)
    }

    fn is_drained(&self) -> bool {
        let is_clear = self.is_draining()
            && self.custody.ledger().is_empty()
            && !self.dispatcher.holds_values();
        (is_clear && self.dispatcher.schedulers().all_said_farewell()) || self.departure.is_over()
    }

    fn check_invariants(&self) {
        self.dispatcher.check_invariants(self.custody.ledger());
    }
}
