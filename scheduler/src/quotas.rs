//! Keeping tenants within their [quotas](Quota).
//!
//! A scheduler that has capped tasks makes itself their tenant's *steward* in its cell. Each steward
//! has three parts:
//!
//! - its [count] of what the tenant holds, which comes from the workers;
//! - a [gate], behind which tasks wait until that leaves room for them;
//! - a [loan] of part of the quota, if the fleet has other cells.
//!
//! Only the check at each grant keeps the cap. The gate is there so that the check seldom fails.

mod count;
mod gate;
mod lender;
mod loan;

use std::collections::BTreeMap;
use std::sync::Arc;

use rand::RngExt;
use spadger_core::{NodeId, Rng, TaskId, TenantId, Time, earliest};
use spadger_machine::{Outbox, Peer};
use spadger_wire::{Amounts, Ballot, Class, Holding, Lending, Quota, Standing, Task};

use self::count::Count;
use self::gate::Gate;
pub(crate) use self::gate::QueueKey;
use self::loan::{Lenders, Loan};
use crate::batch::{AttachmentKey, UnboundBatch};
use crate::workers::Workers;

#[derive(Debug, Default)]
pub(crate) struct Quotas {
    stewards: BTreeMap<TenantId, Steward>,
    pub(crate) lenders: Lenders,
}

#[derive(Debug, Default)]
struct Steward {
    count: Count,
    gate: Gate,
    loan: Loan,
}

/// What the stewards act through, when a turn ends.
pub(crate) struct QuotaContext<'a> {
    pub(crate) now: Time,
    pub(crate) workers: &'a Workers,
    /// Until when more workers may be finding this scheduler.
    pub(crate) workers_arrive_by: Time,
    /// Whether a task has yet to be granted, and is still wanted.
    pub(crate) is_waiting: &'a dyn Fn(AttachmentKey, TaskId) -> bool,
    pub(crate) rng: &'a mut Rng,
    pub(crate) out: &'a mut Outbox,
}

impl Quotas {
    #[inline]
    pub(crate) fn is_unused(&self) -> bool {
        self.stewards.is_empty()
    }

    /// Has new tasks wait for room.
    pub(crate) fn enqueue(
        &mut self,
        tenant: TenantId,
        quota: &Arc<Quota>,
        key: QueueKey,
        batch: UnboundBatch,
    ) {
        self.stewards.entry(tenant).or_default().gate.push(key, quota, batch);
    }

    /// Takes back tasks that were let through, and that there is no room for after all.
    pub(crate) fn send_back(
        &mut self,
        tenant: TenantId,
        quota: &Arc<Quota>,
        key: QueueKey,
        batch: UnboundBatch,
    ) {
        self.stewards.entry(tenant).or_default().gate.send_back(key, quota, batch);
    }

    /// Counts a grant of up to so many `tasks` to a worker, and returns how many there is room for.
    pub(crate) fn charge(
        &mut self,
        tenant: TenantId,
        quota: &Quota,
        worker: Peer,
        class: &Class,
        tasks: usize,
    ) -> usize {
        let Some(Steward { count, loan, .. }) = self.stewards.get_mut(&tenant) else { return 0 };
        let room = loan.limit(quota, &self.lenders).less(count.total());
        let fitting = if count.is_in_charge() { room.times(&Amounts::of(class, 1)) } else { 0 };
        let tasks = fitting.min(tasks as u64);
        count.add_grant(worker, &Amounts::of(class, tasks));
        tasks as usize
    }

    /// Undoes the charge for a grant that was never sent.
    pub(crate) fn refund(&mut self, tenant: TenantId, worker: Peer, amounts: &Amounts) {
        if let Some(steward) = self.stewards.get_mut(&tenant) {
            steward.count.remove_grant(worker, amounts);
        }
    }

    pub(crate) fn hear_holding(&mut self, now: Time, worker: Peer, holding: &Holding) {
        if let Some(steward) = self.stewards.get_mut(&holding.tenant) {
            steward.count.hear(now, worker, holding);
        }
    }

