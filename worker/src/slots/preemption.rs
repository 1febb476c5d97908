//! Stopping tasks of a lower priority, or expendable ones, for their slots or their resources.

use std::cmp::Reverse;

use spadger_core::Time;
use spadger_wire::{Priority, Status};

use super::eviction::{Eviction, Tenure};
use super::{RunningTask, Slots};
use crate::lanes::Lanes;
use crate::resources::{Demand, Free};
use crate::{Executor, Ticket};

impl<E: Executor> Slots<E> {
    /// Stops tasks below `priority` until `wanted` slots are free or about to be.
    pub(crate) fn preempt(
        &mut self,
        now: Time,
        priority: Priority,
        wanted: u64,
        lanes: &mut Lanes,
    ) {
        if self.free() + self.yielding >= wanted {
            return;
        }
        for ticket in self.victims(priority) {
            if self.free() + self.yielding >= wanted {
                break;
            }
            self.make_way(now, ticket, lanes);
        }
    }

    /// Stops tasks below `priority` until one task's resources are free or about to be, if that is enough.
    pub(crate) fn preempt_for_resources(
        &mut self,
        now: Time,
        priority: Priority,
        demand: &Demand,
        lanes: &mut Lanes,
    ) {
        let mut free = self.free_after_stopping(|_| false);
        if free.fits(demand) || !self.free_after_preempting(priority).fits(demand) {
            return;
        }
        if self.resources.includes_gpus(demand) {
            let borrowers = self
                .gpu_loan
                .borrowers()
                .filter(|&it| self.gives_way_to(&self.running[it], priority));
            for ticket in borrowers.collect::<Vec<_>>() {
                self.make_way(now, ticket, lanes);
            }
            free = self.free_after_stopping(|_| false);
        }
        for ticket in self.victims(priority) {
            let Some(holding) = self.holdings.get(&ticket) else { continue };
            let mut lacking =
                demand.parts.iter().filter(|part| !free.has(part) && holding.has_any(part));
            let Some(first) = lacking.next() else { continue };
            let is_for_memory = lacking.next().is_none() && self.resources.is_memory(first);
            if is_for_memory && self.make_borrower(now, ticket, lanes) {
                free = self.free_after_stopping(|_| false);
            } else {
                free.give_back(&self.holdings[&ticket]);
                self.make_way(now, ticket, lanes);
            }
        }
    }

    /// The resources that are free, or about to be, or that tasks below `priority` can be stopped for.
    pub(crate) fn free_after_preempting(&self, priority: Priority) -> Free {
        self.free_after_stopping(|task| self.gives_way_to(task, priority))
    }

    fn gives_way_to(&self, task: &RunningTask, priority: Priority) -> bool {
        (task.is_preemptible && task.lane.priority() < priority)
            || (self.may_evict && task.tenure == Tenure::Expendable)
    }

    fn free_after_stopping(&self, may_be_stopped: impl Fn(&RunningTask) -> bool) -> Free {
        let mut free = self.resources.free.clone();
        let would_yield = |ticket| {
            let task: &RunningTask = &self.running[ticket];
            may_be_stopped(task) || task.stopped_as == Some(Status::Preempted)
        };
        for (&ticket, holding) in &self.holdings {
            if would_yield(ticket) {
                free.give_back(holding);
            }
        }
        if let Some(gpus) = self.gpu_loan.holding()
            && self.gpu_loan.borrowers().all(would_yield)
        {
            free.give_back(gpus);
        }
        free
    }

    /// Tasks that can start again go before those that would be lost. Then the lowest priority goes
    /// first, and within it the task that has least to lose.
    fn victims(&self, priority: Priority) -> Vec<Ticket> {
        let rank = |(ticket, task): (Ticket, &RunningTask)| {
            let rank = (!task.may_restart, task.lane.priority(), Reverse(task.started), ticket);
            self.gives_way_to(task, priority).then_some(rank)
        };
        let mut victims: Vec<_> = self.running.iter().filter_map(rank).collect();
        victims.sort_unstable();
        victims.into_iter().map(|(.., ticket)| ticket).collect()
    }

    pub(super) fn make_way(&mut self, now: Time, ticket: Ticket, lanes: &mut Lanes) {
        let task = &mut self.running[ticket];
        if task.tenure == Tenure::Expendable {
            return self.evict(now, ticket, Eviction::ClientAway, lanes);
        }
        task.is_preemptible = false;
        lanes[task.lane].preemptible -= u64::from(task.task_slots);
        if task.stopped_as.is_none() {
            self.yielding += u64::from(task.task_slots);
        }
        task.stop(now, ticket, Status::Preempted, &mut self.executor);
    }
}
