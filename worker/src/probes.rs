//! Taking in probes, knocks and withdrawals, each for its lane.

use std::sync::Arc;

use spadger_protocol::{Claim, Need, Peer, PoolId, Probe, Time, Violation};

use crate::forecast::Horizon;
use crate::lanes::Lane;
use crate::reservations::{Request, Reservations};
use crate::resources::Demand;
use crate::{Executor, Worker};

impl<E: Executor> Worker<E> {
    pub(crate) fn knock(
        &mut self,
        now: Time,
        scheduler: Peer,
        request: Request,
    ) -> Result<(), Violation> {
        let Request { probe, demand } = request;
        if self.is_loading_for(probe.claim.tenant, probe.data_owner) {
            return Ok(());
        }
        self.look_ahead(now, Horizon::Ask);
        let mut count = probe.count.min(self.room_for_knock(probe));
        if let Some(demand) = &demand {
            count = self.spare_for(demand, count);
        }
        if count > 0 {
            self.reserve(now, scheduler, Request { probe: Probe { count, ..probe }, demand })?;
        } else if probe.contended {
            self.lane(now, probe.claim, demand)?.is_contended = true;
        }
        Ok(())
    }

    #[inline]
    pub(crate) fn reserve(
        &mut self,
        now: Time,
        scheduler: Peer,
        Request { probe, demand }: Request,
    ) -> Result<(), Violation> {
        let Probe { pool, claim, count, lead, flow, contended, data_owner } = probe;
        self.pace.note_reservation(lead);
        let lane = self.lane(now, claim, demand)?;
        lane.is_contended |= contended;
        lane.reservations.push(
            now,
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
        if let Some(loader) = self.loader.as_mut().filter(|_| count == u32::MAX) {
            loader.withdraw(scheduler, pool);
        }
    }

    /// How many of a knock's tasks would be asked for at once, or as soon as a task of a lower
    /// priority ends.
    fn room_for_knock(&self, Probe { claim, lead, .. }: Probe) -> u32 {
        let ahead = self.lanes.sum(|other| other >= claim.priority, Lane::queued);
        let below =
            self.lanes.sum(|other| other < claim.priority, |lane| lane.running - lane.preemptible);
        let room = (self.room(claim.priority, lead) + below).saturating_sub(ahead);
        room.checked_div(claim.slots.into()).unwrap_or(0) as u32
    }

    /// What each task of a claim takes, if it has any `needs`.
    #[inline]
    pub(crate) fn demand(
        &self,
        claim: Claim,
        needs: &[Need],
    ) -> Result<Option<Arc<Demand>>, Violation> {
        if needs.is_empty() {
            return Ok(None);
        }
        Ok(Some(Arc::new(self.slots.resources.demand(claim.slots, needs)?)))
    }

    #[inline]
    pub(crate) fn lane(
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
