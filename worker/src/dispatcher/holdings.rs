//! Adding up what a tenant holds here, for its [steward](crate::stewards).

use spadger_core::{TenantId, Time};
use spadger_machine::{Outbox, Peer};
use spadger_wire::{Amount, Amounts, Ballot};

use super::Dispatcher;
use crate::Executor;
use crate::ledger::Ledger;

impl<E: Executor> Dispatcher<E> {
    /// Ends a turn by telling stewards what has changed.
    #[inline]
    pub(crate) fn report_holdings(&mut self, now: Time, ledger: &Ledger, out: &mut Outbox) {
        if self.stewards.has_watched() {
            let mut stewards = std::mem::take(&mut self.stewards);
            stewards.report(now, |tenant| self.holding(tenant, ledger), out);
            self.stewards = stewards;
        }
    }

    pub(crate) fn audit(&mut self, now: Time, from: Peer, tenant: TenantId, ballot: Ballot) {
        self.stewards.audit(now, from, (tenant, ballot), self.schedulers.answering());
    }

    /// Has another scheduler take over the tenants of one that has stopped answering.
    pub(crate) fn miss_steward(&self, scheduler: Peer, out: &mut Outbox) {
        if let Some(&heir) = self.schedulers.answering().iter().find(|&&other| other != scheduler) {
            self.stewards.miss(scheduler, heir, out);
        }
    }

    /// A preemptible task counts too while it is being stopped.
    fn holding(&self, tenant: TenantId, ledger: &Ledger) -> Amounts {
        let mut held = Amounts::default();
        let lanes = self.lanes.iter().filter(|lane| lane.key.tenant() == tenant);
        for lane in lanes.clone() {
            let slots = lane.running - lane.preemptible + lane.sent_ahead;
            let resources = lane.demand.iter().flat_map(|demand| {
                let tasks = slots / u64::from(demand.slots);
                let each = self.slots.resources.amounts_of(demand);
                each.map(move |(name, each)| (name, Amount(each.0.saturating_mul(tasks))))
            });
            held += &Amounts::new(slots, resources);
        }
        let queued = lanes.flat_map(|lane| lane.pinned.iter().chain(lane.prefetched.iter()));
        let loading = self.loader.iter().flat_map(|loader| loader.grants());
        for grant in queued.chain(loading).filter(|grant| !grant.class.attempt.preemptible) {
            if ledger.get(grant.account).attachment().tenant == tenant {
                held += &Amounts::of(&grant.class, grant.tasks.len() as u64);
            }
        }
        held
    }
}
