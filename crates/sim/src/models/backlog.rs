//! Where tasks wait to be placed.

use std::cmp::Reverse;
use std::collections::{BTreeMap, VecDeque};

use spadger_loadgen::Plan;

use super::world::{ModelTask, ModelWorld};

/// A scheduler's tasks. Each stream has a queue, so that one that fits nowhere blocks no other.
#[derive(Clone, Debug, Default)]
pub(super) struct ModelBacklog(BTreeMap<usize, VecDeque<ModelTask>>);

impl ModelBacklog {
    pub(super) fn queue(&mut self, stream: usize) -> &mut VecDeque<ModelTask> {
        self.0.entry(stream).or_default()
    }

    /// Each queue's first task, by priority and then by age.
    pub(super) fn heads(&self, plans: &[Plan]) -> Vec<ModelTask> {
        let mut heads: Vec<_> =
            self.0.values().filter_map(|queue| queue.front().copied()).collect();
        heads.sort_by_key(|task| {
            (Reverse(plans[task.stream].terms.class.placement.priority), task.job)
        });
        heads
    }
}

/// The second-level schedulers of a two-level design.
///
/// The fleet's schedulers are divided among the streams, with at least one for each. A stream's
/// take its jobs by turns, and a tenant's divide its weight.
#[derive(Debug)]
pub(super) struct Frameworks {
    pub(super) all: Vec<Framework>,
    each: usize,
    turns: Vec<usize>,
}

#[derive(Debug)]
pub(super) struct Framework {
    pub(super) stream: usize,
    pub(super) queue: VecDeque<ModelTask>,
    /// The slots that it has been given, and has not given back.
    pub(super) using: u64,
    weight: f64,
}

impl Frameworks {
    pub(super) fn new<E>(world: &ModelWorld<'_, E>) -> Self {
        let plans = world.plans;
        let each = (world.fleet.schedulers as usize / plans.len()).max(1);
        let framework = |nth: usize| {
            let (stream, tenant) = (nth / each, &plans[nth / each].stream.tenant);
            let streams = plans.iter().filter(|plan| plan.stream.tenant.id == tenant.id).count();
            let weight = f64::from(tenant.weight) / streams as f64;
            Framework { stream, queue: VecDeque::new(), using: 0, weight }
        };
        let all = (0..each * plans.len()).map(framework).collect();
        Self { all, each, turns: vec![0; plans.len()] }
    }

    /// Gives a job to the next of its stream's frameworks, and returns which that is.
    pub(super) fn assign(&mut self, job: &mut [ModelTask]) -> usize {
        let (stream, turn) = (job[0].stream, &mut self.turns[job[0].stream]);
        *turn = (*turn + 1) % self.each;
        let owner = stream * self.each + *turn;
        job.iter_mut().for_each(|task| task.owner = owner);
        owner
    }

    /// Of those that have tasks waiting and are `wanted`, the one with the lowest share.
    /// Among equals, it is the one with the oldest job.
    pub(super) fn neediest(&self, wanted: impl Fn(usize, &Framework) -> bool) -> Option<usize> {
        let rank = |(nth, framework): (usize, &Framework)| {
            let head = framework.queue.front().filter(|_| wanted(nth, framework))?;
            Some((framework.using as f64 / framework.weight, head.job, nth))
        };
        let ranks = self.all.iter().enumerate().filter_map(rank);
        ranks.min_by(|a, b| a.0.total_cmp(&b.0).then(a.1.cmp(&b.1))).map(|(.., nth)| nth)
    }
}
