//! Sharing one wait for a worker between tasks that each require something else.
//!
//! Only so many tasks are outstanding at a time. If each lot waited in full for workers that do not
//! exist, a long input would take many times `--wait-for-worker` to fail. So while tasks are being
//! given up on, the next ones do not wait for a worker that this run has never seen.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::{Duration, Instant};

use spadger_wire::{Label, Need, Profile};

/// How soon after one task is given up on another must come, to count as having waited with it.
const TOGETHER: Duration = Duration::from_secs(1);

#[derive(Default)]
pub(crate) struct Patience {
    /// Every worker that the fleet has had, by name. One that has left may be restarting.
    seen: BTreeMap<String, Arc<Profile>>,
    gave_up_at: Option<Instant>,
}

impl Patience {
    pub(crate) fn see(&mut self, workers: Vec<Arc<Profile>>) {
        self.seen.extend(workers.into_iter().map(|worker| (worker.name.clone(), worker)));
    }

    /// Notes that no worker came for a task.
    pub(crate) fn give_up(&mut self) {
        self.gave_up_at = Some(Instant::now());
    }

    /// Whether the wait is already over for a task that requires these labels and resources.
    pub(crate) fn has_run_out(&self, labels: &[Label], resources: &[Need]) -> bool {
        let would_do = |worker: &Arc<Profile>| {
            labels.iter().all(|label| worker.has(label))
                && resources.iter().all(|need| need.amount <= worker.total_of(&need.name))
        };
        self.gave_up_at.is_some_and(|at| at.elapsed() < TOGETHER)
            && !self.seen.values().any(would_do)
    }
}
