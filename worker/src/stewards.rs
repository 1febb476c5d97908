//! A worker's part in [quotas](spadger_wire::Quota).
//!
//! For each tenant that has one, the worker keeps to the scheduler with the highest ballot. It takes
//! capped tasks from no other, and tells that one all that the tenant holds here. So a steward's count
//! covers the tasks that earlier stewards granted, and those of clients that have died.

use std::collections::{BTreeMap, BTreeSet};

use spadger_core::{NodeId, TenantId, Time};
use spadger_machine::{Outbox, Peer};
use spadger_wire::limits::WORKERS_ARRIVE_WITHIN;
use spadger_wire::{Amounts, Ballot, FromWorker, Holding};

#[derive(Debug, Default)]
pub(crate) struct Stewards {
    all: BTreeMap<TenantId, Allegiance>,
    /// The tenants that hold anything, or have news.
    watched: BTreeSet<TenantId>,
    /// The schedulers that are draining.
    leaving: BTreeSet<Peer>,
}

#[derive(Debug)]
struct Allegiance {
    ballot: Ballot,
    /// `None` once its connection has closed.
    steward: Option<Peer>,
    /// The schedulers that have connected since it was made.
    newcomers: BTreeSet<Peer>,
    /// Until when those are warned that they follow a steward which was lost or is leaving.
    warns_until: Time,
    /// What the steward was last told.
    told: Amounts,
    /// The schedulers that are owed a report, each with what has come from it since the last.
    owed: BTreeMap<Peer, Amounts>,
}

impl Stewards {
    /// Takes a claim to be the tenant's steward. `answering` has the schedulers that are not silent.
    pub(crate) fn audit(
        &mut self,
        now: Time,
        from: Peer,
        (tenant, ballot): (TenantId, Ballot),
        answering: &[Peer],
    ) {
        let former = self.all.get(&tenant).and_then(|promise| promise.steward);
        // Clients leave a steward that stays only for a scheduler that has all its workers.
        let stays = former.is_some_and(|it| answering.contains(&it) && !self.leaving.contains(&it));
        let promise = self.watch(tenant);
        if ballot >= promise.ballot {
            if !stays && promise.newcomers.contains(&from) {
                promise.warns_until = now + WORKERS_ARRIVE_WITHIN;
            }
            promise.ballot = ballot;
            if let Some(former) = promise.steward.replace(from) {
                promise.owed.entry(former).or_default();
            }
        }
        promise.owed.entry(from).or_default();
    }

    /// Counts a grant of capped tasks, and returns whether it is from their steward.
    pub(crate) fn receive(&mut self, from: Peer, tenant: TenantId, amounts: &Amounts) -> bool {
        let promise = self.watch(tenant);
        *promise.owed.entry(from).or_default() += amounts;
        promise.steward == Some(from)
    }

    /// Asks `heir` to take over from a scheduler that has stopped answering.
    pub(crate) fn miss(&self, scheduler: Peer, heir: Peer, out: &mut Outbox) {
        for (&tenant, promise) in self.all.iter().filter(|(_, it)| it.steward == Some(scheduler)) {
            out.send(heir, FromWorker::Stewardless { tenant, ballot: promise.ballot });
        }
    }

    pub(crate) fn meet(&mut self, scheduler: Peer) {
        self.all.values_mut().for_each(|promise| _ = promise.newcomers.insert(scheduler));
    }

    pub(crate) fn note_leaving(&mut self, scheduler: Peer) {
        self.leaving.insert(scheduler);
    }

    pub(crate) fn forget(&mut self, scheduler: Peer) {
        self.leaving.remove(&scheduler);
        for promise in self.all.values_mut() {
            promise.steward.take_if(|steward| *steward == scheduler);
            promise.owed.remove(&scheduler);
            promise.newcomers.remove(&scheduler);
        }
    }

    pub(crate) fn is_capped(&self, tenant: TenantId) -> bool {
        self.all.contains_key(&tenant)
    }

    #[inline]
    pub(crate) fn has_watched(&self) -> bool {
        !self.watched.is_empty()
    }

    /// Sends the reports that are due. `holding` adds up what a tenant holds.
    pub(crate) fn report(
        &mut self,
        now: Time,
        holding: impl Fn(TenantId) -> Amounts,
        out: &mut Outbox,
    ) {
        self.watched.retain(|&tenant| {
            let promise = self.all.get_mut(&tenant).expect("a watched tenant has a promise");
            let held = holding(tenant);
            if let Some(steward) = promise.steward.filter(|_| held != promise.told) {
                promise.owed.entry(steward).or_default();
            }
            for (scheduler, received) in std::mem::take(&mut promise.owed) {
                let is_after_outage =
                    now < promise.warns_until && promise.newcomers.contains(&scheduler);
                let holding = Holding {
                    tenant,
                    ballot: promise.ballot,
                    is_after_outage,
                    held: held.clone(),
                    received,
                };
                out.send(scheduler, FromWorker::Holding(holding.into()));
            }
            promise.told = held;
            !promise.told.is_empty()
        });
    }

    fn watch(&mut self, tenant: TenantId) -> &mut Allegiance {
        self.watched.insert(tenant);
        self.all.entry(tenant).or_insert_with(|| Allegiance {
            ballot: Ballot { round: 0, lot: NodeId(0) },
            steward: None,
            newcomers: BTreeSet::new(),
            warns_until: Time::ZERO,
            told: Amounts::default(),
            owed: BTreeMap::new(),
        })
    }
}
