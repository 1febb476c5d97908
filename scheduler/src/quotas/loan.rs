//! A steward's loan, and finding the scheduler that lends it.
//!
//! A tenant's lender is in the cell whose name hashes highest with the tenant's id. Of that cell's
//! schedulers, it is the one with the highest id that answers. Clients favour the lowest, so one death seldom
//! takes both a steward and its lender. A steward that cannot reach its lender keeps the loan that it has.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use spadger_core::{NodeId, Span, TenantId, Time};
use spadger_machine::{Outbox, Peer, Ring};
use spadger_wire::{Amounts, Ballot, CellName, Digest, Lending, LoanRequest, Measure, Quota};

use super::QuotaContext;
use super::count::Count;
use super::gate::{Demand, Gate};
use super::lender::Lender;

/// How often a steward asks again: while it has or wants a loan, and otherwise.
const ASK_EVERY: Span = Span::millis(10);
const ASK_IDLY_EVERY: Span = Span::secs(1);
/// How long it goes on asking after its tenant's last task, so that the lender need not learn anew.
const ASK_IDLY_FOR: Span = Span::secs(60);
/// How long after that task the steward is forgotten. The next one must then hear from every worker.
const LAPSES_AFTER: Span = Span::secs(3600);

/// The schedulers that could lend.
#[derive(Debug, Default)]
pub(crate) struct Lenders {
    /// This scheduler, as a lender.
    own: Lender,
    /// `None` in a fleet of one cell.
    ring: Option<Ring>,
    others: BTreeMap<Peer, Other>,
    /// The cell of each tenant's lender, as far as it has been worked out.
    homes: BTreeMap<TenantId, CellName>,
    dialled: BTreeSet<CellName>,
}

#[derive(Debug)]
struct Other {
    id: NodeId,
    cell: CellName,
}

#[derive(Debug, Default)]
pub(super) struct Loan {
    amounts: Amounts,
    /// The ballot for which it was lent. Under a later one, another steward may have given it back.
    ballot: Option<Ballot>,
    quota: Arc<Quota>,
    /// The last request, and the lender that has yet to answer it.
    asked: Option<LoanRequest>,
    awaited: Option<Peer>,
    ask_at: Option<Time>,
    active_at: Time,
}

impl Lenders {
    pub(super) fn has_other_cells(&self) -> bool {
        self.ring.is_some()
    }

    pub(crate) fn set_ring(&mut self, ring: Ring) {
        self.homes.clear();
        self.ring = Some(ring).filter(|ring| ring.cells.len() > 1);
    }

    pub(crate) fn meet(&mut self, peer: Peer, id: NodeId, cell: CellName) {
        self.others.insert(peer, Other { id, cell });
    }

    pub(super) fn forget(&mut self, peer: Peer) {
        self.others.remove(&peer);
    }

    /// Has the link layer connect to the lenders of these tenants.
    pub(super) fn dial_for(&mut self, tenants: impl Iterator<Item = TenantId>, out: &mut Outbox) {
        let cells: BTreeSet<_> = tenants.filter_map(|tenant| self.home_of(tenant)).collect();
        if cells != self.dialled {
            out.use_cells(cells.iter().cloned().collect());
            self.dialled = cells;
        }
    }

    /// Answers a steward. If that has only lost sight of the real lender, it keeps what it has.
    pub(super) fn lend(&mut self, now: Time, request: &LoanRequest) -> Amounts {
        match self.lender_of(request.tenant) {
            Some(None) => self.own.lend(now, request),
            _ => request.quota.clamp(&request.keeps),
        }
    }

    fn home_of(&mut self, tenant: TenantId) -> Option<CellName> {
        let cells = self.ring.as_ref()?.cells.iter();
        let best = || cells.max_by_key(|cell| score(tenant, cell)).cloned();
        Some(self.homes.entry(tenant).or_insert_with(|| best().unwrap_or_default()).clone())
    }

