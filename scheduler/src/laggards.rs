//! The workers that one client has found slow, and how slow a worker its tasks would now rather have
//! than wait.
//!
//! The client decides which are slow, as it does for [shuns](crate::shuns). A pool's wait decides the
//! *tolerance*: the most extra time that a worker may take, and still be given its tasks.

use std::collections::{BTreeMap, BTreeSet};

use spadger_core::{NodeId, PoolId, Span};
use spadger_wire::{Class, Policy, Slowness, WorkKind};

/// The ratings that are kept for one client, for each worker of the fleet. Further ones are ignored.
const KEPT_PER_WORKER: usize = 4;

#[derive(Debug, Default)]
pub(crate) struct Laggards {
    /// None is empty.
    by_kind: BTreeMap<WorkKind, SlowWorkers>,
    count: usize,
}

#[derive(Debug, Default)]
pub(crate) struct SlowWorkers {
    pub(crate) all: BTreeMap<NodeId, Slowness>,
    /// With the pool that has set it.
    tolerance: Option<(Span, PoolId)>,
}

impl Laggards {
    pub(crate) fn rate(
        &mut self,
        worker: NodeId,
        kind: WorkKind,
        slowness: Option<Slowness>,
        workers: usize,
    ) {
        let slow = self.by_kind.entry(kind).or_default();
        self.count -= usize::from(slow.all.remove(&worker).is_some());
        if let Some(slowness) = slowness.filter(|_| self.count < KEPT_PER_WORKER * workers) {
            slow.all.insert(worker, slowness);
            self.count += 1;
        }
        if slow.all.is_empty() {
            self.by_kind.remove(&kind);
        }
    }

    /// Those that are slow for tasks of `class`. The other policies stay as they were published. A task
    /// that prefers some workers has its own wait, and a gang may need them all.
    #[inline]
    pub(crate) fn of(&self, class: &Class) -> Option<&SlowWorkers> {
        let is_choosy = self.count > 0
            && class.placement.policy == Policy::Adaptive
            && class.preference().is_none()
            && class.gang().is_none();
        is_choosy.then(|| self.by_kind.get(&WorkKind::of(class)))?
    }

    /// Those that are slow for any kind of task.
    pub(crate) fn all(&self) -> BTreeSet<NodeId> {
        self.by_kind.values().flat_map(|slow| slow.all.keys().copied()).collect()
    }

    /// Ends a worker's trial, if it is on one, because it has been granted a task.
    #[inline]
    pub(crate) fn note_grant(&mut self, worker: NodeId, class: &Class) {
        if self.count > 0
            && let Some(slow) = self.by_kind.get_mut(&WorkKind::of(class))
        {
            slow.all.entry(worker).and_modify(|slowness| slowness.is_on_trial = false);
        }
    }

    /// Takes the wait that a pool's tasks can expect. Returns whether that changes the tolerance.
    #[inline]
    pub(crate) fn tolerate(&mut self, class: &Class, pool: PoolId, wait: Span) -> bool {
        if self.count == 0 {
            return false;
        }
        let Some(slow) = self.by_kind.get_mut(&WorkKind::of(class)) else { return false };
        let before = slow.tolerated();
        let extras = slow.all.values().map(|slowness| slowness.extra);
        let tolerance = extras.filter(|&extra| extra <= wait).max().map(|most| (most, pool));
        if tolerance.is_some_and(|(most, _)| most > before)
            || slow.tolerance.is_some_and(|(_, by)| by == pool)
        {
            slow.tolerance = tolerance;
        }
        slow.tolerated() != before
    }
}

impl SlowWorkers {
    /// The most tasks that a worker may be granted now, if there are faster ones.
    #[inline]
    pub(crate) fn most_for(&self, worker: NodeId) -> u32 {
        match self.all.get(&worker) {
            Some(slowness) if slowness.extra > self.tolerated() => slowness.is_on_trial.into(),
            _ => u32::MAX,
        }
    }

    fn tolerated(&self) -> Span {
        self.tolerance.map_or(Span::ZERO, |(most, _)| most)
    }
}
