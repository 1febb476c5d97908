//! Giving tasks their resources as they start, and taking those back as they end.

use spadger_protocol::{Class, Task, TenantId, Time};

use super::Slots;
use crate::resources::Demand;
use crate::{Executor, Start, Ticket};

impl<E: Executor> Slots<E> {
    #[inline(never)]
    pub(super) fn start_with_resources(
        &mut self,
        now: Time,
        ticket: Ticket,
        task: Task,
        class: &Class,
        tenant: TenantId,
        demand: &Demand,
    ) -> Start {
        let holding = self.resources.free.take(demand).expect("it was seen to fit");
        let given = self.resources.describe(demand, &holding);
        self.holdings.insert(ticket, holding);
        self.executor.start_with(now, ticket, task, class, tenant, given)
    }

    #[inline]
    pub(super) fn free_resources(&mut self, ticket: Ticket) {
        if !self.holdings.is_empty()
            && let Some(holding) = self.holdings.remove(&ticket)
        {
            self.resources.free.give_back(&holding);
        }
    }
}