    /// The tenant's lender, if any answers. `Some(None)` is this scheduler.
    fn lender_of(&mut self, tenant: TenantId) -> Option<Option<Peer>> {
        let (home, ring) = (self.home_of(tenant)?, self.ring.as_ref()?);
        let others = self.others.iter().filter(|(_, it)| it.cell == home);
        let own = (ring.cell == home).then_some((None, ring.id));
        let all = others.map(|(&peer, other)| (Some(peer), other.id)).chain(own);
        all.max_by_key(|&(_, id)| id).map(|(peer, _)| peer)
    }
}

fn score(tenant: TenantId, cell: &CellName) -> u64 {
    Digest::short([&tenant.0.to_le_bytes()[..], cell.as_str().as_bytes()])
}

impl Loan {
    /// The part of `quota` that this cell may use.
    pub(super) fn limit(&self, quota: &Quota, lenders: &Lenders) -> Quota {
        let is_lent = lenders.has_other_cells();
        quota.map(|measure, most| if is_lent { most.min(self.amounts.get(measure)) } else { most })
    }

    pub(super) fn take(&mut self, from: Peer, ballot: Ballot, amounts: Amounts) {
        if self.awaited.take_if(|lender| *lender == from).is_some() && self.ballot == Some(ballot) {
            self.amounts = amounts;
        }
    }

    pub(super) fn forget(&mut self, peer: Peer) {
        self.awaited.take_if(|lender| *lender == peer);
    }

    /// Asks for a loan, if that is due or the cell's needs have changed.
    pub(super) fn advance(
        &mut self,
        tenant: TenantId,
        count: &Count,
        gate: &Gate,
        lenders: &mut Lenders,
        turn: &mut QuotaContext<'_>,
    ) {
        let now = turn.now;
        if self.ballot != count.ballot() {
            (self.ballot, self.amounts, self.active_at) = (count.ballot(), Amounts::default(), now);
        }
        // A steward that has been displaced hears no more of what the tenant holds.
        let holds_any = self.ballot.is_some() && !count.total().is_empty();
        let is_active = holds_any || !(self.amounts.is_empty() && gate.is_empty());
        if is_active {
            self.active_at = now;
        }
        let claim = self.ballot.filter(|_| now < self.active_at + ASK_IDLY_FOR);
        let Some((ballot, ring)) = claim.zip(lenders.ring.as_ref()) else {
            return self.ask_at = None;
        };

        let Demand { quota, mut next, all: mut wants, gathering } = gate.demand();
        self.quota = quota.unwrap_or_else(|| Arc::clone(&self.quota));
        next += count.total();
        wants += count.total();
        let slots = turn.workers.total_slots().max(next.get(&Measure::Slots));
        wants -= &Amounts::new(wants.get(&Measure::Slots).saturating_sub(slots), []);
        let gathering = gathering.map(|(standing, mut members)| {
            members += count.total();
            (standing, self.quota.clamp(&members))
        });
        let request = LoanRequest {
            tenant,
            quota: Quota::clone(&self.quota),
            cell: ring.cell.clone(),
            ballot,
            holds: count.total().max(&self.amounts),
            keeps: count.reported().max(&self.amounts),
            next: self.quota.clamp(&next),
            wants: self.quota.clamp(&wants),
            gathering,
        };
        if self.ask_at.is_some_and(|at| now < at) && self.asked.as_ref() == Some(&request) {
            return;
        }
        self.ask_at = Some(now + if is_active { ASK_EVERY } else { ASK_IDLY_EVERY });
        match lenders.lender_of(tenant) {
            Some(None) => (self.amounts, self.awaited) = (lenders.own.lend(now, &request), None),
            Some(Some(lender)) if self.awaited != Some(lender) => {
                self.awaited = Some(lender);
                turn.out.send(lender, Lending::Borrow(request.clone().into()));
            }
            _ => return,
        }
        self.asked = Some(request);
    }

    /// Whether the tenant has had no task here for so long that its steward can be forgotten.
    pub(super) fn has_lapsed(&self, now: Time) -> bool {
        now >= self.active_at + LAPSES_AFTER
    }

    pub(super) fn deadline(&self) -> Option<Time> {
        self.ask_at
    }
}
