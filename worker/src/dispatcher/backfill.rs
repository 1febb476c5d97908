//! Whose turn it is while some tasks need resources, and which tasks may pass those that wait.
//!
//! Each [`Demand`] of a tenant has a lane of its own. The lanes are gone through in
//! [their order](crate::lanes::Lanes::in_order), with what is free:
//!
//! - A lane whose next task has its resources keeps them back, and then waits for slots as any does.
//! - One that is short of a resource is *held up*. It has no claim on slots, so others pass it. But it
//!   *gathers*: later lanes get none of what it is short of, and only the surplus of what else it needs.
//! - One that is short of what an earlier lane is gathering is only in line for that, and keeps nothing back.
//!
//! So a queue of GPU tasks idles no slot, and small tasks cannot starve a large one.
//!
//! Gathering idles what is gathered, and a task that waits a little often finds the gap that one like it
//! has left. So when that order serves nobody, a task that fits now may *backfill*: pass those of its
//! priority that do not. Each lets that happen only so often, and then gathers in earnest.
//!
//! For example, 2 GB and no GPU are free. The first lane needs a GPU and 1 GB, so it is held up, and
//! keeps 1 GB back. The second needs 1 GB, and is served. The third needs 1 GB too, and is held up.

use std::sync::Arc;

use spadger_wire::{Lead, Priority, limits};

use super::Dispatcher;
use crate::Executor;
use crate::lanes::LaneTurn;
use crate::resources::{Demand, Free};

/// How often a task may be backfilled past, for each task that the worker is running. More keeps
/// a busy worker fuller, and fewer starts a large task sooner.
const BACKFILLS_PER_RUNNING: usize = 2;

/// What is left when the lanes have had their say.
struct BackfillPlan {
    turn: Option<LaneTurn>,
    /// What a task could take that queued behind them all.
    spare: Free,
}

impl<E: Executor> Dispatcher<E> {
    /// Marks the lanes that are held up, and returns the first of the others.
    #[inline(never)]
    pub(super) fn next_turn_with_resources(&mut self) -> Option<LaneTurn> {
        self.plan().turn
    }

    /// The first lane whose next task fits now, if all that are before it can be passed.
    pub(super) fn next_backfill(&mut self) -> Option<LaneTurn> {
        let most_backfills = BACKFILLS_PER_RUNNING * self.slots.running_tasks();
        let mut passed = Vec::new();
        let order = self.lanes.in_order(self.pace.horizon(), self.config.slots);
        let priority = order.first()?.priority();
        let mut free = self.obtainable(priority, &[]);
        let room = self.room(priority, Lead::None);
        for key in order.into_iter().take_while(|key| key.priority() == priority) {
            let lane = &self.lanes[key];
            if lane.next_slots() <= room && lane.demand.as_ref().is_none_or(|its| free.fits(its)) {
                passed.iter().for_each(|&key| self.lanes[key].backfills += 1);
                return (!passed.is_empty()).then_some(LaneTurn { lane: key, is_contested: true });
            }
            let demand = lane.demand.as_ref()?;
            if lane.backfills < most_backfills {
                passed.push(key);
            } else if free.fits(demand) {
                // The lane lacks only slots, and is gathering those.
                return None;
            } else {
                demand.parts.iter().for_each(|part| free.keep_back(part, 1));
            }
        }
        None
    }

    /// How many tasks, up to `most`, could have their resources without taking any that others wait for.
    pub(super) fn spare_for(&mut self, demand: &Demand, most: u32) -> u32 {
        let mut spare = self.plan().spare;
        (0..most).take_while(|_| spare.take(demand).is_some()).count() as u32
    }

    fn plan(&mut self) -> BackfillPlan {
        let mut turn: Option<LaneTurn> = None;
        let mut is_gathered = [false; limits::RESOURCES];
        let mut kept_back = Vec::new();
        let mut level = None;
        let mut free = Free::default();
        for key in self.lanes.in_order(self.pace.horizon(), self.config.slots) {
            if level.replace(key.priority()) != Some(key.priority()) {
                free = self.obtainable(key.priority(), &kept_back);
            }
            let lane = &mut self.lanes[key];
            lane.is_held_up = false;
            if let Some(demand) = &lane.demand {
                let mut short = demand.parts.iter().filter(|part| !free.has(part));
                lane.is_held_up = short.clone().next().is_some();
                if !short.clone().any(|part| is_gathered[part.resource]) {
                    short.by_ref().for_each(|part| is_gathered[part.resource] = true);
                    demand.parts.iter().for_each(|part| free.keep_back(part, 1));
                    kept_back.push(demand.clone());
                }
            }
            if lane.is_held_up {
                continue;
            }
            match &mut turn {
                None => turn = Some(LaneTurn { lane: key, is_contested: false }),
                Some(first) => first.is_contested |= first.lane.priority() == key.priority(),
            }
        }
        BackfillPlan { turn, spare: self.obtainable(Priority::MIN, &kept_back) }
    }

    /// What tasks of this priority could have, once all that is admitted and `kept_back` has its own.
    pub(super) fn obtainable(&self, priority: Priority, kept_back: &[Arc<Demand>]) -> Free {
        let mut free = self.slots.free_after_preempting(priority);
        for lane in self.lanes.iter() {
            let Some(demand) = &lane.demand else { continue };
            let tasks = lane.admitted() / u64::from(demand.slots);
            demand.parts.iter().for_each(|part| free.keep_back(part, tasks));
        }
        for demand in kept_back {
            demand.parts.iter().for_each(|part| free.keep_back(part, 1));
        }
        free
    }
}
