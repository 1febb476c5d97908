//! Taking in probes, knocks and withdrawals, each for its lane.

use std::sync::Arc;

use spadger_core::{PoolId, Time};
use spadger_machine::{Peer, Violation};
use spadger_wire::{Claim, Lead, Need, Probe, ProbeKind};

use super::intake::size_of_probe;
use super::{Dispatcher, Standby};
use crate::Executor;
use crate::forecast::Horizon;
use crate::lanes::Lane;
use crate::ledger::Ledger;
use crate::reservations::{Reservations, WaitingProbe};
use crate::resources::Demand;

impl<E: Executor> Dispatcher<E> {
    #[inline]
    pub(crate) fn take_probe(
        &mut self,
        now: Time,
        scheduler: Peer,
        mut probe: Probe,
        ledger: &Ledger,
    ) -> Result<(), Violation> {
        if self.is_draining {
            return Ok(());
        }
        self.take_in(scheduler, size_of_probe(&probe), ledger)?;
        let demand =
            self.demand(probe.claim, &std::mem::take(&mut probe.needs), probe.may_borrow)?;
        // A task that waited here for a resource might have found it free at another worker.
        if demand.is_some() {
            probe.lead = if self.config.is_alone { Lead::EarlyIfShort } else { Lead::None };
        }
        let others = std::mem::take(&mut probe.others);
        for pool in std::iter::once(probe.pool).chain(others) {
            let request =
                WaitingProbe { probe: Probe { pool, ..probe.clone() }, demand: demand.clone() };
            match probe.kind {
                ProbeKind::Reserve => self.reserve(now, scheduler, request)?,
                ProbeKind::Knock => {
                    self.knock(now, scheduler, &request)?;
                }
                ProbeKind::Standby => {
                    self.standbys.push(Standby { scheduler, arrived: now, request })
                }
            }
        }
        Ok(())
    }

    /// Takes a scheduler's answer to `count` asks.
    pub(crate) fn settle_asks(
        &mut self,
        now: Time,
        scheduler: Peer,
        count: u32,
    ) -> Result<(), Violation> {
        self.schedulers.answer(now, scheduler, count, &mut self.lanes);
        for request in self.schedulers.take_set_aside(scheduler) {
            if !self.is_draining {
                self.reserve(now, scheduler, request)?;
            }
        }
        Ok(())
    }

    #[inline]
    pub(super) fn try_standbys(&mut self, now: Time) {
        if self.standbys.is_empty() {
            return;
        }
        let mut standbys = std::mem::take(&mut self.standbys);
        // A standby that is invalid is dropped too.
        standbys.retain(|it| self.knock(now, it.scheduler, &it.request) == Ok(false));
        self.standbys = standbys;
    }

    /// Returns whether it counts.
    fn knock(
        &mut self,
        now: Time,
        scheduler: Peer,
        request: &WaitingProbe,
    ) -> Result<bool, Violation> {
        let WaitingProbe { probe, demand } = request;
        if self.loading_room(probe.claim.tenant, probe.data_owner, demand.as_deref()) == 0 {
            return Ok(false);
        }
        self.look_ahead(now, Horizon::Ask);
        let mut count = probe.count.min(self.room_for_knock(probe));
        if let Some(demand) = demand.as_ref().filter(|_| count > 0) {
            count = self.spare_for(demand, count);
        }
        if count > 0 {
            let probe = Probe { count, ..probe.clone() };
            self.reserve(now, scheduler, WaitingProbe { probe, demand: demand.clone() })?;
        }
        Ok(count > 0)
    }

    #[inline]
    pub(super) fn reserve(
        &mut self,
        now: Time,
        scheduler: Peer,
        WaitingProbe { probe, demand }: WaitingProbe,
    ) -> Result<(), Violation> {
        let Probe { pool, claim, count, lead, flow, waited, data_owner, .. } = probe;
        if !self.config.bulks_last_attempts {
            self.pace.note_reservation(lead);
        }
        let lane = self.lane(now, claim, demand)?;

        lane.reservations.push(
            now - waited,
            Reservations {
                scheduler,
                pool,
                count,
                task_slots: claim.slots,
                lead,
                flow,
                data_owner,
            },
        )
    }

    #[inline]
    pub(crate) fn withdraw(&mut self, scheduler: Peer, pool: PoolId, count: u32) {
        for lane in self.lanes.iter_mut() {
            lane.reservations.withdraw(scheduler, pool, count);
        }
        if count == u32::MAX {
            self.standbys.retain(|it| (it.scheduler, it.request.probe.pool) != (scheduler, pool));
            self.loader.iter_mut().for_each(|loader| loader.withdraw(scheduler, pool));
        }
    }

    /// How many of a knock's tasks would be asked for at once, or as soon as a task of a lower
    /// priority ends.
    fn room_for_knock(&self, &Probe { claim, lead, .. }: &Probe) -> u32 {
        let ahead = self.lanes.sum(|other| other >= claim.priority, Lane::queued);
        let below =
            self.lanes.sum(|other| other < claim.priority, |lane| lane.running - lane.preemptible);
        let room = (self.room(claim.priority, lead) + below).saturating_sub(ahead);
        room.checked_div(claim.slots.into()).unwrap_or(0) as u32
    }

    /// What each task of a claim takes, if it has any `needs`.
    #[inline]
    pub(super) fn demand(
        &self,
        claim: Claim,
        needs: &[Need],
        may_borrow: bool,
    ) -> Result<Option<Arc<Demand>>, Violation> {
        if needs.is_empty() {
            return Ok(None);
        }
        Ok(Some(Arc::new(self.slots.resources.demand(claim.slots, needs, may_borrow)?)))
    }

    #[inline]
    pub(super) fn lane(
        &mut self,
        now: Time,
        claim: Claim,
        demand: Option<Arc<Demand>>,
    ) -> Result<&mut Lane, Violation> {
        if !(1..=self.config.slots).contains(&claim.slots) {
            return Err(Violation("a task that does not fit the worker's slots"));
        }
        Ok(self.lanes.open(now, claim, demand))
    }
}
