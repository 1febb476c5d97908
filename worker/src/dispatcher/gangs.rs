//! Answering a gang that lacks members, so that nothing here waits for it while it waits in turn.
//!
//! - A junior gang whose holds are in its way is told that they are wanted.
//! - A wide task may be gathering the room beside the gang's own holds, and need those too. If that task
//!   has a higher priority, the holds are wanted. If it has the same, the gang's next member passes it.
//!   That is done only for a gang that has a hold here, so the task is not passed for ever.
//! - A capped task that was bound early has its quota while it waits, and a gang may need that. So its
//!   tenant's holds that shut it out are wanted too.
//! - So are holds beside which nothing runs, if the cache is full of what they and the queued tasks need.
//!   The gang's next member could never be loaded.

use std::sync::Arc;

use rand::seq::IteratorRandom;
use spadger_core::{Span, TenantId, Time};
use spadger_machine::{Outbox, Violation};
use spadger_wire::{Claim, Class, Flow, FromWorker, Go, Lead, Priority};

use super::{Dispatcher, Standby};
use crate::Executor;
use crate::lanes::LaneKey;
use crate::ledger::Ledger;
use crate::reservations::Reservations;
use crate::resources::Demand;

/// How long a task waits before holds are wanted for it. By then it would have found any free room elsewhere.
const SHUT_OUT_AFTER: Span = Span::millis(300);

impl<E: Executor> Dispatcher<E> {
    /// Starts members of a gang.
    pub(crate) fn go(&mut self, now: Time, go: &Go, ledger: &mut Ledger) {
        if let Some(account) = ledger.find(go.attachment) {
            self.slots.go(now, account, go, ledger, &mut self.lanes);
        }
    }

    /// Hears of a gang that lacks members of `class`.
    pub(crate) fn challenge(
        &mut self,
        now: Time,
        tenant: TenantId,
        class: &Class,
        has_holds: bool,
        out: &mut Outbox,
    ) -> Result<(), Violation> {
        let priority = class.placement.priority;
        let demand = self.slots.resources.demand(
            class.slots(),
            class.resources(),
            class.may_borrow_memory(),
        )?;
        if self.stewards.is_capped(tenant) && !class.attempt.preemptible {
            self.slots.challenge_within(tenant, class);
        }
        if !has_holds {
            return Ok(());
        }
        if self.slots.challenge(class, &demand) {
            // Otherwise the room could go to the next junior gang, of a tenant that has had less.
            self.lanes.put_first(tenant, priority);
        }
        self.make_way_for_queued(now);
        let is_spread = class.gang().is_some_and(|gang| gang.is_spread);
        if self.slots.holds_member_of(class) && !is_spread && self.has_room_for(priority, &demand) {
            if self.loader.as_ref().is_some_and(|loader| loader.lacks_room()) {
                self.slots.want_holds_if_idle();
            }
            let claim = Claim { tenant, weight: 1, priority, slots: class.slots() };
            self.ask_for_member(now, claim, demand, out)?;
        }
        Ok(())
    }

    /// Wants the holds that shut out the next task of a lane, if that may not wait for their gangs.
    fn make_way_for_queued(&mut self, now: Time) {
        for lane in self.lanes.iter() {
            let arrived = lane.pinned.oldest().or(lane.reservations.front_arrived());
            if arrived.is_none_or(|at| now - at < SHUT_OUT_AFTER) {
                continue;
            }
            let (tenant, priority) = (lane.key.tenant(), lane.key.priority());
            let holds_quota = lane.pinned.slots() > 0 && self.stewards.is_capped(tenant);
            let gives_way = |gang: LaneKey| {
                gang.priority() < priority || (holds_quota && gang.tenant() == tenant)
            };
            self.slots.want_holds_for(lane.next_slots(), lane.demand.as_deref(), gives_way);
        }
    }

    /// Whether a task could start at once, if it passed those of its priority.
    fn has_room_for(&self, priority: Priority, demand: &Demand) -> bool {
        self.room(priority, Lead::None)
            >= self.lanes.claimed_above(priority) + u64::from(demand.slots)
            && self.obtainable(priority, &[]).fits(demand)
    }

    /// Serves a reservation or a standby that could be a member's, out of its turn.
    fn ask_for_member(
        &mut self,
        now: Time,
        claim: Claim,
        demand: Demand,
        out: &mut Outbox,
    ) -> Result<(), Violation> {
        let demand = (!demand.parts.is_empty()).then(|| Arc::new(demand));
        let is_its = |other: Claim, other_demand: &Option<Arc<Demand>>| {
            Claim { weight: claim.weight, ..other } == claim && *other_demand == demand
        };
        let is_its_standby = |Standby { request, .. }: &mut Standby| {
            request.probe.flow == Flow::UNRANKED && is_its(request.probe.claim, &request.demand)
        };
        for standby in self.standbys.extract_if(.., is_its_standby).collect::<Vec<_>>() {
            self.reserve(now, standby.scheduler, standby.request)?;
        }
        for lane in self.lanes.iter_mut().filter(|it| is_its(it.claim(claim.slots), &it.demand)) {
            let could_be_member = |it: &&Reservations| {
                (it.flow, it.task_slots) == (Flow::UNRANKED, claim.slots)
                    && !self.schedulers.is_overdue(it.scheduler)
            };
            // Reservations do not say which are a gang's. At random, its own soon has a turn.
            let found = lane.reservations.live().filter(could_be_member).choose(&mut self.rng);
            let Some(&found) = found else { continue };
            let ask = Reservations { count: 1, ..found };
            lane.reservations.withdraw(ask.scheduler, ask.pool, 1);
            self.schedulers.ask(now, ask, lane);
            out.send(ask.scheduler, FromWorker::Ask { pool: ask.pool, count: 1 });
        }
        Ok(())
    }
}
