//! One scheduler with one queue and a full view, which places a task at a time.

use std::cmp::Reverse;

use super::backlog::ModelBacklog;
use super::world::{Architecture, ModelTask, ModelWorld};
use super::{Fit, Tuning};

pub(super) struct Monolithic {
    fit: Fit,
    backlog: ModelBacklog,
    /// Each worker's slots that no task has been given.
    free: Vec<u32>,
    is_deciding: bool,
}

pub(super) struct Decided;

impl Architecture for Monolithic {
    type Event = Decided;

    fn new(world: &ModelWorld<'_, Decided>, Tuning { fit, .. }: Tuning) -> Self {
        Self {
            fit,
            backlog: ModelBacklog::default(),
            free: world.free().into(),
            is_deciding: false,
        }
    }

    fn submit(&mut self, world: &mut ModelWorld<'_, Decided>, job: Vec<ModelTask>) {
        self.backlog.queue(job[0].stream).extend(job);
        self.place(world);
    }

    fn reported(&mut self, world: &mut ModelWorld<'_, Decided>, worker: usize, task: ModelTask) {
        self.free[worker] += task.slots;
        self.place(world);
    }

    fn handle(&mut self, world: &mut ModelWorld<'_, Decided>, Decided: Decided) {
        self.is_deciding = false;
        self.place(world);
    }
}

impl Monolithic {
    /// Starts on the first task that fits anywhere. All others wait until that is decided.
    fn place(&mut self, world: &mut ModelWorld<'_, Decided>) {
        if self.is_deciding {
            return;
        }
        let mut heads = self.backlog.heads(world.plans).into_iter();
        let Some((worker, task)) = heads.find_map(|task| Some((self.choose(world, task)?, task)))
        else {
            return;
        };
        self.backlog.queue(task.stream).pop_front();
        self.free[worker] -= task.slots;
        self.is_deciding = true;
        let at = world.decide(0, task.cost);
        world.launch(at, worker, task);
        world.schedule(at, Decided);
    }

    /// Filters, and then scores.
    fn choose(&self, world: &ModelWorld<'_, Decided>, task: ModelTask) -> Option<usize> {
        let eligible = world.eligible[task.stream].iter().copied();
        let feasible = eligible.filter(|&worker| self.free[worker] >= task.slots);
        match self.fit {
            Fit::Best => feasible.min_by_key(|&worker| self.free[worker]),
            Fit::Worst => feasible.min_by_key(|&worker| Reverse(self.free[worker])),
        }
    }
}