    /// Notes that a gang has some of its members held, in any cell.
    pub(crate) fn note_holds(&mut self, now: Time, tenant: TenantId, gang: Standing) {
        if let Some(steward) = self.stewards.get_mut(&tenant) {
            steward.gate.note_holds(now, gang);
        }
    }

    /// Takes over from a steward that may have had a loan, so that the other cells can have that back.
    pub(crate) fn inherit(&mut self, tenant: TenantId, ballot: Ballot) {
        if self.lenders.has_other_cells() {
            self.stewards.entry(tenant).or_default().count.succeed(ballot);
        }
    }

    pub(crate) fn hear_scheduler(
        &mut self,
        now: Time,
        from: Peer,
        message: Lending,
        out: &mut Outbox,
    ) {
        match message {
            Lending::Borrow(request) => {
                let loan = self.lenders.lend(now, &request);
                out.send(
                    from,
                    Lending::Lend { tenant: request.tenant, ballot: request.ballot, loan },
                );
            }
            Lending::Lend { tenant, ballot, loan } => {
                if let Some(steward) = self.stewards.get_mut(&tenant) {
                    steward.loan.take(from, ballot, loan);
                }
            }
        }
    }

    pub(crate) fn add_worker(&mut self, peer: Peer, workers: &Workers, out: &mut Outbox) {
        for (&tenant, steward) in &mut self.stewards {
            steward.count.add_worker(tenant, peer, &workers[peer].profile, out);
        }
    }

    /// Forgets a worker or a scheduler.
    pub(crate) fn forget(&mut self, peer: Peer) {
        self.lenders.forget(peer);
        for steward in self.stewards.values_mut() {
            steward.count.remove_worker(peer);
            steward.loan.forget(peer);
        }
    }

    /// Drops the waiting tasks that `unwanted` picks.
    pub(crate) fn remove(&mut self, unwanted: impl Fn(AttachmentKey, &Task) -> bool) {
        self.stewards.values_mut().for_each(|steward| steward.gate.remove(&unwanted));
    }

    pub(crate) fn close(&mut self, key: AttachmentKey) {
        self.stewards.values_mut().for_each(|steward| steward.gate.close(key));
    }

    /// Ends a turn, and returns the tasks that there is now room for.
    pub(crate) fn advance(&mut self, turn: &mut QuotaContext<'_>) -> Vec<UnboundBatch> {
        let mut released = Vec::new();
        for (&tenant, Steward { count, gate, loan }) in &mut self.stewards {
            gate.review(turn.now, turn.is_waiting);
            if count.is_claim_due(turn.now, !gate.is_empty()) {
                count.claim(tenant, NodeId(turn.rng.random()), turn.workers, turn.out);
            }
            count.await_workers(turn.now, turn.workers_arrive_by);
            loan.advance(tenant, count, gate, &mut self.lenders, turn);
            if count.is_in_charge() {
                let room = |quota: &Quota| loan.limit(quota, &self.lenders).less(count.total());
                gate.release(turn.now, room, &mut released);
            }
        }
        self.stewards.retain(|_, steward| !steward.loan.has_lapsed(turn.now));
        let borrowers = self.stewards.iter().filter(|(_, it)| it.loan.deadline().is_some());
        self.lenders.dial_for(borrowers.map(|(&tenant, _)| tenant), turn.out);
        released
    }

    pub(crate) fn deadline(&self) -> Option<Time> {
        let each = self.stewards.values().map(|Steward { count, gate, loan }| {
            earliest(earliest(count.deadline(!gate.is_empty()), gate.deadline()), loan.deadline())
        });
        each.fold(None, earliest)
    }

    /// How many tasks wait for room.
    pub(crate) fn waiting(&self) -> usize {
        self.stewards.values().map(|steward| steward.gate.len()).sum()
    }

    /// Whether any of an attachment's tasks wait for room.
    pub(crate) fn holds_back(&self, tenant: TenantId, key: AttachmentKey) -> bool {
        self.stewards.get(&tenant).is_some_and(|steward| steward.gate.has_tasks_of(key))
    }

    pub(crate) fn check_invariants(&self) {
        self.stewards.values().for_each(|steward| steward.count.check_invariants());
    }
}
