//! Giving tasks their resources as they start, and taking those back as they end.

use spadger_core::{TenantId, Time};
use spadger_wire::resource::GPUS;
use spadger_wire::{Amount, Class, Runner, Task};

use super::Slots;
use crate::resources::Demand;
use crate::{Allocation, Executor, Start, Ticket};

impl<E: Executor> Slots<E> {
    /// Decides whether the tasks that start next may [borrow the GPUs](super::gpu_loan), from the
    /// `demands` of those that run or wait.
    #[inline]
    pub(crate) fn review_gpu_loan<'a>(&mut self, mut demands: impl Iterator<Item = &'a Demand>) {
        if self.resources.has_gpus() {
            self.gpu_loan.set_wanted(demands.any(|demand| self.resources.includes_gpus(demand)));
        }
    }

    #[inline(never)]
    pub(super) fn start_with_resources(
        &mut self,
        now: Time,
        ticket: Ticket,
        task: Task,
        class: &Class,
        tenant: TenantId,
        demand: Option<&Demand>,
    ) -> Start {
        let mut given = Vec::new();
        if let Some(demand) = demand {
            let holding = self.resources.free.take(demand).expect("it was seen to fit");
            given = self.resources.describe(demand, &holding);
            self.holdings.insert(ticket, holding);
        }
        if self.resources.has_gpus()
            && let Some(needs) =
                class.placement.needs.as_ref().filter(|it| it.runner != Runner::Synthetic)
            && given.iter().all(|allocation| allocation.name != GPUS)
            && (needs.declines_gpus || !self.gpu_loan.lend(ticket, &mut self.resources))
        {
            let (name, devices) = (GPUS.into(), Vec::new());
            given.push(Allocation { name, amount: Amount::ZERO, devices, is_borrowed: false });
        }
        if class.gang().is_some() {
            self.hold(ticket, task, class, given);
            return Start::Running;
        }
        self.executor.start_with(now, ticket, task, class, tenant, given)
    }

    #[inline]
    pub(super) fn free_resources(&mut self, ticket: Ticket) {
        if !self.holdings.is_empty()
            && let Some(holding) = self.holdings.remove(&ticket)
        {
            self.resources.free.give_back(&holding);
        }
        // A task that was sent ahead runs in the same process, which still sees the GPUs.
        if self.gpu_loan.holding().is_some() && !self.pipelines.contains_key(&ticket) {
            self.gpu_loan.give_back(ticket, &mut self.resources);
        }
    }
}
