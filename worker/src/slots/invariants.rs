//! Checking the counts of slots against the tasks that are in them.

use std::collections::BTreeSet;

use spadger_wire::Status;

use super::{RunningTask, Slots, Staged, Tenure};
use crate::Executor;
use crate::lanes::{Lanes, WhichQueue};

impl<E: Executor> Slots<E> {
    pub(crate) fn check_invariants(&self, lanes: &Lanes) {
        let slots_of = |counts: &dyn Fn(&RunningTask) -> bool| -> u64 {
            let tasks = self.running.iter().filter(|(_, task)| counts(task));
            tasks.map(|(_, task)| u64::from(task.task_slots)).sum()
        };
        assert!(self.used <= self.capacity);
        self.resources.check_invariants(self.holdings.values().chain(self.gpu_loan.holding()));
        assert!(self.gpu_loan.borrowers().all(|one| self.running.iter().any(|(it, _)| it == one)));
        let needs_resources = |(_, task): &(_, &RunningTask)| lanes[task.lane].demand.is_some();
        let holders = self.running.iter().filter(needs_resources).map(|(ticket, _)| ticket);
        assert_eq!(holders.collect::<BTreeSet<_>>(), self.holdings.keys().copied().collect());
        if let Some(Staged { lane, queue, count }) = self.staged {
            let lane = &lanes[lane];
            let grants = if queue == WhichQueue::Pinned { &lane.pinned } else { &lane.prefetched };
            assert!((1..=grants.accounts().count()).contains(&count) && self.free() == 0);
        }
        assert_eq!(self.used, slots_of(&|_| true));
        assert_eq!(self.used, lanes.sum(|_| true, |lane| lane.running));
        assert_eq!(self.yielding, slots_of(&|task| task.stopped_as == Some(Status::Preempted)));
        assert_eq!(self.expendable, slots_of(&|task| task.tenure == Tenure::Expendable));
        for lane in lanes.iter() {
            assert_eq!(lane.running, slots_of(&|task| task.lane == lane.key));
            assert_eq!(lane.held, slots_of(&|task| task.lane == lane.key && task.is_held));
            let sent_ahead =
                self.pipelines.values().flatten().filter(|sent| sent.task.lane == lane.key);
            assert_eq!(lane.sent_ahead, sent_ahead.count() as u64);
            let is_preemptible = |task: &RunningTask| task.lane == lane.key && task.is_preemptible;
            assert_eq!(lane.preemptible, slots_of(&is_preemptible));
        }
        for &(at, ticket) in &self.timeouts {
            assert_eq!(self.running[ticket].timeout, Some(at));
        }
    }
}
