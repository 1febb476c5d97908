//! A steward's count of what its tenant holds in the cell. It may be too high, and is never too low.
//!
//! The steward *claims* the tenant by sending every worker a ballot. A worker's *share* of the count is
//! what it last reported, and the grants that were on their way then. One that has yet to report under
//! this ballot counts as full.
//!
//! For example, A has granted six tasks under a cap of eight, and dies. B claims the tenant, hears of the
//! six from the workers, and grants two. If A was only paused, its grants are handed back from then on.

use std::collections::BTreeMap;

use spadger_core::{NodeId, Span, TenantId, Time};
use spadger_machine::{Outbox, Peer};
use spadger_wire::{Amounts, Ballot, Holding, Profile, ToWorker};

use crate::workers::Workers;

/// How long a steward that has been displaced leaves the tenant to the other. That happens only while
/// clients disagree on which scheduler to use.
const TURN: Span = Span::millis(250);

#[derive(Debug, Default)]
pub(super) struct Count {
    claim: Candidacy,
    /// The highest round that it has heard of.
    round: u64,
    shares: BTreeMap<Peer, Share>,
    total: Amounts,
    /// The part of that which workers have reported under this ballot.
    reported: Amounts,
    /// Set while workers that it has yet to meet may have some of the tenant's tasks.
    awaits_workers_until: Option<Time>,
}

#[derive(Clone, Copy, Debug, Default, PartialEq)]
enum Candidacy {
    /// It is made once tasks wait.
    #[default]
    None,
    /// It is to be made at once.
    Due,
    Made {
        ballot: Ballot,
        is_accepted: bool,
    },
    /// Another's is higher, and it makes none until this time.
    Displaced(Time),
}

#[derive(Debug, Default)]
struct Share {
    held: Amounts,
    is_reported: bool,
    on_the_way: Amounts,
}

impl Count {
    pub(super) fn total(&self) -> &Amounts {
        &self.total
    }

    pub(super) fn reported(&self) -> &Amounts {
        &self.reported
    }

    pub(super) fn ballot(&self) -> Option<Ballot> {
        if let Candidacy::Made { ballot, .. } = self.claim { Some(ballot) } else { None }
    }

    /// Whether it may grant tasks.
    pub(super) fn is_in_charge(&self) -> bool {
        self.ballot().is_some() && self.awaits_workers_until.is_none()
    }

    pub(super) fn is_claim_due(&self, now: Time, has_tasks: bool) -> bool {
        match self.claim {
            Candidacy::None => has_tasks,
            Candidacy::Due => true,
            Candidacy::Made { .. } => false,
            Candidacy::Displaced(until) => has_tasks && until <= now,
        }
    }

    pub(super) fn claim(
        &mut self,
        tenant: TenantId,
        lot: NodeId,
        workers: &Workers,
        out: &mut Outbox,
    ) {
        self.round = self.round.saturating_add(1);
        tracing::debug!(?tenant, round = self.round, "claiming to be a steward");
        self.claim =
            Candidacy::Made { ballot: Ballot { round: self.round, lot }, is_accepted: false };
        for (peer, worker) in workers.iter() {
            self.add_worker(tenant, peer, &worker.profile, out);
        }
    }

    /// Has it make a claim, unless it knows of a later one than this `ballot`.
    pub(super) fn succeed(&mut self, ballot: Ballot) {
        if ballot.round >= self.round && self.ballot().is_none_or(|own| own < ballot) {
            (self.round, self.claim) = (ballot.round, Candidacy::Due);
        }
    }

    pub(super) fn add_worker(
        &mut self,
        tenant: TenantId,
        peer: Peer,
        worker: &Profile,
        out: &mut Outbox,
    ) {
        let resources = worker.resources.iter().map(|it| (it.name.clone(), it.total()));
        self.change(peer, |share| {
            (share.held, share.is_reported) = (Amounts::new(worker.slots.into(), resources), false)
        });
        if let Some(ballot) = self.ballot() {
            out.send(peer, ToWorker::Audit { tenant, ballot });
        }
    }

    pub(super) fn remove_worker(&mut self, peer: Peer) {
        self.change(peer, |share| *share = Share::default());
    }

    pub(super) fn add_grant(&mut self, worker: Peer, amounts: &Amounts) {
        self.change(worker, |share| share.on_the_way += amounts);
    }

    pub(super) fn remove_grant(&mut self, worker: Peer, amounts: &Amounts) {
        self.change(worker, |share| share.on_the_way -= amounts);
    }

    pub(super) fn hear(&mut self, now: Time, worker: Peer, holding: &Holding) {
        self.remove_grant(worker, &holding.received);
        self.round = self.round.max(holding.ballot.round);
        let Candidacy::Made { ballot, is_accepted } = self.claim else { return };
        if holding.ballot > ballot {
            self.claim = Candidacy::Displaced(if is_accepted { now + TURN } else { now });
        } else if holding.ballot == ballot {
            self.claim = Candidacy::Made { ballot, is_accepted: true };
            self.change(worker, |share| {
                (share.held, share.is_reported) = (holding.held.clone(), true)
            });
            if holding.is_after_outage {
                self.awaits_workers_until = Some(now);
            }
        }
    }

    pub(super) fn await_workers(&mut self, now: Time, until: Time) {
        self.awaits_workers_until =
            self.awaits_workers_until.and(Some(until)).filter(|_| now < until);
    }

    pub(super) fn deadline(&self, has_tasks: bool) -> Option<Time> {
        match self.claim {
            Candidacy::Displaced(until) => has_tasks.then_some(until),
            Candidacy::None => has_tasks.then_some(Time::ZERO),
            Candidacy::Due | Candidacy::Made { .. } => self.awaits_workers_until,
        }
    }

    fn change(&mut self, worker: Peer, change: impl FnOnce(&mut Share)) {
        let share = self.shares.entry(worker).or_default();
        self.total -= &share.held;
        self.total -= &share.on_the_way;
        if share.is_reported {
            self.reported -= &share.held;
        }
        change(share);
        if share.is_reported {
            self.reported += &share.held;
        }
        self.total += &share.held;
        self.total += &share.on_the_way;
        if share.held.is_empty() && share.on_the_way.is_empty() {
            self.shares.remove(&worker);
        }
    }

    pub(super) fn check_invariants(&self) {
        let mut total = Amounts::default();
        for share in self.shares.values() {
            total += &share.held;
            total += &share.on_the_way;
        }
        assert_eq!(total, self.total);
    }
}
